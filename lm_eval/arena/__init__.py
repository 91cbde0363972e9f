"""Blind votes between models: the votes file, tables of votes from elsewhere, and who voted."""

import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.files import home
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import Notice, notice, notify
from lm_eval.data.table_files import errors_about, read_table
from lm_eval.data.tables import folded
from lm_eval.results.write import sha256

FORMAT_VERSION = 1
_LINE_START = b'{"format_version": '
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")

Winner = Literal["left", "right", "tie", "both_bad"]

_SIDES = (("left", "right"), ("modela", "modelb"))
_COLUMN_NAMES = ("left", "right", "model_a", "model_b")
_WINNERS: Mapping[str, Winner] = {
    "left": "left",
    "modela": "left",
    "right": "right",
    "modelb": "right",
    "tie": "tie",
    "draw": "tie",
    "bothbad": "both_bad",
    "tiebothbad": "both_bad",
}
_LETTERS: Mapping[str, Winner] = {"a": "left", "b": "right"}


class Vote(BaseModel):
    """A choice between two replies. One from elsewhere may have only the first three fields."""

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
        """The left model's score."""
        return {"left": 1.0, "right": 0.0}.get(self.winner, 0.5)

    @property
    def preferred(self) -> str | None:
        return {"left": self.left, "right": self.right}.get(self.winner)


class VotesFile:
    """A line of JSON for each vote. It is only added to, so a crash can't lose an earlier vote."""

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


def read_votes(paths: Sequence[Path], **form: str | None) -> list[Vote]:
    """Reads votes files and tables. `form` is a table's `sheet`, `encoding` and `delimiter`."""
    votes: list[Vote] = []
    typed: list[Vote] = []
    for path in {path.resolve(): path for path in paths}.values():
        with errors_about(path):
            is_ours = path.is_file() and _is_votes_file(path)
        if is_ours:
            votes += read_votes_file(path)
        else:
            typed += _read_table(path, form)
    return _latest([*votes, *_in_one_spelling(typed, votes)])


def read_votes_file(path: Path) -> list[Vote]:
    votes = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if line.strip() and (vote := _read_line(line, f"{path}:{number}")):
            votes.append(vote)
    return _latest(votes)


def words_in(text: str) -> int:
    return len(_WORD.findall(text))


def voter_of(vote: Vote) -> str:
    if vote.by == "model":
        return f"the model {vote.judge}" + (f" on {vote.criterion!r}" if vote.criterion else "")
    return "people" if vote.by == "person" else "unstated voters"


def votes_by(votes: Sequence[Vote], voter: str) -> list[Vote]:
    """`voter` is `people`, `models` or one judge's name."""
    kind = {"people": "person", "models": "model"}.get(voter)
    chosen = [vote for vote in votes if (vote.by == kind if kind else vote.judge == voter)]
    if not chosen and votes:
        present = some_of(list(dict.fromkeys(map(voter_of, votes))))
        raise UsageError(f"No vote is by {voter!r}. They are by {present}.")
    return chosen


def mixture_warnings(votes: Sequence[Vote]) -> Iterator[Notice]:
    if len(set(map(voter_of, votes))) > 1:
        yield notice("voters_pooled")
    runs = defaultdict(set)
    for vote in votes:
        runs[vote.left, vote.task].add(vote.left_run)
        runs[vote.right, vote.task].add(vote.right_run)
    if reused := sorted({name for (name, _), files in runs.items() if len(files - {None}) > 1}):
        yield notice("runs_share_a_name", models=some_of(reused))


def judge_notices(votes: Sequence[Vote]) -> Iterator[Notice]:
    """How consistent each model's votes are, with themselves and with people's."""
    people = defaultdict(list)
    for vote in votes:
        if vote.by == "person" and vote.pair:
            people[vote.pair].append(vote.preferred)
    for judge in Counter(voter_of(vote) for vote in votes if vote.by == "model"):
        own = [vote for vote in votes if voter_of(vote) == judge]
        subject = f"T{judge[1:]}"
        if orders := [vote.orders for vote in own if vote.orders]:
            changed = sum(first != second for first, second in orders)
            pairs = count(len(orders), "pair")
            yield notice("verdict_follows_order", judge=subject, changed=changed, pairs=pairs)
        if same := [vote.preferred == choice for vote in own for choice in people[vote.pair or ""]]:
            total = count(len(same), "vote")
            yield notice("judge_agrees_with_people", judge=subject, same=sum(same), votes=total)


def _is_votes_file(path: Path) -> bool:
    with path.open("rb") as file:
        first = file.readline(65_536).strip()
    return b'"format_version"' in first or (path.suffix == ".jsonl" and not first)


def _latest(votes: Sequence[Vote]) -> list[Vote]:
    """The votes without those that were changed later, or that were read twice."""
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
            notify("vote_cut_short", place=place)
            return None
        raise UsageError(f"{place} is not a vote from `lm-eval arena`.") from error


def _in_one_spelling(typed: Sequence[Vote], ours: Sequence[Vote]) -> list[Vote]:
    """The votes with names that differ only in case made one, unless they were opponents."""
    uses = Counter(name for vote in typed for name in (vote.left, vote.right))
    exact = {name for vote in ours for name in (vote.left, vote.right)}
    for vote in typed:
        if vote.left != vote.right and vote.left.casefold() == vote.right.casefold():
            exact |= {vote.left, vote.right}
    usual = {
        name.casefold(): name for name in [*sorted(uses, key=uses.__getitem__), *sorted(exact)]
    }
    names = {name: name if name in exact else usual[name.casefold()] for name in uses}
    for name in (name for name in names if names[name] != name):
        notify("model_name_respelt", written=name, read=names[name])
    return [v.model_copy(update={"left": names[v.left], "right": names[v.right]}) for v in typed]


def _read_table(path: Path, form: Mapping[str, str | None]) -> list[Vote]:
    table = read_table(path, asked_in=["winner"], **form)
    # Of two columns with one name the second is `name (2)`, which folds to the same.
    names = [folded(column) for column in table.header]
    with errors_about(path):
        # As a table it would lose who voted, and count a vote that was changed twice.
        if {"formatversion", "by"} <= set(names):
            raise UsageError("it is a votes file saved in another form. Give the original .jsonl.")
        sides = next((pair for pair in _SIDES if {*pair, "winner"} <= set(names)), None)
        if sides is None:
            raise UsageError(
                "expected the columns left, right and winner, or model_a, model_b and winner. "
                f"It has {some_of(table.header)}."
            )
        if twice := [name for name in (*sides, "winner") if names.count(name) > 1]:
            raise UsageError(f"two columns are named {twice[0]}. Rename or delete one.")
        rows = {
            row.number: dict(zip(names, map(_one_line, row.cells), strict=True))
            for row in table.rows
        }
        models = {row[side] for row in rows.values() for side in sides}
        # Where a model is named A, the letter can't also stand for a side.
        has_letters = any(model.casefold() in _LETTERS for model in models)
        words = _WINNERS if has_letters else {**_WINNERS, **_LETTERS}
        return [_vote(row, number, sides, words, models) for number, row in rows.items()]


def _one_line(cell: Any) -> str:
    """A cell as one line, with each accent in one spelling, so as not to make two models."""
    return unicodedata.normalize("NFC", " ".join(str(cell).split()))


def _vote(
    row: Mapping[str, str],
    number: int,
    sides: tuple[str, str],
    words: Mapping[str, Winner],
    models: Collection[str],
) -> Vote:
    left, right, written = (row[column] for column in (*sides, "winner"))
    if not left or not right:
        raise UsageError(f"row {number} does not name two models.")
    named: Mapping[str, Winner] = {left: "left", right: "right"}
    by_word = words.get(re.sub(r"[\W_]", "", written.casefold()))
    alike = [side for name, side in named.items() if name.casefold() == written.casefold()]
    winner = named.get(written) if written in models else by_word
    if winner is None and len(alike) == 1:
        [winner] = alike
    if written in _COLUMN_NAMES and winner != by_word and left != right:
        raise UsageError(
            f"row {number}: the winner {written!r} could be a side or a model. Rename that model."
        )
    if winner is None:
        raise UsageError(
            f"row {number}: the winner is {written!r:.60}. Expected left, right, model_a, model_b, "
            "tie, or the name of one of its two models."
        )
    return Vote(
        left=left,
        right=right,
        winner=winner,
        doc_hash=row.get("questionid") or None,
        left_words=_words(row, number, "left", "responsea"),
        right_words=_words(row, number, "right", "responseb"),
    )


def _words(row: Mapping[str, str], number: int, side: str, reply: str) -> int | None:
    if not (written := row.get(f"{side}words")):
        return words_in(row[reply]) if reply in row else None
    if not (whole := re.fullmatch(r"([0-9]{1,9})([.,]0{1,2})?", written)):
        raise UsageError(f"row {number}: {side}_words is {written!r:.60}, not a plain count.")
    return int(whole[1])
