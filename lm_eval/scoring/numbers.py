"""Reads the numbers in a text by value, however people and models write them."""

import math
import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

MINUS = "−"
# A value, or None for an expression that has none, and where it ends.
Reading = tuple[Fraction | None, int]

_LONGEST_ARGUMENT = 100
_MOST_DIGITS = 2000  # Python refuses to convert many more at once
_TOO_LONG = re.compile(rf"\d{{{_MOST_DIGITS},}}")
_THIN_SPACE = re.compile(r"(?<=\d)(?:\\[,;: ]|[~\u00a0\u2009\u202f])(?=\d{3}(?!\d))")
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


def plain_digits(text: str) -> str:
    """With ASCII digits and separators, and with `MINUS` for a sign alone, next to its number."""
    text = _joined_digits(text)
    text = _LOWERED.sub(r"_\g<0>", _RAISED.sub(r"^\g<0>", _VULGAR.sub(" ", text)))
    text = unicodedata.normalize("NFKC", text).translate(_DASHES)
    text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
    marked = _SIGN.sub("\\g<between>\0", text.replace("\0", " ").strip())
    return marked.replace(MINUS, "-").replace("\0", MINUS)


def numbers_in(text: str) -> list[Fraction]:
    """In order. A lone comma before three digits groups thousands; otherwise it is decimal."""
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
    return f"{Decimal(number.numerator) / number.denominator:f}"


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
    """Less LaTeX's fonts, and with `space` for each of its spaces."""
    for _ in range(2):  # for \text{\textbf{C}}
        text = _FONT.sub(r"\1\2", text)
    return _SPACING.sub(space, text)


def _plain_formula(text: str) -> str:
    text = without_styling(_joined_digits(text))
    return _TOO_LONG.sub(" ", plain_digits(re.sub(" +", " ", _RELATION.sub("=", text))))


def _joined_digits(text: str) -> str:
    return _SEPARATOR.sub(r"\1\2", _THIN_SPACE.sub(",", text))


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
