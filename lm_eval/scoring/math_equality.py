"""Whether two answers have the same value, by computer algebra that may never finish."""

import signal
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import version
from typing import Any, TypeVar

from lm_eval.core.errors import UsageError, install_hint, require

T = TypeVar("T")

_MATH_VERIFY_SECONDS = 5
_ONE_AT_A_TIME = threading.Lock()


class _OutOfTime(BaseException):
    """Not an `Exception`, which SymPy would catch and carry on."""


def check_packages() -> None:
    """Fail now if answers can't be parsed; later, that would only show as a score of 0."""
    require("math_verify", extra="math")
    latex = require("sympy.parsing.latex", extra="math")
    try:
        # This also loads the parser, which is too slow to count against an answer's time.
        latex.parse_latex("1")
    except ImportError as error:
        raise UsageError(
            "SymPy reads LaTeX only with antlr4-python3-runtime 4.11, not "
            f"{version('antlr4-python3-runtime')}. {install_hint('math')}"
        ) from error


def verified(
    solution: str, reply: str, *, gold_is_latex: bool = False, small_values: bool = True
) -> bool:
    """The verdict of `math-verify`, which finds the answer in both texts itself.

    It rounds to fixed decimal places, so that all small values are equal. With `small_values`,
    they are told apart.
    """
    rounded, exact = _verdicts(solution, reply, gold_is_latex)
    return exact if small_values else rounded


@lru_cache(maxsize=1024)
def _verdicts(solution: str, reply: str, gold_is_latex: bool) -> tuple[bool, bool]:
    # Two texts to parse, and two comparisons.
    seconds = 4 * _MATH_VERIFY_SECONDS
    return _within(seconds, _verify, solution, reply, gold_is_latex) or (False, False)


def _verify(solution: str, reply: str, gold_is_latex: bool) -> tuple[bool, bool]:
    from math_verify import LatexExtractionConfig, parse, verify

    seconds = _MATH_VERIFY_SECONDS if _receives_signals() else None
    only_latex = {"extraction_config": [LatexExtractionConfig()]} if gold_is_latex else {}
    gold = parse(solution, parsing_timeout=seconds, **only_latex)
    answer = parse(reply, parsing_timeout=seconds)
    rounded = bool(verify(gold, answer, timeout_seconds=seconds))
    if not rounded or gold[-1:] == answer[-1:] or (zeros := _leading_zeros(gold + answer)) < 3:
        return rounded, rounded
    places = {"float_rounding": zeros + 4, "numeric_precision": zeros + 15}
    return True, bool(verify(gold, answer, timeout_seconds=seconds, **places))


def _leading_zeros(parsed: list[Any]) -> int:
    """How many zeros follow the point in the smallest number that these answers hold."""
    from sympy import Basic, Float, log, preorder_traversal

    zeros = 0
    for part in (part for answer in parsed for part in preorder_traversal(answer)):
        with suppress(Exception):  # SymPy fails in many ways on what has no value
            if isinstance(part, Basic) and isinstance(size := abs(part.evalf(chop=False)), Float):
                zeros = max(zeros, int(-log(size, 10).evalf()))
    return zeros


@lru_cache(maxsize=1024)
def difference_is_zero(answer: str, gold: str, *, seconds: float) -> bool:
    return bool(_within(seconds, _simplifies_to_zero, answer, gold))


def _simplifies_to_zero(answer: str, gold: str) -> bool:
    from sympy import simplify
    from sympy.parsing.latex import parse_latex

    try:
        return bool(simplify(parse_latex(answer) - parse_latex(gold)) == 0)
    except ImportError:
        raise
    except Exception:  # a reply can be any text, and SymPy fails on it in many ways
        return False


def _receives_signals() -> bool:
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


def _within(seconds: float, function: Callable[..., T], *arguments: Any) -> T | None:
    """None if it runs out of time."""
    if not _receives_signals():
        return _in_worker(seconds, function, *arguments)

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    # Processor time, so that a busy machine gives the same scores as an idle one.
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        return function(*arguments)
    except _OutOfTime:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _in_worker(seconds: float, function: Callable[..., T], *arguments: Any) -> T | None:
    """Windows and threads get no timer's signal, so there only a process can be stopped."""
    from loky import get_reusable_executor

    with _ONE_AT_A_TIME:
        worker = get_reusable_executor(max_workers=1)
        worker.submit(check_packages).result()
        try:
            result: T = worker.submit(function, *arguments).result(seconds)
        except futures.TimeoutError:
            worker.shutdown(kill_workers=True)
            return None
    return result
