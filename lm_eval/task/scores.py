"""From a task's replies to each document's values and the task's scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from lm_eval.config.loader import describe
from lm_eval.core.errors import EvalError
from lm_eval.core.records import Generation, Reply, Request
from lm_eval.models.generation import cut_at_stops
from lm_eval.scoring.aggregations import Estimate, bypass, estimate
from lm_eval.scoring.filters import Pipeline
from lm_eval.scoring.metrics import Metric, map_in_processes
from lm_eval.task.draws import Draw, over_draws, scores_each_draw, takes_single_draws
from lm_eval.task.plan import NEEDS_TARGET, Example, TaskPlan, missing_targets
from lm_eval.task.scorers import CAVEAT_KEY, UNEXTRACTED_KEY, caveats_in
from lm_eval.task.settings import EXTRACTION_KEYS
from lm_eval.task.task import Task

Replies = Mapping[Request, Reply]
Values = dict[str, Any]


class DocScore(NamedTuple):
    """One document under one filter."""

    filtered: list[Any]
    values: Values
    unextracted: int = 0  # replies in which no answer was found
    caveat: tuple[str, ...] = ()
    derived_from: tuple[tuple[str, str], ...] = ()  # such as ("acc_pass@2", "acc")


class ScoreKey(NamedTuple):
    metric: str
    filter: str


@dataclass(frozen=True, slots=True)
class TaskScores:
    plan: TaskPlan
    replies: Replies
    documents: Mapping[str, Mapping[int, DocScore]]  # by filter, then by doc_id
    estimates: Mapping[ScoreKey, Estimate]
    higher_is_better: Mapping[str, bool | None]
    failures: Mapping[int, str]  # documents that count in no score, with the reason
    derived_from: Mapping[str, str]
    variants: Mapping[str, "TaskScores"] = field(default_factory=dict)
    # The rest is added by later stages; see findings.py.
    gaps: Mapping[int, str] = field(default_factory=dict)
    records: Mapping[str, Mapping[int, Any]] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def unscored(self) -> dict[int, str]:
        """The documents that some score leaves out, with the reason."""
        return dict(sorted({**self.gaps, **self.failures}.items()))


def score_task(
    plan: TaskPlan, replies: Replies, *, bootstrap_iters: int, predict_only: bool = False
) -> TaskScores:
    task = plan.task
    failures = {r.id.doc_id: error for r in plan.own_requests if (error := replies[r].failure)}
    if missing := {} if predict_only else missing_targets(plan):
        plan = replace(plan, caveats={**plan.caveats, NEEDS_TARGET: list(missing)})
        failures |= missing if task.config.corrections.on(NEEDS_TARGET) else {}
    answered = [example for example in plan.examples if example.doc_id not in failures]
    documents: dict[str, dict[int, DocScore]] = {}
    for pipeline in task.pipelines if answered else ():
        outcomes = _score_examples(task, pipeline, answered, replies, predict_only)
        by_id = dict(zip((example.doc_id for example in answered), outcomes, strict=True))
        failures.update({i: outcome for i, outcome in by_id.items() if isinstance(outcome, str)})
        documents[pipeline.name] = {i: o for i, o in by_id.items() if not isinstance(o, str)}

    for scores in documents.values():
        for doc_id in failures:
            scores.pop(doc_id, None)
        _note_aggregations(task, scores)
    every_score = (score for scores in documents.values() for score in scores.values())
    derived_from = {name: base for s in every_score for name, base in s.derived_from}

    estimates = {}
    directions = {} if predict_only else {n: m.higher_is_better for n, m in task.metrics.items()}
    for filter_name, scores in documents.items():
        for name, values in _by_metric(scores, derived_from).items():
            metric = (
                Metric(bypass, True) if predict_only else task.metric(derived_from.get(name, name))
            )
            with task.source.blame("metric_list"):
                score = estimate(name, metric.aggregation, values, bootstrap_iters)
            estimates[ScoreKey(name, filter_name)] = score
            directions[name] = metric.higher_is_better
    failures = dict(sorted(failures.items()))
    variants = {
        name: score_task(variant, replies, bootstrap_iters=0, predict_only=predict_only)
        for name, variant in plan.variants.items()
    }
    return TaskScores(
        plan, replies, documents, estimates, directions, failures, derived_from, variants
    )


def _score_examples(
    task: Task, pipeline: Pipeline, examples: Sequence[Example], replies: Replies, skip: bool
) -> list[DocScore | str]:
    """Each document's score, or what went wrong in its scorer."""
    if skip:
        together = _filter(task, pipeline, examples, replies, slice(None))
        return [DocScore(filtered, {"bypass": None}) for filtered in together]
    apart = task.config.repeats if scores_each_draw(task) and takes_single_draws(pipeline) else 0
    draws = [slice(None), *(slice(draw, draw + 1) for draw in range(apart))]

    def filtered_by(task: Task, pipeline: Pipeline, replies: Replies) -> list[Any]:
        """For each document: all its draws filtered together, and then each alone."""
        return list(
            zip(*(_filter(task, pipeline, examples, replies, d) for d in draws), strict=True)
        )

    own = filtered_by(task, pipeline, replies)
    switched = []
    for name, (other, keys) in task.switched.items():
        seen = _as_stopped(other, examples, replies) if "generation_kwargs" in keys else replies
        for same in (each for each in other.pipelines if each.name == pipeline.name):
            switched.append((name, other, keys, same, filtered_by(other, same, seen)))

    def score(i: int) -> DocScore | str:
        example = examples[i]
        if isinstance(found := _try_scoring(task, pipeline, example, own[i]), str):
            return found
        for name, other, keys, same, filtered in switched:
            if keys <= EXTRACTION_KEYS and filtered[i] == own[i]:
                continue
            rekeyed = example._replace(key=other.answer_key(example.doc))
            instead = _try_scoring(other, same, rekeyed, filtered[i])
            if isinstance(instead, str) or instead.values != found.values:
                found = found._replace(caveat=(*found.caveat, name))
        return found

    if task.config.parallel_scoring and task.config.process_results:
        return map_in_processes(score, len(examples))
    return list(map(score, range(len(examples))))


def _as_stopped(task: Task, examples: Sequence[Example], replies: Replies) -> Replies:
    """The replies as they would be with this task's stops."""
    stops = Generation.from_kwargs(task.config.generation_kwargs or {}).stops
    stopped = {}
    for request in (r for example in examples for draws in example.requests for r in draws):
        reply = stopped[request] = replies[request]
        if isinstance(reply.value, str):
            stopped[request] = replace(reply, value=cut_at_stops(reply.value, stops))
    return stopped


def _note_aggregations(task: Task, scores: dict[int, DocScore]) -> None:
    """A correction that changes only a metric's aggregate touches all that go into it."""
    for correction, (other, _) in task.switched.items():
        for name, metric in task.metrics.items():
            if metric.aggregation is (instead := other.metric(name).aggregation):
                continue
            column = {i: s.values[name] for i, s in scores.items() if s.values.get(name)}
            values = list(column.values())
            if values and metric.aggregation(values) != instead(values):
                for i in column:
                    scores[i] = scores[i]._replace(caveat=(*scores[i].caveat, correction))


def _filter(
    task: Task, pipeline: Pipeline, examples: Sequence[Example], replies: Replies, draws: slice
) -> list[list[Any]]:
    """For each document, one filtered reply for each of its queries."""
    queries = [query for example in examples for query in example.requests]
    values = [[task.response(r, replies[r]) for r in query[draws] or query] for query in queries]
    docs = [example.doc for example in examples for _ in example.requests]
    try:
        filtered = iter(pipeline.apply(values, docs))
    except Exception as error:
        cause = f"the filter {pipeline.name!r} failed: {describe(error)}"
        raise task.source.error("filter_list", cause) from error
    return [list(islice(filtered, len(example.requests))) for example in examples]


def _try_scoring(
    task: Task, pipeline: Pipeline, example: Example, filtered: Sequence[list[Any]]
) -> DocScore | str:
    try:
        return _score_doc(task, pipeline, example, filtered[0], filtered[1:])
    except EvalError:
        raise
    except Exception as error:
        return f"scoring failed with {describe(error)}"


def _score_doc(
    task: Task,
    pipeline: Pipeline,
    example: Example,
    filtered: list[Any],
    draws: Sequence[list[Any]],
) -> DocScore:
    def score(responses: list[Any]) -> DocScore:
        given = task.score(example.doc, example.key, responses)
        values = {name: value for name, value in given.items() if name != CAVEAT_KEY}
        unextracted = values.pop(UNEXTRACTED_KEY, False) or pipeline.found_nothing(responses[0])
        return DocScore(responses, values, int(unextracted), caveats_in(given))

    own = score(filtered)
    if not draws:
        return own
    # Equal answers score equally, and a scorer may be slow.
    known = {repr(filtered): own}
    for draw in draws:
        if repr(draw) not in known:
            known[repr(draw)] = score(draw)
    each = [known[repr(draw)] for draw in draws]
    votes = [Draw(draw.filtered[0], draw.values, bool(draw.unextracted)) for draw in each]
    derived = over_draws(task, pipeline, votes)
    return own._replace(
        values={**own.values, **{name: item.value for name, item in derived.items()}},
        unextracted=sum(draw.unextracted for draw in each),
        derived_from=tuple((name, item.metric) for name, item in derived.items()),
    )


def _by_metric(
    scores: Mapping[int, DocScore], derived_from: Mapping[str, str]
) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for score in scores.values():
        for name, value in score.values.items():
            columns.setdefault(name, []).append(value)
    # pass@k of a metric that is 0 or 1 on only some documents would cover only those.
    return {
        name: values
        for name, values in columns.items()
        if len(values) == len(columns.get(derived_from.get(name, name), values))
    }
