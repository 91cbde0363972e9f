"""A shell's sandbox as a container of Docker or Podman, made from a task's image."""

import hashlib
import os
import shutil
import subprocess
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, cast

from filelock import FileLock, Timeout

from lm_eval.core.errors import UsageError
from lm_eval.core.files import home
from lm_eval.sandbox.engine import (
    MEGABYTE,
    EngineName,
    Pipes,
    SandboxError,
    SandboxSpec,
    ShellEngine,
    reason_in,
    run_on_host,
)

_LABEL = "lm_eval.run"
_START_SECONDS = 300
# The container's own process. It ends with our pipe, and `kill` is built in, so needs no process.
_MAIN = 'echo lm_eval ready; while read -r group; do kill -9 -- "-$group" 2>/dev/null; done'
# Docker's client would otherwise pass on the user's proxies, whose addresses may hold passwords.
_PROXIES = [f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")]
_image_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
_owner_lock = threading.Lock()


class Container(ShellEngine):
    """The engine's name is also the command of its client."""

    def __init__(self, spec: SandboxSpec, name: EngineName) -> None:
        super().__init__(spec, name)
        self._id = f"lm_eval-{uuid.uuid4().hex}"
        self._snapshot: str | None = None
        self._volumes = [
            f"--volume={Path(host).resolve()}:{at}:ro" for at, host in spec.mounts.items()
        ]
        self._network = [] if spec.network else ["--network=none"]
        self._is_stopped, self._lock = False, threading.Lock()

    def start_as_copy(self, original: "Container", *, with_servers: bool) -> None:
        if with_servers:
            self._network = [f"--network=container:{original._id}"]
        self._snapshot = f"localhost/{self._id}"
        self._volumes = [f"--volumes-from={original._id}"]  # a commit leaves an image's volumes out
        label = f"LABEL {_LABEL}={_owner(self._name)}"
        arguments = "commit", "--change", label, original._id, self._snapshot
        run_on_host(self._name, *arguments, seconds=self._spec.setup_seconds)
        self.start()

    def start(self) -> None:
        command = self._command(self._snapshot or _image(self._name, self._spec))
        with TemporaryFile() as errors:
            with self._lock:
                if self._is_stopped:
                    raise SandboxError("The sandbox is closed.")
                self._process = process = _popen(command, errors)
            timer = threading.Timer(_START_SECONDS, process.kill)
            timer.daemon = True
            timer.start()
            is_ready = any(b"lm_eval ready" in line for line in process.stdout or ())
            timer.cancel()
            if not is_ready:
                errors.seek(0)
                raise SandboxError(f"The container did not start: {reason_in(errors.read())}")

    @contextmanager
    def _spawn(self, script: str, as_root: bool) -> Iterator[Pipes]:
        user = ["--user=0"] if as_root else []
        # Not --ulimit, which in Podman drops the limits that the user has configured.
        script = f"ulimit -c 0 -f {self._spec.disk_mb * 1024}; {script}"
        command = [self._name, "exec", "--interactive", *user, self._id, "bash", "-c", script]
        with _popen(command, subprocess.DEVNULL) as process:
            try:
                yield cast(Pipes, (process.stdin, process.stdout))
            finally:
                process.kill()  # it would wait for what the command left in the background

    def _kill(self, group: int | None) -> None:
        assert self._process and self._process.stdin
        self._process.stdin.write(b"%d\n" % (group or 1))

    def stop(self) -> None:
        with self._lock:
            if self._is_stopped:
                return
            self._is_stopped = True
            if process := self._process:
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=10)  # the container ends, and removes itself
                if process.returncode != 0:
                    with suppress(SandboxError):
                        run_on_host(self._name, "rm", "--force", "--volumes", self._id)
                    process.kill()
                    process.wait()
            if self._snapshot:
                with suppress(SandboxError):  # the next run tries again
                    run_on_host(self._name, "rmi", "--force", self._snapshot)

    def _command(self, image: str) -> list[str]:
        spec, memory = self._spec, f"{self._spec.memory_mb}m"
        no_proxies = {name: "" for lower in _PROXIES for name in (lower, lower.upper())}
        variables = {**(no_proxies if self._name == "docker" else {}), **spec.env}
        return [
            *(self._name, "run", "--interactive", "--rm", f"--name={self._id}"),
            f"--label={_LABEL}={_owner(self._name)}",
            *("--security-opt=no-new-privileges", "--log-driver=none"),
            *(f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={spec.processes}"),
            *([f"--cpus={min(spec.cpus, os.cpu_count() or 1)}"] if spec.cpus else []),
            *self._network,
            *(["--http-proxy=false"] if self._name == "podman" else []),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *self._volumes,
            *(image, "bash", "-c", _MAIN),
        ]


def check_client(client: str) -> None:
    """Raise unless the engine answers, and remove what killed runs left in it."""
    if shutil.which(client) is None:
        raise UsageError(f"--sandbox {client} needs the {client} command, which is not installed.")
    try:
        run_on_host(client, "info")
    except SandboxError as error:
        raise UsageError(f"{client} doesn't work here. {error}") from error
    for path in (home() / "locks").glob(f"{client}-*.lock"):
        with suppress(Timeout, SandboxError), FileLock(path, 0):  # a live run holds its own
            mine = f"--filter=label={_LABEL}={path.stem}"
            if containers := run_on_host(client, "ps", "--all", "--quiet", mine).split():
                run_on_host(client, "rm", "--force", "--volumes", *containers)
            if images := run_on_host(client, "images", "--quiet", mine).split():
                run_on_host(client, "rmi", "--force", *images)
            path.unlink()


def content_hash(path: Path) -> str:
    """Of a file, or of all that a folder holds."""
    digest = hashlib.sha256()
    for file in [path, *sorted(path.rglob("*"))]:
        if file.is_file():
            digest.update(os.fsencode(f"{file.relative_to(path)}\0{file.stat().st_size}\0"))
            with file.open("rb") as content:
                while block := content.read(MEGABYTE):
                    digest.update(block)
    return digest.hexdigest()


def _owner(client: str) -> str:
    """The label of all that this process makes. Its lock shows other runs that it is alive."""
    with _owner_lock:
        return Path(_held_lock(home() / "locks", client).lock_file).stem


@cache
def _held_lock(folder: Path, client: str) -> FileLock:
    lock = FileLock(folder / f"{client}-{uuid.uuid4().hex}.lock", thread_local=False)
    lock.acquire()
    return lock


def _image(client: str, spec: SandboxSpec) -> str:
    """Pulled or built once, however many episodes wait for it."""
    if spec.image:
        image, make = spec.image, ["pull", spec.image]
    else:
        folder = Path(spec.build or "").resolve()
        image = f"localhost/lm_eval-build:{content_hash(folder)[:32]}"
        make = ["build", "--force-rm", f"--tag={image}", str(folder)]
    with _image_locks[image]:
        try:
            run_on_host(client, "image", "inspect", image)
        except SandboxError:
            run_on_host(client, *make, seconds=spec.setup_seconds)
    return image


def _popen(command: list[str], errors: IO[bytes] | int) -> "subprocess.Popen[bytes]":
    # Podman leaves a file named `oom` in its current folder when a container runs out of memory.
    pipe, folder = subprocess.PIPE, home() / "locks"
    return subprocess.Popen(
        command,
        bufsize=0,
        stdin=pipe,
        stdout=pipe,
        stderr=errors,
        cwd=folder,
        start_new_session=True,
    )
