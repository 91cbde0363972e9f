"""From the judges' verdicts to a task's scores."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple

from lm_eval.config.rubric import Scale
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Doc, reply_to_json
from lm_eval.judging.rubrics import JudgedMetric, Response, material_of, responses_of
from lm_eval.judging.verdicts import Verdict
from lm_eval.runner.client import ParsedRequest, ParseResult
from lm_eval.scoring.aggregations import Estimate, estimate, mean
from lm_eval.scoring.filters import Pipeline
from lm_eval.scoring.metrics import Metric
from lm_eval.task.draws import Draw, over_draws, scores_each_draw, takes_single_draws
from lm_eval.task.plan import Example
from lm_eval.task.scores import ScoreKey, TaskScores
from lm_eval.task.scoring import Derived
from lm_eval.validation.static import Findings


class Judged(NamedTuple):
    doc: Doc
    score: float | None  # None if it is unscored
    extras: Mapping[str, float]


class Figure(NamedTuple):
    """A score whose direction is not its metric's."""

    value: float | Sequence[float]  # documents' values give their mean, with its error
    higher_is_better: bool | None


NO_REFERENCE = "it has no reference to compare with"
NOT_ONE_TEXT = "its filter leaves several replies; end the filter with take_first"


@dataclass(frozen=True, slots=True)
class Case:
    assignment: JudgedMetric
    response: Response
    enquiry: ParsedRequest | None  # None where no judge is needed, or none could help
    outcomes: dict[str | None, ParseResult] = field(default_factory=dict)  # by judge

    @property
    def verdicts(self) -> list[Verdict]:
        return [outcome.value for outcome in self.outcomes.values() if outcome.error is None]

    @property
    def score(self) -> float | None:
        """The mean over the judges whose verdict could be read."""
        # Otherwise an outage would shrink a jury, and the run would pass for complete.
        has_failed = any(reply.error for o in self.outcomes.values() for reply in o.replies)
        return None if has_failed or not self.verdicts else fmean(v.score for v in self.verdicts)

    @property
    def parts(self) -> dict[str, float]:
        return _means([dict(verdict.parts) for verdict in self.verdicts])

    @property
    def extras(self) -> dict[str, float]:
        return _means([dict(verdict.extras) for verdict in self.verdicts])

    @property
    def error(self) -> str:
        causes = dict.fromkeys(o.error for o in self.outcomes.values() if o.error)
        return f"no verdict for {self.assignment.metric}: {'; '.join(causes)}"

    def recorded(self) -> Iterator[dict[str, Any]]:
        for judge, (verdict, error, replies) in self.outcomes.items():
            yield {
                "metric": self.assignment.metric,
                "filter": self.response.filter,
                "draw": self.response.draw,
                "judge": judge,
                "score": verdict and verdict.score,
                "verdict": verdict and verdict.label,
                "parts": dict(verdict.parts) if verdict else {},
                "extras": dict(verdict.extras) if verdict else {},
                "error": error,
                "prompt": self.enquiry and self.enquiry.chat[0].content,
                "replies": list(map(reply_to_json, replies)),
            }


def _means(found: Sequence[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for values in found for name in values)
    return {name: fmean(values[name] for values in found if name in values) for name in names}


def cases_of(scores: TaskScores, assignments: Sequence[JudgedMetric]) -> Iterator[Case]:
    for response in responses_of(scores) if assignments else ():
        material, text = material_of(scores.plan.task, response.example), str(response.text)
        for assignment in assignments:
            if isinstance(response.text, list):
                outcome = ParseResult(None, NOT_ONE_TEXT, ())
            elif assignment.lacks_reference(material):
                outcome = ParseResult(None, NO_REFERENCE, ())
            elif fixed := assignment.rubric_for(material.doc).fixed_verdict(text):
                outcome = ParseResult(fixed, None, ())
            else:
                yield Case(assignment, response, assignment.enquiry(material, text))
                continue
            yield Case(assignment, response, None, {None: outcome})


# What people write for the two ends of a scale that has nothing between them.
_HIGH = {"yes", "y", "true", "correct", "right", "pass", "good", "ok"}
_LOW = {"no", "n", "false", "incorrect", "wrong", "fail", "bad"}


def cohens_kappa(pairs: Sequence[tuple[float, float]]) -> float | None:
    """Undefined where both sides always say the same one thing."""
    size = len(pairs)
    first, second = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    by_chance = sum(number * second[value] for value, number in first.items())
    agreed = sum(a == b for a, b in pairs) * size
    return (agreed - by_chance) / (size**2 - by_chance) if by_chance < size**2 else None


def label_of(example: Example, assignment: JudgedMetric, column: str) -> float | None:
    """The user's verdict as a score, or None for a blank."""
    cell = example.doc.get(column)
    text = str(cell).strip().casefold()
    if cell is None or text in ("", "nan"):
        return None
    scale = assignment.rubric_for(example.doc).scale
    score = _score(text, scale)
    if score is None:
        raise UsageError(
            f"--judge_labels: document {example.doc_id} of {assignment.task.name} has "
            f"{cell!r:.40} under {column!r}. A label is {scale}, or blank."
        )
    return scale.nearest(score)


def _score(text: str, scale: Scale) -> float | None:
    if (score := scale.score(text)) is not None:
        return score
    if len(scale.steps) == 2 and text in _HIGH | _LOW:
        return scale.score(scale.steps[text in _HIGH])
    try:
        return scale.score(float(text))
    except ValueError:
        return None


def agreement(cases: Sequence[Case], column: str, judges: Sequence[str]) -> dict[str, Any]:
    """Over the labelled documents on which each gave a verdict."""
    pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in judges}
    for case in cases:
        example = case.response.example
        label = label_of(example, case.assignment, column)
        if label is None or case.enquiry is None or case.score is None:
            continue
        scores = {str(name): o.value.score for name, o in case.outcomes.items() if not o.error}
        scale = case.assignment.rubric_for(example.doc).scale
        for name, score in (scores | ({"jury": case.score} if len(judges) > 1 else {})).items():
            pairs.setdefault(name, []).append((label, scale.nearest(score)))
    return {"column": column, "judges": {name: _measures(found) for name, found in pairs.items()}}


def _measures(pairs: Sequence[tuple[float, float]]) -> dict[str, Any]:
    agreed = sum(a == b for a, b in pairs) / len(pairs) if pairs else None
    return {"documents": len(pairs), "agreement": agreed, "kappa": cohens_kappa(pairs)}


class Tally:
    """Of one task, or one variant of it."""

    def __init__(self, scores: TaskScores, cases: Sequence[Case], bootstrap_iters: int) -> None:
        self._scores, self._task, self._cases = scores, scores.plan.task, cases
        self._bootstrap_iters = bootstrap_iters
        self._values: dict[ScoreKey, dict[int, float]] = {}
        self._estimates: dict[ScoreKey, Estimate] = {}
        self._metrics: dict[str, Metric] = {}
        self._derived_from: dict[str, str] = {}
        self._details: dict[str, Any] = {}
        # A figure that takes in the variants would leave these out.
        self._gaps = {
            doc_id: f"{reason} (in {name})"
            for name, variant in scores.variants.items()
            for doc_id, reason in variant.gaps.items()
        }

    def add(self, assignment: JudgedMetric, judges: Sequence[str], labels: str | None) -> None:
        name, first_filter = assignment.metric, self._task.pipelines[0].name
        cases = [case for case in self._cases if case.assignment is assignment]
        self._metrics[name] = self._task.metrics.get(name, Metric(mean, True))
        notes: dict[str, str] = {}
        for pipeline in self._task.pipelines:
            by_id: dict[int, list[Case]] = {}
            for case in (case for case in cases if case.response.filter == pipeline.name):
                by_id.setdefault(case.response.example.doc_id, []).append(case)
            self._add_values(name, pipeline, by_id)
            notes |= self._add_figures(assignment, pipeline.name, by_id)
        scored = len(self._values[ScoreKey(name, first_filter)])
        firsts = [c for c in cases if (c.response.filter, c.response.draw) == (first_filter, 0)]
        self._details[name] = {
            "rubric": assignment.recorded(),
            "scored": scored,
            "unscored": len(self._scores.plan.examples) - scored,
            "judges": {judge: _of_judge(judge, cases) for judge in judges},
            **({"disagreement": _disagreement(cases)} if len(judges) > 1 else {}),
            **({"labels": agreement(firsts, labels, judges)} if labels else {}),
            "notes": notes,
        }

    def findings(self) -> Findings:
        verdicts: dict[int, list[dict[str, Any]]] = {}
        for case in self._cases:
            verdicts.setdefault(case.response.example.doc_id, []).extend(case.recorded())
        return Findings(
            values=self._values,
            estimates=self._estimates,
            metrics=self._metrics,
            derived_from=self._derived_from,
            gaps=self._gaps,
            records={"verdicts": verdicts},
            details={"judging": self._details},
        )

    def _add_values(self, name: str, pipeline: Pipeline, by_id: Mapping[int, list[Case]]) -> None:
        own = self._values[ScoreKey(name, pipeline.name)] = {}
        further: dict[str, dict[int, float]] = {}
        for doc_id, draws in by_id.items():
            if failed := next((case for case in draws if case.score is None), None):
                self._gaps[doc_id] = failed.error
                continue
            values = {name: draws[0].score or 0.0}
            values |= {f"{name}_{part}": score for part, score in draws[0].parts.items()}
            values |= {k: d.value for k, d in self._over_draws(name, pipeline, draws).items()}
            own[doc_id] = values.pop(name)
            for other, value in values.items():
                further.setdefault(other, {})[doc_id] = value
        for other, column in further.items():
            # pass@k of scores that are 0 or 1 on only some documents would cover only those.
            if "_pass@" not in other or len(column) == len(own):
                self._values[ScoreKey(other, pipeline.name)] = column
                self._derived_from[other] = name

    def _over_draws(self, name: str, pipeline: Pipeline, cases: list[Case]) -> dict[str, Derived]:
        if not (scores_each_draw(self._task) and takes_single_draws(pipeline)):
            return {}
        draws = [
            Draw(case.response.text, {name: case.score}, pipeline.found_nothing(case.response.text))
            for case in cases
        ]
        steps = cases[0].assignment.rubric_for(cases[0].response.example.doc).scale.steps
        # Free text is never twice the same, so a vote on it would only pick the first.
        can_vote = self._task.config.reply_to_answer or self._task.config.filter_list
        return {
            key: derived
            for key, derived in over_draws(self._task, pipeline, draws).items()
            if (steps == (0, 1) or "_pass@" not in key) and (can_vote or key != f"{name}_majority")
        }

    def _add_figures(
        self, assignment: JudgedMetric, filter_name: str, by_id: Mapping[int, list[Case]]
    ) -> dict[str, str]:
        """Gives those that are text, which are notes rather than scores."""
        name, examples = assignment.metric, self._scores.plan.examples
        summarise = assignment.rubric_for(examples[0].doc).config.summarise
        if not (summarise and (values := self._values[ScoreKey(name, filter_name)])):
            return {}
        extras = {doc_id: by_id[doc_id][0].extras for doc_id in values}
        rows = [Judged(e.doc, values.get(e.doc_id), extras.get(e.doc_id, {})) for e in examples]
        notes, own = {}, self._metrics[name]
        with assignment.blamed():
            for key, found in summarise(rows).items():
                if isinstance(found, str):
                    notes[key] = found
                    continue
                value, direction = (
                    found if isinstance(found, Figure) else (found, own.higher_is_better)
                )
                self._metrics[key] = replace(own, aggregation=mean, higher_is_better=direction)
                self._estimates[ScoreKey(key, filter_name)] = self._estimate(
                    key, value, len(values)
                )
        return notes

    def _estimate(self, name: str, value: Any, size: int) -> Estimate:
        if isinstance(value, Real):
            return Estimate(float(value), None, size)
        return estimate(name, mean, list(value), self._bootstrap_iters)


def _of_judge(judge: str, cases: Sequence[Case]) -> dict[str, Any]:
    """A judge's mean takes in the fixed scores of blank replies, as the task's score does."""
    outcomes = [case.outcomes[judge] for case in cases if case.enquiry]
    scores = [outcome.value.score for outcome in outcomes if outcome.error is None]
    fixed = [case.score for case in cases if not case.enquiry and case.score is not None]
    return {
        "mean": fmean(scores + fixed) if scores else None,
        "verdicts": len(scores),
        "unreadable": len(outcomes) - len(scores),
        "cut_off": sum(any(r.finish_reason == "length" for r in o.replies) for o in outcomes),
    }


def _disagreement(cases: Sequence[Case]) -> dict[str, Any]:
    scores = [[verdict.score for verdict in case.verdicts] for case in cases]
    ranges = [max(found) - min(found) for found in scores if len(found) > 1]
    return {
        "share": fmean(gap > 0 for gap in ranges) if ranges else None,
        "mean_range": fmean(ranges) if ranges else None,
        "documents": len(ranges),
    }
