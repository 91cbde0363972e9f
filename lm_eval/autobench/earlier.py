"""The panel's scores on existing benchmarks, which novelty is measured against."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lm_eval.analysis.runs import Run, load_runs
from lm_eval.autobench.objective import EarlierScores, models_for_novelty
from lm_eval.config.autobench import PanelMember, SearchConfig
from lm_eval.config.loader import Source
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import count, some_of
from lm_eval.task.scores import ScoreKey


class Earlier(NamedTuple):
    benchmarks: Sequence[str] = ()  # as TASK:METRIC,FILTER
    scores: EarlierScores | None = None
    left_out: str | None = None  # why there are no scores


def read_earlier(config: SearchConfig, source: Source) -> Earlier:
    if not config.novel_against and not any(member.results for member in config.panel):
        return Earlier(left_out="no panel model names its earlier `results`")
    tables = []
    for seat, member in enumerate(config.panel):
        with source.blame(("panel", seat, "results")):
            tables.append(_scores_of(member, source.path.parent if source.path else Path()))
    with source.blame("novel_against"):
        names = config.novel_against or _shared_benchmarks(tables)
        columns = list(dict.fromkeys(_column(name, tables, config.panel) for name in names))
    needed = models_for_novelty(len(columns))
    if len(config.panel) < needed:
        return Earlier(
            left_out=f"against {count(len(columns), 'benchmark')} it needs {needed} panel models, "
            f"and there are {len(config.panel)}. Add models, or list fewer in `novel_against`"
        )
    return Earlier(
        [f"{task}:{key.metric},{key.filter}" for task, key in columns],
        [[table.scores[task][key] for task, key in columns] for table in tables],
    )


class _Table(NamedTuple):
    scores: dict[str, dict[ScoreKey, float]]
    covered: set[str]  # the members of groups that have a score of their own


def _scores_of(member: PanelMember, folder: Path) -> _Table:
    if not member.results:
        raise UsageError(f"novelty needs every panel model's results, and {member.label} has none.")
    runs = load_runs([str(folder / r) if (folder / r).exists() else r for r in member.results])
    if len(models := sorted({run.model for run in runs})) > 1:
        raise UsageError(f"these are runs of {some_of(models)}. Name only {member.label}'s.")
    table = _Table({}, set())
    for run in runs:
        for name in run.section("results"):
            if scores := _complete_scores(run, name):
                table.scores[name] = scores
                table.covered.update(run.groups.get(name, ()))
                table.covered.update(leaf for leaf in run.leaves(name) if leaf != name)
    return table


def _complete_scores(run: Run, name: str) -> dict[ScoreKey, float]:
    scores = {} if run.unscored(name) else run.scores(name)
    return {key: float(estimate.value) for key, estimate in scores.items()}


def _shared_benchmarks(tables: Sequence[_Table]) -> list[str]:
    shared = [
        name
        for name in tables[0].scores
        if name not in tables[0].covered and all(name in table.scores for table in tables)
    ]
    if not shared:
        raise UsageError("the panel's earlier results have no completed task in common.")
    return shared


def _column(
    name: str, tables: Sequence[_Table], panel: Sequence[PanelMember]
) -> tuple[str, ScoreKey]:
    task, _, metric = (name, "", "") if name in tables[0].scores else name.partition(":")
    for table, member in zip(tables, panel, strict=True):
        if task not in table.scores:
            hint = did_you_mean(task, table.scores)
            raise UsageError(f"{member.label}'s results have no complete score on {task!r}.{hint}")
    shared = [key for key in tables[0].scores[task] if all(key in t.scores[task] for t in tables)]
    for key in shared:
        if metric in ("", key.metric, f"{key.metric},{key.filter}"):
            return task, key
    known = some_of([f"{key.metric},{key.filter}" for key in shared]) or "none"
    raise UsageError(f"no metric fits {name!r}. Those that the whole panel has: {known}.")
