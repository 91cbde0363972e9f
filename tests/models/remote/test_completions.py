from dataclasses import replace
from datetime import datetime

import pytest

from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.records import Message, Request, RequestId
from tests.models.remote.asking import ask, ask_one, backend, generating, numbered, scoring
from tests.models.remote.server import Say, echo, error, serve

LONG = " ".join(["w3"] * 2999 + ["w4"])


def completions(server, **arguments):
    return backend(server, "local-completions", **arguments)


def echoing(call):
    """Token n has the log-probability -n/100, and is the likeliest up to 5."""
    return echo(call.prompt)


def test_to_match_upstream_a_long_prompt_is_cut_but_not_silently(tokenizer, caplog):
    with serve() as server:
        model = completions(server, tokenizer=tokenizer, match_upstream=True)
        long, short = ask(model, generating(LONG, "w5"))
    assert server.prompts == [[3] * 1790 + [4], [5]]
    assert (long.truncated, short.truncated) == (True, False)
    assert (long.caveats, short.caveats) == (("served_window",), ())
    assert "1 of 2 prompts lose their start to fit max_length=2048" in caplog.text
    assert "max_length=N" in caplog.text


def test_no_window_is_assumed(tokenizer):
    text = Request(RequestId("book", 0), "loglikelihood_rolling", LONG)
    requests = [*generating(LONG, max_gen_toks=4000), *scoring((LONG, " w5")), text]
    with serve(lambda call: echoing(call) if "echo" in call.body else "7") as server:
        replies = ask(completions(server, tokenizer=tokenizer), requests)
    assert sorted(map(len, server.prompts)) == [3000, 3001, 3001]
    assert {(reply.truncated, reply.caveats) for reply in replies} == {(False, ("served_window",))}


def test_a_reply_to_a_prompt_that_was_cut_to_the_assumed_window_is_outdated(tokenizer):
    texts = [Request(RequestId("book", 0), "loglikelihood_rolling", text) for text in (LONG, "w3")]
    requests = [*generating(LONG, "w3"), *scoring((LONG, " w5"), ("w3", " w5")), *texts]
    with serve(lambda call: echoing(call) if "echo" in call.body else "7") as server:
        old = completions(server, tokenizer=tokenizer, match_upstream=True)
        new = completions(server, tokenizer=tokenizer)
        saved = [replace(reply, caveats=()) for reply in ask(old, requests)]
    assert old.identity() == new.identity()
    assert list(map(new.would_correct, requests, saved)) == [True, False] * 3


def test_a_prompt_that_the_server_cannot_hold_is_unscored_with_the_remedy(tokenizer):
    with serve(lambda call: error(400, "The maximum context length is 1024 tokens.")) as server:
        assert "max_length=N" in ask_one(completions(server, tokenizer=tokenizer), LONG).error


def test_a_long_prompt_goes_out_whole_given_the_window_or_as_text(tokenizer):
    with serve() as server:
        replies = [
            ask_one(completions(server, tokenizer=tokenizer, max_length=32768), LONG),
            ask_one(completions(server, tokenizer=tokenizer, tokenized_requests=False), LONG),
            ask_one(completions(server), LONG),
        ]
    assert server.prompts == [[3] * 2999 + [4], LONG, LONG]
    assert not any(reply.truncated for reply in replies)


def test_a_budget_beyond_the_window_is_refused_naming_both(tokenizer):
    with serve() as server, pytest.raises(UsageError, match=r"max_gen_toks=4000.*max_length=2048"):
        completions(server, tokenizer=tokenizer, max_length=2048).check_requests(
            generating("w3", max_gen_toks=4000)
        )
    assert not server.calls


def test_the_automatic_budget_is_what_the_prompt_leaves(tokenizer):
    with serve() as server:
        model = completions(server, tokenizer=tokenizer, max_length=100, batch_size=2)
        ask(model, generating("w3 w4 w5", "w3", max_gen_toks="auto"))
        with pytest.raises(UsageError, match="max_length=N"):
            ask_one(completions(server, tokenizer=tokenizer), max_gen_toks="auto")
    assert [call.body["max_tokens"] for call in server.calls] == [96, 98]


def test_bos_is_added_only_on_request_and_only_once(tokenizer):
    with serve() as server:
        ask_one(completions(server, tokenizer=tokenizer), "w3")
        for prompt in ("w3", "<s> w3"):
            ask_one(completions(server, tokenizer=tokenizer, add_bos_token=True), prompt)
    assert server.prompts == [[3], [1, 3], [1, 3]]
    assert server.calls[0].body["stop"] == ["</s>"]


@pytest.mark.parametrize("streamed", [True, False])
def test_a_batch_is_one_call_and_its_token_totals_are_kept(streamed):
    usage = {"prompt_tokens": 10, "completion_tokens": 7}
    with serve(lambda call: Say(f"to {call.prompt}", usage=usage)) as server:
        replies = ask(completions(server, batch_size=3, stream=streamed), numbered(7))
    assert [reply.value for reply in replies] == [f"to q{i}" for i in range(7)]
    assert sorted(len(call.prompts) for call in server.calls) == [1, 3, 3]
    assert sum(reply.tokens_in for reply in replies) == 30
    assert sum(reply.tokens_out for reply in replies) == 21


def test_a_bad_prompt_does_not_fail_its_batch():
    with serve(lambda call: error(400, "too long") if call.prompt == "q1" else "7") as server:
        replies = ask(completions(server, batch_size=3), numbered(3))
    assert [reply.value for reply in replies] == ["7", None, "7"]


@pytest.mark.parametrize("batch_size", [1, 8])
def test_only_the_continuation_is_scored(tokenizer, batch_size):
    requests = scoring(("w20 w30", " w3 w4"), ("w20 ", "w3 w10"), ("", "w5"))
    with serve(echoing) as server:
        replies = ask(completions(server, tokenizer=tokenizer, batch_size=batch_size), requests)
    assert [reply.value[0] for reply in replies] == pytest.approx([-0.07, -0.13, -0.05])
    assert [reply.value[1] for reply in replies] == [True, False, True]
    assert sorted(server.prompts) == [[1, 5], [20, 3, 10], [20, 30, 3, 4]]


def test_a_bos_that_the_server_adds_to_text_does_not_shift_the_score(tokenizer):
    with serve(lambda call: echo([1, 20, 30, 4])) as server:
        model = completions(server, tokenizer=tokenizer, tokenized_requests=False)
        (reply,) = ask(model, scoring(("w20 w30", " w4")))
    assert server.prompts == ["w20 w30 w4"]
    assert reply.value == (-0.04, True)


def test_a_long_context_is_cut_and_an_overlong_continuation_fails_alone(tokenizer):
    requests = scoring(("w10 w11 w12 w13", " w3"), ("w10", " w3 w3 w3"))
    with serve(echoing) as server:
        cut, failed = ask(completions(server, tokenizer=tokenizer, max_length=4), requests)
    assert server.prompts == [[12, 13, 3]]
    assert (cut.value, cut.truncated) == ((-0.03, True), True)
    assert "max_length" in failed.error


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_whole_text_is_scored_in_windows(tokenizer, batch_size):
    texts = [" ".join(f"w{token}" for token in range(3, 13)), ""]
    requests = [Request(RequestId("book", 0), "loglikelihood_rolling", text) for text in texts]
    with serve(echoing) as server:
        model = completions(server, tokenizer=tokenizer, max_length=6, batch_size=batch_size)
        reply, empty = ask(model, requests)
    assert server.prompts == [[1, 3, 4, 5, 6], [6, 7, 8, 9, 10], [8, 9, 10, 11, 12]]
    assert (reply.value, empty.value) == (pytest.approx(-0.75), 0)
    assert (reply.tokens_in, reply.timing.attempts) == (30, 1)
    assert model.count_tokens(requests) == [15, 0]


@pytest.mark.parametrize(
    "logprobs",
    [
        None,
        {"token_logprobs": [-0.1], "top_logprobs": [{"x": -0.1}]},
        {"content": [{"logprob": 0}]},
    ],
)
def test_a_server_that_ignores_echo_stops_the_run(tokenizer, logprobs):
    with serve(lambda call: Say("x", logprobs=logprobs)) as server:
        model = completions(server, tokenizer=tokenizer)
        with pytest.raises(EvalError, match="ignores `echo`"):
            ask(model, scoring(*[("w3", " w4")] * 50))
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("say", "cause"),
    [
        (echo([3, 4], lambda token: float("nan")), "nan"),
        (echo([3, 4], lambda token: 3.5), "3.5 as a log-probability"),
        (echo([3, 4], lambda token: 0.0), "every token a log-probability of 0.0"),
        (echo([3, 4], lambda token: float("-inf")), "every token a log-probability of -inf"),
        (echo([3, 4], lambda token: -9999.0), "every token a log-probability of -9999"),
        (echo([3, 4, 5, 6, 7]), "6 tokens for a prompt of 2"),
        (Say("x", logprobs={"token_logprobs": [None, -1, -1]}), "no top_logprobs"),
    ],
)
def test_unsound_log_probabilities_are_errors(tokenizer, say, cause):
    with serve(lambda call: say) as server:
        (reply,) = ask(completions(server, tokenizer=tokenizer), scoring(("w3", " w4")))
    assert reply.value is None
    assert cause in reply.error


@pytest.mark.parametrize("extreme", [0.0, float("-inf")])
def test_a_continuation_may_be_certain_or_impossible(tokenizer, extreme):
    with serve(lambda call: echo(call.prompt, {4: -2.0, 5: extreme}.get)) as server:
        (reply,) = ask(completions(server, tokenizer=tokenizer), scoring(("w3 w4", " w5")))
    assert reply.value[0] == extreme


def test_a_server_that_takes_no_token_ids_stops_the_run_with_the_remedy(tokenizer):
    with serve(lambda call: error(400, "prompt must be a string.")) as server:
        model = completions(server, tokenizer=tokenizer)
        with pytest.raises(EvalError, match="tokenized_requests=False"):
            ask(model, numbered(3))


def test_scoring_and_templates_need_a_tokenizer():
    with serve() as server:
        model = completions(server)
        with pytest.raises(UsageError, match=r"quiz.*tokenizer=NAME"):
            model.check_requests(scoring(("a", " b")))
        with pytest.raises(UsageError, match=r"--apply_chat_template.*tokenizer=NAME"):
            model.render_chat((Message("user", "w3"),), template=None, now=datetime.now())


def test_prompts_are_rendered_and_counted_without_the_server(tokenizer):
    with serve() as server:
        model = completions(server, tokenizer=tokenizer)
        prompt = model.render_chat((Message("user", "w3"),), template=None, now=datetime.now())
        assert prompt == "user w3 assistant"
        assert model.count_tokens([*scoring(("w3 w4", " w5 w6")), *generating(prompt)]) == [4, 3]
        assert backend(server, tokenizer=tokenizer).count_tokens(generating("w3 w4")) == [4]
        assert backend(server).count_tokens(generating("w3")) is None
    assert not server.calls


def test_the_models_name_is_tried_as_its_tokenizer(tokenizer, tmp_path, caplog):
    with serve() as server:
        for name in (tokenizer, str(tmp_path)):
            ask_one(completions(server, model=name, tokenizer_backend="auto"), "w3")
    assert server.prompts == [[3], "w3"]
    assert "Prompts go to the server as text" in caplog.text
