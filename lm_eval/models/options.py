"""Reads and checks `--model_args`, in the same way for every backend."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from lm_eval.core.corrections import MODEL_SWITCHES
from lm_eval.core.errors import UsageError, did_you_mean

SomeOptions = TypeVar("SomeOptions", bound="ModelOptions")


class ModelOptions(BaseModel):
    """The base of each backend's arguments.

    A field that is given as None takes its default. Errors never quote the value of a field with
    `repr=False`, which may be a secret. With `extra="allow"`, other names go to `model_extra`.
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
