"""Filters that tasks' helpers register. Two folders may each register the same name."""

import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lm_eval.config.loader import HELPERS_PREFIX, TASKS_PACKAGE, FunctionRef, Settings
from lm_eval.scoring.filters import FILTERS, Filter

# By name, then by the folder of the helper that registered it.
_claims: dict[str, dict[Path, Callable[..., Filter]]] = {}


def register_filter(name: str, filter_class: Callable[..., Filter]) -> None:
    module = filter_class.__module__
    is_helper = module.startswith((f"{TASKS_PACKAGE}.", HELPERS_PREFIX))
    if not (is_helper and name in _claims):
        FILTERS.register(name, filter_class)
    if is_helper:
        folder = Path(sys.modules[module].__file__ or "").resolve().parent
        _claims.setdefault(name, {})[folder] = filter_class


def with_own_filters(filter_list: Any, settings: Settings) -> Any:
    """Where a name has several claims, put in the class that this task's own helper registered."""
    if isinstance(filter_list, list):
        return [with_own_filters(item, settings) for item in filter_list]
    if not isinstance(filter_list, dict):
        return filter_list
    if "filter" in filter_list:
        return {**filter_list, "filter": with_own_filters(filter_list["filter"], settings)}
    name = filter_list.get("function")
    if not isinstance(name, str) or len(claims := _claims.get(name, {})) < 2:
        return filter_list
    own = claims.keys() & set(_helper_folders(settings.values))
    if len(own) != 1:
        folders = " and ".join(map(str, claims))
        cause = f"{folders} each register a filter {name!r}. Name the class with !function."
        raise settings.source.error("filter_list", cause)
    return {**filter_list, "function": claims[own.pop()]}


def _helper_folders(value: Any) -> Iterator[Path]:
    if isinstance(value, FunctionRef) and value.file:
        yield value.file.resolve().parent
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _helper_folders(item)
