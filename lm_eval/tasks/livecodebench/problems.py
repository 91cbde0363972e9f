"""LiveCodeBench's problems. Their tests stay on disk until a program is scored."""

import base64
import json
import pickletools
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from lm_eval.sandbox import ContestRules, read_limits, run_contest
from lm_eval.task_helpers import (
    UNEXTRACTED_KEY,
    Doc,
    UsageError,
    download,
    limit_caveat,
    mirrored,
    pass_at,
)

_FOLDER = (
    "huggingface.co/datasets/livecodebench/code_generation_lite/resolve"
    "/0fe84c3912ea0c4d4a78037083943e8f0c4dd505"
)
# The file that each release added, and a month by which its contests were over.
_FILES = {
    1: ("2024-05", "2bd02b38beb48e8c46b5b9987095d999ff38cd8efc255ea5d58974317c48f63f"),
    2: ("2024-07", "095df7c5daf15f882c51a9deb84085cff1e073495a5dbcf95015a564d485f3a3"),
    3: ("2024-09", "28ed26cc83363ce3f1fe2d5fad9f8393077beb1907b167a31bd3b32f80801b79"),
    4: ("2024-11", "d711138ddaebfcf5f8ec6a4283ee677298c0f5c5d374a235af92aaf0584510da"),
    5: ("2025-02", "7f77571c2a6df0c2a72a3277650309f67e01e0008e18117e624633df53f81214"),
    6: ("2025-05", "bb4c364f71921c4495a6ad15abe1a927350b720009f4933e2e71f8af0f6fd1f5"),
}
_COLUMNS = ("question_id", "question_title", "question_content", "starter_code", "platform")
_LIMITS = {"code_cpu_seconds": 6, "code_memory_mb": 4096}
# The authors import all that these have, in this order, and starter code relies on it.
_MODULES = (
    "string, re, datetime, collections, heapq, bisect, copy, math, random, statistics, itertools, "
    "functools, operator, io, sys, json"
)
_STARRED = (f"from {name} import *\n" for name in [*_MODULES.split(", "), "builtins", "typing"])
_RULES = ContestRules(imports=f"{''.join(_STARRED)}import {_MODULES}")
_AS_FUNCTION = (
    "You will use the following starter code to write the solution to the problem and enclose your "
    "code within delimiters."
)
_ON_STANDARD_INPUT = (
    "Read the inputs from stdin solve the problem and write the answer to stdout (do not directly "
    "test on the sample inputs). Enclose your code within delimiters as follows. Ensure that when "
    "the python program runs, it reads the inputs, runs the algorithm and writes output to STDOUT."
)


def load(
    release: Any = "release_v6", start_date: Any = None, end_date: Any = None, **unused: Any
) -> dict[str, list[Doc]]:
    start, end = (
        _date("start_date", start_date, datetime.min),
        _date("end_date", end_date, datetime.max),
    )
    wanted = [n for n in _numbers_in(release) if start.isoformat() < _FILES[n][0]]
    docs = [
        doc
        for number in (wanted if start <= end else ())
        for doc in _problems(number)
        if start <= datetime.fromisoformat(doc["contest_date"]) <= end
    ]
    if not docs:
        raise UsageError(
            f"LiveCodeBench's {release} has no problem from {start_date or 'its start'} to "
            f"{end_date or 'its end'}. The releases cover May 2023 to April 2025."
        )
    return {"test": docs}


def _date(name: str, value: Any, default: datetime) -> datetime:
    try:
        return default if value is None else datetime.strptime(str(value), "%Y-%m-%d")
    except ValueError:
        raise UsageError(f"{name} must be a date such as 2024-08-01, not {value!r}.") from None


def _numbers_in(release: Any) -> range:
    found = re.fullmatch(r"(?:(release)_|v([1-6])_)?v([1-6])", str(release))
    if not found:
        raise UsageError(
            f"LiveCodeBench has no release {release!r}. Give release_v1 to release_v6, or v6 for "
            "the problems that one release added, or v4_v6 for those that several added."
        )
    return range(1 if found[1] else int(found[2] or found[3]), int(found[3]) + 1)


def _path(number: int) -> Path:
    file = f"{_FOLDER}/test{number if number > 1 else ''}.jsonl"
    return mirrored(f"_url/{file}") or _downloaded(file, _FILES[number][1])


@cache
def _downloaded(file: str, sha256: str) -> Path:
    """A file of a gigabyte is checked once, and not for each program."""
    return download(f"https://{file}", sha256)


def _problems(number: int) -> Iterator[Doc]:
    with _path(number).open("rb") as file:
        for line in file:
            row = json.loads(line)
            yield {
                **{name: row[name] for name in (*_COLUMNS, "difficulty", "contest_date")},
                "function": json.loads(row["metadata"]).get("func_name"),
                "tests_at": {"release": number, "byte": file.tell() - len(line)},
            }


def _tests(doc: Doc) -> list[dict[str, str]]:
    with _path(doc["tests_at"]["release"]).open("rb") as file:
        file.seek(doc["tests_at"]["byte"])
        row = json.loads(file.readline())
    if row["question_id"] != doc["question_id"]:
        raise ValueError("the data file has changed since the problem was read")
    private = row.pop("private_test_cases")
    if not private.startswith("["):
        # A pickle of one string. Listing its opcodes runs none of them.
        opcodes = pickletools.genops(zlib.decompress(base64.b64decode(private)))
        [private] = (argument for _, argument, _ in opcodes if isinstance(argument, str))
    return [*json.loads(row["public_test_cases"]), *json.loads(private)]


def prompt(doc: Doc) -> str:
    return (
        f"### Question:\n{doc['question_content']}\n\n"
        f"### Format: {_AS_FUNCTION if doc['starter_code'] else _ON_STANDARD_INPUT}\n"
        f"```python\n{doc['starter_code'] or '# YOUR CODE HERE'}\n```\n\n"
        "### Answer: (use the provided format with backticks)\n\n"
    )


def last_block(reply: str) -> str:
    """The lines between the last two that have a fence."""
    *before, _ = re.split(r"(?m)^.*```.*$", reply)
    return before[-1][1:-1] if len(before) > 1 else ""


def score(doc: Doc, results: Sequence[str], *, metadata: Mapping[str, Any]) -> dict[str, Any]:
    if not (program := last_block(results[0])):
        return {"pass@1": 0.0, UNEXTRACTED_KEY: True}
    limits = read_limits({**_LIMITS, **metadata})
    _, ending = run_contest(program, doc["function"], _tests(doc), _RULES, limits)
    return {"pass@1": pass_at(1, [ending]), **limit_caveat([ending])}
