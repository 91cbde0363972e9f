"""Runs the model's own code on one row that packs many sequences, with no padding.

The model does everything but look back at other positions, which transformers hands over to us.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface

from lm_eval.inference.architectures import (
    CONVOLUTION,
    DELTA_RULE,
    modelling_code,
    text_config,
    without_adapter,
)
from lm_eval.inference.attention.plan import Plan
from lm_eval.inference.attention.reference import Attention, Layer, Pool, Style
from lm_eval.inference.recurrent import RecurrentPass

_PACKED = "lm_eval_packed"
_WARNS = "warn_if_padding_and_no_attention_mask"


class UnpackableError(RuntimeError):
    """The model doesn't run its attention the way that a packed pass needs."""


class KeyValueCache:
    """A pool for each attention layer, allocated when a pass first gets to it."""

    def __init__(self, attention: Attention, pages: int, dtype: torch.dtype) -> None:
        self.attention, self.dtype = attention, dtype
        self.layers: list[Layer] = []
        self._pages = pages
        self._pools: list[Pool] = []

    def attend(
        self, index: int, query: Tensor, key: Tensor, value: Tensor, plan: Plan, style: Style
    ) -> Tensor:
        if index == len(self._pools):
            (_, heads, width), (_, key_heads, value_width) = query.shape, value.shape
            self.layers.append(Layer(heads, key_heads, width, value_width, style))
            self._pools.append(self.attention.allocate(self.layers[index], self._pages, key))
        return self.attention.attend(query, key, value, self._pools[index], plan, style)


@dataclass(slots=True)
class PackedPass:
    cache: KeyValueCache
    plan: Plan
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
