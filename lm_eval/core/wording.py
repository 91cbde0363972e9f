"""Small phrases that messages share."""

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
