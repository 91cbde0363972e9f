"""Norms, rotary embedding and gated activations through `fused.c`, for Llama's close relatives.

`torch.compile` would fuse them for any family, but takes longer than most runs on a CPU save.
They stand in during packed passes only, so the start-up probe compares them with the model's own.
"""

from collections.abc import Callable
from ctypes import c_float, c_int64
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lm_eval.inference.architectures import forward_hooks, modelling_code, text_config
from lm_eval.inference.cpu import native
from lm_eval.inference.cpu.native import address
from lm_eval.inference.packing import Replacement

# Their code for these three is Llama's.
FAMILIES = frozenset(
    {"granite", "lfm2", "llama", "ministral3", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe"}
    | {"smollm3"}
)
_ROTARY = "apply_rotary_pos_emb"
_WIDEST_VECTOR = 16


def find_replacements(model: Any) -> list[Replacement]:
    config, code = text_config(model), modelling_code(model)
    if config.model_type not in FAMILIES or not hasattr(code, _ROTARY):
        return []
    library = native.load("fused", torch.float32)
    found = [Replacement(code, _ROTARY, partial(_rotate, library, getattr(code, _ROTARY)))]
    for module in model.modules():
        name = type(module).__name__
        if name.endswith("RMSNorm"):
            found.append(Replacement(module, "forward", partial(_rms_norm, library, module)))
        elif name.endswith("MLP") and _is_plain_silu(getattr(module, "act_fn", None)):
            found.append(Replacement(module, "forward", partial(_feed_forward, library, module)))
    return found


def _is_plain_silu(activation: Any) -> bool:
    is_silu = type(activation).__name__ in ("SiLU", "SiLUActivation")
    return is_silu and not any(forward_hooks(activation))


def _rms_norm(library: Any, norm: Any, inputs: Tensor) -> Any:
    if not _fits(inputs, norm.weight):
        return type(norm).forward(norm, inputs)
    output = torch.empty_like(inputs)
    pointers = map(address, (inputs, norm.weight, output))
    epsilon = c_float(norm.variance_epsilon)
    library.rms_norm(*pointers, *_sizes(inputs), epsilon, torch.get_num_threads())
    return output


def _feed_forward(library: Any, block: Any, inputs: Tensor) -> Any:
    gates, values = block.gate_proj(inputs), block.up_proj(inputs)
    if not _fits(gates, values):
        return block.down_proj(block.act_fn(gates) * values)
    library.gate(address(gates), address(values), *_sizes(gates), torch.get_num_threads())
    return block.down_proj(gates)


def _rotate(
    library: Any, original: Callable[..., Any], query: Tensor, key: Tensor, cos: Tensor, sin: Tensor
) -> Any:
    """The heads come as `[1, heads, rows, width]`, over memory that is laid out by row."""
    by_row, width = [states.transpose(1, 2) for states in (query, key)], query.shape[3]
    is_whole = cos.shape == (1, query.shape[2], width) and width % (2 * _WIDEST_VECTOR) == 0
    if not is_whole or not _fits(*by_row, cos, sin):
        return original(query, key, cos, sin)
    for states in by_row:
        sizes = *_sizes(states.flatten(2)), c_int64(width // 2)
        library.rotate(*map(address, (states, cos, sin)), *sizes, torch.get_num_threads())
    return query, key


def _fits(*tensors: Tensor) -> bool:
    return all(
        x.dtype == torch.float32 and x.is_contiguous() and x.shape[-1] % _WIDEST_VECTOR == 0
        for x in tensors
    )


def _sizes(tensor: Tensor) -> tuple[c_int64, c_int64]:
    return c_int64(tensor.numel() // tensor.shape[-1]), c_int64(tensor.shape[-1])
