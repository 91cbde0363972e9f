"""The keys of task files and run files, and how settings are checked against them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema
from pydantic_core import ErrorDetails

from lm_eval.config.loader import ConfigError, Problem, Settings
from lm_eval.core.errors import did_you_mean
from lm_eval.core.secrets import without_secrets

Model = TypeVar("Model", bound=BaseModel)

UNKNOWN_KEY = "unknown key."

Function = Annotated[
    Callable[..., Any], WithJsonSchema({"title": "!function", "type": ["string", "object"]})
]


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def one_or_many(item: Any) -> BeforeValidator:
    """Lets a single item stand for a list of one."""
    return BeforeValidator(as_list, json_schema_input_type=list[item] | item)


class Section(BaseModel):
    """A mapping in a file. A key that we don't know is a mistake, not something to skip."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def setting(default: Any, description: str, **limits: Any) -> Any:
    """An optional key. Editors show the description, through the JSON Schema."""
    return Field(default, description=description, **limits)


def parse_settings(model: type[Model], settings: Settings) -> Model:
    try:
        return model.model_validate(settings.values)
    except ValidationError as error:
        raise ConfigError(_problems(error, settings, model)) from error


def _problems(
    error: ValidationError, settings: Settings, model: type[BaseModel]
) -> Iterator[Problem]:
    # A value that fits no member of a union fails once for each.
    by_key: dict[tuple[str | int, ...], list[ErrorDetails]] = {}
    for detail in error.errors():
        by_key.setdefault(_written_key(detail, settings.values), []).append(detail)
    for key, details in by_key.items():
        if not any(other[: len(key)] == key != other for other in by_key) or not key:
            yield settings.source.problem(key, _cause(details, _keys_at(model, key[:-1])))


def _written_key(detail: ErrorDetails, values: Any) -> tuple[str | int, ...]:
    """An error's location without the names of union members that pydantic puts in it."""
    key = []
    for step in detail["loc"]:
        if (isinstance(values, dict) and step in values) or (
            isinstance(values, list) and isinstance(step, int)
        ):
            key.append(step)
            values = values[step]  # type: ignore[index]
    return (*key, detail["loc"][-1]) if detail["type"] == "missing" else tuple(key)


def _cause(details: list[ErrorDetails], known_keys: Collection[str]) -> str:
    first = details[0]
    if first["type"] == "extra_forbidden":
        name = str(first["loc"][-1])
        # `include` and `for_each` are gone before any model sees them.
        return UNKNOWN_KEY + did_you_mean(name, [*known_keys, "include", "for_each"], most=2)
    if first["type"] == "missing":
        written = first["input"] if isinstance(first["input"], dict) else ()
        close = get_close_matches(str(first["loc"][-1]), map(str, written), n=1, cutoff=0.8)
        return "this key is required." + (f" Is {close[0]!r} a misspelling?" if close else "")
    if first["type"] == "literal_error":
        allowed = first["ctx"]["expected"]
        hint = did_you_mean(str(first["input"]), allowed.split("'")[1::2], most=1)
        return f"expected {allowed}, not {first['input']!r:.80}.{hint}"
    if first["type"] == "value_error":
        return str(first["ctx"]["error"])
    messages = (detail["msg"].partition(", unable to ")[0] for detail in details)
    expected = dict.fromkeys(message.removeprefix("Input should be ") for message in messages)
    wanted = " or ".join(expected).replace("callable", "a !function")
    is_unquoted = isinstance(first["input"], bool | float) and "string" in wanted
    hint = " In YAML, put quotes around text such as no, on and 1.10." if is_unquoted else ""
    return f"expected {wanted}, not {without_secrets(first['input'])!r:.80}.{hint}"


def _keys_at(model: type[BaseModel], steps: Sequence[str | int]) -> Collection[str]:
    """The keys of the section that these steps lead to."""
    for step in steps:
        if isinstance(step, str) and step in model.model_fields:
            model = next(_sections_in(model.model_fields[step].annotation), model)
    return model.model_fields


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _sections_in(argument)
    is_class = isinstance(annotation, type) and not get_args(annotation)
    if is_class and issubclass(annotation, Section):
        yield annotation
