"""Which replies of release 0.5.0 may have been asked for, or read, wrongly."""

from collections.abc import Set
from urllib.parse import urlsplit

from lm_eval.core.corrections import Corrections
from lm_eval.core.records import Reply, Request
from lm_eval.models.remote.echo import FLOOR
from lm_eval.models.remote.open_turn import open_turn
from lm_eval.models.remote.replies import MASKED, after_reasoning, lost_part_of


def is_suspect_score(reply: Reply) -> bool:
    logprob = reply.value[0] if isinstance(reply.value, tuple) else reply.value
    return isinstance(logprob, float) and not FLOOR < logprob < 0


def may_be_broken_off(reply: Reply, url: str) -> bool:
    """It saved any finish reason that it didn't know as `stop`.

    Such a reply is empty, as Gemini's are, or DeepSeek's, which breaks off in mid-answer.
    """
    is_likely = not reply.value or urlsplit(url).hostname == "api.deepseek.com"
    return reply.finish_reason == "stop" and is_likely


def is_suspect_text(
    request: Request, reply: Reply, fields: Set[str], budget: int | None, corrections: Corrections
) -> bool:
    """`fields` are the names of the request's further settings."""
    was_streamed = bool(reply.timing and reply.timing.first_token)
    # Hidden reasoning shows only as a cut with less text than the budget allows.
    is_short = not reply.value or (reply.tokens_out or 0) < (budget or 0)
    reasoned = reply.reasoning is not None or is_short
    return (
        MASKED in reply.caveats
        or not fields.isdisjoint({"tools", "functions"})
        or (bool(open_turn(request.prompt)) and corrections.on("continue_prefix"))
        or (reply.finish_reason is None and was_streamed)
        or (reply.finish_reason == "blocked" and not reply.timing)  # read from an error's words
        or lost_part_of(request.prompt, reply)
        or (reasoned and after_reasoning(reply, budget, corrections).unscored is not None)
    )
