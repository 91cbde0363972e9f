"""The interface of attention over the pool, and its reference, which runs on any device."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from lm_eval.inference.attention.plan import Blocks, Plan
from lm_eval.inference.memory import untouched
from lm_eval.inference.pages import PAGE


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


class _Block(NamedTuple):
    rows: slice
    slots: Tensor
    mask: Tensor


class Attention:
    """Gathers each block's keys and masks them, in float32 at least. Kernels override this."""

    name = "reference"

    def blocks(self, device: torch.device) -> Blocks:
        # Each block costs a few calls in every layer, and a GPU pays more for those than for work.
        return Blocks(4, 64) if device.type == "cpu" else Blocks(32, 512)

    def allocate(self, layer: Layer, pages: int, like: Tensor) -> Pool:
        widths = layer.key_width, layer.value_width
        return Pool(*(untouched((layer.key_heads, pages * PAGE, width), like) for width in widths))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, pool: Pool, plan: Plan, style: Style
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
                attended = _attend(query[:, :, rows].to(dtype), keys, values, mask, style)
                output[rows] = attended.flatten(0, 1).transpose(0, 1)
        return output


def store(key: Tensor, value: Tensor, pool: Pool, plan: Plan) -> None:
    for states, new in zip(pool, (key, value), strict=True):
        states.index_copy_(1, plan.slots, new.transpose(0, 1))


def _mask_blocks(plan: Plan, window: int | None, dtype: torch.dtype) -> Iterator[_Block]:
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


def _attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, style: Style) -> Tensor:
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
