"""Finds code that a caller has put in place of a model's own.

Papers on attention, caches and decoding hook in this way. The fast paths would skip such code, or
call it with packed inputs, and the baseline would pass for the new method.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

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


def find_patch(model: Any) -> str | None:
    """The name of something that was replaced: on the model, in its classes or around them."""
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
