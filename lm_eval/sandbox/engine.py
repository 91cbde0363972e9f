"""What a shell's sandbox holds, and how an engine that provides one runs a script in it."""

import codecs
import math
import os
import re
import selectors
import subprocess
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from shlex import quote
from typing import IO, Literal

from typing_extensions import Self

from lm_eval.core.errors import EvalError, UsageError

EngineName = Literal["bubblewrap", "docker", "podman"]
Pipes = tuple[IO[bytes], IO[bytes]]  # to a script's input, and from its output
MEGABYTE = 2**20
FILE_SECONDS, START_SECONDS = 600, 60
KILLED = 137
_BLOCK = 2**16
# The script gets a process group, whose number comes first, and its status comes last, since the
# output has no end while a background process holds the pipe. The second `cat` then reads on, so
# that a server isn't ended by its next line of log.
_WRAPPER = (
    "set -m; {{ printf '%d\\n' $BASHPID; bash -c {script} 2>&1; printf '\\0{mark} %03d' $?; }} "
    "| {{ command -p cat; command -p cat >/dev/null; }} & wait"
)


class SandboxError(EvalError):
    """The sandbox failed, so nothing is known about what the model wrote."""


@dataclass(frozen=True, slots=True)
class SandboxSpec:
    image: str | None = None  # for Docker or Podman
    workdir: str | None = "/work"  # None is the image's own
    setup: str | None = None  # a script that runs before the first command
    network: bool = False
    # By the path inside. Files are copied in and writable, and mounts are read-only.
    files: Mapping[str, str | Path] = field(default_factory=dict)
    mounts: Mapping[str, str | Path] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    memory_mb: int = 4096
    disk_mb: int = 4096
    processes: int = 1024  # threads count too
    cpus: float | None = None  # for Docker or Podman
    build: str | Path | None = None  # a folder with a Dockerfile, in place of an image
    setup_seconds: float = 1800  # for each of pulling or building the image, and `setup`

    def check(self, engine: EngineName) -> None:
        has_image = self.image or self.build
        if has_image and engine == "bubblewrap":
            raise UsageError("it has an image, which needs --sandbox docker or --sandbox podman.")
        if not has_image and engine != "bubblewrap":
            raise UsageError(f"--sandbox {engine} needs an image, and it has none.")
        if self.image and (self.image.startswith("-") or len(self.image.split()) != 1):
            raise UsageError(f"{self.image!r} is not the name of an image.")
        for path in [*self.files, *self.mounts, "/" if self.workdir is None else self.workdir]:
            if not path.startswith("/") or "\0" in path:
                raise UsageError(f"a path inside the sandbox starts with /, unlike {path!r}.")
        for source in [*self.files.values(), *self.mounts.values(), *filter(None, [self.build])]:
            if not (source and Path(source).exists()):
                raise UsageError(f"there is no file or folder {str(source)!r}.")
        for name, value in self.env.items():
            if not name or "=" in name or not isinstance(value, str) or "\0" in name + value:
                raise UsageError(f"the variable {name!r} needs a plain name, and text as a value.")
        for name, least in {"memory_mb": 32, "disk_mb": 1, "processes": 16}.items():
            if not least <= getattr(self, name) < math.inf:
                raise UsageError(f"{name} must be at least {least}, not {getattr(self, name)}.")


class ShellEngine(ABC):
    """One sandbox's processes and files. They last from `start` until `stop`."""

    def __init__(self, spec: SandboxSpec, name: EngineName) -> None:
        self._spec, self._name = spec, name
        self._process: subprocess.Popen[bytes] | None = (
            None  # on the host; the sandbox ends with it
        )

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def start_as_copy(self, original: Self, *, with_servers: bool) -> None:
        """Start with another's files, and if asked with a way to reach its TCP servers."""

    @abstractmethod
    def stop(self) -> None:
        """Safe from any thread, at any time, and more than once."""

    @abstractmethod
    def _spawn(self, script: str, as_root: bool) -> AbstractContextManager[Pipes]:
        """Run a short script with bash. What it leaves in the background lives on."""

    @abstractmethod
    def _kill(self, group: int | None) -> None:
        """End a process group, or every process. It works when no process can be made."""

    def limit_reached(self) -> str | None:
        """The limit for which a process was ended since the last call, if it is known."""
        return None

    def execute(
        self,
        script: str,
        write: Callable[[bytes], object],
        seconds: float = FILE_SECONDS,
        *,
        stdin: IO[bytes] | None = None,
        as_root: bool = False,
    ) -> int | None:
        """The script's status, or None if it ran out of time. `write` gets its output."""
        stdin = stdin or BytesIO()
        # A container that is at its limit on processes starts none until some have gone.
        for pause in (0, 0.05, 0.2, 1, 3):
            time.sleep(pause)
            run = _ScriptRun(write)
            stdin.seek(0)
            with self._spawn(
                _WRAPPER.format(script=quote(script), mark=run.mark), as_root
            ) as pipes:
                run.communicate(pipes, stdin, seconds)
                if run.status is not None:
                    return run.status
                # If it could not start, earlier commands may hold all the processes.
                self._kill(run.group)
            if run.group and run.timed_out:
                return None
            if run.group and script != "true":
                # The command killed its own shell, unless the whole sandbox is gone.
                self.execute("true", len, START_SECONDS)
                return KILLED
        if self._process and (status := self._process.poll()) is not None:
            raise SandboxError(f"The sandbox failed: {self._name} ended with status {status}.")
        raise SandboxError("The sandbox failed: it can't start a command.")

    def check_call(
        self, purpose: str, script: str, stdin: IO[bytes] | None = None, *, as_root: bool = False
    ) -> None:
        """Run a script of our own, which must succeed."""
        output, script = BoundedText(500), f"PATH=/usr/bin:/bin:$PATH; {script}"
        if self.execute(script, output.add, stdin=stdin, as_root=as_root) != 0:
            raise SandboxError(f"The sandbox could not {purpose}: {output.text().strip()}")


class _ScriptRun:
    """One run of `_WRAPPER`, whose output is a process group, the script's text and a status."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self.mark, self.timed_out = uuid.uuid4().hex, False
        self.group: int | None = None
        self.status: int | None = None
        self._write, self._unread = write, b""
        self._end = re.compile(rb"\0%s (\d{3})" % self.mark.encode())

    def communicate(self, pipes: Pipes, stdin: IO[bytes], seconds: float) -> None:
        to_script, from_script = pipes
        # The command's time starts once it runs, so that a slow engine costs the model none.
        deadline, unsent = time.monotonic() + START_SECONDS, b""
        os.set_blocking(to_script.fileno(), False)
        with selectors.PollSelector() as selector:
            selector.register(to_script, selectors.EVENT_WRITE)
            selector.register(from_script, selectors.EVENT_READ)
            while self.status is None and not self.timed_out:
                ready = [
                    key.fileobj
                    for key, _ in selector.select(min(deadline - time.monotonic(), 3600))
                ]
                if to_script in ready:
                    try:
                        unsent = unsent or stdin.read(_BLOCK)
                        is_sent = not unsent
                        unsent = unsent[to_script.write(unsent) or 0 :]
                    except BrokenPipeError:
                        is_sent = True
                    if is_sent:
                        selector.unregister(to_script)
                        to_script.close()
                if from_script in ready:
                    if not (block := from_script.read(_BLOCK)):
                        break
                    had_started = self.group is not None
                    self._take(block)
                    if self.group and not had_started:
                        deadline = time.monotonic() + seconds
                self.timed_out = self.status is None and time.monotonic() > deadline
        if self.group:
            self._write(self._unread)

    def _take(self, block: bytes) -> None:
        self._unread += block
        if self.group is None:
            if not (start := re.match(rb"(\d+)\n", self._unread)):
                self._unread = self._unread[:_BLOCK]  # such as an engine's complaint
                return
            self.group, self._unread = int(start[1]), self._unread[start.end() :]
        if end := self._end.search(self._unread):
            self.status, self._unread = int(end[1]), self._unread[: end.start()]
        else:
            held = 2 * len(self.mark)  # the end may come in two blocks
            self._write(self._unread[:-held])
            self._unread = self._unread[-held:]


class BoundedText:
    """A text of any length, of which only the two ends are kept."""

    def __init__(self, most: int) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._most, self._parts, self._held, self._length = most, list[str](), 0, 0

    def add(self, block: bytes, *, final: bool = False) -> None:
        self._parts.append(text := self._decoder.decode(block, final))
        self._held += len(text)
        self._length += len(text)
        if self._held > 2 * self._most:
            self._parts, self._held = list(_ends("".join(self._parts), self._most)), self._most

    def text(self) -> str:
        self.add(b"", final=True)
        return shortened("".join(self._parts), self._most, self._length)


def shortened(text: str, most: int, length: int | None = None) -> str:
    """Without its middle, if it is too long. `length` is what it had at first."""
    if (excess := (length or len(text)) - most) <= 0:
        return text
    start, end = _ends(text, most)
    return f"{start}\n[{excess} characters left out]\n{end}"


def _ends(text: str, most: int) -> tuple[str, str]:
    return text[: most - most // 2], text[len(text) - most // 2 :]


def reason_in(errors: str | bytes) -> str:
    """The end of a program's standard error, where it says why it failed."""
    text = errors if isinstance(errors, str) else errors.decode(errors="replace")
    return text.strip()[-500:] or "no reason given"


def run_on_host(
    *command: str | Path,
    seconds: float = 300,
    env: Mapping[str, str] | None = None,
    failed: str = "",
) -> str:
    """The output of a program that prepares a sandbox. `failed` opens the message of an error."""
    failed = failed or f"{command[0]} {command[1]} failed"
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, env=env
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"{failed}: {error}") from error
    if done.returncode:
        raise SandboxError(f"{failed}: {reason_in(done.stderr or done.stdout)}")
    return done.stdout.decode(errors="replace")
