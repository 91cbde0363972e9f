"""The index of every known task, group and tag, and the plugins that add to what is known."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lm_eval.config.loader import (
    TASKS_PACKAGE,
    ConfigError,
    FileReader,
    Settings,
    describe,
    function_name,
    import_file,
    member,
    members,
)
from lm_eval.core import __version__
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.files import home, write_atomically
from lm_eval.core.notices import notify

BUNDLED = Path(__file__).resolve().parent.parent / "tasks"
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
    """Later folders beat earlier ones. A folder is read only when a name is sought in it."""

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

    def with_folder(self, folder: Path) -> "TaskIndex":
        index = TaskIndex([*self.include_paths, folder], bundled=BUNDLED in self._roots)
        index._scans = self._scans
        return index

    @cached_property
    def entries(self) -> dict[str, Entry]:
        found = {name: e for root in self._roots for name, e in self.scan(root).entries.items()}
        return dict(sorted(found.items()))

    @cached_property
    def tags(self) -> dict[str, list[str]]:
        """Each tag's tasks, sorted."""
        tags: dict[str, list[str]] = {}
        for entry in self.entries.values():
            for tag in entry.tags if entry.kind == "task" else ():
                tags.setdefault(tag, []).append(entry.name)
        return dict(sorted(tags.items()))

    @property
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
        return member(self._files[entry.path], entry.row)

    def explain_unknown(self, name: str) -> str:
        hint = did_you_mean(name, self.names) or " `lm-eval ls tasks` lists the known ones."
        return f"Unknown task {name!r}.{hint}"

    def scan(self, root: Path) -> Scan:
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
    scan, reader = Scan({}, {}, []), FileReader()
    for file in files:
        try:
            for entry in _entries_of(reader.read(Path(file))):
                if scan.entries.setdefault(entry.name, entry) is not entry:
                    scan.shadowed.append(entry)
        except ConfigError as error:
            scan.unreadable[file] = str(error)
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


def find_module(name: str, folders: Sequence[str] | None = None) -> ModuleSpec | None:
    """`find_spec` imports a dotted name's parents; this does not. `folders` replace `sys.path`."""
    first, _, rest = name.partition(".")
    try:
        spec = find_spec(first) if folders is None else PathFinder.find_spec(first, folders)
    except ValueError:  # an empty name, or a module that was made by hand
        return None
    if spec is None or not rest:
        return spec
    return find_module(rest, list(spec.submodule_search_locations or ()))


def import_plugins(names: Iterable[str]) -> None:
    """Imports each module or file of `--plugins`. A broken one is named and skipped."""
    for name in map(str, names):
        try:
            _import_plugin(name)
        except (Exception, SystemExit) as error:
            notify("plugin_skipped", name=name, error=describe(error))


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
    wanted = list(dict.fromkeys([*map(str, reversed(roots)), *known]))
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


def _import_plugin(name: str) -> None:
    path = Path(name).expanduser().resolve()
    if not name.endswith(".py") and Path(name).name == name:
        # `python -m` would look in the working folder, but a console script does not.
        if find_module(name) is None:
            _search_last(Path.cwd())
        import_module(name)
        return
    file = path / "__init__.py" if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"there is no file {file}.")
    path = file.parent if file.name == "__init__.py" else file
    _search_last(path.parent)  # for the modules beside it
    # Under its own name where that is free, so that importing it again registers nothing twice.
    found = find_module(path.stem)
    if found and found.origin == str(file):
        import_module(path.stem)
    else:
        import_file(path)


def _search_last(folder: Path) -> None:
    """Appends to `sys.path`, so that no file of the user's replaces an installed module."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    invalidate_caches()
