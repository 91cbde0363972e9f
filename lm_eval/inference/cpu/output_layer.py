"""The output layer's product on a CPU, where its size makes PyTorch's own slow."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lm_eval.inference.cpu.linear import onednn_linear

_WORDS_AT_ONCE = 2048  # with few rows, the product is faster over weights that stay in the cache


class OutputLayer:
    """Writes every pass's logits to one buffer. A new one would be faulted in, page by page."""

    def __init__(self, layer: nn.Linear, *, by_onednn: bool) -> None:
        """Its weight is the embedding's too, so oneDNN gets it unpacked."""
        self._layer, self._by_onednn = layer, by_onednn
        self._buffer = layer.weight.new_empty(0, layer.out_features)

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """For a pass whose logits are used up before the next pass."""
        vars(self._layer)["forward"] = self._forward
        try:
            yield
        finally:
            del self._layer.forward

    def _forward(self, inputs: Tensor) -> Tensor:
        weight, bias, rows = self._layer.weight, self._layer.bias, inputs.flatten(0, -2)
        if len(self._buffer) < len(rows):
            self._buffer = weight.new_empty(2 * len(rows), len(weight))  # untouched pages are free
        logits = self._buffer[: len(rows)]
        for start in range(0, len(weight), _WORDS_AT_ONCE):
            words = slice(start, start + _WORDS_AT_ONCE)
            if self._by_onednn:
                logits[:, words] = onednn_linear(rows, weight[words])
            else:
                torch.mm(rows, weight[words].T, out=logits[:, words])
        if bias is not None:
            logits += bias
        return logits.view(*inputs.shape[:-1], -1)
