#!/usr/bin/env python3
"""Time everything around the model: start-up, and the cost of a document with `dummy`.

    scripts/benchmark_overhead.py                    30,000 to 1,000,000 documents of four choices
    scripts/benchmark_overhead.py --kind generation --documents 10000 100000

Each figure is for the whole `lm-eval run` process, from its start to its exit.

With --against, time whole benchmarks on a model so narrow that only the host's work is left, for
this checkout and another in turn. Both run in this environment.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmark_models import write_checkpoint
from benchmark_runs import (
    OURS,
    Measurement,
    Usage,
    compare_replies,
    in_new_process,
    measure,
    time_process,
)

WORKLOADS = {
    "start-up": "hellaswag --limit 1",
    "bbh": "leaderboard_bbh",
    "mmlu": "mmlu --num_fewshot 5",
}
TASK = """\
task: overhead
dataset_path: json
dataset_kwargs: {{data_files: {{test: {rows}}}}}
test_split: test
doc_to_text: "Question: {{{{question}}}}\\nAnswer:"
doc_to_target: answer
"""
KINDS = {"generation": "", "choices": "output_type: multiple_choice\ndoc_to_choice: choices\n"}


def first_run(*arguments: str) -> Usage:
    """Nothing of ours is cached."""
    with tempfile.TemporaryDirectory() as home:
        environment = OURS.environment() | {"LM_EVAL_HOME": home, "HF_DATASETS_CACHE": home}
        return time_process([sys.executable, "-m", "lm_eval", *arguments], environment, Path(home))


def write_task(folder: Path, documents: int, keys: str) -> Path:
    rows = folder / f"{documents}.jsonl"
    with rows.open("w") as file:
        for i in range(documents):
            question = f"Which of these numbers comes straight after {i} when counting upwards?"
            choices = [f"It is {i + step}." for step in range(4)]
            print(json.dumps({"question": question, "choices": choices, "answer": 1}), file=file)
    task = rows.with_suffix(".yaml")
    task.write_text(TASK.format(rows=rows.name) + keys)
    return task


def time_commands() -> None:
    for arguments in ("--help", "run --help", "ls tasks"):
        seconds = min(first_run(*arguments.split()).seconds for _ in range(3))
        print(f"lm-eval {arguments}: {seconds:.2f} s")


def time_documents(kind: str, sizes: list[int]) -> None:
    print(f"\n| Documents ({kind}) | Seconds | ms each | CPU ms each | Peak MB | ÷ the first's |")
    print("|--:|--:|--:|--:|--:|--:|", flush=True)
    peaks = []
    for documents in sizes:
        with tempfile.TemporaryDirectory() as folder:
            task = write_task(Path(folder), documents, KINDS[kind])
            seconds, cpu, peak_mb = first_run("run", "--model", "dummy", "--tasks", str(task))
        peaks.append(peak_mb)
        print(
            f"| {documents:,} | {seconds:.1f} | {1000 * seconds / documents:.3f} "
            f"| {1000 * cpu / documents:.3f} | {peak_mb:,.0f} | {peak_mb / peaks[0]:.2f} |",
            flush=True,
        )


def outside_the_model(run: Measurement) -> float:
    return float(run.seconds - run.execution["model_seconds"])


def compare_checkouts(options: argparse.Namespace) -> None:
    programs = OURS, OURS._replace(checkout=options.against.resolve())
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "narrow")
        in_new_process(write_checkpoint, model, "narrow", options.tokenizer, "cpu", "float32")
        print(
            "| Workload | Outside the model, s: this / other | Ratio | CPU, s | Peak MB | Replies |"
        )
        print("|---|--:|--:|--:|--:|---|", flush=True)
        for name in options.workloads or WORKLOADS:
            arguments = ["--model", "hf", "--model_args", f"pretrained={model}", "--device", "cpu"]
            arguments += ["--tasks", *WORKLOADS[name].split()]
            for program in programs:  # converts the data, and compiles what is compiled once
                measure(program, [*arguments, "--limit", "1"])
            turns = [
                [measure(each, arguments) for each in programs] for _ in range(options.repeats)
            ]
            this, other = (min(runs, key=outside_the_model) for runs in zip(*turns, strict=True))
            ours, theirs = outside_the_model(this), outside_the_model(other)
            print(
                f"| {name} | {ours:.1f} / {theirs:.1f} | {ours / theirs:.2f} "
                f"| {this.cpu_seconds:.0f} / {other.cpu_seconds:.0f} "
                f"| {this.peak_mb:,.0f} / {other.peak_mb:,.0f} | {compare_replies(this, other)} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--documents", type=int, nargs="+", default=[30_000, 300_000, 1_000_000])
    parser.add_argument("--kind", choices=KINDS, default="choices", help="of the task for `dummy`")
    parser.add_argument("workloads", nargs="*", help=f"with --against: of {', '.join(WORKLOADS)}")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="the one to compare with")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--repeats", type=int, default=1, help="the quickest of these runs counts")
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"unknown workload {unknown.pop()!r}")
    if options.against and not (options.against / "lm_eval").is_dir():
        parser.error(f"{options.against} is not a checkout")
    if options.against:
        compare_checkouts(options)
    else:
        time_commands()
        time_documents(options.kind, options.documents)


if __name__ == "__main__":
    main()
