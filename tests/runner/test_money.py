"""Budgets, estimates and cached input, against a loopback server that keeps its own bill."""

import json
import random
import re
import subprocess
import sys
from fractions import Fraction

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from lm_eval.core.errors import IncompleteRunError
from lm_eval.evaluator import simple_evaluate
from lm_eval.models import MODELS
from lm_eval.models.budget import Budget
from tests.analysis import team
from tests.episodes.shop import shop_task
from tests.models.remote.server import Raw, Say, calling, error, serve
from tests.support import read_results, run_cli, write_task

PRICES = {"price_in": 10, "price_out": 100}


class Provider:
    """Bills a token for every `width` bytes that it is sent, and `written` of a reply's limit."""

    def __init__(self, width=4, written=lambda limit: 20, say=None):
        self.billed, self._width, self._written, self._say = 0.0, width, written, say

    def __call__(self, call):
        parts = [value for turn in call.body["messages"] for value in turn.values()]
        sent = "".join(map(str, [*parts, *call.body.get("tools", ())]))
        limit = call.body["max_tokens"]
        tokens = len(sent.encode()) // self._width, min(self._written(limit), limit)
        self.billed += (tokens[0] * PRICES["price_in"] + tokens[1] * PRICES["price_out"]) / 1e6
        is_judge = call.body["model"] == "judge"
        said = (self._say and self._say(call)) or Say("VERDICT: yes" if is_judge else "a")
        if isinstance(said, Say) and not said.usage:
            said.usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
        return said


def arguments(server, name, **more):
    return json.dumps({"model": name, "base_url": server.url, **PRICES, **more})


def questions(folder, number=40):
    rows = [{"question": f"Which queue takes ticket {n}?", "answer": "a"} for n in range(number)]
    (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "cases.jsonl"


def judged_run(server, folder, number=40, **more):
    return (
        *("run", "--data", questions(folder, number), "-o", folder / "out"),
        *("--model", "api", "--model_args", arguments(server, "m", max_retries=2, **more)),
        *("--judge", "api", "--judge_args", arguments(server, "judge", max_gen_toks=50, **more)),
        *("--gen_kwargs", "max_gen_toks=50"),
    )


def asked(server, name):
    return sum(call.body["model"] == name for call in server.calls)


def estimate(outcome):
    found = re.search(r"likely \$([\d.]+), (?:at most \$([\d.]+)|with no ceiling)\.", outcome.out)
    return float(found[1]), found[2] and float(found[2])


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("lm_eval.models.remote.client._backoff", lambda failures: 0.0)


_CALLS = st.lists(st.tuples(st.integers(0, 60), st.floats(0, 1), st.booleans()), max_size=30)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 200), _CALLS, st.randoms(use_true_random=False))
def test_no_order_of_calls_overspends_or_waits_for_ever(cents, calls, order):
    saved = [0.0]
    budget, unsettled, billed = Budget(cents / 100, save=saved.append), [], Fraction()

    def settle_one():
        nonlocal billed
        sent = [each for each in unsettled if each[0].done() and each[0].result()]
        assert float(billed + sum(ceiling for _, ceiling, _ in sent)) == saved[-1]
        assert saved[-1] <= budget.limit
        if sent:
            unsettled.remove(call := order.choice(sent))
            billed += Fraction(str(cost := float(call[1]) * call[2]))
            budget.settle(float(call[1]), cost)
        return sent

    for ceiling, share, one_ends in calls:
        unsettled.append((budget.reserve(ceiling / 100), Fraction(ceiling, 100), share))
        one_ends and settle_one()
    while settle_one():
        pass
    assert budget.spent == float(billed)
    # Only those that can never fit were refused.
    limit = Fraction(cents, 100)
    assert all(call.done() and billed + ceiling > limit for call, ceiling, _ in unsettled)


@pytest.mark.parametrize("seed", range(4))
def test_no_server_within_its_limits_can_overspend_a_budget(tmp_path, capsys, seed):
    draw = random.Random(seed)

    def misbehave(call):
        is_trial = call.prompt == "Say OK."
        said = [Say("unreadable"), Say(""), Say("VERDICT: no", usage={"none": 0}), None, None]
        failures = [error(502, "after it ran"), Raw('data: {"choices": []}\n\n')]
        return draw.choice(said + failures * (not is_trial))

    provider = Provider(draw.choice([1, 4]), lambda limit: draw.choice([1, limit]), misbehave)
    with serve(provider) as server:
        run = judged_run(server, tmp_path, num_concurrent=draw.choice([1, 64]))
        for budget in sorted(draw.uniform(0, 0.5) for _ in range(3)):
            assert run_cli(capsys, *run, "--resume", "--budget_usd", budget).status == 3
            assert provider.billed <= budget
    assert provider.billed > 0


def test_the_money_goes_to_whole_documents_and_a_higher_budget_goes_on(tmp_path, capsys):
    with serve(provider := Provider()) as server:
        run = judged_run(server, tmp_path, 70)
        stopped = run_cli(capsys, *run, "--budget_usd", 0.3)
        results, answered = read_results(tmp_path / "out"), asked(server, "m")
        assert (stopped.status, results["complete"]) == (3, False)
        assert "higher --budget_usd" in stopped.err
        assert results["usage"]["requests"] == answered
        assert 0.27 < provider.billed <= 0.3
        assert answered - 1 <= 70 - len(results["failures"]) <= answered < 70

        assert run_cli(capsys, *run, "--budget_usd", 0.3).status == 3
        assert provider.billed <= 0.3

        finished = run_cli(capsys, *run, "--budget_usd", 1)
        assert (finished.status, "by earlier attempts" in finished.err) == (0, True)
        spent = float(re.search(r"Budget: \$([\d.]+)", finished.err)[1])
        assert spent == pytest.approx(provider.billed, abs=1e-5)
        assert asked(server, "m") <= 70 + 2 * 8  # with the checks of the model

        assert "earlier attempts" not in run_cli(capsys, *run, "--budget_usd", 1).err


def test_calls_wait_for_room_that_those_in_flight_will_free(tmp_path, capsys):
    with serve(provider := Provider(say=lambda call: Say("a", delay=0.005))) as server:
        model = "--model", "api", "--model_args", arguments(server, "m")
        # Each has a ceiling of over $0.10, and all together cost less than that.
        outcome = run_cli(capsys, "run", "--data", questions(tmp_path), *model, "--budget_usd", 0.3)
    assert (outcome.status, len(server.calls)) == (0, 40)
    assert max(call.in_flight for call in server.calls) == 2
    assert provider.billed < 0.1


def test_a_refusal_is_free(tmp_path, capsys):
    with serve(lambda call: "a" if call.attempt else error(503, "overloaded")) as server:
        model = "--model", "api", "--model_args", arguments(server, "m")
        outcome = run_cli(
            capsys, "run", "--data", questions(tmp_path, 5), *model, "--budget_usd", 1
        )
    assert (outcome.status, "Budget: $0.003 of $1.00" in outcome.err) == (0, True)


@pytest.mark.slow
def test_calls_in_flight_at_a_kill_stay_spent(tmp_path, capsys):
    with serve(provider := Provider(written=lambda limit: limit)) as server:
        run = *judged_run(server, tmp_path), "--budget_usd", 0.1
        process = subprocess.Popen([sys.executable, "-m", "lm_eval", *map(str, run)])

        def respond(call):
            if call.number == 5:
                process.kill()
            return provider(call)

        server.respond = respond
        assert process.wait() != 0
        assert run_cli(capsys, *run).status == 3
    assert 0.05 < provider.billed <= 0.1


def test_a_list_of_models_shares_one_budget(tmp_path, capsys):
    with serve(provider := Provider()) as server:
        models = [{"name": n, "model_args": json.loads(arguments(server, n))} for n in "abc"]
        config = {"data": str(questions(tmp_path)), "model": "api", "models": models}
        config["gen_kwargs"] = {"max_gen_toks": 30}
        (file := tmp_path / "list.yaml").write_text(yaml.safe_dump(config))
        assert run_cli(capsys, "run", "--config", file, "--budget_usd", 0.15).status == 3
        assert provider.billed <= 0.15
        assert (asked(server, "a"), 0 < asked(server, "b") < 40, asked(server, "c")) == (
            40,
            True,
            0,
        )
        assert run_cli(capsys, "run", "--config", file, "--budget_usd", 0.35).status == 0

        server.calls.clear()
        models[2]["model_args"] = {"model": "c", "base_url": server.url}
        file.write_text(yaml.safe_dump(config))
        refused = run_cli(capsys, "run", "--config", file, "--budget_usd", 9)
    assert (refused.status, "needs c's price" in refused.err, server.calls) == (2, True, [])


def test_rescoring_keeps_to_a_budget(tmp_path, capsys):
    run_cli(capsys, "run", "--data", questions(tmp_path), "--model", "dummy", "--name", "free")
    with serve(provider := Provider()) as server:
        judge = "--judge", "api", "--judge_args", arguments(server, "judge", max_gen_toks=50)
        assert run_cli(capsys, "rescore", "free", *judge, "--budget_usd", 0.1).status == 3
        assert 0.07 < provider.billed <= 0.1
        assert run_cli(capsys, "rescore", "free", *judge, "--budget_usd", 1).status == 0


def _shopping(call):
    if call.body["model"] == "user":
        return Say("###STOP###" if call.step else "Two pears.")
    return Say("Bought.") if call.step else calling(("buy", {"count": 2}))


def test_episodes_and_their_simulated_user_count(tmp_path):
    rows = [{"q": f"Buy 2 pears, number {n}.", "pears": 2} for n in range(30)]
    task = shop_task(tmp_path, rows, user={"prompt": "You want pears: {{q}}", "stop": "###STOP###"})
    with serve(provider := Provider(say=_shopping)) as server:
        given = {"model_args": arguments(server, "m"), "tasks": [str(task)], "user": "api"}
        given |= {"user_args": arguments(server, "user", max_gen_toks=50)}
        given |= {"gen_kwargs": "max_gen_toks=50"}
        with pytest.raises(IncompleteRunError, match="the budget ran out") as raised:
            simple_evaluate("api", **given, budget_usd=0.2)
        assert 0.15 < provider.billed <= 0.2
        finished = raised.value.results["episodes"]["toy"]["endings"]["user"]
        begun = {
            call.body["messages"][0]["content"] for call in server.calls if "tools" in call.body
        }
        assert len(begun) - 1 <= finished < 30
        assert simple_evaluate("api", **given, budget_usd=2)["results"]["toy"]["reward,none"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--model_args", "price_in=None,price_out=None"), "needs m's price"),
        (("--gen_kwargs", "max_gen_toks=auto"), "needs a limit on each reply"),
        (("--model_args", 'extra_body={"max_tokens":null}'), "needs a limit on each reply"),
        (("--judge", "api", "--judge_args", "model=j,base_url=URL"), "needs j's price"),
        (("--model_args", "max_cost=0.05"), "use --budget_usd"),
        (("--budget_usd", "-1"), "budget_usd"),
        (("--budget_usd", "nan"), "budget_usd"),
    ],
)
def test_what_a_budget_cannot_hold_is_refused_first(tmp_path, capsys, options, message):
    with serve() as server:
        run = "run", "--data", questions(tmp_path), "--budget_usd", 1, "--model", "api"
        model = "--model_args", f"model=m,base_url={server.url},price_in=1,price_out=1"
        outcome = run_cli(capsys, *run, *model, *(o.replace("URL", server.url) for o in options))
    assert (outcome.status, server.calls) == (2, [])
    assert message in outcome.err


def test_local_models_are_free_and_applications_are_refused(tmp_path, capsys):
    run = "run", "--data", questions(tmp_path), "--budget_usd", 0
    assert run_cli(capsys, *run, "--model", "dummy").status == 0
    (app := tmp_path / "app.py").write_text("def answer(question):\n    return 'a'\n")
    own = "--model", "function", "--model_args", f"function={app}:answer"
    assert "can't know what an application" in run_cli(capsys, *run, *own).err
    assert run_cli(capsys, *run, *own, "price_in=0,price_out=0").status == 0


@pytest.mark.slow
def test_a_list_has_one_total_that_is_likely_within_a_factor_of_two(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(team.MODELS, "big", team.MODELS["big"]._replace(seconds=0))
    with team.serving() as server:
        run = "run", "--config", team.write_choice(tmp_path, server.url, cases=30)
        first = run_cli(capsys, *run, "--dry_run")
        assert (first.out.count("Dry run:"), server.requests) == (1, {})
        assert run_cli(capsys, *run).status == 0
        later = run_cli(capsys, *run, "--dry_run")
    likely, most = estimate(first)
    assert server.billed / 2 < likely < 2 * server.billed < most
    assert "last run" in later.out
    assert estimate(later)[0] == pytest.approx(server.billed, rel=0.15)


@pytest.mark.parametrize(
    ("model", "row", "basis"),
    [
        ("m", {"question": "Capital?", "answer": "Oslo"}, "a sentence longer than the references"),
        ("m", {"question": "Think step by step.", "answer": "7"}, "show their working"),
        ("o3-mini", {"question": "Capital?", "answer": "Oslo"}, "1,000 tokens of reasoning"),
    ],
)
def test_the_likely_cost_says_what_it_assumes(tmp_path, capsys, model, row, basis):
    (data := tmp_path / "one.jsonl").write_text(json.dumps(row))
    with serve() as server:
        own = "--model", "api", "--model_args", arguments(server, model)
        assert basis in run_cli(capsys, "run", "--data", data, *own, "--dry_run").out


def test_scripted_turns_have_a_ceiling_and_tools_say_why_they_have_none(tmp_path, capsys):
    rows = [{"q": "One?", "a": "x", "more": ["Two?", "Three?"]}]
    with serve(provider := Provider(1, lambda n: n, lambda call: Say("x" * 50))) as server:
        own = "--model", "api", "--model_args", arguments(server, "m")
        run = "run", *own, "--gen_kwargs", "max_gen_toks=50", "--tasks"
        task = write_task(tmp_path, rows, user={"turns": "more"})
        dry = run_cli(capsys, *run, task, "--dry_run")
        assert run_cli(capsys, *run, task).status == 0
        assert f"Dry run: {len(server.calls)} requests" in dry.out
        assert provider.billed <= estimate(dry)[1] < 2 * provider.billed
        (folder := tmp_path / "shop").mkdir()
        dry = run_cli(capsys, *run, shop_task(folder), "--dry_run")
    assert estimate(dry)[1] is None
    assert "nothing limits what an episode's tools return" in dry.out


def test_an_episode_is_likely_to_be_twice_as_long_as_its_solution(tmp_path, capsys):
    with serve() as server:
        own = "--model", "api", "--model_args", arguments(server, "m")
        dry = run_cli(capsys, "run", *own, "--tasks", shop_task(tmp_path), "--dry_run")
    assert "4 steps in an episode" in dry.out


_OPENAI = {"prompt_tokens": 1000, "completion_tokens": 10}
_ANTHROPIC = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 800}


@pytest.mark.parametrize(
    ("backend", "usage", "per_million"),
    [
        ("api", {**_OPENAI, "prompt_tokens_details": {"cached_tokens": 800}}, 3800),
        ("api", {**_OPENAI, "prompt_cache_hit_tokens": 800}, 3800),
        ("anthropic-chat", {**_ANTHROPIC, "cache_creation_input_tokens": 100}, 4050),
    ],
)
def test_cached_input_is_priced_as_such(tmp_path, capsys, backend, usage, per_million):
    with serve(lambda call: Say("a", usage=usage)) as server:
        own = arguments(server, "claude-sonnet-4-5", price_cached=1)
        run = "run", "--data", questions(tmp_path, 1), "--model", backend, "--model_args", own
        outcome = run_cli(capsys, *run, "-o", tmp_path / "out", "--budget_usd", 1)
    recorded = read_results(tmp_path / "out")["usage"]
    assert recorded["tasks"]["cases"]["cost_usd"] == pytest.approx(per_million / 1e6)
    assert (recorded["tokens_in"], recorded["tokens_cached"]) == (1000, 800)
    assert f"Budget: ${per_million / 1e6} of" in outcome.err
    assert "cache_control" not in json.dumps(server.calls[0].body)


def test_listed_prices_have_their_own_rates_for_the_cache():
    claude = MODELS.get("anthropic-chat")(model="claude-sonnet-4-5")
    assert claude.cost(1000, 0, 800, 100) == pytest.approx((300 + 240 + 375) / 1e6)


def test_an_episode_on_anthropic_caches_its_prefix(tmp_path):
    def respond(call):
        usage = {**_ANTHROPIC, "cache_read_input_tokens": 800 * (call.step > 1)}
        return calling(("buy", {"count": 1}), usage=usage) if call.step < 3 else Say("Done.")

    with serve(respond) as server:
        own, task = arguments(server, "m", price_cached=0), str(shop_task(tmp_path))
        usage = simple_evaluate("anthropic-chat", own, [task], limit=1)["usage"]
    marked = [
        [n for n, turn in enumerate(call.body["messages"]) if "cache_control" in str(turn)]
        for call in server.calls
        if "tools" in call.body
    ]
    assert marked == [[], [0, 2], [2, 4], [4, 6]]
    assert usage["tasks"]["toy"]["cost_usd"] == pytest.approx((3 * 2000 + 600) / 1e6)
