"""MBPP's examples, the code in a chat reply, and its score."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lm_eval.answers.extraction import program_in
from lm_eval.task_helpers import Doc, as_repeats, corrects, limit_caveat, pass_at, run_tests

_EXAMPLE_IDS = (2, 3, 4)
_SETUP = "mbpp_setup_code"
_CALLED = re.compile(r"(\w+) *\(")
# The prompt has already named the language, so the word that this skips is the code's first.
_AFTER_FIRST_WORD = re.compile(r"\w*\n?(.*?)\n?```", re.DOTALL)


def authors_examples(prompt_split: Iterable[Doc]) -> list[Doc]:
    return [doc for doc in prompt_split if doc["task_id"] in _EXAMPLE_IDS]


def tests(doc: Doc) -> str:
    return "\n".join(doc["test_list"][:3])


def score(doc: Doc, results: Sequence[Any], *, metadata: Mapping[str, Any]) -> dict[str, Any]:
    # It comes after the program, whose classes it may use.
    setup = f"{doc['test_setup_code']}\n" if needs_setup(doc) and corrects(_SETUP, metadata) else ""
    endings = run_tests(as_repeats(results[0]), setup + tests(doc), metadata)
    return {"pass_at_1": pass_at(1, endings), **limit_caveat(endings)}


def needs_setup(doc: Doc) -> str | None:
    return _SETUP if doc.get("test_setup_code") else None


def extract_programs(replies: Iterable[Iterable[str]], docs: Sequence[Doc]) -> list[list[str]]:
    return [
        [program_in(reply, _CALLED.findall(tests(doc))) for reply in draws]
        for draws, doc in zip(replies, docs, strict=True)
    ]


def extract_as_upstream(replies: Iterable[Iterable[str]], docs: Sequence[Doc]) -> list[list[str]]:
    """Nothing, if the reply opens a fence of its own or closes none."""
    found = ([_AFTER_FIRST_WORD.match(reply) for reply in draws] for draws in replies)
    return [[code[1] if code else "" for code in draws] for draws in found]
