"""From a file of any of the formats to its table."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.data.tables import cells
from lm_eval.data.tables.cells import Table
from lm_eval.data.tables.headers import ASKING_NAMES, folded
from lm_eval.data.tables.packed_files import read_parquet, read_workbook
from lm_eval.data.tables.text_files import decode, read_delimited, read_json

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


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever is wrong inside is said of this file."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    except RecursionError as error:
        raise UsageError(f"{path}: its values are nested too deeply.") from error
    except OSError as error:
        raise UsageError(f"{path}: it can't be read: {error.strerror}.") from error


def read_table(
    path: Path,
    *,
    asked_in: Collection[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
) -> Table:
    """`asked_in` names the question's column, if a usual name doesn't, so as to find the header."""
    asking = set(map(folded, asked_in)) or ASKING_NAMES
    with blaming(path):
        content, kind = _content(path), _FORMATS[path.suffix.lower()]
        facts = {"name": path.name, "sha256": hashlib.sha256(content).hexdigest()}
        if sheet is not None and kind != "xlsx":
            raise UsageError("only a workbook has sheets, so leave out --sheet.")
        if kind == "xlsx":
            table = read_workbook(content, sheet, asking)
        elif kind == "parquet":
            table = read_parquet(content)
        else:
            text, facts["encoding"] = decode(content, encoding)
            if kind in ("json", "jsonl"):
                table = read_json(text, asking, may_be_wrapped=kind == "json")
            else:
                table = read_delimited(text, delimiter, asking)
    return replace(table, facts={**facts, "bytes": len(content), "format": kind, **table.facts})


def _content(path: Path) -> bytes:
    if not path.exists():
        beside = (file.name for file in path.parent.glob("*") if file.suffix.lower() in _FORMATS)
        raise UsageError(f"there is no such file.{did_you_mean(path.name, beside, most=1)}")
    if not path.is_file() or path.suffix.lower() not in _FORMATS:
        raise UsageError("expected a .csv, .tsv, .xlsx, .jsonl, .json or .parquet file.")
    if (size := path.stat().st_size) > cells.MAX_FILE_BYTES:
        raise UsageError(
            f"it has {size:,} bytes, and the limit is {cells.MAX_FILE_BYTES:,}. Split it."
        )
    if not size:
        raise UsageError("it is empty.")
    return path.read_bytes()
