"""Models behind an HTTP API, and the records through which a provider's class describes a call.

A request goes from `backend` through `dispatch` (concurrency), `client` (retries, rate limits and
the budget) and `transport` (HTTP). `queries` decides what is sent, `failures` classifies errors,
and `replies` interprets a response. `steps` is for episodes. For a provider's batch API, `batch`
takes the place of `dispatch` and `client`.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lm_eval.core.records import Chat, FinishReason, Generation, Message, Prompt, Request, Tool
from lm_eval.models.budget import Cost

Json = dict[str, Any]

# The words that servers use for each finish reason.
_FINISH_WORDS: dict[FinishReason, str] = {
    "stop": "stop stop_sequence end_turn end eos eos_token endoftext complete completed done",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded "
    "repetition",
    "blocked": "content_filter content_filtered refusal safety sensitive recitation blocklist "
    "prohibited_content guardrail_intervened",
    "tool_calls": "tool_calls tool_call tool_use function_call function_call_filter "
    "malformed_function_call",
}
FINISH_REASONS = {word: reason for reason, words in _FINISH_WORDS.items() for word in words.split()}


class PreparedRequest(NamedTuple):
    """A generation request, with the parts of it that the backend decides."""

    request: Request
    prompt: Prompt | list[int]
    generation: Generation
    max_tokens: int | None
    seed: int
    tools: tuple[Tool, ...]
    truncated: bool = False
    caveats: tuple[str, ...] = ()
    has_room: bool = False  # `max_tokens` is the task's budget, and room to reason beside it

    @property
    def is_step(self) -> bool:
        """Whether it is a step of an episode."""
        return self.request.keeps_prompt or bool(self.tools)


@dataclass(frozen=True, slots=True)
class GenerationQuery:
    """One generation call, with every setting decided. `payload` turns it into a request body."""

    prompts: Sequence[Prompt | list[int]]  # several only if the provider takes batches
    max_tokens: int | None  # None leaves it to the server
    stops: list[str]  # those that the server may apply
    temperature: float | None  # 0 is greedy; None leaves it to the server
    seed: int
    extra: Mapping[str, Any]  # the rest of the generation settings, such as top_p
    with_images: list[Json] | None = None  # the chat, where some turns are lists of parts
    tools: Sequence[Tool] = ()  # under names that every provider allows
    is_step: bool = False  # of an episode, so the next prompt may begin with this one

    @property
    def chat(self) -> Chat:
        """The same turns as `messages`, with their reasoning and without their images."""
        return as_chat(self.prompts[0])

    @property
    def messages(self) -> list[Json]:
        return list(map(dict, self.with_images)) if self.with_images else as_messages(self.chat)


@dataclass(slots=True)
class PartialToolCall:
    index: int  # by which a stream's later pieces refer to it
    id: str | None = None
    name: str = ""
    arguments: str = ""


@dataclass(slots=True)
class PartialChoice:
    """What has arrived of the reply to one prompt."""

    text: str = ""
    reasoning: str = ""
    finish: str | None = None  # in the provider's own words
    logprobs: Any = None
    truncated: bool = False
    has_begun: bool = False  # for a format whose pieces aren't kept, since the whole follows them
    tool_calls: list[PartialToolCall] = field(default_factory=list)
    reasoning_state: Json = field(default_factory=dict)  # comes back in the turn's `Message`

    @property
    def finish_word(self) -> str:
        """The server's word, without the cause that Gemini adds: `content_filter: RECITATION`."""
        return str(self.finish or "").partition(":")[0].strip().lower()

    @property
    def finish_reason(self) -> FinishReason | None:
        reason = FINISH_REASONS.get(self.finish_word)
        # Some servers end a tool call with a plain stop.
        return "tool_calls" if self.tool_calls and reason in ("stop", None) else reason


@dataclass(slots=True)
class PartialResponse:
    """What has arrived of the response to one call. `read` fills it in."""

    # By the prompt's position in the batch.
    choices: dict[int, PartialChoice] = field(default_factory=lambda: defaultdict(PartialChoice))
    tokens_in: int | None = None
    tokens_out: int | None = None
    tokens_cached: int = 0  # these two are as in `Reply`
    tokens_cache_written: int = 0
    reasoned: bool = False  # true also where the reasoning itself is withheld
    model: str | None = None
    fingerprint: str | None = None
    streamed: bool = False
    first_token: float | None = None  # seconds until then, if it was streamed
    left_out: frozenset[str] = frozenset()  # fields that the server refused, and were not sent


class HttpCall(NamedTuple):
    url: str
    body: Json
    read: Callable[[Json, PartialResponse], None]  # given a whole response, or each event
    prices: Cost
    prompts: int = 1
    tokens: int | None = None  # the most that the response can describe, which bounds its size
    is_step: bool = False  # or any call that is sent again with fewer tokens if it is too long
    image_tokens: int = 0  # the most that its images can count as


def are_counts(*values: object) -> bool:
    """Whether each value is absent, or could be a number of tokens."""
    return all(v is None or (isinstance(v, int | float) and 0 <= v < 2**40) for v in values)


def as_chat(prompt: Prompt | list[int]) -> Chat:
    """Plain text is one user message."""
    return prompt if isinstance(prompt, tuple) else (Message("user", str(prompt)),)


def as_messages(prompt: Prompt | list[int]) -> list[Json]:
    """A chat in OpenAI's format, which has no place for reasoning."""
    return [
        (Message(*turn[:4]) if turn.reasoning or turn.reasoning_state else turn).as_dict()
        for turn in as_chat(prompt)
    ]
