"""A study's findings as tables of text."""

from collections.abc import Mapping, Sequence

from lm_eval.analysis.comparison import Comparison
from lm_eval.analysis.differences import Setting
from lm_eval.analysis.gate import Gate
from lm_eval.analysis.ranking import Cell, Rank, Ranking
from lm_eval.analysis.scope import key_label
from lm_eval.analysis.selection import Candidate, Selection
from lm_eval.core.format import dollars, figure, milliseconds, p_cell, percent, signed, some_of
from lm_eval.results.table import Table

_ARROWS = {True: " ↑", False: " ↓", None: ""}
_STATES = ("missed", "unknown", "unclear", "met")  # the worst first


def _table(rows: Sequence[Mapping[str, str]], text: Sequence[str]) -> Table:
    """A column that is empty throughout is left out."""
    header = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    cells = [[row[name] for name in header] for row in rows]
    return Table(header, cells, [name for name in header if name not in text])


def comparison_table(comparisons: Sequence[Comparison]) -> Table:
    """Of one pair of runs, which it calls A and B."""
    rows = [
        {
            "Task": c.task,
            "Slice": c.slice or "",
            "Metric": key_label(c.metric, c.filter) + _ARROWS[c.higher_is_better],
            "A": figure(c.score_a),
            "B": figure(c.score_b),
            "A − B": signed(c.difference),
            "95% interval": "" if c.low is None else f"{signed(c.low)} to {signed(c.high)}",
            "p": p_cell(c.p_adjusted),
            "Better": {c.a: "A", c.b: "B"}.get(c.better or "", ""),
            "Docs": f"{c.documents:,}",
            "Detects": figure(c.detectable_gap),
            "Flipped": percent(c.flipped),
            "Recovered": percent(c.recovered),
        }
        for c in comparisons
    ]
    return _table(rows, ("Task", "Slice", "Metric", "Better"))


def settings_table(settings: Sequence[Setting], labels: Sequence[str]) -> Table:
    rows = [
        [
            setting.name + (f" ({some_of(setting.tasks)})" if setting.tasks else ""),
            *(setting.values.get(label, "") for label in labels),
        ]
        for setting in settings
    ]
    return Table(["Setting", *labels], rows)


def ranking_table(ranking: Ranking) -> Table:
    rows = [
        {
            "Run": standing.label,
            "Mean score": figure(standing.mean_score.value) if standing.mean_score else "",
            "95% interval": _interval(standing.mean_score),
            "Rank by score": _rank(standing.rank_by_score),
            "Mean win rate": figure(standing.mean_win_rate),
            "Rank by win rate": _rank(standing.rank_by_win_rate),
        }
        for standing in ranking.standings
    ]
    return _table(rows, ("Run",))


def _interval(cell: Cell | None) -> str:
    return f"{figure(cell.low)} to {figure(cell.high)}" if cell and cell.low is not None else ""


def _rank(rank: Rank | None) -> str:
    if rank is None:
        return ""
    return str(rank.rank) + (f" ({rank.best} to {rank.worst})" if rank.best < rank.worst else "")


def selection_table(selection: Selection) -> Table:
    rows = [
        {
            "Run": c.label,
            "Score": figure(c.score),
            "P50": milliseconds(c.latency.p50_ms) if c.latency else "",
            "P95": milliseconds(c.latency.p95_ms) if c.latency else "",
            "P99": milliseconds(c.latency.p99_ms) if c.latency else "",
            "A request": dollars(c.cost_per_request),
            "A correct answer": dollars(c.cost_per_correct),
            "Pareto front": "yes" if c.on_pareto_front else "",
            "Limits": _limits(c),
        }
        for c in selection.candidates
    ]
    return _table(rows, ("Run", "Pareto front", "Limits"))


def _limits(candidate: Candidate) -> str:
    return min((check.state for check in candidate.checks), key=_STATES.index, default="")


def gate_table(gate: Gate) -> Table:
    has_several = len({check.run for check in gate.checks}) > 1
    rows = [
        {
            "Run": check.run if has_several else "",
            "Task": check.task,
            "Metric": check.metric or "",
            "Verdict": check.verdict,
            "Why": check.reason,
        }
        for check in gate.checks
    ]
    return _table(rows, ("Run", "Task", "Metric", "Verdict", "Why"))
