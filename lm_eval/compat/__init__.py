"""Upstream's `TaskManager`, groups and task objects, as an adapter around `task/`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from lm_eval.compat.groups import Group, name_of
from lm_eval.compat.objects import ConfigurableTask, TaskObject, object_of
from lm_eval.config.loader import Settings
from lm_eval.core.errors import UsageError
from lm_eval.data.loading import serve_helpers_from_mirror
from lm_eval.task.index import TaskIndex
from lm_eval.task.selection import GroupSpec, Selection, TaskSpec, select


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
        index = self._index.widest()
        members = index.tags | self._index.tags  # as `load` takes them
        tags = {n: IndexEntry(n, Kind.TAG, None, set(t)) for n, t in members.items()}
        return tags | {
            name: IndexEntry(name, Kind[entry.kind.upper()], Path(entry.path), set(entry.tags))
            for name, entry in index.entries.items()
        }

    @property
    def all_tasks(self) -> list[str]:
        """Every name: tasks, groups and tags."""
        return sorted(self.task_index)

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
        patterns = [task_list] if isinstance(task_list, str) else task_list
        return sorted({name for pattern in patterns for name in self._index.match(pattern)[1]})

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
        return _as_nested(self._roots(task_list))

    def _select(self, task_list: Any) -> Selection:
        """What a run takes. Only the objects that the caller gave run as objects."""
        written, objects = _split(task_list)
        _check_distinct(map(name_of, objects))
        selection, given = select(written, self._index), selection_of(_as_nested(objects))
        _check_distinct([*selection.tasks, *given.tasks])
        return Selection(selection.tasks | given.tasks, selection.groups | given.groups)

    def _names_of(self, kind: Kind) -> list[str]:
        return sorted(name for name, entry in self.task_index.items() if entry.kind is kind)

    def _roots(self, task_list: Any) -> list[TaskObject | Group]:
        written, objects = _split(task_list)
        selection = select(written, self._index)
        built: dict[str, Any] = {name: self._build(spec) for name, spec in selection.tasks.items()}
        for name, group in selection.groups.items():
            children = {child: built[child] for child in group.children}
            built[name] = Group(name, group.config, children, group.source)
        members = {child for group in selection.groups.values() for child in group.children}
        _check_distinct([*built, *map(name_of, objects)])
        return [*(item for name, item in built.items() if name not in members), *objects]

    def _build(self, spec: TaskSpec) -> TaskObject:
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


def selection_of(task_dict: Mapping[Any, Any]) -> Selection:
    """From either form of task dict, with whatever the caller has added or taken out."""
    selection = Selection()
    is_flat = task_dict.keys() <= {"tasks", "groups", "group_map"}
    if is_flat and isinstance(task_dict.get("tasks"), Mapping):
        _add_nested(selection, task_dict["tasks"])
        for group in (task_dict.get("groups") or {}).values():
            _add_group_of_known_tasks(selection, group)
    else:
        _add_nested(selection, task_dict)
    return selection


def _as_nested(items: Iterable[TaskObject | Group]) -> dict[str | Group, Any]:
    """The older form: a task under its name, and a group's members under the group."""
    return dict((i, _as_nested(i)) if isinstance(i, Group) else (i.task_name, i) for i in items)


def _add_nested(selection: Selection, nested: Mapping[Any, Any]) -> list[str]:
    names = []
    for key, value in nested.items():
        if isinstance(value, TaskObject):
            names.append(_add_task(selection, str(key), value))
        elif not isinstance(value, Mapping):
            raise UsageError(
                f"Expected a task for {key!r}, not {value!r:.60}. Pass what get_task_dict or "
                "TaskManager.load returned."
            )
        elif children := _add_nested(selection, value):
            group = key if isinstance(key, Group) else Group(key)
            names.append(_add_group(selection, group, children))
    return names


def _add_task(selection: Selection, name: str, task: TaskObject) -> str:
    spec = TaskSpec(name, Settings({"class": task}, task._config_source), task._own_run_options)
    if selection.tasks.setdefault(name, spec).settings.values["class"] is not task:
        raise UsageError(f"Two different tasks are named {name}. Run the two apart.")
    return name


def _add_group_of_known_tasks(selection: Selection, group: Group) -> None:
    for child in group:
        if isinstance(child, Group):
            _add_group_of_known_tasks(selection, child)
    if known := [n for n in group.children if n in selection.tasks or n in selection.groups]:
        _add_group(selection, group, known)


def _add_group(selection: Selection, group: Group, children: list[str]) -> str:
    selection.groups[group.name] = GroupSpec(group.name, group.config, group.source, (*children,))
    return group.name


def _split(task_list: Any) -> tuple[list[Any], list[TaskObject | Group]]:
    is_one = isinstance(task_list, str | Path | Mapping | TaskObject | Group)
    specs = [task_list] if is_one else list(task_list or ())
    objects = dict.fromkeys(spec for spec in specs if isinstance(spec, TaskObject | Group))
    if empty := [group.name for group in objects if isinstance(group, Group) and not group]:
        raise UsageError(f"The group {empty[0]} has no members. Give it some with `add`.")
    written = [spec for spec in specs if not isinstance(spec, TaskObject | Group)]
    return [str(spec) if isinstance(spec, Path) else spec for spec in written], list(objects)


def _check_distinct(names: Iterable[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise UsageError(f"Two different tasks are named {name}. Run the two apart.")
