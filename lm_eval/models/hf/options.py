"""The `hf` backend's arguments, and what they mean for devices and for quantisation."""

import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Annotated, Any, ClassVar, Literal

import torch
from accelerate.utils import convert_file_size_to_int, get_max_memory
from pydantic import BeforeValidator, ConfigDict, PositiveInt, model_validator
from transformers.quantizers import AutoQuantizationConfig

from lm_eval.core.errors import UsageError, first_line, require
from lm_eval.models.loading import TokenOptions

ACCESS_ARGUMENTS = frozenset({"cache_dir", "force_download", "local_files_only", "token"})
LOADER_ARGUMENTS = frozenset(
    {"attn_implementation", "code_revision", "experts_implementation", "low_cpu_mem_usage"}
    | {"use_kernels", "use_safetensors", "variant", "weights_only"}
)
_BITSANDBYTES = frozenset(
    {"bnb_4bit_compute_dtype", "bnb_4bit_quant_storage", "bnb_4bit_quant_type"}
    | {"bnb_4bit_use_double_quant", "llm_int8_enable_fp32_cpu_offload", "llm_int8_has_fp16_weight"}
    | {"llm_int8_skip_modules", "llm_int8_threshold", "load_in_4bit", "load_in_8bit"}
)
# These say how to load a model, so a loaded one can't have them.
_LOADING_OPTIONS = (
    *("autogptq", "delta", "gguf_file", "gptqmodel", "peft", "quantization_config"),
    *("device_map", "parallelize"),
)
# By `quant_method`: the module, and the extra that brings it.
_LIBRARIES = {
    "bitsandbytes": ("bitsandbytes", "bitsandbytes"),
    "compressed-tensors": ("compressed_tensors", "compressed-tensors"),
    "gptq": ("gptqmodel", "gptqmodel"),
}


def _read_dtype(value: Any) -> torch.dtype | None:
    if value is None or value == "auto":
        return None
    dtype = getattr(torch, str(value).removeprefix("torch."), None)
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise ValueError("it must be auto, float32, bfloat16 or float16")
    return dtype


def _read_memory(value: Any) -> int | None:
    try:
        return convert_file_size_to_int(value) if value else None
    except (AttributeError, ValueError) as error:
        raise ValueError("it must be a number of bytes, or a size such as 20GiB") from error


_Name = Annotated[str | None, BeforeValidator(lambda value: str(value) if value else None)]
_Memory = Annotated[int | None, BeforeValidator(_read_memory)]
_Dtype = Annotated[torch.dtype | None, BeforeValidator(_read_dtype)]  # None is `auto`


class HfOptions(TokenOptions):
    """Other arguments are kept in `others`, for the model's config and loader."""

    model_config = ConfigDict(arbitrary_types_allowed=True)
    unsupported: ClassVar[Mapping[str, str]] = {
        "steer_path": "Use the backend steered.",
        "tp_plan": "Use parallelize=True, or the backend vllm with tensor_parallel_size.",
    }

    backend: Literal["default", "causal", "seq2seq"] = "default"
    revision: Annotated[str, BeforeValidator(lambda value: str(value or "main"))] = "main"
    subfolder: str = ""
    tokenizer: Any = None
    truncation: bool = False
    logits_cache: bool = True  # equal inputs are always run once
    max_length: PositiveInt | None = None
    device: Any = None
    dtype: _Dtype = None
    softmax_dtype: _Dtype = None
    mixed_precision_dtype: _Dtype = None
    use_fast_tokenizer: bool = True

    peft: _Name = None
    delta: _Name = None
    gguf_file: _Name = None
    gptqmodel: bool = False
    autogptq: bool | str = False
    quantization_config: Any = None

    parallelize: bool = False
    device_map: str | dict[str, int | str] | None = None
    max_memory_per_gpu: _Memory = None
    max_cpu_memory: _Memory = None
    offload_folder: _Name = None

    engine: Literal["auto", "reference"] = "auto"
    compile_layers: bool | None = None
    allow_missing_weights: bool = False

    @property
    def access(self) -> dict[str, Any]:
        """The arguments that say how to reach the hub."""
        return {name: value for name, value in self.others.items() if name in ACCESS_ARGUMENTS}

    def check_for_loaded_model(self) -> None:
        """A loaded model has no loader to take or refuse the other arguments."""
        if name := next((name for name in _LOADING_OPTIONS if getattr(self, name)), None):
            raise UsageError(f"{name} says how to load a model, but this one is loaded already.")
        self.refuse_unknown(self.others, ACCESS_ARGUMENTS | LOADER_ARGUMENTS)

    @model_validator(mode="before")
    @classmethod
    def _translate_and_check(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("peft") and given.get("delta"):
            raise UsageError("Give peft or delta, not both.")
        if "torch_dtype" in given:  # transformers' older name for it
            given["dtype"] = given.pop("torch_dtype")
        _gather_bitsandbytes(given)
        return given


def choose_device(name: Any, local_rank: int | None = None) -> torch.device:
    """The named device, or the best one present. Under a launcher, each process has its GPU."""
    wants_gpu = name in (None, "auto") or str(name).startswith("cuda")
    if local_rank is not None and wants_gpu and torch.cuda.is_available():
        name = f"cuda:{local_rank % torch.cuda.device_count()}"
    if name is None or name == "auto":
        has_mps = torch.backends.mps.is_available()
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu")
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = first_line(error).partition(". ")[0]
        raise UsageError(
            f"The device {name!r} can't be used ({cause}). Drop --device to use the best one here."
        ) from error
    return device


def placement_arguments(options: HfOptions, device: torch.device) -> dict[str, Any]:
    """The arguments of `from_pretrained` that say which devices the layers go on."""
    if not (options.parallelize or options.device_map):
        # Left to itself, a quantiser takes a GPU even if the CPU was asked for.
        is_default = device.type == "cpu" and not options.quantization_config
        return {"device_map": None if is_default else {"": device}}
    return {
        "device_map": options.device_map or "auto",
        "max_memory": _memory_limits(options) or None,
        "offload_folder": str(options.offload_folder or "offload"),
    }


def requested_quantization(options: HfOptions) -> Any:
    """How to quantise while loading, if at all."""
    given = options.quantization_config
    if not isinstance(given, dict):
        return given
    _require_library(given.get("quant_method"))
    try:
        return AutoQuantizationConfig.from_dict(dict(given))
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise UsageError(f"Bad quantisation arguments: {first_line(error)}") from error


def saved_quantization(config: Any, options: HfOptions) -> str | None:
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


def _gather_bitsandbytes(given: dict[str, Any]) -> None:
    """transformers once took these as arguments, and now takes them only inside a config."""
    own = {name: given.pop(name) for name in sorted(given.keys() & _BITSANDBYTES)}
    if own.get("load_in_4bit") or own.get("load_in_8bit"):
        if given.get("quantization_config"):
            raise UsageError("Give quantization_config or load_in_4bit/8bit, not both.")
        given["quantization_config"] = {"quant_method": "bitsandbytes", **own}
    elif own and not own.keys() & {"load_in_4bit", "load_in_8bit"}:
        raise UsageError(f"{min(own)} does nothing without load_in_4bit=True or load_in_8bit=True.")


def _memory_limits(options: HfOptions) -> dict[int | str, int | str]:
    """Data-parallel processes on one machine take its GPUs in turn."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    rank = int(os.environ.get("LOCAL_RANK", "0")) % processes
    free = get_max_memory()
    cpu = free.pop("cpu", None)
    limits = {
        gpu: options.max_memory_per_gpu or size
        for gpu, size in free.items()
        if not isinstance(gpu, int) or gpu % processes == rank
    }
    if cpu := options.max_cpu_memory or cpu:
        limits["cpu"] = cpu
    return limits
