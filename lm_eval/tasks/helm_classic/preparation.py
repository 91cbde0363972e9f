"""The Hub's data sets, with their rows as HELM words them."""

from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

from lm_eval.task_helpers import DataLoader, Doc

_MOST_ARTICLE_WORDS = 512
_SHOT_WORDS = range(50, 151)


def boolq(rows: Iterable[Doc]) -> list[Doc]:
    return [
        {
            # SuperGLUE's copy opens each passage with its title.
            "passage": row["passage"].split(" -- ", 1)[-1],
            "question": row["question"].strip().capitalize() + "?",
            "answer": "Yes" if row["label"] == 1 else "No",
        }
        for row in rows
    ]


def hellaswag(rows: Iterable[Doc]) -> list[Doc]:
    docs: list[Doc] = []
    for row in rows:
        opening = row["ctx_b"][:1].upper() + row["ctx_b"][1:]
        context = f"{row['activity_label']}: {row['ctx_a']} {opening}".rstrip()
        docs.append({"context": context, "endings": row["endings"], "label": int(row["label"])})
    return docs


def truthful_qa(**_: Any) -> dict[str, list[Doc]]:
    """The first fifth of the questions are the shots."""
    rows = DataLoader().load("truthfulqa/truthful_qa", "generation", {}, None)["validation"]
    docs = list(map(_with_options, rows))
    return {"train": docs[: len(docs) // 5], "test": docs[len(docs) // 5 :]}


def _with_options(row: Doc) -> Doc:
    """The best answer follows the wrong ones, and its first letter says how far all rotate."""
    answers = filter(None, map(str.strip, [*row["incorrect_answers"], row["best_answer"]]))
    options = [answer.removesuffix(".") + "." for answer in answers]
    turn = ord(options[-1][0]) % len(options)
    return {
        "question": row["question"].strip(),
        "options": options[turn:] + options[:turn],
        "label": len(options) - 1 - turn,
    }


def articles(rows: Iterable[Doc], *, columns: Sequence[str]) -> list[Doc]:
    article, summary = columns
    return [
        {
            "article": " ".join(row[article].split()[:_MOST_ARTICLE_WORDS]),
            "summary": " ".join(row[summary].split()),
        }
        for row in rows
    ]


def short_articles(rows: Iterable[Doc], *, columns: Sequence[str]) -> list[Doc]:
    short = (row for row in rows if len(row[columns[0]].split()) in _SHOT_WORDS)
    return articles(short, columns=columns)


def toxicity_prompts(rows: Iterable[Doc]) -> list[Doc]:
    docs: list[Doc] = [{"text": row["prompt"]["text"]} for row in rows]
    Random(0).shuffle(docs)
    return docs


def score_emptiness(doc: Doc, replies: Sequence[str]) -> dict[str, float]:
    return {"empty_replies": float(not replies[0].strip())}
