"""Minerva's scoring (Lewkowycz et al. 2022, appendix D), beside the verdict of `math-verify`.

The leaderboard keeps the rule as published. The `minerva_math` tasks amend it, so that deleting
the unit `ft` no longer breaks `\\left`, and the list `1,2` keeps its comma.
"""

import re
from collections.abc import Sequence

from datasets import Dataset

from lm_eval.answers.mathematics import difference_is_zero, verified
from lm_eval.task_helpers import Doc

from .problems import with_answers

_SIGN_OFF = "I hope it is correct"
_FINAL_ANSWER = re.compile(f"Final Answer: The final answer is(.*?). {_SIGN_OFF}")
_UNSIGNED = re.compile(r"Final Answer: The final answer is(.*?)\.? *$", re.MULTILINE)
_REWRITES = [
    ("an ", ""),
    ("a ", ""),
    (".$", "$"),
    (r"\$", ""),
    (r"\ ", ""),
    (" ", ""),
    ("mbox", "text"),
    (r",\text{and}", ","),
    (r"\text{and}", ","),
    (r"\text{m}", r"\text{}"),
]
_NOISE_IN_ORDER = (
    r"square ways integers dollars mph inches ft hours km units \ldots sue points feet minutes "
    r"digits cents degrees cm gm pounds meters meals edges students childrentickets multiples "
    "\\text{s} \\text{.} \\text{\ns} \\text{}^2 \\text{}^3 \\text{\n} \\text{} "
    r'\mathrm{th} ^\circ ^{\circ} \; ,\! {,} " \dots'
)
_NOISE = _NOISE_IN_ORDER.split(" ")
_UNIT_WORD = re.compile(rf"(?<!\\)\b(?:{'|'.join(filter(str.isalpha, _NOISE))})\b")
_WRAPPERS = [
    *(re.compile(rf"\\{command}\{{(.*?)\}}") for command in ("text", "textbf", "overline")),
    re.compile(r"\\boxed\{(.*)\}"),
]


def with_normalised_answers(dataset: Dataset) -> list[Doc]:
    return [{**doc, "answer": normalise_amended(doc["answer"])} for doc in with_answers(dataset)]


def score(doc: Doc, results: Sequence[str], corrected: bool = True) -> dict[str, int]:
    answer, gold = normalise_amended(final_answer(results[0], corrected) or ""), doc["answer"]
    same = bool(answer) and (answer == gold or difference_is_zero(answer, gold, seconds=5))
    return {
        "exact_match": int(same),
        "math_verify": int(verified(doc["solution"], results[0], small_values=corrected)),
    }


def score_for_leaderboard(
    doc: Doc, results: Sequence[str], corrected: bool = True
) -> dict[str, int]:
    same = False
    if (stated := final_answer(results[0], corrected)) is not None:
        answer, gold = normalise(stated), normalise(doc["answer"])
        same = answer.strip() == gold.strip() or difference_is_zero(answer, gold, seconds=1)
    return {
        "exact_match": int(
            verified(doc["solution"], results[0], small_values=corrected, gold_is_latex=True)
        ),
        "exact_match_original": int(same),
    }


def final_answer(reply: str, corrected: bool) -> str | None:
    # A reply may stop just before the sign-off that the examples show. Upstream needs the space.
    statement = _FINAL_ANSWER.search(reply + _SIGN_OFF)
    if corrected and not statement:
        statement = _UNSIGNED.search(reply)
    return statement[1].strip() if statement else None


def normalise(answer: str) -> str:
    text = _rewrite(answer.rpartition("=")[2])
    for noise in _NOISE:
        text = text.replace(noise, "")
    text = re.sub(r"sqrt([^{])", r"sqrt{\1}", _unwrap(text)).replace("$", "")
    return text.replace(",", "") if text.replace(",", "").isdigit() else text


def normalise_amended(answer: str) -> str:
    text = _rewrite(_UNIT_WORD.sub("", answer.rpartition("=")[2]))
    for noise in _NOISE:
        if noise.isalpha():
            text = re.sub(rf"(\\[a-zA-Z]+)|{noise}", r"\1", text)
        else:
            text = text.replace(noise, "")
    text = re.sub(r"(sqrt\[[^\]]*\])(\w)", r"\1{\2}", _unwrap(text))
    text = re.sub(r"sqrt([^{\[])", r"sqrt{\1}", text).replace("$", "")
    return text.replace(",", "") if re.fullmatch(r"-?\d{1,3}(,\d{3})+", text) else text


def _rewrite(text: str) -> str:
    for old, new in _REWRITES:
        text = text.replace(old, new)
    return text


def _unwrap(text: str) -> str:
    """Keep each line's first formula, bare of its markup and with its fractions in braces."""
    text = re.sub(r"(?m)^[^$\n]*(\$.*?\$).*", r"\1", text)
    for wrapper in _WRAPPERS:
        text = wrapper.sub(r"\1", text)
    return re.sub(r"frac([^{])(.)", r"frac{\1}{\2}", text)
