"""From a document's replies to its value of each metric."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

from lm_eval.config.functions import describe
from lm_eval.core.errors import EvalError
from lm_eval.core.records import Generation
from lm_eval.models.generation import cut_at_stops
from lm_eval.scoring.aggregations import majority_repeat, mean, pass_all_k, pass_at_k, reported_ks
from lm_eval.scoring.filters import (
    EachReplyFilter,
    MajorityVoteFilter,
    Pipeline,
    TakeFirstFilter,
    TakeKFilter,
)
from lm_eval.scoring.metrics import map_in_processes
from lm_eval.task.plan import NEEDS_TARGET
from lm_eval.task.reader import AnswerKey
from lm_eval.task.sample import DocScore, Sample, by_variant
from lm_eval.task.scorers import CAVEAT_KEY, ERROR_TYPE_KEY, UNEXTRACTED_KEY, caveats_in
from lm_eval.task.settings import EXTRACTION_KEYS
from lm_eval.task.task import Task

# For each query of a document, what the filters left of its replies.
Filtered = list[Any]


def score_samples(task: Task, samples: Sequence[Sample], *, predict_only: bool = False) -> None:
    """Sets the `scores` or the `failure` of each sample and variant, and adds to its caveats."""
    needs_target = task.config.corrections.on(NEEDS_TARGET)
    for sample in samples:
        for reply in sample.replies.values():
            sample.failure = reply.failure or sample.failure
            sample.caveats += reply.caveats
        for grader in task.scorer.graders:
            sample.records |= grader.record(reply.value for reply in sample.replies.values())
        if sample.missing_target and not predict_only:
            sample.caveats += (NEEDS_TARGET,)
            sample.failure = sample.missing_target if needs_target else sample.failure
    answered = [sample for sample in samples if not sample.failure]
    for pipeline in task.pipelines if answered else ():
        score = _unscored if predict_only else _score_under
        for sample, outcome in zip(answered, score(task, pipeline, answered), strict=True):
            if isinstance(outcome, str):
                sample.failure = outcome
            else:
                sample.scores[pipeline.name] = outcome
    for sample in answered:
        if sample.failure:
            sample.scores.clear()
    _add_caveats(task, [sample for sample in answered if not sample.failure])
    for variants in by_variant(samples).values():
        score_samples(task, variants, predict_only=predict_only)


def filters_across_documents(task: Task) -> bool:
    """Whether it has a filter of its own, which upstream would give all documents at once."""
    steps = (step for pipeline in task.pipelines for step in pipeline.steps)
    known = (EachReplyFilter, TakeFirstFilter, TakeKFilter, MajorityVoteFilter)
    return not {type(step).apply for step in steps} <= {each.apply for each in known}


def _unscored(task: Task, pipeline: Pipeline, samples: Sequence[Sample]) -> list[DocScore | str]:
    return [DocScore(each, {"bypass": None}) for each in _filter(task, pipeline, samples)]


def _score_under(task: Task, pipeline: Pipeline, samples: Sequence[Sample]) -> list[DocScore | str]:
    """Each document's score, or what went wrong in its scorer."""
    apart = task.config.repeats if scores_each_repeat(task, pipeline) else 0
    parts = [slice(None), *(slice(repeat, repeat + 1) for repeat in range(apart))]

    def filtered_by(task: Task, pipeline: Pipeline, samples: Sequence[Sample]) -> list[Any]:
        """For each document: all its repeats filtered together, and then each alone."""
        return list(zip(*(_filter(task, pipeline, samples, part) for part in parts), strict=True))

    own = filtered_by(task, pipeline, samples)
    # A correction touches the documents whose values would differ without it.
    switched = []
    for correction, (other, keys) in task.switched.items():
        seen = _with_stops_of(other, samples) if "generation_kwargs" in keys else samples
        for same in (each for each in other.pipelines if each.name == pipeline.name):
            switched.append((correction, other, keys, same, filtered_by(other, same, seen)))

    def score(i: int) -> DocScore | str:
        sample = samples[i]
        if isinstance(found := _try_scoring(task, pipeline, sample, sample.key, own[i]), str):
            return found
        for correction, other, keys, same, filtered in switched:
            if keys <= EXTRACTION_KEYS and filtered[i] == own[i]:
                continue
            instead = _try_scoring(other, same, sample, other.answer_key(sample.doc), filtered[i])
            if isinstance(instead, str) or instead.values != found.values:
                found.caveats += (correction,)
        return found

    if task.config.parallel_scoring and task.config.process_results:
        return map_in_processes(score, len(samples))
    return list(map(score, range(len(samples))))


def _with_stops_of(task: Task, samples: Sequence[Sample]) -> list[Sample]:
    stops = Generation.from_kwargs(task.config.generation_kwargs or {}).stops

    def stopped(sample: Sample) -> Sample:
        replies = dict(sample.replies)
        for request, reply in sample.replies.items():
            if isinstance(reply.value, str):
                replies[request] = replace(reply, value=cut_at_stops(reply.value, stops))
        return replace(sample, replies=replies)

    return list(map(stopped, samples))


def _filter(
    task: Task, pipeline: Pipeline, samples: Sequence[Sample], repeats: slice = slice(None)
) -> list[Filtered]:
    responses = [
        [task.response(request, sample.replies[request]) for request in query[repeats] or query]
        for sample in samples
        for query in sample.requests
    ]
    docs = [sample.doc for sample in samples for _ in sample.requests]
    try:
        filtered = iter(pipeline.apply(responses, docs))
    except Exception as error:
        cause = f"the filter {pipeline.name!r} failed: {describe(error)}"
        raise task.source.error("filter_list", cause) from error
    return [list(islice(filtered, len(sample.requests))) for sample in samples]


def _try_scoring(
    task: Task, pipeline: Pipeline, sample: Sample, key: AnswerKey, filtered: Sequence[Filtered]
) -> DocScore | str:
    def score(responses: Filtered, repeat: int = 0) -> DocScore:
        episode = sample.replies[sample.requests[0][repeat]].episode
        seen = [replace(episode, reply=responses[0])] if episode else responses
        given = task.score(sample.doc, key, seen)
        values = {name: value for name, value in given.items() if name != CAVEAT_KEY}
        unextracted = values.pop(UNEXTRACTED_KEY, False) or pipeline.found_nothing(responses[0])
        fault = values.pop(ERROR_TYPE_KEY, None) if episode else None
        return DocScore(responses, values, int(unextracted), caveats_in(given), error_type=fault)

    together, *alone = filtered
    try:
        own = score(together)
        if not alone:
            return own
        # Equal answers score equally, and a scorer may be slow.
        known, each = {repr(together): own}, []
        for repeat, responses in enumerate(alone):
            if repr(responses) not in known or (repeat and task.config.has_episodes):
                known[repr(responses)] = score(responses, repeat)
            each.append(known[repr(responses)])
        derived = over_repeats(task, pipeline, each)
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


def _add_caveats(task: Task, samples: Sequence[Sample]) -> None:
    check = task.config.reply_to_caveat
    for sample in samples:
        for score in sample.scores.values():
            sample.caveats += score.caveats
        if check and isinstance(text := sample.replies[sample.requests[0][0]].value, str):
            with task.source.blame("reply_to_caveat"):
                sample.caveats += caveats_in({CAVEAT_KEY: check(sample.doc, text)})
    for correction, (other, _) in task.switched.items():
        for sample in _aggregated_otherwise(task, other, samples):
            sample.caveats += (correction,)


def _aggregated_otherwise(task: Task, other: Task, samples: Sequence[Sample]) -> Iterable[Sample]:
    """A correction that changes only a metric's aggregate touches all that go into it."""
    for name, metric in task.metrics.items():
        if metric.aggregation is (instead := other.metric(name).aggregation):
            continue
        for pipeline in task.pipelines:
            having = [sample for sample in samples if sample.scores[pipeline.name].values.get(name)]
            values = [sample.scores[pipeline.name].values[name] for sample in having]
            if values and metric.aggregation(values) != instead(values):
                yield from having


class Derived(NamedTuple):
    value: float
    metric: str  # the one that it summarises


def scores_each_repeat(task: Task, pipeline: Pipeline | None = None) -> bool:
    """Without filters of its own, a task would leave all repeats but the first unused."""
    if pipeline and not reads_single_repeats(pipeline):
        return False
    config = task.config
    generates = config.generation_kwargs is not None and config.output_type != "loglikelihood"
    return generates and bool(config.draws or (config.repeats > 1 and not config.filter_list))


def reads_single_repeats(pipeline: Pipeline) -> bool:
    """False for one that is itself about several repeats, as in self-consistency."""
    return not any(isinstance(step, TakeKFilter | MajorityVoteFilter) for step in pipeline.steps)


def can_vote(task: Task, pipeline: Pipeline) -> bool:
    """Whole replies hardly ever agree, so a vote on them would only pick the first."""
    if task.config.has_episodes and not task.config.filter_list:
        return False
    if task.config.reply_to_answer or not task.config.process_results:
        return True
    return not all(isinstance(step, TakeFirstFilter) for step in pipeline.steps)


def over_repeats(
    task: Task, pipeline: Pipeline, repeats: Sequence[DocScore]
) -> Mapping[str, Derived]:
    """The mean, pass@k and majority vote of one question, so that errors are over questions."""
    winner = _winner(task, repeats) if len(repeats) > 1 and can_vote(task, pipeline) else None
    derived = {}
    for name in repeats[0].values:
        metric, values = task.metric(name), [repeat.values.get(name) for repeat in repeats]
        numbers = [float(value) for value in values if isinstance(value, Real)]
        if metric.aggregation is not mean or len(numbers) < len(repeats):
            continue
        found = {name if task.config.draws == "mean" else f"{name}_mean": mean(numbers)}
        if winner is not None:
            found[f"{name}_majority"] = numbers[winner]
        if set(numbers) <= {0, 1} and metric.higher_is_better is not False:
            for k in reported_ks(len(repeats)):
                found[f"{name}_pass@{k}"] = pass_at_k(len(repeats), numbers.count(1), k)
            for k in reported_ks(len(repeats), every_one_to=4) if task.config.has_episodes else ():
                found[f"{name}_pass^{k}"] = pass_all_k(len(repeats), numbers.count(1), k)
        derived.update({key: Derived(value, name) for key, value in found.items()})
    return derived


def _winner(task: Task, repeats: Sequence[DocScore]) -> int | None:
    replies = [repeat.filtered[0] for repeat in repeats]
    if isinstance(replies[0], list):  # programs for pass@k, say: no answer to count
        return None
    read = task.config.reply_to_answer
    answers = list(map(read, replies)) if read else replies
    voters = [i for i, one in enumerate(repeats) if not one.unextracted and answers[i] is not None]
    return majority_repeat(answers, voters)
