"""Runs in order, with how sure each rank is, and how few documents would have kept that order."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, compress, takewhile
from typing import Literal, NamedTuple

import numpy as np

from lm_eval.analysis.comparison import Column, Scope
from lm_eval.analysis.measure import Measure, ScoreCell, Stratum
from lm_eval.analysis.pairing import Pairing
from lm_eval.core.format import some_of
from lm_eval.core.notices import Notice, notice
from lm_eval.results.read import SavedRun
from lm_eval.scoring.aggregations import Array
from lm_eval.stats import ALPHA, Bounds, holm, least_p

Criterion = Literal["mean_score", "mean_win_rate"]
# A task's scores, a run each, or several draws of them.
_StratumScores = Callable[[Stratum], Array]
_DIGITS = 12  # equal scores may differ beyond these, by the order of a sum
_PValues = Mapping[tuple[int, int], float]
_SAMPLE_SIZE_DRAWS = 400


class BoardColumn(NamedTuple):
    column: Column
    runs: tuple[int, ...]  # those that have it, in the order of the measure's scores
    measure: Measure

    @property
    def sign(self) -> int:
        return {True: 1, False: -1, None: 0}[self.column.higher_is_better]


@dataclass(frozen=True, eq=False)
class Scoreboard:
    """Runs against tasks, with the two ways to make one figure of a run's scores."""

    size: int
    entries: Sequence[BoardColumn]

    @property
    def common(self) -> list[BoardColumn]:
        """Means over different tasks can't be compared, so the mean score is over these."""
        return [entry for entry in self.directed if len(entry.runs) == self.size]

    @property
    def directed(self) -> list[BoardColumn]:
        """Those of which higher or lower is better. The win rate is over these."""
        return [entry for entry in self.entries if entry.sign]

    def counted(self, criterion: Criterion | None) -> list[BoardColumn]:
        return self.common if criterion == "mean_score" else self.directed

    @cached_property
    def mean_score(self) -> Measure | None:
        if len({entry.sign for entry in self.common}) != 1:
            return None
        return Measure.mean_of([entry.measure for entry in self.common])

    @property
    def mixes_scales(self) -> bool:
        """BLEU out of 100 would drown an accuracy out of 1."""
        is_large = any(np.abs(entry.measure.scores).max() > 1 for entry in self.common)
        return is_large and len({entry.column.key.metric for entry in self.common}) > 1

    def table(self, score: _StratumScores) -> Array:
        """Runs × columns, after any axis of draws. Higher is better, and a gap is NaN."""
        columns = []
        for entry in self.directed:
            scores = entry.measure.over(score)
            columns.append(np.full((*scores.shape[:-1], self.size), np.nan))
            columns[-1][..., list(entry.runs)] = entry.sign * scores
        return np.stack(columns, axis=-1) if columns else np.empty((self.size, 0))

    def merit(self, criterion: Criterion, score: _StratumScores) -> Array:
        """A figure for each run, of which higher is better."""
        if criterion == "mean_win_rate":
            return mean_win_rates(self.table(score))
        if self.mean_score is None:
            return np.full(self.size, np.nan)
        return np.round(self.common[0].sign * self.mean_score.over(score), _DIGITS)


class Rank(NamedTuple):
    """1 is first. The true rank is from `best` to `worst`, with 95% confidence."""

    rank: int
    best: int
    worst: int


@dataclass(frozen=True, slots=True)
class Standing:
    label: str
    cells: Mapping[str, ScoreCell]  # by column's name; one that the run lacks is absent
    mean_score: ScoreCell | None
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
    warnings: Sequence[Notice]
    board: Scoreboard = field(repr=False)

    def score(self, standing: Standing) -> float | None:
        """The figure that `by` names."""
        if self.by == "mean_score" and standing.mean_score:
            return round(standing.mean_score.value, _DIGITS)
        return standing.mean_win_rate if self.by else None

    def interval(self, standing: Standing) -> Bounds | None:
        """Of the figure that `by` names. A win rate has none."""
        mean = standing.mean_score if self.by == "mean_score" else None
        return mean.interval if mean else None

    def rank(self, standing: Standing) -> Rank | None:
        return standing.rank_by_score if self.by == "mean_score" else standing.rank_by_win_rate


@dataclass(frozen=True, slots=True)
class SampleSize:
    """How well the ranking holds on fewer documents."""

    limit: int  # documents a task, as --limit takes it
    share: float  # of all the documents
    kept: float  # the share of resamples that keep every significant gap in its order
    rank_shift: int  # how far a run's rank moves at most, in 95% of resamples
    first_documents_agree: bool  # --limit takes the first ones, which may not be typical


@dataclass(frozen=True, slots=True)
class SampleSizeAdvice:
    budgets: Sequence[SampleSize]
    limit: int | None  # from which on every size is enough

    @property
    def notice(self) -> Notice:
        enough = next((size for size in self.budgets if size.limit == self.limit), None)
        if enough is None:
            return notice("all_documents_needed")
        return notice("smaller_limit", limit=enough.limit, share=enough.share, kept=enough.kept)


def rank_runs(runs: Sequence[SavedRun], scope: Scope) -> Ranking:
    board = Scoreboard(len(runs), list(board_columns(runs, scope)))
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
                entry.column.name: entry.measure.cell(entry.runs.index(i))
                for entry in board.entries
                if i in entry.runs
            },
            mean_score=mean.cell(i) if mean else None,
            mean_win_rate=None if np.isnan(rate := merits["mean_win_rate"][i]) else float(rate),
            rank_by_score=_rank(merits["mean_score"], ahead["mean_score"], i) if mean else None,
            rank_by_win_rate=_rank(merits["mean_win_rate"], ahead["mean_win_rate"], i),
            clearly_ahead_of=tuple(compress(labels, ahead[by][i])) if by else (),
        )
        for i, label in enumerate(labels)
    ]
    order = np.argsort(-merits[by], kind="stable") if by else range(len(labels))
    return [standings[i] for i in order]


def mean_win_rates(table: Array) -> Array:
    """HELM's: the share of the other runs that a run beats, with ties as halves, over columns."""
    table = np.round(table, _DIGITS)
    present = ~np.isnan(table)
    rivals = present.sum(axis=-2, keepdims=True) - 1
    wins = np.full(table.shape, -0.5)  # each run will tie with itself
    for run in range(table.shape[-2]):
        rival = table[..., run : run + 1, :]
        wins += (table > rival) + 0.5 * (table == rival)
    counted = present & (rivals > 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        rates = np.where(counted, wins / rivals, 0).sum(axis=-1) / counted.sum(axis=-1)
    rounded: Array = np.round(rates, _DIGITS)
    return rounded


def _ranks(merits: Array) -> Array:
    """Equals share the better rank."""
    ranks: Array = 1 + (merits[..., None, :] > merits[..., :, None]).sum(axis=-1)
    return ranks


def board_columns(runs: Sequence[SavedRun], scope: Scope) -> Iterator[BoardColumn]:
    pairings: dict[tuple[int, ...], Pairing] = {}
    for column in scope.columns:
        having = tuple(i for i, run in enumerate(runs) if column.key in run.scores(column.name))
        pairing = pairings.setdefault(having, Pairing([runs[i] for i in having], scope.cluster))
        if measure := pairing.measure(column.name, column.key):
            yield BoardColumn(column, having, measure)


def _criterion(runs: Sequence[SavedRun], board: Scoreboard) -> Criterion | None:
    suites = [suite for run in runs for suite in run.summary.get("suites", {}).values()]
    is_asked_for = len(board.entries) > 1 and any(
        suite.get("ranked_by") == "mean_win_rate" for suite in suites
    )
    has_win_rate = any(len(entry.runs) > 1 for entry in board.directed)
    if has_win_rate and (is_asked_for or board.mixes_scales or not board.mean_score):
        return "mean_win_rate"
    return "mean_score" if board.mean_score else None


def _p_values(board: Scoreboard, criterion: Criterion) -> _PValues:
    pairs, counted = list(combinations(range(board.size), 2)), board.directed
    # On one task, the win rate puts runs in the order of their scores.
    if criterion == "mean_score" or (len(counted) == 1 and board.mean_score):
        mean = board.mean_score
        return {pair: gap.p_value for pair in pairs if mean and (gap := mean.gap(*pair))}
    if any(entry.measure.is_estimate for entry in counted):  # these can't be resampled
        return {}
    together = Measure.mean_of([entry.measure for entry in counted])
    if not pairs or not together or not all(entry.measure.interval(0) for entry in counted):
        return {}
    widening = together.repetition**0.5 - 1
    draws = board.merit(criterion, lambda s: s.draws + widening * (s.draws - s.scores))
    gaps = {(a, b): draws[:, a] - draws[:, b] for a, b in pairs}
    resampled = {pair: 2 * (1 - max((g > 0).mean(), (g < 0).mean())) for pair, g in gaps.items()}
    # A handful of documents can agree by chance, however they are resampled.
    return {
        pair: min(1.0, max(p_value, least_p(_moved(counted, pair))))
        for pair, p_value in resampled.items()
    }


def _moved(entries: Sequence[BoardColumn], pair: tuple[int, int]) -> int:
    shared = (entry for entry in entries if set(pair) <= set(entry.runs))
    return sum(len(entry.measure.moves(*map(entry.runs.index, pair))) for entry in shared)


def _ahead(merits: Array, p_values: _PValues) -> Array:
    """Whether the row's run is shown to beat the column's, with all pairs corrected together."""
    ahead = np.zeros((len(merits), len(merits)), dtype=bool)
    for (a, b), p_value in zip(p_values, holm(list(p_values.values())), strict=True):
        ahead[a, b] = p_value < ALPHA and merits[a] > merits[b]
        ahead[b, a] = p_value < ALPHA and merits[b] > merits[a]
    return ahead


def _rank(merits: Array, ahead: Array, run: int) -> Rank | None:
    if np.isnan(merits[run]):
        return None
    worst = (~np.isnan(merits)).sum() - ahead[run].sum()
    return Rank(int(_ranks(merits)[run]), 1 + int(ahead[:, run].sum()), int(worst))


def _warnings(
    runs: Sequence[SavedRun], scope: Scope, board: Scoreboard, by: Criterion | None
) -> Iterator[Notice]:
    ranked = {entry.column.name for entry in board.entries}
    if unshared := [column.name for column in scope.columns if column.name not in ranked]:
        yield notice("unranked_no_shared_documents", tasks=some_of(unshared))
    if undirected := [entry.column.name for entry in board.entries if not entry.sign]:
        yield notice("unranked_no_direction", tasks=some_of(undirected))
    partial = [e.column.name for e in board.directed if len(e.runs) < board.size]
    if partial and board.mean_score and not board.mixes_scales:
        yield notice("mean_leaves_out_tasks", tasks=some_of(partial))
    if len(runs) > 1 and len({entry.sign for entry in board.common}) > 1:
        yield notice("mixed_directions")
    elif len(runs) > 1 and board.mixes_scales:
        yield notice("mixed_scales")
    table = board.table(lambda stratum: stratum.scores)
    leaders = _leaders(table) if len(runs) > 2 and by else set()
    for dropped in set(range(len(runs))) - leaders if leaders else ():
        without = np.where(np.arange(len(runs))[:, None] == dropped, np.nan, table)
        if (new := _leaders(without)) and not new & leaders:
            third, other, leader = (runs[i].label for i in (dropped, min(new), min(leaders)))
            yield notice("leader_depends_on_third_run", third=third, other=other, leader=leader)


def _leaders(table: Array) -> set[int]:
    rates = mean_win_rates(table)
    return set(np.flatnonzero((_ranks(rates) == 1) & ~np.isnan(rates)).tolist())


def advise_sample_size(runs: Sequence[SavedRun], ranking: Ranking) -> SampleSizeAdvice | None:
    """After Perlitz et al. (2023). None without a significant gap, or documents to resample."""
    board, by = ranking.board, ranking.by
    entries = board.counted(by)
    place = {run.label: i for i, run in enumerate(runs)}
    clear = [(place[s.label], place[b]) for s in ranking.standings for b in s.clearly_ahead_of]
    if not by or not clear or not all(entry.measure.is_paired for entry in entries):
        return None
    ahead, behind = np.array(clear).T
    sizes = [stratum.size for entry in entries for stratum in entry.measure.strata]
    ranks = _ranks(board.merit(by, lambda stratum: stratum.scores))

    def sample_size(limit: int) -> SampleSize:
        def first(stratum: Stratum) -> Array:
            assert stratum.rescore is not None
            return stratum.rescore(np.arange(min(limit, stratum.size))[None])

        # With replacement, as a new model's answers would be a new sample even on all documents.
        draws = board.merit(
            by, lambda stratum: stratum.resample(min(limit, stratum.size), _SAMPLE_SIZE_DRAWS)
        )
        [prefix] = board.merit(by, first)
        shifts = np.abs(_ranks(draws) - ranks)
        return SampleSize(
            limit=limit,
            share=sum(min(limit, size) for size in sizes) / sum(sizes),
            kept=float((draws[:, ahead] > draws[:, behind]).all(axis=1).mean()),
            rank_shift=int(np.quantile(shifts, 1 - ALPHA, axis=0, method="higher").max()),
            first_documents_agree=bool((prefix[ahead] > prefix[behind]).all()),
        )

    limits = (digit * 10**power for power in itertools.count(1) for digit in (1, 2, 5))
    budgets = [sample_size(limit) for limit in takewhile(lambda limit: limit < max(sizes), limits)]
    enough = list(
        takewhile(lambda b: b.kept >= 1 - ALPHA and b.first_documents_agree, budgets[::-1])
    )
    return SampleSizeAdvice(budgets, enough[-1].limit if enough else None) if budgets else None
