import pytest

from lm_eval.tasks.reasoning.stated_answers import last_expression, score_value
from tests.support import ask
from tests.tasks.scripted_run import run, serve

NONE = "[invalid]"


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r"\boxed{41}. No, \boxed{042}", "42"),
        (r"\boxed{\textbf{1{,}000}}", "1000"),
        (r"\boxed{ \dfrac{1}{2} }", r"\frac{1}{2}"),
        (r"\boxed{1,2}", "1,2"),
        (r"\boxed{2^{3}}", "2^{3}"),
        (r"The answer is $\boxed{5}$.", "5"),
        (r"\boxed{41}. Wait. **Final answer:** 42", "42"),
        (r"So the answer is \(x + 1\).", "x + 1"),
        ("The answer is **3.5**.", "3.5"),
        (r"\boxed{5}. If the answer is 3, then it fails.", "5"),
        (r"\boxed{2+3i}. The answer is 2 + 3i.", "2+3i"),
        (r"\boxed{5}, within \boxed{} as asked, not \boxed{\frac{1}{", "5"),
        ("\\boxed{12}. To verify the answer:\n1. Substitute it.", "12"),
        ("\\boxed{12}\nChecking the answer:\n$$x^2 - 144 = 0$$", "12"),
        ("\\boxed{12}\nHow I got the answer:\n1. Square it.\n2. Subtract.", "12"),
        (r"\boxed{12}. A common wrong answer is 24.", "12"),
        (r"\boxed{41}. After checking, the answer is 42.", "42"),
        ("\\boxed{41}. No, the final answer is:\n\\[\n42\n\\]", "42"),
        ("### Final Answer\n\n$42$", "42"),
        ("The answer is\u202f\u22125.", "-5"),
        (r"The answer is $\$5$.", r"\$5"),
        ("We try 41, then 42", NONE),
        ("", NONE),
    ],
)
def test_the_last_stated_expression_wins(reply, answer):
    assert last_expression(reply) == answer


@pytest.mark.parametrize(
    ("gold", "reply", "right"),
    [
        (42, r"\boxed{042}", 1),
        (42, r"\boxed{742}", 0),
        ("042", r"\boxed{x = \frac{84}{2}}", 1),
        (42, r"\boxed{41 \text{ or } 42}", 0),
        (r"\frac{1}{2}", r"\boxed{0.5}", 1),
        (r"\left( 3, \frac{\pi}{2} \right)", r"\boxed{(3,\pi/2)}", 1),
        (r"\text{east}", r"\boxed{\text{west}}", 0),
        (r"\frac{1}{2^{60}}", r"\boxed{\frac{1}{2^{61}}}", 0),
        (r"\frac{1}{2^{60}}", r"\boxed{2^{-60}}", 1),
        (r"\frac{1}{2004!}", r"\boxed{\frac{1}{2006!}}", 0),
        ("0.0000001", r"\boxed{0.0000002}", 0),
        ("0", r"\boxed{0.0000002}", 0),
        ("0.0000001", r"\boxed{10^{-7}}", 1),
        (r"(1, 2^{-70})", r"\boxed{(1, 2^{-71})}", 0),
        (r"\frac{1}{30}", r"\boxed{0.033333}", 1),
        ("52_8", r"\boxed{52_9}", 0),
        ("52_8", r"\boxed{52_{8}}", 1),
        (42, "42 things to try", 0),
    ],
)
def test_answers_are_compared_by_value(gold, reply, right):
    assert score_value({"a": gold}, [last_expression(reply)], column="a") == {"exact_match": right}


def test_samples_are_averaged_and_vote_by_their_answers(monkeypatch, tmp_path):
    serve(monkeypatch, tmp_path, "HuggingFaceH4/MATH-500", [{"problem": "6 * 7?", "answer": "42"}])
    replies = [r"\boxed{742}", "No idea", r"So \boxed{042}", "The answer is 42."]
    outcome = run("reasoning_math500", replies)
    scores = outcome["results"]["reasoning_math500"]
    assert scores["exact_match,last-answer"] == 0.5
    assert scores["exact_match_majority,last-answer"] == 1
    prompt, settings = outcome["samples"]["reasoning_math500"][0]["arguments"][0]
    assert prompt.startswith("<user>6 * 7?")
    assert settings["until"] == []


def test_more_samples_of_mmlu_pro_are_averaged_too(monkeypatch, tmp_path):
    row = {"question": "Zero?", "options": ["0", "1"], "answer": "A"}
    serve(monkeypatch, tmp_path, "TIGER-Lab/MMLU-Pro", [row])
    outcome = run("reasoning_mmlu_pro", ["Answer: A", "Answer: B"], repeats=2)
    assert outcome["results"]["reasoning_mmlu_pro"]["exact_match,last-answer"] == 0.5


def test_gpqa_keeps_brackets_and_scores_the_letter_shown(monkeypatch, tmp_path):
    wrong = {f"Incorrect Answer {n}": f"[{n}]" for n in (1, 2, 3)}
    row = {"Question": "Which is zero?", "Correct Answer": "[0]", **wrong}
    serve(monkeypatch, tmp_path, "Idavidrein/gpqa", [row], config="gpqa_diamond")
    outcome = run("reasoning_gpqa_diamond", [f"Answer: {letter}" for letter in "ABCD"])
    [sample] = outcome["samples"]["reasoning_gpqa_diamond"]
    assert f"{sample['target']}. [0]\n" in sample["arguments"][0][0]
    assert sample["exact_match"] == 0.25


@pytest.mark.mirror
def test_the_group_runs_whole_and_averages_each_tasks_samples(monkeypatch, tmp_path, shared):
    wrong = {f"Incorrect Answer {n}": str(n) for n in (1, 2, 3)}
    sums = {"problem": "6 * 7?", "answer": "42"}
    rule = {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{"unused": None}]}
    rows = {
        "Maxwell-Jia/AIME_2024": {"Problem": "6 * 7?", "Answer": 42},
        "math-ai/aime25": sums,
        "HuggingFaceH4/MATH-500": sums,
        "TIGER-Lab/MMLU-Pro": {"question": "Zero?", "options": ["0", "1"], "answer": "A"},
        "google/IFEval": {"key": 1, "prompt": "Use no comma.", **rule},
    }
    for dataset, row in rows.items():
        serve(monkeypatch, tmp_path, dataset, [row])
    row = {"Question": "Zero?", "Correct Answer": "0", **wrong}
    serve(monkeypatch, tmp_path, "Idavidrein/gpqa", [row], config="gpqa_diamond")
    (tmp_path / "_nltk").symlink_to(shared / "hub" / "_nltk")

    def reply(request):
        return rf"Answer: {'ABCD'[request.id.draw % 4]}. \boxed{{{42 + request.id.draw % 2}}}"

    outcome, model = ask("reasoning", reply)
    scores = outcome["results"]
    names = ("aime24", "aime25", "math500", "gpqa_diamond", "mmlu_pro")
    means = [scores[f"reasoning_{name}"]["exact_match,last-answer"] for name in names]
    assert means == [0.5, 0.5, 0.5, 0.25, 1]
    assert scores["reasoning_ifeval"]["prompt_level_strict_acc,none"] == 1
    assert len(model.asked) == 64 + 64 + 4 + 8 + 1 + 1


@pytest.mark.mirror
@pytest.mark.parametrize("name", ["aime24", "math500", "gpqa_diamond", "mmlu_pro", "ifeval"])
def test_every_task_is_one_user_turn_with_a_long_budget(name):
    [sample] = run(f"reasoning_{name}", ["No idea"], limit=1)["samples"][f"reasoning_{name}"]
    prompt, settings = sample["arguments"][0]
    assert prompt.startswith("<user>")
    assert "<assistant>" not in prompt
    assert (settings["until"], settings["max_gen_toks"]) == ([], 32768)
