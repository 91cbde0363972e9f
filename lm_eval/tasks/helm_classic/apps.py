"""The problems of APPS. Their tests stay on disk until a program is scored."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from lm_eval.sandbox import ContestRules, Ending, read_limits, run_contest
from lm_eval.task_helpers import Doc, download, limit_caveat, mirrored

FOLDER = "huggingface.co/datasets/codeparrot/apps/resolve/21e74ddf8de1a21436da12e3e653065c5213e9d1"
_HASHES = {
    "train": "45e82ef22ed8e7c0c04d881a21b923e9dd233157896b0b8d5b3493e887499cae",
    "test": "5b003a65ac40feb47dd5eaec267a767a6fc435bdcfa68ff715fe869f948e760c",
}
_MOST_CHARACTERS = 150_000
_MOST_DIGITS = 100_000
# Each test that ends the process costs a new one, and often the whole time limit.
_MOST_PROCESSES = 4
_LIMITS = {"code_cpu_seconds": 3, "code_memory_mb": 4096}
# The names that the authors' runner gives every program.
_RULES = ContestRules(
    imports="""
import collections, fractions, heapq, itertools, math, random, sys, time, numpy as np
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from functools import lru_cache
from heapq import *
from itertools import accumulate, combinations, permutations, product
from math import ceil, cos, exp, fabs, floor, gcd, log, log2, sin, sqrt, tan
from sys import stdin, stdout
from typing import List, Tuple
""",
    lenient=True,
    stops_at_failure=False,
)
_FENCED = re.compile(r"(?:\A```|^```(?i:python3?|py)) *\n(.*?)(?:^```|\Z)", re.M | re.S)


def load(**_: Any) -> dict[str, list[Doc]]:
    return {split: list(_problems(split)) for split in _HASHES}


def _path(split: str) -> Path:
    file = f"{FOLDER}/{split}.jsonl"
    return mirrored(f"_url/{file}") or _downloaded(file, _HASHES[split])


@cache
def _downloaded(file: str, sha256: str) -> Path:
    """A file of a gigabyte is checked once, and not for each program."""
    return download(f"https://{file}", sha256)


def _problems(split: str) -> Iterator[Doc]:
    """A shot needs a solution, and a scored problem needs tests."""
    with _path(split).open("rb") as file:
        for line in file:
            row = json.loads(line)
            if row["solutions" if split == "train" else "input_output"]:
                solutions = json.loads(row["solutions"] or "[]") or [""]
                yield {
                    "question": row["question"][:_MOST_CHARACTERS],
                    "starter_code": (row.get("starter_code") or "")[:_MOST_CHARACTERS],
                    "solution": with_tabs(solutions[0])[:_MOST_CHARACTERS],
                    "difficulty": row["difficulty"],
                    "byte": file.tell() - len(line),
                }


def with_tabs(program: str) -> str:
    """The first indented line says how wide a level is, and each level becomes a tab."""
    lines = "".join(line.rstrip("\r\n") + "\n" for line in re.findall(r".*\n|.+", program))
    if not (first := re.search(r"(?m)^([ \t]+)[^\S\n]*\S", lines)):
        return lines
    level = first[1][0] * len(first[1])
    indented = re.sub(
        f"(?m)^(?:{level})+", lambda m: "\t" * (len(m[0]) // len(level)), lines[first.start() :]
    )
    return lines[: first.start()] + indented


def prompt(doc: Doc) -> str:
    form = "Call-Based" if doc["starter_code"] else "Standard Input"
    return (
        f"\nQUESTION:\n{doc['question']}\n{doc['starter_code']}\n"
        f"\nUse {form} format\n\nANSWER in Python code:\n"
    )


def _tests(doc: Doc) -> tuple[str | None, list[dict[str, str]]]:
    """The function's name, if the problem has one, and its tests."""
    with _path("test").open("rb") as file:
        file.seek(doc["byte"])
        row = json.loads(file.readline())
    if not row["question"].startswith(doc["question"]):
        raise ValueError("the data file has changed since the problem was read")
    if sys.version_info >= (3, 10, 7) and 0 < sys.get_int_max_str_digits() < _MOST_DIGITS:
        sys.set_int_max_str_digits(_MOST_DIGITS)  # some results have tens of thousands
    given = json.loads(row["input_output"])
    pairs = zip(given["inputs"], given["outputs"], strict=False)
    if function := given.get("fn_name"):
        pairs = zip(
            (list(map(json.dumps, arguments)) for arguments in given["inputs"]),
            map(json.dumps, given["outputs"]),
            strict=False,
        )
    return function, [{"input": _joined(a), "output": _joined(b)} for a, b in pairs]


def _joined(lines: str | list[str]) -> str:
    return lines if isinstance(lines, str) else "\n".join(lines)


def score(doc: Doc, replies: Sequence[str], *, metadata: Mapping[str, Any]) -> dict[str, Any]:
    program = replies[0].strip()
    if fenced := _FENCED.search(program):
        program = fenced[1]
    function, tests = _tests(doc)
    if not tests:
        raise ValueError("the problem has no tests")
    limits = read_limits({**_LIMITS, **metadata})
    verdicts, endings = list[bool](), list[Ending]()
    while len(verdicts) < len(tests) and len(endings) < _MOST_PROCESSES:
        finished, ending = run_contest(program, function, tests[len(verdicts) :], _RULES, limits)
        verdicts += finished
        endings.append(ending)
        if ending in (Ending.COMPLETED, Ending.RAISED):  # it raises if it can't be loaded
            break
        verdicts.append(False)
    return {
        "test_avg": sum(verdicts) / len(tests),
        "strict_acc": float(sum(verdicts) == len(tests)),
        **limit_caveat(endings),
    }
