"""HELM's metrics beyond accuracy, for any task. This file has what its measures share.

A measure has two halves. While a document is live, one adds to its sample and keeps a few small
values. Once the task is scored, the other turns those into a `Measured`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from pydantic import BaseModel

from lm_eval.config.options import MEASURES
from lm_eval.core.notices import Notice
from lm_eval.scoring.aggregations import Estimate, mean
from lm_eval.scoring.metrics import Metric
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample
from lm_eval.task.scores import WHOLE_TASK, ExtraScores, ScoreKey, TaskScores
from lm_eval.task.task import Task

KINDS = ("accuracy", *MEASURES)
TRIAL, PERTURBATION = "trial", "perturbation"  # the kinds of `Variant`


class AskingRecord(BaseModel):
    """How a task's requests were made and timed. The results file keeps it for `rescore`."""

    perturbed: list[str] = []  # what was applied, even if it changed no document
    skipped: dict[str, str] = {}  # a perturbation, or "calibration", with the reason
    own_lists: dict[str, str] = {}  # the hash of the user's swaps, by perturbation
    seconds_per_request: float | None = None  # of a local model, which answers in batches


class TaskState:
    """What the measures must know of a whole task while they see one document of it."""

    def __init__(self, plan: TaskPlan, record: AskingRecord) -> None:
        self.task, self.record = plan.task, record
        generates = self.is_sampled = self.has_probabilities = False
        # An episode's last reply follows more than its prompt, or is a call.
        self.writes_one_reply = not plan.task.config.has_episodes
        for sample in plan.samples:
            generations = [each[0].generation for each in sample.requests if each[0].generation]
            generates |= bool(generations)
            self.is_sampled |= any(generation.do_sample for generation in generations)
            self.writes_one_reply &= len(generations) == len(sample.requests) == 1
            self.has_probabilities |= any(r.logprob is not None for r in sample.replies.values())
        self.lack_of_text = None if generates else "the task generates no text"
        if generates and plan.samples.first.key.choices is not None:
            self.lack_of_text = "the replies only pick a choice"


@dataclass(frozen=True, slots=True)
class Measured:
    scores: ExtraScores
    notes: Sequence[Notice] = ()  # what a reader of these scores should know
    details: Mapping[str, Any] = field(default_factory=dict)  # for the task's `holistic` record


class NotApplicable(Exception):
    """The message says why this kind of metric can't be had for a task."""


def trials_of(sample: Sample) -> list[Sample]:
    """The sample, which is the first trial, and its further trials."""
    return [sample, *(own for variant, own in sample.variants.items() if variant.kind == TRIAL)]


def add_gap(sample: Sample, kind: str, reason: str, *, is_shown: bool = True) -> None:
    """Record why a document lacks a measure. It counts if the task gets that measure."""
    sample.kept[f"{kind} gap"] = reason
    if is_shown:
        sample.gap = sample.gap or reason


def gaps_of(scores: TaskScores, kind: str) -> dict[int, str]:
    return scores.kept[f"{kind} gap"]


def task_wide_scores(
    directions: Mapping[str, bool | None],
    *,
    estimates: Mapping[ScoreKey, Estimate] | None = None,
    values: Mapping[ScoreKey, Mapping[int, Any]] | None = None,
) -> ExtraScores:
    """Scores that belong to none of the task's own metrics."""
    return ExtraScores(
        values=values or {},
        estimates=estimates or {},
        metrics={name: Metric(higher_is_better=higher) for name, higher in directions.items()},
        derived_from=dict.fromkeys(directions, WHOLE_TASK),
    )


def point_estimates(
    scores: TaskScores, figures: Mapping[str, float | None]
) -> dict[ScoreKey, Estimate]:
    """Figures of a whole task, with no error. They are sized in documents, as groups weigh them."""
    size, task = len(scores.doc_ids) - len(scores.failures), scores.plan.task
    known = {name: value for name, value in figures.items() if value is not None}
    return {unfiltered(name, task): Estimate(value, None, size) for name, value in known.items()}


def unfiltered(metric: str, task: Task) -> ScoreKey:
    """The key for a score of the raw replies, which goes under the task's first filter."""
    return ScoreKey(metric, task.pipelines[0].name)


def own_keys(scores: TaskScores) -> list[ScoreKey]:
    """The task's scores, without those that summarise another, such as pass@k."""
    return [k for k in scores.estimates if scores.derived_from.get(k.metric, k.metric) == k.metric]


def is_mean(scores: TaskScores, key: ScoreKey, metric: str | None = None) -> bool:
    """Whether the score is the average of a number that each document has.

    `metric` is the one whose aggregation it uses, if not its own.
    """
    values, score = list(scores.values(key).values()), scores.estimates[key].value
    return (
        scores.plan.task.metric(metric or key.metric).aggregation is mean
        and bool(values)
        and all(isinstance(value, Real) for value in (score, *values))
        and math.isclose(mean(values), score, abs_tol=1e-9)  # a judge's rubric may give another
    )
