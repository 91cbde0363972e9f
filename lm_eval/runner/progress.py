"""Shows how far a run is, with its rate and the time left."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from lm_eval.core.records import Request

log = logging.getLogger(__name__)

_BAR_INTERVAL_SECONDS = 0.2
_LOG_INTERVAL_SECONDS = 30
_CHARACTERS_PER_TOKEN = 4
# Until generation has been timed: a written token takes as long as this many read ones, and a
# reply uses half of its budget, up to a limit.
_COST_OF_A_WRITTEN_TOKEN = 10
_MOST_EXPECTED_TOKENS = 1024


class Progress:
    """Counts requests for the user, and tokens for the time left.

    Scoring and generation have a rate each, since a run may do all of one before the other.
    """

    def __init__(self) -> None:
        self.requests = self._done = self._skipped = 0
        # By whether a request generates.
        self._tokens_left: dict[bool, float] = defaultdict(float)
        self._tokens_done: dict[bool, float] = defaultdict(float)
        self._seconds: dict[bool, float] = defaultdict(float)

    def expect(self, requests: Sequence[Request]) -> None:
        self.requests += len(requests)
        for request in requests:
            self._tokens_left[request.generation is not None] += _tokens(request)

    def skip(self, requests: Sequence[Request]) -> None:
        """These were expected, and need not be asked."""
        if self.requests >= self._done + self._skipped + len(requests):
            self._skipped += len(requests)
            for request in requests:
                self._tokens_left[request.generation is not None] -= _tokens(request)

    def seconds_left(self) -> float:
        usual = sum(self._seconds.values()) / max(sum(self._tokens_done.values()), 1)
        return sum(
            max(left, 0)
            * (self._seconds[kind] / done if (done := self._tokens_done[kind]) else usual)
            for kind, left in self._tokens_left.items()
        )

    @contextmanager
    def showing(self, requests: Sequence[Request]) -> Iterator[Callable[[Request], None]]:
        """Gives a function to call as each is answered. A log file gets lines, not a bar."""
        self.expect(requests[max(self.requests - self._skipped - self._done, 0) :])
        console, total = Console(stderr=True), self.requests - self._skipped
        if not console.is_terminal:
            yield self._counter(total, _LOG_INTERVAL_SECONDS, log.info)
            return
        columns = bars.BarColumn(), bars.TextColumn("{task.description}")
        is_last = self._done + len(requests) == total
        with bars.Progress(*columns, console=console, transient=not is_last) as bar:
            row = bar.add_task(f"{self._done:,}/{total:,} requests", total=1)

            def show(text: str) -> None:
                spent = sum(self._seconds.values())
                share = 1 if self._done == total else spent / (spent + self.seconds_left() or 1)
                bar.update(row, completed=share, description=text)

            yield self._counter(total, _BAR_INTERVAL_SECONDS, show)

    def _counter(
        self, total: int, interval: float, show: Callable[[str], None]
    ) -> Callable[[Request], None]:
        last = time.monotonic()
        shown_at = last - sum(self._seconds.values()) % interval

        def advance(request: Request) -> None:
            nonlocal last, shown_at
            now, kind, tokens = time.monotonic(), request.generation is not None, _tokens(request)
            self._done += 1
            self._tokens_left[kind] -= tokens
            self._tokens_done[kind] += tokens
            self._seconds[kind] += now - last
            last = now
            if now - shown_at >= interval or self._done == total:
                shown_at, rate = now, self._done / max(sum(self._seconds.values()), 1e-6)
                left = timedelta(seconds=0 if self._done == total else round(self.seconds_left()))
                show(f"{self._done:,}/{total:,} requests, {rate:,.1f}/s, {left} left")

        return advance


def _tokens(request: Request) -> float:
    """Estimated from characters, since tokenising twice would slow the run down."""
    is_first = not (request.id.position or request.id.draw)  # the others share its prompt
    read = (request.prompt_length * is_first + len(request.continuation)) / _CHARACTERS_PER_TOKEN
    if request.generation is None:
        return read + 1
    budget = min(request.generation.max_tokens or _MOST_EXPECTED_TOKENS, _MOST_EXPECTED_TOKENS)
    return read + _COST_OF_A_WRITTEN_TOKEN * budget / 2
