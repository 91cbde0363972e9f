"""Turns a `doc_to_*` value (a column, template, function or literal) into a document's value."""

import ast
import re
import warnings
from collections.abc import Callable, Collection
from difflib import get_close_matches
from operator import itemgetter
from typing import Any

from jinja2 import TemplateSyntaxError, UndefinedError

from lm_eval.config.loader import Key, Source, describe
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import Doc
from lm_eval.data.templates import compile_template

_ONE_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


class DocField:
    """Only what a template renders is converted; columns and functions give values as they are."""

    def __init__(
        self,
        spec: Any,
        columns: Collection[str],
        source: Source,
        key: Key,
        convert: Callable[[str], Any] = str,
    ) -> None:
        self.spec, self.key = spec, key
        self._columns, self._source = columns, source
        self.is_template = isinstance(spec, str) and spec not in columns
        self._read: Callable[[Doc], Any]
        if self.is_template:
            render = self._compile()
            self._read = lambda doc: convert(render(doc))
        elif isinstance(spec, str):
            self._read = itemgetter(spec)
        elif callable(spec):
            self._read = spec
        else:
            literal = list(spec.values()) if isinstance(spec, dict) else spec
            self._read = lambda doc: literal

    def __call__(self, doc: Doc) -> Any:
        try:
            return self._read(doc)
        except Exception as error:
            raise self.error(self._explain(error, doc)) from error

    def error(self, cause: str) -> UsageError:
        return self._source.error(self.key, cause)

    @property
    def column(self) -> str | None:
        """The column that this is, or that it renders and nothing else."""
        if not isinstance(self.spec, str):
            return None
        variable = _ONE_VARIABLE.fullmatch(self.spec)
        name = variable[1] if variable else self.spec
        return name if name in self._columns else None

    @property
    def misspelt_column(self) -> str | None:
        """The column that a bare word nearly names. The word is taken as constant text."""
        if not (self.is_template and self.spec.isidentifier()):
            return None
        by_folded = {column.lower().strip(): column for column in self._columns}
        close = get_close_matches(self.spec.lower(), by_folded, n=1, cutoff=0.8)
        return by_folded[close[0]] if close else None

    def _compile(self) -> Callable[[Doc], str]:
        try:
            template = compile_template(self.spec)
        except TemplateSyntaxError as error:
            raise self.error(f"{self.spec!r:.80} is not a valid template: {error}") from error
        if "{" in self.spec:
            return template.render
        text = template.render()
        return lambda doc: text

    def _explain(self, error: Exception, doc: Doc) -> str:
        columns = f" The columns are {', '.join(map(repr, doc))}."
        if column := self.misspelt_column:
            return f"there is no column {self.spec!r}. Did you mean {column!r}?"
        if isinstance(error, UndefinedError):
            name = re.fullmatch(r"'(.+)' is undefined", str(error))
            return f"{error}.{did_you_mean(name[1], doc) if name else ''}{columns}"
        return describe(error) + (columns if isinstance(error, KeyError) else "")


def index_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def list_or_text(text: str) -> Any:
    if not (text.startswith("[") and text.endswith("]")):
        return text
    try:
        return _literal(text)
    except (SyntaxError, ValueError, TypeError):
        return text


def index_list_or_text(text: str) -> Any:
    return int(text) if text.isdecimal() else list_or_text(text)


def list_of_choices(text: str) -> Any:
    try:
        return _literal(text)
    except (SyntaxError, ValueError, TypeError) as error:
        raise UsageError(f"{text!r:.80} is neither a column nor a list.") from error


def _literal(text: str) -> Any:
    if "\\" not in text:
        return ast.literal_eval(text)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # LaTeX is full of escapes that Python doesn't know
        return ast.literal_eval(text)
