"""A row's choices, and which of them its answer names."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from string import ascii_uppercase
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.data.conversations import read_list
from lm_eval.data.tables.cells import as_text

# From an answer and its choices to the position that it names.
Reading = Callable[[str, Sequence[str]], int | None]

_ROWS_TRIED = 1000
_LETTER = re.compile(r"(?:(?:option|choice)[ _]?)?\(?([a-z])[.)]?", re.IGNORECASE | re.ASCII)


def read_choices(value: Any) -> list[str]:
    """A list, or text with a line break or `|` between the choices."""
    listed = read_list(value)
    if listed is None and isinstance(value, str):
        listed = value.split("\n" if "\n" in value else "|")
    choices = list(map(as_text, listed or ()))
    while choices and not choices[-1]:
        choices.pop()
    if not 2 <= len(choices) <= len(ascii_uppercase):
        raise UsageError("it needs 2 to 26 choices, as a list or with | between them")
    if not all(choice and isinstance(choice, str) for choice in choices):
        raise UsageError("one of its choices is blank or not text")
    return choices


def _as_choice_text(answer: str, choices: Sequence[str]) -> int | None:
    for same in (str, str.casefold):
        if same(answer) in (texts := list(map(same, choices))):
            return texts.index(same(answer))
    return None


def _as_letter(answer: str, choices: Sequence[str]) -> int | None:
    letter = _LETTER.fullmatch(answer)
    return _within(ascii_uppercase.index(letter[1].upper()), choices) if letter else None


def _as_number(first: int, answer: str, choices: Sequence[str]) -> int | None:
    return _within(int(answer) - first, choices) if re.fullmatch(r"\d\d?", answer) else None


def _within(position: int, choices: Sequence[str]) -> int | None:
    return position if 0 <= position < len(choices) else None


LETTERS = "letters"
_READINGS: dict[str, Reading] = {
    "the choices' text": _as_choice_text,
    LETTERS: _as_letter,
    "positions from 0": partial(_as_number, 0),
    "positions from 1": partial(_as_number, 1),
}


def fitting_readings(answers: Sequence[Any], cells: Sequence[Any]) -> list[str]:
    """Those under which nearly every answer names one of the choices that its cell may hold."""
    rows = [(str(answer), cell) for answer, cell in zip(answers, cells, strict=True) if answer]
    rows = rows[:: len(rows) // _ROWS_TRIED + 1]
    fits = Counter[str]()
    for answer, cell in rows:
        with suppress(UsageError):
            choices = read_choices(read_list(cell))  # any prose has line breaks
            fits.update(
                name for name, read in _READINGS.items() if read(answer, choices) is not None
            )
    return [name for name in fits if fits[name] >= 0.9 * len(rows)]


def right_letters(rows: Sequence[tuple[str, Sequence[str]]]) -> tuple[list[str | None], str]:
    """Each (answer, choices) pair's letter, under the one reading that fits most, and its name."""
    read = {name: [reading(*row) for row in rows] for name, reading in _READINGS.items()}
    misfits = {name: positions.count(None) for name, positions in read.items()}
    best, *rivals = (name for name in read if misfits[name] == min(misfits.values()))
    # One slip, such as a 4 among positions from 0, must not shift every answer.
    if best.startswith("positions") and misfits[best]:
        rivals = [name for name in read if name.startswith("positions")]
    if rival := next((name for name in rivals if read[name] != read[best]), None):
        raise UsageError(
            f"its answers could be {best} or {rival}. Write each as a letter in brackets: (B)."
        )
    return [None if i is None else ascii_uppercase[i] for i in read[best]], best
