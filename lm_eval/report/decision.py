"""The top of a report: the recommendation, and the leaderboard behind it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lm_eval.analysis.ranking import Cell, Ranking, Standing
from lm_eval.analysis.selection import Candidate, Selection
from lm_eval.analysis.study import Study
from lm_eval.core.format import count, dollars, milliseconds, percent
from lm_eval.report.charts import Bar, Model
from lm_eval.report.scales import Axis
from lm_eval.report.units import SHARE, Unit, unit_of

_NONE = "–"
_MOST_FIGURES_WITH_A_BAR = 6


class Figure(NamedTuple):
    name: str
    text: str
    note: str = ""


@dataclass(frozen=True, slots=True)
class Decision:
    headline: str
    reasons: Sequence[str]
    figures: Sequence[Figure]  # of the chosen model


@dataclass(frozen=True, slots=True)
class Place:
    model: Model
    rank: str
    marks: Sequence[tuple[str, str]]  # a state of report.css, and its words
    bar: Bar
    figures: Sequence[Figure]


@dataclass(frozen=True, slots=True)
class Leaderboard:
    places: Sequence[Place]
    axis: Axis | None
    notes: Sequence[str]


def interval_of(cell: Cell | None) -> tuple[float, float] | None:
    return (
        (cell.low, cell.high) if cell and cell.low is not None and cell.high is not None else None
    )


def overall_unit(study: Study) -> Unit:
    return _unit_of_mean(study) if study.ranking.by == "mean_score" else SHARE


def _unit_of_mean(study: Study) -> Unit:
    columns = (entry.column for entry in study.ranking.board.common)
    return Unit(all(unit_of(study.runs, column.name, column.key).is_share for column in columns))


def overall_interval(ranking: Ranking, standing: Standing) -> tuple[float, float] | None:
    return interval_of(standing.mean_score) if ranking.by == "mean_score" else None


def decide(study: Study, models: Mapping[str, Model]) -> Decision:
    selection, unit = study.selection, overall_unit(study)
    first, *rest = selection.explain(unit.score)
    if selection.choice is None:
        return Decision(first.removesuffix("."), rest, [])
    figures = list(_key_figures(study, *_entrants(study)[selection.choice]))
    first = first.replace(f"Choose {selection.choice}: it ", "It ", 1)
    return Decision(_headline(selection, unit, models), [first, *rest], figures)


def _entrants(study: Study) -> dict[str, tuple[Standing, Candidate]]:
    """In the selection's order, which also breaks ties."""
    standings = {standing.label: standing for standing in study.ranking.standings}
    return {c.label: (standings[c.label], c) for c in study.selection.candidates}


def _headline(selection: Selection, unit: Unit, models: Mapping[str, Model]) -> str:
    choice, *tied = (
        models[label].short_name for label in (selection.choice, *selection.tied) if label
    )
    only = selection.candidates[0]
    if len(selection.candidates) == 1 and only.score is not None:
        within = ", within the limits" if only.checks else ""
        return f"{choice} scores {unit.score(only.score)}{within}"
    if not tied:
        return f"Choose {choice}"
    rivals = tied[0] if len(tied) == 1 else count(len(tied), "other model")
    tie = "is statistically tied with" if selection.is_tested else "can't be tested against"
    return f"{choice} is the pick, but {tie} {rivals}"


def _key_figures(study: Study, standing: Standing, candidate: Candidate) -> Iterator[Figure]:
    unit, name = overall_unit(study), study.selection.score_name
    if candidate.score is not None:
        span = unit.span(overall_interval(study.ranking, standing))
        name = name.replace("mean", "Mean", 1) if name.startswith("mean ") else name
        yield Figure(name, unit.score(candidate.score), span and f"95% interval: {span}")
    if latency := candidate.latency:
        median = f"median {milliseconds(latency.p50_ms)}"
        yield Figure("P95 latency", milliseconds(latency.p95_ms), median)
    if candidate.cost_per_request is not None:
        correct = dollars(candidate.cost_per_correct)
        note = correct and f"{correct} per correct answer"
        yield Figure("Cost per request", dollars(candidate.cost_per_request), note)
    adds_something = len(study.ranking.columns) > 1 and study.ranking.by != "mean_win_rate"
    if adds_something and not candidate.latency and standing.mean_win_rate is not None:
        yield Figure("Mean win rate", percent(standing.mean_win_rate), "of rivals beaten, per task")
    if documents := sum(cell.documents for cell in standing.cells.values()):
        yield Figure("Documents", f"{documents:,}", f"in {count(len(standing.cells), 'task')}")


def leaderboard_of(study: Study, models: Mapping[str, Model]) -> Leaderboard:
    ranking, selection = study.ranking, study.selection
    pairs = list(_entrants(study).values())
    unit_of_mean = _unit_of_mean(study)
    rows = [list(_figures(ranking, unit_of_mean, *pair)) for pair in pairs]
    filled = {figure.name for row in rows for figure in row if figure.text}
    has_trade_off = len(pairs) > 1 and bool(filled & {"P95", "Cost per request"})
    places = [
        Place(
            models[standing.label],
            str(rank.rank) if (rank := ranking.rank(standing)) else _NONE,
            list(_marks(selection, candidate, has_trade_off)),
            Bar(models[standing.label], candidate.score, "", overall_interval(ranking, standing)),
            [f._replace(text=f.text or _NONE) for f in row if f.name in filled],
        )
        for (standing, candidate), row in zip(pairs, rows, strict=True)
    ]
    ends = [end for place in places for end in (0, place.bar.value, *(place.bar.interval or ()))]
    unit = overall_unit(study)
    has_room = ranking.by and len(filled) <= _MOST_FIGURES_WITH_A_BAR
    axis = unit.axis([*ends, 1] if unit.is_share else ends) if has_room else None
    return Leaderboard(places, axis, list(_notes(study, filled, has_trade_off)))


def _figures(
    ranking: Ranking, unit: Unit, standing: Standing, candidate: Candidate
) -> Iterator[Figure]:
    mean, rank, latency = standing.mean_score, ranking.rank(standing), candidate.latency
    scores = []
    if mean:
        name = "Mean score" if len(ranking.board.common) > 1 else "Score"
        scores.append(Figure(name, unit.score(mean.value), unit.span(interval_of(mean))))
    if len(ranking.columns) > 1 or ranking.by == "mean_win_rate":
        scores.append(Figure("Win rate", percent(standing.mean_win_rate)))
    yield from scores if ranking.by == "mean_score" else reversed(scores)
    if len(ranking.standings) > 1:
        ends = dict.fromkeys((rank.best, rank.worst) if rank else ())
        yield Figure("Possible ranks", "–".join(map(str, ends)))
    for i, name in enumerate(("P50", "P95", "P99")):
        yield Figure(name, milliseconds(latency[i] if latency else None))
    yield Figure("Cost per request", dollars(candidate.cost_per_request))
    yield Figure("Cost per correct answer", dollars(candidate.cost_per_correct))


def _marks(
    selection: Selection, candidate: Candidate, has_trade_off: bool
) -> Iterator[tuple[str, str]]:
    if candidate.label == selection.choice and len(selection.candidates) > 1:
        yield "right", "Recommended"
    elif candidate.label in selection.tied:
        yield "scored", "Statistically tied" if selection.is_tested else "Gap not tested"
    elif any(check.state == "missed" for check in candidate.checks):
        yield "wrong", "Misses a limit"
    elif not candidate.meets_limits:
        yield "partial", "May miss a limit"
    if has_trade_off and candidate.on_pareto_front:
        yield "scored", "Pareto"
    if candidate.unscored:
        yield "unscored", f"{candidate.unscored:,} unscored"


def _notes(study: Study, columns: set[str], has_trade_off: bool) -> Iterator[str]:
    if study.ranking.by:
        lower = "" if study.ranking.higher_is_better else " (lower is better)"
        yield f"Ranked by {study.selection.score_name}{lower}. Ranges hold with 95% confidence."
    if "Win rate" in columns:
        yield "A win rate is the share of the other models beaten, averaged over tasks."
    if "P95" in columns:
        yield "P50, P95 and P99 are latencies, with retries."
    if has_trade_off:
        yield "Pareto: no other model is as good on score, P95 and cost, and better on one."
