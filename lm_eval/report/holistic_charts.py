"""Reliability diagrams, and clean against perturbed scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lm_eval.analysis.runs import Run
from lm_eval.core.format import count
from lm_eval.report.charts import Bar, Bars, Model, Path, Plot, Point
from lm_eval.report.reading import finite, reading
from lm_eval.report.units import SHARE, Unit, unit_of
from lm_eval.results.table import Table
from lm_eval.task.scores import ScoreKey

_FEWEST_TO_JOIN = 5  # a line through smaller bins would draw only noise


def reliability_diagrams(runs: Mapping[Model, Run], tasks: Sequence[str]) -> Iterator[Plot]:
    shares = SHARE.axis([0, 1])
    for task in tasks:
        points: list[Point] = []
        paths, errors = [Path([(0, 0), (1, 1)], "guide")], []
        for model, run in runs.items():
            with reading(run.path):
                bins = run.lookup("holistic", task, "calibration", "bins") or ()
                own = [_bin(model, found) for found in bins]
                is_joined = all(found["count"] >= _FEWEST_TO_JOIN for found in bins)
            points += own
            if is_joined:
                paths.append(Path([(point.x, point.y) for point in own], f"path {model.colour}"))
            eces = [score.value for key, score in run.scores(task).items() if key.metric == "ece"]
            errors += [f"{model.letter} {SHARE.score(ece)}" for ece in eces[:1]]
        if points:
            x, note = replace(shares, title="Confidence"), f"ECE: {', '.join(errors) or 'none'}"
            yield Plot(task, "share correct", x, shares, points, paths, None, note, False)


def _bin(model: Model, found: Mapping[str, Any]) -> Point:
    confidence, accuracy = finite(found["confidence"]), finite(found["accuracy"])
    size = count(int(found["count"]), "answer")
    tip = f"{model.name}: {accuracy:.0%} correct of {size} with {confidence:.0%} confidence"
    return Point(model, confidence, accuracy, tip)


def perturbed_charts(
    runs: Mapping[Model, Run], headlines: Mapping[str, ScoreKey | None]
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
            bars = [
                Bar(
                    model, v, "no document was changed" if v is None else unit.score(v), None, label
                )
                for model, label, v in found
            ]
            yield Bars(name, key.metric, unit.axis([0, *values]), bars)


def _clean_and_worst(run: Run, name: str, key: ScoreKey) -> dict[str, float | None]:
    """A worst case over no copies only repeats the clean score, so it is None."""
    scores = run.scores(name)
    applied = [
        run.lookup("holistic", task, "perturbations", each, "kind")
        for task in run.leaves(name)
        for each in run.section("holistic", task, "perturbations")
    ]
    worst = {
        kind.capitalize(): score.value if kind in applied else None
        for kind in ("robustness", "fairness")
        if (score := scores.get(key._replace(metric=f"{key.metric}_{kind}")))
    }
    return {"Clean": scores[key].value, **worst} if worst and key in scores else {}


def perturbation_table(runs: Mapping[Model, Run], keys: Mapping[str, ScoreKey | None]) -> Table:
    numeric = ["Documents", "Clean", "Perturbed", "Gap", "95% interval", "Answers flipped"]
    rows = []
    for task, key in keys.items():
        for model, run in runs.items():
            with reading(run.path):
                for name, found in run.section("holistic", task, "perturbations").items():
                    if key and (scores := found["scores"].get(",".join(key))):
                        flips = found.get("flips", {}).get(key.filter)
                        flipped = SHARE.score(flips["share"]) if flips else "–"
                        changes = _changes(unit_of(runs.values(), task, key), scores)
                        rows.append([task, model.name, name, *changes, flipped])
    return Table(["Task", "Model", "Perturbation", *numeric], rows, numeric)


def _changes(unit: Unit, scores: Mapping[str, Any]) -> list[str]:
    pair = scores["clean"], scores["perturbed"]
    interval = " to ".join(map(unit.gap, scores["interval"] or ())) or "–"
    gap = unit.gap(scores["difference"])
    return [f"{scores['documents']:,}", *map(unit.score, pair), gap, interval]
