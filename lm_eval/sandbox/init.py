"""Process 1 of a shell's bubblewrap sandbox. It starts commands, and holds them to the limits.

Its standard input is a socket, and when that closes it exits, which ends every process here and
frees the files. The kernel lets no process of the sandbox signal it. It imports nothing of the
package, which is out of sight.
"""

import ctypes
import json
import os
import resource
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_WATCH_SECONDS = 0.05
_SET_DUMPABLE = 4
_THREADS_FIELD, _RESIDENT_FIELD = 17, 21  # of /proc/PID/stat, after the name


def _spawn(job: dict[str, Any], script: str, stdin: int, stdout: int) -> None:
    if os.fork():
        return
    try:
        os.setsid()
        os.dup2(stdin, 0)
        os.dup2(stdout, 1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.closerange(3, 1024)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
            signal.signal(number, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if most := job["most_processes"]:
            with suppress(ValueError):  # the user's own limit is lower
                resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
        os.execve("/bin/bash", ["bash", "-c", script], job["env"])
    finally:
        os._exit(127)


def _kill(target: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(target, signal.SIGKILL)


def _reap(*, wait: bool) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, 0 if wait else os.WNOHANG)[0]:
            pass


def _own_bytes(pid: int, resident: int) -> int:
    """Pages that forks share count once, and those of the system's files not at all."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_bytes().splitlines()
    except PermissionError:
        return resident
    except OSError:
        return 0
    own = [line for line in lines if line.startswith((b"Pss_Anon:", b"Pss_Shmem:"))]
    return sum(int(line.split()[1]) * 1024 for line in own) if own else resident


def _enforce(job: dict[str, Any]) -> str | None:
    """No limit of the kernel's sums memory without cgroups, or counts root's processes."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]  # noqa: PTH208
    threads, resident = 0, dict[int, int]()
    for pid in pids if len(pids) <= job["processes"] else ():
        with suppress(OSError, IndexError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            threads += int(fields[_THREADS_FIELD])
            resident[pid] = int(fields[_RESIDENT_FIELD]) * resource.getpagesize()
    if max(threads, len(pids)) > job["processes"]:
        _kill(-1)
        _reap(wait=True)  # or the dying would count against the next command, and end it too
        return "processes"
    if sum(resident.values()) > job["memory_bytes"]:
        own = {pid: _own_bytes(pid, size) for pid, size in resident.items()}
        if sum(own.values()) > job["memory_bytes"]:
            _kill(max(own, key=own.__getitem__))
            return "memory"
    return None


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_bytes())
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 gets only the signals that it handles
    ctypes.CDLL(None).prctl(_SET_DUMPABLE, ctypes.c_ulong(0))  # so that none can take its socket
    for name, text in job["texts"].items():
        Path(name).write_text(text, encoding="utf-8")
    control = socket.socket(fileno=0)
    control.send(b"ready")
    while True:
        if select.select([control], [], [], _WATCH_SECONDS)[0]:
            message, fds, _, _ = socket.recv_fds(control, 2**16, 2)
            if not message:
                return
            if len(fds) == 1:  # a socket stays in the network in which it was made
                asker = socket.socket(fileno=fds.pop())
                with suppress(OSError), asker, socket.socket(int(message)) as made:
                    socket.send_fds(asker, [b"."], [made.fileno()])
            elif fds:
                with suppress(OSError):  # the other end sees that nothing started
                    _spawn(job, message.decode(), *fds)
            else:
                _kill(-int(message))
            for fd in fds:
                os.close(fd)
        _reap(wait=False)
        if limit := _enforce(job):
            with suppress(BlockingIOError):
                control.send(limit.encode(), socket.MSG_DONTWAIT)


if __name__ == "__main__":
    main()
