"""The model arguments of every API backend."""

import logging
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from lm_eval.core.corrections import MODEL_SWITCHES
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.models.images import ImageRules

logger = logging.getLogger(__name__)

_ALIASES = {"pretrained": "model", "engine": "model", "auth_token": "api_key"}
# Existing commands pass these, and they mean nothing to an API.
_WITHOUT_EFFECT = frozenset({"device", "max_batch_size", "truncate"})


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    model: str | None = None
    base_url: str | None = Field(default=None, repr=False)
    api_key: str | None = Field(default=None, repr=False)
    header: dict[str, str] = Field(default={}, repr=False)
    extra_body: dict[str, Any] = Field(default={}, repr=False)
    verify_certificate: bool = True
    ca_cert_path: str | None = None

    num_concurrent: PositiveInt = 64
    requests_per_minute: PositiveFloat | None = None
    max_retries: NonNegativeInt = 6  # attempts, the first included, as upstream counts them
    timeout: PositiveFloat = 900
    stream: bool = True
    batch_size: PositiveInt = 1

    max_gen_toks: PositiveInt | Literal["auto"] | None = None
    seed: int | None = None
    eos_string: str | None = None
    think_end_token: str | None = Field(default=None, strict=True)

    tokenizer: str | None = None
    tokenizer_backend: Literal["auto", "huggingface", "tiktoken", "remote", "none"] = "auto"
    tokenized_requests: bool = True
    max_length: int | None = Field(default=None, gt=2)
    add_bos_token: bool = False
    custom_prefix_token_id: NonNegativeInt | None = None
    revision: str = "main"
    trust_remote_code: bool = False
    use_fast_tokenizer: bool = True

    price_in: NonNegativeFloat | None = None
    price_out: NonNegativeFloat | None = None


def read_options(arguments: Mapping[str, Any]) -> Options:
    _check_names(arguments)
    given = {name: value for name, value in arguments.items() if value is not None}
    given = {name: given[alias] for alias, name in _ALIASES.items() if alias in given} | given
    if arguments.get("tokenizer_backend", "auto") in (None, "None"):
        given["tokenizer_backend"] = "none"
    if str(given.get("batch_size")).startswith("auto"):
        del given["batch_size"]
    if ("price_in" in given) != ("price_out" in given):
        raise UsageError("Give both price_in and price_out, in US dollars per million tokens.")
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        # Pydantic's own text quotes the value, which may be a secret.
        problem = error.errors()[0]
        raise UsageError(f"Model argument {problem['loc'][0]}: {problem['msg']}.") from None


def _check_names(arguments: Mapping[str, Any]) -> None:
    known = {*Options.model_fields, *ImageRules.model_fields, *_ALIASES, *_WITHOUT_EFFECT}
    known |= MODEL_SWITCHES
    for name in sorted(arguments.keys() - known):
        if suggestion := did_you_mean(name, known - _WITHOUT_EFFECT):
            raise UsageError(f"Unknown model argument {name!r}.{suggestion}")
        # Upstream accepts any name, so commands in the wild carry arguments of other backends.
        logger.warning(
            "The model argument %r has no effect on an API backend. "
            "Settings for the server go in --gen_kwargs or extra_body.",
            name,
        )
