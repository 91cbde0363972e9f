"""WikiText's articles as ordinary text, and their sizes as published."""

import re
from collections.abc import Sequence

from lm_eval.task_helpers import Doc

_BEFORE_TRIMMING = [
    ("s '", "s'"),
    *((f" @{mark}@ ", mark) for mark in "-,."),
    *((f" {mark} ", f"{mark} ") for mark in ":;.!?,"),
]
_PAIRS = [
    re.compile(f"({re.escape(opener)})([^{re.escape(closer)}]*)({re.escape(closer)})")
    for opener, closer in ("()", "[]", "{}", '""', "''")
]
_AFTER_TRIMMING = [
    *((" ".join(heading), heading) for heading in ("====", "===", "==")),
    (" ° ", "°"),
    (" \n", "\n"),
    ("\n ", "\n"),
    (" N ", " 1 "),
    (" 's", "'s"),
]


def detokenise(doc: Doc) -> str:
    text: str = doc["page"]
    for old, new in _BEFORE_TRIMMING:
        text = text.replace(old, new)
    for pair in _PAIRS:
        text = pair.sub(lambda span: span[1] + span[2].strip() + span[3], text)
    for old, new in _AFTER_TRIMMING:
        text = text.replace(old, new)
    return text


def score(doc: Doc, results: Sequence[float]) -> dict[str, tuple[float, int]]:
    """Divide by the size of the raw article, as published perplexities do."""
    per_word = (results[0], len(re.split(r"\s+", doc["page"])))
    per_byte = (results[0], len(doc["page"].encode()))
    return {"word_perplexity": per_word, "byte_perplexity": per_byte, "bits_per_byte": per_byte}
