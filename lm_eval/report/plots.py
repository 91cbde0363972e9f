"""Plots of scores against latency and cost, against the step of training, and over time."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from lm_eval.analysis.analyse import Analysis
from lm_eval.analysis.comparison import Column, direction_of
from lm_eval.analysis.ranking import board_columns
from lm_eval.analysis.selection import pareto_front
from lm_eval.analysis.trend import Trend, TrendPoint
from lm_eval.core.format import abbreviated, count, dollars, milliseconds, some_of
from lm_eval.report.charts import (
    Axis,
    Line,
    ModelBadge,
    Plot,
    Point,
    Unit,
    amount_axis,
    caption_of,
    linear_axis,
    models_named,
    overall_unit,
    unit_of,
)
from lm_eval.stats import Bounds

_MOST_INTERVALS = 3  # between ticks, since a date is wide
_LONGEST_TICK = 12


class _Amount(NamedTuple):
    """How latency or cost is written."""

    title: str
    caption: str
    write: Callable[[float], str]
    tick: Callable[[float], str]


_LATENCY = _Amount("P95 latency", "in ms", milliseconds, abbreviated)
_COST = _Amount("Cost", "of 1,000 requests", dollars, lambda cost: f"${abbreviated(1000 * cost)}")


def trade_offs(analysis: Analysis, models: Mapping[str, ModelBadge]) -> Iterator[Plot]:
    selection, ranking, unit = analysis.selection, analysis.ranking, overall_unit(analysis)
    candidates, limits = selection.candidates, selection.limits
    if len(candidates) < 2 or analysis.trend:
        return
    times = {c.label: c.latency.p95_ms if c.latency else None for c in candidates}
    costs = {c.label: c.cost_per_request for c in candidates}
    cost = _COST._replace(caption=f"of 1,000 {candidates[0].unit}s")
    for name, amounts, limit, (title, caption, write, tick) in (
        ("latency", times, limits.max_p95_ms, _LATENCY),
        ("cost", costs, limits.max_cost, cost),
    ):
        points = []
        for standing in ranking.standings:
            label, x, y = standing.label, amounts[standing.label], ranking.score(standing)
            if x is not None and math.isfinite(x) and y is not None:
                tip = f"{label}: {unit.score(y)}, {write(x)}"
                points.append(Point(models[label], x, y, tip, ranking.interval(standing)))
        if not points:
            continue
        sign = -1 if ranking.higher_is_better else 1
        front = pareto_front({p.model.name: (p.x, sign * p.y) for p in points})
        missing = [label for label in amounts if all(p.model.name != label for p in points)]
        yield Plot(
            f"Score against {name}",
            selection.score_name,
            amount_axis(
                [*(p.x for p in points), *filter(None, [limit])], tick, f"{title} {caption}"
            ),
            _score_axis(unit, points),
            points,
            [Line(sorted((p.x, p.y) for p in points if p.model.name in front), "guide")],
            limit,
            f"Not drawn, for lack of a figure: {some_of(missing)}." if missing else "",
            is_lettered=True,
        )


def curves(analysis: Analysis) -> Iterator[Plot]:
    """Scores by step. As in the leaderboard, each is on the documents that its runs share."""
    runs, ranking, scope = analysis.runs, analysis.ranking, analysis.scope
    steps = {run.label: run.step for run in runs if run.step is not None}
    if len(set(steps.values())) < 2 or analysis.trend:
        return
    if len(ranking.columns) > 1 and ranking.by:
        overall = {s.label: (ranking.score(s), ranking.interval(s)) for s in ranking.standings}
        caption = analysis.selection.score_name
        yield _curve("Overall", caption, overall_unit(analysis), steps, overall)
    for name in (name for name in scope.names if name not in scope.members):
        main = [entry for entry in ranking.board.entries if entry.column.name == name]
        others = [
            Column(name, key, direction_of(runs, name, key.metric))
            for key in scope.keys_of_any(runs, name)
            if all(key != entry.column.key for entry in main)
        ]
        for column, having, measure in (
            *main,
            *board_columns(runs, replace(scope, columns=others)),
        ):
            cells = {runs[i].label: measure.cell(place) for place, i in enumerate(having)}
            scores = {label: (cell.value, cell.interval) for label, cell in cells.items()}
            if scores.keys() & steps.keys():
                yield _curve(
                    name, caption_of(column), unit_of(runs, name, column.key), steps, scores
                )


def _curve(
    title: str,
    caption: str,
    unit: Unit,
    steps: Mapping[str, float],
    scores: Mapping[str, tuple[float | None, Bounds | None]],
) -> Plot:
    lines = _trainings(steps)
    points = [
        Point(model, steps[label], score[0], f"{label}: {unit.score(score[0])}", score[1])
        for name, model in models_named(list(lines)).items()
        for label in sorted(lines[name], key=steps.__getitem__)
        if (score := scores.get(label)) and score[0] is not None
    ]
    x = linear_axis(steps.values(), abbreviated, "Step")
    return _line_plot(title, caption, x, _score_axis(unit, points), points, len(lines) > 1)


def _trainings(steps: Mapping[str, float]) -> dict[str, list[str]]:
    """Runs belong to one training if their names differ only in the step."""
    lines: dict[str, list[str]] = {}
    for label, step in steps.items():
        name = re.sub(rf"(?<!\d)0*{abs(step):.0f}(?!\d)", "…", label)
        lines.setdefault(name, []).append(label)
    is_one = len(lines) == len(steps) == len(set(steps.values()))
    return {"": list(steps)} if is_one else lines


def trend_charts(analysis: Analysis) -> Iterator[Plot]:
    """Each task's score, P95 latency and cost, over different samples."""
    if (trend := analysis.trend) is None:
        return
    slices = list(dict.fromkeys(point.slice for point in trend.points))
    names = ["All rows" if name is None else f"{name} " for name in slices]  # so no two are equal
    badges = dict(zip(slices, models_named(names).values(), strict=True))
    more = trend.slices_left_out

    def drawn(point: TrendPoint, y: float, text: str, interval: Bounds | None = None) -> Point:
        if point.slice is None:
            return Point(badges[None], point.position, y, f"{point.label}: {text}", interval)
        # Whiskers on every slice would hide one another.
        return Point(
            badges[point.slice], point.position, y, f"{point.label}, {point.slice}: {text}"
        )

    def plot(title: str, caption: str, y: Axis, points: Sequence[Point]) -> Plot:
        found = _line_plot(title, caption, _time_axis(trend), y, points, len(slices) > 1)
        return replace(found, note=f"Not drawn: {count(more, 'smaller slice')}." if more else "")

    for column in analysis.ranking.columns:
        unit, points = unit_of(analysis.runs, column.name, column.key), []
        for point in trend.points:
            if cell := point.scores.get(column.name):
                text = f"{unit.score(cell.value)} of {count(cell.documents, 'document')}"
                points.append(drawn(point, cell.value, text, cell.interval))
        if points:
            yield plot(column.name, caption_of(column), _score_axis(unit, points), points)
    times, costs = [p.p95_ms for p in trend.points], [p.cost_per_request for p in trend.points]
    for values, (title, caption, write, tick) in ((times, _LATENCY), (costs, _COST)):
        pairs = zip(trend.points, values, strict=True)
        if points := [
            drawn(p, y, write(y)) for p, y in pairs if y is not None and math.isfinite(y)
        ]:
            axis = amount_axis((point.y for point in points), tick, caption)
            yield plot(title, axis.title, axis, points)


def _time_axis(trend: Trend) -> Axis:
    labels = {point.position: point.label for point in trend.points}
    first, last = min(labels), max(labels)
    ticks, room = [first], (last - first) / _MOST_INTERVALS
    for position in sorted(labels):
        if position - ticks[-1] >= room and last - position >= room > 0:
            ticks.append(position)

    def label(position: float) -> str:
        name = labels.get(position, "")
        return name if len(name) <= _LONGEST_TICK else f"…{name[1 - _LONGEST_TICK :]}"

    return Axis((*ticks, max(last, first + 1e-6)), label, trend.by.capitalize())


def _line_plot(
    title: str, caption: str, x: Axis, y: Axis, points: Sequence[Point], has_key: bool
) -> Plot:
    """A line joins the points of each colour, and the first is drawn on top."""
    series = list(dict.fromkeys(point.model for point in points))
    paths = [
        Line([(p.x, p.y) for p in points if p.model == each], f"path {each.colour}")
        for each in series[::-1]
    ]
    return Plot(title, caption, x, y, points, paths, key=series if has_key else ())


def _score_axis(unit: Unit, points: Sequence[Point]) -> Axis:
    return unit.axis(end for point in points for end in (point.y, *(point.interval or ())))
