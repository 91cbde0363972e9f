"""HELM's metrics beyond accuracy, for any task: the types and helpers that they share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from pydantic import BaseModel, ValidationError

from lm_eval.config.options import MEASURES
from lm_eval.core.errors import UsageError
from lm_eval.scoring.aggregations import Estimate, mean
from lm_eval.scoring.metrics import Metric
from lm_eval.task.groups import WHOLE_TASK
from lm_eval.task.plan import TaskPlan
from lm_eval.task.scores import ScoreKey, TaskScores
from lm_eval.validation.static import Findings

KINDS = ("accuracy", *MEASURES)
NOT_WANTED = "it was not asked for (--holistic adds it)"


@dataclass(frozen=True, slots=True)
class Measured:
    found: Findings = field(default_factory=Findings)
    notes: Sequence[str] = ()  # what a reader of these scores should know
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def keys(self) -> list[ScoreKey]:
        with_values = [key for key, by_id in self.found.values.items() if by_id]
        return list(dict.fromkeys([*with_values, *self.found.estimates]))


class NotApplicable(Exception):
    """The message says why this kind of metric can't be had for a task."""


def of_whole_task(
    directions: Mapping[str, bool | None],
    *,
    estimates: Mapping[ScoreKey, Estimate] | None = None,
    values: Mapping[ScoreKey, Mapping[int, Any]] | None = None,
    gaps: Mapping[int, str] | None = None,
) -> Findings:
    """Findings that belong to none of the task's own metrics."""
    return Findings(
        values=values or {},
        estimates=estimates or {},
        metrics={name: Metric(higher_is_better=higher) for name, higher in directions.items()},
        derived_from=dict.fromkeys(directions, WHOLE_TASK),
        gaps=gaps or {},
    )


def unfiltered(metric: str, scores: TaskScores) -> ScoreKey:
    """A score of the raw replies goes under the task's first filter."""
    return ScoreKey(metric, scores.plan.task.pipelines[0].name)


def written_replies(scores: TaskScores) -> dict[int, list[str]]:
    """Each scored document's free text."""
    if not any(request.generation for request in scores.plan.own_requests):
        raise NotApplicable("the task generates no text")
    if scores.plan.examples[0].key.choices is not None:
        raise NotApplicable("the replies only pick a choice")
    return {
        example.doc_id: [
            str(scores.replies[request].value or "")
            for draws in example.requests
            for request in draws
            if request.generation
        ]
        for example in scores.plan.examples
        if example.doc_id not in scores.failures
    }


def own_keys(scores: TaskScores) -> list[ScoreKey]:
    """Without those that summarise another, such as pass@k."""
    return [k for k in scores.estimates if scores.derived_from.get(k.metric, k.metric) == k.metric]


def values_of(scores: TaskScores, key: ScoreKey) -> dict[int, Any]:
    by_id = scores.documents.get(key.filter, {})
    return {i: score.values[key.metric] for i, score in by_id.items() if key.metric in score.values}


def is_mean(scores: TaskScores, key: ScoreKey) -> bool:
    """Whether the score is the average of a number that each document has."""
    values, score = list(values_of(scores, key).values()), scores.estimates[key].value
    return (
        scores.plan.task.metric(key.metric).aggregation is mean
        and bool(values)
        and all(isinstance(value, Real) for value in (score, *values))
        and math.isclose(mean(values), score, abs_tol=1e-9)
    )


class Notes(BaseModel):
    """The results file keeps these for `rescore`."""

    perturbed: list[str] = []  # what was applied, even if it changed no document
    skipped: dict[str, str] = {}  # a perturbation, or "calibration", with the reason
    seconds_per_request: float | None = None  # of a local model, which answers in batches


def notes_of(plan: TaskPlan) -> Notes:
    try:
        return Notes.model_validate(plan.notes)
    except ValidationError as error:
        raise UsageError(f"The run's `holistic` record of {plan.task.name} is damaged.") from error


def with_notes(plan: TaskPlan, **changes: object) -> TaskPlan:
    notes = notes_of(plan).model_copy(update=changes)
    return replace(plan, notes=notes.model_dump(exclude_defaults=True))
