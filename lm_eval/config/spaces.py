"""No-break spaces, which come with YAML that is pasted from a web page."""

import re
from collections.abc import Iterator
from contextlib import suppress

import yaml

# A line as far as its value.
_OPENING = re.compile(rb"(?:-? |-?\xc2\xa0)*(?:[^\s:#]+:\xc2\xa0)?")
_NO_BREAK_SPACE = "\u00a0".encode()


def with_plain_spaces(content: bytes) -> bytes:
    """YAML takes `key:` and a no-break space for text. Quoted and block text stays as it is."""
    lines = content.splitlines(keepends=True) if _NO_BREAK_SPACE in content else []
    for number, line in enumerate(lines):
        opening = next(_OPENING.finditer(line))[0]
        if _NO_BREAK_SPACE in opening and number not in _lines_within_text(b"".join(lines)):
            lines[number] = opening.replace(_NO_BREAK_SPACE, b" ") + line[len(opening) :]
    return b"".join(lines) or content


def _lines_within_text(content: bytes) -> Iterator[int]:
    with suppress(yaml.YAMLError):
        for token in yaml.scan(content, yaml.CSafeLoader):
            if isinstance(token, yaml.ScalarToken) and not token.plain:
                end = token.end_mark
                yield from range(token.start_mark.line + 1, end.line + (token.style in "'\""))
