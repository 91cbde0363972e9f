"""`lm-eval compare`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lm_eval.cli.main import Parser, print_table, print_text, save_text
from lm_eval.cli.study_flags import add_study_flags, study_options
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.format import some_of

if TYPE_CHECKING:
    from lm_eval.analysis.runs import Run
    from lm_eval.analysis.study import Options

log = logging.getLogger(__name__)

_STATUS = {
    "passed": ExitStatus.COMPLETE,
    "failed": ExitStatus.GATE_FAILED,
    "inconclusive": ExitStatus.GATE_INCONCLUSIVE,
}


def _parser() -> Parser:
    parser = Parser(
        "compare",
        "RUN... [options]",
        "Test the gaps between runs on the documents that they share, rank them, and choose one.\n"
        "The runs may be ours or upstream's.",
        "quantised --baseline full --tolerance 0.02",
    )
    parser.add_runs()
    parser.add_argument(
        "--output",
        "-o",
        action="append",
        metavar="FILE",
        help="Also write a .json, .csv or .md file; may be repeated.",
    )
    add_study_flags(parser)
    gate = parser.add_argument_group("a gate for CI")
    gate.add_argument("--baseline", metavar="RUN", help="Compare each run with this one only.")
    gate.add_argument(
        "--tolerance",
        action="append",
        metavar="[TASK[:METRIC]=]X",
        help="How much worse than the baseline a score may be: 0.01, or 2%% of it; may be "
        "repeated. Exits 4 on a regression, and 5 if it can't be told.",
    )
    return parser


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse(arguments)
    if flags["tolerance"] and not flags["baseline"]:
        raise UsageError("--tolerance needs --baseline RUN.")

    from lm_eval.analysis.export import FORMATS
    from lm_eval.analysis.gate import Tolerance, check_gate
    from lm_eval.analysis.outline import outline
    from lm_eval.analysis.study import study_runs

    tolerances = [Tolerance.parse(text) for text in flags["tolerance"] or ()]
    options, outputs = study_options(flags), [Path(p).expanduser() for p in flags["output"] or ()]
    runs, baseline = _load(flags["runs"], flags["baseline"])
    for path in outputs:
        if path.suffix.lower() not in FORMATS:
            raise UsageError(f"--output {path}: the name must end in {', '.join(FORMATS)}.")
        if any(path.resolve() == run.path for run in runs):
            raise UsageError(f"--output {path} is one of the runs. Choose another name.")
    if len(runs) < 2 and all(limit is None for limit in options.limits):
        raise UsageError(
            f"There is only one run, {runs[0].label}. Name another to compare it with."
        )

    study = study_runs(runs, options, baseline)
    if baseline and tolerances:
        _check_baseline(baseline, options)
    gate = check_gate(study, baseline, tolerances) if baseline and tolerances else None
    if len(runs) > 1 and not study.comparisons and not gate:
        raise UsageError(" ".join(["The runs have nothing in common to compare.", *study.warnings]))
    # Before printing, which `| head` would cut short.
    for path in outputs:
        save_text(path, FORMATS[path.suffix.lower()](study, gate))
    for warning in study.warnings:
        log.warning("%s", warning)
    for title, table, lines in outline(study, gate):
        if title:
            print_text(f"{title}:\n")
        if table:
            print_table(table)
        if lines:
            print_text("".join(line.replace("\n", " ") + "\n" for line in lines))
    return _STATUS[gate.verdict] if gate else ExitStatus.COMPLETE


def _load(names: Sequence[str], baseline: str | None) -> tuple[list["Run"], "Run | None"]:
    from lm_eval.analysis.runs import load_runs

    runs = load_runs([baseline, *names] if baseline else names)
    if len(found := [run.label for run in runs if run.argument == baseline]) > 1:
        raise UsageError(f"--baseline {baseline} holds several runs: {some_of(found)}. Name one.")
    if len(runs) == 1 and baseline and baseline not in names:
        # A gate that passed here would hide that CI's new run is missing.
        raise UsageError(f"The baseline is the only run: every RUN means {runs[0].path}.")
    if len(runs) == 1 and (baseline or len(names) > 1):
        log.warning("Every RUN means %s, which is compared with itself.", runs[0].path)
        runs.append(replace(runs[0], label=f"{runs[0].label} (2)"))
    return runs, runs[0] if baseline else None


def _check_baseline(baseline: "Run", options: "Options") -> None:
    """A task or metric that was asked for must not drop out of a gate."""
    from lm_eval.analysis.scope import choose_scope

    try:
        choose_scope([baseline], options.tasks, options.metrics)
    except UsageError as error:
        raise UsageError(f"The baseline, {baseline.label}, can't gate this. {error}") from error
