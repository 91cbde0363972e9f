"""One score of several runs, with its intervals and the tests of its gaps.

A `Measure` has a `Stratum` for each task, which can compute the score again on any sample of the
task's documents.
"""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lm_eval import stats
from lm_eval.results.schema import EstimateRecord
from lm_eval.scoring.aggregations import Array
from lm_eval.stats import Bounds, Gap, Method, Variance

UNBOUNDED = (-math.inf, math.inf)
_DRAWS = 1000
_POSITIONS_AT_ONCE = 250_000


class ScoreCell(NamedTuple):
    """A score on the documents that the runs share, with its 95% interval if one is known."""

    value: float
    low: float | None
    high: float | None
    documents: int

    @property
    def interval(self) -> Bounds | None:
        return None if self.low is None or self.high is None else (self.low, self.high)


@dataclass(frozen=True, eq=False)
class Stratum:
    """One task's part in a score. It has `rescore` if it is paired, else `samples` or `stderrs`."""

    name: str
    scores: Array  # a run each
    size: int
    rescore: Callable[[Array], Array] | None = None  # draws × positions in, draws × runs out
    values: Array | None = None  # runs × documents, if the scores are their means
    clusters: Sequence[str] | None = None  # a document each
    stderrs: Sequence[float | None] = ()
    questions: Collection[str] = ()  # other tasks may ask some of them too
    samples: Sequence["Stratum"] = ()  # a run each, if they had different documents
    estimates: Sequence[EstimateRecord] = ()  # a run each, if any stopped early
    bounds: Bounds = UNBOUNDED  # of the score

    @classmethod
    def of_means(cls, name: str, values: Array, clusters: Sequence[str] | None = None) -> "Stratum":
        def rescore(positions: Array) -> Array:
            return np.stack([row[positions].mean(axis=1) for row in values], axis=1)

        scores, size = values.mean(axis=1), values.shape[1]
        bounds = (0.0, 1.0) if 0 <= values.min() <= values.max() <= 1 else UNBOUNDED
        return cls(name, scores, size, rescore, values, clusters, bounds=bounds)

    @cached_property
    def _codes(self) -> Array | None:
        if self.clusters is None:
            return None
        codes: dict[str, int] = {}
        return np.array([codes.setdefault(cluster, len(codes)) for cluster in self.clusters])

    @property
    def units(self) -> int:
        """How many independent parts it has: clusters, or else documents."""
        if self.samples:
            return min(sample.units for sample in self.samples)
        return self.size if self._codes is None else int(self._codes.max()) + 1

    def moves(self, a: int, b: int) -> Array:
        """What each unit on which two runs differ adds to their gap. NaN where that is unknown."""
        if self.values is None:
            return np.full(self.units, np.nan)
        gaps = self.values[a] - self.values[b]
        sums = gaps if self._codes is None else np.bincount(self._codes, gaps)
        moves: Array = sums[np.abs(sums) > 1e-12 * np.abs(self.scores).max()] / self.size
        return moves

    def variance(self, contrast: Array) -> Variance | None:
        """Of `contrast @ scores`."""
        if self.samples:
            used = [(s, c) for s, c in zip(self.samples, contrast, strict=True) if c]
            parts = [part for sample, _ in used if (part := sample.variance(np.ones(1)))]
            weights = [weight for _, weight in used]
            return stats.variance_of_sum(parts, weights) if len(parts) == len(used) else None
        if self.values is not None:
            return stats.variance_of_mean(contrast @ self.values, self._codes)
        if self.units < 2:
            return None
        if self.rescore:
            spread = float(np.var(self.draws @ contrast)) * self.units / (self.units - 1)
        else:
            pairs = zip(contrast, self.stderrs, strict=True)
            spread = sum(np.nan if s is None else (c * s) ** 2 for c, s in pairs if c)
        return Variance(spread, self.units - 1) if np.isfinite(spread) else None

    @cached_property
    def draws(self) -> Array:
        """The scores of resamples of the documents, or of whole clusters: draws × runs."""
        if self.samples:
            return np.concatenate([sample.draws for sample in self.samples], axis=1)
        if self.rescore is None:
            errors = np.array(self.stderrs, dtype=float)
            return self._generator().normal(self.scores, errors, (_DRAWS, len(errors)))
        if self._codes is None:
            return self.resample(self.size, _DRAWS)
        counts = self._generator().multinomial(self.units, [1 / self.units] * self.units, _DRAWS)
        positions = (np.repeat(np.arange(self.size), row[self._codes]) for row in counts)
        return np.concatenate([self.rescore(row[None]) for row in positions])

    def resample(self, size: int, draws: int) -> Array:
        assert self.rescore is not None
        generator, step = self._generator(), max(1, _POSITIONS_AT_ONCE // size)
        shapes = ((min(step, draws - done), size) for done in range(0, draws, step))
        return np.concatenate([self.rescore(generator.integers(self.size, size=s)) for s in shapes])

    def _generator(self) -> np.random.Generator:
        # The same runs always give the same figures, and no two tasks share their draws.
        return np.random.default_rng(zlib.crc32(ascii(self.name).encode()))


@dataclass(frozen=True, eq=False)
class Measure:
    """A weighted mean over tasks, or one task's score."""

    strata: Sequence[Stratum]
    weights: Sequence[float] = (1.0,)  # they add up to 1
    # The same score of only the runs at these places, as if the others were not there.
    of_runs: Callable[[Sequence[int]], "Measure | None"] = lambda places: None

    @classmethod
    def mean_of(cls, given: Sequence["Measure | None"]) -> "Measure | None":
        """None if any part is."""
        parts = [part for part in given if part]
        if not parts or len(parts) < len(given):
            return None
        # A task that two parts share is still one sample of documents, not two.
        strata = {(s.name, *s.scores): s for part in parts for s in part.strata}
        weights = dict.fromkeys(strata, 0.0)
        for part in parts:
            for stratum, weight in zip(part.strata, part.weights, strict=True):
                weights[(stratum.name, *stratum.scores)] += weight / len(parts)
        return cls(
            list(strata.values()),
            list(weights.values()),
            lambda places: cls.mean_of([part.of_runs(places) for part in parts]),
        )

    def over(self, score: Callable[[Stratum], Array]) -> Array:
        total: Array = np.average([score(s) for s in self.strata], axis=0, weights=self.weights)
        return total

    @cached_property
    def scores(self) -> Array:
        return self.over(lambda stratum: stratum.scores)

    @property
    def size(self) -> int:
        return sum(stratum.size for stratum in self.strata)

    def _alone(self, run: int) -> "Measure | None":
        """One run's measure, if every run had documents of its own."""
        own = [stratum.samples[run] for stratum in self.strata if stratum.samples]
        return Measure(own, self.weights) if len(own) == len(self.strata) else None

    @property
    def is_estimate(self) -> bool:
        """If so, no test for a sample of fixed size is valid."""
        return any(stratum.estimates for stratum in self.strata)

    @property
    def is_paired(self) -> bool:
        return all(stratum.rescore for stratum in self.strata)

    @cached_property
    def repetition(self) -> float:
        """In how many tasks a question comes, on average. Variance grows by at most this."""
        if len(self.strata) == 1:
            return 1.0
        uses = Counter(question for stratum in self.strata for question in stratum.questions)
        extra = [np.mean([uses[q] - 1 for q in s.questions] or [0]) for s in self.strata]
        return 1 + float(np.average(extra, weights=self.weights))

    @cached_property
    def _values(self) -> Array | None:
        values = [stratum.values for stratum in self.strata if stratum.values is not None]
        return np.concatenate(values, axis=1) if len(values) == len(self.strata) else None

    @cached_property
    def right_or_wrong(self) -> Array | None:
        """Runs × documents, if every value is 0 or 1."""
        values = self._values
        return values == 1 if values is not None and np.isin(values, (0, 1)).all() else None

    @cached_property
    def _pooled(self) -> Stratum | None:
        """All documents as one sample, if each weighs the same."""
        shares = [stratum.size / self.size for stratum in self.strata if stratum.size]
        if self._values is None or not np.allclose(shares, self.weights):
            return None
        if all(stratum.clusters is None for stratum in self.strata):
            return Stratum.of_means("", self._values)
        labels = [s.clusters or [f"{s.name}\0{i}" for i in range(s.size)] for s in self.strata]
        return Stratum.of_means("", self._values, [label for part in labels for label in part])

    @property
    def method(self) -> Method:
        if self.is_estimate:
            return "sequential"
        if not self.is_paired:
            return "unpaired"
        if self._values is None:
            return "bootstrap"
        if any(stratum.clusters for stratum in self.strata):
            return "clustered t"
        is_one_sample = self._pooled and self.repetition == 1
        return "McNemar" if is_one_sample and self.right_or_wrong is not None else "paired t"

    def gap(self, a: int, b: int) -> Gap | None:
        """Run a's score minus run b's. None if its error can't be estimated.

        Its interval excludes 0 exactly if its p-value is under alpha.
        """
        if self.is_estimate:
            full = self._run_in_full(a, b)
            return full.gap(0, 1) if full else self._estimated_gap(a, b)
        if (right := self._answers) is not None:
            only_a, only_b = (right[a] & ~right[b]).sum(), (right[b] & ~right[a]).sum()
            return stats.mcnemar(int(only_a), int(only_b), self.size)
        samples = (own._answers for own in map(self._alone, (a, b)) if own)
        counts = [(int(right.sum()), right.size) for right in samples if right is not None]
        if len(counts) == 2:
            return stats.two_shares(*counts[0], *counts[1])
        unit = np.eye(len(self.scores))
        if (gap := self._test(unit[a] - unit[b])) is None:
            return None
        moves, size = self.moves(a, b), abs(gap.difference)
        least_p = stats.least_p(round(len(moves) / self.repetition))
        if least_p >= stats.ALPHA or not (gap.stderr or size):
            # A few small moves give a tiny error, and must not show more than none at all would.
            gap = gap.widened((self._scale + size) * self._unseen_share)
        elif not gap.stderr:  # all moved alike, and others may move as far the other way
            gap = gap.widened(2 * size * self._unseen_share)
        exact = max(least_p, stats.sign_flip_p(moves))
        return gap.with_exact_p(exact).within(-self._span, self._span)

    def moves(self, a: int, b: int) -> Array:
        return np.concatenate([weight * part.moves(a, b) for part, weight in self._independent])

    def interval(self, run: int) -> Bounds | None:
        if self.is_estimate:
            full = self._run_in_full(run)
            return full.interval(0) if full else self._ends(run)
        if own := self._alone(run):
            return own.interval(0)
        if (right := self._answers) is not None:
            return stats.wilson_interval(int(right[run].sum()), self.size)
        if (score := self._test(np.eye(len(self.scores))[run])) is None:
            return None
        units = sum(part.units for part, _ in self._independent)
        if not score.stderr or stats.least_p(units) >= stats.ALPHA:  # a few can agree by chance
            score = score.widened(self._scale * self._unseen_share)
        score = score.within(*self._bounds)
        return score.low, score.high

    def cell(self, run: int) -> ScoreCell:
        low, high = self.interval(run) or (None, None)
        own = self._alone(run) or self
        documents = sum(
            s.estimates[run]["documents"] if s.estimates else s.size for s in own.strata
        )
        return ScoreCell(float(self.scores[run]), low, high, documents)

    @property
    def _answers(self) -> Array | None:
        """`right_or_wrong`, if it is one plain sample of answers."""
        return self.right_or_wrong if self.method == "McNemar" else None

    def _run_in_full(self, *runs: int) -> "Measure | None":
        """Runs that didn't stop early get the usual tests, even beside one that did."""
        found = self.of_runs(runs)
        return None if found is None or found.is_estimate else found

    def _estimated_gap(self, a: int, b: int) -> Gap:
        low, high = np.subtract(self._ends(a), self._ends(b)[::-1]).tolist()
        # The p-value only tells a ranking which side of 0 the interval is on. It isn't shown.
        p_value = float(low <= 1e-12 and high >= -1e-12)
        return Gap(float(self.scores[a] - self.scores[b]), math.nan, low, high, p_value)

    def _ends(self, run: int) -> Bounds:
        """The interval for a full run's score, which a task that was run in full has exactly."""

        def ends(stratum: Stratum) -> Array:
            if not stratum.estimates:
                return np.repeat(stratum.scores[run], 2)
            return np.array([stratum.estimates[run]["low"], stratum.estimates[run]["high"]])

        low, high = self.over(ends).tolist()
        return low, high

    @cached_property
    def _bounds(self) -> Bounds:
        low, high = self.over(lambda stratum: np.array(stratum.bounds)).tolist()
        return low, high

    @property
    def _span(self) -> float:
        return self._bounds[1] - self._bounds[0]

    @cached_property
    def _scale(self) -> float:
        """How far one document could move."""
        if math.isfinite(self._span) and self.method != "bootstrap":
            return self._span
        spread = 0.0 if self._values is None else float(np.ptp(self._values))
        return spread or float(np.abs(self.scores).max()) or 1.0

    @property
    def _independent(self) -> list[tuple[Stratum, float]]:
        """The samples that the score is made of, with their weights."""
        if self._pooled:
            return [(self._pooled, 1.0)]
        return list(zip(self.strata, self.weights, strict=True))

    @property
    def _unseen_share(self) -> float:
        size = 1 / sum(weight**2 / part.units for part, weight in self._independent)
        return stats.unseen_share(size / self.repetition)

    def _test(self, contrast: Array) -> Gap | None:
        strata, weights = zip(*self._independent, strict=True)
        parts = [part for stratum in strata if (part := stratum.variance(contrast))]
        if len(parts) < len(strata):
            return None
        if len(strata) > 1 and not contrast.sum():
            gaps = (float(contrast @ stratum.scores) for stratum in strata)
            parts = list(map(stats.never_certain, parts, gaps))
        elif len(strata) > 1 and math.isfinite(self._span):  # 0 of 7 right is no certain 0
            parts = [stats.never_certain(part, self._scale / 2) for part in parts]
        value, freedom = stats.variance_of_sum(parts, weights)
        variance = Variance(value * self.repetition, max(1, freedom / self.repetition))
        return stats.t_test(float(contrast @ self.scores), variance)
