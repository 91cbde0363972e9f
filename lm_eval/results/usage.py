"""Tokens, latency and cost, summed over replies."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lm_eval.core.backend import Backend
from lm_eval.core.records import Reply, Timing

_PERCENTILES = (50, 95, 99)


class Usage:
    """Reused replies count too: these are the figures of the answers, not of one attempt."""

    def __init__(self, backend: Backend | None) -> None:
        """`backend` knows the prices."""
        self._backend = backend
        self.reused = self._requests = self._failed = self._uncounted = 0
        self._tokens = Counter[tuple[int, int]]()
        self._timings: list[Timing] = []
        self._served_models: set[str] = set()

    def add(self, replies: Sequence[Reply]) -> None:
        answered = [reply for reply in replies if reply.error is None]
        self._requests += len(replies)
        self._failed += len(replies) - len(answered)
        self._tokens.update(
            (r.tokens_in, r.tokens_out or 0) for r in answered if r.tokens_in is not None
        )
        # A blocked request has no usage and no bill. Any other gap would make a total too low.
        self._uncounted += sum(
            r.tokens_in is None and r.finish_reason != "blocked" for r in answered
        )
        self._timings += [reply.timing for reply in answered if reply.timing]
        self._served_models |= {reply.served_model for reply in answered if reply.served_model}

    def summary(self) -> dict[str, Any]:
        tokens, timings = self._tokens.items(), self._timings
        is_counted = bool(tokens) and not self._uncounted
        backend = self._backend if is_counted else None
        return {
            "requests": self._requests,
            "failed_requests": self._failed,
            "requests_without_usage": self._uncounted,
            "retries": sum(timing.attempts - 1 for timing in timings),
            "tokens_in": sum(n * pair[0] for pair, n in tokens) if is_counted else None,
            "tokens_out": sum(n * pair[1] for pair, n in tokens) if is_counted else None,
            "cost_usd": total_cost(backend, self._tokens.elements()) if backend else None,
            "latency_ms": _percentiles([timing.latency for timing in timings]),
            "latency_with_retries_ms": _percentiles([timing.with_retries for timing in timings]),
            "first_token_ms": _percentiles([t.first_token for t in timings if t.first_token]),
            "served_models": sorted(self._served_models),
        }


def total_cost(backend: Backend, tokens: Iterable[tuple[int, int]]) -> float | None:
    """Priced request by request, since some prices rise with a prompt's length."""
    prices = [(backend.cost(*pair), requests) for pair, requests in Counter(tokens).items()]
    known = [price * requests for price, requests in prices if price is not None]
    return sum(known) if known and len(known) == len(prices) else None


def _percentiles(seconds: Sequence[float]) -> dict[str, float] | None:
    if not seconds:
        return None
    values = np.percentile(seconds, _PERCENTILES) * 1000
    return {f"p{rank}": round(float(v), 2) for rank, v in zip(_PERCENTILES, values, strict=True)}
