"""Mistakes in a task, group or run file, each with its file, line and key."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml

from lm_eval.config.spaces import with_plain_spaces
from lm_eval.core.errors import EvalError, UsageError

# A top-level key, or the way down to a nested one, as in ("metric_list", 0, "metric").
Key = str | Sequence[str | int]


class Problem(NamedTuple):
    cause: str
    path: Path | None = None
    line: int | None = None
    key: str | None = None

    def __str__(self) -> str:
        place = f"{self.path}:{self.line}" if self.path and self.line else self.path
        return ": ".join(str(part) for part in (place, self.key, self.cause) if part)


class ConfigError(UsageError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__("\n".join(map(str, self.problems)))


def describe(error: BaseException) -> str:
    """Our own errors explain themselves; those of users' code need their type."""
    return str(error) if isinstance(error, EvalError) else f"{type(error).__name__}: {error}"


@dataclass(frozen=True, slots=True)
class Source:
    """Where settings were written. Includes and groups supply some keys from other files."""

    path: Path | None = None
    origins: Mapping[str, Path | None] = field(default_factory=dict)

    def file_of(self, key: str) -> Path | None:
        return self.origins.get(key, self.path)

    def problem(self, key: Key, cause: str) -> Problem:
        steps = (key,) if isinstance(key, str) else tuple(key)
        if not steps:
            return Problem(cause, self.path)
        path = self.file_of(str(steps[0]))
        return Problem(cause, path, _line_of(path, steps), ".".join(map(str, steps)))

    def error(self, key: Key, cause: str) -> ConfigError:
        return ConfigError([self.problem(key, cause)])

    @contextmanager
    def blame(self, key: Key) -> Iterator[None]:
        """Report whatever goes wrong inside as a mistake in this key."""
        try:
            yield
        except ConfigError:
            raise
        except Exception as error:
            raise self.error(key, describe(error)) from error


def _line_of(path: Path | None, steps: Sequence[str | int]) -> int | None:
    """The line of the deepest of these steps that the file has."""
    if path is None:
        return None
    line, node = None, yaml.compose(with_plain_spaces(path.read_bytes()), Loader=yaml.CSafeLoader)
    for step in steps:
        children: dict[str | int, tuple[yaml.Node, yaml.Node]] = {}
        if isinstance(node, yaml.MappingNode):
            children = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {i: (item, item) for i, item in enumerate(node.value)}
        if step not in children:
            break
        start, node = children[step]
        line = start.start_mark.line + 1
    return line
