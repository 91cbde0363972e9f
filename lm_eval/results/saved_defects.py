"""The defects in replies that upstream or 0.5.0 saved, and what rescoring can do about them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lm_eval.core.corrections import CORRECTIONS, Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.generation import find_think_end, split_answer
from lm_eval.core.records import Reply, Request

FIND_REASONING = "find_reasoning"


def predates_corrections(summary: Mapping[str, Any]) -> bool:
    """A later run had its corrections off by choice, so its replies stay as they are."""
    return "corrections" not in summary


def with_reasoning_found(request: Request, reply: Reply, wanted: Corrections) -> Reply:
    text, generation = reply.value, request.generation
    if not (generation and isinstance(text, str) and reply.reasoning is None):
        return reply
    if not (end := find_think_end(text, str(request.prompt))):
        return reply
    caveats = (*reply.caveats, FIND_REASONING)
    if not wanted.on(FIND_REASONING):
        return replace(reply, caveats=caveats)
    if (
        generation.stops
        and reply.finish_reason != "length"
        and not split_answer(text, (), end).text
    ):
        caveats += ("strict_reasoning",)  # a stop may have come before the answer
    answer, reasoning, unfinished = split_answer(
        text, (), end, strict=wanted.on("strict_reasoning")
    )
    return replace(
        reply, value=answer, reasoning=reasoning, reasoning_unfinished=unfinished, caveats=caveats
    )


def refuse_defects(caveats: set[str], wanted: Corrections) -> None:
    lasting = (name for name in wanted.names("model", "prompt") if name != FIND_REASONING)
    if found := [name for name in lasting if name in caveats]:
        raise UsageError(
            "The saved replies have a defect that only a new run corrects. "
            f"{CORRECTIONS[found[0]].upstream} To score them as they are, add --metadata "
            f"{','.join(f'{name}=false' for name in found)}."
        )
