import pytest

from lm_eval.answers.extraction import chosen_letter

OPTIONS = ["red", "green", "blue", "a cat"]


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("B", "B"),
        (" (c).", "C"),
        ("**D**", "D"),
        ("B. green", "B"),
        ("A. is tempting, but no.\nAnswer: C", "C"),
        ("The answer is B. No, the correct answer is **(D)**.", "D"),
        ("The answer is A because grass is not blue.", "A"),
        (r"So $\boxed{\text{B}}$", "B"),
        ("Grass is green.\n\nB", "B"),
        ("Blue.", "C"),
        ("Answer: B\n\nThe closest other option is C.", "B"),
        ("B) green\n\nThe most tempting wrong answer is A.", "B"),
        ("The answer is A as roses show.", "A"),
        ("The best answer is option (D)", "D"),
        ("So the correct choice is C.", "C"),
        ("A cat is what I see here", None),
        ("The answer is A bird.", None),
        ("I think vitamin C helps", None),
        ("A. red\nB. green\nC. blue", None),
        ("Answer: E", None),
        ("", None),
        (r"\boxed{B}, so D fails", "B"),
        (r"\boxed{\text{(C) iron}}", "C"),
        ("Answer: B. Wait, the answer is (C)", "C"),
        (r"Answer: A. No: $\boxed{\textbf{D}}$", "D"),
        ("**Answer:** $C$", "C"),
        ("__Answer: C__", "C"),
        ("Final Answer:\n\nOption B", "B"),
        ("The answer is A because of the charge", "A"),
        ("Answer: B. The answer is A molecule of water", "B"),
        ("Answer: B, in the form 'Answer: X'", "B"),
        ("Answer: B\n\nIf the answer is C, then spin is not conserved.", "B"),
        ("Answer: B. A common wrong answer is D.", "B"),
        ("Answer: C\n\nNotes on each answer:\nA. Too heavy.\nB. Too light.", "C"),
        ("Answer: A\nB. is too light.", "A"),
        ("Answer: B. In symbols, the answer is $C = Q/V$.", "B"),
        ("That is why the answer is C, I think.", "C"),
        ("**Final Answer**\nC", "C"),
        ('{"answer": "C"}', "C"),
        (r"\boxed{\,\text{\textbf{C}}\,}", "C"),
        ("Answer: **B** or **C**", None),
        ("Answer: A, B, C, D", None),
        ("Answer: B and C", None),
        ("Answer: Both", None),
        ("The answer is C-terminal", None),
        ("The answer is B or C", None),
        (r"\boxed{C_6H_6}", None),
        ("D looks best", None),
    ],
)
def test_the_last_stated_letter_is_the_answer(reply, letter):
    assert chosen_letter(reply, OPTIONS) == letter


@pytest.mark.parametrize(
    "reply",
    [
        *(r"Answer: \(B\)", "Answer:\n\\[\nB\n\\]", r"Answer: $\,\mathsf{B}\,$", r"\(B\)"),
        *(r"\boxed{\left(\mathbf{B}\right)}", r"\boxed{{\bf B}}", r"$\boxed B$", r"\fbox{~B~}"),
        *(r"\text{Answer: } \textbf{(B)}", "Answer: <b>B</b>", "<answer>B</answer>"),
        *("ANSWER: b", "the answer is (b).", "The answer is b because", r"\boxed{b}"),
        *("The answer is A. No.\nAnswer: b", "Answer: B. So the answer is $c$."),
        *(
            "答案：B",
            "答案是（Ｂ）。",
            "故选B。",
            "正确答案为B选项",
            "【B】",
            "答えはBです。",
            "정답은 B입니다",
        ),
        *("Die Antwort lautet B.", "Réponse : B", "La respuesta correcta es la B.", "Ответ: B"),
        *("الإجابة الصحيحة هي B", "उत्तर: B", "คำตอบคือ B", "Jawabannya adalah B"),
        *("**Answer: B**\n\n\\boxed{A = \\pi r^2}", r"Answer: B, as \boxed{A(x) + C}"),
        *("The answer is B. If the answer is C, it fails.", "答案是B。如果答案是C，则不对。"),
        "The answer is B. If grass were blue, the answer would be C.",
        "The answer is B. You might think the answer is C.",
        "The answer is B. Could it be that the answer is C? No.",
        "The answer is B. The second best option is C.",
        *("The answer would be B.", "If so, the answer is B.", "The answer is B, and C is wrong."),
        *("Answer: B, C and D are wrong", "The answer is B, a colour.", "Answer: B) A and C"),
        "The answer is A or B. On reflection, the answer is B.",
        *("Option B is correct.", "A is wrong. So (B) is the best answer", "I choose **B**."),
        *("A) is wrong.\nB is right, because it is.", "Answer: B. A is right, because of x."),
        pytest.param("The answer is " + "*" * 50_000 + "?\nAnswer: B", id="a run of stars"),
    ],
)
def test_a_letter_is_read_however_it_is_written(reply):
    assert chosen_letter(reply, OPTIONS) == "B"


@pytest.mark.parametrize(
    "reply",
    [
        *("ANSWER: A, B, and C", "Answer: A/B", "Answer: A & B", "Answer: A B C", "Answer: AB"),
        *("Answer: (A) and (C).", "Answer: A (or B)", "Answer: A or maybe B", "answer: a, b"),
        *("The answer is A and B because both", "Answer: A) red or B) green", "A\nB\nC"),
        *("答案：A、B", "答案是A或B", r"\boxed{A, B}", r"$\boxed{A}$ or $\boxed{B}$", "(A) or (B)"),
        *("Answer: B and D are both plausible", "Answer: A as well as B", "I choose A or B."),
        *("A is correct. B is correct.", "A or B is correct.", "If B is correct, it fails."),
        *("B is right of A.", "Neither A nor B is correct.", "B is correct?"),
        *("Answer: A. No, the answer is A or B.", "If the answer is C, it fails."),
        *(
            "The answer is a cat, I say",
            "The answer is c squared",
            "The answer is a (very) long one",
        ),
    ],
)
def test_a_list_a_hedge_or_an_article_is_no_answer(reply):
    assert chosen_letter(reply, OPTIONS) is None
