"""Times one `lm-eval run`, ours or upstream's, and compares what two runs gave."""

import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_NO_USAGE_STATS": "1"}


class RunFailedError(Exception):
    pass


class Program(NamedTuple):
    python: Path
    checkout: Path | None = None  # otherwise, the `lm_eval` that this Python has installed

    def environment(self) -> dict[str, str]:
        environment = {**os.environ, **_NO_TELEMETRY}
        # Without bytecode, compiling the libraries would be half of every start.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        inherited = environment.get("PYTHONPATH", "").split(os.pathsep)
        paths = [path for path in inherited if path and not Path(path, "lm_eval").is_dir()]
        paths = [str(self.checkout), *paths] if self.checkout else paths
        environment["PYTHONPATH"] = os.pathsep.join(paths)
        if mirror := environment.get("LM_EVAL_DATA_DIR"):
            mirror = str(Path(mirror).resolve())
            environment |= {"LM_EVAL_DATA_DIR": mirror, "NLTK_DATA": f"{mirror}/_nltk"}
        return environment


OURS = Program(Path(sys.executable), ROOT)


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


@dataclass
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    scores: dict[str, Any]
    execution: dict[str, Any]
    replies: dict[str, Any]
    reply_lengths: list[int]  # in tokens; upstream records none


def time_process(
    command: list[str], environment: Mapping[str, str], folder: Path, timeout: float = math.inf
) -> Usage:
    """One whole process, from its start to its exit."""
    if timeout <= 0:
        raise RunFailedError("no time was left")
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        timer = threading.Timer(min(timeout, threading.TIMEOUT_MAX), process.kill)
        timer.daemon = True
        timer.start()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        timer.cancel()
        if process.returncode and seconds >= timeout:
            raise RunFailedError("no time was left")
        if process.returncode:
            log.seek(0)
            print(f"{' '.join(command)} failed:\n{log.read()[-2000:]}", file=sys.stderr)
            raise RunFailedError("it failed")
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Usage(seconds, usage.ru_utime + usage.ru_stime, peak_mb)


@cache
def _home(program: Program) -> tempfile.TemporaryDirectory[str]:
    """Its runs share what a user's would: the index of tasks, and compiled kernels."""
    return tempfile.TemporaryDirectory()


def run(program: Program, arguments: list[str], folder: Path, timeout: float = math.inf) -> Usage:
    environment = program.environment() | {"LM_EVAL_HOME": _home(program).name}
    command = [str(program.python), "-m", "lm_eval", "run", *arguments]
    command += ["--log_samples", "--output_path", str(folder / "out")]
    # Upstream finds a mirror only as its working folder.
    return time_process(
        command, environment, Path(environment.get("LM_EVAL_DATA_DIR") or folder), timeout
    )


def measure(program: Program, arguments: list[str], timeout: float = math.inf) -> Measurement:
    with tempfile.TemporaryDirectory() as name:
        usage = run(program, arguments, folder := Path(name), timeout)
        results = json.loads(next(folder.rglob("results_*.json")).read_bytes())
        replies, lengths = {}, []
        for sample in read_samples(folder):
            for i, [reply] in enumerate(sample["resps"]):
                key = f"{sample['prompt_hash']}/{sample['doc_id']}/{i}"
                if key not in replies and "replies" in sample:  # each filter repeats the sample
                    lengths.append(sample["replies"][i][0].get("tokens_out", 0))
                replies[key] = reply if isinstance(reply, str) else float(reply[0])
    return Measurement(*usage, results["results"], results.get("execution", {}), replies, lengths)


def read_samples(folder: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(folder.rglob("samples_*.jsonl")):
        with path.open("rb") as lines:
            yield from map(json.loads, lines)


def scores_agree(ours: Measurement, theirs: Measurement, exact: bool) -> bool:
    """In half precision rounding alone flips a few answers, so a standard error is allowed."""
    for task, row in theirs.scores.items():
        for key, expected in row.items():
            if "," in key and "_stderr," not in key:
                stderr = row[key.replace(",", "_stderr,")]
                slack = 1e-9 if exact or stderr == "N/A" else stderr + 1 / row["sample_len"]
                if not math.isclose(ours.scores[task][key], expected, rel_tol=1e-4, abs_tol=slack):
                    return False
    return ours.replies.keys() == theirs.replies.keys()


def compare_replies(ours: Measurement, theirs: Measurement) -> str:
    pairs = [(ours.replies.get(key), reply) for key, reply in theirs.replies.items()]
    if isinstance(pairs[0][1], str):
        return f"{sum(a == b for a, b in pairs)}/{len(pairs)} texts equal"
    return f"within {max(math.inf if a is None else abs(a - b) for a, b in pairs):.0e}"


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    """So that we hold no device memory, and no host memory that a child's peak would start from."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
