"""Continuous batching: which sequences each pass decodes, admits or pre-empts. No tensors here.

Sequences are admitted in order of rank and pre-empted in the reverse order, so every live one
ranks below every waiting one. A pass can be planned before the last one's tokens are known.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lm_eval.inference.batch import Batch, PrefixTree
from lm_eval.inference.jobs import GenerationJob, Indices
from lm_eval.inference.pages import PageTable, pages_for

# Admission leaves this many slots for each live sequence, so that it is seldom undone at once.
_HEADROOM = 64
# A pass with prompts can't be replayed from a graph, so they are admitted several at a time.
_ADMITTED_TOGETHER = 1 / 16


class Step(NamedTuple):
    """A pass, and for each sequence that gets a token from it: its row, rank, seat and step."""

    batch: Batch
    rows: Indices
    ranks: Indices
    seats: Indices
    steps: Indices  # how many tokens it has generated before this one


class Scheduler:
    def __init__(
        self, jobs: Sequence[GenerationJob], *, pages: int, seats: int, recurrent: bool = False
    ) -> None:
        """The pool gets up to `pages`, but always enough for the longest job to make progress."""
        # A prompt's last token is never shared, since its logits start the reply.
        stems = {job: job.tokens()[: len(job.prompt) - 1] for job in jobs}
        self.jobs = sorted(jobs, key=lambda job: stems[job].tobytes())
        self.outgrown: list[GenerationJob] = []  # they no longer fit in the pool, even alone
        self._tree = PrefixTree([stems[job] for job in self.jobs])
        self._recurrent = recurrent
        self._prompts = np.array([len(job.prompt) for job in self.jobs])
        self._ends = self._prompts + [job.budget for job in self.jobs]
        self._lengths = np.array([job.length for job in self.jobs])  # counting tokens in flight
        self._last_slots, self._seats = np.zeros((2, len(jobs)), np.int64)
        self._free_seats = list(reversed(range(seats)))
        self._live = np.arange(0)
        self._waiting = deque(range(len(jobs)))
        self._position: int | None = None  # where the first waiting prompt goes on, once begun
        self._must_leave = 0  # live sequences, before the next admission
        most = sum(map(self._tree.pages_for, np.sort(self._ends)[-seats - 1 :].tolist()))
        least = self._tree.pages_for(int(np.minimum(2 * self._lengths, self._ends).max()))
        self.table = PageTable(max(min(pages, most), least))

    def next_step(self, chunk: int) -> Step | None:
        """A pass of at most `chunk` positions. None if there is nothing left to start."""
        batch = Batch(self.table)
        self._make_room()
        live = self._live
        positions = self._lengths[live] - 1
        self._last_slots[live] = self.table.append(live, self._last_slots[live], positions)
        batch.decode(live, self._seats[live], positions, self._last_slots[live])
        rows = [*range(len(live)), *self._admit(batch, max(chunk, len(live) + 1))]
        if not batch.size:
            return None
        live = self._live
        steps = self._lengths[live] - self._prompts[live]
        step = Step(batch, np.array(rows, np.int64), live, self._seats[live], steps)
        self._lengths[live] += 1
        self._leave(self._lengths[live] >= self._ends[live])
        return step

    def finish(self, ranks: Sequence[int]) -> None:
        """These sequences need no more tokens. One may have been pre-empted in the meantime."""
        if not ranks:
            return
        self._leave(np.isin(self._live, ranks))
        for rank in ranks:
            # Only pre-emption puts a sequence with tokens among the waiting ones.
            if self._waiting and self._waiting[0] <= rank and rank in self._waiting:
                self._waiting.remove(rank)

    def _make_room(self) -> None:
        """Free what no sequence needs, and pre-empt until each live one can have its next slot."""
        self.table.retain(np.append(self._live, self._waiting[0]) if self._waiting else self._live)
        while not self.table.can_append(self._last_slots[self._live]):
            free = self.table.free
            self.table.retain(self._live)  # a half-computed prompt goes first
            if self.table.free == free:
                rank = int(self._live[-1])
                self._leave(self._live == rank)
                if len(self._live):
                    self._waiting.appendleft(rank)
                else:
                    self.outgrown.append(self.jobs[rank])
                self.table.retain(self._live)
            # A recurrent state is kept only along the path that was computed last.
            self._position = 0 if self._recurrent else None
            self._must_leave = 1

    def _admit(self, batch: Batch, chunk: int) -> list[int]:
        """Fill the pass with waiting prompts, and return the rows at which some of them end."""
        rows: list[int] = []
        if self._must_leave > 0 and len(self._live):
            return rows
        while self._waiting and batch.size < chunk:
            rank = self._waiting[0]
            length, cached = self.jobs[rank].length, self.table.cached(rank)
            if len(self._live) and not self._has_room(length - cached):
                self._must_leave = max(int(len(self._live) * _ADMITTED_TOGETHER), 1)
                break
            start = cached if self._position is None else self._position
            segments = self._tree.segments(rank, start, min(length, start + chunk - batch.size))
            self._position = start + batch.prefill(segments, self.jobs[rank].tokens(), cached)
            if self._position < length:
                break
            self._position = None
            self._lengths[rank], self._last_slots[rank] = length, batch.last_slot
            self._seats[rank] = batch.seated[len(batch.segments) - 1] = self._free_seats.pop()
            self._live = np.append(self._live, self._waiting.popleft())
            rows.append(batch.size - 1)
        return rows

    def _has_room(self, positions: int) -> bool:
        to_come = np.minimum(self._ends[self._live] - self._lengths[self._live], _HEADROOM)
        needed = pages_for(positions + int(to_come.sum()))
        return bool(self._free_seats) and needed <= self.table.free

    def _leave(self, leaving: NDArray[np.bool_]) -> None:
        self._free_seats += self._seats[self._live[leaving]].tolist()
        self._must_leave -= int(leaving.sum())
        self._live = self._live[~leaving]
