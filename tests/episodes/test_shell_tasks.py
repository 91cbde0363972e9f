from contextlib import suppress
from unittest.mock import Mock

import pytest

from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.episodes.extension import Episodes
from lm_eval.evaluator import simple_evaluate
from lm_eval.sandbox import shell
from tests.episodes.shop import Resumable, calls, episode_of, in_steps
from tests.sandbox.engines import needs_bubblewrap
from tests.support import ask, read_results, run_cli, write_task

pytestmark = needs_bubblewrap

ALLOWED = {"confirm_run_unsafe_code": True}
HELPERS = """
from lm_eval.task_helpers import ShellEnvironment

class Notes(ShellEnvironment):
    def finish(self):
        return self.sandbox.read("note").decode()

    def solve(self):
        return [[{"name": "bash", "arguments": {"command": f"echo {self.doc['word']} > note"}}]]

def reward(doc, results):
    return {"reward": float(results[0].outcome == doc["word"] + "\\n")}
"""


def notes_task(folder, word="pear", **keys):
    (folder / "notes.py").write_text(HELPERS)
    extra = "environment: !function notes.Notes\nprocess_results: !function notes.reward\n"
    own = {"doc_to_target": None, "metric_list": [{"metric": "reward"}], "unsafe_code": True}
    rows = [{"q": "Write the note.", "word": word}]
    return write_task(folder, rows, extra=extra, **{**own, "sandbox": {}, **keys})


def bash(command):
    return calls(("bash", {"command": command}))


def outputs(results):
    return [turn["content"] for turn in episode_of(results)["messages"] if turn["role"] == "tool"]


def test_the_key_alone_gives_a_shell_with_the_documents_files(tmp_path):
    (tmp_path / "pear.txt").write_text("green")
    sandbox = {"files": {"/work/a": "{{a}}.txt"}, "setup": "echo {{a}} > b", "env": {"C": "{{q}}"}}
    task = write_task(tmp_path, [{"q": "Go", "a": "pear"}], sandbox=sandbox, unsafe_code=True)

    results, model = ask(task, in_steps(bash("cat a b; echo $C"), "pear"), **ALLOWED)

    assert outputs(results) == ["greenpear\nGo\n"]
    assert [tool["name"] for tool in model.asked[0].tools] == ["bash"]


def test_what_went_wrong_with_a_command_goes_back_to_the_model(tmp_path):
    task = notes_task(tmp_path, limits={"command_seconds": 1, "output_chars": 8})
    commands = "echo so; sleep 60", "echo no; exit 3", "seq 9", "echo pear > note"

    results, _ = ask(task, in_steps(*map(bash, commands), "Done."), **ALLOWED)

    assert outputs(results) == [
        "so\n[The command was ended after 1 seconds.]",
        "no\n[Exit status 3]",
        "1\n2\n\n[10 characters left out]\n8\n9\n",
        "[Exit status 0]",
    ]
    assert results["results"]["toy"]["reward,none"] == 1


@pytest.mark.parametrize(("sandbox", "is_scored"), [("copy", True), ("fresh", False)])
def test_a_file_that_the_model_did_not_write_is_its_own_failure_in_a_copy_too(
    tmp_path, capsys, sandbox, is_scored
):
    task = notes_task(tmp_path)
    reading = f"with self.sandbox.{sandbox}() as other: return other.read"
    (tmp_path / "notes.py").write_text(HELPERS.replace("return self.sandbox.read", reading))

    run_cli(capsys, "-t", task, "--do_nothing", "--confirm_run_unsafe_code", "-o", tmp_path / "out")

    results = read_results(tmp_path / "out")
    assert results["complete"] == is_scored == (results["results"]["toy"].get("reward,none") == 0)


def test_a_failed_setup_leaves_the_document_unscored(tmp_path):
    task = notes_task(tmp_path, sandbox={"setup": "ls missing\necho pear > note"})

    with pytest.raises(IncompleteRunError, match="setup had status 2"):
        ask(task, in_steps(bash("true"), "Done."), **ALLOWED)


@pytest.mark.parametrize(("check", "reward"), [("reference_solution", 1), ("do_nothing", 0)])
def test_the_self_checks_run_in_the_sandbox(tmp_path, capsys, check, reward):
    flags = f"--{check}", "--confirm_run_unsafe_code", "-o", tmp_path / "out"
    run_cli(capsys, "run", "--tasks", notes_task(tmp_path), *flags)

    assert read_results(tmp_path / "out")["results"]["toy"]["reward,none"] == reward


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"unsafe_code": False}, "add unsafe_code: true"),
        ({"sandbox": {"workdir": "work"}}, "starts with /"),
        ({"sandbox": {"netwrk": True}}, "netwrk"),
        ({"sandbox": {"setup": "{{wrd}}"}}, "Did you mean 'word'"),
        ({"sandbox": {"files": {"/a": "missing"}}}, "no file or folder"),
        ({"sandbox": {"files": {"/a": "{{word}}"}}, "word": ".."}, "must be inside"),
    ],
)
def test_a_mistake_is_found_by_validate_and_before_a_run(tmp_path, capsys, keys, cause):
    task = notes_task(tmp_path, **keys)

    with pytest.raises(UsageError, match=cause):
        ask(task, lambda request: pytest.fail("the model was asked"), **ALLOWED)
    assert cause in run_cli(capsys, "validate", "--tasks", task).out


def test_an_image_is_valid_but_never_quietly_left_out(tmp_path, capsys):
    task = notes_task(tmp_path, sandbox={"image": "made-up/{{word}}"})

    assert run_cli(capsys, "validate", "--tasks", task).status == 0
    with pytest.raises(UsageError, match="needs --sandbox docker"):
        ask(task, "Done.", **ALLOWED)


@pytest.mark.parametrize(
    ("bwrap", "cause"), [(None, "is not installed"), ("echo denied >&2; exit 1", "denied")]
)
def test_there_is_no_shell_without_a_sandbox(tmp_path, monkeypatch, bwrap, cause):
    if bwrap:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{bwrap}")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(UsageError, match=cause):
        ask(notes_task(tmp_path), "Done.", no_sandbox=True, **ALLOWED)


RANDOM = "echo pear > note; cat /proc/sys/kernel/random/uuid"


def attempt(task, *steps, stop_at=None, **options):
    """The results, if the run ended, and the steps that the model was asked for."""

    def script(request):
        if (request.id.doc_id, request.id.position) == stop_at:
            raise KeyboardInterrupt
        return in_steps(*steps)(request)

    model, results = Resumable(script), None
    with suppress(KeyboardInterrupt):
        results = simple_evaluate(
            model, tasks=task, use_cache=f"{task}.cache", **ALLOWED, **options
        )
    return results, [request.id.position for request in model.asked], model


def test_a_resumed_run_asks_nothing_again_and_rebuilds_the_files(tmp_path):
    task, steps = notes_task(tmp_path), (bash(RANDOM), bash("cat note"), "Done.")
    _, _, first = attempt(task, *steps, stop_at=(0, 1))
    assert not shell._open

    results, asked, _ = attempt(task, *steps)

    assert asked == [1, 2]
    assert outputs(results) == [first.asked[-1].prompt[-1].content, "pear\n"]
    assert results["results"]["toy"]["reward,none"] == 1
    assert "sandbox_rebuilt" in str(results["samples"]["toy"][0])


def test_a_finished_episode_needs_no_sandbox_until_its_code_changes(tmp_path, monkeypatch):
    task, steps = notes_task(tmp_path), (bash(RANDOM), "Done.")
    with monkeypatch.context() as patch:
        patch.setattr(Episodes, "finish", Mock(side_effect=KeyboardInterrupt))
        attempt(task, *steps)
        patch.setattr(shell.Sandbox, "run", run := Mock(side_effect=shell.SandboxError))

        assert (attempt(task, *steps)[1], run.call_count) == ([], 0)

        (tmp_path / "notes.py").write_text(HELPERS + "# changed")
        attempt(task, *steps)
        assert run.call_count == 1


@pytest.mark.parametrize("how", ["use_cache", "fresh"])
def test_another_runs_output_is_never_served(tmp_path, how):
    task, steps = notes_task(tmp_path), (bash(RANDOM), "Done.")
    _, _, first = attempt(task, *steps, stop_at=(0, 1) if how == "fresh" else None)

    results, _, _ = attempt(task, *steps, fresh=how == "fresh")

    assert outputs(results) != [first.asked[-1].prompt[-1].content]
    assert "sandbox_rebuilt" not in str(results["samples"]["toy"][0])


def test_each_trial_runs_its_own_commands(tmp_path):
    rows = [{"q": f"q{number}", "a": "a"} for number in range(20)]
    task = write_task(tmp_path, rows, sandbox={}, unsafe_code=True)
    options = {"num_fewshot": 2, "trials": 2, "limit": 1, "sandboxes": 1}

    _, _, model = attempt(task, bash(RANDOM), "Done.", **options)

    printed = [request.prompt[-1].content for request in model.asked if request.id.position]
    assert len(set(printed)) == len(printed) == 2
