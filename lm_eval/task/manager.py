"""Upstream's `TaskManager`: the index, as Python callers use it."""

import fnmatch
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from lm_eval.core.errors import UsageError
from lm_eval.data.splits import serve_helpers_from_mirror
from lm_eval.task.group_objects import Group, as_nested, name_of, selection_of
from lm_eval.task.index import TaskIndex
from lm_eval.task.object_config import object_of
from lm_eval.task.objects import ConfigurableTask, Task
from lm_eval.task.selection import Selection, TaskSpec, select


class Kind(Enum):
    TASK = auto()
    GROUP = auto()
    TAG = auto()


class IndexEntry(NamedTuple):
    name: str
    kind: Kind
    yaml_path: Path | None
    tags: set[str]  # of a task; for a tag, its tasks


class TaskManager:
    def __init__(
        self,
        verbosity: str | None = None,
        include_path: str | Path | Iterable[str | Path] | None = None,
        include_defaults: bool = True,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        folders = [include_path] if isinstance(include_path, str | Path) else include_path
        self._index = TaskIndex(filter(None, folders or ()), bundled=include_defaults)
        self.include_path, self.metadata = include_path, metadata

    @cached_property
    def task_index(self) -> dict[str, IndexEntry]:
        tags = {n: IndexEntry(n, Kind.TAG, None, set(t)) for n, t in self._index.tags.items()}
        return tags | {
            name: IndexEntry(name, Kind[entry.kind.upper()], Path(entry.path), set(entry.tags))
            for name, entry in self._index.entries.items()
        }

    @property
    def all_tasks(self) -> list[str]:
        """Every name: tasks, groups and tags."""
        return self._index.names

    @property
    def all_subtasks(self) -> list[str]:
        return self._names_of(Kind.TASK)

    @property
    def all_groups(self) -> list[str]:
        return self._names_of(Kind.GROUP)

    @property
    def all_tags(self) -> list[str]:
        return self._names_of(Kind.TAG)

    def match_tasks(self, task_list: str | Iterable[str]) -> list[str]:
        return pattern_match(task_list, self.all_tasks)

    def load(self, task_list: Any) -> dict[str, Any]:
        """Objects for names, patterns, paths and mappings. Each loads its data on first use."""
        roots = self._roots(task_list)
        tops = [root for root in roots if isinstance(root, Group)]
        groups = {group.name: group for top in tops for group in (top, *top.get_all_groups())}
        tasks = [t for r in roots for t in (r.get_all_tasks() if isinstance(r, Group) else [r])]
        return {
            "tasks": {task.task_name: task for task in tasks},
            "groups": groups,
            "group_map": {name: group.child_names for name, group in groups.items()},
        }

    def load_task_or_group(self, task_list: Any) -> dict[str | Group, Any]:
        return as_nested(self._roots(task_list))

    def _select(self, task_list: Any) -> Selection:
        """What a run takes. Only the objects that the caller gave run as objects."""
        written, objects = _split(task_list)
        _check_distinct(map(name_of, objects))
        selection, given = select(written, self._index), selection_of(as_nested(objects))
        _check_distinct([*selection.tasks, *given.tasks])
        return Selection(selection.tasks | given.tasks, selection.groups | given.groups)

    def _names_of(self, kind: Kind) -> list[str]:
        return sorted(name for name, entry in self.task_index.items() if entry.kind is kind)

    def _roots(self, task_list: Any) -> list[Task | Group]:
        written, objects = _split(task_list)
        selection = select(written, self._index)
        built: dict[str, Task | Group] = {n: self._build(s) for n, s in selection.tasks.items()}
        for name, group in selection.groups.items():
            children = {child: built[child] for child in group.children}
            built[name] = Group(name, group.config, children, group.source)
        members = {child for group in selection.groups.values() for child in group.children}
        _check_distinct([*built, *map(name_of, objects)])
        return [*(item for name, item in built.items() if name not in members), *objects]

    def _build(self, spec: TaskSpec) -> Task:
        values, metadata = spec.settings.values, self.metadata or {}
        if "class" in values:
            serve_helpers_from_mirror()
            task = object_of(spec, metadata)
        else:
            task = ConfigurableTask(config=values)
            task.config.metadata.update(metadata)
        task._config_source, task._own_run_options = spec.settings.source, spec.options
        return task


def get_task_dict(
    task_name_list: Any, task_manager: TaskManager | None = None
) -> dict[str | Group, Any]:
    """Task objects by name, with the members of a group in a dict of their own under it."""
    return (task_manager or TaskManager()).load_task_or_group(task_name_list)


def pattern_match(patterns: str | Iterable[str], source_list: Iterable[str]) -> list[str]:
    names, wanted = list(source_list), [patterns] if isinstance(patterns, str) else patterns
    return sorted({name for pattern in wanted for name in fnmatch.filter(names, pattern)})


def _split(task_list: Any) -> tuple[list[Any], list[Task | Group]]:
    is_one = isinstance(task_list, str | Path | Mapping | Task | Group)
    specs = [task_list] if is_one else list(task_list or ())
    objects = dict.fromkeys(spec for spec in specs if isinstance(spec, Task | Group))
    written = [spec for spec in specs if not isinstance(spec, Task | Group)]
    return [str(spec) if isinstance(spec, Path) else spec for spec in written], list(objects)


def _check_distinct(names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise UsageError(f"Two different tasks are named {name}. Run the two apart.")
        seen.add(name)
