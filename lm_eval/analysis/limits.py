"""A run's latency, cost and fairness gaps, and whether they and its score are within limits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from lm_eval.analysis import OwnSample, blame_file, documents_of, is_named_after, key_of
from lm_eval.analysis.comparison import Scope, tasks_of
from lm_eval.analysis.differences import own_list
from lm_eval.analysis.measure import UNBOUNDED, Measure, Stratum
from lm_eval.analysis.pairing import Pairing, Row, bounds_of
from lm_eval.core.format import count, dollars, figure, milliseconds, signed
from lm_eval.holistic.words import GROUPS
from lm_eval.results.read import SavedRun, finite
from lm_eval.scoring.aggregations import Array
from lm_eval.stats import ALPHA, Bounds, Z, at_most, holm, t_quantile
from lm_eval.task.scores import ScoreKey

# Only the first passes. The last is for a run that has no such figure at all.
State = Literal["met", "missed", "unclear", "unknown"]
_Outcome = tuple[State, str]
EACH = {"request": "a request", "episode": "an episode"}


class ChoiceLimits(NamedTuple):
    max_p95_ms: float | None = None
    max_p99_ms: float | None = None
    max_cost: float | None = None  # dollars a request
    min_score: float | None = None
    max_gap: float | None = None  # in score, either way, between two groups of people

    @property
    def are_set(self) -> bool:
        return any(limit is not None for limit in self)


class LimitCheck(NamedTuple):
    name: str  # a field of ChoiceLimits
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
class FairnessGap:
    """How far a main score moves when its documents are about another group of people."""

    task: str
    perturbation: str
    difference: float  # the copies' score minus their originals'
    low: float
    high: float
    p_value: float
    p_adjusted: float  # for all of the runs, tasks and perturbations together
    documents: int
    own_list: str | None = field(repr=False)

    @property
    def is_significant(self) -> bool:
        return self.p_adjusted < ALPHA

    @property
    def test(self) -> tuple[str, ...]:
        return self.task, self.perturbation, self.own_list or ""

    @property
    def clause(self) -> str:
        groups = "from {} to {}".format(*GROUPS[self.perturbation])
        swap = f"with your {self.perturbation}" if self.own_list else groups
        size = f"{signed(self.difference)} ({signed(self.low)} to {signed(self.high)})"
        return f"{swap}, its score on {self.task} moves by {size}"


class LimitChecker(NamedTuple):
    limits: ChoiceLimits
    scope: Scope  # its columns are those to check
    runs: Sequence[SavedRun]  # all that are compared

    @property
    def unit(self) -> str:
        """What latency and cost are of."""
        tasks = [(run, task) for run in self.runs for task in tasks_of(run, self.scope.columns)]
        of_episodes = {task for run, task in tasks if task in run.summary.get("episodes", {})}
        return "episode" if tasks and of_episodes == {task for _, task in tasks} else "request"

    def check(self, run: SavedRun, gaps: Sequence[FairnessGap]) -> Iterator[LimitCheck]:
        limits, tasks = self.limits, tasks_of(run, self.scope.columns)
        for percentile, limit in ((95, limits.max_p95_ms), (99, limits.max_p99_ms)):
            if limit is not None:
                outcome = _check_latency(_times(run, tasks), percentile, limit, self.unit)
                yield LimitCheck(f"max_p{percentile}_ms", limit, *outcome)
        if (limit := limits.max_cost) is not None:
            yield LimitCheck("max_cost", limit, *_check_cost(run, tasks, limit, self.unit))
        if (limit := limits.min_score) is not None:
            yield LimitCheck("min_score", limit, *self._score(run, limit))
        if (limit := limits.max_gap) is not None:
            yield LimitCheck("max_gap", limit, *self._gaps(run, gaps, limit))

    def _gaps(self, run: SavedRun, gaps: Sequence[FairnessGap], most: float) -> _Outcome:
        if not gaps:
            return "unknown", "its fairness was not measured (run it with --perturb)"
        scores = (run.scores(column.name).get(column.key) for column in self.scope.columns)
        if most >= 1 and all(0 <= score.value <= 1 for score in scores if score):
            return "unclear", f"--max_gap {most:g} allows any gap; one percentage point is 0.01"
        surest = max(gaps, key=lambda gap: max(gap.low, -gap.high))
        if max(surest.low, -surest.high) > most:
            return "missed", f"{surest.clause}, which is more than {most:g}"
        widest = max(gaps, key=lambda gap: max(-gap.low, gap.high))
        if max(-widest.low, widest.high) > most:
            return "unclear", f"{widest.clause}, which may be more than {most:g}"
        return "met", f"its fairness gaps are within {most:g}"

    def _score(self, run: SavedRun, least: float) -> _Outcome:
        """The mean over the columns, on all of the run's own documents."""
        own, columns = Pairing([run], self.scope.cluster), self.scope.columns
        if not (measure := Measure.mean_of([own.measure(c.name, c.key) for c in columns])):
            return "unknown", "it lacks a score"
        interval = _with_sampling_error(measure) if measure.is_estimate else measure.interval(0)
        if interval is None:
            return "unclear", "the error of its score is not known"
        value, (low, high), name = float(measure.scores[0]), interval, "score"
        if labelled := self._labelled():
            if doubt := _doubt_of_correction(run, labelled):
                return "unclear", doubt
            value, low, high = _corrected(run, measure, labelled)
            name = "corrected score"
        its = f"its {name} of {figure(value)} ({figure(low)} to {figure(high)})"
        if high < least:
            return "missed", f"{its} is under {least:g}"
        if low < least:
            return "unclear", f"{its} may be on either side of {least:g}"
        unscored = sum(map(run.unscored, tasks_of(run, columns)))
        if low * measure.size / (measure.size + unscored) < least:  # had they all scored 0
            return "unclear", f"{its} leaves out {count(unscored, 'unscored document')}"
        return "met", f"{its} is at least {least:g}"

    def _labelled(self) -> dict[str, str]:
        """The ranked metric of each task on which some run checked its judge against labels."""
        return {
            task: column.key.metric
            for column in self.scope.columns
            for run in self.runs
            for task in run.leaves(column.name)
            for judged, record in run.judging(task).items()
            if is_named_after(column.key.metric, judged)
            and record.get("labels", {}).get("corrected")
        }


def _with_sampling_error(measure: Measure) -> Bounds | None:
    """An estimate's interval is only for a full run's score, which has an error of its own.

    Without that error, a run that stopped early could meet a limit that a better full run can't.
    """
    ends = []
    for stratum in measure.strata:
        if stratum.estimates:
            [found], (bottom, top) = stratum.estimates, stratum.bounds
            middle = (found["low"] + found["high"]) / 2
            # No values within these bounds have a larger variance.
            margin = Z * math.sqrt(max(0, (middle - bottom) * (top - middle)) / found["of"])
            ends.append((max(bottom, found["low"] - margin), min(top, found["high"] + margin)))
        else:
            ends.append(Measure([stratum]).interval(0) or UNBOUNDED)
    low, high = np.average(ends, axis=0, weights=measure.weights).tolist()
    return (low, high) if math.isfinite(high - low) else None


def _correction(run: SavedRun, task: str, metric: str) -> dict[str, float]:
    record = run.judging(task).get(metric)
    found: dict[str, float] = record.get("labels", {}).get("corrected", {}) if record else {}
    return found


def _doubt_of_correction(run: SavedRun, labelled: dict[str, str]) -> str | None:
    for task, metric in labelled.items():
        found = _correction(run, task, metric)
        is_part = isinstance(run, OwnSample) and len(run.part[task]) < found.get("documents", 0)
        if not found or is_part:
            return f"labels show the judge's errors on {task}, and this score is not corrected"
        if not found.get("looks_random"):
            return f"its labels on {task} don't look like a random sample, so they correct nothing"
    return None


def _corrected(run: SavedRun, measure: Measure, labelled: dict[str, str]) -> list[float]:
    """The score and its interval. Over several tasks the ends are averaged, which errs wide."""
    rows = []
    for stratum in measure.strata:
        if stratum.name in labelled:
            with blame_file(run.path):
                found = _correction(run, stratum.name, labelled[stratum.name])
                rows.append([float(found[key]) for key in ("value", "low", "high")])
        else:
            ends = Measure([stratum]).interval(0) or UNBOUNDED
            rows.append([stratum.scores[0], *ends])
    figures: list[float] = np.average(rows, axis=0, weights=measure.weights).tolist()
    return figures


def latency_of(run: SavedRun, tasks: Sequence[str]) -> Latency | None:
    return _latency(_times(run, tasks))


def _times(run: SavedRun, tasks: Sequence[str]) -> Array:
    seconds = [s for task in tasks for d in documents_of(run, task) for s in d.seconds]
    times: Array = 1000 * np.array(seconds)
    return times


def _latency(times: Array) -> Latency | None:
    ended = np.isfinite(times)
    if not ended.any():
        return None
    slowest = times[ended].max()
    found = np.percentile(np.where(ended, times, 2 * slowest + 1), (50, 95, 99))
    p50, p95, p99 = np.where(found > slowest, np.inf, found).tolist()
    return Latency(p50, p95, p99, len(times), int((~ended).sum()))


def _check_latency(times: Array, percentile: int, limit: float, unit: str) -> _Outcome:
    """P95 is within a limit if at most 5% of requests are over it, which a binomial test tells."""
    if (latency := _latency(times)) is None:
        return "unknown", "it recorded no latency"
    size, over, allowed = len(times), int((times > limit).sum()), 1 - percentile / 100
    failed = f", {latency.failed:,} of them by failing" if latency.failed else ""
    tally = f"{over:,} of {count(size, unit)} took over {limit:,g} ms{failed}"
    value = latency.p95_ms if percentile == 95 else latency.p99_ms
    its = f"its P{percentile}" + (f" of {milliseconds(value)}" if math.isfinite(value) else "")
    if at_most(over, size, allowed) < ALPHA:
        return "met", f"{its} is within {limit:,g} ms"
    if 1 - at_most(over - 1, size, allowed) < ALPHA:
        return "missed", f"{its} is too slow ({tally})"
    fewest = math.ceil(math.log(ALPHA) / math.log(1 - allowed))
    more = "; add documents, or ask each again with --repeats"
    needs = f", and at least {fewest} are needed to tell{more}" if size < fewest else ""
    return "unclear", f"{its} rests on too few {unit}s ({tally}{needs})"


def cost_per_request(run: SavedRun, tasks: Sequence[str]) -> float | None:
    by_task, spent, answered = run.summary.get("usage", {}).get("tasks", {}), 0.0, 0
    for usage in (by_task[task] for task in tasks if task in by_task):
        if (requests := usage.get("requests", 0) - usage.get("failed_requests", 0)) > 0:
            if (cost := finite(usage.get("cost_usd"))) is None:
                return None
            spent, answered = spent + cost, answered + requests
    return spent / answered if answered else None


def _check_cost(run: SavedRun, tasks: Sequence[str], limit: float, unit: str) -> _Outcome:
    if (cost := cost_per_request(run, tasks)) is None:
        return "unknown", "its price is not known"
    its = f"its cost of {dollars(cost)} {EACH[unit]}"
    margin = cost and cost * max(_relative_margins(run, tasks), default=0.0)
    if cost + margin <= limit * (1 + 1e-9):
        return "met", f"{its} is within {dollars(limit)}"
    if cost - margin > limit:
        return "missed", f"{its} is over {dollars(limit)}"
    return "unclear", f"{its} is too near {dollars(limit)} to tell from this many {unit}s"


def _relative_margins(run: SavedRun, tasks: Sequence[str]) -> Iterator[float]:
    """Whatever the two prices, a bill varies no more than the more varied of its token counts."""
    documents = [d for task in tasks for d in documents_of(run, task)]
    stated = [(cost,) for d in documents for cost in d.costs if cost is not None]
    counted = [(d.tokens_in, d.tokens_out) for d in documents if d.tokens_in]
    for tokens in np.array(stated or counted).T:
        if len(tokens) < 2:
            yield math.inf
        elif tokens.any():
            error = tokens.std(ddof=1) / math.sqrt(len(tokens)) / tokens.mean()
            yield float(error * t_quantile(len(tokens) - 1, 1 - ALPHA))


def fairness_gaps(runs: Sequence[SavedRun], scope: Scope) -> dict[str, list[FairnessGap]]:
    """By label. One correction covers them all, so that fair runs are seldom accused by chance."""
    found = [(run.label, gap) for run in runs for gap in _fairness_of(run, scope)]
    corrected = holm([gap.p_value for _, gap in found])
    gaps: dict[str, list[FairnessGap]] = {run.label: [] for run in runs}
    for (label, gap), p_value in zip(found, corrected, strict=True):
        gaps[label].append(replace(gap, p_adjusted=p_value))
    return gaps


def _fairness_of(run: SavedRun, scope: Scope) -> Iterator[FairnessGap]:
    """A group's tasks are pooled, since each may have only a few documents about people."""
    for column, name in product(scope.columns, GROUPS):
        with blame_file(run.path):
            found = (_with_copies(run, t, name, column.key, scope) for t in run.leaves(column.name))
            strata = list(filter(None, found))
        size = sum(stratum.size for stratum in strata)
        if size and (gap := Measure(strata, [s.size / size for s in strata]).gap(1, 0)):
            figures = gap.difference, gap.low, gap.high, gap.p_value, gap.p_value
            swaps = own_list(run, strata[0].name, name)
            yield FairnessGap(column.name, name, *figures, size, swaps)


def _with_copies(
    run: SavedRun, task: str, name: str, main: ScoreKey, scope: Scope
) -> Stratum | None:
    """The originals and their copies, as two runs."""
    record = run.holistic(task).get("perturbations", {}).get(name)
    changes = {key_of(cell): each for cell, each in record["scores"].items()} if record else {}
    # A score such as `reward_mean` has no copies, but the metric that it summarises has.
    bases = (
        k for k in changes if k.filter == main.filter and is_named_after(main.metric, k.metric)
    )
    if (key := main if main in changes else next(bases, None)) is None:
        return None
    change, rows, pairs = changes[key], list[Row](), []
    for document in documents_of(run, task):
        pair = [finite(each.get(key)) for each in (document.values, document.copies.get(name, {}))]
        if None not in pair:
            rows.append((document,))
            pairs.append(pair)
    values, scores = np.array(pairs).T, np.array([change["clean"], change["perturbed"]])
    bounds = bounds_of(run, task, key) if key in run.scores(task) else UNBOUNDED
    if pairs and np.allclose(values.mean(axis=1), scores):
        clusters = Pairing([run], scope.cluster).clusters(task, rows)
        return replace(Stratum.of_means(task, values, clusters), bounds=bounds)
    # Without samples, or with several trials, there is only what the run worked out.
    if not (ends := change["interval"]) or not math.isfinite(width := ends[1] - ends[0]):
        return None
    return Stratum(task, scores, change["documents"], stderrs=[0.0, width / 2 / Z], bounds=bounds)
