"""The `hf` backend's arguments, checked before anything is downloaded."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import torch
from accelerate.utils import convert_file_size_to_int
from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt, ValidationError

from lm_eval.core.errors import UsageError

_NOT_SUPPORTED = {
    "steer_path": "Use --model steered.",
    "tp_plan": "Use parallelize=True, or --model vllm with tensor_parallel_size.",
}
_BITSANDBYTES = frozenset(
    {"bnb_4bit_compute_dtype", "bnb_4bit_quant_storage", "bnb_4bit_quant_type"}
    | {"bnb_4bit_use_double_quant", "llm_int8_enable_fp32_cpu_offload", "llm_int8_has_fp16_weight"}
    | {"llm_int8_skip_modules", "llm_int8_threshold", "load_in_4bit", "load_in_8bit"}
)
# These say how to load a model, so a loaded one can't have them.
LOADING_OPTIONS = (
    *("autogptq", "delta", "gguf_file", "gptqmodel", "peft", "quantization_config"),
    *("device_map", "parallelize"),
)


def _read_dtype(value: Any) -> torch.dtype | None:
    if value is None or value == "auto":
        return None
    dtype = getattr(torch, str(value).removeprefix("torch."), None)
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise ValueError("it must be auto, float32, bfloat16 or float16")
    return dtype


def _read_batch_size(value: Any) -> int | None:
    if value is None or re.fullmatch(r"auto(:[\d.]+)?", str(value)):
        return None
    if not str(value).isdecimal():
        raise ValueError("it must be a whole number or auto")
    return int(value)


def _read_think_end(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _read_memory(value: Any) -> int | None:
    try:
        return convert_file_size_to_int(value) if value else None
    except (AttributeError, ValueError) as error:
        raise ValueError("it must be a number of bytes, or a size such as 20GiB") from error


Name = Annotated[str | None, BeforeValidator(lambda value: str(value) if value else None)]
Memory = Annotated[int | None, BeforeValidator(_read_memory)]
Dtype = Annotated[torch.dtype | None, BeforeValidator(_read_dtype)]  # None is `auto`


class Options(BaseModel):
    """Other arguments are kept in `model_extra`, for the model's config and loader."""

    model_config = ConfigDict(extra="allow", frozen=True, arbitrary_types_allowed=True)

    backend: Literal["default", "causal", "seq2seq"] = "default"
    revision: Annotated[str, BeforeValidator(lambda value: str(value or "main"))] = "main"
    subfolder: str | None = ""
    tokenizer: Any = None
    truncation: bool | None = False
    logits_cache: bool | None = True  # equal inputs are always run once
    max_length: PositiveInt | None = None
    device: Any = None
    dtype: Dtype = None
    softmax_dtype: Dtype = None
    mixed_precision_dtype: Dtype = None
    batch_size: Annotated[PositiveInt | None, BeforeValidator(_read_batch_size)] = None
    max_batch_size: PositiveInt | None = None
    trust_remote_code: bool | None = False
    use_fast_tokenizer: bool | None = True
    add_bos_token: bool | None = None
    prefix_token_id: int | None = None
    think_end_token: Annotated[int | str | None, BeforeValidator(_read_think_end)] = None
    enable_thinking: bool | None = None
    chat_template_args: dict[str, Any] | None = None

    peft: Name = None
    delta: Name = None
    gguf_file: Name = None
    gptqmodel: bool | None = False
    autogptq: bool | str | None = False
    quantization_config: Any = None

    parallelize: bool | None = False
    device_map: str | dict[str, int | str] | None = None
    max_memory_per_gpu: Memory = None
    max_cpu_memory: Memory = None
    offload_folder: Name = None

    fast: bool = True
    engine: Literal["auto", "reference"] = "auto"
    compile_layers: bool | None = None
    allow_missing_weights: bool = False

    @property
    def template_arguments(self) -> dict[str, Any]:
        thinking = {} if self.enable_thinking is None else {"enable_thinking": self.enable_thinking}
        return {**(self.chat_template_args or {}), **thinking}


def read_options(arguments: Mapping[str, Any]) -> Options:
    for name, advice in _NOT_SUPPORTED.items():
        if arguments.get(name):
            raise UsageError(f"The hf backend doesn't support {name}. {advice}")
    given = {name: value for name, value in arguments.items() if name not in _NOT_SUPPORTED}
    if "torch_dtype" in given:  # transformers' older name for it
        given["dtype"] = given.pop("torch_dtype")
    _gather_bitsandbytes(given)
    try:
        options = Options(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        name, cause = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        raise UsageError(f"Bad model argument {name}={problem['input']!r}: {cause}.") from error
    if options.peft and options.delta:
        raise UsageError("Give peft or delta, not both.")
    return options


def _gather_bitsandbytes(given: dict[str, Any]) -> None:
    """transformers once took these as arguments, and now takes them only inside a config."""
    own = {name: given.pop(name) for name in sorted(given.keys() & _BITSANDBYTES)}
    if own.get("load_in_4bit") or own.get("load_in_8bit"):
        if given.get("quantization_config"):
            raise UsageError("Give quantization_config or load_in_4bit/8bit, not both.")
        given["quantization_config"] = {"quant_method": "bitsandbytes", **own}
    elif own and not own.keys() & {"load_in_4bit", "load_in_8bit"}:
        raise UsageError(f"{min(own)} does nothing without load_in_4bit=True or load_in_8bit=True.")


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
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise UsageError(
            f"The device {name!r} can't be used ({cause}). Drop --device to use the best one here."
        ) from error
    return device
