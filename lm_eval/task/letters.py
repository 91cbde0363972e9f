"""Multiple choice as a lettered question, for models that give no log-probabilities."""

import random
import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Doc, Prompt
from lm_eval.prompts.assembly import Exchange, PromptStyle, worked_exchange
from lm_eval.scoring.filters import UNEXTRACTED, EachReplyFilter, Pipeline, TakeFirstFilter
from lm_eval.scoring.letters import chosen_letter
from lm_eval.scoring.metrics import Metric
from lm_eval.task.base import AnswerKey, Query
from lm_eval.task.documents import Documents
from lm_eval.task.reader import DocReader
from lm_eval.task.yaml_task import YamlTask

LETTER_METRIC = "letter_acc"
# What a task's own scorer, or a group, may call the share of right choices.
ACCURACIES = ("acc", "acc_norm", "em")
LETTER_GENERATION = {"until": [], "max_gen_toks": 1024}

_INSTRUCTION = "Reply with the letter of the right option.\nAnswer:"
_ANSWER_CUE = re.compile(r"\s*\n(Answer|A):\s*$")
# A base model answers, and then goes on to make up and answer more questions.
_NEXT_QUESTION = re.compile(r"\n(?:Q|Question|Problem):|Reply with the letter")
_NOT_CHOSEN = -1e4


class LetteredTask(YamlTask):
    def __init__(self, config: TaskConfig, source: Source, documents: Documents) -> None:
        super().__init__(config, source, documents)
        if config.process_results and not set(ACCURACIES) & set(self.metrics):
            raise UsageError(f"{self.name} has no right answers, so it can't be asked as letters.")
        self.metrics = {LETTER_METRIC: Metric(higher_is_better=True)}
        self.pipelines = (Pipeline("none", (_LetterFilter(self), TakeFirstFilter())),)

    def score(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> Mapping[str, Any]:
        if responses[0] == UNEXTRACTED:
            return {LETTER_METRIC: 0.0}
        order = self._order(self.reader, key)
        chosen = order[ascii_uppercase.index(responses[0])]
        if not self.config.process_results:
            return {LETTER_METRIC: float(chosen in key.golds)}
        # Only the task's scorer knows which choices are right, so show it a model that is sure.
        sure = [(0.0, True) if i == chosen else (_NOT_CHOSEN, False) for i in range(len(order))]
        values = self.config.process_results(doc, sure)
        return {LETTER_METRIC: float(next(values[m] for m in ACCURACIES if m in values))}

    def options(self, reader: DocReader, key: AnswerKey) -> list[str]:
        """The texts behind A, B, C and so on."""
        ending = (
            f"{self.config.target_delimiter}{key.target}" if reader.choices_are_contexts else ""
        )
        return [(key.choices or ())[i] + ending for i in self._order(reader, key)]

    def _order(self, reader: DocReader, key: AnswerKey) -> list[int]:
        choices = key.choices or ()
        if len(choices) > len(ascii_uppercase):
            raise UsageError(f"{self.name} has more choices than there are letters.")
        order = list(range(len(choices)))
        # Some tasks always put the right choice in one place, which only a letter would reveal.
        fixed = reader.text if reader.choices_are_contexts else reader.target
        if isinstance(fixed.spec, int) and not _are_letters(choices):
            random.Random(ascii(choices)).shuffle(order)
        return order

    def _lettered_question(self, reader: DocReader, doc: Doc, key: AnswerKey) -> str:
        if reader.choices_are_contexts:
            question = "Which of these makes the most sense?"
        else:
            question = _ANSWER_CUE.sub("", reader.question(doc)).rstrip()
        options = self.options(reader, key)
        # Where the choices are letters, the question has listed the options already.
        listed = () if _are_letters(options) else zip(ascii_uppercase, options, strict=False)
        lines = [question, *(f"{letter}. {text.strip()}" for letter, text in listed), _INSTRUCTION]
        return "\n".join(filter(None, lines))

    def _worked_example(self, doc: Doc) -> Exchange:
        reader = self._shot_reader
        key = reader.answer_key(doc)
        if key.golds:
            answer = ascii_uppercase[self._order(reader, key).index(key.golds[0])]
        else:
            answer = reader.answer(doc)
        question = self._lettered_question(reader, doc, key)
        return worked_exchange(question, "", answer, " ", self.config.fewshot_delimiter)

    def _asked(self, doc: Doc, key: AnswerKey) -> list[Exchange]:
        return [Exchange(self._lettered_question(self.reader, doc, key))]

    def _queries(
        self, doc: Doc, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        return [Query("generate_until", contexts[0], "", self._generation)]


class _LetterFilter(EachReplyFilter):
    def __init__(self, task: LetteredTask) -> None:
        self._task = task

    def filter_reply(self, reply: str, doc: Doc) -> str:
        options = self._task.options(self._task.reader, self._task.answer_key(doc))
        return chosen_letter(_NEXT_QUESTION.split(reply.strip())[0], options) or UNEXTRACTED


def _are_letters(choices: Sequence[str]) -> bool:
    return [choice.strip(" ().") for choice in choices] == list(ascii_uppercase[: len(choices)])
