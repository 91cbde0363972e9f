"""Tokens, latency and cost, summed over replies."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lm_eval.core.backend import Backend
from lm_eval.core.format import count, dollars
from lm_eval.core.records import Reply
from lm_eval.runner.collect import Collected
from lm_eval.runner.preflight import total_cost
from lm_eval.task.plan import TaskPlan

_PERCENTILES = (50, 95, 99)


def usage_of_run(
    plans: Sequence[TaskPlan], collected: Collected, backend: Backend
) -> dict[str, Any]:
    """Reused replies count too: these are the figures of the answers, not of this attempt."""
    by_task = {
        plan.task.name: _usage([collected.replies[request] for request in plan.requests], backend)
        for plan in plans
    }
    whole = _usage(list(collected.replies.values()), backend)
    return {**whole, "reused_requests": len(collected.reused), "tasks": by_task}


def _usage(replies: Sequence[Reply], backend: Backend) -> dict[str, Any]:
    answered = [reply for reply in replies if reply.error is None]
    tokens = [(r.tokens_in, r.tokens_out or 0) for r in answered if r.tokens_in is not None]
    # A blocked request has no usage and no bill. Any other gap would make a total too low.
    uncounted = sum(r.tokens_in is None and r.finish_reason != "blocked" for r in answered)
    is_counted = bool(tokens) and not uncounted
    timings = [reply.timing for reply in answered if reply.timing]
    return {
        "requests": len(replies),
        "failed_requests": len(replies) - len(answered),
        "requests_without_usage": uncounted,
        "retries": sum(timing.attempts - 1 for timing in timings),
        "tokens_in": sum(tokens_in for tokens_in, _ in tokens) if is_counted else None,
        "tokens_out": sum(tokens_out for _, tokens_out in tokens) if is_counted else None,
        "cost_usd": total_cost(backend, tokens) if is_counted else None,
        "latency_ms": _percentiles([timing.latency for timing in timings]),
        "latency_with_retries_ms": _percentiles([timing.with_retries for timing in timings]),
        "first_token_ms": _percentiles([t.first_token for t in timings if t.first_token]),
        "served_models": sorted({reply.served_model for reply in answered if reply.served_model}),
    }


def _percentiles(seconds: Sequence[float]) -> dict[str, float] | None:
    if not seconds:
        return None
    values = np.percentile(seconds, _PERCENTILES) * 1000
    return {f"p{rank}": round(float(v), 2) for rank, v in zip(_PERCENTILES, values, strict=True)}


def usage_lines(usage: Mapping[str, Any]) -> Iterator[str]:
    parts = [count(usage["requests"], "request")]
    if usage["reused_requests"]:
        parts.append(f"{usage['reused_requests']:,} of them answered earlier")
    if usage["retries"]:
        parts.append(count(usage["retries"], "retry", "retries"))
    if usage["tokens_in"] is not None:
        parts.append(f"{usage['tokens_in']:,} tokens in and {usage['tokens_out']:,} out")
    elif usage["requests_without_usage"] < usage["requests"] - usage["failed_requests"]:
        parts.append(f"no token totals, as {usage['requests_without_usage']:,} reported none")
    if usage["cost_usd"] is not None:
        parts.append(dollars(usage["cost_usd"]))
    if usage["served_models"]:
        parts.append(f"served by {' and '.join(usage['served_models'])}")
    yield ", ".join(parts)
    labels = {"latency_ms": "Latency", "first_token_ms": "First token"}
    if usage["retries"]:
        labels["latency_with_retries_ms"] = "Latency with retries"
    for key, label in labels.items():
        if usage[key]:
            yield f"{label}: " + ", ".join(
                f"{p.upper()} {ms:,.0f} ms" for p, ms in usage[key].items()
            )
