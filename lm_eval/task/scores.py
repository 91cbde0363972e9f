"""The scores of tasks, from a column of values for each metric, and those of groups and suites."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

from lm_eval.config.loader import Problem
from lm_eval.config.task import AggregateMetric
from lm_eval.core.corrections import CORRECTIONS
from lm_eval.core.errors import did_you_mean
from lm_eval.core.notices import Notice, notify
from lm_eval.core.records import Reply
from lm_eval.scoring.aggregations import Estimate, bypass, combine, estimate
from lm_eval.scoring.metrics import Metric
from lm_eval.task.letters import ACCURACIES, LETTER_METRIC
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample, Variant, by_variant
from lm_eval.task.selection import GroupSpec, Selection
from lm_eval.task.task import Task

# Most values are one of these, and a million equal floats would each take memory.
_COMMON = {0.0: 0.0, 1.0: 1.0}


class ScoreKey(NamedTuple):
    metric: str
    filter: str


class _Column:
    """A fifth of the size of a dict by doc_id."""

    def __init__(self) -> None:
        self.doc_ids, self.values = array("q"), list[Any]()


@dataclass(frozen=True, slots=True)
class ExtraScores:
    """What an extension adds to a task's scores."""

    # For each metric, its documents' values. One that the task has already is replaced.
    values: Mapping[ScoreKey, Mapping[int, Any]] = field(default_factory=dict)
    # Scores that no single document has, or whose estimate from `values` would be wrong.
    estimates: Mapping[ScoreKey, Estimate] = field(default_factory=dict)
    metrics: Mapping[str, Metric] = field(default_factory=dict)  # default: as the task has it
    derived_from: Mapping[str, str] = field(default_factory=dict)  # groups aggregate these too


class TaskScores:
    """Of a task, or of one variant of it. Give it every sample, then call `finish`."""

    def __init__(self, plan: TaskPlan) -> None:
        self.plan, self.doc_ids = plan, array("q")
        self.variants: dict[Variant, TaskScores] = {}
        self.failures: dict[int, str] = {}  # documents that count in no score, with the reason
        self.gaps: dict[int, str] = {}  # documents that are missing from an extension's score
        # By doc_id, from `DocScore.added` and `Sample.kept`.
        self.added: dict[ScoreKey, dict[int, Any]] = defaultdict(dict)
        self.kept: dict[str, dict[int, Any]] = defaultdict(dict)
        self.counts = Counter[str]()  # of what can pass for a wrong answer, as the results name it
        self.unextracted = Counter[str]()  # replies, by filter
        self.caveats = Counter[str]()  # documents, by code
        self.estimates: dict[ScoreKey, Estimate] = {}
        self.higher_is_better: dict[str, bool | None] = {}
        self.derived_from: dict[str, str] = {}  # such as {"acc_pass@2": "acc"}
        self.details: dict[str, Any] = {}  # by the section of the results that shows them
        self._columns: dict[str, dict[str, _Column]] = {}  # by filter and metric

    @property
    def unscored(self) -> dict[int, str]:
        """The documents that some score leaves out, with the reason."""
        return dict(sorted({**self.gaps, **self.failures}.items()))

    def values(self, key: ScoreKey) -> dict[int, Any]:
        """Each document's value."""
        column = self._columns.get(key.filter, {}).get(key.metric) or _Column()
        return dict(zip(column.doc_ids, column.values, strict=True))

    def add(self, samples: Sequence[Sample]) -> None:
        for sample in samples:
            self.doc_ids.append(sample.doc_id)
            self._add_values(sample)
            self._count(sample)
        for variant, own in by_variant(samples).items():
            self.variants.setdefault(variant, TaskScores(self.plan)).add(own)

    def finish(self, bootstrap_iters: int, *, predict_only: bool = False) -> None:
        """Estimate the task's own metrics."""
        task, derived_from = self.plan.task, self.derived_from
        if not predict_only:
            self.higher_is_better = {name: m.higher_is_better for name, m in task.metrics.items()}
        for filter_name, columns in self._columns.items():
            for name, column in columns.items():
                base = derived_from.get(name, name)
                # pass@k of a metric that is 0 or 1 on only some documents would cover only those.
                if len(column.values) == len(columns.get(base, column).values):
                    metric = Metric(bypass, True) if predict_only else task.metric(base)
                    self._estimate(ScoreKey(name, filter_name), name, metric, bootstrap_iters)
        for variant in self.variants.values():
            variant.finish(0, predict_only=predict_only)

    def extend(self, extra: ExtraScores, bootstrap_iters: int) -> None:
        self.derived_from |= extra.derived_from
        for key in {**extra.values, **extra.estimates}:
            base = self.derived_from.get(key.metric, key.metric)
            metric = extra.metrics.get(key.metric) or extra.metrics.get(base)
            metric = metric or self.plan.task.metric(base)
            self.higher_is_better[key.metric] = metric.higher_is_better
            if (values := extra.values.get(key)) is None:
                continue
            column = self._columns.setdefault(key.filter, {})[key.metric] = _Column()
            column.doc_ids.extend(i for i in self.doc_ids if i in values and i not in self.failures)
            column.values = [values[doc_id] for doc_id in column.doc_ids]
            self.estimates.pop(key, None)
            if column.values:
                self._estimate(key, base, metric, bootstrap_iters)
        self.estimates |= extra.estimates

    def warn_of_missing_main_metric(self) -> None:
        """Call it once the extensions have added their scores."""
        task, found = self.plan.task, {key.metric for key in self.estimates}
        if (main := task.config.main_metric) and main not in found and found - {"bypass"}:
            data = {"metric": main, "found": ", ".join(sorted(found))}
            Notice("main_metric_missing", data, [task.name]).show()

    def _estimate(self, key: ScoreKey, name: str, metric: Metric, bootstrap_iters: int) -> None:
        values = self._columns[key.filter][key.metric].values
        with self.plan.task.source.blame("metric_list"):
            self.estimates[key] = estimate(name, metric.aggregation, values, bootstrap_iters)
        self.higher_is_better[key.metric] = metric.higher_is_better

    def _add_values(self, sample: Sample) -> None:
        doc_id = sample.doc_id
        if sample.failure:
            self.failures[doc_id] = sample.failure
        if sample.gap:
            self.gaps[doc_id] = sample.gap
        for name, value in sample.kept.items():
            self.kept[name][doc_id] = value
        for filter_name, score in sample.scores.items():
            if (columns := self._columns.get(filter_name)) is None:
                columns = self._columns[filter_name] = defaultdict(_Column)
            for name, value in score.values.items():
                columns[name].doc_ids.append(doc_id)
                shared = _COMMON.get(value, value) if type(value) is float else value
                columns[name].values.append(shared)
            for name, value in score.added.items():
                self.added[ScoreKey(name, filter_name)][doc_id] = value
            self.derived_from.update(score.derived_from)
            self.unextracted[filter_name] += score.unextracted

    def _count(self, sample: Sample) -> None:
        counts = self.counts
        if sample.caveats or sample.variants:
            self.caveats.update(sorted({*sample.caveats, *touching_corrections(sample)}))
        counts["truncated_prompts"] += any(reply.truncated for reply in sample.replies.values())
        for request, reply in sample.replies.items():
            if isinstance(reply.value, str):
                is_one_letter = bool(request.generation and request.generation.max_tokens == 1)
                counts["cut_off_replies"] += reply.finish_reason == "length" and not is_one_letter
                counts["unfinished_reasoning"] += reply.reasoning_unfinished
                counts["empty_replies"] += not (reply.value.strip() or _has_acted(reply))
                counts["blocked_replies"] += reply.finish_reason == "blocked"


def _has_acted(reply: Reply) -> bool:
    return bool(reply.episode and (reply.episode.calls or not reply.episode.steps))


def touching_corrections(sample: Sample) -> list[str]:
    """Those that make a difference to a document, or to a variant of it."""
    return sorted({c for part in sample.parts() for c in part.caveats if c in CORRECTIONS})


# In `derived_from`: a score of the task as a whole, which any aggregate covers.
WHOLE_TASK = "*"
_MEAN_SCORE = ScoreKey("mean_score", "none")


class Suites(NamedTuple):
    """The scores of tasks and groups. A suite is a group whose members are ranked columns."""

    selection: Selection
    scores: Mapping[str, TaskScores]

    def estimates(self, name: str) -> Mapping[ScoreKey, Estimate]:
        """A task's or group's scores. A suite has no mean unless every column has a score."""
        if (group := self.selection.groups.get(name)) is None:
            return self.scores[name].estimates
        own = _score_group(group, [self.scores[leaf] for leaf in self.selection.leaves(name)])
        if group.config.ranked_by != "mean_score":
            return own
        headlines = [self._headline(column) for column in _suite_columns(group, self.selection)]
        parts = [found[1] for found in headlines if found]
        if len(parts) < len(headlines):
            return own
        return {_MEAN_SCORE: combine(parts, by_size=False), **own}

    def directions(self, group: GroupSpec) -> dict[str, bool | None]:
        if group.config.ranked_by != "mean_score":
            return {}
        tasks = {name: scores.plan.task for name, scores in self.scores.items()}
        return {_MEAN_SCORE.metric: _headline_metric(group.name, self.selection, tasks)[1]}

    def described(self) -> dict[str, Any]:
        """Each suite's columns, with the key of each one's score in the results."""
        return {
            name: {"ranked_by": group.config.ranked_by, "columns": self._keys(group)}
            for name, group in self.selection.groups.items()
            if group.config.ranked_by
        }

    def _keys(self, group: GroupSpec) -> dict[str, str | None]:
        found = {name: self._headline(name) for name in _suite_columns(group, self.selection)}
        return {name: headline and ",".join(headline[0]) for name, headline in found.items()}

    def _headline(self, name: str) -> tuple[ScoreKey, Estimate] | None:
        tasks = {task: scores.plan.task for task, scores in self.scores.items()}
        metric = _headline_metric(name, self.selection, tasks)[0]
        scored = (item for item in self.estimates(name).items() if isinstance(item[1].value, Real))
        return next((item for item in scored if item[0].metric == metric), None)


class Reported(NamedTuple):
    """What a task will report, as far as that is known before it runs."""

    metrics: Collection[str]
    filters: Collection[str]
    draws: str | None

    @classmethod
    def by(cls, task: Task) -> "Reported":
        return cls(task.metrics, [pipeline.name for pipeline in task.pipelines], task.config.draws)


def missing_metrics(group: GroupSpec, leaves: Sequence[Reported]) -> Iterator[Problem]:
    """A problem for each aggregate that no task of the group can supply."""
    metrics = {name for task in leaves for name in task.metrics}
    metrics |= {f"{name}_mean" for task in leaves if task.draws == "each" for name in task.metrics}
    metrics |= set(ACCURACIES) if LETTER_METRIC in metrics else set()
    known = {"metric": metrics, "filter": {name for task in leaves for name in task.filters}}
    for i, wanted in enumerate(group.config.aggregate_metric_list):
        for noun, name in [("metric", wanted.metric), *(("filter", f) for f in wanted.filter_list)]:
            if name not in known[noun]:
                hint = did_you_mean(name, known[noun])
                cause = f"no task of {group.name} has the {noun} {name!r}.{hint}"
                yield group.source.problem(("aggregate_metric_list", i), cause)


def warn_of_missing_metrics(selection: Selection, tasks: Mapping[str, Task]) -> None:
    for group in selection.groups.values():
        leaves = [Reported.by(tasks[name]) for name in selection.leaves(group.name)]
        for problem in missing_metrics(group, leaves):
            notify("aggregate_unavailable", problem=str(problem).removesuffix("."))
        if group.config.ranked_by:
            _check_suite(group, selection, tasks)


def _score_group(group: GroupSpec, leaves: Sequence[TaskScores]) -> dict[ScoreKey, Estimate]:
    """Tasks are combined directly, never through subgroups. One without the metric is skipped."""
    parts: dict[ScoreKey, dict[str, Estimate]] = {}
    by_size: dict[ScoreKey, bool] = {}
    for wanted in group.config.aggregate_metric_list:
        for leaf in leaves:
            for key, score in leaf.estimates.items():
                if covers(wanted, key, leaf.derived_from) and isinstance(score.value, Real):
                    parts.setdefault(key, {})[leaf.plan.task.name] = score
                    by_size.setdefault(key, wanted.weight_by_size)
    return {key: combine(list(parts[key].values()), by_size=by_size[key]) for key in parts}


def covers(wanted: AggregateMetric, key: ScoreKey, derived_from: Mapping[str, str]) -> bool:
    """An aggregate also covers what stands in for its metric, or summarises it over draws."""
    metric = derived_from.get(key.metric, key.metric)
    if metric == WHOLE_TASK or (metric == LETTER_METRIC and wanted.metric in ACCURACIES):
        return True
    is_same = wanted.metric in (key.metric, metric)
    return is_same and (not wanted.filter_list or key.filter in wanted.filter_list)


def _suite_columns(suite: GroupSpec, selection: Selection) -> list[str]:
    """A suite's members. One that is ranked by win rate has no score, so its columns stand in."""
    columns = []
    for name in suite.children:
        member = selection.groups.get(name)
        is_ranking = member and member.config.ranked_by == "mean_win_rate"
        columns += _suite_columns(member, selection) if member and is_ranking else [name]
    return list(dict.fromkeys(columns))


def _headline_metric(
    name: str, selection: Selection, tasks: Mapping[str, Task]
) -> tuple[str, bool | None]:
    """The first metric of a task or group, and whether higher is better."""
    if (group := selection.groups.get(name)) is None:
        first, metric = next(iter(tasks[name].metrics.items()))
        main = first if first == LETTER_METRIC else tasks[name].config.main_metric or first
        return main, tasks[name].metrics.get(main, metric).higher_is_better
    if group.config.ranked_by == "mean_score":
        column = _suite_columns(group, selection)[0]
        return "mean_score", _headline_metric(column, selection, tasks)[1]
    if not group.config.aggregate_metric_list:
        cause = f"{name} is a column of a suite, so it needs a score."
        raise group.source.error("aggregate_metric_list", cause)
    first = group.config.aggregate_metric_list[0].metric
    leaves = [tasks[leaf] for leaf in selection.leaves(name)]
    if first in ACCURACIES and any(LETTER_METRIC in task.metrics for task in leaves):
        first = LETTER_METRIC
    having = (task.metrics[first] for task in leaves if first in task.metrics)
    return first, next((metric.higher_is_better for metric in having), None)


def _check_suite(suite: GroupSpec, selection: Selection, tasks: Mapping[str, Task]) -> None:
    columns = _suite_columns(suite, selection)
    directions = {_headline_metric(name, selection, tasks)[1]: name for name in columns}
    if suite.config.ranked_by == "mean_score" and {True, False} <= directions.keys():
        cause = (
            f"higher is better for {directions[True]} and lower for {directions[False]}, so "
            "their mean would mean nothing. Use mean_win_rate."
        )
        raise suite.source.error("ranked_by", cause)
