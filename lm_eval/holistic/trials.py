"""Several trials of a task, each with its own shots."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from statistics import fmean, stdev
from typing import Any

from lm_eval.config.run import RunConfig, Seeds
from lm_eval.core.format import some_of
from lm_eval.scoring.aggregations import Estimate, estimate, mean
from lm_eval.task.plan import TaskPlan, plan_questions
from lm_eval.task.sample import DocScore
from lm_eval.task.scores import ScoreKey, TaskScores

_FURTHER_TRIAL = re.compile(r"trial \d+")


def with_trials(plan: TaskPlan, run: RunConfig) -> TaskPlan:
    task, adaptation = plan.task, plan.task.config.adaptation
    if adaptation and task.config.num_fewshot and run.seed.fewshot not in (None, Seeds().fewshot):
        plan = _overruling(plan, "its shots are seeded by the trial's number, not by --seed")
    wanted = run.trials or (adaptation.trials if adaptation else 1)
    trials = {}
    if task.config.num_fewshot and task.allows_trials:
        trials = {f"trial {n + 1}": _trial(plan, n, run) for n in range(1, wanted)}
    if any(_prompts(trial) != _prompts(plan) for trial in trials.values()):
        return replace(plan, variants={**plan.variants, **trials})
    if (run.trials or 1) > 1:
        return _overruling(plan, "it has no shots that --trials could vary, so it runs once")
    return plan


def _trial(plan: TaskPlan, number: int, run: RunConfig) -> TaskPlan:
    task = plan.task.in_trial(number)
    doc_ids, docs = [e.doc_id for e in plan.examples], [e.doc for e in plan.examples]
    return plan_questions(
        task, doc_ids, docs, task.build_prompts(docs, task.prompt_style(run)), run
    )


def _prompts(plan: TaskPlan) -> list[Any]:
    return [(request.prompt, request.images) for request in plan.own_requests]


def _overruling(plan: TaskPlan, remark: str) -> TaskPlan:
    return replace(plan, overruled=[*plan.overruled, remark])


def over_trials(scores: TaskScores, run: RunConfig) -> TaskScores:
    """Each number becomes its mean over the trials that have it."""
    further = {name: v for name, v in scores.variants.items() if _FURTHER_TRIAL.fullmatch(name)}
    if not further:
        return scores
    trials = [scores, *further.values()]
    documents = {
        name: {i: _mean_score(s, _values_by_trial(trials, name, i)) for i, s in by_id.items()}
        for name, by_id in scores.documents.items()
    }
    keys = dict.fromkeys(key for trial in trials for key in trial.estimates if documents)
    by_trial = {key: [_number(trial.estimates.get(key)) for trial in trials] for key in keys}
    by_trial = {key: values for key, values in by_trial.items() if _numbers(values)}
    estimates = {k: _mean_estimate(k, trials, documents.get(k.filter, {}), run) for k in by_trial}
    gaps = {i: f"{name}: {why}" for name, t in further.items() for i, why in t.unscored.items()}
    return replace(
        scores,
        documents=documents,
        estimates={**scores.estimates, **estimates},
        higher_is_better={k: v for trial in trials for k, v in trial.higher_is_better.items()},
        derived_from={k: v for trial in trials for k, v in trial.derived_from.items()},
        gaps={**gaps, **scores.gaps},
        records={**scores.records, "trials": _records(trials)},
        details={
            **scores.details,
            "trials": {",".join(key): _spread(values) for key, values in by_trial.items()},
        },
    )


def _number(score: Estimate | None) -> float | None:
    return float(score.value) if score and isinstance(score.value, Real) else None


def _numbers(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None and not math.isnan(value)]


def _values_by_trial(
    trials: Sequence[TaskScores], filter_name: str, doc_id: int
) -> dict[str, list[float | None]]:
    """One document's numbers. A pair for a corpus score has no mean, and is left out."""
    found: dict[str, list[float | None]] = {}
    for i, trial in enumerate(trials):
        score = trial.documents.get(filter_name, {}).get(doc_id)
        for name, value in score.values.items() if score else ():
            if isinstance(value, Real):
                found.setdefault(name, [None] * len(trials))[i] = float(value)
    return found


def _mean_score(first: DocScore, by_trial: Mapping[str, Sequence[float | None]]) -> DocScore:
    means = {name: fmean(known) for name, values in by_trial.items() if (known := _numbers(values))}
    return first._replace(values={**first.values, **means})


def _column(by_id: Mapping[int, DocScore], metric: str) -> list[Any]:
    return [score.values[metric] for score in by_id.values() if metric in score.values]


def _is_plain_mean(key: ScoreKey, trial: TaskScores) -> bool:
    metric = trial.plan.task.metric(trial.derived_from.get(key.metric, key.metric))
    column = _column(trial.documents.get(key.filter, {}), key.metric)
    if metric.aggregation is not mean or not column or not all(isinstance(v, Real) for v in column):
        return False
    # A later stage may have given a score that is not the mean of its documents' values.
    return math.isclose(trial.estimates[key].value, fmean(column), abs_tol=1e-12)


def _mean_estimate(
    key: ScoreKey, trials: Sequence[TaskScores], means: Mapping[int, DocScore], run: RunConfig
) -> Estimate:
    having = [trial for trial in trials if _numbers([_number(trial.estimates.get(key))])]
    column = _column(means, key.metric)
    if column and all(_is_plain_mean(key, trial) for trial in having):
        # The trials ask the same documents, so they add none to the sample.
        return estimate(key.metric, mean, column, run.bootstrap_iters)
    parts = [trial.estimates[key] for trial in having]
    # The error of a mean is at most the mean of the errors, whatever their correlation.
    errors = _numbers([part.stderr for part in parts])
    value = fmean(part.value for part in parts)
    return Estimate(value, fmean(errors) if errors else None, max(part.size for part in parts))


def _records(trials: Sequence[TaskScores]) -> dict[int, dict[str, Any]]:
    records: dict[int, dict[str, Any]] = {}
    for filter_name, by_id in trials[0].documents.items():
        for doc_id in by_id:
            for name, values in _values_by_trial(trials, filter_name, doc_id).items():
                records.setdefault(doc_id, {})[f"{name},{filter_name}"] = values
    return records


def _spread(values: Sequence[float | None]) -> dict[str, Any]:
    known = _numbers(values)
    has_spread = len(known) > 1 and all(map(math.isfinite, known))
    return {"values": list(values), "stdev": stdev(known) if has_spread else None}


def trial_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """The spread of each task's first metric, the widest first."""
    firsts = [
        (task, *next(iter(by.items()))) for task, by in summary.get("trials", {}).items() if by
    ]
    spreads = []
    for task, key, found in sorted(firsts, key=lambda first: -(first[2]["stdev"] or 0)):
        values = [value for value in found["values"] if value is not None]
        metric = key.removesuffix(",none")
        spreads.append(f"{min(values):.4f} to {max(values):.4f} for {metric} on {task}")
    if spreads:
        yield f"Scores are means over trials, whose range was {some_of(spreads)}"
