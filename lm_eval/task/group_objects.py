"""Groups as callers hold them, and the way from tasks and groups as objects to a selection."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lm_eval.config.loader import Settings, Source
from lm_eval.config.task import GroupConfig
from lm_eval.core.errors import UsageError
from lm_eval.task import selection as selected
from lm_eval.task.objects import Task
from lm_eval.task.selection import Selection, TaskSpec


@dataclass(eq=False)
class Group:
    name: str
    config: GroupConfig = field(repr=False)
    children: "dict[str, Task | Group]" = field(default_factory=dict, repr=False)
    source: Source = field(default_factory=Source, repr=False)

    def __iter__(self) -> "Iterator[Task | Group]":
        return iter(self.children.values())

    def __len__(self) -> int:
        return len(self.children)

    @property
    def group_name(self) -> str:
        return self.name

    group = group_name

    @property
    def child_names(self) -> list[str]:
        return list(self.children)

    def get_all_tasks(self) -> list[Task]:
        return [t for c in self for t in (c.get_all_tasks() if isinstance(c, Group) else [c])]

    def get_all_groups(self) -> "list[Group]":
        return [g for c in self if isinstance(c, Group) for g in (c, *c.get_all_groups())]


def name_of(item: Task | Group) -> str:
    return item.name if isinstance(item, Group) else item.task_name


def as_nested(items: Iterable[Task | Group]) -> dict[str | Group, Any]:
    """The older form: a task under its name, and a group's members under the group."""
    return dict((i, as_nested(i)) if isinstance(i, Group) else (i.task_name, i) for i in items)


def selection_of(task_dict: Mapping[Any, Any]) -> Selection:
    """From either form of task dict, with whatever the caller has added or taken out."""
    selection = Selection()
    if task_dict.keys() <= {"tasks", "groups", "group_map"} and isinstance(
        task_dict.get("tasks"), Mapping
    ):
        _add_nested(selection, task_dict["tasks"])
        for group in (task_dict.get("groups") or {}).values():
            _add_group_of_known_tasks(selection, group)
    else:
        _add_nested(selection, task_dict)
    return selection


def _add_nested(selection: Selection, nested: Mapping[Any, Any]) -> list[str]:
    names = []
    for key, value in nested.items():
        if isinstance(value, Task):
            names.append(_add_task(selection, str(key), value))
        elif not isinstance(value, Mapping):
            raise UsageError(
                f"Expected a task for {key!r}, not {value!r:.60}. Pass what get_task_dict or "
                "TaskManager.load returned."
            )
        elif children := _add_nested(selection, value):
            group = key if isinstance(key, Group) else Group(key, GroupConfig(group=key, task=[]))
            names.append(_add_group(selection, group, children))
    return names


def _add_task(selection: Selection, name: str, task: Task) -> str:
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
    name = group.name
    selection.groups[name] = selected.GroupSpec(name, group.config, group.source, tuple(children))
    return name
