"""Runs recorded from upstream, checked from outside by the mirror's parity tool."""

import shlex
import subprocess
import sys

import pytest

from tests.conftest import SHARED

# Without the mirror, one case stands for all and fails with the reason.
CASES = sorted(path.stem for path in SHARED.glob("parity/*.json")) or ["missing"]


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
