"""The output layer's product on a CPU, where its size makes PyTorch's own slow."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lm_eval.inference.cpu.linear import Kernel, NativeLinear, PackedLinear, is_bare, onednn_linear
from lm_eval.inference.memory import untouched
from lm_eval.inference.packing import Replacement

_WORDS_AT_ONCE = 2048  # with few rows, the product is faster over weights that stay in the cache


def buffer_logits(head: Any, kernel: type[Kernel] | None) -> list[Replacement]:
    """Every pass writes its logits to one buffer. A new one would be faulted in, page by page."""
    if isinstance(head, NativeLinear):
        return [Replacement(head, "forward", _Buffered(head.forward, head.padded))]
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
