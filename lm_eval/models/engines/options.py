"""The model arguments that both engines' backends take."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar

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
from lm_eval.core.records import DEFAULT_MAX_TOKENS

SomeOptions = TypeVar("SomeOptions", bound="Options")
Location = Annotated[str, BeforeValidator(str), Field(min_length=1)]


def _none_if_auto(value: Any) -> Any:
    return None if str(value).startswith("auto") else value


class Options(BaseModel):
    """Other arguments are kept in `model_extra`, for the engine."""

    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)

    pretrained: Location
    revision: str | None = None
    trust_remote_code: bool = False
    tokenizer_mode: str = "auto"
    lora_local_path: Location | None = None
    device: str | None = None
    batch_size: Annotated[PositiveInt | None, BeforeValidator(_none_if_auto)] = None
    max_batch_size: PositiveInt | None = None

    max_model_len: Annotated[int, Field(gt=2)] | None = None
    max_gen_toks: PositiveInt | Literal["auto"] = DEFAULT_MAX_TOKENS
    truncation_side: Literal["left", "middle", "right"] = "left"
    add_bos_token: bool | None = None
    prefix_token_id: NonNegativeInt | None = None
    seed: NonNegativeInt = 1234
    think_end_token: Annotated[NonNegativeInt | str | None, Field(union_mode="left_to_right")] = (
        None
    )
    enable_thinking: bool | None = None
    chat_template_args: dict[str, Any] = Field(default_factory=dict)

    fast: bool = True

    @property
    def for_engine(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def template_arguments(self) -> dict[str, Any]:
        thinking = {} if self.enable_thinking is None else {"enable_thinking": self.enable_thinking}
        return {**self.chat_template_args, **thinking}


def read_options(
    schema: type[SomeOptions], arguments: Mapping[str, Any], aliases: Mapping[str, str]
) -> SomeOptions:
    given = {name: value for name, value in arguments.items() if value is not None}
    for alias in aliases.keys() & given.keys():
        if aliases[alias] in given:
            raise UsageError(f"{alias} and {aliases[alias]} are the same argument; give only one.")
        given[aliases[alias]] = given.pop(alias)
    if not given.get("pretrained"):
        raise UsageError("Name the model: --model_args pretrained=<hub name or folder>.")
    try:
        return schema(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(
            f"Bad model argument {problem['loc'][0]}={problem['input']!r}: {problem['msg']}."
        ) from error


def refuse_unknown(options: Options, engine_takes: Collection[str]) -> None:
    for name in options.for_engine:
        if name not in engine_takes:
            known = {*type(options).model_fields, *MODEL_SWITCHES, *engine_takes}
            raise UsageError(f"Unknown model argument {name!r}.{did_you_mean(name, known)}")
