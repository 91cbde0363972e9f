"""The built-in filters, under upstream's names and arguments, and a task's chains of them."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from string import ascii_uppercase
from typing import Any

from lm_eval.answers.extraction import as_decimal, last_number, short_answer, stated_letter
from lm_eval.answers.text_metrics import same_words
from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.imports import Registry
from lm_eval.core.records import Doc

UNEXTRACTED = "[invalid]"
# For named entities and parts of speech, as the Masakhane benchmarks score them.
_LABELS = {
    synonym: label
    for label, synonyms in {
        "per": "per person persons people",
        "loc": "loc location places country counties continent",
        "org": "org organization company",
        "date": "date time",
    }.items()
    for synonym in synonyms.split()
}
_LABEL = re.compile(rf"\b({'|'.join(_LABELS)})\s*:")
_SPAN = re.compile(r"\b(PER|LOC|ORG|DATE):([^$]+)")
_TAGGED_WORD = re.compile(r"\('[^']*', '([^']*)'\)")


class Filter(ABC):
    """A step between a model's replies and the metrics."""

    def __init__(self, **kwargs: Any) -> None:  # noqa: B027 (subclasses pass their options up)
        pass

    @abstractmethod
    def apply(self, resps: Iterable[Any], docs: Sequence[Doc]) -> Iterable[Any]:
        """Map a whole task at once: for each request, a list of its repeats and its document."""


class EachReplyFilter(Filter):
    """A filter that treats every reply on its own."""

    def apply(self, resps: Iterable[Any], docs: Sequence[Doc]) -> Iterable[Any]:
        return [
            [self.filter_reply(reply, doc) for reply in replies]
            for replies, doc in zip(resps, docs, strict=False)
        ]

    @abstractmethod
    def filter_reply(self, reply: Any, doc: Doc) -> Any: ...


class TakeFirstFilter(Filter):
    def __init__(self) -> None:
        pass

    def apply(self, resps: Iterable[Any], docs: Sequence[Doc]) -> Iterable[Any]:
        return [replies[0] for replies in resps]


class TakeKFilter(Filter):
    def __init__(self, k: int) -> None:
        self.k = k

    def apply(self, resps: Iterable[Any], docs: Sequence[Doc]) -> Iterable[Any]:
        return [replies[: self.k] for replies in resps]


class MajorityVoteFilter(Filter):
    def __init__(self) -> None:
        pass

    def apply(self, resps: Iterable[Any], docs: Sequence[Doc]) -> Iterable[Any]:
        return [[Counter(replies).most_common(1)[0][0]] for replies in resps]


class CustomFilter(Filter):
    def __init__(self, filter_fn: Callable[[Any, Any], Iterable[Any]], **kwargs: Any) -> None:
        self.filter_fn = filter_fn

    def apply(self, resps: Iterable[Any], docs: Sequence[Doc]) -> Iterable[Any]:
        return self.filter_fn(resps, docs)


class WhitespaceFilter(EachReplyFilter):
    def filter_reply(self, reply: str, doc: Doc) -> str:
        return reply.strip()


class LowercaseFilter(EachReplyFilter):
    def filter_reply(self, reply: str, doc: Doc) -> str:
        return reply.lower()


class UppercaseFilter(EachReplyFilter):
    def filter_reply(self, reply: str, doc: Doc) -> str:
        return reply.upper()


class LastNumberFilter(EachReplyFilter):
    """The last number, by value: `$1,250.00` gives `1250`."""

    def __init__(self, thousands: str = "") -> None:
        """`thousands` holds the marks, besides the comma, that group digits in this language."""
        self.thousands = thousands

    def filter_reply(self, reply: str, doc: Doc) -> str:
        for mark in self.thousands:
            reply = re.sub(rf"(?<=\d){re.escape(mark)}(?=\d{{3}}(?!\d))", "", reply)
        number = last_number(reply)
        return UNEXTRACTED if number is None else as_decimal(number)


class ShortAnswerFilter(EachReplyFilter):
    """The first phrase of a reply, or as many as make up an accepted answer."""

    def __init__(self, answers: str) -> None:
        """`answers` is the column of accepted answers, or a path such as `answer.aliases`."""
        self._path = answers.split(".")

    def filter_reply(self, reply: str, doc: Doc) -> str:
        golds: Any = reduce(getitem, self._path, doc)
        return short_answer(
            reply, ".,", lambda text: any(same_words(text, g) for g in golds)
        ).strip()


class StatedLetterFilter(EachReplyFilter):
    """For a task that asks for a box or for "the answer is", and takes nothing less."""

    def filter_reply(self, reply: str, doc: Doc) -> str:
        return stated_letter(reply, len(doc["options"])) or UNEXTRACTED


class MapFilter(EachReplyFilter):
    def __init__(
        self, mapping_dict: Mapping[Any, Any] | None = None, default_value: Any = None
    ) -> None:
        self.mapping_dict, self.default_value = mapping_dict or {}, default_value

    def filter_reply(self, reply: Any, doc: Doc) -> Any:
        return self.mapping_dict.get(reply, self.default_value)


class RegexFilter(EachReplyFilter):
    """`group_select` picks among the matches, not among the groups."""

    def __init__(
        self,
        regex_pattern: str = r"#### (\-?[0-9\.\,]+)",
        group_select: int = 0,
        fallback: str = UNEXTRACTED,
    ) -> None:
        self.regex = compile_pattern(regex_pattern)
        self.regex_pattern, self.group_select, self.fallback = regex_pattern, group_select, fallback

    def filter_reply(self, reply: str, doc: Doc) -> str:
        found = self._select(self.regex, reply)
        return self.fallback if found is None else found

    def _select(self, regex: re.Pattern[str], text: str) -> str | None:
        matches = regex.findall(text)
        if not -len(matches) <= self.group_select < len(matches):
            return None
        match = matches[self.group_select]
        found: str | None = match if isinstance(match, str) else next(filter(None, match), None)
        return None if found is None else found.strip()


class MultiChoiceRegexFilter(RegexFilter):
    """The pattern, else the text of one of `doc["choices"]`, else a colon and a letter."""

    def __init__(
        self,
        regex_pattern: str = r"#### (\-?[0-9\.\,]+)",
        group_select: int = 0,
        fallback: str = UNEXTRACTED,
        ignore_case: bool = False,
        ignore_punctuation: bool = False,
        regexes_to_ignore: Sequence[str] | None = None,
    ) -> None:
        super().__init__(regex_pattern, group_select, fallback)
        self.ignore_case, self.ignore_punctuation = ignore_case, ignore_punctuation
        self.regexes_to_ignore = list(map(compile_pattern, regexes_to_ignore or ()))

    def filter_reply(self, reply: str, doc: Doc) -> str:
        if found := self._select(self.regex, reply):
            return found
        letters = ascii_uppercase[: len(doc["choices"])]
        by_text = dict(zip(map(self._simplify, doc["choices"]), letters, strict=False))
        any_text = "|".join(map(re.escape, sorted(by_text, key=len, reverse=True)))
        text = self._select(re.compile(any_text), self._simplify(reply))
        if text:
            return f"({by_text[text]})" if text in by_text else text
        letter = self._select(re.compile(rf":\s*({'|'.join(letters)})"), reply)
        return f"({letter})" if letter else self.fallback

    def _simplify(self, text: str) -> str:
        for regex in self.regexes_to_ignore:
            text = regex.sub("", text)
        if self.ignore_case:
            text = text.lower()
        if self.ignore_punctuation:
            text = "".join(c for c in text if not unicodedata.category(c).startswith("P"))
        return text


class SpanFilter(EachReplyFilter):
    """`Person: Ada, Bo` becomes `per: ada $ per: bo`. A span ends at `$` or with its line."""

    def filter_reply(self, reply: str, doc: Doc) -> str:
        text = _LABEL.sub(lambda label: f"{_LABELS[label[1]].upper()}:", reply.lower())
        # Blanks at the very end are no entity, but a final line break shields them.
        text = text.rstrip("$").replace("\n", "$").strip()
        return " $ ".join(
            f"{label.lower()}: {entity}"
            for label, entities in _SPAN.findall(text)
            for entity in map(str.strip, entities.split(","))
            if entity != "none"
        )


class PartOfSpeechFilter(EachReplyFilter):
    """The tags of a reply's `('word', 'TAG')` pairs. Files give a pattern, which has no effect."""

    def __init__(
        self, regex_pattern: str = "", group_select: int = 0, fallback: Sequence[str] | None = None
    ) -> None:
        self.fallback = ["invalid"] if fallback is None else fallback

    def filter_reply(self, reply: Any, doc: Doc) -> Sequence[str]:
        tags = _TAGGED_WORD.findall(reply) if isinstance(reply, str) else [tag for _, tag in reply]
        return tags or self.fallback


FILTERS: Registry[Callable[..., Filter]] = Registry(
    "filter",
    {
        "custom": CustomFilter,
        "format_span": SpanFilter,
        "last_number": LastNumberFilter,
        "lowercase": LowercaseFilter,
        "majority_vote": MajorityVoteFilter,
        "map": MapFilter,
        "multi_choice_regex": MultiChoiceRegexFilter,
        "regex": RegexFilter,
        "regex_pos": PartOfSpeechFilter,
        "remove_whitespace": WhitespaceFilter,
        "take_first": TakeFirstFilter,
        "take_first_k": TakeKFilter,
        "uppercase": UppercaseFilter,
    },
)


@dataclass(frozen=True, slots=True)
class Pipeline:
    """A named chain of filters."""

    name: str = "none"
    steps: tuple[Filter, ...] = (TakeFirstFilter(),)

    def apply(self, replies: Sequence[Sequence[Any]], docs: Sequence[Doc]) -> list[Any]:
        """From each request's repeats to what the metrics see of it."""
        values: list[Any] = [list(repeats) for repeats in replies]
        for step in self.steps:
            values = list(step.apply(values, docs))
        if len(values) != len(replies):
            raise UsageError(f"it gave {len(values)} results for {len(replies)} requests")
        return values

    def found_nothing(self, filtered: Any) -> bool:
        """Whether a filtered reply is the mark that a filter leaves when it finds no answer."""
        if not isinstance(filtered, str):
            return isinstance(filtered, list) and filtered == [UNEXTRACTED]
        return filtered in (UNEXTRACTED, *(getattr(step, "fallback", None) for step in self.steps))


def build_pipelines(config: TaskConfig, source: Source) -> tuple[Pipeline, ...]:
    pipelines, repeats = dict[str, Pipeline](), config.repeats
    for i, pipeline in enumerate(config.filter_list or ()):
        steps = []
        for j, step in enumerate(pipeline.filter):
            with source.blame(("filter_list", i, "filter", j)):
                make = step.function if callable(step.function) else FILTERS.get(step.function)
                steps.append(built := make(**(step.model_extra or {})))
                if isinstance(built, TakeKFilter) and built.k > repeats:
                    raise UsageError(f"it takes {built.k} replies, but `repeats` is {repeats}.")
        pipelines[pipeline.name] = Pipeline(pipeline.name, tuple(steps))
    return tuple(pipelines.values()) or (Pipeline(),)


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(f"{pattern!r} is not a regular expression: {error}.") from error
