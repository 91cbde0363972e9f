"""The fastest matrix product that this CPU offers, found by a quick timing.

PyTorch's default is far from the best on some CPUs: oneDNN with packed weights can be twice as
fast in float32, and half precision is many times slower wherever the hardware lacks it.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

_MARGIN = 0.85  # a kernel must beat the default by more than the timing's noise
_TIMED_SHAPE = (256, 512)  # a millisecond or two, so that some turns run undisturbed
# A thread's own time leaves out other processes' turns, but Windows counts it too coarsely.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time
_WIDENED_AT_ONCE = 2**20  # weights, so that the float32 copy stays in the CPU's cache


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


class Kernel(nn.Module):
    """Stands in for a linear layer, and can turn back into it."""

    name: str

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.layer = layer

    def restore(self) -> nn.Linear:
        return self.layer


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

    def restore(self) -> nn.Linear:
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
    if dtype == torch.float32 and torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        kernel: type[Kernel] = PackedLinear
    elif dtype in (torch.bfloat16, torch.float16):
        kernel = WidenedLinear
    else:
        return None
    rows, width = _TIMED_SHAPE
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(rows, width, generator=generator).to(dtype)
    weight = torch.randn(width, width, generator=generator).to(dtype) / width**0.5
    default = _layer_with(weight)
    with torch.no_grad():
        try:
            candidate = kernel(_layer_with(weight.clone()))
            agrees = torch.allclose(candidate(inputs), default(inputs), atol=0.05)
        except (AttributeError, RuntimeError):  # the oneDNN operators are not public
            return None
        # In turns, so that a busy moment of the machine slows both alike.
        turns = [(_seconds(default, inputs), _seconds(candidate, inputs)) for _ in range(12)]
    default_best, candidate_best = map(min, zip(*turns, strict=True))
    return kernel if agrees and candidate_best < _MARGIN * default_best else None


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
    embedding = model.get_input_embeddings().weight
    for parent, name, layer in _children(model):
        if type(layer) is not nn.Linear or layer.weight.dtype != dtype:
            continue
        if layer._forward_hooks:  # they would no longer run
            continue
        # A weight that the embedding shares can't be packed without keeping it twice.
        if kernel is not PackedLinear or layer.weight is not embedding:
            setattr(parent, name, kernel(layer))


def uninstall(model: Any) -> None:
    for parent, name, layer in _children(model):
        if isinstance(layer, Kernel):
            setattr(parent, name, layer.restore())


def _children(model: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Module]]:
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            yield parent, name, child
