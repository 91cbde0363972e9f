"""What --holistic asks of a model besides its replies: their time and their probabilities."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lm_eval.config.holistic_options import PERTURBATIONS
from lm_eval.config.problems import describe
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.corrections import corrections_of
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Reply, Request
from lm_eval.core.secrets import redact
from lm_eval.core.wording import count
from lm_eval.holistic.confidence import is_written, writes_one_reply
from lm_eval.holistic.notes import notes_of, with_notes
from lm_eval.runner.collect import Collected, collect_replies
from lm_eval.runner.preview import TaskPreview, preview, total_cost
from lm_eval.runner.resume import RunJournal
from lm_eval.task.plan import TaskPlan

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
