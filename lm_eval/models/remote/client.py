"""The retry policy and the rate limiter."""

import asyncio
import logging
import random
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from lm_eval.core.errors import EvalError
from lm_eval.core.records import Timing
from lm_eval.models.remote.endpoint import ApiOptions, Endpoint
from lm_eval.models.remote.failures import (
    KEY_HINT,
    RESUME_HINT,
    CallFailure,
    FailureKind,
    consequence,
    without,
)
from lm_eval.models.remote.transport import (
    UNFINISHED_STREAM,
    HttpCall,
    PartialResponse,
    Transport,
    finish_reason,
)

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 60.0
_jitter = random.Random()  # tasks draw from the global generator, which must not move


def backoff(failures: int) -> float:
    """Seconds to wait after so many failures in a row."""
    return min(_LONGEST_DELAY, _FIRST_DELAY * 2.0 ** min(failures - 1, 16)) * _jitter.uniform(
        1, 1.2
    )


class RateLimiter:
    """Halves the requests in flight when the server pushes back, and regains them gradually."""

    def __init__(self, ceiling: int, per_minute: float | None) -> None:
        self.limit = float(ceiling)
        self.in_flight = 0
        self.peak = 0
        self.strikes = 0  # rounds of push-back since the last success
        self._ceiling = ceiling
        self._interval = 60 / per_minute if per_minute else 0.0
        self._not_before = 0.0
        self._slowed_at = 0.0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._idle = asyncio.Event()

    async def __aenter__(self) -> None:
        if not self._waiting and self._take_slot():
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        await turn

    async def __aexit__(self, *_: object) -> None:
        self.in_flight -= 1
        if not self.in_flight:
            self._idle.set()
        self._admit()

    def speed_up(self) -> None:
        self.strikes = 0
        if self.limit:
            self.limit = min(self._ceiling, self.limit + max(0.1, 1 / self.limit))

    def slow_down(self, sent_at: float) -> None:
        # Requests that were already under way tell nothing about the lowered limit.
        if sent_at > self._slowed_at and self.limit:
            self._slowed_at = time.perf_counter()
            self.strikes += 1
            self.limit = max(1.0, min(self.limit, self.in_flight) / 2)

    def pause(self, seconds: float) -> None:
        self._not_before = max(self._not_before, time.perf_counter() + seconds)

    def close(self) -> None:
        """Admit nothing more."""
        self.limit = 0.0

    async def drain(self, seconds: float) -> None:
        """Wait for the requests in flight, but no longer than this."""
        if self.in_flight:
            self._idle.clear()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._idle.wait(), seconds)

    def _take_slot(self) -> bool:
        now = time.perf_counter()
        if self.in_flight + 1 > self.limit or now < self._not_before:
            return False
        self._not_before = now + self._interval
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        return True

    def _admit(self) -> None:
        while self._waiting and (self._waiting[0].cancelled() or self._take_slot()):
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
        if self._timer:
            self._timer.cancel()
        if self._waiting and self.in_flight + 1 <= self.limit:
            delay = self._not_before - time.perf_counter()
            self._timer = asyncio.get_running_loop().call_later(delay, self._admit)


logger = logging.getLogger(__name__)

_LONGEST_WAIT = 900.0
_FAILURES_OF_AN_OUTAGE = 32  # calls in a row that used up their attempts


@dataclass
class ServerState:
    """What a backend has learnt about its server, over all its streams."""

    answered: bool = False
    reasons: bool = False  # it has returned reasoning, which stops must not end
    think_end: str | None = None  # with which a reply closed reasoning that the template opened
    marks_the_end: bool = False  # it gives a finished reply a finish reason
    left_out: set[str] = field(default_factory=set)  # optional fields that it shouldn't be sent
    replies: int = 0
    spent: int = 0  # of them, those whose reasoning had no room
    peak_concurrency: int = 0
    retries: int = 0
    rate_limited: int = 0


@dataclass(slots=True)
class _Attempts:
    """The course of one call."""

    left_out: set[str]
    count: int = 0
    failed: int = 0
    throttled: int = 0
    seconds: float = 0.0


class ApiClient:
    """Belongs to one event loop."""

    def __init__(
        self, endpoint: Endpoint, headers: dict[str, str], options: ApiOptions, history: ServerState
    ) -> None:
        self.pace = RateLimiter(options.num_concurrent, options.requests_per_minute)
        self._transport = Transport(headers, endpoint.proxy(), endpoint.tls(), options.timeout)
        self._endpoint = endpoint
        self._history = history
        self._attempts = max(1, options.max_retries)
        # Our own concurrency may be why we are throttled, so each halving earns one more try.
        self._patience = self._attempts + options.num_concurrent.bit_length() - 1
        self._given_up_in_a_row = 0
        self._rejected = 0
        self._reported: set[FailureKind] = set()

    async def close(self) -> None:
        self._history.peak_concurrency = max(self._history.peak_concurrency, self.pace.peak)
        await self._transport.close()

    async def post(self, call: HttpCall) -> tuple[PartialResponse, Timing]:
        """Raises `CallFailure` if this call failed, and `EvalError` if all would."""
        attempts = _Attempts(set())
        while True:
            async with self.pace:
                left_out = frozenset(self._history.left_out | attempts.left_out)
                attempts.count += 1
                sent_at = time.perf_counter()
                try:
                    draft, first_token_at = await self._transport.send(
                        call, without(call.body, left_out)
                    )
                    self._check_finished(draft)
                except CallFailure as failure:
                    attempts.seconds += time.perf_counter() - sent_at
                    wait = self._wait_after(failure, attempts, sent_at)
                else:
                    draft.left_out = left_out
                    return draft, self._succeeded(attempts, sent_at, first_token_at)
            self._history.retries += 1
            attempts.seconds += wait
            await asyncio.sleep(wait)

    def _check_finished(self, draft: PartialResponse) -> None:
        endings = {finish_reason(choice) for choice in draft.choices.values()}
        self._history.marks_the_end |= draft.streamed and "stop" in endings
        if draft.streamed and None in endings and self._history.marks_the_end:
            raise CallFailure(FailureKind.TRANSIENT, UNFINISHED_STREAM)

    def _succeeded(self, attempts: _Attempts, sent_at: float, first_at: float | None) -> Timing:
        latency = time.perf_counter() - sent_at
        self.pace.speed_up()
        self._given_up_in_a_row = 0
        self._history.answered = True
        # Only success shows that these fields were the trouble.
        for name in attempts.left_out - self._history.left_out:
            logger.warning("The server refuses %s, so %s.", name, consequence(name))
            self._history.left_out.add(name)
        first_token = None if first_at is None else first_at - sent_at
        return Timing(latency, attempts.seconds + latency, first_token, attempts.count)

    def _wait_after(self, failure: CallFailure, attempts: _Attempts, sent_at: float) -> float:
        """Seconds until the next attempt. Raises if there is to be none."""
        fault, message = failure.fault, self._endpoint.scrub(str(failure))
        self._stop_if_hopeless(failure, message)
        if failure.field:
            attempts.left_out.add(failure.field)
            return 0.0
        if fault is FailureKind.REJECTED and not self._history.answered:
            self._rejected += 1
            if self._rejected >= _FAILURES_OF_AN_OUTAGE:
                raise self._fatal(f"The server has rejected every request. {message}") from None
        if fault is FailureKind.BLOCKED and fault not in self._reported:
            self._reported.add(fault)
            logger.warning("The provider blocked a prompt. %s", message)
        if fault in (
            FailureKind.REJECTED,
            FailureKind.DENIED,
            FailureKind.BLOCKED,
            FailureKind.CUT_OFF,
        ):
            raise CallFailure(fault, message) from None
        if fault in (FailureKind.THROTTLED, FailureKind.SILENT):
            self.pace.slow_down(sent_at)
        if fault is FailureKind.THROTTLED:
            wait = self._wait_out_throttling(failure, message, attempts)
        else:
            attempts.failed += 1
            if attempts.failed >= self._attempts:
                raise self._give_up(fault, message, attempts) from None
            wait = failure.wait or backoff(attempts.failed)
        if fault not in self._reported:
            self._reported.add(fault)
            logger.warning("Trying again in %.1f s. %s", wait, message)
        return wait

    def _wait_out_throttling(
        self, failure: CallFailure, message: str, attempts: _Attempts
    ) -> float:
        self._history.rate_limited += 1
        attempts.throttled += 1
        if attempts.throttled >= self._patience:
            raise self._give_up(failure.fault, message, attempts) from None
        if self.pace.strikes > self._patience and self.pace.in_flight == 1:
            raise self._fatal(f"The rate limit lets nothing through. {RESUME_HINT} {message}")
        wait = failure.wait or backoff(self.pace.strikes)
        self.pace.pause(wait)
        return wait

    def _stop_if_hopeless(self, failure: CallFailure, message: str) -> None:
        if failure.fault is FailureKind.FATAL:
            raise self._fatal(message) from None
        if failure.fault is FailureKind.DENIED and not self._history.answered:
            raise self._fatal(f"{KEY_HINT} {message}") from None
        if (
            failure.fault in (FailureKind.UNREACHABLE, FailureKind.GARBLED)
            and not self._history.answered
        ):
            advice = "Check base_url, and that the server is running and suits this --model."
            raise self._fatal(f"{advice} {message}") from None
        if failure.fault is not FailureKind.REJECTED and (failure.wait or 0) > _LONGEST_WAIT:
            asked = f"The server asks for a wait of {failure.wait:.0f} s."
            raise self._fatal(f"{asked} {RESUME_HINT} {message}") from None

    def _give_up(self, fault: FailureKind, message: str, attempts: _Attempts) -> Exception:
        self._given_up_in_a_row += 1
        if fault is FailureKind.UNREACHABLE or self._given_up_in_a_row >= _FAILURES_OF_AN_OUTAGE:
            return self._fatal(f"The server has stopped answering. {RESUME_HINT} {message}")
        return CallFailure(fault, f"{message} (attempts: {attempts.count})")

    def _fatal(self, message: str) -> EvalError:
        self.pace.close()
        return EvalError(f"{self._endpoint.public_url} : {message}")
