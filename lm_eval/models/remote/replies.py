"""Turns a server's response into replies, and finds the replies that can't be trusted."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any
from urllib.parse import urlsplit

from lm_eval.core.records import (
    CALLED_A_TOOL,
    Prompt,
    Reply,
    Request,
    Timing,
    ToolCall,
    billed_tokens,
)
from lm_eval.core.secrets import redact_known
from lm_eval.models.generation import (
    NO_ROOM_TO_REASON,
    REASONING_BUDGET,
    ROOM_TO_REASON,
    GenerationRules,
    continued_text,
)
from lm_eval.models.remote import (
    Json,
    PartialChoice,
    PartialResponse,
    PreparedRequest,
    are_counts,
    as_chat,
)
from lm_eval.models.remote.queries import names_to_send, well_formed
from lm_eval.models.remote.tokens import LOGPROB_FLOOR

MASKED = "secret_masked"
WHOLE_ANSWER = "gen_prefix_not_continued"
_SMALL_WINDOW = (
    "the server's window left the reasoning no room; enlarge it, or turn the reasoning off"
)
_FEW_TOKENS = 8  # so many may be special ones, or spell only part of a character
_SHORTEST_REPEAT = 4  # a continuation may well begin with a shorter prefix, such as a bracket
_SMALLEST_WINDOW = 512
# Three Chinese or Japanese characters, a word between spaces or ASCII signs, or three digits.
_AT_LEAST_A_TOKEN = re.compile(r"[\u3040-\u9fff]{1,3}|[^\s!-@\[-`{-~]{1,16}|\d{1,3}")


def blank_replies(
    response: PartialResponse, timing: Timing, prompt_sizes: Sequence[int]
) -> list[Reply]:
    """Return each prompt's reply without its value. A batch's token totals are shared out."""
    model, fingerprint = map(_label, (response.model, response.fingerprint))
    blank = partial(Reply, timing=timing, served_model=model, system_fingerprint=fingerprint)
    if not are_counts(response.tokens_in, response.tokens_out):
        return [blank() for _ in prompt_sizes]
    sizes_out = [len(response.choices[place].text) for place in range(len(prompt_sizes))]
    _, _, cached, written = (*billed_tokens(response), 0, 0)[:4]
    shares = zip(
        _share(response.tokens_in, prompt_sizes),
        _share(response.tokens_out, sizes_out),
        _share(cached, prompt_sizes),
        _share(written, prompt_sizes),
        strict=True,
    )
    return [
        blank(tokens_in=i, tokens_out=o, tokens_cached=c, tokens_cache_written=w)
        for i, o, c, w in shares
    ]


def add_answer(
    reply: Reply,
    choice: PartialChoice,
    item: PreparedRequest,
    rules: GenerationRules,
    *,
    reasoned: bool,
    prefix_left_out: bool,
) -> None:
    """Fill in a blank reply, with secrets masked unless the question shows them itself."""
    continues = continued_text(item.request.prompt)
    if prefix := open_turn(item.prompt):
        reply.caveats += ("continue_prefix",)
        repeats = rules.corrections.on("continue_prefix") and _drop_repeat(choice, prefix)
        if prefix_left_out and not repeats:
            continues, reply.caveats = "", (*reply.caveats, WHOLE_ANSWER)
    reply.truncated = item.truncated or choice.truncated
    if choice.finish_reason == "blocked":
        reply.value, reply.finish_reason = "", "blocked"
        return
    sent = well_formed(choice.text), well_formed(choice.reasoning)
    text, reasoning = (redact_known(part, (item.prompt, item.request.doc)) for part in sent)
    apart = reasoning if reasoned or reasoning else None
    answer = rules.reply(text, continues, rules.stops(item.generation), choice.finish_reason, apart)
    reply.value, reply.finish_reason = answer.value, answer.finish_reason
    reply.reasoning, reply.reasoning_unfinished = answer.reasoning, answer.reasoning_unfinished
    reply.caveats = answer.caveats + (MASKED,) * ((text, reasoning) != sent) + reply.caveats
    _add_calls(reply, choice, item)


def _add_calls(reply: Reply, choice: PartialChoice, item: PreparedRequest) -> None:
    """Add the calls, under their tools' own names, and what the next step must hand back."""
    given = item.prompt, item.request.doc, item.tools
    if choice.reasoning_state and item.request.keeps_prompt:
        state = _masked(choice.reasoning_state, given)
        reply.reasoning_state = json.dumps(state, ensure_ascii=False)
    if not (choice.tool_calls or choice.finish_reason == "tool_calls"):
        return
    own_names = {sent: name for name, sent in names_to_send(item.tools).items()}
    calls, caveats = [], [code for code in reply.caveats if code != "strict_reasoning"]
    for call in choice.tool_calls:
        name, arguments = _masked([str(call.name), call.arguments], given)
        calls.append(ToolCall(_label(call.id), own_names.get(name, name), arguments))
        caveats += [MASKED] * (arguments != well_formed(call.arguments))
    # Cut off before its arguments, a call would pass for one that has none.
    if choice.finish_reason == "length" and not calls[-1].arguments.strip():
        calls[-1] = ToolCall(calls[-1].id, "", calls[-1].name)
    if item.tools and not (calls or reply.value):  # Gemini withholds a malformed call
        calls = [ToolCall(None, "", "")]
    reply.tool_calls, reply.caveats = tuple(calls), tuple(dict.fromkeys(caveats))
    reply.reasoning_unfinished, reply.unscored = False, None if item.tools else CALLED_A_TOOL


def has_reasoned(response: PartialResponse) -> bool:
    """Whether the model reasoned. Billed tokens that show no text count as reasoning too."""
    choice = response.choices[0]
    is_blank = not (choice.text or choice.tool_calls)
    is_hidden = choice.finish_reason == "length" and is_blank and len(response.choices) == 1
    is_billed = are_counts(response.tokens_out) and (response.tokens_out or 0) > _FEW_TOKENS
    return response.reasoned or bool(choice.reasoning) or (is_hidden and is_billed)


def after_reasoning(reply: Reply, budget: int | None, rules: GenerationRules) -> Reply:
    """Leave a reply unscored if reasoning used up a budget that was meant for the answer alone."""
    if reply.finish_reason != "length" or budget is None or budget >= REASONING_BUDGET:
        return reply
    return rules.without_room(reply)


def after_room(reply: Reply, item: PreparedRequest, rules: GenerationRules) -> Reply:
    """Mark a reply that used its room to reason. It is unscored if the window took that away."""
    budget = rules.answer_budget(item.generation) or 0
    used = reply.tokens_out or item.max_tokens or 0
    # An answer of so many words has had its own budget, whatever the tokenizer.
    is_cut = reply.finish_reason == "length" and len(str(reply.value).split()) < budget
    # A full window is one of an episode's endings.
    if is_cut and used < REASONING_BUDGET and not item.request.keeps_prompt:
        return rules.without_room(reply, _SMALL_WINDOW)
    return replace(reply, caveats=reply.caveats + (ROOM_TO_REASON,) * (used >= budget))


def suits_budget(reply: Reply, budget: int | None) -> bool:
    """Whether a saved reply was given room to reason, if and only if it would be now.

    `budget` is the task's for the answer, or None if the user gave one, which shares its key.
    """
    if ROOM_TO_REASON in reply.caveats:
        return reply.unscored is None if budget else reply.unscored == NO_ROOM_TO_REASON
    is_cut = reply.finish_reason == "length" and reply.reasoning is not None
    return not (budget and is_cut and (reply.tokens_out or budget) >= budget)


def combined(earlier: Reply, later: Reply) -> Reply:
    """Return the later reply, with the tokens and the time that the earlier call took as well."""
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
        tokens_cached=earlier.tokens_cached + later.tokens_cached,
        tokens_cache_written=earlier.tokens_cache_written + later.tokens_cache_written,
        timing=timing,
    )


def open_turn(prompt: Prompt | list[int]) -> str:
    """Return the `gen_prefix` that ends a chat, which a server may continue, repeat or refuse."""
    return continued_text(prompt) if isinstance(prompt, tuple) else ""


def _drop_repeat(choice: PartialChoice, prefix: str) -> bool:
    """If the reply begins by repeating the prefix, keep only the rest, which continues it."""
    text = choice.text.lstrip()
    if len(prefix.strip()) < _SHORTEST_REPEAT or not text.startswith(prefix.strip()):
        return False
    whole = prefix.lstrip()
    choice.text = text.removeprefix(whole if text.startswith(whole) else prefix.strip())
    return True


def lost_part_of(prompt: Prompt | list[int], reply: Reply) -> bool:
    """Whether the server counted fewer tokens than any tokenizer makes of the prompt."""
    if (counted := reply.tokens_in or 0) < _SMALLEST_WINDOW:
        return False
    return sum(len(_AT_LEAST_A_TOKEN.findall(turn.content)) for turn in as_chat(prompt)) > counted


def is_suspect(
    request: Request, reply: Reply, rules: GenerationRules, url: str, extra_body: Json
) -> bool:
    """Whether release 0.5.0 may have asked for, or read, this reply wrongly."""
    if request.generation is None:  # it may be a server's placeholder for a log-probability
        logprob = reply.value[0] if isinstance(reply.value, tuple) else reply.value
        return isinstance(logprob, float) and not LOGPROB_FLOOR < logprob < 0
    budget = rules.budget(request.generation)
    # An unknown finish reason was saved as `stop`. Such a reply is empty, as Gemini's are, or
    # DeepSeek's, which breaks off in mid-answer.
    may_be_broken_off = not reply.value or urlsplit(url).hostname == "api.deepseek.com"
    was_streamed = bool(reply.timing and reply.timing.first_token)
    # Hidden reasoning shows only as a cut with less text than the budget allows.
    is_short = not reply.value or (reply.tokens_out or 0) < (budget or 0)
    reasoned = reply.reasoning is not None or is_short
    return (
        MASKED in reply.caveats
        or not {"tools", "functions"}.isdisjoint({*request.generation.extra, *extra_body})
        or (bool(open_turn(request.prompt)) and rules.corrections.on("continue_prefix"))
        or (reply.finish_reason == "stop" and may_be_broken_off)
        or (reply.finish_reason is None and was_streamed)
        or (reply.finish_reason == "blocked" and not reply.timing)  # read from an error's words
        or lost_part_of(request.prompt, reply)
        or (reasoned and after_reasoning(reply, budget, rules).unscored is not None)
    )


def _masked(value: Any, given: object) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, given) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, given) for item in value]
    return redact_known(well_formed(value), given) if isinstance(value, str) else value


def _label(value: object) -> str | None:
    return redact_known(well_formed(str(value))) if value else None


def _add(first: int | None, second: int | None) -> int | None:
    return None if first is None and second is None else (first or 0) + (second or 0)


def _share(total: int | None, sizes: Sequence[int]) -> Sequence[Any]:
    """Split a total into whole numbers, in proportion to the sizes."""
    if total is None:
        return [None] * len(sizes)
    total = int(total)
    if len(sizes) == 1:
        return [total]
    ends = [0, *accumulate(max(1, size) for size in sizes)]
    return [total * end // ends[-1] - total * start // ends[-1] for start, end in pairwise(ends)]
