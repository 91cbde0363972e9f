"""From saved runs to a `Measure`: their documents side by side, and how each score is computed."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from lm_eval.analysis import (
    Document,
    are_different_samples,
    documents_of,
    has_same_population,
    judge_scale,
    questions_of,
    shared_documents,
    suite_columns,
)
from lm_eval.analysis.measure import UNBOUNDED, Measure, Stratum
from lm_eval.results.read import SavedRun, finite
from lm_eval.results.schema import EstimateRecord
from lm_eval.scoring.aggregations import AGGREGATIONS, Array, Resampled, SampleScorer, brier_score
from lm_eval.stats import Bounds
from lm_eval.task.scores import ScoreKey

Row = tuple[Document, ...]  # one document, as each run has it
Slice = Mapping[str, list[Row]]  # some of each task's rows

_RESAMPLED = ("perplexity", "median", "f1", "matthews_corrcoef", "bleu", "chrf", "chrf++", "ter")
# For a metric whose task names no aggregation, where it isn't the metric's own name or the mean.
_DEFAULT_AGGREGATIONS = {
    "word_perplexity": "weighted_perplexity",
    "byte_perplexity": "weighted_perplexity",
    "mcc": "matthews_corrcoef",
}
_AGGREGATION_BOUNDS = {
    **dict.fromkeys(("perplexity", "weighted_perplexity"), (1.0, math.inf)),
    **dict.fromkeys(("bits_per_byte", "ter"), (0.0, math.inf)),
    **dict.fromkeys(("bleu", "chrf", "chrf++"), (0.0, 100.0)),
    "f1": (0.0, 1.0),
    "brier_score": (0.0, 2.0),
    "matthews_corrcoef": (-1.0, 1.0),
}
_NAMED_AS_SHARE = re.compile(r"(^|_)(acc|accuracy|match|ece|calibration_error|pass)(_|@|$)")


class ColumnReader:
    """Reads one column of the data from the samples, once a document."""

    def __init__(self, name: str) -> None:
        self.name, self.seen_columns = name, set[str]()
        self._values: dict[tuple[object, int], str | None] = {}

    def __call__(self, row: Row) -> str | None:
        return next((value for d in row if (value := self._read(d)) is not None), None)

    def _read(self, document: Document) -> str | None:
        place = (document.file, document.doc_id)
        if place not in self._values:
            value: Any = document.sample()["doc"]
            self.seen_columns.update(value)
            alike = [key for key in value if key.casefold() == self.name.casefold()]
            for key in [self.name] if self.name in value else alike[:1] or self.name.split("."):
                value = value.get(key) if isinstance(value, Mapping) else None
            is_text = value is None or isinstance(value, str)
            self._values[place] = (value or None) if is_text else json.dumps(value)
        return self._values[place]


class Pairing:
    """Some runs, with their documents side by side."""

    def __init__(self, runs: Sequence[SavedRun], cluster: ColumnReader | None = None) -> None:
        self.runs, self._cluster = runs, cluster
        self.is_unpaired = cache(lambda task: are_different_samples(runs, task))
        self._shared = cache(lambda task: shared_documents(runs, task))

    def rows(self, task: str) -> list[Row]:
        """Empty for different samples."""
        return [] if self.is_unpaired(task) else self._shared(task)

    def counted(self, task: str) -> list[Row]:
        """All that a score rests on. In different samples, each document is a row by itself."""
        if not self.is_unpaired(task):
            return self.rows(task)
        return [(document,) for run in self.runs for document in documents_of(run, task)]

    def has_samples(self, task: str) -> bool:
        return all(task in run.samples for run in self.runs)

    def measure(self, name: str, key: ScoreKey, only: Slice | None = None) -> Measure | None:
        """None if a run lacks the score, or the runs have no scored document in common."""

        def of_runs(places: Sequence[int]) -> Measure | None:
            return Pairing([self.runs[i] for i in places], self._cluster).measure(name, key)

        found = self._measure(name, key, only)
        return found and replace(found, of_runs=of_runs)

    def _measure(self, name: str, key: ScoreKey, only: Slice | None) -> Measure | None:
        first = self.runs[0]
        for run in self.runs:
            if key not in run.scores(name) or set(run.leaves(name)) != set(first.leaves(name)):
                return None
        if any(run.estimates(name) for run in self.runs):
            return None if only else self._estimated(name, key)
        if key.metric == "mean_score" and (columns := suite_columns(first, name)):
            return None if only else Measure.mean_of([self.measure(*c) for c in columns.items()])
        tasks, *others = ([t for t in first.leaves(name) if key in r.scores(t)] for r in self.runs)
        if any(tasks != other for other in others):
            return None
        by_size = self._weighs_by_size(name, tasks, key)
        if by_size is None:
            is_apart = any(self.has_samples(t) and not self.counted(t) for t in first.leaves(name))
            return None if only or is_apart else Measure([self._reported(name, key)])
        strata = [
            replace(found, questions=questions_of(first, task), bounds=self._bounds(task, key))
            for task in tasks
            if (found := self._stratum(task, key, only))
        ]
        if not strata or (not only and len(strata) < len(tasks)):
            return None
        sizes = [max(1, stratum.size) if by_size else 1 for stratum in strata]
        return Measure(strata, [size / sum(sizes) for size in sizes])

    def _estimated(self, name: str, key: ScoreKey) -> Measure | None:
        """None unless the runs' scores are, or estimate, scores on the same documents."""
        if not all(has_same_population(self.runs, task) for task in self.runs[0].leaves(name)):
            return None
        scores = [run.scores(name)[key] for run in self.runs]
        estimates = [
            run.estimates(name).get(",".join(key))
            or EstimateRecord(low=s.value, high=s.value, documents=s.size, of=s.size)
            for run, s in zip(self.runs, scores, strict=True)
        ]
        values, size = np.array([s.value for s in scores]), min(e["documents"] for e in estimates)
        bounds = self._bounds(name, key)
        return Measure([Stratum(name, values, size, estimates=estimates, bounds=bounds)])

    def _weighs_by_size(self, name: str, tasks: Sequence[str], key: ScoreKey) -> bool | None:
        """Results don't record a group's weights, but only the right ones give its score."""
        if not tasks:
            return None

        def fits(run: SavedRun, by_size: bool) -> bool:
            parts = [run.scores(task)[key] for task in tasks]
            weights = [max(1, part.size) if by_size else 1 for part in parts]
            mean = np.average([part.value for part in parts], weights=weights)
            return math.isclose(mean, run.scores(name)[key].value, rel_tol=1e-6, abs_tol=1e-9)

        return next((w for w in (True, False) if all(fits(run, w) for run in self.runs)), None)

    def _stratum(self, task: str, key: ScoreKey, only: Slice | None) -> Stratum | None:
        rows = only.get(task, []) if only else self.counted(task)
        if not rows and (only or self.has_samples(task)):
            return None
        series = [found for run in self.runs if (found := _series_of(run, task, key))]
        if len(series) < len(self.runs) or len({found.aggregation for found in series}) > 1:
            return None if only else self._reported(task, key)
        if self.is_unpaired(task):
            return self._of_samples(task, key, rows)
        columns = zip(series, zip(*rows, strict=True), strict=False)
        places = np.array([[s.positions.get(d.doc_id, -1) for d in own] for s, own in columns])
        scored = np.flatnonzero((places >= 0).all(axis=0))
        if not len(scored):
            return None
        parts = list(zip(series, places[:, scored], strict=True))
        clusters = self.clusters(task, [rows[i] for i in scored])
        if values := [s.values[where] for s, where in parts if s.values is not None]:
            return Stratum.of_means(task, np.array(values), clusters)

        def rescore(positions: Array) -> Array:
            return np.stack([s.score(where[positions]) for s, where in parts], axis=1)

        scores = rescore(np.arange(len(scored))[None])[0]
        if not np.isfinite(scores).all():
            return None
        return Stratum(task, scores, len(scored), rescore, clusters=clusters)

    def _of_samples(self, task: str, key: ScoreKey, rows: Sequence[Row]) -> Stratum | None:
        wanted, samples = {id(document) for (document,) in rows}, []
        for run in self.runs:
            own: list[Row] = [(d,) for d in documents_of(run, task) if id(d) in wanted]
            if not (found := Pairing([run], self._cluster)._stratum(task, key, {task: own})):
                return None
            name = f"{task} in {run.label}"  # for its own draws
            samples.append(replace(found, name=name, bounds=self._bounds(task, key)))
        scores = np.concatenate([sample.scores for sample in samples])
        return Stratum(task, scores, min(sample.size for sample in samples), samples=samples)

    def clusters(self, task: str, rows: Sequence[Row]) -> list[str] | None:
        labels = [self._cluster(row) for row in rows] if self._cluster else []
        if not any(labels):
            return None
        return [label or f"{task}\0{i}" for i, label in enumerate(labels)]

    def _reported(self, name: str, key: ScoreKey) -> Stratum:
        scores = [run.scores(name)[key] for run in self.runs]
        values, size = np.array([s.value for s in scores]), min(s.size for s in scores)
        stderrs = [score.stderr for score in scores]
        return Stratum(name, values, size, stderrs=stderrs, bounds=self._bounds(name, key))

    def _bounds(self, name: str, key: ScoreKey) -> Bounds:
        lows, highs = zip(*(bounds_of(run, name, key) for run in self.runs), strict=True)
        return min(lows), max(highs)


def is_share(run: SavedRun, task: str, key: ScoreKey) -> bool:
    """A score between 0 and 1 is not yet a share: it may be 0.8 out of 100, or 1 out of 5."""
    low, high = judge_scale(run, task, key.metric) or (0, 1)
    if "per_request" in key.metric or low < 0 or high > 1:
        return False
    numbers = _numbers(run, task, key)
    is_known = bool(numbers or _NAMED_AS_SHARE.search(key.metric))
    return is_known and all(0 <= v <= 1 for v in (run.scores(task)[key].value, *numbers))


@cache
def bounds_of(run: SavedRun, task: str, key: ScoreKey) -> Bounds:
    """The range of a score: by its aggregation or its rubric, or else as its values suggest."""
    score, numbers = run.scores(task)[key].value, _numbers(run, task, key)
    known = _AGGREGATION_BOUNDS.get(_declared(run, task, key.metric))
    is_mean = numbers and math.isclose(np.mean(numbers), score)  # whatever it is named after
    if known and not is_mean and known[0] <= score <= known[1]:
        return known
    lowest, highest = min([score, *numbers]), max([score, *numbers])
    scale = judge_scale(run, task, key.metric)
    if scale and scale[0] <= lowest <= highest <= scale[1]:
        return scale
    if is_share(run, task, key):
        return 0.0, 1.0
    return (0.0, math.inf) if numbers and lowest >= 0 else UNBOUNDED


def _numbers(run: SavedRun, task: str, key: ScoreKey) -> list[float]:
    values = (finite(document.values.get(key)) for document in documents_of(run, task))
    return [value for value in values if value is not None]


class _Series(NamedTuple):
    """How a run's score follows from its documents' values."""

    aggregation: str
    positions: Mapping[int, int]  # by doc_id, for the documents that have a value
    score: SampleScorer
    values: Array | None  # if the score is their mean


@cache
def _series_of(run: SavedRun, task: str, key: ScoreKey) -> _Series | None:
    """None without samples, or if only the task's own code can compute the score.

    A results file's code is never run. An aggregation is used if it gives the same score.
    """
    by_id = {
        d.doc_id: d.values[key] for d in documents_of(run, task) if _is_value(d.values.get(key))
    }
    if not by_id:
        return None
    positions, reported = {doc_id: i for i, doc_id in enumerate(by_id)}, run.scores(task)[key].value
    for name in dict.fromkeys((_declared(run, task, key.metric), "mean", "pooled")):
        with suppress(ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
            score, values = _prepare(name, list(by_id.values()))
            whole = score(np.arange(len(by_id))[None])[0]
            if math.isclose(whole, reported, rel_tol=1e-6, abs_tol=1e-9):
                return _Series(name if values is None else "mean", positions, score, values)
    return None


def _is_value(value: Any) -> bool:
    """NaN is how `nanmean` is told that a metric doesn't apply to a document."""
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _declared(run: SavedRun, task: str, metric: str) -> str:
    for entry in run.config(task).get("metric_list") or ():
        if entry.get("metric") == metric and entry.get("aggregation"):
            return str(entry["aggregation"])
    return _DEFAULT_AGGREGATIONS.get(metric, metric)


def _prepare(name: str, items: Sequence[Any]) -> tuple[SampleScorer, Array | None]:
    if name in _RESAMPLED:
        return cast(Resampled, AGGREGATIONS.get(name)).prepare(items), None
    if name == "weighted_perplexity":
        return _of_totals(items, lambda ratio: np.exp(-ratio)), None
    if name == "bits_per_byte":
        return _of_totals(items, lambda ratio: -ratio / math.log(2)), None
    if name == "pooled" and all(isinstance(part, bool) for item in items for part in item):
        # Several verdicts a document, each of the same weight, as for IFEval's instructions.
        return _of_totals([(sum(item), len(item)) for item in items], lambda ratio: ratio), None
    if name == "brier_score":
        items = [brier_score([(gold, _probabilities(rest))]) for gold, rest in items]
    values = np.array([float(item) for item in items])
    return lambda rows: values[rows].mean(axis=1), values


def _probabilities(stored: Any) -> list[float]:
    """Upstream stores them as NumPy prints them."""
    return list(map(float, stored.strip("[]").split() if isinstance(stored, str) else stored))


def _of_totals(pairs: Sequence[Any], finish: Callable[[Array], Array]) -> SampleScorer:
    tops, bottoms = np.array(pairs, dtype=float).T

    def score(rows: Array) -> Array:
        with np.errstate(all="ignore"):
            return finish(tops[rows].sum(axis=1) / bottoms[rows].sum(axis=1))

    return score
