"""Requests that suit the model, and that adapt when its server refuses a part of them."""

import pytest

from lm_eval.core.errors import EvalError
from lm_eval.core.records import Generation, Message, Reply
from lm_eval.models.remote.replies import WHOLE_ANSWER
from lm_eval.runner.client import ModelClient, ParsedRequest
from tests.models.remote.asking import ask, ask_one, backend, generating, numbered
from tests.models.remote.server import error, serve

SAMPLING = {"temperature": 0.6, "top_p": 0.95, "top_k": 20}
OPEN_CHAT = (Message("user", "2+5?"), Message("assistant", "The answer is"))


def sampling_of(body):
    return {name: body[name] for name in SAMPLING if body.get(name) is not None}


@pytest.mark.parametrize(
    ("name", "model", "sent"),
    [
        ("anthropic-chat", "claude-opus-4-7", {}),
        ("anthropic-chat", "claude-sonnet-5", {}),
        ("anthropic-chat", "claude-3-5-sonnet-20241022", SAMPLING),
        ("anthropic-chat", "claude-opus-4-20250514", SAMPLING),
        ("openai-chat-completions", "gpt-5.5", {}),
        ("openai-chat-completions", "gpt-4o", SAMPLING),
    ],
)
def test_sampling_fields_go_only_to_models_that_take_them(name, model, sent):
    with serve() as server:
        lm = backend(server, name, model=model)
        ask_one(lm, **SAMPLING)
        ask_one(lm)
    sampled, greedy = (sampling_of(call.body) for call in server.calls)
    assert (sampled, greedy) == (sent, {"temperature": 0} if sent else {})
    assert sampling_of(lm.effective_generation(Generation.from_kwargs(SAMPLING))) == sent


@pytest.mark.parametrize(
    ("refused", "message", "kept"),
    [
        ("temperature", "`temperature` is deprecated for this model.", []),
        ("temperature", "Unsupported value: 'temperature' does not support 0.6.", []),
        ("temperature", "`temperature` may only be set to 1 when thinking is enabled.", []),
        ("top_p", "`temperature` and `top_p` cannot both be specified.", ["temperature", "top_k"]),
    ],
)
def test_refused_sampling_fields_are_left_out_and_the_record_says_so(refused, message, kept):
    with serve(lambda call: error(400, message) if refused in call.body else "7") as server:
        lm = backend(server, num_concurrent=1)
        assert [reply.value for reply in ask(lm, numbered(2, **SAMPLING))] == ["7", "7"]
    assert (len(server.calls), list(sampling_of(server.calls[-1].body))) == (3, kept)
    assert list(sampling_of(lm.effective_generation(Generation.from_kwargs(SAMPLING)))) == kept


@pytest.mark.parametrize(
    ("model", "is_outdated"), [("claude-sonnet-4-6", True), ("claude-opus-5", False)]
)
def test_a_saved_reply_is_outdated_if_it_was_sampled_and_could_have_been_greedy(model, is_outdated):
    with serve() as server:
        lm = backend(server, "anthropic-chat", model=model)
    assert lm.would_correct(*numbered(1), Reply("7", finish_reason="stop")) is is_outdated


def test_a_header_names_another_version_of_anthropics_api():
    with serve() as server:
        for header in ({}, {"Anthropic-Version": "2026-10-21"}):
            ask_one(backend(server, "anthropic-chat", header=header))
    versions = [call.headers.getall("anthropic-version") for call in server.calls]
    assert versions == [["2023-06-01"], ["2026-10-21"]]


def test_a_temperature_out_of_range_is_not_left_out():
    with serve(lambda call: error(400, "temperature: must be at most 1")) as server:
        assert "at most 1" in ask_one(backend(server), temperature=1.5).error
    assert len(server.calls) == 1


@pytest.mark.parametrize("name", ["anthropic-chat", "api"])
def test_a_judges_third_attempt_does_not_end_the_run(name):
    def respond(call):
        return error(400, "`temperature` is deprecated") if "temperature" in call.body else "Hm"

    with serve(respond) as server:
        arguments = {"model": "claude-opus-5", "base_url": server.url}
        with ModelClient(name, arguments, job="test") as judge:
            (outcome,) = judge.ask_all([ParsedRequest((Message("user", "Right?"),), parse=int)])
    assert (outcome.error, len(outcome.replies)) == ("the reply was unreadable", 3)


def test_a_budget_is_renamed_and_never_removed():
    refusal = "Unsupported parameter: 'max_tokens' is not supported with this model."
    advice = error(400, f"{refusal} Use 'max_completion_tokens' instead.")
    with serve(lambda call: advice if "max_tokens" in call.body else "7") as server:
        assert ask_one(backend(server), max_gen_toks=9).value == "7"
    assert server.calls[-1].body["max_completion_tokens"] == 9
    with serve(lambda call: error(400, refusal)) as server, pytest.raises(EvalError) as fatal:
        ask_one(backend(server))
    assert "null" not in str(fatal.value)


def test_a_completions_server_gets_four_stops_and_the_fifth_still_applies():
    with serve(lambda call: "7e8") as server:
        assert ask_one(backend(server, "local-completions"), until=list("abcde")).value == "7"
    assert server.calls[0].body["stop"] == list("abcd")


@pytest.mark.parametrize(("as_upstream", "answer"), [(False, " 7"), (True, "Seven")])
def test_a_server_is_told_to_continue_an_open_turn(as_upstream, answer):
    def respond(call):
        continues = call.body.get("continue_final_message")
        return " 7" if continues and call.body["add_generation_prompt"] is False else "Seven"

    with serve(respond) as server:
        lm = backend(server, match_upstream=as_upstream)
        assert [reply.value for reply in ask(lm, generating(OPEN_CHAT, "q"))] == [answer, "Seven"]


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("anthropic-chat", "This model does not support assistant message prefill."),
        ("openai-chat-completions", "Unknown parameter: 'continue_final_message'."),
        ("api", "Expected last role User or Tool for serving but got assistant"),
    ],
)
def test_where_a_turn_cannot_be_continued_the_model_writes_a_whole_answer(name, refusal):
    def respond(call):
        is_open = call.body["messages"][-1]["role"] == "assistant"
        return error(400, refusal) if is_open or "add_generation_prompt" in call.body else "Seven"

    with serve(respond) as server:
        replies = ask(
            backend(server, name, num_concurrent=1), generating(OPEN_CHAT, OPEN_CHAT, "q")
        )
    assert [reply.value for reply in replies] == ["Seven"] * 3
    assert [WHOLE_ANSWER in reply.caveats for reply in replies] == [True, True, False]
    assert len(server.calls) == 4


def test_a_reply_that_repeats_the_opening_words_is_read_from_their_end():
    with serve(lambda call: "The answer is 7") as server:
        assert ask_one(backend(server), OPEN_CHAT).value == " 7"


def test_a_field_that_is_refused_even_when_left_out_is_not_tried_for_ever():
    chat = (Message("user", "q"), Message("assistant", "a"), Message("assistant", "b"))
    with serve(lambda call: error(400, "The last message must be the user's.")) as server:
        assert ask_one(backend(server), chat).error
    assert len(server.calls) == 2
