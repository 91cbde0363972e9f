"""Runs a backend's calls concurrently on a thread of their own, behind a plain iterator."""

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Reply, Request
from lm_eval.models.remote.client import ApiClient, ServerState
from lm_eval.models.remote.failures import CallFailure
from lm_eval.models.remote.replies import NO_ROOM_TO_REASON, REASONING_BUDGET

Item = TypeVar("Item")
Ask = Callable[[Sequence[Item], ApiClient], Awaitable[list[Reply]]]
Answers = list[tuple[Request, Reply]]
Deliver = Callable[[Answers], Awaitable[None]]
Job = Callable[[ApiClient, Deliver], Awaitable[None]]

_HEAD_START = 1.0  # seconds for the first job to show a wrong key or address, alone
_GRACE = 2.0  # seconds for replies in flight, which are paid for, once the run has to stop


def job(ask: Ask[Item], batch: Sequence[tuple[Request, Item]]) -> Job:
    """Ask about the items together, and deliver a reply for each request."""

    async def run(client: ApiClient, deliver: Deliver) -> None:
        try:
            replies = await ask([item for _, item in batch], client)
        except CallFailure as failure:
            if len(batch) > 1:
                # One bad prompt must not fail its neighbours.
                for entry in batch:
                    await job(ask, [entry])(client, deliver)
                return
            replies = [Reply(error=str(failure))]
        await deliver([(entry[0], reply) for entry, reply in zip(batch, replies, strict=True)])

    return run


def run_jobs(
    jobs: Sequence[Job], connect: Callable[[], ApiClient], workers: int
) -> Generator[tuple[Request, Reply], None, Answers]:
    """Yield each answer as it arrives, and return them all."""
    dispatcher = _Dispatcher(jobs, connect, workers)
    answers, handed_over = dispatcher.answers, 0
    try:
        while delivery := dispatcher.deliveries.get():
            end, taken = delivery
            for answer in answers[handed_over:end]:
                handed_over += 1
                yield answer
            dispatcher.acknowledge(taken)
    except KeyboardInterrupt:
        dispatcher.stop()
        yield from answers[handed_over:]
        raise
    finally:
        dispatcher.stop()
    if dispatcher.error:
        raise dispatcher.error
    return answers


class _Dispatcher:
    def __init__(self, jobs: Sequence[Job], connect: Callable[[], ApiClient], workers: int) -> None:
        self.answers: Answers = []
        # How far `answers` reached at each delivery, and None after the last.
        self.deliveries: SimpleQueue[tuple[int, asyncio.Event] | None] = SimpleQueue()
        self.error: BaseException | None = None
        self._jobs = iter(jobs)
        self._first_answer = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._main = self._loop.create_task(self._run(connect, min(workers, len(jobs))))
        self._thread = threading.Thread(target=self._serve, name="lm_eval-api", daemon=True)
        self._thread.start()

    def acknowledge(self, taken: asyncio.Event) -> None:
        self._loop.call_soon_threadsafe(taken.set)

    def stop(self) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._main.cancel)
            self._thread.join()
            self._loop.close()

    def _serve(self) -> None:
        try:
            self._loop.run_until_complete(self._main)
        except BaseException as error:
            self.error = error
        finally:
            self.deliveries.put(None)

    async def _run(self, connect: Callable[[], ApiClient], count: int) -> None:
        client = connect()
        workers = [asyncio.create_task(self._work(client, place)) for place in range(count)]
        try:
            await asyncio.gather(*workers)
        except Exception:
            client.pace.close()
            await client.pace.drain(_GRACE)
            raise
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            await client.close()

    async def _work(self, client: ApiClient, place: int) -> None:
        if place:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._first_answer.wait(), _HEAD_START)
            # Requests that leave together return together, and would wait for one another here.
            await asyncio.sleep(place / 1000)
        for job in self._jobs:
            await job(client, self._deliver)

    async def _deliver(self, answers: Answers) -> None:
        """A worker takes no new job until the caller has dealt with its last one.

        So a kill loses at most one job a worker, however slow the caller is.
        """
        taken = asyncio.Event()
        self.answers += answers
        self.deliveries.put((len(self.answers), taken))
        self._first_answer.set()
        await taken.wait()


_MOST_HELD = 32
_FEWEST_SPENT = 8
_SPENT_SHARE = 0.2
_WORTH_SAVING = 32  # requests


class Review:
    def __init__(self, history: ServerState, requests: int) -> None:
        # A stream with no finish reason is broken off only if the server gives others one.
        self.in_doubt: Answers = []
        self._history = history
        self._unanswered = requests
        self._has_held = 0

    def of(self, job: Job) -> Job:
        async def run(client: ApiClient, deliver: Deliver) -> None:
            async def review(answers: Answers) -> None:
                await deliver(self._certain(answers))
                self._stop_if_spent(answers)

            await job(client, review)

        return run

    def _certain(self, answers: Answers) -> Answers:
        replies = [reply for _, reply in answers]
        is_open = any(r.timing and r.timing.first_token and not r.finish_reason for r in replies)
        if not is_open or self._has_held >= _MOST_HELD:
            return answers
        self.in_doubt += answers
        self._has_held += 1
        if self._has_held < _MOST_HELD or self._history.marks_the_end:
            return []
        released, self.in_doubt = self.in_doubt, []
        return released

    def _stop_if_spent(self, answers: Answers) -> None:
        history = self._history
        self._unanswered -= len(answers)
        history.replies += len(answers)
        history.spent += sum(reply.unscored == NO_ROOM_TO_REASON for _, reply in answers)
        is_common = history.spent >= max(_FEWEST_SPENT, _SPENT_SHARE * history.replies)
        if is_common and self._unanswered > _WORTH_SAVING:
            raise UsageError(
                f"The model reasons, and ran out of tokens in {history.spent} of its first "
                f"{history.replies} replies. Give it room with --gen_kwargs "
                f"max_gen_toks={REASONING_BUDGET} or more, or turn its reasoning off. To score "
                "such replies as they are, add room_to_reason=false to --model_args."
            )


logger = logging.getLogger(__name__)


def warn_if_draws_coincide(answers: Iterable[tuple[Request, Reply]]) -> None:
    draws: defaultdict[object, list[object]] = defaultdict(list)
    for request, reply in answers:
        if request.generation and request.generation.do_sample and reply.value:
            draws[request.id._replace(draw=0)].append((reply.value, reply.reasoning))
    repeated = [texts for texts in draws.values() if len(texts) > 1]
    if repeated and all(len(set(texts)) == 1 for texts in repeated):
        logger.warning(
            "Every repeat of every prompt got the same reply, despite different seeds. The server "
            "may be ignoring the temperature, and the repeats then add nothing."
        )
