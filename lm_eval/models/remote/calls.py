"""What a provider's class is asked to send, and where it puts what comes back."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lm_eval.core.records import Prompt

Json = dict[str, Any]


def are_counts(*values: object) -> bool:
    """Whether each is absent, or could be a number of tokens."""
    return all(v is None or (isinstance(v, int | float) and 0 <= v < 2**40) for v in values)


def as_messages(prompt: Prompt | list[int]) -> list[dict[str, str]]:
    """A prompt as a chat. Plain text is one user message."""
    if isinstance(prompt, tuple):
        return [message._asdict() for message in prompt]
    return [{"role": "user", "content": str(prompt)}]


@dataclass(frozen=True, slots=True)
class Query:
    """One generation call, with every setting decided."""

    prompts: Sequence[Prompt | list[int]]  # several only if the provider takes batches
    max_tokens: int | None  # None leaves it to the server
    stops: list[str]  # those that the server may apply
    temperature: float | None  # 0 is greedy; None leaves it to the server
    seed: int
    extra: Mapping[str, Any]  # the rest of the generation settings, such as top_p
    with_images: list[Json] | None = None  # the chat, where some turns are lists of parts

    @property
    def messages(self) -> list[Json]:
        return [dict(turn) for turn in self.with_images or as_messages(self.prompts[0])]


@dataclass(slots=True)
class PartialToolCall:
    index: int  # by which a stream's later pieces refer to it
    id: str | None = None
    name: str = ""
    arguments: str = ""


@dataclass(slots=True)
class Choice:
    """The reply to one prompt, so far."""

    text: str = ""
    reasoning: str = ""
    finish: str | None = None  # in the provider's own words
    logprobs: Any = None
    truncated: bool = False
    tool_calls: list[PartialToolCall] = field(default_factory=list)


@dataclass(slots=True)
class Draft:
    """The reply to one call, so far. `choices` is keyed by the prompt's place in the batch."""

    choices: defaultdict[int, Choice] = field(default_factory=lambda: defaultdict(Choice))
    tokens_in: int | None = None
    tokens_out: int | None = None
    reasoned: bool = False  # true also where the reasoning itself is withheld
    model: str | None = None
    fingerprint: str | None = None
    streamed: bool = False
    left_out: frozenset[str] = frozenset()  # what the server refused, and the call went without


@dataclass(frozen=True, slots=True)
class Call:
    url: str
    body: Json
    read: Callable[[Json, Draft], None]  # given a whole reply, or each event of a stream
    prompts: int
    tokens: int | None  # the most that the reply can describe, which bounds its size
