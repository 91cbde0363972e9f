"""The script that limits its own process, runs one program in it, and says how that ended.

It reads the job from the first line of standard input. To a file it writes a line that names the
limits which this system can't enforce, and later a line with the ending. It imports nothing of the
package, which is out of sight inside bubblewrap.
"""

import ctypes
import errno
import json
import os
import random
import resource
import signal
import struct
import sys
from contextlib import suppress
from functools import partial
from typing import Any

# The limit is on processor time, so that a busy machine fails no program. The wall clock only ends
# those that wait.
WALL_PER_CPU_SECOND = 10

# For each processor: its number in seccomp, its `clone` call, and its `fork` and `vfork` calls.
_SYSTEM_CALLS = {"x86_64": (0xC000003E, 56, (57, 58)), "aarch64": (0xC00000B7, 220, ())}
_CLONE3, _FIRST_X32_CALL, _CLONE_THREAD = 435, 0x40000000, 0x10000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_CALL_OFFSET, _PROCESSOR_OFFSET, _FLAGS_OFFSET = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x50000
_SET_SECCOMP, _SET_NO_NEW_PRIVILEGES, _FILTER_MODE = 22, 38, 2

# For each audit event that harms a file, how many of its first arguments are paths.
_HARMFUL = {"os.rename": 2} | dict.fromkeys(
    ("os.chmod", "os.chown", "os.remove", "os.rmdir", "os.truncate", "shutil.rmtree"), 1
)


def start_clock(cpu_seconds: float) -> None:
    """The process ends after so much more time. With 0, the clock stops."""
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    signal.setitimer(signal.ITIMER_REAL, cpu_seconds * WALL_PER_CPU_SECOND)


def _set_limit(kind: int, value: int) -> bool:
    """Lower a limit for good, and say whether the system took it."""
    ceiling = resource.getrlimit(kind)[1]
    if ceiling != resource.RLIM_INFINITY:
        value = min(value, ceiling)
    try:
        resource.setrlimit(kind, (value, value))
    except (OSError, ValueError):
        return False
    return True


def _threads_only_filter(processor: int, clone: int, forks: tuple[int, ...]) -> bytes:
    """A seccomp program that refuses every call that makes a process."""

    def step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
        return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)

    refuse, allow = step(_RETURN, _FAIL_WITH | errno.EPERM), step(_RETURN, _ALLOW)
    # A filter can't read clone3's flags. Told that it is missing, libc falls back to clone.
    missing = step(_RETURN, _FAIL_WITH | errno.ENOSYS)
    return b"".join(
        [
            step(_LOAD, _PROCESSOR_OFFSET) + step(_IF_EQUAL, processor, 1, 0) + refuse,
            step(_LOAD, _CALL_OFFSET) + step(_IF_AT_LEAST, _FIRST_X32_CALL, 0, 1) + refuse,
            *(step(_IF_EQUAL, fork, 0, 1) + refuse for fork in forks),
            step(_IF_EQUAL, _CLONE3, 0, 1) + missing,
            step(_IF_EQUAL, clone, 1, 0) + allow,
            step(_LOAD, _FLAGS_OFFSET) + step(_IF_BIT, _CLONE_THREAD, 0, 1) + allow + refuse,
        ]
    )


def _forbid_processes() -> bool:
    """Seccomp comes first, because RLIMIT_NPROC doesn't bind root, and on Linux counts threads."""
    calls = _SYSTEM_CALLS.get(os.uname().machine)
    if calls and sys.platform == "linux" and sys.maxsize > 2**32:
        steps = _threads_only_filter(*calls)
        buffer = ctypes.create_string_buffer(steps)
        program = struct.pack("HP", len(steps) // 8, ctypes.addressof(buffer))
        prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
        prctl(_SET_NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0))
        if prctl(_SET_SECCOMP, word(_FILTER_MODE), program, word(0), word(0)) == 0:
            return True
    return _set_limit(resource.RLIMIT_NPROC, 0) and os.getuid() != 0


def _apply_limits(job: dict[str, Any]) -> list[str]:
    """Returns the names of those that are not in force."""
    _set_limit(resource.RLIMIT_CORE, 0)
    # These end the process outright, so an `except` in the program can't outlive them.
    fatal = (signal.SIGPROF, signal.SIGALRM, signal.SIGXFSZ)
    for number in fatal:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)
    output, memory = int(job["output_mb"] * 2**20), int(job["memory_mb"] * 2**20)
    in_force = {
        "processes": _forbid_processes(),
        "output": _set_limit(resource.RLIMIT_FSIZE, output),
        # macOS takes a memory limit, at times, but doesn't enforce it.
        "memory": _set_limit(resource.RLIMIT_AS, memory) and sys.platform != "darwin",
    }
    return [name for name, enforced in in_force.items() if not enforced]


def _refuse_harm(scratch: str, event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("os.kill", "os.killpg"):
        raise PermissionError("Signalling processes is turned off.")
    if event in _HARMFUL:
        paths = [path for path in arguments[: _HARMFUL[event]] if not isinstance(path, int)]
        places = (os.path.realpath(os.fsdecode(path)) for path in paths)
        if not all(place.startswith(scratch + os.sep) for place in places):
            raise PermissionError("Only files in the working folder may be deleted or moved.")


def _run(source: str, module_name: str) -> str:
    try:
        exec(compile(source, "<program>", "exec"), {"__name__": module_name})
    except SystemExit:
        return "exited"
    except MemoryError:
        return "out of memory"
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
        return "raised"
    return "completed"


def main() -> None:
    job = json.loads(sys.stdin.readline())
    # Taken now, since the program may replace them.
    write, leave, streams = os.write, os._exit, (sys.stdout, sys.stderr)
    unenforced = _apply_limits(job)
    # No barrier, but without bubblewrap it stops a careless program.
    sys.addaudithook(partial(_refuse_harm, os.path.realpath(os.curdir)))
    sys.modules["lm_eval.sandbox.child"] = sys.modules[__name__]  # for runners that time each test
    sys.path.append(job["path"])
    random.seed(0)  # some tests draw their inputs
    write(job["report_fd"], " ".join(unenforced).encode() + b"\n")
    start_clock(job["cpu_seconds"])
    ending = _run(job["source"], job["module_name"])
    for stream in streams:
        with suppress(ValueError, OSError):  # the program may have closed or detached it
            stream.flush()
    write(job["report_fd"], ending.encode() + b"\n")
    leave(0)  # without waiting for the program's threads


if __name__ == "__main__":
    main()
