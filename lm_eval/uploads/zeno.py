"""Zeno: a project for each task, in which each run is a system."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from pydantic import ConfigDict

from lm_eval.analysis.documents import Document
from lm_eval.analysis.runs import Run, align
from lm_eval.config.schema import Section
from lm_eval.core.errors import UsageError, require
from lm_eval.core.format import some_of
from lm_eval.core.secrets import redact, register_secret
from lm_eval.task.scores import ScoreKey
from lm_eval.uploads.outgoing import WITHHELD, Outgoing
from lm_eval.uploads.rows import sample_text

Row = dict[str, Any]


class ZenoOptions(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    project: str
    endpoint: str = "https://api.zenoml.com"
    public: bool = False


class Zeno:
    """Making one checks the options and the runs, and sends nothing."""

    def __init__(self, options: ZenoOptions, runs: Sequence[Run]) -> None:
        self._library = require("zeno_client", extra="zeno")
        self._options, self._key = options, os.environ.get("ZENO_API_KEY", "").strip()
        if not self._key:
            raise UsageError("Zeno needs a key: set ZENO_API_KEY.")
        register_secret(self._key)
        if bare := [run.label for run in runs if not run.samples]:
            raise UsageError(f"Zeno shows samples, and none were kept of {some_of(bare)}.")
        self._outgoing = {run: Outgoing(run.summary) for run in runs}
        self._names = _system_names(runs)

    def export(self) -> None:
        client = self._library.ZenoClient(self._key, endpoint=self._options.endpoint.rstrip("/"))
        tasks = list(dict.fromkeys(task for run in self._names for task in run.samples))
        for task in tasks:
            name = self._options.project + (f"_{task}" if len(tasks) > 1 else "")
            self._export_task(client, name.replace("/", "_"), task)

    def _export_task(self, client: Any, name: str, task: str) -> None:
        from pandas import DataFrame

        runs = [run for run in self._names if task in run.samples]
        aligned = align(runs, task)
        withheld = any(run.withholds_text(task) for run in runs)
        questions: dict[str, Row] = {}
        systems: dict[Run, list[Row]] = {}
        for position, run in enumerate(runs):
            own = {str(i): doc for i, row in enumerate(aligned) if (doc := row[position])}
            sent = self._outgoing[run].samples(task, (doc.sample() for doc in own.values()))
            for (number, document), sample in zip(own.items(), sent, strict=True):
                text = {} if withheld else sample_text(sample)
                questions.setdefault(number, {"id": number, **_question(document, text)})
                systems.setdefault(run, []).append({"id": number, **_answer(document, text)})
        metrics = [
            self._library.ZenoMetric(name=column, type="mean", columns=[column])
            for column in map(_column, _plain_means(runs, task))
        ]
        project = client.create_project(
            name=name, view="text-classification", metrics=metrics, public=self._options.public
        )
        project.upload_dataset(
            DataFrame(questions.values()), id_column="id", data_column="data", label_column="labels"
        )
        for run, rows in systems.items():
            project.upload_system(
                DataFrame(rows), name=self._names[run], id_column="id", output_column="output"
            )


def _system_names(runs: Sequence[Run]) -> dict[Run, str]:
    """Zeno's client refuses a slash, and escapes other marks once more for each batch."""
    names = [re.sub(r"[^A-Za-z0-9_.-]+", "_", redact(run.label)) for run in runs]
    if len(set(names)) < len(names):
        names = [f"{number}_{name}" for number, name in enumerate(names, 1)]
    return dict(zip(runs, names, strict=True))


def _question(document: Document, text: Mapping[str, Any]) -> Row:
    asked = "\n\n".join(text[part] for part in ("data", "choices") if part in text)
    return {
        "doc_id": document.doc_id,
        "data": asked if text else WITHHELD,
        "labels": text.get("labels", WITHHELD),
    }


def _answer(document: Document, text: Mapping[str, Any]) -> Row:
    scores = {_column(key): value for key, value in _numbers(document).items()}
    shown = {"output": "raw_predictions", "filtered_output": "filtered_predictions"}
    return scores | {column: text.get(part, WITHHELD) for column, part in shown.items()}


def _numbers(document: Document) -> dict[ScoreKey, float]:
    return {key: float(v) for key, v in document.values.items() if isinstance(v, int | float)}


def _column(key: ScoreKey) -> str:
    return ",".join(key).removesuffix(",none")


def _plain_means(runs: Sequence[Run], task: str) -> list[ScoreKey]:
    """Zeno can only average, which for a perplexity, say, would show a wrong score."""
    is_mean: dict[ScoreKey, bool] = {}
    for run in runs:
        numbers = list(map(_numbers, run.documents(task)))
        for key, score in run.scores(task).items():
            values = [row[key] for row in numbers if key in row]
            agrees = bool(values) and math.isclose(fmean(values), score.value, abs_tol=1e-9)
            is_mean[key] = is_mean.get(key, True) and agrees
    return [key for key, agrees in is_mean.items() if agrees]
