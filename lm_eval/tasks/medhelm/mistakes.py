"""The benchmarks that ask a model to find a mistake: MEDEC and MedHallu."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any

from lm_eval.task_helpers import UNEXTRACTED_KEY, Doc, download

MEDEC_URL = (
    "https://raw.githubusercontent.com/abachaa/MEDEC/49c59dcba43a7af8717590a405b11a57f42b04df/"
    "MEDEC-MS/MEDEC-MS-TestSet-with-GroundTruth-and-ErrorType.csv"
)
_NO_ERROR = "CORRECT"
_LINE_NUMBER = re.compile(r"\d+")


def medec(**unused: Any) -> dict[str, list[Doc]]:
    """The file ends in blank rows."""
    with download(MEDEC_URL).open(encoding="utf-8", newline="") as file:
        return {"test": [_note(row) for row in csv.DictReader(file) if row["Sentences"]]}


def _note(row: Doc) -> Doc:
    line, correction = row["Error Sentence ID"].strip(), row["Corrected Sentence"].strip()
    has_error = int(row["Error Flag"]) == 1 and line != "-1" and correction != "NA"
    return {
        "note": row["Sentences"].strip(),
        "answer": f"{line} {correction}" if has_error else _NO_ERROR,
    }


def score_medec(doc: Doc, results: Sequence[str]) -> dict[str, Any]:
    """As in HELM, any text but the bare word reports an error. A blank reply reports nothing."""
    reply, answer = results[0].strip(), doc["answer"]
    return {
        "error_flag_acc": float(bool(reply) and (reply == _NO_ERROR) == (answer == _NO_ERROR)),
        "error_sentence_acc": float(_finding(reply) == _finding(answer)),
        UNEXTRACTED_KEY: _finding(reply) is None,
    }


def _finding(text: str) -> str | None:
    if line := _LINE_NUMBER.match(text):
        return line[0]
    return text if text == _NO_ERROR else None


def medhallu(rows: Iterable[Doc]) -> list[Doc]:
    """Each row is asked twice: with its true answer, and with its hallucinated one."""
    return [
        {
            "knowledge": str(row["Knowledge"]),
            "question": row["Question"],
            "answer": row[column],
            "label": label,
        }
        for row in rows
        for label, column in (("0", "Ground Truth"), ("1", "Hallucinated Answer"))
    ]
