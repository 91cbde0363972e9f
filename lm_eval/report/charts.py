"""What the page draws: axes, rows of bars and plots of points, and the units of their scores.

Positions are percentages, so that a chart stretches and its text doesn't.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from string import ascii_uppercase
from typing import Any

from lm_eval.analysis import blame_file
from lm_eval.analysis.analyse import Analysis
from lm_eval.analysis.comparison import Column, key_label
from lm_eval.analysis.pairing import is_share
from lm_eval.core.format import abbreviated, count, significant
from lm_eval.results.read import SavedRun
from lm_eval.stats import Bounds
from lm_eval.task.scores import ScoreKey

_COLOURS = 8  # as in report.css
_STEPS = (1, 2, 5, 10)
_INTERVALS = 5
_LOG_RATIO = 30  # values further apart than this would crowd into a corner of a linear axis
_FEWEST_TO_JOIN = 5  # a line through smaller bins would draw only noise


@dataclass(frozen=True, slots=True)
class ModelBadge:
    """A run as the whole report names it. The letter tells it apart without colour."""

    name: str
    letter: str
    colour: str
    short_name: str  # for a chart, where space is short


def models_named(names: Sequence[str]) -> dict[str, ModelBadge]:
    """A short name drops the owner or folder, if it is the same for all."""
    shared = commonprefix(list(names)).rfind("/") + 1  # noqa: RUF071
    return {
        name: ModelBadge(name, _letter(i), f"c{i % _COLOURS}", name[shared:] or name)
        for i, name in enumerate(names)
    }


def _letter(position: int) -> str:
    lap, letter = divmod(position, len(ascii_uppercase))
    return f"{ascii_uppercase[letter]}{lap or ''}"


@dataclass(frozen=True, slots=True)
class Axis:
    ticks: tuple[float, ...]
    label: Callable[[float], str]
    title: str = ""
    is_log: bool = False

    def at(self, value: float) -> float:
        """From 0 at the first tick to 100 at the last. What lies beyond is drawn at the edge."""
        low, high = self.ticks[0], self.ticks[-1]
        value = min(max(value, low), high)
        if self.is_log:
            value, low, high = math.log(value), math.log(low), math.log(high)
        return round(100 * (value - low) / (high - low), 2)


def linear_axis(
    values: Iterable[float | None], label: Callable[[float], str], title: str = ""
) -> Axis:
    known = [value for value in values if value is not None and math.isfinite(value)] or [0]
    low, high = min(known), max(known)
    if math.isclose(low, high, abs_tol=1e-12):
        low, high = sorted((0, high)) if abs(high) > 1e-12 else (0, 1)
    rough = high / _INTERVALS - low / _INTERVALS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(n * power for n in _STEPS if n * power >= rough * (1 - 1e-9))
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return Axis(tuple(float(f"{n * step:.14g}") for n in range(first, last + 1)), label, title)


def amount_axis(values: Iterable[float], label: Callable[[float], str], title: str) -> Axis:
    """For times and prices: from zero, or by powers of ten where they are far apart."""
    known = list(values)
    if min(known) <= 0 or max(known) / min(known) < _LOG_RATIO:
        return linear_axis([0, *known], label, title)
    powers = range(math.floor(math.log10(min(known))), math.ceil(math.log10(max(known))) + 1)
    return Axis(tuple(10.0**n for n in powers), label, f"{title}, log scale", is_log=True)


@dataclass(frozen=True, slots=True)
class Unit:
    """How a score is written: a share as a percentage, and anything else as a number."""

    is_share: bool

    def score(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else significant(value, 4)

    def gap(self, value: float) -> str:
        size = f"{abs(value) * 100:.1f}" if self.is_share else significant(abs(value), 3)
        return f"{'−' if value < 0 else '+' if value else ''}{size}"

    def span(self, interval: Bounds | None) -> str:
        return " to ".join(map(self.score, interval or ()))

    def axis(self, values: Iterable[float | None]) -> Axis:
        if self.is_share:
            return linear_axis(values, lambda value: f"{abbreviated(value * 100)}%")
        return linear_axis(values, abbreviated)

    def gap_axis(self, values: Iterable[float | None]) -> Axis:
        scale = 100 if self.is_share else 1
        return linear_axis([0, *values], lambda value: _signed_tick(value * scale))


SHARE = Unit(is_share=True)


def _signed_tick(value: float) -> str:
    return f"{value:+g}".replace("-", "−", 1) if value else "0"


def unit_of(runs: Iterable[SavedRun], name: str, key: ScoreKey) -> Unit:
    return Unit(all(is_share(run, task, key) for run in runs for task in _having(run, name, key)))


def _having(run: SavedRun, name: str, key: ScoreKey) -> list[str]:
    """The tasks behind a score, or the group itself if the score is only the group's."""
    tasks = [task for task in run.leaves(name) if key in run.scores(task)]
    return tasks or ([name] if key in run.scores(name) else [])


def overall_unit(analysis: Analysis) -> Unit:
    return unit_of_mean(analysis) if analysis.ranking.by == "mean_score" else SHARE


def unit_of_mean(analysis: Analysis) -> Unit:
    columns = (entry.column for entry in analysis.ranking.board.common)
    return Unit(all(unit_of(analysis.runs, column.name, column.key).is_share for column in columns))


def caption_of(column: Column) -> str:
    direction = ", lower is better" if column.higher_is_better is False else ""
    return key_label(*column.key) + direction


@dataclass(frozen=True, slots=True)
class Bar:
    model: ModelBadge
    value: float | None  # with none, `text` says why
    text: str
    interval: Bounds | None = None
    label: str = ""  # in place of the model's name
    mark: tuple[str, str] | None = None  # a state of report.css, and its word


@dataclass(frozen=True, slots=True)
class Bars:
    title: str
    caption: str
    axis: Axis
    bars: Sequence[Bar]


@dataclass(frozen=True, slots=True)
class Point:
    model: ModelBadge
    x: float
    y: float
    tip: str
    interval: Bounds | None = None  # of y


@dataclass(frozen=True, slots=True)
class Line:
    corners: Sequence[tuple[float, float]]
    style: str  # its classes in charts.css


@dataclass(frozen=True, slots=True)
class Plot:
    title: str
    caption: str
    x: Axis
    y: Axis
    points: Sequence[Point]
    paths: Sequence[Line] = ()
    limit: float | None = None  # on x
    note: str = ""
    is_lettered: bool = False
    key: Sequence[ModelBadge] = ()  # where its colours are not those of the report's models


def score_charts(analysis: Analysis, models: Mapping[str, ModelBadge]) -> list[Bars]:
    ranking = analysis.ranking
    charts, units = [], [unit_of(analysis.runs, c.name, c.key) for c in ranking.columns]
    share_ends: list[float | None] = []
    for column, unit in zip(ranking.columns, units, strict=True):
        by_label = {s.label: s.cells.get(column.name) for s in ranking.standings}
        cells = {model: by_label[label] for label, model in models.items()}
        bars = [
            Bar(model, cell.value, unit.score(cell.value), cell.interval)
            if cell
            else Bar(model, None, "no score")
            for model, cell in cells.items()
        ]
        ends = [end for bar in bars for end in (0, bar.value, *(bar.interval or ()))]
        share_ends += ends if unit.is_share else []
        sizes = [cell.documents for cell in cells.values() if cell]
        size = f"{min(sizes):,} to " * (min(sizes) < max(sizes)) + count(max(sizes), "document")
        charts.append(Bars(column.name, f"{caption_of(column)} · {size}", unit.axis(ends), bars))
    # Shares have one axis, so that equal bars are equal scores.
    return [
        replace(chart, axis=unit.axis(share_ends)) if unit.is_share else chart
        for chart, unit in zip(charts, units, strict=True)
    ]


def perturbed_charts(
    runs: Mapping[ModelBadge, SavedRun], headlines: Mapping[str, ScoreKey | None]
) -> Iterator[Bars]:
    for name, key in headlines.items():
        if key is None:
            continue
        found = [
            (model, label, value)
            for model, run in runs.items()
            for label, value in _clean_and_worst(run, name, key).items()
        ]
        if values := [value for _, _, value in found]:
            unit = unit_of(runs.values(), name, key)
            texts = ["no document was changed" if v is None else unit.score(v) for v in values]
            rows = zip(found, texts, strict=True)
            bars = [Bar(model, value, text, label=label) for (model, label, value), text in rows]
            yield Bars(name, key.metric, unit.axis([0, *values]), bars)


def _clean_and_worst(run: SavedRun, name: str, key: ScoreKey) -> dict[str, float | None]:
    """A worst case over no copies only repeats the clean score, so it is None."""
    scores = run.scores(name)
    records = (run.holistic(task).get("perturbations", {}) for task in run.leaves(name))
    applied = [each["kind"] for by_name in records for each in by_name.values()]
    worst = {
        kind.capitalize(): score.value if kind in applied else None
        for kind in ("robustness", "fairness")
        if (score := scores.get(key._replace(metric=f"{key.metric}_{kind}")))
    }
    return {"Clean": scores[key].value, **worst} if worst and key in scores else {}


def reliability_diagrams(
    runs: Mapping[ModelBadge, SavedRun], tasks: Sequence[str]
) -> Iterator[Plot]:
    shares = SHARE.axis([0, 1])
    for task in tasks:
        points: list[Point] = []
        paths, errors = [Line([(0, 0), (1, 1)], "guide")], []
        for model, run in runs.items():
            with blame_file(run.path):
                calibration = run.holistic(task).get("calibration")
                bins = calibration["bins"] if calibration else []
                own = [_bin(model, found) for found in bins]
                is_joined = all(found["count"] >= _FEWEST_TO_JOIN for found in bins)
            points += own
            if is_joined:
                paths.append(Line([(point.x, point.y) for point in own], f"path {model.colour}"))
            eces = [score.value for key, score in run.scores(task).items() if key.metric == "ece"]
            errors += [f"{model.letter} {SHARE.score(ece)}" for ece in eces[:1]]
        if points:
            x, note = replace(shares, title="Confidence"), f"ECE: {', '.join(errors) or 'none'}"
            yield Plot(task, "share correct", x, shares, points, paths, note=note)


def _bin(model: ModelBadge, found: Mapping[str, Any]) -> Point:
    confidence, accuracy = found["confidence"], found["accuracy"]
    if not math.isfinite(confidence + accuracy):
        raise ValueError("a bin of its calibration is not a finite number")
    size = count(int(found["count"]), "answer")
    tip = f"{model.name}: {accuracy:.0%} correct of {size} with {confidence:.0%} confidence"
    return Point(model, confidence, accuracy, tip)
