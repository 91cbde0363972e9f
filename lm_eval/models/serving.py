"""A running vLLM or SGLang engine: the calls that it is sent, their order, and their results."""

import heapq
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lm_eval.core.records import FinishReason
from lm_eval.inference.jobs import Score, ScoringJob, pack, shared_length, unpack

# For each replica: more than an engine batches at once, so that it never waits for us.
_MOST_RUNNING = 2048
_MOST_NEW_TOKENS = 32_768
# Computing fewer tokens than this again is cheaper than waiting for them.
WORTH_WAITING = 32

EngineUsage = defaultdict[str, float]


class EngineCall(NamedTuple):
    packed: bytes  # the prompt's tokens
    parameters: Mapping[str, Any]  # by the engine's own names
    # In place of tokens: builds a prompt with images, when its turn comes.
    build_prompt: Callable[[], Mapping[str, Any]] | None = None
    conversation: str | None = None  # the same for every step of an episode


class Refusal(NamedTuple):
    """The engine's reason for failing one call."""

    reason: str


class Completion(NamedTuple):
    text: str
    tokens_in: int
    tokens_out: int
    finish_reason: FinishReason
    by_stop_string: bool


class ServingEngine(ABC):
    """`usage` counts calls, tokens and time. It is the caller's, and outlasts the engine."""

    replicas = 1

    def __init__(self, usage: EngineUsage, most_running: int | None) -> None:
        self._usage = usage
        self._most_running = most_running or _MOST_RUNNING

    @abstractmethod
    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[int, Score]]:
        """Each job's index with its result, as it finishes."""

    def generate(self, calls: Sequence[EngineCall]) -> Iterator[tuple[int, Completion | Refusal]]:
        # No call waits for another's prefix here, as it would wait for that one's whole reply.
        for index, output in self._run(calls, wait_for_prefixes=False):
            yield index, output if isinstance(output, Refusal) else self._completion(output)

    @abstractmethod
    def close(self) -> None:
        """End the engine's processes, with any work that is under way."""

    @abstractmethod
    def _submit(self, index: int, call: EngineCall) -> None:
        """Start a call, without waiting for it."""

    @abstractmethod
    def _collect(self) -> list[tuple[int, Any]]:
        """Let the engine work a little. Each call that ended gives its output or a `Refusal`."""

    @abstractmethod
    def _completion(self, output: Any) -> Completion: ...

    @abstractmethod
    def _prompt_counts(self, output: Any) -> tuple[int, int]:
        """The prompt's tokens, and how many of them were cached."""

    def _run(
        self, calls: Sequence[EngineCall], *, wait_for_prefixes: bool
    ) -> Iterator[tuple[int, Any]]:
        schedule = PrefixSchedule(
            [call.packed for call in calls],
            self._most_running * self.replicas,
            _MOST_NEW_TOKENS * self.replicas if wait_for_prefixes else None,
        )
        while not schedule.is_done:
            started = time.perf_counter()
            for index in schedule.take():
                self._submit(index, calls[index])
            ended = self._collect()
            self._usage["model_seconds"] += time.perf_counter() - started
            for index, output in ended:
                schedule.finish(index)
                if not isinstance(output, Refusal):
                    tokens, cached = self._prompt_counts(output)
                    self._usage["engine_requests"] += 1
                    self._usage["prompt_tokens"] += tokens
                    self._usage["cached_tokens"] += cached
                yield index, output


class PrefixSchedule:
    """Hands out sequences, by index, with those that share a prefix next to one another.

    Sequences that start together can't all read their shared prefix from the cache. So with
    `most_new_tokens`, the first of them goes alone and the others wait for it. That limit on the
    uncached tokens under way keeps its prefix from being evicted before they arrive.
    """

    def __init__(
        self, packed: Sequence[bytes], most_running: int, most_new_tokens: int | None = None
    ) -> None:
        self._order = sorted(range(len(packed)), key=packed.__getitem__)
        self._most_running = most_running
        self._most_new_tokens = most_new_tokens or 1
        self._new_tokens = [0] * len(packed)
        self._running: dict[int, int] = {}  # index to place in the order
        self._tokens_running = 0
        self._waiting_for: defaultdict[int | None, list[int]] = defaultdict(list)
        if most_new_tokens:
            self._find_leaders([packed[index] for index in self._order])
        else:
            self._waiting_for[None] = list(range(len(packed)))
        self._ready = self._waiting_for.pop(None, [])

    @property
    def is_done(self) -> bool:
        return not self._ready and not self._running

    def take(self) -> Iterator[int]:
        """Yield the indices of the sequences that may start now."""
        while (
            self._ready
            and len(self._running) < self._most_running
            and self._tokens_running < self._most_new_tokens
        ):
            place = heapq.heappop(self._ready)
            self._running[self._order[place]] = place
            self._tokens_running += self._new_tokens[place]
            yield self._order[place]

    def finish(self, index: int) -> None:
        place = self._running.pop(index)
        self._tokens_running -= self._new_tokens[place]
        for follower in self._waiting_for.pop(place, ()):
            heapq.heappush(self._ready, follower)

    def _find_leaders(self, ordered: Sequence[bytes]) -> None:
        # The path to the previous sequence: from which depth on each leader computes its tokens.
        path: list[tuple[int, int]] = []
        previous = unpack(b"")
        for place, tokens in enumerate(map(unpack, ordered)):
            shared = shared_length(previous, tokens)
            while path and path[-1][0] >= shared:
                path.pop()
            worthwhile = (
                leader for depth, leader in reversed(path) if shared - depth >= WORTH_WAITING
            )
            self._waiting_for[next(worthwhile, None)].append(place)
            self._new_tokens[place] = len(tokens) - shared
            path.append((shared, place))
            previous = tokens


def whole_sequence(job: ScoringJob) -> bytes:
    """Engines score a prompt's own tokens, so they are fed the last one too."""
    return job.packed + pack(job.targets[-1:])


def failed(reason: str) -> Score:
    return Score(0.0, False, reason)
