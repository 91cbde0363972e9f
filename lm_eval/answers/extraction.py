"""Finds the answer in a reply, however it is written: a number, a letter, a phrase or a program."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from itertools import islice
from string import ascii_uppercase
from textwrap import dedent
from typing import Any, NamedTuple

# Numbers

MINUS = "−"
# A value, or None for an expression that has none, and where it ends.
Reading = tuple[Fraction | None, int]

_LONGEST_ARGUMENT = 100
_MOST_DIGITS = 2000  # Python refuses to convert many more at once
_TOO_LONG = re.compile(rf"\d{{{_MOST_DIGITS},}}")
_THIN_SPACE = re.compile(r"(?<=\d)(?:\\[,;: ]|[~\u00a0\u2009\u202f])(?=\d{3}(?!\d))")
# 12 500, but not the end of 7 20 300 or of CO2 400, nor a count and a size as in 2 500-ml jars.
_SPACED_THOUSANDS = re.compile(
    r"(?<![\dA-Za-z_^])(?<!\d[.,/: ])(?!0)\d{1,3}(?: \d{3})+(?! ?\d|-[A-Za-z])"
)
_SEPARATOR = re.compile(r"\{([,.])\}|(,)\\! ?")
# Normalising would make 102 of 10², and 11/2 of 1½.
_RAISED, _LOWERED = re.compile("⁻?[⁰¹²³⁴-⁹]+"), re.compile("[₀-₉]+")
_VULGAR = re.compile("(?<=[0-9])(?=[¼-¾⅐-⅞])")
_DASHES = str.maketrans(dict.fromkeys("‐‒–—", "-") | {"⁄": "/", "٫": ".", "٬": ","})
_RELATION = re.compile(r"\\(?:approx|to|[lg]eq?|sim)(?![a-z])|≈")
# After an operand, a dash subtracts or spans a range. Before a space, it is mostly punctuation.
_SIGN = re.compile(
    r"""(?: (?<![A-Za-z0-9)\]}%°-])[-−]
          | (?:(?<=[=({\[$])|(?<=[=({\[]\ )|(?<=\bis\ )|(?<=^)(?=.{,12}\Z))[-−]\ +
          | (?<![0-9)\]}%°]\ )(?<!\w)−\ +
        )
        (?P<between>(?:[*$€£¥₹]|\\\$|\\\()[*$ ]{0,3}|)(?=\.?\d|\\[dtc]?frac|\\sqrt|\\pi|[√π])""",
    re.VERBOSE,
)
_LITERAL = re.compile(
    r"""(?P<commas>[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(?:\.\d+)?)(?!\d)           # 1,234.5
      | (?P<points>[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,}))(?!\d)      # 1.234,5
      | (?P<comma>(?<!\d,)(?<![(\[])\d+,\d+)(?!,?\d)                            # 1,5
      | (?:\d+(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,3}(?!\d))?""",
    re.VERBOSE | re.ASCII,
)
_COMMAND = r"\\[dtc]?frac|\\sqrt|√|\\pi(?![a-z])|π"
_START = re.compile(rf"(?P<script>\^|(?<=[\w}})])_)|{MINUS}?(?:\d|(?<![\w.])\.\d|{_COMMAND})", re.A)
_OPERATION = re.compile(rf"(?P<name>{_COMMAND})(?:\[(?P<degree>[1-9])\])?")
_PROPER_FRACTION = re.compile(r" ?\\[dtc]?frac ?(?:\{\d+\}|\d) ?(?:\{\d+\}|\d)| \d\d?/\d\d?(?!\d)")
_TIMES = re.compile(r" ?(?=\\sqrt|√|\\pi(?![a-z])|π)| ?(?:\\times|\\cdot|[×·*x]) ?(?=10\^)")
_DIGIT = re.compile(rf"{MINUS}?(?:\d|\\pi)|[A-Za-z](?![A-Za-z])")
_DIGITS = re.compile(rf"{MINUS}?(?:\d+(?:\.\d+)?|\\pi)|[A-Za-z](?![A-Za-z])")
_FONT = re.compile(
    r"\\(?:(?:text|math)(?:bf|rm|it|sf|tt|normal)?|mbox|boldsymbol|bm|emph|underline)"
    r"\s*\{([^{}]*)\}|\{\\(?:bf|rm|it|sf|tt) ([^{}]*)\}"
)
_SPACING = re.compile(r"\\[!,;: ]|\\(?:q?quad|displaystyle|left|right|[Ll]arge|bf|rm)(?![a-z])|~")


def joined_digits(text: str) -> str:
    """Removes the spaces that group digits, and LaTeX's markup around a comma or a point."""
    text = _SPACED_THOUSANDS.sub(lambda number: number[0].replace(" ", ""), text)
    return _SEPARATOR.sub(r"\1\2", _THIN_SPACE.sub("", text))


def plain_digits(text: str) -> str:
    """With ASCII digits and separators, and with `MINUS` for a sign alone, next to its number."""
    text = joined_digits(text)
    text = _LOWERED.sub(r"_\g<0>", _RAISED.sub(r"^\g<0>", _VULGAR.sub(" ", text)))
    text = unicodedata.normalize("NFKC", text).translate(_DASHES)
    text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
    marked = _SIGN.sub("\\g<between>\0", text.replace("\0", " ").strip())
    return marked.replace(MINUS, "-").replace("\0", MINUS)


def numbers_in(text: str) -> list[Fraction]:
    """In order. A lone comma before three digits groups thousands, and any other is decimal."""
    text, end = _plain_formula(text), 0
    numbers = []
    while start := _START.search(text, end):
        if start["script"]:  # the 2 of m^2 or CO_2 is no answer
            end = _argument(text, start.end(), _DIGITS)[1]
            continue
        value, end = _number(text, start.start())
        numbers += [] if value is None else [value]
    return numbers


def last_number(text: str) -> Fraction | None:
    return next(reversed(numbers_in(text)), None)


def as_number(text: str) -> Fraction | None:
    """None unless the whole text is one number."""
    return _whole(_plain_formula(text))


def as_decimal(number: Fraction) -> str:
    """A long number keeps all its digits, and one that never ends gets at least 28."""
    digits = max(28, number.numerator.bit_length() // 3 + number.denominator.bit_length())
    return f"{Context(digits).divide(number.numerator, number.denominator):f}"


def braced(text: str) -> str | None:
    """What the opening brace encloses, or None if there is none or it never closes."""
    if not text.startswith("{"):
        return None
    depth = 0
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[1 : brace.start()]
    return None


def without_styling(text: str, space: str = " ") -> str:
    """Removes LaTeX's fonts, and puts `space` in the place of each of its spaces."""
    for _ in range(2):  # for \text{\textbf{C}}
        text = _FONT.sub(r"\1\2", text)
    return _SPACING.sub(space, text)


def _plain_formula(text: str) -> str:
    text = without_styling(joined_digits(text))
    return _TOO_LONG.sub(" ", plain_digits(re.sub(" +", " ", _RELATION.sub("=", text))))


def _whole(text: str) -> Fraction | None:
    value, end = _number(text, 0)
    return value if end == len(text) else None


def _number(text: str, start: int) -> Reading:
    """A product such as 2√3 or 1.5 × 10^3, a mixed number, or a quotient."""
    sign = -1 if text.startswith(MINUS, start) else 1
    value, end = _power(text, start + (sign < 0))
    if text[start:end].lstrip(MINUS).isdecimal() and (mixed := _PROPER_FRACTION.match(text, end)):
        part, after = _whole(mixed[0].strip()), mixed.end()
        if value is not None and part is not None and part < 1:
            return sign * (value + part), after
    for _ in range(2):
        if times := _TIMES.match(text, end):
            factor, end = _power(text, times.end())
            value = None if value is None or factor is None else value * factor
    if text.startswith("/", end) and (divisor := _power(text, end + 1))[0]:
        value, end = _quotient(value, divisor[0]), divisor[1]
    if value is not None and re.search(r"sqrt|pi|[√π]", text[start:end]):
        value = Fraction(f"{Decimal(value.numerator) / value.denominator:.11e}")  # 2√3 is √12
    return (None if value is None else sign * value), end


def _power(text: str, start: int) -> Reading:
    base, end = _factor(text, start)
    if not text.startswith("^", end):
        return base, end
    exponent, after = _argument(text, end + 1, _DIGITS)
    if re.match(r"\{? ?(?:\\circ|st|nd|rd|th)", text[end + 1 : end + 9]):
        return base, after
    return _raised(base, exponent), after


def _factor(text: str, start: int) -> Reading:
    if literal := _LITERAL.match(text, start):
        digits = literal[0].replace(".", "") if literal["points"] else literal[0]
        return Fraction(digits.replace(",", "" if literal["commas"] else ".")), literal.end()
    if not (operation := _OPERATION.match(text, start)):
        return None, start
    if operation["name"] in (r"\pi", "π"):
        return Fraction(math.pi), operation.end()
    first, end = _argument(text, operation.end(), _DIGITS if operation["name"] == "√" else _DIGIT)
    if not operation["name"].endswith("frac"):
        return _raised(first, Fraction(1, int(operation["degree"] or 2))), end
    second, end = _argument(text, end, _DIGIT)
    return _quotient(first, second), end


def _argument(text: str, start: int, unbraced: re.Pattern[str]) -> Reading:
    start += text.startswith(" ", start)
    ahead = text[start : start + _LONGEST_ARGUMENT]
    if (content := braced(ahead)) is not None:
        end = start + len(content) + 2
    elif bare := re.match(r"\([^()]*\)", ahead) or unbraced.match(ahead):
        content, end = bare[0].strip("()"), start + bare.end()
    else:
        return None, start
    return _whole(content.strip()), end


def _quotient(top: Fraction | None, bottom: Fraction | None) -> Fraction | None:
    return top / bottom if top is not None and bottom else None


def _raised(base: Fraction | None, exponent: Fraction | None) -> Fraction | None:
    if base is None or exponent is None or (base <= 0 and (exponent.denominator > 1 or not base)):
        return None
    digits = math.log10(max(abs(base.numerator), base.denominator))
    if exponent.denominator > 1:  # computed in floating point
        return Fraction(base**exponent) if digits < 30 and abs(exponent) < 10 else None
    return base ** int(exponent) if abs(exponent) < _MOST_DIGITS / (digits or 1) else None


# Stated answers and letters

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
    """Ordered so that `max` gives the last firm statement, or the last of all if none is firm."""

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
    """Shortens the runs of stars or spaces of a looping model, which take minutes to search."""
    return _LONG_RUN.sub(lambda run: run[0][:8] + "\n" * ("\n" in run[0]) + run[0][-8:], text)


def statements(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The matches of a pattern that opens with `ANSWER_IS`, except for suppositions."""
    return (found for found in pattern.finditer(text) if not _NOT_STATING.search(_lead_in(found)))


def is_conditional(statement: re.Match[str]) -> bool:
    """Whether it is like "If there were no friction, the answer would be C"."""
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


# Phrases and programs

_MOST_MARKS = 50
FENCE = "```"
_LANGUAGE = re.compile(r"\A(?:python3?|py)[ \t]*\r?\n", re.IGNORECASE)


def short_answer(reply: str, marks: str, is_right: Callable[[str], Any]) -> str:
    """Up to the first mark outside a number, unless a right answer such as "St. Paul" goes on."""
    found = re.finditer(rf"(?!\.\d|(?<=\d),\d)[{re.escape(marks)}]|\Z", reply)
    answers = [reply[: mark.start()] for mark in islice(found, _MOST_MARKS)]
    return next(filter(is_right, answers), answers[0])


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
