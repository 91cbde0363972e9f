"""QuAC: one question of each dialogue, after the turns that lead to it."""

import json
from random import Random
from typing import Any

from lm_eval.task_helpers import Doc, download

URL = "https://s3.amazonaws.com/my89public/quac/{split}_v0.2.json"
_NO_ANSWER = "CANNOTANSWER"
_NO_ANSWER_IN_WORDS = ("Not enough information", "Cannot answer", "Do not know")


def load(**_: Any) -> dict[str, list[Doc]]:
    """A single generator picks every question, so the splits' order matters."""
    generator, splits = Random(0), {}
    for split in ("train", "val"):
        dialogues = json.loads(download(URL.format(split=split)).read_bytes())["data"]
        splits[split] = [_question_of(dialogue, generator) for dialogue in dialogues]
    return splits


def _question_of(dialogue: Doc, generator: Random) -> Doc:
    section = dialogue["paragraphs"][0]
    # HELM leaves out the turn just before the question.
    *earlier, _, asked = section["qas"][: generator.randint(3, len(section["qas"]))]
    answers = list(dict.fromkeys(answer["text"] for answer in asked["answers"]))
    return {
        "title": dialogue["title"],
        "background": dialogue["background"],
        "section": dialogue["section_title"],
        "passage": section["context"].removesuffix(f" {_NO_ANSWER}"),
        "history": [
            {"question": turn["question"], "answer": turn["orig_answer"]["text"]}
            for turn in earlier
        ],
        "question": asked["question"],
        "answers": [*answers, *_NO_ANSWER_IN_WORDS] if answers == [_NO_ANSWER] else answers,
    }
