"""Our home folder, files with no name, and files that appear whole or not at all."""

import os
import tempfile
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from lm_eval.core.errors import EvalError

_PRIVATE_FOLDERS = {"budgets", "journal", "kernels", "runs", "run-index", "toxicity"}
_FOLDERS = {*_PRIVATE_FOLDERS, "downloads", "index", "locks", "nltk", "upstream", "swe_bench"}
_ABANDONED_SECONDS = 300


def home() -> Path:
    """The folder for our caches and runs, which only its user can read."""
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


class ScratchFile:
    """Holds blocks of bytes in a file that has no name, and so can't outlive the process."""

    def __init__(self, folder: Path | str, remedy: str) -> None:
        self._folder, self._remedy = folder, remedy
        self._file: BinaryIO | None = None

    def open(self) -> BinaryIO:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, _close, self._file)
        return self._file

    def append(self, block: bytes) -> tuple[int, int]:
        """Gives the block's offset and length."""
        try:
            file = self.open()
            offset = file.seek(0, os.SEEK_END)
            file.write(block)
            file.flush()
        except OSError as error:
            cause = f"Can't write to {self._folder}: {error.strerror}. {self._remedy}."
            raise EvalError(cause) from error
        return offset, len(block)

    def read(self, span: tuple[int, int]) -> bytes:
        file = self.open()
        file.seek(span[0])
        return file.read(span[1])


def _close(file: BinaryIO) -> None:
    with suppress(OSError):  # a full disk fails again on what is left in the buffer
        file.close()


def remove_abandoned_partials(folder: Path) -> None:
    """Removes the files that killed runs left in `write_atomically`. A live one keeps changing."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
