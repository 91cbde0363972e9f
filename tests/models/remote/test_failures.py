import asyncio
import json
import socket
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from lm_eval.core.errors import EvalError
from lm_eval.models import MODELS
from lm_eval.models.remote.failures import FailureKind, classify, retry_after
from tests.models.remote.asking import ask, ask_one, backend, numbered, run_quiz
from tests.models.remote.server import Raw, Say, error, event_stream, serve

HALF = {"choices": [{"delta": {"content": "half"}}]}


def streaming(*chunks, pause=0.0, forever=False):
    async def respond(call):
        response = web.StreamResponse()
        await response.prepare(call.request)
        while True:
            for chunk in chunks:
                await response.write(chunk)
                await asyncio.sleep(pause)
            if not forever:
                return response

    return respond


def relayed(status, message, code=None):
    """A provider's error, as OpenRouter passes it on."""
    metadata = {"raw": json.dumps(error(status, message, code).body)}
    generic = {"message": "Provider returned error", "code": status, "metadata": metadata}
    return Raw({"error": generic}, status)


def test_a_rejected_request_fails_alone_and_is_not_retried():
    with serve(lambda call: error(400, "too long") if call.prompt == "q2" else "7") as server:
        replies = ask(backend(server), numbered(4))
    assert [reply.value for reply in replies] == ["7", "7", None, "7"]
    assert replies[2].error == "HTTP 400: too long"
    assert len(server.calls) == 4


@pytest.mark.parametrize("streamed", [True, False])
def test_null_content_at_the_limit_is_an_empty_answer(streamed):
    with serve(lambda call: Say(None, finish="length")) as server:
        reply = ask_one(backend(server, stream=streamed), until=["\n"])
    assert (reply.value, reply.finish_reason, reply.error) == ("", "length", None)
    assert len(server.calls) == 1


BROKEN = {
    "server error": error(500, "oops"),
    "error object with 200": error(200, "upstream failed"),
    "no choices": Raw({"choices": []}),
    "hollow choice": Raw({"choices": [{"index": 0}]}),
    "empty body": Raw(""),
    "stream cut short": Raw(event_stream([HALF])),
    "error in a stream": Raw(event_stream([HALF, {"error": {"message": "oops"}}, "[DONE]"])),
    "filter timed out": error(400, "Upstream moderation service timed out, please retry"),
    "filter down": error(200, "The content filter is unavailable. Try again."),
    "Google's overload": error(429, "Resource has been exhausted (e.g. check quota)."),
    "aborted": Say("half", finish="abort"),
}


@pytest.mark.parametrize("broken", BROKEN.values(), ids=BROKEN)
def test_a_broken_reply_is_retried_and_never_taken_for_an_answer(broken):
    with serve(lambda call: broken if call.prompt == "q1" or call.attempt < 2 else "7") as server:
        mended, failed = ask(backend(server, max_retries=3, num_concurrent=1), numbered(2))
    assert (mended.value, mended.timing.attempts) == ("7", 3)
    assert mended.timing.with_retries > mended.timing.latency
    assert failed.value is None
    assert "attempts: 3" in failed.error
    assert len(server.calls) == 6


def test_a_gateways_error_shows_the_providers():
    with serve(lambda call: relayed(400, "The image is damaged")) as server:
        assert ask_one(backend(server)).error.endswith(": The image is damaged")


@pytest.mark.parametrize(
    "prompt",
    [
        "Drink in moderation, says the label",
        "Why was my post blocked by the content filter?",
        "My bank says: invalid API key, and my usage limit is reached",
        "Where does the stream of the river stop?",
    ],
)
def test_an_error_that_quotes_the_prompt_is_judged_by_its_own_words(prompt):
    with serve(lambda call: error(400, f"Bad input: {prompt!r}")) as server:
        assert prompt in ask_one(backend(server), prompt).error
    assert len(server.calls) == 1


def test_a_block_is_shown_in_the_servers_words(caplog):
    with serve(lambda call: error(403, "Content violates usage guidelines.")) as server:
        ask(backend(server), numbered(3))
    assert caplog.text.count("violates usage guidelines") == 1


@pytest.mark.parametrize("refused", [0, 1])
@pytest.mark.parametrize("said", ["Request blocked by firewall", "<html><input name=token></html>"])
def test_a_prompt_that_a_firewall_refuses_fails_alone(refused, said, tmp_path, capsys):
    blocked = Raw(said, 403)
    with serve(lambda call: blocked if call.prompt == f"q{refused}" else "7") as server:
        outcome = run_quiz(capsys, tmp_path, server)
    assert outcome.status == 3
    assert f"document {refused}: HTTP 403: {said}" in outcome.err


def test_a_key_that_has_worked_is_not_blamed_for_a_403():
    page = Raw("Blocked: suspicious token in the body", 403)
    with serve(lambda call: page if call.prompt == "q1" else "7") as server:
        replies = ask(backend(server, num_concurrent=1), numbered(3))
    assert [reply.value for reply in replies] == ["7", None, "7"]


def test_an_exhausted_resource_stops_the_run_if_it_persists():
    exhausted = error(429, "Resource has been exhausted (e.g. check quota).")
    with serve(lambda call: exhausted) as server, pytest.raises(EvalError, match="nothing through"):
        ask(backend(server, num_concurrent=2, max_retries=2), numbered(100))


@pytest.mark.parametrize("rest", ["", 'data: {"usage": {"prompt_tokens": 3}, "mod'])
@pytest.mark.parametrize(("finish", "calls"), [("stop", 1), (None, 2), ("length", 2)])
def test_a_stream_that_breaks_once_its_answer_is_whole_is_paid_for_once(finish, calls, rest):
    """Without its usage, a reply that ran out may have done so in hidden reasoning."""

    async def respond(call):
        if call.attempt:
            return "7"
        response = web.StreamResponse()
        await response.prepare(call.request)
        event = {"choices": [{"delta": {"content": "7"}, "finish_reason": finish}]}
        await response.write((event_stream([event]) + rest).encode())
        await asyncio.sleep(0.2)
        call.request.transport.abort()
        return response

    with serve(respond) as server:
        assert ask_one(backend(server)).value == "7"
    assert len(server.calls) == calls


def test_a_dropped_connection_is_retried():
    def respond(call):
        if call.attempt == 0:
            call.request.transport.abort()
        return "7"

    with serve(respond) as server:
        assert ask_one(backend(server)).value == "7"
    assert len(server.calls) == 2


@pytest.mark.parametrize(
    ("name", "blocked"),
    [
        ("api", error(400, "The response was filtered.", "content_filter")),
        ("api", error(400, "We have limited access to this.", "bio_policy")),
        ("api", error(400, "We have limited access to this.", "cyber_policy")),
        ("api", Raw({"error": "Failed check: SAFETY_CHECK_TYPE_BIO"}, 403)),
        ("api", relayed(400, "The response was filtered.", "content_filter")),
        ("anthropic-chat", error(400, "Output blocked by content filtering policy")),
        ("api", Say("Sure, fir", finish="content_filter")),
        ("api", Raw({"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]})),
        ("anthropic-chat", Say(None, finish="refusal")),
    ],
)
def test_a_blocked_prompt_is_an_empty_answer_and_is_not_retried(name, blocked):
    with serve(lambda call: blocked if call.prompt == "q2" else "7") as server:
        replies = ask(backend(server, name), numbered(4, until=["Q:"]))
    assert [reply.value for reply in replies] == ["7", "7", "", "7"]
    assert (replies[2].finish_reason, replies[2].error) == ("blocked", None)
    assert len(server.calls) == 4


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(401, "Incorrect API key provided"), "refused the API key"),
        (error(404, "The model `gtp` does not exist"), "model's name.*gtp"),
        (error(400, "Invalid model name passed in"), "model's name"),
        (error(429, "You exceeded your current quota.", "insufficient_quota"), "quota is spent"),
        (error(429, "Your monthly quota is spent."), "quota is spent"),
        (error(400, "Your credit balance is too low"), "quota is spent"),
        (error(429, "Slow down", retry_after=86400), "wait of 86400 s"),
        (error(400, "Unknown parameter: 'min_p'"), 'extra_body={"min_p":null}'),
        (error(403, "The API key has expired"), "refused the API key"),
        (error(404, "This model is only supported in v1/responses."), "--model openai-responses"),
        (Raw("", 308, {"Location": "/v2/chat"}), "redirects to /v2/chat"),
        (Raw("<html>Sign in</html>"), "Check base_url.*Sign in"),
        (Raw({"choices": [{"text": "7"}]}), "completions endpoint"),
    ],
)
def test_what_would_fail_every_request_stops_the_run_after_one(reply, cause):
    with serve(lambda call: reply) as server, pytest.raises(EvalError, match=cause):
        ask(backend(server), numbered(100, min_p=0.1))
    assert len(server.calls) == 1


def test_replies_in_flight_are_handed_over_before_a_spent_quota_is_raised():
    def respond(call):
        if call.prompt == "q3":
            return error(429, "No more.", "insufficient_quota")
        return Say("7", delay=0.2 if call.number else 0)

    received = []
    with serve(respond) as server, pytest.raises(EvalError, match="quota"):
        for request, _ in backend(server, num_concurrent=3).stream(numbered(50)):
            received.append(request.prompt)
    assert sorted(received) == ["q0", "q1", "q2"]
    assert len(server.calls) == 4


def test_an_address_where_nothing_listens_stops_the_run():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        model = MODELS.get("api")(base_url=f"http://127.0.0.1:{bound.getsockname()[1]}")
        with pytest.raises(EvalError, match="Check base_url"):
            ask(model, numbered(3))
    assert model.get_execution_info()["retries"] == 0


def test_an_outage_stops_the_run_rather_than_failing_every_document():
    with serve(lambda call: error(503, "down") if call.number else "7") as server:
        model = backend(server, max_retries=2, num_concurrent=8)
        with pytest.raises(EvalError, match="stopped answering"):
            ask(model, numbered(1000))
    assert len(server.calls) < 100


@pytest.mark.parametrize("field", ["stream_options", "stream", "stop", "seed"])
def test_an_optional_field_that_the_server_refuses_is_left_out(field):
    def respond(call):
        return error(400, f"Unsupported parameter: '{field}'") if field in call.body else "7\nQ"

    with serve(respond) as server:
        model = backend(server, num_concurrent=1)
        assert [reply.value for reply in ask(model, numbered(3, until=["\n"]))] == ["7"] * 3
    assert len(server.calls) == 4
    assert model.get_execution_info()["fields_left_out"] == [field]


def test_silence_times_out():
    with serve(lambda call: Say("7", delay=60)) as server:
        reply = ask_one(backend(server, timeout=0.05, max_retries=2))
    assert "silent for 0.05 s" in reply.error


def test_a_stream_may_take_longer_than_the_timeout():
    chunks = [event_stream([HALF]).encode()] * 30 + [b"data: [DONE]\n\n"]
    with serve(streaming(*chunks, pause=0.04)) as server:
        reply = ask_one(backend(server, timeout=1, max_retries=1))
    assert reply.value == "half" * 30
    assert reply.timing.first_token < reply.timing.latency


@pytest.mark.parametrize(
    "chunk", [b"x" * 2**16, b": " + b"ping" * 2**14 + b"\n\n"], ids=["body", "stream"]
)
def test_an_endless_reply_is_refused(chunk):
    with serve(streaming(chunk, forever=True)) as server:
        reply = ask_one(backend(server))
    assert "passed 9 MiB" in reply.error
    assert len(server.calls) == 1


def test_a_finished_stream_need_not_be_closed_by_the_server():
    with serve(streaming(event_stream([HALF, "[DONE]"]).encode(), pause=600)) as server:
        assert ask_one(backend(server, timeout=30, max_retries=1)).value == "half"


def test_a_stream_may_be_cut_anywhere():
    event = json.dumps({"choices": [{"delta": {"content": "né\u2028🙂"}}]}, ensure_ascii=False)
    data = f": hello\r\n\r\nevent: chunk\r\ndata:{event}\r\n\r\ndata: [DONE]".encode()
    with serve(streaming(*(bytes([byte]) for byte in data), pause=0.001)) as server:
        assert ask_one(backend(server)).value == "né\u2028🙂"


@pytest.mark.parametrize(
    ("text", "value"), [("a\ud83db", "a\ufffdb"), ("a\ud83d\ude42b", "a🙂b")], ids=["lone", "split"]
)
def test_surrogates_in_a_reply_become_text_that_can_be_written(text, value):
    with serve(lambda call: Say(text, text)) as server:
        reply = ask_one(backend(server), "lone in the prompt: \ud83d")
    assert (reply.value, reply.reasoning) == (value, value)


@pytest.mark.parametrize(
    ("status", "body", "headers", "fault"),
    [
        (429, "Quota exceeded for requests per minute.", {}, FailureKind.THROTTLED),
        (429, "Rate limit reached. See /account/billing.", {}, FailureKind.THROTTLED),
        (429, "Request too large for tokens per min.", {}, FailureKind.REJECTED),
        (529, {"error": {"type": "overloaded_error"}}, {}, FailureKind.THROTTLED),
        (200, {"error": {"type": "overloaded_error"}}, {}, FailureKind.THROTTLED),
        (200, {"error": {"code": 400, "message": "too long"}}, {}, FailureKind.REJECTED),
        (403, {"error": {"message": "Your input was flagged."}}, {}, FailureKind.BLOCKED),
        (408, "", {}, FailureKind.TRANSIENT),
        (500, "", {"x-should-retry": "false"}, FailureKind.REJECTED),
        (400, "", {"x-should-retry": "true"}, FailureKind.TRANSIENT),
        (
            422,
            {"detail": [{"msg": "too long", "input": "invalid API key"}]},
            {},
            FailureKind.REJECTED,
        ),
    ],
)
def test_errors_are_told_apart(status, body, headers, fault):
    assert classify(status, headers, body, {"model": "m", "max_tokens": 5}).kind is fault


def test_retry_after_is_read_in_each_of_its_forms():
    assert retry_after({"retry-after": "5"}) == 5
    assert retry_after({"retry-after": "5", "retry-after-ms": "250"}) == 0.25
    assert 3000 < retry_after({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert retry_after({"retry-after": "soon"}) is None


@pytest.mark.parametrize("form", ["<html>{}</html>", "{}"])
def test_a_proxys_page_is_no_block_by_the_models_filter(form):
    page = Raw(form.format("This site is blocked by your company's content filter."), 403)
    with serve(lambda call: page) as server:
        reply = ask_one(backend(server))
    assert reply.value is None and "HTTP 403" in reply.error
