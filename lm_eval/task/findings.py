"""What a stage after scoring, such as a judge, adds to a task's scores."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lm_eval.scoring.aggregations import Estimate, estimate
from lm_eval.scoring.metrics import Metric
from lm_eval.task.scores import ScoreKey, TaskScores


@dataclass(frozen=True, slots=True)
class Findings:
    # For each metric, its documents' values. One that the task has already is replaced.
    values: Mapping[ScoreKey, Mapping[int, Any]] = field(default_factory=dict)
    # Scores that no single document has, or whose estimate from `values` would be wrong.
    estimates: Mapping[ScoreKey, Estimate] = field(default_factory=dict)
    metrics: Mapping[str, Metric] = field(default_factory=dict)  # default: as the task has it
    derived_from: Mapping[str, str] = field(default_factory=dict)  # groups aggregate these too
    # Documents that should have a value and don't, with the reason. The run is then incomplete.
    gaps: Mapping[int, str] = field(default_factory=dict)
    # Under each name: by document for the samples file, and one item for the results file.
    records: Mapping[str, Mapping[int, Any]] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)


def extended(scores: TaskScores, found: Findings, bootstrap_iters: int) -> TaskScores:
    task, derived_from = scores.plan.task, {**scores.derived_from, **found.derived_from}
    documents = {name: dict(by_id) for name, by_id in scores.documents.items()}
    estimates, directions = dict(scores.estimates), dict(scores.higher_is_better)
    for key in {**found.values, **found.estimates}:
        base = derived_from.get(key.metric, key.metric)
        metric = found.metrics.get(key.metric) or found.metrics.get(base) or task.metric(base)
        directions[key.metric] = metric.higher_is_better
        if (values := found.values.get(key)) is None:
            continue
        by_id = documents.get(key.filter, {})
        for doc_id, score in by_id.items():
            kept = {name: value for name, value in score.values.items() if name != key.metric}
            added = {key.metric: values[doc_id]} if doc_id in values else {}
            by_id[doc_id] = score._replace(values={**kept, **added})
        estimates.pop(key, None)
        if column := [values[doc_id] for doc_id in by_id if doc_id in values]:
            with task.source.blame("metric_list"):
                estimates[key] = estimate(base, metric.aggregation, column, bootstrap_iters)
    return replace(
        scores,
        documents=documents,
        estimates={**estimates, **found.estimates},
        higher_is_better=directions,
        derived_from=derived_from,
        gaps={**found.gaps, **scores.gaps},
        records={**scores.records, **found.records},
        details={**scores.details, **found.details},
    )


def parts_of(scores: TaskScores) -> Iterator[TaskScores]:
    """A task's scores and those of its variants, each variant before what it varies."""
    for variant in scores.variants.values():
        yield from parts_of(variant)
    yield scores


def map_parts(change: Callable[[TaskScores], TaskScores], scores: TaskScores) -> TaskScores:
    """Applies `change` in the order of `parts_of`. Each part's `plan` stays the same object."""
    variants = {name: map_parts(change, variant) for name, variant in scores.variants.items()}
    return change(replace(scores, variants=variants))
