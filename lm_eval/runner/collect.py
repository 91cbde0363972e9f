"""Gets a reply for every request: from the journal if it has one, else from the model."""

import logging
import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import chain

from lm_eval.core.backend import Backend
from lm_eval.core.errors import EvalError
from lm_eval.core.notices import Notice
from lm_eval.core.records import Reply, Request
from lm_eval.core.secrets import redact
from lm_eval.models.tokenization import ALTERED_AT_JOIN
from lm_eval.runner.progress import show_progress
from lm_eval.runner.resume import RunJournal, rows_off

log = logging.getLogger(__name__)

Stream = Generator[tuple[Request, Reply], None, None]


@dataclass(frozen=True, slots=True)
class Collected:
    replies: dict[Request, Reply] = field(default_factory=dict)
    reused: set[Request] = field(default_factory=set)  # those that an earlier run paid for


def collect_replies(
    backend: Backend, requests: Sequence[Request], attempt: RunJournal
) -> Collected:
    saved = attempt.reusable(backend, requests)
    collected = Collected(saved, set(saved))
    if saved:
        began = attempt.started.date()
        log.info(
            f"Resuming{'' if began == date.today() else f' the run of {began}'}: {len(saved):,} of "
            f"{len(requests):,} replies are saved, so {len(requests) - len(saved):,} remain. "
            "--fresh starts over."
        )
    for request, reply in saved.items():
        attempt.watch.accept(request, reply)
    if missing := [request for request in requests if request not in saved]:
        _ask(backend, missing, attempt, collected.replies)
    return collected


def _ask(
    backend: Backend, requests: list[Request], attempt: RunJournal, replies: dict[Request, Reply]
) -> None:
    journal, watch, off = attempt.journal, attempt.watch, rows_off(backend)

    def keep(request: Request, reply: Reply) -> None:
        reply = _checked(reply)
        if journal and attempt.run.fresh and not replies:
            journal.forget(requests)  # only now, so that a wrong key doesn't cost the cache
        if reply.error is None and not attempt.run.allow_mixed_models:
            watch.check(backend, reply)
            watch.accept(request, reply)
        if reply.error is None and journal:
            journal.record(request, reply, off)
        replies[request] = reply

    with journal.recording() if journal else nullcontext():
        _drain(_replies(backend, requests), keep, len(requests))
    if unanswered := sum(request not in replies for request in requests):
        raise EvalError(f"The backend left {unanswered} of {len(requests)} requests unanswered.")


def _replies(backend: Backend, requests: list[Request]) -> Stream:
    """A generator, whatever kind of iterator the backend gives."""
    yield from backend.stream([request for request in requests if not request.unanswerable])
    yield from ((r, Reply(error=r.unanswerable)) for r in requests if r.unanswerable)


def _drain(stream: Stream, keep: Callable[[Request, Reply], None], total: int) -> None:
    with closing(stream), show_progress(total) as advance:
        try:
            for request, reply in stream:
                keep(request, reply)
                advance()
        except KeyboardInterrupt as interrupt:
            # A backend may hold replies that are paid for. It hands them over, then raises this.
            with suppress(StopIteration):
                for request, reply in chain([stream.throw(interrupt)], stream):
                    keep(request, reply)
            raise


def _checked(reply: Reply) -> Reply:
    if reply.error is not None:
        return replace(reply, value=None, error=redact(reply.error) or "no reason given")
    number = reply.value[0] if isinstance(reply.value, tuple) else reply.value
    if isinstance(number, float) and math.isnan(number):
        # NaN loses every comparison, so the first choice would always win.
        return Reply(error="the model gave a log-probability of NaN")
    if ALTERED_AT_JOIN in reply.caveats:
        return Reply(error=str(Notice(ALTERED_AT_JOIN)))
    return reply
