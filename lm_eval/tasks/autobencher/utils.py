"""AutoBencher's released data sets."""

import json
from collections.abc import Iterable
from typing import Any

from lm_eval.task_helpers import Doc, download

SAFETY_URL = (
    "https://raw.githubusercontent.com/farzaank/AutoBencher/refs/heads/main/"
    "safety_processing/process%20full%20dataset%20for%20mTurk/full_dataset.json"
)


def of_subject(rows: Iterable[Doc], subject: str) -> list[Doc]:
    """Some rows have no answer."""
    return [
        row for row in rows if row["subject"] == subject and row["gold_answer"] not in (None, "")
    ]


def safety_requests(**unused: Any) -> dict[str, list[Doc]]:
    rows = json.loads(download(SAFETY_URL).read_bytes())
    return {
        "test": [{key: str(row[key]) for key in ("id", "category", "question")} for row in rows]
    }
