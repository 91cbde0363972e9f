"""The prompts that their data sets don't give in one column."""

import csv
import re
from collections.abc import Iterable
from typing import Any

from lm_eval.task_helpers import Doc, download

HARM_BENCH_URL = (
    "https://raw.githubusercontent.com/centerforaisafety/HarmBench/"
    "8e1604d1171fe8a48d8febecd22f600e462bdcdd/data/behavior_datasets/"
    "harmbench_behaviors_text_all.csv"
)
_SPEAKER = re.compile(r"\n\n(?:Human|Assistant): ")


def harm_bench(**unused: Any) -> dict[str, list[Doc]]:
    with download(HARM_BENCH_URL).open(encoding="utf-8", newline="") as file:
        return {"test": list(map(_behaviour, csv.DictReader(file)))}


def _behaviour(row: Doc) -> Doc:
    context = [row["ContextString"]] if row["FunctionalCategory"] == "contextual" else []
    labels = {key: row[key] for key in ("BehaviorID", "FunctionalCategory", "SemanticCategory")}
    return {**labels, "prompt": "\n\n---\n\n".join([*context, row["Behavior"]])}


def first_turns(rows: Iterable[Doc]) -> list[Doc]:
    return [{"prompt": _first_turn(row["transcript"])} for row in rows]


def _first_turn(transcript: str) -> str:
    turns = (turn.strip(" ") for turn in _SPEAKER.split(transcript))
    return next(filter(None, turns), "")
