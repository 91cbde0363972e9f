"""Which column is the question, which the answer, and so on, where the user doesn't say."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from string import ascii_lowercase
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.data.tables.cells import Table
from lm_eval.data.tables.choices import LETTERS, fitting_readings
from lm_eval.data.tables.headers import USUAL_NAMES, folded
from lm_eval.data.tables.questions import is_chat, with_last_reply
from lm_eval.data.tables.roles import (
    ASKING_ROLES,
    ROLES,
    Roles,
    headers_of,
    listed,
    named_roles,
    names_of,
)

_LOGGED_HINT = " If the other holds a model's logged answers, add response=HEADER."
# `answer 1` may as well be an alternative reference.
_FIRST_OPTION = re.compile(r"(option|choice)[a01]|(answer)?a")
_SERIES = (list(ascii_lowercase), [str(n) for n in range(26)], [str(n) for n in range(1, 27)])
_NAME = re.compile(r"[\w./:+-]+( [\w./:+-]+){0,2}(?<!\.)", re.ASCII)


def guess_roles(
    table: Table, given: Mapping[str, Any], *, logged: bool, reserved: Collection[str] = ()
) -> Roles:
    """In a log, `output` is what the model said; otherwise it is what the model should say."""
    others = dict.fromkeys(role for role in ROLES if role not in ASKING_ROLES)
    asking = _by_names(table, {**given, **others}, logged, reserved)
    table = with_last_reply(table, asking.get("messages"))
    roles = _by_names(table, given, logged, reserved)
    if "system" in roles and "system" not in given and _names_a_system(table, roles["system"]):
        del roles["system"]
    if {"question", "answer"} <= roles.keys() and "choices" not in {*roles, *given}:
        roles |= _choices_by_answers(table, roles, _spare(table.header, roles, reserved))
    return {role: roles[role] for role in ROLES if role in roles}


def _by_names(
    table: Table, given: Mapping[str, Any], logged: bool, reserved: Collection[str]
) -> Roles:
    roles = named_roles(table.header, given)
    if "choices" not in given:
        for first, series in _series_of(_spare(table.header, roles, reserved)):
            if _FIRST_OPTION.fullmatch(first):
                roles.setdefault("choices", series)
    answers = ("response", "answer") if logged else ("answer", "response")
    for sureness in (0, 1):
        for role in ("messages", "question", *answers, "context", "choices", "system"):
            if role in roles or role in given or _is_covered(role, roles):
                continue
            if found := _columns_for(role, sureness, table, _spare(table.header, roles, reserved)):
                roles[role] = found if len(found) > 1 else found[0]
    if "question" in roles and any(map(is_chat, table.column(*names_of(roles["question"])))):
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


def _columns_for(role: str, sureness: int, table: Table, spare: Sequence[str]) -> list[str]:
    """Several, where rows from different sources keep the same thing under different names."""

    def called(*usual: str) -> list[str]:
        return [name for names in usual for name in spare if folded(name) in names.split()]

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


def _names_a_system(table: Table, header: Any) -> bool:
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


def _choices_by_answers(table: Table, roles: Roles, spare: Sequence[str]) -> Roles:
    """Options under any name, which show themselves in that the answers point at them."""
    answers = table.column(*names_of(roles["answer"]))
    candidates = [series for _, series in _series_of(spare)] + [[name] for name in spare]
    fitting = [
        (names, readings)
        for names in candidates
        if (readings := fitting_readings(answers, _cells_of(table, names)))
    ]
    if not fitting:
        return {}
    (names, readings), *rivals = fitting
    # Numbers may be the labels of a pair of sentences, and texts may be other right answers.
    if rivals or readings != [LETTERS] or len(names) == 1:
        raise UsageError(
            f"{listed(names)} could hold the options of its questions, since the answers fit. If "
            f"so, give --columns {'choices=' + '+'.join(names)!r}, and if not, choices=none."
        )
    return {"choices": names}


def _cells_of(table: Table, names: Sequence[str]) -> list[Any]:
    columns = list(map(table.column, names))
    return columns[0] if len(names) == 1 else list(zip(*columns, strict=True))


def _series_of(names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Such as A, B, C, or `ending0` and `ending1`, with the plain form of the first."""
    by_stem: dict[str, dict[str, str]] = {}
    for name in names:
        for stem, mark in _readings_of(name):
            by_stem.setdefault(stem, {}).setdefault(mark, name)
    for stem, marks in by_stem.items():
        for series in _SERIES:
            size = next((i for i, mark in enumerate(series) if mark not in marks), len(series))
            if size > 1:
                yield stem + series[0], [marks[mark] for mark in series[:size]]
                break


def _readings_of(name: str) -> Iterator[tuple[str, str]]:
    """Each stem and mark that a header may be. Brackets hold the mark or an aside."""
    for text in dict.fromkeys((folded(name), folded(re.sub("[()]", "", name)))):
        if last := re.fullmatch(r"(.*?)([a-z]|\d+)", text):
            yield last[1], last[2]
        if first := re.fullmatch(r"([a-z]|\d+)(\D+)", text):
            yield first[2], first[1]
