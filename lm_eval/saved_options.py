"""The options and tasks that a later command takes from a saved run.

A results file may be anyone's, so nothing that it names is loaded or called. Only this machine's
own list of runs is trusted to say where a run's task files are.
"""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lm_eval.config.functions import import_plugins
from lm_eval.config.options import HolisticOptions, is_rubric_file
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.format import some_of
from lm_eval.core.notices import notify
from lm_eval.core.secrets import without_secrets
from lm_eval.results.read import RunRecord, SavedRun, remember_run
from lm_eval.results.schema import Results
from lm_eval.task.index import TaskIndex
from lm_eval.task.selection import Selection, select


def list_run(results: Results, run: RunConfig, path: Path) -> None:
    """Add a run that has just been saved to this machine's list."""
    index = TaskIndex(run.include_path)
    remember_run(
        RunRecord(
            name=run.name or time.strftime("%Y%m%d-%H%M%S"),
            date=time.time(),
            model=str(results["model_name"]),
            complete=results["complete"],
            results_file=str(path),
            tasks=[_findable(task, index) for task in run.tasks],
            include_path=[str(Path(folder).expanduser().resolve()) for folder in run.include_path],
            estimated="estimates" in results,
        )
    )


def scoring_options(saved: SavedRun, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The saved run's options that bear on scoring."""
    config = saved.summary.get("config", {})
    options = {key: config.get(key) for key in ("choices_as_letters", "repeats", "metadata")}
    options |= {key: config.get(key) for key in HolisticOptions.model_fields}
    options |= {"bootstrap_iters": config.get("bootstrap_iters"), "seed": config.get("random_seed")}
    if saved.record:
        return {**options, "tasks": saved.record.tasks, "include_path": saved.record.include_path}
    del options["toxicity"]
    options["metadata"] = None if "metadata" in flags else _without_text(options["metadata"])
    names = list(saved.samples)
    if saved.path.suffix == ".json":
        groups = saved.summary.get("group_subtasks", {})
        nested = {member for members in groups.values() for member in members}
        names = [name for name in saved.summary["results"] if name not in nested]
    return {**options, "tasks": names}


def judging_options(saved: SavedRun, flags: Mapping[str, Any]) -> dict[str, Any]:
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


def select_saved(saved: SavedRun | None, run: RunConfig, flags: Mapping[str, Any]) -> Selection:
    import_plugins(run.plugins)
    index = TaskIndex(run.include_path)
    if saved and not (saved.record or "tasks" in flags):
        for name in run.tasks:  # `select` would also take one for a file, a folder or a pattern
            if _is_path(name, index) or not index.holder(name):
                raise UsageError(
                    f"{index.explain_unknown(name)} Say which task it is, with --tasks or "
                    "--include_path."
                )
    return select(run.tasks, index)


def _findable(task: Any, index: TaskIndex) -> Any:
    """A task as it was given, in a form that means the same in another working folder."""
    if isinstance(task, Mapping):
        return without_secrets(task)
    return str(Path(task).expanduser().resolve()) if _is_path(task, index) else task


def _is_path(name: str, index: TaskIndex) -> bool:
    """A known name beats a folder of that name."""
    path = Path(name).expanduser()
    return path.suffix.lower() in (".yaml", ".yml") or (path.is_dir() and not index.knows(name))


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
