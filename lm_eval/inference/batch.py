"""What one forward pass computes: a token of each decoding sequence, then a chunk of a tree.

The chunk follows a prefix tree depth first, so each distinct position comes once. No tensors here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lm_eval.inference.jobs import Indices, Tokens, shared_length
from lm_eval.inference.pages import SCRATCH, PageTable, pages_for

NEWEST = -1  # stands for a token that was picked on the device, and may not be on the host yet


class Segment(NamedTuple):
    """Positions of a sequence, without a fork, that the ranks from `rank` up to `high` share."""

    rank: int
    high: int
    start: int
    stop: int


class PrefixTree:
    """Of sorted sequences. `shared[rank]` counts the tokens in common with the one before."""

    def __init__(self, sequences: Sequence[Tokens]) -> None:
        self.shared = [0, *(shared_length(a, b) for a, b in pairwise(sequences)), 0]
        self._next_fork, later = _next_smaller(self.shared)
        _, earlier = _next_smaller(self.shared[::-1])
        self._most_forks = earlier + later

    def pages_for(self, length: int) -> int:
        """Enough for any one sequence of this length. Each fork on its path starts a new page."""
        return pages_for(length) + self._most_forks

    def segments(self, rank: int, start: int, stop: int) -> Iterator[Segment]:
        found, high = [], rank + 1
        while start < stop:
            if (fork := max(self.shared[high], start)) < stop:
                found.append(Segment(rank, high, fork, stop))
                stop = fork
            high = self._next_fork[high]
        return reversed(found)


def _next_smaller(values: list[int]) -> tuple[list[int], int]:
    """The index of each value's next smaller one, and the longest chain of those."""
    following, longest = [len(values)] * len(values), 0
    stack: list[int] = []
    for index in reversed(range(len(values))):
        while stack and values[stack[-1]] >= values[index]:
            stack.pop()
        if stack:
            following[index] = stack[-1]
        stack.append(index)
        longest = max(longest, len(stack))
    return following, longest


class Rows(NamedTuple):
    tokens: Tokens | Indices
    positions: Indices
    slots: Indices
    ranks: Indices


@dataclass(slots=True)
class Batch:
    """A seat holds what a decoding sequence has outside the pool, such as its newest token."""

    table: PageTable
    seats: Indices = field(default_factory=lambda: np.arange(0))  # of the decoding rows
    segments: list[Segment] = field(default_factory=list)
    seated: dict[int, int] = field(default_factory=dict)  # seats, by the segment ending a prompt
    size: int = 0
    _parts: list[Rows] = field(default_factory=list)

    def decode(self, ranks: Indices, seats: Indices, positions: Indices, slots: Indices) -> None:
        self.seats = seats
        self._add(Rows(np.full(len(ranks), NEWEST), positions, slots, ranks))

    def prefill(self, segments: Iterator[Segment], tokens: Tokens, cached: int = 0) -> int:
        """Add as many of these positions as the pool has slots for, and return their number.

        Those below `cached` have their keys already, and are run for their recurrent state.
        """
        before = self.size
        for rank, high, start, stop in segments:
            fresh = min(max(start, cached), stop)
            slots = self.table.extend(rank, high, fresh, stop)
            if fresh > start:
                slots = np.concatenate([np.full(fresh - start, SCRATCH), slots])
            if (end := start + len(slots)) > start:
                self.segments.append(Segment(rank, high, start, end))
                ranks = np.full(len(slots), rank)
                self._add(Rows(tokens[start:end], np.arange(start, end), slots, ranks))
            if end < stop:
                break
        return self.size - before

    @property
    def last_slot(self) -> int:
        return int(self._parts[-1].slots[-1])

    def rows(self) -> Rows:
        columns = zip(*self._parts, strict=True)
        return Rows(*(np.concatenate(column, dtype=np.int64) for column in columns))

    def _add(self, rows: Rows) -> None:
        self._parts.append(rows)
        self.size += len(rows.slots)
