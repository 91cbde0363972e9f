"""NarrativeQA and Natural Questions, as splits of questions with their accepted answers."""

import csv
import gzip
import json
from random import Random
from typing import Any

from lm_eval.task_helpers import Doc, download

NARRATIVE_QA_URL = (
    "https://raw.githubusercontent.com/google-deepmind/narrativeqa/"
    "904246f6d1fe99a99a08a03501fe3e619af2cee5"
)
NATURAL_QA_URL = (
    "https://raw.githubusercontent.com/nelson-liu/lost-in-the-middle/"
    "29b8a6d042ce29abccee3db1a73171a107d7e6af/qa_data/nq-open-oracle.jsonl.gz"
)


def narrative_qa(**_: Any) -> dict[str, list[Doc]]:
    """One question a story. A single generator picks them all, so the splits' order matters."""
    stories = _narrative_rows("third_party/wikipedia/summaries.csv")
    summaries = {story["document_id"]: story["summary"].strip() for story in stories}
    asked: dict[str, dict[str, list[Doc]]] = {"train": {}, "valid": {}, "test": {}}
    for row in _narrative_rows("qaps.csv"):
        asked[row["set"]].setdefault(row["document_id"], []).append(row)
    pick = Random(0).choice
    return {
        split: [
            {
                "summary": summaries[row["document_id"]],
                "question": _with_question_mark(row["question"]),
                "answers": [row["answer1"], row["answer2"]],
            }
            for row in map(pick, by_story.values())
        ]
        for split, by_story in asked.items()
    }


def natural_qa(**_: Any) -> dict[str, list[Doc]]:
    with gzip.open(download(NATURAL_QA_URL)) as lines:
        docs = [_natural_question(json.loads(line)) for line in lines]
    return {"train": docs[::2], "test": docs[1::2]}


def _narrative_rows(name: str) -> list[Doc]:
    with download(f"{NARRATIVE_QA_URL}/{name}").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _natural_question(item: Doc) -> Doc:
    gold = item["nq_annotated_gold"]
    return {
        "passage": gold["long_answer"],
        "question": _with_question_mark(item["question"].capitalize()),
        # A shot shows the first, which is the one in its passage.
        "answers": list(dict.fromkeys([*gold["short_answers"], *item["answers"]])),
    }


def _with_question_mark(question: str) -> str:
    return question.strip().removesuffix("?") + "?"
