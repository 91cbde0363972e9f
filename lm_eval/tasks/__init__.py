"""The bundled benchmarks, and upstream's names for finding and loading tasks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lm_eval.compat import TaskManager, get_task_dict

__all__ = ["TaskManager", "get_task_dict"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("lm_eval.compat"), name)
    raise AttributeError(f"module 'lm_eval.tasks' has no attribute {name!r}")
