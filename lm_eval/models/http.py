"""`--model http`: any HTTP endpoint as the model, through a template of its request.

A placeholder is replaced once, inside the parsed template, so no row can add a field, a header
or a part of the address.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Literal
from urllib.parse import quote, urlsplit

from pydantic import Field

from lm_eval.core.errors import UsageError, did_you_mean, flags, require
from lm_eval.core.secrets import register_secret
from lm_eval.data.conversations import as_json
from lm_eval.data.paths import dotted, value_at
from lm_eval.models.application import (
    INPUTS,
    ApplicationBackend,
    ApplicationClient,
    ApplicationOptions,
)
from lm_eval.models.remote import Json
from lm_eval.models.remote.client import ServerState
from lm_eval.models.remote.endpoint import Endpoint, ServerOptions
from lm_eval.models.remote.failures import CallFailure, FailureKind, retry_after
from lm_eval.models.remote.transport import Transport

yarl = require("yarl", extra="api")

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}]*?)\s*\}\}")
_MOST_BYTES = 32 * 2**20


class HttpOptions(ApplicationOptions, ServerOptions):
    aliases: ClassVar[Mapping[str, str]] = {"url": "base_url", "headers": "header"}

    method: Literal["GET", "POST", "PUT"] | None = None
    body: dict[str, Any] | list[Any] | None = Field(default=None, repr=False)
    # Paths into the response.
    reply: str | None = None
    context: str | None = None
    calls: str | None = None
    usage: str | None = None


class HttpBackend(ApplicationBackend):
    options: HttpOptions
    how_to_take = 'Put "{{{{{name}}}}}" into the body.'

    def __init__(self, **arguments: Any) -> None:
        options = HttpOptions.read(self.own_arguments(arguments))
        if not (options.base_url and options.reply):
            raise UsageError(
                f"{flags().model} http needs the address and the answer's path, as in "
                'base_url=http://localhost:8000/ask,body={"q":"{{question}}"},reply=answer . '
                "For the whole response, write reply=."
            )
        endpoint = self._endpoint = Endpoint(options, options.base_url, None, None)
        if _PLACEHOLDER.search(urlsplit(options.base_url.strip()).netloc):
            raise UsageError("A placeholder can be in the path or the query, but not in the host.")
        bearer = {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
        self._headers = endpoint.headers(bearer)
        names = set(_placeholders([endpoint.url, options.header, options.body]))
        inputs, columns, self._variables = _sorted_out(names)
        super().__init__(options, inputs, columns)

    def described(self) -> Json:
        parts = {"method", "body", "reply", "context", "calls", "usage"}
        where = {"url": self._endpoint.public_url, "headers": self._endpoint.routing_digest()}
        return {**where, **self.options.model_dump(include=parts)}

    def check_credentials(self) -> None:
        self._environment()

    def _new_client(self) -> ApplicationClient:
        client = _HttpClient(self.options, self._state, self._endpoint, self._environment())
        client.transport.headers = self._headers
        return client

    def _environment(self) -> dict[str, str]:
        values = {name: os.environ.get(name, "").strip() for name in self._variables}
        for name, value in values.items():
            if not value:
                raise UsageError(f"Set the environment variable {name}, which the request needs.")
            register_secret(quote(value, safe=""))
        return values


def _placeholders(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from _PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        if isinstance(template, dict) and any(map(_PLACEHOLDER.search, map(str, template))):
            raise UsageError("A placeholder can be in a value, but not in a key.")
        for item in template.values() if isinstance(template, dict) else template:
            yield from _placeholders(item)


def _sorted_out(names: set[str]) -> tuple[set[str], set[str], set[str]]:
    """The inputs, the columns and the environment variables."""
    columns, variables = (
        {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        for prefix in ("row.", "env.")
    )
    for name in names:
        if name not in INPUTS and not name.startswith(("row.", "env.")):
            raise UsageError(
                f"The request has the placeholder {name!r:.40}. There are {', '.join(INPUTS)}, "
                f"row.COLUMN and env.VARIABLE.{did_you_mean(name, INPUTS, most=1)}"
            )
    if not (columns or names & {"question", "messages", "row"}):
        raise UsageError(
            'The request would be the same for every row. Give body={"q":"{{question}}"}, say.'
        )
    return names & {*INPUTS}, columns, variables


def _filled(template: Any, values: Json) -> Any:
    """A text that is one placeholder and nothing else takes the value's type."""
    if isinstance(template, dict):
        return {key: _filled(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, values) for item in template]
    if not isinstance(template, str):
        return template
    only = _PLACEHOLDER.fullmatch(template)
    return values[only[1]] if only else _as_text(template, values)


def _as_text(template: str, values: Json, escape: Callable[[str], str] = str) -> str:
    def text(found: re.Match[str]) -> str:
        value = values[found[1]]
        return escape(value if isinstance(value, str) else as_json(value))

    return _PLACEHOLDER.sub(text, template)


class _HttpClient(ApplicationClient):
    def __init__(
        self, options: HttpOptions, state: ServerState, endpoint: Endpoint, variables: Json
    ) -> None:
        super().__init__(options, state, endpoint.public_url, endpoint.scrub)
        self.transport = Transport(endpoint, options.timeout)
        self._options, self._url = options, endpoint.url
        self._variables = {f"env.{name}": value for name, value in variables.items()}

    async def close(self) -> None:
        await self.transport.close()

    async def ask(self, given: Json) -> Mapping[str, Any]:
        options, columns = self._options, {f"row.{k}": v for k, v in given["row"].items()}
        values = {**given, **columns, **self._variables}
        body = None if options.body is None else _filled(options.body, values)
        data = None if body is None else json.dumps(body, default=str).encode()
        method = options.method or ("GET" if body is None else "POST")
        url, headers, content = self._address(values), self._headers(values), bytearray()
        async with self.transport.request(method, url, data, headers) as http:
            async for chunk in http.content.iter_any():
                content += chunk
                if len(content) > _MOST_BYTES:
                    raise CallFailure(f"The response passed {_MOST_BYTES >> 20} MiB, the limit.")
        try:
            text = content.decode(http.charset or "utf-8").removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise CallFailure(f"HTTP {http.status}: the response is not text ({error}).") from None
        if not 200 <= http.status < 300:
            raise self._failure(http.status, http.headers, text)
        if http.content_type == "text/event-stream":
            raise CallFailure("The response is a stream of events. Ask for a whole one instead.")
        return self._read(text)

    def _address(self, values: Json) -> Any:
        # The odd pieces are the placeholders' names. Only the others may hold syntax.
        pieces = _PLACEHOLDER.split(self._url)
        url = "".join(
            _as_text(f"{{{{{piece}}}}}", values, _escaped)
            if i % 2
            else quote(piece, safe="%/:?#[]@!$&'()*+,;=")
            for i, piece in enumerate(pieces)
        )
        steps = zip(
            urlsplit(self._url).path.split("/"), urlsplit(url).path.split("/"), strict=False
        )
        if any(step in ("", ".", "..") and step != written for written, step in steps):
            raise CallFailure(
                "This row's value is blank or only dots, which would change the path."
            )
        return yarl.URL(url, encoded=True)

    def _headers(self, values: Json) -> dict[str, str]:
        headers = {name: _as_text(value, values) for name, value in self.transport.headers.items()}
        for name, value in headers.items():
            if not value.isprintable():
                raise CallFailure(f"The header {name} would hold a character that HTTP forbids.")
        return headers

    def _failure(self, status: int, headers: Mapping[str, str], text: str) -> CallFailure:
        if status == 429:
            kind = FailureKind.THROTTLED
        elif status == 408 or status >= 500:
            kind = FailureKind.TRANSIENT
        else:
            kind = FailureKind.DENIED if status == 401 else FailureKind.REJECTED
        if 300 <= status < 400:
            text = f"it redirects to {headers.get('Location')} . Give that as base_url."
        return CallFailure(f"HTTP {status}: {text}", kind, retry_after(headers))

    def _read(self, text: str) -> Json:
        options, whole = self._options, text
        with suppress(ValueError, RecursionError):
            whole = json.loads(text)
        path = str(options.reply)
        returned: Json = {}
        for name in ("context", "calls", "usage"):
            if (own := getattr(options, name)) is not None:
                returned[name] = _at(whole, name, own, is_needed=name != "calls")
        if not dotted(path):
            return {**returned, "text": whole if isinstance(whole, str) else text}
        return {**returned, "text": _at(whole, "reply", path, is_needed=not returned.get("calls"))}


def _at(response: Any, name: str, path: str, *, is_needed: bool) -> Any:
    try:
        return value_at(response, path)
    except LookupError as error:
        if is_needed:
            raise CallFailure(f"{name}={path} is not in the response: {error}.") from None
        return None


def _escaped(text: str) -> str:
    return quote(text, safe="", errors="replace")
