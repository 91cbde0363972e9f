import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import sympy

from lm_eval.answers.mathematics import (
    boxed_answer,
    check_packages,
    clean,
    difference_is_zero,
    plain_number,
    same_once_cleaned,
    verified,
)
from lm_eval.tasks.aime import exam
from lm_eval.tasks.hendrycks_math import exemplars, minerva, problems

TWELVE = {"solution": r"Three fours make $\boxed{12}$.", "answer": "12"}


@pytest.fixture(scope="module", autouse=True)
def loaded_parser():
    check_packages()


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"\boxed{1} or \boxed{\frac{1}{2}}.", r"\frac{1}{2}"),
        (r"$\boxed 5$ and \boxed{6}", "5"),
        (r"\boxed{1} or \boxed{\frac{1}{2}", None),
        ("{5}", None),
    ],
)
def test_the_last_box_holds_the_answer(text, answer):
    assert boxed_answer(text) == answer


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        (r"\left( \dfrac12, \tfrac3{4} \right)", r"(\frac{1}{2},\frac{3}{4})"),
        (r"90^\circ", "90"),
        (r"\$5\text{ each}", "5"),
        (r"25\%", "25"),
        ("x = .25", "0.25"),
        ("x + y = 2", "x+y=2"),
        (r"2\sqrt3", r"2\sqrt{3}"),
        (".5", r"\frac{1}{2}"),
        ("-3/4", r"\frac{-3}{4}"),
        ("03/4", "03/4"),
        ("x/4", None),
        (r"2\sqrt", None),
        (r"1\text{ m}\text{ s}", None),
    ],
)
def test_cleaning(text, cleaned):
    assert clean(text) == cleaned


def test_texts_that_cannot_be_cleaned_must_be_identical():
    assert same_once_cleaned("x/4", "x/4")
    assert not same_once_cleaned("x / 4", "x/4")


@pytest.mark.parametrize(
    ("text", "plain"), [("042.50", "42.5"), ("100", "100"), ("10.0", "10"), ("1e3", "1e3")]
)
def test_a_number_has_one_plain_spelling(text, plain):
    assert plain_number(text) == plain


@pytest.mark.parametrize(
    ("text", "published", "amended"),
    [
        (r"$x = 5$ square feet", "5", "5"),
        (r"about $\textbf{3}$ or $4$", "3", "3"),
        (r"\frac12\sqrt3", r"\frac{1}{2}\sqrt{3}", r"\frac{1}{2}\sqrt{3}"),
        (r"\left(1\right)", r"\le(1\right)", r"\left(1\right)"),
        (r"\sqrt[3]2", r"\sqrt{[}3]2", r"\sqrt[3]{2}"),
        ("1,2", "12", "1,2"),
        ("-1,200", "-1,200", "-1200"),
    ],
)
def test_minervas_normalisers(text, published, amended):
    assert (minerva.normalise(text), minerva.normalise_amended(text)) == (published, amended)


@pytest.mark.parametrize(
    ("reply", "matches"),
    [
        ("Final Answer: The final answer is $12$. I hope it is correct.", 1),
        (r"Final Answer: The final answer is $\frac{24}{2}$. ", 1),
        ("Final Answer: The final answer is $12$.", 1),
        (r"So it is $\boxed{12}$.", 0),
    ],
)
def test_minervas_rule_needs_its_closing_line_and_math_verify_does_not(reply, matches):
    assert minerva.score(TWELVE, [reply]) == {"exact_match": matches, "math_verify": 1}
    scores = minerva.score_for_leaderboard(TWELVE, [reply])
    assert scores == {"exact_match": 1, "exact_match_original": matches}


def test_a_wrong_answer_fails_every_rule():
    reply = "Final Answer: The final answer is $13$. I hope it is correct."
    assert minerva.score(TWELVE, [reply]) == {"exact_match": 0, "math_verify": 0}
    assert not any(minerva.score_for_leaderboard(TWELVE, [reply]).values())


@pytest.mark.parametrize(
    "reply",
    [
        r"So it is \boxed{12}.",
        "Since $x=3$, we get $12$.",
        r"So \(12\).",
        "The answer is 12.",
        "12.",
    ],
)
def test_the_last_box_statement_or_formula_is_the_answer(reply):
    assert problems.score(TWELVE, [reply]) == {"exact_match": 1}
    assert problems.score(TWELVE, [reply.replace("12", "13")]) == {"exact_match": 0}
    assert problems.score_between_dollars(TWELVE, [reply]) == {"exact_match": 0}


@pytest.mark.parametrize(
    ("reply", "right"), [(r"$x$ is $\boxed{42}$", 1), ("It is $42$", 1), (r"\boxed{042}", 0)]
)
def test_aime_prefers_the_box_and_compares_numbers(reply, right):
    assert exam.score({"Answer": 42}, [reply]) == {"exact_match": 1}
    assert exam.score({"Answer": 4}, [reply]) == {"exact_match": 0}
    assert exam.score_as_text({"Answer": 42}, [reply]) == {"exact_match": right}


def test_algebra_that_never_ends_is_given_up(monkeypatch):
    def endless(expression):
        while True:
            pass

    monkeypatch.setattr(sympy, "simplify", endless)
    assert not difference_is_zero("1", "1", seconds=0.05)


def test_answers_are_compared_outside_the_main_thread_too():
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(verified, "$2$", "$1+1$").result()
        assert thread.submit(difference_is_zero, "2", "1+1", seconds=1).result()


def test_an_endless_comparison_is_stopped_where_there_is_no_timer(monkeypatch):
    monkeypatch.delattr("signal.setitimer")
    assert not difference_is_zero("9^{9^{9^{9}}}", "2", seconds=0.2)


@pytest.mark.mirror
def test_the_leaderboards_examples_are_rebuilt_byte_for_byte(shared):
    recipe = json.loads((shared / "hub/_extra/minerva_exemplar_edits.json").read_text())
    assert recipe["expected"] == [
        {
            f"{field}_sha256": hashlib.sha256(text.encode()).hexdigest()
            for field, text in doc.items()
        }
        for doc in exemplars.for_leaderboard()
    ]
