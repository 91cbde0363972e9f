"""What YAML and the index let pass in silence, though it is rarely meant."""

from collections.abc import Container, Iterator
from pathlib import Path

import yaml

from lm_eval.config.problems import Problem, Source
from lm_eval.config.spaces import with_plain_spaces
from lm_eval.config.yaml_files import read_yaml
from lm_eval.core.errors import did_you_mean
from lm_eval.task.scan import Scan, task_files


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
