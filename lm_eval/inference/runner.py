"""Runs batches through the model, and holds what they leave on the device."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lm_eval.inference.architectures import is_hybrid
from lm_eval.inference.attention.plan import Arrays, Planner, Tensors
from lm_eval.inference.attention.reference import Attention, Layer
from lm_eval.inference.batch import NEWEST, Batch, Rows
from lm_eval.inference.graphs import StepGraphs, bucket
from lm_eval.inference.jobs import Indices
from lm_eval.inference.last_layer import only_at_rows
from lm_eval.inference.network import Network
from lm_eval.inference.packing import KeyValueCache, PackedPass, Replacement, replaced
from lm_eval.inference.pages import NO_RANK, PAGE, SCRATCH, PageTable
from lm_eval.inference.recurrent import Chunk, RecurrentPass, RecurrentStates
from lm_eval.inference.transfer import upload


@dataclass(slots=True)
class Setup:
    """What the start-up checks learnt of a model, and which speed-ups passed them."""

    attention: Attention = field(default_factory=Attention)
    compiled: Sequence[Replacement] = ()  # a `forward` for each layer
    fused: Sequence[Replacement] = ()  # for parts of a model on a CPU
    graphs: bool = False
    last_feed_forward: torch.nn.Module | None = None  # set if it may be cut short
    layers: list[Layer] = field(default_factory=list)
    bytes_per_seat: int = 0

    def bytes_per_page(self, dtype: torch.dtype) -> int:
        widths = (layer.key_heads * (layer.key_width + layer.value_width) for layer in self.layers)
        return max(sum(widths) * PAGE * dtype.itemsize, 1)


class ModelRunner:
    def __init__(self, network: Network, setup: Setup, table: PageTable, seats: int = 0) -> None:
        self._network, self._setup, self.table = network, setup, table
        windows = {layer.style.window for layer in setup.layers} or {None}
        self._planner = Planner(setup.attention.blocks(network.device), windows)
        self.cache = KeyValueCache(setup.attention, table.size, network.dtype)
        self.states = RecurrentStates(seats) if is_hybrid(network.model) else None
        # Each seat's newest token. Padding rows take the last.
        self._newest = torch.zeros(seats + 1, dtype=torch.long, device=network.device)
        self.graphs: StepGraphs | None = None
        if setup.graphs and seats:
            self.graphs = StepGraphs(network.device, seats, repeatable=self.states is None)

    def logits(self, batch: Batch, rows: Indices) -> Tensor:
        """`[rows, vocabulary]`, which the next pass may overwrite. The device is not waited for."""
        device, inputs, seats = self._network.device, batch.rows(), batch.seats
        self._network.positions += batch.size
        self._network.logit_rows += len(rows)
        with self._network.on_device():
            if self.graphs and not batch.segments and self.graphs.takes(bucket(len(seats))):
                return self._replay(self.graphs, inputs, seats)[: len(rows)]
            # Quantised output layers and calibration observers may not cope with no rows at all.
            arrays = self._arrays(inputs, seats, rows if len(rows) else np.zeros(1, np.int64))
            tensors = {name: upload(array, device) for name, array in arrays.items()}
            chunk = self.states.follow(batch) if self.states else None
            return self._forward(chunk, tensors)[: len(rows)]

    def remember(self, seats: Indices, tokens: Tensor) -> None:
        """The next pass reads these from the device, whether or not the host has seen them."""
        self._newest.index_copy_(0, upload(seats, tokens.device), tokens.clamp(min=0))

    def _replay(self, graphs: StepGraphs, inputs: Rows, seats: Indices) -> Tensor:
        size = bucket(len(seats))
        padding = np.repeat([[NEWEST], [0], [SCRATCH], [NO_RANK]], size - len(seats), axis=1)
        inputs = Rows(*np.concatenate([inputs, padding], axis=1))
        seats = np.append(seats, np.full(size - len(seats), len(self._newest) - 1))
        arrays = self._arrays(inputs, seats, np.arange(size))
        return graphs.run(size, arrays, self._planner.growing, partial(self._forward, None))

    def _arrays(self, inputs: Rows, seats: Indices, kept: Indices) -> Arrays:
        arrays = self._planner.arrays(self.table, inputs, len(seats))
        return arrays | {"tokens": inputs.tokens, "seats": seats, "kept": kept}

    def _forward(self, chunk: Chunk | None, tensors: Tensors) -> Tensor:
        """Without a chunk this depends on nothing but the tensors, so a graph can replay it."""
        tokens, seats, kept = (tensors[name] for name in ("tokens", "seats", "kept"))
        setup, plan = self._setup, self._planner.plan(tensors, len(seats))
        if len(seats):
            tokens = torch.cat([self._newest.index_select(0, seats), tokens[len(seats) :]])
        recurrent = RecurrentPass(self.states, seats, chunk) if self.states else None
        packed = PackedPass(self.cache, plan, recurrent)
        block = setup.last_feed_forward if len(kept) < len(tokens) else None
        shortcut = nullcontext() if block is None else only_at_rows(block, kept, len(tokens))
        # A single row would be compiled apart, and the shortcut's hooks not at all.
        compiled = setup.compiled[: None if block is None else -1] if len(tokens) > 1 else ()
        with packed.running_in(self._network.model), replaced([*setup.fused, *compiled]), shortcut:
            output = self._network.forward(
                tokens[None],
                position_ids=plan.positions[None],
                use_cache=False,
                logits_to_keep=kept,
            )
        logits: Tensor = output.logits[0]
        return logits
