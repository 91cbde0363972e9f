"""MMMU's validation questions, their prompts and images, and how a reply is scored."""

import re
from ast import literal_eval
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from lm_eval.answers.extraction import ANSWER_IS, numbers_in, without_long_runs
from lm_eval.task_helpers import (
    IMAGE_MARKER,
    UNEXTRACTED_KEY,
    DataLoader,
    Doc,
    Split,
    as_number,
    chosen_letter,
)

SUBJECTS = (
    *("Accounting", "Agriculture", "Architecture_and_Engineering", "Art", "Art_Theory"),
    *("Basic_Medical_Science", "Biology", "Chemistry", "Clinical_Medicine", "Computer_Science"),
    *("Design", "Diagnostics_and_Laboratory_Medicine", "Economics", "Electronics"),
    *("Energy_and_Power", "Finance", "Geography", "History", "Literature", "Manage", "Marketing"),
    *("Materials", "Math", "Mechanical_Engineering", "Music", "Pharmacy", "Physics", "Psychology"),
    *("Public_Health", "Sociology"),
)
_IMAGE = re.compile(r"<image ([1-7])>")
_PLACES = 2


def load(**unused: Any) -> dict[str, Split]:
    from datasets import concatenate_datasets

    loader = DataLoader()
    parts = [loader.load("MMMU/MMMU", subject, {}, None)["validation"] for subject in SUBJECTS]
    return {"validation": concatenate_datasets(parts)}


def prompt(doc: Doc) -> str:
    return _IMAGE.sub(IMAGE_MARKER, _as_written(doc))


def images(doc: Doc) -> list[Any]:
    """One for each mention, since options have images too, and some are mentioned twice."""
    return [doc[f"image_{number}"] for number in _IMAGE.findall(_as_written(doc))]


def _as_written(doc: Doc) -> str:
    if not (options := _options(doc)):
        return f"{doc['question']}\nAnswer the question using a single word or phrase."
    lines = "".join(f"({letter}) {option}\n" for letter, option in options.items())
    instruction = "Answer with the option's letter from the given choices directly."
    return f"{doc['question']}\n{lines}\n{instruction}"


def _options(doc: Doc) -> dict[str, str]:
    texts = literal_eval(doc["options"]) if doc["question_type"] == "multiple-choice" else ()
    return dict(zip(ascii_uppercase, map(str, texts), strict=False))


def score(doc: Doc, results: Sequence[str]) -> dict[str, Any]:
    reply, answer = results[0], doc["answer"]
    if not (options := _options(doc)):
        accepted = literal_eval(answer) if answer.startswith("['") else [answer]
        is_right = float(any(_states(reply, each) for each in accepted))
        return {"acc": is_right, "acc_with_guesses": is_right}
    letter = chosen_letter(reply, list(options.values())) or _last_mentioned(reply, options)
    is_right = float(letter == answer)
    expected = is_right if letter else 1 / len(options)
    return {"acc": is_right, "acc_with_guesses": expected, UNEXTRACTED_KEY: not letter}


def _last_mentioned(reply: str, options: dict[str, str]) -> str | None:
    """The authors' rule for a reply that states no answer."""
    ends = {letter: reply.rfind(f"({letter})") + 1 for letter in options}
    if not any(ends.values()):
        ends = {letter: _last_end(reply, text) for letter, text in options.items()}
    # Of two that end together, such as "2 and 3" and "3", the longer one is meant.
    last = max(options, key=lambda letter: (ends[letter], len(options[letter])))
    return last if ends[last] else None


def _states(reply: str, answer: str) -> bool:
    """Only the conclusion counts: what follows the last "answer is", or else the last line."""
    _, *stated = re.split(ANSWER_IS, without_long_runs(reply))
    lines = [line for line in (stated or [reply])[-1].splitlines() if re.search(r"\w", line)]
    conclusion = (lines or [""])[0 if stated else -1]
    if (number := as_number(answer)) is None:
        return bool(_last_end(conclusion, answer))
    found = numbers_in(conclusion.rpartition("=")[2])
    return round(number, _PLACES) in {round(each, _PLACES) for each in found}


def _last_end(text: str, phrase: str) -> int:
    """Where the phrase last ends as whole words, or 0. The article "a" is not the letter `A`."""
    phrase = phrase.strip().removesuffix(".")
    pattern = rf"(?<!\w)(?<!\d[.,]){re.escape(phrase)}(?!\w|[.,]\d)"
    flags = 0 if phrase in ("A", "I") and len(text.split()) > 1 else re.IGNORECASE
    return max((found.end() for found in re.finditer(pattern, text, flags) if phrase), default=0)
