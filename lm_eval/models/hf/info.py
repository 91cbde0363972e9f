"""What the results say about an `HFLM`. None of it loads weights."""

import hashlib
import json
from typing import TYPE_CHECKING, Any

import torch
import transformers

from lm_eval.core.version import REPLIES_VERSION
from lm_eval.models.hf.checkpoint import Checkpoint
from lm_eval.models.tokenization import special_token_info

if TYPE_CHECKING:
    from lm_eval.models.huggingface import HFLM

# These attributes and options change replies. The rest change only the pace, or are in the prompt.
_ATTRIBUTES = (
    *("add_bos_token", "backend", "max_gen_toks", "max_length", "prefix_token_id"),
    *("softmax_dtype", "think_end_token", "truncation"),
)
_OPTIONS = ("fast", "mixed_precision_dtype")
# The journal knows which corrections were on. These keys keep 0.5.0's replies within its reach.
_SWITCHES = ("exact_boundary", "keep_output_head", "strict_reasoning")


def identity(lm: "HFLM", checkpoint: Checkpoint) -> dict[str, Any]:
    described = {
        "class": type(lm).__qualname__,
        # A release of any of these may fix a fault, or change the arithmetic.
        "versions": {
            "lm_eval": REPLIES_VERSION,
            "torch": torch.__version__,
            "transformers": transformers.__version__,
        },
        "checkpoint": checkpoint.fingerprint(),
        "arguments": checkpoint.arguments,
        "tokenizer": _tokenizer_digest(lm.tokenizer),
        "dtype": dtype_of(lm),
        "device": torch.device(lm.device).type,
        **{name: getattr(lm, name) for name in _ATTRIBUTES},
        **{name: getattr(lm._options, name) for name in _OPTIONS},
        **{name: lm.corrections.asked_for(name) for name in _SWITCHES},
        "use_generation_config": not lm.corrections.asked_for("task_generation_settings"),
    }
    as_json: dict[str, Any] = json.loads(json.dumps(described, default=str))
    return as_json


def _tokenizer_digest(tokenizer: Any) -> str:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = backend.to_str() if backend else sorted(tokenizer.get_vocab().items())
    described = (type(tokenizer).__name__, tokenizer.special_tokens_map, rules)
    return hashlib.sha256(repr(described).encode()).hexdigest()


def dtype_of(lm: "HFLM") -> str:
    return str(lm._options.dtype or getattr(lm._config, "dtype", None) or "auto")


def model_info(lm: "HFLM") -> dict[str, Any]:
    weights, checkpoint = lm._weights, lm._checkpoint
    if weights.dtype is None and checkpoint:
        count, dtype = checkpoint.count_parameters(lm._auto_class()), dtype_of(lm)
    else:
        count = weights.parameter_count or -1
        dtype = str(getattr(weights.module, "dtype", weights.dtype or ""))
    on_top = {"peft_sha": checkpoint.adapter, "delta_sha": checkpoint.delta} if checkpoint else {}
    return {
        "model_num_parameters": count,
        "model_dtype": dtype,
        "model_revision": lm.revision,
        "model_sha": (checkpoint and checkpoint.commit) or "",
        **{key: source.commit or "" for key, source in on_top.items() if source},
    }


def tokenizer_info(lm: "HFLM") -> dict[str, Any]:
    # A subclass may bring a tokenizer that is not one of transformers'.
    has_special_tokens = hasattr(lm.tokenizer, "special_tokens_map")
    special = special_token_info(lm.tokenizer) if has_special_tokens else {}
    return {**special, "eot_token_id": lm.eot_token_id, "max_length": lm.max_length}
