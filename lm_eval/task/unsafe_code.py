"""Finds the tasks that run a model's code, and lets it run confined or not at all."""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lm_eval.config.loader import FunctionRef
from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.sandbox import check_sandbox, run_python, unconfined_allowed
from lm_eval.sandbox.programs import CODE_EVAL_NAMES, CodeEval, run_tests, sandboxed_code_eval

_QUOTED_NAME = re.compile(rb"""["'/]code_eval["']""")


def uses_code_eval(value: Any) -> bool:
    """Whether a task's settings name that metric, or a helper that does. Nothing is imported."""
    if isinstance(value, Mapping):
        return value.get("metric") in CODE_EVAL_NAMES or uses_code_eval(list(value.values()))
    if isinstance(value, list):
        return any(map(uses_code_eval, value))
    text = value.file.read_bytes() if isinstance(value, FunctionRef) and value.file else b""
    return bool(_QUOTED_NAME.search(text))


@contextmanager
def importing_helpers(settings: Any) -> Iterator[None]:
    """A helper that loads `code_eval` meanwhile gets the one that uses our sandbox."""
    if not uses_code_eval(settings):
        yield
        return
    # Helpers try the metric on a line of their own as they load. No model has written any yet.
    with sandboxed_code_eval(), unconfined_allowed(True):
        yield


def check_confinement(config: TaskConfig, run: RunConfig) -> None:
    if not config.unsafe_code:
        return
    scorers = [config.process_results, *(entry.metric for entry in config.metric_list or ())]
    if any(map(_uses_our_sandbox, scorers)):
        with unconfined_allowed(run.no_sandbox):
            check_sandbox()
    elif not run.no_sandbox:
        raise UsageError(
            f"{config.task} runs the model's code with a scorer of its own, which our sandbox "
            "can't confine. Run it in a container or virtual machine that holds nothing of value, "
            "and add --no_sandbox."
        )


def _uses_our_sandbox(scorer: Any) -> bool:
    names = getattr(inspect.unwrap(scorer), "__globals__", {})
    return any(
        value is run_tests or value is run_python or isinstance(value, CodeEval)
        for value in names.values()
    )
