"""GPQA lists the right answer in a column of its own, so each task must choose an order."""

import re
from collections.abc import Mapping
from random import Random
from typing import Any

from datasets import Dataset

from lm_eval.task_helpers import Doc, corrects

_COLUMNS = ("Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3", "Correct Answer")
_KEEP_BRACKETS = "gpqa_keep_brackets"
_SHOWN = ("choice1", "choice2", "choice3", "choice4")
_LABELS = ("(A)", "(B)", "(C)", "(D)")


def shuffle(
    dataset: Dataset,
    *,
    metadata: Mapping[str, Any],
    drop_brackets: bool = False,
    fixed_seed: int | None = None,
    list_choices: bool = False,
) -> list[Doc]:
    """Order the options as upstream does when the task runs alone: one stream, row after row."""
    drop_brackets = drop_brackets and not corrects(_KEEP_BRACKETS, metadata)
    seed = metadata["random_seed"]
    order = Random(seed if fixed_seed is None else fixed_seed)
    docs: list[Doc] = dataset.to_list()
    for doc in docs:
        if metadata.get("gpqa_shuffle_per_row"):
            order = Random(f"{seed} {doc['Question']}")
        options = [_clean(doc[column], drop_brackets) for column in _COLUMNS]
        correct = options[-1]
        order.shuffle(options)
        doc.update(zip(_SHOWN, options, strict=True))
        if list_choices:
            doc["choices"] = options
        doc["answer"] = _LABELS[options.index(correct)]
    return docs


def _clean(option: str | None, drop_brackets: bool) -> str:
    if option is None:
        return " "
    text = option.strip().replace(" [title]", ". ")
    return (re.sub(r"\[.*?\]", "", text) if drop_brackets else text).replace("  ", " ")


def ask(
    doc: Doc,
    opening: str = "What is the correct answer to this question:",
    ending: str = "Answer:",
) -> str:
    lines = "".join(f"{label} {doc[key]}\n" for label, key in zip(_LABELS, _SHOWN, strict=True))
    return f"{opening}{doc['Question']}\nChoices:\n{lines}{ending}"


def has_brackets(doc: Doc) -> str | None:
    differs = any(_clean(doc[column], True) != _clean(doc[column], False) for column in _COLUMNS)
    return _KEEP_BRACKETS if differs else None
