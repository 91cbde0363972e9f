"""Checks whatever `--tasks` names, each part on its own so that no mistake hides another."""

import fnmatch
import logging
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml

from lm_eval.config.loader import (
    FileReader,
    Problem,
    Settings,
    Source,
    count_members,
    member,
    read_yaml,
    with_plain_spaces,
)
from lm_eval.config.run import RunConfig
from lm_eval.config.schema import parse_settings
from lm_eval.config.task import GroupConfig
from lm_eval.core.errors import did_you_mean
from lm_eval.task.groups import missing_metrics
from lm_eval.task.index import Scan, TaskIndex, kind_of, task_files
from lm_eval.task.selection import GroupSpec, Selection, TaskSpec, select
from lm_eval.task.task import Task
from lm_eval.validation.static import Findings, Report
from lm_eval.validation.tasks import Outline, TaskChecker


def validate(run: RunConfig, *, with_data: bool = True) -> Report:
    """Check `run.tasks`, or if there are none, all of `run.include_path`."""
    index = TaskIndex(run.include_path)
    checker = _Checker(run, with_data)
    # What these would log is in the report, with its file and line.
    with _muted("lm_eval.task.index"), _muted("lm_eval.scoring.metrics"):
        for spec in run.tasks or map(str, index.include_paths):
            checker.check(spec, index)
        checker.check_include_paths(index)
        if len(checker.report.tasks) > 1 and not checker.report.errors:
            checker.check_together(run.tasks, index)
    return checker.report


@contextmanager
def _muted(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


class _Checker:
    def __init__(self, run: RunConfig, with_data: bool) -> None:
        self.report = Report()
        self._tasks = TaskChecker(run, self.report, with_data=with_data)
        # A group may change a task's settings, so one name can stand for several tasks.
        self._checked: dict[str, list[tuple[Settings, Outline | None]]] = {}
        self._names: set[tuple[str, ...]] = set()
        self._files: set[Path] = set()

    def check(self, spec: Any, index: TaskIndex) -> None:
        path = Path(str(spec)).expanduser()
        if not isinstance(spec, str):
            self._select(spec, index)
        elif path.suffix.lower() in (".yaml", ".yml"):
            self._check_file(path.resolve(), index)
        elif not index.knows(spec) and path.is_dir():
            self._check_folder(path.resolve(), index.with_folder(path))
        else:
            names = [] if index.knows(spec) else fnmatch.filter(index.names, spec)
            for name in names or [spec]:
                self._check_name(name, index)

    def check_include_paths(self, index: TaskIndex) -> None:
        """A run skips a broken file there, which may be the very one that was meant."""
        for root in index.include_paths:
            scan = index.scan(root)
            unreadable = [Problem(reason) for reason in scan.unreadable.values()]
            checked = {*self.report.tasks, *self.report.groups}
            warnings = [problem for problem in unreadable if problem not in self.report.errors]
            self.report.add(Findings([], [*warnings, *duplicate_names(scan, checked)]))

    def check_together(self, specs: Sequence[Any], index: TaskIndex) -> None:
        """Tasks that are each valid may still clash in one run."""
        findings = Findings()
        with findings.collect():
            select(specs, index)
        self.report.add(Findings(warnings=findings.errors))

    def _check_folder(self, folder: Path, index: TaskIndex) -> None:
        scan = index.scan(folder)
        errors = [Problem(reason) for reason in scan.unreadable.values()]
        if not (errors or scan.entries):
            errors.append(Problem(f"{folder} has no task."))
        warnings = [*duplicate_names(scan, scan.entries), *stray_files(folder, scan)]
        self.report.add(Findings(errors, warnings))
        for name in scan.entries:
            self._check_name(name, index)

    def _check_file(self, path: Path, index: TaskIndex) -> None:
        if self._select(str(path), index):
            return
        findings = Findings()
        with findings.collect():
            settings = FileReader().read(path)
            for row in range(count_members(settings)):
                self._check_pieces(member(settings, row), index.with_folder(path.parent))
        self.report.add(findings)

    def _check_name(self, name: str, index: TaskIndex) -> None:
        identity = (name, *map(str, index.include_paths))
        if identity in self._names:
            return
        self._names.add(identity)
        if not self._select(name, index) and (entry := index.find(name)):
            findings = Findings()
            with findings.collect():
                self._check_pieces(index.settings(entry), index)
            getattr(self.report, f"{entry.kind}s")[name] = False
            self.report.add(findings)

    def _select(self, spec: Any, index: TaskIndex, source: Source | None = None) -> bool:
        findings, selection = Findings(), Selection()
        with findings.collect():
            selection = select([spec], index, source)
        self.report.add(findings)
        outlines = {name: self._check_task(task, index) for name, task in selection.tasks.items()}
        for group in selection.groups.values():
            self._check_group(
                group, {name: outlines[name] for name in selection.leaves(group.name)}
            )
        return not findings.errors

    def _check_pieces(self, settings: Settings, index: TaskIndex) -> None:
        """Selection stops at its first problem. Check what lies behind it."""
        source, values = settings.source, settings.values
        if kind_of(values) == "task":
            name = str(values.get("task") or Path(source.path or "task").stem)
            named = Settings(
                {**settings.without("group", "task_list").values, "task": name}, source
            )
            self._check_task(TaskSpec(name, named), index)
            return
        findings = Findings()
        own = {key: value for key, value in values.items() if key in GroupConfig.model_fields}
        with findings.collect():
            parse_settings(GroupConfig, Settings(own, source))
        members = values.get("task")
        for position, item in enumerate(members if isinstance(members, list) else ()):
            if isinstance(item, str) and index.knows(item):
                self._check_name(item, index)
            elif isinstance(item, str):
                cause = index.explain_unknown(item)
                findings.errors.append(source.problem(("task", position), cause))
            elif isinstance(item, dict):
                inherited = settings.without(*own).values
                self._select({**inherited, "group": values["group"], "task": [item]}, index, source)
        self.report.groups[str(values["group"])] = False
        self.report.add(findings)

    def _check_task(self, spec: TaskSpec, index: TaskIndex) -> Outline | None:
        versions = self._checked.setdefault(spec.name, [])
        for settings, outline in versions:
            if settings.values == spec.settings.values:
                return outline
        source = spec.settings.source
        self._check_files([source.path, *source.origins.values()])
        versions.append((spec.settings, self._tasks.check(spec, index)))
        return versions[-1][1]

    def _check_group(self, group: GroupSpec, outlines: Mapping[str, Outline | None]) -> None:
        self._check_files([group.source.path, *group.source.origins.values()])
        leaves = [outline for outline in outlines.values() if outline]
        members = [self.report.tasks[name] for name in outlines]
        self.report.groups[group.name] = all(members)
        # The metrics of a task that is broken, or written in Python, may be unknown.
        if len(leaves) == len(outlines):
            problems = [
                group.source.problem(("aggregate_metric_list", position), cause)
                for position, cause in missing_metrics(group, cast("list[Task]", leaves))
            ]
            self.report.add(Findings(warnings=problems))

    def _check_files(self, paths: Iterable[Path | None]) -> None:
        for path in sorted({path for path in paths if path} - self._files):
            self._files.add(path)
            self.report.add(Findings(warnings=list(duplicate_keys(path))))


def duplicate_keys(path: Path) -> Iterator[Problem]:
    content = with_plain_spaces(path.read_bytes())
    pending, seen = [yaml.compose(content, Loader=yaml.CSafeLoader)], set()
    while pending:
        node = pending.pop()
        if id(node) in seen:  # an alias
            continue
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            pending += [value for _, value in node.value]
            yield from _repeats_in(node, path)


def _repeats_in(mapping: yaml.MappingNode, path: Path) -> Iterator[Problem]:
    lines: dict[tuple[str, str], int] = {}
    for key, _ in mapping.value:
        line, name = key.start_mark.line + 1, str(key.value)
        if (earlier := lines.get((key.tag, name))) and name != "<<":
            cause = f"this replaces the same key on line {earlier}. Remove one of them."
            yield Problem(cause, path, line, name)
        lines[key.tag, name] = line


def duplicate_names(scan: Scan, names: Container[str]) -> Iterator[Problem]:
    for entry in scan.shadowed:
        if entry.name in names:
            cause = (
                f"{entry.name!r} is taken by {scan.entries[entry.name].path}, so this is unused."
            )
            yield Source(Path(entry.path)).problem(entry.kind, f"{cause} Rename one of them.")


def stray_files(folder: Path, scan: Scan) -> Iterator[Problem]:
    """Files that the index passes over because their `task` or `group` key is misspelt."""
    used = {entry.path for entry in (*scan.entries.values(), *scan.shadowed)}
    for file in task_files(folder):
        if file in used or file in scan.unreadable:
            continue
        settings = read_yaml(Path(file))
        for key in settings.values.keys() - {"task", "group", "task_alias", "task_list", "tag"}:
            if len(key) <= len("groups") and (hint := did_you_mean(key.lower(), ("task", "group"))):
                yield settings.source.problem(key, f"the file defines no task or group.{hint}")
