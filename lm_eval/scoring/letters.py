"""Finds where a reply states its answer, and which option of a lettered question it chose."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from lm_eval.scoring.numbers import braced, without_styling

# A model stuck in a loop opens thousands of boxes or formulas; don't follow each to the end.
LONGEST_ANSWER = 500
_LONGEST_LEAD_IN = 80

# Each language's word for "answer", and the verb that may stand in for a colon after it.
_CUES = {
    r"answer|(?:correct|right|best|my|final) (?:option|choice|letter)": "is|(?:would|must) be",
    "antwort": "ist|lautet",
    "antwoord": "is",
    "r[ée]ponse(?: correcte| finale)?": "est",
    "respuesta(?: correcta| final)?": "es",
    "resposta(?: correta| final)?": "é",
    "risposta(?: corretta| finale)?": "è",
    "jawaban(?:nya| yang benar)?": "adalah",
    "jibu(?: sahihi)?": "ni",
    "đáp án(?: đúng)?": "là",
    "cevap|odpowiedź|ответ|उत्तर|উত্তর": "[-—]",
    "(?:ال)?(?:إجابة|جواب)(?: الصحيحة?)?": "هي|هو",
    "答案|正确选项|正確選項": "(?:应该|應該|应|應)?[是为為选選]",
    "答え|正解|解答": "は",
    "정답|답": "은",
    "คำตอบ|" + unicodedata.normalize("NFKC", "คำตอบ"): "คือ",
}
_ANY_CUE = "|".join(
    rf"(?:{noun})(?:[*_\" ]*:|[*_ ]*(?:{verb})(?!(?<=[a-z])[a-z])[*_ ]*:?)"
    for noun, verb in _CUES.items()
)
# A cue or a heading, unless what it opens is a list of steps or options.
ANSWER_IS = (
    rf"(?i:(?<![a-z])(?:{_ANY_CUE})|[故应應][选選]:?|<answer>"
    r"|(?m:^[#* ]{0,8}(?:final )?answer[* ]*\r?$))"
    r"(?![*_ \r]*\n[\s*(]*[1A][.)].*\n[\s*(]*[2B][.)])"
)
# The words before a cue that make it a supposition, a check or someone else's mistake.
_NOT_STATING = re.compile(
    r"(?:\b(?:(?:if|whether|unless|suppos(?:e|ing)|assum(?:e|ing)|check(?:ing)?|verify(?:ing)?"
    r"|explanation|(?:might|may|could) (?:think|say)|n[o']t (?:think|mean)|wenn|falls|si|se|если)"
    r"(?: that| of| for)?(?: the| this| our| my| die| la| a)?(?: final| correct)?"
    r"|wrong|incorrect|other|tempting|closest|(?:second|next)(?:[ -]best)?)[ *-]+"
    r"|(?:如果|假设|假設|假如|若|错误|錯誤|もし)(?:的|正确|正確)?)\Z",
    re.IGNORECASE,
)
_CONDITIONAL = re.compile(r"(?:^|[.!?\n(])[\s*]*(?:If|Had|Otherwise|Unless)\b[^.!?\n]*\Z")
_LONG_RUN = re.compile(r"[*_\s]{40,}")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*")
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


def stated_letter(reply: str, options: int) -> str | None:
    """Only a letter that is boxed or follows words such as "the answer is"."""
    stated = _last_statement(_plain(reply), ascii_uppercase[:options])
    return stated.letter if stated and not stated.names_several else None


def without_long_runs(text: str) -> str:
    """A cue's pattern would take minutes over the stars or spaces of a model stuck in a loop."""
    return _LONG_RUN.sub(lambda run: run[0][:8] + "\n" * ("\n" in run[0]) + run[0][-8:], text)


def statements(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The matches of a pattern that opens with `ANSWER_IS`, less those that only suppose."""
    return (found for found in pattern.finditer(text) if not _NOT_STATING.search(_lead_in(found)))


def is_conditional(statement: re.Match[str]) -> bool:
    """As in "If there were no friction, the answer would be C"."""
    return "would be" in statement[0] or bool(_CONDITIONAL.search(_lead_in(statement)))


def _lead_in(found: re.Match[str]) -> str:
    return found.string[max(found.start() - _LONGEST_LEAD_IN, 0) : found.start()]


def boxes(reply: str) -> Iterator[tuple[int, str]]:
    """Where each box starts, and what it holds. An empty one only echoes the instruction."""
    for box in _BOX.finditer(reply):
        if content := (braced(reply[box.end() : box.end() + LONGEST_ANSWER]) or "").strip():
            yield box.start(), content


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
