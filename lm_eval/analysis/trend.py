"""Scores, latency and cost over time: from run to run, or by the dates of one run's rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from statistics import median_low
from typing import Any, Literal, NamedTuple, cast

from lm_eval.analysis import Document, OwnSample, documents_of
from lm_eval.analysis.comparison import Scope, tasks_of
from lm_eval.analysis.limits import cost_per_request, latency_of
from lm_eval.analysis.measure import ScoreCell
from lm_eval.analysis.pairing import ColumnReader, Pairing, Slice
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count
from lm_eval.core.notices import notice
from lm_eval.data.logs import LOGGED_KEY, read_logged
from lm_eval.results.read import SavedRun
from lm_eval.results.schema import Results

Period = Literal["day", "week", "month"]

_STARTS: Mapping[Period, Callable[[date], date]] = {
    "day": lambda day: day,
    "week": lambda day: day - timedelta(day.weekday()),
    "month": lambda day: day.replace(day=1),
}
_NAMES = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
_MOST_PERIODS = 400
_MOST_SLICES = 7  # with the whole, as many as a chart has colours
# They are of the whole run, and a part has none.
_WHOLE_RUN_KEYS = ("groups", "group_subtasks", "suites", "holistic", "n-samples")


class PlacedRun(NamedTuple):
    position: float  # a day's ordinal, a step, or a run's number
    run: SavedRun


class TrendPoint(NamedTuple):
    label: str
    position: float
    slice: str | None  # the value of --by's column
    scores: Mapping[str, ScoreCell]  # by task
    p95_ms: float | None
    cost_per_request: float | None


@dataclass(frozen=True, slots=True)
class Trend:
    by: Period | Literal["run"]
    points: Sequence[TrendPoint]  # oldest first: those of all rows, and then each slice's
    slices_left_out: int


class DatedRun:
    """A run whose documents are sorted into days, weeks or months, in UTC."""

    def __init__(self, run: SavedRun, period: Period, column: str | None) -> None:
        self._run, self._period = run, period
        days = {id(d): day for d, day in _days(run, column)}
        self._starts = {key: _STARTS[period](day) for key, day in days.items() if day}
        if not self._starts:
            where = f"in the column {column!r}" if column else "that its file was read with"
            raise UsageError(
                f"--period: no row of {run.label} has a date {where}. Give --date COLUMN, whose "
                "values are like 2026-03-02 or 2026-03-02T09:30:00Z, or are Unix times."
            )
        self._ordered = sorted(set(self._starts.values()))
        if len(self._ordered) > _MOST_PERIODS:
            raise UsageError(
                f"--period: {run.label} spans {count(len(self._ordered), period)}, and the limit "
                f"is {_MOST_PERIODS}. Choose a longer period."
            )
        undated = len(days) - len(self._starts)
        rows = count(undated, "row")
        self.warnings = [notice("rows_lack_date", run=run.label, rows=rows)] if undated else []

    def periods(self) -> list[PlacedRun]:
        parts = _parts(self._run, lambda document: self._starts.get(id(document)))
        return [
            PlacedRun(start.toordinal(), _part_of(self._run, parts[start], self._name(start)))
            for start in self._ordered
        ]

    def before_latest(self) -> SavedRun:
        *earlier, latest = self._ordered
        if not earlier:
            raise UsageError(
                f"--period: all rows of {self._run.label} are of {self._name(latest)}, so there "
                f"is no earlier {self._period}. Choose a shorter period, or name a --baseline."
            )
        parts = _parts(self._run, lambda document: self._starts.get(id(document), latest) < latest)
        name = " to ".join(dict.fromkeys(map(self._name, (earlier[0], earlier[-1]))))
        return _part_of(self._run, parts[True], name)

    def _name(self, start: date) -> str:
        return start.strftime(_NAMES[self._period])


def in_order(runs: Sequence[SavedRun]) -> list[PlacedRun]:
    """By their steps, else by the dates of their rows, else as they were named."""
    steps = [run.step for run in runs if run.step is not None]
    if len(set(steps)) == len(runs):
        return sorted(map(PlacedRun, steps, runs), key=lambda place: place.position)
    days = {run: [day for _, day in _days(run, None) if day] for run in runs}
    if all(days.values()):
        runs = sorted(runs, key=lambda run: median_low(days[run]))
    return [PlacedRun(number, run) for number, run in enumerate(runs)]


def trend_of(places: Sequence[PlacedRun], by: Period | Literal["run"], scope: Scope) -> Trend:
    points, read = [_point(place, None, scope) for place in places], scope.by
    parts = [_parts(run, lambda d: read((d,))) if read else {} for _, run in places]
    sizes = Counter[str]()
    for own in parts:
        sizes.update({name: sum(map(len, part.values())) for name, part in own.items() if name})
    for name in sorted(name for name, _ in sizes.most_common(_MOST_SLICES)):
        for (position, run), own in zip(places, parts, strict=True):
            if name in own:
                place = PlacedRun(position, _part_of(run, own[name], run.label))
                points.append(_point(place, name, scope))
    return Trend(by, points, max(0, len(sizes) - _MOST_SLICES))


def _point(place: PlacedRun, part: str | None, scope: Scope) -> TrendPoint:
    run, own = place.run, Pairing([place.run], scope.cluster)
    scores = {name: m.cell(0) for name, key, _ in scope.columns if (m := own.measure(name, key))}
    tasks = tasks_of(run, scope.columns)
    latency, cost = latency_of(run, tasks), cost_per_request(run, tasks)
    p95 = latency.p95_ms if latency else None
    return TrendPoint(run.label, place.position, part, scores, p95, cost)


def _days(run: SavedRun, column: str | None) -> Iterator[tuple[Document, date | None]]:
    read = ColumnReader(column or f"{LOGGED_KEY}.date")
    for document in (d for task in run.tasks for d in documents_of(run, task)):
        moment = read_logged({"date": read((document,))})[0].get("date")
        yield document, date.fromisoformat(moment[:10]) if moment else None


def _parts(run: SavedRun, key: Callable[[Document], Any]) -> dict[Any, dict[str, list[Document]]]:
    parts: dict[Any, dict[str, list[Document]]] = {}
    for task in run.tasks:
        for document in documents_of(run, task):
            parts.setdefault(key(document), {}).setdefault(task, []).append(document)
    return parts


def _part_of(run: SavedRun, part: Mapping[str, list[Document]], label: str) -> OwnSample:
    """These documents as a run of their own. A score that samples can't give is left out."""
    whole, results, usage = Pairing([run]), {}, {}
    for task, documents in part.items():
        rows: Slice = {task: [(document,) for document in documents]}
        measures = {key: whole.measure(task, key, rows) for key in run.scores(task)}
        unscored = sum(bool(document.error) for document in documents)
        results[task] = {",".join(k): float(m.scores[0]) for k, m in measures.items() if m}
        results[task] |= {"sample_len": len(documents) - unscored, "unscored": unscored}
        costs = [cost for document in documents for cost in document.costs]
        total = None if None in costs else sum(filter(None, costs))
        usage[task] = {"requests": len(costs), "cost_usd": total}
    kept = {key: value for key, value in run.summary.items() if key not in _WHOLE_RUN_KEYS}
    summary = cast(Results, {**kept, "results": results, "usage": {"tasks": usage}})
    samples = {task: run.samples[task] for task in part}
    return OwnSample(summary, samples, run.path, run.record, label, part)
