"""Decoder layers through `torch.compile`, which fuses norms, rotary embedding and activations."""

from functools import partial
from typing import Any

import torch
from torch import nn

from lm_eval.inference.architectures import (
    forward_hooks,
    is_foreign,
    is_hybrid,
    is_wrapped,
    text_config,
)
from lm_eval.inference.packing import Replacement

# Estimates, for a device that moves 2.5 TB/s. Fusing saves about 100 bytes for each hidden value
# of a layer, and some 35 launches a layer in each decoding step.
_SECONDS_A_VALUE, _SECONDS_A_LAYER_STEP = 4e-11, 7e-5
_SECONDS_TO_COMPILE = 20


def repays_compiling(model: Any, positions: int, steps: int) -> bool:
    config = text_config(model)
    a_layer = positions * config.hidden_size * _SECONDS_A_VALUE + steps * _SECONDS_A_LAYER_STEP
    return bool(a_layer * config.num_hidden_layers > _SECONDS_TO_COMPILE)


def compile_layers(model: Any) -> list[Replacement]:
    """The layers' class is compiled, so one compilation serves all of them and every size."""
    # Compiled code would run one layer's hooks and wrappers in the others too.
    if is_hybrid(model) or is_wrapped(model) or any(map(is_foreign, forward_hooks(model))):
        raise ValueError("the layers are recurrent, wrapped or hooked")
    count = text_config(model).num_hidden_layers
    lists = (m for m in model.get_decoder().children() if isinstance(m, nn.ModuleList))
    layers = next(layers for layers in lists if len(layers) == count)
    forward = torch.compile(_call, dynamic=True, fullgraph=True)
    return [Replacement(layer, "forward", partial(forward, layer)) for layer in layers]


def _call(layer: nn.Module, *arguments: Any, **named: Any) -> Any:
    return type(layer).forward(layer, *arguments, **named)
