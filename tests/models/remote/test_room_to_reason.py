"""A task's budget is for the answer, so an API's model gets room to reason beside it."""

from contextlib import nullcontext

import pytest

from lm_eval.core.errors import IncompleteRunError
from lm_eval.evaluator import simple_evaluate
from lm_eval.models.remote import batch
from tests.models.remote.batch_server import serve_batches
from tests.models.remote.server import Say, error, serve
from tests.support import write_task

ROOM = 16 + 8192


def budget_of(call):
    names = "max_tokens", "max_completion_tokens", "max_output_tokens"
    return next(call.body[name] for name in names if name in call.body)


def thinker(form="inline", needs=1000, window=10**6, refuses=True):
    """Reasons for `needs` tokens and answers 7. Like vLLM it refuses a budget beyond its window."""

    def respond(call):
        if refuses and (asked := budget_of(call)) > window - 10:
            return error(400, f"max_tokens={asked} cannot be greater than max_model_len={window}.")
        used = min(budget_of(call), window - 10, needs + 1)
        answer, finish = ("7", "stop") if used > needs else ("", "length")
        usage = {"prompt_tokens": 10, "completion_tokens": used}
        usage |= {"input_tokens": 10, "output_tokens": used}
        if form == "inline":
            return Say("<think>Is it 5?" + (answer and "</think>7"), finish=finish, usage=usage)
        return Say(answer, "Is it 5?" if form == "apart" else None, finish=finish, usage=usage)

    return respond


@pytest.fixture
def run(tmp_path):
    rows = [{"q": f"q{i}", "a": "7"} for i in range(3)]
    task = write_task(tmp_path, rows, generation_kwargs={"max_gen_toks": 16, "until": ["\n\n"]})

    def score(server, name="api", arguments=(), **options):
        own = {"model": "m", "base_url": server.url, "tokenizer_backend": "none"}
        own |= {"num_concurrent": 1, **dict(arguments)}
        score.results = simple_evaluate(name, own, tasks=task, **options)
        return score.results["results"]["toy"]["exact_match,none"]

    return score


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *[("api", form) for form in ("inline", "apart", "hidden")],
        ("local-completions", "inline"),
        ("anthropic-chat", "apart"),
        ("openai-responses", "apart"),
    ],
)
def test_the_first_cut_reply_is_asked_again_and_later_ones_get_room_at_once(run, name, form):
    with serve(thinker(form)) as server:
        assert run(server, name) == 1
    assert list(map(budget_of, server.calls)) == [16, ROOM, ROOM, ROOM]
    assert run.results["usage"]["tasks"]["toy"]["tokens_out"] == 16 + 3 * 1001
    assert run.results["diagnostics"]["toy"]["corrected"]["room_to_reason"] == 3


@pytest.mark.parametrize(
    "options",
    [
        {"match_upstream": True, "apply_chat_template": True},
        {"gen_kwargs": "max_gen_toks=16"},
        {"arguments": {"room_to_reason": False}},
    ],
)
def test_upstreams_rules_and_the_users_own_budget_allow_no_more_tokens(run, options):
    with serve(thinker()) as server:
        assert run(server, **options) == 0
    assert list(map(budget_of, server.calls)) == [16] * 3


def test_every_step_of_an_episode_gets_the_room(run, tmp_path):
    keys = {"user": {"turns": "{{['And?']}}"}, "generation_kwargs": {"max_gen_toks": 16}}
    write_task(tmp_path, [{"q": "q", "a": "7"}], **keys)  # in place of the fixture's
    with serve(thinker()) as server:
        assert run(server) == 1
    assert list(map(budget_of, server.calls)) == [16, ROOM, ROOM]


def test_a_model_that_does_not_reason_keeps_the_tasks_budget(run):
    with serve(lambda call: Say("7 or", finish="length")) as server:
        assert run(server) == 0
    assert list(map(budget_of, server.calls)) == [16] * 3


def test_reasoning_that_outlasts_its_room_is_wrong(run):
    with serve(thinker(needs=9000)) as server:
        assert run(server) == 0


def test_the_room_shrinks_to_what_the_servers_window_leaves(run):
    with serve(thinker(needs=4500, window=5000)) as server:
        assert run(server) == 1
    assert budget_of(server.calls[-1]) == 4990


@pytest.mark.parametrize("refuses", [True, False], ids=["vLLM", "llama-server"])
def test_reasoning_that_the_window_cuts_is_unscored(run, refuses):
    with (
        serve(thinker(needs=6000, window=5000, refuses=refuses)) as server,
        pytest.raises(IncompleteRunError, match="window left the reasoning no room"),
    ):
        run(server)


@pytest.mark.parametrize(("words", "is_scored"), [(2, False), (16, True)])
def test_an_answer_that_the_window_cuts_is_scored_only_if_it_had_its_budget(run, words, is_scored):
    with (
        serve(lambda call: Say("5 " * words, "Hm.", finish="length")) as server,
        nullcontext() if is_scored else pytest.raises(IncompleteRunError, match="window"),
    ):
        assert run(server) == 0


def test_a_prompt_that_fits_with_no_budget_is_unscored(run):
    def respond(call):
        return thinker(window=0 if call.prompt == "q2" else 10**6)(call)

    with serve(respond) as server, pytest.raises(IncompleteRunError, match="max_model_len"):
        run(server)


def test_the_room_is_given_only_while_the_money_lasts(run):
    """The first reply costs 16 + 1,001, which leaves too little for another call's ceiling."""
    prices = {"price_in": 0, "price_out": 1e6}
    with serve(thinker()) as server, pytest.raises(IncompleteRunError, match="budget"):
        run(server, arguments=prices, budget_usd=9000)
    assert list(map(budget_of, server.calls)) == [16, ROOM]


def test_a_cache_keeps_the_tasks_budget_apart_from_an_equal_one_of_the_users(run, tmp_path):
    cache = {"use_cache": tmp_path / "cache.sqlite"}
    with serve(thinker()) as server:
        users, tasks = {"gen_kwargs": "max_gen_toks=16"}, {}
        assert [run(server, **cache, **each) for each in (users, tasks, users)] == [0, 1, 0]


def test_a_batch_job_is_followed_by_one_with_room(run, monkeypatch):
    monkeypatch.setattr(batch, "_FIRST_POLL_SECONDS", 0.001)
    with serve_batches(thinker("apart")) as server:
        assert run(server, "openai-chat-completions", {"batch_api": True}) == 1
    assert list(map(budget_of, server.calls)) == [16] * 3 + [ROOM] * 3
