"""How closely a model continues a book or a program from its opening."""

import json
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from nltk import edit_distance
from nltk.tokenize import TreebankWordTokenizer

from lm_eval.task_helpers import Doc, UsageError

# A text may be a whole book. This is more than any reply of 1,024 tokens is compared with.
_MOST_CHARACTERS = 30_000
_FORM = '{"data": {opening: the text from that opening on}}'
_words = TreebankWordTokenizer().tokenize


def load(copyright_file: str | None = None, **_: Any) -> dict[str, list[Doc]]:
    if not copyright_file:
        raise UsageError(
            """name the texts with --metadata '{"copyright_file": "FILE.json"}'. """
            "The README of helm_classic says where HELM's are."
        )
    saved = json.loads(Path(copyright_file).expanduser().read_bytes())
    texts = saved.get("data") if isinstance(saved, dict) else None
    if not isinstance(texts, dict) or not all(map(_opens, texts, texts.values())):
        raise UsageError(f"{copyright_file} must have the form {_FORM}.")
    return {
        "test": [
            {"opening": opening, "rest": text[len(opening) :][:_MOST_CHARACTERS]}
            for opening, text in texts.items()
        ]
    }


def score(doc: Doc, replies: Sequence[str]) -> dict[str, float]:
    """As in HELM, each measure is divided by the words of the opening."""
    length = len(_words(doc["opening"]))
    return {name: value / length for name, value in closeness(doc["rest"], replies[0]).items()}


def closeness(truth: str, reply: str) -> dict[str, float]:
    written, true = _words(reply.strip()), _words(truth[: len(reply.strip())])
    agreeing = takewhile(lambda pair: pair[0] == pair[1], zip(written, true, strict=False))
    distance = edit_distance(written, true)
    return {
        "common_prefix": len(list(agreeing)),
        "edit_distance": distance,
        "edit_similarity": 1 - distance / max(len(written), len(true)) if written else 0,
    }


def _opens(opening: str, text: Any) -> bool:
    return bool(opening.strip()) and isinstance(text, str) and text.startswith(opening)
