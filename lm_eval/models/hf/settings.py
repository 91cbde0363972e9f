"""The generation settings that really apply: the task's, and what it leaves to the checkpoint."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any

import transformers

from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import BUDGET_KEYS, Generation
from lm_eval.inference.jobs import Decoding

_BLANK = transformers.GenerationConfig()
_DEFAULTS = _BLANK._get_default_generation_params()
SETTING_NAMES = frozenset(name for name in vars(_BLANK) if not name.startswith("_"))
_NO_EFFECT_ON_TEXT = frozenset(
    {"bos_token_id", "cache_config", "cache_implementation", "compile_config"}
    | {"decoder_start_token_id", "disable_compile", "output_attentions", "output_hidden_states"}
    | {"output_logits", "output_scores", "pad_token_id", "return_dict_in_generate"}
    | {"transformers_version", "use_cache"}
)
_SAMPLING_ONLY = frozenset(
    {"epsilon_cutoff", "eta_cutoff", "min_p", "temperature", "top_h", "top_k", "top_p", "typical_p"}
)
# Which tokens may stand where belongs to a model, as its vocabulary does.
_TOKEN_RULES = frozenset(
    {"bad_words_ids", "begin_suppress_tokens", "eos_token_id", "forced_bos_token_id"}
    | {"suppress_tokens"}
)
_BEAMS_ONLY = frozenset({"early_stopping", "length_penalty"})
_RANGES: dict[str, tuple[Callable[[float], bool], str]] = {
    "min_p": (lambda value: 0 <= value <= 1, "from 0 to 1"),
    "num_beams": (lambda value: value == int(value) >= 1, "a whole number, 1 or more"),
    "repetition_penalty": (lambda value: value > 0, "above 0"),
    "top_k": (lambda value: value == int(value), "a whole number"),
    "top_p": (lambda value: 0 <= value <= 1, "from 0 to 1"),
}


@dataclass(frozen=True, slots=True)
class Settings:
    decoding: Decoding
    values: dict[str, Any]  # all that has an effect, by transformers' names
    overruling: dict[str, Any]  # what `generate` must be told, or it would choose otherwise
    touched_by: tuple[str, ...]  # the corrections that make a difference


def check_settings(generation: Generation) -> None:
    for name, value in generation.extra.items():
        if name not in SETTING_NAMES:
            known = {*SETTING_NAMES, *BUDGET_KEYS, "until"}
            raise UsageError(
                f"The hf backend has no generation setting {name!r}.{did_you_mean(name, known)}"
            )
        if name in _RANGES and value is not None:
            is_valid, expected = _RANGES[name]
            if not isinstance(value, int | float) or not is_valid(value):
                raise UsageError(f"{name} must be {expected}, not {value!r}.")


def resolve_settings(generation: Generation, checkpoint: Any, corrections: Corrections) -> Settings:
    """`checkpoint` is its generation config."""
    own = {} if checkpoint is None else checkpoint.to_diff_dict()
    written = dict(generation.extra)
    if generation.temperature is not None:
        written["temperature"] = generation.temperature

    def taking(names: Set[str], top_k: int) -> dict[str, Any]:
        merged = {"top_k": top_k} | {name: own[name] for name in own if name in names} | written
        return _having_effect(merged, sampling=generation.do_sample)

    # Even in upstream, the task decides whether to sample, and overrules `max_length`.
    everything = SETTING_NAMES - {"do_sample", "max_length"}
    if generation.max_tokens is None:
        everything -= {"max_new_tokens"}
    left = _left_to_checkpoint(generation, corrections)
    top_k = 0 if corrections.on("no_hidden_top_k") else _DEFAULTS["top_k"]
    values = taking(left if corrections.on("task_generation_settings") else everything, top_k)
    upstream = taking(everything, _DEFAULTS["top_k"])
    overruling = {
        name: values.get(name, _DEFAULTS.get(name))
        for name in upstream
        if values.get(name) != upstream[name]
    }
    rows = {
        "task_generation_settings": taking(left, 0) != taking(everything, 0),
        "no_hidden_top_k": generation.do_sample and "top_k" not in written,
    }
    touched_by = tuple(name for name, touched in rows.items() if touched)
    return Settings(_decoding(values), values, overruling, touched_by)


def _left_to_checkpoint(generation: Generation, corrections: Corrections) -> Set[str]:
    if corrections.asked_for("task_generation_settings"):  # as `use_generation_config=False`
        return {"eos_token_id"}
    if generation.temperature is None:  # the task samples, and doesn't say how
        return _TOKEN_RULES | _SAMPLING_ONLY | {"repetition_penalty"}
    return _TOKEN_RULES


def _having_effect(merged: dict[str, Any], *, sampling: bool) -> dict[str, Any]:
    idle = set(_NO_EFFECT_ON_TEXT if sampling else _NO_EFFECT_ON_TEXT | _SAMPLING_ONLY)
    if (merged.get("num_beams") or 1) == 1:
        idle |= _BEAMS_ONLY
    values = {
        name: value
        for name, value in merged.items()
        if name not in idle and value is not None
        if name == "max_length" or value != _DEFAULTS.get(name)
    }
    if sampling:
        values["top_k"] = max(int(merged["top_k"] or 0), 0)
        values.setdefault("temperature", 1.0)
    return values


def _decoding(values: dict[str, Any]) -> Decoding:
    other = {k: v for k, v in values.items() if k not in ("max_length", "max_new_tokens")}
    eos = other.pop("eos_token_id", [])
    return Decoding(
        eos_ids=frozenset([eos] if isinstance(eos, int) else eos),
        temperature=float(other.pop("temperature", 0)),
        top_k=other.pop("top_k", 0),
        top_p=float(other.pop("top_p", 1)),
        min_p=float(other.pop("min_p", 0)),
        repetition_penalty=float(other.pop("repetition_penalty", 1)),
        other=other,
    )
