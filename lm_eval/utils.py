"""Upstream's `lm_eval.utils`."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from lm_eval.compat import pattern_match
from lm_eval.core.arguments import parse_pairs
from lm_eval.results.table import make_table
from lm_eval.results.write import sanitise as sanitize_model_name

__all__ = [
    "Reorderer",
    "general_detokenize",
    "handle_non_serializable",
    "make_table",
    "pattern_match",
    "sanitize_model_name",
    "setup_logging",
    "simple_parse_args_string",
    "weighted_f1_score",
]

T = TypeVar("T")
R = TypeVar("R")


def simple_parse_args_string(args_string: str | None) -> dict[str, Any]:
    return parse_pairs(args_string or "")


def handle_non_serializable(o: Any) -> Any:
    """For `json.dump(results, default=...)`."""
    if isinstance(o, np.generic):
        return o.item()
    return list(o) if isinstance(o, set) else str(o)


def setup_logging(verbosity: int | str = logging.INFO) -> None:
    logging.basicConfig()
    logging.getLogger("lm_eval").setLevel(
        verbosity.upper() if isinstance(verbosity, str) else verbosity
    )


def general_detokenize(string: str) -> str:
    """Close the gaps that a word tokeniser left around punctuation."""
    for spaced in (" n't", " )", "( ", '" ', ' "'):
        string = string.replace(spaced, spaced.strip())
    return re.sub(r" (?=['.,])", "", string)


def weighted_f1_score(items: Sequence[tuple[Any, Any]]) -> float:
    """Each class's F1 over `(gold, prediction)` pairs, weighted by its share of the golds."""
    golds, predictions = (Counter(side) for side in zip(*items, strict=True))
    hits = Counter(gold for gold, prediction in items if gold == prediction)
    return sum(n * 2 * hits[c] / (n + predictions[c]) for c, n in golds.items()) / len(items)


class Reorderer(Generic[T]):
    """Sorts items by a key, and puts their results back in the items' order."""

    def __init__(self, arr: Sequence[T], fn: Callable[[T], Any]) -> None:
        self._items = list(arr)
        self._order = sorted(range(len(arr)), key=lambda i: fn(arr[i]))

    def get_reordered(self) -> list[T]:
        return [self._items[i] for i in self._order]

    def get_original(self, newarr: Iterable[R]) -> list[R]:
        by_position = dict(zip(self._order, newarr, strict=True))
        return [by_position[i] for i in range(len(self._order))]
