"""The recurrent layers of hybrid models, in a pass that packs many sequences.

A short convolution and the gated delta rule are all that looks back in those layers, so only these
two functions of the model's code are replaced. A decoding sequence has its state by `seq_id`. A
segment of the chunk starts from its parent's state, and only the states on the last path are kept.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from lm_eval.inference.jobs import Indices
from lm_eval.inference.memory import upload
from lm_eval.inference.scheduler import Batch


class _Group(NamedTuple):
    """Segments of similar length whose parents are done. Padding points past the last row."""

    rows: Tensor
    parents: Tensor
    nodes: Tensor


class Chunk(NamedTuple):
    """A chunk's tree. Its nodes are the kept path's states, the root first, and its segments."""

    kept: int
    parents: Indices  # of each segment
    lengths: Indices
    path: Indices  # the nodes to keep for the next chunk
    admitted: Indices  # two rows: the nodes at which prompts end, and their seq_ids


class RecurrentStates:
    def __init__(self, max_seqs: int) -> None:
        self._rows = max_seqs + 1  # padding rows take the last
        self._path = [(0, -1)]  # where each kept state is, and which ranks share it
        # For each call in a pass: the states by `seq_id`, and those on the path.
        self._tensors: list[list[Tensor]] = []

    @property
    def bytes_per_seq(self) -> int:
        return sum(by_seq[0].nbytes for by_seq, _ in self._tensors)

    def follow(self, batch: Batch) -> Chunk | None:
        if not batch.segments:
            return None
        kept, parents = len(self._path), []
        stack = [(*state, node) for node, state in enumerate(self._path)]
        for node, (_, high, start, stop) in enumerate(batch.segments, kept):
            while stack[-1][0] > start:
                stack.pop()
            if stack[-1][0] != start:
                raise RuntimeError(f"no recurrent state was kept for position {start}")
            parents.append(stack[-1][2])
            if stack[-1][1] == high:  # nothing forks there
                stack.pop()
            stack.append((stop, high, node))
        self._path = [(stop, high) for stop, high, _ in stack]
        lengths = np.array([segment.stop - segment.start for segment in batch.segments])
        admitted = np.array(
            [[kept + i for i in batch.admitted], [*batch.admitted.values()]], np.int64
        )
        return Chunk(kept, np.array(parents), lengths, np.array([s[2] for s in stack]), admitted)

    def of_call(self, call: int, shape: tuple[int, ...], like: Tensor) -> list[Tensor]:
        if call == len(self._tensors):
            self._tensors.append([like.new_zeros(self._rows, *shape), like.new_zeros(1, *shape)])
        return self._tensors[call]


class RecurrentPass:
    def __init__(self, states: RecurrentStates, seq_ids: Tensor, chunk: Chunk | None) -> None:
        """`seq_ids` are those of the decoding rows, which come first."""
        self.layers_seen = self._calls = 0
        self._states, self._seq_ids, self._chunk = states, seq_ids, chunk
        self._taps: dict[int, tuple[Tensor, Tensor]] = {}
        if chunk:
            self._path, self._admitted = (
                upload(x, seq_ids.device) for x in (chunk.path, chunk.admitted)
            )
            self._groups = list(_form_groups(chunk, seq_ids.device))

    def convolve(
        self, conv: nn.Conv1d, inputs: Tensor, *_: Any, activation: str | None = None, **__: Any
    ) -> Tensor:
        """Causal and depthwise, over `[1, channels, rows]`. The state is the latest inputs."""
        self.layers_seen += 1
        rows, weights = inputs[0].T, conv.weight[:, 0].T.float().contiguous()
        count, width = len(self._seq_ids), len(weights)
        states = self._next_states((width - 1, rows.shape[1]), rows)
        output = torch.zeros_like(rows, dtype=torch.float32, memory_format=torch.contiguous_format)
        if count:
            window = torch.cat([states[0].index_select(0, self._seq_ids), rows[:count, None]], 1)
            states[0].index_copy_(0, self._seq_ids, window[:, 1:])
            output[:count] = (window * weights).sum(1)
        if self._chunk:
            if width not in self._taps:
                taps, ends = _find_taps(self._chunk, width)
                self._taps[width] = upload(taps, rows.device), upload(ends, rows.device)
            history = torch.cat([states[1].flatten(0, 1), rows[count:]])
            for tap, weight in zip(self._taps[width][0], weights, strict=True):
                output[count:].addcmul_(history.index_select(0, tap), weight)
            by_node = history.index_select(0, self._taps[width][1])
            self._keep(states, by_node.view(-1, *states[1].shape[1:]))
        output = (output if conv.bias is None else output + conv.bias).to(inputs.dtype)
        return (ACT2FN[activation](output) if activation else output).T[None]

    def delta_rule(
        self,
        scan: Callable[..., tuple[Tensor, Tensor]],
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        g: Tensor,
        beta: Tensor,
        **_: Any,
    ) -> tuple[Tensor, None]:
        """`scan` is the model's own function, for a batch of sequences."""
        count, (heads, width) = len(self._seq_ids), value.shape[2:]
        inputs = [x[0] for x in (query, key, value, g, beta)]
        states = self._next_states((heads, key.shape[3], width), g.float())
        output = value.new_empty(value.shape[1] + 1, heads, width)  # padding writes to the last row
        if count:
            state = states[0].index_select(0, self._seq_ids)
            with torch.autocast(state.device.type, enabled=False):
                output[:count] = _step(state, *(x[:count].float() for x in inputs))
            states[0].index_copy_(0, self._seq_ids, state)
        if self._chunk:
            # A row of zeros leaves a state as it is.
            inputs = [torch.cat([x[count:], torch.zeros_like(x[:1])]) for x in inputs]
            new = states[1].new_empty(len(self._chunk.parents), *states[1].shape[1:])
            by_node = torch.cat([states[1], new])
            for rows, parents, nodes in self._groups:
                *vectors, decay, rate = (
                    torch.unflatten(x.index_select(0, rows), 0, (len(nodes), -1)) for x in inputs
                )
                scanned, state = scan(
                    *vectors,
                    g=decay,
                    beta=rate,
                    chunk_size=min(_size_class(decay.shape[1]), 64),
                    initial_state=by_node.index_select(0, parents),
                    output_final_state=True,
                    use_qk_l2norm_in_kernel=True,
                )
                output[count:].index_copy_(0, rows, scanned.flatten(0, 1).to(output.dtype))
                by_node.index_copy_(0, nodes, state.float())
            self._keep(states, by_node)
        return output[None, :-1], None

    def _next_states(self, shape: tuple[int, ...], like: Tensor) -> list[Tensor]:
        self._calls += 1
        return self._states.of_call(self._calls - 1, shape, like)

    def _keep(self, states: list[Tensor], by_node: Tensor) -> None:
        nodes, seq_ids = self._admitted
        states[0].index_copy_(0, seq_ids, by_node.index_select(0, nodes))
        states[1] = by_node.index_select(0, self._path)


def _step(
    state: Tensor, query: Tensor, key: Tensor, value: Tensor, decay: Tensor, rate: Tensor
) -> Tensor:
    """One token for each `[heads, key width, value width]` of `state`, which is updated in place.

    The output comes from the old state, so that it is read once for both products.
    """
    pair = torch.stack([query, key], 2).repeat_interleave(value.shape[1] // key.shape[1], 1)
    pair *= (pair.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
    query, key = pair.unbind(2)
    decay = decay.exp()[..., None, None]
    recalled, predicted = (pair @ state * decay).unbind(2)
    correction = (value - predicted) * rate[..., None]
    state.mul_(decay).addcmul_(key[..., None], correction[..., None, :])
    overlap = (query * key).sum(-1, keepdim=True)
    return (recalled + overlap * correction) * query.shape[-1] ** -0.5  # type: ignore[no-any-return]


def _find_taps(chunk: Chunk, width: int) -> tuple[Indices, Indices]:
    """Indices into the kept states' rows followed by the chunk's, the oldest input first.

    They are `[width, rows]` for the chunk's rows, and flat for the state of each node.
    """
    kept = chunk.kept * (width - 1)
    stops = np.array([*accumulate([width - 1] * chunk.kept + chunk.lengths.tolist())])
    previous = np.arange(stops[-1]) - 1
    previous[stops[chunk.kept - 1 : -1]] = stops[chunk.parents] - 1
    taps = [np.arange(stops[-1])]
    for _ in range(width - 1):
        taps.insert(0, previous[taps[0]])
    return np.stack(taps)[:, kept:].copy(), np.stack(taps)[1:, stops - 1].T.flatten()


def _form_groups(chunk: Chunk, device: torch.device) -> Iterator[_Group]:
    levels, members = [0] * chunk.kept, defaultdict(list)
    for segment, parent in enumerate(chunk.parents.tolist()):
        levels.append(levels[parent] + 1)
        members[levels[-1], _size_class(int(chunk.lengths[segment]))].append(segment)
    starts = chunk.lengths.cumsum() - chunk.lengths
    for _, group in sorted(members.items()):
        lengths = chunk.lengths[group, None]
        offsets = np.arange(lengths.max())
        rows = np.where(offsets < lengths, starts[group, None] + offsets, chunk.lengths.sum())
        arrays = rows.ravel(), chunk.parents[group], np.array(group) + chunk.kept
        yield _Group(*(upload(array, device) for array in arrays))


def _size_class(length: int) -> int:
    return max(1 << (length - 1).bit_length(), 16)
