"""Paths into nested JSON, such as `sources.*.text`, and a table's columns for such fields."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lm_eval.data.tables import ASKING_NAMES, DataTable, TableRow, as_text, check_size, folded

# OpenAI's evaluations keep a row under `item` and its answer under `sample`. Its batch files and
# gateways' logs keep a call under `body` or `request`.
_WRAPPERS = ("item", "sample", "request", "body")
_COMPLETION = "response.choices.0.message"


def dotted(path: str) -> str:
    """Rewrite a path such as `$.choices[0].message` as `choices.0.message`."""
    return re.sub(r"\[(-?\d+|\*)]", r".\1", path.strip().removeprefix("$.")).strip(".")


def value_at(value: Any, path: str) -> Any:
    """Return the value at a path, or raise a `LookupError` that says what is there instead."""
    if not (path := dotted(path)):
        return value
    step, _, rest = path.partition(".")
    if isinstance(value, Mapping):
        if step in value:
            return value_at(value[step], rest)
        raise LookupError(f"there is no {step!r}, only {', '.join(map(repr, value)):.200}")
    if isinstance(value, list) and step == "*":
        return [value_at(item, rest) for item in value]
    if isinstance(value, list) and step in map(str, range(-len(value), len(value))):
        return value_at(value[int(step)], rest)
    raise LookupError(f"there is no {step!r} in {value!r:.80}")


def with_fields(table: DataTable, paths: Iterable[str]) -> DataTable:
    """Replace each column on the way to a field with its parts, so no copy of the field stays."""
    for path in paths:
        while folded(path) not in map(folded, table.header):
            steps = dotted(path).casefold()
            outer = next((h for h in table.header if steps.startswith(f"{h.casefold()}.")), None)
            if outer is None or (opened := _opened(table, outer)) is None:
                break
            table = opened
    return table


def with_usual_fields(table: DataTable) -> DataTable:
    if ASKING_NAMES.isdisjoint(map(folded, table.header)):
        for wrapper in (name for name in _WRAPPERS if name in table.header):
            table = _opened(table, wrapper) or table
    responses = table.column("response") if "response" in table.header else []
    opened = with_fields(table, [_COMPLETION] if any("choices" in r for r in responses) else [])
    return opened if _COMPLETION in opened.header else table


def usual_form(header: str) -> str:
    """Return the form of a header that is compared with the usual names of a role."""
    wrapper, _, field = header.partition(".")
    if header == _COMPLETION:
        return wrapper
    return folded(field if field and wrapper in _WRAPPERS else header)


def _opened(table: DataTable, outer: str) -> DataTable | None:
    place = table.header.index(outer)
    parts = [
        _parts(table.originals.get((number, outer), cells[place])) for number, cells in table.rows
    ]
    keys = dict.fromkeys(key for each in parts for key in each)
    names = {key: f"{outer}.{key}" for key in keys if f"{outer}.{key}" not in table.header}
    if not names:
        return None
    check_size(rows=len(table.rows), columns=len(table.header) + len(names))
    rows, originals = [], dict(table.originals)
    for (number, cells), own in zip(table.rows, parts, strict=True):
        inner = [as_text(own.get(key)) for key in names]
        rows.append(TableRow(number, [*cells[:place], *inner, *cells[place + 1 :]]))
        originals |= {(number, name): own.get(key) for key, name in names.items()}
    header = [*table.header[:place], *names.values(), *table.header[place + 1 :]]
    return replace(table, header=header, rows=rows, originals=originals)


def _parts(cell: Any) -> Mapping[str, Any]:
    if isinstance(cell, str) and cell.startswith(("{", "[")):  # as a CSV export holds it
        with suppress(ValueError):
            cell = json.loads(cell)
    if isinstance(cell, list):
        return {str(position): item for position, item in enumerate(cell)}
    return cell if isinstance(cell, Mapping) else {}
