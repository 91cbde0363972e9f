"""`lm-eval compare` and `lm-eval report`, which present the same analysis of saved runs."""

import argparse
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lm_eval.cli import GATE_STATUS, Parser, print_table, print_text, save_text
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.notices import Notice, notify

if TYPE_CHECKING:
    from lm_eval.analysis.analyse import Analysis, AnalysisOptions
    from lm_eval.report.text import TextSection
    from lm_eval.results.read import SavedRun


def compare_main(arguments: Sequence[str]) -> int:
    flags = _compare_parser().parse(arguments)
    options, outputs = _options(flags), flags["output"]
    if flags["tolerance"] and not (flags["baseline"] or options.period):
        raise UsageError("--tolerance needs --baseline RUN, or --period.")
    is_gate = flags["tolerance"] or options.limits.are_set or flags["confirm"]
    if not is_gate and any(path.suffix.lower() == ".xml" for path in outputs):
        raise UsageError("JUnit XML holds a gate's checks, so give --tolerance or a limit.")

    from lm_eval.analysis.gate import Tolerance, check_gate
    from lm_eval.report.outputs import FORMATS
    from lm_eval.report.text import in_detail, one_screen, why_nothing_compares

    tolerances = [Tolerance.parse(text) for text in flags["tolerance"] or ()]
    runs, baseline = _load(flags["runs"], flags["baseline"])
    for path in outputs:
        if any(path.resolve() == run.path for run in runs):
            raise UsageError(f"--output {path} is one of the runs. Choose another name.")
    if len(runs) < 2 and not (is_gate or options.period):
        raise UsageError(
            f"There is only one run, {runs[0].label}. Name another to compare it with, or compare "
            "its weeks with --period week."
        )

    analysis = _analyse(runs, options, baseline, flags["confirm"])
    gate = check_gate(analysis, options, tolerances) if is_gate else None
    if len(analysis.runs) > 1 and not analysis.comparisons and not tolerances:
        raise UsageError(why_nothing_compares(analysis))
    # Before printing, which `| head` would cut short.
    for path in outputs:
        save_text(path, FORMATS[path.suffix.lower()](analysis, gate))
    if flags["details"] or options.by:
        _print(in_detail(analysis, gate), analysis.warnings)
    else:
        _print(*one_screen(analysis, gate))
    return GATE_STATUS[gate.verdict] if gate else ExitStatus.COMPLETE


def report_main(arguments: Sequence[str]) -> int:
    flags = _report_parser().parse(arguments)
    path = Path(flags["output"]).expanduser()
    if path.suffix.lower() not in (".html", ".htm", ".md", ".csv"):
        raise UsageError(f"--output must end in .html, .md or .csv, and {path} does not.")

    from lm_eval.analysis import load_runs
    from lm_eval.report import as_page, as_record
    from lm_eval.report.decision import reasons

    options, runs = _options(flags), load_runs(flags["runs"], join_samples=True)
    if path.suffix.lower() == ".csv":
        return _save_steps(path, runs, options)
    analysis = _analyse(runs, options, None, flags["confirm"])
    render = as_record if path.suffix.lower() == ".md" else as_page
    save_text(path, render(analysis, no_text=flags["no_text"]))
    print_text("\n".join(reasons(analysis)))
    return ExitStatus.COMPLETE


def _save_steps(path: Path, runs: Sequence["SavedRun"], options: "AnalysisOptions") -> int:
    """It tests no gaps, so it takes any number of runs."""
    from lm_eval.analysis.analyse import AnalysisOptions
    from lm_eval.analysis.cautions import run_warnings
    from lm_eval.analysis.comparison import choose_scope
    from lm_eval.report.outputs import steps_csv

    if options != AnalysisOptions(options.tasks, options.metrics):
        raise UsageError(
            "The CSV has the scores as they were saved: give only --tasks or --metric."
        )
    scope = choose_scope(runs, options.tasks, options.metrics)
    save_text(path, steps_csv(runs, scope))
    _print([], list(run_warnings(runs, scope.tasks)))
    return ExitStatus.COMPLETE


def _analyse(
    runs: Sequence["SavedRun"],
    options: "AnalysisOptions",
    baseline: "SavedRun | None",
    config: str | None,
) -> "Analysis":
    """With a config file, the chosen model is run on the held-out rows, unless it has been."""
    from lm_eval.analysis.analyse import analyse
    from lm_eval.analysis.selection import is_held_out

    analysis = analyse(runs, options, baseline)
    if config is None or (chosen := analysis.chosen_run) is None:
        return analysis
    if (found := analysis.selection.confirmation) and found.is_complete:
        return analysis

    from lm_eval.cli.confirm import held_out_run

    held = held_out_run(chosen, config)
    others = [run for run in runs if not (is_held_out(run) and run.label == held.label)]
    return analyse([*others, held], options)


def _compare_parser() -> Parser:
    parser = Parser(
        "compare",
        "RUN... [options]",
        "Test the gaps between runs on the documents that they share, rank them, and choose one.\n"
        "The runs may be ours or upstream's.",
        "quantised --baseline full --tolerance 0.02",
    )
    parser.add_runs()
    parser.add_argument(
        "--details",
        action="store_true",
        help="Show the gaps on every metric, and the settings, after the decision.",
    )
    parser.add_outputs(".xml")
    _add_shared_flags(parser)
    gate = parser.add_argument_group("a gate for CI")
    gate.add_argument("--baseline", metavar="RUN", help="Compare each run with this one only.")
    gate.add_argument(
        "--tolerance",
        action="append",
        metavar="[TASK[:METRIC]=]X",
        help="How much worse than the baseline a score may be: 0.01, or 2%% of it; may be "
        "repeated. Exits 4 on a regression, and 5 if the result is inconclusive.",
    )
    return parser


def _report_parser() -> Parser:
    parser = Parser(
        "report",
        "RUN... [--output FILE] [options]",
        "Write runs up as one HTML page that opens offline, or as a Markdown record for an audit.\n"
        "The runs may be ours or upstream's.",
        "results/ --max_p95_ms 2000 --output report.html",
    )
    parser.add_runs()
    parser.add_argument(
        "--output",
        "-o",
        default="report.html",
        metavar="FILE",
        help="FILE.html for the page, FILE.md for the record, FILE.csv for scores by "
        "training step. Default: %(default)s.",
    )
    parser.add_argument(
        "--no_text", action="store_true", help="Leave out queries, references and replies."
    )
    _add_shared_flags(parser)
    return parser


def _add_shared_flags(parser: Parser) -> None:
    scope = parser.add_argument_group("what to compare")
    scope.add_argument(
        "--tasks",
        "-t",
        action="append",
        metavar="TASK,...",
        help="Only these tasks or groups: names or patterns.",
    )
    scope.add_argument(
        "--metric",
        action="append",
        metavar="METRIC[,FILTER]",
        help="Only this metric; may be repeated. Default: all, ranking by each task's first.",
    )
    scope.add_argument("--by", metavar="COLUMN", help="Also compare each slice of this column.")
    scope.add_argument(
        "--cluster",
        metavar="COLUMN",
        help="Documents with the same value here, such as a passage, are not independent.",
    )
    samples = parser.add_argument_group("different samples, such as logs")
    samples.add_argument(
        "--period",
        choices=("day", "week", "month"),
        help="Cut one run up by its rows' dates, and compare the latest with all before it.",
    )
    samples.add_argument(
        "--date", metavar="COLUMN", help="The dates for --period. Default: the log's own."
    )
    samples.add_argument(
        "--unpaired",
        action="store_true",
        help="Score each run on all of its own documents, even if the runs share some.",
    )
    limits = parser.add_argument_group(
        "choosing a model", "`compare` exits 4 if limits are missed, and 5 if it can't tell."
    )
    for name, value, text in (
        ("max_p95_ms", "MS", "The most that 95%% of requests may take, with their retries."),
        ("max_p99_ms", "MS", "The same for 99%% of them."),
        ("max_cost", "USD", "The most that a request may cost, on average."),
        ("min_score", "X", "The least that the score may be, such as 0.85."),
        ("max_gap", "X", "The most that a score may move between groups of people, such as 0.05."),
    ):
        limits.add_argument(f"--{name}", type=_amount, metavar=value, help=text)
    limits.add_argument(
        "--confirm",
        metavar="CONFIG",
        help="Run the chosen one of this file's `models` on the held-out rows, and show both.",
    )


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a plain number from 0 up, not {text!r}")


def _options(flags: Mapping[str, Any]) -> "AnalysisOptions":
    from lm_eval.analysis.analyse import AnalysisOptions
    from lm_eval.analysis.limits import ChoiceLimits

    if flags["date"] and not flags["period"]:
        raise UsageError("--date needs --period.")
    if flags["confirm"] and (flags["period"] or flags["unpaired"] or flags.get("baseline")):
        raise UsageError(
            "--confirm is for a choice: leave out --baseline, --period and --unpaired."
        )
    names = (name.strip() for given in flags["tasks"] or () for name in given.split(","))
    return AnalysisOptions(
        tasks=list(filter(None, names)),
        metrics=flags["metric"] or (),
        by=flags["by"],
        cluster=flags["cluster"],
        limits=ChoiceLimits(*(flags[name] for name in ChoiceLimits._fields)),
        unpaired=flags["unpaired"],
        period=flags["period"],
        date=flags["date"],
    )


def _load(names: Sequence[str], baseline: str | None) -> tuple[list["SavedRun"], "SavedRun | None"]:
    from lm_eval.analysis import find_baseline, label_runs
    from lm_eval.results.read import find_runs

    found = {baseline: [find_baseline(baseline)]} if baseline else {}
    found |= {name: find_runs(name) for name in names if name != baseline}
    runs = label_runs(found, join_samples=True)
    if len(runs) == 1 and baseline and baseline not in names:
        # A gate that passed here would hide that CI's new run is missing.
        raise UsageError(f"The baseline is the only run: every RUN means {runs[0].path}.")
    if len(runs) == 1 and (baseline or len(names) > 1):
        notify("run_compared_with_itself", path=runs[0].path)
        runs.append(replace(runs[0], label=f"{runs[0].label} (2)"))
    return runs, runs[0] if baseline else None


def _print(sections: Iterable["TextSection"], warnings: Sequence[Notice]) -> None:
    try:
        for title, table, lines in sections:
            if title:
                print_text(f"{title}:\n")
            if table:
                print_table(table)
            if lines:
                print_text("".join(line.replace("\n", " ") + "\n" for line in lines))
        sys.stdout.flush()
    finally:
        # Last, where they stay in view, and even if `| head` has closed the pipe.
        for warning in warnings:
            warning.show()
