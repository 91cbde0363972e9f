"""Turns a server's response into replies."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from lm_eval.core.corrections import Corrections
from lm_eval.core.records import CALLED_A_TOOL, Prompt, Reply, Timing, ToolCall
from lm_eval.core.secrets import redact_known
from lm_eval.models.generation import GenerationRules, continued_text
from lm_eval.models.remote.transport import (
    PartialChoice,
    PartialResponse,
    PartialToolCall,
    are_counts,
    as_messages,
    finish_reason,
)

WHOLE_ANSWER = "the server can't continue gen_prefix, so the model wrote a whole answer"
_SHORTEST_REPEAT = 4  # a continuation may well begin with a shorter prefix, such as a bracket


def open_turn(prompt: Prompt | list[int]) -> str:
    return continued_text(prompt) if isinstance(prompt, tuple) else ""


def drop_repeat(choice: PartialChoice, prefix: str) -> bool:
    """If the reply begins by repeating the prefix, keep only the rest, which continues it."""
    text = choice.text.lstrip()
    if len(prefix.strip()) < _SHORTEST_REPEAT or not text.startswith(prefix.strip()):
        return False
    whole = prefix.lstrip()
    choice.text = text.removeprefix(whole if text.startswith(whole) else prefix.strip())
    return True


MASKED = "a secret in the reply was masked"
# Benchmarks that expect reasoning allow at least this, and count a reply that needs more as wrong.
REASONING_BUDGET = 8192
NO_ROOM_TO_REASON = (
    f"reasoning left the answer no room; raise max_gen_toks to {REASONING_BUDGET} or more"
)
_FEW_TOKENS = 8  # so many may be special ones, or spell only part of a character
_SMALLEST_WINDOW = 512
# Three Chinese or Japanese characters, a word between spaces or ASCII signs, or three digits.
_AT_LEAST_A_TOKEN = re.compile(r"[\u3040-\u9fff]{1,3}|[^\s!-@\[-`{-~]{1,16}|\d{1,3}")


def blank_replies(
    draft: PartialResponse, timing: Timing, prompt_sizes: Sequence[int]
) -> list[Reply]:
    """All but the value, for each prompt. A batch reports only totals, which are shared out."""
    sizes_out = [len(draft.choices[place].text) for place in range(len(prompt_sizes))]
    model, fingerprint = map(_label, (draft.model, draft.fingerprint))
    blank = Reply(timing=timing, served_model=model, system_fingerprint=fingerprint)
    if not are_counts(draft.tokens_in, draft.tokens_out):
        return [blank] * len(prompt_sizes)
    shares = zip(
        _share(draft.tokens_in, prompt_sizes), _share(draft.tokens_out, sizes_out), strict=True
    )
    return [replace(blank, tokens_in=i, tokens_out=o) for i, o in shares]


def with_answer(
    reply: Reply,
    choice: PartialChoice,
    reasoned: bool,
    prompt: str,
    stops: Sequence[str],
    rules: GenerationRules,
    given: object,
) -> Reply:
    """`prompt` is the text that the reply continues, and `given` all that the question shows."""
    finish = finish_reason(choice)
    if finish == "blocked":
        return replace(reply, value="", finish_reason=finish)
    sent = _well_formed(choice.text), _well_formed(choice.reasoning)
    text, reasoning = (redact_known(part, given) for part in sent)
    answer = rules.reply(text, prompt, stops, finish, reasoning if reasoned or reasoning else None)
    called = finish == "tool_calls" or bool(choice.tool_calls)
    return replace(
        reply,
        value=answer.value,
        reasoning=answer.reasoning,
        reasoning_unfinished=answer.reasoning_unfinished and not called,
        finish_reason=answer.finish_reason,
        caveats=answer.caveats + ((MASKED,) if (text, reasoning) != sent else ()),
        tool_calls=tuple(map(_tool_call, choice.tool_calls)),
        unscored=CALLED_A_TOOL if called else None,
    )


def _tool_call(call: PartialToolCall) -> ToolCall:
    name, arguments = _label(call.name), _label(call.arguments)
    return ToolCall(id=_label(call.id), name=name or "", arguments=arguments or "")


def _label(value: object) -> str | None:
    return redact_known(_well_formed(str(value))) if value else None


def has_reasoned(draft: PartialResponse) -> bool:
    """Tokens that were billed, with no text to show for them, were reasoning too."""
    choice = draft.choices[0]
    is_hidden = finish_reason(choice) == "length" and not choice.text and len(draft.choices) == 1
    is_billed = are_counts(draft.tokens_out) and (draft.tokens_out or 0) > _FEW_TOKENS
    return draft.reasoned or bool(choice.reasoning) or (is_hidden and is_billed)


def after_reasoning(reply: Reply, budget: int | None, corrections: Corrections) -> Reply:
    """A small budget is meant for the answer, so what reasoning left of it measures nothing."""
    if reply.finish_reason != "length" or budget is None or budget >= REASONING_BUDGET:
        return reply
    unscored = NO_ROOM_TO_REASON if corrections.on("room_to_reason") else reply.unscored
    return replace(reply, unscored=unscored, caveats=(*reply.caveats, "room_to_reason"))


def lost_part_of(prompt: Prompt | list[int], reply: Reply) -> bool:
    """Whether the server counted fewer tokens than any tokenizer makes of the prompt."""
    if (reply.tokens_in or 0) < _SMALLEST_WINDOW:
        return False
    turns = as_messages(prompt)
    return sum(len(_AT_LEAST_A_TOKEN.findall(t["content"])) for t in turns) > (reply.tokens_in or 0)


def combined(earlier: Reply, later: Reply) -> Reply:
    """The later reply, with the tokens and the time that the earlier call took as well."""
    timing = later.timing
    if later.timing and earlier.timing:
        timing = later.timing._replace(
            with_retries=later.timing.with_retries + earlier.timing.with_retries,
            attempts=later.timing.attempts + earlier.timing.attempts,
        )
    return replace(
        later,
        tokens_in=_add(earlier.tokens_in, later.tokens_in),
        tokens_out=_add(earlier.tokens_out, later.tokens_out),
        timing=timing,
    )


def in_sequence(timings: Sequence[Timing]) -> Timing | None:
    """The timing of a request that took several calls, each needed."""
    if not timings:
        return None
    latency, with_retries, _, attempts = zip(*timings, strict=True)
    return Timing(sum(latency), sum(with_retries), None, 1 + sum(attempts) - len(timings))


def _add(first: int | None, second: int | None) -> int | None:
    return None if first is None and second is None else (first or 0) + (second or 0)


def _share(total: int | None, sizes: Sequence[int]) -> Sequence[int | None]:
    """Whole numbers in proportion to the sizes, that add up to the total."""
    if total is None:
        return [None] * len(sizes)
    total = int(total)
    ends = [0, *accumulate(max(1, size) for size in sizes)]
    return [total * end // ends[-1] - total * start // ends[-1] for start, end in pairwise(ends)]


def _well_formed(text: str) -> str:
    """Join a surrogate pair that a stream split, and replace a lone half, which UTF-8 lacks."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


FINGERPRINT = "fp_ollama"
CUT = "Ollama cut the prompt to its window. Start it with a larger OLLAMA_CONTEXT_LENGTH."
_BYTES_THAT_FIT = 4000  # its window is 4,096 tokens or more by default, and each has a byte
_PADDING = " 1 2"


def lengthened(prompt: Prompt | list[int]) -> Prompt | None:
    """A prompt of which Ollama counts as many tokens only if it cuts both. None if it can't.

    The first turn gains the tokens, since that is the first to be dropped.
    """
    size = sum(len(turn["content"].encode(errors="replace")) for turn in as_messages(prompt))
    if size <= _BYTES_THAT_FIT or isinstance(prompt, list):
        return None
    if isinstance(prompt, str):
        return prompt + _PADDING
    first = next((i for i, turn in enumerate(prompt) if turn.role != "system"), 0)
    longer = prompt[first]._replace(content=prompt[first].content + _PADDING)
    return (*prompt[:first], longer, *prompt[first + 1 :])
