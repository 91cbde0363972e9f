"""Runs a task here and in upstream, with the same scripted model, and compares the outcomes."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from lm_eval.core.records import Generation

WORKER = Path(__file__).with_name("scripted_worker.py")
BOOTSTRAPPED = re.compile(r"(bleu|chrf|ter|perplexity|f1|mcc)_stderr")


class Worker:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def send(self, **job):
        if self.process.poll() is None:  # else `receive` tells why it died
            print(json.dumps(job), file=self.process.stdin, flush=True)

    def receive(self):
        line = self.process.stdout.readline()
        return json.loads(line) if line else {"crash": self.log.read_text()[-3000:]}


@contextmanager
def start_worker(python, mirror, scratch, metadata):
    environment = {
        **os.environ,
        "LM_EVAL_DATA_DIR": str(mirror),
        "LM_EVAL_HOME": str(scratch / "home"),
        "HF_DATASETS_CACHE": str(scratch / "datasets"),
        "NLTK_DATA": str(mirror / "_nltk"),
        "HF_HUB_OFFLINE": "1",
        "DISABLE_MULTIPROC": "1",
    }
    scratch.mkdir(parents=True)
    log = scratch / "log.txt"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # -I keeps this folder, and any PYTHONPATH, from shadowing the interpreter's own packages.
    command = [python, "-I", WORKER, json.dumps(metadata)]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, cwd=mirror, env=environment, stderr=errors, **pipes) as process,
    ):
        yield Worker(process, log)


@contextmanager
def start_both(upstream, mirror, scratch, metadata=None):
    matching = {**(metadata or {}), "match_upstream": True}
    with (
        start_worker(sys.executable, mirror, scratch / "ours", matching) as ours,
        start_worker(upstream / "bin" / "python", mirror, scratch / "upstream", metadata) as theirs,
    ):
        yield ours, theirs


def run_on_both(workers, task, shots, replies):
    for worker in workers:
        worker.send(task=task, shots=shots, replies=replies)
    ours, theirs = [worker.receive() for worker in workers]
    assert "crash" not in theirs, f"Upstream failed:\n{theirs['crash']}"
    assert "crash" not in ours, ours["crash"]
    assert any(theirs["samples"].values())
    return ours, theirs


def assert_same_outcome(workers, task, shots, made_up):
    ours, theirs = run_on_both(workers, task, shots, made_up.replies)
    expected = dict(_leaves(_facts(theirs, made_up.same_docs)))
    found = dict(_leaves(_facts(ours, made_up.same_docs)))
    # We may report more than upstream does, but never other requests, tasks or documents.
    differences = [
        f"{place}\n  upstream: {value!r}\n  ours:     {found.get(place, '<missing>')!r}"
        for place, value in expected.items()
        if place not in found or found[place] != pytest.approx(value, nan_ok=True)
    ]
    assert not differences, "\n".join(differences[:8])


def _facts(outcome, same_docs):
    scores = {
        task: {key: value for key, value in row.items() if not BOOTSTRAPPED.search(key)}
        for task, row in outcome["results"].items()
    }
    samples = {
        task: [_sample_facts(sample, same_docs) for sample in samples]
        for task, samples in outcome["samples"].items()
    }
    copied = ("versions", "n-shot", "higher_is_better", "group_subtasks")
    return {
        "tasks": sorted(scores),
        "samples": samples,
        "scores": scores,
        **{key: outcome[key] for key in copied},
    }


def _sample_facts(sample, same_docs):
    copied = ("doc_id", "filter", "filtered_resps", *sample["metrics"])
    return {
        "requests": [list(map(_argument_facts, request)) for request in sample["arguments"]],
        "target": str(sample["target"]),
        "doc": json.dumps(sample["doc"], ensure_ascii=False) if same_docs else None,
        **{key: sample[key] for key in copied},
    }


def _argument_facts(argument):
    if not isinstance(argument, dict):
        return argument
    settings = Generation.from_kwargs(argument)
    return [list(settings.stops), settings.max_tokens, settings.temperature, dict(settings.extra)]


def _leaves(value, place=""):
    """Flatten nested data, so that a failure names the place that differs."""
    if isinstance(value, list):
        value = {"length": len(value), **dict(enumerate(value))}
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{place}/{key}")
    else:
        yield place, float(value) if isinstance(value, bool) else value
