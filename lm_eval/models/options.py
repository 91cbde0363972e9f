"""Reads and checks `--model_args`, in the same way for every backend."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from lm_eval.core.corrections import MODEL_SWITCHES
from lm_eval.core.errors import UsageError, did_you_mean

SomeOptions = TypeVar("SomeOptions", bound="ModelOptions")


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
    fast: bool = True

    @property
    def template_arguments(self) -> dict[str, Any]:
        thinking = {} if self.enable_thinking is None else {"enable_thinking": self.enable_thinking}
        return {**self.chat_template_args, **thinking}


def first_line(error: BaseException) -> str:
    """A library's reason for refusing an argument, without the advice and traces that follow."""
    return str(error).strip().partition("\n")[0]
