"""The votes file: a line of JSON for each vote, on disk before it is acknowledged."""

import json
import logging
import os
import re
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.files import home
from lm_eval.results.encoding import sha256

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_LINE_START = b'{"format_version": '
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")

Winner = Literal["left", "right", "tie", "both_bad"]


class Vote(BaseModel):
    """Only the first three are known of a vote that was collected elsewhere."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    left: str
    right: str
    winner: Winner
    by: Literal["person", "model"] | None = None
    judge: str | None = None  # the model that voted
    criterion: str | None = None  # what it was asked, if not the default
    orders: tuple[Winner, Winner] | None = None  # its choice as shown, then with the sides swapped
    task: str | None = None
    doc_id: int | None = None
    doc_hash: str | None = None
    pair: str | None = None  # the same for every vote on these two replies, on either side
    left_words: NonNegativeInt | None = None
    right_words: NonNegativeInt | None = None
    left_run: str | None = None  # the name of its results file
    right_run: str | None = None
    id: str | None = None  # a later line with the same id replaces this one

    @property
    def score(self) -> float:
        """The left model's."""
        return {"left": 1.0, "right": 0.0}.get(self.winner, 0.5)

    @property
    def preferred(self) -> str | None:
        return {"left": self.left, "right": self.right}.get(self.winner)


def words_in(text: str) -> int:
    return len(_WORD.findall(text))


def is_votes_file(path: Path) -> bool:
    with path.open("rb") as file:
        first = file.readline(65_536).strip()
    return b'"format_version"' in first or (path.suffix == ".jsonl" and not first)


def read_votes_file(path: Path) -> list[Vote]:
    votes = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if line.strip() and (vote := _read_line(line, f"{path}:{number}")):
            votes.append(vote)
    return standing(votes)


def standing(votes: Sequence[Vote]) -> list[Vote]:
    """Without those that were changed later, or that were read twice."""
    return list({vote.id or position: vote for position, vote in enumerate(votes)}.values())


def _read_line(line: bytes, place: str) -> Vote | None:
    try:
        stored = json.loads(line)
        if stored["format_version"] != FORMAT_VERSION:
            raise UsageError(f"{place} was written by a later release. Upgrade to read it.")
        return Vote.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{place}: {problem['loc'][0]}: {problem['msg']}.") from error
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        if isinstance(error, ValueError) and _LINE_START.startswith(line[: len(_LINE_START)]):
            log.warning("%s was cut short as it was written, and is left out.", place)
            return None
        raise UsageError(f"{place} is not a vote from `lm-eval arena`.") from error


class VotesFile:
    """Only ever added to, so nothing that happens to a writer can cost an earlier vote."""

    def __init__(self, path: Path, *, create: bool = True) -> None:
        self.path = path = path.expanduser()
        if path.suffix != ".jsonl":
            raise UsageError(f"Votes are kept as JSON Lines: name the file {path.stem}.jsonl.")
        try:
            if create:  # now, so that nobody votes before finding that it can't be written
                path.parent.mkdir(parents=True, exist_ok=True)
                path.open("ab").close()
            self.earlier = read_votes_file(path) if path.exists() else []
        except OSError as error:
            raise UsageError(f"Can't keep votes in {path}: {error.strerror}.") from error
        self._lock = FileLock(home() / "locks" / f"votes-{sha256(str(path.resolve()))}")

    def add(self, *votes: Vote) -> None:
        date = datetime.now(timezone.utc).isoformat(timespec="seconds")
        stored = (
            {"format_version": FORMAT_VERSION, **vote.model_dump(exclude_none=True), "date": date}
            for vote in votes
        )
        lines = "".join(json.dumps(vote) + "\n" for vote in stored).encode()
        try:
            with self._lock, self.path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                file.write(lines if file.read(1) in (b"", b"\n") else b"\n" + lines)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise EvalError(f"Can't write to {self.path}: {error.strerror}.") from error
