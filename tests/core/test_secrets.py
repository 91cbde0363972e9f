import pytest

from lm_eval.core import secrets
from lm_eval.core.format import printable
from lm_eval.core.secrets import redact, redact_known, register_secret, without_secrets


@pytest.fixture(autouse=True)
def no_secret_is_known(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


def test_arguments_are_masked_by_name_and_then_wherever_they_recur():
    arguments = {"api_key": "made-up-key-1", "header": {"X-Api-Key": "made-up-key-2"}}
    assert without_secrets(arguments) == {"api_key": "***", "header": {"X-Api-Key": "***"}}
    assert redact("bad key made-up-key-1 or made-up-key-2") == "bad key *** or ***"


def test_arguments_that_only_sound_secret_are_kept():
    arguments = {"think_end_token": "</think>", "add_bos_token": True, "tokenizer": "gpt2"}
    assert without_secrets(arguments) == arguments


def test_credentials_leave_a_url():
    url = "https://me:made-up-pass@host/v1?api-version=2&key=made-up-key-3"
    assert redact(f"at {url}") == "at https://***@host/v1?api-version=2&key=***"


def test_a_key_in_the_environment_is_masked(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "made-up-key-4")
    assert redact("made-up-key-4 was refused") == "*** was refused"


def test_an_unrelated_variable_never_changes_an_answer(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "swordfish")
    assert redact("swordfish") == "***"
    assert redact_known("swordfish") == "swordfish"


@pytest.mark.parametrize(
    "name",
    [
        "openaiApiKey",
        "OpenAIAPIKey",
        "OPENAI-API-KEY",
        "azure.key",
        "clientSecret",
        "hfToken",
        "awsSessionToken",
        "my_access_token",
        "authtoken",
    ],
)
def test_a_keys_name_is_known_however_it_is_spelt(name):
    assert without_secrets({name: "made-up-key-5"}) == {name: "***"}
    assert redact("made-up-key-5") == "***"


def test_a_header_is_shown_only_if_it_chooses_the_model():
    header = {"x-portkey-provider": "together-ai", "x-portkey-api-key": "made-up-6", "x-id": "me"}
    shown = {"x-portkey-provider": "together-ai", "x-portkey-api-key": "***", "x-id": "***"}
    assert without_secrets({"header": header}) == {"header": shown}
    assert redact("together-ai made-up-6") == "together-ai ***"


@pytest.mark.parametrize("key", ["anything", "Placeholder", "12345678"])
def test_a_placeholder_key_is_masked_in_messages_and_not_in_answers(key):
    register_secret(key)
    assert (redact(f"It is {key}."), redact_known(f"It is {key}.")) == (
        "It is ***.",
        f"It is {key}.",
    )


def test_a_mark_that_reorders_text_is_shown_and_not_obeyed():
    assert printable("a\u202eb\u2067c שלום") == "a\\u202eb\\u2067c שלום"
