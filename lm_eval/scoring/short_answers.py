"""Where a short answer ends, when a full stop or a comma may be a part of it."""

import re
from collections.abc import Callable
from functools import reduce
from itertools import islice
from operator import getitem
from typing import Any

from lm_eval.core.records import Doc
from lm_eval.scoring.filters import EachReplyFilter
from lm_eval.scoring.token_overlap import same_words

_MOST_MARKS = 50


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
