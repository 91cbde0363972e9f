"""`lm-eval run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lm_eval.cli.main import Parser, set_verbosity
from lm_eval.config import parse_settings
from lm_eval.config.loader import ConfigError, Settings, Source, read_yaml
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import ExitStatus
from lm_eval.core.secrets import without_secrets

if TYPE_CHECKING:
    from lm_eval.distributed.ranks import Ranks


def main(arguments: Sequence[str]) -> int:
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
    listed_in = Source() if "tasks" in flags else from_file.source

    # Imported only now, so that --help and a mistyped flag are quick.
    from lm_eval.cli.own_data import with_data_task
    from lm_eval.distributed import ranks_of_command
    from lm_eval.task.index import import_plugins

    import_plugins(run.plugins)
    if "models" in from_file.values:
        return _evaluate_each(run, from_file, listed_in)
    run = with_data_task(run)
    with ranks_of_command(run) as ranks:
        if ranks is None or ranks.leads:
            return _evaluate(run, listed_in, ranks)
        ranks.serve(run, None)
    return ExitStatus.COMPLETE


def _evaluate_each(shared: RunConfig, from_file: Settings, listed_in: Source) -> ExitStatus:
    from lm_eval.cli.candidates import run_candidates
    from lm_eval.cli.own_data import with_data_task
    from lm_eval.config.run import candidate_runs

    assert from_file.source.path
    listed = Settings({"models": from_file.values["models"]}, from_file.source)
    return run_candidates(
        candidate_runs(listed, shared),
        from_file.source.path,
        lambda run: _evaluate(with_data_task(run), listed_in, None),
    )


def _evaluate(run: RunConfig, listed_in: Source, ranks: "Ranks | None") -> ExitStatus:
    from lm_eval.cli.reporting import report_preview, report_run
    from lm_eval.extensions import extensions_for
    from lm_eval.results.write import RunFiles
    from lm_eval.runner.run import preview_evaluation, run_evaluation
    from lm_eval.task.index import TaskIndex
    from lm_eval.task.selection import select
    from lm_eval.uploads import check_uploads, upload

    selection = select(run.tasks, TaskIndex(run.include_path), listed_in)
    if run.dry_run:
        report_preview(preview_evaluation(selection, run, extensions_for(run), ranks))
        return ExitStatus.COMPLETE
    files = RunFiles(run.output_path, run.name, run.step)
    check_uploads(run)
    results = run_evaluation(selection, run, extensions_for(run), files, ranks=ranks)
    status = report_run(results, run, files.path)
    upload(files.path, run)
    return status


def read_run_config(flags: dict[str, Any], from_file: Settings) -> RunConfig:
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
