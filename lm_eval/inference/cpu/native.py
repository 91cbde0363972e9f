"""Compiles this folder's C files with the machine's own compiler, once, and loads them."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch

from lm_eval.core.files import home

_ELEMENTS = {torch.float32: "FLOAT32", torch.bfloat16: "BFLOAT16", torch.float16: "FLOAT16"}
# Not `-march=native`: the machines that share a home folder may differ.
_INSTRUCTIONS = {"AVX2": ["-mavx2", "-mfma"], "AVX512": ["-mavx512f", "-mavx512dq", "-mfma"]}


def load(name: str, dtype: torch.dtype) -> ctypes.CDLL:
    if dtype not in _ELEMENTS:
        raise TypeError(f"it is not written for {dtype}")
    return _load(name, _ELEMENTS[dtype], torch.backends.cpu.get_cpu_capability())


@cache
def _load(name: str, element: str, capability: str) -> ctypes.CDLL:
    # Elsewhere the compiler's OpenMP is not the one that PyTorch has loaded, and two conflict.
    if sys.platform != "linux":
        raise OSError("it is written for Linux")
    source = Path(__file__).with_name(f"{name}.c")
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
