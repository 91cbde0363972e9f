"""Reads a document as its task file says: the question, choices, answer and images."""

import ast
import base64
import binascii
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property, lru_cache
from numbers import Integral, Real
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from jinja2 import TemplateSyntaxError, UndefinedError

from lm_eval.config.functions import describe
from lm_eval.config.loader import Key, Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import Chat, Doc, EncodedImage, bytes_of, is_pillow_image, read_image
from lm_eval.data.conversations import read_chat
from lm_eval.data.templates import compile_template

# Caveats about a document's target.
BAD_TARGET = "bad_target"
KNOWN_BAD_TARGET = "known_bad_target"
NULL_TARGET = "null_target"
AMBIGUOUS_TARGET = "ambiguous_target"
TARGET_IS_TEXT = "target_is_text"
LOOKS_LIKE_ALTERNATIVES = "target_looks_like_alternatives"

_ONE_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_QUOTED_ITEMS = re.compile(r"""\[ *['"]""")
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_USUAL_COLUMNS = {
    *("question", "prompt", "input", "query", "text", "problem", "sentence", "instruction"),
    *("answer", "target", "label", "output", "gold", "response", "reference", "solution"),
}


class AnswerKey(NamedTuple):
    target: Any
    choices: Sequence[str] | None = None
    golds: tuple[int, ...] = ()  # the right choices; none if the target names no choice


class DocField:
    """One `doc_to_*` value (a column, template, function or literal), to call on a document.

    Only what a template renders is converted. Columns and functions give values as they are.
    """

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

    @cached_property
    def column(self) -> str | None:
        """The column that this is, or that it renders and nothing else."""
        if not isinstance(self.spec, str):
            return None
        variable = _ONE_VARIABLE.fullmatch(self.spec)
        name = variable[1] if variable else self.spec
        return name if name in self._columns else None

    @property
    def misspelling(self) -> str | None:
        """What to tell the user if this is a bare word that nearly names a column."""
        if not (self.is_template and self.spec.isidentifier()):
            return None
        by_folded = {column.lower().strip(): column for column in self._columns}
        close = get_close_matches(self.spec.lower(), by_folded, n=1, cutoff=0.8)
        return f"Did you mean {by_folded[close[0]]!r}?" if close else None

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
        if hint := self.misspelling:
            return f"there is no column {self.spec!r}. {hint}"
        if isinstance(error, UndefinedError):
            name = re.fullmatch(r"'(.+)' is undefined", str(error))
            return f"{error}.{did_you_mean(name[1], doc) if name else ''}{columns}"
        return describe(error) + (columns if isinstance(error, KeyError) else "")


class DocReader:
    """All of a task's fields. As upstream, the first document decides how they are read."""

    def __init__(
        self, config: TaskConfig, source: Source, first: Doc, *, shots: bool = False
    ) -> None:
        """With `shots`, the keys of `fewshot_config` replace the task's."""
        self.config, self.source, self.first, self._shots = config, source, first, shots
        self._messages = self._conversation_field()
        # By now `use_prompt` has been replaced by the keys that it stands for.
        for key, cause in config.model_copy(update={"use_prompt": None}).missing_keys.items():
            if key.startswith("doc_to_"):
                raise source.error(key, cause)
        has_choices = config.doc_to_choice is not None
        own_text = DocField(config.doc_to_text, first, source, "doc_to_text", index_or_text)
        # Winograd's form: the choices are contexts, and the "text" says which is right.
        self.choices_are_contexts = has_choices and isinstance(own_text(first), Integral)
        self.text = self._field("doc_to_text", index_or_text if self.choices_are_contexts else str)
        read_target = index_list_or_text if has_choices else list_or_text
        is_text = config.target_is_text or self.choices_are_contexts
        self.target = self._field("doc_to_target", str if is_text else read_target)
        self.choices = self._field("doc_to_choice", list_of_choices)
        self._prefix = self._field("gen_prefix", str)
        self._target_as_text = self._field("doc_to_target", str)
        self._keeps_text = config.corrections.on(TARGET_IS_TEXT)
        self._needs_target = not (config.process_results or config.needs_no_target)

    @cached_property
    def description(self) -> DocField:
        return self._field("description", str)

    @cached_property
    def for_shots(self) -> "DocReader":
        return DocReader(self.config, self.source, self.first, shots=True)

    def refuse_misspelt_columns(self) -> None:
        """A misspelt column would be constant text, and give a score that means nothing."""
        asked = [] if self.config.output_type == "loglikelihood_rolling" else [self.text]
        for field in asked if self.config.process_results else [*asked, self.target]:
            hint = field.misspelling
            if not hint and field.is_template and field.spec.lower() in _USUAL_COLUMNS:
                hint = f"The columns are {', '.join(map(repr, self.first))}."
            if hint:
                raise field.error(
                    f"there is no column {field.spec!r}. {hint} "
                    f"For constant text, write \"{{{{ '{field.spec}' }}}}\"."
                )

    def conversation(self, doc: Doc) -> Chat:
        """Empty unless the task has `doc_to_messages`."""
        if self._messages is None:
            return ()
        value = self._messages(doc)
        try:
            chat = read_chat(value)
        except UsageError as error:
            raise self._messages.error(f"{error}.") from error
        return chat[:-1] if chat[-1].calls else chat  # a model can continue text, but not a call

    def question(self, doc: Doc) -> str:
        if chat := self.conversation(doc):
            return chat[last_user_turn(chat)].content
        text = self.text(doc)
        if self.choices_are_contexts:
            return self._choice_at(doc, text, self.text)
        if not isinstance(text, str):
            raise self.text.error(f"expected text, not {text!r:.80}.")
        return text

    def prefix(self, doc: Doc) -> str:
        """The opening words of the answer."""
        return str(self._prefix(doc) or "")

    def answer(self, doc: Doc) -> str:
        """The answer as a worked example shows it."""
        target = self._target_of(doc)
        if isinstance(target, list):
            target = target[0] if target else ""
        if isinstance(target, Real) and self.choices.spec and not self.choices_are_contexts:
            return self._choice_at(doc, target, self.target)
        return "" if target is None else str(target)

    def answer_key(self, doc: Doc) -> AnswerKey:
        target = self._target_of(doc)
        if self.choices.spec is None:
            return AnswerKey(target)
        choices = self._choices(doc)
        gold = self.text(doc) if self.choices_are_contexts else target
        named = [_position(item, choices) for item in (gold if isinstance(gold, list) else [gold])]
        return AnswerKey(target, choices, tuple([i for i in named if i is not None]))

    def target_problem(self, key: AnswerKey) -> str | None:
        """The caveat of a target that no reply can be compared with."""
        if not self._needs_target:
            return None
        if key.choices is not None:
            return None if key.golds else BAD_TARGET
        return NULL_TARGET if key.target is None else None

    def is_list_as_text(self, doc: Doc, key: AnswerKey) -> bool:
        """Whether `target_is_text` makes a difference to this document."""
        return str(key.target).startswith("[") and bool(self._text_behind(self.target(doc), doc))

    def caveats(self, doc: Doc, key: AnswerKey) -> Iterator[str]:
        is_quoted = self._keeps_text and _QUOTED_ITEMS.match(str(key.target))
        if is_quoted and self.is_list_as_text(doc, key):
            yield LOOKS_LIKE_ALTERNATIVES
        if self.config.process_results:
            return
        if problem := self.target_problem(key):
            yield problem
        if (column := self.target.column) is None or not isinstance(text := doc[column], str):
            return
        if key.choices and text.isdecimal() and text in key.choices:
            as_index = int(text)
            if as_index < len(key.choices) and key.choices[as_index] != text:
                yield AMBIGUOUS_TARGET

    def _field(self, key: str, convert: Callable[[str], Any]) -> DocField:
        own = getattr(self.config.fewshot_config, key, None) if self._shots else None
        if own is not None:
            return DocField(own, self.first, self.source, ("fewshot_config", key), convert)
        return DocField(getattr(self.config, key), self.first, self.source, key, convert)

    def _conversation_field(self) -> DocField | None:
        config = self.config
        if not config.doc_to_messages:
            return None
        field = self._field("doc_to_messages", str)
        if config.num_fewshot:
            raise field.error("a conversation takes no shots, so leave num_fewshot at 0.")
        if config.doc_to_text is not None or config.output_type == "loglikelihood_rolling":
            raise field.error("it goes with neither doc_to_text nor loglikelihood_rolling.")
        if field.is_template and "{" not in field.spec:
            columns = ", ".join(map(repr, self.first))
            raise field.error(f"there is no column {field.spec!r}, only {columns}.")
        return field

    def _target_of(self, doc: Doc) -> Any:
        target = self.target(doc)
        text = self._text_behind(target, doc) if self._keeps_text else None
        return target if text is None else text

    def _text_behind(self, target: Any, doc: Doc) -> str | None:
        """What a template rendered, if that reads as a list although the data holds it as text."""
        if not (isinstance(target, list) and self.target.is_template and self.choices.spec is None):
            return None
        text: str = self._target_as_text(doc)
        return text if _holds(doc, text) else None

    def _choices(self, doc: Doc) -> Sequence[str]:
        # To render `{{column}}` and parse the list again would take most of a document's time.
        choices = doc.get(self.choices.column) if self.choices.column else None
        if type(choices) is not list:
            choices = self.choices(doc)
        if not isinstance(choices, list | tuple) or not choices:
            raise self.choices.error(f"expected a list of choices, not {choices!r:.80}.")
        if all(isinstance(choice, str) for choice in choices):
            return choices
        if any(choice is None or isinstance(choice, bool) for choice in choices):
            raise self.choices.error(
                f"the choices must be text, not {choices!r:.80}. In YAML, quote yes, no and null."
            )
        return list(map(str, choices))

    def _choice_at(self, doc: Doc, index: Any, field: DocField) -> str:
        choices = self._choices(doc)
        if index not in range(-len(choices), len(choices)):  # 1.0 is in it, as spreadsheets save 1
            raise field.error(f"{index!r} is not the index of one of {len(choices)} choices.")
        return choices[int(index)]


class ImageReader:
    """Reads `doc_to_image`. Documents that share an image, and lie close together, hold it once."""

    def __init__(self, reader: DocReader) -> None:
        config, source, key = reader.config, reader.source, "doc_to_image"
        if config.output_type == "loglikelihood_rolling":
            raise source.error(key, "a loglikelihood_rolling task scores text alone.")
        spec, file = config.doc_to_image, source.file_of(key)
        specs = spec if isinstance(spec, list) else [spec]
        self._fields = [DocField(each, reader.first, source, key, _paths) for each in specs]
        self._folder = file.parent if file else Path()
        self._decode = lru_cache(64)(read_image)
        for field in self._fields:
            if hint := field.misspelling:
                raise field.error(f"there is no column {field.spec!r}. {hint}")

    def read(self, doc: Doc, noun: str) -> tuple[EncodedImage, ...]:
        """`noun` is what an error calls the image."""
        # A template would make text of a picture, so `{{image}}` is read as the column.
        values = [doc.get(field.column) if field.column else field(doc) for field in self._fields]
        images = list[EncodedImage]()
        for value in _flattened(values):
            try:
                images.append(self._decode(self._bytes(value)))
            except (UsageError, OSError) as error:
                name = f" ({str(value)!r:.80})" if isinstance(value, str | Path) else ""
                cause = f"can't use {noun} {len(images) + 1}{name}: {error}."
                raise self._fields[0].error(cause) from error
        return tuple(images)

    def _bytes(self, value: Any) -> bytes:
        if is_pillow_image(value):
            return bytes_of(value)
        if isinstance(value, bytes | bytearray):
            return bytes(value)
        if not isinstance(value, str | Path):
            raise UsageError(f"expected an image, bytes, a data URI or a path, not {value!r:.60}")
        if isinstance(value, str) and value.startswith("data:"):
            return data_uri_bytes(value)
        if _URL.match(str(value)):
            raise UsageError("URLs are never fetched. Download it, and give its path")
        if not (path := self._folder / value).is_file():
            raise UsageError(f"there is no such file in {self._folder.resolve()}")
        return path.read_bytes()


def last_user_turn(chat: Chat) -> int:
    return max(i for i, turn in enumerate(chat) if turn.role == "user")


def data_uri_bytes(uri: str) -> bytes:
    header, _, payload = uri.partition(",")
    try:
        data = unquote_to_bytes(payload)
        return base64.b64decode(data + b"==") if header.endswith(";base64") else data
    except binascii.Error as error:
        raise UsageError("its data URI is not valid base64") from error


def index_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def list_or_text(text: str) -> Any:
    try:
        return list_of_choices(text) if text.startswith("[") and text.endswith("]") else text
    except UsageError:
        return text


def index_list_or_text(text: str) -> Any:
    return int(text) if text.isdecimal() else list_or_text(text)


def list_of_choices(text: str) -> Any:
    try:
        if "\\" not in text:
            return ast.literal_eval(text)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # LaTeX is full of escapes that Python doesn't know
            return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError) as error:
        raise UsageError(f"{text!r:.80} is neither a column nor a list.") from error


def _paths(text: str) -> Any:
    return None if text.strip() == "None" else list_or_text(text.strip())


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flattened(item)
    elif isinstance(value, Mapping):  # `datasets` stores bytes and a path; one may be missing
        yield value.get("bytes") or value.get("path") or value
    elif not (value is None or (isinstance(value, str) and not value)):
        yield value


def _holds(value: Any, text: str) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return any(_holds(item, text) for item in items)
    return isinstance(value, str) and value.strip() == text


def _position(gold: Any, choices: Sequence[str]) -> int | None:
    if isinstance(gold, str):
        return choices.index(gold) if gold in choices else None
    return int(gold) if gold in range(len(choices)) else None
