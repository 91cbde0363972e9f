"""The tables that are text: CSV, TSV, JSON and JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.data.tables import cells
from lm_eval.data.tables.cells import Table, cell_too_long, check_size, row_of
from lm_eval.data.tables.headers import MOST_ROWS_ABOVE, folded, likeness_to_header, table_of

_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*(\r\n|\r|\n)', re.IGNORECASE)
_DELIMITERS = ",;\t|"
_SNIFFED, _LONGEST_HEADER = 100_000, 2000
_QUOTED = re.compile(r'(?<![^,;\t|\r\n])"[^"]*"')
_NOT_BLANK = re.compile(r"\S")


def decode(content: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and its encoding."""
    import chardet

    encoding = (
        encoding
        or chardet.detect(
            content,
            max_bytes=len(content),
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            prefer_superset=True,
        )["encoding"]
    )
    if encoding is None:
        raise UsageError("it doesn't look like text. If it is, give --encoding.")
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise UsageError(f"{encoding!r} is no text encoding. Try utf-8 or cp1252.") from error
    except UnicodeError as error:
        raise UsageError(f"it is not {encoding} ({error}). Give --encoding.") from error
    is_ascii = content.isascii() and len(text) == len(content)  # which any guess reads alike
    return text, "utf-8" if is_ascii else encoding.lower()


def read_delimited(text: str, delimiter: str | None, asking: Collection[str]) -> Table:
    declared = _SEP_LINE.match(text)
    if declared:
        text = text[declared.end() :]
    delimiter = {"tab": "\t", "\\t": "\t"}.get(delimiter or "", delimiter)
    delimiter = delimiter or (declared[1] if declared else _delimiter_of_header(text, asking))
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise UsageError(f"a delimiter is one character or `tab`, not {delimiter!r}.")
    # All are counted before any is built, so that too many are refused quickly.
    widest = 0
    for counted, (_, values) in enumerate(_delimited_rows(text, delimiter), 1):
        widest = max(widest, len(values))
        check_size(rows=counted, columns=widest)
    rows = [row_of(*row) for row in _delimited_rows(text, delimiter)]
    return table_of([row for row in rows if any(row.cells)], asking, {"delimiter": delimiter})


def _delimiter_of_header(text: str, asking: Collection[str]) -> str:
    """The rows are free text, and their commas would outvote the header's semicolons."""
    top = _QUOTED.sub(lambda cell: " ".join(cell[0].split()), text[:_SNIFFED])
    lines = [line[:_LONGEST_HEADER] for line in top.splitlines()[:MOST_ROWS_ABOVE]]
    likeness = {
        (line, mark): likeness_to_header(line.split(mark), asking)
        for line in filter(str.strip, lines)
        for mark in _DELIMITERS
    }
    header, _ = best = max(likeness, key=likeness.__getitem__, default=("", ","))
    # A header may hold a comma too: `question;answer;notes, if any`.
    marks = [m for m in _DELIMITERS if likeness.get((header, m)) == likeness.get(best)]
    try:
        return csv.Sniffer().sniff(header, "".join(marks)).delimiter
    except csv.Error:  # a single column
        return ","


def _delimited_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), cells.MAX_CELL_CHARACTERS))
    # Without `strict`, a stray quote would make one cell of the rows after it.
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = 0
    try:
        for number, values in enumerate(reader, 1):
            if any(values):
                yield number, values
    except csv.Error as error:
        if "field limit" in str(error):
            raise cell_too_long(f"row {number + 1}") from error
        raise UsageError(
            f"row {number + 1} can't be read ({error}). A cell that opens with a quote must close "
            "with one, and have those inside it doubled. If the cells aren't separated by "
            f"{delimiter!r}, give --delimiter."
        ) from error


def read_json(text: str, asking: Collection[str], *, may_be_wrapped: bool) -> Table:
    """An object a line, a list of objects, or, if it may be wrapped, an object that holds rows."""
    check_size(rows=text.count("\n{"))  # before the slow parsing
    try:
        values = list(json_values(text))
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise UsageError(f"it is not valid JSON at {where}: {error.msg}.") from error
    except ValueError as error:  # a number of thousands of digits
        raise UsageError(f"it is not valid JSON: {error}") from error
    only = values[0][1] if len(values) == 1 else None
    if may_be_wrapped and isinstance(only, dict):
        only = _rows_within(only, asking)
    if isinstance(only, list):
        values = list(enumerate(only, 1))
    elif len(dict(values)) < len(values):  # rows that share a line can't be known by it
        values = [(number, value) for number, (_, value) in enumerate(values, 1)]
    return table_of_records(values)


def json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Each with its line. Only a newline ends one, and never U+2028."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _rows_within(whole: dict[str, Any], asking: Collection[str]) -> list[Any] | None:
    """None if the object is itself a row."""
    if (rows := _rows_of_columns(whole, asking)) is not None:
        return rows
    parts = list(whole.values())
    lists = [p for p in parts if isinstance(p, list) and _are_all(dict, p[:1])]
    lists = [p for p in lists if not {"role", "from"} & p[0].keys()]
    if len(lists) == 1:
        return list(lists[0])
    if any(folded(key) in asking for key in whole):
        return None
    keyed = [p for p in parts if isinstance(p, dict) and _are_all(dict, list(p.values()))]
    if len(keyed) == 1:
        return _rows_within(keyed[0], asking)
    if not _are_all(dict, parts):
        return None
    return parts


def _rows_of_columns(whole: dict[str, Any], asking: Collection[str]) -> list[Any] | None:
    """As pandas saves a table: each column by row's id or as a list, or `columns` with `data`."""
    columns, names, rows = list(whole.values()), whole.get("columns", []), whole.get("data", [])
    asked = next((column for name, column in whole.items() if folded(name) in asking), None)
    if _are_all(dict, columns):
        ids = dict.fromkeys(key for column in columns for key in column)
        is_indexed = all(column.keys() == ids.keys() for column in columns)
        if is_indexed and (asked is not None or all(map(str.isdecimal, ids))):
            names, rows = list(whole), [[column[key] for column in columns] for key in ids]
    elif _are_all(list, columns) and _are_all(str, asked) and len({*map(len, columns)}) == 1:
        names, rows = list(whole), list(map(list, zip(*columns, strict=True)))
    if not (_are_all(str, names) and _are_all(list, rows) and {*map(len, rows)} == {len(names)}):
        return None
    return [dict(zip(names, row, strict=True)) for row in rows]


def _are_all(kind: type, items: Any) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(i, kind) for i in items)


def table_of_records(records: Iterable[tuple[int, Any]]) -> Table:
    """Keys that differ only in case or outer spaces are one column, unless a row has both."""
    header: dict[str, None] = {}
    spellings: dict[str, str] = {}
    named = []
    for number, record in records:
        if not isinstance(record, Mapping):
            raise UsageError(
                f'row {number} is {record!r:.40}, not an object like {{"question": …}}.'
            )
        values: dict[str, Any] = {}
        for key, value in record.items():
            usual = spellings.setdefault(key.strip().casefold(), key.strip())
            values[key if usual != key and (usual in record or usual in values) else usual] = value
        header.update(dict.fromkeys(values))
        named.append((number, values))
        check_size(rows=len(named), columns=len(header))
    rows = (row_of(number, list(map(values.get, header))) for number, values in named)
    if not header:
        raise UsageError("it is empty.")
    return Table(list(header), [row for row in rows if any(row.cells)], {})
