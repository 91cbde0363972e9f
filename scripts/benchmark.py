#!/usr/bin/env python3
"""Time us and upstream 0.4.13 in turn on the same work, and check that the scores agree.

Run it in an environment with the `hf` extra, on a machine that is doing nothing else:

    scripts/benchmark.py                        every workload, on the CPU
    scripts/benchmark.py bbh gsm8k --dtype bfloat16
    scripts/benchmark.py --device cuda --model Qwen/Qwen2.5-7B --dtype bfloat16 --batch_sizes auto
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lm_eval.results.table import Table, as_markdown

ROOT = Path(__file__).resolve().parent.parent
# Each workload's arguments, and the batch size that upstream runs at unless others are given.
WORKLOADS = {
    "bbh": ("leaderboard_bbh_date_understanding,leaderboard_bbh_navigate --limit 50", "8"),
    "mmlu": ("mmlu_anatomy,mmlu_astronomy --num_fewshot 5 --limit 100", "1"),
    "hellaswag": ("hellaswag --limit 200", "8"),
    "lambada": ("lambada_openai --limit 300", "8"),
    "math": ("leaderboard_math_algebra_hard --limit 32 --gen_kwargs max_gen_toks=128", "8"),
    "gsm8k": ("gsm8k --limit 32 --gen_kwargs max_gen_toks=128", "8"),
}


@dataclass
class Measurement:
    seconds: float
    peak_mb: float
    scores: dict[str, Any]
    replies: dict[str, Any]
    execution: dict[str, Any]
    batch_size: str | None = None


def measure(program: list[str], arguments: list[str]) -> Measurement:
    """One whole process, from its start to its exit."""
    mirror = os.environ.get("LM_EVAL_DATA_DIR")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        environment = {**os.environ, "LM_EVAL_HOME": f"{folder}/home"}
        if mirror:  # upstream finds a mirror only as its working folder
            mirror = str(Path(mirror).resolve())
            environment |= {"LM_EVAL_DATA_DIR": mirror, "NLTK_DATA": f"{mirror}/_nltk"}
        command = [*program, "run", *arguments, "--log_samples", "--output_path", f"{folder}/out"]
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=mirror or folder, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()[-2000:]}")
        results = json.loads(next(Path(folder).rglob("results_*.json")).read_bytes())
        peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        replies = dict(read_replies(Path(folder)))
    return Measurement(seconds, peak_mb, results["results"], replies, results.get("execution", {}))


def read_replies(folder: Path) -> Iterator[tuple[str, Any]]:
    for path in folder.rglob("samples_*.jsonl"):
        for sample in map(json.loads, path.read_bytes().splitlines()):
            for i, [reply] in enumerate(sample["resps"]):
                key = f"{sample['prompt_hash']}/{sample['doc_id']}/{i}"
                yield key, reply if isinstance(reply, str) else float(reply[0])


def measure_upstream(
    options: argparse.Namespace, arguments: list[str], batch_sizes: list[str]
) -> Measurement:
    """The fastest of these batch sizes."""
    recorded = json.loads(options.record.read_bytes()) if options.record.is_file() else {}
    runs = []
    for batch_size in batch_sizes:
        sized = [*arguments, "--batch_size", batch_size]
        if (key := " ".join(sized)) not in recorded:
            recorded[key] = asdict(measure([str(options.upstream / "bin" / "lm-eval")], sized))
            options.record.write_text(json.dumps(recorded))
        runs.append(Measurement(**{**recorded[key], "batch_size": batch_size}))
    return min(runs, key=lambda run: run.seconds)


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


def matrix_product_limit(device: str, dtype_name: str) -> float:
    """Operations a second in a large product, by the fastest kernel that we could use."""
    import torch

    from lm_eval.inference.cpu.linear import fastest_kernel

    dtype, size = getattr(torch, dtype_name), 2048 if device == "cpu" else 8192
    layer: Any = torch.nn.Linear(size, size, bias=False, device=device, dtype=dtype)
    if device == "cpu" and (kernel := fastest_kernel(dtype)):
        layer = kernel(layer)
    inputs, best = torch.randn(size, size, device=device, dtype=dtype), math.inf
    with torch.no_grad():
        for _ in range(8):
            start = time.perf_counter()
            layer(inputs)[0, 0].item()  # waits for the device
            best = min(best, time.perf_counter() - start)
    return 2 * size**3 / best


def count_weights(model_name: str) -> tuple[int, int]:
    """The weights that multiply each position, and those that multiply each row of logits."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model_name))
    head = model.get_output_embeddings().weight.numel()
    return model.base_model.num_parameters(exclude_embeddings=True), head


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--limit", help="documents a task, in place of each workload's own")
    parser.add_argument(
        "--batch_sizes", help="upstream runs at each of these (1,8,32); best counts"
    )
    parser.add_argument("--upstream", type=Path, help="its environment; default: install one")
    parser.add_argument(
        "--record",
        type=Path,
        default=Path(os.devnull),
        help="keep upstream's measurements in this file, and reuse those that it holds",
    )
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"unknown workload {unknown.pop()!r}")
    if options.upstream is None:
        install = "set -e; source scripts/environment.sh; make_upstream_environment"
        subprocess.run(["bash", "-c", install], cwd=ROOT, check=True)
    options.upstream = (options.upstream or ROOT / ".venv-upstream").resolve()
    return options


def main() -> int:
    options = parse_options()
    model = ["--model", "hf", "--device", options.device]
    model += ["--model_args", f"pretrained={options.model},dtype={options.dtype}"]
    runs = {}
    for name in options.workloads or WORKLOADS:
        tasks, batch_size = WORKLOADS[name]
        arguments = [*model, "--tasks", *tasks.split()]
        arguments += ["--limit", options.limit] if options.limit else []
        theirs = measure_upstream(
            options, arguments, (options.batch_sizes or batch_size).split(",")
        )
        runs[name] = measure([sys.executable, "-m", "lm_eval"], arguments), theirs
        print(f"{name}: {theirs.seconds:.1f} s ÷ {runs[name][0].seconds:.1f} s", file=sys.stderr)

    # Last, because a child's peak memory starts from its parent's.
    limit, (body, head) = (
        matrix_product_limit(options.device, options.dtype),
        count_weights(options.model),
    )
    rows, agreed = [], []
    for name, (ours, theirs) in runs.items():
        work = ours.execution
        operations = 2 * (body * work["positions_computed"] + head * work["logit_rows"])
        agreed.append(scores_agree(ours, theirs, exact=options.dtype == "float32"))
        rows.append(
            [
                name,
                f"{theirs.seconds:.1f} (batch {theirs.batch_size})",
                f"{ours.seconds:.1f}",
                f"{theirs.seconds / ours.seconds:.1f}",
                f"{theirs.peak_mb:,.0f} / {ours.peak_mb:,.0f}",
                f"{work['positions_computed']:,}",
                f"{operations / work['model_seconds'] / limit:.0%}",
                f"{'agree' if agreed[-1] else 'DIFFER'}; {compare_replies(ours, theirs)}",
            ]
        )
    header = ["Workload", "Upstream, s", "Ours, s", "Ratio", "Host MB, upstream / ours"]
    header += ["Positions", "Share of limit", "Scores; replies"]
    print(f"{options.model}, {options.dtype}, {options.device}; limit {limit / 1e9:,.0f} GFLOP/s\n")
    print(as_markdown(Table(header, rows, header[1:-1])))
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
