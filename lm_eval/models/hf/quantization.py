"""Quantised checkpoints, and quantising while loading."""

import os
import shutil
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers.quantizers import AutoQuantizationConfig

from lm_eval.core.errors import UsageError, require
from lm_eval.models.hf.options import Options
from lm_eval.models.hf.source import Source, first_line

# By `quant_method`: the module, and the extra that brings it.
_LIBRARIES = {
    "bitsandbytes": ("bitsandbytes", "bitsandbytes"),
    "compressed-tensors": ("compressed_tensors", "compressed-tensors"),
    "gptq": ("gptqmodel", "gptqmodel"),
}


def requested_config(options: Options) -> Any:
    """How to quantise while loading, if at all."""
    given = options.quantization_config
    if not isinstance(given, dict):
        return given
    _require_library(given.get("quant_method"))
    try:
        return AutoQuantizationConfig.from_dict(dict(given))
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise UsageError(f"Bad quantisation arguments: {first_line(error)}") from error


def saved_method(config: Any, options: Options) -> str | None:
    """How the checkpoint is quantised. Raises if the library for that is missing."""
    saved = getattr(config, "quantization_config", None) or {}
    method: str | None = saved.get("quant_method")
    if options.gptqmodel or options.autogptq:
        method = "gptq"
    _require_library(method)
    return method


def _require_library(method: str | None) -> None:
    if method == "gptq":
        # It works out a number of threads as it is imported, and that fails on two cores.
        os.environ.setdefault("GPTQMODEL_CPU_WORKERS", "2")
    if method in _LIBRARIES:
        module, extra = _LIBRARIES[method]
        with redirect_stdout(sys.stderr):  # where the results don't go
            require(module, extra=extra)


def load_gptq(source: Source, options: Options, **arguments: Any) -> Any:
    """The transformers model inside GPTQModel's wrapper. It reads AutoGPTQ's checkpoints too."""
    chosen = options.autogptq if isinstance(options.autogptq, str) else None
    folder = source.download(["*.json", "*.model", "*.py", "*.txt", chosen or "*.safetensors"])
    loader = require("gptqmodel", extra="gptqmodel").GPTQModel
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        if chosen:
            folder = _with_only(folder / chosen, Path(stack.enter_context(TemporaryDirectory())))
        return loader.from_quantized(str(folder), **arguments).model


def _with_only(weights: Path, empty_folder: Path) -> Path:
    """GPTQModel can't be told a file's name, so it gets a folder that leaves it no choice."""
    if weights.suffix != ".safetensors" or not weights.is_file():
        raise UsageError(f"autogptq must name a .safetensors file, and {weights} is not one.")
    for file in weights.parent.iterdir():
        if file.is_file() and ".safetensors" not in file.name:
            _link(file, empty_folder / file.name)
    _link(weights, empty_folder / "model.safetensors")
    return empty_folder


def _link(file: Path, link: Path) -> None:
    try:
        link.symlink_to(file.absolute())
    except OSError:  # on Windows, links take a privilege
        shutil.copyfile(file, link)


def unpack(model: Any, device: torch.device) -> None:
    """compressed-tensors unpacks its weights in a hook on the first pass, and then drops it."""
    with torch.no_grad():
        model(torch.zeros(1, 1, dtype=torch.long, device=device))
