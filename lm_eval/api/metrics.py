"""Upstream's `lm_eval.api.metrics`."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lm_eval.scoring.aggregations import (
    AGGREGATIONS,
    bits_per_byte,
    brier_score,
    mean,
    weighted_perplexity,
)
from lm_eval.scoring.metrics import exact_match as exact_match_hf_evaluate

__all__ = [
    "bits_per_byte",
    "bleu",
    "brier_score",
    "chrf",
    "exact_match_fn",
    "exact_match_hf_evaluate",
    "f1_score",
    "matthews_corrcoef",
    "mean",
    "mean_stderr",
    "median",
    "metric_max_over_ground_truths",
    "nanmean",
    "perplexity",
    "ter",
    "weighted_perplexity",
]

# The very objects that these names mean in a task file, so that they bring their error bars.
bleu = AGGREGATIONS.get("bleu")
chrf = AGGREGATIONS.get("chrf")
f1_score = AGGREGATIONS.get("f1")
matthews_corrcoef = AGGREGATIONS.get("matthews_corrcoef")
median = AGGREGATIONS.get("median")
nanmean = AGGREGATIONS.get("nanmean")
perplexity = AGGREGATIONS.get("perplexity")
ter = AGGREGATIONS.get("ter")
exact_match_fn = exact_match_hf_evaluate


def mean_stderr(arr: Sequence[float]) -> float:
    return statistics.stdev(map(float, arr)) / math.sqrt(len(arr))


def metric_max_over_ground_truths(
    metric_fn: Callable[[Any, Any], Any], prediction: Any, ground_truths: Iterable[Any]
) -> Any:
    return max(metric_fn(prediction, truth) for truth in ground_truths)
