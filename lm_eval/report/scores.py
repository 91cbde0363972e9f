"""A report's findings as tables: the leaderboard, the gaps, and the metrics beyond accuracy."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from lm_eval.analysis.analyse import Analysis
from lm_eval.analysis.comparison import Comparison, direction_of, key_label
from lm_eval.analysis.ranking import Ranking, Standing
from lm_eval.analysis.selection import CandidateRun, ModelChoice
from lm_eval.core.format import figure, p_cell, percent
from lm_eval.holistic import KINDS
from lm_eval.report.answers import ENDINGS
from lm_eval.report.charts import (
    Axis,
    Bar,
    Bars,
    ModelBadge,
    Unit,
    overall_unit,
    unit_of,
    unit_of_mean,
)
from lm_eval.report.decision import KeyFigure
from lm_eval.report.text import ARROWS, latency_and_cost
from lm_eval.results.read import SavedRun, finite
from lm_eval.results.schema import KindRecord, ScoreChange
from lm_eval.results.table import Table, estimate_in_words
from lm_eval.task.scores import ScoreKey

_NONE = "–"
_MOST_FIGURES_WITH_A_BAR = 6


class LeaderboardRow(NamedTuple):
    model: ModelBadge
    rank: str
    marks: Sequence[tuple[str, str]]  # a state of report.css, and its words
    bar: Bar
    figures: Sequence[KeyFigure]


class Leaderboard(NamedTuple):
    places: Sequence[LeaderboardRow]
    axis: Axis | None
    notes: Sequence[str]


class Gaps(NamedTuple):
    introduction: str
    charts: Sequence[Bars]
    table: Table


class MatrixCell(NamedTuple):
    text: str = ""
    is_best: bool = False
    reason: str = ""  # exactly when there is no text
    notes: Sequence[str] = ()  # what to know of the value


class Scenario(NamedTuple):
    name: str
    metrics: Sequence[str]  # one for each kind
    cells: Mapping[ModelBadge, Sequence[MatrixCell]]


class Matrix(NamedTuple):
    """HELM's table of scenarios against kinds of metric. Every empty cell has its reason."""

    kinds: Sequence[str]
    scenarios: Sequence[Scenario]
    footnotes: Mapping[str, int]  # the number of each reason and note


def leaderboard_of(analysis: Analysis, models: Mapping[str, ModelBadge]) -> Leaderboard:
    ranking, selection = analysis.ranking, analysis.selection
    pairs, mean_unit = analysis.ranked, unit_of_mean(analysis)
    rows = [list(_figures(ranking, mean_unit, *pair)) for pair in pairs]
    filled = {figure.name for row in rows for figure in row if figure.text}
    has_amounts = bool(filled & {"P95", "Cost per request", "Cost per episode"})
    has_trade_off = has_amounts and len(pairs) > 1 and not selection.withheld
    places = [
        LeaderboardRow(
            models[standing.label],
            str(rank.rank) if (rank := ranking.rank(standing)) else _NONE,
            list(_marks(selection, candidate, has_trade_off)),
            Bar(models[standing.label], candidate.score, "", ranking.interval(standing)),
            [f._replace(text=f.text or _NONE) for f in row if f.name in filled],
        )
        for (standing, candidate), row in zip(pairs, rows, strict=True)
    ]
    ends = [end for place in places for end in (0, place.bar.value, *(place.bar.interval or ()))]
    unit = overall_unit(analysis)
    has_room = ranking.by and len(filled) <= _MOST_FIGURES_WITH_A_BAR
    axis = unit.axis([*ends, 1] if unit.is_share else ends) if has_room else None
    return Leaderboard(places, axis, list(_legend(analysis, filled, has_trade_off)))


def _figures(
    ranking: Ranking, unit: Unit, standing: Standing, candidate: CandidateRun
) -> Iterator[KeyFigure]:
    mean, rank, scores = standing.mean_score, ranking.rank(standing), []
    if mean:
        name = "Mean score" if len(ranking.board.common) > 1 else "Score"
        scores.append(KeyFigure(name, unit.score(mean.value), unit.span(mean.interval)))
    if len(ranking.columns) > 1 or ranking.by == "mean_win_rate":
        scores.append(KeyFigure("Win rate", percent(standing.mean_win_rate)))
    yield from scores if ranking.by == "mean_score" else reversed(scores)
    if len(ranking.standings) > 1:
        ends = dict.fromkeys((rank.best, rank.worst) if rank else ())
        yield KeyFigure("Possible ranks", "–".join(map(str, ends)))
    yield from (KeyFigure(name, text) for name, text in latency_and_cost(candidate).items())


def _marks(
    selection: ModelChoice, candidate: CandidateRun, has_trade_off: bool
) -> Iterator[tuple[str, str]]:
    if candidate.label == selection.choice and len(selection.candidates) > 1:
        yield "right", "Recommended"
    elif candidate.label in selection.tied:
        yield "scored", "Statistically tied" if selection.is_tested else "Gap not tested"
    elif candidate.missed:
        yield "wrong", "Misses a limit"
    elif not candidate.meets_limits:
        yield "partial", "May miss a limit"
    if candidate.significant_gaps:
        yield "wrong", "Fairness gap"
    elif not candidate.fairness and any(other.fairness for other in selection.candidates):
        yield "partial", "Fairness not measured"
    if has_trade_off and candidate.on_pareto_front:
        yield "scored", "Pareto"
    if candidate.unscored:
        yield "unscored", f"{candidate.unscored:,} unscored"


def _legend(analysis: Analysis, columns: set[str], has_trade_off: bool) -> Iterator[str]:
    if analysis.ranking.by:
        lower = "" if analysis.ranking.higher_is_better else " (lower is better)"
        yield f"Ranked by {analysis.selection.score_name}{lower}. Ranges hold with 95% confidence."
    if "Win rate" in columns:
        yield "A win rate is the share of the other models beaten, averaged over tasks."
    if "P95" in columns:
        yield "P50, P95 and P99 are latencies, with retries."
    if "P95" in columns and analysis.selection.has_episodes:
        yield "An episode's time and cost are the model's, without its tools, its user or a judge."
    if has_trade_off:
        yield "Pareto: no other model is as good on score, P95 and cost, and better on one."


def all_scores(analysis: Analysis, models: Mapping[str, ModelBadge]) -> Table:
    runs = sorted(analysis.runs, key=lambda run: list(models).index(run.label))
    rows = [
        [name, key_label(*key), *(_as_reported(run, name, key) for run in runs)]
        for name in analysis.scope.names
        for key in dict.fromkeys(key for run in runs for key in run.scores(name))
    ]
    names = [f"{model.letter}: {model.short_name}" for model in models.values()]
    return Table(["Task", "Metric (± standard error)", *names], rows, names)


def _as_reported(run: SavedRun, name: str, key: ScoreKey) -> str:
    if not (score := run.scores(name).get(key)):
        return "–"
    if estimate := run.estimates(name).get(",".join(key)):
        return f"{figure(score.value)} ({estimate_in_words(estimate)})"
    return " ± ".join(filter(None, map(figure, (score.value, score.stderr))))


def gaps_of(analysis: Analysis, models: Mapping[str, ModelBadge]) -> Gaps | None:
    """Every model against the chosen one, else the earliest sample, else the leader."""
    against = analysis.selection.choice or next(iter(models))
    if analysis.trend:
        against = analysis.baseline.label if analysis.baseline else analysis.trend.points[0].label
    found = [
        comparison if comparison.b == against else comparison.turned()
        for comparison in analysis.comparisons
        if against in (comparison.a, comparison.b) and comparison.family != "detail"
    ]
    by_subject: dict[tuple[str, ScoreKey, str | None], list[Comparison]] = {}
    for gap in found:
        by_subject.setdefault((gap.task, gap.key, gap.slice), []).append(gap)
    charts, rows = [], []
    units = {score: unit_of(analysis.runs, *score) for score in {s[:2] for s in by_subject}}
    # Gaps in points have one axis, so that equal lengths are equal gaps.
    in_points = [e for s, gaps in by_subject.items() if units[s[:2]].is_share for e in _ends(gaps)]
    for (task, key, part), gaps in by_subject.items():
        gaps.sort(key=lambda gap: list(models).index(gap.a))
        unit = units[task, key]
        title = task if part is None else f"{task}: {part}"
        bars = [
            Bar(models[g.a], g.difference, unit.gap(g.difference), g.interval, mark=_verdict(g))
            for g in gaps
        ]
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
    if len(analysis.ranking.columns) > 1:
        introduction += " The recommendation tests all tasks together, so its verdict can differ."
    table = Table(["Task", "Model", "Verdict", "Test", *numeric], rows, numeric)
    return Gaps(introduction, charts, table) if charts else None


def _ends(gaps: Sequence[Comparison]) -> list[float | None]:
    return [end for gap in gaps for end in (gap.low, gap.difference, gap.high)]


def _verdict(gap: Comparison) -> tuple[str, str]:
    if gap.better:
        return ("right", "Better") if gap.better == gap.a else ("wrong", "Worse")
    return "scored", "Differs" if gap.is_significant else "Can't tell"


def _gap_cells(gap: Comparison, unit: Unit) -> Iterator[str]:
    yield from (_verdict(gap)[1], gap.method, unit.gap(gap.difference))
    yield " to ".join(map(unit.gap, gap.interval or ()))
    yield p_cell(gap.p_adjusted)
    yield "" if gap.detectable_gap is None else unit.gap(gap.detectable_gap).lstrip("+")
    yield from (percent(gap.flipped), f"{gap.documents:,}")


def perturbation_table(
    runs: Mapping[ModelBadge, SavedRun], keys: Mapping[str, ScoreKey | None]
) -> Table:
    numeric = ["Documents", "Clean", "Perturbed", "Gap", "95% interval", "Answers flipped"]
    rows = []
    for (task, key), (model, run) in product(keys.items(), runs.items()):
        for name, found in run.holistic(task).get("perturbations", {}).items():
            if key and (change := found["scores"].get(",".join(key))):
                flips = found.get("flips", {}).get(key.filter, {})
                flipped = percent(finite(flips.get("share"))) or _NONE
                cells = _change_cells(unit_of(runs.values(), task, key), change)
                rows.append([task, model.name, name, *cells, flipped])
    return Table(["Task", "Model", "Perturbation", *numeric], rows, numeric)


def _change_cells(unit: Unit, change: ScoreChange) -> list[str]:
    scores = map(unit.score, (change["clean"], change["perturbed"]))
    interval = " to ".join(map(unit.gap, change["interval"] or ())) or _NONE
    return [f"{change['documents']:,}", *scores, unit.gap(change["difference"]), interval]


def endings_table(runs: Mapping[ModelBadge, SavedRun], tasks: Sequence[str]) -> Table:
    rows = []
    for task in tasks:
        for model, run in runs.items():
            record = run.summary.get("episodes", {}).get(task)
            if record and (total := sum((endings := record["endings"]).values())):
                counts = record.get("steps", 0), record.get("calls", 0)
                means = (f"{n / total:,.1f}" for n in counts)
                ended = (f"{ENDINGS.get(name, name)} ({n:,})" for name, n in endings.items())
                rows.append([task, model.name, f"{total:,}", *means, ", ".join(ended)])
    numbers = ["Episodes", "Mean steps", "Mean calls"]
    return Table(["Task", "Model", *numbers, "Ended by"], rows, numbers)


def matrix_of(
    runs: Mapping[ModelBadge, SavedRun], headlines: Mapping[str, ScoreKey | None]
) -> Matrix | None:
    if not any(run.summary.get("holistic") or run.summary.get("suites") for run in runs.values()):
        return None
    scenarios = []
    for name, headline in headlines.items():
        found = (_matrix_column(runs, name, headline, kind) for kind in KINDS)
        metrics, columns = zip(*found, strict=True)
        by_model = dict(zip(runs, zip(*columns, strict=True), strict=True))
        scenarios.append(Scenario(name, metrics, by_model))
    cells = [cell for scenario in scenarios for row in scenario.cells.values() for cell in row]
    reasons = (cell.reason for cell in cells if cell.reason)
    remarks = dict.fromkeys([*reasons, *(note for cell in cells for note in cell.notes)])
    footnotes = {remark: number for number, remark in enumerate(remarks, 1)}
    return Matrix([kind.capitalize() for kind in KINDS], scenarios, footnotes)


def _matrix_column(
    runs: Mapping[ModelBadge, SavedRun], name: str, headline: ScoreKey | None, kind: str
) -> tuple[str, list[MatrixCell]]:
    """One metric for all models, or their cells could not be compared."""
    key = headline if kind == "accuracy" else _matrix_key(list(runs.values()), name, headline, kind)
    if key is None:
        return "", [MatrixCell(reason=_why_empty(run, name, kind, None)) for run in runs.values()]
    found = [run.scores(name).get(key) for run in runs.values()]
    values = [score.value for score in found if score]
    direction = direction_of(list(runs.values()), name, key.metric)
    is_ranked = direction is not None and len(set(values)) > 1
    best = (max if direction else min)(values) if is_ranked else None
    unit = unit_of(runs.values(), name, key)
    return key.metric + ARROWS[direction], [
        MatrixCell(unit.score(score.value), score.value == best, notes=_cell_notes(run, name, kind))
        if score
        else MatrixCell(reason=_why_empty(run, name, kind, key))
        for run, score in zip(runs.values(), found, strict=True)
    ]


def _matrix_key(
    runs: Sequence[SavedRun], name: str, headline: ScoreKey | None, kind: str
) -> ScoreKey | None:
    held = Counter[ScoreKey]()
    for run in runs:
        scores = {",".join(key): key for key in run.scores(name)}
        records = _kind_records(run, name, kind)
        cells = dict.fromkeys(cell for record in records for cell in record.get("metrics", ()))
        held.update(scores[cell] for cell in cells if cell in scores)
    if headline and (own := headline._replace(metric=f"{headline.metric}_{kind}")) in held:
        return own
    return max(held, key=held.__getitem__, default=None)


def _cell_notes(run: SavedRun, name: str, kind: str) -> list[str]:
    records, label = _kind_records(run, name, kind), kind.capitalize()
    notes = Counter(_first_sentence(note) for each in records for note in each.get("notes", ()))
    return [
        f"{label}{'' if times >= len(records) else ', in some of its tasks'}: {note}."
        for note, times in notes.items()
    ]


def _kind_records(run: SavedRun, name: str, kind: str) -> list[KindRecord]:
    return [run.holistic(task).get("kinds", {}).get(kind, {}) for task in run.leaves(name)]


def _why_empty(run: SavedRun, name: str, kind: str, key: ScoreKey | None) -> str:
    tasks = run.leaves(name)
    if not set(tasks) <= set(run.tasks):
        return "The run does not include this scenario."
    if not run.scores(name):
        return "No document of this scenario was scored."
    if kind != "accuracy":
        if not any(run.holistic(task) for task in tasks):
            return "The run was made without --holistic."
        stated = [_stated_reason(run, record) for record in _kind_records(run, name, kind)]
        if reasons := "; ".join(dict.fromkeys(filter(None, stated))):
            which = "Not measured" if all(stated) else "Not measured in some of its tasks"
            return f"{which}: {reasons}."
    if key is None:
        return "Its tasks have no such metric in common."
    return f"The run has no value of {key.metric} here."


def _stated_reason(run: SavedRun, record: KindRecord) -> str:
    reason = record.get("reason", "")
    # A service's error may quote a document, whose text may not be shown.
    if reason and any(reason in failure["error"] for failure in run.summary.get("failures", ())):
        return "the requests for it failed"
    return _first_sentence(reason)


def _first_sentence(remark: str) -> str:
    """What follows it is advice for whoever makes the run, with the paths of their machine."""
    return remark.partition(". ")[0]
