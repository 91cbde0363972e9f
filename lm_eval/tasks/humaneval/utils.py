"""HumanEval's programs and their pass@k."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lm_eval.answers.extraction import FENCE, program_in
from lm_eval.models.generation import cut_at_stops
from lm_eval.task_helpers import Doc, as_repeats, limit_caveat, pass_at, run_tests

_BODY_ENDS = ("\nclass", "\ndef", "\n#", "\nif", "\nprint", FENCE)
_INDENTED = re.compile(r"\s*?^(?: {2,}|\t)[^\s`]", re.MULTILINE)
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def complete_functions(replies: Iterable[Iterable[str]], docs: Sequence[Doc]) -> list[list[str]]:
    return [
        [doc["prompt"] + body for body in draws] for draws, doc in zip(replies, docs, strict=True)
    ]


def complete_fenced_functions(
    replies: Iterable[Iterable[str]], docs: Sequence[Doc]
) -> list[list[str]]:
    """The prompt opened a code fence, so the function ends where the reply closes it."""
    bodies = [[cut_at_stops(reply, _BODY_ENDS) for reply in draws] for draws in replies]
    return complete_functions(bodies, docs)


def complete_or_whole_functions(
    replies: Iterable[Iterable[str]], docs: Sequence[Doc]
) -> list[list[str]]:
    """Most chat APIs can't continue the prompt's code, and give a whole answer."""
    return [
        [_program(reply, doc) for reply in draws] for draws, doc in zip(replies, docs, strict=True)
    ]


def _program(reply: str, doc: Doc) -> str:
    prompt: str = doc["prompt"]
    if _INDENTED.match(reply):
        return prompt + cut_at_stops(reply, _BODY_ENDS)
    # The prompt stays, for its imports and helpers. The reply's function replaces its empty one.
    code = program_in(reply, [doc["entry_point"]])
    return "".join([*_FUTURE.findall(code), prompt, _FUTURE.sub("", code)])


def score(
    doc: Doc, results: Sequence[Any], *, sizes: Sequence[int], metadata: Mapping[str, Any]
) -> dict[str, Any]:
    """pass@k for each k in `sizes` that there are enough draws for, or else pass@1."""
    programs = as_repeats(results[0])
    endings = run_tests(programs, f"{doc['test']}\ncheck({doc['entry_point']})", metadata)
    # With --repeats, each draw is also scored alone.
    possible = [k for k in sizes if k <= len(endings)] or [1]
    scores = {f"pass@{k}": pass_at(k, endings) for k in possible}
    return {**scores, **limit_caveat(endings)}
