"""The pool of key and value slots, in pages: who holds each, and which queries see it.

Sequences are sorted, and known by their rank. Those that share a prefix then have consecutive
ranks, so a page needs only a range of ranks to say whose it is. No tensors here.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lm_eval.inference.jobs import Indices

PAGE = 16  # slots
SCRATCH = 0  # a slot that no query sees, for keys that are not to be kept
NO_RANK = 2**31 - 1  # for padding, which no page belongs to


class KeyLists(NamedTuple):
    """For each block of queries, the pages that they see: `entries[bounds[b] : bounds[b + 1]]`.

    An entry is `(page, keys, position, first, stop)`. The page holds that many keys, from that
    position on, and the queries `first <= q < stop` see those that are not after their own.
    """

    bounds: NDArray[np.int32]
    entries: NDArray[np.int32]


class PageTable:
    def __init__(self, pages: int) -> None:
        self.size = pages + 1  # the first page has the scratch slot
        # Of each page: its number, keys, first position, lowest rank, and the rank past its last.
        self._table = np.zeros((self.size, 5), np.int32)
        self._table[:, 0] = np.arange(self.size)
        _, self._keys, self._position, self._low, self._high = self._table.T
        # Low pages go first, since on a CPU the untouched ones cost no memory.
        self._free = list(range(pages, 0, -1))
        self._touched = 1
        self._newest = 0

    @property
    def free(self) -> int:
        return len(self._free)

    def cached(self, rank: int) -> int:
        """How many leading positions of this sequence have a slot."""
        touched = slice(self._touched)
        held = (self._low[touched] <= rank) & (rank < self._high[touched])
        return int(self._keys[touched][held].sum())

    def extend(self, rank: int, high: int, start: int, stop: int) -> Indices:
        """Slots for positions that the ranks up to `high` share. Fewer if the pool runs out."""
        _, keys, position, *ranks = self._table[self._newest].tolist()
        resumes = 0 < keys < PAGE and position + keys == start and ranks == [rank, high]
        pages, taken = ([self._newest], keys) if resumes else ([], 0)
        pages += self._take(pages_for(taken + stop - start) - len(pages))
        if not pages:
            return np.arange(0)
        total = min(taken + stop - start, len(pages) * PAGE)
        self._table[pages, 1:] = [
            (min(total - offset, PAGE), start - taken + offset, rank, high)
            for offset in range(0, total, PAGE)
        ]
        self._newest = pages[-1]
        slots: Indices = np.array(pages)[:, None] * PAGE + np.arange(PAGE)
        return slots.ravel()[taken:total]

    def can_append(self, last_slots: Indices) -> bool:
        return int(np.count_nonzero(last_slots % PAGE == PAGE - 1)) <= self.free

    def append(self, ranks: Indices, last_slots: Indices, positions: Indices) -> Indices:
        """One more slot for each of these sequences, whose last pages are theirs alone."""
        slots = last_slots + 1
        opening = np.flatnonzero(slots % PAGE == 0)
        pages = np.array(self._take(len(opening)), np.int64)
        self._position[pages] = positions[opening]
        self._low[pages], self._high[pages] = ranks[opening], ranks[opening] + 1
        slots[opening] = pages * PAGE
        self._keys[slots // PAGE] += 1
        return slots

    def retain(self, ranks: Indices) -> None:
        """Free every page that belongs to none of these ranks, which are ascending."""
        first, stop = self._holders(ranks)
        unheld = np.flatnonzero(first == stop)
        unheld = unheld[self._keys[unheld] > 0]
        self._keys[unheld] = self._high[unheld] = self._low[unheld] = 0
        self._free += unheld[::-1].tolist()

    def list_keys(
        self, ranks: Indices, positions: Indices, block: int, window: int | None
    ) -> KeyLists:
        """For queries in ascending order of rank, cut into blocks of `block`."""
        first, stop = self._holders(ranks)
        pages = np.flatnonzero(first < stop)
        first, stop = first.take(pages), stop.take(pages)
        # A page is listed again for each further block that its queries reach into.
        edge = (first // block + 1) * block
        wide = np.flatnonzero(stop > edge)
        repeats = (stop[wide] - 1 - edge[wide]) // block + 1
        again = np.repeat(wide, repeats)
        nth = np.arange(len(again)) - np.repeat(repeats.cumsum() - repeats, repeats)
        later = edge[again] + nth * block
        pages, first = np.append(pages, pages[again]), np.append(first, later)
        stop = np.append(np.minimum(stop, edge), np.minimum(stop[again], later + block))
        starts, blocks = np.arange(0, len(ranks), block), first // block
        position = self._position[pages]
        seen = position <= np.maximum.reduceat(positions, starts).take(blocks)
        if window:
            earliest = np.minimum.reduceat(positions, starts) - window + 1
            seen &= position + PAGE > earliest.take(blocks)
        # As one number, because NumPy sorts values much faster than it sorts indices.
        order = np.sort((first << 47 | stop << 31 | pages)[seen])
        entries = self._table.take(order & (2**31 - 1), axis=0)
        entries[:, 3], entries[:, 4] = order >> 47, order >> 31 & (2**16 - 1)
        bounds = np.searchsorted(order, np.append(starts, len(ranks)).astype(np.int64) << 47)
        return KeyLists(bounds.astype(np.int32), entries)

    def _holders(self, ranks: Indices) -> tuple[Indices, Indices]:
        """For each page, the range of indices into `ranks` that hold it. None hold a free one."""
        ranks = ranks[: np.searchsorted(ranks, NO_RANK)]
        lowest, highest = (ranks[0], ranks[-1]) if len(ranks) else (0, 0)
        # There are far more pages than sequences, so a table is quicker than a search for each.
        below = np.searchsorted(ranks, np.arange(lowest, highest + 2))
        first, stop = (
            below.take(edge[: self._touched] - lowest, mode="clip")
            for edge in (self._low, self._high)
        )
        return first, stop

    def _take(self, count: int) -> list[int]:
        pages = [self._free.pop() for _ in range(min(count, self.free))]
        self._touched = max([self._touched, *(page + 1 for page in pages)])
        return pages


def pages_for(slots: int) -> int:
    return -(-slots // PAGE)
