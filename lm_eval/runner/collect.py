"""Gets a reply for every request: from the journal if it has one, else from the model."""

import logging
import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import chain

from lm_eval.core.backend import Backend
from lm_eval.core.errors import EvalError
from lm_eval.core.records import Reply, Request
from lm_eval.core.secrets import redact
from lm_eval.runner.journal import Journal
from lm_eval.runner.progress import show_progress

log = logging.getLogger(__name__)

Stream = Generator[tuple[Request, Reply], None, None]


@dataclass(frozen=True, slots=True)
class Collected:
    replies: dict[Request, Reply] = field(default_factory=dict)
    reused: set[Request] = field(default_factory=set)  # those that an earlier run paid for


def collect_replies(
    backend: Backend, requests: Sequence[Request], journal: Journal | None, *, fresh: bool
) -> Collected:
    saved = journal.recall(requests) if journal and not fresh else {}
    collected = Collected(saved, set(saved))
    if saved:
        log.info(
            f"Resuming: {len(saved):,} of {len(requests):,} replies are saved, so "
            f"{len(requests) - len(saved):,} remain. --fresh starts over."
        )
    # A second round asks again for saved replies that turn out to be another model's.
    while missing := [request for request in requests if request not in collected.replies]:
        _ask(backend, missing, journal, collected, fresh)
    return collected


def _ask(
    backend: Backend,
    requests: list[Request],
    journal: Journal | None,
    collected: Collected,
    fresh: bool,
) -> None:
    served_before = {collected.replies[request].served_model for request in collected.reused}
    served_before.discard(None)

    def keep(request: Request, reply: Reply) -> None:
        reply = _checked(reply)
        if journal and fresh and not collected.replies:
            journal.forget(requests)  # only now, so that a wrong key doesn't cost the cache
        if journal and served_before and reply.served_model not in {None, *served_before}:
            _discard_reused(journal, collected, served_before, reply.served_model)
            served_before.clear()
        if journal and reply.error is None:
            journal.record(request, reply)
        collected.replies[request] = reply

    try:
        _drain(_replies(backend, requests), keep, len(requests))
    finally:
        if journal:
            journal.commit()
    if unanswered := sum(request not in collected.replies for request in requests):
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
    return reply


def _discard_reused(
    journal: Journal, collected: Collected, before: set[str | None], now: str | None
) -> None:
    log.warning(
        "The server now answers as %r, but the saved replies are from %s. Asking for them again.",
        now,
        " and ".join(sorted(map(repr, before))),
    )
    journal.forget(list(collected.reused))
    while collected.reused:
        del collected.replies[collected.reused.pop()]
