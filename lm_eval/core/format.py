"""How numbers, lists and untrusted text are written for people to read.

A function that takes None writes it as "", which is an empty cell in a table.
"""

import math
import re
from collections.abc import Sequence

_SHOWN = 4
# With the marks that reorder the text after them, which can disguise a name or a score.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some_of(items: Sequence[object]) -> str:
    """All of a short list, or the start of a long one."""
    shown = items if len(items) <= _SHOWN + 1 else items[:_SHOWN]
    rest = f" and {len(items) - len(shown):,} more" if len(shown) < len(items) else ""
    return ", ".join(map(str, shown)) + rest


def printable(text: str) -> str:
    """Text from data or a model, with nothing in it that a terminal would obey or choke on."""
    return _CONTROL.sub(lambda character: ascii(character[0])[1:-1], text)


def decimal(value: float | None, places: int = 4) -> str:
    """Upstream's table of scores has four places."""
    return "" if value is None else f"{value:.{places}f}"


def figure(value: float | None) -> str:
    """As `decimal`, but with an exponent where four places would show only zeros."""
    return f"{value:.1e}" if value and 1e-12 < abs(value) < 5e-5 else decimal(value)


def signed(value: float | None) -> str:
    if value is None or abs(value) <= 1e-12:
        return figure(value and 0.0)
    return ("+" if value > 0 else "") + figure(value)


def significant(value: float, digits: int) -> str:
    """At least this many digits, and no exponent at any ordinary size."""
    if not 1e-9 < abs(value) < 1e9:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def abbreviated(value: float) -> str:
    """A round number for an axis, such as 20k."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 10 * size <= abs(value) < 1e12:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def p_cell(p_value: float | None) -> str:
    return "" if p_value is None else f"{p_value:.3f}" if p_value >= 0.001 else "under 0.001"


def p_text(p_value: float) -> str:
    return f"p = {p_value:.3f}" if p_value >= 0.001 else "p under 0.001"


def milliseconds(value: float | None) -> str:
    """A percentile that falls among failed requests is infinite."""
    return "" if value is None else f"{value:,.0f} ms" if math.isfinite(value) else "failed"


def dollars(amount: float | None) -> str:
    """Whole cents from a dollar up. Below that, at least three digits of a tiny price."""
    if amount is None:
        return ""
    if amount >= 1:
        return f"${amount:,.2f}"
    places = max(6, 2 - math.floor(math.log10(amount))) if amount > 0 else 6
    return f"${amount:.{places}f}".rstrip("0").ljust(5, "0")
