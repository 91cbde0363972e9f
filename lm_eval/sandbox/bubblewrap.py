"""Confinement by bubblewrap, for one Python program and for a shell.

Both see the system's programs, read-only. A shell's root is in memory: none of its files is on the
host, so no link can lead there, and a killed run leaves nothing.
"""

import json
import os
import platform
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryFile

from lm_eval.core.errors import UsageError
from lm_eval.sandbox.engine import (
    MEGABYTE,
    START_SECONDS,
    EngineName,
    Pipes,
    SandboxError,
    SandboxSpec,
    ShellEngine,
    reason_in,
)

SCRATCH = "/scratch"  # a program's working folder
_OWN_FOLDER = "/run/lm_eval"
_ISOLATION = ("--unshare-all", "--new-session", "--cap-drop", "ALL")
_SYSTEM_PATHS = (
    "/usr",
    "/bin",
    "/lib",
    "/lib64",
    "/nix/store",
    "/etc/alternatives",
    "/etc/ld.so.cache",
)
# Never a whole prefix: it may be a home folder or a checkout.
_PYTHON_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")
_FOR_NETWORK = ("/etc/resolv.conf", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust")
_LISTENING = re.compile(r"^ *\d+: (\w+):(\w+) \S+ 0A ", re.MULTILINE)
_VARIABLES = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}
_TEXTS = {
    "/etc/passwd": "root:x:0:0:root:/root:/bin/bash\n",
    "/etc/group": "root:x:0:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}


def program_prefix(bwrap: str, scratch: str, numpy_in: Path) -> list[str]:
    """The words to put before a command so that it sees only the system, Python and `scratch`."""
    python = sorted({str(prefix / part) for prefix in _python_prefixes() for part in _PYTHON_PARTS})
    python += [str(numpy_in / name) for name in ("numpy", "numpy.libs")]
    return [
        *(bwrap, *_ISOLATION, "--die-with-parent", *_read_only([*_SYSTEM_PATHS, *python])),
        *("--bind", scratch, SCRATCH, "--chdir", SCRATCH),
        *("--proc", "/proc", "--dev", "/dev"),
        # These two live in memory, where no limit of ours would count what is written.
        *("--remount-ro", "/dev", "--remount-ro", "/"),
        "--",
    ]


def loader_variables() -> dict[str, str]:
    """All that a sandbox gets of our environment. Some builds of Python need it to start."""
    return {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}


class Bubblewrap(ShellEngine):
    def __init__(self, spec: SandboxSpec, name: EngineName) -> None:
        super().__init__(spec, name)
        self._control, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._listeners: list[socket.socket] = []

    def start(self) -> None:
        with self._theirs, TemporaryFile() as job, TemporaryFile() as errors:
            job.write(json.dumps(self._job()).encode())
            job.seek(0)
            self._process = subprocess.Popen(
                self._command(job.fileno()),
                stdin=self._theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[job.fileno()],
                env=loader_variables(),
                start_new_session=True,
            )
            self._theirs.close()
            self._control.settimeout(START_SECONDS)
            if not self._control.recv(16):
                errors.seek(0)
                raise SandboxError(f"The sandbox did not start: {reason_in(errors.read())}")
            self._control.settimeout(None)

    def start_as_copy(self, original: "Bubblewrap", *, with_servers: bool) -> None:
        self.start()
        with TemporaryFile() as archive:
            # The status is 1 if a file changed meanwhile.
            if original.execute(_archive_script(self._spec), archive.write) not in (0, 1):
                raise SandboxError("The sandbox's files could not be copied.")
            workdir = shlex.quote(self._spec.workdir or "/")  # the model may have deleted it
            self.check_call("take the files", f"mkdir -p {workdir} && tar -xopf - -C /", archive)
        if with_servers and not self._spec.network:  # otherwise both have the host's
            tables = bytearray()
            original.execute("command -p cat /proc/net/tcp{,6}", tables.extend, START_SECONDS)
            self._forward(_listening(tables.decode(errors="replace")), original)

    @contextmanager
    def _spawn(self, script: str, as_root: bool) -> Iterator[Pipes]:
        (their_in, our_in), (our_out, their_out) = os.pipe(), os.pipe()
        with os.fdopen(our_in, "wb", 0) as stdin, os.fdopen(our_out, "rb", 0) as stdout:
            try:
                socket.send_fds(self._control, [script.encode()], [their_in, their_out])
            finally:
                os.close(their_in)
                os.close(their_out)
            yield stdin, stdout

    def _forward(self, addresses: Iterable[tuple[str, int]], to: "Bubblewrap") -> None:
        """Pass each connection to these addresses on to the same one in another sandbox."""

        def accept(listener: socket.socket, address: tuple[str, int]) -> None:
            with suppress(OSError), listener:  # until `stop`
                while True:
                    connection = listener.accept()[0], address
                    threading.Thread(target=to._relay, args=connection, daemon=True).start()

        for address in addresses:
            listener = self._socket(address[0])
            with suppress(OSError):  # :: can't be had beside 0.0.0.0, which then serves
                listener.bind(address)
                listener.listen(socket.SOMAXCONN)
            self._listeners.append(listener)
            threading.Thread(target=accept, args=(listener, address), daemon=True).start()

    def _relay(self, client: socket.socket, address: tuple[str, int]) -> None:
        with suppress(OSError), client, self._socket(address[0]) as server:
            server.connect(address)
            (back := threading.Thread(target=_pump, args=(server, client), daemon=True)).start()
            _pump(client, server)
            back.join()

    def _socket(self, host: str) -> socket.socket:
        """One that is in the sandbox's network."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                socket.send_fds(self._control, [b"%d" % family], [theirs.fileno()])
            if not (fds := socket.recv_fds(ours, 1, 1)[1]):
                raise OSError("it gave no socket")
        return socket.socket(fileno=fds[0])

    def _kill(self, group: int | None) -> None:
        self._control.send(b"%d" % (group or 1))

    def limit_reached(self) -> str | None:
        limit = None
        with suppress(BlockingIOError):
            while message := self._control.recv(16, socket.MSG_DONTWAIT):
                limit = message.decode()
        return limit

    def stop(self) -> None:
        for each in (self._control, *self._listeners):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)  # for any fork that holds the socket too
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(START_SECONDS)
        self._control.close()
        self._theirs.close()

    def _job(self) -> dict[str, object]:
        spec = self._spec
        # Before Linux 5.14 the kernel's limit counts all of the user's processes on the machine.
        is_own_count = tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (5, 14)
        return {
            "env": {**_VARIABLES, **spec.env},
            "texts": {name: text for name, text in _TEXTS.items() if name not in spec.mounts},
            "memory_bytes": spec.memory_mb * MEGABYTE,
            "processes": spec.processes,
            "most_processes": 2 * spec.processes if is_own_count else None,
        }

    def _command(self, job_fd: int) -> list[str]:
        spec, bwrap = self._spec, _executable()
        python, init = Path(sys.executable).resolve(), Path(__file__).with_name("init.py")
        shared = [*_system_paths(), *(_FOR_NETWORK if spec.network else ())]
        size = ["--size", str(spec.disk_mb * MEGABYTE)] if _has_option(bwrap, "--size") else []
        mounts = {inside: str(Path(host).resolve()) for inside, host in sorted(spec.mounts.items())}
        return [
            # Not --die-with-parent, which means the thread that started it. The socket ends it.
            *(bwrap, *_ISOLATION, "--unshare-user", "--as-pid-1"),
            *("--uid", "0", "--gid", "0", "--hostname", "sandbox"),
            *(["--share-net"] if spec.network else []),
            # In a namespace of its own, a command could mount a file system that has no limit.
            *(["--disable-userns"] if _has_option(bwrap, "--disable-userns") else []),
            *(*size, "--tmpfs", "/", "--proc", "/proc", "--dev", "/dev"),
            *(*size, "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
            *(word for path in ("/tmp", "/var/tmp", "/root", "/etc") for word in ("--dir", path)),
            *_read_only(shared),
            *(word for inside, host in mounts.items() for word in ("--ro-bind", host, inside)),
            *("--ro-bind", str(init), f"{_OWN_FOLDER}/init.py"),
            *("--file", str(job_fd), f"{_OWN_FOLDER}/job.json", "--chdir", "/", "--"),
            *(str(python), "-I", "-S", "-B", f"{_OWN_FOLDER}/init.py", f"{_OWN_FOLDER}/job.json"),
        ]


def _read_only(paths: Iterable[str]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind-try", path, path)]


def _python_prefixes() -> Iterator[Path]:
    yield Path(sys.prefix)
    yield Path(sys.base_prefix)
    # An environment's `python` may reach the real one through links in other prefixes.
    link = Path(sys.executable)
    while link.is_symlink():
        link = link.parent / link.readlink()
        yield link.parent.resolve().parent if ".." in link.parts else link.parent.parent


def _listening(tables: str) -> list[tuple[str, int]]:
    """From /proc/net/tcp and tcp6, which write an address as words in the machine's byte order."""
    found = set()
    for host, port in _LISTENING.findall(tables):
        words = (int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", host))
        found.add((str(ip_address(b"".join(words))), int(port, 16)))
    return sorted(found)


def _pump(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while block := source.recv(2**16):
            target.sendall(block)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _executable() -> str:
    if sys.platform != "linux" or (bwrap := shutil.which("bwrap")) is None:
        raise UsageError(
            "A shell needs a sandbox, and bubblewrap is not installed. On Linux, install it. A "
            "task that has an image can use --sandbox docker or --sandbox podman."
        )
    return bwrap


def _archive_script(spec: SandboxSpec) -> str:
    """Prints a tar archive of all that is the sandbox's own, and not mounted from the host."""
    mounted = [*_system_paths(), *_FOR_NETWORK, *spec.mounts, _OWN_FOLDER, "/proc", "/dev"]
    others = shlex.join(f"--exclude=.{Path(path)}" for path in mounted)
    return (
        "PATH=/usr/bin:/bin; cd /; exec 2>/dev/null; "
        "find . -xdev ! -readable ! -type l -exec chmod u+rX {} ';'; "
        f"tar -cSf - --format=posix --ignore-failed-read --anchored --no-wildcards {others} ."
    )


def _system_paths() -> list[str]:
    """With the Python that runs process 1, but not the environment that holds our packages."""
    python = [Path(sys.executable).resolve(), *(Path(sys.base_prefix, n) for n in ("lib", "lib64"))]
    return [*_SYSTEM_PATHS, "/sbin", *(str(p) for p in python if not p.is_relative_to("/usr"))]


def unenforced() -> list[str]:
    return [] if _has_option(_executable(), "--size") else ["disk space"]


@cache
def _has_option(bwrap: str, option: str) -> bool:
    """Ubuntu 22.04 has a bubblewrap from before these."""
    usage = subprocess.run([bwrap, "--help"], capture_output=True, check=False).stdout
    return f" {option} ".encode() in usage
