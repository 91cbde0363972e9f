"""OpenAI's and Anthropic's batch APIs."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from itertools import count

import pytest

from lm_eval import simple_evaluate
from lm_eval.core.errors import UsageError
from lm_eval.models.remote import batch
from lm_eval.models.remote.batch_apis import AnthropicBatches, BatchApi
from tests.models.remote.asking import backend
from tests.models.remote.batch_server import EXPIRES, serve_batches
from tests.models.remote.server import Say, error
from tests.support import read_results, run_cli, write_task

OPENAI, ANTHROPIC = "openai-chat-completions", "anthropic-chat"
both = pytest.mark.parametrize("name", [OPENAI, ANTHROPIC])
# 10 tokens in and 5 out then cost a dollar, as a single call.
PRICES = "price_in=50000,price_out=100000"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(batch, "_FIRST_POLL_SECONDS", 0.001)
    monkeypatch.setattr(batch, "_LONGEST_POLL_SECONDS", 0.001)
    monkeypatch.setattr(batch, "_LISTING_SECONDS", 0.01)


def own_number(call):
    return str(call.prompt)[1:]


def command(folder, server, name, *flags, more=f"batch_api=true,{PRICES}", rows=6, **keys):
    task = write_task(folder, [{"q": f"q{i}", "a": str(i)} for i in range(rows)], **keys)
    model = ["--model", name, "--model_args", f"model=m,base_url={server.url},{more}"]
    return ["run", *model, "--tasks", task, "-o", str(folder), *map(str, flags)]


def score_and_usage(folder):
    results = read_results(folder)
    return results["results"]["toy"]["exact_match,none"], results["usage"]


def interrupt_at(monkeypatch, method):
    def interrupted(*_):
        monkeypatch.setattr(batch.BatchRun, method, usual)
        raise KeyboardInterrupt

    usual = getattr(batch.BatchRun, method)
    monkeypatch.setattr(batch.BatchRun, method, interrupted)


@pytest.mark.parametrize("name", [OPENAI, "openai-responses", ANTHROPIC])
def test_one_job_answers_a_run_at_half_price_and_is_deleted(name, capsys, tmp_path):
    with serve_batches(own_number) as server:
        assert run_cli(capsys, *command(tmp_path, server, name)).status == 0
    score, usage = score_and_usage(tmp_path)
    assert (score, usage["cost_usd"], usage["latency_ms"]) == (1, 3, None)
    assert (len(server.made), server.batched, server.single, server.leftovers) == (1, 6, 0, [])
    assert not any("stream" in field for call in server.calls for field in call.body)


@both
@pytest.mark.parametrize(("limit", "most"), [("most_requests", 4), ("most_bytes", 5000)])
def test_jobs_are_split_at_the_providers_limits(name, limit, most, capsys, tmp_path, monkeypatch):
    for api in BatchApi.__subclasses__():
        monkeypatch.setattr(api, limit, most)
    with serve_batches(own_number) as server:
        run_cli(capsys, *command(tmp_path, server, name, rows=9))
    sizes = [job.size if limit == "most_bytes" else len(job.lines) for job in server.made]
    assert len(sizes) > 1 and max(sizes) <= most
    assert (score_and_usage(tmp_path)[0], server.batched) == (1, 9)


def test_a_full_queue_gets_smaller_jobs_one_at_a_time(capsys, tmp_path):
    with serve_batches(own_number) as server:
        server.most_waiting = 2
        run_cli(capsys, *command(tmp_path, server, OPENAI, rows=8))
    assert [len(job.lines) for job in server.made] == [8, 4, 2, 2, 2, 2]
    assert (score_and_usage(tmp_path)[0], server.batched, server.leftovers) == (1, 8, [])


def test_a_job_that_is_throttled_waits_for_the_one_before(capsys, tmp_path, monkeypatch):
    def throttle(event):
        is_full = "POST" in event and any(job.polls < 2 for job in server.made)
        return error(429, "Too many.") if is_full else None

    monkeypatch.setattr(AnthropicBatches, "most_requests", 2)
    with serve_batches(own_number) as server:
        server.before = throttle
        assert run_cli(capsys, *command(tmp_path, server, ANTHROPIC)).status == 0
    assert (len(server.made), server.batched) == (3, 6)


@both
def test_failed_and_expired_requests_are_asked_again_or_unscored(name, capsys, tmp_path):
    def respond(call):
        once = {"q0": EXPIRES, "q1": error(500, "Oh."), "q4": Say("")} if not call.attempt else {}
        always = {"q2": EXPIRES, "q3": error(400, "Too odd.")}
        return (once | always).get(call.prompt, own_number(call))

    with serve_batches(respond) as server:
        arguments = command(tmp_path, server, name, generation_kwargs={"until": ["Q:"]})
        assert run_cli(capsys, *arguments).status == 3
        assert Counter(server.prompts) == {"q0": 2, "q1": 2, "q2": 3, "q3": 1, "q4": 2, "q5": 1}
        assert (score_and_usage(tmp_path)[0], server.leftovers) == (1, [])
        server.respond = own_number
        assert run_cli(capsys, *arguments).status == 0
    assert len(server.made[-1].lines) == 2


@both
def test_a_job_that_its_owner_cancelled_is_not_sent_again(name, capsys, tmp_path):
    with serve_batches() as server:
        server.cancels = True
        outcome = run_cli(capsys, *command(tmp_path, server, name))
    assert outcome.status != 0 and "cancelled" in outcome.err and len(server.made) == 1


@both
def test_a_wrong_model_stops_the_run_and_leaves_nothing(name, capsys, tmp_path):
    with serve_batches(lambda call: error(404, "No model m.")) as server:
        outcome = run_cli(capsys, *command(tmp_path, server, name))
        assert "model's name" in outcome.err and (len(server.made), server.leftovers) == (1, [])
        server.respond = own_number
        assert run_cli(capsys, *command(tmp_path, server, name)).status == 0


def test_a_refused_field_is_left_out_of_the_next_job(capsys, tmp_path):
    def respond(call):
        return error(400, "Unsupported: 'seed'") if "seed" in call.body else own_number(call)

    with serve_batches(respond) as server:
        outcome = run_cli(capsys, *command(tmp_path, server, OPENAI))
    assert (outcome.status, len(server.made)) == (0, 2)
    assert "server_refuses_field" in outcome.notices


@both
@pytest.mark.parametrize("when", ["before", "after"])
def test_any_call_of_the_batch_api_may_fail_once_and_nothing_is_paid_twice(
    name, when, capsys, tmp_path
):
    seen = set()

    def fail_once(event):
        if event in seen:
            return None
        seen.add(event)
        return error(500, "Oh.")

    with serve_batches(own_number) as server:
        setattr(server, when, fail_once)
        assert run_cli(capsys, *command(tmp_path, server, name)).status == 0
    assert (score_and_usage(tmp_path)[0], server.batched, server.leftovers) == (1, 6, [])


@both
def test_ctrl_c_says_that_the_job_goes_on_and_the_same_command_collects_it(
    name, capsys, tmp_path, monkeypatch
):
    sampled = "--gen_kwargs", "do_sample=true,temperature=1", "--repeats", 2, "--seed", "None"
    with serve_batches(own_number) as server:
        interrupt_at(monkeypatch, "_collect")
        stopped = run_cli(capsys, *command(tmp_path, server, name, *sampled))
        assert "batch_goes_on" in stopped.notices and server.made[0].id in stopped.err
        assert run_cli(capsys, *command(tmp_path, server, name, *sampled)).status == 0
    assert (server.batched, server.single, server.leftovers) == (12, 0, [])


def test_fresh_collects_no_earlier_job(capsys, tmp_path, monkeypatch):
    cache = "--use_cache", tmp_path / "cache.sqlite"
    with serve_batches(lambda call: own_number(call) if call.attempt else "old") as server:
        interrupt_at(monkeypatch, "_collect")
        run_cli(capsys, *command(tmp_path, server, OPENAI, *cache))
        run_cli(capsys, *command(tmp_path, server, OPENAI, *cache, "--fresh"))
    assert score_and_usage(tmp_path)[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "event"),
    [
        (OPENAI, "POST files"),
        (OPENAI, "POST batches"),
        (OPENAI, "GET files ID content"),
        (ANTHROPIC, "POST messages-batches"),
        (ANTHROPIC, "GET messages-batches ID"),
    ],
)
def test_a_killed_run_pays_once(name, event, capsys, tmp_path):
    """It dies when the server has done the call's work, and before the answer reaches it."""
    killed = threading.Event()

    def kill(now):
        if now == event and not killed.is_set():
            os.kill(process.pid, signal.SIGKILL)
            killed.set()

    with serve_batches(own_number) as server:
        server.after, arguments = kill, command(tmp_path, server, name)
        process = subprocess.Popen([sys.executable, "-m", "lm_eval", *arguments])
        assert process.wait() == -signal.SIGKILL
        assert run_cli(capsys, *arguments).status == 0
    assert (score_and_usage(tmp_path)[0], server.batched, server.leftovers) == (1, 6, [])


@both
def test_another_runs_job_of_the_same_size_is_neither_taken_nor_deleted(
    name, capsys, tmp_path, monkeypatch
):
    other = "--gen_kwargs", "max_gen_toks=9"
    with serve_batches(own_number) as server, monkeypatch.context() as patch:
        create = (api := backend(server, name).batches).create
        patch.setattr(api, "create", lambda *given: (create(*given), sys.exit()))
        with pytest.raises(SystemExit):
            run_cli(capsys, *command(tmp_path, server, name))
        patch.undo()
        server.respond = lambda call: "theirs"
        interrupt_at(monkeypatch, "_collect")
        run_cli(capsys, *command(tmp_path, server, name, *other))
        assert run_cli(capsys, *command(tmp_path, server, name)).status == 0
    assert (score_and_usage(tmp_path)[0], server.batched) == (1, 12)
    assert server.made[1].id in server.jobs and server.leftovers


def test_both_routes_share_a_cache_and_each_reply_keeps_its_own_price(capsys, tmp_path):
    cache = "--use_cache", tmp_path / "cache.sqlite"
    with serve_batches(own_number) as server:
        run_cli(capsys, *command(tmp_path, server, OPENAI, *cache, "--limit", 2, more=PRICES))
        run_cli(capsys, *command(tmp_path, server, OPENAI, *cache))
        assert (server.batched, score_and_usage(tmp_path)[1]["cost_usd"]) == (4, 2 + 4 / 2)
        outcome = run_cli(capsys, *command(tmp_path, server, OPENAI, *cache, more=PRICES))
    assert "6 of 6" in outcome.err and score_and_usage(tmp_path)[1]["cost_usd"] == 4


def test_a_judge_is_tried_at_once_and_then_asked_in_one_job(capsys, tmp_path):
    with serve_batches(own_number) as server, serve_batches(lambda call: "VERDICT: yes") as judge:
        flags = "--judge", ANTHROPIC, "--judge_args", f"model=j,base_url={judge.url},batch_api=true"
        assert run_cli(capsys, *command(tmp_path, server, OPENAI, *flags)).status == 0
    assert (judge.single, judge.batched, len(judge.made), judge.leftovers) == (1, 6, 1, [])
    assert read_results(tmp_path)["results"]["toy"]["llm_judge,none"] == 1


def test_episodes_take_a_job_for_each_step(capsys, tmp_path):
    def respond(call):
        return f"step {call.step}"

    with serve_batches(respond) as server:
        keys = {"user": {"turns": "{{['Again.', 'And again.']}}"}}
        outcome = run_cli(capsys, *command(tmp_path, server, OPENAI, **keys))
    assert outcome.status == 0 and outcome.notices.count("batch_of_steps") == 1
    assert [len(job.lines) for job in server.made] == [6, 6, 6]
    assert score_and_usage(tmp_path)[1]["cost_usd"] == 9


# Under these prices a request's ceiling is $0.05 in a batch, and it then costs $0.0025.
CAPPED = "--gen_kwargs", "max_gen_toks=100"
BY_OUTPUT = "batch_api=true,price_in=0,price_out=1000"


def test_a_dry_run_gives_the_batch_price(capsys, tmp_path):
    with serve_batches() as server:
        arguments = command(tmp_path, server, OPENAI, *CAPPED, "--dry_run", more=BY_OUTPUT)
        shown = run_cli(capsys, *arguments).out
    assert "$0.30" in shown and "$0.60" not in shown and not server.made


@pytest.mark.parametrize(("budget", "status", "asked"), [(0.12, 0, 6), (0.056, 3, 3)])
def test_no_job_could_cost_more_than_the_budget_has_left(budget, status, asked, capsys, tmp_path):
    with serve_batches(own_number) as server:
        flags = *CAPPED, "--budget_usd", budget
        outcome = run_cli(capsys, *command(tmp_path, server, OPENAI, *flags, more=BY_OUTPUT))
    assert (outcome.status, server.batched, server.leftovers) == (status, asked, [])
    spent = 0
    for job in server.made:
        assert spent + 0.05 * len(job.lines) <= budget
        spent += 0.0025 * len(job.lines)


@pytest.mark.parametrize(("rows", "budget", "spent"), [(6, 0.101, "$0.015"), (40, 2.01, "$0.10")])
def test_a_collected_job_counts_at_its_cost_and_not_its_ceiling(
    rows, budget, spent, capsys, tmp_path, monkeypatch
):
    """With 40 rows one job has them all, and the second attempt collects it in several parts."""
    with serve_batches(own_number) as server:
        flags = *CAPPED, "--budget_usd", budget
        arguments = command(tmp_path, server, OPENAI, *flags, more=BY_OUTPUT, rows=rows)
        interrupt_at(monkeypatch, "_collect")
        run_cli(capsys, *arguments)
        outcome = run_cli(capsys, *arguments)
    assert (outcome.status, server.batched, server.leftovers) == (0, rows, [])
    assert spent in outcome.err


def test_a_backend_without_a_batch_api_says_so():
    with serve_batches() as server, pytest.raises(UsageError, match="anthropic-chat"):
        backend(server, "azure", batch_api=True)


@both
def test_a_job_that_is_missed_now_and_then_is_not_sent_again(name, capsys, tmp_path):
    polls = count()

    def miss_every_other(event):
        if not event.endswith("batches ID"):
            return None
        time.sleep(batch._LISTING_SECONDS)
        return None if next(polls) % 2 else error(404, "No such job.")

    with serve_batches(own_number) as server:
        server.before = miss_every_other
        assert run_cli(capsys, *command(tmp_path, server, name)).status == 0
    assert len(server.made) == 1


def test_a_model_object_is_not_asked_at_the_full_price_for_want_of_a_journal(tmp_path):
    task = write_task(tmp_path)
    with serve_batches() as server:
        model = backend(server, OPENAI, batch_api=True)
        with pytest.raises(UsageError, match="use_cache"):
            simple_evaluate(model, tasks=task)
        simple_evaluate(model, tasks=task, use_cache=str(tmp_path / "cache"))
    assert (server.single, len(server.made)) == (0, 1)
