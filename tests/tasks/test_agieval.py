import pytest

from lm_eval.tasks.agieval import cloze


@pytest.mark.parametrize(
    ("reply", "gold", "right"),
    [
        ("3 * 4 = 12.", "12", 1),
        (r"So \boxed{x = \dfrac12}", r"$\frac{1}{2}$", 1),
        ("$a / b$", "$a/b$", 1),
        ("$15$, not 14", "14", 0),
        (r"\boxed{25", "25", 0),
    ],
)
def test_the_answer_is_found_in_a_box_a_formula_or_an_equation(reply, gold, right):
    assert cloze.score({"answer": gold}, [reply]) == {"acc": right}


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [("-6", "It is -6.", "6"), (r"\frac{1}{2}", "1/2", "2"), (r"\pi", r" \pi", "No.")],
)
def test_the_whole_reference_is_compared(gold, right, wrong):
    assert [cloze.score({"answer": gold}, [r])["acc"] for r in (right, wrong, "")] == [1, 0, 0]
    assert cloze.score_last_digits({"answer": gold}, [wrong]) == {"acc": 1}
