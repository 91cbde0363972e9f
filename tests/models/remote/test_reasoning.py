import pytest

from tests.models.remote.asking import ask, ask_one, backend, numbered, run_quiz
from tests.models.remote.server import Raw, Say, serve

INLINE = "<think>Maybe 5.\n\nNo, 6.</think>\n\n6\n\nNext question"


def test_upstream_lets_a_chat_server_stop_inside_inline_reasoning():
    with serve(lambda call: INLINE) as server:
        reply = ask_one(
            backend(server, think_end_token="</think>", match_upstream=True), until=["\n\n"]
        )
    assert reply.value == "<think>Maybe 5."
    assert reply.reasoning_unfinished
    assert reply.caveats == ("strict_reasoning",)


@pytest.mark.parametrize("name", ["api", "anthropic-chat", "local-completions"])
def test_inline_reasoning_is_recognised_and_then_sent_no_stops(name):
    with serve(lambda call: INLINE) as server:
        replies = ask(backend(server, name, num_concurrent=1), numbered(3, until=["Maybe", "Next"]))
    assert [reply.value for reply in replies] == ["6\n\n"] * 3
    assert {reply.caveats[0] for reply in replies} == {"find_reasoning"}
    assert len(server.calls) == 4


def test_a_reply_that_ends_reasoning_shows_that_the_servers_template_opens_it():
    says = iter([Say("5?\n</think>\n6"), Say("It could be 6 or", finish="length"), Say("7")])
    with serve(lambda call: next(says)) as server:
        replies = ask(backend(server, num_concurrent=1), numbered(3))
    assert [reply.value for reply in replies] == ["6", "", "7"]


@pytest.mark.parametrize(
    ("name", "strict"), [("api", True), ("anthropic-chat", True), ("local-completions", False)]
)
def test_stops_apply_only_after_the_reasoning(name, strict):
    with serve(lambda call: INLINE) as server:
        model = backend(server, name, think_end_token="</think>", strict_reasoning=strict)
        reply = ask_one(model, until=["\n\n"])
    assert (reply.value, reply.reasoning) == ("6", "<think>Maybe 5.\n\nNo, 6.")
    assert not reply.reasoning_unfinished


@pytest.mark.parametrize(("strict", "answer"), [(False, "<think>It could be 6 or"), (True, "")])
def test_reasoning_that_runs_out_of_budget_is_kept_and_marked(strict, answer):
    with serve(lambda call: Say("<think>It could be 6 or", finish="length")) as server:
        reply = ask_one(backend(server, think_end_token="</think>", strict_reasoning=strict))
    assert (reply.value, reply.reasoning) == (answer, "<think>It could be 6 or")
    assert (reply.reasoning_unfinished, reply.finish_reason) == (True, "length")


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("name", "field"), [("api", "reasoning"), ("api", "reasoning_content"), ("anthropic-chat", "")]
)
def test_separate_reasoning_is_kept_apart_from_the_answer(name, field, streamed):
    with serve(lambda call: Say("7", "Add them.", field)) as server:
        reply = ask_one(backend(server, name, stream=streamed, think_end_token="</think>"))
    assert (reply.value, reply.reasoning, reply.reasoning_unfinished) == ("7", "Add them.", False)


@pytest.mark.parametrize("reasoning", ["Maybe 5.\n\nNo, 6.", "\n\nSix.", "Six."])
def test_a_server_that_returns_reasoning_is_asked_again_without_stops_and_sent_no_more(reasoning):
    with serve(lambda call: Say("\n\n6\n\nNext question", reasoning)) as server:
        replies = ask(backend(server, num_concurrent=1), numbered(3, until=["\n\n"]))
    assert [(reply.value, reply.reasoning) for reply in replies] == [("6", reasoning)] * 3
    assert ["stop" in call.body for call in server.calls] == [True, False, False, False]
    assert [reply.tokens_out for reply in replies] == [10, 5, 5]


def test_separate_reasoning_without_an_answer_is_unfinished():
    with serve(lambda call: Say(None, "It could be 6 or", finish="length")) as server:
        reply = ask_one(backend(server), until=["\n\n"])
    assert (reply.value, reply.reasoning_unfinished, len(server.calls)) == ("", True, 1)


def test_content_may_be_a_list_of_parts():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Add."}]}
    message = {"content": [thinking, {"type": "text", "text": "7"}]}
    with serve(lambda call: Raw({"choices": [{"message": message}]})) as server:
        reply = ask_one(backend(server))
    assert (reply.value, reply.reasoning) == ("7", "Add.")


@pytest.mark.parametrize(
    ("written", "reasoning", "total", "billed"),
    [(5, 40, 55, 45), (40, 35, 50, 40), (40, 35, 85, 75)],
)
def test_reasoning_tokens_are_billed_once(written, reasoning, total, billed):
    usage = {
        "prompt_tokens": 10,
        "completion_tokens": written,
        "total_tokens": total,
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }
    with serve(lambda call: Say("7", usage=usage)) as server:
        reply = ask_one(backend(server))
    assert (reply.tokens_in, reply.tokens_out) == (10, billed)


@pytest.mark.parametrize(
    ("name", "arguments", "stop", "calls"),
    [
        ("api", {}, "Q:", 2),
        ("api", {"extra_body": {"stop": None}}, "Q:", 1),
        ("openai-chat-completions", {"model": "gpt-5"}, "Q:", 1),
        ("anthropic-chat", {}, "\n\n", 1),
    ],
)
def test_a_blank_reply_is_paid_for_again_only_if_stops_were_sent(name, arguments, stop, calls):
    with serve(lambda call: "") as server:
        assert ask_one(backend(server, name, **arguments), until=[stop]).value == ""
    assert len(server.calls) == calls


@pytest.mark.parametrize("name", ["api", "local-completions"])
@pytest.mark.parametrize(("flags", "status"), [((), 3), (("--gen_kwargs", "max_gen_toks=300"), 0)])
def test_inline_reasoning_cut_by_a_tasks_budget_is_unscored(name, flags, status, capsys, tmp_path):
    cut = Say("<think>It could be 6 or", finish="length")
    with serve(lambda call: cut if "q1" in call.prompt else "7") as server:
        assert run_quiz(capsys, tmp_path, server, name, *flags).status == status
