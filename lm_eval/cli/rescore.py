"""`lm-eval rescore`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lm_eval.cli.main import Parser
from lm_eval.cli.run import read_run_config
from lm_eval.config.loader import Settings
from lm_eval.config.options import HolisticOptions, JudgeOptions, is_rubric_file
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.format import some_of
from lm_eval.core.notices import notify
from lm_eval.results.read import SavedRun, find_run

if TYPE_CHECKING:
    from lm_eval.task.index import TaskIndex

_OPTIONS = (
    *("tasks", "include_path", "plugins", "metadata", "match_upstream"),
    *("confirm_run_unsafe_code", "no_sandbox"),
    *("output_path", "name", "bootstrap_iters", "verbosity", "device"),
    *("dry_run", "fresh", "resume", "allow_mixed_models", "use_cache"),
    *JudgeOptions.model_fields,
    *HolisticOptions.model_fields,
)


def main(arguments: Sequence[str]) -> int:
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
    parser.add_run_options(_OPTIONS)
    flags = parser.parse(arguments)
    saved, reload_data = find_run(flags.pop("run")), flags.pop("reload_data")
    if not saved.samples:
        raise UsageError(f"{saved.path} has no samples beside it. Upstream needs --log_samples.")
    run = read_run_config(flags, Settings(_options_of(saved, flags) | _judging_of(saved, flags)))
    if run.dry_run and not run.judge:
        raise UsageError("--dry_run prices a judge's work, so it needs --judge.")

    from lm_eval.cli.reporting import report_preview, report_run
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
