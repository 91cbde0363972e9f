"""A question for a model that helps a run, such as a judge, and how it is put again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lm_eval.core.generation import split_answer
from lm_eval.core.records import Chat, Message, Reply

ATTEMPTS = 3
_RETRY_TEMPERATURE = 0.7
TOO_LONG = "the prompt does not fit the model's window"
CUT_OFF = "the reply was cut off by the token budget"


class UnreadableError(ValueError):
    """What a reader raises to say why a reply is of no use."""


@dataclass(frozen=True, slots=True)
class Enquiry:
    chat: Chat
    # From the reply's text to a value. None, or a ValueError, means that it is unreadable.
    read: Callable[[str], Any] = str
    reminder: str = "Reply in exactly the form that was asked for."  # what a retry adds
    max_tokens: int = 1024
    temperature: float = 0.0
    stops: tuple[str, ...] = ()
    draw: int = 0  # enquiries that are equal, draw included, share one reply
    whole: bool = True  # a reply that was cut off is unreadable


class Outcome(NamedTuple):
    value: Any  # None with an error
    error: str | None
    replies: tuple[Reply, ...]  # of each attempt


class Wording(NamedTuple):
    """All that decides one attempt's reply."""

    chat: Chat
    max_tokens: int
    temperature: float
    stops: tuple[str, ...]
    draw: int


def worded(enquiry: Enquiry, earlier: Sequence[Reply]) -> Wording:
    """A greedy model would repeat itself, so no attempt is like the one before.

    The second lets the model finish what it began. The third starts again, and samples.
    """
    chat, temperature = enquiry.chat, enquiry.temperature
    begun = str(earlier[0].value or "").strip() if len(earlier) == 1 else ""
    if begun:
        chat = (*chat, Message("assistant", begun), Message("user", enquiry.reminder))
    elif earlier:
        chat = (*chat[:-1], Message(chat[-1].role, f"{chat[-1].content}\n\n{enquiry.reminder}"))
    if len(earlier) > 1:
        temperature = temperature or _RETRY_TEMPERATURE
    draw = enquiry.draw * ATTEMPTS + len(earlier)
    return Wording(chat, enquiry.max_tokens, temperature, enquiry.stops, draw)


def outcome_of(enquiry: Enquiry, replies: Sequence[Reply]) -> Outcome:
    """What the last of these attempts came to."""
    try:
        return Outcome(_value(enquiry, replies[-1]), None, tuple(replies))
    except UnreadableError as error:
        return Outcome(None, str(error), tuple(replies))


def _value(enquiry: Enquiry, reply: Reply) -> Any:
    if reply.error is not None:
        raise UnreadableError(f"the request failed: {reply.error}")
    if reply.truncated:
        raise UnreadableError(TOO_LONG)
    if reply.unscored:
        raise UnreadableError(reply.unscored)
    if enquiry.whole and reply.finish_reason == "length":
        raise UnreadableError(CUT_OFF)
    try:
        value = enquiry.read(split_answer(str(reply.value or "")).text)
    except UnreadableError:
        raise
    except ValueError:
        value = None
    if value is None:
        is_blocked = reply.finish_reason == "blocked"
        raise UnreadableError(f"the reply was {'blocked' if is_blocked else 'unreadable'}")
    return value


def is_worth_retrying(outcome: Outcome) -> bool:
    """A backend has retried a failed request already, and no retry makes a prompt shorter."""
    first, last = outcome.replies[0], outcome.replies[-1]
    return outcome.error is not None and last.error is None and not first.truncated
