"""Finding the answer in mathematical text, and comparing two answers by their spelling."""

import re
from decimal import Decimal

from lm_eval.scoring.statements import braced, last_stated

# The cleaning of Hendrycks et al. 2021 (MATH), in order.
_REWRITES = [
    ("\n", ""),
    (r"\!", ""),
    ("\\\\", "\\"),
    ("tfrac", "frac"),
    ("dfrac", "frac"),
    *((markup, "") for markup in (r"\left", r"\right", r"^{\circ}", r"^\circ", r"\$")),
]
_UNIT = r"\text{ "


def boxed_answer(text: str) -> str | None:
    """What the last `\\boxed` holds. One without braces, as in `$\\boxed 5$`, comes first."""
    if r"\boxed " in text:
        return text.rpartition(r"\boxed ")[2].partition("$")[0]
    _, command, rest = text.rpartition(r"\boxed")
    return braced(rest) if command else None


def between_dollars(text: str) -> str:
    """All from the first dollar sign to the last, or the whole text if it has fewer than two."""
    return text[text.find("$") + 1 : text.rfind("$")] if text.count("$") > 1 else text


def stated_answer(reply: str) -> str | None:
    """The answer that a reply votes for: that of `marked_answer`, in one spelling."""
    answer = marked_answer(reply)
    return plain_number(clean(answer) or answer) if answer else None


def marked_answer(reply: str) -> str | None:
    """The last box, else what "the answer is" last states, else the last formula."""
    return boxed_answer(reply) or last_stated(reply) or last_formula(reply)


def is_right_answer(reply: str, gold: str) -> bool:
    """By MATH's comparison. A reply that marks no answer is one as a whole."""
    answer = marked_answer(reply) or reply.strip().removesuffix(".")
    numbers = plain_number(answer.strip()), plain_number(gold)
    return bool(answer) and (same_once_cleaned(answer, gold) or numbers[0] == numbers[1])


def last_formula(text: str) -> str | None:
    formulas = re.findall(r"(?<!\\)\$+((?:\\.|[^$\\])+)\$+", re.sub(r"(?<!\\)\\[][()]", "$", text))
    return formulas[-1] if formulas else None


def plain_number(text: str) -> str:
    """One spelling for each decimal number (`042.50` is `42.5`). Other text is left alone."""
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)", text):
        return text
    digits = f"{Decimal(text):f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def same_once_cleaned(answer: str, gold: str) -> bool:
    """MATH's own comparison, which takes both texts as they are if either can't be cleaned."""
    cleaned = clean(answer), clean(gold)
    return answer == gold if None in cleaned else cleaned[0] == cleaned[1]


def clean(text: str) -> str | None:
    """Remove what doesn't change an answer's meaning. None where MATH's rule gives up."""
    for old, new in _REWRITES:
        text = text.replace(old, new)
    if text.count(_UNIT) > 1:
        return None
    text = text.partition(_UNIT)[0].replace(r"\%", "")
    text = re.sub(r"(^|[ {])\.", r"\g<1>0.", text)
    text = re.sub(r"(?s)^[^=]{0,2}=(?=[^=]*\Z)", "", text)
    if _lacks_argument(text, r"\sqrt"):
        return None
    text = re.sub(r"\\sqrt([^{])", r"\\sqrt{\1}", text).replace(" ", "")
    with_braces = _brace_fractions(text)
    if with_braces is None:
        return None
    return _slash_to_fraction("1/2" if with_braces == "0.5" else with_braces)


def _lacks_argument(text: str, command: str) -> bool:
    return text.endswith(command) or command * 2 in text


def _brace_fractions(text: str) -> str | None:
    rewritten, *fractions = text.split(r"\frac")
    for rest in fractions:
        if not rest:
            return None
        if rest[0] == "{":
            rewritten += rf"\frac{rest}"
        elif len(rest) == 1:
            return text
        elif rest[1] == "{":
            rewritten += rf"\frac{{{rest[0]}}}{rest[1:]}"
        else:
            rewritten += rf"\frac{{{rest[0]}}}{{{rest[1]}}}{rest[2:]}"
    return rewritten


def _slash_to_fraction(text: str) -> str | None:
    if text.count("/") != 1:
        return text
    try:
        top, bottom = map(int, text.split("/"))
    except ValueError:
        return None
    return rf"\frac{{{top}}}{{{bottom}}}" if text == f"{top}/{bottom}" else text
