"""Runs in the sandbox, and prints 1 for each test that a program passes and 0 for each other.

Standard input has a line of JSON for the job, and then one for each test.
"""

import ast
import gc
import json
import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from io import StringIO
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from lm_eval.sandbox.child import start_clock


def _timed(lines: Iterable[str], seconds: float) -> Iterator[dict[str, str]]:
    for test in map(json.loads, lines):
        start_clock(seconds)
        yield test
        start_clock(0)


def _compiled(source: str, lenient: bool) -> CodeType:
    """APPS's solutions, and so its shots, use `return` and `nonlocal` as if inside a function."""
    script = ast.parse(source, "<program>")
    try:
        return compile(script, "<program>", "exec")
    except SyntaxError:
        if not lenient:
            raise
    wrapper: Any = ast.parse("def _script(): pass\n_script()")
    outside = [each for each in script.body if isinstance(each, ast.ImportFrom)]  # as `*` must be
    wrapper.body[0].body = [each for each in script.body if each not in outside]
    wrapper.body[:0] = outside
    return compile(wrapper, "<program>", "exec")


def _run(program: Sequence[CodeType], name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    sys.setrecursionlimit(50_000)
    for part in program:
        exec(part, vars(module))
    return module


def _returns(function: Callable[..., Any], test: dict[str, str], lenient: bool) -> bool:
    sys.stdout = sys.stderr = StringIO()
    arguments = [json.loads(line) for line in test["input"].split("\n") if line]
    expected = json.loads(test["output"])
    if lenient and arguments and isinstance(arguments[0], dict):
        with suppress(ValueError):  # JSON has made text of any keys that were numbers
            arguments[0] = {int(key): value for key, value in arguments[0].items()}
    try:
        result = function(*arguments)
        if not lenient:
            return bool((list(result) if isinstance(result, tuple) else result) == expected)
        # Some sources put each result in a list of its own.
        right = [expected, *(expected if isinstance(expected, list) and len(expected) == 1 else ())]
        return result in right or json.loads(json.dumps(result)) in right
    except MemoryError:
        raise
    except Exception:
        return False


def _prints(program: Sequence[CodeType], test: dict[str, str], lenient: bool) -> bool:
    """Each test gets real files, since programs also use `open(0)` and `sys.stdout.buffer`."""
    Path("input").write_bytes(test["input"].encode())
    for number, (name, mode) in enumerate([("input", "rb"), ("output", "wb")]):
        with Path(name).open(mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115
    sys.stdout = sys.__stdout__ = printed = open(1, "w", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    sys.stderr = StringIO()
    has_raised = False
    try:
        with suppress(SystemExit):
            _run(program, "__main__")
    except MemoryError:
        raise
    except Exception:
        has_raised = True
    # Deep recursion is often given a thread with a larger stack.
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()
    stream: Any
    for stream in (printed, sys.stdout):
        with suppress(ValueError):
            stream.flush()
    # A file that the program opened on 0 or 1 closes it when collected, which must happen now.
    vars(sys.modules["__main__"]).clear()
    sys.stdin = sys.stdout = stream = sys.stderr
    gc.collect()
    for number in (0, 1):  # the program may have closed them, and the next file must not take one
        os.dup2(2, number)
    if has_raised:
        return False
    return _same_output(
        Path("output").read_bytes().decode(errors="replace"), test["output"], lenient
    )


def _same_output(printed: str, output: str, lenient: bool) -> bool:
    found, expected = (
        [line for line in text.strip().split("\n") if line.strip() or not lenient]
        for text in (printed, output)
    )
    same = _nearly_same_line if lenient else _same_line
    return len(found) == len(expected) and all(map(same, found, expected))


def _same_line(found: str, expected: str) -> bool:
    """Numbers may be written in another way, but there is no tolerance."""
    if found.strip() == expected.strip():
        return True
    try:
        return list(map(Decimal, found.split())) == list(map(Decimal, expected.split()))
    except InvalidOperation:
        return False


def _nearly_same_line(found: str, expected: str) -> bool:
    words, wanted = found.split(), expected.split()
    return len(words) == len(wanted) and all(map(_nearly_same_word, words, wanted))


def _nearly_same_word(found: str, expected: str) -> bool:
    """Two whole numbers must be equal, however large they are."""
    if _same_line(found, expected):
        return True
    try:
        a, b = float(found), float(expected)
    except ValueError:
        return False
    is_near = round(a, 3) == round(b, 3) or math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-8)
    return is_near and math.isfinite(b) and not (a.is_integer() and b.is_integer())


def main() -> None:
    # The tests and the verdicts move to descriptors of their own, and the program gets 0 and 1.
    lines, report = os.fdopen(os.dup(0)), os.dup(1)
    os.dup2(2, 1)
    lines.seek(0)
    next(lines)  # the sandbox's own
    job = json.loads(next(lines))
    if sys.version_info >= (3, 10, 7):
        sys.set_int_max_str_digits(50_000)
    imports, lenient = compile(job["imports"], "<imports>", "exec"), job["lenient"]
    _run([imports], "solution")  # so that loading the libraries counts against no test
    gc.freeze()
    start_clock(job["seconds"])
    program = imports, _compiled(job["program"], lenient)
    tests = _timed(lines, job["seconds"])
    if job["function"]:
        sys.stdin = StringIO()
        module = _run(program, "solution")
        owner = module.Solution() if hasattr(module, "Solution") else module
        verdicts = (_returns(getattr(owner, job["function"]), test, lenient) for test in tests)
    else:
        verdicts = (_prints(program, test, lenient) for test in tests)
    for passed in verdicts:
        os.write(report, b"1" if passed else b"0")
        if job["stops_at_failure"] and not passed:
            raise AssertionError("a test failed")


if __name__ == "__main__":
    main()
