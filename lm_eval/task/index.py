"""The index of every known task, group and tag."""

import fnmatch
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lm_eval.config.functions import (
    TASKS_PACKAGE,
    find_module,
    function_name,
    import_file,
)
from lm_eval.config.loader import ConfigError, FileReader, Problem, Settings, member, members
from lm_eval.core import __version__
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.files import home, write_atomically
from lm_eval.core.notices import notify
from lm_eval.task import release

BUNDLED = Path(__file__).resolve().parent.parent / "tasks"
# Before a pattern or a tag, it takes in upstream's tasks too.
WITH_UPSTREAM = "all:"
_UNREADABLE_SHOWN = 3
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


class TaskIndex:
    """Later folders beat earlier ones. A folder is read only when a name is sought in it.

    Upstream's tasks are in `wider`, so that no answer of this index depends on a fetch.
    """

    def __init__(self, include_paths: Iterable[str | Path] = (), *, bundled: bool = True) -> None:
        self.include_paths = [Path(path).expanduser().resolve() for path in include_paths]
        for path in self.include_paths:
            if not path.is_dir():
                raise UsageError(f"--include_path {path} is not a folder.")
        self._roots = [*([BUNDLED, *_plugin_folders()] if bundled else ()), *self.include_paths]
        _expose_helpers(self.include_paths)
        self._scans: dict[Path, Scan] = {}
        self._reader = FileReader()
        self._files: dict[str, Settings] = {}
        self._may_widen = bundled and release.is_enabled()
        self._release: Path | None = None
        self.fetch_failure: str | None = None  # why `wider` is no wider

    def with_folder(self, folder: Path) -> "TaskIndex":
        index = TaskIndex([*self.include_paths, folder], bundled=BUNDLED in self._roots)
        index._scans = self._scans
        return index

    @cached_property
    def wider(self) -> "TaskIndex":
        """This index with upstream's tasks behind its own. They are fetched if need be."""
        if not self._may_widen:
            return self
        try:
            root = release.fetch()
        except UsageError as error:
            self.fetch_failure = str(error)
            return self
        index = TaskIndex(bundled=False)
        index.include_paths, index._scans = self.include_paths, self._scans
        index._roots, index._release = [root, *self._roots], root
        return index

    def widest(self) -> "TaskIndex":
        """`wider`, for a list of all names. It warns if upstream's are missing from it."""
        if self.wider.fetch_failure:
            notify("upstream_tasks_missing", reason=self.wider.fetch_failure.removesuffix("."))
        return self.wider

    def holder(self, name: str) -> "TaskIndex | None":
        """The index that gives a name its meaning: this one if it can, and else the wider one."""
        if self.knows(name):
            return self
        return self.wider if self.wider.knows(name) else None

    def match(self, pattern: str) -> tuple["TaskIndex", list[str]]:
        """The names that a name or pattern stands for. Upstream's count if none of ours does."""
        if pattern.startswith(WITH_UPSTREAM):
            if self.wider.fetch_failure:  # ours alone would be a part, taken for the whole
                raise ConfigError([Problem(self.wider.fetch_failure)])
            return self.wider.match(pattern.removeprefix(WITH_UPSTREAM))
        names = [pattern] if self.knows(pattern) else fnmatch.filter(self.names, pattern)
        return (self, names) if names or self.wider is self else self.wider.match(pattern)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        found = {name: e for root in self._roots for name, e in self.scan(root).entries.items()}
        return dict(sorted(found.items()))

    @cached_property
    def tags(self) -> dict[str, list[str]]:
        """Each tag's tasks, sorted."""
        tags: dict[str, set[str]] = {}
        # A task that replaces one of upstream's keeps its place in upstream's tags.
        upstreams = self.scan(self._release).entries if self._release else {}
        for entry in (*self.entries.values(), *upstreams.values()):
            for tag in entry.tags if entry.kind == "task" else ():
                tags.setdefault(tag, set()).add(entry.name)
        return {tag: sorted(tags[tag]) for tag in sorted(tags)}

    @cached_property
    def names(self) -> list[str]:
        return sorted({*self.entries, *self.tags})

    def find(self, name: str) -> Entry | None:
        """The task or group of this name. None for a tag, and for an unknown name."""
        for scan in map(self.scan, reversed(self._roots)):
            if name in scan.entries:
                return scan.entries[name]
        return None

    def knows(self, name: str) -> bool:
        return self.find(name) is not None or name in self.tags

    def settings(self, entry: Entry) -> Settings:
        _expose_helpers(self.include_paths)  # another index may have been made since
        if entry.path not in self._files:
            self._files[entry.path] = self._reader.read(Path(entry.path))
        settings = member(self._files[entry.path], entry.row)
        if not release.holds(settings.source.path):
            return settings
        release.expose_helpers()
        corrected: Settings = import_file(BUNDLED / "_fetched" / "corrections.py").apply(settings)
        return corrected

    def explain_unknown(self, name: str) -> str:
        hint = did_you_mean(name, self.wider.names) or " `lm-eval ls tasks` lists the known ones."
        if self.fetch_failure:  # the name may well be right
            return f"Unknown task {name!r}, unless it is upstream's. {self.fetch_failure}{hint}"
        return f"Unknown task {name!r}.{hint}"

    def scan(self, root: Path) -> Scan:
        if root == self._release and root not in self._scans:
            self._scans[root] = _scan_release(root)
        if root not in self._scans:
            self._scans[root] = scan_folder(root)
            # A broken file may be the very one that was meant to replace a bundled task.
            reasons = list(dict.fromkeys(self._scans[root].unreadable.values()))
            for reason in reasons[:_UNREADABLE_SHOWN]:
                notify("task_file_skipped", reason=reason.removesuffix("."))
            if more := reasons[_UNREADABLE_SHOWN:]:
                notify("more_task_files_skipped", number=len(more))
        return self._scans[root]


def kind_of(values: Any) -> Literal["task", "group"]:
    # In older files, `group` beside a task's name is only a label.
    has_prompt = isinstance(values.get("task"), str) and "doc_to_text" in values
    return "task" if "class" in values or "group" not in values or has_prompt else "group"


def scan_folder(root: Path) -> Scan:
    """The names in a folder's task files. They are cached until one of the files changes."""
    files = task_files(root)
    cache = home() / "index" / f"{hashlib.sha256(bytes(root)).hexdigest()[:16]}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        saved = json.loads(cache.read_bytes())
        if saved["fingerprint"] == _fingerprint([*files, *saved["includes"]]):
            entries, unreadable, shadowed = saved["scan"]
            named = {name: Entry(*row) for name, row in entries.items()}
            return Scan(named, unreadable, [Entry(*row) for row in shadowed])
    reader = FileReader()
    scan = _scan_files(files, reader)
    includes = sorted(map(str, {*reader.included, *reader.missing}))
    saved = {"fingerprint": _fingerprint([*files, *includes]), "includes": includes, "scan": scan}
    # Without the cache we are only slower.
    with suppress(OSError), write_atomically(cache) as output:
        output.write(json.dumps(saved, default=str).encode())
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


def _scan_files(files: Iterable[str], reader: FileReader) -> Scan:
    scan = Scan({}, {}, [])
    for file in files:
        try:
            for entry in _entries_of(reader.read(Path(file))):
                if scan.entries.setdefault(entry.name, entry) is not entry:
                    scan.shadowed.append(entry)
        except ConfigError as error:
            scan.unreadable[file] = str(error)
    return scan


def _scan_release(root: Path) -> Scan:
    """Its files never change, so none is looked at again. Paths are relative, as homes move."""
    cache, start = root / f".index-{__version__}.json", f"{root}{os.sep}"
    try:
        rows = json.loads(cache.read_bytes())
    except (OSError, ValueError):
        entries = _scan_files(task_files(root), FileReader()).entries.values()
        rows = [entry._replace(path=entry.path.removeprefix(start)) for entry in entries]
        with suppress(OSError), write_atomically(cache) as output:
            output.write(json.dumps(rows).encode())
    named = {}
    for name, kind, path, row, tags, output_type, metrics, _ in rows:
        about = {"source": f"upstream {release.VERSION}, {path.partition(os.sep)[0]}"}
        named[name] = Entry(name, kind, start + path, row, tags, output_type, metrics, about)
    return Scan(named, {}, [])


def _fingerprint(files: Iterable[str]) -> str:
    stamps = []
    for file in files:
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116
            stamps.append((file, status.st_mtime_ns, status.st_ctime_ns, status.st_size))
    return hashlib.sha256(ascii((__version__, stamps)).encode()).hexdigest()


def _entries_of(settings: Settings) -> Iterator[Entry]:
    """The tasks or groups that a file defines. One meant only for `include` has none."""
    if "task" not in settings.values and "group" not in settings.values:
        return
    for row, values in enumerate(each.values for each in members(settings, _LISTED_KEYS)):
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


def _plugin_folders() -> list[Path]:
    """The packages that the `lm_eval.tasks` entry points name, in the order of their names."""
    folders = []
    for plugin in sorted(entry_points(group="lm_eval.tasks"), key=lambda p: (p.name, p.value)):
        spec = find_module(plugin.value.partition(":")[0].strip())
        if spec and spec.submodule_search_locations:
            folders += [Path(folder).resolve() for folder in spec.submodule_search_locations]
        else:
            notify("task_plugin_skipped", name=plugin.name, module=plugin.value)
    return folders


def _expose_helpers(roots: Sequence[Path]) -> None:
    """Lets the helpers under these roots import one another as `lm_eval.tasks.<folder>.<module>`.

    Later roots beat earlier ones, and all beat the bundled folders, as in the index.
    """
    if not roots:
        return
    package = import_module(TASKS_PACKAGE)
    *known, bundled = package.__path__
    # As an include path, our own folder would load each of its helpers under a second name.
    others = (str(root) for root in reversed(roots) if root != BUNDLED)
    wanted = list(dict.fromkeys([*others, *known]))
    if wanted != known:
        package.__path__ = [*wanted, bundled]
        _forget_shadowed(package.__path__)


def _forget_shadowed(search_path: Sequence[str]) -> None:
    """Unloads each module for which an earlier root now has a file of the same name."""
    for name in [name for name in sys.modules if name.startswith(f"{TASKS_PACKAGE}.")]:
        file = getattr(sys.modules[name], "__file__", None)
        relative = "/".join(name.split(".")[2:]) + ".py"
        first = next((p for root in search_path if (p := Path(root, relative)).is_file()), None)
        if file and first and Path(file) != first:
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            vars(sys.modules[parent]).pop(child, None)
