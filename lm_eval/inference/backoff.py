"""How a fast path goes on after it runs out of memory."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from lm_eval.inference.jobs import GenerationJob, ScoringJob
from lm_eval.inference.memory import Limits, is_out_of_memory, release_memory

Job = TypeVar("Job", ScoringJob, GenerationJob)
R = TypeVar("R")

_MOST_HALVINGS = 4
_FIRST_PATIENCE = 32  # results, before twice the space is tried again


def run_with_backoff(
    jobs: Sequence[Job],
    limits: Limits,
    run: Callable[[list[Job], Limits], Iterator[tuple[Job, R]]],
    recover: Callable[[Exception], bool] = lambda error: False,
) -> Iterator[tuple[Job, R]]:
    """Start `run` afresh on what is left, in half the space, each time that memory runs out.

    When that stops helping, the longest jobs are left out and the rest get the whole space back.
    Every new start repeats some work, so both kinds of retry become rarer as they recur.
    Any other error is raised, unless `recover` has changed something that may have caused it.
    """
    pending = dict.fromkeys(jobs)
    halvings, patience, to_leave_out = 0, _FIRST_PATIENCE, 1
    while pending:
        finished = 0
        try:
            for job, result in run(list(pending), _halved(limits, halvings)):
                del pending[job]
                yield job, result
                finished, to_leave_out = finished + 1, 1
                if halvings and finished == patience:
                    break
            else:
                return
            halvings, patience = halvings - 1, patience * 2
            continue
        except Exception as error:
            if not is_out_of_memory(error):
                if recover(error):
                    continue
                raise
        release_memory()
        if halvings < _MOST_HALVINGS:
            halvings += 1
        elif not finished:
            for job in heapq.nlargest(to_leave_out, pending, key=lambda job: job.length):
                del pending[job]
            halvings, to_leave_out = 0, to_leave_out * 2


def _halved(limits: Limits, times: int) -> Limits:
    names = ("chunk", "logit_rows", "sequences", "cache_bytes", "cache_tokens")
    halved: dict[str, Any] = {name: getattr(limits, name) >> times or 1 for name in names}
    return limits._replace(**halved)
