"""Runs in the sandbox, and raises at the first input on which a program and the reference differ.

Standard input has the problem, as JSON. The name of each set of inputs is printed once it passes.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Container
from copy import deepcopy
from typing import Any

from lm_eval.sandbox.child import start_clock

# JSON has only lists. For these problems of MBPP+: the arguments that hold tuples, and how deep.
_ALL = range(100)
_TUPLES: list[tuple[Container[int], Container[int], str]] = [
    (_ALL, [0], "2 116 132 143 222 261 273 394 399 421 424 429 470 560 579 596 616 630 726 740"),
    (_ALL, [0], "744 809"),
    (_ALL, [1], "63 64 70 94 120 237 272 299 400 409 417 438 473 614 780"),
    (_ALL, [0, 1], "259 278 401 445"),
    (_ALL, _ALL, "580 615 791"),
    ([0], [0], "250 307 405 446 617 720 763 808"),
    ([0], [1], "75 413 444 722 753"),
    ([1], [0], "106 750"),
]
_OTHER_TYPES: dict[str, Callable[..., list[Any]]] = {
    "Mbpp/115": lambda items: [[set(x) if x and isinstance(x, list) else {} for x in items]],
    "Mbpp/124": lambda a, b: [float(a), complex(b)],
    "Mbpp/252": lambda number: [complex(number)],
}
_IN_ANY_ORDER = {f"Mbpp/{n}" for n in (2, 7, 111, 140, 232, 249, 579, 769)}
_MATCH_OR_NONE = ("check_str", "text_match_three", "text_starta_endb")
_SLOWER_THAN_REFERENCE = 4
_TESTS_AT_FULL_TIME = 15  # the limit on a whole set of inputs


def arguments_of(task_id: str, given: list[Any]) -> list[Any]:
    if task_id in _OTHER_TYPES:
        return _OTHER_TYPES[task_id](*given)
    for places, depths, numbers in _TUPLES:
        if task_id.removeprefix("Mbpp/") in numbers.split():
            return [_tupled(x, depths) if i in places else x for i, x in enumerate(given)]
    return given


def _tupled(value: Any, depths: Container[int], depth: int = 0) -> Any:
    if isinstance(value, dict) and depth not in depths:
        return {key: _tupled(item, depths, depth + 1) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = [_tupled(item, depths, depth + 1) for item in value]
    return tuple(items) if depth in depths else items


def _is_other_reading(task_id: str, arguments: list[Any], found: Any) -> bool:
    """The authors accept a second reading of these problems."""
    if task_id == "Mbpp/581":  # the height is upright, not slanted
        edge, height = arguments
        return bool(found == round(edge**2 + 2 * edge * math.sqrt((edge / 2) ** 2 + height**2)))
    if task_id == "Mbpp/558":  # the shorter number is padded with zeros
        width = max(len(str(number)) for number in arguments)
        a, b = (map(int, str(number).zfill(width)) for number in arguments)
        return bool(found == sum(abs(x - y) for x, y in zip(a, b, strict=True)))
    return task_id == "Mbpp/164" or (task_id == "Mbpp/295" and found == 0)


def _is_right(job: dict[str, Any], arguments: list[Any], found: Any, expected: Any) -> bool:
    if job["task_id"] == "HumanEval/32":  # any root will do
        value = sum(factor * math.pow(found, power) for power, factor in enumerate(arguments[0]))
        return bool(abs(value) <= job["atol"])
    if job["task_id"] in _IN_ANY_ORDER:
        return set(found) == set(expected)
    if job["entry_point"] in _MATCH_OR_NONE:
        return (found if isinstance(found, bool) else found is not None) == (expected is not None)
    if found == expected or _is_other_reading(job["task_id"], arguments, found):
        return True
    items = expected if isinstance(expected, list | tuple) else [expected]
    tolerance = job["atol"] or (items and all(isinstance(item, float) for item in items) and 1e-6)
    if not tolerance or type(found) is not type(expected):
        return False
    import numpy as np

    is_as_long = items is not expected or len(found) == len(expected)
    return is_as_long and np.allclose(found, expected, rtol=1e-7, atol=tolerance)


def _function(source: str, name: str) -> Any:
    names: dict[str, Any] = {}
    exec(source, names)
    return names[name]


def main() -> None:
    job = json.loads(sys.stdin.readline())
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    reference = _function(job["prompt"] + job["canonical_solution"], job["entry_point"])
    start_clock(job["seconds"])
    function = _function(job["program"], job["entry_point"])
    for inputs in ("base_input", "plus_input"):
        left = job["seconds"] * _TESTS_AT_FULL_TIME
        for given in job[inputs]:
            arguments = arguments_of(job["task_id"], given)
            start_clock(0)
            start = time.process_time()
            try:
                expected = reference(*deepcopy(arguments))
            except BaseException:
                os.write(1, b"reference failed\n")
                raise
            middle = time.process_time()
            left += middle - start  # so that a program as fast as the reference passes anywhere
            allowed = max(job["seconds"], _SLOWER_THAN_REFERENCE * (middle - start))
            start_clock(max(min(allowed, left), 1e-3))
            found = function(*arguments)
            left -= time.process_time() - middle
            if not _is_right(job, arguments, found, expected):
                raise AssertionError("wrong answer")
            del found, expected  # some are gigabytes
        os.write(1, f"{inputs}\n".encode())


if __name__ == "__main__":
    main()
