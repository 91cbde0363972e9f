"""Checkpoints whose config ties two weights that their files keep apart, such as Flan-T5's."""

from typing import Any

import torch


def has_own_head(model: Any) -> bool:
    """transformers loads such weights apart. Upstream then ties them, which loses one."""
    weights = dict(model.named_parameters(remove_duplicate=False))
    pairs = model.get_expanded_tied_weights_keys(all_submodels=True).items()
    return any(_differ(weights.get(target), weights.get(source)) for target, source in pairs)


def _differ(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    """A weight that is packed or offloaded can be neither compared nor replaced."""
    if a is None or b is None or a is b or a.is_meta or b.is_meta:
        return False
    return (a.shape, a.dtype) == (b.shape, b.dtype) and not torch.equal(a, b.to(a.device))
