"""Attention over the pool of keys and values, and how it gets into the model's own code.

A pass is one row that packs many sequences, with no padding. The model does everything but look
back at other positions, which transformers hands over to us.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from lm_eval.inference.architectures import (
    CONVOLUTION,
    DELTA_RULE,
    modelling_code,
    text_config,
    without_adapter,
)
from lm_eval.inference.memory import untouched
from lm_eval.inference.recurrent import RecurrentPass
from lm_eval.inference.scheduler import PAGE, PageTable, Rows

# A pass's inputs by name, before and after their upload.
Arrays = dict[Hashable, NDArray[Any]]
Tensors = Mapping[Hashable, Tensor]
_PACKED = "lm_eval_packed"
_WARNS = "warn_if_padding_and_no_attention_mask"


class Style(NamedTuple):
    """What a layer asks of attention, beyond its tensors."""

    scale: float
    window: int | None = None
    softcap: float | None = None
    sinks: Tensor | None = None  # for each head, a score that takes weight and gives no value


class Layer(NamedTuple):
    """An attention layer as a pass finds it, since configs don't reliably tell these."""

    heads: int
    key_heads: int
    key_width: int
    value_width: int
    style: Style

    @property
    def group(self) -> int:
        return self.heads // self.key_heads


class Pool(NamedTuple):
    """One layer's keys and values, in the layout of the kernel that allocated them."""

    keys: Tensor
    values: Tensor


class QueryRange(NamedTuple):
    """The decoding rows of a pass or the rows of its chunk, with their `KeyLists`."""

    rows: slice
    decoding: bool
    block: int
    bounds: Tensor
    entries: Tensor


@dataclass(slots=True)
class AttentionPlan:
    """What all layers of a pass share: where its keys go, and which keys each query sees."""

    positions: Tensor
    slots: Tensor
    by_window: dict[int | None, list[QueryRange]]
    memo: dict[Any, Any] = field(default_factory=dict)  # for what a kernel derives from the rest

    def sections(self, window: int | None) -> list[QueryRange]:
        """Those without a window serve for any, since kernels apply the window themselves."""
        return self.by_window[window if window in self.by_window else None]


class Blocks(NamedTuple):
    """How many queries share one list of keys."""

    decoding: int
    chunk: int


class Planner(NamedTuple):
    """Makes a plan's arrays on the host, and then the plan. The first `decoding` rows decode."""

    blocks: Blocks
    windows: set[int | None]

    def arrays(self, table: PageTable, rows: Rows, decoding: int) -> Arrays:
        arrays: Arrays = {"positions": np.stack([rows.positions, rows.slots])}
        for part, decodes, block in self._cut(decoding, len(rows.slots)):
            for window in self.windows:
                lists = table.list_keys(rows.ranks[part], rows.positions[part], block, window)
                arrays["bounds", window, decodes], arrays["entries", window, decodes] = lists
        return arrays

    def plan(self, tensors: Tensors, decoding: int) -> AttentionPlan:
        positions, slots = tensors["positions"]
        by_window: dict[int | None, list[QueryRange]] = {window: [] for window in self.windows}
        for part, decodes, block in self._cut(decoding, len(slots)):
            for window, sections in by_window.items():
                lists = tensors["bounds", window, decodes], tensors["entries", window, decodes]
                sections.append(QueryRange(part, decodes, block, *lists))
        return AttentionPlan(positions, slots, by_window)

    @property
    def growing(self) -> set[Hashable]:
        """The arrays whose length varies between decoding steps of one size."""
        return {("entries", window, True) for window in self.windows}

    def _cut(self, decoding: int, total: int) -> Iterator[tuple[slice, bool, int]]:
        if decoding:
            yield slice(0, decoding), True, self.blocks.decoding
        if decoding < total:
            yield slice(decoding, total), False, self.blocks.chunk


class Attention:
    """The reference, for any device, in float32 at least. Kernels override its methods."""

    name = "reference"

    def blocks(self, device: torch.device) -> Blocks:
        # Each block costs a few calls in every layer, and a GPU pays more for those than for work.
        return Blocks(4, 64) if device.type == "cpu" else Blocks(32, 512)

    def allocate(self, layer: Layer, pages: int, like: Tensor) -> Pool:
        widths = layer.key_width, layer.value_width
        return Pool(*(untouched((layer.key_heads, pages * PAGE, width), like) for width in widths))

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pool: Pool,
        plan: AttentionPlan,
        style: Style,
    ) -> Tensor:
        """Store the new keys and values, and attend. All four are `[rows, heads, width]`."""
        store(key, value, pool, plan)
        dtype = torch.promote_types(query.dtype, torch.float32)
        if style.window not in plan.memo:
            plan.memo[style.window] = list(_mask_blocks(plan, style.window, dtype))
        output = value.new_zeros(*query.shape[:2], value.shape[2])
        query = torch.unflatten(query, 1, (key.shape[1], -1)).permute(1, 2, 0, 3)
        with torch.autocast(query.device.type, enabled=False):
            for rows, slots, mask in plan.memo[style.window]:
                keys, values = (states.index_select(1, slots).to(dtype) for states in pool)
                attended = _attend_block(query[:, :, rows].to(dtype), keys, values, mask, style)
                output[rows] = attended.flatten(0, 1).transpose(0, 1)
        return output


def store(key: Tensor, value: Tensor, pool: Pool, plan: AttentionPlan) -> None:
    for states, new in zip(pool, (key, value), strict=True):
        states.index_copy_(1, plan.slots, new.transpose(0, 1))


class _Block(NamedTuple):
    rows: slice
    slots: Tensor
    mask: Tensor


def _mask_blocks(plan: AttentionPlan, window: int | None, dtype: torch.dtype) -> Iterator[_Block]:
    device = plan.positions.device
    for section in plan.sections(window):
        bounds, positions = section.bounds.tolist(), plan.positions[section.rows]
        for block, start in enumerate(range(0, len(positions), section.block)):
            entries = section.entries[bounds[block] : bounds[block + 1]].long()
            if not len(entries):  # a block of padding
                continue
            entry, offset = torch.nonzero(torch.arange(PAGE, device=device) < entries[:, 1:2]).T
            page, _, position, first, stop = entries[entry].T
            own = positions[start : start + section.block, None]
            row = torch.arange(start, start + len(own), device=device)[:, None]
            distance = own - (position + offset)
            visible = (first <= row) & (row < stop) & (distance >= 0)
            if window:
                visible &= distance < window
            mask = torch.zeros_like(visible, dtype=dtype)
            mask.masked_fill_(~visible, torch.finfo(dtype).min)
            begin = section.rows.start + start
            yield _Block(slice(begin, begin + len(own)), page * PAGE + offset, mask)


def _attend_block(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, style: Style
) -> Tensor:
    """Queries `[key heads, group, rows, width]` over keys `[key heads, length, width]`."""
    heads, group, rows, _ = query.shape
    if style.softcap is None and style.sinks is None:
        keys, values = (states[:, None].expand(-1, group, -1, -1) for states in (keys, values))
        return scaled_dot_product_attention(query, keys, values, mask, scale=style.scale)
    scores = torch.bmm((query * style.scale).flatten(1, 2), keys.mT).view(heads, group, rows, -1)
    if style.softcap is not None:
        scores = scores.div_(style.softcap).tanh_().mul_(style.softcap)
    scores = scores.add_(mask)
    if style.sinks is not None:
        sinks = style.sinks.to(scores.dtype).view(heads, group, 1, 1).expand(-1, -1, rows, 1)
        scores = torch.cat([scores, sinks], dim=-1)
    weights = scores.softmax(-1)[..., : keys.shape[1]]
    return torch.bmm(weights.flatten(1, 2), values).view(heads, group, rows, -1)


class KeyValueCache:
    """A pool for each attention layer, allocated when a pass first gets to it."""

    def __init__(self, attention: Attention, pages: int, dtype: torch.dtype) -> None:
        self.attention, self.dtype = attention, dtype
        self.layers: list[Layer] = []
        self._pages = pages
        self._pools: list[Pool] = []

    def attend(
        self,
        index: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        plan: AttentionPlan,
        style: Style,
    ) -> Tensor:
        if index == len(self._pools):
            (_, heads, width), (_, key_heads, value_width) = query.shape, value.shape
            self.layers.append(Layer(heads, key_heads, width, value_width, style))
            self._pools.append(self.attention.allocate(self.layers[index], self._pages, key))
        return self.attention.attend(query, key, value, self._pools[index], plan, style)


@dataclass(slots=True)
class PackedPass:
    cache: KeyValueCache
    plan: AttentionPlan
    recurrent: RecurrentPass | None
    layers_seen: int = 0

    @contextmanager
    def running_in(self, model: Any) -> Iterator[None]:
        """For one call only: the model may be the caller's, and in use between our passes."""
        # GPT-2 would read its input back from the device, to look for padding.
        replacements = [Replacement(without_adapter(model).base_model, _WARNS, lambda *_: None)]
        if self.recurrent:
            code = modelling_code(model)
            replacements.append(Replacement(code, CONVOLUTION, self.recurrent.convolve))
            if scan := getattr(code, DELTA_RULE, None):
                rule = partial(self.recurrent.delta_rule, scan)
                replacements.append(Replacement(code, DELTA_RULE, rule))
        config = text_config(model)
        original = config._attn_implementation
        token = _current.set((self, original))
        config._attn_implementation = _PACKED
        try:
            with replaced(replacements):
                yield
        finally:
            config._attn_implementation = original
            _current.reset(token)
        recurrent_layers = self.recurrent.layers_seen if self.recurrent else 0
        if self.layers_seen + recurrent_layers != config.num_hidden_layers:
            raise UnpackableError("some layers have attention of their own")


# Not an argument of the forward pass, since some families don't hand those down to attention.
_current: ContextVar[tuple[PackedPass, str]] = ContextVar("current_pass")


class Replacement(NamedTuple):
    owner: Any
    name: str
    function: Callable[..., Any]


@contextmanager
def replaced(replacements: Sequence[Replacement]) -> Iterator[None]:
    """Set these attributes on the objects themselves for a while."""
    before = [vars(owner).get(name) for owner, name, _ in replacements]
    for owner, name, function in replacements:
        vars(owner)[name] = function
    try:
        yield
    finally:
        for (owner, name, _), original in zip(replacements, before, strict=True):
            del vars(owner)[name]
            if original is not None:
                vars(owner)[name] = original


class UnpackableError(RuntimeError):
    """The model doesn't run its attention the way that a packed pass needs."""


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """Layers are told apart by their order, so that one compilation serves them all."""
    packed, original = _current.get()
    # Some releases of transformers run Gemma 2 on `sdpa`, which leaves out the cap.
    style = Style(scale, window, None if original == "sdpa" else softcap, sinks)
    index, dtype = packed.layers_seen, value.dtype
    packed.layers_seen += 1
    query, key, value = (x.to(packed.cache.dtype) for x in (query, key, value))
    return packed.cache.attend(index, query, key, value, packed.plan, style).to(dtype)


# The compiler calls an operator as it is, without looking inside.
_attend_operator = torch.library.custom_op("lm_eval::attend", _attend, mutates_args=())
_attend_operator.register_fake(lambda q, k, v, *style: v.new_empty(*q.shape[:2], v.shape[2]))


def _packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **ignored: Any,
) -> tuple[Tensor, None]:
    """From `[1, heads, rows, width]` to `[1, rows, heads, width]`, as transformers has it."""
    if attention_mask is not None:
        raise UnpackableError("a layer builds a mask of its own")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    attend = _attend_operator if torch.compiler.is_compiling() else _attend
    return attend(query, key, value, scale, sliding_window, softcap, s_aux)[None], None


AttentionInterface.register(_PACKED, _packed_attention)
