"""How a command or a Python call begins in each process of a launcher."""

import logging
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import capabilities_of
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.lm import LM
from lm_eval.models import MODELS
from lm_eval.models.launcher import Place, launched
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.parallel.layout import API_ADVICE
from lm_eval.runner.parallel.ranks import Ranks, RankZeroFailed, follow, lead

T = TypeVar("T")


def run_command(evaluate: Callable[[Ranks | None], ExitStatus], run: RunConfig) -> ExitStatus:
    """Rank 0 does the printing, and its exit status is the run's."""
    place = _place_of_command(run)
    if place and place.rank:
        logging.getLogger("lm_eval").setLevel(logging.ERROR)
    try:
        status = _on_rank_zero(evaluate, run, None, place)
    except RankZeroFailed:
        # Were this rank to fail too, the launcher might kill rank 0 before it has said why.
        return ExitStatus.COMPLETE
    # We make no process group. A model may have, and one that is left can crash the exit.
    if distributed := _process_group():
        distributed.destroy_process_group()
    return status or ExitStatus.COMPLETE


def run_call(evaluate: Callable[[Ranks | None], T], run: RunConfig, model: LM | None) -> T | None:
    """Gives None in the ranks that only served rank 0."""
    return _on_rank_zero(evaluate, run, model, _place_of_call(run, model))


def _on_rank_zero(
    evaluate: Callable[[Ranks | None], T], run: RunConfig, model: LM | None, place: Place | None
) -> T | None:
    if place is None:
        return evaluate(None)
    evaluation = _what_is_asked(run, model)
    if place.rank:
        follow(place, evaluation, run, model)
        return None
    with lead(place, evaluation) as ranks:
        return evaluate(ranks)


def _what_is_asked(run: RunConfig, model: LM | None) -> str:
    """Equal in ranks that mean the same run. Objects are left out, as their addresses differ."""
    tasks = sorted(task for task in run.tasks if isinstance(task, str))
    arguments = {
        key: value
        for key, value in run.model_args.items()
        if key != "device" and isinstance(value, str | int | float)
    }
    return fingerprint([tasks, run.model, arguments] if model is None else tasks)


def _place_of_command(run: RunConfig) -> Place | None:
    place = launched()
    if place is None or run.workers == 1:
        return None
    if run.workers or run.ray_address:
        raise UsageError("Use either --workers, or torchrun or `accelerate launch`; not both.")
    model_class = MODELS.get(run.model)
    if capabilities_of(model_class).is_api:
        raise UsageError(f"Run {run.model} without the launcher. {API_ADVICE}")
    if capabilities_of(model_class).is_engine:
        raise UsageError(f"Run {run.model} without the launcher, and with --workers {place.size}.")
    return place


def _place_of_call(run: RunConfig, model: LM | None) -> Place | None:
    """A script may call from one rank alone, so ranks join only if the model is made for it."""
    if run.workers or run.ray_address:
        return None
    if model is not None:
        joins = capabilities_of(model).ranks_in_step or getattr(model, "world_size", 1) > 1
        return (launched() or _place_in_process_group()) if joins else None
    if (place := launched()) is None:
        return None
    model_class = MODELS.get(run.model)
    return (
        None
        if capabilities_of(model_class).is_api or capabilities_of(model_class).is_engine
        else place
    )


def _place_in_process_group() -> Place | None:
    """For processes that a script has spawned itself."""
    if (distributed := _process_group()) is None or distributed.get_world_size() == 1:
        return None
    rank = distributed.get_rank()
    return Place(rank, distributed.get_world_size(), local_rank=rank)


def _process_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    is_up = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if is_up else None
