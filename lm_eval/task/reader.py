"""Reads a document as a task file says: its question, choices and answer."""

import re
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.records import Doc
from lm_eval.prompts.fields import (
    DocField,
    index_list_or_text,
    index_or_text,
    list_of_choices,
    list_or_text,
)
from lm_eval.task.base import AnswerKey

BAD_TARGET = "the target names none of the choices"
NULL_TARGET = "the target is null"
AMBIGUOUS_TARGET = (
    "the target could be a choice's text or its index (a column is read as text, a template as "
    "an index)"
)
TARGET_IS_TEXT = "target_is_text"
LOOKS_LIKE_ALTERNATIVES = (
    "the target looks like a list, but the data holds it as text, so it is one answer "
    "(`target_is_text: false` reads it as alternatives)"
)
_QUOTED_ITEMS = re.compile(r"""\[ *['"]""")


class DocReader:
    """The first document fixes two modes for the whole task, as it does upstream."""

    def __init__(self, config: TaskConfig, source: Source, first: Doc, *, shots: bool) -> None:
        """With `shots`, the keys of `fewshot_config` replace the task's."""
        self._config, self._source, self._columns, self._shots = config, source, list(first), shots
        has_choices = config.doc_to_choice is not None
        is_rolling = config.output_type == "loglikelihood_rolling"
        if config.doc_to_text is None and not is_rolling:
            raise source.error("doc_to_text", "this key is required.")
        if config.doc_to_target is None and not (config.process_results or config.is_only_judged):
            raise source.error("doc_to_target", "this key is required.")
        if config.output_type == "multiple_choice" and not has_choices:
            raise source.error("doc_to_choice", "a multiple_choice task needs this key.")

        own_text = DocField(config.doc_to_text, first, source, "doc_to_text", index_or_text)
        # Winograd's form: the choices are contexts, and the "text" says which is right.
        self.choices_are_contexts = has_choices and isinstance(own_text(first), Integral)
        self.text = self._field("doc_to_text", index_or_text if self.choices_are_contexts else str)
        read_target = index_list_or_text if has_choices else list_or_text
        is_text = config.target_is_text or self.choices_are_contexts
        self.target = self._field("doc_to_target", str if is_text else read_target)
        self._rendered = self._field("doc_to_target", str)
        self._keeps_text = config.corrections.on(TARGET_IS_TEXT)
        self.choices = self._field("doc_to_choice", list_of_choices)
        self._prefix = self._field("gen_prefix", str)

    def _field(self, key: str, convert: Callable[[str], Any]) -> DocField:
        own = getattr(self._config.fewshot_config, key) if self._shots else None
        if own is not None:
            return DocField(own, self._columns, self._source, ("fewshot_config", key), convert)
        return DocField(getattr(self._config, key), self._columns, self._source, key, convert)

    def prefix(self, doc: Doc) -> str:
        return str(self._prefix(doc) or "")

    def question(self, doc: Doc) -> str:
        text = self.text(doc)
        if self.choices_are_contexts:
            return self._choice_at(doc, text, self.text)
        if not isinstance(text, str):
            raise self.text.error(f"expected text, not {text!r:.80}.")
        return text

    def target_of(self, doc: Doc) -> Any:
        target = self.target(doc)
        text = self._text_behind(target, doc) if self._keeps_text else None
        return target if text is None else text

    def is_list_as_text(self, doc: Doc, key: AnswerKey) -> bool:
        """Whether `target_is_text` makes a difference to this document."""
        return str(key.target).startswith("[") and bool(self._text_behind(self.target(doc), doc))

    def _text_behind(self, target: Any, doc: Doc) -> str | None:
        """What a template rendered, if that reads as a list although the data holds it as text."""
        if not (isinstance(target, list) and self.target.is_template and self.choices.spec is None):
            return None
        text: str = self._rendered(doc)
        return text if _holds(doc, text) else None

    def answer(self, doc: Doc) -> str:
        """The answer as a worked example shows it."""
        target = self.target_of(doc)
        if isinstance(target, list):
            target = target[0] if target else ""
        if isinstance(target, Real) and self.choices.spec and not self.choices_are_contexts:
            return self._choice_at(doc, target, self.target)
        return "" if target is None else str(target)

    def answer_key(self, doc: Doc) -> AnswerKey:
        target = self.target_of(doc)
        if self.choices.spec is None:
            return AnswerKey(target)
        choices = self._choices(doc)
        gold = self.text(doc) if self.choices_are_contexts else target
        named = (_position(item, choices) for item in (gold if isinstance(gold, list) else [gold]))
        return AnswerKey(target, choices, tuple(i for i in named if i is not None))

    def missing_target(self, key: AnswerKey) -> str | None:
        if self._config.process_results or self._config.is_only_judged:
            return None
        if key.choices is not None:
            return None if key.golds else BAD_TARGET
        return NULL_TARGET if key.target is None else None

    def caveats(self, doc: Doc, key: AnswerKey) -> Iterator[str]:
        if (
            self._keeps_text
            and _QUOTED_ITEMS.match(str(key.target))
            and self.is_list_as_text(doc, key)
        ):
            yield LOOKS_LIKE_ALTERNATIVES
        if self._config.process_results:
            return
        yield from filter(None, [self.missing_target(key)])
        if (column := self.target.column) is None or not isinstance(text := doc[column], str):
            return
        if key.choices and text.isdecimal() and text in key.choices:
            as_index = int(text)
            if as_index < len(key.choices) and key.choices[as_index] != text:
                yield AMBIGUOUS_TARGET

    def _choices(self, doc: Doc) -> Sequence[str]:
        choices = self.choices(doc)
        if not isinstance(choices, list | tuple) or not choices:
            raise self.choices.error(f"expected a list of choices, not {choices!r:.80}.")
        if any(choice is None or isinstance(choice, bool) for choice in choices):
            raise self.choices.error(
                f"the choices must be text, not {choices!r:.80}. In YAML, quote yes, no and null."
            )
        return choices if all(isinstance(c, str) for c in choices) else list(map(str, choices))

    def _choice_at(self, doc: Doc, index: Any, field: DocField) -> str:
        choices = self._choices(doc)
        if index not in range(-len(choices), len(choices)):  # 1.0 is in it, as spreadsheets save 1
            raise field.error(f"{index!r} is not the index of one of {len(choices)} choices.")
        return choices[int(index)]


def _holds(value: Any, text: str) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return any(_holds(item, text) for item in items)
    return isinstance(value, str) and value.strip() == text


def _position(gold: Any, choices: Sequence[str]) -> int | None:
    if isinstance(gold, str):
        return choices.index(gold) if gold in choices else None
    return int(gold) if gold in range(len(choices)) else None
