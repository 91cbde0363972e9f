"""Runs a backend's calls concurrently on a thread of their own, behind a channel or an iterator.

The thread has its own event loop. So it works inside a notebook's loop, and it goes on reading
responses, and timing them correctly, while the caller is busy.
"""

import asyncio
import heapq
import itertools
import threading
import weakref
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from lm_eval.core.backend import Channel, ConcurrentBackend, Priority, Wake
from lm_eval.core.errors import EvalError, UsageError, flags
from lm_eval.core.notices import notify
from lm_eval.core.records import Reply, Request, RequestId
from lm_eval.models.generation import NO_ROOM_TO_REASON, REASONING_BUDGET
from lm_eval.models.remote.client import Client, ServerState
from lm_eval.models.remote.endpoint import ClientOptions
from lm_eval.models.remote.failures import CallFailure

Answer = tuple[Request, Reply]
T = TypeVar("T")
SomeClient = TypeVar("SomeClient", bound=Client)

_HEAD_START_SECONDS = 1.0  # for the first job to show a wrong key or address, alone
_GRACE_SECONDS = 2.0  # for replies in flight, which are paid for, once the run has to stop
_SHUTDOWN_SECONDS = 5.0
_MOST_HELD_JOBS = 32
# A run stops if so many replies, and such a share, ran out of tokens while reasoning, and so
# many requests are still to be paid for.
_FEWEST_OUT_OF_TOKENS, _SHARE_OUT_OF_TOKENS, _FEWEST_REMAINING = 8, 0.2, 32


class Job(NamedTuple):
    """Requests that are sent together, each with the item that `send` takes for it."""

    send: Callable[[Sequence[Any], Any], Awaitable[list[Reply]]]  # with the backend's client
    batch: Sequence[tuple[Request, Any]]
    may_be_held: bool = True


JobsFor = Callable[[Sequence[Request]], list[Job]]


class DispatchedBackend(ConcurrentBackend, Generic[SomeClient]):
    """The base of APIs and applications. It turns requests into jobs, and a client sends them."""

    def __init__(self, options: ClientOptions) -> None:
        self.options, self._state = options, ServerState()
        self._dispatcher: Dispatcher[SomeClient] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_dispatcher": None}  # a copy opens its own connection

    @abstractmethod
    def _new_client(self) -> SomeClient: ...

    @abstractmethod
    def _jobs(self, requests: Sequence[Request]) -> list[Job]: ...

    def stream(self, requests: Sequence[Request]) -> Iterator[Answer]:
        if not requests:
            return
        jobs, arrived = self._checked_jobs(requests), SimpleQueue[None]()
        channel = _Channel(self._open_dispatcher(), lambda _: jobs, lambda: arrived.put(None))
        try:
            channel.send(dict.fromkeys(requests, ()))
            while channel.unanswered:
                arrived.get()
                yield from channel.receive()
            channel.close()
        except KeyboardInterrupt:
            channel.close()
            yield from channel.receive()
            raise
        finally:
            channel.cancel()

    def connect(self, wake: Wake) -> Channel[Request]:
        self.check_credentials()
        return _Channel(self._open_dispatcher(), self._checked_jobs, wake)

    def close(self) -> None:
        if self._dispatcher:
            self._dispatcher.close()

    def cost(
        self, tokens_in: int, tokens_out: int, cached: int = 0, written: int = 0
    ) -> float | None:
        return self.options.own_cost(tokens_in, tokens_out, cached, written)

    def get_execution_info(self) -> Mapping[str, Any]:
        return {
            "concurrency": self._state.peak_concurrency,
            "concurrency_limit": self.options.num_concurrent,
            "retries": self._state.retries,
            "rate_limited": self._state.rate_limited,
        }

    def _checked_jobs(self, requests: Sequence[Request]) -> list[Job]:
        self.check_credentials()
        self.check_requests(requests)
        return self._jobs(requests)

    def _open_dispatcher(self) -> "Dispatcher[SomeClient]":
        if not (self._dispatcher and self._dispatcher.is_open):
            self._dispatcher = Dispatcher(self._new_client())
        return self._dispatcher


class Dispatcher(Generic[SomeClient]):
    """Keeps a client's thread and event loop until `close`, garbage collection or exit."""

    def __init__(self, client: SomeClient) -> None:
        self.client = client
        self._loop = asyncio.new_event_loop()
        # The thread must not refer to this object, or an unclosed one would never be collected.
        self._thread = threading.Thread(
            target=_serve, args=(self._loop, client), name="lm_eval-api", daemon=True
        )
        self._thread.start()
        self.close = weakref.finalize(self, _shut_down, self._loop, self._thread)

    @property
    def is_open(self) -> bool:
        """False after `close`, and in a forked process, which doesn't inherit the thread."""
        return self.close.alive and self._thread.is_alive()

    def call_soon(self, callback: Callable[[], object]) -> None:
        _call_soon(self._loop, callback)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def wait_for(self, event: threading.Event) -> None:
        # An abandoned iterator may be collected on the loop's own thread.
        if self.is_open and threading.current_thread() is not self._thread:
            event.wait(_SHUTDOWN_SECONDS)


class _Channel(Channel[Request]):
    """The caller's side of a pool of workers. All channels share the client and its limits."""

    def __init__(self, dispatcher: Dispatcher[Any], jobs_for: JobsFor, wake: Wake) -> None:
        self.unanswered = 0
        self._dispatcher, self._jobs_for = dispatcher, jobs_for
        self._pool = _WorkerPool(dispatcher.client, wake)
        self._is_closed = False
        dispatcher.call_soon(self._pool.start)

    def send(self, requests: Mapping[Request, Priority]) -> None:
        jobs = self._jobs_for(list(requests))
        self.unanswered += sum(len(job.batch) for job in jobs)
        # Among themselves the jobs keep the backend's order, which may suit the server's cache.
        priorities = sorted(min(requests[request] for request, _ in job.batch) for job in jobs)
        self._dispatcher.call_soon(partial(self._pool.add, zip(priorities, jobs, strict=True)))

    def receive(self) -> Iterator[Answer]:
        pool, has_ended = self._pool, self._pool.finished.is_set()
        for _ in range(len(pool.ready)):
            answers, taken = pool.ready[0]
            while answers:
                self.unanswered -= 1
                yield answers.popleft()
            pool.ready.popleft()
            self._dispatcher.call_soon(taken.set)
        if has_ended and not self._is_closed:
            if pool.task.cancelled():
                raise EvalError("The backend was closed while it had requests to answer.")
            pool.task.result()

    def close(self) -> None:
        if self.unanswered:
            self._stop(self._pool.end)
        else:
            self.cancel()
            self._check_repeats_differ()

    def cancel(self) -> None:
        self._stop(self._pool.cancel)

    def _stop(self, how: Callable[[], object]) -> None:
        self._is_closed = True
        self._dispatcher.call_soon(how)
        self._dispatcher.wait_for(self._pool.finished)

    def _check_repeats_differ(self) -> None:
        """Warn once of a server that decodes greedily although it is asked to sample."""
        state = self._dispatcher.client.state
        repeated = [replies for replies in self._pool.sampled.values() if len(replies) > 1]
        if repeated and not state.repeats_compared:
            state.repeats_compared = True
            if all(len(set(replies)) == 1 for replies in repeated):
                notify("api_repeats_all_equal")


def _serve(loop: asyncio.AbstractEventLoop, client: Client) -> None:
    async def clean_up() -> None:
        await _cancel(list(asyncio.all_tasks() - {asyncio.current_task()}))
        await client.close()

    try:
        loop.run_forever()
    finally:
        loop.run_until_complete(clean_up())
        loop.close()


def _shut_down(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    _call_soon(loop, loop.stop)
    # The garbage collector may call this on any thread, and while it holds any lock.
    if threading.current_thread() is not thread:
        thread.join(_SHUTDOWN_SECONDS)


def _call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the loop is closed
        loop.call_soon_threadsafe(callback)


async def _cancel(tasks: Sequence["asyncio.Task[None]"]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class _JobQueue:
    """A queue that goes by priority while it is long, and by arrival once it is short.

    Otherwise the last few episodes would begin only as the others end, with most workers idle.
    """

    def __init__(self, short: int) -> None:
        self._heap: list[tuple[Priority, int, Job]] = []
        self._short, self._numbers, self._size = short, itertools.count(), asyncio.Semaphore(0)

    def put(self, priority: Priority, job: Job) -> None:
        heapq.heappush(self._heap, (priority, next(self._numbers), job))
        self._size.release()

    async def get(self) -> Job:
        await self._size.acquire()
        if len(self._heap) > self._short:
            return heapq.heappop(self._heap)[-1]
        self._heap.remove(oldest := min(self._heap, key=itemgetter(1)))
        heapq.heapify(self._heap)
        return oldest[-1]


class _WorkerPool:
    """Works through one channel's jobs. Its methods run on the event loop."""

    def __init__(self, client: Client, wake: Wake) -> None:
        # Each finished job's answers, with the event by which the caller confirms them.
        self.ready: deque[tuple[deque[Answer], asyncio.Event]] = deque()
        # For each prompt, the hashes of its sampled replies.
        self.sampled: defaultdict[RequestId, list[int]] = defaultdict(list)
        self.finished = threading.Event()
        self._client, self._state, self._wake = client, client.state, wake
        self._queue = _JobQueue(client.limiter.ceiling)
        self._open_jobs = self._remaining = 0  # the second counts their requests
        self._held: list[tuple[Job, list[Answer]]] = []
        self._held_jobs = 0
        self._first_answer, self._changed = asyncio.Event(), asyncio.Event()
        self._is_ending = False
        self._error: Exception | None = None

    def start(self) -> None:
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._finish)

    def add(self, jobs: Iterable[tuple[Priority, Job]]) -> None:
        for priority, job in jobs:
            self._queue.put(priority, job)
            self._open_jobs += 1
            self._remaining += len(job.batch)
        self._changed.set()

    def end(self, error: Exception | None = None) -> None:
        self._is_ending, self._error = True, self._error or error
        self._changed.set()

    def cancel(self) -> None:
        self.task.cancel()

    def _finish(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled():
            task.exception()  # so that asyncio doesn't log it if the caller has left
        self.finished.set()
        self._wake()

    async def _run(self) -> None:
        workers: list[asyncio.Task[None]] = []
        try:
            while not self._is_ending:
                wanted = range(len(workers), min(self._client.limiter.ceiling, self._open_jobs))
                workers += [asyncio.create_task(self._work(number)) for number in wanted]
                self._changed.clear()
                await self._changed.wait()
            await self._client.limiter.drain(_GRACE_SECONDS)
            if self._error:
                raise self._error
        finally:
            await _cancel(workers)
            self._client.resume()

    async def _work(self, number: int) -> None:
        if number and not self._state.answered:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._first_answer.wait(), _HEAD_START_SECONDS)
        # Requests that leave together return together, and would wait for one another here.
        await asyncio.sleep(number / 1000)
        try:
            while not self._is_ending:
                await self._do(await self._queue.get())
                self._open_jobs -= 1
                await self._settle_held()
        except Exception as error:
            self.end(error)

    async def _do(self, job: Job) -> None:
        requests, items = zip(*job.batch, strict=True)
        try:
            replies = await job.send(items, self._client)
        except CallFailure as failure:
            if len(job.batch) > 1:
                # One bad prompt must not fail the others in its batch.
                for entry in job.batch:
                    await self._do(job._replace(batch=[entry]))
                return
            replies = [Reply(error=str(failure))]
        answers = list(zip(requests, replies, strict=True))
        for request, reply in answers:
            if request.generation and request.generation.do_sample and reply.value:
                prompt = request.id._replace(draw=0)
                self.sampled[prompt].append(hash((reply.value, reply.reasoning)))
        self._first_answer.set()
        if job.may_be_held and self._held_jobs < _MOST_HELD_JOBS and any(map(_is_unended, replies)):
            self._held.append((job, answers))
            self._held_jobs += 1
        else:
            await self._deliver(answers)
        self._check_reasoning_budget(replies)

    async def _deliver(self, answers: Iterable[Answer]) -> None:
        """Wait until the caller has dealt with them, so that a kill loses one job a worker."""
        self.ready.append((deque(answers), taken := asyncio.Event()))
        self._wake()
        await taken.wait()

    async def _settle_held(self) -> None:
        """Send the held jobs again, or deliver their answers, if it is time.

        A streamed reply with no finish reason was broken off only if the server gives other
        replies one, so the first few are held until that is known.
        """
        if self._held and self._state.gives_finish_reasons:
            held, self._held = self._held, []
            self.add(((), job._replace(may_be_held=False)) for job, _ in held)
        elif self._held and (self._held_jobs >= _MOST_HELD_JOBS or not self._open_jobs):
            held, self._held = self._held, []
            await self._deliver(answer for _, answers in held for answer in answers)

    def _check_reasoning_budget(self, replies: Sequence[Reply]) -> None:
        state = self._state
        self._remaining -= len(replies)
        state.replies += len(replies)
        cut_off = sum(reply.unscored == NO_ROOM_TO_REASON for reply in replies)
        state.out_of_tokens += cut_off
        too_many = max(_FEWEST_OUT_OF_TOKENS, _SHARE_OUT_OF_TOKENS * state.replies)
        # The counts include earlier streams, and this one may have been given a larger budget.
        if cut_off and state.out_of_tokens >= too_many and self._remaining > _FEWEST_REMAINING:
            raise UsageError(
                f"The model reasons, and ran out of tokens in {state.out_of_tokens} of its first "
                f"{state.replies} replies. Give it room with {flags().gen_kwargs} "
                f"max_gen_toks={REASONING_BUDGET} or more, or turn its reasoning off. To score "
                f"such replies as they are, add room_to_reason=false to {flags().model_args}."
            )


def _is_unended(reply: Reply) -> bool:
    return bool(reply.timing and reply.timing.first_token and not reply.finish_reason)
