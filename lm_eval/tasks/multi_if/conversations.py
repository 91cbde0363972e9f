"""Multi-IF's conversations, and the average of IFEval's four accuracies over their turns."""

import csv
import json
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from lm_eval.config.functions import import_file
from lm_eval.scoring.aggregations import Resampled, SampleScorer
from lm_eval.task.index import BUNDLED
from lm_eval.task_helpers import Doc, Episode, download, mirrored

from .rules import RULES

_FILE = (
    "huggingface.co/datasets/facebook/Multi-IF/resolve"
    "/0ab97ce0b45c7f57772e8ba2ac1616f4b00bd3aa/multiIF_20241018.csv"
)
_SHA256 = "6c588af031fe67b17c535b9ba0ccc14a1b9d77b4faf88c294f83aaa5a3000018"
_TURNS = 3
_ifeval = import_file(BUNDLED / "ifeval" / "verdicts.py")

# For each instruction of a turn, whether it was followed: under `strict`, and under `loose`.
Verdicts = dict[str, list[bool]]


def load(multi_if_language: str | None = None, **unused: Any) -> dict[str, list[Doc]]:
    path = mirrored(f"_url/{_FILE}") or download(f"https://{_FILE}", _SHA256)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = (row for row in csv.DictReader(file) if multi_if_language in (None, row["language"]))
        return {"test": list(map(_conversation, rows))}


def _conversation(row: dict[str, str]) -> Doc:
    names = (f"turn_{n}" for n in range(1, _TURNS + 1))
    turns = [name for name in names if row[f"{name}_prompt"] not in ("", "None")]
    first, *later = (json.loads(row[f"{turn}_prompt"])["content"] for turn in turns)
    return {
        "key": row["key"],
        "language": row["language"],
        "prompt": first,
        "later_prompts": later,
        # A turn's lists include the instructions of the turns before it.
        "instruction_ids": [json.loads(row[f"{turn}_instruction_id_list"]) for turn in turns],
        "kwargs": [list(map(json.loads, json.loads(row[f"{turn}_kwargs"]))) for turn in turns],
    }


def score(doc: Doc, episodes: Sequence[Episode]) -> dict[str, list[Verdicts]]:
    replies = [turn[-1].content if turn else "" for turn in episodes[0].turns]
    # A conversation that fills the context window fails the turns that it didn't reach.
    asked = zip_longest(doc["instruction_ids"], doc["kwargs"], replies, fillvalue="")
    turns = [_verdicts(*turn) for turn in asked]
    return {"score": turns, **{f"score_turn_{n}": [turn] for n, turn in enumerate(turns, 1)}}


def _verdicts(rules: Sequence[str], kwargs: Sequence[Any], reply: str) -> Verdicts:
    checks = [
        partial(RULES[rule], **{name: value for name, value in given.items() if value is not None})
        for rule, given in zip(rules, kwargs, strict=True)
    ]
    found = _ifeval.accuracies(checks, reply)
    return {mode: found[f"inst_level_{mode}_acc"] for mode in ("strict", "loose")}


def _mean_of_accuracies(conversations: Sequence[Sequence[Verdicts]]) -> SampleScorer:
    """Each accuracy of each turn is pooled over the conversations that have that turn."""
    tallies = np.zeros((len(conversations), _TURNS, 2, 2))
    for own, turns in zip(tallies, conversations, strict=True):
        for n, turn in enumerate(turns):
            strict, loose = turn["strict"], turn["loose"]
            own[n] = (all(strict) + all(loose), 2), (sum(strict + loose), len(strict + loose))

    def score_resamples(chosen: Any) -> Any:
        times = np.array([np.bincount(each, minlength=len(tallies)) for each in chosen], float)
        totals = (times @ tallies.reshape(len(tallies), -1)).reshape(len(chosen), -1, 2)
        met, asked = totals[..., 0], totals[..., 1]
        return (met / np.maximum(asked, 1)).sum(axis=1) / (asked > 0).sum(axis=1)

    return score_resamples


average = Resampled("average", _mean_of_accuracies)
