"""Attention over the pool on CUDA: one Triton kernel for scoring, prefill and decoding.

A program takes one block of queries and one key head, and walks the block's list of pages. When
decoding, all lists together are cut into equal parts, so that a few long sequences fill the chip,
and a second kernel merges the parts. Grids depend on the number of rows alone, as a graph needs.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from lm_eval.inference.attention import (
    Attention,
    AttentionPlan,
    Blocks,
    Layer,
    Pool,
    QueryRange,
    Style,
    store,
)
from lm_eval.inference.scheduler import PAGE

# Rows of a block, one for each query head of a token. Most keys of a decoding block are seen by
# one of its sequences only, so more rows would mostly add masked work.
_CHUNK_ROWS, _DECODING_ROWS = 128, 32
_PROGRAMS_PER_PROCESSOR = 4
_PARTS_AT_ONCE = 16
_LOG2_E = math.log2(math.e)


@triton.jit  # type: ignore[untyped-decorator]
def _part_size(
    Bounds: tl.tensor, blocks: tl.tensor, parts: tl.tensor, ENTRIES: tl.constexpr
) -> tl.tensor:
    """Entries in a part: a whole number of the loop's turns."""
    return tl.maximum(tl.cdiv(tl.load(Bounds + blocks), parts * ENTRIES), 1) * ENTRIES


# Each specialisation is compiled when it first occurs, and a chunk's rows start anywhere.
@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize=["tokens", "blocks", "parts", "window"],
    do_not_specialize_on_alignment=["Positions"],
)
def _attend(
    Query: tl.tensor, Keys: tl.tensor, Values: tl.tensor, Sinks: tl.tensor, Positions: tl.tensor,
    Bounds: tl.tensor, Entries: tl.tensor, Output: tl.tensor, Totals: tl.tensor,
    tokens: tl.tensor, blocks: tl.tensor, parts: tl.tensor,
    window: tl.tensor, scale: tl.tensor, softcap: tl.tensor,
    token_stride: tl.tensor, head_stride: tl.tensor, pool_slots: tl.tensor,
    HEADS: tl.constexpr, GROUP: tl.constexpr, BLOCK: tl.constexpr, PAGE: tl.constexpr,
    KEY_WIDTH: tl.constexpr, KEY_LANES: tl.constexpr,
    VALUE_WIDTH: tl.constexpr, VALUE_LANES: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr, MOST_BLOCKS: tl.constexpr,
    WINDOWED: tl.constexpr, CAPPED: tl.constexpr, SINKS: tl.constexpr, SPLIT: tl.constexpr,
) -> None:  # fmt: skip
    """Scores are kept in base 2. With SPLIT, each part stores its own output and log-total."""
    part, key_head = tl.program_id(0), tl.program_id(1)
    if SPLIT:
        # Block b's parts are numbered from bounds[b] // size + b, so that no two blocks share one.
        size = _part_size(Bounds, blocks, parts, KEYS // PAGE)
        each = tl.arange(0, MOST_BLOCKS)
        first_parts = tl.load(Bounds + each, each < blocks, 0) // size + each
        block = tl.sum(((first_parts <= part) & (each < blocks)).to(tl.int32)) - 1
        begin = tl.maximum(tl.load(Bounds + block), (part - block) * size)
        end = tl.minimum(tl.load(Bounds + block + 1), (part - block + 1) * size)
    else:
        block = part
        begin, end = tl.load(Bounds + block), tl.load(Bounds + block + 1)

    row = tl.program_id(2) * ROWS + tl.arange(0, ROWS)
    token, head = block * BLOCK + row // GROUP, key_head * GROUP + row % GROUP
    real = (row < BLOCK * GROUP) & (token < tokens)
    key_lane, value_lane = tl.arange(0, KEY_LANES), tl.arange(0, VALUE_LANES)
    in_key, in_value = (key_lane < KEY_WIDTH)[None, :], (value_lane < VALUE_WIDTH)[None, :]
    offset = token.to(tl.int64) * token_stride + head.to(tl.int64) * head_stride
    query = tl.load(Query + offset[:, None] + key_lane[None, :], real[:, None] & in_key, 0.0)
    own = tl.load(Positions + token, real, 0).to(tl.int32)[:, None]

    top = tl.full([ROWS], -1e30, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    output = tl.zeros([ROWS, VALUE_LANES], tl.float32)
    column = tl.arange(0, KEYS)
    for turn in range(begin, end, KEYS // PAGE):
        entry, within = turn + column // PAGE, column % PAGE
        fields = Entries + entry * 5
        # An unfilled slot may hold NaN, so it is never loaded.
        filled = within < tl.load(fields + 1, entry < end, 0)
        slot = key_head.to(tl.int64) * pool_slots + tl.load(fields, entry < end, 0) * PAGE + within
        position = (tl.load(fields + 2, entry < end, 0) + within)[None, :]
        first = tl.load(fields + 3, entry < end, 0)[None, :]
        stop = tl.where(filled, tl.load(fields + 4, entry < end, 0), 0)[None, :]
        where = Keys + slot[:, None] * KEY_WIDTH + key_lane[None, :]
        keys = tl.load(where, filled[:, None] & in_key, 0.0)
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * scale
        if CAPPED:
            scores = softcap * (1 - 2 / (tl.exp(2 * scores / softcap) + 1))  # tanh
        visible = (first <= token[:, None]) & (token[:, None] < stop) & (position <= own)
        if WINDOWED:
            visible &= position > own - window
        scores = tl.where(visible, scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        where = Values + slot[:, None] * VALUE_WIDTH + value_lane[None, :]
        values = tl.load(where, filled[:, None] & in_value, 0.0)
        output *= shrink[:, None]
        output = tl.dot(weights.to(values.dtype), values, output, input_precision="ieee")
        total, top = total * shrink + tl.sum(weights, 1), higher

    total = tl.where(total == 0, 1.0, total)  # a row that saw nothing, whose `top` stayed -1e30
    if SPLIT:
        place = (part * BLOCK + row // GROUP).to(tl.int64) * HEADS + head
        tl.store(Totals + place, top + tl.log2(total), real)
    else:
        place = token.to(tl.int64) * HEADS + head
        if SINKS:
            total += tl.exp2(tl.load(Sinks + head).to(tl.float32) * 1.4426950408889634 - top)
    output = (output / total[:, None]).to(Output.dtype.element_ty)
    where = Output + place[:, None] * VALUE_WIDTH + value_lane[None, :]
    tl.store(where, output, real[:, None] & in_value)


@triton.jit(do_not_specialize=["blocks", "parts"])  # type: ignore[untyped-decorator]
def _merge(
    Partials: tl.tensor, Totals: tl.tensor, Sinks: tl.tensor, Bounds: tl.tensor, Output: tl.tensor,
    blocks: tl.tensor, parts: tl.tensor,
    HEADS: tl.constexpr, BLOCK: tl.constexpr, ENTRIES: tl.constexpr,
    VALUE_WIDTH: tl.constexpr, VALUE_LANES: tl.constexpr,
    AT_ONCE: tl.constexpr, SINKS: tl.constexpr,
) -> None:  # fmt: skip
    """Average the parts of one token and head, each weighted by its total."""
    token, head = tl.program_id(0), tl.program_id(1)
    block, size = token // BLOCK, _part_size(Bounds, blocks, parts, ENTRIES)
    begin = tl.load(Bounds + block) // size + block
    end = tl.load(Bounds + block + 1) // size + block + 1
    lane = tl.arange(0, VALUE_LANES)
    top, total = tl.full([1], -1e30, tl.float32), tl.zeros([1], tl.float32)
    if SINKS:
        top = total + tl.load(Sinks + head).to(tl.float32) * 1.4426950408889634
        total += 1
    output = tl.zeros([VALUE_LANES], tl.float32)
    for turn in range(begin, end, AT_ONCE):
        part = turn + tl.arange(0, AT_ONCE)
        place = (part * BLOCK + token % BLOCK).to(tl.int64) * HEADS + head
        totals = tl.load(Totals + place, part < end, float("-inf"))
        where = Partials + place[:, None] * VALUE_WIDTH + lane[None, :]
        partials = tl.load(where, (part < end)[:, None] & (lane < VALUE_WIDTH)[None, :], 0.0)
        higher = tl.maximum(top, tl.max(totals, 0))
        weights, shrink = tl.exp2(totals - higher), tl.exp2(top - higher)
        output = output * shrink + tl.sum(partials * weights[:, None], 0)
        total, top = total * shrink + tl.sum(weights, 0), higher
    where = Output + (token.to(tl.int64) * HEADS + head) * VALUE_WIDTH + lane
    tl.store(where, (output / total).to(Output.dtype.element_ty), lane < VALUE_WIDTH)


class Chip(NamedTuple):
    processors: int
    shared_memory: int  # bytes that one program may have

    @classmethod
    def of(cls, device: torch.device) -> "Chip":
        index = torch.cuda.current_device() if device.index is None else device.index
        found = triton.runtime.driver.active.utils.get_device_properties(index)
        return cls(found["multiprocessor_count"], found["max_shared_mem"])


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    settings: dict[str, Any]


class TritonAttention(Attention):
    name = "triton"

    def __init__(self, layers: Sequence[Layer], chip: Chip) -> None:
        self._group = min(layer.group for layer in layers)
        self._chip = chip

    def blocks(self, device: torch.device) -> Blocks:
        return Blocks(*(max(rows // self._group, 1) for rows in (_DECODING_ROWS, _CHUNK_ROWS)))

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pool: Pool,
        plan: AttentionPlan,
        style: Style,
    ) -> Tensor:
        store(key, value, pool, plan)
        query = query if query.stride(2) == 1 else query.contiguous()
        output = value.new_empty(*query.shape[:2], value.shape[2])
        for section in plan.sections(style.window):
            rows = section.rows
            tensors = query[rows], plan.positions[rows], output[rows]
            for kernel, grid, arguments, settings in self.launches(*tensors, pool, section, style):
                kernel[grid](*arguments, **settings)
        return output

    def launches(
        self,
        query: Tensor,
        positions: Tensor,
        output: Tensor,
        pool: Pool,
        section: QueryRange,
        style: Style,
    ) -> Iterator[Launch]:
        tokens, heads, key_width = query.shape
        key_heads, pool_slots, value_width = pool.values.shape
        group, blocks = heads // key_heads, len(section.bounds) - 1
        key_lanes, value_lanes = _lanes(key_width), _lanes(value_width)
        most_rows = min(_lanes(section.block * group), _CHUNK_ROWS)
        rows, keys, stages = self._tile(most_rows, key_lanes, value_lanes, query.itemsize)
        tiles = triton.cdiv(section.block * group, rows)
        # Float32 products use no tensor cores, and with fewer threads spill far more registers.
        warps = 8 if query.itemsize == 4 else max(rows // 16, 4)
        parts, partials, totals = 0, output, output
        if section.decoding:
            parts = triton.cdiv(self._chip.processors * _PROGRAMS_PER_PROCESSOR, key_heads * tiles)
            totals = query.new_empty(blocks + parts, section.block, heads, dtype=torch.float32)
            partials = totals.new_empty(*totals.shape, value_width)
        sinks = query if style.sinks is None else style.sinks
        common = {"HEADS": heads, "BLOCK": section.block, "SINKS": style.sinks is not None}
        common |= {"VALUE_WIDTH": value_width, "VALUE_LANES": value_lanes}
        common["enable_fp_fusion"] = True  # Triton 3.10 turns it off by default
        yield Launch(
            _attend,
            (blocks + parts, key_heads, tiles),
            (
                *(query, *pool, sinks, positions, section.bounds, section.entries),
                *(partials, totals, tokens, blocks, parts, style.window or 0),
                *(style.scale * _LOG2_E, (style.softcap or 0.0) * _LOG2_E),
                *(query.stride(0), query.stride(1), pool_slots),
            ),
            common
            | {"GROUP": group, "PAGE": PAGE, "KEY_WIDTH": key_width, "KEY_LANES": key_lanes}
            | {"ROWS": rows, "KEYS": keys, "num_stages": stages, "num_warps": warps}
            | {"MOST_BLOCKS": _lanes(max(blocks, 128)) if section.decoding else 0}
            | {"WINDOWED": bool(style.window), "CAPPED": bool(style.softcap)}
            | {"SPLIT": section.decoding},
        )
        if section.decoding:
            yield Launch(
                _merge,
                (tokens, heads),
                (partials, totals, sinks, section.bounds, output, blocks, parts),
                common | {"ENTRIES": keys // PAGE, "AT_ONCE": _PARTS_AT_ONCE},
            )

    def _tile(self, rows: int, key_lanes: int, value_lanes: int, size: int) -> tuple[int, int, int]:
        """The most rows, keys and pipeline stages that fit in registers and shared memory."""
        # The output lives in registers, and float32 products take them for their inputs too.
        rows = max(min(rows, 2**15 // size // value_lanes), 16)
        for keys, stages in ((64, 3), (64, 2), (32, 2), (16, 2)):
            tiles = rows * key_lanes + rows * keys + stages * keys * (key_lanes + value_lanes)
            if tiles * size <= self._chip.shared_memory:
                return rows, keys, stages
        return 16, 16, 1


def _lanes(count: int) -> int:
    """Triton's tensors come in powers of two, and its products need 16 at least."""
    return max(1 << (count - 1).bit_length(), 16)
