"""HELM's forms of multiple choice: a letter for the listed options, or a score for each."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.records import Doc, Prompt, Reply, Request
from lm_eval.prompts.assembly import (
    Exchange,
    PromptStyle,
    assemble,
    open_exchange,
    worked_exchange,
)
from lm_eval.scoring.metrics import Metric
from lm_eval.task.base import UNEXTRACTED_KEY, AnswerKey, Query
from lm_eval.task.documents import Documents
from lm_eval.task.reader import DocReader
from lm_eval.task.yaml_task import YamlTask

_KEY = ("adaptation", "multiple_choice")
_BLANK_QUESTION = "Answer:"
_ANSWER_CUE = re.compile(r"\n(Answer|A): ?$")  # a task that has its own gets it after the options


def choice_form(config: TaskConfig) -> str | None:
    return config.adaptation.multiple_choice if config.adaptation else None


def build_choice_task(config: TaskConfig, source: Source, documents: Documents) -> YamlTask:
    form = choice_form(config)
    needed = "generate_until" if form == "joint" else "multiple_choice"
    if config.output_type != needed or config.doc_to_choice is None:
        raise source.error(_KEY, f"{form} needs `output_type: {needed}` and doc_to_choice.")
    if config.doc_to_requests or config.doc_to_messages:
        raise source.error(_KEY, "it can't be used with doc_to_requests or doc_to_messages.")
    kinds = {"joint": JointTask, "separate": SeparateTask, "calibrated": CalibratedTask}
    task: YamlTask = kinds[str(form)](config, source, documents)
    if task.reader.choices_are_contexts:
        raise source.error(_KEY, "it needs a question, but doc_to_text gives an index.")
    return task


class JointTask(YamlTask):
    """The reply must be a bare letter. Metrics compare the option that it names."""

    def score(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> Mapping[str, Any]:
        options = dict(zip(ascii_uppercase, key.choices or (), strict=False))
        chosen = options.get(str(responses[0]).strip())
        # Not the filters' `[invalid]`, which once normalised would match an option "Invalid".
        values = super().score(doc, key, [chosen or ""])
        return {**values, UNEXTRACTED_KEY: chosen is None}

    def _asked(self, doc: Doc, key: AnswerKey) -> list[Exchange]:
        question = self._with_options(self.reader, doc, key.choices or ())
        return [open_exchange(question, self.reader.prefix(doc), self.config.target_delimiter)]

    def _worked_example(self, doc: Doc) -> Exchange:
        reader = self._shot_reader
        key = reader.answer_key(doc)
        question = self._with_options(reader, doc, key.choices or ())
        if not key.golds:
            raise reader.target.error(f"a shot's target, {key.target!r:.60}, names no choice.")
        letter = ascii_uppercase[key.golds[0]]
        return worked_exchange(question, reader.prefix(doc), letter, *self._shot_delimiters)

    def _with_options(self, reader: DocReader, doc: Doc, choices: Sequence[str]) -> str:
        if len(choices) > len(ascii_uppercase):
            raise reader.choices.error("there are more choices than letters.")
        listed = map("{}. {}".format, ascii_uppercase, choices)
        question = _ANSWER_CUE.sub("", reader.question(doc))
        return "\n".join([*filter(None, [question]), *listed, "Answer:"])


class SeparateTask(YamlTask):
    """Each choice scores its log-probability per token. Tied best choices share the credit."""

    def __init__(self, config: TaskConfig, source: Source, documents: Documents) -> None:
        super().__init__(config, source, documents)
        if not config.process_results:
            self.metrics = {"acc": Metric(higher_is_better=True)}

    def response(self, request: Request, reply: Reply) -> Any:
        assert isinstance(reply.value, tuple)
        logprob, is_greedy = reply.value
        length = request.continuation_tokens or len(request.continuation) or 1
        return float(logprob) / length, is_greedy

    def score(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> Mapping[str, Any]:
        scores = self.choice_scores(key, responses)
        if self.config.process_results:
            greedy = (is_greedy for _, is_greedy in responses)
            return super().score(doc, key, list(zip(scores, greedy, strict=False)))
        best = [i for i, score in enumerate(scores) if score == max(scores)]
        return {"acc": sum(i in key.golds for i in best) / len(best)}

    def _choice_queries(
        self, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        return super()._choice_queries(key, contexts, style)[: len(key.choices or ())]


class CalibratedTask(SeparateTask):
    """Each choice scores what the question adds to its whole log-probability."""

    def response(self, request: Request, reply: Reply) -> Any:
        return reply.value

    def choice_scores(self, key: AnswerKey, responses: list[Any]) -> list[float]:
        count = len(key.choices or ())
        pairs = zip(responses[:count], responses[count:], strict=True)
        return [float(asked[0]) - float(blank[0]) for asked, blank in pairs]

    def _choice_queries(
        self, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        queries = super()._choice_queries(key, contexts, style)
        blank = assemble("", [], Exchange(_BLANK_QUESTION), style)
        return [*queries, *(query._replace(prompt=blank) for query in queries)]
