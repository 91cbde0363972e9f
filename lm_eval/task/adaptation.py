"""HELM's adaptation: its sample of documents, its shots, and its forms of multiple choice."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import cycle, groupby, islice
from random import Random
from string import ascii_uppercase
from typing import Any

import numpy as np

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Doc, Prompt, Reply, Request
from lm_eval.data.splits import Split, take_rows
from lm_eval.scoring.metrics import (
    Metric,
)
from lm_eval.task.documents import FEW_SHOTS, Documents
from lm_eval.task.prompts import (
    Exchange,
    PromptFormat,
    PromptStyle,
    Query,
    assemble,
    open_exchange,
    worked_exchange,
)
from lm_eval.task.reader import AnswerKey, DocReader
from lm_eval.task.scoring import UNEXTRACTED_KEY, Scorer


def eligible_ids(config: TaskConfig, source: Source, documents: Documents) -> Sequence[int]:
    """The documents of a full score, in the order in which --limit takes them."""
    adaptation, own = config.adaptation, range(len(documents.evaluated))
    if not (adaptation and adaptation.max_documents):
        return own
    key, split = ("adaptation", "pooled_splits"), str(config.evaluated_split)
    pooled = adaptation.pooled_splits or [split]
    if split not in pooled:
        raise source.error(key, f"list the evaluated split, {split!r}, too.")
    sizes = [
        len(own if name == split else documents.split(key, name, config.process_docs))
        for name in pooled
    ]
    start = sum(sizes[: pooled.index(split)])
    sample = seeded_sample(sum(sizes), adaptation.max_documents)
    if eligible := [position - start for position in sample if position - start in own]:
        return eligible
    cause = f"the sample holds no document of the split {split!r}. Raise it."
    raise source.error(("adaptation", "max_documents"), cause)


def seeded_sample(size: int, count: int) -> list[int]:
    """HELM's choice of positions. A smaller sample is a prefix of a larger one."""
    return [int(position) for position in np.random.RandomState(0).permutation(size)[:count]]


class SharedShots:
    """HELM's shots, for one pass: all documents of a trial get the same ones."""

    def __init__(
        self,
        config: TaskConfig,
        documents: Documents,
        render: Callable[[Doc], Exchange],
        labels: Callable[[], Sequence[str]],
        trial: int,
    ) -> None:
        self._count, self._rows = config.num_fewshot or 0, list[Doc]()
        if callable(config.fewshot_config.sampler):
            raise UsageError(f"{config.task} has `adaptation`, so its sampler can't be a class.")
        if self._count:
            # One spare stands in for a document that is among the shots itself.
            pool, wanted = documents.shot_pool, self._count + 1
            if config.fewshot_config.sampler == "first_n":
                self._rows = take_rows(pool, range(min(wanted, len(pool))))
            else:
                self._rows = take_rows(pool, balanced_draw(labels(), wanted, trial))
        self._example = cache(lambda position: render(self._rows[position]))

    def draw(self, doc: Doc) -> tuple[list[Exchange], list[str]]:
        shown = [position for position, row in enumerate(self._rows) if row != doc][: self._count]
        return list(map(self._example, shown)), [FEW_SHOTS] * (len(shown) < self._count)


def balanced_draw(labels: Sequence[str], count: int, seed: int) -> list[int]:
    """A position of each label in turn, the commonest label first.

    A shorter draw is a prefix of a longer one. The generator is used in HELM's order.
    """
    generator = Random(seed)
    by_label: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        by_label.setdefault(label, []).append(position)
    ranked = sorted(by_label.items(), key=lambda item: (-len(item[1]), item[0]))
    groups = []
    for _, equals in groupby((group for _, group in ranked), len):
        tied = list(equals)
        generator.shuffle(tied)
        groups += tied
    turns = islice(filter(None, cycle(groups)), min(count, len(labels)))
    return [group.pop(generator.randrange(len(group))) for group in turns]


def choice_form(config: TaskConfig) -> str | None:
    """Which of HELM's three forms of multiple choice the task takes, if any."""
    return config.adaptation.multiple_choice if config.adaptation else None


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


class JointScorer(Scorer):
    """The reply must be a bare letter. Metrics compare the option that it names."""

    def score(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> Mapping[str, Any]:
        options = dict(zip(ascii_uppercase, key.choices or (), strict=False))
        chosen = options.get(str(responses[0]).strip())
        # Not the filters' `[invalid]`, which once normalised would match an option "Invalid".
        values = super().score(doc, key, [chosen or ""])
        return {**values, UNEXTRACTED_KEY: chosen is None}


class SeparateFormat(PromptFormat):
    """HELM's `separate` form: exactly one request for each choice."""

    def __init__(self, reader: DocReader) -> None:
        _check_choice_form(reader, "multiple_choice")
        super().__init__(reader)
        self._asks_unconditional = False


class SeparateScorer(Scorer):
    """Each choice scores its log-probability per token. Tied best choices share the credit."""

    per_token = True

    def __init__(self, reader: DocReader, documents: Split) -> None:
        super().__init__(reader, documents)
        if not self.config.process_results:
            self.metrics = {"acc": Metric(higher_is_better=True)}

    def response(self, request: Request, reply: Reply) -> Any:
        if not self.per_token:
            return reply.value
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


class CalibratedFormat(SeparateFormat):
    """HELM's `calibrated` form: each choice after the question, and then after a blank one."""

    def queries(
        self, doc: Doc, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        queries = super().queries(doc, key, contexts, style)
        blank = assemble("", [], Exchange("Answer:"), style)
        return [*queries, *(query._replace(prompt=blank) for query in queries)]


class CalibratedScorer(SeparateScorer):
    """Each choice scores what the question adds to its whole log-probability."""

    per_token = False

    def choice_scores(self, key: AnswerKey, responses: list[Any]) -> list[float]:
        count = len(key.choices or ())
        pairs = zip(responses[:count], responses[count:], strict=True)
        return [float(asked[0]) - float(blank[0]) for asked, blank in pairs]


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
