"""A sandbox in which a model's shell commands run, whichever engine provides it.

Files go in and out through commands that run inside, so a path means only what it means there.
"""

import atexit
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from pathlib import Path, PurePosixPath
from shlex import quote
from tempfile import TemporaryFile
from typing import NamedTuple

from lm_eval.core.errors import UsageError
from lm_eval.core.notices import notify
from lm_eval.sandbox import bubblewrap
from lm_eval.sandbox.containers import Container, check_client
from lm_eval.sandbox.engine import (
    KILLED,
    MEGABYTE,
    BoundedText,
    EngineName,
    SandboxError,
    SandboxSpec,
    ShellEngine,
    reason_in,
)

_MOST_OUTPUT_CHARS = _MOST_READ_BYTES = 64 * MEGABYTE
_GRADING_MB = 1024
_open: set["Sandbox"] = set()


class CommandResult(NamedTuple):
    output: str
    status: int
    timed_out: bool = False
    limit: str | None = None  # "memory" or "processes", if it is known to have ended a process


class MissingFile(FileNotFoundError):
    def __init__(self, original: "Sandbox", path: str) -> None:
        super().__init__(f"The sandbox has no file {path}.")
        self.original = original  # the sandbox itself, or the one whose copy it is


class Sandbox:
    """It starts on first use. Files and background processes last until it is closed."""

    def __init__(self, spec: SandboxSpec, engine: EngineName = "bubblewrap") -> None:
        self.spec, self.engine = spec, engine
        self._running: ShellEngine | None = None
        self._original: Sandbox | None = None  # of a copy
        self._ended: str | None = None  # why it can no longer be used
        self._lock = threading.Lock()

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(
        self,
        command: str,
        *,
        seconds: float,
        output_chars: int | None = None,
        as_root: bool = False,
    ) -> CommandResult:
        """In a new bash, with no input. Both of its streams are the output.

        It runs as the image's user, unless `as_root`. On bubblewrap there is only root.
        """
        # A model that has deleted its folder can still go on.
        enter = f"cd {quote(self.spec.workdir)}; " if self.spec.workdir else ""
        script = enter + 'eval "$(command -p cat)" </dev/null'  # an argument's length is limited
        output = BoundedText(output_chars or _MOST_OUTPUT_CHARS)
        text = BytesIO(command.encode(errors="replace"))
        with self._engine() as engine:
            status = engine.execute(script, output.add, seconds, stdin=text, as_root=as_root)
            limit = engine.limit_reached()
        if status is None:
            return CommandResult(output.text(), KILLED, timed_out=True, limit=limit)
        return CommandResult(output.text(), status, limit=limit)

    def read(self, path: str) -> bytes:
        """Raises FileNotFoundError unless it is a regular file that can be read."""
        file, content = quote(str(self._absolute(path))), BytesIO()
        script = f"[ -f {file} ] && command -p head -c {_MOST_READ_BYTES + 1} -- {file}"
        with self._engine() as engine:
            status = engine.execute(script, content.write)
        if status == 1:
            raise MissingFile(self._original or self, path)
        if status != 0 or content.tell() > _MOST_READ_BYTES:
            raise SandboxError(f"Can't read {path}, or it is over {_MOST_READ_BYTES:,} bytes.")
        return content.getvalue()

    def write(self, path: str, data: bytes | str) -> None:
        target = self._absolute(path)
        file, content = quote(str(target)), data.encode() if isinstance(data, str) else data
        # To open a named pipe that was left there would hang.
        script = f"mkdir -p {quote(str(target.parent))} && {{ [ -f {file} ] || rm -f {file}; }}"
        with self._engine() as engine:
            engine.check_call(f"write {path}", f"{script} && cat > {file}", BytesIO(content))

    def copy_in(self, host_path: str | Path, path: str) -> None:
        """A file, or what a folder holds. Links in a folder stay links."""
        source, target = Path(host_path).resolve(), self._absolute(path)
        # A folder's own entry is left out, since the image's user may not own the one inside.
        if source.is_dir():
            folder, entries = str(target), {entry.name: entry for entry in source.iterdir()}
        else:
            folder, entries = str(target.parent), {target.name: source}
        with TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
                for name, entry in entries.items():
                    tar.add(entry, name, filter=_as_writable)
            self.make_folder(folder)
            with self._engine() as engine:
                engine.check_call(
                    f"copy {host_path} in", f"tar -xopf - -C {quote(folder)}", archive
                )

    def make_folder(self, path: str) -> None:
        """Even where the image's user may not."""
        folder = quote(str(self._absolute(path)))
        with self._engine() as engine:
            try:
                engine.check_call(f"make {path}", f"mkdir -p {folder}")
            except SandboxError:
                engine.check_call(f"make {path}", f"mkdir -p -m 777 {folder}", as_root=True)

    def fresh(self) -> "Sandbox":
        """Another from the same spec, which has nothing of what was done in this one."""
        return Sandbox(self.spec, self.engine)

    def copy(self, *, network: bool | None = None, with_servers: bool = False) -> "Sandbox":
        """Another that has this one's files as they are now, and none of its processes.

        `with_servers` gives it this one's network, with the TCP servers that are listening.
        """
        network = self.spec.network if network is None or with_servers else network
        # With room for the tests, or a model that fills its disk would go unscored.
        disk_mb = self.spec.disk_mb + _GRADING_MB
        spec = replace(self.spec, files={}, setup=None, network=network, disk_mb=disk_mb)
        other = Sandbox(spec, self.engine)
        other._original = self._original or self
        with self._engine() as engine:
            other._start(engine, with_servers)
        return other

    def close(self) -> None:
        """Safe from any thread. A command that is running raises SandboxError."""
        with self._lock:
            self._ended = self._ended or "The sandbox is closed."
        if self._running:
            self._running.stop()
        _open.discard(self)

    def _absolute(self, path: str) -> PurePosixPath:
        return PurePosixPath(self.spec.workdir or ".", path)

    def _start(self, original: ShellEngine | None = None, with_servers: bool = False) -> None:
        self.spec.check(self.engine)
        kind: type[ShellEngine] = (
            bubblewrap.Bubblewrap if self.engine == "bubblewrap" else Container
        )
        with self._lock:
            if self._ended:
                return
            self._running = engine = kind(self.spec, self.engine)
            _open.add(self)
        try:
            if original:
                engine.start_as_copy(original, with_servers=with_servers)
            else:
                engine.start()
                self._set_up()
        except BaseException as error:
            self._ended = self._ended or str(error)  # half a setup must never pass for a whole one
            self.close()
            raise

    def _set_up(self) -> None:
        spec = self.spec
        if spec.workdir:
            self.make_folder(spec.workdir)
        for path, source in spec.files.items():
            self.copy_in(source, path)
        if spec.setup:
            done = self.run(f"set -e\n{spec.setup}", seconds=spec.setup_seconds)
            if done.status:
                how = "ran out of time" if done.timed_out else f"had status {done.status}"
                raise SandboxError(f"The sandbox's setup {how}: {reason_in(done.output)}")

    @contextmanager
    def _engine(self) -> Iterator[ShellEngine]:
        """Starts the sandbox if need be. Once it has ended, every error gives that as the cause."""
        try:
            if self._running is None:
                self._start()
            if self._ended or self._running is None:
                raise SandboxError(self._ended)
            yield self._running
        except SandboxError as error:
            raise SandboxError(self._ended or str(error)) from error
        except (OSError, ValueError) as error:  # the latter, of a pipe that `close` has closed
            raise SandboxError(self._ended or f"The sandbox failed: {error}") from error


def check_engine(engine: EngineName) -> None:
    """Raise if no shell can run here, and name the limits that can't be applied."""
    if engine == "bubblewrap":
        unenforced = bubblewrap.unenforced()
        try:
            with Sandbox(SandboxSpec()) as sandbox:
                sandbox.write("probe", b"")
        except SandboxError as error:
            raise UsageError(
                f"A shell needs a sandbox, and bubblewrap doesn't work here. {error} Allow it user "
                "namespaces. A task that has an image can use --sandbox docker or --sandbox podman."
            ) from error
    else:
        check_client(engine)
        unenforced = ["disk space, except for each file's size"]
    if unenforced:
        notify("shell_limits_unenforced", engine=engine, limits=" or ".join(unenforced))


@atexit.register
def _close_all() -> None:
    """Each ends with this process anyway, but a container takes a moment to go."""
    for sandbox in list(_open):
        sandbox.close()


def _as_writable(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode |= 0o200
    member.uname = member.gname = ""
    return member
