"""The outside texts that prompts are made of: word lists, essays and two sets of questions."""

import json
import re
from functools import cache, lru_cache
from typing import NamedTuple

from lm_eval.data.downloads import ready_nltk
from lm_eval.task_helpers import DataLoader, download, require

ESSAYS = "baber/paul_graham_essays"
SQUAD_URL = "https://rajpurkar.github.io/SQuAD-explorer/dataset/dev-v2.0.json"
HOTPOT_URL = (
    "https://huggingface.co/datasets/namlh2004/hotpotqa/resolve/"
    "7e54db4656209750ff487f6fdf8e39a66dba136b/hotpot_dev_distractor_v1.json"
)


class Question(NamedTuple):
    text: str
    answers: list[str]
    needed: list[str]  # the paragraphs that come with the question
    related: list[str]  # the rest of their article


class QuestionSet(NamedTuple):
    questions: list[Question]
    paragraphs: list[str]


def words(*categories: str) -> list[str]:
    lists = require("wonderwords", extra="ruler").RandomWord()
    return sorted(lists.filter(include_categories=categories))


@cache
def essay_words() -> list[str]:
    essays = DataLoader().load(ESSAYS, None, {}, None)["train"]
    return re.split(r"\s+", " ".join(essays["text"]))


@lru_cache(maxsize=8)
def essay_sentences(first_words: int) -> list[str]:
    return list(
        ready_nltk(extra="ruler").sent_tokenize(" ".join(essay_words()[:first_words]).strip())
    )


def squad() -> QuestionSet:
    questions: list[Question] = []
    paragraphs: set[str] = set()
    for article in json.loads(download(SQUAD_URL).read_bytes())["data"]:
        texts = [paragraph["context"] for paragraph in article["paragraphs"]]
        paragraphs.update(texts)
        for own, paragraph in zip(texts, article["paragraphs"], strict=True):
            related = [text for text in texts if text != own]
            questions += [
                Question(qa["question"], [a["text"] for a in qa["answers"]], [own], related)
                for qa in paragraph["qas"]
                if not qa["is_impossible"]
            ]
    return QuestionSet(questions, sorted(paragraphs))


def hotpot() -> QuestionSet:
    questions = []
    for row in json.loads(download(HOTPOT_URL).read_bytes()):
        needed = [title + "\n" + "".join(sentences) for title, sentences in row["context"]]
        questions.append(Question(row["question"], [row["answer"]], needed, []))
    return QuestionSet(questions, sorted({text for asked in questions for text in asked.needed}))
