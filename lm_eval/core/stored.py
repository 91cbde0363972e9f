"""A reply as the journal and samples files hold it."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from lm_eval.core.records import Reply, Timing

_DEFAULTS = {field.name: field.default for field in fields(Reply)}
# 0.5.0 kept these defects and warned of each, in words that began so.
_WARNINGS_OF_0_5 = {
    "the checkpoint's own output layer was overwritten": "keep_output_head",
    "a token spans context and continuation": "exact_boundary",
    "the checkpoint's generation config applied": "task_generation_settings",
    "a stop string ended the reasoning": "strict_reasoning",
    "the reply stopped before think_end_token": "strict_reasoning",
    "an empty continuation has probability 1": "no_empty_choice",
    "the prompt opens with two BOS tokens": "one_bos",
    "the tokenizer can't cut the text where": "exact_boundary",
    "the prompt shows the document's own answer": "exclude_own_shot",
}


def reply_to_json(reply: Reply) -> dict[str, Any]:
    """Only what is set, so that a field added later changes no stored reply."""
    stored = {
        name: value
        for name, default in _DEFAULTS.items()
        if (value := getattr(reply, name)) is not default
    }
    if reply.timing:
        stored["timing"] = reply.timing._asdict()
    return stored


def reply_from_json(stored: Mapping[str, Any]) -> Reply:
    values = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
    timing = Timing(**stored["timing"]) if "timing" in stored else None
    known: dict[str, Any] = {name: values[name] for name in values.keys() & _DEFAULTS.keys()}
    if "caveats" in known:
        known["caveats"] = tuple(map(as_named_today, known["caveats"]))
    return Reply(**{**known, "timing": timing})


def as_named_today(caveat: str) -> str:
    names = (name for start, name in _WARNINGS_OF_0_5.items() if caveat.startswith(start))
    return next(names, caveat)
