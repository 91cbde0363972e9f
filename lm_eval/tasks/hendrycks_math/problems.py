"""MATH's answers, and its authors' rule for scoring a reply."""

from collections.abc import Sequence

from datasets import Dataset

from lm_eval.answers.mathematics import (
    between_dollars,
    boxed_answer,
    is_right_answer,
    same_once_cleaned,
)
from lm_eval.task_helpers import Doc

NO_ANSWER = "[invalidanswer]"


def with_answers(dataset: Dataset) -> list[Doc]:
    return [
        {
            **row,
            "answer": NO_ANSWER if (answer := boxed_answer(row["solution"])) is None else answer,
        }
        for row in dataset.to_list()
    ]


def hardest(dataset: Dataset) -> list[Doc]:
    return [doc for doc in with_answers(dataset) if doc["level"] == "Level 5"]


def score(doc: Doc, results: Sequence[str]) -> dict[str, int]:
    return {"exact_match": int(is_right_answer(results[0], doc["answer"]))}


def score_between_dollars(doc: Doc, results: Sequence[str]) -> dict[str, int]:
    return {"exact_match": int(same_once_cleaned(between_dollars(results[0]), doc["answer"]))}
