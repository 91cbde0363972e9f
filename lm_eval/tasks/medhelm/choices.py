"""MedHELM's multiple choice questions."""

import csv
import json
from collections.abc import Iterable
from typing import Any

from lm_eval.task_helpers import Doc, download

MEDBULLETS_URL = (
    "https://raw.githubusercontent.com/HanjieChen/ChallengeClinicalQA/refs/heads/main/"
    "medbullets/medbullets_op5.csv"
)
PUBMED_QA_URL = (
    "https://raw.githubusercontent.com/pubmedqa/pubmedqa/"
    "1f00b98d5cc626844bf8c4ca513b6e62c40071ec/data/ori_pqal.json"
)


def _question(text: str, options: Iterable[str], label: int) -> Doc:
    return {"question": text, "options": list(options), "label": label}


def med_qa(rows: Iterable[Doc]) -> list[Doc]:
    """Some options end in a stray quotation mark."""
    return [
        _question(
            row["sent1"], (row[f"ending{i}"].rstrip('"').rstrip() for i in range(4)), row["label"]
        )
        for row in rows
    ]


def med_mcqa(rows: Iterable[Doc]) -> list[Doc]:
    return [_question(row["question"], (row[f"op{x}"] for x in "abcd"), row["cop"]) for row in rows]


def head_qa(rows: Iterable[Doc]) -> list[Doc]:
    return [
        _question(row["qtext"], (option["atext"] for option in row["answers"]), row["ra"] - 1)
        for row in rows
    ]


def medbullets(**unused: Any) -> dict[str, list[Doc]]:
    with download(MEDBULLETS_URL).open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["question"] and row["answer_idx"]]
    docs = [
        _question(
            row["question"], (row[f"op{x}"] for x in "abcde"), "ABCDE".index(row["answer_idx"])
        )
        for row in rows
    ]
    return {"test": docs}


def pubmed_qa(**unused: Any) -> dict[str, list[Doc]]:
    return {"test": list(map(_abstract, json.loads(download(PUBMED_QA_URL).read_bytes()).values()))}


def _abstract(row: Doc) -> Doc:
    sections = zip(row["LABELS"], row["CONTEXTS"], strict=True)
    context = "\n".join(f"{heading.title()}. {text}" for heading, text in sections)
    return {"context": context, "question": row["QUESTION"], "answer": row["final_decision"]}
