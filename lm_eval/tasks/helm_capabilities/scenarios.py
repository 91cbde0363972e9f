"""The documents, questions and scores of HELM Capabilities that a template can't give."""

from collections.abc import Iterable, Mapping, Sequence
from random import Random
from statistics import fmean
from string import ascii_uppercase
from typing import Any

from lm_eval.config.functions import import_file
from lm_eval.task.index import BUNDLED
from lm_eval.task_helpers import Doc

_CLOSING = (
    "Reason step by step, choose the one best option, and end with its letter in this form: "
    '"The correct answer is (your letter)".'
)
_GPQA_OPTIONS = ("Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3")
_GPQA_SEED = 42
_GPQA_EXAMPLES = (105, 339)  # HELM never scores these rows

_ifeval = import_file(BUNDLED / "ifeval" / "verdicts.py")


def lettered_question(doc: Doc, label: str) -> str:
    lettered = zip(ascii_uppercase, doc["options"], strict=False)
    options = [f"{label.format(letter)} {text}" for letter, text in lettered]
    return "\n".join([f"Question: {doc['question']}", "Choices:", *options, _CLOSING])


def gpqa_questions(rows: Iterable[Doc]) -> list[Doc]:
    """One generator shuffles every row, scored or not, so each has the order that HELM gives it."""
    generator, docs = Random(_GPQA_SEED), list[Doc]()
    for position, row in enumerate(rows):
        columns = list(_GPQA_OPTIONS)
        generator.shuffle(columns)
        doc = {
            "question": row["Question"].strip(),
            "options": [row[column].strip() for column in columns],
            "answer": ascii_uppercase[columns.index("Correct Answer")],
        }
        if position not in _GPQA_EXAMPLES:
            docs.append(doc)
    return docs


def instructions_met(
    doc: Doc, results: Sequence[str], *, metadata: Mapping[str, Any]
) -> dict[str, float]:
    scores = _ifeval.score(doc, [results[0].strip()], metadata=metadata)
    return {"strict_acc": fmean(scores["inst_level_strict_acc"])}


def wildbench_conversations(rows: Iterable[Doc]) -> list[Doc]:
    """The rest would only put other models' answers and facts about the users in the samples."""
    return [
        {
            **{column: row[column] for column in ("id", "primary_tag", "checklist")},
            "messages": [
                {"role": turn["role"], "content": turn["content"]}
                for turn in row["conversation_input"]
            ],
        }
        for row in rows
    ]
