"""Weights & Biases, Trackio and Zeno, under upstream's keys."""

import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Real
from statistics import fmean
from typing import Any, cast

import numpy as np
from pydantic import ConfigDict

from lm_eval.analysis import Document, align, as_dialogue, documents_of, episodes_in, text_of
from lm_eval.config import Section
from lm_eval.core.errors import UsageError, require
from lm_eval.core.format import some_of
from lm_eval.core.secrets import redact, register_secret, without_secrets
from lm_eval.results.read import SavedRun, finite
from lm_eval.results.schema import Results, SampleRecord
from lm_eval.results.table import estimate_in_words
from lm_eval.results.write import to_bytes, to_json
from lm_eval.task.scores import ScoreKey
from lm_eval.uploads.outgoing import WITHHELD, Outgoing, SentSample

_UNITS = {"word_perplexity": "words", "byte_perplexity": "bytes", "bits_per_byte": "bytes"}
_WANDB_COLUMNS = ["Version", "Filter", "num_fewshot", "Metric", "Value", "Stderr"]
_WANDB_TABLES = {
    "results": ("evaluation/eval_results", "Tasks"),
    "groups": ("evaluation/group_eval_results", "Groups"),
}
_TRACES_A_CALL = 200

_Row = dict[str, Any]


class _TrackerRun:
    """A run in W&B or in Trackio, whose clients have the same interface."""

    def __init__(self, init: Callable[..., Any], init_args: Mapping[str, Any]) -> None:
        arguments = dict(init_args)
        self.step = arguments.pop("step", None)
        # Both clients record the command line as a run starts, with any key that it holds.
        before = sys.argv, sys.orig_argv
        sys.argv, sys.orig_argv = sys.argv[:1], sys.orig_argv[:1]
        try:
            self.run = init(**arguments)
        finally:
            sys.argv, sys.orig_argv = before

    def post_init(self, results: Mapping[str, Any]) -> None:
        self._outgoing = Outgoing(results)

    def _log(self, values: dict[str, Any]) -> None:
        # The checkpoint's step is used only if it is a whole number, since trackers take no other.
        saved = finite(self._outgoing.summary.get("step"))
        step = int(saved) if saved is not None and saved >= 0 and saved.is_integer() else None
        self.run.log(values, step=step if self.step is None else self.step)

    def _output_type(self, task: str) -> str | None:
        return self._outgoing.summary["configs"].get(task, {}).get("output_type")


class WandbLogger(_TrackerRun):
    """Joins the open run, or starts one. Call `post_init`, then the `log_` methods."""

    def __init__(
        self,
        init_args: Mapping[str, Any] | None = None,
        config_args: Mapping[str, Any] | None = None,
    ) -> None:
        self._wandb = require("wandb", extra="wandb")
        super().__init__(
            lambda **given: self._wandb.run or self._wandb.init(**given), init_args or {}
        )
        self.run.config.update(without_secrets(config_args or {}), allow_val_change=True)

    def log_eval_result(self) -> None:
        summary = self._outgoing.summary
        self.run.config.update(_run_config(summary), allow_val_change=True)
        self.run.summary.update(_cells(summary, str))
        tables = {
            key: self._table([first, *_WANDB_COLUMNS], list(_score_rows(summary, section)))
            for section, (key, first) in _WANDB_TABLES.items()
            if section in summary
        }
        self._log({**_cells(summary, (int, float)), **tables})
        self._log_artifact("results", "eval_results", "results.json", summary)

    def log_eval_samples(self, samples: Mapping[str, Iterable[Mapping[str, Any]]]) -> None:
        for task, of_task in samples.items():
            sent = list(self._outgoing.samples(task, of_task))
            kind = {"output_type": self._output_type(task)}
            rows = [
                {"id": s["doc_id"], "filter": s.get("filter"), **kind}
                | sample_text(s)
                | _sample_scores(s)
                for s in sent
            ]
            columns = list(dict.fromkeys(name for row in rows for name in row))
            table = self._table(columns, [list(map(row.get, columns)) for row in rows])
            name = re.sub(r"[^A-Za-z0-9_.-]", lambda c: f"-{ord(c[0]):x}", task)  # W&B allows these
            self._log({f"{name}_eval_results": table})
            self._log_artifact(name, "samples_by_task", f"{name}_eval_samples.json", sent)

    def finish(self) -> None:
        self.run.finish()

    def _table(self, columns: list[str], rows: list[list[Any]]) -> Any:
        return self._wandb.Table(columns=columns, data=rows, allow_mixed_types=True)

    def _log_artifact(self, name: str, kind: str, file_name: str, content: Any) -> None:
        artifact = self._wandb.Artifact(name, type=kind)
        with artifact.new_file(file_name, mode="wb") as file:
            file.write(to_bytes(to_json(content, indent=True)))
        self.run.log_artifact(artifact)


class TrackioLogger(_TrackerRun):
    """Starts a run. Call `post_init`, then the `log_` methods, then `finish`."""

    def __init__(self, init_args: Mapping[str, Any] | None = None) -> None:
        self._trackio = require("trackio", extra="trackio")
        super().__init__(self._trackio.init, {"project": "lm-eval-harness", **(init_args or {})})

    def log_eval_result(self) -> None:
        summary = self._outgoing.summary
        self.run.config.update(_run_config(summary))  # it travels with the first values
        self._log(_cells(summary, (int, float)))

    def log_eval_samples(self, samples: Mapping[str, Iterable[Mapping[str, Any]]]) -> None:
        for task, of_task in samples.items():
            traces = (self._trace(task, s) for s in self._outgoing.samples(task, of_task))
            while batch := list(islice(traces, _TRACES_A_CALL)):
                self._log({f"{task}/sample": batch})

    def finish(self) -> None:
        self._trackio.finish()

    def _trace(self, task: str, sample: SentSample) -> Any:
        text = sample_text(sample)
        messages = [
            {"role": "user", "content": _question_text(text)},
            {"role": "assistant", "content": text.get("raw_predictions", WITHHELD)},
        ]
        facts = {
            "task": task,
            "doc_id": sample["doc_id"],
            "target": text.get("labels", WITHHELD),
            "filter": sample.get("filter"),
            "output_type": self._output_type(task),
        }
        return self._trackio.Trace(messages=messages, metadata=_sample_scores(sample) | facts)


class ZenoOptions(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    project: str
    endpoint: str = "https://api.zenoml.com"
    public: bool = False


class Zeno:
    """Exports a project for each task, with each run as a system. The constructor only checks."""

    def __init__(self, options: ZenoOptions, runs: Sequence[SavedRun]) -> None:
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
        questions: dict[str, _Row] = {}
        systems: dict[SavedRun, list[_Row]] = {}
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


# Results and samples as the flat values that trackers take


def sample_text(sample: SentSample) -> dict[str, Any]:
    """Return a sample's text columns, or none if its text was withheld."""
    if "arguments" not in sample:
        return {}
    text = text_of(cast(SampleRecord, sample))
    row = {"data": text.prompt, "input_len": len(text.prompt), "labels": text.target}
    filtered = next(iter(sample["filtered_resps"]), "")
    if len(text.choices) > 1:
        choices, logprobs = zip(*_without_second_scoring(text.choices), strict=True)
        row["choices"] = "\n".join(f"{i}. {choice}" for i, choice in enumerate(choices))
        # With a request missing there is no telling which choice was likeliest.
        raw = filtered = "" if "error" in sample else int(np.argmax(logprobs))
    elif text.choices:
        raw = filtered = f"log-probability {text.choices[0][1]}"
    elif replies := episodes_in(cast(SampleRecord, sample)):
        turns, opening = replies[0]["episode"]["messages"], replies[0]["episode"]["opening"]
        row["data"], raw = as_dialogue(turns[:opening]), as_dialogue(turns[opening:])
    else:
        raw = "" if text.reply is None and "error" in sample else sample["resps"][0][0]
    return {**row, "raw_predictions": str(raw), "filtered_predictions": str(filtered)}


def _without_second_scoring(scored: Sequence[tuple[str, float]]) -> Sequence[tuple[str, float]]:
    """Each choice once, though some metrics score it again without the question."""
    texts, half = [text for text, _ in scored], len(scored) // 2
    return scored[:half] if texts[:half] == texts[half:] and len(set(texts)) > 1 else scored


def _question_text(text: Mapping[str, Any]) -> str:
    parts = (text[part] for part in ("data", "choices") if part in text)
    return "\n\n".join(parts) if text else WITHHELD


def _sample_scores(sample: SentSample) -> dict[str, float]:
    scores = {}
    for metric in sample.get("metrics", ()):
        value = sample.get(metric)
        if isinstance(value, Real):
            scores[metric] = float(value)
        elif metric in _UNITS and value:
            scores[f"{metric}_loglikelihood"], scores[f"{metric}_{_UNITS[metric]}"] = value
    return scores


def _cells(summary: Results, kind: type | tuple[type, ...]) -> dict[str, Any]:
    """Return the table's values of one type, keyed as `task/metric` or `task/metric,filter`."""
    estimates = summary.get("estimates", {})
    return {
        f"{task}/{name.removesuffix(',none')}": value
        for task, row in summary["results"].items()
        for name, value in (*row.items(), *_estimate_cells(estimates.get(task, {})))
        if isinstance(value, kind)
    }


def _estimate_cells(estimates: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, Any]]:
    for cell, estimate in estimates.items():
        for part, value in estimate.items():
            yield cell.replace(",", f"_estimate_{part},", 1), value


def _run_config(summary: Results) -> dict[str, Any]:
    return {"task_configs": summary["configs"], "cli_configs": summary["config"]}


def _score_rows(summary: Mapping[str, Any], section: str) -> Iterator[list[Any]]:
    for name, row in summary[section].items():
        if section == "results" and name in summary.get("groups", ()):
            continue
        version, shots = (summary.get(key, {}).get(name) for key in ("versions", "n-shot"))
        for cell, value in row.items():
            metric, comma, filter_name = cell.partition(",")
            if comma and not metric.endswith("_stderr"):
                stderr = row.get(f"{metric}_stderr,{filter_name}", "")
                stderr = f"{stderr:.4f}" if isinstance(stderr, Real) else str(stderr)
                if estimate := summary.get("estimates", {}).get(name, {}).get(cell):
                    stderr = estimate_in_words(estimate)
                yield [name, version, filter_name, shots, metric, str(value), stderr]


# Zeno's rows


def _system_names(runs: Sequence[SavedRun]) -> dict[SavedRun, str]:
    """Names without marks, since Zeno refuses a slash and escapes others again for each batch."""
    labels = (run.label + " estimate" * ("estimates" in run.summary) for run in runs)
    names = [re.sub(r"[^A-Za-z0-9_.-]+", "_", redact(label)) for label in labels]
    if len(set(names)) < len(names):
        names = [f"{number}_{name}" for number, name in enumerate(names, 1)]
    return dict(zip(runs, names, strict=True))


def _question(document: Document, text: Mapping[str, Any]) -> _Row:
    labels = text.get("labels", WITHHELD)
    return {"doc_id": document.doc_id, "data": _question_text(text), "labels": labels}


def _answer(document: Document, text: Mapping[str, Any]) -> _Row:
    scores = {_column(key): value for key, value in _numbers(document).items()}
    shown = {"output": "raw_predictions", "filtered_output": "filtered_predictions"}
    return scores | {column: text.get(part, WITHHELD) for column, part in shown.items()}


def _numbers(document: Document) -> dict[ScoreKey, float]:
    return {key: float(v) for key, v in document.values.items() if isinstance(v, int | float)}


def _column(key: ScoreKey) -> str:
    return ",".join(key).removesuffix(",none")


def _plain_means(runs: Sequence[SavedRun], task: str) -> list[ScoreKey]:
    """The scores that are means of their documents' values, since Zeno can only average."""
    is_mean: dict[ScoreKey, bool] = {}
    for run in runs:
        numbers = list(map(_numbers, documents_of(run, task)))
        for key, score in run.scores(task).items():
            values = [row[key] for row in numbers if key in row]
            agrees = bool(values) and math.isclose(fmean(values), score.value, abs_tol=1e-9)
            is_mean[key] = is_mean.get(key, True) and agrees
    return [key for key, agrees in is_mean.items() if agrees]
