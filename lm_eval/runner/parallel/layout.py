"""Decides where a run's model lives: in this process, in Ray actors or in a launcher's ranks."""

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.errors import UsageError, require
from lm_eval.core.lm import LM
from lm_eval.models import MODELS
from lm_eval.models.loading import backend_of, create_backend, seed_libraries
from lm_eval.runner.parallel.rank_backend import RankBackend
from lm_eval.runner.parallel.ranks import Ranks

# The requests that keep a copy busy. A piece ends with its batch running empty.
_BATCH = 64
_ENGINE_BATCH = 256
API_ADVICE = "An API needs no copies: set num_concurrent in --model_args instead."


def check_model(run: RunConfig, model: LM | None) -> None:
    """What can be told without importing the backend."""
    if model is None:
        MODELS.check(run.model)
    if (run.workers or 1) > 1 or run.ray_address:
        if model is not None:
            raise UsageError("Workers build their own copies: name the backend, with model_args.")
        require("ray", extra="ray")


def open_backend(run: RunConfig, model: LM | None, ranks: Ranks | None) -> Backend:
    if ranks:
        return RankBackend(ranks, run, model, batch=_BATCH)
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
    from lm_eval.runner.parallel.ray_backend import RayBackend

    if capabilities_of(model_class).is_engine:
        return RayBackend(model_class, run, workers, batch=_ENGINE_BATCH, gpus=1)
    return RayBackend(model_class, run, workers, batch=_BATCH, gpus=None)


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
        raise UsageError(f"--workers is for local models, not {run.model}. {API_ADVICE}")
    if capabilities_of(model_class).ranks_in_step:
        raise UsageError(f"{run.model} spans processes. Start it with torchrun, not --workers.")
    if run.model_args.get("allow_missing_weights"):
        raise UsageError("With allow_missing_weights each worker would be another random model.")
    if run.workers is None:
        raise UsageError("--ray_address needs --workers, the number of copies to run there.")
    return run.workers
