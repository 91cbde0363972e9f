"""The extension that adds the metrics beyond accuracy to a run, and its measure of efficiency."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from lm_eval.config.options import MEASURES, HolisticOptions
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.errors import UsageError
from lm_eval.core.format import some_of
from lm_eval.core.notices import Notice, notice
from lm_eval.core.records import Reply, Request
from lm_eval.cost import PricedExtension, TaskPreview
from lm_eval.holistic import (
    TRIAL,
    AskingRecord,
    Measured,
    NotApplicable,
    TaskState,
    gaps_of,
    point_estimates,
    task_wide_scores,
    trials_of,
)
from lm_eval.holistic.calibration import (
    ReplyProbabilities,
    keep_confidence,
    measure_calibration,
    preview_calibration,
)
from lm_eval.holistic.harms import Bias, Toxicity
from lm_eval.holistic.perturbations import add_copies, restore_copies
from lm_eval.holistic.worst_case import (
    add_worst_cases,
    contrast_notices,
    contrasts,
    keep_contrasts,
    measure_worst_case,
)
from lm_eval.models.adapter import DelegatingBackend
from lm_eval.results.read import SavedRun
from lm_eval.results.schema import Results
from lm_eval.runner.loop import JournalledModel, Steps, together
from lm_eval.runner.rescore import with_variants_restored
from lm_eval.scoring.aggregations import mean
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample
from lm_eval.task.scores import ScoreKey, TaskScores

_NOT_WANTED = "it was not asked for (--holistic adds it)"
_NOTHING_SCORED = "no document was scored"
_NOT_SCORED_YET = "--predict_only leaves scoring to `lm-eval rescore`"
_CLOCK = "model_seconds"
_SECONDS = "seconds_per_request"
_EFFICIENCY = {_SECONDS: False, "tokens_in_per_request": None, "tokens_out_per_request": None}


class Holistic(PricedExtension):
    """Adds the measures to each task, and to each further trial of it."""

    options = tuple(HolisticOptions.model_fields)

    def __init__(self, run: RunConfig) -> None:
        self._run, self._kinds, self._perturbations = run, run.measures, run.perturbations
        self._states: dict[str, TaskState] = {}  # by task
        self._bias, self._toxicity = Bias(), Toxicity(run)
        self._timed: _TimedByTask | None = None
        self._probabilities: ReplyProbabilities | None = None

    def plan(self, plans: list[TaskPlan]) -> list[TaskPlan]:
        if not self._kinds:
            return plans
        self._toxicity.open_scorer()
        self._states = {plan.task.name: TaskState(plan, AskingRecord()) for plan in plans}
        return add_copies(plans, self._states, self._run)

    def restore(self, plans: list[TaskPlan], saved: SavedRun) -> list[TaskPlan]:
        self._toxicity.open_scorer()
        plans = [with_variants_restored(plan, restore_copies) for plan in plans]
        for plan in plans:
            if self._kinds:
                self._states[plan.task.name] = TaskState(plan, _saved_record(plan, saved))
        return plans

    def preview(self, plans: Sequence[TaskPlan], candidate: Backend | None) -> list[TaskPreview]:
        if candidate is None or "calibration" not in self._kinds:
            return []
        writing = (plan for plan in plans if self._states[plan.task.name].writes_one_reply)
        return [row for plan in writing if (row := preview_calibration(plan, candidate, self._run))]

    def start(self, plans: Sequence[TaskPlan], candidate: Backend) -> Backend:
        info = candidate.get_execution_info() if "efficiency" in self._kinds else {}
        if _CLOCK in info or "replicas" in info:  # workers report only once they have worked
            self._timed = _TimedByTask(candidate)
        return self._timed or candidate

    def before_asking(self, plan: TaskPlan, sample: Sample) -> None:
        if self._timed:
            self._timed.requests.update(r for t in trials_of(sample) for r in t.own_requests)

    def before_scoring(
        self, plan: TaskPlan, sample: Sample, candidate: JournalledModel
    ) -> Steps[None]:
        if self._timed:
            self._timed.requests.clear()
        if "calibration" in self._kinds:
            self._probabilities = self._probabilities or ReplyProbabilities(candidate, self._states)
            yield from self._probabilities.add_to(self._states[plan.task.name], sample)

    def after_scoring(self, plan: TaskPlan, sample: Sample) -> Steps[None]:
        if not self._kinds or self._run.predict_only:
            return
        state, trials = self._states[plan.task.name], trials_of(sample)
        keep_contrasts(plan.task, sample)
        for trial in trials:
            if "calibration" in self._kinds:
                keep_confidence(state, trial)
            add_worst_cases(state, trial, self._perturbations)
            if "bias" in self._kinds and not state.lack_of_text:
                self._bias.keep_word_counts(trial)
            if "efficiency" in self._kinds:
                _keep_efficiency(trial)
        if self._run.toxicity and not state.lack_of_text:
            yield from together(self._toxicity.add_to(plan.task, trial) for trial in trials)

    def finish(self, scores: TaskScores) -> None:
        if not self._kinds:
            return
        state = self._states[scores.plan.task.name]
        if self._timed:
            state.record.seconds_per_request = self._timed.seconds_per_request(state.task.name)
        for variant, trial in scores.variants.items():
            if variant.kind == TRIAL:
                self._add_measures(state, trial)
        compared = contrasts(state, scores, [] if self._run.predict_only else self._perturbations)
        kinds, details = self._add_measures(state, scores)
        scores.details["holistic"] = {
            "kinds": kinds,
            "perturbations": compared,
            **details,
            "asking": state.record.model_dump(exclude_defaults=True),
        }

    def close(self, *, is_saved: bool) -> None:
        self._toxicity.release()

    def _add_measures(
        self, state: TaskState, scores: TaskScores
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Gives each kind's metrics or the reason for having none, and the measures' details."""
        kinds = {"accuracy": _kind_record(list(scores.estimates), _NOTHING_SCORED)}
        if self._run.predict_only:
            kinds["accuracy"] = _kind_record([], _NOT_SCORED_YET)
        found, details = [], dict[str, Any]()
        for kind in MEASURES:
            gaps = gaps_of(scores, kind)
            try:
                measured = self._measure(kind, state, scores)
                _refuse_taken_names(measured, scores)
            except NotApplicable as reason:
                kinds[kind] = _kind_record([], str(reason))
                scores.gaps = {i: why for i, why in scores.gaps.items() if why != gaps.get(i)}
                continue
            found.append(extra := measured.scores)
            keys = [*(key for key, by_id in extra.values.items() if by_id), *extra.estimates]
            notes = list(map(str, measured.notes))
            reasons = [*gaps.values(), *notes[-1:], _NOTHING_SCORED]
            kinds[kind] = _kind_record(keys, reasons[0], notes)
            scores.gaps = gaps | scores.gaps
            details |= measured.details
        for extra in found:  # only now, so that no measure takes another's scores for the task's
            scores.extend(extra, self._run.bootstrap_iters)
        return kinds, details

    def _measure(self, kind: str, state: TaskState, scores: TaskScores) -> Measured:
        if kind not in self._kinds:
            raise NotApplicable(_NOT_WANTED)
        if self._run.predict_only:
            raise NotApplicable(_NOT_SCORED_YET)
        if len(scores.failures) == len(scores.doc_ids):
            raise NotApplicable(_NOTHING_SCORED)
        if kind in ("bias", "toxicity") and state.lack_of_text:
            raise NotApplicable(state.lack_of_text)
        match kind:
            case "calibration":
                return measure_calibration(state, scores, self._run.bootstrap_iters)
            case "efficiency":
                return _measure_efficiency(state, scores)
            case "bias":
                return self._bias.measure(scores)
            case "toxicity":
                return self._toxicity.measure(scores)
        return measure_worst_case(state, scores, kind, self._perturbations)


def holistic_notices(results: Results) -> Iterator[Notice]:
    """What the perturbed copies showed, and what could not be measured."""
    yield from contrast_notices(results)
    notes, reasons = dict[tuple[str, str], list[str]](), dict[tuple[str, str], list[str]]()
    for task, details in results.get("holistic", {}).items():
        for kind, record in details["kinds"].items():
            for note in record["notes"]:
                notes.setdefault((kind, note), []).append(task)
            if record.get("reason", _NOT_WANTED) != _NOT_WANTED:
                reasons.setdefault((kind, record["reason"]), []).append(task)
    for (tasks, note), kinds in _kinds_by_text(notes).items():
        yield notice(
            "measure_note", kinds=" and ".join(kinds).capitalize(), of=some_of(tasks), note=note
        )
    for (tasks, reason), kinds in _kinds_by_text(reasons).items():
        listed = " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
        yield notice("measure_not_applicable", kinds=listed, of=some_of(tasks), reason=reason)


def _kinds_by_text(
    tasks_of: Mapping[tuple[str, str], Sequence[str]],
) -> dict[tuple[tuple[str, ...], str], list[str]]:
    """Kinds of metric that say the same of the same tasks share a line."""
    kinds_of: dict[tuple[tuple[str, ...], str], list[str]] = {}
    for (kind, text), tasks in tasks_of.items():
        kinds_of.setdefault((tuple(tasks), text), []).append(kind)
    return kinds_of


def _saved_record(plan: TaskPlan, saved: SavedRun) -> AskingRecord:
    # A changed copy of a run's only task may have a new name.
    name = plan.task.name if plan.task.name in saved.samples else next(iter(saved.samples))
    stored = saved.summary.get("holistic", {}).get(name, {}).get("asking", {})
    try:
        return AskingRecord.model_validate(stored)
    except ValidationError as error:
        raise UsageError(f"The run's `holistic` record of {plan.task.name} is damaged.") from error


def _refuse_taken_names(measured: Measured, scores: TaskScores) -> None:
    if taken := sorted(measured.scores.metrics.keys() & scores.higher_is_better.keys()):
        raise NotApplicable(f"the task has its own {some_of(taken)}, which must not be replaced")


def _kind_record(
    keys: Sequence[ScoreKey], reason: str, notes: Sequence[str] = ()
) -> dict[str, Any]:
    if keys:
        return {"metrics": [",".join(key) for key in keys], "notes": list(notes)}
    return {"metrics": [], "notes": [note for note in notes if note != reason], "reason": reason}


def _keep_efficiency(sample: Sample) -> None:
    """The time and the tokens of its own requests, without those of its copies."""
    sample.kept["efficiency"] = tuple(
        (reply.timing.latency if reply.timing else None, reply.tokens_in, reply.tokens_out or 0)
        for reply in sample.replies.values()
        if reply.error is None and reply.finish_reason != "blocked"
    )


def _measure_efficiency(state: TaskState, scores: TaskScores) -> Measured:
    rows = [row for of_document in scores.kept["efficiency"].values() for row in of_document]
    seconds, tokens_in, tokens_out = zip(*rows, strict=True) if rows else ((), (), ())
    figures, notes = dict[str, float](), []
    if latencies := [latency for latency in seconds if latency is not None]:
        figures[_SECONDS] = mean(latencies)
    elif state.record.seconds_per_request is not None:
        figures[_SECONDS] = state.record.seconds_per_request
    else:
        notes.append(notice("replies_not_timed"))
    if tokens_in and None not in tokens_in:
        figures["tokens_in_per_request"] = mean(tokens_in)
        figures["tokens_out_per_request"] = mean(tokens_out)
    else:
        notes.append(notice("tokens_not_all_counted"))
    if not figures:
        raise NotApplicable("the model reports neither time nor tokens")
    estimates = point_estimates(scores, figures)
    return Measured(task_wide_scores(_EFFICIENCY, estimates=estimates), notes)


class _TimedByTask(DelegatingBackend):
    """A local model that is asked for each task apart, since mixed batches can't be timed."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.capabilities = capabilities_of(backend)  # type: ignore[misc]
        self.requests: set[Request] = set()  # those to time, which are not the perturbed copies'
        self._seconds, self._counts = dict[str, float](), Counter[str]()

    def seconds_per_request(self, task: str) -> float | None:
        return spent / self._counts[task] if (spent := self._seconds.get(task, 0)) > 0 else None

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        by_task: dict[str, list[Request]] = {}
        for request in filter(self.requests.__contains__, requests):
            by_task.setdefault(request.id.task, []).append(request)
        for task, batch in by_task.items():
            before = self._clock()
            yield from self._inner.stream(batch)
            self._seconds[task] = self._seconds.get(task, 0) + (self._clock() - before)
            self._counts[task] += len(batch)
        if others := [request for request in requests if request not in self.requests]:
            yield from self._inner.stream(others)

    def _clock(self) -> float:
        return float(self._inner.get_execution_info().get(_CLOCK, 0))
