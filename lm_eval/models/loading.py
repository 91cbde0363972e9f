"""Builds a backend from a run's options, and sets up the process that it runs in."""

import inspect
import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from lm_eval.config.run import RunConfig, Seeds
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.backend import LM, Backend
from lm_eval.core.corrections import MATCH_UPSTREAM, corrections_of
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.models.adapter import as_backend

# Upstream's command line always passes these, so a plugin may require them.
_COMMAND_LINE_DEFAULTS = {"batch_size": 1, "device": "cuda:0"}


def create_backend(model_class: type[LM], run: RunConfig) -> Backend:
    return backend_of(create_model(model_class, run), run)


def backend_of(model: LM, run: RunConfig) -> Backend:
    """The adapter of an upstream-style model follows the run. A backend is never altered."""
    backend = as_backend(model, run.model_corrections)
    if run.matches_upstream and (own := corrections_of(backend)) and not own.match_upstream:
        raise UsageError(
            f"This {type(model).__name__} was built with its corrections on. To match upstream, "
            "pass match_upstream=True to its constructor."
        )
    return backend


def create_model(model_class: type[LM], run: RunConfig) -> LM:
    arguments = dict(run.model_args)
    if run.trust_remote_code:
        arguments["trust_remote_code"] = True
    arguments.pop(MATCH_UPSTREAM, None)
    if run.matches_upstream and corrections_of(model_class):
        arguments[MATCH_UPSTREAM] = True
    flags = {name: getattr(run, name) for name in ("batch_size", "max_batch_size", "device")}
    parameters = inspect.signature(model_class).parameters
    for name, default in _COMMAND_LINE_DEFAULTS.items():
        if name in parameters and parameters[name].default is inspect.Parameter.empty:
            flags[name] = flags[name] or default
    flags = {name: value for name, value in flags.items() if value is not None}
    # A class that builds itself in its own way may take other arguments than its constructor.
    if _overrides(model_class, "create_from_arg_obj"):
        return model_class.create_from_arg_obj(arguments, flags)
    if _overrides(model_class, "create_from_arg_string"):
        pairs = [_as_pair(key, value) for key, value in arguments.items()]
        if all(pairs):  # an object, such as a live model, can only go to the constructor
            return model_class.create_from_arg_string(",".join(pairs), flags)
    _check_arguments(model_class, run.model, {**flags, **arguments})
    return model_class.create_from_arg_obj(arguments, flags)


def seed_libraries(seeds: Seeds, offset: int = 0) -> None:
    """For plugins and tasks' own code. Nothing of ours draws from a global generator.

    Copies of a model each take another `offset`, or their samples would repeat one another.
    """
    if seeds.python is not None:
        random.seed(seeds.python + offset)
    if seeds.numpy is not None:
        np.random.seed((seeds.numpy + offset) % 2**32)
    if seeds.torch is not None and (torch := sys.modules.get("torch")):
        torch.manual_seed(seeds.torch + offset)


@contextmanager
def random_state_kept(seeds: Seeds) -> Iterator[None]:
    """A generator that the run doesn't seed moves on, or two runs would draw the same samples."""
    with ExitStack() as stack:
        if seeds.python is not None:
            stack.callback(random.setstate, random.getstate())
        if seeds.numpy is not None:
            stack.callback(np.random.set_state, np.random.get_state())
        if seeds.torch is not None:
            _keep_torch_state(stack)
        yield


class Place(NamedTuple):
    """Where this process stands among those that `torchrun` or `accelerate launch` started."""

    rank: int
    size: int
    local_rank: int  # among the processes of this machine


def launched() -> Place | None:
    """None for a lone process. Some schedulers set RANK alone, for jobs that are independent."""
    numbers = [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")]
    if not all(map(str.isdecimal, numbers)):
        return None
    place = Place(*map(int, numbers))
    return place if place.size > 1 else None


def _keep_torch_state(stack: ExitStack) -> None:
    if (torch := sys.modules.get("torch")) is None:
        # The run may import it, and must not leave it with a seed that the caller never chose.
        stack.callback(lambda: "torch" in sys.modules and sys.modules["torch"].seed())
        return
    stack.callback(torch.set_rng_state, torch.get_rng_state())
    if torch.cuda.is_initialized():
        stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
    else:  # nothing has been drawn there yet, and to ask would start CUDA
        stack.callback(torch.cuda.manual_seed_all, torch.initial_seed())
    if torch.backends.mps.is_available():
        stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())


def _overrides(model_class: type[LM], method: str) -> bool:
    return inspect.getattr_static(model_class, method) is not inspect.getattr_static(LM, method)


def _as_pair(key: str, value: Any) -> str:
    """Text that reads back as this value, or else empty. Bare if possible: plugins may split it."""
    for pair in (f"{key}={value}", f"{key}={value!r}"):
        with suppress(ValueError):
            if parse_pairs(pair) == {key: value}:
                return pair
    return ""


def _check_arguments(model_class: type[LM], name: str, arguments: dict[str, Any]) -> None:
    signature = inspect.signature(model_class)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        unknown = [key for key in arguments if key not in signature.parameters]
        hint = "".join(did_you_mean(key, signature.parameters) for key in unknown)
        raise UsageError(f"--model_args for {name}: {error}.{hint}") from error
