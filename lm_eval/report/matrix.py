"""HELM's table of scenarios against kinds of metric. Every empty cell has its reason."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lm_eval.analysis.runs import Run
from lm_eval.holistic import KINDS
from lm_eval.report.charts import Model
from lm_eval.report.reading import reading
from lm_eval.report.units import unit_of
from lm_eval.task.scores import ScoreKey

_ARROWS = {True: " ↑", False: " ↓", None: ""}


@dataclass(frozen=True, slots=True)
class Cell:
    text: str = ""
    is_best: bool = False
    reason: str = ""  # exactly when there is no text
    notes: Sequence[str] = ()  # what to know of the value


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    metrics: Sequence[str]  # one for each kind
    cells: Mapping[Model, Sequence[Cell]]


@dataclass(frozen=True, slots=True)
class Matrix:
    kinds: Sequence[str]
    scenarios: Sequence[Scenario]
    footnotes: Mapping[str, int]  # the number of each reason and note


def matrix_of(runs: Mapping[Model, Run], headlines: Mapping[str, ScoreKey | None]) -> Matrix | None:
    if not any(run.section("holistic") or run.section("suites") for run in runs.values()):
        return None
    scenarios = []
    for name, headline in headlines.items():
        metrics, columns = zip(*(_column(runs, name, headline, k) for k in KINDS), strict=True)
        by_model = dict(zip(runs, zip(*columns, strict=True), strict=True))
        scenarios.append(Scenario(name, metrics, by_model))
    cells = [cell for scenario in scenarios for row in scenario.cells.values() for cell in row]
    reasons = (cell.reason for cell in cells if cell.reason)
    remarks = dict.fromkeys([*reasons, *(note for cell in cells for note in cell.notes)])
    footnotes = {remark: number for number, remark in enumerate(remarks, 1)}
    return Matrix([kind.capitalize() for kind in KINDS], scenarios, footnotes)


def _notes(run: Run, name: str, kind: str) -> list[str]:
    tasks, label = len(run.leaves(name)), kind.capitalize()
    return [
        f"{label}{'' if times >= tasks else ', in some of its tasks'}: {note}."
        for note, times in Counter(map(_first_sentence, _listed(run, name, kind, "notes"))).items()
    ]


def _first_sentence(remark: str) -> str:
    """What follows it is advice for whoever makes the run, with the paths of their machine."""
    return remark.partition(". ")[0]


def _column(
    runs: Mapping[Model, Run], name: str, headline: ScoreKey | None, kind: str
) -> tuple[str, list[Cell]]:
    """One metric for all models, or their cells could not be compared."""
    key = headline if kind == "accuracy" else _key(list(runs.values()), name, headline, kind)
    if key is None:
        return "", [Cell(reason=_reason(run, name, kind, None)) for run in runs.values()]
    found = [run.scores(name).get(key) for run in runs.values()]
    values = [score.value for score in found if score]
    directions = [run.higher_is_better(name, key.metric) for run in runs.values()]
    direction = next((d for d in directions if d is not None), None)
    is_ranked = direction is not None and len(set(values)) > 1
    best = (max if direction else min)(values) if is_ranked else None
    unit = unit_of(runs.values(), name, key)
    return key.metric + _ARROWS[direction], [
        Cell(unit.score(score.value), score.value == best, notes=_notes(run, name, kind))
        if score
        else Cell(reason=_reason(run, name, kind, key))
        for run, score in zip(runs.values(), found, strict=True)
    ]


def _key(runs: Sequence[Run], name: str, headline: ScoreKey | None, kind: str) -> ScoreKey | None:
    held = Counter[ScoreKey]()
    for run in runs:
        scores = {",".join(key): key for key in run.scores(name)}
        cells = dict.fromkeys(_listed(run, name, kind, "metrics"))
        held.update(scores[cell] for cell in cells if cell in scores)
    if headline and (own := headline._replace(metric=f"{headline.metric}_{kind}")) in held:
        return own
    return max(held, key=held.__getitem__, default=None)


def _listed(run: Run, name: str, kind: str, what: str) -> list[str]:
    with reading(run.path):
        kinds = (run.section("holistic", task, "kinds", kind) for task in run.leaves(name))
        return [str(item) for found in kinds for item in found.get(what) or ()]


def _reason(run: Run, name: str, kind: str, key: ScoreKey | None) -> str:
    tasks = run.leaves(name)
    if not set(tasks) <= set(run.tasks):
        return "The run does not include this scenario."
    if not run.scores(name):
        return "No document of this scenario was scored."
    if kind != "accuracy":
        if not any(run.section("holistic", task) for task in tasks):
            return "The run was made without --holistic."
        stated = [_stated_reason(run, task, kind) for task in tasks]
        if reasons := "; ".join(dict.fromkeys(filter(None, stated))):
            which = "Not measured" if all(stated) else "Not measured in some of its tasks"
            return f"{which}: {reasons}."
    if key is None:
        return "Its tasks have no such metric in common."
    return f"The run has no value of {key.metric} here."


def _stated_reason(run: Run, task: str, kind: str) -> str:
    reason = str(run.lookup("holistic", task, "kinds", kind, "reason") or "")
    with reading(run.path):
        errors = (failure["error"] for failure in run.lookup("failures") or ())
        # A service's error may quote a document, whose text may not be shown.
        is_error = reason and any(reason in error for error in errors)
    return "the requests for it failed" if is_error else _first_sentence(reason)
