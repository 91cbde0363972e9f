"""Runs and tests Python that a model wrote: within limits, and in bubblewrap unless waived."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from enum import Enum
from functools import cache
from itertools import chain
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any
from unittest.mock import patch

import numpy as np

from lm_eval.core.errors import UsageError
from lm_eval.core.notices import notify
from lm_eval.sandbox.bubblewrap import SCRATCH, loader_variables, program_prefix
from lm_eval.sandbox.engine import MEGABYTE, SandboxError, reason_in
from lm_eval.scoring.aggregations import pass_at_k

CODE_EVAL_NAMES = ("code_eval", "evaluate-metric/code_eval")
# Below these, right programs fail too.
_LEAST = {"code_cpu_seconds": 0.1, "code_memory_mb": 64}
_START_UP_SECONDS = 20
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # so that the order of a set can't change a verdict
    "PYTHONUTF8": "1",
    # Each thread and each arena reserves address space, which is what the memory limit counts.
    "MALLOC_ARENA_MAX": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_may_run_unconfined = False


@dataclass(frozen=True, slots=True)
class ProgramLimits:
    cpu_seconds: float = 3
    memory_mb: float = 2048
    output_mb: float = 16  # for each of standard output, standard error and any file


class Ending(Enum):
    COMPLETED = "completed"  # the only one that ran to its last line
    RAISED = "raised"
    EXITED = "exited"  # or crashed, whatever the status
    OUT_OF_TIME = "out of time"
    OUT_OF_MEMORY = "out of memory"
    TOO_MUCH_OUTPUT = "too much output"


@dataclass(frozen=True, slots=True)
class ProgramRun:
    ending: Ending
    stdout: str
    stderr: str
    unenforced: tuple[str, ...]  # the limits that this system can't apply


@dataclass(frozen=True, slots=True)
class ContestRules:
    imports: str  # run before the program, in its namespace
    lenient: bool = False  # about spacing, decimals, a result's containers and a script's `return`
    stops_at_failure: bool = True


def run_python(
    source: str, limits: ProgramLimits, *, module_name: str = "__main__", lines: Iterable[Any] = ()
) -> ProgramRun:
    """Run a program. Its own failures are endings, and never raise here.

    Its standard input has a line of JSON for each of `lines`.
    """
    return _execute(source, limits, module_name, _bwrap(), lines)


def check_sandbox() -> None:
    """Raise if no program may run here, and name the limits that can't be applied."""
    if unenforced := _probe(_bwrap()).unenforced:
        notify("program_limits_unenforced", limits=" or ".join(unenforced))


@contextmanager
def unconfined_allowed(is_allowed: bool) -> Iterator[None]:
    """`--no_sandbox`, for every thread and forked scorer. A working bubblewrap is still used."""
    global _may_run_unconfined
    before, _may_run_unconfined = _may_run_unconfined, is_allowed
    try:
        yield
    finally:
        _may_run_unconfined = before


def preflight(*, metadata: Mapping[str, Any]) -> None:
    read_limits(metadata)


def run_tests(programs: Sequence[str], tests: str, metadata: Mapping[str, Any]) -> list[Ending]:
    """How each program ends when `tests` follow it. Equal programs are run once."""
    limits = read_limits(metadata)
    # As in the benchmarks' own scorers, a block under `if __name__ == "__main__"` is not run.
    endings = {
        program: run_python(f"{program}\n{tests}", limits, module_name="builtins").ending
        for program in dict.fromkeys(programs)
    }
    return [endings[program] for program in programs]


def run_contest(
    program: str,
    function: str | None,
    tests: Sequence[Mapping[str, str]],
    rules: ContestRules,
    each: ProgramLimits,
) -> tuple[list[bool], Ending]:
    """The verdicts of the tests that finished, and how the process ended.

    A test has an `input` and an `output`. For a function, these are a line of JSON for each
    argument, and the result's JSON. Each test has the time of `each` to itself.
    """
    limits = replace(
        each,
        cpu_seconds=each.cpu_seconds * (len(tests) + 1),
        output_mb=each.output_mb + 2 * max(len(test["output"]) for test in tests) / MEGABYTE,
    )
    job = {"program": program, "function": function, "seconds": each.cpu_seconds, **asdict(rules)}
    run = run_python(_script("contest_runner.py"), limits, lines=[job, *tests])
    return [verdict == "1" for verdict in run.stdout[: len(tests)]], run.ending


def pass_at(k: int, endings: Sequence[Ending]) -> float:
    return pass_at_k(len(endings), endings.count(Ending.COMPLETED), k)


def limit_caveat(endings: Iterable[Ending]) -> dict[str, str]:
    """For `process_results`: the caveat of a program that failed by reaching a limit."""
    limited = {Ending.OUT_OF_TIME, Ending.OUT_OF_MEMORY, Ending.TOO_MUCH_OUTPUT}
    return {} if limited.isdisjoint(endings) else {"caveat": "program_limit_reached"}


def as_repeats(filtered: str | Sequence[str]) -> Sequence[str]:
    """A filter hands over one reply or all of a document's repeats."""
    return [filtered] if isinstance(filtered, str) else filtered


class CodeEval:
    """The `evaluate` library's `code_eval` metric, with its programs run in our sandbox."""

    def compute(
        self,
        *,
        predictions: Sequence[Sequence[str]],
        references: Sequence[str],
        k: Sequence[int] = (1, 10, 100),
        num_workers: int = 4,
        timeout: float = 3.0,
    ) -> tuple[dict[str, float], dict[int, list[tuple[int, dict[str, Any]]]]]:
        """pass@k for each k that every problem has the repeats for, and each program's outcome."""
        if any(isinstance(repeats, str) for repeats in predictions):
            raise TypeError("code_eval takes a list of programs for each problem, not one text.")
        problems = [
            [f"{program}\n{tests}" for program in repeats]
            for repeats, tests in zip(predictions, references, strict=True)
        ]

        def run(source: str) -> Ending:
            return run_python(source, ProgramLimits(timeout), module_name="builtins").ending

        distinct = list({source for sources in problems for source in sources})
        with ThreadPoolExecutor(num_workers) as threads:
            ending_of = dict(zip(distinct, threads.map(run, distinct), strict=True))
        endings = [[ending_of[source] for source in sources] for sources in problems]
        sizes = [size for size in k if size <= min(map(len, endings))]
        scores = {f"pass@{size}": fmean(pass_at(size, each) for each in endings) for size in sizes}
        return scores, {
            problem: [(i, _outcome(problem, i, ending)) for i, ending in enumerate(each)]
            for problem, each in enumerate(endings)
        }


@contextmanager
def sandboxed_code_eval() -> Iterator[None]:
    """Within this block, `evaluate.load` gives `CodeEval` in place of the library's metric."""
    import evaluate

    load = evaluate.load

    def load_ours(path: str, *args: Any, **options: Any) -> Any:
        return CodeEval() if path in CODE_EVAL_NAMES else load(path, *args, **options)

    with patch.object(evaluate, "load", load_ours):
        yield


def read_limits(metadata: Mapping[str, Any]) -> ProgramLimits:
    given = {name: metadata[name] for name in _LEAST if name in metadata}
    for name, value in given.items():
        if type(value) not in (int, float) or not _LEAST[name] <= value <= 1_000_000:
            raise UsageError(
                f"{name} must be a number from {_LEAST[name]} to 1000000, not {value!r}."
            )
    return ProgramLimits(**{name.removeprefix("code_"): value for name, value in given.items()})


def _outcome(problem: int, repeat: int, ending: Ending) -> dict[str, Any]:
    words = {Ending.COMPLETED: "passed", Ending.OUT_OF_TIME: "timed out"}
    result = words.get(ending, f"failed: {ending.value}")
    passed = ending is Ending.COMPLETED
    return {"task_id": problem, "completion_id": repeat, "passed": passed, "result": result}


def _bwrap() -> str | None:
    if os.name != "posix":
        raise UsageError("Running a model's code needs Linux or macOS. On Windows, use WSL.")
    bwrap, why_not = _find_bwrap(os.environ.get("PATH"))
    if bwrap is None and not _may_run_unconfined:
        raise UsageError(
            f"The model's code can't be confined, because {why_not}. On Linux, install bubblewrap "
            "and allow it user namespaces. In a container or virtual machine that holds nothing "
            "of value, add --no_sandbox."
        )
    return bwrap


@cache
def _find_bwrap(search_path: str | None) -> tuple[str | None, str]:
    """Its path, or why there is none. Decided once, so losing it in mid-run is an error."""
    if (bwrap := shutil.which("bwrap", path=search_path)) is None:
        return None, "bubblewrap is not installed"
    try:
        _probe(bwrap)  # containers and hardened kernels often deny it the namespaces it needs
    except SandboxError as error:
        return None, f"bubblewrap doesn't work here ({error})"
    return bwrap, ""


def _probe(bwrap: str | None) -> ProgramRun:
    execution = _execute("print(6 * 7)", ProgramLimits(), "__main__", bwrap)
    if (execution.ending, execution.stdout) != (Ending.COMPLETED, "42\n"):
        raise SandboxError(f"The code sandbox can't run a one-line program: {execution}")
    return execution


def _execute(
    source: str,
    limits: ProgramLimits,
    module_name: str,
    bwrap: str | None,
    lines: Iterable[Any] = (),
) -> ProgramRun:
    from lm_eval.sandbox.child import WALL_PER_CPU_SECOND  # it can't be imported on Windows

    # Tests need numpy, which `pip install --user` or PYTHONPATH puts outside the environment.
    numpy_in = Path(np.__file__).parents[1]
    job = {"source": source, "module_name": module_name, "path": str(numpy_in), **asdict(limits)}
    python = [sys.executable, "-s", "-B", "-c", _script("child.py")]
    try:
        with ExitStack() as stack:
            scratch = stack.enter_context(TemporaryDirectory(prefix="lm_eval_code_"))
            inside = SCRATCH if bwrap else scratch
            # Files, not pipes: the limit on file size then bounds the output, and none fills up.
            stdin, stdout, stderr, report = (stack.enter_context(TemporaryFile()) for _ in range(4))
            for line in chain([{**job, "report_fd": report.fileno()}], lines):
                stdin.write(f"{json.dumps(line)}\n".encode())
            stdin.seek(0)
            process = subprocess.Popen(
                [*program_prefix(bwrap, scratch, numpy_in), *python] if bwrap else python,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[report.fileno()],
                cwd=scratch,
                env={**_ENVIRONMENT, **loader_variables(), "HOME": inside, "TMPDIR": inside},
                start_new_session=True,
            )
            status = _wait(process, limits.cpu_seconds * WALL_PER_CPU_SECOND + _START_UP_SECONDS)
            return _interpret(status, _read(report), _read(stdout), _read(stderr))
    except OSError as error:
        raise SandboxError(f"The code sandbox failed: {error}") from error


def _script(name: str) -> str:
    """As text, since the package is out of sight inside bubblewrap."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> int | None:
    """The exit status, or None if we had to end a program that had turned off its own timers."""
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _read(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _interpret(status: int | None, report: str, stdout: str, stderr: str) -> ProgramRun:
    unenforced, started, reported = report.partition("\n")
    if not started:
        cause = reason_in(stderr or ("no answer" if status is None else f"status {status}"))
        raise SandboxError(f"The code sandbox did not start: {cause}")
    return ProgramRun(_ending(reported.strip(), status), stdout, stderr, tuple(unenforced.split()))


def _ending(reported: str, status: int | None) -> Ending:
    if status is None:
        return Ending.OUT_OF_TIME
    if status == 0:
        return next((ending for ending in Ending if ending.value == reported), Ending.EXITED)
    # bubblewrap passes a signal on as a shell does.
    number = -status if status < 0 else status - 128
    if number == signal.SIGKILL:
        raise SandboxError(
            "A program was killed from outside its sandbox, so its result is unknown. The machine "
            "may be out of memory: free some, or lower the limit on each program's."
        )
    if number in (signal.SIGPROF, signal.SIGALRM):
        return Ending.OUT_OF_TIME
    return Ending.TOO_MUCH_OUTPUT if number == signal.SIGXFSZ else Ending.EXITED
