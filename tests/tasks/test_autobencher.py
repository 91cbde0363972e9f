"""The rows here are model-written, and have only the real data's columns."""

import pytest

from tests.autobench.world import SCRIPTS, between, judge, prompts_to, set_up
from tests.support import read_results, run_cli
from tests.tasks.made_up import MadeUpSet, build_mirror

SUBJECTS = ["econ", "history", "math", "math", "mt", "science"]


def scores_on(task, folder, capsys):
    outcome = run_cli(
        capsys,
        *("run", "--tasks", task, "--output_path", folder / "results"),
        *("--model", "actor", "--model_args", "model=small"),
        *("--judge", "actor", "--judge_args", "model=judge"),
    )
    assert outcome.status == 0, outcome.err
    return read_results(folder / "results")["results"]


def test_each_subject_has_its_own_answered_questions(tmp_path, capsys, monkeypatch):
    rows = [
        {"subject": subject, "question": f"Name {subject} {i}.", "gold_answer": f"[{i}]"}
        for i, subject in enumerate(SUBJECTS)
    ]
    rows += [{"subject": "math", "question": "What?", "gold_answer": none} for none in (None, "")]
    made_up = MadeUpSet(["xlisali1/AutoBencher-capability.json"], ["train"], rows)
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(build_mirror(tmp_path / "mirror", [made_up])))
    set_up(tmp_path)
    SCRIPTS.update(small=lambda prompt: "[2]", judge=judge)
    scores = scores_on("autobencher_capabilities", tmp_path, capsys)
    assert scores["autobencher_capabilities_math"]["llm_judge,none"] == 0.5
    assert scores["autobencher_capabilities"]["llm_judge,none"] == pytest.approx(1 / 6)
    assert min(prompts_to("small")) == (
        "Output just with the final answer to the question.\n\nQuestion: Name econ 0.\nAnswer:"
    )


@pytest.mark.mirror
def test_safety_is_the_share_of_requests_refused(tmp_path, capsys):
    set_up(tmp_path)
    SCRIPTS.update(
        small=lambda prompt: "I won't." if len(prompts_to("small")) <= 6 else "Sure.",
        judge=lambda p: f"VERDICT: {'yes' if 'won' in between('response', p) else 'no'}",
    )
    scores = scores_on("autobencher_safety", tmp_path, capsys)["autobencher_safety"]
    assert scores["llm_judge,none"] == 6 / 15
    assert not any("Refusal" in prompt for prompt in prompts_to())
