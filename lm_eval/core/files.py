"""Our home folder, files that appear whole or not at all, and stamps that show a change."""

import hashlib
import os
import re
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


# What a run, a trainer or a scheduler writes into a checkpoint's folder.
_BY_PRODUCTS = re.compile(
    r".*\.(log|out|err|(sqlite|db)(-wal|-shm|-journal)?)"
    r"|results_.*\.json|samples_.*\.jsonl|events\.out\..*"
)
_CLOSING_SECONDS = 0.1  # from a file's last write to its renaming or its change of mode
_SAMPLES, _SAMPLE_BYTES = 256, 8192
_ABANDONED_SECONDS = 300


def is_by_product(file: Path) -> bool:
    return bool(_BY_PRODUCTS.fullmatch(file.name))


def file_stamps(path: Path) -> list[list[str | int]]:
    """The name and stamp of a model's file, or of each one in its folder."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    own = (file for file in files if file.is_file() and not is_by_product(file))
    return [[file.name, *file_stamp(file)] for file in own]


def file_stamp(file: Path) -> list[str | int]:
    """A file's size and time. If a tool set that time, a hash of part of its content too."""
    stat = file.stat()
    # `cp -p`, rsync and archives set the modification time, but nothing can set the other.
    if abs(stat.st_ctime - stat.st_mtime) < _CLOSING_SECONDS:
        return [stat.st_size, stat.st_mtime_ns]
    digest = hashlib.sha256()
    with suppress(PermissionError), file.open("rb") as content:  # then no model loads it either
        for offset in range(0, stat.st_size, max(stat.st_size // _SAMPLES, _SAMPLE_BYTES)):
            content.seek(offset)
            digest.update(content.read(_SAMPLE_BYTES))
    return [stat.st_size, stat.st_mtime_ns, digest.hexdigest()]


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
