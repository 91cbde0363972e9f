"""Upstream's `lm_eval.utils`."""

import fnmatch
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Any, Generic, TypeVar

import numpy as np

from lm_eval.core.arguments import parse_pairs
from lm_eval.core.errors import UsageError
from lm_eval.results.table import make_table
from lm_eval.results.write import sanitise as sanitize_model_name

__all__ = [
    "Reorderer",
    "eval_logger",
    "general_detokenize",
    "get_rolling_token_windows",
    "handle_non_serializable",
    "hash_string",
    "make_disjoint_window",
    "make_table",
    "pattern_match",
    "sanitize_model_name",
    "setup_logging",
    "simple_parse_args_string",
    "weighted_f1_score",
]

T = TypeVar("T")
R = TypeVar("R")
Window = tuple[list[int], list[int]]

eval_logger = logging.getLogger("lm_eval")


def simple_parse_args_string(args_string: str | None) -> dict[str, Any]:
    return parse_pairs(args_string or "")


def pattern_match(patterns: str | Iterable[str], source_list: Iterable[str]) -> list[str]:
    names, wanted = list(source_list), [patterns] if isinstance(patterns, str) else patterns
    return sorted({name for pattern in wanted for name in fnmatch.filter(names, pattern)})


def handle_non_serializable(o: Any) -> Any:
    """For `json.dump(results, default=...)`."""
    if isinstance(o, np.generic):
        return o.item()
    return list(o) if isinstance(o, set) else str(o)


def setup_logging(verbosity: int | str = logging.INFO) -> None:
    logging.basicConfig()
    level = os.environ.get("LMEVAL_LOG_LEVEL") or verbosity
    eval_logger.setLevel(level.upper() if isinstance(level, str) else level)


def hash_string(string: str) -> str:
    return sha256(string.encode()).hexdigest()


def get_rolling_token_windows(
    token_list: list[int], prefix_token: int, max_seq_len: int, context_len: int
) -> Iterator[Window]:
    """A model's inputs, and the tokens that their last positions predict. Each is scored once."""
    if not 1 <= context_len <= max_seq_len:
        raise UsageError(f"context_len must be from 1 to {max_seq_len}, not {context_len}.")
    inputs, start, step = [prefix_token, *token_list], 0, max_seq_len
    while start < len(token_list):
        end = min(start + step, len(token_list))
        yield inputs[max(0, end - max_seq_len) : end], token_list[start:end]
        start, step = end, max_seq_len - context_len + 1


def make_disjoint_window(pair: Window) -> Window:
    """Such a window as a context and its continuation."""
    inputs, predicted = pair
    return inputs[: len(inputs) + 1 - len(predicted)], predicted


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
