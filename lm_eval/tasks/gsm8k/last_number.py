"""The last number in a reply, read as a number: `$1,250.00` is 1250."""

import re

from lm_eval.core.records import Doc
from lm_eval.scoring import numbers
from lm_eval.scoring.filters import UNEXTRACTED, EachReplyFilter

_FLEXIBLE_EXTRACT = re.compile(r"-?[$0-9.,]{2,}|-?[0-9]+")


def last_number(text: str) -> str:
    number = numbers.last_number(text)
    return UNEXTRACTED if number is None else numbers.as_decimal(number)


class LastNumber(EachReplyFilter):
    def filter_reply(self, reply: str, doc: Doc) -> str:
        return last_number(reply)


def missed_by_flexible_extract(doc: Doc, reply: str) -> str | None:
    gold = last_number(doc["answer"])
    if last_number(reply) != gold:
        return None
    extracted = re.sub("[$,]", "", _FLEXIBLE_EXTRACT.findall(reply)[-1]).removesuffix(".")
    if extracted == gold:
        return None
    return "the last number is right, but flexible-extract misreads it (see gsm8k_numeric)"
