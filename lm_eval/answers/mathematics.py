"""Finds the answer to a mathematical problem, and compares it by text, SymPy or math-verify."""

import re
import signal
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from importlib.metadata import version
from typing import Any, TypeVar

from lm_eval.answers.extraction import (
    ANSWER_IS,
    LONGEST_ANSWER,
    boxes,
    braced,
    is_conditional,
    statements,
    without_long_runs,
)
from lm_eval.core.errors import UsageError, install_hint, require

# The cleaning of Hendrycks et al. 2021 (MATH), in order.
_REWRITES = [
    ("\n", ""),
    (r"\!", ""),
    ("\\\\", "\\"),
    ("tfrac", "frac"),
    ("dfrac", "frac"),
    *((markup, "") for markup in (r"\left", r"\right", r"^{\circ}", r"^\circ", r"\$")),
]
_UNIT = r"\text{ "
_TYPOGRAPHY = str.maketrans(
    {"\u00a0": " ", "\u202f": " ", "\u2212": "-", "\uff1a": ":", "\u3002": "\n"}
)
_NUMBER = r"-?\d+(?:[, ]\d{3})*(?:\.\d+)?(?:/\d+)?"
# Only where it ends the sentence: "the answer is 3 more than" states nothing.
_STATED_EXPRESSION = re.compile(
    rf"{ANSWER_IS}[*_\s]*(?:({_NUMBER})|\$\$?((?:(?<=\\)\$|[^$]){{1,{LONGEST_ANSWER}}})\$\$?"
    rf"|\\[(\[]((?s:(?!\\[)\]]).){{1,{LONGEST_ANSWER}}})\\[)\]])"
    r"[* ]*(?:[.!](?![^\s*])|\r?$)",
    re.MULTILINE,
)
T = TypeVar("T")

_MATH_VERIFY_SECONDS = 5
_ONE_AT_A_TIME = threading.Lock()


def boxed_answer(text: str) -> str | None:
    """What the last `\\boxed` holds. One without braces, as in `$\\boxed 5$`, comes first."""
    if r"\boxed " in text:
        return text.rpartition(r"\boxed ")[2].partition("$")[0]
    _, command, rest = text.rpartition(r"\boxed")
    return braced(rest) if command else None


def between_dollars(text: str) -> str:
    """All from the first dollar sign to the last, or the whole text if it has fewer than two."""
    return text[text.find("$") + 1 : text.rfind("$")] if text.count("$") > 1 else text


def stated_answer(reply: str) -> str | None:
    """The answer that a reply votes for: that of `_marked_answer`, in one spelling."""
    answer = _marked_answer(reply)
    return plain_number(clean(answer) or answer) if answer else None


def _marked_answer(reply: str) -> str | None:
    """The last box, else what "the answer is" last states, else the last formula."""
    return boxed_answer(reply) or last_stated(reply) or _last_formula(reply)


def last_stated(reply: str) -> str | None:
    """The last number or formula that is boxed or called the answer."""
    text = without_long_runs(reply.translate(_TYPOGRAPHY))
    stated = [
        (not is_conditional(found), found.start(), "".join(found.groups("")))
        for found in statements(_STATED_EXPRESSION, text)
    ]
    answers = [*stated, *((True, *box) for box in boxes(text))]
    return max(answers)[-1] if answers else None


def is_right_answer(reply: str, gold: str) -> bool:
    """By MATH's comparison. A reply that marks no answer is one as a whole."""
    answer = _marked_answer(reply) or reply.strip().removesuffix(".")
    numbers = plain_number(answer.strip()), plain_number(gold)
    return bool(answer) and (same_once_cleaned(answer, gold) or numbers[0] == numbers[1])


def _last_formula(text: str) -> str | None:
    formulas = re.findall(r"(?<!\\)\$+((?:\\.|[^$\\])+)\$+", re.sub(r"(?<!\\)\\[][()]", "$", text))
    return formulas[-1] if formulas else None


def plain_number(text: str) -> str:
    """One spelling for each decimal number (`042.50` is `42.5`). Other text is left alone."""
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)", text):
        return text
    digits = f"{Decimal(text):f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def same_once_cleaned(answer: str, gold: str) -> bool:
    """MATH's own comparison, which takes both texts as they are if either can't be cleaned."""
    cleaned = clean(answer), clean(gold)
    return answer == gold if None in cleaned else cleaned[0] == cleaned[1]


def clean(text: str) -> str | None:
    """Remove what doesn't change an answer's meaning. None where MATH's rule gives up."""
    for old, new in _REWRITES:
        text = text.replace(old, new)
    if text.count(_UNIT) > 1:
        return None
    text = text.partition(_UNIT)[0].replace(r"\%", "")
    text = re.sub(r"(^|[ {])\.", r"\g<1>0.", text)
    text = re.sub(r"(?s)^[^=]{0,2}=(?=[^=]*\Z)", "", text)
    if _lacks_argument(text, r"\sqrt"):
        return None
    text = re.sub(r"\\sqrt([^{])", r"\\sqrt{\1}", text).replace(" ", "")
    with_braces = _brace_fractions(text)
    if with_braces is None:
        return None
    return _slash_to_fraction("1/2" if with_braces == "0.5" else with_braces)


def _lacks_argument(text: str, command: str) -> bool:
    return text.endswith(command) or command * 2 in text


def _brace_fractions(text: str) -> str | None:
    rewritten, *fractions = text.split(r"\frac")
    for rest in fractions:
        if not rest:
            return None
        if rest[0] == "{":
            rewritten += rf"\frac{rest}"
        elif len(rest) == 1:
            return text
        elif rest[1] == "{":
            rewritten += rf"\frac{{{rest[0]}}}{rest[1:]}"
        else:
            rewritten += rf"\frac{{{rest[0]}}}{{{rest[1]}}}{rest[2:]}"
    return rewritten


def _slash_to_fraction(text: str) -> str | None:
    if text.count("/") != 1:
        return text
    try:
        top, bottom = map(int, text.split("/"))
    except ValueError:
        return None
    return rf"\frac{{{top}}}{{{bottom}}}" if text == f"{top}/{bottom}" else text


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
