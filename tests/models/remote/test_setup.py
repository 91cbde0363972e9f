"""Arguments, addresses, credentials and prices. Default addresses are read, never called."""

import base64
import json
import re
import socket
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trustme

from lm_eval.core.errors import EvalError, UsageError
from lm_eval.models import MODELS, openai_completions
from lm_eval.models.remote import dispatch, endpoint
from lm_eval.models.remote.replies import MASKED
from tests.models.remote.asking import ask, ask_one, backend, numbered, run_quiz
from tests.models.remote.server import Raw, Say, error, serve
from tests.support import read_results

KEY = "not-a-real-key"
LOCAL = "http://127.0.0.1:9/v1"  # never called


def build(name="api", **arguments):
    return MODELS.get(name)(**{"model": "some-model", "base_url": LOCAL} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_concurent": 4}, "Did you mean 'num_concurrent'"),
        ({"num_concurrent": 0}, "num_concurrent=0: .*greater than 0"),
        ({"think_end_token": 5}, "think_end_token=5: .*string"),
        ({"price_in": 1}, "both price_in and price_out"),
        ({"base_url": None}, "base_url=http"),
        ({"base_url": "localhost:8000"}, "must be an HTTP address"),
        ({"base_url": "http://localhost:port"}, "must be an HTTP address"),
    ],
)
def test_a_mistaken_argument_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        build(**arguments)


def test_upstreams_arguments_are_accepted(caplog):
    model = MODELS.get("local-completions").create_from_arg_string(
        f"pretrained=m,base_url={LOCAL},tokenizer_backend=None,truncate=True,gpu_memory=0.9",
        {"batch_size": "auto:4", "device": "cuda:0", "max_batch_size": 8},
    )
    assert (model.model, model.options.batch_size, model.window) == ("m", 1, None)
    assert [record.notice.data for record in caplog.records] == [{"name": "gpu_memory"}]
    assert type(model) is openai_completions.LocalCompletionsAPI


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("", "/v1/chat/completions"),
        ("/api/v1/", "/api/v1/chat/completions"),
        ("/v1?api-version=2", "/v1/chat/completions?api-version=2"),
        ("/my/endpoint", "/my/endpoint"),
    ],
)
def test_a_short_address_is_completed(given, used):
    assert build(base_url=f"http://localhost{given}").endpoint.url == f"http://localhost{used}"


def test_a_hosted_service_needs_its_key_only_to_be_called(monkeypatch):
    monkeypatch.setattr(dispatch, "Dispatcher", lambda *_: pytest.fail("it was called"))
    model = MODELS.get("anthropic-chat")(model="some-model")
    model.check_requests(numbered(1))
    with pytest.raises(UsageError, match="ANTHROPIC_API_KEY"):
        ask_one(model)


@pytest.mark.parametrize("name", ["x-portkey-provider", "x-portkey-virtual-key", "X-Author"])
def test_a_header_that_may_pick_the_model_is_part_of_its_identity(name):
    first, second = (build(header={name: value}).identity() for value in ("groq", "together-ai"))
    assert first != second


def test_identity_follows_what_changes_replies_and_nothing_else():
    same = [{}, {"num_concurrent": 2}, {"api_key": KEY}, {"header": {"api-key": KEY}}]
    assert len({json.dumps(build(**arguments).identity()) for arguments in same}) == 1
    different = [
        {},
        {"model": "other"},
        {"base_url": f"{LOCAL}/other"},
        {"header": {"x-route": "canary"}},
        {"extra_body": {"reasoning_effort": "low"}},
        {"think_end_token": "</think>"},
        {"strict_reasoning": True},
        {"max_gen_toks": 9},
    ]
    assert len({json.dumps(build(**arguments).identity()) for arguments in different}) == 8


@pytest.mark.parametrize(
    ("name", "released_class"),
    [
        ("anthropic-chat", "remote.anthropic.AnthropicChat"),
        ("api", "remote.openai.LocalChatCompletion"),
        ("openai-chat-completions", "remote.openai.OpenAIChatCompletion"),
        ("local-completions", "remote.completions.LocalCompletionsAPI"),
        ("openai-completions", "remote.completions.OpenAICompletionsAPI"),
        ("sglang-generate", "engines.sglang_server.SGLangGenerateAPI"),
        ("textsynth", "remote.textsynth.TextSynthLM"),
    ],
)
def test_identity_is_that_of_the_first_release(name, released_class):
    assert build(name, tokenizer_backend="none").identity() == {
        "backend": f"lm_eval.models.{released_class}",
        "url": build(name).endpoint.url,
        "headers": None,
        "extra_body": {},
        "model": "some-model",
        **dict.fromkeys(["max_gen_toks", "seed", "eos_string", "think_end_token"]),
        "strict_reasoning": False,
        **({"tokens": None} if "Completions" in released_class or "sglang" in name else {}),
    }


def test_a_users_subclass_has_an_identity_of_its_own():
    namesake = type("LocalChatCompletion", (MODELS.get("api"),), {"__module__": "mine"})
    assert namesake(base_url=LOCAL).identity()["backend"] == "mine.LocalChatCompletion"


@pytest.fixture(params=["api_key", "auth_token", "header", "query", "login", "environment"])
def with_key(request, monkeypatch):
    def make(server):
        if request.param == "environment":
            monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
        arguments = {
            "header": {"header": {"X-Api-Key": KEY}},
            "query": {"base_url": f"{server.url}?key={KEY}"},
            "login": {"base_url": server.url.replace("//", f"//me:{KEY}@")},
            "environment": {},
        }
        return backend(server, **arguments.get(request.param, {request.param: KEY}))

    return make


def test_a_key_reaches_the_server_and_comes_back_nowhere(with_key, caplog):
    def respond(call):
        seen = f"{KEY} {dict(call.headers)} {call.request.url}"
        return {"q0": Say(seen, seen, model=seen), "q1": error(500, seen)}.get(
            call.prompt, error(401, seen)
        )

    login = base64.b64encode(f"me:{KEY}".encode()).decode()
    with serve(respond) as server:
        model = with_key(server)
        replies = ask(model, numbered(2))
        with pytest.raises(EvalError) as fatal:
            ask_one(model)
    sent = f"{dict(server.calls[0].headers)} {server.calls[0].request.url}"
    assert KEY in sent or login in sent
    shown = repr([replies, fatal.value, model.identity(), model.options, caplog.text])
    assert KEY not in shown
    assert login not in shown
    assert replies[0].caveats == (MASKED,)


def test_a_placeholder_key_changes_no_score(tmp_path, capsys):
    with serve(lambda call: "anything") as server:
        run_quiz(capsys, tmp_path, server, more=",api_key=anything", answer="anything")
    results = read_results(tmp_path)
    assert results["results"]["toy"]["exact_match,none"] == 1
    assert "anything" not in str(results["config"])


def test_an_answer_may_repeat_a_key_that_its_question_shows():
    with serve(lambda call: "token-abc123") as server:
        reply = ask_one(backend(server, api_key="token-abc123"), "Which key is in token-abc123?")
    assert (reply.value, reply.caveats) == ("token-abc123", ())


def test_a_key_in_the_environment_is_not_sent_beside_another_credential(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serve() as server:
        ask_one(backend(server, header={"api-key": "for-this-server"}))
    assert "Authorization" not in server.calls[0].headers


@pytest.mark.parametrize(
    ("name", "variable", "key"),
    [
        ("api", "OPENAI_API_KEY", "sk-proj-not-a-real-key"),
        ("local-completions", "OPENAI_API_KEY", "sk-notT3BlbkFJreal"),
        ("openai-responses", "OPENAI_API_KEY", "sk-svcacct-not-a-real-key"),
        ("anthropic-chat", "ANTHROPIC_API_KEY", "sk-ant-not-a-real-key"),
    ],
)
def test_a_providers_key_goes_to_another_host_only_when_named(name, variable, key, monkeypatch):
    monkeypatch.setenv(variable, key)
    own = f"api.{variable.partition('_')[0].lower()}.com"
    others = LOCAL, f"http://{own}/v1", f"https://{own}.example/v1", f"https://x{own[4:]}/v1"
    assert [build(name, base_url=url).endpoint.key for url in others] == [""] * len(others)
    assert build(name, base_url=f"https://{own}/v1").endpoint.key == key
    assert build(name, api_key_env=variable).endpoint.key == key


def test_a_server_gets_its_own_key_from_openais_variable_but_never_openais(monkeypatch, caplog):
    endpoint._warn_of_withheld_key.cache_clear()
    with serve() as server:
        for key in (KEY, "sk-proj-not-a-real-key"):
            monkeypatch.setenv("OPENAI_API_KEY", key)
            ask_one(backend(server))
        backend(server, "local-completions")
    assert [call.headers.get("Authorization") for call in server.calls] == [f"Bearer {KEY}", None]
    assert caplog.text.count("api_key_env=OPENAI_API_KEY") == 1


def test_a_key_that_http_cannot_carry_is_refused_without_being_shown():
    with serve() as server, pytest.raises(UsageError, match="HTTP forbids") as refusal:
        ask_one(backend(server, api_key=f"{KEY}\nmore"))
    assert KEY not in str(refusal.value)


def test_the_proxy_in_the_environment_is_used_unless_the_host_is_exempt(monkeypatch):
    with serve(lambda call: "direct") as server, serve(lambda call: "proxied") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1").replace("//", "//me:pw@"))
        assert ask_one(backend(server)).value == "proxied"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert ask_one(backend(server)).value == "direct"
    assert proxy.calls[0].headers["Proxy-Authorization"] == "Basic bWU6cHc="


def test_the_proxy_of_an_https_server_never_sees_the_key(monkeypatch):
    seen = []

    def refuse_tunnel():
        with proxy.accept()[0] as connection:
            seen.append(connection.recv(65536).decode())
            connection.sendall(b"HTTP/1.1 502 No\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=refuse_tunnel, daemon=True).start()
        address = f"127.0.0.1:{proxy.getsockname()[1]}"
        monkeypatch.setenv("https_proxy", f"http://{address}")
        with pytest.raises(EvalError, match="The proxy answered 502"):
            ask_one(build(base_url=f"https://{address}/v1", api_key=KEY, header={"x-key": KEY}))
    assert seen[0].startswith("CONNECT")
    assert KEY not in seen[0]


def test_a_private_certificate_is_trusted_only_when_asked(tmp_path, monkeypatch):
    authority, bundle = trustme.CA(), str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(bundle)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with serve(tls=tls) as server:
        with pytest.raises(EvalError, match="ca_cert_path"):
            ask_one(backend(server))
        with pytest.raises(UsageError, match="Can't read certificates"):
            ask_one(backend(server, ca_cert_path=str(tmp_path / "missing.pem")))
        assert ask_one(backend(server, ca_cert_path=bundle)).value == "7"
        assert ask_one(backend(server, verify_certificate=False)).value == "7"
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", bundle)
        assert ask_one(backend(server)).value == "7"


def test_the_price_is_the_users_or_the_providers_but_never_guessed_for_a_local_server():
    assert build(price_in=2, price_out=10).cost(1000, 100) == pytest.approx(0.003)
    hosted = MODELS.get("openai-chat-completions")
    assert hosted(model="gpt-4o-2024-08-06").cost(1000, 100) == pytest.approx(0.0035)
    assert hosted(model="no-such-model").cost(1000, 100) is None
    for url in (LOCAL, "https://localhost/v1"):
        assert hosted(model="gpt-4o-2024-08-06", base_url=url).cost(1000, 100) is None


def test_the_provider_in_the_manual_works(monkeypatch):
    manual = (Path(__file__).parents[3] / "docs" / "api-models.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    monkeypatch.setattr(MODELS, "_registered", {})
    monkeypatch.setenv("ACME_API_KEY", KEY)
    exec(example, {})
    answer = Raw({"output": "7\nQ", "done": "stop", "tokens": {"in": 4, "out": 2}})
    with serve(lambda call: answer if call.attempt else error(429, "wait")) as server:
        reply = ask_one(backend(server, "acme"), until=["\n"])
    assert (reply.value, reply.tokens_out, reply.timing.attempts) == ("7", 2, 2)
    assert server.calls[0].headers["Authorization"] == f"Bearer {KEY}"


def test_a_subclass_with_upstreams_private_hooks_is_refused_rather_than_ignored():
    with pytest.raises(UsageError, match="_create_payload would never be called"):
        type("Mine", (MODELS.get("anthropic-chat"),), {"_create_payload": None})


def test_generation_needs_neither_torch_nor_transformers():
    script = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
from tests.models.remote.asking import ask_one, backend
from tests.models.remote.server import serve
with serve() as server:
    for name in ("api", "local-completions"):
        print(ask_one(backend(server, name, tokenizer_backend="auto")).value)
"""
    root = Path(__file__).parents[3]
    done = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert done.stdout.split() == ["7", "7"], done.stderr
