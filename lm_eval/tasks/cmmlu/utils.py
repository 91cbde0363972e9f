"""CMMLU's repository holds an archive and a loading script, and `datasets` 4 runs no scripts."""

from typing import Any
from zipfile import ZipFile

import datasets
import pandas

from lm_eval.task_helpers import download, mirrored

DATASET = "haonan-li/cmmlu"
ARCHIVE_URL = (
    f"https://huggingface.co/datasets/{DATASET}/resolve/"
    "efcc940752ea4a1ea94d2727f11f83858d64fc8e/cmmlu_v1_0_1.zip"
)
ARCHIVE_SHA256 = "22ecf70b28bef447ee7d8aa5fe144f56996762f901a8537b03b7693773c672a6"


def load_subject(subject: str, **_: Any) -> Any:
    if folder := mirrored(DATASET):
        return datasets.load_dataset(str(folder), subject)
    with ZipFile(download(ARCHIVE_URL, ARCHIVE_SHA256)) as archive:
        return {split: _read_table(archive, f"{split}/{subject}.csv") for split in ("dev", "test")}


def _read_table(archive: ZipFile, name: str) -> Any:
    # pandas, like the script: a column that holds only numbers is rewritten (`0.50` as `0.5`).
    with archive.open(name) as file:
        rows = pandas.read_csv(file, index_col=0).to_dict("records")
    return datasets.Dataset.from_list([{k: str(v) for k, v in row.items()} for row in rows])
