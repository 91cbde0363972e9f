"""Decides which of a table's columns is the question, which the answer, and so on."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.data.conversations import (
    ITEM_TYPES,
    are_calls,
    are_tools,
    as_json,
    read_calling_reply,
    read_chat,
    read_list,
    read_objects,
)
from lm_eval.data.logs import LOG_ROLES
from lm_eval.data.paths import usual_form, with_fields
from lm_eval.data.tables import USUAL_NAMES, DataTable, TableRow, as_text, distinct, folded

# From a role to its header, or to several. Each of several is a choice. For any other role, a
# row's first one that isn't blank counts.
Roles = dict[str, Any]

ROLES = (
    "question",
    "messages",
    "context",
    "choices",
    "answer",
    "response",
    "system",
    "tools",
    "calls",
    "logged_calls",
)
ASKING_ROLES = ("question", "messages")

# One way to write which choice is right: from an answer and its choices to a position.
_Notation = Callable[[str, Sequence[str]], int | None]

_ROWS_TRIED = 1000
_LETTER = re.compile(r"(?:(?:option|choice)[ _]?)?\(?([a-z])[.)]?", re.IGNORECASE | re.ASCII)

_LETTERS = "letters"

_LAST_REPLY = "last reply"
_LOGGED_HINT = " If the other holds a model's logged answers, add response=HEADER."
# `answer 1` may as well be an alternative reference.
_FIRST_OPTION = re.compile(r"(option|choice)[a01]|(answer)?a")
_SERIES = (list(ascii_lowercase), [str(n) for n in range(26)], [str(n) for n in range(1, 27)])
_NAME = re.compile(r"[\w./:+-]+( [\w./:+-]+){0,2}(?<!\.)", re.ASCII)


# The roles that the user names


def named_roles(header: Sequence[str], given: Mapping[str, Any]) -> Roles:
    """Return the roles that the user named, with their headers as the file spells them."""
    for role in given:
        if role not in (known := (*ROLES, *LOG_ROLES)):
            hint = did_you_mean(str(role), known, most=1)
            raise UsageError(f"a column's role is one of {', '.join(known)}, not {role!r}.{hint}")
    roles: Roles = {}
    for role in ROLES:
        if _is_none(name := given.get(role)):
            continue
        if isinstance(name, str) and "+" in name and folded(name) not in map(folded, header):
            name = name.split("+")
        found = [_header_named(each, header) for each in names_of(name)]
        roles[role] = found if isinstance(name, list) else found[0]
    return roles


def with_named_fields(table: DataTable, given: Mapping[str, Any]) -> DataTable:
    names = [name for role in ROLES if role in given for name in names_of(given[role])]
    return with_fields(table, [part for name in names for part in name.split("+")])


def log_columns(table: DataTable, given: Mapping[str, Any]) -> tuple[DataTable, Roles]:
    """Return a table with a column for each named figure of a log, and those roles."""
    named = {role: str(given[role]) for role in LOG_ROLES if not _is_none(given.get(role))}
    table = with_fields(table, named.values())
    return table, {role: _header_named(name, table.header) for role, name in named.items()}


def check_roles(roles: Roles, header: Sequence[str]) -> None:
    if not roles.keys() & ASKING_ROLES:
        raise UsageError(
            f"none of its columns ({listed(header)}) has a usual name for the question. Name it "
            "with --columns question=HEADER,answer=HEADER. If those aren't the headers, give the "
            "file a header row, or give --delimiter."
        )
    for role in ("question", "context", "choices"):
        if "messages" in roles and role in roles:
            raise UsageError(
                f"messages are sent as they are, so the {role} in {listed(names_of(roles[role]))} "
                f"would not be. Put it into the messages, or give --columns {role}=none."
            )
    if "choices" in roles and roles.keys() & {"tools", "calls"}:
        raise UsageError("tools don't go with choices. Give --columns choices=none or tools=none.")
    if "choices" in roles and "answer" not in roles:
        raise UsageError("its choices need the right one: name it with --columns answer=HEADER.")


def asked_in(given: Mapping[str, Any]) -> list[str]:
    """Return the headers that the user named for the question or the messages."""
    named = (given[role] for role in ASKING_ROLES if not _is_none(given.get(role)))
    names = [name for each in named for name in names_of(each)]
    return [*names, *(part for name in names for part in name.split("+"))]


def names_of(named: Any) -> list[str]:
    return list(map(str, named)) if isinstance(named, list) else [str(named)]


def headers_of(roles: Roles) -> list[str]:
    return [name for named in roles.values() for name in names_of(named)]


def listed(header: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in header[:30]) + ", …" * (len(header) > 30)


def _header_named(name: str, header: Sequence[str]) -> str:
    for same in (str.strip, str.casefold, folded):
        if len(found := [each for each in header if same(each) == same(name)]) == 1:
            return found[0]
    raise UsageError(
        f"{name!r} is not one of its columns, which are {listed(header)}."
        + did_you_mean(name, header, most=1)
    )


def _is_none(name: Any) -> bool:
    return name is None or name in ("", "none", "None")


# Guessing the other roles


def guess_roles(
    table: DataTable,
    given: Mapping[str, Any],
    *,
    logged: bool,
    reserved: Collection[str] = (),
    has_tools: bool = False,
) -> Roles:
    """Fill in the roles that aren't `given`. If `logged`, `output` is a reply, not a reference."""
    others = dict.fromkeys(role for role in ROLES if role not in ASKING_ROLES)
    asking = _by_names(table, {**given, **others}, logged, reserved)
    table = with_last_reply(table, asking.get("messages"))
    roles = _by_names(table, given, logged, reserved)
    if "system" in roles and "system" not in given and _names_a_system(table, roles["system"]):
        del roles["system"]
    if {"question", "answer"} <= roles.keys() and "choices" not in {*roles, *given}:
        roles |= _choices_by_answers(table, roles, _spare(table.header, roles, reserved))
    if "choices" not in roles:
        _add_tool_roles(table, roles, given, logged, has_tools)
    return {role: roles[role] for role in ROLES if role in roles}


def _add_tool_roles(
    table: DataTable, roles: Roles, given: Mapping[str, Any], logged: bool, has_tools: bool
) -> None:
    """Go by the cells too, since a column called `tools` may well list hammers."""

    def guess(role: str, sureness: int, fits: Callable[[Any], bool]) -> None:
        usual = USUAL_NAMES[role][sureness].split()
        spare = [name for name in _spare(table.header, roles, ()) if usual_form(name) in usual]
        found = [name for name in spare if any(map(fits, table.column(name)))]
        if found and role not in {*roles, *given}:
            roles[role] = found if len(found) > 1 else found[0]

    guess("tools", 0, are_tools)
    has_tools |= "tools" in roles
    if logged:
        guess("logged_calls", 1, _are_named)
    if not (has_tools or "logged_calls" in roles or _holds_calls(table, roles, logged)):
        return
    guess("calls", 0, lambda cell: read_objects(cell) is not None)
    if not logged and roles.get("response", _LAST_REPLY) == _LAST_REPLY:
        guess("calls", 1, _are_named)
    answers = table.column(*names_of(roles["answer"])) if "answer" in roles else []
    if "calls" not in given and any(map(are_calls, answers)):
        roles.setdefault("calls", roles["answer"])


def _holds_calls(table: DataTable, roles: Roles, logged: bool) -> bool:
    """Whether the responses of a log, or else the references, are replies that call tools."""
    named = roles.get("response" if logged else "answer")
    return named is not None and any(map(read_calling_reply, table.column(*names_of(named))))


def answers_are_last_replies(roles: Roles) -> bool:
    return roles.get("answer") == _LAST_REPLY


def _are_named(cell: Any) -> bool:
    return are_calls(cell) or are_tools(cell)


def _by_names(
    table: DataTable, given: Mapping[str, Any], logged: bool, reserved: Collection[str]
) -> Roles:
    roles = named_roles(table.header, given)
    if "choices" not in given:
        for first, series in _series_of(_spare(table.header, roles, reserved)):
            if _FIRST_OPTION.fullmatch(first):
                roles.setdefault("choices", series)
    # In the first format of Ragas, `answer` is what the application said.
    names = {folded(name): name for name in _spare(table.header, roles, reserved)}
    is_ragas = {"answer", "contexts"} <= names.keys() and {"groundtruth", "groundtruths"} & {*names}
    if is_ragas and "response" not in {*given, *names}:
        roles["response"] = names["answer"]
    answers = ("response", "answer") if logged else ("answer", "response")
    for sureness in (0, 1):
        for role in ("messages", "question", *answers, "context", "choices", "system"):
            if role in roles or role in given or _is_covered(role, roles):
                continue
            if found := _columns_for(role, sureness, table, _spare(table.header, roles, reserved)):
                roles[role] = found if len(found) > 1 else found[0]
    if "question" in roles and holds_chats(table, roles["question"]):
        roles.setdefault("messages", roles.pop("question"))
    return roles


def _spare(header: Sequence[str], roles: Roles, reserved: Collection[str]) -> list[str]:
    taken, kept = set(headers_of(roles)), set(map(folded, reserved))
    return [name for name in header if name not in taken and folded(name) not in kept]


def _is_covered(role: str, roles: Roles) -> bool:
    """A conversation holds all that is asked, unless some rows have a bare question instead."""
    if role == "messages":
        return "question" in roles
    if role == "question":
        return "messages" in roles
    return isinstance(roles.get("messages"), str) and role in ("context", "choices")


def _columns_for(role: str, sureness: int, table: DataTable, spare: Sequence[str]) -> list[str]:
    """Return several columns where rows from different sources use different names for a role."""

    def called(*usual: str) -> list[str]:
        return [name for names in usual for name in spare if usual_form(name) in names.split()]

    found = called(USUAL_NAMES[role][sureness])
    chosen, questions = found[:1], called(*USUAL_NAMES["question"]) if role == "messages" else []
    for name in [*called(*USUAL_NAMES[role][sureness:])[1:], *questions] if found else ():
        cells = zip(table.column(*chosen), table.column(name), strict=True)
        filled = {(bool(theirs), bool(own)) for theirs, own in cells}
        is_apart = (True, True) not in filled and (True, False) in filled
        if (False, True) in filled and (is_apart or name in questions):
            chosen.append(name)
        elif name in found:
            raise UsageError(
                f"the {role} could be {' or '.join(map(repr, found))}. Say which with "
                f"--columns {role}=HEADER." + _LOGGED_HINT * (role == "answer")
            )
    return chosen


def _names_a_system(table: DataTable, header: Any) -> bool:
    """A column called `system` may say which product or model its row is about."""
    texts = list(filter(None, table.column(*names_of(header))))
    if folded(str(header)) != "system" or not all(_NAME.fullmatch(str(text)) for text in texts):
        return False
    if any(" " in text for text in texts):
        raise UsageError(
            f"{header!r} could hold system prompts, or the names of systems. Say which with "
            "--columns system=HEADER or system=none."
        )
    return True


def _choices_by_answers(table: DataTable, roles: Roles, spare: Sequence[str]) -> Roles:
    """Find columns of choices under any name, by checking that the answers point at them."""
    answers = table.column(*names_of(roles["answer"]))
    candidates = [series for _, series in _series_of(spare)] + [[name] for name in spare]
    fitting = [
        (names, notations)
        for names in candidates
        if (notations := _fitting_notations(answers, _cells_of(table, names)))
    ]
    if not fitting:
        return {}
    (names, notations), *rivals = fitting
    # Numbers may be the labels of a pair of sentences, and texts may be other right answers.
    if rivals or notations != [_LETTERS] or len(names) == 1:
        raise UsageError(
            f"{listed(names)} could hold the options of its questions, since the answers fit. If "
            f"so, give --columns {'choices=' + '+'.join(names)!r}, and if not, choices=none."
        )
    return {"choices": names}


def _cells_of(table: DataTable, names: Sequence[str]) -> list[Any]:
    columns = list(map(table.column, names))
    return columns[0] if len(names) == 1 else list(zip(*columns, strict=True))


def _series_of(names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Find series such as A, B, C or `ending0`, `ending1`, each with its first name folded."""
    by_stem: dict[str, dict[str, str]] = {}
    for name in names:
        for stem, mark in _stems_and_marks(name):
            by_stem.setdefault(stem, {}).setdefault(mark, name)
    for stem, marks in by_stem.items():
        for series in _SERIES:
            size = next((i for i, mark in enumerate(series) if mark not in marks), len(series))
            if size > 1:
                yield stem + series[0], [marks[mark] for mark in series[:size]]
                break


def _stems_and_marks(name: str) -> Iterator[tuple[str, str]]:
    """Split a header into a stem and a letter or number. Brackets hold that, or a remark."""
    for text in dict.fromkeys((folded(name), folded(re.sub("[()]", "", name)))):
        if last := re.fullmatch(r"(.*?)([a-z]|\d+)", text):
            yield last[1], last[2]
        if first := re.fullmatch(r"([a-z]|\d+)(\D+)", text):
            yield first[2], first[1]


# Columns of conversations


def with_last_reply(table: DataTable, messages: str | list[str] | None) -> DataTable:
    """Copy the reply that ends each conversation into a column, since it is not to be sent."""
    if messages is None:
        return table
    rows = []
    for (number, cells), chat in zip(table.rows, table.column(*names_of(messages)), strict=True):
        reply = ""
        with suppress(UsageError):  # reported when the row is read
            last = read_chat(chat)[-1]
            if last.role == "assistant":
                reply = as_json(last.as_dict()) if last.calls else as_text(last.content)
        rows.append(TableRow(number, [*cells, reply]))
    if not any(row.cells[-1] for row in rows):
        return table
    return replace(table, header=distinct([*table.header, _LAST_REPLY]), rows=rows)


def holds_chats(table: DataTable, named: str | list[str]) -> bool:
    return any(map(_is_chat, table.column(*names_of(named))))


def _is_chat(cell: Any) -> bool:
    turns = read_list(cell) or [None]
    return all(
        isinstance(turn, Mapping)
        and ({"role", "from"} & turn.keys() or turn.get("type") in ITEM_TYPES)
        for turn in turns
    )


# Columns of choices


def read_choices(value: Any) -> list[str]:
    """Read a list, or text with a line break or `|` between the choices."""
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


def right_letters(rows: Sequence[tuple[str, Sequence[str]]]) -> tuple[list[str | None], str]:
    """Return each (answer, choices) pair's letter, and the name of the notation that fits best."""
    read = {name: [parse(*row) for row in rows] for name, parse in _NOTATIONS.items()}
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


def _fitting_notations(answers: Sequence[Any], cells: Sequence[Any]) -> list[str]:
    """Return the notations in which nearly every answer names one of its cell's choices."""
    rows = [(str(answer), cell) for answer, cell in zip(answers, cells, strict=True) if answer]
    rows = rows[:: len(rows) // _ROWS_TRIED + 1]
    fits = Counter[str]()
    for answer, cell in rows:
        with suppress(UsageError):
            choices = read_choices(read_list(cell))  # any prose has line breaks
            fits.update(
                name for name, read in _NOTATIONS.items() if read(answer, choices) is not None
            )
    return [name for name in fits if fits[name] >= 0.9 * len(rows)]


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


_NOTATIONS: dict[str, _Notation] = {
    "the choices' text": _as_choice_text,
    _LETTERS: _as_letter,
    "positions from 0": partial(_as_number, 0),
    "positions from 1": partial(_as_number, 1),
}
