"""What a run selects: its tasks, the groups that they form, and each task's documents."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from lm_eval.config import parse_settings
from lm_eval.config.loader import ConfigError, FileReader, Problem, Settings, Source, members
from lm_eval.config.run import RunConfig, TaskOptions
from lm_eval.config.task import GroupConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.format import some_of
from lm_eval.core.notices import notify
from lm_eval.data.splits import on_chosen_side
from lm_eval.task import release
from lm_eval.task.index import BUNDLED, TaskIndex, kind_of
from lm_eval.task.task import Task

_NO_OVERRIDES = Settings({})
# Keys that say what something is called, which no member inherits.
_LABELS = ("tag", "group", "task_list")
# A whole task has one key of each of these.
_WHOLE_TASK = (
    ("dataset_path", "custom_dataset"),
    ("test_split", "validation_split"),
    ("doc_to_text", "doc_to_messages", "use_prompt", "output_type"),
)


@dataclass(frozen=True, slots=True)
class TaskSpec:
    name: str
    settings: Settings
    options: TaskOptions = field(default_factory=TaskOptions)


@dataclass(frozen=True, slots=True)
class GroupSpec:
    name: str
    config: GroupConfig
    source: Source
    children: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Selection:
    tasks: dict[str, TaskSpec] = field(default_factory=dict)
    groups: dict[str, GroupSpec] = field(default_factory=dict)  # each after its subgroups

    def leaves(self, name: str) -> list[str]:
        """The tasks under a group, each once however many ways lead to it."""
        if name not in self.groups:
            return [name]
        found = (leaf for child in self.groups[name].children for leaf in self.leaves(child))
        return list(dict.fromkeys(found))


def select(specs: Iterable[Any], index: TaskIndex, source: Source | None = None) -> Selection:
    """`specs` are names, patterns, paths and mappings; `source` is the file that lists them."""
    selection, problems = Selection(), list[Problem]()
    for spec in specs:
        try:
            _Selector(index, selection, source or Source()).add_top_level(spec)
        except ConfigError as error:
            problems += error.problems
    if problems:
        raise ConfigError(problems)
    return selection


def chosen_ids(task: Task, spec: TaskSpec, run: RunConfig) -> Sequence[int]:
    """The documents that the run evaluates, in order. Unless some are picked, it is a range."""
    if (listed := (run.samples or {}).get(spec.name)) is not None:
        return _listed_ids(task, sorted(set(listed)), run)
    eligible = on_chosen_side(task.config, task.documents, task.eligible_ids, run)
    if not eligible:
        side, fix = ("none", "larger") if run.use_holdout else ("all", "smaller")
        raise UsageError(
            f"--holdout {run.holdout} sets aside {side} of the documents of {spec.name}. "
            f"Add rows, or give a {fix} share."
        )
    limit = spec.options.limit or run.limit or len(eligible)
    size = math.ceil(limit * len(eligible)) if limit < 1 else int(limit)
    if run.shuffle and size < len(eligible):
        # The start of one whole shuffle, so that a larger limit keeps a smaller one's documents.
        eligible = Random(run.seed.python).sample(eligible, len(eligible))
    return eligible[:size] if isinstance(eligible, range) else sorted(eligible[:size])


class _Selector:
    def __init__(self, index: TaskIndex, selection: Selection, source: Source) -> None:
        self._index, self._selection, self._source = index, selection, source
        self._options = TaskOptions()
        self._open_groups: list[str] = []

    def add_top_level(self, spec: Any) -> None:
        if isinstance(spec, Mapping):
            self._add_top_level_mapping(Settings(spec, self._source))
        elif isinstance(spec, str):
            self._add_text(spec, _NO_OVERRIDES)
        else:
            raise ConfigError([Problem(f"A task is a name, path or mapping, not {spec!r:.60}.")])

    def _add_top_level_mapping(self, settings: Settings) -> None:
        self._options = parse_settings(TaskOptions, settings.only(TaskOptions.model_fields))
        settings = FileReader().merge_includes(settings.without("limit", "gen_kwargs"))
        name = settings.values.get("task")
        if isinstance(name, str) and self._only_changes(name, settings.values):
            self._add_text(name, settings.without("task"))
        else:
            self._add_definition(settings, _NO_OVERRIDES)

    def _only_changes(self, name: str, keys: Collection[str]) -> bool:
        """An entry that is a whole task takes nothing from a known one of the same name."""
        if "group" in keys or "class" in keys:
            return False
        has_data, *has_rest = (any(key in keys for key in group) for group in _WHOLE_TASK)
        return not has_data or (not all(has_rest) and self._index.holder(name) is not None)

    def _add_text(self, text: str, overrides: Settings) -> None:
        path = Path(text).expanduser()
        if path.suffix.lower() in (".yaml", ".yml"):
            self._add_file(path.resolve(), overrides)
        elif path.is_dir() and not self._index.knows(text):
            self._add_folder(path.resolve(), overrides)
        else:
            index, names = self._index.match(text)
            if not names:
                raise ConfigError([Problem(self._index.explain_unknown(text))])
            is_narrow = index is self._index and names != [text] and release.is_enabled()
            if is_narrow and not index.scan(BUNDLED).entries.keys().isdisjoint(names):
                notify("pattern_without_upstream", pattern=text)
            for name in names:
                self._add_name(name, index, overrides)

    def _add_file(self, path: Path, overrides: Settings) -> None:
        settings = FileReader().read(path)
        if kind_of(settings.values) == "group":  # its members usually lie beside it
            self._index = self._index.with_folder(path.parent)
        for each in members(settings):
            self._add_definition(each, overrides)

    def _add_folder(self, folder: Path, overrides: Settings) -> None:
        self._index = self._index.with_folder(folder)
        scan = self._index.scan(folder)
        if scan.unreadable or not scan.entries:
            raise ConfigError(map(Problem, scan.unreadable.values() or [f"{folder} has no task."]))
        for name in scan.entries:
            self._add_name(name, self._index, overrides)

    def _add_name(self, name: str, index: TaskIndex, overrides: Settings) -> list[str]:
        """Add a known task, group or tag, and give the names that stand for it."""
        if entry := index.find(name):
            return [self._add_definition(index.settings(entry), overrides)]
        tasks = index.tags[name]
        return [found for task in tasks for found in self._add_name(task, index, overrides)]

    def _add_definition(self, settings: Settings, overrides: Settings, parent: str = "") -> str:
        kind = kind_of(settings.values)
        if not isinstance(settings.values.get(kind), str | int):
            raise settings.source.error(kind, f"the {kind} needs a name.")
        name = f"{parent}::{settings.values[kind]}" if parent else str(settings.values[kind])
        if overrides.values.get("dataset_path"):  # which the task's own loader would ignore
            settings = settings.without("custom_dataset")
        settings = settings.overridden_by(overrides)
        if kind == "group":
            self._add_group(name, settings)
        else:
            values = {**settings.without(*_LABELS).values, "task": name}
            self._add_task(TaskSpec(name, Settings(values, settings.source), self._options))
        return name

    def _add_task(self, spec: TaskSpec) -> None:
        earlier = self._selection.tasks.setdefault(spec.name, spec)
        if (earlier.settings.values, earlier.options) != (spec.settings.values, spec.options):
            cause = f"{spec.name} is selected twice, with different settings. Run the two apart."
            raise ConfigError([Problem(cause)])

    def _add_group(self, name: str, settings: Settings) -> None:
        if name in self._open_groups:
            raise settings.source.error("task", f"the group {name} contains itself.")
        config = parse_settings(GroupConfig, settings.only(GroupConfig.model_fields))
        inherited = settings.without(*GroupConfig.model_fields, *_LABELS)
        self._open_groups.append(name)
        children = [
            child
            for i, item in enumerate(config.task)
            for child in self._add_member(item, i, name, inherited)
        ]
        self._open_groups.pop()
        if not children:
            raise settings.source.error("task", f"the group {name} has no members.")
        group = GroupSpec(name, config, settings.source, tuple(dict.fromkeys(children)))
        self._selection.groups[name] = group

    def _add_member(
        self, item: str | dict[str, Any], position: int, parent: str, inherited: Settings
    ) -> list[str]:
        source = Source(inherited.source.file_of("task"))
        # In a group of upstream's, a tag has all the tasks that it has there.
        index = self._index.wider if release.holds(source.path) else self._index
        if isinstance(item, str):
            if not (holder := index.holder(item)):
                raise inherited.source.error(("task", position), index.explain_unknown(item))
            return self._add_name(item, holder, inherited)
        own = FileReader().merge_includes(Settings(item, source))
        kind = kind_of(own.values)
        name = own.values.get(kind)
        merged = inherited.overridden_by(own)
        # A member that stands by itself is not upstream's, whatever its name.
        parts = ("task",) if kind == "group" else (*_WHOLE_TASK[0], "class")
        is_new = any(key in merged.values for key in parts)
        if isinstance(name, str) and (index.knows(name) or not is_new):
            if holder := index.holder(name):
                return self._add_name(name, holder, inherited.overridden_by(own.without(kind)))
            if index.fetch_failure:
                raise inherited.source.error(("task", position), index.explain_unknown(name))
        return [self._add_definition(merged, _NO_OVERRIDES, parent)]


def _listed_ids(task: Task, listed: list[int], run: RunConfig) -> list[int]:
    last = len(task.documents) - 1
    if not listed:
        raise UsageError(f"--samples lists no document of {task.name}; leave the task out.")
    if listed[-1] > last:
        raise UsageError(f"--samples asks for {listed[-1]}; {task.name} ends at {last}.")
    if across := sorted({*listed} - {*on_chosen_side(task.config, task.documents, listed, run)}):
        raise UsageError(
            f"--samples asks for {some_of(across)} of {task.name}, which "
            f"{'are not held out' if run.use_holdout else '--holdout sets aside'}."
        )
    return listed
