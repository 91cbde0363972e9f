"""Ollama drops turns or tokens of a prompt that is too long for its window, and doesn't say so."""

from lm_eval.core.records import Prompt
from lm_eval.models.remote.calls import as_messages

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
