"""The best run within limits on latency and cost, with the reasons in plain words."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lm_eval.analysis.ranking import Ranking
from lm_eval.analysis.runs import Run
from lm_eval.analysis.scope import key_label
from lm_eval.analysis.service import Latency, LimitCheck, Limits, service_of
from lm_eval.core.format import count, dollars, figure, milliseconds, some_of


@dataclass(frozen=True, slots=True)
class Candidate:
    label: str
    score: float | None  # the ranking's figure
    latency: Latency | None
    cost_per_request: float | None
    cost_per_correct: float | None
    checks: Sequence[LimitCheck]
    on_pareto_front: bool  # no other run is as good on score, P95 and cost, and better on one
    unscored: int

    @property
    def meets_limits(self) -> bool:
        return all(check.state == "met" for check in self.checks)


@dataclass(frozen=True, slots=True)
class Selection:
    limits: Limits
    score_name: str  # such as "acc on arc_easy" or "mean win rate over 9 tasks"
    candidates: Sequence[Candidate]  # best first
    choice: str | None
    tied: Sequence[str]  # also within the limits, and not shown to be worse than the choice
    is_tested: bool  # False if a score has no known error, so that no gap could be shown

    @property
    def reasons(self) -> list[str]:
        return self.explain()

    def explain(self, write: Callable[[float], str] = figure) -> list[str]:
        """Sentences, of which the first is the decision. `write` gives a score's text."""
        return list(_reasons(self, write))


def select(runs: Sequence[Run], ranking: Ranking, limits: Limits) -> Selection:
    # Latency and cost can be compared only on the same work.
    columns = [entry.column for entry in ranking.board.common] or ranking.columns
    by_label = {run.label: run for run in runs}
    services = {s.label: service_of(by_label[s.label], columns, limits) for s in ranking.standings}
    scores = {standing.label: ranking.score(standing) for standing in ranking.standings}
    sign = -1 if ranking.higher_is_better else 1
    front = pareto_front(
        {
            label: (
                sign * score,
                service.latency and service.latency.p95_ms,
                service.cost_per_request,
            )
            for label, service in services.items()
            if (score := scores[label]) is not None
        }
    )
    candidates = [
        Candidate(
            label=label,
            score=scores[label],
            latency=service.latency,
            cost_per_request=service.cost_per_request,
            cost_per_correct=service.cost_per_correct,
            checks=service.checks,
            on_pareto_front=label in front,
            unscored=sum(map(by_label[label].unscored, by_label[label].tasks)),
        )
        for label, service in services.items()
    ]
    candidates.sort(key=lambda candidate: _preference(candidate, sign))
    eligible = [c for c in candidates if c.score is not None and c.meets_limits]
    choice = eligible[0] if eligible else None
    behind = [s.clearly_ahead_of for s in ranking.standings if choice and s.label == choice.label]
    tied = [candidate.label for candidate in eligible[1:] if candidate.label not in behind[0]]
    name = _score_name(ranking)
    entries = ranking.board.common if ranking.by == "mean_score" else ranking.board.entries
    is_tested = all(entry.measure.interval(0) for entry in entries if entry.sign)
    return Selection(limits, name, candidates, choice.label if choice else None, tied, is_tested)


def _preference(candidate: Candidate, sign: int) -> list[float]:
    """Of equal scores, the cheaper comes first, and then the quicker."""
    score, latency = candidate.score, candidate.latency
    figures = score and sign * score, candidate.cost_per_request, latency and latency.p95_ms
    return [math.inf if value is None else value for value in figures]


def pareto_front(costs: Mapping[str, Sequence[float | None]]) -> list[str]:
    """Lower is better on every axis, and an unknown figure is worse than any known one."""
    points = {k: [math.inf if x is None else x for x in point] for k, point in costs.items()}

    def beats(one: Sequence[float], other: Sequence[float]) -> bool:
        return one != other and all(x <= y for x, y in zip(one, other, strict=True))

    return [k for k, point in points.items() if not any(beats(p, point) for p in points.values())]


def _score_name(ranking: Ranking) -> str:
    if ranking.by == "mean_win_rate":
        counted = [column for column in ranking.columns if column.higher_is_better is not None]
        return f"mean win rate over {count(len(counted), 'task')}"
    columns = [entry.column for entry in ranking.board.common]
    if len(columns) == 1:
        return f"{key_label(*columns[0].key)} on {columns[0].name}"
    return f"mean score over {count(len(columns), 'task')}" if ranking.by else "score"


def _reasons(selection: Selection, write: Callable[[float], str]) -> Iterator[str]:
    candidates = selection.candidates
    choice = next((c for c in candidates if c.label == selection.choice), None)
    tied = [c for c in candidates if c.label in selection.tied]
    scored = {c.label: f"{c.label} ({write(c.score)})" for c in candidates if c.score is not None}
    yield _decision(candidates, choice, selection.score_name, write)
    if choice and choice.checks:
        yield f"{choice.label} meets every limit: {_clauses(choice.checks)}."
    for candidate in candidates:
        if candidate is choice:
            break
        if unmet := [check for check in candidate.checks if check.state != "met"]:
            missed = [check for check in unmet if check.state == "missed"]
            verdict = "misses a limit" if missed else "is not shown to meet the limits"
            who = scored.get(candidate.label, candidate.label)
            yield f"{who} {verdict}: {_clauses(missed or unmet)}."
    if choice:
        tie = "is statistically tied with" if selection.is_tested else "can't be tested against"
        for candidate in tied:
            yield f"{scored[candidate.label]} {tie} {choice.label}{_advantages(candidate, choice)}."
        rivals = [c for c in candidates if c is not choice and c.label in scored and c.meets_limits]
        if rivals and not tied:
            yield f"Its lead over {scored[rivals[0].label]} is significant."
    if gaps := [f"{c.label} {c.unscored:,}" for c in candidates if c.unscored]:
        yield f"Unscored documents ({some_of(gaps)}) count in no run's score, and may hide a gap."


def _decision(
    candidates: Sequence[Candidate],
    choice: Candidate | None,
    name: str,
    write: Callable[[float], str],
) -> str:
    if all(candidate.score is None for candidate in candidates):
        return "No model can be chosen, since the runs have no score that puts them in order."
    if choice is None or choice.score is None:
        is_sure = all(any(k.state == "missed" for k in c.checks) for c in candidates)
        return f"No model {'meets' if is_sure else 'is shown to meet'} the limits."
    if len(candidates) == 1:
        return f"{choice.label} is the only run. Its {name} is {write(choice.score)}."
    among = " among the models within the limits" if choice.checks else ""
    equals = [c for c in candidates if c.score == choice.score and c.meets_limits]
    has = "shares" if len(equals) > 1 else "has"
    return f"Choose {choice.label}: it {has} the best {name}{among}, {write(choice.score)}."


def _clauses(checks: Sequence[LimitCheck]) -> str:
    return ", and ".join(dict.fromkeys(check.reason for check in checks))


def _advantages(rival: Candidate, choice: Candidate) -> str:
    found, costs = [], (rival.cost_per_request, choice.cost_per_request)
    if costs[0] is not None and costs[1] is not None and costs[0] < costs[1]:
        found.append(f"costs less ({dollars(costs[0])} a request against {dollars(costs[1])})")
    if rival.latency and choice.latency and rival.latency.p95_ms < choice.latency.p95_ms:
        times = milliseconds(rival.latency.p95_ms), milliseconds(choice.latency.p95_ms)
        found.append(f"has a lower P95 ({times[0]} against {times[1]})")
    return f", and it {' and '.join(found)}" if found else ""
