"""Scores a document of a task that has no `process_results` of its own."""

import math
from collections.abc import Mapping
from typing import Any

from lm_eval.config.task import TaskConfig
from lm_eval.core.records import Doc
from lm_eval.scoring.metrics import (
    CHOICE_METRICS,
    CONTINUATION_METRICS,
    ROLLING_METRICS,
    Comparison,
    Metric,
    ScoredChoices,
)
from lm_eval.scoring.numbers import numbers_in
from lm_eval.scoring.reference_metrics import is_unspaced, spaced
from lm_eval.task.base import AnswerKey, with_caveat

FAIR_TIES = "fair_ties"
_UNSPACED_WORDS = "unspaced_words"
_NO_EMPTY_MATCH = "no_empty_match"
_COUNT_WORDS = ("bleu", "ter")


class BuiltInScorer:
    def __init__(self, config: TaskConfig, metrics: Mapping[str, Metric], first: AnswerKey) -> None:
        self._output_type, self._metrics = config.output_type, metrics
        self._corrections = config.corrections
        self._has_alternatives = isinstance(first.target, list)
        # A metric may give several values, whose names we learn only by calling it.
        self.parts: dict[str, Metric] = {}

    def score(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> dict[str, Any]:
        match self._output_type:
            case "loglikelihood":
                return {name: CONTINUATION_METRICS[name](*responses[0]) for name in self._metrics}
            case "loglikelihood_rolling":
                text = str(key.target)
                return {name: ROLLING_METRICS[name](responses[0], text) for name in self._metrics}
            case "multiple_choice":
                return self._score_choices(doc, key, responses)
        return self._score_text(key, responses[0])

    def _score_choices(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> dict[str, Any]:
        choices = key.choices or ()
        logprobs, greedy = zip(*responses, strict=True)
        count = len(choices)
        scored = ScoredChoices(choices, key.golds, logprobs[:count], greedy, logprobs[count:])
        first_wins, fair = (
            {name: CHOICE_METRICS[name](each) for name in self._metrics}
            for each in (scored, scored._replace(doc=doc))
        )
        if fair == first_wins:
            return fair
        return with_caveat(fair if self._corrections.on(FAIR_TIES) else first_wins, FAIR_TIES)

    def untie(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> list[Any] | None:
        """For a task's own scorer: one of the tied choices, a hair ahead. None without a tie."""
        choices = key.choices or ()
        rated = responses[: len(choices)] if self._output_type == "multiple_choice" else []
        if not rated or not all(isinstance(each, tuple) and len(each) == 2 for each in rated):
            return None
        logprobs = [logprob for logprob, _ in rated]
        if logprobs.count(max(logprobs)) < 2:
            return None
        untied = list(responses)
        if self._corrections.on(FAIR_TIES):
            drawn = ScoredChoices(choices, key.golds, logprobs, (), (), doc).prediction
            untied[drawn] = (math.nextafter(logprobs[drawn], math.inf), rated[drawn][1])
        return untied

    def unusable_reference(self, key: AnswerKey) -> str | None:
        if "numeric_match" in self._metrics and not any(map(numbers_in, _as_texts(key))):
            return "the reference holds no number for numeric_match"
        return None

    def _score_text(self, key: AnswerKey, reply: Any) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, metric in self._metrics.items():
            if metric.compare is None:  # a judge scores it later
                continue
            references, compared = self._references(key, reply), reply
            if name in _COUNT_WORDS and any(is_unspaced(str(each)) for each in references):
                values = with_caveat(values, _UNSPACED_WORDS)
                if self._corrections.on(_UNSPACED_WORDS):
                    references, compared = _spaced(references), _spaced(reply)
            if metric.graded:
                texts = _as_texts(key)
                values[name] = metric.compare(texts, reply)
                if doubt := next(filter(None, map(metric.graded.doubt, texts)), None):
                    values = with_caveat(values, doubt)
            elif self._has_alternatives:
                values[name] = _matches_any(name, metric.compare, references, compared)
            elif isinstance(value := metric.compare(references[0], compared), dict):
                values.update(value)
                self.parts.update(dict.fromkeys(value, metric))
            else:
                values[name] = value
            is_match = name == "exact_match" and not metric.graded and values.get(name)
            if is_match and _matches_only_nothing(metric.compare, references, reply):
                values = with_caveat(values, _NO_EMPTY_MATCH)
                values[name] = 0.0 if self._corrections.on(_NO_EMPTY_MATCH) else values[name]
        return values

    def _references(self, key: AnswerKey, reply: Any) -> list[Any]:
        if key.choices and key.golds:
            return [key.choices[gold] for gold in key.golds]
        if self._has_alternatives:
            return key.target if isinstance(key.target, list) else [key.target]
        # A filter may have made a number of the reply.
        return [type(reply)(key.target) if isinstance(reply, str | int | float) else key.target]


def _matches_only_nothing(compare: Comparison, references: list[Any], reply: Any) -> bool:
    """Whether the reply matched only because all of it, and of a reference, is ignored."""
    if not isinstance(reply, str) or reply.strip() in (str(each).strip() for each in references):
        return False
    return bool(_matches_any("exact_match", compare, [""], reply))


def _spaced(texts: Any) -> Any:
    return list(map(_spaced, texts)) if isinstance(texts, list) else spaced(str(texts))


def _as_texts(key: AnswerKey) -> list[str]:
    if key.choices and key.golds:
        return [key.choices[gold] for gold in key.golds]
    return list(map(str, key.target if isinstance(key.target, list | tuple) else [key.target]))


def _matches_any(name: str, compare: Comparison, references: list[Any], reply: Any) -> Any:
    values = [compare(reference, reply) for reference in references]
    if values and isinstance(values[0], list):  # a corpus metric takes all references at once
        return [references, reply]
    return float(any(value[name] if isinstance(value, dict) else value for value in values))
