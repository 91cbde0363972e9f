"""Reads a table from CSV, TSV, JSON, JSON Lines, XLSX or Parquet."""

import csv
import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError
from zipfile import ZipFile

from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.data import tables
from lm_eval.data.tables import (
    ASKING_NAMES,
    MOST_ROWS_ABOVE,
    DataTable,
    TableRow,
    as_text,
    cell_too_long,
    check_size,
    find_header,
    folded,
    likeness_to_header,
    row_of,
    table_of,
)

_FORMATS = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".parquet": "parquet",
}

# Text files
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*(\r\n|\r|\n)', re.IGNORECASE)
_DELIMITERS = ",;\t|"
_SNIFFED, _LONGEST_HEADER = 100_000, 2000
_QUOTED = re.compile(r'(?<![^,;\t|\r\n])"[^"]*"')
_NOT_BLANK = re.compile(r"\S")

# Workbooks
_BUILT_IN = {"9": "0%", "10": "0.00%"}
_PERCENT_OR_ZEROS = re.compile(r"[#,0.]+ ?%|00+")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,10})"[^<>]*(?<!/)>')
_STYLE = re.compile(rb'\ss="(\d+)"')
_PARTS = ("xl/styles.xml", "xl/workbook.xml", "xl/_rels/workbook.xml.rels")
_LAST_ROWS_BYTES = 1_000_000
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, ParseError, KeyError)


def read_table(
    path: Path,
    *,
    asked_in: Collection[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
) -> DataTable:
    """`asked_in` names the question's column, if a usual name doesn't, so as to find the header."""
    asking = set(map(folded, asked_in)) or ASKING_NAMES
    with errors_about(path):
        content, kind = _content(path), _FORMATS[path.suffix.lower()]
        facts = {"name": path.name, "sha256": hashlib.sha256(content).hexdigest()}
        if sheet is not None and kind != "xlsx":
            raise UsageError("only a workbook has sheets, so leave out --sheet.")
        if kind == "xlsx":
            table = _read_workbook(content, sheet, asking)
        elif kind == "parquet":
            table = _read_parquet(content)
        else:
            text, facts["encoding"] = decode(content, encoding)
            if kind in ("json", "jsonl"):
                table = _read_json(text, asking, may_be_wrapped=kind == "json")
            else:
                table = _read_delimited(text, delimiter, asking)
    return replace(table, facts={**facts, "bytes": len(content), "format": kind, **table.facts})


@contextmanager
def errors_about(path: Path) -> Iterator[None]:
    """Put the file's name before any error that is raised inside."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    except RecursionError as error:
        raise UsageError(f"{path}: its values are nested too deeply.") from error
    except OSError as error:
        raise UsageError(f"{path}: it can't be read: {error.strerror}.") from error


def decode(content: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the text and the name of its encoding."""
    import chardet

    if not encoding:
        era, size = chardet.EncodingEra.MODERN_WEB, len(content)
        guess = chardet.detect(content, max_bytes=size, encoding_era=era, prefer_superset=True)
        encoding = guess["encoding"]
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


def _content(path: Path) -> bytes:
    if not path.exists():
        beside = (file.name for file in path.parent.glob("*") if file.suffix.lower() in _FORMATS)
        raise UsageError(f"there is no such file.{did_you_mean(path.name, beside, most=1)}")
    if not path.is_file() or path.suffix.lower() not in _FORMATS:
        raise UsageError("expected a .csv, .tsv, .xlsx, .jsonl, .json or .parquet file.")
    if (size := path.stat().st_size) > tables.MAX_FILE_BYTES:
        raise UsageError(
            f"it has {size:,} bytes, and the limit is {tables.MAX_FILE_BYTES:,}. Split it."
        )
    if not size:
        raise UsageError("it is empty.")
    return path.read_bytes()


# CSV and TSV


def _read_delimited(text: str, delimiter: str | None, asking: Collection[str]) -> DataTable:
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
    """Look at the header only, since the rows' text may have more commas than delimiters."""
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
    csv.field_size_limit(max(csv.field_size_limit(), tables.MAX_CELL_CHARACTERS))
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


# JSON and Parquet


def json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value with its line number. U+2028 doesn't end a line."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _read_json(text: str, asking: Collection[str], *, may_be_wrapped: bool) -> DataTable:
    """Read an object a line, a list of objects or, if `may_be_wrapped`, an object of rows."""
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
    return _table_of_records(values)


def _rows_within(whole: dict[str, Any], asking: Collection[str]) -> list[Any] | None:
    """Return the rows that an object holds, or None if it is itself a row."""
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
    """Read pandas' forms: each column as a list or keyed by row, or `columns` with `data`."""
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


def _read_parquet(content: bytes) -> DataTable:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        about = file.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        unpacked = sum(group.total_byte_size for group in groups)
        check_size(rows=about.num_rows, columns=about.num_columns, unpacked=unpacked)
        columns = file.read()
        # 0.1 in single precision would otherwise read as 0.100000001490116.
        for i, field in enumerate(columns.schema):
            if field.type == pyarrow.float32():
                shortest = columns.column(i).cast("string").cast("float64")
                columns = columns.set_column(i, field.name, shortest)
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"it is not a readable Parquet file ({error}).") from error
    return _table_of_records(enumerate(columns.to_pylist(), 1))


def _table_of_records(records: Iterable[tuple[int, Any]]) -> DataTable:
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
    nested = {(n, k): v for n, own in named for k, v in own.items() if isinstance(v, dict | list)}
    return DataTable(list(header), [row for row in rows if any(row.cells)], {}, nested)


# Workbooks, whose size is checked before they are unpacked


def _read_workbook(content: bytes, sheet: str | None, asking: Collection[str]) -> DataTable:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        _check_workbook_size(archive)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if sheet is not None:
            names = [_sheet_named(sheet, book.sheet_names)]
        sheets = {
            name: _sheet_rows(
                book.get_sheet_by_name(name, load_merged_cells=True),
                _number_formats(archive, name),
                asking,
            )
            for name in names
        }
    except (CalamineError, *_DAMAGED) as error:
        raise UsageError(
            f"it is not a readable workbook ({error}). Save it again as .xlsx, with no password."
        ) from error
    filled = [name for name, rows in sheets.items() if rows]
    likely = [name for name in filled if find_header(sheets[name], asking) is not None] or filled
    if not likely:
        raise UsageError("it is empty.")
    if len(likely) > 1:
        raise UsageError(
            f"the questions could be on {' or '.join(map(repr, likely))}. Choose with --sheet."
        )
    return table_of(sheets[likely[0]], asking, {"sheet": likely[0]})


def _sheet_named(wanted: str, names: list[str]) -> str:
    for name in names:
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    known = ", ".join(map(repr, names))
    raise UsageError(f"it has no sheet {wanted!r}, only {known}.{did_you_mean(wanted, names)}")


def _check_workbook_size(archive: zipfile.ZipFile) -> None:
    """The reader allocates the whole rectangle, so one far cell would exhaust the memory."""
    check_size(unpacked=sum(part.file_size for part in archive.infolist()))
    for name in archive.namelist():
        if "worksheets/" in name and name.endswith(".xml"):
            sheet, last_row, last_column = archive.read(name), 0, 0
            for part in (sheet[-_LAST_ROWS_BYTES:], sheet):  # the end mostly settles it, at once
                for row, column, _ in _filled_cells(part):
                    last_row, last_column = max(last_row, row), max(last_column, column)
                check_size(rows=last_row, columns=last_column)


def _sheet_rows(
    sheet: Any, formats: Mapping[tuple[int, int], str], asking: Collection[str]
) -> list[TableRow]:
    grid = sheet.to_python(skip_empty_area=False)
    for (row, column), code in formats.items():
        for values in grid[row - 1 : row]:
            if column <= len(values) and type(values[column - 1]) in (int, float):
                values[column - 1] = _as_typed(values[column - 1], code)
    # A cell merged over several rows, such as a shared context, is stored in the first alone.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        # Under a header of two rows, its names must not become a question.
        if any(likeness_to_header(map(str, row), asking) > 1 for row in grid[top : top + 1]):
            continue
        for values in grid[top + 1 : bottom + 1]:
            if left < len(values) and any(value != "" for value in values):
                values[left] = grid[top][left]
    rows = (
        row_of(number, [str(value).upper() if type(value) is bool else value for value in values])
        for number, values in enumerate(grid, 1)
    )
    return [row for row in rows if any(row.cells)]


def _filled_cells(sheet: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yield each filled cell's row and column, from 1, and its opening XML tag."""
    for cell in _FILLED_CELL.finditer(sheet):
        column = sum((c - 64) * 26**i for i, c in enumerate(reversed(cell[1])))
        yield int(cell[2]), column, cell[0]


def _number_formats(archive: ZipFile, sheet: str) -> dict[tuple[int, int], str]:
    """Return the formats that show a percentage or leading zeros, by row and column.

    A workbook stores 50% as 0.5 and 007 as 7. calamine doesn't read formats, and openpyxl refuses
    a whole workbook over one unusual font or fill.
    """
    if not set(_PARTS) <= set(archive.namelist()):
        return {}
    styles, book, links = (ElementTree.fromstring(archive.read(name)) for name in _PARTS)
    own = styles.iterfind("{*}numFmts/*")
    codes = _BUILT_IN | {each.get("numFmtId", ""): each.get("formatCode", "") for each in own}
    by_style = {
        str(position).encode(): code
        for position, style in enumerate(styles.iterfind("{*}cellXfs/*"))
        if _PERCENT_OR_ZEROS.fullmatch(code := codes.get(style.get("numFmtId", ""), ""))
    }
    if not by_style:
        return {}
    return {
        (row, column): by_style[style[1]]
        for row, column, tag in _filled_cells(archive.read(_sheet_part(sheet, book, links)))
        if (style := _STYLE.search(tag)) and style[1] in by_style
    }


def _sheet_part(sheet: str, book: ElementTree.Element, links: ElementTree.Element) -> str:
    entry = {each.get("name"): each for each in book.iterfind("{*}sheets/*")}[sheet]
    ids = [value for key, value in entry.items() if key.endswith("}id")]
    target = "".join(link.get("Target", "") for link in links if link.get("Id") in ids)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _as_typed(number: float, code: str) -> str:
    text: str = as_text(number * 100 if code.endswith("%") else number)
    return f"{text}%" if code.endswith("%") else text.zfill(len(code))
