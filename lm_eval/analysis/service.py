"""A run's latency and cost, and whether they are within a limit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from lm_eval.analysis.runs import Run
from lm_eval.analysis.scope import Column
from lm_eval.core.format import count, dollars, milliseconds
from lm_eval.scoring.aggregations import Array
from lm_eval.scoring.statistics import ALPHA, at_most

# Only the first passes. The last is for a run that has no such figure at all.
State = Literal["met", "missed", "unclear", "unknown"]


class Limits(NamedTuple):
    max_p95_ms: float | None = None
    max_p99_ms: float | None = None
    max_cost: float | None = None  # dollars a request


class LimitCheck(NamedTuple):
    name: str  # a field of Limits
    limit: float
    state: State
    reason: str  # a clause, such as "its P95 of 950 ms is over 800 ms"


class Latency(NamedTuple):
    """With retries. A failed request never ends, so a percentile may be infinite."""

    p50_ms: float
    p95_ms: float
    p99_ms: float
    requests: int
    failed: int


@dataclass(frozen=True, slots=True)
class Service:
    latency: Latency | None
    cost_per_request: float | None
    cost_per_correct: float | None  # for right-or-wrong metrics
    checks: Sequence[LimitCheck]


def service_of(run: Run, columns: Sequence[Column], limits: Limits) -> Service:
    tasks = list(dict.fromkeys(task for column in columns for task in run.leaves(column.name)))
    times = 1000 * np.array([s for task in tasks for d in run.documents(task) for s in d.seconds])
    latency, cost = _latency(times), _cost_per_request(run, tasks)
    checks = [
        _check_latency(times, latency, percentile, limit)
        for percentile, limit in ((95, limits.max_p95_ms), (99, limits.max_p99_ms))
        if limit is not None
    ]
    if limits.max_cost is not None:
        checks.append(_check_cost(run, tasks, cost, limits.max_cost))
    return Service(latency, cost, _cost_per_correct(run, columns), checks)


def _latency(times: Array) -> Latency | None:
    ended = np.isfinite(times)
    if not ended.any():
        return None
    slowest = times[ended].max()
    found = np.percentile(np.where(ended, times, 2 * slowest + 1), (50, 95, 99))
    p50, p95, p99 = np.where(found > slowest, np.inf, found).tolist()
    return Latency(p50, p95, p99, len(times), int((~ended).sum()))


def _check_latency(
    times: Array, latency: Latency | None, percentile: int, limit: float
) -> LimitCheck:
    """P95 is within a limit if at most 5% of requests are over it, which a binomial test tells."""
    name = f"max_p{percentile}_ms"
    if latency is None:
        return LimitCheck(name, limit, "unknown", "it recorded no latency")
    size, over, allowed = len(times), int((times > limit).sum()), 1 - percentile / 100
    failed = f", {latency.failed:,} of them by failing" if latency.failed else ""
    tally = f"{over:,} of {count(size, 'request')} took over {limit:,g} ms{failed}"
    value = latency.p95_ms if percentile == 95 else latency.p99_ms
    its = f"its P{percentile}" + (f" of {milliseconds(value)}" if math.isfinite(value) else "")
    if at_most(over, size, allowed) < ALPHA:
        return LimitCheck(name, limit, "met", f"{its} is within {limit:,g} ms")
    if 1 - at_most(over - 1, size, allowed) < ALPHA:
        return LimitCheck(name, limit, "missed", f"{its} is too slow ({tally})")
    fewest = math.ceil(math.log(ALPHA) / math.log(1 - allowed))
    needs = f"; it takes at least {fewest}" if size < fewest else ""
    return LimitCheck(name, limit, "unclear", f"{its} rests on too few requests ({tally}{needs})")


def _answered(run: Run, task: str) -> float:
    usage = ("usage", "tasks", task)
    return (run.number(*usage, "requests") or 0) - (run.number(*usage, "failed_requests") or 0)


def _cost_per_request(run: Run, tasks: Sequence[str]) -> float | None:
    answered = {task: requests for task in tasks if (requests := _answered(run, task)) > 0}
    costs = [run.number("usage", "tasks", task, "cost_usd") for task in answered]
    if not costs or None in costs:
        return None
    return sum(cost or 0 for cost in costs) / sum(answered.values())


def _check_cost(run: Run, tasks: Sequence[str], cost: float | None, limit: float) -> LimitCheck:
    if cost is None:
        return LimitCheck("max_cost", limit, "unknown", "its price is not known")
    its = f"its cost of {dollars(cost)} a request"
    margin = cost and cost * max(_relative_margins(run, tasks), default=0.0)
    if cost + margin <= limit * (1 + 1e-9):
        return LimitCheck("max_cost", limit, "met", f"{its} is within {dollars(limit)}")
    if cost - margin > limit:
        return LimitCheck("max_cost", limit, "missed", f"{its} is over {dollars(limit)}")
    reason = f"{its} is too near {dollars(limit)} to tell from this many requests"
    return LimitCheck("max_cost", limit, "unclear", reason)


def _relative_margins(run: Run, tasks: Sequence[str]) -> Iterator[float]:
    """Whatever the two prices, a bill varies no more than the more varied of its token counts."""
    documents = [d for task in tasks for d in run.documents(task) if d.tokens_in]
    for tokens in np.array([(d.tokens_in, d.tokens_out) for d in documents]).T:
        if len(tokens) < 2:
            yield math.inf
        elif tokens.any():
            error = tokens.std(ddof=1) / math.sqrt(len(tokens)) / tokens.mean()
            yield float(error * special.stdtrit(len(tokens) - 1, 1 - ALPHA))


def _cost_per_correct(run: Run, columns: Sequence[Column]) -> float | None:
    """What the scored answers cost, without perturbed copies, other trials or unused draws."""
    spent = correct = 0.0
    for column in columns:
        for task in run.leaves(column.name):
            scored = [d for d in run.documents(task) if column.key in d.values]
            values, cost = [d.values[column.key] for d in scored], _cost_per_request(run, [task])
            if cost is None or not column.higher_is_better or any(v not in (0, 1) for v in values):
                return None
            mean_of_draws = column.key._replace(metric=f"{column.key.metric}_mean")
            is_first_draw = mean_of_draws in run.scores(task)
            draws = 1 if is_first_draw else run.number("configs", task, "repeats") or 1
            spent += cost * draws * sum(document.queries for document in scored)
            correct += sum(values)
    return spent / correct if correct else None
