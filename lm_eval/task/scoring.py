"""From a document's replies, through the task's filters, to its value of each metric."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Any

from lm_eval.answers import Case, texts_of
from lm_eval.answers.text_metrics import is_unspaced, spaced
from lm_eval.config.functions import describe
from lm_eval.core.errors import EvalError
from lm_eval.core.notices import Notice
from lm_eval.core.records import Doc, Episode, Generation, Reply, Request
from lm_eval.data.splits import Split, iter_rows
from lm_eval.data.templates import NOT_APPLICABLE
from lm_eval.models.generation import cut_at_stops
from lm_eval.scoring.filters import (
    Pipeline,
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
    map_in_processes,
)
from lm_eval.task.reader import TARGET_IS_TEXT, AnswerKey, DocReader
from lm_eval.task.repeats import over_repeats, scores_each_repeat
from lm_eval.task.sample import DocScore, Sample, by_variant

# For each query of a document, what the filters left of its replies.
Filtered = list[Any]

# A task's keys that don't change a prompt. Of these, the first two don't change the scorer either.
EXTRACTION_KEYS = frozenset({"generation_kwargs", "filter_list"})
SCORING_KEYS = EXTRACTION_KEYS | {"process_results", "metric_list"}

# Keys that a scorer may return beside its metrics, for the summary to count.
UNEXTRACTED_KEY = "unextracted"
CAVEAT_KEY = "caveat"
# Why an episode is wrong, for the samples file. In any other task it may be a metric's name.
ERROR_TYPE_KEY = "error_type"

NEEDS_TARGET = "needs_target"
_FAIR_TIES = "fair_ties"
_UNSPACED_WORDS = "unspaced_words"
_NO_EMPTY_MATCH = "no_empty_match"
_COUNT_WORDS = ("bleu", "ter")


def _as_caveats(given: Any) -> tuple[str, ...]:
    """A task's function may give one caveat, several or none."""
    return (given,) if given and isinstance(given, str) else tuple(given or ())


def _with_caveat(values: Mapping[str, Any], caveat: str) -> dict[str, Any]:
    return {**values, CAVEAT_KEY: (*_as_caveats(values.get(CAVEAT_KEY)), caveat)}


class Scorer:
    """Scores by the task's `process_results`, or else by its `metric_list`."""

    per_token = False  # whether its requests need their `continuation_tokens`

    def __init__(self, reader: DocReader, documents: Split) -> None:
        self.reader, self.config, self.source = reader, reader.config, reader.source
        self._listed = build_metrics(self.config, self.source)
        self.metrics: Mapping[str, Metric] = self._listed  # those that the task reports
        self.pipelines: Sequence[Pipeline] = build_pipelines(self.config, self.source)
        # For each correction: the scorer with it switched, and the keys that this changes.
        self.switched: Mapping[str, tuple[Scorer, frozenset[str]]] = {}
        # A metric may give several values, whose names we learn only by calling it.
        self._parts: dict[str, Metric] = {}
        self._corrections = self.config.corrections
        self._has_alternatives = isinstance(reader.answer_key(reader.first).target, list)
        self.graders = [metric.grader for metric in self._listed.values() if metric.grader]
        for grader in self.graders:
            with self.source.blame("metric_list"):
                grader.prepare(self._all_references(documents))

    def metric(self, name: str) -> Metric:
        """How to aggregate a value that `score` gave. One that isn't listed is averaged."""
        return self.metrics.get(name) or self._parts.get(name) or Metric()

    def score_samples(self, samples: Sequence[Sample], *, predict_only: bool = False) -> None:
        """Sets the `scores` or the `failure` of each sample and variant, and adds its caveats."""
        needs_target = self._corrections.on(NEEDS_TARGET)
        for sample in samples:
            for reply in sample.replies.values():
                sample.failure = reply.failure or sample.failure
                sample.caveats += reply.caveats
            for grader in self.graders:
                sample.records |= grader.record(reply.value for reply in sample.replies.values())
            if sample.missing_target and not predict_only:
                sample.caveats += (NEEDS_TARGET,)
                sample.failure = sample.missing_target if needs_target else sample.failure
        answered = [sample for sample in samples if not sample.failure]
        for pipeline in self.pipelines if answered else ():
            score = _only_filter if predict_only else _filter_and_score
            for sample, outcome in zip(answered, score(self, pipeline, answered), strict=True):
                if isinstance(outcome, str):
                    sample.failure = outcome
                else:
                    sample.scores[pipeline.name] = outcome
        for sample in answered:
            if sample.failure:
                sample.scores.clear()
        _add_caveats(self, [sample for sample in answered if not sample.failure])
        for variants in by_variant(samples).values():
            self.score_samples(variants, predict_only=predict_only)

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
                return {name: CONTINUATION_METRICS[name](*responses[0]) for name in self._listed}
            case "loglikelihood_rolling":
                text = str(key.target)
                return {name: ROLLING_METRICS[name](responses[0], text) for name in self._listed}
        return self._score_text(doc, key, responses[0])

    def _score_choices(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> dict[str, Any]:
        choices = key.choices or ()
        logprobs, greedy = zip(*responses, strict=True)
        rated = choices, key.golds, logprobs[: len(choices)], greedy, logprobs[len(choices) :]
        in_order, drawn = ScoredChoices(*rated), ScoredChoices(*rated, doc)
        first_wins = {name: CHOICE_METRICS[name](in_order) for name in self._listed}
        fair = {name: CHOICE_METRICS[name](drawn) for name in self._listed}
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
        for name, metric in self._listed.items():
            if metric.grader:
                value, caveat = metric.grader.score(case), metric.grader.caveat(case.reference)
            elif metric.compare:
                value, caveat = self._compared(name, metric.compare, key, reply)
            else:  # an extension scores it later
                continue
            if isinstance(value, dict):
                self._parts.update(dict.fromkeys(value, metric))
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


def _only_filter(
    scorer: Scorer, pipeline: Pipeline, samples: Sequence[Sample]
) -> list[DocScore | str]:
    return [DocScore(each, {"bypass": None}) for each in _filter(scorer, pipeline, samples)]


def _filter_and_score(
    scorer: Scorer, pipeline: Pipeline, samples: Sequence[Sample]
) -> list[DocScore | str]:
    """Each document's score, or what went wrong in its scorer."""
    apart = scorer.config.repeats if scores_each_repeat(scorer, pipeline) else 0
    parts = [slice(None), *(slice(repeat, repeat + 1) for repeat in range(apart))]

    def filtered_by(scorer: Scorer, pipeline: Pipeline, samples: Sequence[Sample]) -> list[Any]:
        """For each document: all its repeats filtered together, and then each alone."""
        return list(zip(*(_filter(scorer, pipeline, samples, part) for part in parts), strict=True))

    own = filtered_by(scorer, pipeline, samples)
    # A correction touches the documents whose values would differ without it.
    switched = []
    for correction, (other, keys) in scorer.switched.items():
        seen = _with_stops_of(other, samples) if "generation_kwargs" in keys else samples
        for same in (each for each in other.pipelines if each.name == pipeline.name):
            switched.append((correction, other, keys, same, filtered_by(other, same, seen)))

    def score(i: int) -> DocScore | str:
        sample = samples[i]
        if isinstance(found := _try_scoring(scorer, pipeline, sample, sample.key, own[i]), str):
            return found
        for correction, other, keys, same, filtered in switched:
            if keys <= EXTRACTION_KEYS and filtered[i] == own[i]:
                continue
            instead = _try_scoring(
                other, same, sample, other.reader.answer_key(sample.doc), filtered[i]
            )
            if isinstance(instead, str) or instead.values != found.values:
                found.caveats += (correction,)
        return found

    if scorer.config.parallel_scoring and scorer.config.process_results:
        return map_in_processes(score, len(samples))
    return list(map(score, range(len(samples))))


def _with_stops_of(scorer: Scorer, samples: Sequence[Sample]) -> list[Sample]:
    stops = Generation.from_kwargs(scorer.config.generation_kwargs or {}).stops

    def stopped(sample: Sample) -> Sample:
        replies = dict(sample.replies)
        for request, reply in sample.replies.items():
            if isinstance(reply.value, str):
                replies[request] = replace(reply, value=cut_at_stops(reply.value, stops))
        return replace(sample, replies=replies)

    return list(map(stopped, samples))


def _filter(
    scorer: Scorer, pipeline: Pipeline, samples: Sequence[Sample], repeats: slice = slice(None)
) -> list[Filtered]:
    responses = [
        [scorer.response(request, sample.replies[request]) for request in query[repeats] or query]
        for sample in samples
        for query in sample.requests
    ]
    docs = [sample.doc for sample in samples for _ in sample.requests]
    try:
        filtered = iter(pipeline.apply(responses, docs))
    except Exception as error:
        cause = f"the filter {pipeline.name!r} failed: {describe(error)}"
        raise scorer.source.error("filter_list", cause) from error
    return [list(islice(filtered, len(sample.requests))) for sample in samples]


def _try_scoring(
    scorer: Scorer, pipeline: Pipeline, sample: Sample, key: AnswerKey, filtered: Sequence[Filtered]
) -> DocScore | str:
    together, *alone = filtered
    try:
        own = _doc_score(scorer, pipeline, sample, key, together)
        if not alone:
            return own
        # Equal answers score equally, and a scorer may be slow.
        known, each = {repr(together): own}, []
        for repeat, responses in enumerate(alone):
            if repr(responses) not in known or (repeat and scorer.config.has_episodes):
                known[repr(responses)] = _doc_score(
                    scorer, pipeline, sample, key, responses, repeat
                )
            each.append(known[repr(responses)])
        derived = over_repeats(scorer, pipeline, each)
    except EvalError:
        raise
    except Exception as error:
        return f"scoring failed with {describe(error)}"
    return replace(
        own,
        values={**own.values, **{name: item.value for name, item in derived.items()}},
        unextracted=sum(repeat.unextracted for repeat in each),
        derived_from=tuple((name, item.metric) for name, item in derived.items()),
        repeats=alone,
        repeat_values=[repeat.values for repeat in each],
    )


def _doc_score(
    scorer: Scorer,
    pipeline: Pipeline,
    sample: Sample,
    key: AnswerKey,
    responses: Filtered,
    repeat: int = 0,
) -> DocScore:
    first = sample.requests[0]  # it has no repeats if it asks for a log-probability
    episode = sample.replies[first[repeat % len(first)]].episode
    seen = [replace(episode, reply=responses[0])] if episode else responses
    values = {**scorer.score(sample.doc, key, seen)}
    caveats = _as_caveats(values.pop(CAVEAT_KEY, None))
    unextracted = values.pop(UNEXTRACTED_KEY, False) or pipeline.found_nothing(responses[0])
    error_type = values.pop(ERROR_TYPE_KEY, None) if episode else None
    return DocScore(responses, values, int(unextracted), caveats, error_type=error_type)


def _add_caveats(scorer: Scorer, samples: Sequence[Sample]) -> None:
    check = scorer.config.reply_to_caveat
    for sample in samples:
        for score in sample.scores.values():
            sample.caveats += score.caveats
        if check and isinstance(text := sample.replies[sample.requests[0][0]].value, str):
            with scorer.source.blame("reply_to_caveat"):
                sample.caveats += _as_caveats(check(sample.doc, text))
    for correction, (other, _) in scorer.switched.items():
        for sample in _aggregated_otherwise(scorer, other, samples):
            sample.caveats += (correction,)


def _aggregated_otherwise(
    scorer: Scorer, other: Scorer, samples: Sequence[Sample]
) -> Iterable[Sample]:
    """A correction that changes only a metric's aggregate touches all that go into it."""
    for name, metric in scorer.metrics.items():
        if metric.aggregation is (instead := other.metric(name).aggregation):
            continue
        for pipeline in scorer.pipelines:
            having = [sample for sample in samples if sample.scores[pipeline.name].values.get(name)]
            values = [sample.scores[pipeline.name].values[name] for sample in having]
            if values and metric.aggregation(values) != instead(values):
                yield from having
