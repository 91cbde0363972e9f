"""The one parser of model arguments."""

from collections.abc import Mapping
from typing import ClassVar

import pytest
from pydantic import Field

from lm_eval.core.errors import UsageError
from lm_eval.models.loading import ModelOptions, TokenOptions


class Example(ModelOptions):
    aliases: ClassVar[Mapping[str, str]] = {"length": "size"}
    unsupported: ClassVar[Mapping[str, str]] = {"plan": "Use size."}

    size: int = 1
    secret: int = Field(default=0, repr=False)


@pytest.mark.parametrize(
    ("arguments", "size"), [({"size": None}, 1), ({"length": "3"}, 3), ({"plan": None}, 1)]
)
def test_none_means_the_default_and_an_alias_its_field(arguments, size):
    assert Example.read(arguments).size == size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": "big"}, "Bad model argument size='big'"),
        ({"sise": 2}, "Unknown model argument 'sise'. Did you mean 'size'"),
        ({"size": 2, "length": 2}, "give only one"),
        ({"plan": "auto"}, "doesn't support plan. Use size."),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        Example.read(arguments)


def test_a_secret_is_never_quoted():
    with pytest.raises(UsageError, match="Bad model argument secret:") as caught:
        Example.read({"secret": "hunter2"})
    assert "hunter2" not in str(caught.value)
    assert caught.value.__suppress_context__


def test_none_reaches_the_library_behind_a_backend():
    assert TokenOptions.read({"sliding_window": None}).others == {"sliding_window": None}
