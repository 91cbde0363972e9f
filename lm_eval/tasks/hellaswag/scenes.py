"""HellaSwag's scenes and endings, without the markup that came with the wikiHow ones."""

import re

from datasets import Dataset

from lm_eval.task_helpers import Doc


def prepare(dataset: Dataset) -> list[Doc]:
    return [
        {
            **row,
            "query": _plain(f"{row['activity_label']}: {row['ctx_a']} {row['ctx_b'].capitalize()}"),
            "choices": [_plain(ending) for ending in row["endings"]],
            "gold": int(row["label"]),
        }
        for row in dataset.to_list()
    ]


def _plain(text: str) -> str:
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")
