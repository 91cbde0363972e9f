"""A table as it was read, the text of its cells, and the limits on both."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

from lm_eval.core.errors import UsageError

MAX_FILE_BYTES = 250_000_000
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_ROWS = 2_000_000
MAX_CELLS = 20_000_000
MAX_CELL_CHARACTERS = 10_000_000


class Row(NamedTuple):
    number: int  # from 1, as a spreadsheet or an editor shows it
    cells: Sequence[Any]  # text, or lists and mappings of text


@dataclass(frozen=True, slots=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Row]  # each as long as the header
    facts: Mapping[str, Any]  # how it was read, for the record

    def column(self, *names: str) -> list[Any]:
        """Of several columns, each row's first cell that isn't blank."""
        places = list(map(self.header.index, names))
        return [first_filled(row.cells[i] for i in places) for row in self.rows]


def first_filled(cells: Iterable[Any]) -> Any:
    return next(filter(None, cells), "")


def check_size(*, rows: int = 0, columns: int = 0, unpacked: int = 0) -> None:
    if rows > MAX_ROWS:
        raise UsageError(f"it has more than {MAX_ROWS:,} rows, the limit. Split it.")
    if (cells := rows * columns) > MAX_CELLS:
        raise UsageError(
            f"it spans {cells:,} cells, and the limit is {MAX_CELLS:,}. Split it, or delete "
            "what lies far outside the table."
        )
    if unpacked > MAX_UNPACKED_BYTES:
        raise UsageError(
            f"it unpacks to {unpacked:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}. Split it."
        )


def cell_too_long(where: str) -> UsageError:
    return UsageError(f"{where} has a cell of over {MAX_CELL_CHARACTERS:,} characters, the limit.")


def row_of(number: int, values: Sequence[Any]) -> Row:
    cells = list(map(as_text, values))
    if any(len(str(cell)) > MAX_CELL_CHARACTERS for cell in cells):
        raise cell_too_long(f"row {number}")
    return Row(number, cells)


def as_text(value: Any) -> Any:
    """As it would be typed. What is inside a list or mapping keeps its spaces."""
    if isinstance(value, str):
        return value.replace("\r\n", "\n").replace("\r", "\n").strip()
    return _nested(value)


def _nested(value: Any) -> Any:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return _number(value)
        case datetime() if value.time() == time() and value.tzinfo is None:
            return str(value.date())
        case bytes():
            return value.decode(errors="backslashreplace")
        case list() | tuple():
            return list(map(_nested, value))
        case dict():
            return {str(key): _nested(item) for key, item in value.items()}
    return str(value)


def _number(value: float) -> str:
    if math.isnan(value):  # how pandas saves a blank
        return ""
    if value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    # A spreadsheet shows 15 digits, so 0.1 + 0.2 is 0.3.
    digits = f"{value:.15g}"
    return f"{Decimal(digits):f}" if 1e-15 < abs(value) < 1e21 else digits
