"""`--confirm`: runs the chosen model on the held-out rows, if it is still set up as it was."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from lm_eval.analysis import label_runs
from lm_eval.analysis.selection import held_out_run_of, holdout_of, is_held_out, unlike_settings
from lm_eval.cli.run import evaluate, read_run_config
from lm_eval.config.functions import import_plugins
from lm_eval.config.loader import Settings, read_yaml
from lm_eval.config.run import RunConfig, candidates_of, held_out_name
from lm_eval.core.errors import EvalError, ExitStatus, UsageError
from lm_eval.core.format import some_of
from lm_eval.core.secrets import without_secrets
from lm_eval.extensions import extensions_for
from lm_eval.judging.rubrics import judged_metrics
from lm_eval.models.checkpoint_folder import loading_arguments
from lm_eval.own_data import with_data_task
from lm_eval.results.read import SavedRun, find_run, known_runs
from lm_eval.results.summary import model_name, recorded_config, recorded_options
from lm_eval.results.write import to_json
from lm_eval.runner.run import preview_plans
from lm_eval.task.index import TaskIndex
from lm_eval.task.selection import select


def held_out_run(chosen: SavedRun, config: str) -> SavedRun:
    """An earlier one, if it is complete and has the chosen run's settings."""
    name = held_out_name(str(chosen.summary.get("run_name")))

    def newest() -> SavedRun:
        return label_runs({name: [find_run(name)]})[0]

    held = newest() if any(record.name == name for record in known_runs()) else None
    if not (held and held.summary.get("complete") and held_out_run_of(chosen, [held])):
        _run_on_holdout(chosen, config)
        held = newest()
    # Only its replies show that a server now has another model.
    _check_alike(chosen, held, f"{held.label} can't confirm {chosen.label}", config)
    return held


def _run_on_holdout(chosen: SavedRun, config: str) -> None:
    shares = [share for t in chosen.tasks if (share := holdout_of(chosen, t).get("share"))]
    if not shares or is_held_out(chosen):
        raise UsageError(f"--confirm: {chosen.label} kept no rows back with --holdout.")
    file = read_yaml(Path(config).resolve())
    if "models" not in file.values:
        raise UsageError(f"--confirm: {config} has no list of `models`.")
    flags = {"use_holdout": True, "holdout": shares[0], "name": chosen.summary.get("run_name")}
    shared = read_run_config(flags, file.without("models"))
    refusal = f"{config} was not run on the held-out rows, and can't confirm {chosen.label}"
    _check_alike(chosen, _as_planned(chosen, shared, file), refusal, config)
    with redirect_stdout(sys.stderr):  # so that the decision still comes first
        status = evaluate(shared, file, file.source)
    if status not in (ExitStatus.COMPLETE, ExitStatus.INCOMPLETE):
        raise EvalError(f"{chosen.label} could not be run on the held-out rows.")


def _check_alike(chosen: SavedRun, held: SavedRun, refusal: str, config: str) -> None:
    if unlike := unlike_settings(chosen, held):
        raise UsageError(
            f"{refusal}, since they differ in {some_of(unlike)}. {config} must hold the settings "
            f"that {chosen.label} was run with."
        )


def _as_planned(chosen: SavedRun, shared: RunConfig, file: Settings) -> SavedRun:
    """The chosen run, with each setting that the file decides as the file now has it."""
    import_plugins(shared.plugins)
    [entry] = candidates_of(Settings({"models": file.values["models"]}, file.source), shared)
    run = entry.run
    if entry.folder:
        arguments = loading_arguments(entry.folder, run.model, run.model_args)
        run = run.model_copy(update={"model_args": arguments})
    run = with_data_task(run)
    selection = select(run.tasks, TaskIndex(run.include_path), file.source)
    dry = run.model_copy(update={"dry_run": True})
    extensions = extensions_for(dry)
    plans = preview_plans(selection, dry, extensions)
    tasks = {plan.task.name: plan.task for plan in plans}
    options = {option for extension in extensions for option in extension.options}
    of_backend = {
        key: value
        for key, value in chosen.summary.get("config", {}).items()
        if key not in RunConfig.model_fields
    }
    judged = judged_metrics(plans, run.rubric, by_default=bool(run.judge))
    planned: dict[str, Any] = {
        "config": of_backend | recorded_options(run, options),
        "model_name": model_name(run.model, run.model_args),
        "system_instruction": run.system_instruction,
        "results": {name: {} for name in tasks},
        "configs": {name: recorded_config(task) for name, task in tasks.items()},
        "versions": {name: task.config.version for name, task in tasks.items()},
        "n-shot": {name: task.config.num_fewshot for name, task in tasks.items()},
        "judging": {
            name: {each.name: {"rubric": without_secrets(each.recorded())} for each in metrics}
            for name, metrics in judged.items()
        },
    }
    summary = chosen.summary | json.loads(to_json(planned))
    return replace(chosen, summary=summary, label=held_out_name(chosen.label))
