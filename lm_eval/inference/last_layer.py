"""Saves the last layer's feed-forward work at positions whose logits nobody wants.

Later positions read only keys and values, and the last of those exist before this block runs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn


def find_last_feed_forward(model: Any, layers: int) -> nn.Module | None:
    modules = model.get_decoder().named_modules()
    endings = tuple(f".{layers - 1}.{name}" for name in ("mlp", "feed_forward"))
    found = [module for name, module in modules if name.endswith(endings)]
    return found[0] if len(found) == 1 else None


@contextmanager
def only_at_rows(block: nn.Module, rows: Tensor, length: int) -> Iterator[None]:
    """Run a position-wise block on these rows of its input, and let it output zeros elsewhere."""

    def narrow(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return inputs[0].index_select(1, rows), *inputs[1:]

    def widen(module: nn.Module, inputs: Any, output: Any) -> Any:
        if isinstance(output, tuple):  # a mixture of experts may add its routing scores
            return widen(module, inputs, output[0]), *output[1:]
        return output.new_zeros(1, length, output.shape[2]).index_copy_(1, rows, output)

    with block.register_forward_pre_hook(narrow), block.register_forward_hook(widen):
        yield
