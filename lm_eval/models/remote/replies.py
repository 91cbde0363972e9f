"""Turns what a server sent into replies."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from lm_eval.core.records import FinishReason, Reply, Timing
from lm_eval.core.secrets import redact_known
from lm_eval.models.generation import GenerationRules
from lm_eval.models.remote.calls import Choice, Draft

_FINISH_REASONS: dict[str | None, FinishReason | None] = {
    None: None,
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "blocked",
    "refusal": "blocked",
}
MASKED = "a secret in the reply was masked"


def finish_reason(choice: Choice) -> FinishReason | None:
    return _FINISH_REASONS.get(choice.finish, "stop")


def blank_replies(draft: Draft, timing: Timing, prompt_sizes: Sequence[int]) -> list[Reply]:
    """All but the value, for each prompt. A batch reports only totals, which are shared out."""
    sizes_out = [len(draft.choices[place].text) for place in range(len(prompt_sizes))]
    model, fingerprint = (
        redact_known(_well_formed(str(name))) if name else None
        for name in (draft.model, draft.fingerprint)
    )
    blank = Reply(timing=timing, served_model=model, system_fingerprint=fingerprint)
    shares = zip(
        _share(draft.tokens_in, prompt_sizes), _share(draft.tokens_out, sizes_out), strict=True
    )
    return [replace(blank, tokens_in=i, tokens_out=o) for i, o in shares]


def with_answer(
    reply: Reply,
    choice: Choice,
    reasoned: bool,
    prompt: str,
    stops: Sequence[str],
    rules: GenerationRules,
) -> Reply:
    finish = finish_reason(choice)
    if finish == "blocked":
        return replace(reply, value="", finish_reason=finish)
    sent = _well_formed(choice.text), _well_formed(choice.reasoning)
    text, reasoning = map(redact_known, sent)
    answer = rules.reply(text, prompt, stops, finish, reasoning if reasoned or reasoning else None)
    return replace(
        reply,
        value=answer.value,
        reasoning=answer.reasoning,
        reasoning_unfinished=answer.reasoning_unfinished,
        finish_reason=answer.finish_reason,
        caveats=answer.caveats + ((MASKED,) if (text, reasoning) != sent else ()),
    )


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
    if total is None or len(sizes) == 1:
        return [total] * len(sizes)
    ends = [0, *accumulate(max(1, size) for size in sizes)]
    return [total * end // ends[-1] - total * start // ends[-1] for start, end in pairwise(ends)]


def _well_formed(text: str) -> str:
    """Join a surrogate pair that a stream split, and replace a lone half, which UTF-8 lacks."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
