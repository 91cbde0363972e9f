"""Log-likelihoods from a completions server that echoes the prompt's log-probabilities."""

from typing import Any

from lm_eval.core.errors import EvalError
from lm_eval.models.remote.failures import Failure, Fault
from lm_eval.models.tokenization import TokenPair

_ROUNDING = 1e-3
FLOOR = -9999.0  # what vLLM and OpenAI write for minus infinity


def checked_logprob(value: Any) -> float:
    """Minus infinity is a probability of 0. NaN is none, and nor is anything above 0."""
    if type(value) not in (int, float) or not value <= _ROUNDING:
        raise Failure(Fault.REJECTED, f"The server gave {value!r:.40} as a log-probability.")
    return float(value)


def continuation_score(
    logprobs: Any, pair: TokenPair, sent_ids: bool, bos: str | None
) -> tuple[float, bool]:
    """The continuation's log-probability, and whether each of its tokens was the likeliest."""
    values = logprobs.get("token_logprobs") if isinstance(logprobs, dict) else None
    if not isinstance(values, list) or len(values) < 2:
        raise EvalError(
            "The server ignores `echo`: it returns no log-probabilities for the prompt, so nothing "
            "can be scored. Use a server that does, such as vLLM or SGLang, or add "
            "--choices_as_letters."
        )
    sent = len(pair.context) + len(pair.continuation)
    # One more is the generated token, and two a BOS that the server put first as well.
    surplus = len(values) - sent
    # Nothing precedes the first token, so a server that gives it a value has left one out.
    if surplus not in ((0, 1, 2) if sent_ids else (1, 2)) or (
        not surplus and values[0] is not None
    ):
        raise Failure(
            Fault.REJECTED,
            f"The server echoed {len(values)} tokens for a prompt of {sent}. "
            "Is `tokenizer` the served model's?",
        )
    end = len(values) - min(surplus, 1)
    span = slice(end - len(pair.continuation), end)
    if surplus == 2 and not sent_ids and logprobs.get("tokens", [None])[0] not in (bos, "", None):
        raise Failure(
            Fault.REJECTED,
            "The server splits the prompt into other tokens. Is `tokenizer` the served model's?",
        )
    scored = [checked_logprob(value) for value in values[span]]
    # No model is certain of, or rules out, every token of a prompt.
    known = [value for value in values[1:end] if isinstance(value, int | float)]
    if known and (min(known) >= 0 or max(known) <= FLOOR):
        raise Failure(
            Fault.REJECTED, f"The server gave every token a log-probability of {known[0]}."
        )
    try:
        best = [max(top.values()) for top in logprobs["top_logprobs"][span]]
        return sum(scored), all(mine >= top for mine, top in zip(scored, best, strict=True))
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Failure(Fault.REJECTED, "The server gave no top_logprobs for the prompt.") from None
