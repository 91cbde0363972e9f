"""`validate` and `fetch`, which try each task on its own so that no mistake hides another."""

import logging
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lm_eval.config import parse_settings
from lm_eval.config.loader import (
    ConfigError,
    FileReader,
    Problem,
    Settings,
    Source,
    members,
    read_yaml,
    yaml_nodes,
)
from lm_eval.config.rubric import Download, rubric_of_entry
from lm_eval.config.run import RunConfig
from lm_eval.config.task import GroupConfig
from lm_eval.core import notices
from lm_eval.core.errors import did_you_mean
from lm_eval.data.downloads import download
from lm_eval.task.index import Scan, TaskIndex, kind_of, task_files
from lm_eval.task.plan import TaskPlan
from lm_eval.task.scores import Reported, missing_metrics
from lm_eval.task.selection import GroupSpec, Selection, TaskSpec, select
from lm_eval.validation.static import Findings
from lm_eval.validation.tasks import TaskChecker

_IN_THE_REPORT = ("task_file_skipped", "more_task_files_skipped", "metric_not_applicable")


@dataclass(slots=True)
class Report:
    """Many tasks may include one mistake. Each problem appears once, with the names it affects."""

    errors: dict[Problem, list[str]] = field(default_factory=dict)
    warnings: dict[Problem, list[str]] = field(default_factory=dict)
    tasks: dict[str, bool] = field(default_factory=dict)  # whether each has no error
    groups: dict[str, bool] = field(default_factory=dict)
    example: TaskPlan | None = None  # of the first task that could be planned

    @contextmanager
    def checking(self, name: str | None = None) -> Iterator[Findings]:
        """Adds what the block finds or raises to the report, under this task's name."""
        findings = Findings()
        with findings.collect():
            yield findings
        for filed, problems in ((self.errors, findings.errors), (self.warnings, findings.warnings)):
            for problem in problems:
                names = filed.setdefault(problem, [])
                if name and name not in names:
                    names.append(name)


def validate(run: RunConfig, *, with_data: bool = True) -> Report:
    """Checks `run.tasks`, or if there are none, all of `run.include_path`."""
    index, checker = TaskIndex(run.include_path), _Checker(run, with_data)
    with _muted():
        for spec in run.tasks or map(str, index.include_paths):
            checker.check(spec, index)
        checker.check_whole_run(run, index)
    return checker.report


class _Checker:
    def __init__(self, run: RunConfig, with_data: bool) -> None:
        self.report = Report()
        self._tasks = TaskChecker(run, with_data=with_data)
        # A group may change a task's settings, so one name can stand for several tasks.
        self._versions: dict[str, list[tuple[Mapping[str, Any], Reported | None]]] = {}
        self._names: set[tuple[Any, ...]] = set()
        self._files: set[Path | None] = {None}

    def check(self, spec: Any, index: TaskIndex) -> None:
        path = Path(str(spec)).expanduser().resolve()
        if not isinstance(spec, str):
            self._check_selected(spec, index)
        elif spec.lower().endswith((".yaml", ".yml")):
            self._check_file(path, index)
        elif not index.knows(spec) and path.is_dir():
            self._check_folder(path, index.with_folder(path))
        else:
            with self.report.checking():
                holder, names = index.match(spec)
                for name in names or [spec]:
                    self._check_name(name, holder)

    def check_whole_run(self, run: RunConfig, index: TaskIndex) -> None:
        report, clashes = self.report, Findings()
        with report.checking() as found:
            # A run skips a broken file of an include path, which may be the one that was meant.
            for scan in map(index.scan, index.include_paths):
                unreadable = map(Problem, scan.unreadable.values())
                found.warnings += [
                    problem for problem in unreadable if problem not in report.errors
                ]
                found.warnings += _duplicate_names(scan, {*report.tasks, *report.groups})
            # Tasks that are each valid may still clash in one run.
            if len(report.tasks) > 1 and not report.errors:
                with clashes.collect():
                    select(run.tasks, index)
                found.warnings += clashes.errors

    def _check_folder(self, folder: Path, index: TaskIndex) -> None:
        scan = index.scan(folder)
        with self.report.checking() as found:
            found.errors += map(Problem, scan.unreadable.values())
            if not (found.errors or scan.entries):
                found.errors.append(Problem(f"{folder} has no task."))
            found.warnings += [*_duplicate_names(scan, scan.entries), *_stray_files(folder, scan)]
        for name in scan.entries:
            self._check_name(name, index)

    def _check_file(self, path: Path, index: TaskIndex) -> None:
        if not self._check_selected(str(path), index):
            with self.report.checking():
                for settings in members(FileReader().read(path)):
                    self._check_unselectable(settings, index.with_folder(path.parent))

    def _check_name(self, name: str, index: TaskIndex) -> None:
        if (identity := (name, *index.include_paths, *index.tags.get(name, ()))) in self._names:
            return
        self._names.add(identity)
        if not self._check_selected(name, index) and (entry := index.find(name)):
            with self.report.checking():
                self._check_unselectable(index.settings(entry), index)
            (self.report.tasks if entry.kind == "task" else self.report.groups)[name] = False

    def _check_selected(self, spec: Any, index: TaskIndex, source: Source | None = None) -> bool:
        """Checks what a run would select. False if a run could not select it."""
        selection = Selection()
        with self.report.checking() as found:
            selection = select([spec], index, source)
        reported = {name: self._check_task(task) for name, task in selection.tasks.items()}
        for group in selection.groups.values():
            self._check_group(
                group, {name: reported[name] for name in selection.leaves(group.name)}
            )
        return not found.errors

    def _check_unselectable(self, settings: Settings, index: TaskIndex) -> None:
        """Selection stops at its first problem. This checks what lies behind that."""
        source, values = settings.source, settings.values
        if kind_of(values) == "task":
            name = str(values.get("task") or Path(source.path or "task").stem)
            named = {**settings.without("group", "task_list").values, "task": name}
            self._check_task(TaskSpec(name, Settings(named, source)))
            return
        own, listed = settings.only(GroupConfig.model_fields), values.get("task")
        with self.report.checking():
            parse_settings(GroupConfig, own)
        for position, item in enumerate(listed if isinstance(listed, list) else ()):
            if isinstance(item, str) and (holder := index.holder(item)):
                self._check_name(item, holder)
            elif isinstance(item, str):
                with self.report.checking():
                    raise source.error(("task", position), index.explain_unknown(item))
            elif isinstance(item, dict):
                group = {**settings.without(*own.values).values, "group": values["group"]}
                self._check_selected({**group, "task": [item]}, index, source)
        self.report.groups[str(values["group"])] = False

    def _check_task(self, spec: TaskSpec) -> Reported | None:
        report, versions = self.report, self._versions.setdefault(spec.name, [])
        for values, reported in versions:
            if values == spec.settings.values:
                return reported
        self._check_yaml(spec.settings.source)
        with report.checking(spec.name) as found:
            reported, plan = self._tasks.check(spec, found)
        report.tasks[spec.name] = report.tasks.get(spec.name, True) and not found.errors
        report.example = report.example or plan
        versions.append((spec.settings.values, reported))
        return reported

    def _check_group(self, group: GroupSpec, reported: Mapping[str, Reported | None]) -> None:
        self._check_yaml(group.source)
        self.report.groups[group.name] = all(self.report.tasks[name] for name in reported)
        # The metrics of a task that is broken, or written in Python, may be unknown.
        if len(known := list(filter(None, reported.values()))) == len(reported):
            with self.report.checking() as found:
                found.warnings += missing_metrics(group, known)

    def _check_yaml(self, source: Source) -> None:
        for path in sorted(filter(None, {source.path, *source.origins.values()} - self._files)):
            self._files.add(path)
            with self.report.checking() as found:
                found.warnings += _duplicate_keys(path, yaml_nodes(path), set())


def _duplicate_keys(path: Path, node: yaml.Node, seen: set[int]) -> Iterator[Problem]:
    """YAML lets the later of two equal keys win, in silence."""
    if id(node) in seen or isinstance(node, yaml.ScalarNode):  # an alias, or a leaf
        return
    seen.add(id(node))
    lines: dict[tuple[str, str], int] = {}
    for item in node.value:
        if isinstance(node, yaml.MappingNode):
            key, item = item
            line, name = key.start_mark.line + 1, str(key.value)
            if (earlier := lines.get((key.tag, name))) and name != "<<":
                cause = f"this replaces the same key on line {earlier}. Remove one of them."
                yield Problem(cause, path, line, name)
            lines[key.tag, name] = line
        yield from _duplicate_keys(path, item, seen)


def _duplicate_names(scan: Scan, names: Container[str]) -> Iterator[Problem]:
    for entry in (entry for entry in scan.shadowed if entry.name in names):
        cause = f"{entry.name!r} is taken by {scan.entries[entry.name].path}, so this is unused."
        yield Source(Path(entry.path)).problem(entry.kind, f"{cause} Rename one of them.")


def _stray_files(folder: Path, scan: Scan) -> Iterator[Problem]:
    """Files that the index passes over because their `task` or `group` key is misspelt."""
    known = {*scan.unreadable, *(entry.path for entry in (*scan.entries.values(), *scan.shadowed))}
    for settings in (read_yaml(Path(file)) for file in task_files(folder) if file not in known):
        for key in settings.values.keys() - {"task", "group", "task_alias", "task_list", "tag"}:
            if len(key) <= len("groups") and (hint := did_you_mean(key.lower(), ("task", "group"))):
                yield settings.source.problem(key, f"the file defines no task or group.{hint}")


@contextmanager
def _muted() -> Iterator[None]:
    """Hides the notices that the report gives anyway, there with a file and a line."""

    def is_shown(record: logging.LogRecord) -> bool:
        return vars(record)["notice"].code not in _IN_THE_REPORT

    notices.log.addFilter(is_shown)
    try:
        yield
    finally:
        notices.log.removeFilter(is_shown)


def fetch_tasks(run: RunConfig, index: TaskIndex) -> int:
    """Download what a run's tasks need, by planning each of them, and return their number."""
    specs, checker = select(run.tasks, index).tasks, TaskChecker(run, with_data=True)
    findings = Findings()
    for spec in specs.values():
        with findings.collect():  # one that fails doesn't keep the others from being fetched
            task = checker.plan(spec).task
            for position, entry in enumerate(task.config.metric_list or ()):
                rubric = rubric_of_entry(entry, task.source, position) if entry.is_judged else None
                if rubric and isinstance(template := rubric.config.template, Download):
                    download(template.url, template.sha256)
    if findings.errors:
        raise ConfigError(findings.errors)
    return len(specs)
