#!/usr/bin/env python3
"""Time us and upstream 0.4.13 in turn on the same work, and check that the scores agree.

Run it in an environment with the `hf` extra, on a machine that is doing nothing else:

    scripts/benchmark.py                         SmolLM2-135M on the CPU
    scripts/benchmark.py bbh gsm8k --dtype bfloat16
    scripts/benchmark.py hybrid                  a small hybrid model, against our own plain path
    scripts/benchmark.py --device cuda --short   random weights of Llama-3.1-8B's shape

Random weights need no network if LM_EVAL_DATA_DIR names a mirror and upstream is installed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from benchmark_limits import Limits, measure_limits, time_decode_step
from benchmark_models import SHAPES, write_checkpoint
from benchmark_runs import (
    OURS,
    ROOT,
    Measurement,
    Program,
    RunFailedError,
    compare_replies,
    in_new_process,
    measure,
    read_samples,
    run,
    scores_agree,
)


class Workload(NamedTuple):
    arguments: str
    batch_sizes: str = ""  # upstream's, of which the fastest counts; with none, it isn't run


_BBH = "leaderboard_bbh_date_understanding,leaderboard_bbh_navigate"
_MMLU = "mmlu_anatomy,mmlu_astronomy"
_MATH = "leaderboard_math_algebra_hard"
_BUDGET = "--gen_kwargs max_gen_toks="
ON_A_CPU = {
    "bbh": Workload(f"{_BBH} --limit 50", "8"),
    "mmlu": Workload(f"{_MMLU} --num_fewshot 5 --limit 100", "1"),
    "hellaswag": Workload("hellaswag --limit 200", "8"),
    "lambada": Workload("lambada_openai --limit 300", "8"),
    "math": Workload(f"{_MATH} --limit 32 {_BUDGET}128", "8"),
    "gsm8k": Workload(f"gsm8k --limit 32 {_BUDGET}128", "8"),
}
ON_A_GPU = {
    "bbh": Workload("leaderboard_bbh", "8,32"),
    "mmlu": Workload("mmlu --num_fewshot 5", "8,32"),
    "hellaswag": Workload("hellaswag", "64,256"),
    "math": Workload(f"leaderboard_math_hard {_BUDGET}512", "64,128"),
    "gsm8k": Workload(f"gsm8k {_BUDGET}256", "64,128"),
}
# Upstream gets about 20 s of an H100's work in each, so start-up weighs on the ratios.
SHORT = {
    "whole_mmlu": Workload("mmlu --num_fewshot 5"),
    "bbh": Workload(f"{_BBH} --limit 150", "16"),
    "gsm8k": Workload(f"gsm8k --limit 256 {_BUDGET}128", "128"),
    "mmlu": Workload(f"{_MMLU},mmlu_moral_scenarios --num_fewshot 5 --limit 600", "16"),
    "math": Workload(f"{_MATH} --limit 256 {_BUDGET}128", "128"),
    "hellaswag": Workload("hellaswag --limit 2000", "128"),
}
HYBRID = ON_A_CPU["math"]
DECODED_SEQUENCES = 256
_SHORT_MINUTES = 7.8
_COLUMNS = ("Workload", "Program", "Seconds", "÷ ours", "Host MB", "Share of limit", "Notes")


class Benchmark:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.sound = True  # none of our runs or tests failed, and all scores agreed
        self._deadline = time.monotonic() + 60 * options.minutes

    @property
    def time_left(self) -> float:
        return self._deadline - time.monotonic()

    def test_cuda(self) -> None:
        command = [sys.executable, "-m", "pytest", "-q", "--full", "tests/inference/test_cuda.py"]
        self.sound &= not subprocess.run(command, cwd=ROOT, env=OURS.environment()).returncode

    @cached_property
    def prompts(self) -> list[str]:
        """The workloads' lines. Asking for them also converts each data set, outside any timing."""
        chosen = self.options.workloads
        timed = [each for name, each in self.options.sizes.items() if name in chosen]
        tasks = {
            task for each in timed or [HYBRID] for task in each.arguments.split()[0].split(",")
        }
        tasks |= {_MATH} if "hybrid" in chosen else set()
        if "mmlu" in tasks:
            tasks = {task for task in tasks if not task.startswith("mmlu_")}
        asked = ["--model", "dummy", "--predict_only", "--tasks", ",".join(sorted(tasks))]
        with tempfile.TemporaryDirectory() as folder:
            run(OURS, [*asked, "--limit", self.options.limit or "500"], Path(folder))
            requests = (r for s in read_samples(Path(folder)) for r in s["arguments"].values())
            return list(dict.fromkeys(line for r in requests for line in r["arg_0"].splitlines()))

    def checkpoint(self, model: str) -> str:
        """A shape's folder is written once, and kept if --folder names its place."""
        options = self.options
        if model not in SHAPES:
            return str(Path(model).resolve()) if Path(model).is_dir() else model
        if not (folder := self.folder / f"{model}-{options.dtype}").is_dir():
            tokenizer = options.tokenizer or self.prompts
            in_new_process(
                write_checkpoint, folder, model, tokenizer, options.device, options.dtype
            )
        return str(folder)

    def model_args(self, model: str, *more: str) -> str:
        given = [f"pretrained={self.checkpoint(model)}", f"dtype={self.options.dtype}", *more]
        return ",".join(filter(None, given))

    @cached_property
    def limits(self) -> Limits:
        options = self.options
        model = self.checkpoint(options.model)
        return in_new_process(measure_limits, model, options.device, options.dtype)

    def decode_step(self) -> None:
        options = self.options
        budgets = (8, 24) if options.device == "cpu" else (64, 192)
        model_args = self.model_args(options.model, options.our_args)
        step, least = in_new_process(
            time_decode_step, model_args, options.device, self.limits, DECODED_SEQUENCES, budgets
        )
        notes = f"{DECODED_SEQUENCES} sequences: {step / least:.1f} times {1000 * least:.2f} ms"
        show("decode step", "ours", f"{step:.4f}", "", "", f"{least / step:.0%}", notes)

    def hybrid(self) -> None:
        ours = self.ours("hybrid", HYBRID)
        show_run("hybrid", "ours", ours, notes=describe(ours))
        plain = self.ours("hybrid", HYBRID, "fast=False")
        in_model = plain.execution["model_seconds"] / ours.execution["model_seconds"]
        notes = f"{in_model:.1f} times as long in the model; {self.compare(ours, plain)}"
        show_run("hybrid", "ours, fast=False", plain, ours, notes=notes)

    def against_upstream(self, name: str) -> None:
        workload = self.options.sizes[name]
        ours = self.ours(self.options.model, workload)
        least = self.limits.run(ours.execution, ours.reply_lengths)
        in_model = f"{least / ours.execution['model_seconds']:.0%} in the model"
        show_run(name, "ours", ours, least=least, notes=f"{in_model}; {describe(ours)}")
        if not workload.batch_sizes:
            return
        runs = {}
        for size in (self.options.batch_sizes or workload.batch_sizes).split(","):
            program = f"upstream, hf, batch {size}"
            if theirs := self.upstream(name, program, self.options.upstream, "hf", size):
                runs[program] = theirs
        if runs:
            program, best = min(runs.items(), key=lambda item: item[1].seconds)
            show_run(name, program, best, ours, least, self.compare(ours, best))
        program, python = "upstream, vLLM", self.options.vllm
        if python and (theirs := self.upstream(name, program, python, "vllm", "auto")):
            show_run(name, program, theirs, ours, least, self.compare(ours, theirs))

    def ours(self, model: str, workload: Workload, *more: str) -> Measurement:
        model_args = self.model_args(model, self.options.our_args, *more)
        arguments = ["--model", "hf", "--model_args", model_args, "--match_upstream"]
        return measure(OURS, [*arguments, *self.shared_arguments(workload)], self.time_left)

    def upstream(
        self, name: str, program: str, python: Path, backend: str, batch_size: str
    ) -> Measurement | None:
        """None if it failed, as it may for want of memory at a large batch size."""
        options = self.options
        # vLLM's log-probabilities of a prompt need memory that it doesn't set aside.
        own = "max_model_len=8192,gpu_memory_utilization=0.7" if backend == "vllm" else ""
        arguments = ["--model", backend, "--model_args", self.model_args(options.model, own)]
        arguments += [*self.shared_arguments(options.sizes[name]), "--batch_size", batch_size]
        recorded = json.loads(options.record.read_bytes()) if options.record.is_file() else {}
        if (key := " ".join(arguments)) not in recorded:
            try:
                recorded[key] = asdict(measure(Program(python), arguments, self.time_left))
            except RunFailedError as error:
                show(name, program, "", "", "", "", f"not timed: {error}")
                return None
            options.record.write_text(json.dumps(recorded))
        return Measurement(**recorded[key])

    def shared_arguments(self, workload: Workload) -> list[str]:
        limit = ["--limit", self.options.limit] if self.options.limit else []
        return ["--device", self.options.device, "--tasks", *workload.arguments.split(), *limit]

    def compare(self, ours: Measurement, theirs: Measurement) -> str:
        agree = scores_agree(ours, theirs, exact=self.options.dtype == "float32")
        self.sound &= agree
        return f"scores {'agree' if agree else 'DIFFER'}; {compare_replies(ours, theirs)}"

    def run(self, name: str) -> None:
        """Whatever goes wrong in one workload, the others are still worth their time."""
        own = {"decode": self.decode_step, "hybrid": self.hybrid}
        try:
            if self.time_left <= 0:
                raise RunFailedError("no time was left")
            own[name]() if name in own else self.against_upstream(name)
        except Exception as error:
            self.sound &= self.time_left <= 0
            show(name, "ours", "", "", "", "", f"not timed: {error!s:.200}")


def show(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def show_run(
    name: str,
    program: str,
    timed: Measurement,
    ours: Measurement | None = None,
    least: float | None = None,
    notes: str = "",
) -> None:
    ratio = f"{timed.seconds / ours.seconds:.1f}" if ours else ""
    share = f"{least / timed.seconds:.1%}" if least else ""
    show(name, program, f"{timed.seconds:.1f}", ratio, f"{timed.peak_mb:,.0f}", share, notes)


def describe(ours: Measurement) -> str:
    work = ours.execution
    return f"{work['positions_computed']:,} positions; path {', '.join(work['paths'])}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("workloads", nargs="*", help=f"of {', '.join(ON_A_CPU | SHORT)}, decode and hybrid")
    add("--device", default="cpu")
    add("--model", help=f"a checkpoint, or random weights of a shape: {', '.join(SHAPES)}")
    add("--tokenizer", help="for random weights; default: one learned from the prompts")
    add("--folder", type=Path, help="keep random weights here, and reuse those that it holds")
    add("--dtype", help="default: float32 on a CPU, bfloat16 on a GPU")
    add("--our_args", default="", help="more --model_args, for our side alone")
    add("--short", action="store_true", help="smaller workloads, for eight minutes on an H100")
    add("--minutes", type=float, help="stop timing after this long")
    add("--skip_tests", action="store_true", help="don't run the CUDA tests first")
    add("--limit", help="documents a task, in place of each workload's own")
    add("--batch_sizes", help="upstream runs at each of these (1,8,32); best counts")
    add("--upstream", type=Path, help="its environment; default: install one")
    add("--vllm", type=Path, help="one with upstream and vLLM; default: upstream's, if it has vLLM")
    add(
        "--record",
        type=Path,
        default=Path(os.devnull),
        help="keep upstream's measurements in this file, and reuse those that it holds",
    )
    options = parser.parse_args()
    on_cpu = options.device == "cpu"
    options.model = options.model or ("HuggingFaceTB/SmolLM2-135M" if on_cpu else "llama-8b")
    options.dtype = options.dtype or ("float32" if on_cpu else "bfloat16")
    options.minutes = options.minutes or (_SHORT_MINUTES if options.short else math.inf)
    options.sizes = SHORT if options.short else ON_A_CPU if on_cpu else ON_A_GPU
    usual = [*options.sizes] if options.sizes is ON_A_CPU else ["decode", *options.sizes]
    options.workloads = options.workloads or usual
    if unknown := set(options.workloads) - {*options.sizes, "decode", "hybrid"}:
        parser.error(f"there is no workload {unknown.pop()!r} for this device and form")
    if any(each.batch_sizes for name, each in options.sizes.items() if name in options.workloads):
        find_upstream(options)
    return options


def find_upstream(options: argparse.Namespace) -> None:
    """Turns both options into a Python, or `--vllm` into None."""
    if options.upstream is None:
        install = "set -e; source scripts/environment.sh; make_upstream_environment"
        subprocess.run(["bash", "-c", install], cwd=ROOT, check=True)
    options.upstream = (options.upstream or ROOT / ".venv-upstream").resolve() / "bin" / "python"
    # This also compiles what it imports, which its first run would otherwise be charged for.
    imports = [options.upstream, "-c", "import lm_eval.evaluator, lm_eval.models.huggingface"]
    environment = Program(options.upstream).environment()
    if not options.upstream.exists() or subprocess.call(imports, cwd=os.sep, env=environment):
        sys.exit(f"{options.upstream} can't import upstream. Name its environment with --upstream.")
    if options.vllm:
        options.vllm = options.vllm.resolve() / "bin" / "python"
    else:
        look = "import importlib.util as u; exit(not u.find_spec('vllm'))"
        missing = subprocess.run([options.upstream, "-c", look]).returncode
        options.vllm = None if missing else options.upstream


def main() -> int:
    options = parse_options()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.path.insert(1, str(ROOT))  # our helper processes time this checkout too
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        benchmark = Benchmark(options, folder)
        if options.device.startswith("cuda") and not options.skip_tests:
            benchmark.test_cuda()
        print(f"{options.model}, {options.dtype}, {options.device}", flush=True)
        print(f"{len(benchmark.prompts):,} lines of prompts are loaded", flush=True)
        if set(options.workloads) != {"hybrid"}:
            limits = benchmark.limits
            speeds = limits.operations_per_second / 1e9, limits.bytes_per_second / 1e9
            print("The limits are {:,.0f} GFLOP/s and {:,.0f} GB/s.".format(*speeds))
        print()
        show(*_COLUMNS)
        print("|---|---|--:|--:|--:|--:|---|", flush=True)
        for name in options.workloads:
            benchmark.run(name)
    return 0 if benchmark.sound else 1


if __name__ == "__main__":
    sys.exit(main())
