import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval.autobench.questions import (
    DropReason,
    DuplicateFilter,
    Material,
    Passage,
    Proposal,
    QuizQuestion,
    Topic,
    drop_reason,
    read_problems,
    read_proposals,
    read_questions,
)

TOPIC = Topic(Proposal("t"), Material("t"), 1)


def question(text, answer, passage="p"):
    return QuizQuestion(TOPIC, text, answer, Passage("a.md", "t", passage))


@pytest.mark.parametrize(
    ("text", "answer", "fault"),
    [
        ("Which ship is the Petrel?", "the petrel.", DropReason.GIVES_AWAY),
        ("东京是哪个国家的首都，日本吗？", "日本", DropReason.GIVES_AWAY),
        ("Is the Petrel yellow?", "Yes.", DropReason.GUESSABLE),
        ("According to the passage, who built the Petrel?", "Oakum", DropReason.NEEDS_SOURCE),
        ("Which ship is mentioned first?", "Petrel", DropReason.NEEDS_SOURCE),
        ("Which of the following is a ship?", "Petrel", DropReason.NEEDS_SOURCE),
        ("When was it founded?", "1974", DropReason.NEEDS_SOURCE),
        ("Why is the Petrel old?", "word " * 21, DropReason.TOO_LONG),
        ("How long does it take to reach Marram?", "35 minutes", None),
        ("Who wrote most of the text of the Magna Carta?", "Langton", None),
        ("Which vitamin is a retinoid?", "A", None),
        ("How many ships sailed in 1974?", "19", None),
        ("Which art is taught at Stuart College?", "Tart making", None),
    ],
)
def test_faults(text, answer, fault):
    assert drop_reason(question(text, answer)) is fault


def test_a_digit_in_a_problem_does_not_give_it_away():
    assert (
        drop_reason(QuizQuestion(TOPIC, "What is the root of x^2 - 4x + 4?", "2", program=""))
        is None
    )


@pytest.mark.parametrize(
    ("text", "answer", "passage", "is_new"),
    [
        ("when was THE Petrel built", "1975", "other", False),
        ("When was the ship Petrel built?", "1974", "other", False),
        ("Name the launch year of our oldest vessel.", "1974", "p", False),
        ("Name the launch year of our oldest vessel.", "In 1974.", "p", False),
        ("When did Nixon resign?", "1974", "other", True),
        ("When was the Cormorant built?", "1990", "p", True),
    ],
)
def test_repeats_and_rewordings_are_not_new(text, answer, passage, is_new):
    seen = DuplicateFilter()
    assert seen.add(question("When was the Petrel built?", "1974"))
    assert seen.add(question(text, answer, passage)) is is_new


def test_problems_that_differ_in_a_sign_are_both_new():
    seen = DuplicateFilter()
    assert seen.add(QuizQuestion(TOPIC, "What is 3+4?", "7"))
    assert seen.add(QuizQuestion(TOPIC, "What is 3*4?", "12"))


@pytest.mark.parametrize(
    "reply",
    [
        "Q: Who?\nA: Ann\nQ: When?\nA: 1974",
        "Hi\r\n**Q1:** Who?\r\n**A1:** Ann\r\n\r\n**Q2**: When?\r\n**A2**: **1974**\r\n\r\nBye",
        "```\n1. Question: Who?\n   Answer: Ann\n2. Question: When?\n   Answer: 1974\n```",
        "1. Who?\nAnswer: Ann\n2) **When?**\r\nA: 1974",
        "Q: Who? A: Ann\n2. When? Answer: 1974",
        "Q: Lost?\nQ: Who?\nA:\nAnn\nQ: Twice?\nA: x\nA: y\nQ: When?\nA: 1974\nQ: Empty?\nA:",
    ],
)
def test_questions_are_read_as_models_write_them(reply):
    assert list(read_questions(reply, cut_off=False)) == [("Who?", "Ann"), ("When?", "1974")]


def test_what_the_token_limit_cut_is_not_taken():
    assert list(read_questions("Q: Who?\nA: Ann\nQ: When?\nA: 19", cut_off=True)) == [
        ("Who?", "Ann")
    ]
    assert read_proposals("Tides\nNavig", [], cut_off=True) == [Proposal("Tides")]
    assert list(read_problems("Q: 1+1?\n```python\nprint(1")) == []


def test_proposals_are_read_as_models_write_them():
    reply = (
        'Here you go\n1. **Tides** | heights | german\n- "Alien: Covenant"\n2) Knots | French\nBye'
    )
    assert read_proposals(reply, ["German", "French"], cut_off=False) == [
        Proposal("Tides", "heights", "German"),
        Proposal("Alien: Covenant"),
        Proposal("Knots", "", "French"),
    ]
    assert read_proposals('["Tides", 5]', [], cut_off=False) == [Proposal("Tides")]


PIECES = [
    "Q:",
    "A:",
    "\n",
    "|",
    "**",
    "```",
    "```python\n",
    "x",
    " ",
    ": ",
    "1.",
    "[",
    "\x1b",
    "\ud800",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.booleans())
def test_any_reply_gives_only_printable_lines(reply, cut_off):
    texts = [text for pair in read_questions(reply, cut_off=cut_off) for text in pair]
    texts += [proposal.title for proposal in read_proposals(reply, [], cut_off=cut_off)]
    texts += [text for text, _ in read_problems(reply)]
    assert all(text and text.isprintable() for text in texts)
