"""What each rule for stopping early saves on a real task, and how far it is from the full run.

    python scripts/benchmark_stopping.py              # two real models, on all of a task
    python scripts/benchmark_stopping.py --simulate   # the rule alone, on arrays

All runs share one process, so the times include each load of a model but no imports.
"""

import argparse
import io
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lm_eval.cli import main as lm_eval
from lm_eval.results.read import find_run
from lm_eval.results.table import Table, as_markdown
from lm_eval.stopping.sequence import ConfidenceSequence, Interval, Population

_SIZE, _STUDIES = 10_000, 1000


class Outcome(NamedTuple):
    documents: int
    score: float
    note: str


def measure(options: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    task, cell = options.task, f"{options.metric},none"
    models = {"first": options.first, "second": options.second}
    arguments = {n: {"pretrained": model, "dtype": "float32"} for n, model in models.items()}

    def timed(*flags: Any) -> float:
        limit = ("--limit", options.limit) if options.limit else ()
        words = ["run", "--tasks", task, "--verbosity", "ERROR", *limit, *flags]
        began = time.perf_counter()
        with redirect_stdout(io.StringIO()):
            if lm_eval(list(map(str, words))) not in (0, 4):
                raise SystemExit(f"This run failed: {words}")
        return time.perf_counter() - began

    def run(model: str, name: str, *flags: Any) -> float:
        return timed("--model_args", json.dumps(arguments[model]), "--name", name, *flags)

    def row(label: str, seconds: float, name: str, model: str) -> list[str]:
        found, full = _outcome(name, task, cell), _outcome(model, task, cell)
        figures = f"{found.score:.4f}", f"{abs(found.score - full.score):.4f}"
        return [label, f"{found.documents:,}", f"{seconds:.1f}", *figures, found.note]

    for model in models:  # so that no row pays for a download, an import or a compiler
        run(model, "warm", "--limit", 2)
    # A race scores its winner in full, which would only repeat the first row.
    cache = "--use_cache", folder / "first.sqlite"
    yield row(f"The first, {options.first}", run("first", "first", *cache), "first", "first")
    yield row(f"The second, {options.second}", run("second", "second"), "second", "second")
    margin, paired = ("--margin", options.margin), ("--baseline", "first")
    rules = {
        f"--margin {options.margin}": margin,
        f"--margin {options.margin} with the first as baseline": (*margin, *paired),
        f"--tolerance {options.tolerance}": (*paired, "--tolerance", options.tolerance),
    }
    for number, (label, flags) in enumerate(rules.items()):
        seconds = run("second", f"rule{number}", *flags, "--stop_on", options.metric)
        yield row(f"The second: {label}", seconds, f"rule{number}", "second")
    listed = [{"name": f"race-{name}", "model_args": own} for name, own in arguments.items()]
    (folder / "race.yaml").write_text(json.dumps({"models": listed}))
    seconds = timed("--config", folder / "race.yaml", "--race", "--stop_on", options.metric, *cache)
    yield row("The second: --race against the first", seconds, "race-second", "second")


def _outcome(name: str, task: str, cell: str) -> Outcome:
    saved = find_run(name)
    stopping: Any = saved.summary.get("stopping", {})
    notes = ["{low:.4f} to {high:.4f}".format(**e) for e in [saved.estimates(task).get(cell)] if e]
    notes += [stopping["gate"]["verdict"]] if "gate" in stopping else []
    notes += ["dropped"] if "dropped_for" in stopping else []
    row = saved.summary["results"][task]
    return Outcome(row["sample_len"], row[cell], ", ".join(notes))


def simulate() -> Iterator[list[str]]:
    def study(
        label: str, right: int, lost: int | None, margin: float | None, baseline: int = 0
    ) -> list[str]:
        """The run gets `right` documents right, and `lost` of the baseline's wrong."""
        before = (np.arange(_SIZE) < baseline).astype(float)
        values = np.roll(np.arange(_SIZE) < right, lost or 0).astype(float)
        floor = before.mean() - 0.02
        is_settled: Callable[[Interval], bool] = (
            (lambda i: i.margin <= margin) if margin else (lambda i: not i.low < floor <= i.high)
        )
        counts, covered = [], 0
        for seed in range(_STUDIES):
            order = np.random.default_rng(seed).permutation(_SIZE)
            stratum = Population(_SIZE, baseline=None if lost is None else before[order])
            sequence = ConfidenceSequence([stratum], margin)
            while not (sequence.looks and is_settled(found := sequence.interval())):
                sequence.add([values[order[sequence.drawn[0] :][: sequence.next_batch()[0]]]])
            counts.append(sequence.drawn[0])
            covered += found.low - 1e-9 <= values.mean() <= found.high + 1e-9
        correlation = "" if lost is None else f"{np.corrcoef(before, values)[0, 1]:.2f}"
        quantiles = (f"{n:,}" for n in np.quantile(counts, [0.5, 0.95, 1], method="higher"))
        return [label, correlation, *quantiles, f"{covered / _STUDIES:.1%}"]

    yield study("A margin of 0.03, at an accuracy of 0.5", 5000, None, 0.03)
    yield study("A margin of 0.03, at 0.8", 8000, None, 0.03)
    yield study("A margin of 0.03, at 0.65, with a baseline", 6500, 250, 0.03, 6500)
    yield study("A tolerance of 0.02, and a fall from 0.65 to 0.5", 5000, 2000, None, 6500)
    yield study("The same fall, in an unrelated model", 5000, 3250, None, 6500)
    yield study("A tolerance of 0.02, and no fall", 6500, 250, None, 6500)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--task", default="arc_easy")
    parser.add_argument("--metric", default="acc")
    parser.add_argument("--first", default="HuggingFaceTB/SmolLM2-135M", help="the better model")
    parser.add_argument("--second", default="distilbert/distilgpt2")
    parser.add_argument("--margin", type=float, default=0.05)
    parser.add_argument("--tolerance", type=float, default=0.02)
    parser.add_argument("--limit", type=int, help="to try the script out")
    parser.add_argument("--simulate", action="store_true")
    options = parser.parse_args()
    if options.simulate:
        header = ["Rule", "Correlation", "Median documents", "In 95% of studies", "Most", "Covered"]
        print(as_markdown(Table(header, list(simulate()), header[1:])))
        return
    header = ["Rule", "Documents", "Seconds", "Score", "Distance from the full run", "Outcome"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LM_EVAL_HOME"] = folder
        print(as_markdown(Table(header, list(measure(options, Path(folder))), header[1:5])))


if __name__ == "__main__":
    main()
