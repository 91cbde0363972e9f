"""Compiles the CUDA kernel for real models' shapes, and prints the shared memory that each takes.

It is a process of its own, because Triton's interpreter is chosen at import.
"""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from lm_eval.inference.attention.cuda import Chip, TritonAttention
from lm_eval.inference.attention.plan import Section
from lm_eval.inference.attention.reference import Layer, Style

BF16 = torch.bfloat16
SHAPES = {
    "llama": (Layer(32, 8, 128, 128, Style(0.1)), BF16),
    "gemma2": (Layer(16, 8, 256, 256, Style(0.1, 4096, 50.0)), BF16),
    "gemma4": (Layer(32, 4, 512, 512, Style(1.0)), BF16),
    "gpt_oss": (Layer(64, 8, 64, 64, Style(0.1, 128, None, torch.zeros(64))), BF16),
    "deepseek_v3": (Layer(16, 16, 192, 128, Style(0.1)), torch.float16),
    "llama in float32": (Layer(32, 8, 128, 128, Style(0.1)), torch.float32),
}
POINTERS = {BF16: "*bf16", torch.float16: "*fp16", torch.float32: "*fp32"}
POINTERS |= {torch.int32: "*i32", torch.int64: "*i64"}


def compile_launch(launch, capability):
    """With the alignment that a real launch finds, since only then are loads pipelined."""
    kernel, _, arguments, settings = launch
    options = {name: value for name, value in settings.items() if name.startswith("num_")}
    constants = {name: value for name, value in settings.items() if name not in options}
    signature, aligned = {}, {}
    for index, (name, value) in enumerate(zip(kernel.arg_names, arguments, strict=False)):
        is_tensor = isinstance(value, torch.Tensor)
        signature[name] = (
            POINTERS[value.dtype] if is_tensor else "fp32" if isinstance(value, float) else "i32"
        )
        if is_tensor or name.endswith(("_stride", "_slots")):
            aligned[(index,)] = [["tt.divisibility", 16]]
    signature |= dict.fromkeys(kernel.arg_names[len(arguments) :], "constexpr")
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


def compile_all(capability, shared_memory):
    for name, (layer, dtype) in SHAPES.items():
        kernel = TritonAttention([layer], Chip(108, shared_memory))
        query = torch.empty(8, layer.heads, layer.key_width, dtype=dtype)
        pool, lists = kernel.allocate(layer, 4, query), torch.zeros(2, dtype=torch.int32)
        for decoding, block in zip((True, False), kernel.blocks(query.device), strict=True):
            section = Section(slice(0, 8), decoding, block, lists, lists)
            for launch in kernel.launches(query, lists.long(), query, pool, section, layer.style):
                label = f"{name}, {'decoding' if decoding else 'chunk'}, {launch.kernel.__name__}"
                yield label, launch, compile_launch(launch, capability)


if __name__ == "__main__":
    compiled = compile_all(*map(int, sys.argv[1:]))
    print(json.dumps({label: kernel.metadata.shared for label, _, kernel in compiled}))
