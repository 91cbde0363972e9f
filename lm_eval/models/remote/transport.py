"""Sends one HTTP request, and reads its streamed or plain response."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lm_eval.core.errors import require
from lm_eval.core.records import FinishReason, Prompt
from lm_eval.models.remote.failures import CallFailure, FailureKind, Json, classify


def are_counts(*values: object) -> bool:
    """Whether each is absent, or could be a number of tokens."""
    return all(v is None or (isinstance(v, int | float) and 0 <= v < 2**40) for v in values)


def as_messages(prompt: Prompt | list[int]) -> list[dict[str, str]]:
    """A prompt as a chat. Plain text is one user message."""
    if isinstance(prompt, tuple):
        return [message._asdict() for message in prompt]
    return [{"role": "user", "content": str(prompt)}]


@dataclass(frozen=True, slots=True)
class GenerationQuery:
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
class PartialChoice:
    """The reply to one prompt, so far."""

    text: str = ""
    reasoning: str = ""
    finish: str | None = None  # in the provider's own words
    logprobs: Any = None
    truncated: bool = False
    tool_calls: list[PartialToolCall] = field(default_factory=list)


@dataclass(slots=True)
class PartialResponse:
    """The reply to one call, so far. `choices` is keyed by the prompt's place in the batch."""

    choices: defaultdict[int, PartialChoice] = field(
        default_factory=lambda: defaultdict(PartialChoice)
    )
    tokens_in: int | None = None
    tokens_out: int | None = None
    reasoned: bool = False  # true also where the reasoning itself is withheld
    model: str | None = None
    fingerprint: str | None = None
    streamed: bool = False
    left_out: frozenset[str] = frozenset()  # what the server refused, and the call went without


@dataclass(frozen=True, slots=True)
class HttpCall:
    url: str
    body: Json
    read: Callable[[Json, PartialResponse], None]  # given a whole reply, or each event of a stream
    prompts: int
    tokens: int | None  # the most that the reply can describe, which bounds its size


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


def finish_reason(choice: PartialChoice) -> FinishReason | None:
    meaning = _MEANINGS.get(_word(choice))
    # Some servers end a tool call with a plain stop.
    return "tool_calls" if choice.tool_calls and meaning in ("stop", None) else meaning


def check_ending(choice: PartialChoice) -> None:
    word = _word(choice)
    said = f"The server ended the reply with {choice.finish!r:.80}"
    if word in _INTERRUPTIONS:
        raise CallFailure(FailureKind.TRANSIENT, f"{said}.")
    if word and word not in _MEANINGS:
        raise CallFailure(
            FailureKind.REJECTED, f"{said}, which is not known to mean a finished answer."
        )


def _word(choice: PartialChoice) -> str:
    """Gemini adds a cause, as in `content_filter: RECITATION`."""
    return str(choice.finish or "").partition(":")[0].strip().lower()


if TYPE_CHECKING:
    import aiohttp
else:
    aiohttp = require("aiohttp", extra="api")

_CONNECT_SECONDS = 30.0
_END_OF_BODY_SECONDS = 0.1
_LONGEST_REPLY_SECONDS = 12 * 3600.0
_BASE_BYTES = 8 * 2**20
_BYTES_PER_TOKEN = 4096  # a streamed event with twenty alternatives' log-probabilities fits
_TOKENS_WITHOUT_BUDGET = 2**17
_STREAM_OPENINGS = (b"data:", b"event:", b"id:", b"retry:", b":")


class Transport:
    def __init__(self, headers: dict[str, str], proxy: str | None, tls: Any, silence: float):
        self._proxy = proxy
        self._silence = silence
        self._session = aiohttp.ClientSession(
            headers=headers,
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(
                total=_LONGEST_REPLY_SECONDS,
                sock_connect=min(silence, _CONNECT_SECONDS),
                sock_read=silence,
            ),
        )

    async def close(self) -> None:
        await self._session.close()

    async def send(self, call: HttpCall, body: Json) -> tuple[PartialResponse, float | None]:
        """The reply, and when its first token came if it was streamed. Raises `CallFailure`."""
        try:
            async with self._session.post(
                call.url, data=json.dumps(body).encode(), proxy=self._proxy, allow_redirects=False
            ) as response:
                reader = _Reader(call, body, response)
                async for chunk in response.content.iter_any():
                    reader.feed(chunk)
                    if reader.done:
                        await _await_the_end(response)
                        break
                return reader.finish()
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> CallFailure:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            remedy = "Name the authority that signed it with ca_cert_path."
            return CallFailure(
                FailureKind.FATAL, f"The server's certificate is not trusted. {remedy} {error}"
            )
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return CallFailure(
                FailureKind.UNREACHABLE, f"The proxy answered {error.status} {error.message}."
            )
        if isinstance(error, aiohttp.InvalidURL):
            return CallFailure(
                FailureKind.FATAL, "base_url or the proxy's address is not a valid URL."
            )
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return CallFailure(FailureKind.UNREACHABLE, str(error))
        if isinstance(error, aiohttp.SocketTimeoutError):
            remedy = "If it needs longer, raise timeout or lower num_concurrent."
            return CallFailure(
                FailureKind.SILENT, f"The server was silent for {self._silence:g} s. {remedy}"
            )
        if isinstance(error, asyncio.TimeoutError):
            hours = _LONGEST_REPLY_SECONDS / 3600
            return CallFailure(
                FailureKind.REJECTED, f"The reply had not ended after {hours:g} hours."
            )
        return CallFailure(
            FailureKind.TRANSIENT, f"The connection broke: {type(error).__name__}: {error}"
        )


class _Reader:
    """Tells a stream from plain JSON by its first bytes, as content types are often wrong."""

    def __init__(self, call: HttpCall, body: Json, response: "aiohttp.ClientResponse") -> None:
        self._call = call
        self._sent = body
        self._response = response
        self._limit = _BASE_BYTES + _BYTES_PER_TOKEN * (call.tokens or _TOKENS_WITHOUT_BUDGET)
        self._size = 0
        self._unread = bytearray()
        self._event: list[bytes] = []
        self._is_error = False
        self._streamed = False
        self.done = False
        self._draft = PartialResponse()
        self._first_token_at: float | None = None

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > self._limit:
            size = self._limit // 2**20
            raise CallFailure(
                FailureKind.REJECTED, f"The reply passed {size} MiB, far beyond its budget."
            )
        self._unread += chunk
        if not self._streamed and self._response.status == 200:
            self._streamed = self._unread[:256].lstrip().startswith(_STREAM_OPENINGS)
        if self._streamed and b"\n" in chunk:
            for data in self._whole_events():
                self._take(data)

    def finish(self) -> tuple[PartialResponse, float | None]:
        status = self._response.status
        if status != 200:
            raise classify(status, self._response.headers, _parse(self._unread), self._sent)
        if self._streamed:
            self.feed(b"\n\n")
        if not self._streamed:
            self._take(bytes(self._unread))
        if max(self._draft.choices, default=0) >= self._call.prompts > 1:
            raise CallFailure(
                FailureKind.REJECTED, "The reply holds more answers than there were prompts."
            )
        choices = [self._draft.choices.get(place) for place in range(self._call.prompts)]
        for choice in choices:
            if choice is None:
                raise CallFailure(FailureKind.TRANSIENT, "The reply holds no answer.")
            check_ending(choice)
            is_whole = self.done and (choice.text or choice.tool_calls)
            if self._streamed and not (choice.finish or is_whole):
                raise CallFailure(FailureKind.TRANSIENT, UNFINISHED_STREAM)
        self._draft.streamed = self._streamed
        return self._draft, self._first_token_at

    def _whole_events(self) -> Iterator[bytes]:
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            field, _, value = bytes(line).strip().partition(b":")
            if field == b"data":
                # Some servers leave out the blank line between events.
                if self._event and (value.strip() == b"[DONE]" or _is_object(self._event)):
                    yield from self._end_event()
                self._event.append(value)
            elif field == b"error":  # llama-server's older form
                raise self._reported(_parse(value))
            elif field == b"event":
                yield from self._end_event()
                self._is_error = value.strip() == b"error"
            elif field.startswith(b"{"):  # plain JSON after a keep-alive comment
                self._streamed = False
                self._unread = bytearray(b"\n").join([*lines[lines.index(line) :], self._unread])
                return
            elif not line.strip():
                yield from self._end_event()

    def _end_event(self) -> Iterator[bytes]:
        data, self._event = b"\n".join(self._event).strip(), []
        if data and self._is_error:
            raise self._reported(_parse(data))
        if data == b"[DONE]":
            self.done = True
        elif data:
            yield data

    def _reported(self, error: Any) -> CallFailure:
        body = error if isinstance(error, dict) else {"error": error}
        return classify(200, self._response.headers, body, self._sent)

    def _take(self, data: bytes) -> None:
        event = _parse(data)
        if not isinstance(event, dict):
            fault = FailureKind.TRANSIENT if self._streamed or not data else FailureKind.GARBLED
            raise CallFailure(fault, f"The reply is not a JSON object: {event}")
        if event.get("error") or event.get("object") == "error":
            raise self._reported(event)
        try:
            self._call.read(event, self._draft)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            message = f"The reply has an unexpected form ({error!r}): {event}"
            raise CallFailure(FailureKind.GARBLED, message) from None
        if self._streamed and self._first_token_at is None and self._has_tokens():
            self._first_token_at = time.perf_counter()

    def _has_tokens(self) -> bool:
        return any(c.text or c.reasoning or c.tool_calls for c in self._draft.choices.values())


async def _await_the_end(response: "aiohttp.ClientResponse") -> None:
    """The connection can be reused only once the body ends, but some servers never end it."""
    if not response.content.is_eof():
        with suppress(aiohttp.ClientError, asyncio.TimeoutError):
            await asyncio.wait_for(response.content.wait_eof(), _END_OF_BODY_SECONDS)


def _is_object(lines: list[bytes]) -> bool:
    return isinstance(_parse(b"\n".join(lines)), dict)


def _parse(data: bytes | bytearray) -> Any:
    """JSON if it is JSON, else text."""
    text = data.decode("utf-8", "replace").removeprefix("\ufeff")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
