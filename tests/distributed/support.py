"""Tasks, a tiny checkpoint and processes with no way out to the network."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.episodes.shop import shop_task
from tests.support import read_results, read_samples, write_task

ROOT = Path(__file__).parents[2]
PLUGINS = "tests.distributed.plugins"
TASKS = ("choose", "write", "read")
DOCUMENTS = 24


def write_tasks(folder):
    """One of each kind. Shots come from the test split, where a shard would draw other ones."""
    draw = random.Random(0)

    def word():
        return "".join(draw.choices("abcdefgh", k=4))

    rows = [
        {"q": f"{word()} {word()}?", "a": word(), "options": [word() for _ in range(3)], "gold": 1}
        for _ in range(DOCUMENTS)
    ]
    shots = {"num_fewshot": 2, "fewshot_split": "test"}
    choose = {"output_type": "multiple_choice", "doc_to_choice": "options", "doc_to_target": "gold"}
    write = {"generation_kwargs": {"max_gen_toks": 8, "until": ["\n\n"]}}
    paths = [
        write_task(folder, rows, "choose", **choose, **shots),
        write_task(folder, rows, "write", **write, **shots),
        write_task(folder, rows, "read", output_type="loglikelihood_rolling", doc_to_text=""),
    ]
    return ",".join(paths)


def isolated(*command, home, timeout=900, **environment):
    """Runs in namespaces of its own: loopback is the only network, and no process outlives it."""
    walls = ["--unshare-net", "--unshare-pid", "--die-with-parent", "--proc", "/proc"]
    variables = {
        "HOME": str(home),
        "LM_EVAL_HOME": str(home),
        "HF_HUB_OFFLINE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        # Ray lowers its workers' priority, so the tests that run beside these would starve them.
        "RAY_worker_niceness": "0",
    }
    return subprocess.run(
        ["bwrap", "--dev-bind", "/", "/", *walls, sys.executable, *map(str, command)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **variables, **environment},
        cwd=home,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def assert_same_run(folder, expected):
    for task in TASKS:
        ours, theirs = read_samples(folder, task), read_samples(expected, task)
        assert len(ours) == DOCUMENTS
        assert [row["arguments"] for row in ours] == [row["arguments"] for row in theirs]
        assert _values(ours) == pytest.approx(_values(theirs), abs=1e-4)
        assert _scores(folder, task) == pytest.approx(_scores(expected, task), rel=1e-4)


def write_episodes(folder):
    return shop_task(folder, [{"q": f"Customer {n}", "pears": 3} for n in range(8)])


def assert_episodes_kept_their_replicas(folder):
    assert read_results(folder)["results"]["toy"]["reward,none"] == 1
    episodes = [row["replies"][0][0]["episode"] for row in read_samples(folder, "toy")]
    results = [[m["content"] for m in e["messages"] if m["role"] == "tool"] for e in episodes]
    processes = [{json.loads(result)["note"] for result in own} for own in results]
    assert [len(own) for own in processes] == [1] * 8
    assert len(set().union(*processes)) == 2


def _scores(folder, task):
    row = read_results(folder)["results"][task]
    return {name: value for name, value in row.items() if not isinstance(value, str)}


def _values(nested):
    if isinstance(nested, dict):
        return _values(nested["resps"])
    if isinstance(nested, list):
        return [value for item in nested for value in _values(item)]
    try:
        return [float(nested)]
    except ValueError:
        return [nested]
