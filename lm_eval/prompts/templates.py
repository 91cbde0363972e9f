"""Jinja2, set up as task files expect it."""

import re
from functools import lru_cache

from jinja2 import Environment, StrictUndefined, Template


def _regex_replace(text: str, pattern: str, repl: str, count: int = 0) -> str:
    return re.sub(pattern, repl, text, count=count)


ENVIRONMENT = Environment(undefined=StrictUndefined, keep_trailing_newline=True)
ENVIRONMENT.filters["regex_replace"] = _regex_replace


@lru_cache(maxsize=1024)
def compile_template(source: str) -> Template:
    template = ENVIRONMENT.from_string(source)
    # Each rendering copies these, which from the usual ChainMap is half of its time.
    template.globals = dict(template.globals)
    return template
