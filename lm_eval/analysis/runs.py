"""Saved runs, ours and upstream's, loaded for analysis."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lm_eval.analysis.documents import Document, read_documents
from lm_eval.core.errors import UsageError
from lm_eval.core.format import printable, some_of
from lm_eval.results.read import SavedRun, find_runs
from lm_eval.task.scores import ScoreKey

log = logging.getLogger(__name__)

_NOT_BY_TASK = ("config", "usage", "execution")
# Its subsets lie one inside another, with other columns and orders of options.
_GPQA = "Idavidrein/gpqa"


@dataclass(frozen=True, eq=False)
class Run(SavedRun):
    """A results file may be anyone's, so `lookup` is the safe way into `summary`."""

    argument: str = ""  # the RUN by which it was found
    _documents: dict[str, list[Document]] = field(default_factory=dict, repr=False)

    def lookup(self, *keys: str) -> Any:
        """The value at this path of keys, or None."""
        value: Any = self.summary
        for key in keys:
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    def number(self, *keys: str) -> float | None:
        value = self.lookup(*keys)
        return float(value) if isinstance(value, int | float) and math.isfinite(value) else None

    def section(self, *keys: str) -> Mapping[str, Any]:
        value = self.lookup(*keys)
        return value if isinstance(value, Mapping) else {}

    def texts(self, *keys: str) -> list[str]:
        value = self.lookup(*keys)
        return list(map(str, value)) if isinstance(value, list) else []

    def questions(self, task: str) -> Collection[str]:
        """Names by which to tell whether tasks ask the same."""
        if self.lookup("configs", task, "dataset_path") == _GPQA:
            return {_GPQA}
        return {document.identity for document in self.documents(task)}

    def empty_replies(self, task: str) -> tuple[int, int]:
        """How many documents were answered with nothing, and how many there are."""
        if documents := self.documents(task):
            return sum(document.is_empty for document in documents), len(documents)
        draws = self.number("configs", task, "repeats") or 1
        empty = (self.number("diagnostics", task, "empty_replies") or 0) / draws
        return int(empty), int(self.number("n-samples", task, "effective") or 0)

    def holistic_kind(self, name: str, key: ScoreKey) -> str | None:
        """Such as "calibration", if --holistic or its kin added this score to a task or group."""
        for task in self.leaves(name):
            for kind in self.section("holistic", task, "kinds").keys() - {"accuracy"}:
                if ",".join(key) in self.texts("holistic", task, "kinds", kind, "metrics"):
                    return kind
        return None

    def withholds_text(self, task: str) -> bool:
        return bool(self.lookup("configs", task, "withhold_text"))

    def is_table(self, task: str) -> bool:
        return bool(self.lookup("configs", task, "dataset_path") == "table")

    def documents(self, task: str) -> list[Document]:
        """Read on first use. Empty if the run kept no samples of the task."""
        if task in self.samples and task not in self._documents:
            # A table's logged answer is the model's, so it is no part of the question.
            answer_column = "response" if self.is_table(task) else None
            documents = read_documents(self.samples[task], self.scores(task), answer_column)
            expected = int(self.number("results", task, "sample_len") or 1)
            if len(documents) < expected:
                raise UsageError(
                    f"{self.samples[task]} holds {len(documents):,} of the run's {expected:,} "
                    "documents, so it was cut short. Copy it again."
                )
            self._documents[task] = documents
        return self._documents.get(task, [])


def load_runs(arguments: Sequence[str]) -> list[Run]:
    """A folder gives the newest run of each model in it. A run named twice is loaded once."""
    found: dict[Path, tuple[str, SavedRun]] = {}
    for argument in arguments:
        for saved in find_runs(argument):
            if not saved.summary:
                raise UsageError(
                    f"{saved.path} has no results file beside it. `lm-eval rescore` makes one."
                )
            found.setdefault(saved.path, (argument, saved))
    labels = _labels(list(found.values()))
    runs = [
        Run(saved.summary, saved.samples, saved.path, saved.record, label, argument)
        for label, (argument, saved) in zip(labels, found.values(), strict=True)
    ]
    return _as_one_table(runs) or runs


def _as_one_table(runs: Sequence[Run]) -> list[Run] | None:
    """A task is named after its file, and each model's logged answers come in a file of its own."""
    names = list(dict.fromkeys(task for run in runs for task in run.tasks))
    if len(names) < 2 or not all(len(run.tasks) == 1 and run.is_table(*run.tasks) for run in runs):
        return None
    renamed = [_with_task_named(run, names[0]) for run in runs]
    if not shared_documents(renamed, names[0]):
        return None
    log.info("%s share questions, so they count as one task, %s.", some_of(names), names[0])
    return renamed


def _with_task_named(run: Run, name: str) -> Run:
    def renamed(section: Any) -> Any:
        if not isinstance(section, Mapping):
            return section
        return {name if key in run.tasks else key: value for key, value in section.items()}

    summary = {k: v if k in _NOT_BY_TASK else renamed(v) for k, v in run.summary.items()}
    if usage := run.section("usage"):
        summary["usage"] = {**usage, "tasks": renamed(usage.get("tasks"))}
    return replace(run, summary=summary, samples=renamed(run.samples), _documents={})


def _labels(found: Sequence[tuple[str, SavedRun]]) -> list[str]:
    """A run's name or its model's. Namesakes go by what tells them apart."""
    names = [_one_line(s.summary.get("run_name") or s.summary.get("model_name")) for _, s in found]
    labels = list(names)
    for name in {name for name in names if names.count(name) > 1}:
        places = [i for i, other in enumerate(names) if other == name]
        paths = [found[i][1].path for i in places]
        marks = (
            [_one_line(found[i][1].summary.get("step")) for i in places],
            [_one_line(Path(found[i][0]).name) for i in places if Path(found[i][0]).is_dir()],
            [_one_line(path.parent.name) for path in paths],
            [_one_line(path.parent.parent.name) for path in paths],
            [_one_line(path.stem.rpartition("_")[2][:19]) for path in paths],
        )
        if distinct := next((m for m in marks if len(set(m)) == len(places)), None):
            for i, mark in zip(places, distinct, strict=True):
                labels[i] = f"{name} ({mark})"
    for i, label in enumerate(labels):
        copy = 1
        while labels[i] in labels[:i]:
            copy += 1
            labels[i] = f"{label} ({copy})"
    return labels


def _one_line(name: Any) -> str:
    return printable(" ".join(str(name).split())) if name not in (None, "") else "unnamed"


def align(runs: Sequence[Run], task: str) -> list[tuple[Document | None, ...]]:
    """A row for each document that any of the runs has, with each run's copy of it or None.

    Documents are the same if their rows are. Where it pairs more of them, as after a column was
    added to the data, they are the same if their prompts and targets are.
    """
    by_row = _align_by(runs, task, lambda document: document.identity)
    if len(by_row) == max(len(run.documents(task)) for run in runs):
        return by_row
    by_prompt = _align_by(runs, task, lambda d: (d.prompt_digest, d.target_digest))
    return min(by_row, by_prompt, key=len)


def _align_by(
    runs: Sequence[Run], task: str, key: Callable[[Document], Hashable]
) -> list[tuple[Document | None, ...]]:
    rows: dict[Hashable, list[Document | None]] = {}
    for i, run in enumerate(runs):
        copies = Counter[Hashable]()
        for document in run.documents(task):
            name = key(document)
            copies[name] += 1
            rows.setdefault((name, copies[name]), [None] * len(runs))[i] = document
    return list(map(tuple, rows.values()))


def shared_documents(runs: Sequence[Run], task: str) -> list[tuple[Document, ...]]:
    """The rows of `align` that every run has, in the first run's order."""
    first, *others = ([document.identity for document in run.documents(task)] for run in runs)
    if all(other == first for other in others):
        return list(zip(*(run.documents(task) for run in runs), strict=True))
    rows = (tuple(filter(None, row)) for row in align(runs, task))
    return [row for row in rows if len(row) == len(runs)]


def documents_of(run: Any, task: str) -> list[Document]:
    return list(run.documents(task))
