"""Where we keep downloads, journals and runs."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

_PRIVATE_FOLDERS = {"journal", "kernels", "runs", "run-index", "toxicity"}
_FOLDERS = {*_PRIVATE_FOLDERS, "downloads", "index", "locks", "nltk"}


def home() -> Path:
    """Only its user can read what we keep there."""
    path = Path(os.environ.get("LM_EVAL_HOME") or user_cache_path("lm_eval")).expanduser()
    _make_private(path.absolute())
    return path


@cache
def _make_private(path: Path) -> None:
    with suppress(OSError):  # whatever writes there next says what is wrong
        path.mkdir(0o700, parents=True, exist_ok=True)
        # A folder that holds other things too, such as /tmp, is not ours to close.
        is_ours = {entry.name for entry in path.iterdir()} <= _FOLDERS
        for folder in [path] if is_ours else [path / name for name in _PRIVATE_FOLDERS]:
            folder.mkdir(exist_ok=True)
            folder.chmod(0o700)
