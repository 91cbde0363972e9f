"""Runs in order, by mean score and by mean win rate, with how sure each rank is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np

from lm_eval.analysis.measure import Measure
from lm_eval.analysis.pairing import ColumnReader, Pairing
from lm_eval.analysis.runs import Run
from lm_eval.analysis.scope import Column, Scope
from lm_eval.analysis.scoreboard import (
    DIGITS,
    Criterion,
    Entry,
    Scoreboard,
    mean_win_rates,
    ranks_of,
)
from lm_eval.core.format import some_of
from lm_eval.scoring.aggregations import Array
from lm_eval.scoring.statistics import ALPHA, holm, least_p

PValues = Mapping[tuple[int, int], float]


class Cell(NamedTuple):
    """A score on the documents that the runs share, with its 95% interval if one is known."""

    value: float
    low: float | None
    high: float | None
    documents: int


class Rank(NamedTuple):
    """1 is first. The true rank is from `best` to `worst`, with 95% confidence."""

    rank: int
    best: int
    worst: int


@dataclass(frozen=True, slots=True)
class Standing:
    label: str
    cells: Mapping[str, Cell]  # by column's name; one that the run lacks is absent
    mean_score: Cell | None
    mean_win_rate: float | None
    rank_by_score: Rank | None
    rank_by_win_rate: Rank | None
    clearly_ahead_of: tuple[str, ...]  # by the ranking's own criterion


@dataclass(frozen=True, slots=True)
class Ranking:
    columns: Sequence[Column]
    standings: Sequence[Standing]  # best first
    by: Criterion | None  # None if nothing puts the runs in order
    higher_is_better: bool  # of the figure that `by` names
    warnings: Sequence[str]
    board: Scoreboard = field(repr=False)

    def score(self, standing: Standing) -> float | None:
        """The figure that `by` names."""
        if self.by == "mean_score" and standing.mean_score:
            return round(standing.mean_score.value, DIGITS)
        return standing.mean_win_rate if self.by else None

    def rank(self, standing: Standing) -> Rank | None:
        return standing.rank_by_score if self.by == "mean_score" else standing.rank_by_win_rate


def rank_runs(runs: Sequence[Run], scope: Scope, cluster: ColumnReader | None = None) -> Ranking:
    board = Scoreboard(len(runs), list(_entries(runs, scope, cluster)))
    by = _criterion(runs, board)
    return Ranking(
        columns=[entry.column for entry in board.entries],
        standings=rank_board([run.label for run in runs], board, by),
        by=by,
        higher_is_better=by != "mean_score" or board.common[0].sign > 0,
        warnings=list(_warnings(runs, scope, board, by)),
        board=board,
    )


def rank_board(labels: Sequence[str], board: Scoreboard, by: Criterion | None) -> list[Standing]:
    mean = None if board.mixes_scales and by != "mean_score" else board.mean_score
    criteria: tuple[Criterion, ...] = ("mean_score", "mean_win_rate")
    merits = {c: board.merit(c, lambda stratum: stratum.scores) for c in criteria}
    ahead = {c: _ahead(merits[c], _p_values(board, c)) for c in criteria}
    standings = [
        Standing(
            label=label,
            cells={
                entry.column.name: _cell(entry.measure, entry.runs.index(i))
                for entry in board.entries
                if i in entry.runs
            },
            mean_score=_cell(mean, i) if mean else None,
            mean_win_rate=None if np.isnan(rate := merits["mean_win_rate"][i]) else float(rate),
            rank_by_score=_rank(merits["mean_score"], ahead["mean_score"], i) if mean else None,
            rank_by_win_rate=_rank(merits["mean_win_rate"], ahead["mean_win_rate"], i),
            clearly_ahead_of=tuple(compress(labels, ahead[by][i])) if by else (),
        )
        for i, label in enumerate(labels)
    ]
    order = np.argsort(-merits[by], kind="stable") if by else range(len(labels))
    return [standings[i] for i in order]


def _entries(runs: Sequence[Run], scope: Scope, cluster: ColumnReader | None) -> Iterator[Entry]:
    pairings: dict[tuple[int, ...], Pairing] = {}
    for column in scope.columns:
        having = tuple(i for i, run in enumerate(runs) if column.key in run.scores(column.name))
        pairing = pairings.setdefault(having, Pairing([runs[i] for i in having], cluster))
        if measure := pairing.measure(column.name, column.key):
            yield Entry(column, having, measure)


def _criterion(runs: Sequence[Run], board: Scoreboard) -> Criterion | None:
    rules = [
        run.lookup("suites", suite, "ranked_by")
        for run in runs
        for suite in run.section("suites")
        if len(board.entries) > 1
    ]
    has_win_rate = any(entry.sign and len(entry.runs) > 1 for entry in board.entries)
    if has_win_rate and ("mean_win_rate" in rules or board.mixes_scales or not board.mean_score):
        return "mean_win_rate"
    return "mean_score" if board.mean_score else None


def _cell(measure: Measure, run: int) -> Cell:
    low, high = measure.interval(run) or (None, None)
    return Cell(float(measure.scores[run]), low, high, measure.size)


def _p_values(board: Scoreboard, criterion: Criterion) -> PValues:
    pairs = list(combinations(range(board.size), 2))
    counted = [entry for entry in board.entries if entry.sign]
    # On one task, the win rate puts runs in the order of their scores.
    if criterion == "mean_score" or (len(counted) == 1 and board.mean_score):
        mean = board.mean_score
        return {pair: gap.p_value for pair in pairs if mean and (gap := mean.gap(*pair))}
    if not pairs or not counted or not all(entry.measure.interval(0) for entry in counted):
        return {}
    widening = Measure.mean_of([entry.measure for entry in counted]).repetition ** 0.5 - 1
    draws = board.merit(criterion, lambda s: s.draws + widening * (s.draws - s.scores))
    gaps = {(a, b): draws[:, a] - draws[:, b] for a, b in pairs}
    resampled = {pair: 2 * (1 - max((g > 0).mean(), (g < 0).mean())) for pair, g in gaps.items()}
    # A handful of documents can agree by chance, however they are resampled.
    return {
        pair: min(1.0, max(p_value, least_p(_moved(counted, pair))))
        for pair, p_value in resampled.items()
    }


def _moved(entries: Sequence[Entry], pair: tuple[int, int]) -> int:
    shared = (entry for entry in entries if set(pair) <= set(entry.runs))
    return sum(entry.measure.moved(*map(entry.runs.index, pair)) for entry in shared)


def _ahead(merits: Array, p_values: PValues) -> Array:
    """Whether the row's run is shown to beat the column's, with all pairs corrected together."""
    ahead = np.zeros((len(merits), len(merits)), dtype=bool)
    corrected = holm(list(p_values.values())) if p_values else []
    for (a, b), p_value in zip(p_values, corrected, strict=True):
        ahead[a, b] = p_value < ALPHA and merits[a] > merits[b]
        ahead[b, a] = p_value < ALPHA and merits[b] > merits[a]
    return ahead


def _rank(merits: Array, ahead: Array, run: int) -> Rank | None:
    if np.isnan(merits[run]):
        return None
    worst = (~np.isnan(merits)).sum() - ahead[run].sum()
    return Rank(int(ranks_of(merits)[run]), 1 + int(ahead[:, run].sum()), int(worst))


def _warnings(
    runs: Sequence[Run], scope: Scope, board: Scoreboard, by: Criterion | None
) -> Iterator[str]:
    ranked = {entry.column.name for entry in board.entries}
    if apart := [column.name for column in scope.columns if column.name not in ranked]:
        yield f"The ranking leaves out {some_of(apart)}: no document was scored by every run."
    if aimless := [entry.column.name for entry in board.entries if not entry.sign]:
        yield f"The ranking leaves out {some_of(aimless)}: the metric has no higher_is_better."
    partial = [e.column.name for e in board.entries if e.sign and len(e.runs) < board.size]
    if partial and board.mean_score and not board.mixes_scales:
        yield f"The mean score leaves out {some_of(partial)}, which not every run has."
    if len(runs) > 1 and len({entry.sign for entry in board.common}) > 1:
        yield "There is no mean score, since higher is better on some tasks and lower on others."
    elif len(runs) > 1 and board.mixes_scales:
        yield "The tasks' metrics have different scales, so the order is by mean win rate."
    table = board.table(lambda stratum: stratum.scores)
    leaders = _leaders(table) if len(runs) > 2 and by else set()
    for dropped in set(range(len(runs))) - leaders if leaders else ():
        without = np.where(np.arange(len(runs))[:, None] == dropped, np.nan, table)
        if (new := _leaders(without)) and not new & leaders:
            yield (
                f"Without {runs[dropped].label}, {runs[min(new)].label} would lead by mean win "
                f"rate, and not {runs[min(leaders)].label}."
            )


def _leaders(table: Array) -> set[int]:
    rates = mean_win_rates(table)
    return set(np.flatnonzero((ranks_of(rates) == 1) & ~np.isnan(rates)).tolist())
