"""The words of an answer, apart from how it is written."""

import re
import unicodedata

import regex

from lm_eval.scoring.numbers import MINUS, plain_digits

# Not the label A of "A, C", "A C" or "A and C".
_ARTICLE = re.compile(r"^[\W_]*(?:the|an|a(?!\s+(?:and\b|or\b|[&+/-]|[a-z](?![\w.-]))))\s+(?=.*\w)")
# Unicode files these under punctuation, but they change what an answer means.
_MEANINGFUL = "#%&@"
_WHOLE_NUMBER = re.compile(rf"({MINUS}?(?:(?<![\w.])\.)?\d+(?:[.,:/-]\d+)*)")
_THOUSANDS = re.compile(rf"{MINUS}?[1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d+)?")
# A character, with its accents, of a script that puts no spaces between words.
_UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]\p{M}*"
)


def essential_words(text: str) -> list[str]:
    """Without case, punctuation or a leading article. -5, 3.5, C++ and A stay what they are."""
    words = []
    plain = _ARTICLE.sub("", spaced(plain_digits(text)).casefold())
    for i, piece in enumerate(_WHOLE_NUMBER.split(plain)):
        if i % 2:
            words.append(piece.replace(",", "") if _THOUSANDS.fullmatch(piece) else piece)
        else:
            words += "".join(map(_without_punctuation, piece)).split()
    return words or text.split()


def _without_punctuation(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Pd" or character in "/,":
        return " "
    is_dropped = (category[0] == "P" and character not in _MEANINGFUL) or character == "`"
    return "" if is_dropped else character


def spaced(text: str) -> str:
    """Makes a word of each character of Chinese, Japanese, Thai and the like."""
    return str(_UNSPACED.sub(r" \g<0> ", text))


def is_unspaced(text: str) -> bool:
    """Whether most of its words are in such a script, rather than a name or two."""
    others, characters = _UNSPACED.subn(" ", text)
    return bool(characters > len(re.findall(r"[^\W\d]+", others)))
