"""The retry policy, the rate limiter and the budget's meter, through which every call goes."""

import asyncio
import json
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Set
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from lm_eval.core.errors import OUT_OF_BUDGET, EvalError, UsageError, flags
from lm_eval.core.notices import notify
from lm_eval.core.records import Reply, Timing, billed_tokens
from lm_eval.models.budget import Budget, Cost, active_budget, most_cost
from lm_eval.models.remote import HttpCall, Json, PartialResponse, are_counts
from lm_eval.models.remote.endpoint import ClientOptions, Endpoint
from lm_eval.models.remote.failures import (
    KEY_HINT,
    RESUME_HINT,
    RETRIED,
    UNFINISHED_STREAM,
    CallFailure,
    FailureKind,
)
from lm_eval.models.remote.queries import LIMIT_FIELDS, OPEN_TURN, without

if TYPE_CHECKING:  # a function as the model needs no aiohttp
    from lm_eval.models.remote.transport import Transport

T = TypeVar("T")

# In seconds. The last is the longest Retry-After that is waited for.
_FIRST_DELAY, _LONGEST_DELAY, _LONGEST_WAIT = 0.5, 60.0, 900.0
_FAILURES_OF_AN_OUTAGE = 32  # calls in a row that used up their attempts
_REFUSAL_NOTICES = {
    "max_tokens": "server_refuses_max_tokens",
    "temperature": "server_refuses_temperature",
    OPEN_TURN: "server_refuses_gen_prefix",
}
_IMAGE_PARTS = ("image", "image_url", "input_image")
# What a server may add unseen: its own system prompt, and its instructions for using tools.
_ADDED_TO_A_PROMPT, _ADDED_FOR_TOOLS = 256, 1024
_jitter = random.Random()  # tasks draw from the global generator, which must not move


@dataclass
class ServerState:
    """What a backend has learnt about its server. It outlasts `close`."""

    answered: bool = False
    reasons: bool = False  # it has returned reasoning, which stops must not end
    needs_room: bool = False  # its reasoning has used up a task's budget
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


class Client(ABC):
    """Makes attempts at calls, at the pace that the server allows. It stays on one event loop."""

    def __init__(
        self, options: ClientOptions, state: ServerState, name: str, scrub: Callable[[str], str]
    ) -> None:
        """`name` is the server's in messages, and `scrub` makes its words safe to show."""
        self.state, self.scrub, self._name = state, scrub, name
        self.limiter = RateLimiter(options.num_concurrent, options.requests_per_minute)
        self._most_failures = max(1, options.max_retries)
        # Our own concurrency may be why we are throttled, so each halving earns one more try.
        self._most_throttled = self._most_failures + options.num_concurrent.bit_length() - 1
        self._given_up_in_a_row = 0
        self._rejected = 0
        self._reported: set[FailureKind] = set()

    @abstractmethod
    async def close(self) -> None: ...

    async def retry(
        self,
        attempt: Callable[[frozenset[str]], Awaitable[T]],
        meter: AbstractAsyncContextManager[None] | None = None,
    ) -> tuple[T, Timing]:
        """Raise `CallFailure` if this call failed, and `EvalError` if all calls would.

        `attempt` is given the fields to leave out, since the server has refused them.
        """
        state, attempts = self.state, _Attempts()
        while True:
            async with meter or nullcontext(), self.limiter:
                state.peak_concurrency = max(state.peak_concurrency, self.limiter.in_flight)
                attempts.count += 1
                sent_at = time.perf_counter()
                try:
                    result = await attempt(frozenset(state.left_out | attempts.left_out))
                except CallFailure as failure:
                    attempts.seconds += time.perf_counter() - sent_at
                    wait = self._wait_after(failure, attempts, sent_at)
                else:
                    return result, self._succeeded(attempts, time.perf_counter() - sent_at)
            state.retries += 1
            attempts.seconds += wait
            await asyncio.sleep(wait)

    def resume(self) -> None:
        """After an error that stopped a stream, give the next stream all its attempts."""
        if self.limiter.is_stopped:
            self._given_up_in_a_row = self._rejected = 0
            self.limiter.resume()

    def fatal(self, message: str) -> EvalError:
        """Admit no more calls, and return the error that stops the run."""
        self.limiter.is_stopped = True
        return EvalError(f"{self._name} : {message}")

    def _note_refused(self, fields: Set[str]) -> None:
        """Leave these fields out from now on, since a call has succeeded without them."""
        for name in fields - self.state.left_out:
            notify(_REFUSAL_NOTICES.get(name, "server_refuses_field"), field=name)
            self.state.left_out.add(name)

    def _succeeded(self, attempts: _Attempts, latency: float) -> Timing:
        self.limiter.speed_up()
        self._given_up_in_a_row = 0
        self.state.answered = True
        self._note_refused(attempts.left_out)
        return Timing(latency, attempts.seconds + latency, None, attempts.count)

    def _wait_after(self, failure: CallFailure, attempts: _Attempts, sent_at: float) -> float:
        """Return the seconds until the next attempt, or raise if there is to be none."""
        kind, message = failure.kind, self.scrub(str(failure))
        self._stop_if_fatal(failure, message)
        if failure.field and failure.field not in attempts.left_out:
            attempts.left_out.add(failure.field)
            return 0.0
        if kind is FailureKind.REJECTED and not self.state.answered:
            self._rejected += 1
            if self._rejected >= _FAILURES_OF_AN_OUTAGE:
                raise self.fatal(f"The server has rejected every request. {message}") from None
        if kind is FailureKind.BLOCKED:
            self._report_once(kind, "provider_blocked_a_prompt", message)
        if kind not in (*RETRIED, FailureKind.GARBLED):
            raise CallFailure(message, kind) from None
        if kind in (FailureKind.THROTTLED, FailureKind.SILENT):
            self.limiter.slow_down(sent_at)
        if kind is FailureKind.THROTTLED:
            wait = self._wait_out_throttling(failure, message, attempts)
        else:
            attempts.failed += 1
            if attempts.failed >= self._most_failures:
                raise self._give_up(kind, message, attempts.count) from None
            wait = failure.wait or _backoff(attempts.failed)
        self._report_once(kind, "api_call_retried", message, wait)
        return wait

    def _wait_out_throttling(
        self, failure: CallFailure, message: str, attempts: _Attempts
    ) -> float:
        self.state.rate_limited += 1
        attempts.throttled += 1
        if attempts.throttled >= self._most_throttled:
            raise self._give_up(failure.kind, message, attempts.count) from None
        if self.limiter.slowdowns > self._most_throttled and self.limiter.in_flight == 1:
            raise self.fatal(f"The rate limit lets nothing through. {RESUME_HINT} {message}")
        wait = failure.wait or _backoff(self.limiter.slowdowns)
        self.limiter.pause(wait)
        return wait

    def _stop_if_fatal(self, failure: CallFailure, message: str) -> None:
        kind, has_answered = failure.kind, self.state.answered
        if kind is FailureKind.FATAL:
            raise self.fatal(message) from None
        if kind is FailureKind.DENIED and not has_answered:
            raise self.fatal(f"{KEY_HINT} {message}") from None
        if kind in (FailureKind.UNREACHABLE, FailureKind.GARBLED) and not has_answered:
            advice = (
                f"Check base_url, and that the server is running and suits this {flags().model}."
            )
            raise self.fatal(f"{advice} {message}") from None
        if kind is not FailureKind.REJECTED and (failure.wait or 0) > _LONGEST_WAIT:
            asked = f"The server asks for a wait of {failure.wait:.0f} s."
            raise self.fatal(f"{asked} {RESUME_HINT} {message}") from None

    def _give_up(self, kind: FailureKind, message: str, attempts: int) -> Exception:
        self._given_up_in_a_row += 1
        if kind is FailureKind.UNREACHABLE or self._given_up_in_a_row >= _FAILURES_OF_AN_OUTAGE:
            return self.fatal(f"The server has stopped answering. {RESUME_HINT} {message}")
        return CallFailure(f"{message} (attempts: {attempts})", kind)

    def _report_once(self, kind: FailureKind, code: str, message: str, wait: float = 0) -> None:
        if kind not in self._reported:
            self._reported.add(kind)
            notify(code, error=message.removesuffix("."), seconds=wait)


class ApiClient(Client):
    """The client of a model's API."""

    def __init__(
        self, options: ClientOptions, state: ServerState, endpoint: Endpoint, transport: "Transport"
    ) -> None:
        super().__init__(options, state, endpoint.public_url, endpoint.scrub)
        self.transport = transport
        self.probing = asyncio.Lock()  # so that many replies at once cost one probe

    async def close(self) -> None:
        await self.transport.close()

    async def post(self, call: HttpCall) -> tuple[PartialResponse, Timing]:
        meter = _Meter(budget, call) if (budget := active_budget()) else None

        async def attempt(left_out: frozenset[str]) -> PartialResponse:
            sending = self.transport.send(call, without(call.body, left_out))
            response = await (meter.count(sending) if meter else sending)
            response.left_out = left_out
            self._check_finished(response)
            return response

        response, timing = await self.retry(attempt, meter)
        return response, timing._replace(first_token=response.first_token)

    def _check_finished(self, response: PartialResponse) -> None:
        endings = {choice.finish_reason for choice in response.choices.values()}
        self.state.gives_finish_reasons |= response.streamed and "stop" in endings
        if response.streamed and None in endings and self.state.gives_finish_reasons:
            raise CallFailure(UNFINISHED_STREAM, FailureKind.TRANSIENT)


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


class _Meter:
    """Entering waits for an attempt's room in the budget, and leaving settles it."""

    def __init__(self, budget: Budget, call: HttpCall) -> None:
        self._budget, self._prices, self._ceiling = budget, call.prices, ceiling_of(call)

    async def __aenter__(self) -> None:
        granted, self._cost = self._budget.reserve(self._ceiling), 0.0
        try:
            if not granted.done():
                await asyncio.wrap_future(granted)
        except asyncio.CancelledError:
            if not granted.cancel() and granted.result():
                self._budget.settle(self._ceiling, 0)
            raise
        if not granted.result():
            raise CallFailure(OUT_OF_BUDGET)

    async def __aexit__(self, *_: object) -> None:
        self._budget.settle(self._ceiling, self._cost)

    async def count(self, sending: Awaitable[PartialResponse]) -> PartialResponse:
        self._cost = self._ceiling  # unless the server says otherwise
        try:
            response = await sending
        except CallFailure as failure:
            self._cost = 0.0 if failure.is_free else self._ceiling
            raise
        # A stream that broke off may hold only the usage of its first event.
        is_whole = not response.streamed or all(c.finish for c in response.choices.values())
        if is_whole and (cost := cost_of(response, self._prices)) is not None:
            self._cost = cost
        return response


def cost_of(counted: Reply | PartialResponse, prices: Cost) -> float | None:
    """A call's cost, or None unless the server counted its tokens credibly."""
    counts = counted.tokens_in, counted.tokens_out
    is_counted = counted.tokens_in and None not in counts and are_counts(*counts)
    return prices(*billed_tokens(counted)) if is_counted else None


def ceiling_of(call: HttpCall) -> float:
    """The most that the server can bill for a call. A token is never shorter than a byte."""
    if most_cost(call.prices, 1, 1) == 0:
        return 0.0
    body = call.body
    limits = [int(body[name]) * call.prompts for name in LIMIT_FIELDS if body.get(name)]
    tokens_out = max(limits, default=call.tokens)
    if tokens_out is None or tokens_out < 0:
        raise UsageError("A budget needs a limit on each reply. Give max_gen_toks a number.")
    text = json.dumps(body, ensure_ascii=False).encode("utf-8", "surrogatepass")
    tokens_in = len(text) + call.prompts * _ADDED_TO_A_PROMPT + _ADDED_FOR_TOOLS * ("tools" in body)
    if call.image_tokens:
        tokens_in += call.image_tokens - sum(len(json.dumps(part)) for part in _images(body))
    ceiling = most_cost(call.prices, tokens_in, tokens_out * int(body.get("best_of") or 1))
    if ceiling is None:
        raise UsageError("A budget needs the model's price. Give price_in and price_out.")
    return ceiling


def _images(body: Json) -> Iterator[Json]:
    for turn in body.get("messages") or body.get("input") or ():
        if isinstance(parts := turn.get("content"), list):
            yield from (part for part in parts if part.get("type") in _IMAGE_PARTS)
