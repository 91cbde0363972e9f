"""Everything that a report says, ready for either template."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lm_eval.analysis.runs import Run
from lm_eval.analysis.scope import key_label
from lm_eval.analysis.study import Study
from lm_eval.core.format import count, dollars, some_of
from lm_eval.report import holistic_charts, plots, provenance
from lm_eval.report.cautions import cautions_of, differences_of
from lm_eval.report.charts import Bars, Model, Plot, models_named
from lm_eval.report.decision import Decision, Leaderboard, decide, leaderboard_of
from lm_eval.report.matrix import Matrix, matrix_of
from lm_eval.report.scores import Gaps, all_scores, gaps_of, score_charts
from lm_eval.results.table import Table
from lm_eval.task.scores import ScoreKey

_LIMITS = {"max_p95_ms": "P95 latency", "max_p99_ms": "P99 latency", "max_cost": "Cost per request"}
_STATES = {"met": "met", "missed": "missed", "unclear": "can't tell", "unknown": "not measured"}


@dataclass(frozen=True, slots=True)
class Report:
    runs: Mapping[Model, Run]  # best first
    keys: Mapping[str, ScoreKey | None]  # the main score of each task that is no group
    scope: Sequence[str]
    decision: Decision
    cautions: Sequence[str]
    leaderboard: Leaderboard
    limits: Table
    scores: Sequence[Bars]
    all_scores: Table
    gaps: Gaps | None
    trade_offs: Sequence[Plot]
    trends: Sequence[Plot]
    matrix: Matrix | None
    reliability: Sequence[Plot]
    perturbed: Sequence[Bars]
    perturbations: Table
    differences: Table
    sheets: Mapping[str, Sequence[provenance.Sheet]]
    left_out: list[str]


def build_report(study: Study, *, no_text: bool) -> Report:
    by_label = {run.label: run for run in study.runs}
    models = models_named([candidate.label for candidate in study.selection.candidates])
    runs = {model: by_label[label] for label, model in models.items()}
    keys, scenarios = _task_keys(study), _scenarios(study)
    tasks, trade_offs = list(keys), list(plots.trade_offs(study, models))
    return Report(
        runs=runs,
        keys=keys,
        scope=list(_scope(study, list(scenarios), tasks)),
        decision=decide(study, models),
        cautions=cautions_of(study, tasks),
        leaderboard=leaderboard_of(study, models),
        limits=_limits(study),
        scores=score_charts(study, models),
        all_scores=all_scores(study, models),
        gaps=gaps_of(study, models),
        trade_offs=trade_offs,
        trends=list(plots.trends(study)),
        matrix=matrix_of(runs, scenarios),
        reliability=list(holistic_charts.reliability_diagrams(runs, tasks)),
        perturbed=list(holistic_charts.perturbed_charts(runs, scenarios)),
        perturbations=holistic_charts.perturbation_table(runs, keys),
        differences=differences_of(study, list(models), no_text=no_text),
        sheets={
            "Data": list(provenance.data_sheets(study.runs, tasks)),
            "Runs": list(provenance.run_sheets(runs)),
            "Judges": list(provenance.judge_sheets(study.runs)),
        },
        left_out=list(_left_out(study)),
    )


def _task_keys(study: Study) -> dict[str, ScoreKey | None]:
    """A task in a group goes by the group's metric."""
    keys: dict[str, ScoreKey | None] = {}
    ranked = {t: c.key for c in study.scope.columns for r in study.runs for t in r.leaves(c.name)}
    for name in study.scope.names:
        if having := [run for run in study.runs if name in run.tasks]:
            own = [key for run in having for key in run.scores(name)]
            keys[name] = ranked[name] if ranked.get(name) in own else next(iter(own), None)
    return keys


def _scenarios(study: Study) -> dict[str, ScoreKey | None]:
    """The ranking's columns, and the tasks that have no score to make one."""
    scenarios: dict[str, ScoreKey | None] = {c.name: c.key for c in study.scope.columns}
    known = scenarios.keys() | study.scope.members
    return scenarios | {task: key for task, key in _task_keys(study).items() if task not in known}


def _scope(study: Study, scenarios: Sequence[str], tasks: Sequence[str]) -> Iterator[str]:
    yield count(len(study.runs), "model")
    parts = f" ({len(tasks):,} subtasks)" if len(tasks) > len(scenarios) else ""
    yield (scenarios[0] if len(scenarios) == 1 else count(len(scenarios), "task")) + parts
    if days := sorted(
        {started.date() for started in filter(None, map(provenance.when, study.runs))}
    ):
        ends = dict.fromkeys((days[0], days[-1]))
        yield "run " + " to ".join(f"{day.day} {day:%b %Y}" for day in ends)


def _limits(study: Study) -> Table:
    rows = [
        [
            candidate.label,
            _LIMITS[check.name],
            dollars(check.limit) if check.name == "max_cost" else f"{check.limit:,g} ms",
            _STATES[check.state],
            check.reason,
        ]
        for candidate in study.selection.candidates
        for check in candidate.checks
    ]
    return Table(["Model", "Limit", "At most", "Outcome", "Why"], rows, ["At most"])


def _left_out(study: Study) -> Iterator[str]:
    candidates = study.selection.candidates
    if not any(candidate.latency for candidate in candidates):
        yield "Latency: no run timed its requests one by one, as a run on an API does."
    if all(candidate.cost_per_request is None for candidate in candidates):
        yield "Cost: no run has a price."
    every = dict.fromkeys(task for run in study.runs for task in run.tasks)
    if others := [task for task in every if task not in study.scope.names]:
        yield f"Tasks that --tasks did not choose: {some_of(others)}."
    if study.scope.columns:
        metrics = list(dict.fromkeys(key_label(*column.key) for column in study.scope.columns))
        yield f"The ranking takes one metric from each task ({some_of(metrics)}), and no other."
