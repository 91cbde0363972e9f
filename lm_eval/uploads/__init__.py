"""Sends a saved run to the services that its options name."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from lm_eval.analysis import load_runs
from lm_eval.config import Section, parse_settings
from lm_eval.config.loader import ConfigError, Settings
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError, did_you_mean, require
from lm_eval.core.notices import notify
from lm_eval.core.secrets import without_secrets
from lm_eval.results.read import SavedRun, read_unchecked, stream_samples
from lm_eval.uploads.hub import Hub, HubOptions
from lm_eval.uploads.outgoing import Outgoing, try_upload
from lm_eval.uploads.trackers import TrackioLogger, WandbLogger, Zeno, ZenoOptions

SomeSection = TypeVar("SomeSection", bound=Section)
Sender = Callable[[SavedRun, RunConfig], None]

# On the command line `name=7` is read as a number, which neither client takes here.
_TEXT_ARGUMENTS = ("project", "entity", "name", "id", "group")


def check_uploads(run: RunConfig) -> None:
    """Raise `UsageError` before the run, for what would stop an upload after it."""
    for library, arguments in (("wandb", run.wandb_args), ("trackio", run.trackio_args)):
        if arguments:
            _check_init(library, arguments)
    if run.wandb_config_args and not run.wandb_args:
        notify("wandb_config_without_args")
    if (options := _hub_options(run)).pushes:
        Hub(options)
    elif run.hf_hub_log_args:
        notify("hub_args_push_nothing")


def upload(results_file: Path, run: RunConfig) -> None:
    """Send a run that has just been saved."""
    if destinations(run):
        send(load_runs([str(results_file)])[0], run)


def upload_saved(named: Sequence[str], run: RunConfig, zeno_args: Mapping[str, Any]) -> bool:
    """Send earlier runs, and return whether every service took them all."""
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
    return all(arrived)


def send(saved: SavedRun, run: RunConfig) -> bool:
    """Return whether every service took the run. If one fails, the others are still tried."""
    # Standard output is for the table of scores, and the clients print there.
    with redirect_stdout(sys.stderr):
        worked = [
            try_upload(service, partial(sender, saved, run), saved.path)
            for service, sender in destinations(run).items()
        ]
    return all(worked)


def destinations(run: RunConfig) -> dict[str, Sender]:
    known: list[tuple[str, Sender, object]] = [
        ("Weights & Biases", _to_wandb, run.wandb_args),
        ("Trackio", _to_trackio, run.trackio_args),
        ("the Hub", _to_hub, _hub_options(run).pushes),
    ]
    return {service: sender for service, sender, is_wanted in known if is_wanted}


def read_options(kind: type[SomeSection], flag: str, values: Mapping[str, Any]) -> SomeSection:
    without_secrets(values)  # registers them, so that no message shows one
    try:
        return parse_settings(kind, Settings(dict(values)))
    except ConfigError as error:
        raise UsageError(f"{flag}: {error}") from error


def _hub_options(run: RunConfig) -> HubOptions:
    return read_options(HubOptions, "--hf_hub_log_args", run.hf_hub_log_args)


def _check_init(library: str, arguments: Mapping[str, Any]) -> None:
    without_secrets(arguments)
    known = [*inspect.signature(require(library, extra=library).init).parameters, "step"]
    if unknown := next((name for name in arguments if name not in known), None):
        hint = did_you_mean(unknown, known, most=1)
        raise UsageError(f"--{library}_args: {library}.init takes no {unknown!r}.{hint}")
    if type(step := arguments.get("step", 0)) is not int or step < 0:
        raise UsageError(f"--{library}_args: step is a whole number from 0 up, not {step!r}.")


def _to_wandb(saved: SavedRun, run: RunConfig) -> None:
    # A run that is joined by its id keeps its name.
    is_named = "id" in run.wandb_args or {"WANDB_NAME", "WANDB_RUN_ID"} & os.environ.keys()
    arguments = _init_arguments(run.wandb_args, None if is_named else saved)
    logger = WandbLogger(arguments, run.wandb_config_args)
    exit_code = 1
    try:
        _log(logger, saved, run)
        exit_code = 0
    finally:
        logger.run.finish(exit_code=exit_code)


def _to_trackio(saved: SavedRun, run: RunConfig) -> None:
    logger = TrackioLogger(_init_arguments(run.trackio_args, saved))
    try:
        _log(logger, saved, run)
    finally:
        logger.finish()


def _init_arguments(given: Mapping[str, Any], named_after: SavedRun | None) -> dict[str, Any]:
    name = {"name": without_secrets(named_after.label)} if named_after else {}
    as_text = {key: str(given[key]) for key in _TEXT_ARGUMENTS if given.get(key) is not None}
    return {**name, **given, **as_text}


def _log(logger: WandbLogger | TrackioLogger, saved: SavedRun, run: RunConfig) -> None:
    logger.post_init(read_unchecked(saved.path))
    logger.log_eval_result()
    if run.log_samples or run.predict_only:
        logger.log_eval_samples(
            {task: stream_samples(path) for task, path in saved.samples.items()}
        )


def _to_hub(saved: SavedRun, run: RunConfig) -> None:
    hub, outgoing = Hub(_hub_options(run)), Outgoing(read_unchecked(saved.path))
    if hub.options.push_results_to_hub:
        hub.push_results(outgoing, saved.path)
    if hub.options.push_samples_to_hub:
        hub.push_samples(outgoing, saved.path, saved.samples)
    hub.update_card()
