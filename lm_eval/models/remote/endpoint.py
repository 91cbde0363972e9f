"""Where requests go, with which credentials, and through what."""

import base64
import hashlib
import os
import re
import ssl
from collections.abc import Mapping
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from lm_eval.core.errors import UsageError
from lm_eval.core.secrets import MASK, is_credential, redact, register_secret
from lm_eval.models.remote.options import Options

# A gateway's virtual key is secret, and also chooses the provider.
_ROUTING_KEY = re.compile("virtual|rout|provider|model", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_LONGEST_MESSAGE = 600


class Endpoint:
    def __init__(self, options: Options, url: str, path: str, key_variable: str | None) -> None:
        """`path` completes an address that ends at the host or at a version, such as `/v1`."""
        self._options = options
        parts = _split(url)
        self._given_headers = {**_login_header(parts), **options.header}
        self.url = parts._replace(
            netloc=parts.netloc.rpartition("@")[2], path=_complete(parts.path, path)
        ).geturl()
        credentials = [v for name, v in self._given_headers.items() if is_credential(name)]
        # A key that happens to be in the environment is not for a server with its own login.
        ambient = os.environ.get(key_variable) if key_variable and not credentials else None
        self.key = (options.api_key or ambient or "").strip()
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
        """Stands for the headers by which a gateway may pick the model: all but plain logins."""
        routing = [
            (name, value)
            for name, value in self._given_headers.items()
            if not is_credential(name) or _ROUTING_KEY.search(name)
        ]
        return hashlib.sha256(ascii(sorted(routing)).encode()).hexdigest()[:16] if routing else None

    def proxy(self) -> str | None:
        """Looked up once; aiohttp's own lookup takes a thread for every request."""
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
        """Make a server's words safe to show and to save: short, on one line, without secrets."""
        for value in (self.key, *self._given_headers.values()):
            if len(value) > 3:
                message = message.replace(value, MASK)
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


def _complete(given: str, path: str) -> str:
    stem = given.rstrip("/") or "/v1"
    return stem + path if re.search(r"/(v\d\w*|openai)$", stem) else given


def _login_header(parts: SplitResult) -> dict[str, str]:
    if parts.username is None:
        return {}
    login = unquote(f"{parts.username}:{parts.password or ''}")
    register_secret(unquote(parts.password or parts.username))
    return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
