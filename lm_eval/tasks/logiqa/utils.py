"""LogiQA's copy on the Hub needs a loading script, and `datasets` 4 runs no scripts."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import datasets

from lm_eval.task_helpers import Doc, corrects, download, mirrored

DATASET, CORRECTION = "EleutherAI/logiqa", "logiqa_as_written"
URL = (
    "https://raw.githubusercontent.com/lgw863/LogiQA-dataset/"
    "ff6c4cbca47627b3ac2da94a29fa28204a167b41/{}.txt"
)
FILES = {
    "train": ("Train", None),
    "validation": ("Eval", "4c49e6753b7262c001506b9151135abf722247035ab075dad93acdea5789c01f"),
    "test": ("Test", "359acb78c37802208f7fde9e2f6574b8526527c63d6a336f90a53f1932cb4701"),
}
# Translation has moved some letters into the sentence.
_LETTER = re.compile(r"^[A-Da-d][.?]|^[A-D] |\b[A-D]\.(?=\S)")


def load(**metadata: Any) -> Any:
    if folder := mirrored(DATASET):
        return datasets.load_dataset(str(folder), "logiqa")
    is_corrected = corrects(CORRECTION, metadata)
    return {split: datasets.Dataset.from_list(_questions(split, is_corrected)) for split in FILES}


def caveat(doc: Mapping[str, Any]) -> str | None:
    return CORRECTION if not mirrored(DATASET) and doc in _disputed() else None


@cache
def _disputed() -> list[Doc]:
    """Both readings of each question that has two."""
    readings = zip(_questions("test", True), _questions("test", False), strict=True)
    return [doc for pair in readings if pair[0] != pair[1] for doc in pair]


def _questions(split: str, is_corrected: bool) -> list[Doc]:
    """A question is seven lines: its answer's letter, a passage, what is asked and the options."""
    name, sha256 = FILES[split]
    blocks = download(URL.format(name), sha256).read_text(encoding="utf-8").strip().split("\n\n")
    return [_question(block.split("\n"), is_corrected) for block in blocks]


def _question(lines: list[str], is_corrected: bool) -> Doc:
    label, passage, asked, *options = lines
    if is_corrected and {option[:1] for option in options} == set("ABCD"):
        options.sort()
    options = [_LETTER.sub("", o, count=1) if is_corrected else o[2:] for o in options]
    # The translation has no space after a full stop.
    stop = re.compile(r"(?<!\d)\.|\.(?!\d)" if is_corrected else r"\.")
    passage, asked, *options = (stop.sub(". ", text).strip() for text in (passage, asked, *options))
    return {"label": label.strip(), "context": passage, "question": asked, "options": options}
