"""Votes from files of either kind: our own, or a table that was collected elsewhere."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from lm_eval.arena.votes import Vote, Winner, is_votes_file, read_votes_file, standing, words_in
from lm_eval.core.errors import UsageError
from lm_eval.core.format import some_of
from lm_eval.data.tables.files import blaming, read_table
from lm_eval.data.tables.headers import folded

log = logging.getLogger(__name__)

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


def read_votes(paths: Sequence[Path], **form: str | None) -> list[Vote]:
    """`form` is a table's `sheet`, `encoding` and `delimiter`, where they are given."""
    votes: list[Vote] = []
    typed: list[Vote] = []
    for path in {path.resolve(): path for path in paths}.values():
        with blaming(path):
            is_ours = path.is_file() and is_votes_file(path)
        if is_ours:
            votes += read_votes_file(path)
        else:
            typed += _read_table(path, form)
    return standing([*votes, *_in_one_spelling(typed, votes)])


def _in_one_spelling(typed: Sequence[Vote], ours: Sequence[Vote]) -> list[Vote]:
    """Names that differ only in case are one model's, unless they were set against each other."""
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
        log.info("Reading %r as %r.", name, names[name])
    return [v.model_copy(update={"left": names[v.left], "right": names[v.right]}) for v in typed]


def _read_table(path: Path, form: Mapping[str, str | None]) -> list[Vote]:
    table = read_table(path, asked_in=["winner"], **form)
    # Of two columns with one name the second is `name (2)`, which folds to the same.
    names = [folded(column) for column in table.header]
    with blaming(path):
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
    """An accent has two spellings, which look alike and must not make two models."""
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
