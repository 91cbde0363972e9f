"""A task may give its metrics and metadata the names of our own keys."""

import pytest

from tests.support import run_cli

TASK = """\
task: t
dataset_path: table
dataset_kwargs: {data_files: {test: rows.csv}}
test_split: test
output_type: generate_until
doc_to_text: q
doc_to_target: a
process_results: !function scores.score
metric_list: [{metric: %s, aggregation: mean, higher_is_better: true}]
"""


def _write_task(folder, metric):
    (folder / "rows.csv").write_text("q,a\nx,1\ny,2\n")
    (folder / "scores.py").write_text(f"def score(doc, results):\n    return {{{metric!r}: 0.5}}\n")
    (folder / "t.yaml").write_text(TASK % metric)
    return folder / "t.yaml"


@pytest.mark.parametrize("metric", ["corrections", "verdicts", "error", "target"])
def test_every_command_reads_a_run_whose_metric_is_named_like_a_key(capsys, tmp_path, metric):
    task = _write_task(tmp_path, metric)
    for command in (
        ("run", "--model", "dummy", "--tasks", task, "--name", "old"),
        ("rescore", "old", "--name", "new"),
        ("compare", "old", "new"),
        ("report", "old", "new", "--output", tmp_path / "report.html"),
    ):
        outcome = run_cli(capsys, *command)
        assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("metadata", ["holdout=true", "data_file=mine.csv"])
def test_a_run_ends_well_if_its_metadata_is_named_like_our_records(capsys, tmp_path, metadata):
    (tmp_path / "rows.jsonl").write_text('{"q": "x", "a": "1"}\n')
    task = _write_task(tmp_path, "mine")
    task.write_text(task.read_text().replace("table", "json").replace("rows.csv", "rows.jsonl"))
    outcome = run_cli(capsys, "run", "--model", "dummy", "--tasks", task, "--metadata", metadata)
    assert outcome.status == 0, outcome.err
