"""Attention over the pool on a CPU, through `attention.c`, whose records are mirrored here."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_float, c_int64, c_void_p

import torch
from torch import Tensor

from lm_eval.inference.attention.plan import Blocks, Plan
from lm_eval.inference.attention.reference import Attention, Layer, Pool, Style
from lm_eval.inference.cpu import native
from lm_eval.inference.cpu.native import address
from lm_eval.inference.memory import untouched
from lm_eval.inference.pages import PAGE, pages_for


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _Rows(ctypes.Structure):
    _fields_ = (("data", c_void_p), *_fields(c_int64, "token_stride head_stride"))


class _Pool(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "keys values"),
        *_fields(c_int64, "key_heads key_width value_width padded_width"),
    )


class _Section(ctypes.Structure):
    _fields_ = (
        ("query", _Rows),
        *_fields(c_void_p, "positions bounds entries sinks output"),
        *_fields(c_int64, "tokens block group window"),
        *_fields(c_float, "scale softcap"),
    )


class NativeAttention(Attention):
    name = "native"

    def __init__(self, layers: Sequence[Layer], dtype: torch.dtype) -> None:
        self._library = native.load("attention", dtype)
        self._key_heads = min(layer.key_heads for layer in layers)

    def blocks(self, device: torch.device) -> Blocks:
        # A larger block reads a shared prefix less often, but leaves fewer tasks for the threads.
        size = max(min(8 * self._key_heads // torch.get_num_threads(), 8), 1)
        return Blocks(size, 4 * size)

    def allocate(self, layer: Layer, pages: int, like: Tensor) -> Pool:
        """A page of keys is transposed, so that a vector holds one lane of neighbouring keys."""
        padded_width = pages_for(layer.value_width) * PAGE
        return Pool(
            untouched((pages, layer.key_heads, layer.key_width, PAGE), like, huge=True),
            untouched((pages, layer.key_heads, PAGE, padded_width), like, huge=True),
        )

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, pool: Pool, plan: Plan, style: Style
    ) -> Tensor:
        query, key, value = (x if x.stride(2) == 1 else x.contiguous() for x in (query, key, value))
        tokens, key_heads, width = value.shape
        threads = torch.get_num_threads()
        sizes = *pool.keys.shape[1:3], width, pool.values.shape[3]
        stored = byref(_Pool(*map(address, pool), *sizes))
        new = byref(_rows(key)), byref(_rows(value))
        self._library.store(stored, *new, address(plan.slots), tokens, threads)
        output = torch.empty(tokens, query.shape[1], width, dtype=torch.float32, device="cpu")
        sinks = None if style.sinks is None else style.sinks.float().contiguous()
        for rows, _, block, bounds, entries in plan.sections(style.window):
            section = _Section(
                _rows(query[rows]),
                *map(address, (plan.positions[rows], bounds, entries, sinks, output[rows])),
                *(rows.stop - rows.start, block, query.shape[1] // key_heads, style.window or 0),
                *(style.scale, style.softcap or 0),
            )
            if not self._library.attend(stored, byref(section), threads):
                raise MemoryError
        return output.to(value.dtype)


def _rows(tensor: Tensor) -> _Rows:
    return _Rows(address(tensor), *tensor.stride()[:2])
