"""Keeps keys and passwords out of everything that we write or print."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

MASK = "***"
# Shorter values, such as the `EMPTY` that local servers take, also occur in ordinary text.
_SHORTEST_SECRET = 8
# So do placeholders such as `anything`. To mask one in an answer would also give it away.
_ORDINARY_TEXT = re.compile(r"[A-Za-z][a-z]{,11}|\d{,10}")
_SECRET_NAME = re.compile(
    r"(api|access|secret|private)keys?$|(^|_)(key|secret|password|passwd|passphrase|credentials?"
    r"|authorization|auth|bearer|cookie|sig|signature|headers?|api_keys)$|^token$"
    r"|(^|_)(hf|hub|auth|access|api|bearer|session|refresh|secret|security|oauth)_?token$"
)
_CREDENTIAL_HEADER = re.compile(
    r"(?<!port)keys?(_|$)|auth(?!or(_|$))|token(?!s|izer)|secret|cookie|password"
)
_CHOICE_HEADER = re.compile(r"(^|_)(provider|model|deployment|region|route|version|beta)$")
_SECRET_VARIABLE = re.compile(r"(API_KEY|SECRET_KEY|SECRET|PASSWORD|HF_TOKEN|AUTH_TOKEN)$")
_URL = re.compile(r"\b[a-z][a-z0-9+]{1,15}://[^\s'\"<>]+", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)[^/?#]+(?=@)")
_URL_PARAMETER = re.compile(r"(?<=[?&])([^=&#]+)=([^&#]+)")

_known: set[str] = set()


def register_secret(secret: str) -> None:
    """From now on, `redact` removes this text wherever it appears."""
    # A server may echo `Bearer abc` as `abc`, and a URL's escapes undone.
    for form in (secret, unquote(secret), *secret.split()[-1:], secret.rpartition(":")[2]):
        if len(form) >= _SHORTEST_SECRET:
            _known.add(form)


def redact_known(text: str, *given: object) -> str:
    """Remove the registered secrets from a model's answer, and nothing that it may have written.

    A model never sees a key, but may well write a placeholder, or repeat what it was `given`.
    """
    if not (found := [secret for secret in _known if secret in text]):
        return text
    return _remove(
        (s for s in found if not _ORDINARY_TEXT.fullmatch(s) and s not in str(given)), text
    )


def is_credential(header: str) -> bool:
    return bool(_CREDENTIAL_HEADER.search(_snake_case(header)))


def _snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", "_", str(name)).lower()


def _is_secret(name: object) -> bool:
    return bool(_SECRET_NAME.search(_snake_case(name)))


def _remove(secrets: Iterable[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def redact(text: str) -> str:
    """Make a message safe to show: no known secret, and no credentials in any URL."""
    # These are not registered: one that no model is sent must never change an answer.
    in_environment = {
        value
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_SECRET
    }
    text = _URL.sub(lambda url: _redact_url(url[0]), text)
    return _remove(_known | in_environment, text)


def without_secrets(value: Any) -> Any:
    """Copy arguments for the record, masking secrets by their name and registering them."""
    if isinstance(value, Mapping):
        return {
            key: _mask(item) if _is_secret(key) else without_secrets(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [without_secrets(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _mask(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _mask_header(str(name), item) for name, item in value.items()}
    if value is None or isinstance(value, bool):
        return value
    register_secret(str(value))
    return MASK


def _mask_header(name: str, value: Any) -> Any:
    if is_credential(name):
        return _mask(value)
    # Any other may be a credential too, but `application/json` must not vanish from answers.
    return without_secrets(value) if _CHOICE_HEADER.search(_snake_case(name)) else MASK


def _redact_url(url: str) -> str:
    def mask_parameter(parameter: re.Match[str]) -> str:
        name, value = parameter.groups()
        return f"{name}={_mask(value)}" if name == "code" or _is_secret(name) else parameter[0]

    return _URL_PARAMETER.sub(mask_parameter, _URL_LOGIN.sub(lambda login: _mask(login[0]), url))
