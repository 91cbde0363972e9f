"""The C kernels for a CPU: their loader, attention, and fused element-wise steps."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_int64, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lm_eval.core.files import home
from lm_eval.inference.architectures import forward_hooks, modelling_code, text_config
from lm_eval.inference.attention import (
    Attention,
    AttentionPlan,
    Blocks,
    Layer,
    Pool,
    Replacement,
    Style,
)
from lm_eval.inference.memory import untouched
from lm_eval.inference.scheduler import PAGE, pages_for

_ELEMENTS = {torch.float32: "FLOAT32", torch.bfloat16: "BFLOAT16", torch.float16: "FLOAT16"}
# Not `-march=native`: the machines that share a home folder may differ.
_INSTRUCTIONS = {"AVX2": ["-mavx2", "-mfma"], "AVX512": ["-mavx512f", "-mavx512dq", "-mfma"]}
# Their norms, rotary embedding and gated activation are Llama's.
FUSED_FAMILIES = frozenset(
    {"granite", "lfm2", "llama", "ministral3", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe"}
    | {"smollm3"}
)
_ROTARY = "apply_rotary_pos_emb"
_WIDEST_VECTOR = 16


def load_library(name: str, dtype: torch.dtype) -> ctypes.CDLL:
    """Compile a file of `csrc` with the machine's own compiler, once, and load it."""
    if dtype not in _ELEMENTS:
        raise TypeError(f"it is not written for {dtype}")
    return _load(name, _ELEMENTS[dtype], torch.backends.cpu.get_cpu_capability())


@cache
def _load(name: str, element: str, capability: str) -> ctypes.CDLL:
    # Elsewhere the compiler's OpenMP is not the one that PyTorch has loaded, and two conflict.
    if sys.platform != "linux":
        raise OSError("it is written for Linux")
    source = Path(__file__).parent / "csrc" / f"{name}.c"
    command = [*shlex.split(os.environ.get("CC", "gcc")), "-O2", "-shared", "-fPIC", "-fopenmp"]
    command += ["-ffp-contract=fast", f"-D{element}", *_INSTRUCTIONS.get(capability, ())]
    text = source.read_bytes() + source.with_name("vectors.h").read_bytes()
    digest = hashlib.sha256(text + repr((command, platform.machine())).encode()).hexdigest()
    library = home() / "kernels" / f"{name}-{digest[:16]}.so"
    if not library.exists():
        if not shutil.which(command[0]):
            raise OSError(f"{command[0]} was not found. Install it, or name a C compiler in CC.")
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            built = Path(folder, library.name)
            done = subprocess.run(
                [*command, source, "-lm", "-o", built], capture_output=True, text=True
            )
            if done.returncode:
                raise OSError(f"{command[0]} failed: {done.stderr.strip()[:300]}")
            built.replace(library)
    return ctypes.CDLL(str(library))


def address(tensor: torch.Tensor | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if tensor is None else tensor.data_ptr())


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _Rows(ctypes.Structure):
    _fields_ = (("data", c_void_p), *_fields(c_int64, "token_stride head_stride"))


class _Pool(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "keys values"),
        *_fields(c_int64, "key_heads key_width value_width padded_width"),
    )


class _Section(ctypes.Structure):
    _fields_ = (
        ("query", _Rows),
        *_fields(c_void_p, "positions bounds entries sinks output"),
        *_fields(c_int64, "tokens block group window"),
        *_fields(c_float, "scale softcap"),
    )


class NativeAttention(Attention):
    """Through `attention.c`, whose structures are mirrored above."""

    name = "native"

    def __init__(self, layers: Sequence[Layer], dtype: torch.dtype) -> None:
        self._library = load_library("attention", dtype)
        self._key_heads = min(layer.key_heads for layer in layers)

    def blocks(self, device: torch.device) -> Blocks:
        # A larger block reads a shared prefix less often, but leaves fewer tasks for the threads.
        size = max(min(8 * self._key_heads // torch.get_num_threads(), 8), 1)
        return Blocks(size, 4 * size)

    def allocate(self, layer: Layer, pages: int, like: Tensor) -> Pool:
        """A page of keys is transposed, so that a vector holds one lane of neighbouring keys."""
        padded_width = pages_for(layer.value_width) * PAGE
        return Pool(
            untouched((pages, layer.key_heads, layer.key_width, PAGE), like, huge=True),
            untouched((pages, layer.key_heads, PAGE, padded_width), like, huge=True),
        )

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        pool: Pool,
        plan: AttentionPlan,
        style: Style,
    ) -> Tensor:
        query, key, value = (x if x.stride(2) == 1 else x.contiguous() for x in (query, key, value))
        tokens, key_heads, width = value.shape
        threads = torch.get_num_threads()
        sizes = *pool.keys.shape[1:3], width, pool.values.shape[3]
        stored = byref(_Pool(*map(address, pool), *sizes))
        new = byref(_rows(key)), byref(_rows(value))
        self._library.store(stored, *new, address(plan.slots), tokens, threads)
        output = torch.empty(tokens, query.shape[1], width, dtype=torch.float32, device="cpu")
        sinks = None if style.sinks is None else style.sinks.float().contiguous()
        for rows, _, block, bounds, entries in plan.sections(style.window):
            section = _Section(
                _rows(query[rows]),
                *map(address, (plan.positions[rows], bounds, entries, sinks, output[rows])),
                *(rows.stop - rows.start, block, query.shape[1] // key_heads, style.window or 0),
                *(style.scale, style.softcap or 0),
            )
            if not self._library.attend(stored, byref(section), threads):
                raise MemoryError
        return output.to(value.dtype)


def _rows(tensor: Tensor) -> _Rows:
    return _Rows(address(tensor), *tensor.stride()[:2])


def fused_steps(model: Any) -> list[Replacement]:
    """Norms, rotary embedding and gated activations through `fused.c`, for Llama's relatives.

    `torch.compile` would fuse them for any family, but takes longer than most runs on a CPU save.
    They stand in during packed passes only, so the start-up probe compares them with the model's.
    """
    library, code = load_library("fused", torch.float32), modelling_code(model)
    if text_config(model).model_type not in FUSED_FAMILIES or not hasattr(code, _ROTARY):
        return []
    found = [Replacement(code, _ROTARY, partial(_rotate, library, getattr(code, _ROTARY)))]
    for module in model.modules():
        name = type(module).__name__
        if name.endswith("RMSNorm"):
            found.append(Replacement(module, "forward", partial(_rms_norm, library, module)))
        elif name.endswith("MLP") and _is_plain_silu(getattr(module, "act_fn", None)):
            found.append(Replacement(module, "forward", partial(_feed_forward, library, module)))
    return found


def score_targets(logits: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
    """The result of `TokenScores.pick` in float32, without writing the whole softmax out."""
    logits = logits.contiguous()
    best, totals = rows.new_empty(len(logits)), logits.new_empty(len(logits))
    sizes = *map(c_int64, logits.shape), torch.get_num_threads()
    load_library("fused", torch.float32).log_totals(*map(address, (logits, best, totals)), *sizes)
    logprobs = logits[rows, targets] - logits[rows, best[rows]] - totals[rows]
    return torch.stack([logprobs, best[rows] == targets])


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
