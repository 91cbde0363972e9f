from collections.abc import Iterable

from lm_eval.task_helpers import Doc


def with_sorted_answers(docs: Iterable[Doc]) -> list[Doc]:
    """As upstream logs them, so that the documents of its runs pair with ours."""
    return [{**doc, "answers": sorted(doc["answers"])} for doc in docs]


def shortest_answers(doc: Doc) -> list[str]:
    """An answer that extends another is greedy only if the other is, so it needs no request."""
    answers = set(doc["answers"])
    return sorted(a for a in answers if not a.startswith(tuple(answers - {a})))


def every_choice(doc: Doc) -> list[int]:
    return list(range(len(shortest_answers(doc))))
