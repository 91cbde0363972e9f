"""OpenAI's Responses API."""

import pytest

from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.records import Message
from lm_eval.models.generation import NO_ROOM_TO_REASON
from lm_eval.models.remote.replies import WHOLE_ANSWER
from lm_eval.models.remote.steps import NOT_HANDED_BACK
from tests.models.remote.asking import ask_one, backend
from tests.models.remote.server import Raw, Say, calling, error, event_stream, serve
from tests.models.remote.test_tools import (
    CALL,
    CALLS_WEATHER,
    WEATHER,
    after,
    step,
    streamed_or_not,
)

NAME = "openai-responses"


def reply_to(said, prompt="q", arguments=None, **settings):
    with serve(lambda call: said) as server:
        reply = ask_one(backend(server, NAME, **arguments or {}), prompt, **settings)
    return reply, server.calls


def message(text, **more):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **more}


@streamed_or_not
def test_nothing_is_stored_and_stops_are_applied_on_our_side(stream):
    chat = (Message("system", "Be brief."), Message("user", "q"))
    reply, [call] = reply_to("7. And", chat, {"stream": stream}, until=["."], max_gen_toks=30)
    assert (reply.value, reply.finish_reason, reply.served_model) == ("7", "stop", "served-model")
    assert (reply.tokens_in, reply.tokens_out, bool(reply.timing.first_token)) == (10, 5, stream)
    assert call.path == "/v1/responses"
    assert call.body == {
        "model": "some-model",
        "input": [{"type": "message", "role": t.role, "content": t.content} for t in chat],
        "max_output_tokens": 30,
        "temperature": 0,
        "store": False,
        **({"stream": True} if stream else {}),
    }


def test_cached_input_is_priced_and_reasoning_is_counted_once():
    usage = {"input_tokens": 100, "output_tokens": 50, "total_tokens": 150}
    usage |= {"input_tokens_details": {"cached_tokens": 80}}
    usage |= {"output_tokens_details": {"reasoning_tokens": 40}}
    reply, _ = reply_to(Say("7", reasoning="Hm.", usage=usage))
    assert (reply.tokens_in, reply.tokens_cached, reply.tokens_out) == (100, 80, 50)
    assert (reply.value, reply.reasoning) == ("7", "Hm.")


@streamed_or_not
@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (Say("I can't.", finish="refusal"), ("", "blocked", None)),
        (Say("Well", finish="content_filter"), ("", "blocked", None)),
        (Say("Well", finish="length"), ("Well", "length", None)),
        (Say("Well", usage={"input_tokens": 9, "output_tokens": 256}), ("Well", "length", None)),
        (Say("", signature="x", finish="length"), ("", "length", NO_ROOM_TO_REASON)),
    ],
)
def test_refusals_and_incomplete_replies(said, expected, stream):
    reply, _ = reply_to(said, arguments={"stream": stream})
    assert (reply.value, reply.finish_reason, reply.failure) == expected


FAILED = {"status": "failed", "output": [], "error": {"code": "server_error", "message": "Oh."}}
BEGUN = {"type": "response.output_text.delta", "delta": "7"}


@pytest.mark.parametrize(
    "body",
    [
        FAILED,
        event_stream([BEGUN, {"type": "response.failed", "response": FAILED}]),
        event_stream([BEGUN, {"type": "error", "code": "server_error", "message": "Oh."}]),
        event_stream([BEGUN, {"type": "response.output_item.done", "item": message("7")}]),
        event_stream([BEGUN, "[DONE]"]),
        {"status": "in_progress", "output": [message("7")]},
        {"status": "incomplete", "incomplete_details": {"reason": "new"}, "output": [message("7")]},
    ],
)
def test_a_reply_that_failed_or_never_ended_is_no_answer(body):
    reply, _ = reply_to(Raw(body), arguments={"max_retries": 2})
    assert reply.error and reply.value is None


def test_commentary_is_no_part_of_the_answer_but_goes_back_with_its_phase():
    said = [message("Is it 3?", phase="commentary"), message("7", phase="final_answer")]
    with serve(lambda call: Raw({"status": "completed", "output": said})) as server:
        model = backend(server, NAME)
        reply = step(model)
        step(model, after(reply))
    assert reply.value == "7"
    phases = [item.get("phase") for item in server.calls[-1].body["input"]]
    assert phases == [None, "commentary", "final_answer", None]


@streamed_or_not
def test_encrypted_reasoning_goes_back_before_its_call(stream):
    first = calling(CALLS_WEATHER, signature="sealed")
    with serve(lambda call: "Yes" if call.step else first) as server:
        model = backend(server, NAME, model="gpt-5", stream=stream)
        reply = step(model)
        assert step(model, after(reply)).value == "Yes"
    body = server.calls[-1].body
    assert reply.tool_calls == (CALL,) and "temperature" not in body
    assert body["include"] == ["reasoning.encrypted_content"]
    assert body["tools"] == [{"type": "function", "strict": False, **WEATHER}]
    made = {"call_id": "call_0", "name": "weather", "arguments": CALL.arguments}
    assert body["input"][1:] == [
        {"type": "reasoning", "id": "rs_1", "encrypted_content": "sealed", "summary": []},
        {"type": "function_call", "id": "fc_0", **made},
        {"type": "function_call_output", "call_id": "call_0", "output": "Wet"},
    ]


def test_reasoning_that_is_refused_or_was_never_given_goes_with_no_id():
    def respond(call):
        if any("id" in item for item in call.body["input"]):
            return error(400, "The encrypted content could not be verified.")
        return "Yes"

    for first, caveats in (("sealed", (NOT_HANDED_BACK,)), (None, ())):
        with serve(lambda call: calling(CALLS_WEATHER, reasoning="Hm", signature=first)) as server:  # noqa: B023
            model = backend(server, NAME)
            chat, server.respond = after(step(model)), respond
            reply = step(model, chat)
        assert (reply.value, reply.caveats) == ("Yes", caveats)


def test_settings_in_the_chat_formats_words_are_translated():
    schema = {"name": "a", "schema": {"type": "object"}, "strict": True}
    form = {"type": "json_schema", "json_schema": schema}
    _, [call] = reply_to("{}", response_format=form, reasoning_effort="low", max_gen_toks=1)
    assert call.body["text"] == {"format": {"type": "json_schema", **schema}}
    assert (call.body["reasoning"], call.body["max_output_tokens"]) == ({"effort": "low"}, 16)
    assert not call.body.keys() & {"response_format", "reasoning_effort"}
    with pytest.raises(UsageError, match="max_gen_toks"):
        reply_to("7", max_output_tokens=10**6)


def test_an_open_turn_is_left_out_and_the_reply_is_a_whole_answer():
    reply, [call] = reply_to("7", (Message("user", "q"), Message("assistant", "Answer:")))
    assert len(call.body["input"]) == 1 and WHOLE_ANSWER in reply.caveats


def test_a_chat_endpoint_stops_the_run():
    with pytest.raises(EvalError, match="chat format"):
        reply_to(Raw({"choices": [{"message": {"content": "7"}}]}))
