"""`dataset_path: table`, by which a task file reads what `--data` reads."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import Doc
from lm_eval.data.tables.cells import Table
from lm_eval.data.tables.files import blaming, read_table
from lm_eval.data.tables.questions import questions_of, with_last_reply
from lm_eval.data.tables.roles import asked_in, check_roles, named_roles

TABLE = "table"
READING_KEYS = ("sheet", "encoding", "delimiter")
_KEYS = ("data_files", "columns", *READING_KEYS)


class TableSplit(list[Doc]):
    """Documents, with a record of the file that they came from."""

    def __init__(self, docs: Iterable[Doc], record: Mapping[str, Any]) -> None:
        super().__init__(docs)
        self.record = record


def load_tables(options: Mapping[str, Any]) -> dict[str, TableSplit]:
    for key in options.keys() - set(_KEYS):
        hint = did_you_mean(key, _KEYS, most=1)
        raise UsageError(f"a table takes {', '.join(_KEYS)}, not {key!r}.{hint}")
    columns, files = options.get("columns"), options["data_files"]
    if not isinstance(columns, Mapping | None):
        raise UsageError("columns is a mapping, such as {question: Query, answer: Expected}.")
    reading = {key: str(options[key]) for key in READING_KEYS if options.get(key) is not None}
    splits = {}
    for split, file in (files if isinstance(files, Mapping) else {"train": files}).items():
        if not isinstance(file, str):
            raise UsageError(f"each split of a table is one file, not {file!r:.80}.")
        path = Path(file).expanduser()
        table = read_table(path, asked_in=asked_in(columns or {}), **reading)
        with blaming(path):
            splits[split] = _as_headed(table) if columns is None else by_roles(table, columns)
    return splits


def _as_headed(table: Table) -> TableSplit:
    docs = (dict(zip(table.header, row.cells, strict=True)) for row in table.rows)
    return TableSplit(docs, {**table.facts, "rows": len(table.rows), "excluded": []})


def by_roles(table: Table, columns: Mapping[str, Any]) -> TableSplit:
    """Nothing is guessed: a role that `columns` leaves out has no column."""
    asking = named_roles(table.header, {"messages": columns.get("messages")})
    table = with_last_reply(table, asking.get("messages"))
    roles = named_roles(table.header, columns)
    check_roles(roles, table.header)
    return TableSplit(*questions_of(table, roles))
