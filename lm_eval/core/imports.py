"""Spares a run the modules that a library imports and never uses."""

import builtins
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any


@contextmanager
def deferred(module: str, function: str) -> Iterator[None]:
    """Meanwhile, `from module import function` gives one that imports the module when called."""
    usual = builtins.__import__

    def importing(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if (name, fromlist, level) == (module, (function,), 0):
            return SimpleNamespace(**{function: partial(_call, module, function)})
        return usual(name, globals, locals, fromlist, level)

    builtins.__import__ = importing
    try:
        yield
    finally:
        builtins.__import__ = usual


def _call(module: str, function: str, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(import_module(module), function)(*arguments, **keywords)


@contextmanager
def hidden(module: str) -> Iterator[None]:
    """Meanwhile, the module seems not to be installed, unless it has been imported already."""
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules.get(module) is None:
            sys.modules.pop(module, None)
