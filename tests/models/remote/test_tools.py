"""Tools, calls and their results, as each provider takes them."""

import json
import random
import re
from dataclasses import replace
from datetime import datetime

import pytest

from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.records import Message, ToolCall
from lm_eval.models.openai_completions import LocalChatCompletion
from lm_eval.models.remote.queries import names_to_send
from tests.models.remote.asking import ask, backend, generating
from tests.models.remote.server import Raw, Say, calling, error, event_stream, serve

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Today's.", "parameters": SCHEMA}
ASKED = Message("user", "Rain?")
CALL = ToolCall("call_0", "weather", '{"city": "Oslo"}')
HISTORY = (ASKED, Message("assistant", "", (CALL,)), Message("tool", "Wet", call_id="call_0"))
CALLS_WEATHER = ("weather", {"city": "Oslo"})
USE = {"type": "tool_use", "id": "call_0", "name": "weather", "input": {"city": "Oslo"}}

both_formats = pytest.mark.parametrize("name", ["api", "anthropic-chat"])
streamed_or_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


def step(model, chat=(ASKED,), tools=(WEATHER,), **settings):
    (request,) = generating(chat, **settings)
    return ask(model, [replace(request, tools=tools, keeps_prompt=True)])[0]


def after(reply):
    """The chat once the reply's calls have their results."""
    thoughts = reply.reasoning, reply.reasoning_state
    said = Message("assistant", reply.value, reply.tool_calls, None, *thoughts)
    results = [Message("tool", "Wet", call_id=call.id) for call in reply.tool_calls]
    return (ASKED, said, *(results or [ASKED]))


def handed_back(first, name="api", **arguments):
    """The assistant's turn in the second request."""
    with serve(lambda call: "Yes" if call.step else first) as server:
        model = backend(server, name, **arguments)
        assert step(model, after(step(model))).value == "Yes"
    return server.calls[-1].body["messages"][1]


def streaming(*deltas):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    return Raw(event_stream([*events, {"choices": [{"finish_reason": "tool_calls"}]}]))


def piece(number, **more):
    function = {"name": "weather", "arguments": "{}"}
    return {"tool_calls": [{"id": f"c{number}", "function": function, **more}]}


# Calls and results


@streamed_or_not
def test_tools_calls_and_results_are_sent_in_openais_form(stream):
    with serve(lambda call: calling(CALLS_WEATHER)) as server:
        reply = step(backend(server, stream=stream), HISTORY)
    assert (reply.tool_calls, reply.failure) == ((CALL,), None)
    (call,) = server.calls
    function = {"name": "weather", "arguments": CALL.arguments}
    made = [{"id": "call_0", "type": "function", "function": function}]
    assert call.body["tools"] == [{"type": "function", "function": WEATHER}]
    assert call.body["messages"][1:] == [
        {"role": "assistant", "content": None, "tool_calls": made},
        {"role": "tool", "content": "Wet", "tool_call_id": "call_0"},
    ]


@streamed_or_not
def test_anthropic_gets_all_of_a_turns_results_in_one_turn(stream):
    said = Message("assistant", "Looking.", (CALL, ToolCall("f.x:1", "weather", "")))
    chat = (ASKED, said, HISTORY[2], Message("tool", "", call_id="f.x:1"))
    with serve(lambda call: calling(CALLS_WEATHER)) as server:
        assert step(backend(server, "anthropic-chat", stream=stream), chat).tool_calls == (CALL,)
    body = server.calls[0].body
    assert body["tools"] == [{"name": "weather", "description": "Today's.", "input_schema": SCHEMA}]
    assert [turn["content"] for turn in body["messages"][1:]] == [
        [{"type": "text", "text": "Looking."}, USE, {**USE, "id": "f_2ex_3a1", "input": {}}],
        [
            {"type": "tool_result", "tool_use_id": "call_0", "content": "Wet"},
            {
                "type": "tool_result",
                "tool_use_id": "f_2ex_3a1",
                "cache_control": {"type": "ephemeral"},
            },
        ],
    ]


@both_formats
@streamed_or_not
def test_a_reply_of_calls_alone_is_not_stopped_or_asked_again(name, stream):
    said = calling(("weather", {"city": "Oslo. Norway"}), reasoning="Hm.", finish="stop")
    with serve(lambda call: said) as server:
        reply = step(backend(server, name, stream=stream), until=["."])
    assert reply.tool_calls[0].parsed == {"city": "Oslo. Norway"}
    assert (reply.finish_reason, reply.reasoning_unfinished, reply.caveats) == (
        "tool_calls",
        False,
        (),
    )
    assert [call.body.keys() & {"stop", "stop_sequences"} for call in server.calls] == [set()]


@both_formats
def test_a_call_that_is_cut_off_is_malformed_and_is_not_taken_for_reasoning(name):
    usage = {"completion_tokens": 50, "output_tokens": 50}
    with serve(lambda call: calling(("weather", ""), finish="length", usage=usage)) as server:
        reply = step(backend(server, name))
    assert (reply.tool_calls[0].parsed, reply.failure) == (None, None)


def test_streamed_calls_without_ids_or_indexes_stay_apart():
    with serve(lambda call: streaming(piece(0, id=""), piece(0, id=""))) as server:
        assert step(backend(server)).tool_calls == (ToolCall(None, "weather", "{}"),) * 2


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Failed to call a function.", "tool_use_failed"),
        error(500, "Failed to parse tool call arguments as JSON"),
        Say(None, finish="function_call_filter: MALFORMED_FUNCTION_CALL"),
    ],
)
def test_a_call_that_the_server_cant_parse_is_the_models_mistake(refusal):
    with serve(lambda call: refusal) as server:
        reply = step(backend(server))
    assert ([c.parsed for c in reply.tool_calls], reply.failure, len(server.calls)) == (
        [None],
        None,
        1,
    )


@both_formats
def test_names_that_providers_forbid_are_mapped_there_and_back(name):
    own = ["math.gcd", "math_gcd", "x" * 70 + "a", "x" * 70 + "b", "3d view"]
    sent = ["math_gcd_2", "math_gcd", "x" * 64, "x" * 62 + "_2", "_3d_view"]
    chat = (ASKED, Message("assistant", "", (CALL._replace(name="math.gcd"),)), HISTORY[2])
    with serve(lambda call: calling(*((each, {}) for each in sent))) as server:
        reply = step(backend(server, name), chat, tuple({**WEATHER, "name": n} for n in own))
    assert [call.name for call in reply.tool_calls] == own
    assert re.findall(r'"name": "(.*?)"', json.dumps(server.calls[0].body)) == [sent[0], *sent]


def test_mapped_names_are_always_allowed_and_distinct():
    draw = random.Random(0)
    for _ in range(200):
        names = {"".join(draw.choices("a._2é", k=draw.choice([1, 2, 3, 70]))) for _ in range(20)}
        sent = set(names_to_send([{"name": name} for name in sorted(names)]).values())
        assert len(sent) == len(names)
        assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in sent)


BROKEN = ['{"city": ', "[1]", '{"n": NaN}', '{"s": "\\ud83d"}']
UNTIDY = (
    ASKED,
    Message("assistant", " "),
    Message("user", ""),
    Message(
        "assistant", "", (*(ToolCall("a", "no such", t) for t in BROKEN), ToolCall(None, "", "?"))
    ),
    Message("tool", "\ud83d", call_id="a"),
    ASKED,
    Message("assistant", "", (CALL._replace(id="a"),)),
    Message("tool", "Wet", call_id="a"),
    Message("tool", "A result of no call"),
)


def test_an_untidy_history_is_sent_in_a_form_that_servers_take():
    with serve() as server:
        step(backend(server), UNTIDY)
    turns = server.calls[0].body["messages"]
    json.dumps(turns, ensure_ascii=False).encode()
    calls = [call for turn in turns for call in turn.get("tool_calls", ())]
    ids = [call["id"] for call in calls]
    assert [turn["tool_call_id"] for turn in turns if turn["role"] == "tool"] == ids
    assert len(set(ids)) == 6
    assert [json.loads(call["function"]["arguments"]) for call in calls[:5]] == [
        {"unreadable": text} for text in [*BROKEN, "?"]
    ]
    assert {call["function"]["name"] for call in calls} == {"no_such", "unreadable_call", "weather"}
    assert [turn["content"] for turn in turns[1:3]] == ["(no reply)"] * 2
    assert turns[-1] == {"role": "user", "content": "A result of no call"}


# Reasoning


@streamed_or_not
@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_goes_back_in_the_field_that_it_came_in(field, stream):
    turn = handed_back(
        calling(CALLS_WEATHER, reasoning="Hm.", reasoning_field=field), stream=stream
    )
    assert {key: turn[key] for key in turn if "reason" in key} == {field: "Hm."}


def test_reasoning_from_the_text_is_not_sent_in_a_field():
    turn = handed_back(calling(CALLS_WEATHER, text="<think>Hm.</think>"))
    assert turn.keys() == {"role", "content", "tool_calls"}


def test_openrouters_details_are_put_together_again():
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "abc"}
    pieces = [{**text, "text": "H"}, {**text, "text": "m."}, {**text, "signature": "s"}, sealed]
    deltas = [{"reasoning": each.get("text"), "reasoning_details": [each]} for each in pieces]
    turn = handed_back(streaming(*deltas, piece(0)))
    assert turn["reasoning_details"] == [{**text, "text": "Hm.", "signature": "s"}, sealed]
    assert "reasoning" not in turn


def test_geminis_signature_stays_with_its_call():
    signed = {"google": {"thought_signature": "abc"}}
    turn = handed_back(streaming(piece(0), piece(1, extra_content=signed)))
    assert [call.get("extra_content") for call in turn["tool_calls"]] == [None, signed]


@streamed_or_not
def test_anthropics_thinking_goes_back_with_its_signature(stream):
    first = calling(CALLS_WEATHER, text="\nLooking.", reasoning="Hm.", signature="abc")
    assert handed_back(first, "anthropic-chat", stream=stream)["content"] == [
        {"type": "thinking", "thinking": "Hm.", "signature": "abc"},
        {"type": "text", "text": "\nLooking."},
        USE,
    ]


def test_anthropics_blocks_keep_their_order():
    hidden = {"type": "thinking", "thinking": "", "signature": "abc"}
    blocks = [hidden, USE, {"type": "redacted_thinking", "data": "xyz"}, {**USE, "id": "b"}]
    first = Raw({"content": blocks, "stop_reason": "tool_use"})
    assert handed_back(first, "anthropic-chat")["content"] == blocks


@streamed_or_not
def test_thinking_that_was_cut_off_is_not_handed_back(stream):
    turn = handed_back(Say(None, "Hm", finish="length"), "anthropic-chat", stream=stream)
    assert turn["content"] == "(no reply)"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("api", "'messages.1' : property 'reasoning' is unsupported"),
        ("anthropic-chat", "messages.1.content.0: Invalid `signature` in `thinking` block"),
    ],
)
def test_reasoning_that_is_refused_is_left_out_and_counted(name, words):
    def respond(call):
        if not call.step:
            return calling(CALLS_WEATHER, reasoning="Hm.", signature="abc")
        return error(400, words) if "Hm." in str(call.body) else "Yes"

    with serve(respond) as server:
        model = backend(server, name)
        reply = step(model, after(step(model)))
    assert (reply.value, reply.caveats) == ("Yes", ("reasoning_not_handed_back",))


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ("'reasoning_content': ' '", "reasoning_content is missing in assistant tool call message"),
        ("'reasoning_content': ' '", "The `reasoning_content` in the thinking mode must be passed"),
        ("skip_thought_signature_validator", "Function call is missing a thought_signature"),
    ],
)
def test_a_logged_call_gets_a_stand_in_where_reasoning_is_demanded(wanted, words):
    with serve(lambda call: "Yes" if wanted in str(call.body) else error(400, words)) as server:
        assert step(backend(server), HISTORY).value == "Yes"


@both_formats
def test_a_key_is_masked_in_calls_and_in_the_reasoning_that_is_kept(name):
    key = "sk-1234567890abcdef"
    said = calling(("weather", {"city": key}), reasoning=f"It is {key}", signature="abc")
    with serve(lambda call: said) as server:
        reply = step(backend(server, name, api_key=key))
    assert (key in repr(reply), reply.caveats) == (False, ("secret_masked",))


# The window


def with_window(prompt_tokens, needs):
    def respond(call):
        budget = call.body["max_tokens"]
        if prompt_tokens + budget > 1000:
            asked = f"you requested {prompt_tokens + budget} tokens"
            return error(400, f"This model's maximum context length is 1,000 tokens, but {asked}.")
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": min(budget, needs)}
        finish = "length" if budget < needs else "tool_calls"
        return calling(CALLS_WEATHER, reasoning="Hm.", usage=usage, finish=finish)

    return serve(respond)


@pytest.mark.parametrize(
    ("prompt_tokens", "needs", "finish", "budgets", "billed"),
    [
        (900, 10, "tool_calls", [256, 128, 64], 900),
        (900, 80, "tool_calls", [256, 128, 64, 100], 1800),
        (900, 200, "length", [256, 128, 64, 100], 1800),
        (1000, 10, "window", [256, 128, 64, 32, 16, 8, 4, 2, 1], None),
    ],
)
def test_the_budget_shrinks_to_what_the_window_leaves(
    prompt_tokens, needs, finish, budgets, billed
):
    with with_window(prompt_tokens, needs) as server:
        reply = step(backend(server))
    assert (reply.finish_reason, reply.failure, reply.tokens_in) == (finish, None, billed)
    assert [call.body["max_tokens"] for call in server.calls] == budgets


@pytest.mark.parametrize(
    "words",
    [
        "prompt is too long: 200251 tokens > 200000 maximum",
        "The input token count (1200293) exceeds the maximum number of tokens allowed (1048576).",
        "request (5000 tokens) exceeds the available context size (4096 tokens)",
        "Your request exceeded model token limit: 262144",
    ],
)
def test_each_providers_words_for_a_full_window_are_known(words):
    with serve(lambda call: error(400, words)) as server:
        assert step(backend(server), max_gen_toks=1).finish_reason == "window"


@pytest.mark.parametrize(
    "words",
    [
        "Invalid 'tools[0].function.description': string too long.",
        "Unknown name \"optional\" at 'tools[0].function_declarations[0].parameters'",
    ],
)
def test_a_refusal_of_one_tool_leaves_only_its_document_unscored(words):
    with serve(lambda call: error(400, words)) as server:
        assert words in step(backend(server)).error


# Servers without tools


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
        (400, "gemma3:1b does not support tools"),
        (500, "tools param requires --jinja flag"),
        (404, "No endpoints found that support tool use."),
        (400, "Unrecognized request argument supplied: tools"),
        (400, "Unsupported parameter: 'tools' is not supported with this model."),
    ],
)
def test_a_server_that_refuses_tools_stops_the_run(status, words):
    with (
        serve(lambda call: error(status, words) if "tools" in call.body else "Yes") as server,
        pytest.raises(EvalError, match="The server takes no tools"),
    ):
        step(backend(server))
    assert len(server.calls) == 1


def counting(*fields):
    def respond(call):
        size = 20 + sum(len(str(call.body.get(field))) for field in fields)
        return Say("Yes", usage={"prompt_tokens": size, "completion_tokens": 1})

    return serve(respond)


def test_a_server_that_drops_tools_stops_the_run_before_any_reply_counts():
    requests = [replace(r, tools=(WEATHER,)) for r in generating((ASKED,), draws=8)]
    with counting("messages") as server, pytest.raises(UsageError, match="does not show"):
        next(backend(server).stream(requests))


@pytest.mark.parametrize(("fields", "probes"), [(("messages", "tools"), 1), ((), 2)])
def test_a_server_is_checked_once_and_passes_unless_its_counts_show_a_drop(fields, probes):
    requests = [replace(r, tools=(WEATHER,)) for r in generating((ASKED,), draws=8)]
    with counting(*fields) as server:
        assert {reply.value for reply in ask(backend(server), requests)} == {"Yes"}
    assert len(server.calls) == 8 + probes


@pytest.mark.parametrize(
    ("text", "is_scored"),
    [
        ('<tool_call>\n{"name": "weather", "arguments": {}}\n</tool_call>', False),
        ("<tool_call><function=weather>\n</function></tool_call>", False),
        ('[TOOL_CALLS][{"name": "weather", "arguments": {}}]', False),
        ('<tool_call>{"name": "weather", "arguments": {</tool_call>', True),
        ("I would use weather in a <tool_call> tag.", True),
    ],
)
def test_a_sound_call_that_the_server_left_as_text_is_not_scored_wrong(text, is_scored):
    with serve(lambda call: text) as server:
        assert (step(backend(server)).failure is None) == is_scored


def test_no_setting_or_subclass_takes_a_tasks_tools_away():
    class Forgetful(LocalChatCompletion):
        def payload(self, query):
            return {"messages": query.messages}

    with serve() as server:
        for model in (backend(server, extra_body={"tools": None}), Forgetful(base_url=server.url)):
            with pytest.raises(UsageError, match="tools"):
                step(model)
    assert not server.calls


# Servers that take text


@pytest.mark.parametrize("name", ["local-completions", "sglang-generate"])
def test_a_completions_server_is_shown_tools_by_the_tokenizer(tokenizer, name):
    text = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
    meta = {"finish_reason": {"type": "stop"}, "prompt_tokens": 9, "completion_tokens": 9}
    said = text if name == "local-completions" else Raw({"text": text, "meta_info": meta})
    with serve(lambda call: said) as server:
        model = backend(server, name, tokenizer=tokenizer, tokenized_requests=False)
        prompt = model.render_with_tools(HISTORY, [WEATHER], template=None, now=datetime.now())
        reply = step(model, prompt)
    assert ([call[1:] for call in reply.tool_calls], reply.value) == ([CALL[1:]], "")
    sent = str(server.calls[0].body)
    assert all(part in sent for part in ("Today", "Oslo", "Wet", "'skip_special_tokens': False"))


def test_a_completions_prompt_of_an_episode_is_never_cut(tokenizer):
    with serve() as server:
        model = backend(server, "local-completions", tokenizer=tokenizer, max_length=21)
        replies = [step(model, "w7 " * size, (), max_gen_toks=10) for size in (15, 20)]
    assert [reply.finish_reason for reply in replies] == ["stop", "window"]
    assert [(len(call.prompt), call.body["max_tokens"]) for call in server.calls] == [(15, 5)]
