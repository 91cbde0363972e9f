"""Answers requests through a provider's batch API, and pays once even if the run is killed.

Each request runs the coroutine that it would run for single calls, and is suspended at each call
until a job has the outcome. A call is named by its request and its number. So a resumed run makes
the same calls under the same names, and finds them in the jobs that the journal lists.
"""

import json
import time
import types
import uuid
from collections import Counter
from collections.abc import Coroutine, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from lm_eval.core.backend import PendingWork
from lm_eval.core.errors import OUT_OF_BUDGET, EvalError
from lm_eval.core.format import count
from lm_eval.core.notices import notify
from lm_eval.core.records import Reply, Request, Timing
from lm_eval.models.budget import Cost, active_budget
from lm_eval.models.remote import HttpCall, Json, PartialResponse
from lm_eval.models.remote.batch_apis import BatchApi, BatchJob, JobResults, NotFoundError, Outcome
from lm_eval.models.remote.client import ApiClient, ceiling_of, cost_of
from lm_eval.models.remote.dispatch import Answer, Job
from lm_eval.models.remote.failures import RESUME_HINT, RETRIED, CallFailure, FailureKind
from lm_eval.models.remote.queries import without
from lm_eval.models.remote.transport import read_whole

PRICE_SHARE = 0.5  # of the price of single calls, at both providers
_MOST_ATTEMPTS = 3  # each may take a day
_MOST_FAILED_ROUNDS = 20  # in a row, which is an outage of a quarter of an hour
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 2.0, 60.0
_LISTING_SECONDS = 60.0  # for a job whose creation was broken off to show in the provider's list
_ENVELOPE_BYTES = 4096
_MISREAD = (NotFoundError, LookupError, TypeError, ValueError)
_NO_OUTCOME = Outcome(408, "The batch job ended without this reply.")
_CANCELLED = Outcome(400, "The batch job was cancelled.")


class _Call(NamedTuple):
    call: HttpCall
    left_out: frozenset[str]

    @property
    def body(self) -> Json:
        return without(self.call.body, {*self.left_out, "stream"})


@types.coroutine
def _outcome_of(call: _Call) -> Generator[_Call, Any, tuple[Outcome, frozenset[str]]]:
    """A call's outcome, and the fields that were left out of it, perhaps by an earlier run."""
    result: tuple[Outcome, frozenset[str]] = yield call
    return result


class BatchClient(ApiClient):
    """Sends nothing itself: `post` suspends its caller until the call's job has ended."""

    async def post(self, call: HttpCall) -> tuple[PartialResponse, Timing]:
        refused, attempts_left = set[str](), min(self._most_failures, _MOST_ATTEMPTS)
        while True:
            wanted = _Call(call, frozenset(refused | self.state.left_out))
            outcome, left_out = await _outcome_of(wanted)
            try:
                response = read_whole(call, _Call(call, left_out).body, *outcome)
            except CallFailure as failure:
                message = self.scrub(str(failure))
                if failure.kind is FailureKind.FATAL:
                    raise self.fatal(message) from None
                if failure.field and failure.field not in left_out:
                    refused |= {*left_out, failure.field}
                elif failure.kind in RETRIED and attempts_left > 1:
                    attempts_left -= 1
                else:
                    raise CallFailure(message, failure.kind) from None
                self.state.retries += 1
            else:
                self._note_refused(left_out)
                response.left_out = left_out
                return response, Timing(0, 0)


@dataclass(slots=True)
class _SuspendedRequest:
    request: Request
    key: str  # the journal's, and then its number among equal requests
    steps: Coroutine[_Call, Any, list[Reply]]
    calls: int = 0

    @property
    def name(self) -> str:
        return f"{self.key}-{self.calls}"


@dataclass
class BatchRun:
    """Answers one set of requests."""

    api: BatchApi
    client: BatchClient
    prices: Cost  # of single calls
    pending: PendingWork

    def __post_init__(self) -> None:
        self._jobs = [BatchJob(**job) for job in self.pending.load() or ()]
        self._waiting: dict[str, tuple[_SuspendedRequest, _Call]] = {}
        self._answered, self._ended = set[str](), set[str]()  # requests' keys, and jobs' tags
        self._most_requests, self._one_at_a_time = self.api.most_requests, False
        self._missed_since: dict[str, float] = {}
        self._lost_jobs = 0
        self._budget, self._reserved = active_budget(), dict[str, float]()  # by the job's tag
        self._error: EvalError | None = None

    def stream(self, jobs: Sequence[Job]) -> Iterator[Answer]:
        equal, requests = Counter[str](), [job.batch[0][0] for job in jobs]
        try:
            for job in jobs:
                [(request, item)] = job.batch
                equal[key := self.pending.key(request)] += 1
                steps: Any = job.send([item], self.client)
                yield from self._advance(
                    _SuspendedRequest(request, f"{key}-{equal[key]}", steps), None
                )
            if any(request.keeps_prompt and request.id.position == 1 for request in requests):
                notify("batch_of_steps")
            if earlier := self._awaited_jobs():
                notify("batch_collecting", jobs=count(len(earlier), "batch job"))
            yield from self._until_answered()
            self._delete_finished_jobs()
            if self._error:
                raise self._error
        finally:
            for unfinished in self._jobs:
                self._settle(unfinished, 0)
            if running := [job for job in self._awaited_jobs() if job.tag not in self._ended]:
                notify("batch_goes_on", jobs=", ".join(job.id or "unconfirmed" for job in running))

    def _until_answered(self) -> Iterator[Answer]:
        pause, failures = _FIRST_POLL_SECONDS, 0
        while self._waiting and not self._error:
            before = set(self._waiting)
            try:
                yield from self._submit()
                for job in self._awaited_jobs():
                    yield from self._collect(job)
                failures = 0
            except _MISREAD as error:
                self._stop(f"The batch API's reply has an unexpected form ({error!r}).")
            except CallFailure as failure:
                failures += 1
                is_absent = failure.kind is FailureKind.UNREACHABLE and not self._jobs
                if failure.kind not in RETRIED or is_absent or failures > _MOST_FAILED_ROUNDS:
                    self._stop(str(failure))
                elif failures == 1:
                    cause = self.client.scrub(str(failure))
                    notify("api_call_retried", error=cause.removesuffix("."), seconds=pause)
            if self._waiting.keys() != before:
                pause = _FIRST_POLL_SECONDS
            elif not self._error:
                time.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)

    def _advance(self, suspended: _SuspendedRequest, result: Any) -> Iterator[Answer]:
        """Run a request up to its next call, or to its reply."""
        try:
            is_refused = isinstance(result, CallFailure)
            call = suspended.steps.throw(result) if is_refused else suspended.steps.send(result)
        except StopIteration as end:
            cost = cost_of(end.value[0], self.prices)
            reply = replace(end.value[0], timing=None, cost_usd=cost and cost * PRICE_SHARE)
        except (CallFailure, EvalError) as failure:
            for job in self._jobs:  # so that the next run asks again
                job.calls.pop(suspended.name, None)
            if isinstance(failure, EvalError):
                self._error = self._error or failure
                self._answered.add(suspended.key)
                return
            reply = Reply(error=str(failure))
        else:
            suspended.calls += 1
            self._waiting[suspended.name] = suspended, call
            return
        yield suspended.request, reply
        self._answered.add(suspended.key)

    def _awaited_jobs(self) -> list[BatchJob]:
        return [job for job in self._jobs if not self._waiting.keys().isdisjoint(job.calls)]

    def _submit(self) -> Iterator[Answer]:
        sent = {name for job in self._jobs for name in job.calls}
        unsent = [name for name in self._waiting if name not in sent]
        while unsent and not (self._one_at_a_time and self._awaited_jobs()):
            job, lines = self._fill(unsent)
            if not self._reserve(job):
                if self._awaited_jobs():  # which will probably cost less than was reserved
                    return
                suspended, _ = self._waiting.pop(unsent.pop(0))
                yield from self._advance(suspended, CallFailure(OUT_OF_BUDGET))
                continue
            del unsent[: len(job.calls)], lines[len(job.calls) :]
            self._jobs.append(job)
            self._save()
            try:
                job.id = self.api.create(job, lines)
            except CallFailure as failure:
                # Otherwise the job may exist, and `_collect` will look for it.
                if failure.is_free and failure.kind is not FailureKind.TRANSIENT:
                    self._drop(job, never_ran=True)
                if failure.kind is FailureKind.THROTTLED and self._awaited_jobs():
                    self._one_at_a_time = True  # our own jobs may be what fills the queue
                    return
                raise
            self._save()
            notify("batch_sent", job=job.id, requests=count(len(lines), "request"))

    def _fill(self, names: Sequence[str]) -> tuple[BatchJob, list[bytes]]:
        """A job of as many of the first calls as the provider's limits and the budget allow."""
        job, lines = BatchJob(f"lm-eval-{uuid.uuid4().hex}", {}, time.time()), list[bytes]()
        room = self.api.most_bytes - _ENVELOPE_BYTES
        left = (self._budget.left - sum(self._reserved.values())) if self._budget else 0.0
        for name in islice(names, self._most_requests):
            _, call = self._waiting[name]
            line = json.dumps(self.api.line(job.custom_id(len(lines)), call.body)).encode()
            most = ceiling_of(call.call) * PRICE_SHARE if self._budget else 0
            room, left = room - len(line) - 1, left - most
            if (room < 0 or left < 0) and lines:
                break
            job.calls[name] = len(lines), sorted(call.left_out), most
            lines.append(line)
        return job, lines

    def _collect(self, job: BatchJob) -> Iterator[Answer]:
        if (results := self._results(job)) is None:
            return
        self._ended.add(job.tag)
        if results.refusal:
            self._drop(job, never_ran=True)
            # OpenAI limits the tokens that an account has waiting, and doesn't say how many.
            if "token_limit_exceeded" in results.refusal and len(job.calls) > 1:
                self._most_requests = min(self._most_requests, len(job.calls) // 2)
                self._one_at_a_time = True
                notify("batch_too_large", requests=self._most_requests)
            else:
                self._stop(f"The batch job was refused: {results.refusal}")
            return
        otherwise = _CANCELLED if results.is_cancelled else _NO_OUTCOME
        arrived, unspent = {}, 0.0
        for name, (place, left_out, most) in job.calls.items():
            if name in self._waiting:
                outcome = results.outcomes.get(job.custom_id(place), otherwise)
                arrived[name] = outcome, frozenset(left_out)
                job.calls[name] = place, left_out, 0
                unspent += most and most - self._billed(self._waiting[name][1], outcome, most)
        self._save()  # first, so that no later run gives the budget the same money back
        self._settle(job, unspent)
        for name, result in arrived.items():
            yield from self._advance(self._waiting.pop(name)[0], result)

    def _billed(self, call: _Call, outcome: Outcome, most: float) -> float:
        if outcome.status != 200:
            return 0.0
        with suppress(CallFailure):
            if cost := cost_of(read_whole(call.call, call.body, *outcome), self.prices):
                return cost * PRICE_SHARE
        return most

    def _reserve(self, job: BatchJob) -> bool:
        """A job that doesn't fit after all, since other models spend too, loses its last calls."""
        while self._budget:
            is_last_chance = len(job.calls) == 1 and not self._reserved
            if self._budget.reserve(job.ceiling, wait=is_last_chance).result():
                self._reserved[job.tag] = job.ceiling
                break
            job.calls = dict(islice(job.calls.items(), len(job.calls) // 2))
            if not job.calls:
                return False
        return True

    def _settle(self, job: BatchJob, unspent: float) -> None:
        """A run that ends before its job does counts the job's ceiling as spent."""
        if self._budget and (most := self._reserved.pop(job.tag, None)) is not None:
            self._budget.settle(most, max(most - unspent, 0))
        elif self._budget and unspent and self._budget.reserve(0).result():
            self._budget.settle(0, -min(unspent, self._budget.spent))

    def _results(self, job: BatchJob) -> JobResults | None:
        """A job's results, or None while it may be running. One that is lost is dropped."""
        may_be_running = False
        for job_id in [job.id] if job.id else self.api.candidates(job):
            try:
                if results := self.api.results(job, job_id):
                    return results
                may_be_running = True
            except NotFoundError:
                pass
        if may_be_running:
            self._missed_since.pop(job.tag, None)
            return None
        missed_since = self._missed_since.setdefault(job.tag, time.monotonic())
        if time.monotonic() - missed_since >= _LISTING_SECONDS:
            notify("batch_not_found", job=job.id or "that was being sent")
            self._drop(job)
            self._lost_jobs += 1
            if self._lost_jobs >= _MOST_ATTEMPTS + len(self._ended):
                self._stop(f"The provider keeps losing batch jobs. {RESUME_HINT}")
        return None

    def _delete_finished_jobs(self) -> None:
        """Delete those whose requests all have replies. Until then an outcome may be needed."""
        self._save()
        for job in list(self._jobs):
            keys = {name.rpartition("-")[0] for name in job.calls} - self._answered
            if self.pending.holds({key.partition("-")[0] for key in keys}):
                self._drop(job)

    def _drop(self, job: BatchJob, *, never_ran: bool = False) -> None:
        for attempts_left in reversed(range(_MOST_ATTEMPTS)):
            try:
                self.api.delete(job)
            except (CallFailure, *_MISREAD) as failure:
                if never_ran and not job.files:
                    break
                if attempts_left:
                    time.sleep(_FIRST_POLL_SECONDS)
                    continue
                error = self.client.scrub(str(failure))
                notify("batch_not_deleted", job=job.id or job.tag, error=error)
            break
        self._jobs.remove(job)
        self._save()
        self._settle(job, job.ceiling if never_ran else 0)

    def _save(self) -> None:
        self.pending.save(list(map(vars, self._jobs)) or None)

    def _stop(self, message: str) -> None:
        self._error = self._error or self.client.fatal(self.client.scrub(message))
