"""The loop. Each document is a generator that yields requests and receives their replies.

    def evaluate(question):
        [draft] = yield Ask(writer, [request_for(question)])
        [answer] = yield Ask(editor, [request_for(draft)])
        return answer

A document's code reads as if it ran alone, and all of it runs on the caller's thread.
`run_documents` serves what the documents wait for in three ways:

- An API gets each request at once, and a document goes on as soon as it has its own replies.
- A local model gets all that is waiting as one batch, so it sees every prefix that documents share.
- Any other step, such as a scorer, gets its batch when no model or thread has work left.

Every model is asked through `JournalledModel`, which saves each reply and reuses the saved ones.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import chain, islice
from operator import attrgetter
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from lm_eval.core.backend import (
    Backend,
    Channel,
    ConcurrentBackend,
    Priority,
    Wake,
    capabilities_of,
)
from lm_eval.core.errors import OUT_OF_BUDGET, EvalError, OutOfBudgetError, UsageError
from lm_eval.core.notices import Notice, notify
from lm_eval.core.records import Reply, Request
from lm_eval.core.secrets import redact
from lm_eval.models.tokenization import ALTERED_AT_JOIN
from lm_eval.results.summary import Usage
from lm_eval.runner.progress import Progress
from lm_eval.runner.resume import RunJournal, corrections_off

Answer = tuple[Request, Reply]
T = TypeVar("T")

# For so long after other work began, a batch waits for the documents that it may bring.
_THREAD_SECONDS, _API_SECONDS = 0.1, 5.0


class Responder:
    """Whatever answers documents: a model, or a step such as a task's scorer."""

    is_model = False  # documents may come back to it many times, so it waits for no slow one
    is_concurrent = False  # it is asked through `connect`, and not through `respond`
    holds_weights = False  # the loop keeps only one such responder loaded

    def respond(self, requests: Sequence[Any]) -> Sequence[Any]:
        """A reply for each request, in order."""
        raise NotImplementedError

    def connect(self, wake: Wake) -> Channel[Any]:
        """Equal requests that are in flight together are sent once."""
        raise NotImplementedError

    def release(self) -> None:
        """Free its weights. A later `respond` loads them again."""


class Ask(NamedTuple):
    model: Responder
    requests: Sequence[Any]


Steps = Generator[Ask, Sequence[Any], T]

_PARTS, _THREAD = Responder(), Responder()  # the loop itself answers these


def run_documents(documents: Iterable[Steps[T]], loaded: list[Responder] | None = None) -> list[T]:
    """Run them all to their end, and give what each returns, in order.

    `loaded` holds the responder whose weights are in memory, if any, from one call to the next.
    """
    with closing(_Loop([] if loaded is None else loaded)) as loop:
        return loop.run(documents)


def together(parts: Iterable[Steps[T]]) -> Steps[list[T]]:
    """Run parts of a document that don't wait on each other. An error in one ends the run."""
    return list((yield Ask(_PARTS, list(parts))))


def result_of(future: "Future[T]") -> Steps[T]:
    """Wait for work on another thread. Its exception is raised in the document that waits."""
    yield Ask(_THREAD, [future])
    return future.result()


@dataclass(slots=True, eq=False)
class _Part:
    """A document, or a part of one, with what it is waiting for."""

    order: Priority = ()  # its place among the documents, and then among their parts
    parent: "_Part | None" = None
    requests: Sequence[Any] = ()
    replies: Any = None
    missing: int = 0


@dataclass(slots=True)
class _Connection:
    channel: Channel[Any]
    # For each request in flight: when it was sent, and each part that waits, with its position.
    awaited: dict[Any, tuple[float, list[tuple[_Part, int]]]] = field(default_factory=dict)


class _Loop:
    def __init__(self, loaded: list[Responder]) -> None:
        self._loaded = loaded
        self._live: dict[_Part, Steps[Any]] = {}
        self._ready: deque[_Part] = deque()  # they have their replies
        self._waiting: defaultdict[Responder, list[_Part]] = defaultdict(list)  # not yet served
        self._on_threads: dict[_Part, float] = {}  # with the time at which each began to wait
        self._connections: dict[Responder, _Connection] = {}
        self._open_channels = ExitStack()
        # From other threads: a part whose future is done, or None if a channel has replies.
        self._events: SimpleQueue[_Part | None] = SimpleQueue()
        self._last: Responder | None = None
        # For each waiting responder: the batches before it was asked, and its earliest part.
        # Not the order of arrival, which would let an API's timing decide the order of scorers.
        self._turns: dict[Responder, tuple[int, Priority]] = {}
        self._batches = 0

    def run(self, documents: Iterable[Steps[T]]) -> list[T]:
        root = _Part()
        self._start(root, list(documents))
        while root.missing:
            if self._ready:
                self._advance(self._ready.popleft())
            elif connected := self._waiting.keys() & self._connections.keys():
                self._send(connected.pop())
            elif not self._waiting:
                self._receive(None)
            elif not self._receive(self._patience(model := self._next())):
                (self._connect if model.is_concurrent else self._run_batch)(model)
        results: list[T] = root.replies
        return results

    def close(self) -> None:
        """After an error or Ctrl-C, each document's `finally` runs, and paid replies are saved."""
        with self._open_channels, ExitStack() as documents:
            for steps in self._live.values():
                documents.callback(steps.close)

    def _start(self, parent: _Part, parts: Sequence[Steps[Any]]) -> None:
        self._expect(parent, len(parts))
        for position, steps in enumerate(parts):
            part = _Part((*parent.order, position), parent)
            self._live[part] = steps
            self._ready.append(part)

    def _advance(self, part: _Part) -> None:
        assert part.parent is not None
        try:
            model, part.requests = self._live[part].send(part.replies)
        except StopIteration as end:
            del self._live[part]
            self._answer(part.parent, part.order[-1], end.value)
            return
        if model is _PARTS:
            self._start(part, part.requests)
        elif model is _THREAD:
            self._on_threads[part] = time.monotonic()
            part.requests[0].add_done_callback(lambda _: self._events.put(part))
        else:
            self._waiting[model].append(part)
            turn = self._batches, part.order
            self._turns[model] = min(turn, self._turns.get(model, turn))

    def _expect(self, part: _Part, count: int) -> None:
        part.replies, part.missing = [None] * count, count
        if not count:
            self._ready.append(part)

    def _answer(self, part: _Part, position: int, reply: Any) -> None:
        part.replies[position] = reply
        part.missing -= 1
        if not part.missing:
            self._ready.append(part)

    def _next(self) -> Responder:
        """Stay with one responder while it is wanted, since to change may mean to load weights."""

        def rank(each: Responder) -> tuple[Any, ...]:
            merits = each.is_concurrent, each.is_model, each is self._last, each in self._loaded
            return [not merit for merit in merits], self._turns[each]

        return min(self._waiting, key=rank)

    def _patience(self, model: Responder) -> float | None:
        """How many seconds it should wait for work in flight, or None to wait for all."""
        ends = [began + _THREAD_SECONDS for began in islice(reversed(self._on_threads.values()), 1)]
        for connection in () if model.is_concurrent else self._connections.values():
            newest = islice(reversed(connection.awaited.values()), 1)
            ends += [sent + _API_SECONDS for sent, _ in newest]
        if ends and not model.is_model:
            return None
        return max(max(ends, default=0) - time.monotonic(), 0)

    def _take(self, model: Responder) -> list[_Part]:
        del self._turns[model]
        return sorted(self._waiting.pop(model), key=attrgetter("order"))

    def _run_batch(self, model: Responder) -> None:
        if not model.is_model:  # a scorer may fork, so no thread of ours may be at work
            self._connections.clear()
            self._open_channels.close()
        if model.holds_weights and model not in self._loaded:
            for other in self._loaded:
                other.release()
            self._loaded[:] = [model]
        parts, self._last = self._take(model), model
        self._batches += 1
        replies = iter(model.respond([request for part in parts for request in part.requests]))
        for part in parts:
            part.replies = list(islice(replies, len(part.requests)))
        self._ready += parts

    def _connect(self, model: Responder) -> None:
        channel = model.connect(lambda: self._events.put(None))
        self._connections[model] = _Connection(self._open_channels.enter_context(closing(channel)))

    def _send(self, model: Responder) -> None:
        connection, now, new = self._connections[model], time.monotonic(), {}
        for part in self._take(model):
            self._expect(part, len(part.requests))
            for position, request in enumerate(part.requests):
                if request not in connection.awaited:
                    connection.awaited[request], new[request] = (now, []), part.order
                connection.awaited[request][1].append((part, position))
        connection.channel.send(new)

    def _receive(self, seconds: float | None) -> bool:
        """Wait for work in flight, and take all that has finished. False if nothing has."""
        events = []
        with suppress(Empty):
            events.append(self._events.get(timeout=seconds))
            events += [self._events.get() for _ in range(self._events.qsize())]
        for part in filter(None, events):
            del self._on_threads[part]
            self._ready.append(part)
        for connection in self._connections.values():
            for request, reply in connection.channel.receive():
                for part, position in connection.awaited.pop(request)[1]:
                    self._answer(part, position, reply)
        return bool(events or self._ready)


class JournalledModel(Responder):
    """A backend whose replies come from the journal if it has them, and go there otherwise."""

    is_model = True

    def __init__(
        self,
        backend: Backend,
        journal: RunJournal,
        *,
        progress: Progress | None = None,
        is_lent: bool = False,
        is_quiet: bool = False,
    ) -> None:
        """With `progress`, all calls are parts of one job, and each request gets its own reply.

        Without, a request may get the reply to an equal one of an earlier call. A model that
        `is_lent` is never released, so it stays ready for its owner's next run. One that
        `is_quiet` says nothing of its progress, or of resuming.
        """
        self.backend, self.journal, self.usage = backend, journal, Usage(backend)
        self.holds_weights = not capabilities_of(backend).is_api
        self.is_concurrent = is_concurrent(backend)
        self.progress = progress or Progress(is_shown=not is_quiet)
        self._is_one_job, self._is_lent, self._is_quiet = bool(progress), is_lent, is_quiet
        self._off = corrections_off(backend)

    def respond(self, requests: Sequence[Request]) -> list[Reply]:
        replies = self.recall(requests)
        if missing := [request for request in requests if request not in replies]:
            with self.asking(missing), closing(self._stream(missing)) as stream:
                try:
                    replies.update(self.keep(stream))
                except KeyboardInterrupt as interrupt:
                    # A backend may hold replies that are paid for. It hands them over, then raises.
                    with suppress(StopIteration):
                        replies.update(self.keep(chain([stream.throw(interrupt)], stream)))
                    raise
        if unanswered := sum(request not in replies for request in missing):
            raise EvalError(f"The backend left {unanswered} of {len(missing)} requests unanswered.")
        in_order = [replies[request] for request in requests]
        self.usage.add(in_order)
        return in_order

    def connect(self, wake: Wake) -> Channel[Request]:
        return _JournalledChannel(self, wake)

    def release(self) -> None:
        if not self._is_lent:
            self.backend.close()

    def recall(self, requests: Sequence[Request]) -> dict[Request, Reply]:
        """The saved replies that may be used. The other requests are about to be paid for."""
        journal = self.journal
        may_reuse = journal.is_resumed or not self._is_one_job
        replies = journal.reusable(self.backend, requests) if may_reuse else {}
        if replies and journal.is_resumed and not (journal.has_announced or self._is_quiet):
            self._announce_resuming(len(replies), len(requests))
        self.progress.skip(list(replies))
        self.usage.reused += len(replies)
        for request, reply in replies.items():
            journal.watch.accept(request, reply)
        return replies

    @contextmanager
    def asking(self, requests: Sequence[Request]) -> Iterator[None]:
        file = self.journal.file
        with self.progress.showing(requests), file.recording() if file else nullcontext():
            yield

    def keep(self, answers: Iterable[Answer]) -> Iterator[Answer]:
        """Check and save each new reply, while `asking`."""
        file, watch, run = self.journal.file, self.journal.watch, self.journal.run
        for request, given in answers:
            reply = _checked(given)
            if reply.error is None and not run.allow_mixed_models:
                try:
                    watch.check(self.backend, reply)
                    watch.accept(request, reply)
                except OutOfBudgetError:  # so it may be another model's
                    reply = Reply(error=OUT_OF_BUDGET)
            if reply.error is None and file:
                file.record(request, reply, self._off)
            self.progress.advance(request)
            yield request, reply

    def _stream(self, requests: list[Request]) -> Generator[Answer, None, None]:
        """A generator, whatever kind of iterator the backend gives."""
        if file := self.journal.file:
            yield from self.backend.stream_resumably(requests, file)
        elif self.backend.price_share < 1:  # `stream` would pay the full price
            raise UsageError("Give use_cache, so that a model object's batch jobs can be saved.")
        else:
            yield from self.backend.stream(requests)

    def _announce_resuming(self, saved: int, asked: int) -> None:
        self.journal.has_announced = True
        began = self.journal.started.date()
        which = "" if began == date.today() else f" the run of {began}"
        if self.progress.episodes:
            notify("resuming_episodes", which=which)
        elif not self._is_one_job or self.progress.requests == asked:
            notify("resuming", which=which, saved=saved, asked=asked, missing=asked - saved)
        else:
            notify("resuming_in_parts", which=which)


def is_concurrent(backend: Backend) -> bool:
    return isinstance(backend, ConcurrentBackend) and backend.is_concurrent


class _JournalledChannel(Channel[Request]):
    def __init__(self, model: JournalledModel, wake: Wake) -> None:
        self._model, self._wake, self._stack = model, wake, ExitStack()
        self._at_hand: deque[Answer] = deque()
        self._backend: Channel[Request] | None = None  # a run that has every reply needs none
        self._has_failed = False

    def send(self, requests: Mapping[Request, Priority]) -> None:
        model = self._model
        saved = model.recall(list(requests))
        self._at_hand += saved.items()
        missing = [request for request in requests if request not in saved]
        if self._backend:
            model.progress.add(missing)
        elif missing:
            assert isinstance(model.backend, ConcurrentBackend)
            self._stack.enter_context(model.asking(missing))
            self._backend = model.backend.connect(self._wake)
        if self._backend and (asked := {r: requests[r] for r in missing}):
            self._backend.send(asked)
        if self._at_hand:
            self._wake()

    def receive(self) -> Iterator[Answer]:
        try:
            self._at_hand += self._model.keep(self._backend.receive() if self._backend else ())
        except Exception:
            self._has_failed = True  # perhaps because the replies are now another model's
            raise
        answers, self._at_hand = self._at_hand, deque()
        if answers:
            self._model.usage.add([reply for _, reply in answers])
        return iter(answers)

    def close(self) -> None:
        with self._stack:
            if self._backend:
                try:
                    self._backend.close()
                finally:
                    with suppress(EvalError):  # it must not hide what is ending the run
                        if not self._has_failed:
                            self.receive()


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
