"""What a log records beside each answer: its latency, cost, tokens, date and retrieved context."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache, partial
from itertools import product
from typing import Any
from unicodedata import normalize

from pydantic import TypeAdapter

from lm_eval.data.conversations import as_json, read_list
from lm_eval.data.tables import folded

LOGGED_KEY = "_logged"  # of a document. The columns that it is read from stay as they are.

_DURATIONS = ("latency", "duration", "responsetime", "elapsed")
_USUAL_NAMES = {
    "latency_ms": [name + unit for name in _DURATIONS for unit in ("ms", "milliseconds")],
    "latency_s": [
        *(name + unit for name in _DURATIONS for unit in ("s", "sec", "seconds")),
        "completiontime",
    ],
    "cost": ["costusd", "tokencost", "responsecost", "cost", "totalcost", "spend"],
    "tokens_in": ["tokensin", "prompttokens", "inputtokens"],
    "tokens_out": ["tokensout", "completiontokens", "outputtokens"],
    "date": ["timestamp", "createdat", "created", "starttime", "datetime", "date"],
    "retrieved": ["retrievalcontext", "retrievedcontexts", "retrievedcontext", "contexts"],
}
LOG_ROLES = tuple(_USUAL_NAMES)
_ALL_NAMES = frozenset([*_DURATIONS, *(name for each in _USUAL_NAMES.values() for name in each)])
_MAY_BE_A_PRICE = ("cost", "totalcost", "spend")  # of whatever the row is about
_DAYS = ("%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d %b %Y", "%d-%b-%Y", "%B %d, %Y", "%b %d, %Y")
_DATETIME = TypeAdapter(datetime)


def guess_log_roles(header: Sequence[str]) -> dict[str, str]:
    by_name = {_name(each): each for each in reversed(header)}
    found = {
        role: by_name[name]
        for role, names in _USUAL_NAMES.items()
        for name in reversed(names)
        if name in by_name
    }
    has_usage = found.keys() & {"latency_ms", "latency_s", "tokens_in"}
    if not has_usage and _name(found.get("cost", "")) in _MAY_BE_A_PRICE:
        del found["cost"]
    return found


def latency_without_unit(header: Sequence[str]) -> str | None:
    return next((each for each in header if _name(each) in _DURATIONS[:3]), None)


@lru_cache(maxsize=1024)
def is_about_a_reply(column: str) -> bool:
    """Whether a column may differ between two logs of the same questions."""
    is_own = column in (LOGGED_KEY, "response", "usage") or column.startswith("response.")
    return is_own or _name(column) in _ALL_NAMES


def _name(header: str) -> str:
    """Fold a header, keeping a unit in brackets but not the path to a nested field."""
    return folded(re.sub("[()$]", "", header.rpartition(".")[2]))


def read_logged(cells: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Read each role's cell. Return the values, and the roles whose cell could not be read."""
    values, unreadable = {}, []
    for role, cell in cells.items():
        key, read = _READERS[role]
        try:
            if cell and str(cell).lower() not in ("null", "none", "nan", "n/a", "na", "-"):
                values[key] = read(cell)
        except (ValueError, OverflowError):
            unreadable.append(role)
    return values, unreadable


def _number(cell: Any, unit: str = "") -> float:
    text = re.sub(rf"^\$|[\s'’]|({unit})$", "", normalize("NFKC", str(cell)), flags=re.IGNORECASE)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError("the comma may mark thousands or decimals")
    if grouped := re.fullmatch(r"\d{1,3}(?:([,.])\d{3})+(?!\1)[,.]\d+", text):
        text = text.replace(grouped[1], "")
    number = float(text.replace(",", "."))
    if not 0 <= number < math.inf:
        raise ValueError("it is out of range")
    return number


def _count(cell: Any) -> int:
    number = _number(re.sub(r"(?<=\d)[,.](?=\d{3}\b)", "", str(cell)))
    if not number.is_integer():
        raise ValueError("it is not whole")
    return int(number)


def _date(cell: Any) -> str:
    """Read a date as ISO 8601 in UTC. 01/02/2026 is refused, since it may be either of two days."""
    is_usual = re.match(r"\d{4}[-\d]", str(cell))
    for day, time in () if is_usual else product(_DAYS, ("", " %H:%M", " %H:%M:%S")):
        with suppress(ValueError):
            cell = datetime.strptime(str(cell), day + time)
            break
    moment = _DATETIME.validate_python(cell)  # which reads ISO 8601 and Unix times
    if moment.year < 1990:  # as 20260301 would be, in seconds
        raise ValueError("it is too early for a log")
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).astimezone(timezone.utc).isoformat()


def read_passages(value: Any) -> list[str]:
    """Read one passage or a list of them, as texts or as the objects that retrievers return."""
    listed = read_list(value) if str(value).lstrip().startswith(("['", '["', "[{", "[]")) else None
    items = value if isinstance(value, list) else [value] if listed is None else listed
    return [_passage(item) for item in items if item]


def _passage(item: Any) -> str:
    texts = map(item.get, ("text", "page_content", "content")) if isinstance(item, dict) else [item]
    return next((text for text in texts if isinstance(text, str)), as_json(item))


_READERS: Mapping[str, tuple[str, Callable[[Any], Any]]] = {
    "latency_ms": ("latency", lambda cell: _number(cell, "ms") / 1000),
    "latency_s": ("latency", partial(_number, unit="s")),
    "cost": ("cost_usd", partial(_number, unit=r"usd|\$")),
    "tokens_in": ("tokens_in", _count),
    "tokens_out": ("tokens_out", _count),
    "date": ("date", _date),
    "retrieved": ("context", read_passages),
}
