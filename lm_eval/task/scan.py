"""Reads the names in a folder of task files, and remembers them until a file changes."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lm_eval.config.families import count_members, member
from lm_eval.config.functions import function_name
from lm_eval.config.problems import ConfigError
from lm_eval.config.yaml_files import FileReader, Settings
from lm_eval.core.files import home, write_atomically
from lm_eval.core.version import __version__

_LISTED_KEYS = (
    *("task", "group", "class", "doc_to_text", "tag", "output_type", "about"),
    *("metric_list", "aggregate_metric_list"),
)


class Entry(NamedTuple):
    name: str
    kind: Literal["task", "group"]
    path: str
    row: int  # in the file's `for_each` table
    tags: list[str]
    output_type: str
    metrics: list[str]
    about: dict[str, Any]


class Scan(NamedTuple):
    entries: dict[str, Entry]
    unreadable: dict[str, str]  # file to the reason
    shadowed: list[Entry]  # by an earlier one of the same name


def scan_folder(root: Path) -> Scan:
    files = task_files(root)
    cache = home() / "index" / f"{hashlib.sha256(bytes(root)).hexdigest()[:16]}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        saved = json.loads(cache.read_bytes())
        if saved["fingerprint"] == _fingerprint([*files, *saved["includes"]]):
            entries = {row[0]: Entry(*row) for row in saved["entries"]}
            return Scan(entries, saved["unreadable"], [Entry(*row) for row in saved["shadowed"]])
    reader = FileReader()
    scan = _read(files, reader)
    includes = sorted(map(str, {*reader.included, *reader.missing}))
    saved = {
        "fingerprint": _fingerprint([*files, *includes]),
        "includes": includes,
        "entries": list(scan.entries.values()),
        "unreadable": scan.unreadable,
        "shadowed": scan.shadowed,
    }
    # Without the cache we are only slower.
    with suppress(OSError), write_atomically(cache) as file:
        file.write(json.dumps(saved, default=str).encode())
    return scan


def task_files(root: Path) -> list[str]:
    files = []
    for folder, subfolders, names in os.walk(root):
        # Such as `.ipynb_checkpoints`, whose stale copies would shadow the real files.
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pycache__"))]
        files += [
            f"{folder}{os.sep}{name}"
            for name in names
            if name.endswith((".yaml", ".yml")) and not name.startswith(".")
        ]
    return sorted(files, key=lambda file: file.split(os.sep))  # noqa: PTH206 (Path is too slow)


def _fingerprint(files: Iterable[str]) -> str:
    stamps = []
    for file in files:
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116
            stamps.append((file, status.st_mtime_ns, status.st_ctime_ns, status.st_size))
    return hashlib.sha256(ascii((__version__, stamps)).encode()).hexdigest()


def _read(files: Iterable[str], reader: FileReader) -> Scan:
    scan = Scan({}, {}, [])
    for file in files:
        try:
            for entry in entries_of(reader.read(Path(file))):
                if scan.entries.setdefault(entry.name, entry) is not entry:
                    scan.shadowed.append(entry)
        except ConfigError as error:
            scan.unreadable[file] = str(error)
    return scan


def entries_of(settings: Settings) -> Iterator[Entry]:
    """The tasks or groups that a file defines. One meant only for `include` has none."""
    if "task" not in settings.values and "group" not in settings.values:
        return
    for row in range(count_members(settings)):
        values = member(settings, row, _LISTED_KEYS).values
        kind = kind_of(values)
        name, tags, about = values.get(kind), values.get("tag") or [], values.get("about")
        if isinstance(name, str | int):
            yield Entry(
                str(name),
                kind,
                str(settings.source.path),
                row,
                [str(tag) for tag in (tags if isinstance(tags, list) else [tags])],
                str(values.get("output_type") or "generate_until"),
                _metric_names(values.get("metric_list") or values.get("aggregate_metric_list")),
                about if isinstance(about, dict) else {},
            )


def _metric_names(entries: Any) -> list[str]:
    listed = entries if isinstance(entries, list) else [entries]
    metrics = [entry.get("metric") for entry in listed if isinstance(entry, dict)]
    return list(dict.fromkeys(function_name(m) if callable(m) else str(m) for m in metrics))


def kind_of(values: Any) -> Literal["task", "group"]:
    # In older files, `group` beside a task's name is only a label.
    is_task = "class" in values or "group" not in values or _defines_prompt(values)
    return "task" if is_task else "group"


def _defines_prompt(values: Any) -> bool:
    return isinstance(values.get("task"), str) and "doc_to_text" in values
