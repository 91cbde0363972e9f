"""One attempt at one call: send it, and read a streamed or a plain reply."""

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lm_eval.core.errors import require
from lm_eval.models.remote.calls import Call, Draft, Json
from lm_eval.models.remote.endings import UNFINISHED_STREAM, check_ending
from lm_eval.models.remote.failures import Failure, Fault, classify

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

    async def send(self, call: Call, body: Json) -> tuple[Draft, float | None]:
        """The reply, and when its first token came if it was streamed. Raises `Failure`."""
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

    def _explain(self, error: Exception) -> Failure:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            remedy = "Name the authority that signed it with ca_cert_path."
            return Failure(
                Fault.FATAL, f"The server's certificate is not trusted. {remedy} {error}"
            )
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Failure(Fault.UNREACHABLE, f"The proxy answered {error.status} {error.message}.")
        if isinstance(error, aiohttp.InvalidURL):
            return Failure(Fault.FATAL, "base_url or the proxy's address is not a valid URL.")
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return Failure(Fault.UNREACHABLE, str(error))
        if isinstance(error, aiohttp.SocketTimeoutError):
            remedy = "If it needs longer, raise timeout or lower num_concurrent."
            return Failure(Fault.SILENT, f"The server was silent for {self._silence:g} s. {remedy}")
        if isinstance(error, asyncio.TimeoutError):
            hours = _LONGEST_REPLY_SECONDS / 3600
            return Failure(Fault.REJECTED, f"The reply had not ended after {hours:g} hours.")
        return Failure(Fault.TRANSIENT, f"The connection broke: {type(error).__name__}: {error}")


class _Reader:
    """Tells a stream from plain JSON by its first bytes, as content types are often wrong."""

    def __init__(self, call: Call, body: Json, response: "aiohttp.ClientResponse") -> None:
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
        self._draft = Draft()
        self._first_token_at: float | None = None

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > self._limit:
            size = self._limit // 2**20
            raise Failure(Fault.REJECTED, f"The reply passed {size} MiB, far beyond its budget.")
        self._unread += chunk
        if not self._streamed and self._response.status == 200:
            self._streamed = self._unread[:256].lstrip().startswith(_STREAM_OPENINGS)
        if self._streamed and b"\n" in chunk:
            for data in self._whole_events():
                self._take(data)

    def finish(self) -> tuple[Draft, float | None]:
        status = self._response.status
        if status != 200:
            raise classify(status, self._response.headers, _parse(self._unread), self._sent)
        if self._streamed:
            self.feed(b"\n\n")
        if not self._streamed:
            self._take(bytes(self._unread))
        if max(self._draft.choices, default=0) >= self._call.prompts > 1:
            raise Failure(Fault.REJECTED, "The reply holds more answers than there were prompts.")
        choices = [self._draft.choices.get(place) for place in range(self._call.prompts)]
        for choice in choices:
            if choice is None:
                raise Failure(Fault.TRANSIENT, "The reply holds no answer.")
            check_ending(choice)
            is_whole = self.done and (choice.text or choice.tool_calls)
            if self._streamed and not (choice.finish or is_whole):
                raise Failure(Fault.TRANSIENT, UNFINISHED_STREAM)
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

    def _reported(self, error: Any) -> Failure:
        body = error if isinstance(error, dict) else {"error": error}
        return classify(200, self._response.headers, body, self._sent)

    def _take(self, data: bytes) -> None:
        event = _parse(data)
        if not isinstance(event, dict):
            fault = Fault.TRANSIENT if self._streamed or not data else Fault.GARBLED
            raise Failure(fault, f"The reply is not a JSON object: {event}")
        if event.get("error") or event.get("object") == "error":
            raise self._reported(event)
        try:
            self._call.read(event, self._draft)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            message = f"The reply has an unexpected form ({error!r}): {event}"
            raise Failure(Fault.GARBLED, message) from None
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
