"""RAFT's labelled rows. Its repository has a loading script, and `datasets` 4 runs no scripts."""

import csv
import json
from functools import cache
from typing import Any

import datasets

from lm_eval.task_helpers import Doc, download

DATA_URL = (
    "https://huggingface.co/datasets/ought/raft/resolve/"
    "9ee50172ea9afda2f1033c6f1b986e568b862fb3/data"
)
SETTINGS_URL = (
    "https://raw.githubusercontent.com/oughtinc/raft-baselines/"
    "8825104c5bfa226fe69454d567f401d87a15f42d/"
    "src/raft_baselines/data/prompt_construction_settings.jsonl"
)


def load(*, subset: str, **_: Any) -> Any:
    with download(f"{DATA_URL}/{subset}/train.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, skipinitialspace=True))
    return datasets.Dataset.from_list(rows).train_test_split(test_size=0.8, seed=42)


def instruction(doc: Doc, *, subset: str) -> str:
    return _settings(subset)[1]


def question(doc: Doc, *, subset: str) -> str:
    return "".join(f"{column}: {doc[column]}\n" for column in _settings(subset)[0]) + "Label:"


@cache
def _settings(subset: str) -> tuple[list[str], str]:
    """The columns to show, and the instruction with the list of labels."""
    lines = download(SETTINGS_URL).read_bytes().splitlines()
    columns, task = (json.loads(line)[subset] for line in lines[:2])
    labels = json.loads(download(f"{DATA_URL}/{subset}/task.json").read_bytes())["label_columns"]
    listed = "".join(f"{n}. {label}\n" for n, label in enumerate(labels["Label"], 1))
    return columns, f"{task}\nPossible labels:\n{listed}\n"
