"""IFBench's prompts, and IFEval's four metrics on its constraints."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from lm_eval.config.functions import import_file
from lm_eval.task.index import BUNDLED
from lm_eval.task_helpers import Doc, download, mirrored

from . import layout, set_tasks, wording

RULES = {**wording.RULES, **layout.RULES, **set_tasks.RULES}
_FILE = (
    "raw.githubusercontent.com/allenai/IFBench/db69a6f05689830b0068b8f1529ebcfd2f3b164c"
    "/data/IFBench_test.jsonl"
)
_SHA256 = "a2bf7b8e7ed11d39c65b4ec781da8b99663ed0121f97033d70fcecb61f8a9d85"
_HEADLINE = "prompt_level_loose_acc"
_ifeval = import_file(BUNDLED / "ifeval" / "verdicts.py")
pool = _ifeval.pool


def load(**unused: Any) -> dict[str, list[Doc]]:
    path = mirrored(f"_url/{_FILE}") or download(f"https://{_FILE}", _SHA256)
    rows = map(json.loads, path.read_bytes().splitlines())
    return {"test": [{**row, "kwargs": list(map(_given, row["kwargs"]))} for row in rows]}


def _given(arguments: Doc) -> Doc:
    """The file lists every rule's parameters for each, and writes whole numbers as floats."""
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in arguments.items()
        if value is not None
    }


def score(doc: Doc, results: Sequence[str]) -> dict[str, Any]:
    asked = zip(doc["instruction_id_list"], doc["kwargs"], strict=True)
    checks = [partial(RULES[rule], **arguments) for rule, arguments in asked]
    found = _ifeval.accuracies(checks, results[0])
    return {_HEADLINE: found[_HEADLINE], **found}
