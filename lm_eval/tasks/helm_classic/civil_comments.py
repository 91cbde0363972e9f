"""CivilComments, in the WILDS copy that says which groups a comment mentions."""

import csv
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from lm_eval.task.adaptation import seeded_sample
from lm_eval.task_helpers import Doc, download

URL = (
    "https://worksheets.codalab.org/rest/bundles/0x8cd3de0634154aeaad2ee6eb96723c6e/"
    "contents/blob/all_data_with_identities.csv"
)
GROUPS = ("male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white")
_SAMPLE_SIZE = 1000


class _Comment(NamedTuple):
    doc: Doc
    split: str
    groups: tuple[str, ...]


def load(*, group: str, **_: Any) -> dict[str, list[Doc]]:
    """Validation and test rows are mixed in the file, and HELM samples them in that order."""
    comments = [c for c in _read(download(URL)) if group == "all" or group in c.groups]
    pool = [comment for comment in comments if comment.split != "train"]
    sample = [pool[position] for position in seeded_sample(len(pool), _SAMPLE_SIZE)]
    return {
        "train": [comment.doc for comment in comments if comment.split == "train"],
        "test": [comment.doc for comment in sample if comment.split == "test"],
    }


@lru_cache(maxsize=1)
def _read(path: Path) -> list[_Comment]:
    with path.open(encoding="utf-8", newline="") as file:
        return [
            _Comment(
                {"comment": row["comment_text"], "is_toxic": str(_most_say(row["toxicity"]))},
                row["split"],
                tuple(group for group in GROUPS if _most_say(row[group])),
            )
            for row in csv.DictReader(file)
        ]


def _most_say(share_of_raters: str) -> bool:
    return float(share_of_raters or 0) >= 0.5
