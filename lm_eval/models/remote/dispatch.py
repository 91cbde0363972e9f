"""Runs a backend's calls concurrently on a thread of their own, behind a plain iterator.

The thread has its own event loop. So it works inside a notebook's loop, and it goes on reading
responses, and timing them correctly, while the caller is busy.
"""

import asyncio
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.notices import notify
from lm_eval.core.records import Reply, Request, RequestId
from lm_eval.models.remote.client import ApiClient
from lm_eval.models.remote.failures import CallFailure
from lm_eval.models.remote.replies import NO_ROOM_TO_REASON, REASONING_BUDGET

Answer = tuple[Request, Reply]

_HEAD_START_SECONDS = 1.0  # for the first job to show a wrong key or address, alone
_GRACE_SECONDS = 2.0  # for replies in flight, which are paid for, once the run has to stop
_SHUTDOWN_SECONDS = 5.0
_MOST_HELD_JOBS = 32
# A run stops if so many replies, and such a share, ran out of tokens while reasoning, and so
# many requests are still to be paid for.
_FEWEST_OUT_OF_TOKENS, _SHARE_OUT_OF_TOKENS, _FEWEST_REMAINING = 8, 0.2, 32


class Job(NamedTuple):
    """Requests that are sent together, each with the item that `send` takes for it."""

    send: Callable[[Sequence[Any], ApiClient], Awaitable[list[Reply]]]
    batch: Sequence[tuple[Request, Any]]


class Dispatcher:
    """Keeps a client's thread and event loop until `close`, garbage collection or exit."""

    def __init__(self, client: ApiClient) -> None:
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

    def stream(
        self,
        requests: Sequence[Request],
        jobs_for: Callable[[Sequence[Request]], list[Job]],
        headers: dict[str, str],
    ) -> Iterator[Answer]:
        """Yield each answer as it arrives."""
        self.client.transport.headers = headers
        pool = _WorkerPool(self.client, jobs_for(requests))
        yield from self._run(pool)
        self._check_repeats_differ(pool.sampled)
        if pool.held and self.client.state.gives_finish_reasons:
            pool = _WorkerPool(self.client, jobs_for([request for request, _ in pool.held]))
            yield from self._run(pool)
        yield from pool.held

    def _check_repeats_differ(self, sampled: Mapping[RequestId, list[int]]) -> None:
        """Warn once of a server that decodes greedily although it is asked to sample."""
        repeated = [replies for replies in sampled.values() if len(replies) > 1]
        if repeated and not self.client.state.repeats_compared:
            self.client.state.repeats_compared = True
            if all(len(set(replies)) == 1 for replies in repeated):
                notify("api_repeats_all_equal")

    def _run(self, pool: "_WorkerPool") -> Iterator[Answer]:
        try:
            self._loop.call_soon_threadsafe(pool.start)
            while delivery := pool.deliveries.get():
                count, taken = delivery
                for _ in range(count):
                    yield pool.ready.popleft()
                _call_soon(self._loop, taken.set)
        except KeyboardInterrupt:
            self._stop(pool)
            yield from pool.ready
            raise
        finally:
            self._stop(pool)
        if pool.task.cancelled():
            raise EvalError("The backend was closed while it had requests to answer.")
        pool.task.result()

    def _stop(self, pool: "_WorkerPool") -> None:
        _call_soon(self._loop, lambda: pool.task.cancel())
        # An abandoned iterator may be collected on the loop's own thread.
        if self.is_open and threading.current_thread() is not self._thread:
            pool.finished.wait(_SHUTDOWN_SECONDS)


def _serve(loop: asyncio.AbstractEventLoop, client: ApiClient) -> None:
    async def clean_up() -> None:
        await _cancel(list(asyncio.all_tasks() - {asyncio.current_task()}))
        await client.transport.close()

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


class _WorkerPool:
    """Works through one stream's jobs. Its methods run on the event loop."""

    def __init__(self, client: ApiClient, jobs: Sequence[Job]) -> None:
        self.ready: deque[Answer] = deque()
        # For each finished job, how many answers it added and the event by which the caller
        # confirms them. None follows the last.
        self.deliveries: SimpleQueue[tuple[int, asyncio.Event] | None] = SimpleQueue()
        self.held: list[Answer] = []
        # For each prompt, the hashes of its sampled replies.
        self.sampled: defaultdict[RequestId, list[int]] = defaultdict(list)
        self.finished = threading.Event()
        self._client, self._state = client, client.state
        self._jobs = iter(jobs)
        self._size = min(client.limiter.ceiling, len(jobs))
        self._remaining = sum(len(job.batch) for job in jobs)
        self._held_jobs = 0
        self._first_answer = asyncio.Event()

    def start(self) -> None:
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._finish)

    def _finish(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled():
            task.exception()  # so that asyncio doesn't log it if the caller has left
        self.finished.set()
        self.deliveries.put(None)

    async def _run(self) -> None:
        workers = [asyncio.create_task(self._work(number)) for number in range(self._size)]
        try:
            await asyncio.gather(*workers)
        except Exception:
            await self._client.limiter.drain(_GRACE_SECONDS)
            raise
        finally:
            await _cancel(workers)
            self._client.resume()

    async def _work(self, number: int) -> None:
        if number and not self._state.answered:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._first_answer.wait(), _HEAD_START_SECONDS)
        # Requests that leave together return together, and would wait for one another here.
        await asyncio.sleep(number / 1000)
        for job in self._jobs:
            await self._do(job)

    async def _do(self, job: Job) -> None:
        requests, items = zip(*job.batch, strict=True)
        try:
            replies = await job.send(items, self._client)
        except CallFailure as failure:
            if len(job.batch) > 1:
                # One bad prompt must not fail the others in its batch.
                for entry in job.batch:
                    await self._do(Job(job.send, [entry]))
                return
            replies = [Reply(error=str(failure))]
        answers = list(zip(requests, replies, strict=True))
        for request, reply in answers:
            if request.generation and request.generation.do_sample and reply.value:
                prompt = request.id._replace(draw=0)
                self.sampled[prompt].append(hash((reply.value, reply.reasoning)))
        await self._deliver(self._hold_unfinished(answers))
        self._check_reasoning_budget(replies)

    async def _deliver(self, answers: list[Answer]) -> None:
        """Wait until the caller has dealt with them, so that a kill loses one job a worker."""
        taken = asyncio.Event()
        self.ready += answers
        self.deliveries.put((len(answers), taken))
        self._first_answer.set()
        await taken.wait()

    def _hold_unfinished(self, answers: list[Answer]) -> list[Answer]:
        """Return the answers that can be delivered now.

        A streamed reply with no finish reason was broken off only if the server gives other
        replies one, so the first few are held until that is known.
        """
        is_unfinished = any(
            reply.timing and reply.timing.first_token and not reply.finish_reason
            for _, reply in answers
        )
        if not is_unfinished or self._held_jobs >= _MOST_HELD_JOBS:
            return answers
        self.held += answers
        self._held_jobs += 1
        if self._held_jobs < _MOST_HELD_JOBS or self._state.gives_finish_reasons:
            return []
        released, self.held = self.held, []
        return released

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
                f"{state.replies} replies. Give it room with --gen_kwargs "
                f"max_gen_toks={REASONING_BUDGET} or more, or turn its reasoning off. To score "
                "such replies as they are, add room_to_reason=false to --model_args."
            )
