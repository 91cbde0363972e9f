"""A model's code runs confined or not at all, however its task is written and run."""

import sys
from types import SimpleNamespace

import pytest

from lm_eval import evaluate
from lm_eval.core.errors import UsageError
from lm_eval.sandbox import CodeEval
from lm_eval.tasks import TaskManager
from tests.support import Scripted, ask, read_results, run_cli, write_task

ROWS = [{"q": "Set x.", "a": "assert x == 1"}]
WITH_CODE_EVAL = """
import evaluate
metric = evaluate.load("code_eval")
metric.compute(references=["pass"], predictions=[["pass"]], k=[1])

def score(doc, results):
    return metric.compute(references=[doc["a"]], predictions=[[results[0]]], k=[1])[0]
"""
CONFIRMED = {"confirm_run_unsafe_code": True}


@pytest.fixture(autouse=True)
def library(monkeypatch):
    """The real one takes seconds to import, and downloads its metrics."""
    monkeypatch.setitem(sys.modules, "evaluate", SimpleNamespace(load=None))


@pytest.fixture
def no_bubblewrap(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))


def code_task(folder, helper=WITH_CODE_EVAL, **keys):
    (folder / "utils.py").write_text(helper)
    metrics = [{"metric": "pass@1", "aggregation": "mean", "higher_is_better": True}]
    extra = "process_results: !function utils.score"
    return write_task(folder, ROWS, extra=extra, metric_list=metrics, **keys)


def test_code_eval_gives_pass_at_k_and_each_outcome():
    scores, outcomes = CodeEval().compute(
        predictions=[["x = 1", "x = 2"], ["exit()", "x = 2"]],
        references=["assert x == 1"] * 2,
        k=[1, 2, 3],
    )
    assert scores == {"pass@1": 0.25, "pass@2": 0.5}
    assert [(draw, found["passed"]) for draw, found in outcomes[0]] == [(0, True), (1, False)]


def test_a_helpers_code_eval_needs_consent_and_is_confined(tmp_path):
    task = code_task(tmp_path)
    program = f"import os; x = 1 + os.path.exists({task!r})"
    with pytest.raises(UsageError, match="--confirm_run_unsafe_code"):
        ask(task, lambda request: program)
    results, _ = ask(task, lambda request: program, **CONFIRMED)
    assert results["results"]["toy"]["pass@1,none"] == 1
    assert sys.modules["evaluate"].load is None


def test_task_objects_are_confined_too(tmp_path, no_bubblewrap):
    tasks, model = TaskManager().load(code_task(tmp_path)), Scripted(lambda request: "x = 1")
    with pytest.raises(UsageError, match="bubblewrap is not installed"):
        evaluate(model, tasks, **CONFIRMED)
    assert model.asked == []
    results = evaluate(model, tasks, no_sandbox=True, **CONFIRMED)
    assert results["results"]["toy"]["pass@1,none"] == 1
    with pytest.raises(UsageError, match="bubblewrap is not installed"):
        tasks["tasks"]["toy"].process_results(ROWS[0], ["x = 1"])


def test_without_a_sandbox_replies_can_be_kept_but_not_scored(tmp_path, capsys, no_bubblewrap):
    task, consent = code_task(tmp_path), ("--confirm_run_unsafe_code", "-o", tmp_path / "out")
    run, rescore = ("-M", "dummy", "-t", task, *consent), ("rescore", tmp_path / "out", *consent)
    assert run_cli(capsys, "validate", "--tasks", task).status == 0
    assert run_cli(capsys, *run, "--predict_only").status == 0
    for command in (run, rescore):
        refused = run_cli(capsys, *command)
        assert (refused.status, "install bubblewrap" in refused.err) == (2, True)
        assert run_cli(capsys, *command, "--no_sandbox").status == 0
        assert read_results(tmp_path / "out")["results"]["toy"]["pass@1,none"] == 0


def test_a_scorer_that_runs_code_by_itself_needs_no_sandbox_said(tmp_path):
    task = code_task(tmp_path, "def score(doc, results): return {'pass@1': 1}", unsafe_code=True)
    with pytest.raises(UsageError, match=r"a scorer of its own.*--no_sandbox"):
        ask(task, **CONFIRMED)
    assert ask(task, no_sandbox=True, **CONFIRMED)[1].asked
