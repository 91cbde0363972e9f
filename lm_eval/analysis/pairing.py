"""From some runs and a score's name to its `Measure` on the documents that they share."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lm_eval.analysis.documents import Document
from lm_eval.analysis.measure import Measure, Stratum
from lm_eval.analysis.runs import Run, shared_documents
from lm_eval.analysis.scope import suite_columns
from lm_eval.analysis.series import series_of
from lm_eval.scoring.aggregations import Array
from lm_eval.task.scores import ScoreKey

Row = tuple[Document, ...]
NO_VALUE = "(none)"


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
    def __init__(self, runs: Sequence[Run], cluster: ColumnReader | None = None) -> None:
        self.runs, self._cluster = runs, cluster
        self._rows: dict[str, list[Row]] = {}

    def rows(self, task: str) -> list[Row]:
        if task not in self._rows:
            self._rows[task] = shared_documents(self.runs, task)
        return self._rows[task]

    def has_samples(self, task: str) -> bool:
        return all(task in run.samples for run in self.runs)

    def measure(
        self, name: str, key: ScoreKey, only: Mapping[str, list[Row]] | None = None
    ) -> Measure | None:
        """None if the runs have no scored document in common. `only` is a slice, by task."""
        first = self.runs[0]
        if any(set(run.leaves(name)) != set(first.leaves(name)) for run in self.runs):
            return None
        if key.metric == "mean_score" and (columns := suite_columns(first, name)):
            return None if only else self._suite(columns)
        tasks, *others = ([t for t in first.leaves(name) if key in r.scores(t)] for r in self.runs)
        if any(tasks != other for other in others):
            return None
        by_size = self._weighs_by_size(name, tasks, key)
        if by_size is None:
            is_apart = any(self.has_samples(t) and not self.rows(t) for t in first.leaves(name))
            return None if only or is_apart else Measure([self._reported(name, key)])
        strata = [s for task in tasks if (s := self._stratum(task, key, only))]
        strata = [replace(stratum, questions=first.questions(stratum.name)) for stratum in strata]
        if not strata or (not only and len(strata) < len(tasks)):
            return None
        sizes = [max(1, stratum.size) if by_size else 1 for stratum in strata]
        return Measure(strata, [size / sum(sizes) for size in sizes])

    def _suite(self, columns: Mapping[str, ScoreKey]) -> Measure | None:
        parts = [
            all(key in run.scores(name) for run in self.runs) and self.measure(name, key)
            for name, key in columns.items()
        ]
        return Measure.mean_of([part for part in parts if part]) if all(parts) else None

    def _weighs_by_size(self, name: str, tasks: Sequence[str], key: ScoreKey) -> bool | None:
        """Results don't record a group's weights, but only the right ones give its score."""
        if not tasks:
            return None

        def fits(run: Run, by_size: bool) -> bool:
            parts = [run.scores(task)[key] for task in tasks]
            weights = [max(1, part.size) if by_size else 1 for part in parts]
            mean = np.average([part.value for part in parts], weights=weights)
            return math.isclose(mean, run.scores(name)[key].value, rel_tol=1e-6, abs_tol=1e-9)

        return next((w for w in (True, False) if all(fits(run, w) for run in self.runs)), None)

    def _stratum(
        self, task: str, key: ScoreKey, only: Mapping[str, list[Row]] | None
    ) -> Stratum | None:
        rows = only.get(task, []) if only else self.rows(task)
        if not rows and (only or self.has_samples(task)):
            return None
        series = [found for run in self.runs if (found := series_of(run, task, key))]
        if len(series) < len(self.runs) or len({found.aggregation for found in series}) > 1:
            return None if only else self._reported(task, key)
        columns = zip(series, zip(*rows, strict=True), strict=False)
        places = np.array([[s.positions.get(d.doc_id, -1) for d in own] for s, own in columns])
        scored = np.flatnonzero((places >= 0).all(axis=0))
        if not len(scored):
            return None
        parts = list(zip(series, places[:, scored], strict=True))
        clusters = self._clusters(task, [rows[i] for i in scored]) if self._cluster else None
        if values := [s.values[where] for s, where in parts if s.values is not None]:
            return Stratum.of_means(task, np.array(values), clusters)

        def rescore(positions: Array) -> Array:
            return np.stack([s.score(where[positions]) for s, where in parts], axis=1)

        scores = rescore(np.arange(len(scored))[None])[0]
        if not np.isfinite(scores).all():
            return None
        return Stratum(task, scores, len(scored), rescore, clusters=clusters)

    def _clusters(self, task: str, rows: Sequence[Row]) -> list[str] | None:
        labels = [self._cluster(row) for row in rows] if self._cluster else []
        if not any(labels):
            return None
        return [label or f"{task}\0{i}" for i, label in enumerate(labels)]

    def _reported(self, name: str, key: ScoreKey) -> Stratum:
        scores = [run.scores(name)[key] for run in self.runs]
        values, size = np.array([s.value for s in scores]), min(s.size for s in scores)
        return Stratum(name, values, size, stderrs=[s.stderr for s in scores])
