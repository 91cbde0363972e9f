"""`lm-eval run`, and the reading of a run's options, which other commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lm_eval.cli import Parser, set_verbosity
from lm_eval.config import parse_settings
from lm_eval.config.loader import ConfigError, Settings, Source, read_yaml
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.secrets import without_secrets

if TYPE_CHECKING:
    from lm_eval.distributed.ranks import Ranks
    from lm_eval.runner.extension import Extension
    from lm_eval.task.selection import Selection


def run_main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "run",
        "--model NAME --model_args KEY=VALUE,... --tasks TASK,... [options]",
        "Evaluate a model on tasks. After an interruption, the same command resumes.",
        "--model hf --model_args pretrained=openai-community/gpt2 --tasks hellaswag --limit 100",
    )
    parser.add_argument(
        "--config", "-C", metavar="FILE", help="A YAML file of these options. Flags beat it."
    )
    parser.add_run_options()
    flags = parser.parse(arguments)
    config_file = flags.pop("config")
    from_file = read_yaml(Path(config_file).resolve()) if config_file else Settings({})
    run = read_run_config(flags, from_file.without("models"))
    return evaluate(run, from_file, Source() if "tasks" in flags else from_file.source)


def read_run_config(flags: dict[str, Any], from_file: Settings | None = None) -> RunConfig:
    from_file = from_file or Settings({})
    # In a file, `key:` with nothing after it is no setting.
    given = {key: value for key, value in from_file.values.items() if value is not None}
    try:
        run = parse_settings(
            RunConfig, Settings(given, from_file.source).overridden_by(Settings(flags))
        )
    except ConfigError as error:
        raise ConfigError(
            problem._replace(key=f"--{problem.key.partition('.')[0]}")
            if problem.key and not problem.path
            else problem
            for problem in error.problems
        ) from error
    without_secrets([run.model_args, run.gen_kwargs])  # registers them, so no message shows one
    set_verbosity(run.verbosity)
    return run


def evaluate(run: RunConfig, from_file: Settings, listed_in: Source) -> ExitStatus:
    """Run one model, or each of the config file's `models`. `listed_in` gave the tasks."""
    # Imported only now, so that --help and a mistyped flag are quick.
    from lm_eval.cli.summary import print_bill, print_sweep
    from lm_eval.config.functions import import_plugins
    from lm_eval.cost import preview_evaluation
    from lm_eval.distributed import ranks_of_command
    from lm_eval.extensions import extensions_for
    from lm_eval.own_data import with_data_task
    from lm_eval.sweep import Sweep
    from lm_eval.task.index import TaskIndex
    from lm_eval.task.selection import select

    import_plugins(run.plugins)
    if "models" in from_file.values:
        sweep = Sweep(from_file, run, listed_in)
        if not run.dry_run:
            statuses = sweep.run(_run_one)
            return print_sweep(sweep.checkpoints.saved, statuses, run)
        if bills := sweep.preview():
            print_bill(bills, run.budget_usd)
        return ExitStatus.COMPLETE
    if run.watch:
        raise UsageError("--watch needs a --config file whose `models` have `checkpoints`.")
    run = with_data_task(run)
    with ranks_of_command(run) as ranks:
        if ranks and not ranks.leads:
            ranks.serve(run, None)
            return ExitStatus.COMPLETE
        job = select(run.tasks, TaskIndex(run.include_path), listed_in), run, extensions_for(run)
        if not run.dry_run:
            return _run_one(*job, ranks)
        print_bill({"": preview_evaluation(*job, ranks)}, run.budget_usd)
    return ExitStatus.COMPLETE


def _run_one(
    selection: "Selection",
    run: RunConfig,
    extensions: "Sequence[Extension]",
    ranks: "Ranks | None" = None,
) -> ExitStatus:
    from lm_eval.cli.summary import print_run
    from lm_eval.results.write import RunFiles
    from lm_eval.runner.run import run_evaluation
    from lm_eval.saved_options import list_run
    from lm_eval.uploads import check_uploads, upload

    files = RunFiles(run.output_path, run.name, run.step)
    check_uploads(run)
    results = run_evaluation(selection, run, extensions, files, ranks=ranks)
    list_run(results, run, files.path)
    status = print_run(results, run, files.path)
    upload(files.path, run)
    return status
