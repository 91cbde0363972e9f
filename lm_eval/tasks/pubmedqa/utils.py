"""PubMedQA's copy on the Hub needs a loading script, and `datasets` 4 runs no scripts."""

import json
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

import datasets

from lm_eval.task_helpers import download, mirrored

DATASET, CONFIG = "bigbio/pubmed_qa", "pubmed_qa_labeled_fold0_source"
URL = (
    "https://raw.githubusercontent.com/pubmedqa/pubmedqa/"
    "1cbae8e92f72f20c8d3747cbb3bf5bc53554d997/data/ori_pqal.json"
)
SHA256 = "8b3276be8942ebbd77f3ddcda12c1749bf0e490045a736fd8438ee40cf37a41d"
_COLUMNS = (
    *("QUESTION", "CONTEXTS", "LABELS", "MESHES", "YEAR", "reasoning_required_pred"),
    *("reasoning_free_pred", "final_decision", "LONG_ANSWER"),
)


def load(**_: Any) -> Any:
    if folder := mirrored(DATASET):
        return datasets.load_dataset(str(folder), CONFIG)
    rows = json.loads(download(URL, SHA256).read_bytes())
    labels = {key: row["final_decision"] for key, row in rows.items()}
    generator = random.Random(0)
    rest, test = _folds(list(rows), labels, 2, generator)
    validation, *others = _folds(rest, labels, 10, generator)
    train = [key for fold in others for key in fold]
    return {
        split: datasets.Dataset.from_dict({c: [rows[key][c] for key in keys] for c in _COLUMNS})
        for split, keys in {"train": train, "validation": validation, "test": test}.items()
    }


def _folds(
    keys: Sequence[str], labels: Mapping[str, str], count: int, generator: random.Random
) -> list[list[str]]:
    """The authors publish their folds only as this sequence of seeded draws."""
    folds: list[list[str]] = [[] for _ in range(count)]
    for label in ("yes", "no", "maybe"):
        alike = [key for key in keys if labels[key] == label]
        generator.shuffle(alike)
        for place, key in enumerate(alike):
            folds[place // math.ceil(len(alike) / count)].append(key)
    *full, last = folds
    if len(last) < len(full[0]):
        last += [fold.pop(generator.randrange(len(fold))) for fold in full]
    return folds
