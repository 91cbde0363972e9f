"""Files that appear whole or not at all, and a way to tell that a folder's files changed."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

# What a run, a trainer or a scheduler writes into a checkpoint's folder.
_BY_PRODUCTS = re.compile(
    r".*\.(log|out|err|(sqlite|db)(-wal|-shm|-journal)?)"
    r"|results_.*\.json|samples_.*\.jsonl|events\.out\..*"
)


def file_stamps(path: Path) -> list[list[str | int]]:
    """The name, size and time of a model's file, or of each one in its folder."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    stats = {f.name: f.stat() for f in files if f.is_file() and not _BY_PRODUCTS.fullmatch(f.name)}
    return [[name, stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()]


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
