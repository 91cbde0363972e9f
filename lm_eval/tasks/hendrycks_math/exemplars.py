"""Minerva's four worked examples, with the small differences that each task's scores rest on."""

from collections.abc import Iterable
from typing import NamedTuple

from lm_eval.task_helpers import Doc, download

_URL = (
    "https://raw.githubusercontent.com/ZubinGou/math-evaluation-harness/"
    "db77bc6bb2a17c90ed2d63e88ebd8c40a82858c5/prompts/cot/minerva_math.md"
)
_SHA256 = "6637ad6e3ece303c059196bebdc3607ab9f617f4a57f73ac44afeb7f4320c829"


class _Edit(NamedTuple):
    example: int
    field: str
    offset: int  # in the text as downloaded
    removed: int
    inserted: str


_SPACING = (
    _Edit(0, "problem", 34, 0, " "),
    _Edit(0, "solution", 61, 1, " "),
    _Edit(0, "solution", 130, 1, " "),
    _Edit(0, "solution", 208, 1, " "),
    _Edit(2, "solution", 281, 1, "\n"),
    _Edit(3, "problem", 137, 1, "\n"),
)


def for_leaderboard() -> list[Doc]:
    return _edited([*_SPACING, _Edit(2, "solution", 305, 1, ""), _Edit(3, "problem", 52, 1, "")])


def for_minerva() -> list[Doc]:
    examples = _edited(_SPACING)
    examples[0]["problem"] = examples[0]["problem"].removesuffix("}")
    return examples


def _edited(edits: Iterable[_Edit]) -> list[Doc]:
    prompt = download(_URL, _SHA256).read_text(encoding="utf-8").replace("\\\\", "\\")
    examples = []
    for part in prompt.strip().split("\n\n\n"):
        problem, _, solution = part.partition("\n")[2].partition("\nSolution:\n")
        examples.append({"problem": problem, "solution": solution})
    for example, field, offset, removed, inserted in sorted(edits, reverse=True):
        text = examples[example][field]
        examples[example][field] = text[:offset] + inserted + text[offset + removed :]
    return examples
