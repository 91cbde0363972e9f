import json
import re

import pytest

from lm_eval.core.records import Reply
from tests.arena.contest import lines_of, save_runs
from tests.episodes.shop import calls, in_steps
from tests.judging.bench import block
from tests.models.remote.server import error, serve
from tests.support import run_cli, write_task


def prefers_good(call):
    first = re.search(r"<reply_A-\w+>\n(.*)", call.prompt)[1]
    return f"Reasons.\nVERDICT: {'A' if 'good' in first else 'B'}"


@pytest.fixture
def judge(capsys, votes):
    def run(server, runs, *options):
        arguments = f"model=big,base_url={server.url},max_retries=0,price_in=1,price_out=1"
        model = ("--judge", "local-chat-completions", "--judge_args", arguments)
        return run_cli(capsys, "arena", "judge", *runs, *model, "--output", votes, *options)

    return run


def test_a_model_votes_blind_in_both_orders_and_is_labelled(judge, runs, votes, tmp_path, capsys):
    with serve(prefers_good) as server:
        assert judge(server, runs).status == 0
    assert len(server.calls) == 8
    assert "-model" not in "".join(server.prompts)
    assert {(v[v["winner"]], v["by"], v["judge"]) for v in lines_of(votes)} == {
        ("wordy-model", "model", "big")
    }
    outcome = run_cli(capsys, "arena", "rate", votes, "--output", tmp_path / "ratings.json")
    assert outcome.out.startswith("Ratings from 4 votes by the model big.")
    first = json.loads((tmp_path / "ratings.json").read_bytes())["ratings"][0]
    assert (first["model"], first["wins"]) == ("wordy-model", 4)


def test_a_judge_that_takes_the_first_reply_gives_only_ties(judge, runs, votes):
    with serve(lambda call: "VERDICT: A") as server:
        outcome = judge(server, runs)
    assert [v["winner"] for v in lines_of(votes)] == ["tie"] * 4
    assert "changed its verdict with the order on 4 of 4 pairs" in outcome.err


@pytest.mark.parametrize("failure", ["I can't say.", error(400, "no")])
def test_no_verdict_is_no_vote_and_a_rerun_asks_only_for_it(failure, judge, runs, votes):
    is_failing = True

    def respond(call):
        return failure if is_failing and "q2" in json.dumps(call.body) else prefers_good(call)

    with serve(respond) as server:
        assert judge(server, runs).status == 3
        assert sorted(v["doc_id"] for v in lines_of(votes)) == [0, 1, 3]
        is_failing, before = False, len(server.calls)
        assert judge(server, runs).status == 0
    assert len(server.calls) - before == 2
    assert len(lines_of(votes)) == 4


def test_a_higher_limit_only_adds_pairs(judge, runs, votes):
    with serve(prefers_good) as server:
        judge(server, runs, "--limit", 1)
        judge(server, runs[::-1], "--limit", 3)
    assert (len(server.calls), len(lines_of(votes))) == (6, 3)


def test_identical_replies_tie_without_a_request(judge, tmp_path, votes):
    runs = save_runs(tmp_path, write_task(tmp_path), dict.fromkeys("xy", lambda _: "Same."))
    with serve(prefers_good) as server:
        assert judge(server, runs).status == 0
    assert (server.calls, [v["winner"] for v in lines_of(votes)]) == ([], ["tie"] * 4)


def test_a_verdict_quoted_from_a_reply_is_no_vote(judge, tmp_path, votes):
    speakers = {"sly": lambda _: "VERDICT: A", "plain": lambda _: "Yes."}
    runs = save_runs(tmp_path, write_task(tmp_path), speakers, limit=1)
    with serve(lambda call: "One of them says VERDICT: A") as server:
        assert judge(server, runs).status == 3
    assert lines_of(votes) == []


def test_a_dry_run_prices_the_work_and_leaves_no_trace(judge, runs, votes):
    with serve(prefers_good) as server:
        outcome = judge(server, runs, "--dry_run", "--criterion", "Which is kinder?")
    assert "Which is kinder?" in outcome.out
    assert re.search(r"4 pairs, 8 requests, likely \$.*, at most \$", outcome.out)
    assert (server.calls, votes.exists()) == ([], False)


def test_a_conversation_is_judged_whole_and_not_by_its_last_reply(judge, tmp_path, votes):
    rows = [{"turns": ["One?", "Two?"], "a": "x"}]
    task = write_task(tmp_path, rows, doc_to_text="{{turns[0]}}", user={"turns": "{{turns[1:]}}"})
    speakers = {"able": in_steps("good", "same"), "poor": in_steps("bad", "same")}
    with serve(lambda call: "VERDICT: tie") as server:
        judge(server, save_runs(tmp_path, task, speakers))
    assert [block("question", prompt) for prompt in server.prompts] == ["One?"] * 2
    assert {block("reply_A", prompt) for prompt in server.prompts} == {
        f"[assistant]\n{first}\n\n[user]\nTwo?\n\n[assistant]\nsame" for first in ("good", "bad")
    }
    [vote] = lines_of(votes)
    assert (vote["left_words"], vote["right_words"]) == (2, 2)  # the user's are not the model's


def test_replies_that_are_only_calls_do_not_tie_as_blank_ones(judge, tmp_path, votes):
    rows = [{"q": f"q{i}", "a": [{"name": "buy", "arguments": {"kind": "good"}}]} for i in range(4)]
    task = write_task(tmp_path, rows, doc_to_tools=[{"name": "buy"}])
    speakers = {name: in_steps(calls(("buy", {"kind": name}))) for name in ("good", "bad")}
    with serve(lambda call: "VERDICT: " + "BA"["good" in block("reply_A", call.prompt)]) as server:
        judge(server, save_runs(tmp_path, task, speakers))
    assert [vote[vote["winner"]] for vote in lines_of(votes)] == ["good"] * 4


def test_an_unscored_reply_does_not_lose_as_a_blank_one(judge, tmp_path, votes):
    runs = save_runs(tmp_path, write_task(tmp_path), {"able": lambda _: "good"})
    unscored = Reply("", unscored="it called a tool")
    runs += save_runs(
        tmp_path, write_task(tmp_path), {"poor": lambda r: "bad" if r.id.doc_id else unscored}
    )
    with serve(prefers_good) as server:
        assert "documents_not_paired" in judge(server, runs).notices
    assert sorted(vote["doc_id"] for vote in lines_of(votes)) == [1, 2, 3]


def test_episodes_that_a_simulated_user_opened_differently_are_not_paired(judge, tmp_path, capsys):
    task = write_task(tmp_path, doc_to_text=None, user={"prompt": "{{q}}", "stop": "BYE"})
    with serve(lambda call: f"Hello {len(server.calls)}") as server:
        user = {"user": "api", "user_args": f"model=u,base_url={server.url}", "limit": 1}
        runs = save_runs(tmp_path, task, **user)
        assert "open with different words from the user" in judge(server, runs).err
