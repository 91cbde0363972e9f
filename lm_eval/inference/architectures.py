"""Which models the fast paths are right for.

Used on the wrong model they give plausible, wrong numbers, and a short probe misses most such
faults. So only listed families take them, within limits, and each family has a test.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any, Literal

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

# Attention here depends on positions alone, and never on where a token sits in the input.
TREE_FAMILIES = frozenset(
    {"deepseek_v3", "falcon", "gemma", "gpt2", "gpt_neox", "gptj", "granite", "llama"}
    | {"ministral3", "olmo2", "opt", "phi", "qwen3", "qwen3_moe", "smollm3"}
)
# The same, and they tell the attention function of their sliding window.
WINDOWED_FAMILIES = frozenset(
    {"cohere2", "gemma2", "gemma3_text", "gemma3n_text", "gemma4_text", "gemma4_unified_text"}
    | {"gpt_oss", "mistral", "mixtral", "olmo3", "phi3", "qwen2"}
)
# Attention layers as above, and recurrent ones that look back through these two functions alone.
HYBRID_FAMILIES = frozenset({"lfm2", "lfm2_moe", "qwen3_5_moe_text", "qwen3_5_text", "qwen3_next"})
CONVOLUTION, DELTA_RULE = "causal_conv1d_forward", "torch_chunk_gated_delta_rule"
# Recurrent layers, or attention that counts cache slots: a prefix is reused by copying its state.
COPY_FAMILIES = frozenset({"bloom", "gpt_neo", "llama4_text", "mamba2", "mpt", "rwkv"})
# As above, but a copied state is right only if it is fed one token at a time.
STEPWISE_FAMILIES = frozenset({"jamba", "mamba"})
# Padding, or a batch as such, changes what these generate.
_BATCH_SENSITIVE = frozenset({"llama4_text", "recurrent_gemma", "rwkv"})
_POSITIONWISE_ADAPTERS = ("LORA", "IA3")  # DoRA is a kind of LoRA

Method = Literal["tree", "copy", "stepwise"]
# What a stock model is made of, and the libraries that load, place and adapt one for us.
_KNOWN_PACKAGES = frozenset(
    {"accelerate", "bitsandbytes", "compressed_tensors", "gptqmodel", "lm_eval", "peft"}
    | {"causal_conv1d", "einops", "fla", "flash_attn", "kernels", "mamba_ssm"}
    | {"huggingface_hub", "tokenizers", "torch", "transformers", "typing_extensions"}
    | sys.stdlib_module_names - {"unittest"}  # a mock is a patch
)
# Every model runs through these, besides its own module.
_SHARED_MODULES = (
    *("transformers.cache_utils", "transformers.masking_utils"),
    *("transformers.generation.logits_process", "transformers.generation.utils"),
    *("transformers.integrations.sdpa_attention", "transformers.modeling_rope_utils"),
)


@dataclass(frozen=True, slots=True)
class Support:
    """How a model may reuse a prefix, and up to which input length."""

    method: Method | None
    reason: str = ""  # why not the tree, or why not past the limit
    limit: int = sys.maxsize


@dataclass(frozen=True, slots=True)
class RopeSwitch:
    """The input length past which rotary frequencies change, for every row of a batch."""

    length: int = sys.maxsize
    dynamic: bool = False  # they follow the longest input, and are remembered


def text_config(model: Any) -> Any:
    config = getattr(model, "config", None)
    return config.get_text_config() if config and hasattr(config, "get_text_config") else config


def without_adapter(model: Any) -> Any:
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def modelling_code(model: Any) -> Any:
    return sys.modules[type(without_adapter(model)).__module__]


def is_hybrid(model: Any) -> bool:
    return getattr(text_config(model), "model_type", None) in HYBRID_FAMILIES


def is_wrapped(model: Any) -> bool:
    """Whether an adapter, a quantiser or offloading stands between its layers and their weights."""
    wrapped = hasattr(model, "peft_config") or getattr(model, "hf_quantizer", None)
    return bool(wrapped) or any(parameter.is_meta for parameter in model.parameters())


def find_support(model: Any) -> Support:
    config = text_config(model)
    if refusal := _refusal(model, config):
        return Support(None, refusal)
    family = config.model_type
    if family in STEPWISE_FAMILIES:
        return Support("stepwise", f"{family} has recurrent layers")
    inseparable = family in HYBRID_FAMILIES and not hasattr(modelling_code(model), CONVOLUTION)
    if family in COPY_FAMILIES or inseparable or (family == "falcon" and config.alibi):
        reason = f"{family} has recurrent layers, or attention that depends on the layout"
        return Support("copy", reason, rope_switch(model).length)
    if family not in TREE_FAMILIES | WINDOWED_FAMILIES | HYBRID_FAMILIES:
        return Support(None, f"the fast path is not verified for {family}")
    if getattr(config, "alibi", False):
        return Support(None, "the model uses ALiBi")
    if config._attn_implementation not in ("sdpa", "eager"):
        return Support(None, f"attn_implementation is {config._attn_implementation}")
    limits = {"the length at which RoPE changes": rope_switch(model).length}
    if family in TREE_FAMILIES and getattr(config, "sliding_window", None):
        limits["the sliding window"] = config.sliding_window
    name = min(limits, key=limits.__getitem__)
    return Support("tree", f"the input is longer than {name}", limits[name])


def _refusal(model: Any, config: Any) -> str | None:
    if hasattr(model, "_orig_mod"):
        return "the model is compiled"
    if not _is_stock(model):
        return "the model's code is not part of transformers"
    if patch := find_patch(model):
        return f"{patch} is patched"
    # A hook may steer or record "the last position", which means nothing in a packed row.
    if not all(map(_is_harmless, forward_hooks(model))):
        return "the model has forward hooks"
    # The keys and values of all layers are kept on one device.
    places = {str(place) for place in (getattr(model, "hf_device_map", None) or {}).values()}
    if len(places) > 1 and places != {"cpu", "disk"}:
        return "the model is spread over several devices"
    if not _is_quantised_by_position(getattr(model.config, "quantization_config", None)):
        return "the fast path is not verified for this quantisation"
    if not is_causal(model):
        return "the model's attention is not causal"
    for adapter in getattr(model, "peft_config", {}).values():
        triggered = getattr(adapter, "alora_invocation_tokens", None)
        if adapter.peft_type not in _POSITIONWISE_ADAPTERS or triggered:
            return "the adapter is not plain LoRA, DoRA or IA3"
    return None


def is_causal(model: Any) -> bool:
    """As far as its config tells."""
    configs = getattr(model, "config", None), text_config(model)
    bidirectional = getattr(configs[1], "use_bidirectional_attention", None) in (True, "all")
    return not bidirectional and all(getattr(c, "is_causal", True) is not False for c in configs)


def is_listed(model: Any) -> bool:
    """Whether this is transformers' own code for a family that has a test."""
    listed = TREE_FAMILIES | WINDOWED_FAMILIES | HYBRID_FAMILIES
    listed |= COPY_FAMILIES | STEPWISE_FAMILIES
    return _is_stock(model) and text_config(model).model_type in listed


def _is_stock(model: Any) -> bool:
    return type(without_adapter(model)).__module__.startswith("transformers.models.")


def is_foreign(hook: Any) -> bool:
    # transformers leaves its own on a model for good, once anyone has asked for hidden states.
    return getattr(hook, "__module__", None) != "transformers.utils.output_capturing"


def _is_harmless(hook: Any) -> bool:
    return not is_foreign(hook) or getattr(hook, "positionwise", False)


def forward_hooks(model: Any) -> Iterator[Any]:
    for module in model.modules():
        yield from (*module._forward_hooks.values(), *module._forward_pre_hooks.values())


def _is_quantised_by_position(quantization: Any) -> bool:
    """Some schemes choose scales or outliers from a whole input, which packing would change."""
    if quantization is None:
        return True
    settings = quantization if isinstance(quantization, dict) else quantization.to_dict()
    method = settings.get("quant_method")
    if method == "bitsandbytes":
        return not settings.get("load_in_8bit")
    if method == "compressed-tensors":
        groups = (settings.get("config_groups") or {}).values()
        activations = [g.get(f"{side}_activations") for g in groups for side in ("input", "output")]
        return not any(activations) and not settings.get("kv_cache_scheme")
    return method in ("gguf", "gptq")


def rope_switch(model: Any) -> RopeSwitch:
    config = text_config(model)
    parameters = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [value for value in parameters.values() if isinstance(value, dict)]
    switches = [RopeSwitch()]
    for rope in by_layer_type or [parameters]:
        kind = rope.get("rope_type") or ""
        if "dynamic" in kind:
            switches.append(RopeSwitch(config.max_position_embeddings - 1, dynamic=True))
        elif kind == "longrope":
            switches.append(RopeSwitch(rope["original_max_position_embeddings"]))
    return min(switches, key=lambda switch: switch.length)


def generates_in_batches(model: Any) -> bool:
    family = getattr(text_config(model), "model_type", None)
    if family in _BATCH_SENSITIVE:
        return False
    known = family in HYBRID_FAMILIES | COPY_FAMILIES | STEPWISE_FAMILIES
    return known or not getattr(model, "_is_stateful", False)


def find_patch(model: Any) -> str | None:
    """The name of something that a caller replaced: on the model, in its classes or around them.

    Papers on attention, caches and decoding hook in this way. The fast paths would skip such code,
    or call it with packed inputs, and the baseline would pass for the new method.
    """
    modules = list(model.modules())
    for module in modules:
        if name := _foreign_member(vars(module)):
            return f"{type(module).__name__}.{name}"
    classes = dict.fromkeys(base for module in modules for base in type(module).__mro__)
    if foreign := next(filter(_is_foreign, classes), None):
        return foreign.__name__
    return _patched_class(classes) or find_patched_library(model.config)


def find_patched_library(config: Any) -> str | None:
    """The same for the code that a model of this config would run. It needs no weights."""
    configs = config, config.get_text_config()
    own = tuple(f"{type(each).__module__.rpartition('.')[0]}.modeling_" for each in configs)
    # A module that nobody has imported, nobody has patched.
    for name in [name for name in sys.modules if name.startswith(own) or name in _SHARED_MODULES]:
        members = vars(sys.modules[name])
        classes = (c for c in members.values() if isinstance(c, type) and c.__module__ == name)
        if name.startswith("transformers.") and (
            found := _foreign_member(members) or _patched_class(classes)
        ):
            return found
    attention = {
        "the sdpa attention function": ALL_ATTENTION_FUNCTIONS["sdpa"],
        "scaled_dot_product_attention": torch.nn.functional.scaled_dot_product_attention,
    }
    return _foreign_member(attention)


def packages_of(code: Any) -> Iterator[str]:
    """Where a callable was written, and each that it wraps. `functools.wraps` can't hide that."""
    if isinstance(code, MethodType | classmethod | staticmethod):
        yield from packages_of(code.__func__)
    elif isinstance(code, property):
        yield from packages_of(code.fget)
    elif isinstance(code, partial):
        yield from packages_of(code.func)
    elif isinstance(code, FunctionType):
        yield code.__globals__.get("__name__", "").partition(".")[0]
        yield from packages_of(getattr(code, "__wrapped__", None))
    elif callable(code):
        yield (code if isinstance(code, type) else type(code)).__module__.partition(".")[0]


def _is_foreign(code: Any) -> bool:
    return not _KNOWN_PACKAGES.issuperset(packages_of(code))


def _foreign_member(members: Mapping[str, Any]) -> str | None:
    return next((name for name, value in members.items() if _is_foreign(value)), None)


def _patched_class(classes: Iterable[type]) -> str | None:
    for cls in classes:
        if name := _foreign_member(vars(cls)):
            return f"{cls.__name__}.{name}"
    return None
