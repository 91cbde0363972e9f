"""The `steered` backend: `hf`, with vectors added to its activations. See docs/models.md."""

import copy
from collections.abc import Mapping
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import lm_eval.models.hf  # noqa: F401 (it imports the libraries below, more quickly)

# isort: split
from torch import nn

from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.inference.architectures import without_adapter
from lm_eval.models.hf.steering import read_steering
from lm_eval.models.hf.weights import Weights
from lm_eval.models.huggingface import HFLM


class SteeredModel(HFLM):
    def __init__(self, pretrained: Any, steer_path: str | PathLike[str], **arguments: Any) -> None:
        self._steering = read_steering(Path(steer_path).expanduser())
        if isinstance(pretrained, nn.Module):
            pretrained = self._steer(_with_own_modules(pretrained))
        super().__init__(pretrained, **arguments)
        if self._checkpoint is None:
            return
        if not self._checkpoint.adapter:  # a misspelt hook point should not wait for the weights
            self._steer(self._checkpoint.build_empty(self._auto_class()))
        unsteered = self._weights
        self._weights = Weights(lambda: self._steer(unsteered.hand_out()))

    def identity(self) -> Mapping[str, Any] | None:
        unsteered = super().identity()
        return unsteered and {**unsteered, "steering": [each.digest() for each in self._steering]}

    def _steer(self, model: Any) -> Any:
        for steering in self._steering:
            _find_module(model, steering.hookpoint).register_forward_hook(steering)
        return model


def _with_own_modules(model: nn.Module) -> nn.Module:
    """A copy that shares the weights, so that the caller's model gets no hooks."""
    tensors = chain(model.parameters(), model.buffers())
    return copy.deepcopy(model, {id(tensor): tensor for tensor in tensors})


def _find_module(model: Any, hookpoint: str) -> nn.Module:
    """Under an adapter, a name may start from PEFT's wrapper, as in upstream, or from the model."""
    roots = (without_adapter(model).base_model, model.base_model)
    modules = {
        name: module
        for root in roots
        for name, module in root.named_modules()
        # A container is never called, so its hook would never run.
        if name and not isinstance(module, nn.ModuleList | nn.ModuleDict)
    }
    if hookpoint not in modules:
        raise UsageError(
            f"{type(without_adapter(model)).__name__} has no hook point {hookpoint!r}. Name a "
            f"module under its base_model.{did_you_mean(hookpoint, modules)}"
        )
    module: nn.Module = modules[hookpoint]
    return module
