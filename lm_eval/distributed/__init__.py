"""Where a run's model lives: in this process, in Ray actors, or in the ranks of a launcher."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, Backend, capabilities_of
from lm_eval.core.errors import UsageError, require
from lm_eval.distributed.ranks import RankBackend, Ranks, RankZeroFailed, join_ranks
from lm_eval.models import MODELS
from lm_eval.models.loading import Place, backend_of, create_backend, launched, seed_libraries

_API_ADVICE = "An API needs no copies: set num_concurrent in --model_args instead."


def check_model(run: RunConfig, model: LM | None) -> None:
    """Refuse what is plainly wrong without importing the backend."""
    if model is None:
        if ".py:" in run.model:
            raise UsageError(
                f"For a function, give --model function --model_args function={run.model}"
            )
        if "://" in run.model:
            raise UsageError(
                "An address goes into --model_args as base_url, with --model api for a server in "
                "OpenAI's format, or --model http for your own endpoint."
            )
        MODELS.check(run.model)
    if (run.workers or 1) > 1 or run.ray_address:
        if model is not None:
            raise UsageError("Workers build their own copies: name the backend, with model_args.")
        require("ray", extra="ray")


def open_backend(run: RunConfig, model: LM | None, ranks: Ranks | None) -> Backend:
    """`model` is the caller's own object, if there is one. Otherwise the run names the backend."""
    if ranks:
        return RankBackend(ranks, run, model)
    if model is not None:
        seed_libraries(run.seed)
        return backend_of(model, run)
    model_class = MODELS.get(run.model)  # first, as it may import torch
    seed_libraries(run.seed)
    run = _with_workers_from_arguments(model_class, run)
    if (run.workers or 1) == 1 and not run.ray_address:
        return create_backend(model_class, run)
    workers = _checked_workers(model_class, run)
    if run.dry_run:
        return create_backend(model_class, run)
    require("ray", extra="ray")
    from lm_eval.distributed.ray_backend import RayBackend

    return RayBackend(model_class, run, workers)


@contextmanager
def ranks_of_command(run: RunConfig) -> Iterator[Ranks | None]:
    """Join the launcher's other processes, if any. Rank 0 prints, and gives the exit status."""
    place = _place_of_command(run)
    if place and place.rank:
        logging.getLogger("lm_eval").setLevel(logging.ERROR)
    # Were another rank to fail too, the launcher might kill rank 0 before it has said why.
    with suppress(RankZeroFailed):
        with join_ranks(place, run, None) as ranks:
            yield ranks
        # We make no process group. A model may have, and one that is left can crash the exit.
        if distributed := _process_group():
            distributed.destroy_process_group()


def ranks_of_call(run: RunConfig, model: LM | None) -> AbstractContextManager[Ranks | None]:
    """A script may call from one rank alone, so ranks join only if the model is made for it."""
    return join_ranks(_place_of_call(run, model), run, model)


def _with_workers_from_arguments(model_class: type[LM], run: RunConfig) -> RunConfig:
    name, arguments = capabilities_of(model_class).workers_argument, dict(run.model_args)
    size = arguments.pop(name, None) if name else None
    if not isinstance(size, int) or size < 2:
        return run
    if run.workers not in (None, size):
        raise UsageError(f"--workers and {name} mean the same; give only one.")
    return run.model_copy(update={"workers": size, "model_args": arguments})


def _checked_workers(model_class: type[LM], run: RunConfig) -> int:
    if capabilities_of(model_class).is_api:
        raise UsageError(f"--workers is for local models, not {run.model}. {_API_ADVICE}")
    if capabilities_of(model_class).ranks_in_step:
        raise UsageError(f"{run.model} spans processes. Start it with torchrun, not --workers.")
    if run.model_args.get("allow_missing_weights"):
        raise UsageError("With allow_missing_weights each worker would be another random model.")
    if run.workers is None:
        raise UsageError("--ray_address needs --workers, the number of copies to run there.")
    return run.workers


def _place_of_command(run: RunConfig) -> Place | None:
    place = launched()
    if place is None or run.workers == 1:
        return None
    if run.workers or run.ray_address:
        raise UsageError("Use either --workers, or torchrun or `accelerate launch`; not both.")
    capabilities = capabilities_of(MODELS.get(run.model))
    if capabilities.is_api:
        raise UsageError(f"Run {run.model} without the launcher. {_API_ADVICE}")
    if capabilities.is_engine:
        raise UsageError(f"Run {run.model} without the launcher, and with --workers {place.size}.")
    return place


def _place_of_call(run: RunConfig, model: LM | None) -> Place | None:
    if run.workers or run.ray_address:
        return None
    if model is not None:
        joins = capabilities_of(model).ranks_in_step or getattr(model, "world_size", 1) > 1
        return (launched() or _place_in_process_group()) if joins else None
    if (place := launched()) is None:
        return None
    capabilities = capabilities_of(MODELS.get(run.model))
    return None if capabilities.is_api or capabilities.is_engine else place


def _place_in_process_group() -> Place | None:
    """For processes that a script has spawned itself."""
    if (distributed := _process_group()) is None:
        return None
    rank = distributed.get_rank()
    return Place(rank, distributed.get_world_size(), local_rank=rank)


def _process_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    is_up = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if is_up else None
