"""The commands that work on saved runs: `rescore`, `show` and `upload`."""

from collections.abc import Sequence

from lm_eval.cli import Parser, print_text
from lm_eval.cli.run import read_run_config
from lm_eval.config.loader import Settings
from lm_eval.config.options import HolisticOptions, JudgeOptions, UploadOptions
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.results.read import find_run

_RESCORE_OPTIONS = (
    *("tasks", "include_path", "plugins", "metadata", "match_upstream"),
    *("confirm_run_unsafe_code", "no_sandbox"),
    *("output_path", "name", "bootstrap_iters", "verbosity", "device"),
    *("dry_run", "budget_usd", "fresh", "resume", "allow_mixed_models", "use_cache"),
    *JudgeOptions.model_fields,
    *HolisticOptions.model_fields,
)


def rescore_main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "rescore",
        "RUN [options]",
        "Score a run's saved replies with today's task files, and keep the result as a new run.\n"
        "No model is called but a --judge. The run may be ours or upstream's.",
        "my-run --tasks my_task.yaml",
    )
    parser.add_argument(
        "run", metavar="RUN", help="A name, a results or samples file, or a folder."
    )
    parser.add_argument(
        "--reload_data",
        action="store_true",
        help="Take documents from the data set, not the samples: for corrected references.",
    )
    parser.add_run_options(_RESCORE_OPTIONS)
    flags = parser.parse(arguments)
    saved, reload_data = find_run(flags.pop("run")), flags.pop("reload_data")
    if not saved.samples:
        raise UsageError(f"{saved.path} has no samples beside it. Upstream needs --log_samples.")

    # Imported only now, so that --help and a mistyped flag are quick.
    from lm_eval.cli.summary import print_bill, print_run
    from lm_eval.cost import preview_rescoring
    from lm_eval.extensions import extensions_for
    from lm_eval.results.write import RunFiles
    from lm_eval.runner.rescore import rescore
    from lm_eval.saved_options import judging_options, list_run, scoring_options, select_saved

    options = scoring_options(saved, flags) | judging_options(saved, flags)
    run = read_run_config(flags, Settings(options))
    if run.dry_run and not run.judge:
        raise UsageError("--dry_run prices a judge's work, so it needs --judge.")
    job = saved, select_saved(saved, run, flags), run, extensions_for(run)
    if run.dry_run:
        print_bill({"": preview_rescoring(*job, reload_data=reload_data)}, run.budget_usd)
        return ExitStatus.COMPLETE
    files = RunFiles(run.output_path, run.name, run.step)
    results = rescore(*job, files, reload_data=reload_data)
    list_run(results, run, files.path)
    return print_run(results, run, files.path)


def show_main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "show",
        "RUN [options]",
        "Print a run's samples: all, the wrong ones, or those that flipped against another run.",
        "my-run --tasks gsm8k --wrong",
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="A name, a results file or a folder.")
    add("--tasks", "-t", metavar="TASK", nargs="+", default=[], help="Names, groups or patterns.")
    add("--wrong", action="store_true", help="Only those that are not right, or are unscored.")
    add("--flipped", metavar="OTHER", help="Only those that this other run scored otherwise.")
    add("--doc", metavar="ID", type=int, nargs="+", default=[], help="Only these documents.")
    add("--metric", metavar="NAME", help="METRIC or METRIC,FILTER. Default: the main one.")
    add("--limit", "-L", metavar="N", type=int, default=10, help="Default: 10. 0 prints all.")
    add("--full", action="store_true", help="Add prompts and reasoning, and shorten nothing.")
    flags = parser.parse(arguments)
    if flags["limit"] < 0:
        raise UsageError("--limit is a number of samples, or 0 for all.")

    from lm_eval.analysis import label_runs
    from lm_eval.report.samples import SampleFilter, samples_as_text

    named = [name for name in (flags["run"], flags["flipped"]) if name is not None]
    runs = label_runs({name: [find_run(name)] for name in named})
    if len(runs) < len(named):
        raise UsageError("--flipped needs another run than RUN.")
    tasks = [name for word in flags["tasks"] for name in word.split(",") if name]
    choice = SampleFilter(tasks, flags["metric"], flags["wrong"], flags["doc"])
    for text in samples_as_text(runs, choice, flags["limit"] or None, full=flags["full"]):
        print_text(text)
    return ExitStatus.COMPLETE


def upload_main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "upload",
        "RUN... [options]",
        "Send saved runs, ours or upstream's, to Weights & Biases, Trackio, the Hub or Zeno.",
        "my-run --wandb_args project=evals --log_samples",
    )
    parser.add_runs()
    parser.add_argument(
        "--log_samples", "-s", action="store_true", help="Also send samples to W&B and Trackio."
    )
    parser.add_argument(
        "--zeno_args",
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="Export the runs' samples to Zeno, side by side: project, endpoint, public.",
    )
    parser.add_run_options([*UploadOptions.model_fields, "verbosity"])
    flags = parser.parse(arguments)
    named = flags.pop("runs")
    zeno_args = {k: v for part in flags.pop("zeno_args") for k, v in parse_pairs(part).items()}
    run = read_run_config(flags)

    from lm_eval.uploads import upload_saved

    return ExitStatus.COMPLETE if upload_saved(named, run, zeno_args) else ExitStatus.FAILED
