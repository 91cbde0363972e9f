import re
from collections.abc import Iterable

from lm_eval.task_helpers import Doc

# Each match is one space that tokenising left behind. The order matters where spaces are doubled.
_STRAY_SPACES = (r" (?=n't)", r" (?=\))", r"(?<=\() ", r'(?<=") ', r' (?=")', r" (?=['.,])")


def prepare(docs: Iterable[Doc], tidy: bool) -> list[Doc]:
    """With `tidy`, drop pairs that lack a sentence, and make the rest read as one sentence."""
    if not tidy:
        return list(docs)
    return [_as_clauses(doc) for doc in docs if doc["sentence1"] and doc["sentence2"]]


def _as_clauses(doc: Doc) -> Doc:
    first, second = _detokenise(doc["sentence1"]), _detokenise(doc["sentence2"])
    return {
        **doc,
        "sentence1": re.sub(r"[.,;]$", "", first),
        "sentence2": second[:1].lower() + second[1:],
    }


def _detokenise(text: str) -> str:
    for pattern in _STRAY_SPACES:
        text = re.sub(pattern, "", text)
    return text.strip()
