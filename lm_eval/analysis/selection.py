"""The choice of the best run within the limits, and its confirmation on the held-out rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from lm_eval.analysis import as_own_sample, documents_of
from lm_eval.analysis.comparison import (
    Column,
    Comparison,
    Scope,
    compare_pair,
    key_label,
    tasks_of,
    with_adjusted_p,
)
from lm_eval.analysis.differences import differing_settings
from lm_eval.analysis.limits import (
    ChoiceLimits,
    FairnessGap,
    Latency,
    LimitCheck,
    LimitChecker,
    cost_per_request,
    fairness_gaps,
    latency_of,
)
from lm_eval.analysis.measure import ScoreCell
from lm_eval.analysis.pairing import Pairing
from lm_eval.analysis.ranking import Ranking
from lm_eval.core.corrections import CORRECTIONS
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count
from lm_eval.results.read import SavedRun
from lm_eval.results.schema import HoldoutRecord

# Settings in which a run on the held-out rows may differ: they follow from its documents, or
# change no reply.
_MAY_DIFFER = {
    *("use_holdout", "limit", "shuffle", "truncated prompts", "cut-off replies", *CORRECTIONS),
    *("device", "batch_size", "harness version", "budget_usd"),
    *(f"model_args.{key}" for key in ("num_concurrent", "max_retries", "timeout")),
}


@dataclass(frozen=True, slots=True)
class CandidateRun:
    label: str
    score: float | None  # the ranking's figure
    latency: Latency | None
    cost_per_request: float | None
    cost_per_correct: float | None
    checks: Sequence[LimitCheck]
    on_pareto_front: bool  # no other run is as good on score, P95 and cost, and better on one
    unscored: int
    unit: str = "request"  # what its latency and cost are of; "episode" if all its tasks have them
    fairness: Sequence[FairnessGap] = ()
    passed_over: bool = False  # since another run is shown to be fairer

    @property
    def significant_gaps(self) -> list[FairnessGap]:
        """The largest first."""
        found = (gap for gap in self.fairness if gap.is_significant)
        return sorted(found, key=lambda gap: -abs(gap.difference))

    @property
    def fairness_tests(self) -> set[tuple[str, ...]]:
        return {gap.test for gap in self.fairness}

    @property
    def is_eligible(self) -> bool:
        return self.score is not None and self.meets_limits and not self.passed_over

    @property
    def missed(self) -> list[LimitCheck]:
        return [check for check in self.checks if check.state == "missed"]

    @property
    def meets_limits(self) -> bool:
        return all(check.state == "met" for check in self.checks)


class HeldOutScore(NamedTuple):
    chosen_on: ScoreCell
    held_out: ScoreCell
    gap: Comparison  # held out, minus chosen on


@dataclass(frozen=True, slots=True)
class Confirmation:
    model: str
    scores: Sequence[HeldOutScore]
    objections: Sequence[str]  # clauses; with none, the choice stands
    is_complete: bool
    run: SavedRun = field(repr=False)

    @property
    def verdict(self) -> str:
        if self.objections:
            return f"does not confirm {self.model}: {', and '.join(self.objections)}"
        if not self.is_complete:
            return f"can't confirm {self.model} until all of its rows are scored"
        return f"confirms {self.model}: it shows no significant fall, and no missed limit"


@dataclass(frozen=True, slots=True)
class ModelChoice:
    limits: ChoiceLimits
    score_name: str  # such as "acc on arc_easy" or "mean win rate over 9 tasks"
    candidates: Sequence[CandidateRun]  # best first
    choice: str | None
    tied: Sequence[str]  # also within the limits, and not shown to be worse than the choice
    is_tested: bool  # False if a score has no known error, so that no gap could be shown
    has_episodes: bool = False
    confirmation: Confirmation | None = None
    # Why these runs are no ground for a choice.
    withheld: Literal["different samples", "held-out rows"] | None = None

    @property
    def chosen(self) -> CandidateRun | None:
        return next((each for each in self.candidates if each.label == self.choice), None)


def select(
    runs: Sequence[SavedRun], ranking: Ranking, scope: Scope, limits: ChoiceLimits
) -> ModelChoice:
    # Latency and cost can be compared only on the same work.
    columns = [entry.column for entry in ranking.board.common] or ranking.columns
    has_mean = ranking.higher_is_better and not ranking.board.mixes_scales
    if limits.min_score is not None and not (has_mean and all(c.higher_is_better for c in columns)):
        raise UsageError(
            "--min_score needs scores on one scale, of which higher is better. Choose them with "
            "--tasks and --metric."
        )
    by_label, sign = {run.label: run for run in runs}, -1 if ranking.higher_is_better else 1
    checker = LimitChecker(limits, replace(scope, columns=columns), runs)
    gaps = fairness_gaps(runs, replace(scope, columns=ranking.columns))
    measured = [
        _candidate(by_label[s.label], ranking.score(s), checker, gaps[s.label])
        for s in ranking.standings
    ]
    measured.sort(key=lambda candidate: _preference(candidate, sign))
    front = pareto_front({c.label: _preference(c, sign) for c in measured if c.score is not None})
    candidates = [
        replace(
            c,
            on_pareto_front=c.label in front,
            passed_over=limits.max_gap is None and _has_fairer_rival(c, measured),
        )
        for c in measured
    ]
    eligible = [c.label for c in candidates if c.is_eligible]
    choice = eligible[0] if eligible else None
    behind = next((s.clearly_ahead_of for s in ranking.standings if s.label == choice), ())
    tied = [label for label in eligible[1:] if label not in behind]
    is_tested = all(entry.measure.interval(0) for entry in ranking.board.counted(ranking.by))
    has_episodes = any(
        task in run.summary.get("episodes", {}) for run in runs for task in tasks_of(run, columns)
    )
    name = _score_name(ranking)
    found = ModelChoice(limits, name, candidates, choice, tied, is_tested, has_episodes)
    if any(s.samples for entry in ranking.board.entries for s in entry.measure.strata):
        return replace(found, choice=None, tied=(), withheld="different samples")
    if len(runs) > 1 and any(map(is_held_out, runs)):
        return replace(found, choice=None, tied=(), withheld="held-out rows")
    return found


def _has_fairer_rival(candidate: CandidateRun, everyone: Sequence[CandidateRun]) -> bool:
    """A rival counts only if it took the same tests, and a run gains nothing by skipping one."""
    rivals = [c for c in everyone if c.score is not None and not c.significant_gaps]
    if failed := {gap.test for gap in candidate.significant_gaps}:
        return any(failed <= rival.fairness_tests for rival in rivals)
    telling = {gap.test for other in everyone for gap in other.significant_gaps}
    taken = candidate.fairness_tests & telling
    return any(rival.meets_limits and taken < rival.fairness_tests & telling for rival in rivals)


def pareto_front(points: Mapping[str, Sequence[float]]) -> list[str]:
    """The points that no other beats, where lower is better on every axis."""

    def beats(one: Sequence[float], other: Sequence[float]) -> bool:
        return one != other and all(x <= y for x, y in zip(one, other, strict=True))

    return [k for k, point in points.items() if not any(beats(p, point) for p in points.values())]


def _preference(candidate: CandidateRun, sign: int) -> list[float]:
    """Of equal scores, the cheaper comes first, and then the quicker. An unknown is worst."""
    score, latency = candidate.score, candidate.latency
    figures = score and sign * score, candidate.cost_per_request, latency and latency.p95_ms
    return [math.inf if value is None else value for value in figures]


def _score_name(ranking: Ranking) -> str:
    columns = [entry.column for entry in ranking.board.counted(ranking.by)]
    if ranking.by == "mean_score" and len(columns) == 1:
        return f"{key_label(*columns[0].key)} on {columns[0].name}"
    tasks = count(len(columns), "task")
    return f"{ranking.by.replace('_', ' ')} over {tasks}" if ranking.by else "score"


def _candidate(
    run: SavedRun, score: float | None, checker: LimitChecker, gaps: Sequence[FairnessGap]
) -> CandidateRun:
    tasks = tasks_of(run, checker.scope.columns)
    return CandidateRun(
        label=run.label,
        score=score,
        latency=latency_of(run, tasks),
        cost_per_request=cost_per_request(run, tasks),
        cost_per_correct=_cost_per_correct(run, checker.scope.columns),
        checks=list(checker.check(run, gaps)),
        on_pareto_front=False,
        unscored=sum(map(run.unscored, run.tasks)),
        unit=checker.unit,
        fairness=gaps,
    )


def _cost_per_correct(run: SavedRun, columns: Sequence[Column]) -> float | None:
    """What the scored answers cost, without perturbed copies, other trials or unused draws."""
    spent = correct = 0.0
    for column in columns:
        for task in run.leaves(column.name):
            scored = [d for d in documents_of(run, task) if column.key in d.values]
            values, cost = [d.values[column.key] for d in scored], cost_per_request(run, [task])
            # pass^2 is reported only if every episode is right or wrong. Its mean is then a count.
            all_right = f"{column.key.metric.removesuffix('_mean')}_pass^2"
            is_of_episodes = column.key._replace(metric=all_right) in run.scores(task)
            is_counted = is_of_episodes or all(value in (0, 1) for value in values)
            if cost is None or not column.higher_is_better or not is_counted:
                return None
            mean_of_draws = column.key._replace(metric=f"{column.key.metric}_mean")
            is_first_draw = mean_of_draws in run.scores(task)
            draws = 1 if is_first_draw or is_of_episodes else run.config(task).get("repeats") or 1
            spent += cost * draws * sum(document.queries for document in scored)
            correct += sum(values)
    return spent / correct if correct else None


def holdout_of(run: SavedRun, task: str) -> HoldoutRecord:
    return (run.config(task).get("metadata") or {}).get("holdout", {})


def is_held_out(run: SavedRun) -> bool:
    return any(holdout_of(run, task).get("used") for task in run.tasks)


def unlike_settings(chosen: SavedRun, held: SavedRun) -> list[str]:
    """What keeps a run on the held-out rows from standing for the chosen one."""
    names = [setting.name for setting in differing_settings([chosen, held], chosen.tasks)]
    unlike = [name for name in names if name not in _MAY_DIFFER]
    unlike += ["model"] * (chosen.model != held.model)
    return unlike + ["tasks"] * set(chosen.tasks).isdisjoint(held.tasks)


def held_out_run_of(chosen: SavedRun, held: Sequence[SavedRun]) -> SavedRun | None:
    own = (run for run in held if not unlike_settings(chosen, run))
    return max(own, key=lambda run: run.summary.get("date", 0), default=None)


def confirm(chosen: SavedRun, held: SavedRun, scope: Scope, limits: ChoiceLimits) -> Confirmation:
    """The held-out rows are few, so only what they show clearly counts against the choice."""
    pair = Pairing([as_own_sample(held), chosen], scope.cluster)
    scores = [
        HeldOutScore(measure.cell(1), measure.cell(0), gap)
        for gap in with_adjusted_p(compare_pair(pair, replace(scope, by=None), baseline=1), scope)
        if gap.family == "main"
        if (measure := pair.measure(gap.task, gap.key))
    ]
    falls = (gap for _, _, gap in scores if gap.better == chosen.label)
    objections = [f"it is significantly worse there on {gap.subject}" for gap in falls]
    before, gaps = (fairness_gaps([r], scope)[r.label] for r in (chosen, held))
    checks = LimitChecker(limits, scope, [held]).check(held, gaps)
    objections += [check.reason for check in checks if check.state == "missed"]
    if limits.max_gap is None and not any(gap.is_significant for gap in before):
        objections += [gap.clause for gap in gaps if gap.is_significant]
    is_complete = len(scores) == len(scope.columns) and not any(map(held.unscored, held.tasks))
    return Confirmation(chosen.label, scores, objections, is_complete, held)
