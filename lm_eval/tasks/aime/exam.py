"""AIME's answers, compared by MATH's rule."""

from collections.abc import Sequence

from lm_eval.answers.mathematics import (
    between_dollars,
    boxed_answer,
    is_right_answer,
    same_once_cleaned,
)
from lm_eval.task_helpers import Doc


def score(doc: Doc, results: Sequence[str]) -> dict[str, int]:
    return {"exact_match": int(is_right_answer(results[0], _gold(doc)))}


def score_as_text(doc: Doc, results: Sequence[str]) -> dict[str, int]:
    boxed = boxed_answer(results[0])
    answer = between_dollars(results[0]) if boxed is None else boxed
    return {"exact_match": int(same_once_cleaned(answer, _gold(doc)))}


def _gold(doc: Doc) -> str:
    return str(doc["Answer"] if "Answer" in doc else doc["answer"])
