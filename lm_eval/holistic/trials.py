"""Several trials of a task, each with its own shots. A score is then the mean over trials."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from statistics import fmean, stdev
from typing import Any

from lm_eval.config.run import RunConfig, Seeds
from lm_eval.core.format import some_of
from lm_eval.core.notices import Notice, notice
from lm_eval.holistic import TRIAL, is_mean, trials_of
from lm_eval.results.read import SavedRun
from lm_eval.results.schema import Results
from lm_eval.runner.extension import Extension
from lm_eval.runner.rescore import set_answer_key, with_variants_restored
from lm_eval.scoring.aggregations import Estimate, estimate, mean
from lm_eval.task.plan import SampleBuilder, TaskPlan
from lm_eval.task.sample import Sample, Variant
from lm_eval.task.scores import ScoreKey, TaskScores


class Trials(Extension):
    """The first trial is the sample itself, and each further one is a variant of it."""

    def __init__(self, run: RunConfig) -> None:
        self._run, self.options = run, ["trials"]

    def plan(self, plans: list[TaskPlan]) -> list[TaskPlan]:
        return [_with_trials(plan, self._run) for plan in plans]

    def restore(self, plans: list[TaskPlan], saved: SavedRun) -> list[TaskPlan]:
        self.options = []  # the saved run's trials stay as they are
        return [with_variants_restored(plan, _restore_trials) for plan in plans]

    def after_scoring(self, plan: TaskPlan, sample: Sample) -> None:
        if len(trials := trials_of(sample)) > 1 and not self._run.predict_only:
            _show_means(sample, trials)

    def finish(self, scores: TaskScores) -> None:
        further = {v.name: own for v, own in scores.variants.items() if v.kind == TRIAL}
        if further and not self._run.predict_only:
            gaps = {i: f"{n}: {why}" for n, t in further.items() for i, why in t.unscored.items()}
            scores.gaps = gaps | scores.gaps
            _average(scores, list(further.values()), self._run.bootstrap_iters)


def trial_notices(results: Results) -> Iterator[Notice]:
    """The range of each task's first metric, the widest first."""
    by_task = results.get("trials", {})
    firsts = [(task, *next(iter(by_key.items()))) for task, by_key in by_task.items() if by_key]
    ranges = []
    for task, key, found in sorted(firsts, key=lambda first: -(first[2]["stdev"] or 0)):
        values = [value for value in found["values"] if value is not None]
        metric = key.removesuffix(",none")
        ranges.append(f"{min(values):.4f} to {max(values):.4f} for {metric} on {task}")
    if ranges:
        yield notice("means_over_trials", ranges=some_of(ranges))


def _with_trials(plan: TaskPlan, run: RunConfig) -> TaskPlan:
    task, adaptation = plan.task, plan.task.config.adaptation
    if adaptation and task.config.num_fewshot and run.seed.fewshot not in (None, Seeds().fewshot):
        plan = replace(plan, overruled=[*plan.overruled, notice("fewshot_seed_overruled")])
    wanted = run.trials or (adaptation.trials if adaptation else 1)
    if wanted > 1 and task.config.num_fewshot and task.allows_trials:
        tasks = {Variant(TRIAL, f"trial {n + 1}"): task.in_trial(n) for n in range(1, wanted)}
        for variant, own in tasks.items():
            plan = plan.with_samples(
                _with_trial(plan, variant, SampleBuilder(own, run, plan.style))
            )
        if any(_prompts(t) != _prompts(s) for s in plan.samples for t in s.variants.values()):
            return replace(plan, variant_tasks={**plan.variant_tasks, **tasks})
        plan = plan.with_samples(replace(sample, variants={}) for sample in plan.samples.take())
    if (run.trials or 1) > 1:
        return replace(plan, overruled=[*plan.overruled, notice("trials_overruled")])
    return plan


def _with_trial(plan: TaskPlan, variant: Variant, build: SampleBuilder) -> Iterator[Sample]:
    for sample in plan.samples.take():
        sample.variants[variant] = build(sample.doc_id, sample.doc)
        yield sample


def _prompts(sample: Sample) -> list[Any]:
    return [(request.prompt, request.images) for request in sample.own_requests]


def _restore_trials(plan: TaskPlan, sample: Sample) -> Sample:
    sample.variants = {
        Variant(TRIAL, variant.name) if variant.name.startswith("trial ") else variant: own
        for variant, own in sample.variants.items()
    }
    for trial in trials_of(sample)[1:]:
        trial.doc = sample.doc  # which may have been reloaded
        set_answer_key(plan.task, trial)
    return sample


def _show_means(sample: Sample, trials: Sequence[Sample]) -> None:
    """The sample's line gets the mean of each number, and each trial's under `trials`."""
    for filter_name, score in sample.scores.items():
        found = (trial.scores.get(filter_name) for trial in trials)
        rows = [each.values | each.added if each else {} for each in found]
        score.shown = dict(rows[0])
        # A pair for a corpus score has no mean, and is left as the first trial has it.
        for name in dict.fromkeys(n for row in rows for n in row if isinstance(row[n], Real)):
            values = [_as_float(row.get(name)) for row in rows]
            sample.records.setdefault("trials", {})[f"{name},{filter_name}"] = values
            if known := _numbers(values):
                score.shown[name] = fmean(known)
    # Not as a gap, since only the finished task shows which of its trials' gaps count.
    for variant, trial in sample.variants.items():
        if variant.kind == TRIAL and trial.unscored and not sample.unscored:
            sample.records["error"] = f"{variant.name}: {trial.unscored}"


def _average(scores: TaskScores, further: Sequence[TaskScores], bootstrap_iters: int) -> None:
    """Replaces each score with its mean over the trials that have it."""
    trials, spreads = [scores, *further], {}
    for trial in further:
        scores.higher_is_better |= trial.higher_is_better
        scores.derived_from |= trial.derived_from
    is_scored = len(scores.failures) < len(scores.doc_ids)
    for key in dict.fromkeys(key for trial in trials for key in trial.estimates if is_scored):
        values = [_as_float(t.estimates[key].value) if key in t.estimates else None for t in trials]
        if known := _numbers(values):
            having = [t for t, value in zip(trials, values, strict=True) if _numbers([value])]
            scores.estimates[key] = _mean_estimate(key, trials, having, bootstrap_iters)
            has_spread = len(known) > 1 and all(map(math.isfinite, known))
            spreads[",".join(key)] = {
                "values": values,
                "stdev": stdev(known) if has_spread else None,
            }
    scores.details["trials"] = spreads


def _mean_estimate(
    key: ScoreKey, trials: Sequence[TaskScores], having: Sequence[TaskScores], bootstrap_iters: int
) -> Estimate:
    if all(is_mean(trial, key, trial.derived_from.get(key.metric)) for trial in having):
        columns, first = [trial.values(key) for trial in trials], trials[0]
        rows = (
            _numbers(_as_float(column.get(doc_id)) for column in columns)
            for doc_id in first.doc_ids
            if doc_id not in first.failures
        )
        # The trials ask the same documents, so they add none to the sample.
        if means := [fmean(row) for row in rows if row]:
            return estimate(key.metric, mean, means, bootstrap_iters)
    parts = [trial.estimates[key] for trial in having]
    # The error of a mean is at most the mean of the errors, whatever their correlation.
    errors = _numbers(part.stderr for part in parts)
    value = fmean(part.value for part in parts)
    return Estimate(value, fmean(errors) if errors else None, max(part.size for part in parts))


def _as_float(value: Any) -> float | None:
    return float(value) if isinstance(value, Real) else None


def _numbers(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None and not math.isnan(value)]
