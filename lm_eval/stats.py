"""Intervals, tests and sample sizes, on plain numbers.

Every run imports this module, so scipy is imported only where it is used.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from lm_eval.scoring.aggregations import Array

ALPHA = 0.05
POWER = 0.8
Z = NormalDist().inv_cdf(1 - ALPHA / 2)
_Z_WITH_POWER = Z + NormalDist().inv_cdf(POWER)
_MOST_SIGNS = 15  # beyond this, Student's t is close to the exact test

Bounds = tuple[float, float]
Method = Literal["McNemar", "paired t", "clustered t", "bootstrap", "unpaired", "sequential"]


class Variance(NamedTuple):
    """The variance of an estimate, with its degrees of freedom."""

    value: float
    freedom: float


class Gap(NamedTuple):
    """A difference, with its 95% interval and the two-sided test of its being 0."""

    difference: float
    stderr: float
    low: float
    high: float
    p_value: float

    @property
    def detectable(self) -> float:
        """From the interval, since the standard error is 0 where no document moved."""
        return detectable_gap((self.high - self.low) / 2 / Z)

    def widened(self, margin: float) -> "Gap":
        low, high = self.difference - margin, self.difference + margin
        return self._replace(low=min(self.low, low), high=max(self.high, high))

    def within(self, lowest: float, highest: float) -> "Gap":
        low, high = max(self.low, lowest), min(self.high, highest)
        return self._replace(low=min(low, self.difference), high=max(high, self.difference))

    def with_exact_p(self, exact: float) -> "Gap":
        """The larger of the two p-values, with an interval that excludes 0 only if it is small."""
        gap = self._replace(p_value=max(self.p_value, exact))
        if gap.p_value < ALPHA or gap.low <= 0 <= gap.high:
            return gap
        # The near end becomes that of Miettinen's test-based interval, or at most the gap's mirror.
        z = max(-NormalDist().inv_cdf(gap.p_value / 2), Z / 2)
        end = gap.difference * (1 - Z / z)
        return gap._replace(low=min(gap.low, end), high=max(gap.high, end))


def variance_of_mean(values: Array, clusters: Array | None = None) -> Variance | None:
    """None for a single document or cluster. Clusters are numbered from 0."""
    errors = values - values.mean()
    sums = errors if clusters is None else np.bincount(clusters, errors)
    if (units := len(sums)) < 2:
        return None
    return Variance(units / (units - 1) * float(sums @ sums) / len(values) ** 2, units - 1)


def variance_of_sum(parts: Sequence[Variance], weights: Sequence[float]) -> Variance:
    """The variance of a sum of independent parts, with Satterthwaite's degrees of freedom."""
    terms = [(w * w * part.value, part.freedom) for part, w in zip(parts, weights, strict=True)]
    total = sum(value for value, _ in terms)
    spread = sum(value * value / freedom for value, freedom in terms)
    return Variance(total, total * total / spread if spread else sum(f for _, f in terms))


def never_certain(variance: Variance, gap: float) -> Variance:
    """Replaces a variance of 0 with what it would be if one more document moved the other way."""
    if variance.value > (1e-12 * gap) ** 2:
        return variance
    return Variance((2 * gap / (variance.freedom + 2)) ** 2, variance.freedom)


def least_p(moved: int) -> float:
    """The chance that this many documents all favour the same one of two equal models."""
    return min(1.0, 2 * 0.5**moved)


def sign_flip_p(moves: Array) -> float:
    """The exact test of paired differences, none of them 0. For many or unknown ones, its least."""
    if len(moves) > _MOST_SIGNS or np.isnan(moves).any():
        return least_p(len(moves))
    totals = np.zeros(1)
    for move in moves:
        totals = np.concatenate([totals + move, totals - move])
    return float(np.mean(np.abs(totals) >= abs(moves.sum()) * (1 - 1e-9)))


def unseen_share(size: float) -> float:
    """The share of documents that could differ although a sample of `size` all agree."""
    return float(1 - (ALPHA / 2) ** (1 / size))


def t_quantile(freedom: float, share: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, share))


def t_test(difference: float, variance: Variance) -> Gap:
    """With no variance, the interval has no width and p is 0, which the caller must correct."""
    from scipy.special import stdtr

    stderr = math.sqrt(variance.value)
    if stderr <= 1e-12 * abs(difference):
        return Gap(difference, 0.0, difference, difference, 0.0 if difference else 1.0)
    margin = stderr * t_quantile(variance.freedom, 1 - ALPHA / 2)
    p_value = 2 * float(stdtr(variance.freedom, -abs(difference) / stderr))
    return Gap(difference, stderr, difference - margin, difference + margin, p_value)


def mcnemar(only_a: int, only_b: int, size: int) -> Gap:
    """The exact test, from the documents that only one side got right.

    The interval is Bonett and Price's. Unlike the plain one it holds when few answers flip.
    """
    exact = min(1.0, 2 * at_most(min(only_a, only_b), only_a + only_b, 0.5))
    a, b = (only_a + 1) / (size + 2), (only_b + 1) / (size + 2)
    margin = Z * math.sqrt((a + b - (a - b) ** 2) / (size + 2))
    difference = (only_a - only_b) / size
    stderr = math.sqrt(((only_a + only_b) / size - difference**2) / max(1, size - 1))
    gap = Gap(difference, stderr, a - b - margin, a - b + margin, 0.0)
    return gap.with_exact_p(exact).within(-1.0, 1.0)


def two_shares(right_a: int, size_a: int, right_b: int, size_b: int) -> Gap:
    """The gap between the shares of two separate samples, by Agresti and Caffo's method.

    That method takes one wrong answer for a fall from 90%, so Fisher's exact test must agree.
    """
    from scipy.stats import hypergeom

    a, b = (right_a + 1) / (size_a + 2), (right_b + 1) / (size_b + 2)
    stderr = math.sqrt(a * (1 - a) / (size_a + 2) + b * (1 - b) / (size_b + 2))
    difference = right_a / size_a - right_b / size_b
    p_value = 2 * NormalDist().cdf(-abs(a - b) / stderr)
    gap = Gap(difference, stderr, a - b - Z * stderr, a - b + Z * stderr, p_value)
    tails = hypergeom.cdf([right_a, right_b], size_a + size_b, right_a + right_b, [size_a, size_b])
    return gap.with_exact_p(min(1.0, 2 * float(tails.min()))).within(-1.0, 1.0)


def wilson_interval(right: int, size: int) -> Bounds:
    centre = (right + Z**2 / 2) / (size + Z**2)
    margin = Z * math.sqrt(right * (size - right) / size + Z**2 / 4) / (size + Z**2)
    return (centre - margin if right else 0.0), (centre + margin if right < size else 1.0)


def corrected_mean(
    labels: Array, paired: Array, scores: Array, bounds: Bounds
) -> tuple[float, float, float]:
    """What the mean label would be if all documents had one, with its 95% interval.

    `scores` are a judge's on all documents, and `paired` are those of the labelled ones. This is
    prediction-powered inference with power tuning (Angelopoulos et al. 2023), which comes to a
    regression of labels on scores that is read at the mean of all scores.
    """

    def fit(y: Array, x: Array, weights: Array) -> tuple[float, float]:
        centre = np.average(x, weights=weights)
        centred, shift = x - centre, scores.mean() - centre
        if np.ptp(x) < 1e-9:  # the labels can't show how they follow the scores
            return float(y.mean() + shift), 0.0
        spread = weights @ centred**2
        slope = (weights * centred) @ y / spread
        errors = y - np.average(y, weights=weights) - slope * centred
        influence = 1 / weights.sum() + shift * centred / spread
        variance = weights @ (influence * errors) ** 2 + slope**2 * scores.var() / len(scores)
        return float(weights @ (influence * y)), float(variance)

    low, high = bounds
    value = float(np.clip(fit(labels, paired, np.ones(len(labels)))[0], low, high))
    # A few labels may show no error at all, and would then give an interval of no width. So, as in
    # Agresti and Coull's, both extreme labels are imagined for both extreme scores, each score
    # weighing more the commoner it is.
    top = (scores.mean() - low) / (high - low)
    imagined = np.repeat(0.5 + 1.5 * np.array([1 - top, top]), 2)
    centre, variance = fit(
        np.append(labels, [low, high, low, high]),
        np.append(paired, [low, low, high, high]),
        np.append(np.ones(len(labels)), imagined),
    )
    margin = Z * math.sqrt(variance)
    ends = np.clip([min(value, centre - margin), max(value, centre + margin)], low, high)
    return value, float(ends[0]), float(ends[1])


def looks_random(drawn: Array, values: Array) -> bool:
    """False if the mean of `drawn` is over 3 standard errors from that of all the `values`."""
    size, total = len(drawn), len(values)
    variance = values.var() / size * (total - size) / max(1, total - 1)
    return bool(abs(drawn.mean() - values.mean()) <= 3 * math.sqrt(variance) + 1e-9)


def at_most(successes: int, trials: int, chance: float) -> float:
    """The binomial distribution's lower tail."""
    from scipy.special import bdtr

    return float(bdtr(successes, trials, chance)) if successes >= 0 else 0.0


def detectable_gap(stderr: float) -> float:
    """The smallest true gap that would be found significant four times in five."""
    return _Z_WITH_POWER * stderr


def documents_needed(gap: float, detectable: float, size: int) -> int:
    """How many documents would detect `gap`, if `size` of them detect `detectable`."""
    return math.ceil(size * (detectable / gap) ** 2)


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, corrected so that the chance of any false finding is at most alpha."""
    order = np.argsort(p_values)
    steps = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    corrected: list[float] = np.minimum(1.0, steps)[np.argsort(order)].tolist()
    return corrected
