"""Runs Python that a model wrote: within limits, and in bubblewrap unless the user waives it."""

from lm_eval.scoring.sandbox.execution import (
    Ending,
    Execution,
    Limits,
    SandboxError,
    check_sandbox,
    run_python,
    unconfined_allowed,
)

__all__ = [
    "Ending",
    "Execution",
    "Limits",
    "SandboxError",
    "check_sandbox",
    "run_python",
    "unconfined_allowed",
]
