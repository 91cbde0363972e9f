"""HTTP requests with retries, and files that come from the mirror, the cache or the network."""

import hashlib
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from http.client import HTTPException, IncompleteRead, InvalidURL
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from lm_eval.core.errors import UsageError, require
from lm_eval.core.files import home, write_atomically

log = logging.getLogger(__name__)

Content = TypeVar("Content")

_TIMEOUT_SECONDS = 30
_LONGEST_WAIT_SECONDS = 600
_PIECE_BYTES = 2**20
_PIP_OPTIONS = (
    *("--dest=.", "--no-deps", "--only-binary=:all:", "--require-hashes"),
    *("--ignore-requires-python", "--no-input", "--disable-pip-version-check", "--retries=2"),
)


class ServerBusyError(OSError):
    """Raised by a reader of `fetch` when a response with the status 200 asks to try again."""


_PASSING_ERRORS = (ServerBusyError, HTTPException, ConnectionError, TimeoutError)


def fetch(
    request: Request,
    read: Callable[[Any], Content],
    *,
    retries: int = 3,
    first_wait: float = 1.0,
    retry_unreachable: bool = False,
) -> Content:
    """Send a request, and return what `read` makes of the response.

    The statuses 429 and 5xx and a broken connection are tried again, after the server's
    Retry-After or a wait that doubles each time. The last attempt's error is raised.
    """
    from urllib3 import Retry
    from urllib3.exceptions import InvalidHeader

    attempt = 0
    while True:
        response: Any = None
        try:
            with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
                return read(response)
        except (OSError, HTTPException) as error:
            may_pass = isinstance(error, _PASSING_ERRORS) and not isinstance(error, InvalidURL)
            if isinstance(error, HTTPError):
                response, may_pass = error, error.code == 429 or error.code >= 500
            elif isinstance(error, URLError):
                may_pass = retry_unreachable
            if not may_pass or attempt >= retries:
                raise
            wait = min(first_wait * 2**attempt, _LONGEST_WAIT_SECONDS)
            with suppress(InvalidHeader):
                wait = (response and Retry().get_retry_after(response)) or wait
            if wait > _LONGEST_WAIT_SECONDS:
                raise
            log.info("%s: %s. Trying again in %.0f s.", request.host, error, wait)
        if response:
            response.close()
        time.sleep(wait)
        attempt += 1


def download(url: str, sha256: str | None = None) -> Path:
    """Return a local copy of a URL. Pin the URL to a commit, since the copy is never refreshed."""
    in_mirror = mirror_path(url)
    path = mirrored(in_mirror) or home() / "downloads" / hashlib.sha256(url.encode()).hexdigest()
    if not path.exists():
        try:
            fetch(Request(url), partial(_save, url, sha256, path))
        except (OSError, HTTPException) as error:
            raise UsageError(
                f"Can't download {url} ({error}). Go online once, or put it at {in_mirror} in the "
                "folder that LM_EVAL_DATA_DIR names."
            ) from error
    elif sha256:
        _check_hash(_hash_of(path), sha256, f"{path}, the copy of {url},")
    return path


def download_wheel(filename: str, sha256: str) -> Path:
    """Return a local copy of a wheel, from the package index that pip's settings name.

    Nothing is installed, built or run, and the wheel's dependencies are not fetched.
    """
    in_mirror = f"_wheels/{filename}"
    path = mirrored(in_mirror) or home() / "downloads" / f"{sha256}.whl"
    if path.exists():
        _check_hash(_hash_of(path), sha256, str(path))
        return path
    requirement = "==".join(filename.split("-")[:2])
    with TemporaryDirectory() as folder:
        Path(folder, "wanted.txt").write_text(f"{requirement} --hash=sha256:{sha256}")
        command = [sys.executable, "-m", "pip", "download", "-r", "wanted.txt", *_PIP_OPTIONS]
        pip = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if pip.returncode:
            said = pip.stderr.strip().splitlines() or [f"status {pip.returncode}"]
            cause = next((line for line in reversed(said) if line.startswith("ERROR")), said[-1])
            raise UsageError(
                f"pip can't download {requirement} ({cause.removeprefix('ERROR: ')}). Go online "
                f"once, or put it at {in_mirror} in the folder that LM_EVAL_DATA_DIR names."
            )
        with write_atomically(path) as file:
            file.write(Path(folder, filename).read_bytes())
    return path


def _save(url: str, sha256: str | None, path: Path, response: Any) -> None:
    digest = hashlib.sha256()
    with write_atomically(path) as file:
        while piece := response.read(_PIECE_BYTES):
            digest.update(piece)
            file.write(piece)
        if getattr(response, "length", None):  # reading in pieces hides an early end
            raise IncompleteRead(b"", response.length)
        _check_hash(digest.hexdigest(), sha256, url)


def _hash_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):  # some files are gigabytes
            digest.update(piece)
    return digest.hexdigest()


def _check_hash(found: str, expected: str | None, source: str) -> None:
    if expected and found != expected:
        raise UsageError(f"{source} has the SHA-256 {found}, but the task expects {expected}.")


def mirrored(relative_path: str) -> Path | None:
    """Return the copy under `LM_EVAL_DATA_DIR`, if there is a mirror and it has one."""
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


def use_mirrored_nltk_data() -> None:
    """Let any scorer's NLTK find the mirror's data, whenever it is imported."""
    folder = mirrored("_nltk")
    paths = list(filter(None, os.environ.get("NLTK_DATA", "").split(os.pathsep)))
    if folder and str(folder) not in paths:
        os.environ["NLTK_DATA"] = os.pathsep.join([str(folder), *paths])
        if nltk := sys.modules.get("nltk"):
            nltk.data.path.insert(0, str(folder))


def find_sentence_model(*, extra: str, also: Sequence[str] = ()) -> Any:
    """Return `nltk`, ready to split sentences, and with the data that `also` names.

    It goes online only for what isn't on disk.
    """
    nltk = require("nltk", extra=extra)
    ours = home() / "nltk"
    for folder in (ours, mirrored("_nltk")):
        if folder and str(folder) not in nltk.data.path:
            nltk.data.path.insert(0, str(folder))
    for resource in ("tokenizers/punkt_tab/english", *also):
        kind, name = resource.split("/")[:2]
        try:
            nltk.data.find(f"{resource}/")
        except LookupError:
            if not nltk.download(name, download_dir=str(ours), quiet=True):
                raise UsageError(
                    f"NLTK's {name} data is not on disk and can't be downloaded. Go online once, "
                    f"or point NLTK_DATA at a folder that holds {kind}/{name}."
                ) from None
    return nltk


ready_nltk = cache(find_sentence_model)
