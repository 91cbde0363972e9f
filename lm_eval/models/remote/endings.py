"""What a server's finish reason means. One that is not listed here is never taken for an answer."""

from lm_eval.core.records import FinishReason
from lm_eval.models.remote.calls import Choice
from lm_eval.models.remote.failures import Failure, Fault

UNFINISHED_STREAM = "The stream ended before the reply did."
_WORDS: dict[FinishReason, str] = {
    "stop": "stop stop_sequence end_turn end eos eos_token endoftext complete completed done",
    "length": "length max_tokens model_length model_context_window_exceeded repetition",
    "blocked": "content_filter content_filtered refusal safety sensitive recitation blocklist "
    "prohibited_content guardrail_intervened",
    "tool_calls": "tool_calls tool_call tool_use function_call",
}
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_INTERRUPTIONS = {
    *("error", "network_error", "abort", "aborted", "cancelled", "timeout"),
    "insufficient_system_resource",
}


def finish_reason(choice: Choice) -> FinishReason | None:
    meaning = _MEANINGS.get(_word(choice))
    # Some servers end a tool call with a plain stop.
    return "tool_calls" if choice.tool_calls and meaning in ("stop", None) else meaning


def check_ending(choice: Choice) -> None:
    word = _word(choice)
    said = f"The server ended the reply with {choice.finish!r:.80}"
    if word in _INTERRUPTIONS:
        raise Failure(Fault.TRANSIENT, f"{said}.")
    if word and word not in _MEANINGS:
        raise Failure(Fault.REJECTED, f"{said}, which is not known to mean a finished answer.")


def _word(choice: Choice) -> str:
    """Gemini adds a cause, as in `content_filter: RECITATION`."""
    return str(choice.finish or "").partition(":")[0].strip().lower()
