"""Everything that `compare` and `report` say of some runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from lm_eval.analysis import cautions
from lm_eval.analysis.cheaper import CheaperRanking, cheaper_ranking
from lm_eval.analysis.comparison import Comparison, compare_pair, corrected
from lm_eval.analysis.differences import (
    PromptDifference,
    Setting,
    differing_settings,
    first_differing_prompt,
)
from lm_eval.analysis.pairing import ColumnReader, Pairing
from lm_eval.analysis.ranking import Ranking, rank_runs
from lm_eval.analysis.runs import Run
from lm_eval.analysis.scope import Scope, choose_scope
from lm_eval.analysis.selection import Selection, select
from lm_eval.analysis.service import Limits
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import some_of

MOST_RUNS = 200


@dataclass(frozen=True, slots=True)
class Options:
    tasks: Sequence[str] = ()  # names or patterns
    metrics: Sequence[str] = ()  # METRIC or METRIC,FILTER; a task is ranked by its first
    by: str | None = None
    cluster: str | None = None
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True, slots=True)
class Study:
    runs: Sequence[Run]
    scope: Scope
    comparisons: Sequence[Comparison]
    settings: Sequence[Setting]  # those that differ
    prompts: Sequence[PromptDifference]  # against the baseline, or else the first run
    ranking: Ranking
    cheaper: CheaperRanking | None
    selection: Selection
    warnings: Sequence[str]


def study_runs(runs: Sequence[Run], options: Options, baseline: Run | None = None) -> Study:
    """Compares each run with `baseline`, which is one of them, or else every pair."""
    if len(runs) > MOST_RUNS:
        raise UsageError(
            f"There are {len(runs):,} runs, and the limit is {MOST_RUNS}, since a ranking tests "
            "every pair. Name fewer, such as every tenth checkpoint."
        )
    scope = choose_scope(runs, options.tasks, options.metrics)
    tasks = [name for name in scope.names if any(name in run.tasks for run in runs)]
    by, cluster = (ColumnReader(name) if name else None for name in (options.by, options.cluster))
    warnings = [
        *_check_column("by", by, runs, tasks),
        *_check_column("cluster", cluster, runs, tasks),
        *cautions.about_runs(runs, tasks),
        *cautions.about_overlap(runs[0], tasks),
    ]
    sides = (
        [(r, baseline) for r in runs if r is not baseline] if baseline else combinations(runs, 2)
    )
    comparisons, alike, prompts = list[Comparison](), [], []
    # One pair at a time, since each holds its documents side by side.
    for place, side in enumerate(sides):
        pair = Pairing(side, cluster)
        comparisons += (own := compare_pair(pair, scope, baseline=1 if baseline else 0, by=by))
        warnings += cautions.about_pair(pair, scope, own)
        alike.append((side, cautions.identical_replies(pair, tasks)))
        if place < len(runs) - 1:
            prompts.append(first_differing_prompt(pair, tasks))
    warnings += cautions.about_twins(alike)
    ranking = rank_runs(runs, scope, cluster)
    return Study(
        runs=runs,
        scope=scope,
        comparisons=corrected(comparisons, scope),
        settings=differing_settings(runs, tasks),
        prompts=list(filter(None, prompts)),
        ranking=ranking,
        cheaper=cheaper_ranking(runs, ranking),
        selection=select(runs, ranking, options.limits),
        warnings=list(dict.fromkeys([*warnings, *ranking.warnings])),
    )


def _check_column(
    flag: str, column: ColumnReader | None, runs: Sequence[Run], tasks: Sequence[str]
) -> Iterator[str]:
    if column is None:
        return
    lacking = [
        task
        for task in tasks
        if not any(column((document,)) for run in runs for document in run.documents(task))
    ]
    if len(lacking) == len(tasks):
        known = sorted(column.seen_columns)
        listed = f" They have {', '.join(known)}." if known else " The runs kept no samples."
        hint = did_you_mean(column.name, known) or listed
        raise UsageError(f"--{flag}: no document has a value in the column {column.name!r}.{hint}")
    if lacking:
        yield f"--{flag} doesn't apply to {some_of(lacking)}: there is no column {column.name!r}."
