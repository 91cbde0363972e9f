"""From a metric's per-document values to its score and standard error, for tasks and groups."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from os import cpu_count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lm_eval.core.errors import UsageError
from lm_eval.core.imports import Registry

Aggregation = Callable[[list[Any]], Any]
Array = NDArray[Any]
# Scores samples of the documents: a row of document positions in, one score out.
SampleScorer = Callable[[Array], Array]

_RESAMPLES_PER_SEED = 1000
_POSITIONS_AT_ONCE = 250_000
_FEW_RESAMPLES = {"bleu": 100, "chrf": 100, "chrf++": 100, "ter": 100}


@dataclass(frozen=True, slots=True)
class Estimate:
    value: Any  # a number, unless a task's own aggregation gives something else
    stderr: float | None
    size: int


class Resampled:
    """An aggregation that can score many resamples at once, which the bootstrap needs."""

    def __init__(self, name: str, prepare: Callable[[Sequence[Any]], SampleScorer]) -> None:
        self.__name__, self.prepare = name, prepare

    def __call__(self, values: Sequence[Any]) -> float:
        return float(self.prepare(values)(np.arange(len(values))[None])[0])


def estimate(
    metric: str, aggregation: Aggregation, values: Sequence[Any], resamples: int
) -> Estimate:
    """`resamples` is the size of a bootstrap, and 0 asks for no error at all."""
    size = len(values)
    wants_error = resamples > 0 and size > 1
    if aggregation is mean:
        value = mean(values)
        return Estimate(value, _stderr_of_mean(values, value) if wants_error else None, size)
    if not isinstance(aggregation, Resampled):
        return Estimate(aggregation(list(values)), None, size)
    score = aggregation.prepare(values)
    resamples = min(resamples, _FEW_RESAMPLES.get(metric, resamples))
    stderr = _bootstrap(score, size, resamples) if wants_error and resamples > 1 else None
    return Estimate(float(score(np.arange(size)[None])[0]), stderr, size)


def combine(parts: Sequence[Estimate], *, by_size: bool) -> Estimate:
    """The mean of several tasks' scores."""
    size, count = sum(part.size for part in parts), len(parts)
    weights = [part.size if by_size else 1 for part in parts]
    value = sum(part.value * w for part, w in zip(parts, weights, strict=True)) / sum(weights)
    errors = [(part.stderr, part.size) for part in parts if part.stderr is not None]
    if len(errors) < count:
        return Estimate(value, None, size)
    if not by_size:
        return Estimate(value, math.sqrt(sum(error**2 for error, _ in errors)) / count, size)
    pooled_variance = sum((n - 1) * n * error**2 for error, n in errors) / (size - count)
    return Estimate(value, math.sqrt(pooled_variance / size), size)


def _stderr_of_mean(values: Sequence[Any], centre: float) -> float:
    errors = np.fromiter(values, float, len(values))
    with np.errstate(invalid="ignore", over="ignore"):
        errors -= centre
        # A running sum adds in upstream's order, so the last digits are the same too.
        total = np.square(errors, out=errors).cumsum(out=errors)[-1]
    return math.sqrt(total / (len(values) - 1)) / math.sqrt(len(values))


def _bootstrap(score: SampleScorer, size: int, resamples: int) -> float:
    per_seed = min(_RESAMPLES_PER_SEED, resamples)
    with ThreadPoolExecutor(cpu_count()) as threads:
        seeds = range(resamples // per_seed)
        scores = threads.map(partial(_resample, score, size, per_seed), seeds)
        return float(np.concatenate(list(scores)).std(ddof=1))


def _resample(score: SampleScorer, size: int, count: int, seed: int) -> Array:
    # Seeded with a list, this is the stream of `random.Random(seed).choices`: upstream's samples.
    generator = np.random.RandomState([seed])
    step = max(1, _POSITIONS_AT_ONCE // size)
    batches = (generator.random_sample((min(step, count - i), size)) for i in range(0, count, step))
    return np.concatenate([score((batch * size).astype(np.intp)) for batch in batches])


def mean(arr: Sequence[float]) -> float:
    return sum(arr) / len(arr)


def weighted_perplexity(items: Sequence[tuple[float, int]]) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(_nats_per_unit(items)))


def bits_per_byte(items: Sequence[tuple[float, int]]) -> float:
    return _nats_per_unit(items) / math.log(2)


def _nats_per_unit(items: Sequence[tuple[float, int]]) -> float:
    return -sum(logprob for logprob, _ in items) / sum(units for _, units in items)


def brier_score(items: Sequence[tuple[int, Sequence[float]]]) -> float:
    return mean([sum((p - (i == gold)) ** 2 for i, p in enumerate(ps)) for gold, ps in items])


def bypass(items: Sequence[Any]) -> float:
    """Upstream's placeholder for a score that was not computed."""
    return 999


def _perplexity(logprobs: Sequence[float]) -> SampleScorer:
    values = np.asarray(logprobs, dtype=float)
    return lambda samples: np.exp(-values[samples].mean(axis=1))


def _nanmean(items: Sequence[float]) -> SampleScorer:
    values = np.asarray(items, dtype=float)
    present, filled = ~np.isnan(values), np.nan_to_num(values)
    return lambda samples: _ratio(filled[samples].sum(axis=1), present[samples].sum(axis=1), np.nan)


def _upper_median(items: Sequence[float]) -> SampleScorer:
    values, middle = np.asarray(items, dtype=float), len(items) // 2
    return lambda samples: np.partition(values[samples], middle, axis=1)[:, middle]


def _binary_f1(pairs: Sequence[tuple[Any, Any]]) -> SampleScorer:
    labels = {label for pair in pairs for label in pair}
    if len(labels | {1}) > 2:
        raise UsageError(f"f1 is for two classes, one of them 1, but there are {labels}")
    gold, predicted = (np.array([pair[side] == 1 for pair in pairs]) for side in (0, 1))
    hits, claims = (gold & predicted).astype(np.int8) * 2, gold.astype(np.int8) + predicted
    return lambda samples: _ratio(hits[samples].sum(axis=1), claims[samples].sum(axis=1), 0.0)


def _matthews(pairs: Sequence[tuple[Any, Any]]) -> SampleScorer:
    labels, codes = np.unique(np.array(pairs), return_inverse=True)
    gold, predicted = codes.reshape(-1, 2).T.astype(np.min_scalar_type(len(labels)), order="C")

    def score(samples: Array) -> Array:
        sides, n = (gold[samples], predicted[samples]), float(samples.shape[1])
        g, p = (np.array([(side == k).sum(axis=1) for k in range(len(labels))]) for side in sides)
        covariance = (sides[0] == sides[1]).sum(axis=1) * n - (g * p).sum(axis=0)
        spread = (n * n - (g * g).sum(axis=0)) * (n * n - (p * p).sum(axis=0))
        return _ratio(covariance, np.sqrt(spread), 0.0)

    return score


def _ratio(top: Array, bottom: Array, undefined: float) -> Array:
    result: Array = np.divide(top, bottom, out=np.full(len(top), undefined), where=bottom != 0)
    return result


def _sacrebleu(name: str, metric_class: str, **options: Any) -> Resampled:
    def prepare(pairs: Sequence[Sequence[Any]]) -> SampleScorer:
        import sacrebleu

        metric = getattr(sacrebleu, metric_class)(**options)
        references = [[gold] if isinstance(gold, str) else gold for gold, _ in pairs]
        replies = [reply if isinstance(reply, str) else reply[0] for _, reply in pairs]
        # The two halves of `corpus_score`, as sacreBLEU's own bootstrap uses them.
        counts = np.array(
            metric._extract_corpus_statistics(replies, list(zip_longest(*references)))
        )
        return lambda samples: np.array(
            [
                metric._compute_score_from_stats(counts[s].sum(axis=0).tolist()).score
                for s in samples
            ]
        )

    return Resampled(name, prepare)


AGGREGATIONS: Registry[Aggregation] = Registry(
    "aggregation",
    {
        aggregation.__name__: aggregation
        for aggregation in (
            mean,
            weighted_perplexity,
            bits_per_byte,
            brier_score,
            bypass,
            Resampled("perplexity", _perplexity),
            Resampled("nanmean", _nanmean),
            Resampled("median", _upper_median),
            Resampled("f1", _binary_f1),
            Resampled("matthews_corrcoef", _matthews),
            _sacrebleu("bleu", "BLEU"),
            _sacrebleu("chrf", "CHRF"),
            _sacrebleu("chrf++", "CHRF", word_order=2),
            _sacrebleu("ter", "TER"),
        )
    },
)


def pass_at_k(repeats: int, right: int, k: int) -> float:
    """The chance that k of the repeats, taken at random, hold a right one (Chen et al. 2021)."""
    return 1 - math.comb(repeats - right, k) / math.comb(repeats, k)
