"""Compiles the CUDA kernel for real models' shapes, and prints the shared memory that each takes.

It is a process of its own, because Triton's interpreter is chosen at import.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from lm_eval.inference.attention import Layer, QueryRange, Style
from lm_eval.inference.cuda_kernels import Chip, TritonAttention

BF16 = torch.bfloat16
SHAPES = {
    "llama": (Layer(32, 8, 128, 128, Style(0.1)), BF16),
    "gemma2": (Layer(16, 8, 256, 256, Style(0.1, 4096, 50.0)), BF16),
    "gemma4": (Layer(32, 4, 512, 512, Style(1.0)), BF16),
    "gpt_oss": (Layer(64, 8, 64, 64, Style(0.1, 128, None, torch.zeros(64))), BF16),
    "deepseek_v3": (Layer(16, 16, 192, 128, Style(0.1)), torch.float16),
    "llama in float32": (Layer(32, 8, 128, 128, Style(0.1)), torch.float32),
}


def pretend_to_have(capability):
    """A launch then goes its usual way, as far as loading the compiled kernel."""
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)


def compile_all(capability, shared_memory):
    pretend_to_have(capability)
    for name, (layer, dtype) in SHAPES.items():
        kernel = TritonAttention([layer], Chip(108, shared_memory))
        query = torch.empty(8, layer.heads, layer.key_width, dtype=dtype)
        pool, lists = kernel.allocate(layer, 4, query), torch.zeros(2, dtype=torch.int32)
        for decoding, block in zip((True, False), kernel.blocks(query.device), strict=True):
            section = QueryRange(slice(0, 8), decoding, block, lists, lists)
            for launch in kernel.launches(query, lists.long(), query, pool, section, layer.style):
                label = f"{name}, {'decoding' if decoding else 'chunk'}, {launch.kernel.__name__}"
                yield (
                    label,
                    launch.kernel.warmup(*launch.arguments, grid=launch.grid, **launch.settings),
                )


if __name__ == "__main__":
    compiled = compile_all(*map(int, sys.argv[1:]))
    print(json.dumps({label: kernel.metadata.shared for label, kernel in compiled}))
