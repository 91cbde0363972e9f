"""The commands that make or send a run: `lm-eval run`, `rescore` and `upload`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lm_eval.cli import Parser, set_verbosity
from lm_eval.config import parse_settings
from lm_eval.config.loader import ConfigError, Settings, Source, read_yaml
from lm_eval.config.options import HolisticOptions, JudgeOptions, UploadOptions, is_rubric_file
from lm_eval.config.run import RunConfig
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.format import some_of
from lm_eval.core.notices import notify
from lm_eval.core.secrets import without_secrets
from lm_eval.results.read import SavedRun, find_run

if TYPE_CHECKING:
    from lm_eval.distributed.ranks import Ranks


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
    from lm_eval.cli.evaluation import run_candidates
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
    from lm_eval.cli.evaluation import report_preview, report_run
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


if TYPE_CHECKING:
    from lm_eval.task.index import TaskIndex

_RESCORE_OPTIONS = (
    *("tasks", "include_path", "plugins", "metadata", "match_upstream"),
    *("confirm_run_unsafe_code", "no_sandbox"),
    *("output_path", "name", "bootstrap_iters", "verbosity", "device"),
    *("dry_run", "fresh", "resume", "allow_mixed_models", "use_cache"),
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
    run = read_run_config(flags, Settings(_options_of(saved, flags) | _judging_of(saved, flags)))
    if run.dry_run and not run.judge:
        raise UsageError("--dry_run prices a judge's work, so it needs --judge.")

    from lm_eval.cli.evaluation import report_preview, report_run
    from lm_eval.extensions import extensions_for
    from lm_eval.results.write import RunFiles
    from lm_eval.runner.rescore import preview_rescoring, rescore
    from lm_eval.task.index import TaskIndex, import_plugins
    from lm_eval.task.selection import select

    import_plugins(run.plugins)
    index = TaskIndex(run.include_path)
    if not (saved.record or "tasks" in flags):
        _check_known(run.tasks, index)
    selection = select(run.tasks, index)
    job = saved, selection, run, extensions_for(run)
    if run.dry_run:
        report_preview(preview_rescoring(*job, reload_data=reload_data))
        return ExitStatus.COMPLETE
    files = RunFiles(run.output_path, run.name, run.step)
    results = rescore(*job, files, reload_data=reload_data)
    return report_run(results, run, files.path)


def _judging_of(saved: SavedRun, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The saved rubrics, but never the judges: a results file must not choose what we call."""
    # Labels given under one rubric say nothing of a judge's work under another.
    if "rubric" in flags or not ("judges" in saved.summary or "judge" in flags):
        return {}
    config = saved.summary.get("config", {})
    rubrics = config.get("rubric")
    listed = rubrics if isinstance(rubrics, list) else [rubrics]
    if (files := list(filter(is_rubric_file, listed))) and not saved.record:
        raise UsageError(f"The run's rubric was the file {files[0]!r}. Name it with --rubric.")
    return {"rubric": rubrics, "judge_labels": config.get("judge_labels")}


def _options_of(saved: SavedRun, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The saved run's options that bear on scoring."""
    config = saved.summary.get("config", {})
    options = {key: config.get(key) for key in ("choices_as_letters", "repeats", "metadata")}
    options |= {key: config.get(key) for key in HolisticOptions.model_fields}
    options |= {"bootstrap_iters": config.get("bootstrap_iters"), "seed": config.get("random_seed")}
    if saved.record:
        return {**options, "tasks": saved.record.tasks, "include_path": saved.record.include_path}
    # A results file may be anyone's, so nothing that it names is loaded or called.
    del options["toxicity"]
    options["metadata"] = None if "metadata" in flags else _without_text(options["metadata"])
    names = list(saved.samples)
    if saved.path.suffix == ".json":
        groups = saved.summary.get("group_subtasks", {})
        nested = {member for members in groups.values() for member in members}
        names = [name for name in saved.summary["results"] if name not in nested]
    return {**options, "tasks": names}


def _without_text(metadata: Any) -> dict[str, Any]:
    """Switches and numbers name nothing. Any text may be a file, a model or a data set."""
    given = metadata if isinstance(metadata, dict) else {}
    if dropped := [key for key, value in given.items() if _holds_text(value)]:
        notify("metadata_left_out", keys=some_of(dropped))
    return {key: value for key, value in given.items() if key not in dropped}


def _holds_text(value: Any) -> bool:
    return (
        any(map(_holds_text, value)) if isinstance(value, list) else isinstance(value, str | dict)
    )


def _check_known(names: Sequence[str], index: "TaskIndex") -> None:
    """Selection would also take a name for a file, a folder or a pattern."""
    for name in names:
        if Path(name).suffix.lower() in (".yaml", ".yml") or not index.knows(name):
            raise UsageError(
                f"{index.explain_unknown(name)} Say which task it is, with --tasks or "
                "--include_path."
            )


def _upload_parser() -> Parser:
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
    return parser


def upload_main(arguments: Sequence[str]) -> int:
    flags = _upload_parser().parse(arguments)
    named = flags.pop("runs")
    zeno_args = {k: v for part in flags.pop("zeno_args") for k, v in parse_pairs(part).items()}
    run = read_run_config(flags, Settings({}))

    from lm_eval.analysis import load_runs
    from lm_eval.uploads import check_uploads, destinations, read_options, send
    from lm_eval.uploads.outgoing import try_upload
    from lm_eval.uploads.trackers import Zeno, ZenoOptions

    if not (destinations(run) or zeno_args):
        raise UsageError(
            "Say where to: --wandb_args, --trackio_args, --zeno_args, or "
            "--hf_hub_log_args push_results_to_hub=true."
        )
    runs = load_runs(named)
    if parts := [saved.path for saved in runs if saved.path.suffix == ".jsonl"]:
        raise UsageError(f"{parts[0]} is a part of a run. Give the results file beside it.")
    check_uploads(run)
    zeno = Zeno(read_options(ZenoOptions, "--zeno_args", zeno_args), runs) if zeno_args else None
    # Runs that are loaded together may have a task renamed so that they pair; each goes as saved.
    alone = (replace(load_runs([str(saved.path)])[0], label=saved.label) for saved in runs)
    arrived = [send(saved, run) for saved in alone]
    if zeno:
        arrived.append(try_upload("Zeno", zeno.export, *(saved.path for saved in runs)))
    return ExitStatus.COMPLETE if all(arrived) else ExitStatus.FAILED
