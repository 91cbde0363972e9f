"""A table's rows as documents with fixed keys, and the rows that can't be used."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Doc
from lm_eval.data.conversations import as_json, calls_a_tool, read_chat, read_list
from lm_eval.data.tables.cells import Row, Table, as_text, first_filled
from lm_eval.data.tables.choices import read_choices, right_letters
from lm_eval.data.tables.headers import distinct
from lm_eval.data.tables.roles import ASKING_ROLES, ROLES, Roles, headers_of, names_of

LAST_REPLY = "last reply"
_JSON = re.compile(r"""\[\s*]|(\[\s*)?\{\s*["']""")


class Questions(NamedTuple):
    docs: list[Doc]
    record: dict[str, Any]  # what was chosen and what was left out


def is_chat(cell: Any) -> bool:
    turns = read_list(cell) or [None]
    return all(isinstance(turn, Mapping) and {"role", "from"} & turn.keys() for turn in turns)


def with_last_reply(table: Table, messages: str | list[str] | None) -> Table:
    """The reply that ends a conversation is not asked. It becomes a column of its own."""
    if messages is None:
        return table
    rows = []
    for (number, cells), chat in zip(table.rows, table.column(*names_of(messages)), strict=True):
        reply = ""
        with suppress(UsageError):  # reported when the row is read
            last = read_chat(chat)[-1]
            reply = as_text(last.content) if last.role != "user" else ""
        rows.append(Row(number, [*cells, reply]))
    if not any(row.cells[-1] for row in rows):
        return table
    return replace(table, header=distinct([*table.header, LAST_REPLY]), rows=rows)


def questions_of(table: Table, roles: Roles) -> Questions:
    unused = [name for name in table.header if name not in headers_of(roles)]
    # A spare column that is called `answer` must not pass for the answer.
    taken = [role for role in ROLES if role != "system" or role in roles]
    keys = dict(zip(unused, distinct([*taken, *unused])[len(taken) :], strict=True))
    has_chats = "messages" in roles and any(
        map(is_chat, table.column(*names_of(roles["messages"])))
    )
    docs, excluded, record = dict[int, Doc](), dict[int, str](), dict[str, Any]()
    for number, cells in table.rows:
        row = dict(zip(table.header, cells, strict=True))
        try:
            doc = _by_role(row, roles, has_chats)
            docs[number] = doc | {key: row[name] for name, key in keys.items()}
        except UsageError as error:
            excluded[number] = str(error)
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
    reasons = [{"row": number, "reason": excluded[number]} for number in sorted(excluded)]
    record |= {"rows": len(docs), "columns": roles, "other_columns": unused, "excluded": reasons}
    return Questions(list(docs.values()), {**table.facts, **record})


def _by_role(row: Mapping[str, Any], roles: Roles, has_chats: bool) -> Doc:
    """Raises the reason for which the row can't be used."""
    if len(names := headers_of(roles)) > 1 and all(row[name] == name for name in names):
        raise UsageError("it repeats the header")
    doc: Doc = {}
    for role, name in roles.items():
        cells = [row[each] for each in names_of(name)]
        cell = cells if role == "choices" and len(cells) > 1 else first_filled(cells)
        if not cell and role in ASKING_ROLES:
            raise UsageError("the question is blank")
        match role:
            # Among conversations, a bare question is one of a single turn.
            case "messages" if has_chats and isinstance(cell, str) and not _JSON.match(cell):
                doc[role] = [{"role": "user", "content": cell}]
            case "messages":
                chat = read_chat(cell)
                asked = chat[:-1] if chat[-1].role == "assistant" else chat
                doc[role] = [turn._asdict() for turn in asked]
            case "choices":
                doc[role] = read_choices(cell)
            case "context":
                doc[role] = "\n\n".join(_texts(cell, role))
            case "answer":
                if not (references := _texts(cell, role)):
                    raise UsageError("the reference is blank")
                doc[role] = references if len(references) > 1 else references[0]
            case "response" if not isinstance(cell, str) and calls_a_tool(cell):
                doc[role] = as_json(cell)
            case "response" if isinstance(cell, Mapping) and isinstance(cell.get("content"), str):
                doc[role] = as_text(cell["content"])
            case _:
                if not isinstance(cell, str):
                    raise UsageError(f"the {role} is not text")
                doc[role] = cell
    return doc


def _texts(cell: Any, role: str) -> list[str]:
    items = cell if isinstance(cell, list) else [cell]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"the {role} is neither text nor a list of texts")
    return list(filter(None, map(as_text, items)))


def _even_out_answers(docs: list[Doc]) -> None:
    """A task takes the form of its first document's answer for that of all."""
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
