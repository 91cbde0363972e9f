"""Holds each attempt at an HTTP call to the budget."""

import asyncio
import json
from collections.abc import Callable, Iterator
from typing import Any

from lm_eval.core.errors import OUT_OF_BUDGET, UsageError
from lm_eval.core.records import BUDGET_KEYS, billed_tokens
from lm_eval.models.budget import Budget, Cost, most_cost
from lm_eval.models.remote import HttpCall, Json, PartialResponse, are_counts
from lm_eval.models.remote.failures import CallFailure, FailureKind

_LIMIT_FIELDS = (*BUDGET_KEYS, "max_output_tokens")
_IMAGE_PARTS = ("image", "image_url", "input_image")
# What a server may add unseen: its own system prompt, and its instructions for using tools.
_ADDED_TO_A_PROMPT, _ADDED_FOR_TOOLS = 256, 1024
_NEVER_RAN = (FailureKind.UNREACHABLE, FailureKind.THROTTLED, FailureKind.FATAL)
_MAY_HAVE_RUN = (FailureKind.BLOCKED, FailureKind.CUT_OFF, FailureKind.BAD_CALL)
_REFUSALS = {*range(300, 499), 503, 529} - {408}


class Meter:
    """One attempt. Entering waits for room in the budget, and leaving settles it."""

    def __init__(self, budget: Budget, prices: Cost, call: HttpCall, extra_body: Json) -> None:
        self._budget, self._prices = budget, prices
        self._ceiling, self._cost = ceiling_of(prices, call, extra_body), 0.0

    async def __aenter__(self) -> None:
        granted = self._budget.reserve(self._ceiling)
        try:
            if not granted.done():
                await asyncio.wrap_future(granted)
        except asyncio.CancelledError:
            if not granted.cancel() and granted.result():
                self._budget.settle(self._ceiling, 0)
            raise
        if not granted.result():
            raise CallFailure(FailureKind.REJECTED, OUT_OF_BUDGET)

    async def __aexit__(self, *_: object) -> None:
        self._budget.settle(self._ceiling, self._cost)

    async def send(
        self, send: Callable[[HttpCall, Json], Any], call: HttpCall, body: Json
    ) -> tuple[PartialResponse, float | None]:
        self._cost = self._ceiling  # unless the server says otherwise
        try:
            response, first_token_at = await send(call, body)
        except CallFailure as failure:
            is_refusal = failure.status in _REFUSALS and failure.kind not in _MAY_HAVE_RUN
            if is_refusal or failure.kind in _NEVER_RAN:
                self._cost = 0.0
            raise
        # A stream that broke off may hold only the usage of its first event.
        is_whole = not response.streamed or all(c.finish for c in response.choices.values())
        counts = response.tokens_in, response.tokens_out
        if is_whole and response.tokens_in and None not in counts and are_counts(*counts):
            cost = self._prices(*billed_tokens(response))
            self._cost = self._ceiling if cost is None else cost
        return response, first_token_at


def ceiling_of(prices: Cost, call: HttpCall, extra_body: Json) -> float:
    """The most that the server can bill for it. A token is never shorter than a byte."""
    if most_cost(prices, 1, 1) == 0:
        return 0.0
    body = call.body
    limits = [int(body[name]) * call.prompts for name in _LIMIT_FIELDS if body.get(name)]
    is_lifted = not extra_body.keys().isdisjoint(_LIMIT_FIELDS)
    tokens_out = max(limits, default=None if is_lifted else call.tokens)
    if tokens_out is None or tokens_out < 0:
        raise UsageError("A budget needs a limit on each reply. Give max_gen_toks a number.")
    text = json.dumps(body, ensure_ascii=False).encode("utf-8", "surrogatepass")
    tokens_in = len(text) + call.prompts * _ADDED_TO_A_PROMPT + _ADDED_FOR_TOOLS * ("tools" in body)
    if call.image_tokens:
        tokens_in += call.image_tokens - sum(len(json.dumps(part)) for part in _images(body))
    ceiling = most_cost(prices, tokens_in, tokens_out * int(body.get("best_of") or 1))
    if ceiling is None:
        raise UsageError("A budget needs the model's price. Give price_in and price_out.")
    return ceiling


def _images(body: Json) -> Iterator[Json]:
    for turn in body.get("messages") or body.get("input") or ():
        if isinstance(parts := turn.get("content"), list):
            yield from (part for part in parts if part.get("type") in _IMAGE_PARTS)
