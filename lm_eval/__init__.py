"""Evaluate language models. The public names are listed in docs/python-api.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lm_eval.core import __version__

if TYPE_CHECKING:
    from lm_eval.evaluator import evaluate, simple_evaluate

__all__ = ["__version__", "evaluate", "simple_evaluate"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `lm-eval --help` is instant.
    if name in ("evaluate", "simple_evaluate"):
        return getattr(import_module("lm_eval.evaluator"), name)
    if name in ("api", "evaluator", "filters", "loggers", "models", "tasks", "utils"):
        return import_module(f"lm_eval.{name}")
    raise AttributeError(f"module 'lm_eval' has no attribute {name!r}")
