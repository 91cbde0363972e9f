"""The program in a reply that either continues the prompt's code block or opens its own."""

import re
from collections.abc import Iterable
from textwrap import dedent

FENCE = "```"
_LANGUAGE = re.compile(r"\A(?:python3?|py)[ \t]*\r?\n", re.IGNORECASE)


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
