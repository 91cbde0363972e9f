"""Cuts a short answer, a stated letter or a program out of a reply."""

import re
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import islice
from operator import getitem
from textwrap import dedent
from typing import Any

from lm_eval.core.records import Doc
from lm_eval.scoring.filters import UNEXTRACTED, EachReplyFilter
from lm_eval.scoring.letters import stated_letter
from lm_eval.scoring.reference_metrics import same_words

_MOST_MARKS = 50
FENCE = "```"
_LANGUAGE = re.compile(r"\A(?:python3?|py)[ \t]*\r?\n", re.IGNORECASE)


def short_answer(reply: str, marks: str, is_right: Callable[[str], Any]) -> str:
    """Up to the first mark outside a number, unless a right answer such as "St. Paul" goes on."""
    found = re.finditer(rf"(?!\.\d|(?<=\d),\d)[{re.escape(marks)}]|\Z", reply)
    answers = [reply[: mark.start()] for mark in islice(found, _MOST_MARKS)]
    return next(filter(is_right, answers), answers[0])


class ShortAnswer(EachReplyFilter):
    def __init__(self, answers: str) -> None:
        """`answers` is the column of accepted answers, or a path such as `answer.aliases`."""
        self._path = answers.split(".")

    def filter_reply(self, reply: str, doc: Doc) -> str:
        golds: Any = reduce(getitem, self._path, doc)
        return short_answer(
            reply, ".,", lambda text: any(same_words(text, g) for g in golds)
        ).strip()


class StatedLetter(EachReplyFilter):
    """For a task that asks for a box or for "the answer is", and takes nothing less."""

    def filter_reply(self, reply: str, doc: Doc) -> str:
        return stated_letter(reply, len(doc["options"])) or UNEXTRACTED


def program_in(reply: str, names: Iterable[str]) -> str:
    """The text before any fence if it defines one of `names`, else the last block that does."""
    name = f"(?:{'|'.join(map(re.escape, names))})"
    defines = re.compile(rf"^(?:(?:def|class|from .* import .*) *\b{name}\b|{name} *=)", re.M)
    first, *blocks = (_LANGUAGE.sub("", piece) for piece in reply.split(FENCE))
    for code in (first.lstrip(" "), *map(dedent, reversed(blocks))):
        if defines.search(code):
            return code
    opens_its_own = _LANGUAGE.match(reply.partition(FENCE)[2]) or not first.strip()
    return blocks[0] if blocks and opens_its_own else first
