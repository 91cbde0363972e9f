"""LegalBench's prompts, from the settings that its authors publish for HELM."""

import json
from functools import cache
from typing import NamedTuple

from lm_eval.task_helpers import Doc, download

SETTINGS_URL = (
    "https://raw.githubusercontent.com/HazyResearch/legalbench/"
    "ce482446b8eac4403b6db2c17223af4514bb24e3/helm_prompt_settings.jsonl"
)


class _Settings(NamedTuple):
    """The file has a line for each of these, by subset."""

    fields: list[tuple[str, str]]  # a heading, and its column
    instruction: str
    label_column: str
    answer_noun: str
    shots: int


def instruction(doc: Doc, *, subset: str) -> str:
    return _settings(subset).instruction + "\n\n"


def question(doc: Doc, *, subset: str) -> str:
    settings = _settings(subset)
    shown = "".join(f"{heading}: {doc[column]}\n" for heading, column in settings.fields)
    return f"{shown}{settings.answer_noun}:"


@cache
def _settings(subset: str) -> _Settings:
    lines = download(SETTINGS_URL).read_bytes().splitlines()
    return _Settings(*(json.loads(line)[subset] for line in lines))
