"""The folder of unfinished runs' journals, in which each live run holds a lock on its own."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from lm_eval.core.errors import EvalError
from lm_eval.core.files import home
from lm_eval.runner.journal import describe

_PATIENCE_SECONDS = 0.3  # `ls runs` holds each lock for a moment


@dataclass
class Claim:
    path: Path
    is_newest_attempt: bool = False  # set it to delete the command's other abandoned journals


class Abandoned(NamedTuple):
    path: Path
    changed: float
    label: str
    replies: int
    size: int


def journal_folder() -> Path:
    return home() / "journal"


def new_path(stem: str, suffix: str) -> Path:
    return journal_folder() / f"{stem}-{uuid.uuid4().hex[:8]}{suffix}"


@contextmanager
def claim(stem: str, suffix: str, *, fresh: bool) -> Iterator[Claim]:
    """A command's newest journal that no live run holds, or else a new one.

    Without a suffix it is a folder, such as that of the journals of a list of models.
    """
    with ExitStack() as stack:
        try:
            journal_folder().mkdir(parents=True, exist_ok=True)
            earlier = [] if fresh else sorted(journals(stem), key=_changed, reverse=True)
            for path in [*earlier, new_path(stem, suffix)]:
                with suppress(Timeout):
                    stack.enter_context(_locked(path, _PATIENCE_SECONDS))
                    break
        except OSError as error:
            raise EvalError(
                f"Can't keep replies in {journal_folder()}: {error}. Set LM_EVAL_HOME to a folder "
                "on a local disk."
            ) from error
        claimed = Claim(path)
        try:
            yield claimed
        finally:
            if claimed.is_newest_attempt:
                for other in _unheld(set(journals(stem)) - {path}):
                    delete(other)


def abandoned_journals() -> Iterator[Abandoned]:
    """Oldest first. Each is locked until the next is asked for, so it can be deleted safely."""
    for path in _unheld(sorted(journals(""), key=_changed)):
        changed, size = _changed(path), sum(file.stat().st_size for file in _files(path))
        parts = [describe(file) for file in _files(path) if file.suffix == ".sqlite"]
        label = "a list of models" if path.is_dir() else parts[0][0]
        yield Abandoned(path, changed, label, sum(replies for _, replies in parts), size)


def delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    for file in _files(path):
        file.unlink()


def journals(stem: str) -> list[Path]:
    return [path for path in journal_folder().glob(f"{stem}*") if path.suffix in ("", ".sqlite")]


def _files(path: Path) -> list[Path]:
    """With those that SQLite keeps beside it."""
    if path.is_dir():
        return list(path.iterdir())
    return [file for file in path.parent.glob(f"{path.name}*") if file.suffix != ".lock"]


def _changed(path: Path) -> float:
    try:
        return max((file.stat().st_mtime for file in _files(path)), default=0)
    except FileNotFoundError:  # a live run has just finished
        return 0


def _unheld(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        with suppress(Timeout), _locked(path, 0):
            if path.exists():
                yield path


@contextmanager
def _locked(path: Path, patience: float) -> Iterator[None]:
    lock = FileLock(path.with_suffix(".lock"), patience)
    try:
        with lock:
            yield
    finally:
        if not path.exists():
            Path(lock.lock_file).unlink(missing_ok=True)
