"""A score of several runs on the same documents, and what can be inferred from it."""

import zlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lm_eval.scoring import statistics
from lm_eval.scoring.aggregations import Array
from lm_eval.scoring.statistics import Gap, Method, Variance

DRAWS = 1000
_POSITIONS_AT_ONCE = 250_000


@dataclass(frozen=True, eq=False)
class Stratum:
    """One task's part in a score. It has `rescore` if it is paired, and else `stderrs`."""

    name: str
    scores: Array  # a run each
    size: int
    rescore: Callable[[Array], Array] | None = None  # draws × positions in, draws × runs out
    values: Array | None = None  # runs × documents, if the scores are their means
    clusters: Sequence[str] | None = None  # a document each
    stderrs: Sequence[float | None] = ()
    questions: Collection[str] = ()  # other tasks may ask some of them too

    @classmethod
    def of_means(cls, name: str, values: Array, clusters: Sequence[str] | None = None) -> "Stratum":
        def rescore(positions: Array) -> Array:
            return np.stack([row[positions].mean(axis=1) for row in values], axis=1)

        return cls(name, values.mean(axis=1), values.shape[1], rescore, values, clusters)

    @cached_property
    def _codes(self) -> Array | None:
        if self.clusters is None:
            return None
        codes: dict[str, int] = {}
        return np.array([codes.setdefault(cluster, len(codes)) for cluster in self.clusters])

    @property
    def units(self) -> int:
        return self.size if self._codes is None else int(self._codes.max()) + 1

    def variance(self, contrast: Array) -> Variance | None:
        """Of `contrast @ scores`."""
        if self.values is not None:
            return statistics.variance_of_mean(contrast @ self.values, self._codes)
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
        if self.rescore is None:
            errors = np.array(self.stderrs, dtype=float)
            return self._generator().normal(self.scores, errors, (DRAWS, len(errors)))
        if self._codes is None:
            return self.resample(self.size, DRAWS)
        counts = self._generator().multinomial(self.units, [1 / self.units] * self.units, DRAWS)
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

    @classmethod
    def mean_of(cls, parts: Sequence["Measure"]) -> "Measure":
        # A task that two parts share is still one sample of documents, not two.
        strata = {(s.name, *s.scores): s for part in parts for s in part.strata}
        weights = dict.fromkeys(strata, 0.0)
        for part in parts:
            for stratum, weight in zip(part.strata, part.weights, strict=True):
                weights[(stratum.name, *stratum.scores)] += weight / len(parts)
        return cls(list(strata.values()), list(weights.values()))

    def over(self, score: Callable[[Stratum], Array]) -> Array:
        total: Array = np.average([score(s) for s in self.strata], axis=0, weights=self.weights)
        return total

    @cached_property
    def scores(self) -> Array:
        return self.over(lambda stratum: stratum.scores)

    @property
    def size(self) -> int:
        return sum(stratum.size for stratum in self.strata)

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
        if not self.is_paired:
            return "unpaired"
        if self._values is None:
            return "bootstrap"
        if any(stratum.clusters for stratum in self.strata):
            return "clustered t"
        is_one_sample = self._pooled and self.repetition == 1
        return "McNemar" if is_one_sample and self.right_or_wrong is not None else "paired t"

    def gap(self, a: int, b: int) -> Gap | None:
        """Run a's score minus run b's. None if its error can't be estimated."""
        if self.method == "McNemar" and (right := self.right_or_wrong) is not None:
            only_a, only_b = (right[a] & ~right[b]).sum(), (right[b] & ~right[a]).sum()
            return statistics.mcnemar(int(only_a), int(only_b), self.size)
        unit = np.eye(len(self.scores))
        if (gap := self._test(unit[a] - unit[b])) is None:
            return None
        least_p = statistics.least_p(round(self.moved(a, b) / self.repetition))
        if least_p >= statistics.ALPHA and self.is_paired:
            # A few small moves give a tiny error, and must not show more than none at all would.
            parts = zip(self.weights, self.strata, strict=True)
            size = self._pooled.units if self._pooled else 1 / sum(w**2 / s.units for w, s in parts)
            margin = self._scale * statistics.unseen_share(size / self.repetition)
            low, high = gap.difference - margin, gap.difference + margin
            gap = gap._replace(low=min(gap.low, low), high=max(gap.high, high))
        return gap._replace(p_value=max(gap.p_value, least_p))

    def moved(self, a: int, b: int) -> int:
        """On how many documents two runs differ, or may."""
        return sum(
            s.size if s.values is None else int((s.values[a] != s.values[b]).sum())
            for s in self.strata
        )

    def interval(self, run: int) -> tuple[float, float] | None:
        right = self.right_or_wrong
        if self.method == "McNemar" and right is not None:
            return statistics.wilson_interval(int(right[run].sum()), self.size)
        if (gap := self._test(np.eye(len(self.scores))[run])) is None:
            return None
        return (max(0.0, gap.low), min(1.0, gap.high)) if self._is_share else (gap.low, gap.high)

    @cached_property
    def _is_share(self) -> bool:
        return self._values is not None and bool(0 <= self._values.min() <= self._values.max() <= 1)

    @cached_property
    def _scale(self) -> float:
        """How far one document could move."""
        spread = 0.0 if self._values is None else float(np.ptp(self._values))
        return 1.0 if self._is_share else spread or float(np.abs(self.scores).max()) or 1.0

    def _test(self, contrast: Array) -> Gap | None:
        strata, weights = ([self._pooled], [1.0]) if self._pooled else (self.strata, self.weights)
        parts = [part for stratum in strata if (part := stratum.variance(contrast))]
        if len(parts) < len(strata):
            return None
        if len(strata) > 1 and not contrast.sum():
            gaps = (float(contrast @ stratum.scores) for stratum in strata)
            parts = list(map(statistics.never_certain, parts, gaps))
        elif len(strata) > 1 and self._is_share:  # 0 of 7 right is no certain 0
            parts = [statistics.never_certain(part, 0.5) for part in parts]
        variance = statistics.variance_of_sum(parts, weights)
        variance = Variance(
            variance.value * self.repetition, max(1, variance.freedom / self.repetition)
        )
        return statistics.t_test(float(contrast @ self.scores), variance, self._scale)
