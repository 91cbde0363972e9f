"""HTTP with retries, and files that come from the mirror, else the cache, else the network."""

import hashlib
import os
from functools import cache
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import urlopen

from lm_eval.core.errors import UsageError, require
from lm_eval.core.files import home, write_atomically

_TIMEOUT_SECONDS = 30
_PIECE_BYTES = 2**20


def mirrored(relative_path: str) -> Path | None:
    """The copy under `LM_EVAL_DATA_DIR`, if there is a mirror and it has one."""
    root = os.environ.get("LM_EVAL_DATA_DIR")
    if not root:
        return None
    folder = Path(root).expanduser().resolve()
    if not folder.is_dir():
        raise UsageError(f"LM_EVAL_DATA_DIR is {root!r}, which is not a folder.")
    path = folder / relative_path
    return path if path.exists() else None


def mirror_path(url: str) -> str:
    parts = urlsplit(url)
    return f"_url/{parts.netloc}{unquote(parts.path)}"


def download(url: str, sha256: str | None = None) -> Path:
    """A local copy of a URL. Pin the URL to a commit, since the copy is never refreshed."""
    in_mirror = mirror_path(url)
    cached = home() / "downloads" / hashlib.sha256(url.encode()).hexdigest()
    path = mirrored(in_mirror) or cached
    if path.exists():
        if sha256:
            found = hashlib.sha256(path.read_bytes()).hexdigest()
            _check_hash(found, sha256, f"{path}, the copy of {url},")
        return path
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, write_atomically(cached) as file:
            digest = hashlib.sha256()
            while piece := response.read(_PIECE_BYTES):
                digest.update(piece)
                file.write(piece)
            if getattr(response, "length", None):  # reading in pieces hides an early end
                raise IncompleteRead(b"", response.length)
            _check_hash(digest.hexdigest(), sha256, url)
    except (OSError, HTTPException) as error:
        raise UsageError(
            f"Can't download {url} ({error}). Go online once, or put it at {in_mirror} in the "
            "folder that LM_EVAL_DATA_DIR names."
        ) from error
    return cached


def _check_hash(found: str, expected: str | None, source: str) -> None:
    if expected and found != expected:
        raise UsageError(f"{source} has the SHA-256 {found}, but the task expects {expected}.")


def find_sentence_model(*, extra: str) -> Any:
    """The `nltk` module, ready to split sentences. Goes online only if the model isn't on disk."""
    nltk = require("nltk", extra=extra)
    ours = home() / "nltk"
    for folder in (ours, mirrored("_nltk")):
        if folder and str(folder) not in nltk.data.path:
            nltk.data.path.insert(0, str(folder))
    try:
        nltk.data.find("tokenizers/punkt_tab/english/")
    except LookupError:
        if not nltk.download("punkt_tab", download_dir=str(ours), quiet=True):
            raise UsageError(
                "NLTK's punkt_tab data is not on disk and can't be downloaded. Go online once, "
                "or point NLTK_DATA at a folder that holds tokenizers/punkt_tab."
            ) from None
    return nltk


ready_nltk = cache(find_sentence_model)
