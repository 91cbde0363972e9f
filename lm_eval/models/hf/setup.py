"""Which kind of model this is, and which tokenizer goes with it."""

from os import PathLike
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES

from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.models.hf.checkpoint import ACCESS_ARGUMENTS, KNOWN_ARGUMENTS, Checkpoint
from lm_eval.models.hf.options import LOADING_OPTIONS, Options
from lm_eval.models.tokenization import load_tokenizer


def find_backend(config: Any, options: Options) -> str:
    if options.backend != "default":
        return options.backend
    family = getattr(config, "model_type", None)
    return "seq2seq" if family in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES else "causal"


def auto_class(backend: str) -> Any:
    causal = backend == "causal"
    return transformers.AutoModelForCausalLM if causal else transformers.AutoModelForSeq2SeqLM


def refuse_unknown_arguments(options: Options) -> None:
    """For a loaded model, which has no loader to take them."""
    if loading := [name for name in LOADING_OPTIONS if getattr(options, name)]:
        raise UsageError(f"{loading[0]} says how to load a model, but this one is loaded already.")
    for name in options.model_extra or {}:
        if name not in KNOWN_ARGUMENTS:
            hint = did_you_mean(name, KNOWN_ARGUMENTS)
            raise UsageError(f"Unknown model argument {name!r}.{hint}")


def open_tokenizer(model: Any, options: Options) -> Any:
    """`model` is a `Checkpoint` or a loaded model."""
    name = options.tokenizer
    if name is not None and not isinstance(name, str | PathLike):
        return name
    extra = options.model_extra or {}
    location = {"revision": options.revision, "subfolder": options.subfolder or ""}
    location |= {key: extra[key] for key in extra.keys() & ACCESS_ARGUMENTS}
    if isinstance(model, Checkpoint) and name in (None, "", model.name):
        own = {"gguf_file": options.gguf_file} if options.gguf_file and not name else {}
        name, location = model.source, model.location | own
    name = name or getattr(model, "name_or_path", None)
    if not name:
        raise UsageError("This model doesn't say where it came from, so pass tokenizer=... too.")
    tokenizer = load_tokenizer(
        str(name),
        add_bos_token=options.add_bos_token,
        trust_remote_code=bool(options.trust_remote_code),
        use_fast=bool(options.use_fast_tokenizer),
        **location,
    )
    # Given a config and no tokenizer files, transformers makes an empty tokenizer.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise UsageError(f"{str(name)!r} has no tokenizer. Name one with tokenizer=...")
    return tokenizer
