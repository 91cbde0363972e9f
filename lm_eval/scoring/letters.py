"""Finds the option that a reply to a lettered question chose."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from lm_eval.core.records import Doc
from lm_eval.scoring.filters import UNEXTRACTED, EachReplyFilter
from lm_eval.scoring.statements import (
    ANSWER_IS,
    boxes,
    is_conditional,
    statements,
    without_long_runs,
    without_styling,
)

_PUNCTUATION = str.maketrans("。、【】「」“”،", '.,[][]"",')
_DELIMITER = re.compile(r"\\[()\[\]]|</?(?:b|strong|em)>")
_DECORATION = " \t*_`$()[]{}.:\"'"
_OPEN, _CLOSE = r"[*_`$(\[{<\"' ]", r"[*_`$)\]}>\"' ]"
_NAMED = r"(?i:option|choice|letter|opción|opção|l'option|la|die|вариант|选项|選項)"
_REASON = r"(?:because|since|as|is|given|which|due)\b"
# Not the start of a word or a formula, the article, or the pronoun.
_CAPITAL = (
    rf"(?![AI] (?!{_REASON}|and\b|or\b)[a-z])[A-Z](?![A-Za-zÀ-ɏ0-9]|[_'’^-][A-Za-z0-9{{]| ?[=+?])"
)
_SMALL = rf"[a-z](?=[*_`$)\]}}\"']*(?: *\r?$|[.,](?!\w))|\)|(?<![ai]) {_REASON}| (?:or|and) )"
_LETTER = rf"(?P<letter>{_CAPITAL}|{_SMALL})"

_ANOTHER = rf"{_OPEN}{{0,6}}(?:{_NAMED} ?\(?)?[A-Za-z](?![A-Za-z0-9'’])"
_OR = r"(?:or(?: maybe| perhaps| possibly)?|and/or|oder|ou|o|или|/|或者?|または)"
_AND = r"(?:,? ?(?:and|as well as|und|et|y|и|&|和|与|及|と)|[,; ])"
_ALL_HOLD = r"(?:are |seem )(?:both |all |equally )?(?:correct|right|true|valid|plausible|possible)"
_LIST_ENDS = rf"{_CLOSE}*(?:[.;,!]|\r?$|(?!is){_REASON}|{_ALL_HOLD})"
# What follows the first letter of "A or B", of "A, B and C", or of "A) red or B) green".
_SEVERAL = re.compile(
    rf"(?!\) [A-Z]\b){_CLOSE}{{0,6}}(?:[,(]? ?{_OR}(?! a \w){_ANOTHER}"
    rf"|(?:{_AND}{_ANOTHER}{_CLOSE}{{0,4}}){{1,3}}?(?:{_AND}{_ANOTHER})?{_LIST_ENDS}"
    r"(?!(?<=,) ?(?:and )?[A-Z]\b))"
    r"|\)[^\n.()]{1,60}(?: or| and|,) \(?[A-Z]\)(?! (?:is|are|was|does|has)\b)",
    re.MULTILINE,
)
_BOXES_IN_A_ROW = re.compile(rf"\}}[$ ]{{0,3}}(?:{_OR}|{_AND})[$ ]{{0,3}}\\boxed\{{")
_STATED = re.compile(
    rf"(?P<cue>{ANSWER_IS})(?:[*_\s]*{_NAMED}(?![a-z]))?(?:\s|{_OPEN})*{_LETTER}", re.MULTILINE
)
_BOXED = re.compile(rf"{_OPEN}*(?:(?i:answer:)|{_NAMED}(?![a-z]))?{_OPEN}*{_LETTER}")
_ENDS_A_LABEL = re.compile(rf"[).:]|{_CLOSE}*$")
_OPENING = re.compile(r"[*_$(\[]{0,3}([A-Z])[*_$]{0,2}(?=[.):\]](?!\w\.))")
_OPTION = rf"(?:{_NAMED} )?{_OPEN}{{0,3}}([A-Z]){_CLOSE}{{0,3}}"
# A whole sentence, such as "Option B is correct." or "I choose B."
_ENDORSED = re.compile(
    rf"(?:^|(?<=[.!] ))(?:(?:So|Thus|Hence|Therefore),? )?[*_]*(?:{_OPTION} is (?:correct|right"
    r"|the (?:(?:correct|right|best) )?(?:answer|option|choice))"
    rf"|I(?: would|'d)? (?:choose|pick|select) {_OPTION})"
    r"[*_]*(?:[.!](?!\w)|\r?$|,? ?(?:because|since)\b)",
    re.MULTILINE,
)


class _Statement(NamedTuple):
    """The greatest counts: the last of the firm ones, if there are any."""

    is_firm: bool
    position: int
    letter: str
    names_several: bool


def chosen_letter(reply: str, options: Sequence[str]) -> str | None:
    """None if the reply gives no answer, or several. A stray capital is never taken for one."""
    letters, text = tuple(ascii_uppercase[: len(options)]), _plain(reply).strip()
    lines = text.splitlines() or [""]
    alone = [line.strip(_DECORATION) for line in lines if line.strip(_DECORATION)] or [""]
    if alone[0].upper() in letters and not (alone[1:] and alone[1].upper() in letters):
        return alone[0].upper()
    if stated := _last_statement(text, letters):
        return None if stated.names_several else stated.letter
    if alone[-1] in letters and not (alone[1:] and alone[-2] in letters):
        return alone[-1]
    if endorsed := set(map("".join, _ENDORSED.findall(text))) & set(letters):
        return endorsed.pop() if len(endorsed) == 1 else None
    # One line that opens with a letter is an answer; several are the options, repeated.
    opened = [found for line in lines if (found := _OPENING.match(line.strip()))]
    if len({found[1] for found in opened}) == 1 and opened[0][1] in letters:
        return None if _SEVERAL.match(opened[0].string, opened[0].end()) else opened[0][1]
    texts = [_plain(option).strip(_DECORATION).lower() for option in options]
    first_line = alone[0].lower()
    return letters[texts.index(first_line)] if first_line and first_line in texts else None


class StatedLetter(EachReplyFilter):
    """For a task that asks for a box or for "the answer is", and takes nothing less."""

    def filter_reply(self, reply: str, doc: Doc) -> str:
        stated = _last_statement(_plain(reply), ascii_uppercase[: len(doc["options"])])
        return stated.letter if stated and not stated.names_several else UNEXTRACTED


def _plain(reply: str) -> str:
    text = unicodedata.normalize("NFKC", reply).translate(_PUNCTUATION)
    text = without_long_runs(re.sub(" {2,}", " ", _DELIMITER.sub("$", without_styling(text))))
    return _BOXES_IN_A_ROW.sub(" or ", re.sub(r"\\boxed ([A-Z])\b", r"\\boxed{\1}", text))


def _last_statement(text: str, offered: Sequence[str]) -> _Statement | None:
    return max((each for each in _statements(text) if each.letter in offered), default=None)


def _statements(text: str) -> Iterator[_Statement]:
    # Without a colon, a small letter may well be a variable: "so the answer is c".
    for found in statements(_STATED, text):
        is_clear = found["letter"].isupper() or ":" in found["cue"]
        several = bool(_SEVERAL.match(text, found.end()))
        is_firm = is_clear and not is_conditional(found)
        yield _Statement(is_firm, found.start(), found["letter"].upper(), several)
    for position, content in boxes(text):
        if boxed := _BOXED.match(content):
            letter, several = boxed["letter"], bool(_SEVERAL.match(content, boxed.end()))
            if several or _ENDS_A_LABEL.match(content, boxed.end()):
                yield _Statement(letter.isupper(), position, letter.upper(), several)
