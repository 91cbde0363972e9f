"""Multiple choice as a lettered question, for models that give no log-probabilities."""

import re
from collections.abc import Mapping, Sequence
from random import Random
from string import ascii_uppercase
from typing import Any

from lm_eval.answers.extraction import chosen_letter
from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Doc, Prompt
from lm_eval.data.splits import Split
from lm_eval.scoring.filters import (
    UNEXTRACTED,
    EachReplyFilter,
    Pipeline,
    TakeFirstFilter,
)
from lm_eval.scoring.metrics import (
    Metric,
)
from lm_eval.task.prompts import (
    Exchange,
    PromptFormat,
    PromptStyle,
    Query,
    worked_exchange,
)
from lm_eval.task.reader import AnswerKey, DocReader
from lm_eval.task.scoring import Scorer

LETTER_METRIC = "letter_acc"
# What a task's own scorer, or a group, may call the share of right choices.
ACCURACIES = ("acc", "acc_norm", "em")


def asks_as_letters(config: TaskConfig, run: RunConfig) -> bool:
    return run.choices_as_letters and config.output_type == "multiple_choice"


class LetterFormat(PromptFormat):
    _INSTRUCTION = "Reply with the letter of the right option.\nAnswer:"
    _ANSWER_CUE = re.compile(r"\s*\n(Answer|A):\s*$")

    def example(self, doc: Doc) -> Exchange:
        reader = self.reader.for_shots
        key = reader.answer_key(doc)
        if key.golds:
            answer = ascii_uppercase[_letter_order(reader, key).index(key.golds[0])]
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
        options = _letter_options(reader, key)
        # Where the choices are letters, the question has listed the options already.
        listed = () if _are_letters(options) else zip(ascii_uppercase, options, strict=False)
        lines = (f"{letter}. {text.strip()}" for letter, text in listed)
        return "\n".join(filter(None, [question, *lines, self._INSTRUCTION]))


def _letter_order(reader: DocReader, key: AnswerKey) -> list[int]:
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


def _letter_options(reader: DocReader, key: AnswerKey) -> list[str]:
    """The texts behind A, B, C and so on."""
    ending = f"{reader.config.target_delimiter}{key.target}" if reader.choices_are_contexts else ""
    return [(key.choices or ())[i] + ending for i in _letter_order(reader, key)]


def _are_letters(choices: Sequence[str]) -> bool:
    return [choice.strip(" ().") for choice in choices] == list(ascii_uppercase[: len(choices)])


class LetterScorer(Scorer):
    """Scores the letter in a reply to a `LetterFormat` question."""

    _NOT_CHOSEN = (-1e4, False)

    def __init__(self, reader: DocReader, documents: Split) -> None:
        super().__init__(reader, documents)
        if self.config.process_results and not set(ACCURACIES) & set(self.metrics):
            name = self.config.task
            raise UsageError(f"{name} has no right answers, so it can't be asked as letters.")
        self.metrics = {LETTER_METRIC: Metric(higher_is_better=True)}
        self.pipelines = (Pipeline("none", (_LetterFilter(reader), TakeFirstFilter())),)

    def score(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> Mapping[str, Any]:
        if responses[0] == UNEXTRACTED:
            return {LETTER_METRIC: 0.0}
        order = _letter_order(self.reader, key)
        chosen = order[ascii_uppercase.index(responses[0])]
        if not self.config.process_results:
            return {LETTER_METRIC: float(chosen in key.golds)}
        # Only the task's scorer knows which choices are right, so show it a model that is sure.
        sure = [(0.0, True) if i == chosen else self._NOT_CHOSEN for i in range(len(order))]
        values = self.config.process_results(doc, sure)
        return {LETTER_METRIC: float(next(values[m] for m in ACCURACIES if m in values))}


class _LetterFilter(EachReplyFilter):
    # A base model answers, and then goes on to make up and answer more questions.
    _NEXT_QUESTION = re.compile(r"\n(?:Q|Question|Problem):|Reply with the letter")

    def __init__(self, reader: DocReader) -> None:
        self._reader = reader

    def filter_reply(self, reply: str, doc: Doc) -> str:
        options = _letter_options(self._reader, self._reader.answer_key(doc))
        return chosen_letter(self._NEXT_QUESTION.split(reply.strip())[0], options) or UNEXTRACTED
