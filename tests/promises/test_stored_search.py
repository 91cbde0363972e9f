"""A search that 0.5.0 began, and that ran out of budget after 32 calls, goes on from there."""

import shutil

from tests.autobench.world import CALLS, prompts_to, rows_in, search, set_up, summary_in
from tests.promises.toy import STORED


def test_it_pays_only_for_the_rest_and_ends_as_an_undisturbed_one(tmp_path, capsys):
    set_up(tmp_path)
    search(capsys, tmp_path, out="whole")
    calls = len(prompts_to())
    CALLS.clear()
    shutil.copytree(STORED / "0.5.0" / "search", tmp_path / "out")
    assert search(capsys, tmp_path).status == 0
    assert len(prompts_to()) == calls - 32
    assert rows_in(tmp_path / "out") == rows_in(tmp_path / "whole")
    assert summary_in(tmp_path / "out") == summary_in(tmp_path / "whole")
