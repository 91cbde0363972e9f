import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lm_eval.autobench.models import open_state
from lm_eval.core.records import Reply
from tests.autobench.world import (
    CALLS,
    SCRIPTS,
    actor,
    prompts_to,
    rows_in,
    search,
    set_up,
    summary_in,
)
from tests.models.remote.server import Say, serve


@pytest.fixture
def whole(tmp_path, capsys):
    """The questions and the number of calls of a search that nothing disturbed."""
    set_up(tmp_path)
    assert search(capsys, tmp_path, out="whole").status == 0
    calls = len(prompts_to())
    assert summary_in(tmp_path / "whole")["spent"]["calls"] == calls
    CALLS.clear()
    return rows_in(tmp_path / "whole"), calls


def test_the_budget_of_calls_holds_over_attempts_and_a_larger_one_goes_on(tmp_path, capsys, whole):
    for _ in range(2):
        outcome = search(capsys, tmp_path, budget={"calls": 20})
        assert outcome.status == 3
        assert "could exceed the budget of 20 calls" in outcome.err
        assert len(prompts_to()) == 20
    assert not (tmp_path / "out" / "codes.yaml").exists()
    assert search(capsys, tmp_path).status == 0
    assert (rows_in(tmp_path / "out"), len(prompts_to())) == whole


def test_rounds_are_given_up_to_pay_for_the_final_questions(tmp_path, capsys):
    set_up(tmp_path)
    outcome = search(capsys, tmp_path, rounds=20, budget={"calls": 200})
    assert outcome.status == 0
    assert "to leave enough of the budget for the final questions" in outcome.err
    made, calls = summary_in(tmp_path / "out"), len(prompts_to())
    assert 1 < made["rounds"] < 20
    assert calls <= 200
    search(capsys, tmp_path, rounds=20, budget={"calls": 200})
    assert (summary_in(tmp_path / "out"), len(prompts_to())) == (made, calls)


@pytest.mark.parametrize("usd", [0, 0.5, 4, 7])
def test_money_is_checked_before_it_is_spent(tmp_path, capsys, usd):
    set_up(tmp_path)
    priced = {"writer": actor("writer", price=1), "judge": actor("judge", price=1)}
    for _ in range(2):
        assert search(capsys, tmp_path, budget={"usd": usd}, **priced).status == 3
    billed = 0.11 * len(prompts_to("writer", "judge"))
    assert billed <= usd
    assert summary_in(tmp_path / "out")["spent"]["usd"] == pytest.approx(billed)


def test_a_reply_without_usage_is_counted_at_its_highest_price(tmp_path, capsys):
    set_up(tmp_path)
    SCRIPTS["writer"] = lambda prompt: Reply("lol")
    search(capsys, tmp_path, budget={"usd": 100}, writer=actor("writer", price=1))
    at_least = sum(len(prompt) for prompt in prompts_to("writer")) / 1000
    assert summary_in(tmp_path / "out")["spent"]["usd"] > at_least


def test_an_api_needs_a_price_for_a_budget_in_dollars(tmp_path, capsys):
    set_up(tmp_path)
    with serve(lambda call: SCRIPTS["judge"](call.prompt)) as server:
        arguments = {"model": "judge", "base_url": server.url}
        keys = {"budget": {"usd": 5}, "judge": {"model": "api", "model_args": arguments}}
        assert "Add price_in and price_out" in search(capsys, tmp_path, **keys).err
        arguments |= {"price_in": 100, "price_out": 200}
        assert search(capsys, tmp_path, **keys).status == 0
    assert summary_in(tmp_path / "out")["spent"]["usd"] == pytest.approx(0.002 * len(server.calls))


def test_a_search_does_not_go_on_with_another_served_model(tmp_path, capsys):
    set_up(tmp_path)

    def served_as(name):
        return lambda call: Say(SCRIPTS["writer"](call.prompt), model=name)

    with serve(served_as("old")) as server:
        writer = {"model": "api", "model_args": {"model": "writer", "base_url": server.url}}
        assert search(capsys, tmp_path, budget={"calls": 20}, writer=writer).status == 3
        server.respond = served_as("new")
        refused = search(capsys, tmp_path, writer=writer)
        server.respond = served_as("old")
        assert search(capsys, tmp_path, writer=writer).status == 0
    assert (refused.status, "began with" in refused.err, "'old'" in refused.err) == (2, True, True)


def test_nor_with_other_weights_under_the_same_name(tmp_path, capsys):
    set_up(tmp_path)
    with serve(lambda call: "old") as server:
        panel = [{"model": "api", "model_args": {"model": "m", "base_url": server.url}}]
        assert search(capsys, tmp_path, budget={"calls": 30}, panel=panel).status == 3
        server.respond = lambda call: "new"
        refused = search(capsys, tmp_path, panel=panel)
        server.respond = lambda call: "old"
        assert search(capsys, tmp_path, panel=panel).status == 0
    assert (refused.status, "began with another model" in refused.err) == (2, True)


KILLED = """
import os, sys
from pathlib import Path
from lm_eval.cli import main
from tests.autobench import world

folder = Path(sys.argv[1])
world.set_up(folder)

def judge(prompt):
    if len(world.prompts_to("judge")) == 15:
        print(len(world.prompts_to()), flush=True)
        os.kill(os.getpid(), 9)
    return world.judge(prompt)

world.SCRIPTS["judge"] = judge
main(["autobench", "--config", str(folder / "search.yaml"), "-o", str(folder / "out")])
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_search_resumes_and_its_calls_still_count(tmp_path, capsys, whole):
    root = Path(__file__).parents[2]
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=root, capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    assert search(capsys, tmp_path).status == 0
    made = int(killed.stdout) + len(prompts_to())
    assert (rows_in(tmp_path / "out"), made - 1) == whole  # only the call in flight is repeated
    assert made <= summary_in(tmp_path / "out")["spent"]["calls"] <= made + 16


def test_an_outage_stops_the_search_and_costs_no_question(tmp_path, capsys, whole):
    working, SCRIPTS["large"] = SCRIPTS["large"], lambda prompt: Reply(error="overloaded")
    outcome = search(capsys, tmp_path)
    assert outcome.status == 1
    assert "8 of 8 requests to the panel model large failed: overloaded" in outcome.err
    SCRIPTS["large"] = working
    assert search(capsys, tmp_path).status == 0
    assert (rows_in(tmp_path / "out"), len(prompts_to()) - 8) == whole


def test_requests_that_always_fail_are_given_up(tmp_path, capsys):
    set_up(tmp_path)
    answer = SCRIPTS["large"]
    SCRIPTS["large"] = lambda p: Reply(error="refused") if "item 0?" in p else answer(p)
    assert [search(capsys, tmp_path, rounds=1).status for _ in range(3)] == [1, 1, 0]


def test_two_searches_cannot_share_a_folder(tmp_path, capsys):
    set_up(tmp_path)
    with open_state(tmp_path / "out"):
        assert "Another search is running" in search(capsys, tmp_path).err


def test_a_cost_that_a_reply_states_is_what_is_spent(tmp_path, capsys):
    set_up(tmp_path)
    SCRIPTS["judge"] = lambda prompt: Reply("VERDICT: yes", cost_usd=0.25)
    search(capsys, tmp_path)
    assert summary_in(tmp_path / "out")["spent"]["usd"] == 0.25 * len(prompts_to("judge"))
