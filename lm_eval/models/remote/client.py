"""Gets one call answered: in its turn, with retries, or with a reason to give up."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from lm_eval.core.errors import EvalError
from lm_eval.core.records import Timing
from lm_eval.models.remote.calls import Call, Draft
from lm_eval.models.remote.endings import UNFINISHED_STREAM, finish_reason
from lm_eval.models.remote.endpoint import Endpoint
from lm_eval.models.remote.failures import KEY_HINT, RESUME_HINT, Failure, Fault
from lm_eval.models.remote.fields import consequence, without
from lm_eval.models.remote.options import Options
from lm_eval.models.remote.pace import Pace, backoff
from lm_eval.models.remote.transport import Transport

logger = logging.getLogger(__name__)

_LONGEST_WAIT = 900.0
_FAILURES_OF_AN_OUTAGE = 32  # calls in a row that used up their attempts


@dataclass
class History:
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


class Client:
    """Belongs to one event loop."""

    def __init__(
        self, endpoint: Endpoint, headers: dict[str, str], options: Options, history: History
    ) -> None:
        self.pace = Pace(options.num_concurrent, options.requests_per_minute)
        self._transport = Transport(headers, endpoint.proxy(), endpoint.tls(), options.timeout)
        self._endpoint = endpoint
        self._history = history
        self._attempts = max(1, options.max_retries)
        # Our own concurrency may be why we are throttled, so each halving earns one more try.
        self._patience = self._attempts + options.num_concurrent.bit_length() - 1
        self._given_up_in_a_row = 0
        self._rejected = 0
        self._reported: set[Fault] = set()

    async def close(self) -> None:
        self._history.peak_concurrency = max(self._history.peak_concurrency, self.pace.peak)
        await self._transport.close()

    async def post(self, call: Call) -> tuple[Draft, Timing]:
        """Raises `Failure` if this call failed, and `EvalError` if all would."""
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
                except Failure as failure:
                    attempts.seconds += time.perf_counter() - sent_at
                    wait = self._wait_after(failure, attempts, sent_at)
                else:
                    draft.left_out = left_out
                    return draft, self._succeeded(attempts, sent_at, first_token_at)
            self._history.retries += 1
            attempts.seconds += wait
            await asyncio.sleep(wait)

    def _check_finished(self, draft: Draft) -> None:
        endings = {finish_reason(choice) for choice in draft.choices.values()}
        self._history.marks_the_end |= draft.streamed and "stop" in endings
        if draft.streamed and None in endings and self._history.marks_the_end:
            raise Failure(Fault.TRANSIENT, UNFINISHED_STREAM)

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

    def _wait_after(self, failure: Failure, attempts: _Attempts, sent_at: float) -> float:
        """Seconds until the next attempt. Raises if there is to be none."""
        fault, message = failure.fault, self._endpoint.scrub(str(failure))
        self._stop_if_hopeless(failure, message)
        if failure.field:
            attempts.left_out.add(failure.field)
            return 0.0
        if fault is Fault.REJECTED and not self._history.answered:
            self._rejected += 1
            if self._rejected >= _FAILURES_OF_AN_OUTAGE:
                raise self._fatal(f"The server has rejected every request. {message}") from None
        if fault is Fault.BLOCKED and fault not in self._reported:
            self._reported.add(fault)
            logger.warning("The provider blocked a prompt. %s", message)
        if fault in (Fault.REJECTED, Fault.DENIED, Fault.BLOCKED, Fault.CUT_OFF):
            raise Failure(fault, message) from None
        if fault in (Fault.THROTTLED, Fault.SILENT):
            self.pace.slow_down(sent_at)
        if fault is Fault.THROTTLED:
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

    def _wait_out_throttling(self, failure: Failure, message: str, attempts: _Attempts) -> float:
        self._history.rate_limited += 1
        attempts.throttled += 1
        if attempts.throttled >= self._patience:
            raise self._give_up(failure.fault, message, attempts) from None
        if self.pace.strikes > self._patience and self.pace.in_flight == 1:
            raise self._fatal(f"The rate limit lets nothing through. {RESUME_HINT} {message}")
        wait = failure.wait or backoff(self.pace.strikes)
        self.pace.pause(wait)
        return wait

    def _stop_if_hopeless(self, failure: Failure, message: str) -> None:
        if failure.fault is Fault.FATAL:
            raise self._fatal(message) from None
        if failure.fault is Fault.DENIED and not self._history.answered:
            raise self._fatal(f"{KEY_HINT} {message}") from None
        if failure.fault in (Fault.UNREACHABLE, Fault.GARBLED) and not self._history.answered:
            advice = "Check base_url, and that the server is running and suits this --model."
            raise self._fatal(f"{advice} {message}") from None
        if failure.fault is not Fault.REJECTED and (failure.wait or 0) > _LONGEST_WAIT:
            asked = f"The server asks for a wait of {failure.wait:.0f} s."
            raise self._fatal(f"{asked} {RESUME_HINT} {message}") from None

    def _give_up(self, fault: Fault, message: str, attempts: _Attempts) -> Exception:
        self._given_up_in_a_row += 1
        if fault is Fault.UNREACHABLE or self._given_up_in_a_row >= _FAILURES_OF_AN_OUTAGE:
            return self._fatal(f"The server has stopped answering. {RESUME_HINT} {message}")
        return Failure(fault, f"{message} (attempts: {attempts.count})")

    def _fatal(self, message: str) -> EvalError:
        self.pace.close()
        return EvalError(f"{self._endpoint.public_url} : {message}")
