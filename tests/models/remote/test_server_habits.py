"""What real servers do at the edges of their formats."""

import json

import pytest

from lm_eval.core.errors import EvalError, UsageError
from lm_eval.models.remote.failures import CallFailure, FailureKind, classify
from lm_eval.models.remote.tokens import continuation_score
from lm_eval.models.tokenization import TokenPair
from tests.models.remote.asking import ask, ask_one, backend, numbered
from tests.models.remote.server import Raw, error, serve


def delta(text, finish=None):
    return "data: " + json.dumps(
        {"choices": [{"delta": {"content": text}, "finish_reason": finish}]}
    )


@pytest.mark.parametrize(
    "failure",
    ['error: {"code": 500, "message": "boom"}', 'event: error\ndata: {"message": "boom"}'],
)
def test_an_error_in_mid_stream_is_never_an_answer(failure):
    body = f"{delta('par')}\n\n{failure}\n\ndata: [DONE]\n\n"
    with serve(lambda call: Raw(body)) as server:
        reply = ask_one(backend(server, max_retries=1))
    assert (reply.value, "boom" in reply.error) == (None, True)


PLAIN = {"choices": [{"message": {"content": "ab"}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    "body",
    [
        f": keep-alive\n\n{json.dumps(PLAIN)}",
        f": keep-alive\n\n{json.dumps(PLAIN, indent=1)}\n",
        f"{delta('a')}\n{delta('b', 'stop')}\ndata: [DONE]\n",
    ],
)
def test_a_loosely_formed_reply_is_paid_for_once(body):
    with serve(lambda call: Raw(body)) as server:
        assert ask_one(backend(server)).value == "ab"
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("status", "body", "headers", "fault"),
    [
        (400, {"message": "Too long, so it was flagged as invalid"}, {}, FailureKind.REJECTED),
        (403, {"message": "The input requires moderation"}, {}, FailureKind.BLOCKED),
        (503, {"message": "model replica not found"}, {}, FailureKind.TRANSIENT),
        (429, {"message": "Quota exceeded"}, {"retry-after": "5"}, FailureKind.THROTTLED),
        (
            429,
            {"message": "You exceeded your quota", "details": [{"retryDelay": "5s"}]},
            {},
            FailureKind.THROTTLED,
        ),
        (429, {"message": "You exceeded your quota"}, {}, FailureKind.FATAL),
    ],
)
def test_an_errors_words_are_not_read_too_eagerly(status, body, headers, fault):
    assert classify(status, headers, {"error": body}, {}).kind is fault


def test_a_mistake_in_every_request_stops_the_run():
    with serve(lambda call: error(400, "too large a budget")) as server:
        model = backend(server, num_concurrent=1)
        with pytest.raises(EvalError, match="rejected every request"):
            ask(model, numbered(100))
    assert len(server.calls) == 32


def test_several_choices_a_request_are_refused():
    with serve(lambda call: "x") as server, pytest.raises(UsageError, match="Use --repeats"):
        ask_one(backend(server), n=2)


def test_a_temperature_is_sent_whatever_do_sample_says():
    with serve(lambda call: "x") as server:
        ask(backend(server), numbered(1, draws=2, do_sample=False, temperature=0.8))
    assert [call.body["temperature"] for call in server.calls] == [0.8, 0.8]
    assert len({call.body["seed"] for call in server.calls}) == 2


@pytest.mark.parametrize(
    ("values", "tokens", "sent_ids"),
    [([-1, -2, -9], ["b", "c", "new"], True), ([None, -1, -2, -3, -9], [*"abcd", "new"], False)],
)
def test_an_echo_that_does_not_line_up_is_not_scored(values, tokens, sent_ids):
    logprobs = {
        "token_logprobs": values,
        "tokens": tokens,
        "top_logprobs": [{"x": 0}] * len(values),
    }
    with pytest.raises(CallFailure, match="Is `tokenizer` the served model's"):
        continuation_score(logprobs, TokenPair([1, 2], [3]), sent_ids, "<s>")
