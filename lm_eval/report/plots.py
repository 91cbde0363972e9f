"""The score against latency, against cost, and against the step of training."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from lm_eval.analysis.ranking import Standing
from lm_eval.analysis.selection import pareto_front
from lm_eval.analysis.study import Study
from lm_eval.core.format import dollars, milliseconds, some_of
from lm_eval.report.charts import Model, Path, Plot, Point, models_named
from lm_eval.report.decision import interval_of, overall_interval, overall_unit
from lm_eval.report.scales import Axis, amount_axis, linear_axis
from lm_eval.report.scores import column_caption
from lm_eval.report.units import Unit, abbreviated, unit_of

Score = tuple[float, tuple[float, float] | None]


def trade_offs(study: Study, models: Mapping[str, Model]) -> Iterator[Plot]:
    candidates, limits = study.selection.candidates, study.selection.limits
    times = {c.label: c.latency.p95_ms if c.latency else None for c in candidates}
    costs = {c.label: c.cost_per_request for c in candidates}
    for name, amounts, limit, write, label, title in (
        ("latency", times, limits.max_p95_ms, milliseconds, abbreviated, "P95 latency in ms"),
        ("cost", costs, limits.max_cost, dollars, _per_thousand, "Cost of 1,000 requests"),
    ):
        if len(candidates) > 1 and (points := _points(study, models, amounts, write)):
            sign = -1 if study.ranking.higher_is_better else 1
            front = pareto_front({p.model.name: (p.x, sign * p.y) for p in points})
            drawn = {point.model.name for point in points}
            missing = [candidate.label for candidate in candidates if candidate.label not in drawn]
            yield Plot(
                f"Score against {name}",
                study.selection.score_name,
                amount_axis([*(p.x for p in points), *filter(None, [limit])], label, title),
                _score_axis(overall_unit(study), points),
                points,
                [Path(sorted((p.x, p.y) for p in points if p.model.name in front), "guide")],
                limit,
                f"Not drawn, for lack of a figure: {some_of(missing)}." if missing else "",
            )


def _per_thousand(cost: float) -> str:
    return f"${abbreviated(1000 * cost)}"


def _points(
    study: Study,
    models: Mapping[str, Model],
    amounts: Mapping[str, float | None],
    write: Callable[[float], str],
) -> list[Point]:
    ranking, unit = study.ranking, overall_unit(study)
    return [
        Point(
            models[s.label],
            x,
            y,
            f"{s.label}: {unit.score(y)}, {write(x)}",
            overall_interval(ranking, s),
        )
        for s in ranking.standings
        if (x := amounts[s.label]) is not None and math.isfinite(x)
        if (y := ranking.score(s)) is not None
    ]


def _score_axis(unit: Unit, points: Sequence[Point]) -> Axis:
    return unit.axis(end for point in points for end in (point.y, *(point.interval or ())))


def trends(study: Study) -> Iterator[Plot]:
    ranking = study.ranking
    steps = {run.label: run.step for run in study.runs if run.step is not None}
    stepped = [standing for standing in ranking.standings if standing.label in steps]
    if len(set(steps.values())) < 2:
        return
    if len(ranking.columns) > 1 and ranking.by:
        scores = {s.label: _overall(study, s) for s in stepped}
        yield _trend("Overall", study.selection.score_name, overall_unit(study), steps, scores)
    for column in ranking.columns:
        cells = {s.label: s.cells[column.name] for s in stepped if column.name in s.cells}
        if scores := {label: (cell.value, interval_of(cell)) for label, cell in cells.items()}:
            unit = unit_of(study.runs, column.name, column.key)
            yield _trend(column.name, column_caption(column), unit, steps, scores)


def _overall(study: Study, standing: Standing) -> Score | None:
    score = study.ranking.score(standing)
    return None if score is None else (score, overall_interval(study.ranking, standing))


def _trend(
    title: str,
    caption: str,
    unit: Unit,
    steps: Mapping[str, float],
    scores: Mapping[str, Score | None],
) -> Plot:
    points: list[Point] = []
    paths, lines = [], _lines(steps)
    series = list(models_named(list(lines)).values())
    for model, labels in zip(series, lines.values(), strict=True):
        own = [
            Point(model, steps[label], score[0], f"{label}: {unit.score(score[0])}", score[1])
            for label in sorted(labels, key=steps.__getitem__)
            if (score := scores.get(label))
        ]
        points += own
        paths.append(Path([(point.x, point.y) for point in own], f"path {model.colour}"))
    x, y = linear_axis(steps.values(), abbreviated, "Step"), _score_axis(unit, points)
    key = series if len(series) > 1 else []
    return Plot(title, caption, x, y, points, paths, is_lettered=False, key=key)


def _lines(steps: Mapping[str, float]) -> dict[str, list[str]]:
    """Runs belong to one training if their names differ only in the step."""
    lines: dict[str, list[str]] = {}
    for label, step in steps.items():
        name = re.sub(rf"(?<!\d)0*{abs(step):.0f}(?!\d)", "…", label)
        lines.setdefault(name, []).append(label)
    is_one = len(lines) == len(steps) == len(set(steps.values()))
    return {"": list(steps)} if is_one else lines
