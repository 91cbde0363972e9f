"""Errors that reach the user as one message, with no traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from enum import IntEnum
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple


class ExitStatus(IntEnum):
    COMPLETE = 0
    FAILED = 1
    BAD_USAGE = 2
    INCOMPLETE = 3
    GATE_FAILED = 4
    GATE_INCONCLUSIVE = 5
    INTERRUPTED = 130


class EvalError(Exception):
    """The run can't go on. The message names the cause and, where there is one, the fix."""

    exit_status = ExitStatus.FAILED


class UsageError(EvalError, ValueError):
    """A mistake in an option, a file or the set-up, which the user can correct."""

    exit_status = ExitStatus.BAD_USAGE


class IncompleteRunError(EvalError):
    """Some documents are unscored. `results` holds the scores of the rest."""

    exit_status = ExitStatus.INCOMPLETE

    def __init__(self, message: str, results: dict[str, Any]) -> None:
        super().__init__(message)
        self.results = results


OUT_OF_BUDGET = "the budget ran out"  # the error of a request that a backend did not send


class OutOfBudgetError(EvalError):
    """The work can't go on, since its next call could cost more than is left."""

    exit_status = ExitStatus.INCOMPLETE


class Flags(NamedTuple):
    """The options that a message about a model advises. By default they are the candidate's."""

    model: str = "--model"
    model_args: str = "--model_args"
    gen_kwargs: str = "--gen_kwargs"
    trust_remote_code: str = "--trust_remote_code"
    fresh: str = "--fresh"

    @classmethod
    def of(cls, flag: str) -> "Flags":
        """For a model that is named by `FLAG` and `FLAG_args`."""
        arguments = f"{flag}_args"
        return cls(flag, arguments, arguments, f"trust_remote_code=true in {arguments}")

    @contextmanager
    def applied(self) -> Iterator[None]:
        """To this thread, and to the event loops that it hands work to."""
        token = _flags.set(self)
        try:
            yield
        finally:
            _flags.reset(token)


_flags = ContextVar("flags", default=Flags())  # noqa: B039 (a tuple)
flags = _flags.get  # those of the model that is being built or asked


def first_line(error: BaseException) -> str:
    """A library's reason for refusing an argument, without the advice and traces that follow."""
    return str(error).strip().partition("\n")[0]


def did_you_mean(name: str, known: Iterable[str], most: int = 3) -> str:
    """A sentence to append to an error, or nothing if no known name is close."""
    known = list(known)
    close = [each for each in known if str(each).casefold() == name.casefold() and each != name]
    close = close[:most] or get_close_matches(name, known, n=most)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def install_hint(extra: str) -> str:
    # The bare name on PyPI is upstream's package, so never suggest `pip install lm_eval[...]`.
    return f"Install the {extra!r} extra: pip install '.[{extra}]' in this project's checkout."


def require(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(f"The package {error.name!r} is missing. {install_hint(extra)}") from error
