"""How corrections are switched, counted and compared. Each row's effect is tested with its code."""

import json
import random

import numpy as np
import pytest
import torch

from lm_eval.compat import TaskManager
from lm_eval.core.backend import LM
from lm_eval.core.corrections import CORRECTIONS, Corrections
from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.core.notices import Notice
from lm_eval.core.records import Reply
from lm_eval.evaluator import evaluate, simple_evaluate
from lm_eval.models import MODELS
from lm_eval.models.tokenization import ALTERED_AT_JOIN
from tests.models.remote.server import serve
from tests.support import ROWS, Scripted, ask, read_results, read_samples, run_cli, write_task

ROW = "strict_reasoning"


class Correctable(Scripted):
    """Its first document is right only with the correction."""

    corrections = Corrections()

    def __init__(self, **arguments):
        super().__init__(self.reply)
        self.corrections = Corrections.take_from(arguments)
        assert not arguments

    def identity(self):
        return {"backend": "correctable"}

    def reply(self, request):
        if request.id.doc_id:
            return request.doc["a"]
        return Reply("a0" if self.corrections.on(ROW) else "wrong", caveats=(ROW,))


class Plugin(LM):
    def __init__(self):
        pass

    def generate_until(self, requests):
        return ["a1"] * len(requests)

    loglikelihood = loglikelihood_rolling = None


@pytest.fixture
def task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(MODELS, "_registered", {"correctable": Correctable, "plugin": Plugin})
    return write_task(tmp_path)


def run(capsys, task, name, *flags):
    arguments = ("--model", "correctable", "--tasks", task, "-o", name, "--name", name)
    outcome = run_cli(capsys, "run", *arguments, *flags)
    assert outcome.status == 0, outcome.err
    return outcome


def test_a_correction_is_on_by_default_and_is_counted(task, tmp_path, capsys):
    said = run(capsys, task, "out").err
    results = read_results(tmp_path / "out")
    assert results["results"]["toy"]["exact_match,none"] == 1
    assert set(results["corrections"]) == set(CORRECTIONS)
    assert results["diagnostics"]["toy"]["corrected"] == {ROW: 1}
    assert results["diagnostics"]["toy"]["caveats"] == {}
    assert [s.get("corrections") for s in read_samples(tmp_path / "out")] == [[ROW], *[None] * 3]
    assert f"Upstream's defects corrected: {ROW} (1 document)." in said
    assert "Warning" not in said


@pytest.mark.parametrize(
    "flags",
    [
        ["--match_upstream"],
        ["--config", "run.yaml"],
        ["--model_args", "match_upstream=True"],
        ["--metadata", "match_upstream=true"],
    ],
)
def test_match_upstream_turns_every_row_off(task, tmp_path, capsys, flags):
    (tmp_path / "run.yaml").write_text("match_upstream: true")
    said = run(capsys, task, "out", *flags).err
    results = read_results(tmp_path / "out")
    assert results["results"]["toy"]["exact_match,none"] == 0.75
    assert (results["corrections"], results["config"]["match_upstream"]) == ([], True)
    assert results["diagnostics"]["toy"]["uncorrected"] == {ROW: 1}
    assert f"defects kept, as their corrections were off: {ROW} (1 document)" in said


def test_a_rows_own_switch_beats_the_run(task):
    def on(**options):
        return set(simple_evaluate("correctable", tasks=task, **options)["corrections"])

    switches = {"model_args": f"{ROW}=True", "metadata": {"mbpp_whole_code": True}}
    assert on(match_upstream=True, **switches) == {ROW, "mbpp_whole_code"}
    off = CORRECTIONS.keys() - on(model_args="use_generation_config=True")
    assert off == {"task_generation_settings"}
    with pytest.raises(UsageError, match="mbpp_whole_code must be true or false, not 'no'"):
        on(metadata={"mbpp_whole_code": "no"})


def test_a_plugin_is_not_handed_the_switch(task):
    results = simple_evaluate("plugin", "match_upstream=True", task)
    assert (results["corrections"], results["results"]["toy"]["exact_match,none"]) == ([], 0.25)


def test_a_model_object_keeps_the_corrections_that_it_was_built_with(task):
    with pytest.raises(UsageError, match="pass match_upstream=True to its constructor"):
        simple_evaluate(Correctable(), tasks=task, match_upstream=True)
    tasks = TaskManager().load([task])
    assert evaluate(Correctable(match_upstream=True), tasks)["corrections"] == []
    assert evaluate(Plugin(), tasks, match_upstream=True)["corrections"] == []


@pytest.mark.parametrize("order", [(False, True), (True, False)])
def test_a_cache_serves_other_corrections_only_the_replies_that_they_leave_alone(task, order):
    def asked_and_score(match_upstream):
        model = Correctable(match_upstream=match_upstream)
        results = simple_evaluate(model, tasks=task, use_cache="cache.sqlite")
        return model.prompts, results["results"]["toy"]["exact_match,none"]

    first, second = order
    asked_and_score(first)
    assert asked_and_score(second) == (["q0"], 0.75 if second else 1)
    assert asked_and_score(second) == ([], 0.75 if second else 1)


def as_of_0_5(folder):
    """Rewrites a run with the row off as 0.5.0 saved it."""
    [path] = folder.rglob("results_*.json")
    results = json.loads(path.read_text())
    del results["corrections"], results["config"]["match_upstream"]
    del results["diagnostics"]["toy"]["corrected"], results["diagnostics"]["toy"]["uncorrected"]
    path.write_text(json.dumps(results))
    samples = read_samples(folder)
    del samples[0]["corrections"]
    warning = "a stop string ended the reasoning (strict_reasoning=True lets it go on)"
    samples[0]["replies"][0][0]["caveats"] = [warning]
    next(folder.rglob("samples_*.jsonl")).write_text("\n".join(map(json.dumps, samples)))


@pytest.mark.parametrize("is_old", [False, True])
def test_compare_and_the_report_name_the_corrections_that_differ(task, tmp_path, capsys, is_old):
    run(capsys, task, "ours")
    run(capsys, task, "theirs", "--match_upstream")
    if is_old:
        as_of_0_5(tmp_path / "theirs")
    outcome = run_cli(capsys, "compare", "ours", "theirs", "--output", "gaps.json")
    settings = json.loads((tmp_path / "gaps.json").read_text())["settings"]
    assert {setting["name"]: setting["values"] for setting in settings} == {
        "corrections": {"ours": "all", "theirs": "none"},
        ROW: {"ours": "on, 1 document", "theirs": "off"},
    }
    assert f"had different corrections ({ROW})" in outcome.out + outcome.err
    assert run_cli(capsys, "report", "ours", "theirs", "--output", "page.html").status == 0
    assert "on, 1 document" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_rescoring_chooses_the_corrections_of_scoring_alone(task, tmp_path, capsys):
    run(capsys, task, "theirs", "--match_upstream")
    assert run_cli(capsys, "rescore", "theirs", "-o", "again").status == 0
    again = read_results(tmp_path / "again")
    assert again["corrections"] == Corrections().names("task")
    assert again["diagnostics"]["toy"]["uncorrected"] == {ROW: 1}
    assert again["config"]["match_upstream"] is False

    run(capsys, task, "ours")
    assert run_cli(capsys, "rescore", "ours", "-o", "again", "--match_upstream").status == 0
    again = read_results(tmp_path / "again")
    assert again["corrections"] == Corrections().names("model") + Corrections().names("prompt")
    assert again["diagnostics"]["toy"]["corrected"] == {ROW: 1}


def test_replies_that_0_5_marked_as_defective_are_rescored_only_on_request(task, tmp_path, capsys):
    run(capsys, task, "old", "--match_upstream")
    as_of_0_5(tmp_path / "old")
    refused = run_cli(capsys, "rescore", "old")
    assert (refused.status, f"add --metadata {ROW}=false" in refused.err) == (2, True)
    for flags in (["--metadata", f"{ROW}=false"], ["--match_upstream"]):
        assert run_cli(capsys, "rescore", "old", "-o", "again", *flags).status == 0
        assert read_results(tmp_path / "again")["diagnostics"]["toy"]["uncorrected"] == {ROW: 1}


@pytest.mark.parametrize(
    ("reply", "flags", "score"),
    [
        ("<think>a2?</think> a1", [], 1),
        ("<think>a2?</think> a1", ["--match_upstream"], 0.75),
        ("<think>a1", [], None),
    ],
)
def test_rescoring_sets_aside_the_reasoning_in_older_replies(
    task, tmp_path, capsys, reply, flags, score
):
    run(capsys, task, "old")
    as_of_0_5(tmp_path / "old")
    samples = read_samples(tmp_path / "old")
    samples[0]["replies"], samples[1]["resps"] = [[{}]], [[reply]]
    next(tmp_path.glob("old/**/samples_*")).write_text("\n".join(map(json.dumps, samples)))
    outcome = run_cli(capsys, "rescore", "old", "-o", "again", *flags)
    if score is None:  # a stop may have ended it
        assert (outcome.status, f"{ROW}=false" in outcome.err) == (2, True)
    else:
        again = read_results(tmp_path / "again")
        assert again["results"]["toy"]["exact_match,none"] == score
        counts = again["diagnostics"]["toy"]["uncorrected" if flags else "corrected"]
        assert counts == {"find_reasoning": 1}


def test_a_score_of_text_that_the_tokenizer_altered_is_no_score(tmp_path):
    task = write_task(tmp_path, output_type="loglikelihood")
    with pytest.raises(IncompleteRunError, match=str(Notice(ALTERED_AT_JOIN))):
        ask(task, lambda _: Reply((-1.0, True), caveats=(ALTERED_AT_JOIN,)))


@pytest.mark.parametrize(
    ("options", "turns", "corrected"),
    [
        ({}, [("user", "q0")], {}),
        (
            {"system_instruction": "Be brief."},
            [("system", "Be brief."), ("user", "q0")],
            {"chat_prompts": 1},
        ),
        (
            {"num_fewshot": 1},
            [("user", "q3"), ("assistant", "a3"), ("user", "q0")],
            {"chat_prompts": 1},
        ),
        ({"system_instruction": "Hi.", "match_upstream": True}, [("user", "Hi.q0")], {}),
    ],
)
def test_a_chat_api_gets_a_chat_unasked(tmp_path, options, turns, corrected):
    task = write_task(tmp_path, train=ROWS[3:], training_split="train")
    with serve() as server:
        arguments = {"model": "m", "base_url": server.url}
        results = simple_evaluate("api", arguments, task, limit=1, **options)
    [call] = server.calls
    assert [(turn["role"], turn["content"]) for turn in call.body["messages"]] == turns
    assert results["diagnostics"]["toy"]["corrected"] == corrected


def draw():
    return random.random(), np.random.rand(), torch.rand(1).item()


def reseed():
    random.seed(7)
    np.random.seed(7)
    torch.manual_seed(7)


@pytest.mark.parametrize("fails", [False, True])
def test_the_callers_random_state_is_as_it_was(task, fails):
    def reply(request):
        drawn.append(draw())
        return Reply(error="no") if fails else ""

    reseed()
    drawn, expected = [], draw()
    reseed()
    try:
        ask(task, reply)
    except IncompleteRunError:
        assert fails
    assert draw() == expected
    assert drawn[0][1] == np.random.RandomState(1234).rand()


def test_an_unseeded_run_draws_from_the_callers_generators(task):
    tasks, drawn = TaskManager().load([task]), []
    reseed()
    expected = [draw(), draw()]
    reseed()
    for _ in expected:
        evaluate(Scripted(lambda _: str(drawn.append(draw()))), tasks, limit=1)
    assert [each[1:] for each in drawn] == [each[1:] for each in expected]
    assert drawn[0][0] != drawn[1][0]
