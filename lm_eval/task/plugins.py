"""Imports the modules that `--plugins` names, so that what they register can be used."""

import sys
from collections.abc import Iterable
from importlib import import_module, invalidate_caches
from pathlib import Path

from lm_eval.config.loader import describe, import_file
from lm_eval.core.errors import UsageError
from lm_eval.core.notices import notify
from lm_eval.task.index import find_module


def import_plugins(names: Iterable[str]) -> None:
    """Each is a module's name or a path. A broken one is named and skipped."""
    for name in map(str, names):
        try:
            _import_plugin(name)
        except (Exception, SystemExit) as error:
            notify("plugin_skipped", name=name, error=describe(error))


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
    """Last, so that no file of the user's replaces an installed module."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    invalidate_caches()
