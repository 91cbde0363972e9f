"""HELM's reading of worked solutions: MATH's last box, and GSM8K's last number."""

from collections.abc import Iterable, Sequence
from typing import Any

from lm_eval.answers import extraction
from lm_eval.answers.mathematics import boxed_answer, same_once_cleaned
from lm_eval.task_helpers import Doc


def easiest(problems: Iterable[Doc]) -> list[Doc]:
    return [problem for problem in problems if problem["level"] == "Level 1"]


def score_boxes(doc: Doc, replies: Sequence[str]) -> dict[str, Any]:
    answer, gold = boxed_answer(replies[0]), boxed_answer(doc["solution"])
    is_right = answer is not None and gold is not None and same_once_cleaned(answer, gold)
    return {"exact_match": float(is_right), "unextracted": answer is None}


def on_one_line(doc: Doc) -> str:
    steps, _, result = doc["answer"].rpartition("####")
    return f"{steps}The answer is{result}.".replace("\n", " ")


def last_number(text: str) -> str | None:
    number = extraction.last_number(text)
    return None if number is None else extraction.as_decimal(number)


def score_last_numbers(doc: Doc, replies: Sequence[str]) -> dict[str, Any]:
    answer = last_number(replies[0])
    is_right = answer is not None and answer == last_number(doc["answer"])
    return {"exact_match": float(is_right), "unextracted": answer is None}
