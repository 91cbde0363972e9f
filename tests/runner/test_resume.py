"""The command line against a loopback server that misbehaves on purpose."""

import asyncio
import itertools
import os
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lm_eval.config.run import RunConfig
from lm_eval.core.records import Reply, Request, RequestId
from lm_eval.models.dummy import DummyLM
from lm_eval.results import write as files
from lm_eval.runner.resume import open_run_journal
from lm_eval.runner.same_model import MOST_ASKED_AGAIN
from lm_eval.task.selection import Selection
from tests.models.remote.server import error, serve
from tests.support import read_results, read_samples, run_cli, write_task


def right(call):
    return call.prompt.replace("q", "a")


def command(server, task, *options, model="m", args=""):
    model_args = f"model={model},base_url={server.url}{args}"
    return [
        "run",
        "--model",
        "api",
        "--model_args",
        model_args,
        "--tasks",
        task,
        *map(str, options),
    ]


def asked(server):
    """The prompts since the last look."""
    prompts = sorted(call.prompts[0] for call in server.calls[getattr(server, "seen", 0) :])
    server.seen = len(server.calls)
    return prompts


def home_files():
    return [path for path in Path(os.environ["LM_EVAL_HOME"]).rglob("*") if path.is_file()]


def third_fails_once(call):
    return error(400, "no such luck") if call.prompt == "q2" and not call.attempt else right(call)


def test_a_failed_document_is_named_and_only_it_is_asked_again(tmp_path, capsys):
    with serve(third_fails_once) as server:
        arguments = command(server, write_task(tmp_path), "-o", tmp_path)
        first = run_cli(capsys, *arguments)
        results = read_results(tmp_path)
        assert (first.status, results["complete"], len(asked(server))) == (3, False, 4)
        assert results["results"]["toy"]["incomplete"] is True
        assert [(f["task"], f["doc_id"]) for f in results["failures"]] == [("toy", 2)]
        assert "toy (incomplete: 1 unscored)" in first.out
        assert "toy, document 2:" in first.err
        assert "no such luck" in read_samples(tmp_path)[2]["error"]

        second = run_cli(capsys, *arguments)
        assert (second.status, server.prompts[-1]) == (0, "q2")
        assert len(asked(server)) == 1 + 3  # the three saved ones check the model
        assert "3 of 4 replies are saved" in second.err
        assert read_results(tmp_path)["results"]["toy"]["exact_match,none"] == 1

        run_cli(capsys, *arguments)
        assert len(asked(server)) == 4  # a finished run is never replayed
    assert not [path for path in home_files() if "journal" in path.parts]


def test_fresh_starts_over(tmp_path, capsys):
    with serve(third_fails_once) as server:
        run_cli(capsys, *command(server, write_task(tmp_path)))
        run_cli(capsys, *command(server, write_task(tmp_path), "--fresh"))
    assert len(server.calls) == 8


def test_an_unseeded_sampling_run_resumes_too(tmp_path, capsys):
    task = write_task(tmp_path, generation_kwargs={"temperature": 1})
    with serve(third_fails_once) as server:
        first = run_cli(capsys, *command(server, task, "--seed", "None", "--fresh"))
        assert "The same command without --fresh asks only for what is missing" in first.err
        second = run_cli(capsys, *command(server, task, "--seed", "None"))
    assert (second.status, "3 of 4 replies are saved" in second.err) == (0, True)


def test_a_scorers_exception_loses_no_reply(tmp_path, capsys, monkeypatch):
    (tmp_path / "utils.py").write_text(
        "import os\n"
        "def score(doc, results): return {'acc': 1 / (doc['q'] != os.environ.get('BROKEN'))}\n"
    )
    task = write_task(tmp_path, extra="process_results: !function utils.score")
    with serve(right) as server:
        monkeypatch.setenv("BROKEN", "q2")
        first = run_cli(capsys, *command(server, task))
        monkeypatch.delenv("BROKEN")
        second = run_cli(capsys, *command(server, task))
    assert (first.status, second.status, "4 of 4 replies" in second.err) == (3, 0, True)
    assert "document 2: scoring failed with ZeroDivisionError" in first.err


def test_a_full_disk_leaves_no_partial_results_and_loses_no_reply(tmp_path, capsys, monkeypatch):
    def full_at_results(value, indent=False):
        if indent:
            raise OSError(28, "No space left on device")
        return "{}"

    with serve(right) as server:
        arguments = command(server, write_task(tmp_path), "-o", tmp_path / "out")
        with monkeypatch.context() as patched:
            patched.setattr(files, "to_json", full_at_results)
            first = run_cli(capsys, *arguments)
        assert (first.status, "No space left on device" in first.err) == (1, True)
        assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
        assert run_cli(capsys, *arguments).status == 0
    assert read_results(tmp_path / "out")["usage"]["reused_requests"] == 4


@pytest.mark.parametrize(
    ("how", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)]
)
def test_after_a_signal_only_requests_in_flight_are_repeated(tmp_path, capsys, how, status):
    hanging = True

    async def hang_after_ten(call):
        while call.number >= 10 and hanging:
            await asyncio.sleep(0.01)
        return right(call)

    task = write_task(tmp_path, [{"q": f"q{i}", "a": f"a{i}"} for i in range(30)])
    with serve(hang_after_ten) as server:
        arguments = command(server, task, "-o", tmp_path, args=",num_concurrent=2")
        # A shell starts background jobs with SIGINT ignored, which a child would inherit.
        start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        start += "from lm_eval.__main__ import cli_evaluate; cli_evaluate()"
        process = subprocess.Popen(
            [sys.executable, "-c", start, *arguments], stderr=subprocess.PIPE
        )
        while len(server.calls) < 12 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(how)
        assert b"Traceback" not in process.communicate()[1]
        assert process.returncode == status
        hanging, in_flight = False, sorted(call.prompts[0] for call in server.calls[10:])
        before = asked(server)
        assert run_cli(capsys, *arguments).status == 0
        server.seen += MOST_ASKED_AGAIN
        after = asked(server)
    assert (len(after), sorted(set(before) & set(after))) == (20, in_flight)
    assert read_results(tmp_path)["results"]["toy"]["exact_match,none"] == 1


def test_a_spent_quota_stops_the_run_and_it_resumes_later(tmp_path, capsys):
    def spent_once(call):
        spent = error(429, "You exceeded your current quota", "insufficient_quota")
        return spent if call.number == 2 else right(call)

    with serve(spent_once) as server:
        arguments = command(server, write_task(tmp_path), args=",num_concurrent=1")
        first = run_cli(capsys, *arguments)
        assert (first.status in (1, 2), "quota" in first.err, len(asked(server))) == (True, True, 3)
        second = run_cli(capsys, *arguments)
    assert (second.status, "2 of 4 replies are saved" in second.err) == (0, True)


def test_the_cache_knows_the_model_and_the_settings(tmp_path, capsys):
    task, cache = write_task(tmp_path), ("--use_cache", tmp_path / "cache")
    with serve(right) as server:
        for model, options, expected in [
            ("A", [], 4),
            ("A", [], 0),
            ("B", [], 4),
            ("A", ["--gen_kwargs", "max_gen_toks=9"], 4),
            ("A", ["--limit", 2], 0),
        ]:
            run_cli(capsys, *command(server, task, *cache, "-o", tmp_path, *options, model=model))
            usage = read_results(tmp_path)["usage"]
            assert usage["requests"] - usage["reused_requests"] == expected


def test_the_cache_keeps_each_draw_apart(tmp_path, capsys):
    numbers = itertools.count(1)
    task = write_task(
        tmp_path, [{"q": "q", "a": "1"}], repeats=3, generation_kwargs={"temperature": 0.8}
    )
    with serve(lambda call: str(next(numbers))) as server:
        arguments = command(
            server, task, "-c", tmp_path / "cache", "-o", tmp_path, args=",num_concurrent=1"
        )
        for _ in range(2):
            assert run_cli(capsys, *arguments, "--resume").status == 0
            assert read_samples(tmp_path)[0]["resps"] == [["1", "2", "3"]]


def test_another_programs_database_is_not_used_as_a_cache(tmp_path, capsys):
    sqlite3.connect(tmp_path / "cache").execute(
        "CREATE TABLE unnamed (key, value)"
    ).connection.close()
    outcome = run_cli(capsys, "-M", "dummy", "-t", write_task(tmp_path), "-c", tmp_path / "cache")
    assert (outcome.status, "not a cache of ours" in outcome.err) == (2, True)


def test_half_a_surrogate_pair_is_saved_and_read_again(tmp_path, capsys, monkeypatch):
    def stream(self, requests):
        return ((request, Reply("cut \ud83d")) for request in requests)

    arguments = ("-M", "dummy", "-t", write_task(tmp_path), "-c", tmp_path / "cache")
    with monkeypatch.context() as patched:
        patched.setattr(DummyLM, "stream", stream)
        assert run_cli(capsys, *arguments).status == 0
    assert run_cli(capsys, *arguments, "-o", tmp_path / "cached").status == 0
    assert run_cli(capsys, "rescore", tmp_path / "cached", "-o", tmp_path / "new").status == 0
    assert read_samples(tmp_path / "new")[0]["resps"] == [["cut \ud83d"]]


def test_a_blocked_prompt_stays_in_the_denominator(tmp_path, capsys):
    blocked = error(400, "filtered", "content_filter")
    with serve(lambda call: blocked if call.prompt == "q2" else right(call)) as server:
        outcome = run_cli(capsys, *command(server, write_task(tmp_path), "-o", tmp_path))
    assert (outcome.status, len(server.calls)) == (0, 4)
    assert read_results(tmp_path)["results"]["toy"]["exact_match,none"] == 0.75
    assert "1 reply blocked by the provider" in outcome.err


@pytest.mark.parametrize("given", ["api_key={}", 'header={{"X-Api-Key":"{}"}}', "environment"])
def test_a_secret_is_in_nothing_that_is_written_or_printed(tmp_path, capsys, monkeypatch, given):
    secret = f"not-a-real-key-{len(given)}"
    monkeypatch.setenv("OPENAI_API_KEY", secret if given == "environment" else "")
    args = "" if given == "environment" else "," + given.format(secret)
    with serve(lambda call: error(400, f"bad {secret}") if call.prompt == "q2" else "x") as server:
        outcome = run_cli(
            capsys, *command(server, write_task(tmp_path), "--show_config", args=args)
        )
    assert (outcome.status, "bad ***" in outcome.err) == (3, True)
    assert secret not in outcome.out + outcome.err
    assert {path.suffix for path in home_files()} >= {".json", ".jsonl", ".sqlite"}
    assert not [path for path in home_files() if secret.encode() in path.read_bytes()]


def test_a_dry_run_bounds_the_bill_and_calls_nothing(tmp_path, capsys):
    with serve(right) as server:
        arguments = command(
            server, write_task(tmp_path), "-o", tmp_path, args=",price_in=0,price_out=1000"
        )
        dry = run_cli(capsys, *arguments, "--dry_run")
        assert (dry.status, server.calls) == (0, [])
        assert "q0\n[target] 'a0'" in dry.out
        # 4 × 26 tokens, and 4 × 256 with room for 8,192 of reasoning
        assert "4 requests, likely $0.10, at most $33.79." in dry.out
        own = run_cli(capsys, *arguments, "--dry_run", "--gen_kwargs", "max_gen_toks=256")
        assert "at most $1.02." in own.out
        assert ["8,192 tokens of reasoning" in each.out for each in (dry, own)] == [True, False]
        run_cli(capsys, *arguments)
    assert read_results(tmp_path)["usage"]["cost_usd"] == pytest.approx(0.02)  # 4 × 5 tokens


def test_the_bound_is_for_the_budget_that_would_be_sent(tmp_path, capsys):
    task = write_task(tmp_path, generation_kwargs={"until": []})
    with serve(right) as server:
        args = ",price_in=0,price_out=1000,max_gen_toks=1000"
        dry = run_cli(capsys, *command(server, task, "--dry_run", args=args))
    assert "at most $4.00." in dry.out


def test_a_secret_among_the_generation_settings_is_masked_too(tmp_path, capsys):
    given = ("--gen_kwargs", 'extra_headers={"Authorization":"Bearer not-a-real-token"}')
    outcome = run_cli(capsys, "-M", "dummy", "-t", write_task(tmp_path), *given)
    written = b"".join(path.read_bytes() for path in home_files()).decode()
    assert (outcome.status, "extra_headers" in written) == (0, True)
    assert "not-a-real-token" not in outcome.out + outcome.err + written


def attempt():
    return open_run_journal({"model": "m"}, Selection(), RunConfig())


def test_an_unfinished_run_keeps_its_date():
    with attempt() as first:
        first.file.record(Request(RequestId("t", 0), "loglikelihood", "q"), Reply((-1.0, False)))
        first.file.commit()
    with attempt() as second:
        assert second.started == first.started
        second.finished = True
    with attempt() as third:
        assert third.started > first.started


def test_two_runs_at_once_have_a_journal_each():
    with attempt() as slow:
        with attempt() as quick:
            quick.finished = True
        assert (slow.file.path.exists(), quick.file.path.exists()) == (True, False)
