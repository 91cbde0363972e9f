"""MMLU-Pro's two prompts: one scored by the letters' likelihood, one that asks for reasoning."""

from collections.abc import Iterable
from string import ascii_uppercase

from datasets import Dataset

from lm_eval.task_helpers import Doc

_THINK = "Let's think step by step."


def in_category(dataset: Dataset, category: str) -> list[Doc]:
    return [row for row in dataset.to_list() if row["category"] == category]


def letters(doc: Doc) -> list[str]:
    return list(ascii_uppercase[: len(doc["options"])])


def ask_for_letter(doc: Doc) -> str:
    return f"{doc['question']}\n{_lettered(doc['options'])}Answer:"


def ask_for_reasoning(doc: Doc) -> str:
    options = _lettered(option.strip() for option in doc["options"])
    return f"Question:\n{doc['question']}\nOptions:\n{options}Answer: {_THINK}"


def worked_answer(doc: Doc) -> str:
    reasoning: str = doc["cot_content"]
    return reasoning.removeprefix(f"A: {_THINK} ")


def _lettered(options: Iterable[str]) -> str:
    return "".join(f"{ascii_uppercase[i]}. {option}\n" for i, option in enumerate(options))
