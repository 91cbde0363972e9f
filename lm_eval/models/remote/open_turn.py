"""A chat that ends in `gen_prefix`, which a server may continue, repeat or refuse."""

from lm_eval.core.records import Prompt
from lm_eval.models.generation import continued_text
from lm_eval.models.remote.calls import Choice

WHOLE_ANSWER = "the server can't continue gen_prefix, so the model wrote a whole answer"
_SHORTEST_REPEAT = 4  # a continuation may well begin with a shorter prefix, such as a bracket


def open_turn(prompt: Prompt | list[int]) -> str:
    return continued_text(prompt) if isinstance(prompt, tuple) else ""


def drop_repeat(choice: Choice, prefix: str) -> bool:
    """If the reply begins by repeating the prefix, keep only the rest, which continues it."""
    text = choice.text.lstrip()
    if len(prefix.strip()) < _SHORTEST_REPEAT or not text.startswith(prefix.strip()):
        return False
    whole = prefix.lstrip()
    choice.text = text.removeprefix(whole if text.startswith(whole) else prefix.strip())
    return True
