"""Per-document values of the metrics that read log-probabilities."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from lm_eval.core.records import Doc

# Upstream's mark, in (gold, prediction) pairs, for a target that names no choice.
NO_CHOICE = -100


class ScoredChoices(NamedTuple):
    choices: Sequence[str]
    golds: Sequence[int]  # any of these is right
    logprobs: Sequence[float]
    greedy: Sequence[bool]
    unconditional: Sequence[float]  # each choice after an empty context, if that was asked
    doc: Doc | None = None  # it seeds the draw among tied choices; without it, the first wins

    @property
    def gold(self) -> int:
        return self.golds[0] if self.golds else NO_CHOICE

    def is_right(self, scores: Sequence[float]) -> float:
        """Tied choices share the credit. A copy of a right choice is right."""
        if self.doc is None:
            return float(scores.index(max(scores)) in self.golds)
        best = {self.choices[i] for i in _tied(scores)}
        return len(best & {self.choices[gold] for gold in self.golds}) / len(best)

    @property
    def prediction(self) -> int:
        """For a metric that needs one choice. A tie is drawn by the texts, not by their order."""
        best = _tied(self.logprobs)
        if self.doc is None or len(best) == 1:
            return best[0]
        seed = [value for value in self.doc.values() if isinstance(value, str | int)]
        return max(best, key=lambda i: Random(ascii([seed, self.choices[i]])).random())

    def per_unit(self, length: Callable[[str], int]) -> list[float]:
        pairs = zip(self.logprobs, map(length, self.choices), strict=True)
        return [logprob / units if units else -math.inf for logprob, units in pairs]


def _tied(scores: Sequence[float]) -> list[int]:
    best = max(scores)
    return [i for i, score in enumerate(scores) if score is best or score == best]


def _count_bytes(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass"))


def _softmax(logprobs: Sequence[float]) -> list[float]:
    weights = [math.exp(logprob - max(logprobs)) for logprob in logprobs]
    return [weight / sum(weights) for weight in weights]


def _mutual_information(s: ScoredChoices) -> list[float]:
    return [given - alone for given, alone in zip(s.logprobs, s.unconditional, strict=True)]


CHOICE_METRICS: Mapping[str, Callable[[ScoredChoices], Any]] = {
    "acc": lambda s: s.is_right(s.logprobs),
    "acc_norm": lambda s: s.is_right(s.per_unit(len)),
    "acc_bytes": lambda s: s.is_right(s.per_unit(_count_bytes)),
    "acc_mutual_info": lambda s: s.is_right(_mutual_information(s)),
    "exact_match": lambda s: int(any(s.greedy[gold] for gold in s.golds)),
    "f1": lambda s: (s.gold, s.prediction),
    "mcc": lambda s: (s.gold, s.prediction),
    "brier_score": lambda s: (s.gold, _softmax(s.logprobs)),
    "likelihood": lambda s: (s.gold, s.logprobs),
}

# Of a continuation's log-probability and whether it is the greedy one.
CONTINUATION_METRICS: Mapping[str, Callable[[float, bool], Any]] = {
    "perplexity": lambda logprob, greedy: logprob,
    "acc": lambda logprob, greedy: int(greedy),
}

# Of a whole text's log-probability and the text.
ROLLING_METRICS: Mapping[str, Callable[[float, str], Any]] = {
    "word_perplexity": lambda logprob, text: (logprob, len(re.split(r"\s+", text))),
    "byte_perplexity": lambda logprob, text: (logprob, _count_bytes(text)),
    "bits_per_byte": lambda logprob, text: (logprob, _count_bytes(text)),
}
