"""From `--model` and its arguments to a backend."""

import inspect
import random
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from lm_eval.config.run import RunConfig, Seeds
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.backend import Backend
from lm_eval.core.corrections import MATCH_UPSTREAM, Corrections, corrections_of
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.lm import LM
from lm_eval.models.adapter import as_backend

# Upstream's command line always passes these, so a plugin may require them.
_COMMAND_LINE_DEFAULTS = {"batch_size": 1, "device": "cuda:0"}


def create_backend(model_class: type[LM], run: RunConfig) -> Backend:
    return backend_of(create_model(model_class, run), run)


def backend_of(model: LM, run: RunConfig) -> Backend:
    """The adapter of an upstream-style model follows the run. A backend is never altered."""
    switches = {**run.model_args, MATCH_UPSTREAM: run.matches_upstream}
    backend = as_backend(model, Corrections.read(switches))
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
