"""Reads `--model_args`, builds a backend from them, and sets up the process that it runs in."""

import inspect
import os
import random
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from lm_eval.config.run import RunConfig, Seeds
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.backend import LM, Backend
from lm_eval.core.corrections import MATCH_UPSTREAM, MODEL_SWITCHES, corrections_of
from lm_eval.core.errors import UsageError, did_you_mean, flags
from lm_eval.models.adapter import as_backend
from lm_eval.models.tool_calling import ToolFormat

SomeOptions = TypeVar("SomeOptions", bound="ModelOptions")

# Upstream's command line always passes these, so a plugin may require them.
_COMMAND_LINE_DEFAULTS = {"batch_size": 1, "device": "cuda:0"}


class ModelOptions(BaseModel):
    """The base of each backend's arguments.

    A field that is given as None takes its default. Errors never quote the value of a field with
    `repr=False`, which may be a secret. With `extra="allow"`, other names go to `others`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    aliases: ClassVar[Mapping[str, str]] = {}  # another name, to the field that it means
    unsupported: ClassVar[Mapping[str, str]] = {}  # upstream's names, to what to do instead

    @classmethod
    def read(cls: type[SomeOptions], arguments: Mapping[str, Any]) -> SomeOptions:
        known = {*cls.model_fields, *cls.aliases}
        given = {k: v for k, v in arguments.items() if v is not None or k not in known}
        for name, advice in cls.unsupported.items():
            if given.pop(name, None):
                raise UsageError(f"This backend doesn't support {name}. {advice}")
        for alias in cls.aliases.keys() & given.keys():
            if (name := cls.aliases[alias]) in given:
                raise UsageError(f"{alias} and {name} are the same argument; give only one.")
            given[name] = given.pop(alias)
        if cls.model_config["extra"] == "forbid":
            cls.refuse_unknown(given)
        try:
            return cls(**given)
        except ValidationError as error:
            # Not chained, since pydantic's own text quotes the value.
            raise UsageError(cls._explain(error.errors()[0])) from None

    @classmethod
    def take_from(cls: type[SomeOptions], arguments: dict[str, Any]) -> SomeOptions:
        """Read this class's fields, and remove them from `arguments`."""
        return cls.read({k: arguments.pop(k) for k in cls.model_fields if k in arguments})

    @classmethod
    def refuse_unknown(cls, names: Iterable[str], also_known: Collection[str] = ()) -> None:
        """`also_known` are the names that the library behind the backend takes."""
        known = {*cls.model_fields, *MODEL_SWITCHES, *also_known}
        if unknown := next((name for name in names if name not in known), None):
            raise UsageError(f"Unknown model argument {unknown!r}.{did_you_mean(unknown, known)}")

    @property
    def others(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        cause = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:  # from a check of several fields, which words its own sentence
            return str(cause)
        name = str(problem["loc"][0])
        field = cls.model_fields.get(name)
        is_shown = field and field.repr and problem["type"] != "missing"
        value = f"={problem['input']!r}" if is_shown else ""
        return f"Bad model argument {name}{value}: {cause}."


def _read_batch_size(value: Any) -> Any:
    if re.fullmatch(r"auto(:[\d.]+)?", str(value)):
        return None
    if not str(value).isdecimal():
        raise ValueError("it must be a whole number or auto")
    return value


class TokenOptions(ModelOptions):
    """The arguments that `hf`, `vllm` and `sglang` all take."""

    model_config = ConfigDict(extra="allow")

    trust_remote_code: bool = False
    batch_size: Annotated[PositiveInt | None, BeforeValidator(_read_batch_size)] = None
    max_batch_size: PositiveInt | None = None
    add_bos_token: bool | None = None
    prefix_token_id: NonNegativeInt | None = None
    think_end_token: NonNegativeInt | str | None = Field(default=None, union_mode="left_to_right")
    enable_thinking: bool | None = None
    chat_template_args: dict[str, Any] = Field(default_factory=dict)
    tool_format: ToolFormat = "auto"
    fast: bool = True

    @property
    def template_arguments(self) -> dict[str, Any]:
        thinking = {} if self.enable_thinking is None else {"enable_thinking": self.enable_thinking}
        return {**self.chat_template_args, **thinking}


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


def refuse_uncalled_hooks(model_class: type, names: Iterable[str], advice: str) -> None:
    """Upstream calls these methods and we don't, so an override would be ignored without a word."""
    if hook := next((name for name in names if hasattr(model_class, name)), None):
        raise UsageError(f"{model_class.__name__}.{hook} would never be called. {advice}")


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
        raise UsageError(f"{flags().model_args} for {name}: {error}.{hint}") from error
