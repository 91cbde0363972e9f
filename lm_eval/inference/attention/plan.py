"""What all attention layers of a pass share: where its keys go, and which keys each query sees."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lm_eval.inference.batch import Rows
from lm_eval.inference.pages import PageTable

# A pass's inputs by name, before and after their upload.
Arrays = dict[Hashable, NDArray[Any]]
Tensors = Mapping[Hashable, Tensor]


class Section(NamedTuple):
    """The decoding rows of a pass or the rows of its chunk, with their `KeyLists`."""

    rows: slice
    decoding: bool
    block: int
    bounds: Tensor
    entries: Tensor


@dataclass(slots=True)
class Plan:
    positions: Tensor
    slots: Tensor
    by_window: dict[int | None, list[Section]]
    memo: dict[Any, Any] = field(default_factory=dict)  # for what a kernel derives from the rest

    def sections(self, window: int | None) -> list[Section]:
        """Those without a window serve for any, since kernels apply the window themselves."""
        return self.by_window[window if window in self.by_window else None]


class Blocks(NamedTuple):
    """How many queries share one list of keys."""

    decoding: int
    chunk: int


class Planner(NamedTuple):
    """In both methods, the first `decoding` rows decode."""

    blocks: Blocks
    windows: set[int | None]

    def arrays(self, table: PageTable, rows: Rows, decoding: int) -> Arrays:
        arrays: Arrays = {"positions": np.stack([rows.positions, rows.slots])}
        for part, decodes, block in self._cut(decoding, len(rows.slots)):
            for window in self.windows:
                lists = table.list_keys(rows.ranks[part], rows.positions[part], block, window)
                arrays["bounds", window, decodes], arrays["entries", window, decodes] = lists
        return arrays

    def plan(self, tensors: Tensors, decoding: int) -> Plan:
        positions, slots = tensors["positions"]
        by_window: dict[int | None, list[Section]] = {window: [] for window in self.windows}
        for part, decodes, block in self._cut(decoding, len(slots)):
            for window, sections in by_window.items():
                lists = tensors["bounds", window, decodes], tensors["entries", window, decodes]
                sections.append(Section(part, decodes, block, *lists))
        return Plan(positions, slots, by_window)

    @property
    def growing(self) -> set[Hashable]:
        """The arrays whose length varies between decoding steps of one size."""
        return {("entries", window, True) for window in self.windows}

    def _cut(self, decoding: int, total: int) -> Iterator[tuple[slice, bool, int]]:
        if decoding:
            yield slice(0, decoding), True, self.blocks.decoding
        if decoding < total:
            yield slice(decoding, total), False, self.blocks.chunk
