"""Reads YAML files, with `!function` and `include`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lm_eval.config.functions import FunctionRef
from lm_eval.config.problems import ConfigError, Problem, Source
from lm_eval.config.spaces import with_plain_spaces

# Aliases let a few lines stand for billions of values.
MAX_VALUES = 1_000_000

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


@dataclass(frozen=True, slots=True)
class Settings:
    """A task's, group's or run's keys as written, before they are checked."""

    values: Mapping[str, Any]
    source: Source = field(default_factory=Source)

    def overridden_by(self, other: "Settings") -> "Settings":
        """A shallow merge: a mapping or list is replaced whole."""
        origins = {
            **self.source.origins,
            **{key: other.source.file_of(key) for key in other.values},
        }
        return Settings({**self.values, **other.values}, Source(self.source.path, origins))

    def without(self, *keys: str) -> "Settings":
        return Settings({k: v for k, v in self.values.items() if k not in keys}, self.source)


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


def read_yaml(path: Path) -> Settings:
    """One file's own keys. Nothing is imported."""
    try:
        content = path.read_bytes()
        loader = _Loader(with_plain_spaces(content))
        loader.folder = path.parent
        values = loader.get_single_data()
    except OSError as error:
        raise ConfigError([Problem(f"can't be read: {error.strerror}.", path)]) from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        cause = " ".join(filter(None, (error.problem, error.context)))
        if line and re.match(rb" *\t", b"".join(content.splitlines()[line - 1 : line])):
            cause = "this line is indented with a tab character"
        raise ConfigError(
            [Problem(f"not valid YAML: {cause}.{_hint(cause)}", path, line)]
        ) from error
    except yaml.reader.ReaderError as error:
        cause = f"{error.reason} at byte {error.position}. Save the file as UTF-8."
        raise ConfigError([Problem(cause, path)]) from error
    except ValueError as error:  # a date that doesn't exist, say
        raise ConfigError([Problem(f"not valid YAML: {error}.", path)]) from error
    if not isinstance(values, dict):
        raise ConfigError([Problem("expected `key: value` lines.", path)])
    if b"&" in content and _has_too_many_values(values):
        raise ConfigError([Problem(f"its aliases expand to over {MAX_VALUES:,} values.", path)])
    return Settings({str(key): value for key, value in values.items()}, Source(path))


def _hint(cause: str) -> str:
    return next((f" {hint}" for words, hint in _HINTS.items() if words in cause), "")


def _has_too_many_values(root: Any) -> bool:
    pending, count = [root], 0
    while pending and count <= MAX_VALUES:
        value = pending.pop()
        if isinstance(value, FunctionRef):
            value = value.arguments
        if isinstance(value, dict | list):
            count += len(value)
            pending += value.values() if isinstance(value, dict) else value
    return count > MAX_VALUES


class FileReader:
    """Reads files with their includes. Thousands may include one file, which is read once."""

    def __init__(self) -> None:
        self.included: dict[Path, Settings] = {}
        self.missing: set[Path] = set()

    def read(self, path: Path, including: tuple[Path, ...] = ()) -> Settings:
        return self.merge_includes(read_yaml(path), (*including, path))

    def merge_includes(self, own: Settings, including: tuple[Path, ...] = ()) -> Settings:
        """Later includes beat earlier ones, and the file's own keys beat all."""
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
