"""MedCalc-Bench: a number, a date, or an age in weeks and days."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from lm_eval.task_helpers import UNEXTRACTED_KEY, Doc, as_number

_COLUMNS = {
    "id": "Row Number",
    "category": "Category",
    "note": "Patient Note",
    "question": "Question",
    "answer": "Ground Truth Answer",
    "lower": "Lower Limit",
    "upper": "Upper Limit",
}
_EXACT_CATEGORIES = ("risk", "severity", "diagnosis")
_DATE = re.compile(r"(\d\d?)/(\d\d?)/(\d{4})")
# The questions ask for `(4 weeks, 3 days)`, and the answers read `('4 weeks', '3 days')`.
_AGE = re.compile(r"""\(?['"]?(\d+) weeks?['"]?, *['"]?(\d+) days?['"]?\)?""")


def questions(rows: Iterable[Doc]) -> list[Doc]:
    return [{name: str(row[column]) for name, column in _COLUMNS.items()} for row in rows]


def score(doc: Doc, results: Sequence[str]) -> dict[str, Any]:
    answer = doc["answer"].strip()
    read = _date if _DATE.fullmatch(answer) else _age if _AGE.fullmatch(answer) else _number
    limits = [answer] if doc["category"] in _EXACT_CATEGORIES else [doc["lower"], doc["upper"]]
    accepted = [read(limit.strip()) for limit in limits]
    try:
        given = read(results[0].strip())
    except (ValueError, OverflowError):
        return {"acc": 0.0, UNEXTRACTED_KEY: True}
    return {"acc": float(min(accepted) <= given <= max(accepted))}


def _number(text: str) -> float:
    if (number := as_number(text.removesuffix("."))) is None:
        raise ValueError(f"{text!r:.40} is not a number")
    return float(number)


def _date(text: str) -> float:
    month, day, year = _numbers(_DATE, text)
    return date(year, month, day).toordinal()


def _age(text: str) -> float:
    weeks, days = _numbers(_AGE, text)
    return 7 * weeks + days


def _numbers(form: re.Pattern[str], text: str) -> list[int]:
    if not (found := form.fullmatch(text)):
        raise ValueError(f"{text!r:.40} is not in the form of the answer")
    return list(map(int, found.groups()))
