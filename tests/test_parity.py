"""Runs recorded from upstream, checked from outside by the mirror's parity tool."""

import json
import shlex
import subprocess
import sys

import pytest

from lm_eval.config.functions import import_file
from tests.conftest import SHARED

# Without the mirror, one case stands for all and fails with the reason.
CASES = sorted(path.stem for path in SHARED.glob("parity/*.json")) or ["missing"]
# Where a correction changes a task's stops, or the spelling of what it extracts (`3` for `$3.`),
# it touches only the documents whose score it changes.
NO_PART_OF_A_SCORE = {
    "drop/none": "until",
    "nq_open/remove_whitespace": "until",
    "gsm8k/flexible-extract": "replies",
}


@pytest.mark.mirror
@pytest.mark.upstream
@pytest.mark.parametrize("case", CASES)
def test_parity(case, shared, upstream_tasks):
    command = [sys.executable, shared / "tools" / "parity.py", "check", case]
    command += ["--extra=--match_upstream"]
    command += ["--command", shlex.join([sys.executable, "-m", "lm_eval"])]
    done = subprocess.run(
        [*command, "--upstream-tasks", upstream_tasks], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.mirror
@pytest.mark.parametrize(
    ("case", "some_differ"),
    [("prompts-catalogue", False), ("replay-catalogue", True), ("scores-seq2seq", True)],
)
def test_by_default_only_the_documents_that_a_correction_touched_differ(
    case, some_differ, shared, monkeypatch
):
    parity = import_file(shared / "tools" / "parity.py")
    recorded = json.loads((shared / "parity" / f"{case}.json").read_bytes())
    summarise = parity.summarise
    monkeypatch.setattr(
        parity,
        "summarise",
        lambda line, level: summarise(line, level) | {"touched": "corrections" in line},
    )
    ours = parity.run(shlex.join([sys.executable, "-m", "lm_eval"]), recorded, [], False)["samples"]

    differing, touched = set(), {name for name, sample in ours.items() if sample["touched"]}
    for name, theirs in recorded["expected"]["samples"].items():
        theirs.pop(NO_PART_OF_A_SCORE.get(name.rpartition("/")[0]), None)
        if any(parity.differences(theirs, ours[name], "")):
            differing.add(name)
    assert differing <= touched
    assert bool(differing) == some_differ
