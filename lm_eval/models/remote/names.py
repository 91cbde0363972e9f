"""What a hosted model's name tells about it."""

import re

_OPENAI_SNAPSHOT = re.compile(r"(openai/)?(gpt-|o)\d.*-(\d{4}-\d\d-\d\d|\d{4})|ft:.+:\w+")
# Gateways and clouds put the maker first: anthropic/claude-..., us.anthropic.claude-...
_CLAUDE = re.compile(r"(?:.*anthropic[./])?claude-(?:[a-z]+-)?(\d\d?)(?:[-.](\d\d?))?(?!\d)")


def claude_version(name: str) -> tuple[int, int] | None:
    match = _CLAUDE.match(name)
    return (int(match[1]), int(match[2] or 0)) if match else None


def is_snapshot(name: str) -> bool:
    """A date alone is not enough: anyone may serve new weights under a dated name."""
    if version := claude_version(name):
        # From 4.6 on, Anthropic's names have no date and are snapshots all the same.
        return "latest" not in name and (version >= (4, 6) or bool(re.search(r"\d{8}", name)))
    return bool(_OPENAI_SNAPSHOT.fullmatch(name))
