from collections.abc import Iterable

from lm_eval.task_helpers import Doc


def of_category(docs: Iterable[Doc], category: str) -> list[Doc]:
    return [doc for doc in docs if doc["subject_category"] == category]
