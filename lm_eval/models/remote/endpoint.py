"""An API backend's options, its address and credentials, and what is known of hosted models."""

import base64
import hashlib
import os
import re
import ssl
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, Literal
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from lm_eval.config.run import key_in
from lm_eval.core.corrections import MODEL_SWITCHES
from lm_eval.core.errors import UsageError, did_you_mean, require
from lm_eval.core.notices import notify
from lm_eval.core.secrets import MASK, is_credential, redact, register_secret
from lm_eval.models.images import ImageRules
from lm_eval.models.loading import ModelOptions
from lm_eval.models.tool_calling import ToolFormat

_ALIASES = {"pretrained": "model", "engine": "model", "auth_token": "api_key"}
# Existing commands pass these, and they mean nothing to an API.
_WITHOUT_EFFECT = frozenset({"device", "max_batch_size", "truncate"})
# A gateway's virtual key is secret, and also chooses the provider.
_ROUTING_KEY = re.compile("virtual|rout|provider|model", re.IGNORECASE)
# People keep other servers' keys in these providers' variables, so the key itself must tell.
_ISSUED_BY = {
    "openai.com": re.compile(r"^sk-(proj|svcacct|admin)-|T3BlbkFJ"),
    "anthropic.com": re.compile(r"^sk-ant-"),
}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SPENDING_CAP = re.compile(r"cost|spend|usd|dollar|^(max_)?budget$", re.IGNORECASE)
_CLAUDE_CACHE_WRITE = 1.25  # times the price of input
_LONGEST_MESSAGE = 600
_OPENAI_SNAPSHOT = re.compile(r"(openai/)?(gpt-|o)\d.*-(\d{4}-\d\d-\d\d|\d{4})|ft:.+:\w+")
# Gateways and clouds put the maker first: anthropic/claude-..., us.anthropic.claude-...
_CLAUDE = re.compile(r"(?:.*anthropic[./])?claude-(?:[a-z]+-)?(\d\d?)(?:[-.](\d\d?))?(?!\d)")


class ClientOptions(ModelOptions):
    """The pace and the prices of an API or an application."""

    model_config = ConfigDict(allow_inf_nan=False)

    num_concurrent: PositiveInt = 64
    requests_per_minute: PositiveFloat | None = None
    max_retries: NonNegativeInt = 6  # attempts, the first included, as upstream counts them
    timeout: PositiveFloat = 900

    price_in: NonNegativeFloat | None = None
    price_out: NonNegativeFloat | None = None
    price_cached: NonNegativeFloat | None = None
    price_cache_write: NonNegativeFloat | None = None

    @model_validator(mode="after")
    def _check_prices(self) -> "ClientOptions":
        prices = self.price_in, self.price_out, self.price_cached, self.price_cache_write
        if None in prices[:2] and set(prices) != {None}:
            raise ValueError("Give both price_in and price_out, in US dollars per million tokens.")
        return self

    def own_cost(
        self, tokens_in: int, tokens_out: int, cached: int, written: int, model: str | None = None
    ) -> float | None:
        """A request's cost at the prices that the user gave."""
        if self.price_in is None or self.price_out is None:
            return None
        to_read = self.price_in if self.price_cached is None else self.price_cached
        if (to_write := self.price_cache_write) is None:
            to_write = self.price_in * (_CLAUDE_CACHE_WRITE if claude_version(model or "") else 1)
        plain = (tokens_in - cached - written) * self.price_in
        return (plain + cached * to_read + written * to_write + tokens_out * self.price_out) / 1e6


class ServerOptions(ModelOptions):
    """How to reach an HTTP server."""

    base_url: str | None = Field(default=None, repr=False)
    api_key: str | None = Field(default=None, repr=False)
    api_key_env: str | None = Field(default=None, repr=False)
    header: dict[str, str] = Field(default={}, repr=False)
    verify_certificate: bool = True
    ca_cert_path: str | None = None


class ApiOptions(ClientOptions, ServerOptions):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    model: str | None = None
    extra_body: dict[str, Any] = Field(default={}, repr=False)
    stream: bool = True
    batch_api: bool = False
    batch_size: PositiveInt = 1

    max_gen_toks: PositiveInt | Literal["auto"] | None = None
    seed: int | None = None
    eos_string: str | None = None
    think_end_token: str | None = Field(default=None, strict=True)

    tokenizer: str | None = None
    tokenizer_backend: Literal["auto", "huggingface", "tiktoken", "remote", "none"] = "auto"
    tokenized_requests: bool = True
    max_length: int | None = Field(default=None, gt=2)
    add_bos_token: bool = False
    custom_prefix_token_id: NonNegativeInt | None = None
    revision: str = "main"
    trust_remote_code: bool = False
    use_fast_tokenizer: bool = True
    tool_format: ToolFormat = "auto"

    @classmethod
    def read(cls, arguments: Mapping[str, Any]) -> "ApiOptions":
        """Accept what upstream does: unknown names, and an argument beside its other name."""
        known = {*cls.model_fields, *ImageRules.model_fields, *MODEL_SWITCHES, *_ALIASES}
        if cap := next((name for name in sorted(arguments) if _SPENDING_CAP.search(name)), None):
            raise UsageError(f"{cap} is no model argument. To limit spending, use --budget_usd.")
        for name in sorted(arguments.keys() - known - _WITHOUT_EFFECT):
            if suggestion := did_you_mean(name, known):
                raise UsageError(f"Unknown model argument {name!r}.{suggestion}")
            notify("api_argument_without_effect", name=name)
        given = {name: value for name, value in arguments.items() if value is not None}
        given = {name: given[alias] for alias, name in _ALIASES.items() if alias in given} | given
        if arguments.get("tokenizer_backend", "auto") in (None, "None"):
            given["tokenizer_backend"] = "none"
        if str(given.get("batch_size")).startswith("auto"):
            del given["batch_size"]
        return super().read({name: given[name] for name in given.keys() & cls.model_fields})


class Endpoint:
    """Where requests go, with which credentials, and through which proxy."""

    def __init__(
        self, options: ServerOptions, url: str, path: str | None, key_variable: str | None
    ) -> None:
        """`path` completes an address that ends at the host or at a version, such as `/v1`."""
        self._options = options
        parts = _split(url)
        self._given_headers = {**_login_header(parts), **options.header}
        self.url = parts._replace(
            netloc=parts.netloc.rpartition("@")[2], path=_complete(parts.path, path)
        ).geturl()
        credentials = [v for name, v in self._given_headers.items() if is_credential(name)]
        named = options.api_key or (options.api_key_env and key_in(options.api_key_env))
        self.key = (named or "").strip()
        # A key that happens to be in the environment is not for a server with its own login.
        if key_variable and not (self.key or credentials):
            self.key = _key_for(parts, key_variable)
        self.has_credentials = bool(self.key or credentials)
        for secret in (self.key, *credentials):
            register_secret(secret)
        self.public_url = redact(self.url)

    def headers(self, provider_headers: Mapping[str, str]) -> dict[str, str]:
        given = {"Content-Type": "application/json", **provider_headers, **self._given_headers}
        headers = {name.lower(): value.strip() for name, value in given.items()}
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isprintable()):
                raise UsageError("The API key or a header holds a character that HTTP forbids.")
        return headers

    def routing_digest(self) -> str | None:
        """Hash the headers by which a gateway may pick the model: all but plain logins."""
        routing = [
            (name, value)
            for name, value in self._given_headers.items()
            if not is_credential(name) or _ROUTING_KEY.search(name)
        ]
        return hashlib.sha256(ascii(sorted(routing)).encode()).hexdigest()[:16] if routing else None

    def proxy(self) -> str | None:
        """Look up the proxy once, since aiohttp's own lookup takes a thread for every request."""
        parts, proxies = urlsplit(self.url), getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        if not proxy or proxy_bypass(parts.netloc):
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        if not proxy.startswith(("http://", "https://")):
            raise UsageError(f"Only HTTP proxies are supported, not {redact(proxy)} .")
        for secret in _login_header(urlsplit(proxy)).values():
            register_secret(secret)
        return proxy

    def tls(self) -> ssl.SSLContext | bool:
        variables = map(os.environ.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
        bundle = self._options.ca_cert_path or next(filter(None, variables), None)
        if not (bundle and self._options.verify_certificate and self.url.startswith("https")):
            return self._options.verify_certificate
        try:
            return ssl.create_default_context(cafile=bundle)
        except OSError as error:
            raise UsageError(f"Can't read certificates from {bundle}: {error}") from error

    def scrub(self, message: str) -> str:
        """As `scrubbed`, and without any header's value, even if it is short."""
        for value in (self.key, *self._given_headers.values()):
            if len(value) > 3:
                message = message.replace(value, MASK)
        return scrubbed(message)


def _key_for(url: SplitResult, variable: str) -> str:
    """Return the variable's key, unless it is a provider's and the address is someone else's."""
    key = os.environ.get(variable, "").strip()
    for domain, pattern in _ISSUED_BY.items():
        is_issuer = url.scheme == "https" and f".{url.hostname}".endswith(f".{domain}")
        if pattern.search(key) and not is_issuer:
            _warn_of_withheld_key(variable, domain, url.hostname)
            return ""
    return key


@cache  # a command may build many backends for one host
def _warn_of_withheld_key(variable: str, domain: str, host: str | None) -> None:
    notify("key_not_sent", variable=variable, domain=domain, host=host)


def scrubbed(message: str) -> str:
    """Make an error's words safe to show and to save: short, on one line, without secrets."""
    printable = "".join(c if c.isprintable() else " " for c in redact(message)[:10_000])
    return " ".join(printable.split())[:_LONGEST_MESSAGE]


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise UsageError("base_url must be an HTTP address, such as http://localhost:8000/v1 .")


def _complete(given: str, path: str | None) -> str:
    if path is None:
        return given
    stem = given.rstrip("/") or "/v1"
    return stem + path if re.search(r"/(v\d\w*|openai)$", stem) else given


def _login_header(parts: SplitResult) -> dict[str, str]:
    if parts.username is None:
        return {}
    login = unquote(f"{parts.username}:{parts.password or ''}")
    register_secret(unquote(parts.password or parts.username))
    return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


def claude_version(name: str) -> tuple[int, int] | None:
    match = _CLAUDE.match(name)
    return (int(match[1]), int(match[2] or 0)) if match else None


def is_snapshot(name: str) -> bool:
    """Whether a provider promises never to give this name to other weights.

    A date alone is not enough, since anyone may serve new weights under a dated name.
    """
    if version := claude_version(name):
        # From 4.6 on, Anthropic's names have no date and are snapshots all the same.
        return "latest" not in name and (version >= (4, 6) or bool(re.search(r"\d{8}", name)))
    return bool(_OPENAI_SNAPSHOT.fullmatch(name))


@lru_cache(maxsize=2**16)
def listed_price(
    url: str, model: str, tokens_in: int, tokens_out: int, cached: int = 0, written: int = 0
) -> float | None:
    """Look up a request's cost in the table that genai-prices ships. Nothing is fetched.

    The provider is found by its address, so a local copy of a hosted model has no price.
    """
    if not url.startswith("https://"):
        return None
    prices = require("genai_prices", extra="api")
    usage = prices.Usage(
        input_tokens=tokens_in,
        output_tokens=tokens_out,
        cache_read_tokens=cached,
        cache_write_tokens=written,
    )
    try:
        return float(prices.calc_price(usage, model, provider_api_url=url).total_price)
    except LookupError:
        return None
