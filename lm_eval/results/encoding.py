"""JSON for result files, whatever a data set or a scorer puts in them."""

import hashlib
import json
from contextlib import suppress
from typing import Any

import numpy as np

from lm_eval.config.loader import function_source
from lm_eval.core.errors import UsageError
from lm_eval.core.records import bytes_of, is_pillow_image
from lm_eval.task.reader import data_uri_bytes


def with_images_hashed(value: Any) -> Any:
    """Each image, in whatever form a document holds it, becomes the SHA-256 of its file."""
    if isinstance(value, dict):
        return {key: with_images_hashed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(with_images_hashed, value))
    if is_pillow_image(value):
        value = bytes_of(value)
    elif isinstance(value, str) and value.startswith("data:") and ";base64," in value[:80]:
        with suppress(UsageError):
            value = data_uri_bytes(value)
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes | bytearray) else value


def _as_plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if is_pillow_image(value):
        return with_images_hashed(value)
    return function_source(value) if callable(value) else str(value)


_LINE = json.JSONEncoder(ensure_ascii=False, default=_as_plain)
_INDENTED = json.JSONEncoder(ensure_ascii=False, default=_as_plain, indent=2)


def to_json(value: Any, *, indent: bool = False) -> str:
    return _indented(value, "\n") if indent else _LINE.encode(value)


def _indented(value: Any, margin: str) -> str:
    """The text of `indent=2`, which Python's own encoder is several times as slow to write."""
    kind, inner = type(value), margin + "  "
    if kind is str:
        return _LINE.encode(value)
    if kind is int:
        return str(value)
    if kind is list and value:
        return f"[{inner}{f',{inner}'.join([_indented(item, inner) for item in value])}{margin}]"
    if kind is dict and set(map(type, value)) == {str}:
        items = [f"{_LINE.encode(key)}: {_indented(item, inner)}" for key, item in value.items()]
        return f"{{{inner}{f',{inner}'.join(items)}{margin}}}"
    return _INDENTED.encode(value).replace("\n", margin)


def to_bytes(json_text: str) -> bytes:
    """Half a surrogate pair has no UTF-8 form, so it is written as its JSON escape."""
    return json_text.encode("utf-8", "backslashreplace")


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()
