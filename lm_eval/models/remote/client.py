"""The retry policy and the rate limiter, through which every call to a server goes."""

import asyncio
import random
import time
from collections.abc import Callable, Set
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from weakref import WeakMethod

from lm_eval.core.errors import EvalError
from lm_eval.core.notices import notify
from lm_eval.core.records import Timing
from lm_eval.models.budget import Cost, active_budget
from lm_eval.models.remote import HttpCall, PartialResponse
from lm_eval.models.remote.endpoint import ApiOptions, Endpoint
from lm_eval.models.remote.failures import (
    KEY_HINT,
    OPEN_TURN,
    RESUME_HINT,
    STEP_KINDS,
    CallFailure,
    FailureKind,
    without,
)
from lm_eval.models.remote.metering import Meter
from lm_eval.models.remote.transport import UNFINISHED_STREAM, Transport, finish_reason

# In seconds. The last is the longest Retry-After that is waited for.
_FIRST_DELAY, _LONGEST_DELAY, _LONGEST_WAIT = 0.5, 60.0, 900.0
_FAILURES_OF_AN_OUTAGE = 32  # calls in a row that used up their attempts
_FINAL = (FailureKind.REJECTED, FailureKind.DENIED, FailureKind.BLOCKED, FailureKind.CUT_OFF)
_REFUSAL_NOTICES = {
    "max_tokens": "server_refuses_max_tokens",
    "temperature": "server_refuses_temperature",
    OPEN_TURN: "server_refuses_gen_prefix",
}
_UNMETERED = nullcontext()
_jitter = random.Random()  # tasks draw from the global generator, which must not move


@dataclass
class ServerState:
    """What a backend has learnt about its server. It outlasts `close`."""

    answered: bool = False
    reasons: bool = False  # it has returned reasoning, which stops must not end
    think_end: str | None = None  # with which a reply closed reasoning that the template opened
    gives_finish_reasons: bool = False
    parses_calls: bool = False  # it has returned a tool call
    drops_tools: bool | None = None  # None until that has been probed
    repeats_compared: bool = False  # to see whether it samples when asked to
    left_out: set[str] = field(default_factory=set)  # optional fields that it shouldn't be sent
    replies: int = 0
    out_of_tokens: int = 0  # the replies whose reasoning left the answer no room
    peak_concurrency: int = 0
    retries: int = 0
    rate_limited: int = 0


@dataclass(slots=True)
class _Attempts:
    """What has happened to one call so far."""

    left_out: set[str] = field(default_factory=set)
    count: int = 0
    failed: int = 0
    throttled: int = 0
    seconds: float = 0.0


class ApiClient:
    """Sends calls with retries. It is used on one event loop only."""

    def __init__(
        self, endpoint: Endpoint, options: ApiOptions, state: ServerState, cost: Cost | None = None
    ) -> None:
        """With `cost`, a backend's method, it keeps to the budget. It keeps no backend alive."""
        self.state, self._cost, self._extra_body = (
            state,
            cost and WeakMethod(cost),
            options.extra_body,
        )
        self.limiter = RateLimiter(options.num_concurrent, options.requests_per_minute)
        self.transport = Transport(endpoint.proxy(), endpoint.tls(), options.timeout)
        self.probing = asyncio.Lock()  # so that many replies at once cost one probe
        self._endpoint = endpoint
        self._most_failures = max(1, options.max_retries)
        # Our own concurrency may be why we are throttled, so each halving earns one more try.
        self._most_throttled = self._most_failures + options.num_concurrent.bit_length() - 1
        self._given_up_in_a_row = 0
        self._rejected = 0
        self._reported: set[FailureKind] = set()

    async def post(self, call: HttpCall) -> tuple[PartialResponse, Timing]:
        """Raise `CallFailure` if this call failed, and `EvalError` if all calls would."""
        state, attempts, send = self.state, _Attempts(), self.transport.send
        while True:
            meter = self._meter(call)
            async with meter or _UNMETERED, self.limiter:
                state.peak_concurrency = max(state.peak_concurrency, self.limiter.in_flight)
                left_out = frozenset(state.left_out | attempts.left_out)
                attempts.count += 1
                sent_at = time.perf_counter()
                try:
                    body = without(call.body, left_out)
                    response, first_token_at = await (
                        meter.send(send, call, body) if meter else send(call, body)
                    )
                    self._check_finished(response)
                except CallFailure as failure:
                    attempts.seconds += time.perf_counter() - sent_at
                    wait = self._wait_after(failure, attempts, sent_at)
                else:
                    response.left_out = left_out
                    return response, self._succeeded(attempts, sent_at, first_token_at)
            state.retries += 1
            attempts.seconds += wait
            await asyncio.sleep(wait)

    def resume(self) -> None:
        """After an error that stopped a stream, give the next stream all its attempts."""
        if self.limiter.is_stopped:
            self._given_up_in_a_row = self._rejected = 0
            self.limiter.resume()

    def _meter(self, call: HttpCall) -> Meter | None:
        if (budget := active_budget()) and self._cost and (cost := self._cost()):
            return Meter(budget, cost, call, self._extra_body)
        return None

    def note_refused(self, fields: Set[str]) -> None:
        """Only success without these fields shows that they were the trouble."""
        for name in fields - self.state.left_out:
            notify(_REFUSAL_NOTICES.get(name, "server_refuses_field"), field=name)
            self.state.left_out.add(name)

    def _check_finished(self, response: PartialResponse) -> None:
        endings = {finish_reason(choice) for choice in response.choices.values()}
        self.state.gives_finish_reasons |= response.streamed and "stop" in endings
        if response.streamed and None in endings and self.state.gives_finish_reasons:
            raise CallFailure(FailureKind.TRANSIENT, UNFINISHED_STREAM)

    def _succeeded(self, attempts: _Attempts, sent_at: float, first_at: float | None) -> Timing:
        latency = time.perf_counter() - sent_at
        self.limiter.speed_up()
        self._given_up_in_a_row = 0
        self.state.answered = True
        self.note_refused(attempts.left_out)
        first_token = None if first_at is None else first_at - sent_at
        return Timing(latency, attempts.seconds + latency, first_token, attempts.count)

    def _wait_after(self, failure: CallFailure, attempts: _Attempts, sent_at: float) -> float:
        """Return the seconds until the next attempt, or raise if there is to be none."""
        kind, message = failure.kind, self._endpoint.scrub(str(failure))
        self._stop_if_fatal(failure, message)
        if failure.field:
            attempts.left_out.add(failure.field)
            return 0.0
        if kind is FailureKind.REJECTED and not self.state.answered:
            self._rejected += 1
            if self._rejected >= _FAILURES_OF_AN_OUTAGE:
                raise self._fatal(f"The server has rejected every request. {message}") from None
        if kind is FailureKind.BLOCKED:
            self._report_once(kind, "provider_blocked_a_prompt", message)
        if kind in _FINAL or kind in STEP_KINDS:
            raise CallFailure(kind, message) from None
        if kind in (FailureKind.THROTTLED, FailureKind.SILENT):
            self.limiter.slow_down(sent_at)
        if kind is FailureKind.THROTTLED:
            wait = self._wait_out_throttling(failure, message, attempts)
        else:
            attempts.failed += 1
            if attempts.failed >= self._most_failures:
                raise self._give_up(kind, message, attempts) from None
            wait = failure.wait or _backoff(attempts.failed)
        self._report_once(kind, "api_call_retried", message, wait)
        return wait

    def _wait_out_throttling(
        self, failure: CallFailure, message: str, attempts: _Attempts
    ) -> float:
        self.state.rate_limited += 1
        attempts.throttled += 1
        if attempts.throttled >= self._most_throttled:
            raise self._give_up(failure.kind, message, attempts) from None
        if self.limiter.slowdowns > self._most_throttled and self.limiter.in_flight == 1:
            raise self._fatal(f"The rate limit lets nothing through. {RESUME_HINT} {message}")
        wait = failure.wait or _backoff(self.limiter.slowdowns)
        self.limiter.pause(wait)
        return wait

    def _stop_if_fatal(self, failure: CallFailure, message: str) -> None:
        kind, has_answered = failure.kind, self.state.answered
        if kind is FailureKind.FATAL:
            raise self._fatal(message) from None
        if kind is FailureKind.DENIED and not has_answered:
            raise self._fatal(f"{KEY_HINT} {message}") from None
        if kind in (FailureKind.UNREACHABLE, FailureKind.GARBLED) and not has_answered:
            advice = "Check base_url, and that the server is running and suits this --model."
            raise self._fatal(f"{advice} {message}") from None
        if kind is not FailureKind.REJECTED and (failure.wait or 0) > _LONGEST_WAIT:
            asked = f"The server asks for a wait of {failure.wait:.0f} s."
            raise self._fatal(f"{asked} {RESUME_HINT} {message}") from None

    def _give_up(self, kind: FailureKind, message: str, attempts: _Attempts) -> Exception:
        self._given_up_in_a_row += 1
        if kind is FailureKind.UNREACHABLE or self._given_up_in_a_row >= _FAILURES_OF_AN_OUTAGE:
            return self._fatal(f"The server has stopped answering. {RESUME_HINT} {message}")
        return CallFailure(kind, f"{message} (attempts: {attempts.count})")

    def _fatal(self, message: str) -> EvalError:
        self.limiter.is_stopped = True
        return EvalError(f"{self._endpoint.public_url} : {message}")

    def _report_once(self, kind: FailureKind, code: str, message: str, wait: float = 0) -> None:
        if kind not in self._reported:
            self._reported.add(kind)
            notify(code, error=message.removesuffix("."), seconds=wait)


def _backoff(failures: int) -> float:
    """Return the seconds to wait after so many failures in a row."""
    delay = min(_LONGEST_DELAY, _FIRST_DELAY * 2.0 ** min(failures - 1, 16))
    return delay * _jitter.uniform(1, 1.2)


class RateLimiter:
    """Halves the requests in flight when the server pushes back, and regains them gradually."""

    def __init__(self, ceiling: int, per_minute: float | None) -> None:
        self.ceiling = ceiling
        self.in_flight = 0
        self.slowdowns = 0  # since the last success
        self.is_stopped = False  # nothing is admitted until `resume`
        self._limit = float(ceiling)
        self._interval = 60 / per_minute if per_minute else 0.0
        self._not_before = 0.0
        self._slowed_at = 0.0
        self._queue = asyncio.Lock()  # its holder goes next, and the others wait in their order
        self._changed = asyncio.Event()

    async def __aenter__(self) -> None:
        async with self._queue:
            while True:
                await self._until(lambda: not self.is_stopped and self.in_flight + 1 <= self._limit)
                if (now := time.perf_counter()) >= self._not_before:
                    break
                await asyncio.sleep(self._not_before - now)
            self._not_before = now + self._interval
            self.in_flight += 1

    async def __aexit__(self, *_: object) -> None:
        self.in_flight -= 1
        self._changed.set()

    def speed_up(self) -> None:
        self.slowdowns = 0
        self._limit = min(self.ceiling, self._limit + max(0.1, 1 / self._limit))

    def slow_down(self, sent_at: float) -> None:
        # Requests that were already under way tell nothing about the lowered limit.
        if sent_at > self._slowed_at:
            self._slowed_at = time.perf_counter()
            self.slowdowns += 1
            self._limit = max(1.0, min(self._limit, self.in_flight) / 2)

    def pause(self, seconds: float) -> None:
        self._not_before = max(self._not_before, time.perf_counter() + seconds)

    async def drain(self, seconds: float) -> None:
        """Stop admitting requests, and wait at most this long for those in flight."""
        self.is_stopped = True
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._until(lambda: not self.in_flight), seconds)

    def resume(self) -> None:
        self.is_stopped, self.slowdowns = False, 0
        self._changed.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
