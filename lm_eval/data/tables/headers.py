"""The usual names of columns, and the row of a sheet that holds them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.data.tables.cells import Row, Table

# For each role: the names that surely mean it, and those that do if no better one is there.
USUAL_NAMES: Mapping[str, tuple[str, str]] = {
    "messages": ("messages conversation conversations", ""),
    "question": (
        "question questions query queries prompt prompts instruction questiontext userquery "
        "userquestion usermessage userinput userprompt",
        "input inputs problem q text",
    ),
    "answer": (
        "answer answers reference references expected gold groundtruth groundtruths ideal "
        "referenceanswer expectedanswer correctanswer goldanswer idealanswer answerkey "
        "expectedoutput expectedresponse",
        "target solution correct output completion label a lastreply",
    ),
    "response": (
        "response responses modelresponse modeloutput modelanswer actualoutput prediction",
        "reply output completion actual lastreply",
    ),
    "context": ("context contexts passage retrievedcontexts", "input document"),
    "choices": ("choices options", ""),
    "system": ("systemprompt systemmessage systeminstruction systeminstructions", "system"),
}
ASKING_NAMES = frozenset(" ".join((*USUAL_NAMES["messages"], *USUAL_NAMES["question"])).split())
_SURE_NAMES, _UNSURE_NAMES = (
    frozenset(" ".join(names).split()) for names in zip(*USUAL_NAMES.values(), strict=True)
)
_LONGEST_NAME = 1000
MOST_ROWS_ABOVE = 50


def folded(header: str) -> str:
    """`Expected answer (EN)` and `expected_answer` are one name."""
    text = unicodedata.normalize("NFKC", header).casefold()
    return re.sub(r"(?<=.)\([^()]*\)\s*$|[\W_]", "", text) or text


def width(row: Row) -> int:
    return sum(map(bool, row.cells))


def likeness_to_header(cells: Iterable[str], asking: Collection[str]) -> int:
    """1 with the question's name, which a title may be too, and 2 with a further sure name."""
    names = {folded(cell) for cell in cells if len(cell) <= _LONGEST_NAME}
    if not names.intersection(asking):
        return 0
    return 1 + (len(names & {*_SURE_NAMES, *asking} - _UNSURE_NAMES) > 1)


def find_header(rows: Sequence[Row], asking: Collection[str]) -> int | None:
    wide, top = _wide_rows(rows), range(min(len(rows), MOST_ROWS_ABOVE))
    likeness = {i: likeness_to_header(rows[i].cells, asking) for i in top}
    # Notes beside a table have no header, so two sure names make one however narrow it is.
    likeness = {i: own for i, own in likeness.items() if own > 1 or i in wide}
    best = max(likeness, key=likeness.__getitem__)
    return best if likeness[best] else None


def _wide_rows(rows: Sequence[Row]) -> list[int]:
    """Those near the top that are no mere title."""
    widths = list(map(width, rows[:MOST_ROWS_ABOVE]))
    return [i for i, own in enumerate(widths) if 2 * own > max(widths)]


def table_of(rows: Sequence[Row], asking: Collection[str], facts: Mapping[str, Any]) -> Table:
    """From the rows of a sheet that aren't blank. What is above the header is dropped."""
    if not rows:
        raise UsageError("it is empty.")
    found = find_header(rows, asking)
    header, *body = rows[_wide_rows(rows)[0] if found is None else found :]
    size = len(header.cells)
    if long := next((row for row in body if any(row.cells[size:])), None):
        raise UsageError(
            f"row {long.number} has more cells than the {size} of the header, row {header.number}. "
            f"Put quotes around a cell that holds {facts.get('delimiter')!r}, or give --delimiter."
        )
    padded = [Row(row.number, [*row.cells, *[""] * (size - len(row.cells))]) for row in body]
    used = [i for i in range(size) if header.cells[i] or any(row.cells[i] for row in padded)]
    return Table(
        distinct(" ".join(header.cells[i].split()) or f"column {i + 1}" for i in used),
        [Row(row.number, [row.cells[i] for i in used]) for row in padded],
        {**facts, "header_row": header.number},
    )


def distinct(names: Iterable[str]) -> list[str]:
    """A second `note` becomes `note (2)`."""
    times: dict[str, int] = {}
    for name in names:
        unique = name
        while unique in times:
            times[name] += 1
            unique = f"{name} ({times[name]})"
        times[unique] = 1
    return list(times)
