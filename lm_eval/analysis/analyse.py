"""Everything that `compare` and `report` say of some runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from lm_eval.analysis import as_own_sample
from lm_eval.analysis.cautions import (
    check_column,
    identical_replies,
    identical_warnings,
    pair_warnings,
    run_warnings,
)
from lm_eval.analysis.comparison import (
    Comparison,
    Scope,
    choose_scope,
    compare_pair,
    with_adjusted_p,
)
from lm_eval.analysis.differences import (
    PromptDifference,
    Setting,
    differing_settings,
    first_differing_prompt,
)
from lm_eval.analysis.limits import ChoiceLimits
from lm_eval.analysis.pairing import ColumnReader, Pairing
from lm_eval.analysis.ranking import (
    Ranking,
    SampleSizeAdvice,
    Standing,
    advise_sample_size,
    rank_runs,
)
from lm_eval.analysis.selection import (
    CandidateRun,
    ModelChoice,
    confirm,
    held_out_run_of,
    is_held_out,
    select,
)
from lm_eval.analysis.trend import DatedRun, Period, Trend, in_order, trend_of
from lm_eval.core.errors import UsageError
from lm_eval.core.format import some_of
from lm_eval.core.notices import Notice, notice
from lm_eval.results.read import SavedRun

_MOST_RUNS = 200


@dataclass(frozen=True, slots=True)
class AnalysisOptions:
    tasks: Sequence[str] = ()  # names or patterns
    metrics: Sequence[str] = ()  # METRIC or METRIC,FILTER; a task is ranked by its first
    by: str | None = None
    cluster: str | None = None
    limits: ChoiceLimits = field(default_factory=ChoiceLimits)
    unpaired: bool = False
    period: Period | None = None
    date: str | None = None  # the column, if it is not the one that the log was read with


@dataclass(frozen=True, slots=True)
class Analysis:
    runs: Sequence[SavedRun]  # those that are compared, which may be periods of one
    baseline: SavedRun | None
    scope: Scope
    comparisons: Sequence[Comparison]
    settings: Sequence[Setting]  # those that differ
    prompts: Sequence[PromptDifference]  # against the baseline, or else the first run
    ranking: Ranking
    sample_size: SampleSizeAdvice | None
    selection: ModelChoice
    trend: Trend | None  # of different samples
    warnings: Sequence[Notice]
    changes: Sequence[Comparison]  # of the latest of different samples, as `a`; the worst first

    @property
    def ranked(self) -> list[tuple[Standing, CandidateRun]]:
        """Each run's standing, latency and cost, in the choice's order, which breaks ties."""
        standings = {standing.label: standing for standing in self.ranking.standings}
        return [(standings[c.label], c) for c in self.selection.candidates]

    @property
    def chosen_run(self) -> SavedRun | None:
        return next((run for run in self.runs if run.label == self.selection.choice), None)


def analyse(
    runs: Sequence[SavedRun], options: AnalysisOptions, baseline: SavedRun | None = None
) -> Analysis:
    """Compares each run with `baseline`, which is one of them, or else every pair."""
    if len(runs) > _MOST_RUNS:
        raise UsageError(
            f"There are {len(runs):,} runs, and the limit is {_MOST_RUNS}, since a ranking tests "
            "every pair. Name fewer, such as every tenth checkpoint."
        )
    if options.period:
        return _by_period(runs, options, options.period, baseline)
    if options.unpaired:
        runs = [run if run is baseline else as_own_sample(run) for run in runs]
    held = [] if baseline or all(map(is_held_out, runs)) else list(filter(is_held_out, runs))
    analysis = _analyse([run for run in runs if run not in held], options, baseline)
    return _with_holdout(analysis, held, options.limits) if held else analysis


def _by_period(
    runs: Sequence[SavedRun], options: AnalysisOptions, period: Period, baseline: SavedRun | None
) -> Analysis:
    """The latest period against the baseline, or else against all earlier periods together."""
    logs = [run for run in runs if run is not baseline]
    if len(logs) != 1:
        raise UsageError(
            "--period cuts one run up by its dates, so name only one. Several runs get a trend "
            "without it."
        )
    log = DatedRun(logs[0], period, options.date)
    periods = log.periods()
    baseline = baseline or log.before_latest()
    analysis = _analyse([baseline, periods[-1].run], options, baseline)
    trend = trend_of(periods, period, analysis.scope)
    return replace(analysis, trend=trend, warnings=[*log.warnings, *analysis.warnings])


def _with_holdout(analysis: Analysis, held: Sequence[SavedRun], limits: ChoiceLimits) -> Analysis:
    """The choice is made by now, and nothing here changes it."""
    chosen, selection, warnings = analysis.chosen_run, analysis.selection, list(analysis.warnings)
    own = chosen and held_out_run_of(chosen, held)
    if chosen and own:
        selection = replace(selection, confirmation=confirm(chosen, own, analysis.scope, limits))
    if unused := [run.label for run in held if run is not own]:
        warnings.append(notice("holdout_runs_unused", runs=some_of(unused)))
    return replace(analysis, selection=selection, warnings=warnings)


def _analyse(
    runs: Sequence[SavedRun], options: AnalysisOptions, baseline: SavedRun | None
) -> Analysis:
    by, cluster = (ColumnReader(name) if name else None for name in (options.by, options.cluster))
    scope = replace(choose_scope(runs, options.tasks, options.metrics), by=by, cluster=cluster)
    tasks = scope.tasks
    warnings = [
        *check_column("by", by, runs, tasks),
        *check_column("cluster", cluster, runs, tasks),
        *run_warnings(runs, tasks),
    ]
    sides = (
        [(r, baseline) for r in runs if r is not baseline] if baseline else combinations(runs, 2)
    )
    comparisons, identical, prompts = list[Comparison](), [], []
    unpaired: dict[str, None] = {}
    # One pair at a time, since each holds its documents side by side.
    for place, side in enumerate(sides):
        pair = Pairing(side, cluster)
        comparisons += (own := compare_pair(pair, scope, baseline=1 if baseline else 0))
        warnings += pair_warnings(pair, scope, own)
        identical.append((side, identical_replies(pair, tasks)))
        if any(map(pair.is_unpaired, tasks)):
            unpaired |= dict.fromkeys(run.label for run in side)
        if place < len(runs) - 1:
            prompts.append(first_differing_prompt(pair, tasks))
    if unpaired:
        warnings.insert(0, notice("different_samples", runs=some_of(list(unpaired))))
    warnings += identical_warnings(identical)
    comparisons, ranking = with_adjusted_p(comparisons, scope), rank_runs(runs, scope)
    selection, trend, changes = select(runs, ranking, scope, options.limits), None, []
    if selection.withheld == "different samples":
        places = in_order(runs)
        latest = next(place.run.label for place in places[::-1] if place.run is not baseline)
        main = (gap for gap in comparisons if gap.family == "main" and latest in (gap.a, gap.b))
        changes = [gap if gap.a == latest else gap.turned() for gap in main]
        changes.sort(key=lambda gap: (gap.better != gap.b, not gap.is_significant))
        trend = None if options.period else trend_of(places, "run", scope)
    return Analysis(
        runs=runs,
        baseline=baseline,
        scope=scope,
        comparisons=comparisons,
        settings=differing_settings(runs, tasks),
        prompts=list(filter(None, prompts)),
        ranking=ranking,
        sample_size=advise_sample_size(runs, ranking),
        selection=selection,
        trend=trend,
        changes=changes,
        warnings=list({str(each): each for each in (*warnings, *ranking.warnings)}.values()),
    )
