"""Each task's scores, and the gaps between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lm_eval.analysis.comparison import Comparison
from lm_eval.analysis.scope import Column, key_label
from lm_eval.analysis.study import Study
from lm_eval.core.format import count, figure, p_cell, percent
from lm_eval.report.charts import Bar, Bars, Model
from lm_eval.report.decision import interval_of
from lm_eval.report.units import Unit, unit_of
from lm_eval.results.table import Table
from lm_eval.task.scores import ScoreKey


@dataclass(frozen=True, slots=True)
class Gaps:
    introduction: str
    charts: Sequence[Bars]
    table: Table


def column_caption(column: Column) -> str:
    return key_label(*column.key) + (
        ", lower is better" if column.higher_is_better is False else ""
    )


def score_charts(study: Study, models: Mapping[str, Model]) -> list[Bars]:
    ranking = study.ranking
    charts, units = [], [unit_of(study.runs, c.name, c.key) for c in ranking.columns]
    share_ends: list[float | None] = []
    for column, unit in zip(ranking.columns, units, strict=True):
        by_label = {s.label: s.cells.get(column.name) for s in ranking.standings}
        cells = {model: by_label[label] for label, model in models.items()}
        bars = [
            Bar(model, cell.value, unit.score(cell.value), interval_of(cell))
            if cell
            else Bar(model, None, "no score")
            for model, cell in cells.items()
        ]
        ends = [end for bar in bars for end in (0, bar.value, *(bar.interval or ()))]
        share_ends += ends if unit.is_share else []
        size = count(max(cell.documents for cell in cells.values() if cell), "document")
        charts.append(
            Bars(column.name, f"{column_caption(column)} · {size}", unit.axis(ends), bars)
        )
    # Shares have one axis, so that equal bars are equal scores.
    return [
        replace(chart, axis=unit.axis(share_ends)) if unit.is_share else chart
        for chart, unit in zip(charts, units, strict=True)
    ]


def all_scores(study: Study, models: Mapping[str, Model]) -> Table:
    runs = sorted(study.runs, key=lambda run: list(models).index(run.label))
    rows = []
    for name in study.scope.names:
        scores = [run.scores(name) for run in runs]
        for key in dict.fromkeys(key for own in scores for key in own):
            found = (own.get(key) for own in scores)
            cells = [
                " ± ".join(filter(None, map(figure, (e.value, e.stderr)))) if e else "–"
                for e in found
            ]
            rows.append([name, key_label(*key), *cells])
    names = [f"{model.letter}: {model.short_name}" for model in models.values()]
    return Table(["Task", "Metric (± standard error)", *names], rows, names)


def gaps_of(study: Study, models: Mapping[str, Model]) -> Gaps | None:
    """Every model against the chosen one, or against the leader if none is chosen."""
    against = study.selection.choice or next(iter(models))
    found = [
        comparison if comparison.b == against else _turned(comparison)
        for comparison in study.comparisons
        if against in (comparison.a, comparison.b) and comparison.family != "detail"
    ]
    by_subject: dict[tuple[str, ScoreKey, str | None], list[Comparison]] = {}
    for gap in found:
        subject = gap.task, ScoreKey(gap.metric, gap.filter), gap.slice
        by_subject.setdefault(subject, []).append(gap)
    charts, rows = [], []
    units = {score: unit_of(study.runs, *score) for score in {s[:2] for s in by_subject}}
    # Gaps in points have one axis, so that equal lengths are equal gaps.
    in_points = [e for s, gaps in by_subject.items() if units[s[:2]].is_share for e in _ends(gaps)]
    for (task, key, part), gaps in by_subject.items():
        gaps.sort(key=lambda gap: list(models).index(gap.a))
        unit = units[task, key]
        title = task if part is None else f"{task}: {part}"
        bars = [_gap_bar(gap, unit, models[gap.a]) for gap in gaps]
        axis = unit.gap_axis(in_points if unit.is_share else _ends(gaps))
        facts = [key_label(*key), *(["in points"] if unit.is_share else [])]
        facts += ["lower is better"] if gaps[0].higher_is_better is False else []
        charts.append(Bars(title, ", ".join(facts), axis, bars))
        rows += [[title, gap.a, *_gap_cells(gap, unit)] for gap in gaps]
    numeric = ["Gap", "95% interval", "p, corrected", "Smallest detectable", "Flipped", "Documents"]
    introduction = (
        f"Each model's score minus that of {against}, with a 95% interval. The verdict also allows "
        "for the number of comparisons, so it is stricter than the interval. A gap between "
        "percentages is in points."
    )
    if len(study.ranking.columns) > 1:
        introduction += " The recommendation tests all tasks together, so its verdict can differ."
    table = Table(["Task", "Model", "Verdict", "Test", *numeric], rows, numeric)
    return Gaps(introduction, charts, table) if charts else None


def _ends(gaps: Sequence[Comparison]) -> list[float | None]:
    return [end for gap in gaps for end in (gap.low, gap.difference, gap.high)]


def _turned(gap: Comparison) -> Comparison:
    return replace(
        gap,
        a=gap.b,
        b=gap.a,
        score_a=gap.score_b,
        score_b=gap.score_a,
        difference=-gap.difference,
        low=None if gap.high is None else -gap.high,
        high=None if gap.low is None else -gap.low,
    )


def _verdict(gap: Comparison) -> tuple[str, str]:
    if gap.better:
        return ("right", "Better") if gap.better == gap.a else ("wrong", "Worse")
    return "scored", "Differs" if gap.is_significant else "Can't tell"


def _gap_bar(gap: Comparison, unit: Unit, model: Model) -> Bar:
    interval = None if gap.low is None or gap.high is None else (gap.low, gap.high)
    return Bar(model, gap.difference, unit.gap(gap.difference), interval, mark=_verdict(gap))


def _gap_cells(gap: Comparison, unit: Unit) -> Iterator[str]:
    yield from (_verdict(gap)[1], gap.method, unit.gap(gap.difference))
    yield " to ".join(unit.gap(end) for end in (gap.low, gap.high) if end is not None)
    yield p_cell(gap.p_adjusted)
    yield "" if gap.detectable_gap is None else unit.gap(gap.detectable_gap).lstrip("+")
    yield from (percent(gap.flipped), f"{gap.documents:,}")
