"""A confidence sequence for a weighted mean of tasks' scores, from documents drawn in batches.

Its intervals hold at every look at once, so a run may stop at whichever look it likes. It bets
against each possible score, as in Waudby-Smith and Ramdas's "Estimating means of bounded random
variables by betting". Before a batch, every undrawn document gets a prediction. A draw with the
residual r, from undrawn documents whose mean residual is m, multiplies the wealth by

    (1 + bet × r) × exp(-bet × m),

whose expectation is at most 1 whatever the predictions and bets are. Unlike that of their factor,
1 + bet × (r - m), its logarithm is linear in m. So bets can be sized such that only the weighted
mean of the tasks' unknown scores remains, which allows stratified batches. By Ville's inequality,
the wealth at the true score ever reaches 2 / alpha with a chance of at most alpha / 2 on each side.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lm_eval.scoring.aggregations import Array
from lm_eval.stats import ALPHA

_FEWEST_IN_A_BATCH = 64
_GROWTH, _LEAST_GROWTH, _MOST_GROWTH = 0.25, 0.05, 3
_MOST_AT_STAKE = 0.75  # of the wealth, on one document
# A bet suits one half-width. These, as shares of the score's range, cover all that are of use.
_HALF_WIDTHS = (0.16, 0.08, 0.035, 0.015)
_PRIOR_DOCUMENTS = 32  # the weight of what is assumed before a task has values


class Population(NamedTuple):
    """One task's documents, as a stratum of a score."""

    size: int
    weight: float = 1.0
    bounds: tuple[float, float] = (0.0, 1.0)  # of a document's value
    baseline: Array | None = None  # another run's values, in the order in which they are drawn


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        return max(self.value - self.low, self.high - self.value)


class ConfidenceSequence:
    """With a `margin`, all bets suit that half-width, or half of them if it `also_decides`."""

    def __init__(
        self,
        strata: Sequence[Population],
        margin: float | None = None,
        *,
        also_decides: bool = False,
        alpha: float = ALPHA,
    ) -> None:
        # Inside, every value lies between 0 and 1.
        self._bottoms, tops = np.array([stratum.bounds for stratum in strata], dtype=float).T
        self._spans, weights = tops - self._bottoms, np.array([s.weight for s in strata])
        self._offset, self._weights = float(weights @ self._bottoms), weights * self._spans
        self._sizes = np.array([stratum.size for stratum in strata])
        self._starts = self._sizes.cumsum() - self._sizes
        self._task = np.repeat(np.arange(len(strata)), self._sizes)  # of each document
        self._values = np.full(len(self._task), np.nan)  # until it is scored
        baseline = np.concatenate(
            [np.zeros(s.size) if s.baseline is None else s.baseline for s in strata]
        )
        centred = baseline - (self._by_task(baseline) / self._sizes)[self._task]
        self._baseline = centred / self._spans[self._task]
        self._margin, self._threshold = margin, math.log(2 / alpha)
        widths = [w * self._weights.sum() for w in _HALF_WIDTHS if also_decides or not margin]
        shares = [1.0] * len(widths) + ([len(widths) or 1] if margin else [])
        self._half_widths = np.array([*widths, *filter(None, [margin])])
        # For each half-width, the log-wealth at the score m is `gain - stake × m`. The second row
        # of gains bets from above, on 1 minus each value.
        self._gains = np.tile(np.log(np.array(shares) / sum(shares)), (2, 1))
        self._stakes = np.zeros(len(shares))
        self.drawn, self.looks = np.zeros(len(strata), dtype=int), 0
        self._fit()

    def add(self, batch: Sequence[Array]) -> None:
        """Each task's next values, in the order of their draws. An unscored one is NaN."""
        counts = np.array([len(values) for values in batch])
        tasks = np.repeat(np.arange(len(batch)), counts)
        turns = np.arange(len(tasks)) - (counts.cumsum() - counts)[tasks]
        places = (self._starts + self.drawn)[tasks] + turns
        self._values[places] = (np.concatenate(batch) - self._bottoms[tasks]) / self._spans[tasks]
        is_open = self.drawn + counts < self._sizes
        if is_open.any() and counts[is_open].all():
            self._bet(places[is_open[tasks]], counts, is_open)
        self.drawn, self.looks = self.drawn + counts, self.looks + 1
        self._fit()

    def interval(self) -> Interval:
        """It covers the full score whatever values the unscored documents would have had."""
        ends, total = [], self._weights.sum()
        for gains, values in zip(self._gains, self._worst_cases(), strict=True):
            certain = self._weights @ (self._by_task(values) / self._sizes)
            ends.append(max(certain, self._least_score(gains)))
        value, low, high = self._value, ends[0], total - ends[1]
        return Interval(
            *(float(self._offset + x) for x in (value, min(low, value), max(high, value)))
        )

    def next_batch(self) -> Array:
        """How many more documents of each task to draw: some of each, by their undrawn weight."""
        left: Array = self._sizes - self.drawn
        drawn = int(self.drawn.sum())
        size = _GROWTH * drawn
        if self._margin and len(self._half_widths) == 1:  # go most of the way at once
            spread = self._variance * self._weights.sum() ** 2
            needed = 1 / (self._margin**2 / (2 * self._threshold * spread) + 1 / len(self._task))
            size = min(max(0.9 * needed - drawn, _LEAST_GROWTH * drawn), _MOST_GROWTH * drawn)
        size = max(size, _FEWEST_IN_A_BATCH, 2 * int(np.count_nonzero(left)))
        if size >= left.sum():
            return left
        shares = self._weights * left / self._sizes
        counts: Array = np.minimum(np.maximum(np.rint(size * shares / shares.sum()), 1), left)
        return counts.astype(int)

    def _bet(self, places: Array, counts: Array, is_open: Array) -> None:
        """A task that this batch completes needs no bet, since its score is then known."""
        tasks = self._task[places]
        starts, ends = self._starts[tasks], (self._starts + self._sizes)[tasks]
        share = (self._weights / self._sizes / np.maximum(counts, 1))[tasks]
        influence = share * (ends - places)  # of a draw's residual on the batch's estimate
        best = self._half_widths / (self._variance * (influence @ influence))
        stakes = np.minimum(best, _MOST_AT_STAKE / influence.max())
        self._stakes += stakes
        sides = zip(self._worst_cases(), (self._predictions, 1 - self._predictions), strict=True)
        for side, (values, predictions) in enumerate(sides):
            seen, expected = (np.append(0, each.cumsum()) for each in (values, predictions))
            # At each draw, its task's total as far as it is known or predicted.
            totals = seen[places] - seen[starts] + expected[ends] - expected[places]
            known = (self._weights * ~is_open) @ (self._by_task(values) / self._sizes)
            wins = np.outer(stakes, influence * (values[places] - predictions[places]))
            self._gains[side] += stakes * (known + share @ totals) + np.log1p(wins).sum(axis=1)

    def _least_score(self, gains: Array) -> float:
        """Below it, the wealth is over the threshold. Newton's steps never pass it."""
        if not self._stakes.any():
            return 0.0
        score = float(((gains - self._threshold) / self._stakes).max())
        for _ in range(4):
            wealth = np.exp(gains - self._stakes * score - self._threshold)
            score += math.log(wealth.sum()) * wealth.sum() / (wealth @ self._stakes)
        return score

    def _fit(self) -> None:
        """Predict each document from its task's mean and its baseline. Validity needs neither."""
        scored = np.flatnonzero(~np.isnan(self._values))
        tasks, values, baseline = self._task[scored], self._values[scored], self._baseline[scored]
        size = len(self._sizes)
        counts = np.bincount(tasks, minlength=size)
        means, shifts = (
            np.bincount(tasks, x, size) / np.maximum(counts, 1) for x in (values, baseline)
        )
        centred = baseline - shifts[tasks]
        slope = (centred @ values + 0.25) / (centred @ centred + 0.5)
        levels = means - slope * shifts
        overall = (counts @ levels + 0.5) / (len(scored) + 1)
        shrunk = (counts * levels + _PRIOR_DOCUMENTS * overall) / (counts + _PRIOR_DOCUMENTS)
        self._predictions = np.clip(shrunk[self._task] + slope * self._baseline, 0, 1)
        errors = values - self._predictions[scored]
        self._variance = (errors @ errors + _PRIOR_DOCUMENTS / 4) / (len(scored) + _PRIOR_DOCUMENTS)
        # The regression estimate. With no baseline, or nothing left to draw, it is the plain mean.
        estimates = np.where(self.drawn < self._sizes, np.clip(levels, 0, 1), means)
        self._value = self._weights @ np.where(counts, estimates, overall)

    def _worst_cases(self) -> tuple[Array, Array]:
        """The values and 1 minus the values, both with 0 for what is not known."""
        return np.fmax(self._values, 0), np.fmax(1 - self._values, 0)

    def _by_task(self, values: Array) -> Array:
        return np.add.reduceat(values, self._starts)
