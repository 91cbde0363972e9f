"""The CI gate: is each run within the limits, and on each task within a tolerance of a baseline?"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lm_eval.analysis import are_different_samples, documents_of, shared_documents
from lm_eval.analysis.analyse import Analysis, AnalysisOptions
from lm_eval.analysis.cautions import mostly_empty
from lm_eval.analysis.comparison import Comparison, choose_scope, is_named, key_label, matches
from lm_eval.analysis.differences import holistic_kind, unlike_scoring
from lm_eval.analysis.limits import State
from lm_eval.analysis.selection import CandidateRun
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import count, figure, signed
from lm_eval.results.read import SavedRun
from lm_eval.stats import documents_needed
from lm_eval.task.scores import ScoreKey

Verdict = Literal["passed", "inconclusive", "failed"]
_Outcome = tuple[Verdict, str]
WORST_FIRST: tuple[Verdict, ...] = ("failed", "inconclusive", "passed")
_VERDICTS: dict[State, Verdict] = {"met": "passed", "missed": "failed"}
# These have no paired test, and an error that is wide or unknown, so hardly any run would pass.
_ONLY_IF_NAMED = ("calibration", "bias", "efficiency")
_ROUNDING = 1e-9


class Tolerance(NamedTuple):
    amount: float
    is_relative: bool
    task: str | None = None  # a name or a pattern, perhaps followed by :METRIC

    @classmethod
    def parse(cls, text: str) -> "Tolerance":
        task, _, number = text.strip().rpartition("=")
        is_relative = number.endswith("%")
        try:
            amount = float(number.removesuffix("%"))
        except ValueError:
            amount = math.nan
        if not 0 <= amount < math.inf:
            raise UsageError(
                f"--tolerance {text!r}: expected a number from 0 up, such as 0.01, 2% of the "
                "baseline's score, gsm8k=0.03 or lambada_openai:perplexity=2%."
            )
        return cls(amount / 100 if is_relative else amount, is_relative, task.strip() or None)

    def fit(self, name: str, key: ScoreKey) -> int:
        """0 if it doesn't apply, and more the more it names."""
        if self.task is None:
            return 1
        task, _, metric = self.task.rpartition(":")
        if matches(name, self.task):
            return 3 if name == self.task else 2
        return (5 if name == task else 4) if matches(name, task) and is_named(key, metric) else 0

    def names_metric(self, name: str, key: ScoreKey) -> bool:
        return self.fit(name, key) > 3

    @property
    def names_tasks(self) -> bool:
        return self.task is not None and self.task.partition(":")[0] != "*"

    def allowed(self, baseline: float) -> float:
        return self.amount * (abs(baseline) if self.is_relative else 1)

    def allows_any_fall(self, *scores: float) -> bool:
        """As when it was meant in percentage points."""
        return not self.is_relative and all(0 <= score <= 1 <= self.amount for score in scores)


def tolerance_for(tolerances: Sequence[Tolerance], name: str, key: ScoreKey) -> Tolerance | None:
    """The most specific that applies, and of those the last."""
    fitting = (tolerance for tolerance in reversed(tolerances) if tolerance.fit(name, key))
    return max(fitting, key=lambda tolerance: tolerance.fit(name, key), default=None)


def check_change(
    change: float, low: float, high: float, allowed: float, higher_is_better: bool
) -> _Outcome:
    """Passes if the whole interval is within the tolerance, and fails if all of it is beyond."""
    worst, best = (low, high) if higher_is_better else (-high, -low)
    moved = signed(change) + (f" ({signed(low)} to {signed(high)})" if low < high else "")
    limit = f"the tolerance of {figure(allowed)}"
    if worst >= -allowed - _ROUNDING:
        return "passed", f"{moved} is {'no worse' if worst >= 0 else f'within {limit}'}"
    if best < -allowed - _ROUNDING:
        return "failed", f"{moved} is worse than {limit}"
    return "inconclusive", f"{moved} may be on either side of {limit}"


class GateCheck(NamedTuple):
    run: str
    task: str | None  # None if it is about the whole run
    metric: str | None  # None if it is about the whole task
    verdict: Verdict
    reason: str
    limit: str | None = None  # such as "max_cost", or "holdout"

    @property
    def subject(self) -> str:
        if self.task is None:
            return f"--{self.limit}"
        return self.task + (f" ({self.metric})" if self.metric else "")


@dataclass(frozen=True, slots=True)
class Gate:
    baseline: str | None
    verdict: Verdict
    checks: Sequence[GateCheck]  # the worst first
    left_out: Sequence[str]  # metrics that have no direction, or are checked only if named


def check_gate(
    analysis: Analysis, options: AnalysisOptions, tolerances: Sequence[Tolerance]
) -> Gate:
    baseline, checks, left_out = analysis.baseline, list[GateCheck](), list[str]()
    if baseline and tolerances:
        checks, left_out = _tolerance_checks(analysis, options, baseline, tolerances)
    checks += _limit_checks(analysis)
    checks.sort(key=lambda check: WORST_FIRST.index(check.verdict))
    verdict = checks[0].verdict if checks else "inconclusive"
    return Gate(baseline.label if baseline else None, verdict, checks, left_out)


def _limit_checks(analysis: Analysis) -> Iterator[GateCheck]:
    selection = analysis.selection
    is_choice = not (analysis.baseline or selection.withheld)
    for candidate in _gated(analysis, is_choice):
        label = candidate.label
        for check in candidate.checks:
            verdict = _VERDICTS.get(check.state, "inconclusive")
            yield GateCheck(label, None, None, verdict, check.reason, check.name)
        if is_choice and candidate.passed_over and (gaps := candidate.significant_gaps):
            yield GateCheck(label, None, None, "failed", gaps[0].clause, "max_gap")
    if found := selection.confirmation:
        verdict = (
            "failed" if found.objections else "passed" if found.is_complete else "inconclusive"
        )
        yield GateCheck(
            found.model, None, None, verdict, f"the hold-out {found.verdict}", "holdout"
        )


def _gated(analysis: Analysis, is_choice: bool) -> Sequence[CandidateRun]:
    """A choice needs only one run within the limits. Otherwise all but the baseline must be."""
    candidates, baseline = analysis.selection.candidates, analysis.baseline
    if not is_choice:
        return [c for c in candidates if not baseline or c.label != baseline.label]
    if chosen := analysis.selection.chosen:
        return [chosen]
    return [c for c in candidates if not (c.passed_over or c.missed)] or candidates


def _tolerance_checks(
    analysis: Analysis,
    options: AnalysisOptions,
    baseline: SavedRun,
    tolerances: Sequence[Tolerance],
) -> tuple[list[GateCheck], list[str]]:
    """Also returns the metrics that were left out."""
    try:  # a task or metric that was asked for must not drop out of a gate
        choose_scope([baseline], options.tasks, options.metrics)
    except UsageError as error:
        raise UsageError(
            f"The baseline, {baseline.label}, lacks something that the gate must check. {error}"
        ) from error
    scores = [
        (name, key)
        for name in analysis.scope.names
        for key in analysis.scope.keys([baseline], name)
    ]
    if not scores and not any(map(baseline.unscored, analysis.scope.names)):
        raise UsageError(f"The baseline, {baseline.label}, has no score on the chosen tasks.")
    for tolerance in tolerances:
        if scores and not any(tolerance.fit(name, key) for name, key in scores):
            known = dict.fromkeys(t for n, key in scores for t in (n, f"{n}:{key.metric}"))
            hint = did_you_mean(str(tolerance.task), known, most=1)
            raise UsageError(f"--tolerance: the baseline has no {tolerance.task!r}.{hint}")
    gated: dict[str, list[ScoreKey]] = {name: [] for name in analysis.scope.names}
    left_out = []
    for name, key in scores:
        is_asked_for = analysis.scope.metrics or any(t.names_metric(name, key) for t in tolerances)
        has_direction = any(r.higher_is_better(name, key.metric) is not None for r in analysis.runs)
        is_usual = has_direction and holistic_kind(baseline, name, key) not in _ONLY_IF_NAMED
        if is_asked_for or is_usual:
            gated[name].append(key)
        else:
            left_out.append(key.metric)
    checks = [
        check
        for run in analysis.runs
        if run is not baseline
        for name, keys in gated.items()
        for check in _GateChecker(analysis, run, baseline, tolerances).check(name, keys)
    ]
    return checks, list(dict.fromkeys(left_out))


class _GateChecker(NamedTuple):
    analysis: Analysis
    run: SavedRun
    baseline: SavedRun
    tolerances: Sequence[Tolerance]

    def check(self, name: str, keys: Sequence[ScoreKey]) -> Iterator[GateCheck]:
        label = self.run.label
        if name in self.baseline.tasks:
            if name not in self.run.tasks:
                yield GateCheck(label, name, None, "failed", "the run lacks this task")
                return
            for reason in self._reasons_for_doubt(name, keys):
                yield GateCheck(label, name, None, "inconclusive", reason)
        gaps = self.analysis.comparisons
        found = {c.key: c for c in gaps if (c.task, c.a, c.slice) == (name, label, None)}
        for key in keys:
            outcome = self._compared(found[key]) if key in found else self._uncompared(name, key)
            if outcome:
                yield GateCheck(label, name, key_label(*key), *outcome)

    def _reasons_for_doubt(self, task: str, keys: Sequence[ScoreKey]) -> Iterator[str]:
        run, baseline, scope = self.run, self.baseline, self.analysis.scope
        for one in (run, baseline):
            if unscored := one.unscored(task):
                yield f"{one.label} left {count(unscored, 'document')} unscored"
            if emptiness := mostly_empty(one, task):
                yield f"{one.label} gave {emptiness}"
        scores = [
            (baseline.scores(task)[k].value, baseline.higher_is_better(task, k.metric))
            for k in keys
        ]
        if set(scores) == {(0, True)} and task not in scope.members:
            yield "the baseline scores 0, so no run could be worse"
        is_estimate = run.estimates(task) or baseline.estimates(task)
        # `Pairing` compares estimates only if they stand for the same documents.
        if is_estimate or are_different_samples([run, baseline], task):
            size = kept = 0
        elif task in run.samples and task in baseline.samples:
            size = len(documents_of(baseline, task))
            kept = len(shared_documents([run, baseline], task))
        else:
            size, kept = _size(baseline, task), _size(run, task)
        # A run that kept only the easy documents must not pass on them.
        if kept < size:
            yield (
                f"the run lacks {size - kept:,} of the baseline's {count(size, 'document')}; "
                "are the data, --limit and --holdout the same? Different samples need --unpaired"
            )
        if not keys and scope.keys([baseline], task) and task not in scope.members:
            yield "no metric has higher_is_better"
        if not baseline.scores(task) and not baseline.unscored(task):
            yield "the baseline has no score"

    def _uncompared(self, name: str, key: ScoreKey) -> _Outcome | None:
        if name not in self.baseline.tasks:
            # Otherwise its tasks are checked one by one.
            stands_for_tasks = (name, key) in (c[:2] for c in self.analysis.scope.columns)
            reason = "the runs' tasks or documents in this group differ"
            return ("inconclusive", reason) if stands_for_tasks else None
        if self.run.unscored(name):
            return None  # the check of the whole task says so
        if self.run.estimates(name) or self.baseline.estimates(name):
            return "inconclusive", "a run stopped early, with no estimate of it on these documents"
        if key in self.run.scores(name):
            return "inconclusive", "the runs share no scored document"
        return "failed", "the run lacks this metric, or its score is not a number"

    def _compared(self, comparison: Comparison) -> _Outcome | None:
        name, key = comparison.task, comparison.key
        is_member = name in self.analysis.scope.members
        if not (tolerance := tolerance_for(self.tolerances, name, key)):
            if is_member:
                return None
            raise UsageError(
                f"No --tolerance covers {comparison.subject}. Add one with no task's name, "
                "or narrow the gate with --tasks and --metric."
            )
        if unlike := unlike_scoring(self.run, self.baseline, name, key):
            return "inconclusive", f"the runs had different {unlike}"
        counts = self.run.summary.get("n-samples", {})
        sizes = [counts.get(task, {}).get("original") for task in self.run.leaves(name)]
        outcome = _check_interval(comparison, tolerance, sum(size or math.inf for size in sizes))
        # A group's tasks are too small to pass one by one, but a clear fall in one still fails.
        if is_member and not tolerance.names_tasks:
            return outcome if outcome[0] == "failed" and comparison.is_significant else None
        return outcome


def _size(run: SavedRun, task: str) -> int:
    scored = max((score.size for score in run.scores(task).values()), default=0)
    return run.evaluated(task) or scored


def _check_interval(c: Comparison, tolerance: Tolerance, available: float) -> _Outcome:
    """With advice on what would settle a check. `available` documents exist."""
    if c.higher_is_better is None:
        return "inconclusive", "the runs don't say, or don't agree, whether higher is better"
    if c.low is None or c.high is None:
        return "inconclusive", "its standard error is not known; leave it out with --metric"
    allowed = tolerance.allowed(c.score_b)
    if c.higher_is_better and tolerance.allows_any_fall(c.score_a, c.score_b):
        limit = f"the tolerance of {figure(allowed)}"
        return "inconclusive", f"{limit} allows any fall; one percentage point is 0.01"
    verdict, reason = check_change(c.difference, c.low, c.high, allowed, c.higher_is_better)
    room = abs(allowed + (c.difference if c.higher_is_better else -c.difference))
    if verdict != "passed" and abs(c.score_b) > 1 and not (tolerance.is_relative or tolerance.task):
        reason += f"; a score this large may need its own tolerance, such as {c.task}:{c.metric}=2%"
    elif verdict == "inconclusive" and room > _ROUNDING and c.detectable_gap is not None:
        needed = documents_needed(room, c.detectable_gap, c.documents)
        if not c.stderr:
            # Where no document moves, the interval narrows with their number and not its root.
            needed = math.ceil(c.documents * c.detectable_gap / room)
        has = f"only {available:,.0f} exist" if needed > available else f"this used {c.documents:,}"
        reason += f"; about {float(f'{needed:.2g}'):,.0f} documents are needed to tell, and {has}"
    return verdict, reason
