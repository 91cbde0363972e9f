"""The roles that columns have, and the names by which a user gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.data.tables.headers import folded

# From a role to its header, or to several. Each of several is a choice. For any other role, a
# row's first one that isn't blank counts.
Roles = dict[str, Any]

ROLES = ("question", "messages", "context", "choices", "answer", "response", "system")
ASKING_ROLES = ("question", "messages")


def asked_in(given: Mapping[str, Any]) -> list[str]:
    named = (given[role] for role in ASKING_ROLES if not _is_none(given.get(role)))
    names = [name for each in named for name in names_of(each)]
    return [*names, *(part for name in names for part in name.split("+"))]


def _is_none(name: Any) -> bool:
    return name is None or name in ("", "none", "None")


def names_of(named: Any) -> list[str]:
    return list(map(str, named)) if isinstance(named, list) else [str(named)]


def named_roles(header: Sequence[str], given: Mapping[str, Any]) -> Roles:
    """The roles that the user named, with their headers as the file spells them."""
    for role in given:
        if role not in ROLES:
            hint = did_you_mean(str(role), ROLES, most=1)
            raise UsageError(f"a column's role is one of {', '.join(ROLES)}, not {role!r}.{hint}")
    roles: Roles = {}
    for role in ROLES:
        if _is_none(name := given.get(role)):
            continue
        if isinstance(name, str) and "+" in name and folded(name) not in map(folded, header):
            name = name.split("+")
        found = [header_named(each, header) for each in names_of(name)]
        roles[role] = found if isinstance(name, list) else found[0]
    return roles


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
    if "choices" in roles and "answer" not in roles:
        raise UsageError("its choices need the right one: name it with --columns answer=HEADER.")


def headers_of(roles: Roles) -> list[str]:
    return [name for named in roles.values() for name in names_of(named)]


def header_named(name: str, header: Sequence[str]) -> str:
    for same in (str.strip, str.casefold, folded):
        if len(found := [each for each in header if same(each) == same(name)]) == 1:
            return found[0]
    raise UsageError(
        f"{name!r} is not one of its columns, which are {listed(header)}."
        + did_you_mean(name, header, most=1)
    )


def listed(header: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in header[:30]) + ", …" * (len(header) > 30)
