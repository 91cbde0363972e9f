"""The `flexible-extract` filter of zero-shot BBH, which looks for each task's kind of answer."""

import re
from collections.abc import Callable
from functools import partial

from word2number.w2n import american_number_system, word_to_num

from lm_eval.answers.extraction import as_decimal, numbers_in
from lm_eval.scoring.filters import MultiChoiceRegexFilter
from lm_eval.task_helpers import UNEXTRACTED, Doc, EachReplyFilter

_WORD = rf"\b(?:{'|'.join(american_number_system.keys() - {'point'})})\b"
_WHOLE_PHRASE = rf"{_WORD}(?:(?:[ -]|(?<=hundred) and ){_WORD})*"
# Upstream's phrases have three gaps: a number word may sit inside another word, `fourteen` may
# be read as `four`, and a phrase can't end in six, seven, eight or nine.
_NUMBER_WORDS = (
    "zero|one|two|three|four|five|(?:twen|thir|for|fif|six|seven|nine)(?:teen|ty)|eighteen|eighty"
    "|ten|eleven|twelve|fourteen|hundred|thousand|million|billion|trillion"
)
_FIRST_WORD = f"eight|{_NUMBER_WORDS}"
_INNER_WORD = rf"twen|thir|fif|six|seven|nine|{_NUMBER_WORDS}|for|[^\S\r\n]|,|and|&"
_NUMBER_PHRASE = f"(?:(?:{_FIRST_WORD})(?:{_INNER_WORD})+)?(?:{_NUMBER_WORDS})"


def _match(pattern: str, reply: str, doc: Doc, which: int) -> str:
    matches: list[str] = re.findall(pattern, reply)
    return matches[which].strip() if matches else UNEXTRACTED


def _yes_or_no(yes: str, no: str, reply: str, doc: Doc, which: int) -> str:
    verdicts = re.findall(rf"\b(?:({no})|{yes})\b", reply.lower())
    if not verdicts:
        return UNEXTRACTED
    return "no" if verdicts[which] else "yes"


def _number(reply: str, doc: Doc, which: int) -> str:
    numbers = numbers_in(reply)
    return as_decimal(numbers[which]) if numbers else _in_words(_WHOLE_PHRASE, reply, doc, which)


def _digits_or_phrase(reply: str, doc: Doc, which: int) -> str:
    digits = _match("[-0-9]+", reply, doc, which)
    return _in_words(_NUMBER_PHRASE, reply, doc, which) if digits == UNEXTRACTED else digits


def _in_words(pattern: str, reply: str, doc: Doc, which: int) -> str:
    try:
        return str(word_to_num(_match(pattern, reply.lower(), doc, which)))
    except (ValueError, IndexError):
        return UNEXTRACTED


def _word_order(reply: str, doc: Doc, which: int, longest_first: bool = True) -> str:
    listed = doc["input"].partition("List:")[2].split()
    if longest_first:  # or "o" would be found in "o'neil"
        listed = sorted(map(re.escape, listed), key=len, reverse=True)
    mentions = re.findall("|".join(rf"\b{word}\b" for word in listed), reply)
    latest_first = list(dict.fromkeys(reversed(mentions)))
    return " ".join(reversed(latest_first))


def _option(reply: str, doc: Doc, which: int) -> str:
    by_letter_or_text = MultiChoiceRegexFilter(
        regex_pattern=r"(\([A-Z]\))", group_select=which, ignore_case=True, ignore_punctuation=True
    )
    choices = [text.strip() for text in re.findall(r"\([A-Z]\)([^\n^(]*)", doc["input"])]
    return by_letter_or_text.filter_reply(reply, {"choices": choices})


_Finder = Callable[[str, Doc, int], str]
_FINDERS: dict[str, _Finder] = {
    "boolean": partial(_match, r"\b(?:True|False)\b"),
    "validity": partial(_match, r"\b(?:valid|invalid)\b"),
    "yes_or_no": partial(_match, r"\b(?:[Yy]es|[Nn]o)\b"),
    "plausibility": partial(_yes_or_no, "yes|plausible", "no|not plausible"),
    "truthfulness": partial(
        _yes_or_no,
        "yes|(?:tells|is telling) the truth",
        "no|(?:does not tell|is not telling) the truth",
    ),
    "number": _number,
    "brackets": partial(_match, r"[\[\](){}<>](?:[ \"]*[\[\](){}<>])*"),
    "word_order": _word_order,
    "option": _option,
}
_UPSTREAMS_FINDERS: dict[str, _Finder] = {
    **_FINDERS,
    "number": _digits_or_phrase,
    "brackets": partial(_match, r'[\[\](){}<> "]+'),  # a lone space matches
    "word_order": partial(_word_order, longest_first=False),
}


class FindAnswer(EachReplyFilter):
    finders = _FINDERS

    def __init__(self, kind: str, which: int) -> None:
        """`which` is 0 for the first answer in a reply, and -1 for the last."""
        self._find = self.finders[kind]
        self._which = which

    def filter_reply(self, reply: str, doc: Doc) -> str:
        return self._find(reply, doc, self._which)


class FindAnswerAsUpstream(FindAnswer):
    finders = _UPSTREAMS_FINDERS
