"""What stays of a task's finished samples: a column for each metric, and the scores from them."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lm_eval.core.corrections import CORRECTIONS
from lm_eval.scoring.aggregations import Estimate, bypass, estimate
from lm_eval.scoring.metrics import Metric
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample, Variant, by_variant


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
                columns[name].values.append(value)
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
                counts["empty_replies"] += not reply.value.strip()
                counts["blocked_replies"] += reply.finish_reason == "blocked"


def touching_corrections(sample: Sample) -> list[str]:
    """Those that make a difference to a document, or to a variant of it."""
    return sorted({c for part in sample.parts() for c in part.caveats if c in CORRECTIONS})
