"""The loop. Each document is a generator that yields requests and receives their replies.

    def evaluate(question):
        [answer] = yield Ask(candidate, [request_for(question)])
        [verdict] = yield Ask(judge, [request_for(answer)])
        return verdict

`run_documents` gathers what all documents ask of one model into one batch. So a document's code
reads as if it ran alone, and a model still sees every prefix that documents share.
"""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from datetime import date
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.errors import EvalError
from lm_eval.core.notices import Notice, notify
from lm_eval.core.records import Reply, Request
from lm_eval.core.secrets import redact
from lm_eval.models.tokenization import ALTERED_AT_JOIN
from lm_eval.results.usage import Usage
from lm_eval.runner.progress import Progress
from lm_eval.runner.resume import RunJournal, corrections_off

T = TypeVar("T")


class Responder:
    """Whatever answers documents in batches: a model, or a step such as a task's scorer."""

    holds_weights = False  # the loop keeps only one such responder loaded

    def respond(self, requests: Sequence[Any]) -> Sequence[Any]:
        """A reply for each request, in order."""
        raise NotImplementedError

    def release(self) -> None:
        """Free its weights. A later `respond` loads them again."""


class Ask(NamedTuple):
    model: Responder
    requests: Sequence[Any]


Steps = Generator[Ask, Sequence[Any], T]


def run_documents(documents: Iterable[Steps[T]], loaded: list[Responder] | None = None) -> list[T]:
    """Run them all to their end, and give what each returns, in order.

    `loaded` holds the responder whose weights are in memory, if any, from one call to the next.
    """
    loaded = [] if loaded is None else loaded
    steps, replies = together(documents, loaded), None
    try:
        while True:
            model, requests = steps.send(replies)  # type: ignore[arg-type]
            if model.holds_weights and model not in loaded:
                for other in loaded:
                    other.release()
                loaded[:] = [model]
            replies = model.respond(requests)
    except StopIteration as end:
        results: list[T] = end.value
        return results


def together(documents: Iterable[Steps[T]], loaded: Sequence[Responder] = ()) -> Steps[list[T]]:
    """Several generators as one. A document can use it for parts that don't wait on each other."""
    results: list[Any] = []
    waiting: dict[Responder, list[tuple[int, Steps[T], Sequence[Any]]]] = {}

    def advance(position: int, steps: Steps[T], replies: Any) -> None:
        try:
            model, requests = steps.send(replies)
            waiting.setdefault(model, []).append((position, steps, requests))
        except StopIteration as end:
            results[position] = end.value

    for position, steps in enumerate(documents):
        results.append(None)
        advance(position, steps, None)
    model = None
    while waiting:
        # Stay with one model while it is wanted, since to change may mean to load weights.
        if model is None or model not in waiting:
            model = next((each for each in loaded if each in waiting), next(iter(waiting)))
        asking = sorted(waiting.pop(model), key=lambda each: each[0])
        replies = iter((yield Ask(model, [r for _, _, requests in asking for r in requests])))
        for position, steps, requests in asking:
            advance(position, steps, list(islice(replies, len(requests))))
    return results


class JournalledModel(Responder):
    """A backend whose replies come from the journal if it has them, and go there otherwise."""

    def __init__(
        self,
        backend: Backend,
        journal: RunJournal,
        *,
        progress: Progress | None = None,
        is_lent: bool = False,
    ) -> None:
        """With `progress`, all calls are parts of one known job, and none repeats another.

        A model that `is_lent` stays as it is, ready for its owner's next run.
        """
        self.backend, self.journal, self.usage = backend, journal, Usage(backend)
        self.holds_weights = not capabilities_of(backend).is_api
        self._progress, self._is_lent = progress, is_lent

    def respond(self, requests: Sequence[Request]) -> list[Reply]:
        has_nothing = self._progress and self.journal.began_empty
        replies = {} if has_nothing else self.journal.reusable(self.backend, requests)
        progress = self._progress or Progress()
        if replies:
            self._announce_resuming(len(replies), len(requests))
            progress.skip(list(replies))
        self.usage.reused += len(replies)
        for request, reply in replies.items():
            self.journal.watch.accept(request, reply)
        if missing := [request for request in requests if request not in replies]:
            with progress.showing(missing) as advance:
                self._ask(missing, replies, advance)
        if unanswered := sum(request not in replies for request in missing):
            raise EvalError(f"The backend left {unanswered} of {len(missing)} requests unanswered.")
        in_order = [replies[request] for request in requests]
        self.usage.add(in_order)
        return in_order

    def release(self) -> None:
        if not self._is_lent:
            self.backend.close()

    def _ask(
        self,
        requests: list[Request],
        replies: dict[Request, Reply],
        advance: Callable[[Request], None],
    ) -> None:
        file, watch, run = self.journal.file, self.journal.watch, self.journal.run
        off, forgets = corrections_off(self.backend), run.fresh and not self.journal.began_empty

        def keep(answers: Iterable[tuple[Request, Reply]]) -> None:
            for request, given in answers:
                reply = _checked(given)
                if file and forgets and not replies:
                    file.forget(requests)  # only now, so that a wrong key doesn't cost the cache
                if reply.error is None and not run.allow_mixed_models:
                    watch.check(self.backend, reply)
                    watch.accept(request, reply)
                if reply.error is None and file:
                    file.record(request, reply, off)
                replies[request] = reply
                advance(request)

        with file.recording() if file else nullcontext(), closing(self._stream(requests)) as stream:
            try:
                keep(stream)
            except KeyboardInterrupt as interrupt:
                # A backend may hold replies that are paid for. It hands them over, then raises.
                with suppress(StopIteration):
                    keep(chain([stream.throw(interrupt)], stream))
                raise

    def _stream(self, requests: list[Request]) -> Generator[tuple[Request, Reply], None, None]:
        """A generator, whatever kind of iterator the backend gives."""
        yield from self.backend.stream([r for r in requests if not r.unanswerable])
        yield from ((r, Reply(error=r.unanswerable)) for r in requests if r.unanswerable)

    def _announce_resuming(self, saved: int, asked: int) -> None:
        began = self.journal.started.date()
        which = "" if began == date.today() else f" the run of {began}"
        if not self._progress or self._progress.requests == asked:
            notify("resuming", which=which, saved=saved, asked=asked, missing=asked - saved)
        elif not self.usage.reused:
            notify("resuming_in_parts", which=which)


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
