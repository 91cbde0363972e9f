"""Reads task, group and run files: YAML with `include`, `for_each` and `!function`.

A mistake is reported with its file, line and key.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from lm_eval.config.functions import FunctionRef, describe
from lm_eval.core.errors import UsageError

# A top-level key, or the way down to a nested one, as in ("metric_list", 0, "metric").
Key = str | Sequence[str | int]

# Aliases let a few lines stand for billions of values.
_MAX_VALUES = 1_000_000
_PLACEHOLDER = re.compile(r"\$\{([^{}]+)\}")
# A line as far as its value.
_OPENING = re.compile(rb"(?:-? |-?\xc2\xa0)*(?:[^\s:#]+:\xc2\xa0)?")
_NO_BREAK_SPACE = "\u00a0".encode()
_QUOTE_IT = "Put quotes around a value that starts with `{{` or holds `: `."
# By the parser's own words, which seldom name the cause.
_HINTS = {
    "unhashable key": _QUOTE_IT,
    "mapping values are not allowed": f"{_QUOTE_IT} Check the indentation too.",
    "did not find expected key": f"{_QUOTE_IT} Check the indentation too.",
    "unknown escape": "Use single quotes around text with backslashes.",
    "cannot start any token": "Quote a value that starts with @, % or `.",
    "tab character": "Indent with spaces.",
    "determine a constructor": "The only tag is !function.",
}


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


@dataclass(frozen=True, slots=True)
class Source:
    """Where settings were written. Includes and groups supply some keys from other files."""

    path: Path | None = None
    origins: Mapping[str, Path | None] = field(default_factory=dict)
    spellings: Mapping[str, str] = field(default_factory=dict)  # of keys that a file misspells

    def file_of(self, key: str) -> Path | None:
        return self.origins.get(self.spellings.get(key, key), self.path)

    def problem(self, key: Key, cause: str) -> Problem:
        steps = (key,) if isinstance(key, str) else tuple(key)
        if not steps:
            return Problem(cause, self.path)
        first = str(steps[0])
        path, steps = self.file_of(first), (self.spellings.get(first, first), *steps[1:])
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


@dataclass(frozen=True, slots=True)
class Settings:
    """A task's, group's or run's keys as written, before they are checked."""

    values: Mapping[str, Any]
    source: Source = field(default_factory=Source)

    def overridden_by(self, other: "Settings") -> "Settings":
        """Merge the other's keys over these. A mapping or list is replaced whole."""
        origins = {
            **self.source.origins,
            **{key: other.source.file_of(key) for key in other.values},
        }
        return Settings({**self.values, **other.values}, Source(self.source.path, origins))

    def without(self, *keys: str) -> "Settings":
        return Settings({k: v for k, v in self.values.items() if k not in keys}, self.source)

    def only(self, keys: Collection[str]) -> "Settings":
        return Settings({k: v for k, v in self.values.items() if k in keys}, self.source)


class FileReader:
    """Reads files with their includes. Thousands may include one file, which is read once."""

    def __init__(self) -> None:
        self.included: dict[Path, Settings] = {}
        self.missing: set[Path] = set()

    def read(self, path: Path, including: tuple[Path, ...] = ()) -> Settings:
        return self.merge_includes(read_yaml(path), (*including, path))

    def merge_includes(self, own: Settings, including: tuple[Path, ...] = ()) -> Settings:
        """Merge a file's includes. Later ones beat earlier ones, and its own keys beat all."""
        names = own.values.get("include") or []
        folder = own.source.path.parent if own.source.path else Path()
        merged = Settings({}, Source(own.source.path))
        for name in names if isinstance(names, list) else [names]:
            path = (folder / str(name)).resolve()
            if path in including:
                raise own.source.error("include", f"{name!r} leads back to this file.")
            if path not in self.included:
                if not path.is_file():
                    self.missing.add(path)
                    raise own.source.error("include", f"there is no file {path}.")
                self.included[path] = self.read(path, including)
            merged = merged.overridden_by(self.included[path])
        return merged.overridden_by(own.without("include"))


def read_yaml(path: Path) -> Settings:
    """Read one file's own keys, without its includes. No function is imported."""
    try:
        content = path.read_bytes()
        loader = _Loader(_with_plain_spaces(content))
        loader.folder = path.parent
        values = loader.get_single_data()
    except OSError as error:
        raise ConfigError([Problem(f"can't be read: {error.strerror}.", path)]) from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        cause = " ".join(filter(None, (error.problem, error.context)))
        if line and re.match(rb" *\t", b"".join(content.splitlines()[line - 1 : line])):
            cause = "this line is indented with a tab character"
        hint = next((f" {hint}" for words, hint in _HINTS.items() if words in cause), "")
        raise ConfigError([Problem(f"not valid YAML: {cause}.{hint}", path, line)]) from error
    except yaml.reader.ReaderError as error:
        cause = f"{error.reason} at byte {error.position}. Save the file as UTF-8."
        raise ConfigError([Problem(cause, path)]) from error
    except ValueError as error:  # a date that doesn't exist, say
        raise ConfigError([Problem(f"not valid YAML: {error}.", path)]) from error
    if not isinstance(values, dict):
        raise ConfigError([Problem("expected `key: value` lines.", path)])
    if b"&" in content and _has_too_many_values(values):
        raise ConfigError([Problem(f"its aliases expand to over {_MAX_VALUES:,} values.", path)])
    return Settings({str(key): value for key, value in values.items()}, Source(path))


def yaml_nodes(path: Path) -> Any:
    """Parse a file into a tree of nodes, which know their lines."""
    return yaml.compose(_with_plain_spaces(path.read_bytes()), Loader=yaml.CSafeLoader)


def members(settings: Settings, keys: Collection[str] | None = None) -> Iterator[Settings]:
    """Yield a file's tasks or groups: one for each row of its `for_each` table, or just one."""
    return (member(settings, row, keys) for row in range(len(_table(settings)) or 1))


def member(settings: Settings, row: int, keys: Collection[str] | None = None) -> Settings:
    """Return one row's settings, with each `${expression}` filled in. `keys` picks only some."""
    table = _table(settings)
    values = {}
    for key, value in settings.values.items():
        if key != "for_each" and (keys is None or key in keys):
            with settings.source.blame(key):
                values[key] = _fill(value, table[row]) if table else value
    return Settings(values, settings.source)


class _Loader(yaml.CSafeLoader):
    folder: Path


def _construct_function(loader: _Loader, node: yaml.Node) -> FunctionRef:
    if isinstance(node, yaml.ScalarNode):
        return FunctionRef(node.value, loader.folder)
    if isinstance(node, yaml.MappingNode) and len(node.value) == 1:
        [(name, arguments)] = loader.construct_mapping(node, deep=True).items()
        if isinstance(arguments, dict):
            return FunctionRef(str(name), loader.folder, arguments)
    raise yaml.MarkedYAMLError(
        problem="write !function module.name, or !function {module.name: {argument: value}}",
        problem_mark=node.start_mark,
    )


_Loader.add_constructor("!function", _construct_function)


def _has_too_many_values(root: Any) -> bool:
    pending, count = [root], 0
    while pending and count <= _MAX_VALUES:
        value = pending.pop()
        if isinstance(value, FunctionRef):
            value = value.arguments
        if isinstance(value, dict | list):
            count += len(value)
            pending += value.values() if isinstance(value, dict) else value
    return count > _MAX_VALUES


def _with_plain_spaces(content: bytes) -> bytes:
    """YAML pasted from a web page has no-break spaces. Those in quoted and block text stay."""
    lines = content.splitlines(keepends=True) if _NO_BREAK_SPACE in content else []
    for number, line in enumerate(lines):
        opening = next(_OPENING.finditer(line))[0]
        if _NO_BREAK_SPACE in opening and number not in _lines_within_text(b"".join(lines)):
            lines[number] = opening.replace(_NO_BREAK_SPACE, b" ") + line[len(opening) :]
    return b"".join(lines) or content


def _lines_within_text(content: bytes) -> Iterator[int]:
    with suppress(yaml.YAMLError):
        for token in yaml.scan(content, yaml.CSafeLoader):
            if isinstance(token, yaml.ScalarToken) and not token.plain:
                end = token.end_mark
                yield from range(token.start_mark.line + 1, end.line + (token.style in "'\""))


def _line_of(path: Path | None, steps: Sequence[str | int]) -> int | None:
    """Return the line of the deepest of these steps that the file has."""
    if path is None:
        return None
    line, node = None, yaml_nodes(path)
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


def _table(settings: Settings) -> list[dict[str, Any]]:
    table = settings.values.get("for_each") or []
    if not isinstance(table, list) or not all(isinstance(row, dict) for row in table):
        raise settings.source.error("for_each", "expected a list of mappings, one for each task.")
    return table


def _fill(value: Any, row: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _fill(item, row) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, row) for item in value]
    if isinstance(value, FunctionRef):
        return replace(value, name=_fill(value.name, row), arguments=_fill(value.arguments, row))
    if not isinstance(value, str):
        return value
    if whole := _PLACEHOLDER.fullmatch(value):
        return _evaluate(whole[1], row)
    return _PLACEHOLDER.sub(lambda part: str(_evaluate(part[1], row)), value)


def _evaluate(expression: str, row: Mapping[str, Any]) -> Any:
    if expression in row:
        return row[expression]
    value = _compile(expression)(row)
    bool(value)  # an undefined name raises only once it is used
    return value


@cache
def _compile(expression: str) -> Callable[[Mapping[str, Any]], Any]:
    from jinja2 import Environment, StrictUndefined

    environment = Environment(undefined=StrictUndefined)
    return environment.compile_expression(expression, undefined_to_none=False)
