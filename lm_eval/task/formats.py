"""Prompt formats: how a document is worded, and which requests are made of it."""

import re
from collections.abc import Sequence
from functools import cached_property
from random import Random
from string import ascii_uppercase
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Doc, Generation, Prompt
from lm_eval.scoring.metrics import metric_name
from lm_eval.task.prompts import (
    Exchange,
    PromptStyle,
    Query,
    assemble,
    continued,
    join_unless_spaced,
    open_exchange,
    worked_exchange,
)
from lm_eval.task.reader import AnswerKey, DocReader

_SINGLE_SPACE = "single_space"
_TWO_SPACES = "two_spaces"


def is_chat(config: TaskConfig, run: RunConfig) -> bool:
    asks_for_one = run.apply_chat_template or config.requires_chat or config.doc_to_messages
    return bool(asks_for_one or config.has_episodes)


def asks_as_letters(config: TaskConfig, run: RunConfig) -> bool:
    return run.choices_as_letters and config.output_type == "multiple_choice"


def choice_form(config: TaskConfig) -> str | None:
    """Which of HELM's three forms of multiple choice the task takes, if any."""
    return config.adaptation.multiple_choice if config.adaptation else None


class PromptFormat:
    """The format that a task file's `output_type` and `doc_to_*` keys describe."""

    def __init__(self, reader: DocReader) -> None:
        config, shots = reader.config, reader.config.fewshot_config
        self.reader, self.config = reader, config
        self.shot_delimiters = [
            getattr(config if getattr(shots, key) is None else shots, key)
            for key in ("target_delimiter", "fewshot_delimiter")
        ]
        self._asks_unconditional = "acc_mutual_info" in map(metric_name, config.metric_list or ())
        self._drops_second_space = config.corrections.on(_SINGLE_SPACE)
        self._generations: dict[str, Generation] = {}

    @cached_property
    def generation(self) -> Generation:
        with self.reader.source.blame("generation_kwargs"):
            return Generation.from_kwargs(
                self.config.generation_kwargs or {}, self.config._has_own_budget
            )

    def opening(self, doc: Doc, style: PromptStyle) -> str:
        """The text before the shots, which in a chat is the system turn."""
        config, own = self.config, self.reader.description(doc) or ""
        if style.chat and config.adaptation:
            own = join_unless_spaced(config.adaptation.chat_instruction, "\n\n", own)
        return join_unless_spaced(style.system_instruction or "", config.fewshot_delimiter, own)

    def example(self, doc: Doc) -> Exchange:
        """The document as a shot."""
        reader = self.reader.for_shots
        parts = reader.question(doc), reader.prefix(doc), reader.answer(doc)
        return worked_exchange(*parts, *self.shot_delimiters)

    def endings(self, doc: Doc, key: AnswerKey) -> list[Exchange]:
        """How the prompt ends: in one way, or in one for each choice."""
        if self.config.output_type == "loglikelihood_rolling":
            return []
        prefix = self.reader.prefix(doc)
        if self.reader.choices_are_contexts:
            return [open_exchange(choice, prefix, "") for choice in key.choices or ()]
        return [open_exchange(self.reader.question(doc), prefix, self.config.target_delimiter)]

    def queries(
        self, doc: Doc, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        """The document's requests, given the assembled prompt for each of its endings."""
        config = self.config
        if config.doc_to_requests:
            with self.reader.source.blame("doc_to_requests"):
                wanted = config.doc_to_requests(doc, contexts[0])
                return [self.custom_query(kind, contexts[0], *rest) for kind, *rest in wanted]
        match config.output_type:
            case "generate_until":
                return [Query("generate_until", contexts[0], "", self.generation)]
            case "loglikelihood":
                return [Query("loglikelihood", contexts[0], str(key.target))]
            case "loglikelihood_rolling":
                return [Query("loglikelihood_rolling", str(key.target))]
        # In a chat the answer opens its turn, unless opening words come before it.
        follows_text = not style.chat or (config.gen_prefix or " ")[-1].strip()
        delimiter = config.target_delimiter if follows_text else ""
        choices = [delimiter + choice for choice in key.choices or ()]
        if self.reader.choices_are_contexts:
            queries = [Query("loglikelihood", c, f"{delimiter}{key.target}") for c in contexts]
        else:
            queries = [Query("loglikelihood", contexts[0], choice) for choice in choices]
        if self._asks_unconditional:
            queries += [Query("loglikelihood", "", choice) for choice in choices]
        return queries

    def custom_query(self, kind: str, context: Prompt, detail: Any, more: str = "") -> Query:
        """A request that the task's own code made. `detail` is a continuation, or settings."""
        context = continued(context, more)
        if kind == "loglikelihood":
            return Query("loglikelihood", context, detail)
        if kind != "generate_until":
            raise ValueError(f"a request is generate_until or loglikelihood, not {kind!r}")
        if repr(detail) not in self._generations:
            self._generations[repr(detail)] = Generation.from_kwargs(
                detail, self.config._has_own_budget
            )
        return Query("generate_until", context, "", self._generations[repr(detail)])

    def with_single_spaces(
        self, queries: list[Query], shots: Sequence[Exchange]
    ) -> tuple[list[Query], list[str]]:
        """The queries without a doubled space that the shots don't show, and caveats about it."""
        if not any(map(_has_two_spaces, queries)) or any(map(_shows_two_spaces, shots)):
            return queries, []
        config = self.config
        is_delimited = config.output_type == "multiple_choice" and not config.doc_to_requests
        # Only the delimiter's space is ours to drop. A target's own may be its indentation.
        if not (is_delimited and config.target_delimiter == " "):
            return queries, [_TWO_SPACES]
        if self._drops_second_space:
            queries = [
                q._replace(continuation=q.continuation[1:]) if _has_two_spaces(q) else q
                for q in queries
            ]
        return queries, [_SINGLE_SPACE]


class LetterFormat(PromptFormat):
    """Multiple choice as a lettered question, for models that give no log-probabilities."""

    _INSTRUCTION = "Reply with the letter of the right option.\nAnswer:"
    _ANSWER_CUE = re.compile(r"\s*\n(Answer|A):\s*$")

    def example(self, doc: Doc) -> Exchange:
        reader = self.reader.for_shots
        key = reader.answer_key(doc)
        if key.golds:
            answer = ascii_uppercase[letter_order(reader, key).index(key.golds[0])]
        else:
            answer = reader.answer(doc)
        question = self._lettered(reader, doc, key)
        return worked_exchange(question, "", answer, " ", self.config.fewshot_delimiter)

    def endings(self, doc: Doc, key: AnswerKey) -> list[Exchange]:
        return [Exchange(self._lettered(self.reader, doc, key))]

    def queries(
        self, doc: Doc, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        return [Query("generate_until", contexts[0], "", self.generation)]

    def _lettered(self, reader: DocReader, doc: Doc, key: AnswerKey) -> str:
        if reader.choices_are_contexts:
            question = "Which of these makes the most sense?"
        else:
            question = self._ANSWER_CUE.sub("", reader.question(doc)).rstrip()
        options = letter_options(reader, key)
        # Where the choices are letters, the question has listed the options already.
        listed = () if _are_letters(options) else zip(ascii_uppercase, options, strict=False)
        lines = (f"{letter}. {text.strip()}" for letter, text in listed)
        return "\n".join(filter(None, [question, *lines, self._INSTRUCTION]))


def letter_order(reader: DocReader, key: AnswerKey) -> list[int]:
    """The positions of the choices behind A, B, C and so on."""
    choices = key.choices or ()
    if len(choices) > len(ascii_uppercase):
        raise UsageError(f"{reader.config.task} has more choices than there are letters.")
    order = list(range(len(choices)))
    # Some tasks always put the right choice in one place, which only a letter would reveal.
    gold = reader.text if reader.choices_are_contexts else reader.target
    if isinstance(gold.spec, int) and not _are_letters(choices):
        Random(ascii(choices)).shuffle(order)
    return order


def letter_options(reader: DocReader, key: AnswerKey) -> list[str]:
    """The texts behind A, B, C and so on."""
    ending = f"{reader.config.target_delimiter}{key.target}" if reader.choices_are_contexts else ""
    return [(key.choices or ())[i] + ending for i in letter_order(reader, key)]


class JointFormat(PromptFormat):
    """HELM's `joint` form: the options are listed, and the model writes a letter."""

    _ANSWER_CUE = re.compile(r"\n(Answer|A): ?$")  # it moves behind the options

    def __init__(self, reader: DocReader) -> None:
        _check_choice_form(reader, "generate_until")
        super().__init__(reader)

    def example(self, doc: Doc) -> Exchange:
        reader = self.reader.for_shots
        key = reader.answer_key(doc)
        question = self._with_options(reader, doc, key.choices or ())
        if not key.golds:
            raise reader.target.error(f"a shot's target, {key.target!r:.60}, names no choice.")
        letter = ascii_uppercase[key.golds[0]]
        return worked_exchange(question, reader.prefix(doc), letter, *self.shot_delimiters)

    def endings(self, doc: Doc, key: AnswerKey) -> list[Exchange]:
        question = self._with_options(self.reader, doc, key.choices or ())
        return [open_exchange(question, self.reader.prefix(doc), self.config.target_delimiter)]

    def _with_options(self, reader: DocReader, doc: Doc, choices: Sequence[str]) -> str:
        if len(choices) > len(ascii_uppercase):
            raise reader.choices.error("there are more choices than letters.")
        listed = map("{}. {}".format, ascii_uppercase, choices)
        question = self._ANSWER_CUE.sub("", reader.question(doc))
        return "\n".join([*filter(None, [question]), *listed, "Answer:"])


class SeparateFormat(PromptFormat):
    """HELM's `separate` form: exactly one request for each choice."""

    def __init__(self, reader: DocReader) -> None:
        _check_choice_form(reader, "multiple_choice")
        super().__init__(reader)
        self._asks_unconditional = False


class CalibratedFormat(SeparateFormat):
    """HELM's `calibrated` form: each choice after the question, and then after a blank one."""

    def queries(
        self, doc: Doc, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        queries = super().queries(doc, key, contexts, style)
        blank = assemble("", [], Exchange("Answer:"), style)
        return [*queries, *(query._replace(prompt=blank) for query in queries)]


def _check_choice_form(reader: DocReader, output_type: str) -> None:
    config = reader.config
    if config.output_type != output_type or config.doc_to_choice is None:
        cause = f"{choice_form(config)} needs `output_type: {output_type}` and doc_to_choice."
    elif config.doc_to_requests or config.doc_to_messages:
        cause = "it can't be used with doc_to_requests or doc_to_messages."
    elif reader.choices_are_contexts:
        cause = "it needs a question, but doc_to_text gives an index."
    else:
        return
    raise reader.source.error(("adaptation", "multiple_choice"), cause)


def _are_letters(choices: Sequence[str]) -> bool:
    return [choice.strip(" ().") for choice in choices] == list(ascii_uppercase[: len(choices)])


def _has_two_spaces(query: Query) -> bool:
    return query.prompt[-1:] == " " == query.continuation[:1]


def _shows_two_spaces(shot: Exchange) -> bool:
    return shot.question[-1:] == " " == shot.gap[:1]
