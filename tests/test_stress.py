"""Runs in bad conditions. Each must give the right result or a clear message, and lose nothing."""

import asyncio
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter

import pytest

from lm_eval.runner.same_model import MOST_ASKED_AGAIN
from tests.models.remote.server import serve
from tests.support import read_results, read_samples, run_cli, write_task

COMMAND = [sys.executable, "-m", "lm_eval", "run"]
ODD = "a b,c'd\"e$(f)%41*?[é]😀"
needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


def rows(count):
    """The model below gets three in four right."""
    return [{"q": f"q{i}", "a": f"a{i}" if i % 4 else "other"} for i in range(count)]


async def answer(call):
    await asyncio.sleep(0.01)
    return call.prompt.replace("q", "a")


def options(server, task, output):
    model = f"model=m,base_url={server.url},num_concurrent=4"
    return ["--model", "api", "--model_args", model, "--tasks", task, "-o", str(output)]


def assert_whole(folder, count):
    assert read_results(folder)["results"]["toy"]["exact_match,none"] == 0.75
    assert [s["resps"] for s in read_samples(folder)] == [[[f"a{i}"]] for i in range(count)]


@pytest.mark.slow
def test_kills_at_random_moments_cost_only_the_requests_in_flight(tmp_path):
    count, kills, chance = 240, 6, random.Random(0)
    with serve(answer) as server:
        command = [*COMMAND, *options(server, write_task(tmp_path, rows(count)), tmp_path / "out")]
        for _ in range(kills):
            moment = len(server.calls) + chance.randrange(1, 30)
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                while len(server.calls) < moment and process.poll() is None:
                    time.sleep(0.001)
                process.kill()
        assert subprocess.run(command, capture_output=True).returncode == 0
    assert_whole(tmp_path / "out", count)
    # Four on the wire, and as many that had arrived and were about to be written. Each resumed
    # run also checks the model once.
    assert count < len(server.calls) <= count + kills * (8 + MOST_ASKED_AGAIN)


@pytest.mark.slow
def test_two_runs_into_one_folder_keep_their_own_files(tmp_path):
    with serve(answer) as server:
        command = [*COMMAND, *options(server, write_task(tmp_path, rows(80)), tmp_path / "out")]
        runs = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        assert [run.wait() for run in runs] == [0, 0]
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert Counter(path.suffix for path in files) == {".json": 2, ".jsonl": 2}
    for path in files:
        if path.suffix == ".json":
            assert json.loads(path.read_bytes())["results"]["toy"]["exact_match,none"] == 0.75
        else:
            assert len(path.read_bytes().splitlines()) == 80


def confined(command, *mounts):
    return subprocess.run(
        ["bwrap", "--dev-bind", "/", "/", *map(str, mounts), *command],
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
@needs_bubblewrap
def test_a_full_disk_is_named_and_only_the_model_is_checked_again(tmp_path, capsys):
    (output := tmp_path / "out").mkdir()
    with serve(answer) as server:
        arguments = options(server, write_task(tmp_path, rows(80)), output)
        full = confined([*COMMAND, *arguments], "--size", 8192, "--tmpfs", output)
        assert (full.returncode, "No space left on device" in full.stderr) == (1, True)
        assert "Traceback" not in full.stderr
        assert (run_cli(capsys, *arguments).status, len(server.calls)) == (0, 80 + 8)
    assert_whole(output, 80)


@pytest.mark.slow
@needs_bubblewrap
@pytest.mark.parametrize("mount", [("--ro-bind", "{home}"), ("--size", "4096", "--tmpfs")])
def test_a_read_only_or_full_home_is_named_before_any_request(tmp_path, mount):
    home = os.environ["LM_EVAL_HOME"]
    with serve(answer) as server:
        command = [*COMMAND, *options(server, write_task(tmp_path), tmp_path / "out")]
        done = confined(command, *(word.format(home=home) for word in mount), home)
    assert (done.returncode, server.calls) == (1, [])
    assert "LM_EVAL_HOME" in done.stderr and "Traceback" not in done.stderr


def test_odd_characters_in_names_and_paths_reach_every_command(tmp_path, capsys, monkeypatch):
    (folder := tmp_path / ODD).mkdir()
    monkeypatch.setenv("LM_EVAL_HOME", str(folder / "home"))
    task = write_task(folder, rows(8), task=f"../{ODD}")
    for name in (ODD, "other"):
        run = run_cli(capsys, "-M", "dummy", "-t", task, "-o", folder / "out", "--name", name)
        assert run.status == 0, run.err
    assert list(read_results(folder / "out")["results"]) == [f"../{ODD}"]
    for command in (
        ("validate", "--tasks", task),
        ("ls", "runs"),
        ("rescore", ODD),
        ("compare", ODD, "other"),
        ("report", ODD, "other", "--output", folder / f"{ODD}.html"),
    ):
        outcome = run_cli(capsys, *command)
        assert outcome.status == 0, outcome.err
    assert list(tmp_path.iterdir()) == [folder]


def test_a_reply_of_megabytes_is_scored_and_saved_whole(tmp_path, capsys):
    reply = "x" * 3_000_000
    with serve(lambda call: reply) as server:
        task = write_task(tmp_path, [{"q": "q", "a": "x"}])
        assert run_cli(capsys, *options(server, task, tmp_path)).status == 0
    [sample] = read_samples(tmp_path)
    assert (sample["exact_match"], sample["resps"]) == (0, [[reply]])
