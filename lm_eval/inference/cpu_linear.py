"""The fastest matrix product that this CPU offers, found by a quick timing.

PyTorch's default is far from the best on some CPUs: packed weights can be twice as
fast in float32, and half precision is many times slower wherever the hardware lacks it.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ctypes import c_int64
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from lm_eval.core import return_freed_memory
from lm_eval.inference.attention import Replacement
from lm_eval.inference.cpu_kernels import address, load_library
from lm_eval.inference.memory import untouched

_MARGIN = 0.85  # a kernel must beat the default by more than the timing's noise
_TIMED_SHAPE = (192, 512)  # a millisecond or two, so that some turns run undisturbed
_TRIMMED_EVERY = 2**26  # bytes of replaced weights
# A thread's own time leaves out other processes' turns, but Windows counts it too coarsely.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time
_WIDENED_AT_ONCE = 2**20  # weights, so that the float32 copy stays in the CPU's cache
_WORDS_AT_ONCE = 2048  # with few rows, the product is faster over weights that stay in the cache


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


class Kernel(nn.Module):
    """Stands in for a linear layer, and can turn back into it."""

    name: str

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.layer = layer

    @classmethod
    def for_layers(cls, layers: Sequence[nn.Linear]) -> Iterator["Kernel"]:
        return map(cls, layers)

    def restore(self) -> nn.Module:
        return self.layer


class NativeLinear(Kernel):
    """Holds the weight in the panels of `linear.c`, in place of the original."""

    name = "native"

    def __init__(self, layer: nn.Linear, memory: Tensor | None = None) -> None:
        super().__init__(layer)
        weight, padded = layer.weight.detach().contiguous(), _pad_to_panels(layer)
        self._library = load_library("linear", weight.dtype)
        self.out_features, self._width = weight.shape
        self._sizes = c_int64(self._width), c_int64(self.out_features)
        memory = weight.new_empty(padded * self._width) if memory is None else memory
        self.panels = memory.view(-1, self._width, self._library.panel_width())
        self._library.pack(address(weight), address(memory), *self._sizes, torch.get_num_threads())
        self._bias = torch.zeros(padded, dtype=torch.float32, device="cpu")
        self._bias[: self.out_features] = 0 if layer.bias is None else layer.bias.detach()
        self._weights = address(self.panels), address(self._bias)
        layer.weight.data = weight.new_empty(0)

    @classmethod
    def for_layers(cls, layers: Sequence[nn.Linear]) -> Iterator[Kernel]:
        """In one piece of memory, since most layers are smaller than a huge page or two."""
        sizes = [_pad_to_panels(layer) * layer.in_features for layer in layers]
        memory = untouched((sum(sizes),), layers[0].weight, huge=True)
        return map(cls, layers, memory.split(sizes))  # type: ignore[no-untyped-call]

    def forward(self, inputs: Tensor, output: Tensor | None = None) -> Tensor:
        """`output` is float32 and contiguous."""
        if inputs.shape[-1] != self._width:
            raise RuntimeError(f"a layer of width {self._width} got {tuple(inputs.shape)}")
        wide = inputs.float().contiguous()
        output = wide.new_empty(*wide.shape[:-1], self.out_features) if output is None else output
        if rows := wide.numel() // self._width:
            arguments = address(wide), *self._weights, address(output), c_int64(rows), *self._sizes
            self._library.linear(*arguments, torch.get_num_threads())
        return output.to(inputs.dtype)

    def restore(self) -> nn.Module:
        self.layer.weight.data = self.panels.mT.flatten(0, 1)[: self.out_features].contiguous()
        return self.layer


def _pad_to_panels(layer: nn.Linear) -> int:
    width: int = load_library("linear", layer.weight.dtype).panel_width()
    return -(-layer.out_features // width) * width


class TiedEmbedding(Kernel):
    """Looks rows up in the output layer's panels, so that their one weight is held once."""

    def __init__(self, layer: Any, head: NativeLinear) -> None:
        super().__init__(layer)
        self._panels, self._words = head.panels, layer.num_embeddings

    @property
    def weight(self) -> Tensor:
        """Empty. Models read its device and type."""
        return self.layer.weight

    def forward(self, tokens: Tensor) -> Tensor:
        if (tokens >= self._words).any():  # the last panel's padding would hide it
            raise IndexError("a token is not in the model's vocabulary")
        width = self._panels.shape[2]
        return self._panels[tokens // width, :, tokens % width]


class PackedLinear(Kernel):
    """Holds the weight in oneDNN's layout, in place of the original."""

    name = "onednn"

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer)
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 256)
        self._bias = layer.bias
        layer.weight.data = layer.weight.new_empty(0)

    def forward(self, inputs: Tensor) -> Tensor:
        return onednn_linear(inputs, self._packed, self._bias)

    def restore(self) -> nn.Module:
        self.layer.weight.data = self._packed.to_dense()
        return self.layer


class WidenedLinear(Kernel):
    """Half-precision weights, multiplied in float32. The native product also sums in float32."""

    name = "float32 product"

    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias = self.layer.weight, self.layer.bias
        if inputs.numel() <= 2 * inputs.shape[-1]:  # too few rows to repay the conversion
            return linear(inputs, weight, bias)
        wide = inputs.float()
        output = inputs.new_empty(*inputs.shape[:-1], len(weight))
        step = max(_WIDENED_AT_ONCE // weight.shape[1], 256)
        for start in range(0, len(weight), step):
            part = slice(start, start + step)
            part_bias = None if bias is None else bias[part].float()
            output[..., part] = linear(wide, weight[part].float(), part_bias)
        return output


def fastest_kernel(dtype: torch.dtype) -> type[Kernel] | None:
    """The kernel that beats PyTorch's default, if one does."""
    if dtype == torch.float32:
        kernels: list[type[Kernel]] = [NativeLinear, PackedLinear]
    elif dtype in (torch.bfloat16, torch.float16):
        kernels = [NativeLinear, WidenedLinear]
    else:
        return None
    rows, width = _TIMED_SHAPE
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(rows, width, generator=generator).to(dtype)
    weight = torch.randn(width, width, generator=generator).to(dtype) / width**0.5
    layers: dict[type[Kernel] | None, nn.Module] = {None: _layer_with(weight)}
    with torch.no_grad():
        for kernel in kernels:
            # There may be no compiler, and the oneDNN operators are not public.
            with suppress(AttributeError, OSError, RuntimeError):
                layer = kernel(_layer_with(weight.clone()))
                if torch.allclose(layer(inputs), layers[None](inputs), atol=0.05):
                    layers[kernel] = layer
        # In turns, so that a busy moment of the machine slows all alike.
        turns = [[_seconds(layer, inputs) for layer in layers.values()] for _ in range(12)]
    best = dict(zip(layers, map(min, zip(*turns, strict=True)), strict=True))
    best[None] *= _MARGIN
    if NativeLinear in best:  # it gains most with a decoding step's few rows, which this leaves out
        best[NativeLinear] *= _MARGIN**2
    return min(best, key=best.__getitem__)


def _layer_with(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    return layer


def _seconds(layer: Callable[[Tensor], Tensor], inputs: Tensor) -> float:
    start = _clock()
    layer(inputs)
    return _clock() - start


def install(model: Any, kernel: type[Kernel], dtype: torch.dtype) -> None:
    """Replace the model's linear layers. Never for a model that is someone else's."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    is_tied = head.weight is embedding.weight
    # A weight that the embedding shares can be packed only if the embedding can follow.
    follows = (
        kernel is NativeLinear and is_bare(embedding, nn.Embedding) and is_bare(head, nn.Linear)
    )
    places = [
        (parent, name, layer)
        for parent, name, layer in _children(model)
        if is_bare(layer, nn.Linear) and layer.weight.dtype == dtype
        if layer is not head or not is_tied or follows or kernel is WidenedLinear
    ]
    if not places:
        return
    replaced = 0
    kernels = kernel.for_layers([layer for *_, layer in places])
    for (parent, name, layer), faster in zip(places, kernels, strict=True):
        setattr(parent, name, faster)
        replaced += layer.in_features * layer.out_features * dtype.itemsize
        if replaced > _TRIMMED_EVERY:
            replaced = 0
            return_freed_memory()
    return_freed_memory()
    if is_tied and isinstance(packed := model.get_output_embeddings(), NativeLinear):
        model.set_input_embeddings(TiedEmbedding(embedding, packed))


def is_bare(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Hooks would no longer run, and a library wraps a layer through a `forward` on the object."""
    return type(module) is kind and not module._forward_hooks and "forward" not in vars(module)


def uninstall(model: Any) -> None:
    for parent, name, layer in _children(model):
        if isinstance(layer, Kernel):
            setattr(parent, name, layer.restore())


def _children(model: nn.Module) -> Iterator[tuple[nn.Module, str, Any]]:
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            yield parent, name, child


def buffer_logits(head: Any, kernel: type[Kernel] | None) -> list[Replacement]:
    """Every pass writes its logits to one buffer. A new one would be faulted in, page by page."""
    if isinstance(head, NativeLinear):
        return [Replacement(head, "forward", _Buffered(head.forward, head.out_features))]
    if not is_bare(head, nn.Linear) or head.weight.dtype != torch.float32:
        return []
    # Its weight is the embedding's too, so oneDNN gets it unpacked.
    product = partial(_by_slices, head, kernel is PackedLinear)
    return [Replacement(head, "forward", _Buffered(product, head.out_features))]


class _Buffered:
    def __init__(self, product: Callable[[Tensor, Tensor], Tensor], width: int) -> None:
        self._product, self._buffer = product, torch.empty(0, width)

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        if len(self._buffer) < len(rows):  # untouched pages are free
            self._buffer = untouched((2 * len(rows), self._buffer.shape[1]), rows, huge=True)
        return self._product(rows, self._buffer[: len(rows)]).view(*inputs.shape[:-1], -1)


def _by_slices(head: Any, by_onednn: bool, rows: Tensor, logits: Tensor) -> Tensor:
    for start in range(0, head.out_features, _WORDS_AT_ONCE):
        words = slice(start, start + _WORDS_AT_ONCE)
        if by_onednn:
            logits[:, words] = onednn_linear(rows, head.weight[words])
        else:
            torch.mm(rows, head.weight[words].T, out=logits[:, words])
    return logits if head.bias is None else logits.add_(head.bias)
