"""`lm-eval ls` and `lm-eval clean`."""

import fnmatch
import shutil
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lm_eval.cli import Parser, print_table, print_text
from lm_eval.core.errors import EvalError, ExitStatus, UsageError, did_you_mean
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import notify
from lm_eval.results.table import Table
from lm_eval.task import release
from lm_eval.task.index import Entry, TaskIndex

_NAMES = {
    "tasks": ("group", "task", "tag"),
    "groups": ("group",),
    "subtasks": ("task",),
    "tags": ("tag",),
}
_KINDS = (*_NAMES, "benchmarks", "models", "runs")
_OUTPUT_TYPES = ("generate_until", "multiple_choice", "loglikelihood", "loglikelihood_rolling")


def ls_main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "ls",
        f"{'|'.join(_KINDS)} [PATTERN]",
        "List what --tasks takes (`tasks`: groups, single tasks and tags), the benchmarks that\n"
        "they belong to, what --model takes, or the runs and journals kept on this machine.",
        "tasks 'mmlu_high*'",
    )
    parser.add_argument("kind", nargs="?", default="tasks", metavar="KIND", help="Default: tasks.")
    parser.add_argument("pattern", nargs="?", default="", metavar="PATTERN", help="Text or a glob.")
    parser.add_argument(
        "--include_path", nargs="+", action="extend", default=[], metavar="DIR", help="More tasks."
    )
    flags = parser.parse(arguments)
    kind, pattern = flags["kind"], flags["pattern"].lower()
    if kind not in _KINDS:
        hint = did_you_mean(kind, _KINDS) or f" Choose from {', '.join(_KINDS)}."
        raise UsageError(f"Can't list {kind!r}.{hint}")
    glob = pattern if set(pattern) & set("*?[") else f"*{pattern}*"
    index = TaskIndex(flags["include_path"])
    table = _listing(kind, _with_upstream(index, glob) if kind in _NAMES else index)
    rows = [row for row in table.rows if fnmatch.fnmatchcase(row[0].lower(), glob)]
    if not rows:
        print_text(f"No {kind} match {pattern!r}." if pattern else f"There are no {kind}.")
    elif sys.stdout.isatty() and "Purpose" in table.header:
        print_text("\n".join(_paragraphs(rows)))
    else:
        print_table(table._replace(rows=rows), verbatim=True)
    if kind == "runs":
        _print_journals(glob)
    return ExitStatus.COMPLETE


def clean_main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "clean",
        "[JOURNAL...]",
        "Delete the abandoned journals that `ls runs` lists, with the replies that they hold.\n"
        "Results, caches and the journals of live runs stay.",
        "",
    )
    parser.add_argument("names", nargs="*", metavar="JOURNAL", help="Only these. Default: all.")
    names = set(parser.parse(arguments)["names"])

    from lm_eval.runner.claims import abandoned_journals, delete

    if names and (unknown := names - {journal.path.stem for journal in abandoned_journals()}):
        raise UsageError(f"{min(unknown)!r} is no abandoned journal. `lm-eval ls runs` lists them.")
    sizes = []
    for journal in abandoned_journals():
        if journal.path.stem in names or not names:
            try:
                delete(journal.path)
            except OSError as error:
                raise EvalError(f"Can't delete {journal.path}: {error.strerror}.") from error
            sizes.append(journal.size)
    print_text(f"Deleted {count(len(sizes), 'journal')}, {sum(sizes) / 1e6:,.1f} MB.")
    return ExitStatus.COMPLETE


class Benchmark(NamedTuple):
    """The tasks and groups whose `about` names the same benchmark."""

    name: str
    names: list[str]  # that --tasks takes
    metrics: list[str]
    purpose: str
    source: str
    checked_on: dict[str, list[str]]  # what it was run on, with the tasks of which that is true


def benchmarks(index: TaskIndex) -> list[Benchmark]:
    families: dict[str, list[Entry]] = {}
    for entry in index.entries.values():
        if name := entry.about.get("benchmark"):
            families.setdefault(str(name), []).append(entry)
    return [_benchmark(name, families[name]) for name in sorted(families, key=str.lower)]


def _benchmark(name: str, entries: list[Entry]) -> Benchmark:
    # Groups and short names come first: they are what people run.
    entries = sorted(entries, key=lambda entry: (entry.kind != "group", len(entry.name)))
    checked_on: dict[str, list[str]] = {}
    for entry in entries:
        if data := entry.about.get("checked_on"):
            checked_on.setdefault(str(data), []).append(entry.name)
    return Benchmark(
        name,
        [entry.name for entry in entries],
        list(dict.fromkeys(metric for entry in entries for metric in entry.metrics)),
        str(entries[0].about.get("purpose") or ""),
        str(entries[0].about.get("source") or ""),
        checked_on,
    )


def _paragraphs(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Six columns fit no terminal, so names that share a description go under it."""
    families: dict[tuple[str, ...], list[Sequence[str]]] = {}
    for row in rows:
        families.setdefault(tuple(row[3:]), []).append(row)
    fill = partial(textwrap.fill, width=shutil.get_terminal_size().columns, break_on_hyphens=False)
    for (purpose, source, run_on), members in families.items():
        metrics = dict.fromkeys(
            metric for row in members for metric in row[2].split(", ") if metric
        )
        details = [
            purpose,
            f"Metrics: {some_of([*metrics])}" if metrics else "",
            source,
            run_on and f"Run on {run_on}",
        ]
        names = [row[0] if row[1] in _OUTPUT_TYPES else f"{row[0]} ({row[1]})" for row in members]
        yield fill(", ".join(names))
        yield from (
            fill(text, initial_indent="    ", subsequent_indent="    ") for text in details if text
        )


def _with_upstream(index: TaskIndex, glob: str) -> TaskIndex:
    """A listing is quick, so it fetches only when it would otherwise be empty."""
    if release.folder().is_dir() or not fnmatch.filter(map(str.lower, index.names), glob):
        return index.widest()
    if release.is_enabled():
        notify("upstream_tasks_not_listed")
    return index


def _listing(kind: str, index: TaskIndex) -> Table:
    if kind in _NAMES:
        return _names(index, _NAMES[kind])
    if kind == "benchmarks":
        return _benchmarks(index)
    return _models() if kind == "models" else _runs()


def _names(index: TaskIndex, kinds: Sequence[str]) -> Table:
    rows = [_row(entry) for entry in index.entries.values() if entry.kind in kinds]
    if "tag" in kinds:
        rows += [[tag, "tag", "", some_of(tasks), "", ""] for tag, tasks in index.tags.items()]
    return Table(["Name", "Type", "Metrics", "Purpose", "Source", "Run on"], sorted(rows))


def _row(entry: Entry) -> list[str]:
    kind = entry.output_type if entry.kind == "task" else entry.kind
    about = [str(entry.about.get(key) or "") for key in ("purpose", "source", "checked_on")]
    return [entry.name, kind, some_of(entry.metrics), *about]


def _benchmarks(index: TaskIndex) -> Table:
    rows = [
        [b.name, some_of(b.names), some_of(b.metrics), b.purpose, b.source, "; ".join(b.checked_on)]
        for b in benchmarks(index)
    ]
    return Table(["Benchmark", "Names", "Metrics", "Purpose", "Source", "Run on"], rows)


def _models() -> Table:
    from lm_eval.models import MODELS

    return Table(["Model"], [[name] for name in MODELS.names()])


def _runs() -> Table:
    from lm_eval.results.read import known_runs

    rows = [
        [
            run.name,
            _minute(run.date),
            run.model,
            some_of([Path(t).name if isinstance(t, str) else t.get("task") for t in run.tasks]),
            ("estimate" if run.estimated else "complete") if run.complete else "incomplete",
            run.results_file,
        ]
        for run in known_runs()
    ]
    return Table(["Name", "Date", "Model", "Tasks", "Status", "Results"], rows)


def _print_journals(glob: str) -> None:
    from lm_eval.runner.claims import abandoned_journals

    rows = [
        [j.path.stem, _minute(j.changed), j.label, f"{j.replies:,}", f"{j.size / 1e6:,.1f}"]
        for j in abandoned_journals()
        if any(fnmatch.fnmatchcase(name.lower(), glob) for name in (j.path.stem, j.label))
    ]
    if rows:
        print_text(
            "\nUnfinished runs. The same command resumes one; `lm-eval clean` deletes them:\n"
        )
        print_table(Table(["Journal", "Date", "Of", "Replies", "MB"], rows), verbatim=True)


def _minute(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
