"""Scorers: from a document's filtered replies to its metric values."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from string import ascii_uppercase
from typing import Any

from lm_eval.answers import Case, Grader, texts_of
from lm_eval.answers.extraction import chosen_letter
from lm_eval.answers.text_metrics import is_unspaced, spaced
from lm_eval.core.errors import UsageError
from lm_eval.core.notices import Notice
from lm_eval.core.records import Doc, Episode, Reply, Request
from lm_eval.data.splits import Split, iter_rows
from lm_eval.data.templates import NOT_APPLICABLE
from lm_eval.scoring.filters import (
    UNEXTRACTED,
    EachReplyFilter,
    Pipeline,
    TakeFirstFilter,
    build_pipelines,
)
from lm_eval.scoring.metrics import (
    CHOICE_METRICS,
    CONTINUATION_METRICS,
    ROLLING_METRICS,
    Comparison,
    Metric,
    ScoredChoices,
    build_metrics,
)
from lm_eval.task.formats import letter_options, letter_order
from lm_eval.task.reader import TARGET_IS_TEXT, AnswerKey, DocReader

# Keys that a scorer may return beside its metrics, for the summary to count.
UNEXTRACTED_KEY = "unextracted"
CAVEAT_KEY = "caveat"
# Why an episode is wrong, for the samples file. In any other task it may be a metric's name.
ERROR_TYPE_KEY = "error_type"

LETTER_METRIC = "letter_acc"
# What a task's own scorer, or a group, may call the share of right choices.
ACCURACIES = ("acc", "acc_norm", "em")

_FAIR_TIES = "fair_ties"
_UNSPACED_WORDS = "unspaced_words"
_NO_EMPTY_MATCH = "no_empty_match"
_COUNT_WORDS = ("bleu", "ter")


def caveats_in(values: Mapping[str, Any]) -> tuple[str, ...]:
    """A scorer may give one caveat or several."""
    caveat = values.get(CAVEAT_KEY) or ()
    return (caveat,) if isinstance(caveat, str) else tuple(caveat)


def _with_caveat(values: Mapping[str, Any], caveat: str) -> dict[str, Any]:
    return {**values, CAVEAT_KEY: (*caveats_in(values), caveat)}


class Scorer:
    """Scores by the task's `process_results`, or else by its `metric_list`."""

    per_token = False  # whether its requests need their `continuation_tokens`

    def __init__(self, reader: DocReader, documents: Split) -> None:
        self.reader, self.config = reader, reader.config
        self.metrics: Mapping[str, Metric] = build_metrics(self.config, reader.source)
        self.pipelines: Sequence[Pipeline] = build_pipelines(self.config, reader.source)
        # A metric may give several values, whose names we learn only by calling it.
        self.parts: dict[str, Metric] = {}
        self._corrections = self.config.corrections
        self._has_alternatives = isinstance(reader.answer_key(reader.first).target, list)
        self.graders: list[Grader] = [m.grader for m in self.metrics.values() if m.grader]
        for grader in self.graders:
            with reader.source.blame("metric_list"):
                grader.prepare(self._all_references(documents))

    def response(self, request: Request, reply: Reply) -> Any:
        """What filters and scorers see of a reply."""
        return reply.value

    def choice_scores(self, key: AnswerKey, responses: list[Any]) -> list[float]:
        """What choices are ranked by, on the scale of log-probabilities."""
        return [float(response[0]) for response in responses[: len(key.choices or ())]]

    def missing_target(self, doc: Doc, key: AnswerKey) -> str | None:
        """Why no reply to this document can be scored, if that is so."""
        check = self.config.doc_to_caveat if self.config.use_prompt else None
        if check and check(doc) == NOT_APPLICABLE:
            return str(Notice(NOT_APPLICABLE))
        if caveat := self.reader.target_problem(key):
            return str(Notice(caveat))
        try:
            for grader in self.graders:
                grader.check_reference(_reference(key))
        except ValueError as error:
            return str(error).removesuffix(".")
        return None

    def score(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> Mapping[str, Any]:
        """The document's metric values, from one filtered reply for each query."""
        values: Mapping[str, Any]
        if self.config.process_results:
            untied = self._untied(doc, key, responses)
            values = self.config.process_results(doc, untied or responses)
            values = _with_caveat(values, _FAIR_TIES) if untied else values
        else:
            values = self._score_by_metrics(doc, key, responses)
        is_text = self.reader.is_list_as_text(doc, key)
        return _with_caveat(values, TARGET_IS_TEXT) if is_text else values

    def _score_by_metrics(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> dict[str, Any]:
        match self.config.output_type:
            case "multiple_choice":
                return self._score_choices(doc, key, responses)
            case "loglikelihood":
                return {name: CONTINUATION_METRICS[name](*responses[0]) for name in self.metrics}
            case "loglikelihood_rolling":
                text = str(key.target)
                return {name: ROLLING_METRICS[name](responses[0], text) for name in self.metrics}
        return self._score_text(doc, key, responses[0])

    def _score_choices(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> dict[str, Any]:
        choices = key.choices or ()
        logprobs, greedy = zip(*responses, strict=True)
        rated = choices, key.golds, logprobs[: len(choices)], greedy, logprobs[len(choices) :]
        in_order, drawn = ScoredChoices(*rated), ScoredChoices(*rated, doc)
        first_wins = {name: CHOICE_METRICS[name](in_order) for name in self.metrics}
        fair = {name: CHOICE_METRICS[name](drawn) for name in self.metrics}
        if fair == first_wins:
            return fair
        return _with_caveat(fair if self._corrections.on(_FAIR_TIES) else first_wins, _FAIR_TIES)

    def _untied(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> list[Any] | None:
        """The responses with one of the tied best choices just ahead. None without a tie."""
        choices = key.choices or ()
        rated = responses[: len(choices)] if self.config.output_type == "multiple_choice" else []
        if not rated or not all(isinstance(each, tuple) and len(each) == 2 for each in rated):
            return None
        logprobs = [logprob for logprob, _ in rated]
        if logprobs.count(max(logprobs)) < 2:
            return None
        untied = list(responses)
        if self._corrections.on(_FAIR_TIES):
            drawn = ScoredChoices(choices, key.golds, logprobs, (), (), doc).prediction
            untied[drawn] = (math.nextafter(logprobs[drawn], math.inf), rated[drawn][1])
        return untied

    def _score_text(self, doc: Doc, key: AnswerKey, reply: Any) -> dict[str, Any]:
        values: dict[str, Any] = {}
        caveats: list[str | None] = []
        reply, calls = (reply.reply, reply.calls) if isinstance(reply, Episode) else (reply, [])
        if self.graders:
            case = Case(reply, _reference(key), self.reader.question(doc), doc, calls)
        for name, metric in self.metrics.items():
            if metric.grader:
                value, caveat = metric.grader.score(case), metric.grader.caveat(case.reference)
            elif metric.compare:
                value, caveat = self._compared(name, metric.compare, key, reply)
            else:  # an extension scores it later
                continue
            if isinstance(value, dict):
                self.parts.update(dict.fromkeys(value, metric))
            values |= value if isinstance(value, dict) else {name: value}
            caveats.append(caveat)
        return reduce(_with_caveat, filter(None, caveats), values)

    def _compared(
        self, name: str, compare: Comparison, key: AnswerKey, reply: Any
    ) -> tuple[Any, str | None]:
        """The value of a metric in upstream's style, and the correction that touches it."""
        references, caveat = self._references(key, reply), None
        if name in _COUNT_WORDS and any(is_unspaced(str(each)) for each in references):
            caveat = _UNSPACED_WORDS
            if self._corrections.on(_UNSPACED_WORDS):
                references, reply = _spaced(references), _spaced(reply)
        if self._has_alternatives:
            value = _matches_any(name, compare, references, reply)
        else:
            value = compare(references[0], reply)
        if name == "exact_match" and _matches_only_nothing(value, compare, references, reply):
            return 0.0 if self._corrections.on(_NO_EMPTY_MATCH) else value, _NO_EMPTY_MATCH
        return value, caveat

    def _all_references(self, documents: Split) -> Iterator[str]:
        for doc in iter_rows(documents, range(len(documents))):
            yield from texts_of(_reference(self.reader.answer_key(doc)))

    def _references(self, key: AnswerKey, reply: Any) -> list[Any]:
        if key.golds:
            return texts_of(_reference(key))
        if self._has_alternatives:
            return key.target if isinstance(key.target, list) else [key.target]
        # A filter may have made a number of the reply.
        return [type(reply)(key.target) if isinstance(reply, str | int | float) else key.target]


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
        order = letter_order(self.reader, key)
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
        options = letter_options(self._reader, self._reader.answer_key(doc))
        return chosen_letter(self._NEXT_QUESTION.split(reply.strip())[0], options) or UNEXTRACTED


class JointScorer(Scorer):
    """The reply must be a bare letter. Metrics compare the option that it names."""

    def score(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> Mapping[str, Any]:
        options = dict(zip(ascii_uppercase, key.choices or (), strict=False))
        chosen = options.get(str(responses[0]).strip())
        # Not the filters' `[invalid]`, which once normalised would match an option "Invalid".
        values = super().score(doc, key, [chosen or ""])
        return {**values, UNEXTRACTED_KEY: chosen is None}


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


class CalibratedScorer(SeparateScorer):
    """Each choice scores what the question adds to its whole log-probability."""

    per_token = False

    def choice_scores(self, key: AnswerKey, responses: list[Any]) -> list[float]:
        count = len(key.choices or ())
        pairs = zip(responses[:count], responses[count:], strict=True)
        return [float(asked[0]) - float(blank[0]) for asked, blank in pairs]


def _matches_any(name: str, compare: Comparison, references: list[Any], reply: Any) -> Any:
    values = [compare(reference, reply) for reference in references]
    if values and isinstance(values[0], list):  # a corpus metric takes all references at once
        return [references, reply]
    return float(any(value[name] if isinstance(value, dict) else value for value in values))


def _matches_only_nothing(
    value: Any, compare: Comparison, references: list[Any], reply: Any
) -> bool:
    """Whether the reply matched only because all of it, and of a reference, is ignored."""
    if not (value.get("exact_match") if isinstance(value, dict) else value):
        return False
    if not isinstance(reply, str) or reply.strip() in (str(each).strip() for each in references):
        return False
    return bool(_matches_any("exact_match", compare, [""], reply))


def _spaced(texts: Any) -> Any:
    return list(map(_spaced, texts)) if isinstance(texts, list) else spaced(str(texts))


def _reference(key: AnswerKey) -> Any:
    """The texts of the right choices, or else the target."""
    return [key.choices[gold] for gold in key.golds] if key.choices and key.golds else key.target
