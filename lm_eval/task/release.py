"""Upstream's task folders, which are fetched from its release when one of them is first wanted."""

import os
import shutil
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path
from zipfile import ZipFile

from lm_eval.config.functions import TASKS_PACKAGE
from lm_eval.core.errors import UsageError
from lm_eval.core.files import home
from lm_eval.core.notices import notify

VERSION = "0.4.13"
WHEEL = f"lm_eval-{VERSION}-py3-none-any.whl"
SHA256 = "5daaa1973bf874005f64f28d3834b875f6886f0d6475878e6a6c821994a5286a"
_IN_WHEEL = "lm_eval/tasks/"


def is_enabled() -> bool:
    return os.environ.get("LM_EVAL_UPSTREAM_TASKS", "").lower() not in ("0", "false", "no", "off")


def folder() -> Path:
    """It appears whole or not at all, and never changes afterwards."""
    return home().resolve() / "upstream" / VERSION


def holds(path: Path | None) -> bool:
    return path is not None and path.is_relative_to(folder())


def fetch() -> Path:
    if (target := folder()).is_dir():
        return target
    from filelock import FileLock

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f"{VERSION}.lock")):
            if not target.is_dir():  # another process may have had the lock
                notify("fetching_upstream_tasks", version=VERSION, folder=str(target))
                _unpack(target)
    except OSError as error:
        raise UsageError(
            f"Can't write upstream's tasks to {target}: {error.strerror}. Set LM_EVAL_HOME to a "
            "folder with room for 70 MB."
        ) from error
    except UsageError as error:
        raise UsageError(
            f"Upstream's tasks can't be fetched: {error} For a machine with no internet, run "
            "`lm-eval fetch` on one that has it, and copy or share LM_EVAL_HOME."
        ) from error
    return target


def expose_helpers() -> None:
    """Makes the folders importable as `lm_eval.tasks.*`: after the user's, and before ours."""
    package, root = import_module(TASKS_PACKAGE), str(fetch())
    if root not in package.__path__:
        package.__path__ = [*package.__path__[:-1], root, package.__path__[-1]]
        invalidate_caches()


def provide_module(name: str) -> None:
    """Call this before `name` is sought. A module that nobody else has is upstream's."""
    if not name.startswith(f"{TASKS_PACKAGE}.") or not is_enabled():
        return
    *roots, bundled = sys.modules[TASKS_PACKAGE].__path__
    relative = name.removeprefix(f"{TASKS_PACKAGE}.").replace(".", "/")
    # The one name that a bundled helper shares with upstream's.
    roots += [] if relative.endswith("/utils") else [bundled]
    if not any(Path(root, relative + end).exists() for root in roots for end in ("", ".py")):
        expose_helpers()


def _unpack(target: Path) -> None:
    from lm_eval.data.downloads import download_wheel

    wheel, partial = download_wheel(WHEEL, SHA256), target.with_name(f"{VERSION}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # a killed process left it
    with ZipFile(wheel) as archive:
        for name in archive.namelist():
            relative = name.removeprefix(_IN_WHEEL)
            if relative != name and "/" in relative:
                file = partial / relative
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(archive.read(name))
                file.chmod(0o444)  # results will name the release as its source
    partial.rename(target)
    if wheel.parent == home() / "downloads":  # and not the mirror
        wheel.unlink()
