from datetime import datetime

import pytest

from lm_eval.core.backend import Instance
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Generation, Message
from tests.models.remote.asking import ask, ask_one, backend, generating, numbered, scoring
from tests.models.remote.server import Raw, Say, serve

CHAT = (Message("system", "Be brief."), Message("user", "2+5?"))
GENERATORS = [
    "api",
    "local-chat-completions",
    "openai-chat-completions",
    "anthropic-chat",
    "local-completions",
    "openai-completions",
]


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("streamed", [True, False])
def test_a_reply_records_its_tokens_finish_model_and_timing(name, streamed):
    with serve(lambda call: Say("seven", finish="length", ignores_stream=not streamed)) as server:
        reply = ask_one(backend(server, name))
    assert (reply.value, reply.finish_reason) == ("seven", "length")
    assert (reply.tokens_in, reply.tokens_out, reply.served_model) == (10, 5, "served-model")
    assert reply.timing.with_retries == reply.timing.latency > 0
    assert (reply.timing.first_token is not None) == streamed
    assert len(server.calls) == 1


@pytest.mark.parametrize("name", ["api", "local-completions"])
@pytest.mark.parametrize("streamed", [True, False])
def test_a_reply_records_the_servers_fingerprint(name, streamed):
    with serve(lambda call: Say("7", fingerprint="fp_1")) as server:
        assert ask_one(backend(server, name, stream=streamed)).system_fingerprint == "fp_1"


PINNED = """gpt-4o-2024-05-13 gpt-4-0613 o3-mini-2025-01-31 openai/gpt-5-2025-08-07
    ft:gpt-4o-2024-08-06:acme::9aBc claude-3-5-sonnet-20241022 claude-haiku-4-5@20251001
    claude-opus-4-20250514 claude-sonnet-4-6 claude-opus-5 us.anthropic.claude-opus-4-6-v1"""
MOVING = """gpt-4o gpt-5.5 gpt-5-chat-latest claude-sonnet-4-5 claude-3-7-sonnet-latest
    claude-opus-5-latest gpt-oss-120b checkpoint-2026-10-01 gpt-neo-2000 my-claude-opus-5"""


def test_only_a_providers_snapshot_is_pinned():
    with serve() as server:
        names = (PINNED + " " + MOVING).split()
        pinned = [name for name in names if backend(server, model=name).is_pinned()]
    assert pinned == PINNED.split()


def test_plain_text_is_one_user_message_and_settings_reach_the_server():
    with serve() as server:
        ask_one(backend(server), "2+5?", until=list("abcde"), max_gen_toks=9, top_p=0.5)
    assert server.calls[0].path == "/v1/chat/completions"
    assert server.calls[0].body == {
        "model": "some-model",
        "messages": [{"role": "user", "content": "2+5?"}],
        "max_tokens": 9,
        "temperature": 0,
        "stop": list("abcd"),
        "seed": 1234,
        "top_p": 0.5,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_a_chat_goes_out_as_its_messages():
    with serve() as server:
        model = backend(server)
        ask_one(model, model.render_chat(CHAT, template=None, now=datetime.now()))
    assert server.calls[0].body["messages"] == [message.as_dict() for message in CHAT]


@pytest.mark.parametrize("name", GENERATORS)
def test_stops_are_applied_even_if_the_server_ignores_them(name):
    with serve(lambda call: Say("7\nQ: more", finish="length", ignores_stops=True)) as server:
        reply = ask_one(backend(server, name), until=["a", "b", "c", "d", "\n"])
    assert (reply.value, reply.finish_reason) == ("7", "stop")


@pytest.mark.parametrize("fixed_seed", [{}, {"seed": 5}])
@pytest.mark.parametrize("name", ["api", "local-completions"])
def test_each_draw_has_its_own_seed_and_the_same_one_next_time(name, fixed_seed):
    requests = generating("q", draws=4, temperature=0.8, **fixed_seed)
    with serve(lambda call: str(call.body["seed"])) as server:
        model = backend(server, name, batch_size=4)
        first, second = ([reply.value for reply in ask(model, requests)] for _ in range(2))
    assert len(set(first)) == 4
    assert first == second


@pytest.mark.parametrize("samples", [True, False])
def test_a_server_that_does_not_sample_is_noticed(samples, caplog):
    with serve(lambda call: str(call.number) if samples and call.prompt == "a" else "7") as server:
        ask(backend(server), generating("a", "b", draws=3, temperature=0.8))
    assert ("ignoring the temperature" in caplog.text) is not samples


def test_the_tasks_budget_wins_over_the_models():
    with serve() as server:
        model = backend(server, max_gen_toks=99)
        ask_one(model)
        ask_one(model, max_gen_toks=7)
        ask_one(model, max_gen_toks="auto")
    assert [call.body.get("max_tokens") for call in server.calls] == [99, 7, None]


def test_extra_body_adds_and_removes_fields():
    with serve() as server:
        ask_one(backend(server, extra_body={"top_k": 3, "temperature": None}))
    assert server.calls[0].body["top_k"] == 3
    assert "temperature" not in server.calls[0].body


@pytest.mark.parametrize("name", ["api", "anthropic-chat"])
def test_log_likelihoods_are_refused_before_any_request(name):
    with serve() as server, pytest.raises(UsageError, match=r"quiz.*--choices_as_letters"):
        ask(backend(server, name), [*numbered(2), *scoring(("a", " b"))])
    assert not server.calls


@pytest.mark.parametrize(
    ("model", "is_greedy"),
    [("gpt-4o-2024-05-13", True), ("gpt-3.5-turbo", True), ("o3-mini", False), ("gpt-5", False)],
)
def test_openai_reasoning_models_get_no_temperature_or_stops(model, is_greedy):
    with serve() as server:
        lm = backend(server, "openai-chat-completions", model=model)
        ask_one(lm, until=["\n"])
    body = server.calls[0].body
    assert (body["max_completion_tokens"], "max_tokens" in body) == (256, False)
    assert ("temperature" in body, "stop" in body) == (is_greedy, is_greedy)
    assert lm.effective_generation(Generation.from_kwargs({}))["do_sample"] is not is_greedy


def test_anthropic_gets_its_own_form_of_request(caplog):
    chat = (*CHAT, Message("assistant", "It is "))
    with serve() as server:
        ask_one(backend(server, "anthropic-chat", api_key="k-123"), chat, until=["\n\n", "Q:"])
    (call,) = server.calls
    assert (call.path, call.headers["x-api-key"]) == ("/v1/messages", "k-123")
    assert call.body == {
        "model": "some-model",
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": "2+5?"},
            {"role": "assistant", "content": "It is"},
        ],
        "max_tokens": 256,
        "stop_sequences": ["Q:"],
        "stream": True,
    }
    assert "sampled in its own way" in caplog.text


def test_anthropic_needs_a_budget():
    with serve() as server, pytest.raises(UsageError, match="not auto"):
        ask_one(backend(server, "anthropic-chat"), max_gen_toks="auto")


def test_textsynth_generates_and_scores():
    def respond(call):
        if call.path == "/v1/engines/gptj_6B/logprob":
            return Raw({"logprob": -1.5, "is_greedy": False, "input_tokens": 3})
        assert call.path == "/v1/engines/gptj_6B/completions"
        return Raw({"text": " 7\nQ", "truncated_prompt": True, "output_tokens": 2})

    with serve(respond) as server:
        model = backend(server, "textsynth", model=None, engine="gptj_6B")
        text, score = ask(model, [*generating("2+5=", until=["\n"]), *scoring(("a", " b"))])
    assert (text.value, text.truncated, text.tokens_out) == (" 7", True, 2)
    assert (score.value, score.tokens_in) == ((-1.5, False), 3)
    assert [call.body for call in server.calls] == [
        {"context": "a", "continuation": " b"},
        {"prompt": "2+5=", "max_tokens": 256, "stop": ["\n"], "top_k": 1},
    ]


def test_upstreams_list_method_keeps_the_order():
    instances = [Instance("generate_until", {}, (f"q{i}", {}), 0) for i in range(20)]
    with serve(lambda call: Say(call.prompt, delay=0.01 * (call.number % 2))) as server:
        assert backend(server).generate_until(instances) == [f"q{i}" for i in range(20)]


def test_textsynth_gives_an_empty_choice_no_score():
    with serve() as server:
        [reply] = ask(backend(server, "textsynth"), scoring(("a", "")))
        [as_upstream] = ask(backend(server, "textsynth", match_upstream=True), scoring(("a", "")))
    assert (reply.value, as_upstream.value) == (None, (0.0, True))


def test_a_long_reply_is_kept_if_extra_body_allows_it(monkeypatch):
    monkeypatch.setattr("lm_eval.models.remote.transport._BASE_BYTES", 0)
    with serve(lambda call: "7" * 5000) as server:
        lifted = backend(server, extra_body={"max_tokens": 5000}, stream=False)
        assert len(ask_one(lifted, max_gen_toks=1).value) == 5000
        assert ask_one(backend(server, stream=False), max_gen_toks=1).error
