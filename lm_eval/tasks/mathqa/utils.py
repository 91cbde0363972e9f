"""MathQA keeps its options in one string: `a ) 12 , b ) 15 , ... e ) none`."""

import re

from lm_eval.task_helpers import Doc

_OPTION = re.compile(r"[a-d] \) (.*?), |e \) (.*)$")
_ALL_OPTIONS = re.compile(r"a \) (.*?), b \) (.*?), c \) (.*?), d \) (.*?), e \) (.*)")


def options(doc: Doc) -> list[str]:
    found = _ALL_OPTIONS.fullmatch(doc["options"])
    return [option.rstrip(", ") for option in found.groups()] if found else up_to_commas(doc)


def up_to_commas(doc: Doc) -> list[str]:
    return [(early or last).rstrip(", ") for early, last in _OPTION.findall(doc["options"])]
