"""Sends one HTTP request, and reads its streamed or plain response."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, Any

from lm_eval.core.errors import require
from lm_eval.models.remote import FINISH_REASONS, HttpCall, Json, PartialChoice, PartialResponse
from lm_eval.models.remote.endpoint import Endpoint
from lm_eval.models.remote.failures import UNFINISHED_STREAM, CallFailure, FailureKind, classify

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
_to_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode
_STREAM_OPENINGS = (b"data:", b"event:", b"id:", b"retry:", b":")
_INTERRUPTIONS = {
    *("error", "network_error", "abort", "aborted", "cancelled", "timeout", "failed"),
    "insufficient_system_resource",
}


class Transport:
    """An HTTP session, which keeps its connections open between calls."""

    def __init__(self, endpoint: Endpoint, silence: float) -> None:
        # These go with each request. aiohttp would show a session's own headers to the proxy.
        self.headers: dict[str, str] = {}
        self._proxy, self._tls, self._silence = endpoint.proxy(), endpoint.tls(), silence

    @cached_property
    def _session(self) -> "aiohttp.ClientSession":
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(
                total=_LONGEST_REPLY_SECONDS,
                sock_connect=min(self._silence, _CONNECT_SECONDS),
                sock_read=self._silence,
            ),
        )

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def request(
        self, method: str, url: Any, data: Any, headers: Mapping[str, str]
    ) -> AsyncIterator["aiohttp.ClientResponse"]:
        """An open response. A redirect is not followed, since it could hand over the key."""
        try:
            async with self._session.request(
                method, url, data=data, headers=headers, proxy=self._proxy, allow_redirects=False
            ) as http:
                yield http
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError) as error:
            raise CallFailure(*self._explain(error)) from None

    async def send(self, call: HttpCall, body: Json) -> PartialResponse:
        sent_at = time.perf_counter()
        async with self.request("POST", call.url, _to_json(body).encode(), self.headers) as http:
            reader = _ResponseReader(call, body, http.status, http.headers, sent_at)
            try:
                async for chunk in http.content.iter_any():
                    reader.feed(chunk)
                    if reader.done:
                        await _await_the_end(http)
                        break
            except (aiohttp.ClientError, asyncio.TimeoutError, OSError):
                if not reader.has_whole_answer:
                    raise
            return reader.finish()

    async def fetch(self, method: str, url: str, body: Any) -> bytes | None:
        """A call of a batch API. None means that the thing to get or to delete doesn't exist."""
        is_form = isinstance(body, aiohttp.FormData)  # which sets its own type
        headers = {k: v for k, v in self.headers.items() if not (is_form and k == "content-type")}
        data = BytesIO(body) if isinstance(body, bytes) else body  # or aiohttp warns of its size
        async with self.request(method, url, data, headers) as http:
            content = await http.read()
        if http.status == 404 and method != "POST":
            return None
        if not 200 <= http.status < 300:
            raise classify(http.status, http.headers, _parse(content), {})
        return content

    def _explain(self, error: Exception) -> tuple[str, FailureKind]:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            remedy = "Name the authority that signed it with ca_cert_path."
            return f"The server's certificate is not trusted. {remedy} {error}", FailureKind.FATAL
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return f"The proxy answered {error.status} {error.message}.", FailureKind.UNREACHABLE
        if isinstance(error, aiohttp.InvalidURL):
            return "base_url or the proxy's address is not a valid URL.", FailureKind.FATAL
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return str(error), FailureKind.UNREACHABLE
        if isinstance(error, aiohttp.SocketTimeoutError):
            remedy = "If it needs longer, raise timeout or lower num_concurrent."
            return f"The server was silent for {self._silence:g} s. {remedy}", FailureKind.SILENT
        if isinstance(error, asyncio.TimeoutError):
            hours = _LONGEST_REPLY_SECONDS / 3600
            return f"The reply had not ended after {hours:g} hours.", FailureKind.REJECTED
        return f"The connection broke: {type(error).__name__}: {error}", FailureKind.TRANSIENT


def form_with_file(fields: Mapping[str, str], name: str, content: bytes) -> "aiohttp.FormData":
    form = aiohttp.FormData(fields, quote_fields=False)
    form.add_field("file", BytesIO(content), filename=name)
    return form


def read_whole(call: HttpCall, sent: Json, status: int, body: Any) -> PartialResponse:
    """Read a response that came in another way, such as in a batch job's results."""
    reader = _ResponseReader(call, sent, status, {}, 0.0)
    reader.feed(_to_json(body).encode())
    return reader.finish()


def _check_ending(choice: PartialChoice) -> None:
    """Never take a reply with an unknown finish reason for an answer."""
    if (word := choice.finish_word) and word not in FINISH_REASONS:
        said = f"The server ended the reply with {choice.finish!r:.80}"
        if word in _INTERRUPTIONS:
            raise CallFailure(f"{said}.", FailureKind.TRANSIENT)
        raise CallFailure(f"{said}, which is not known to mean a finished answer.")


class _ResponseReader:
    """Tells a stream from plain JSON by its first bytes, as content types are often wrong."""

    def __init__(
        self, call: HttpCall, sent: Json, status: int, headers: Mapping[str, str], sent_at: float
    ) -> None:
        self._call, self._sent, self._sent_at = call, sent, sent_at
        self._status, self._headers = status, headers
        self._limit = _BASE_BYTES + _BYTES_PER_TOKEN * (call.tokens or _TOKENS_WITHOUT_BUDGET)
        self._size = 0
        self._unread = bytearray()
        self._event: list[bytes] = []
        self._is_error = self._streamed = self.done = False
        self._response = PartialResponse()

    @property
    def has_whole_answer(self) -> bool:
        """Whether a stream may break here. Only its usage can tell why a reply ran out."""
        choices, is_counted = self._response.choices, self._response.tokens_out is not None
        return (self._streamed and len(choices) == self._call.prompts) and all(
            choice.finish and (is_counted or choice.finish_reason != "length")
            for choice in choices.values()
        )

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > self._limit:
            size = self._limit // 2**20
            raise CallFailure(f"The reply passed {size} MiB, far beyond its budget.")
        self._unread += chunk
        if not self._streamed and self._status == 200:
            self._streamed = self._unread[:256].lstrip().startswith(_STREAM_OPENINGS)
        if self._streamed and b"\n" in chunk:
            self._read_lines()

    def finish(self) -> PartialResponse:
        if self._status != 200:
            raise self._failure(_parse(self._unread))
        if self._streamed:
            if self.has_whole_answer and not _is_object([self._unread.partition(b":")[2]]):
                self._unread.clear()  # half an event
            self.feed(b"\n\n")
        if not self._streamed:
            self._take(bytes(self._unread))
        if max(self._response.choices, default=0) >= self._call.prompts > 1:
            raise CallFailure("The reply holds more answers than there were prompts.")
        choices = [self._response.choices.get(place) for place in range(self._call.prompts)]
        for choice in choices:
            if choice is None:
                raise CallFailure("The reply holds no answer.", FailureKind.TRANSIENT)
            _check_ending(choice)
            is_whole = self.done and (choice.text or choice.tool_calls)
            if self._streamed and not (choice.finish or is_whole):
                raise CallFailure(UNFINISHED_STREAM, FailureKind.TRANSIENT)
        self._response.streamed = self._streamed
        return self._response

    def _read_lines(self) -> None:
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            field, _, value = bytes(line).strip().partition(b":")
            if field == b"data":
                # Some servers leave out the blank line between events.
                if self._event and (value.strip() == b"[DONE]" or _is_object(self._event)):
                    self._end_event()
                self._event.append(value)
            elif field == b"error":  # llama-server's older form
                raise self._failure(_parse(value))
            elif field == b"event":
                self._end_event()
                self._is_error = value.strip() == b"error"
            elif field.startswith(b"{"):  # plain JSON after a keep-alive comment
                self._streamed = False
                self._unread = bytearray(b"\n").join([*lines[lines.index(line) :], self._unread])
                return
            elif not line.strip():
                self._end_event()

    def _end_event(self) -> None:
        data, self._event = b"\n".join(self._event).strip(), []
        if data and self._is_error:
            raise self._failure(_parse(data))
        if data == b"[DONE]":
            self.done = True
        elif data:
            self._take(data)

    def _failure(self, error: Any) -> CallFailure:
        body = error if isinstance(error, dict) or self._status != 200 else {"error": error}
        return classify(self._status, self._headers, body, self._sent, self._call.is_step)

    def _take(self, data: bytes) -> None:
        event = _parse(data)
        if not isinstance(event, dict):
            kind = FailureKind.TRANSIENT if self._streamed or not data else FailureKind.GARBLED
            raise CallFailure(f"The reply is not a JSON object: {event}", kind)
        if event.get("error") or "error" in (event.get("object"), event.get("type")):
            raise self._failure(event)
        if event.get("type") == "response.failed":
            raise self._failure(event.get("response"))
        try:
            self._call.read(event, self._response)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            message = f"The reply has an unexpected form ({error!r}): {event}"
            raise CallFailure(message, FailureKind.GARBLED) from None
        if self._streamed and self._response.first_token is None and self._has_tokens():
            self._response.first_token = time.perf_counter() - self._sent_at

    def _has_tokens(self) -> bool:
        choices = self._response.choices.values()
        return any(c.text or c.reasoning or c.tool_calls or c.has_begun for c in choices)


async def _await_the_end(http: "aiohttp.ClientResponse") -> None:
    """The connection can be reused only once the body ends, but some servers never end it."""
    if not http.content.is_eof():
        with suppress(aiohttp.ClientError, asyncio.TimeoutError):
            await asyncio.wait_for(http.content.wait_eof(), _END_OF_BODY_SECONDS)


def _is_object(lines: Sequence[bytes | bytearray]) -> bool:
    return isinstance(_parse(b"\n".join(lines)), dict)


def _parse(data: bytes | bytearray) -> Any:
    """Return the parsed JSON, or the text if it isn't JSON."""
    text = data.decode("utf-8", "replace").removeprefix("\ufeff")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
