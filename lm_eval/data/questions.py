"""Turns a table's rows into documents, with a record of how the file was read."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import notify
from lm_eval.core.records import Doc
from lm_eval.data.columns import (
    ASKING_ROLES,
    ROLES,
    Roles,
    answers_are_last_replies,
    asked_in,
    check_roles,
    headers_of,
    holds_chats,
    listed,
    log_columns,
    named_roles,
    names_of,
    read_choices,
    right_letters,
    with_last_reply,
    with_named_fields,
)
from lm_eval.data.conversations import (
    are_calls,
    as_json,
    read_calling_reply,
    read_chat,
    read_expected_calls,
    read_tools,
)
from lm_eval.data.logs import LOGGED_KEY, read_logged
from lm_eval.data.table_files import errors_about, read_table
from lm_eval.data.tables import DataTable, as_text, distinct, first_filled

log = logging.getLogger(__name__)

TABLE = "table"
READING_KEYS = ("sheet", "encoding", "delimiter")
_KEYS = ("data_files", "columns", *READING_KEYS)

DATA_FILE, HOLDOUT = "data_file", "holdout"
_JSON = re.compile(r"""\[\s*]|(\[\s*)?\{\s*["']""")
_FREE_NAMES = ("system", "tools", "calls", "logged_calls")  # unless a column has the role
_PLAIN_ENCODINGS = (None, "ascii", "utf-8", "utf-8-sig")


class TableSplit(list[Doc]):
    """Documents, with a record of the file that they came from."""

    def __init__(self, docs: Iterable[Doc], record: Mapping[str, Any]) -> None:
        super().__init__(docs)
        self.record = record


def load_tables(options: Mapping[str, Any]) -> dict[str, TableSplit]:
    """Load `dataset_path: table`, by which a task file reads what `--data` reads."""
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
        with errors_about(path):
            splits[split] = _by_headers(table) if columns is None else by_roles(table, columns)
    return splits


def by_roles(table: DataTable, columns: Mapping[str, Any]) -> TableSplit:
    """Make documents whose keys are roles. A role that `columns` leaves out is not guessed."""
    table = with_named_fields(table, columns)
    asking = named_roles(table.header, {"messages": columns.get("messages")})
    table = with_last_reply(table, asking.get("messages"))
    roles = named_roles(table.header, columns)
    check_roles(roles, table.header)
    return _documents(table, roles, *log_columns(table, columns))


def _by_headers(table: DataTable) -> TableSplit:
    docs = (dict(zip(table.header, row.cells, strict=True)) for row in table.rows)
    return TableSplit(docs, {**table.facts, "rows": len(table.rows), "excluded": []})


def _documents(table: DataTable, roles: Roles, figures: DataTable, log_roles: Roles) -> TableSplit:
    unused = [name for name in table.header if name not in headers_of(roles)]
    # A spare column that is called `answer` must not pass for the answer.
    taken = [role for role in ROLES if role not in _FREE_NAMES or role in roles]
    keys = dict(zip(unused, distinct([*taken, *unused])[len(taken) :], strict=True))
    has_chats = "messages" in roles and holds_chats(table, roles["messages"])
    docs, excluded, record = dict[int, Doc](), dict[int, str](), dict[str, Any]()
    for number, cells in table.rows:
        row = dict(zip(table.header, cells, strict=True))
        try:
            originals = {name: table.originals.get((number, name)) for name in headers_of(roles)}
            doc = _document(row, roles, has_chats, originals)
            docs[number] = doc | {key: row[name] for name, key in keys.items()}
        except UsageError as error:
            excluded[number] = str(error)
    if log_roles and (unreadable := _add_figures(docs, figures, log_roles)):
        record["unreadable"] = unreadable
    if "choices" in roles and docs:
        pairs = [(str(doc["answer"]), doc["choices"]) for doc in docs.values()]
        letters, record["answers_are"] = right_letters(pairs)
        for number, letter in zip(list(docs), letters, strict=True):
            docs[number]["answer"] = letter
            if letter is None:
                del docs[number]
                excluded[number] = "the answer names none of the choices"
    if not docs:
        raise UsageError(_explain_no_rows(excluded))
    _even_out_answers(list(docs.values()))
    unused = [name for name in unused if name not in log_roles.values()]
    reasons = [{"row": number, "reason": excluded[number]} for number in sorted(excluded)]
    record |= {
        "rows": len(docs),
        "columns": roles | log_roles,
        "other_columns": unused,
        "excluded": reasons,
    }
    return TableSplit(docs.values(), {**table.facts, **record})


def _add_figures(docs: Mapping[int, Doc], table: DataTable, roles: Roles) -> dict[str, list[int]]:
    """Return the rows in which each role's cell can't be read. They are scored all the same."""
    places = {role: table.header.index(name) for role, name in roles.items()}
    unreadable: dict[str, list[int]] = {}
    for number, cells in (row for row in table.rows if row.number in docs):
        docs[number][LOGGED_KEY], failed = read_logged({r: cells[i] for r, i in places.items()})
        for role in failed:
            unreadable.setdefault(role, []).append(number)
    return unreadable


def _document(
    row: Mapping[str, Any], roles: Roles, has_chats: bool, originals: Mapping[str, Any]
) -> Doc:
    """Make a row's document, or raise a `UsageError` that says why the row can't be used."""
    if len(names := headers_of(roles)) > 1 and all(row[name] == name for name in names):
        raise UsageError("it repeats the header")
    doc: Doc = {}
    for role, name in roles.items():
        cells = [row[each] for each in names_of(name)]
        cell = cells if role == "choices" and len(cells) > 1 else first_filled(cells)
        if not cell and role in ASKING_ROLES:
            raise UsageError("the question is blank")
        original = first_filled(map(originals.get, names_of(name)))
        match role:
            # Among conversations, a bare question is one of a single turn.
            case "messages" if has_chats and isinstance(cell, str) and not _JSON.match(cell):
                doc[role] = [{"role": "user", "content": cell}]
            case "messages":
                chat = read_chat(cell)
                asked = chat[:-1] if chat[-1].role == "assistant" else chat
                doc[role] = [turn.as_dict() for turn in asked]
            case "choices":
                doc[role] = read_choices(cell)
            case "context":
                doc[role] = "\n\n".join(_texts(cell, role))
            case "tools":
                doc[role] = list(read_tools(cell or []))
            case "calls":
                doc[role] = _expected(cell, [] in cells, doc, name == roles.get("answer"))
            case "logged_calls":
                doc[role] = cell if isinstance(cell, str) else as_json(cell)
            case "answer" if "calls" in roles and (not cell or are_calls(cell)):
                doc[role] = ""
            case "answer" if read_calling_reply(cell) and answers_are_last_replies(roles):
                raise UsageError("the reference is a tool call, and no call is scored")
            case "answer" if _is_json_answer(original):
                doc[role] = as_json(original)
            case "answer":
                if not (references := _texts(cell, role)):
                    raise UsageError("the reference is blank")
                doc[role] = references if len(references) > 1 else references[0]
            case "response" if not isinstance(cell, str) and read_calling_reply(cell):
                doc[role] = as_json(cell)
            case "response" if isinstance(cell, Mapping) and isinstance(cell.get("content"), str):
                doc[role] = as_text(cell["content"])
            case "response" if _is_json_answer(original) and _JSON.match(str(doc.get("answer"))):
                doc[role] = as_json(original)
            case _:
                if not isinstance(cell, str):
                    raise UsageError(f"the {role} is not text")
                doc[role] = cell
    return doc


def _is_json_answer(value: Any) -> bool:
    """Whether a reference is JSON, and not alternatives, a turn, or the positions of SQuAD."""
    if isinstance(value, list):
        return all(map(_is_json_answer, value))
    return (
        isinstance(value, dict) and "answer_start" not in value and {*value} != {"role", "content"}
    )


def _expected(cell: Any, is_empty_list: bool, doc: Doc, holds_answers: bool) -> str:
    """Return the expected calls as JSON, or the turn of text that is expected in their place."""
    is_text = holds_answers and not (are_calls(cell) or _JSON.match(str(cell)))
    if doc.get("answer") and (is_text or not cell):
        return as_json({"role": "assistant", "content": doc["answer"]})
    if not (cell or is_empty_list):
        raise UsageError("the expected calls are blank; write [] if there should be none")
    return as_json([call._asdict() for call in read_expected_calls(cell or [])])


def _texts(cell: Any, role: str) -> list[str]:
    items = cell if isinstance(cell, list) else [cell]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"the {role} is neither text nor a list of texts")
    return list(filter(None, map(as_text, items)))


def _even_out_answers(docs: list[Doc]) -> None:
    """Make every answer a list if one is, since a task expects the form of its first answer."""
    if any(isinstance(doc.get("answer"), list) for doc in docs):
        for doc in docs:
            doc["answer"] = _texts(doc["answer"], "answer")


def _explain_no_rows(excluded: Mapping[int, str]) -> str:
    if not excluded:
        return "it has a header and no rows."
    first = min(excluded)
    return (
        f"none of its rows can be used. In row {first}, {excluded[first]}. --columns ROLE=HEADER "
        "chooses another column, and ROLE=none goes without one."
    )


# The record of how a file was read


def with_data_record(config: TaskConfig, splits: Mapping[str, Any], run: RunConfig) -> TaskConfig:
    """Record the user's file and the hold-out in the metadata, and say how the file was read."""
    records: dict[str, Any] = {}
    split = splits.get(config.evaluated_split or "") if isinstance(splits, dict) else None
    if isinstance(split, TableSplit):
        records[DATA_FILE] = split.record
        announce(split.record)
    if run.holdout:
        records[HOLDOUT] = {"share": run.holdout, "used": run.use_holdout}
    return _with_metadata(config, records)


def with_saved_record(config: TaskConfig, summary: Mapping[str, Any], name: str) -> TaskConfig:
    """Copy those records from a saved run, since `rescore` scores the documents that it read."""
    saved = summary.get("configs", {}).get(name, {}).get("metadata") or {}
    return _with_metadata(config, {key: saved[key] for key in (DATA_FILE, HOLDOUT) if key in saved})


def _with_metadata(config: TaskConfig, more: Mapping[str, Any]) -> TaskConfig:
    return config.model_copy(update={"metadata": {**config.metadata, **more}}) if more else config


def announce(record: Mapping[str, Any]) -> None:
    name, reading = record["name"], "".join(f", {fact}" for fact in _unusual_facts(record))
    roles = "; ".join(f"{role} {header!r}" for role, header in record.get("columns", {}).items())
    columns = f" Columns: {roles}." if roles else ""
    if others := record.get("other_columns"):
        columns += f" Other columns: {listed(others)}."
    log.info("%s: %s%s.%s", name, count(record["rows"], "row"), reading, columns)
    for role, rows in record.get("unreadable", {}).items():
        column, where = record["columns"][role], name_rows(rows)
        notify("logged_figures_unreadable", file=name, column=column, role=role, rows=where)
    by_reason: dict[str, list[int]] = {}
    for excluded in record["excluded"]:
        by_reason.setdefault(excluded["reason"], []).append(excluded["row"])
    for reason, rows in list(by_reason.items())[:10]:
        notify("rows_left_out", file=name, rows=name_rows(rows), reason=reason)


def name_rows(rows: Sequence[int]) -> str:
    return f"{'row' if len(rows) == 1 else 'rows'} {some_of(rows)}"


def _unusual_facts(record: Mapping[str, Any]) -> Iterator[str]:
    if "sheet" in record:
        yield f"on the sheet {record['sheet']!r}"
    if record.get("header_row", 1) > 1:
        yield f"under the header in row {record['header_row']}"
    if record.get("delimiter", ",") != ",":
        yield f"separated by {record['delimiter']!r}"
    if record.get("encoding") not in _PLAIN_ENCODINGS:
        yield f"read as {record['encoding']} (if that garbles it, give --encoding)"
    if "answers_are" in record:
        yield f"whose answers are {record['answers_are']}"
