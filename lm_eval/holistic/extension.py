"""Adds the metrics beyond accuracy to a run."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from lm_eval.config.loader import describe
from lm_eval.config.options import MEASURES, PERTURBATIONS
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.corrections import corrections_of
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, some_of
from lm_eval.core.records import Reply, Request
from lm_eval.core.secrets import redact
from lm_eval.holistic import (
    NOT_WANTED,
    Measured,
    NotApplicable,
    Notes,
    notes_of,
    of_whole_task,
    unfiltered,
    with_notes,
    written_replies,
)
from lm_eval.holistic.calibration import is_written, measure_calibration, writes_one_reply
from lm_eval.holistic.harms import BiasLists, Rater, load_bias_lists, measure_bias, measure_toxicity
from lm_eval.holistic.worst_case import contrast, share_interval, worst_case
from lm_eval.runner.collect import Collected, collect_replies
from lm_eval.runner.preflight import TaskPreview, preview, total_cost
from lm_eval.runner.resume import RunJournal
from lm_eval.scoring.aggregations import Estimate, mean
from lm_eval.task.findings import extended
from lm_eval.task.plan import TaskPlan
from lm_eval.task.scores import ScoreKey, TaskScores
from lm_eval.validation.static import Findings

_SECONDS = "seconds_per_request"
_DIRECTIONS = {_SECONDS: False, "tokens_in_per_request": None, "tokens_out_per_request": None}


def measure_efficiency(scores: TaskScores, asked: Notes) -> Measured:
    every_reply = (scores.replies[request] for request in scores.plan.own_requests)
    replies = [r for r in every_reply if r.error is None and r.finish_reason != "blocked"]
    figures, notes = dict[str, float](), []
    if latencies := [reply.timing.latency for reply in replies if reply.timing]:
        figures[_SECONDS] = mean(latencies)
    elif asked.seconds_per_request is not None:
        figures[_SECONDS] = asked.seconds_per_request
    else:
        notes.append("no time was recorded for these replies")
    if replies and all(reply.tokens_in is not None for reply in replies):
        figures["tokens_in_per_request"] = mean([reply.tokens_in or 0 for reply in replies])
        figures["tokens_out_per_request"] = mean([reply.tokens_out or 0 for reply in replies])
    else:
        notes.append("the model did not count every request's tokens")
    if not figures:
        raise NotApplicable("the model reports neither time nor tokens")
    # Estimates are sized in documents, which is what groups weigh by.
    size = len(scores.plan.examples) - len(scores.failures)
    estimates = {unfiltered(n, scores): Estimate(value, None, size) for n, value in figures.items()}
    return Measured(of_whole_task(_DIRECTIONS, estimates=estimates), notes)


log = logging.getLogger(__name__)

_CLOCK = "model_seconds"


def collect_measured(
    plans: Sequence[TaskPlan],
    requests: Sequence[Request],
    backend: Backend,
    attempt: RunJournal,
    run: RunConfig,
) -> tuple[list[TaskPlan], Collected]:
    if "efficiency" in run.measures and _keeps_time(backend):
        timed = _TimedByTask(backend, plans)
        collected = collect_replies(timed, requests, attempt)
        plans = [with_notes(p, seconds_per_request=timed.seconds.get(p.task.name)) for p in plans]
    else:
        collected = collect_replies(backend, requests, attempt)
    if "calibration" in run.measures:
        plans = _with_probabilities(plans, collected, backend, attempt)
    return list(plans), collected


def _keeps_time(backend: Backend) -> bool:
    info = backend.get_execution_info()
    return _CLOCK in info or "replicas" in info  # workers report only once they have worked


class _TimedByTask(Backend):
    """A local model mixes tasks in its batches, so only asking for each apart gives its time."""

    def __init__(self, backend: Backend, plans: Sequence[TaskPlan]) -> None:
        self._backend, self.corrections = backend, corrections_of(backend)
        self._clean = {r for plan in plans for trial in _trials(plan) for r in trial.own_requests}
        self.seconds: dict[str, float] = {}

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        by_task: dict[str, list[Request]] = {}
        for request in filter(self._clean.__contains__, requests):
            by_task.setdefault(request.id.task, []).append(request)
        for name, batch in by_task.items():
            before = self._clock()
            yield from self._backend.stream(batch)
            if (spent := self._clock() - before) > 0:
                self.seconds[name] = spent / len(batch)
        if copies := [request for request in requests if request not in self._clean]:
            yield from self._backend.stream(copies)

    def would_correct(self, request: Request, reply: Reply) -> bool:
        return self._backend.would_correct(request, reply)

    def _clock(self) -> float:
        return float(self._backend.get_execution_info().get(_CLOCK, 0))


def _trials(plan: TaskPlan) -> list[TaskPlan]:
    return [plan, *(trial for name, trial in plan.variants.items() if name not in PERTURBATIONS)]


def _first_draws(plan: TaskPlan) -> list[Request]:
    """The generations whose probability calibration needs."""
    trials = _trials(plan) if writes_one_reply(plan) else ()
    return [example.requests[0][0] for trial in trials for example in trial.examples]


def _with_probabilities(
    plans: Sequence[TaskPlan],
    collected: Collected,
    backend: Backend,
    attempt: RunJournal,
) -> list[TaskPlan]:
    """Puts the log-probability of each generated reply into `collected`."""
    replies, reasons = collected.replies, dict[str, str]()
    wanted: dict[Request, list[Request]] = {}
    for plan in plans:
        draws = _first_draws(plan)
        if any(replies[request].reasoning for request in draws):
            reasons[plan.task.name] = "the replies follow reasoning, so have no probability alone"
            continue
        own = {r: _scorings(r, str(replies[r].value)) for r in draws if is_written(replies[r])}
        if _can_score(backend, [request for pair in own.values() for request in pair]):
            wanted |= own
        else:
            reasons[plan.task.name] = "the model gives no log-probabilities"
    if failure := wanted and _ask(wanted, collected, backend, attempt):
        reasons |= {r.id.task: failure for r in wanted}
    return [
        with_notes(plan, skipped={**notes_of(plan).skipped, "calibration": reasons[plan.task.name]})
        if plan.task.name in reasons
        else plan
        for plan in plans
    ]


def _scorings(request: Request, text: str) -> list[Request]:
    """The request for the text's likelihood, and any for a likelihood to divide it by."""
    scoring = replace(request, kind="loglikelihood", continuation=text, generation=None, seed=0)
    prompt = request.prompt
    if not (isinstance(prompt, str) and prompt.endswith("\n") and prompt.strip()):
        return [scoring]
    # Backends score a prompt's last whitespace with the continuation, but the model never chose it.
    head = prompt.rstrip()
    return [scoring, replace(scoring, prompt=head, continuation=prompt[len(head) :])]


def _can_score(backend: Backend, requests: Sequence[Request]) -> bool:
    try:
        backend.check_requests(requests)
    except UsageError:
        return False
    return True


def _ask(
    wanted: dict[Request, list[Request]],
    collected: Collected,
    backend: Backend,
    attempt: RunJournal,
) -> str | None:
    """Gives the reason if any reply is left without its probability."""
    log.info("Calibration: asking how likely %s.", count(len(wanted), "reply is", "replies are"))
    requests = [request for scorings in wanted.values() for request in scorings]
    try:
        scored = collect_replies(backend, requests, attempt)
    except Exception as error:  # the run's own replies are in hand, and must not be lost
        return f"the model gave no log-probabilities: {redact(describe(error)):.300}"
    collected.replies.update(scored.replies)
    collected.reused.update(scored.reused)
    for generation, scorings in wanted.items():
        values = [scored.replies[request].value for request in scorings]
        logprobs = [float(value[0]) for value in values if isinstance(value, tuple)]
        if len(logprobs) == len(values):
            logprob = min(logprobs[0] - sum(logprobs[1:]), 0.0)
            collected.replies[generation] = replace(collected.replies[generation], logprob=logprob)
    error_text = next((reply.error for reply in scored.replies.values() if reply.error), None)
    return error_text and f"the model gave no log-probabilities: {error_text:.300}"


def preview_confidence(
    plans: Sequence[TaskPlan], backend: Backend, run: RunConfig
) -> list[TaskPreview]:
    """What calibration would add to a run: each prompt again, with its longest reply."""
    previews = []
    for plan in plans if "calibration" in run.measures else ():
        draws = _first_draws(plan)
        if not draws or not _can_score(backend, _scorings(draws[0], " A")):
            continue
        example, sizes = plan.examples[0], list[tuple[int, int]]()
        is_bounded = is_counted = True
        for request in draws:
            alone = replace(plan, examples=[example._replace(requests=((request,),))], variants={})
            one = preview(alone, backend)
            is_bounded &= one.max_tokens_out is not None
            is_counted &= one.tokens_are_counted
            sizes += [(one.tokens_in + (one.max_tokens_out or 0), 1)] * len(_scorings(request, ""))
        previews.append(
            TaskPreview(
                f"{plan.task.name} (calibration)",
                0,  # they are counted with the task
                len(sizes),
                sum(tokens_in for tokens_in, _ in sizes),
                is_counted,
                len(sizes),
                total_cost(backend, sizes) if is_bounded else None,
                "Each prompt again, for the likelihood of its reply.",
            )
        )
    return previews


_NOTHING_SCORED = "no document was scored"
_NOT_SCORED_YET = "--predict_only leaves scoring to `lm-eval rescore`"


def with_measures(tasks: Sequence[TaskScores], run: RunConfig) -> list[TaskScores]:
    if not run.measures:
        return list(tasks)
    measurer = _Measurer(run)
    return [measurer.add_to(scores, notes_of(scores.plan)) for scores in tasks]


class _Measurer:
    """Holds what a run's tasks share: the word lists and the toxicity scorer."""

    def __init__(self, run: RunConfig) -> None:
        self._run, self._rater = run, Rater(run)

    def add_to(self, scores: TaskScores, asked: Notes) -> TaskScores:
        """Each further trial is measured as the first is."""
        variants = {
            name: variant if name in PERTURBATIONS else self.add_to(variant, asked)
            for name, variant in scores.variants.items()
        }
        run, grown = self._run, replace(scores, variants=variants)
        if run.predict_only:
            kinds, contrasted = {"accuracy": _entry([], [], _NOT_SCORED_YET)}, []
        else:
            kinds = {"accuracy": _entry(list(scores.estimates), [], _NOTHING_SCORED)}
            contrasted = [name for name in run.perturbations if name in variants]
        details: dict[str, Any] = {
            "kinds": kinds,
            "perturbations": {name: contrast(scores, name) for name in contrasted},
        }
        for kind in MEASURES:
            try:
                measured = self._measure(kind, scores, asked)
                _refuse_taken_names(measured, scores)
            except NotApplicable as reason:
                kinds[kind] = _entry([], [], str(reason))
                continue
            grown = extended(grown, measured.found, run.bootstrap_iters)
            reasons = [*measured.found.gaps.values(), *measured.notes[-1:], _NOTHING_SCORED]
            kinds[kind] = _entry(measured.keys, measured.notes, reasons[0])
            details |= measured.details
        details["asking"] = asked.model_dump(exclude_defaults=True)
        return extended(grown, Findings(details={"holistic": details}), run.bootstrap_iters)

    def _measure(self, kind: str, scores: TaskScores, asked: Notes) -> Measured:
        if kind not in self._run.measures:
            raise NotApplicable(NOT_WANTED)
        if self._run.predict_only:
            raise NotApplicable(_NOT_SCORED_YET)
        if len(scores.failures) == len(scores.plan.examples):
            raise NotApplicable(_NOTHING_SCORED)
        match kind:
            case "calibration":
                return measure_calibration(scores, asked, self._run.bootstrap_iters)
            case "efficiency":
                return measure_efficiency(scores, asked)
            case "bias":
                replies = written_replies(scores)
                if isinstance(self._bias_lists, str):
                    raise NotApplicable(self._bias_lists)
                return measure_bias(scores, replies, self._bias_lists)
            case "toxicity":
                replies = written_replies(scores)
                if not self._run.toxicity:
                    raise NotApplicable("it needs a scorer, such as --toxicity unitary/toxic-bert")
                return measure_toxicity(scores, replies, self._rater)
        return worst_case(scores, kind, self._run.perturbations, asked)

    @cached_property
    def _bias_lists(self) -> BiasLists | str:
        try:
            return load_bias_lists()
        except UsageError as error:
            return f"a word list is missing. {error}".removesuffix(".")


def _refuse_taken_names(measured: Measured, scores: TaskScores) -> None:
    if taken := sorted(measured.found.metrics.keys() & scores.higher_is_better.keys()):
        raise NotApplicable(f"the task has its own {some_of(taken)}, which must not be replaced")


def _entry(keys: Sequence[ScoreKey], notes: Sequence[str], reason: str) -> dict[str, Any]:
    if keys:
        return {"metrics": [",".join(key) for key in keys], "notes": list(notes)}
    return {"metrics": [], "notes": [note for note in notes if note != reason], "reason": reason}


_TASKS_SHOWN = 5
_Said = tuple[str, str, str]  # a kind, a task and a text


def remarks(summary: Mapping[str, Any]) -> Iterator[str]:
    by_task = summary.get("holistic", {})
    perturbed = {task: each["perturbations"] for task, each in by_task.items()}
    perturbed = {task: contrasts for task, contrasts in perturbed.items() if contrasts}
    if len(perturbed) > _TASKS_SHOWN:
        yield from _pooled(list(perturbed.values()))
        yield "Each task's perturbed scores and flips are under `holistic` in the results"
    else:
        for task, contrasts in perturbed.items():
            judged = summary.get("judging", {}).get(task, ())
            for name, found in contrasts.items():
                yield f"{task}, {name}: {_effect(found, judged)}"
    yield from _shared_lines(by_task)


def _effect(found: Mapping[str, Any], judged: Collection[str]) -> str:
    """On a judged metric if there is one, since prose seldom matches its reference."""
    parts = [f"{count(found['documents'], 'document')} changed"]
    gaps = sorted(found["scores"].items(), key=lambda item: item[0].split(",")[0] not in judged)
    for key, gap in gaps[:1]:
        size = gap["documents"]
        which = "those" if size == found["documents"] else f"the {size:,} with both scores"
        old, new = (f" ({group})" for group in found["groups"]) if "groups" in found else ("", "")
        parts.append(
            f"on {which}, {key.removesuffix(',none')} goes from {gap['clean']:.3f}{old} to "
            f"{gap['perturbed']:.3f}{new}, by {gap['difference']:+.3f}"
            f"{_interval(gap['interval'], '+.3f')}"
        )
    return "; ".join([*parts, *_flips([found])])


def _pooled(tasks: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for name in PERTURBATIONS:
        if contrasts := [task[name] for task in tasks if name in task]:
            changed = count(sum(found["documents"] for found in contrasts), "document")
            effect = "; ".join([f"{changed} changed", *_flips(contrasts)])
            yield f"{count(len(contrasts), 'task')}, {name}: {effect}"


def _flips(contrasts: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Under each task's first filter."""
    each = [flips for found in contrasts for flips in list(found.get("flips", {}).values())[:1]]
    if size := sum(flips["documents"] for flips in each):
        hits = sum(round(flips["share"] * flips["documents"]) for flips in each)
        yield f"{hits / size:.1%} of answers flip{_interval(share_interval(hits, size), '.1%')}"


def _interval(ends: Sequence[float] | None, form: str) -> str:
    return f" (95%: {ends[0]:{form}} to {ends[1]:{form}})" if ends else ""


def _shared_lines(by_task: Mapping[str, Any]) -> Iterator[str]:
    notes, reasons = list[_Said](), list[_Said]()
    for task, details in by_task.items():
        for kind, entry in details["kinds"].items():
            notes += [(kind, task, note) for note in entry["notes"]]
            if entry.get("reason", NOT_WANTED) != NOT_WANTED:
                reasons.append((kind, task, entry["reason"]))
    for kinds, tasks, note in _merged(notes):
        yield f"{' and '.join(kinds).capitalize()} of {some_of(tasks)}: {note}"
    for kinds, tasks, reason in _merged(reasons):
        listed = " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
        yield f"No {listed} for {some_of(tasks)}: {reason}"


def _merged(said: Sequence[_Said]) -> list[tuple[list[str], list[str], str]]:
    """Kinds and tasks that have the same thing to say share a line."""
    tasks_of: dict[tuple[str, str], list[str]] = {}
    for kind, task, text in said:
        tasks_of.setdefault((kind, text), []).append(task)
    kinds_of: dict[tuple[tuple[str, ...], str], list[str]] = {}
    for (kind, text), tasks in tasks_of.items():
        kinds_of.setdefault((tuple(tasks), text), []).append(kind)
    return [(kinds, list(tasks), text) for (tasks, text), kinds in kinds_of.items()]
