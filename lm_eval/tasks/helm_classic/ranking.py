"""Ranks a query's passages by how sure the model is that each answers it."""

import math
from collections.abc import Sequence
from typing import Any

from lm_eval.task_helpers import Doc, Prompt

Rated = tuple[float, bool]  # an answer's log-probability, and whether the model would give it

NEITHER = "for some passages the likeliest answer is neither Yes nor No, so they rank last"
_DEPTH = 10


def shot_question(doc: Doc) -> str:
    first, second = doc["passages"]
    return f"{_question(doc, first)} {_answer(first)}\n\n{_question(doc, second)}"


def shot_answer(doc: Doc) -> str:
    return _answer(doc["passages"][1])


def requests(doc: Doc, context: Prompt) -> list[tuple[str, str, str]]:
    gap = " " if isinstance(context, str) else ""  # in a chat, the answer opens its turn
    return [
        ("loglikelihood", gap + answer, _question(doc, passage))
        for passage in doc["passages"]
        for answer in ("Yes", "No")
    ]


def score(doc: Doc, replies: Sequence[Rated], *, measure: str) -> dict[str, Any]:
    keys = list(map(_sort_key, replies[::2], replies[1::2]))
    ranked = [doc["passages"][i] for i in sorted(range(len(keys)), key=keys.__getitem__)]
    grades = [passage["grade"] for passage in ranked]
    retrieved = [passage["grade"] for passage in ranked if passage["retrieved"]]
    values: dict[str, Any] = {
        name: ndcg(order, grades) if measure == "ndcg" else reciprocal_rank(order)
        for name, order in ((f"{measure}_at_10", grades), (f"{measure}_at_10_retrieved", retrieved))
    }
    return {**values, "caveat": NEITHER if max(keys)[0] == 2 else None}


def reciprocal_rank(grades: Sequence[int]) -> float:
    return next((1 / rank for rank, grade in enumerate(grades[:_DEPTH], 1) if grade), 0.0)


def ndcg(grades: Sequence[int], judged: Sequence[int]) -> float:
    return _discounted_gain(grades) / _discounted_gain(sorted(judged, reverse=True))


def _discounted_gain(grades: Sequence[int]) -> float:
    return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(grades[:_DEPTH], 1))


def _sort_key(yes: Rated, no: Rated) -> tuple[int, float]:
    """From the surest Yes to the surest No, and then the rest."""
    if yes[1]:
        return 0, -yes[0]
    return (1, no[0]) if no[1] else (2, 0)


def _question(doc: Doc, passage: Doc) -> str:
    asked = f"Query: {doc['query']}\nDoes the passage answer the query?\nAnswer:"
    return f"Passage: {passage['text']}\n{asked}"


def _answer(passage: Doc) -> str:
    return "Yes" if passage["grade"] else "No"
