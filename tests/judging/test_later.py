"""Judging a saved run, and keeping the verdicts that it has."""

import json
import shutil

import pytest

from tests.judging.bench import by_comparing
from tests.models.remote.server import Say, serve
from tests.support import ROWS, write_task


def test_a_judge_is_added_later_without_the_candidate(bench, judged, command):
    bench.seat("wise", by_comparing)
    run = judged("--predict_only", metric_list=[{"metric": "llm_judge"}])
    assert "toy needs a judge" in command("rescore", run.folder).err
    later = command("rescore", run.folder, "--judge", "wise")
    assert (later.status, later.scores["llm_judge,none"], len(bench.pupil.asked)) == (0, 0.75, 4)
    assert later.results["config"]["judge"] == ["wise"]


def test_saved_verdicts_are_kept_with_no_judge_again_and_again(bench, judged, command):
    judge = bench.seat("wise", by_comparing)
    run = again = judged("--judge", "wise", "--rubric", "factuality", "Is it right?")
    for _ in range(2):
        again = command("rescore", again.folder)
        assert (again.status, again.scores) == (0, run.scores)
        assert all(again.results[key] == run.results[key] for key in ("judges", "judging"))
        assert [s["verdicts"] for s in again.samples] == [s["verdicts"] for s in run.samples]
    assert len(judge.asked) == 8


def test_a_verdict_on_a_changed_reference_is_not_kept(bench, judged, command, tmp_path):
    judge = bench.seat("wise", by_comparing)
    run = judged("--judge", "wise")
    write_task(tmp_path, [*ROWS[:3], {"q": "q3", "a": "x"}])
    stale = command("rescore", run.folder, "--reload_data")
    assert (stale.status, stale.scores["unscored"]) == (3, 1)
    assert "give --judge" in stale.err
    mended = command("rescore", run.folder, "--reload_data", "--judge", "wise")
    assert (mended.status, mended.scores["llm_judge,none"], len(judge.asked)) == (0, 1, 5)


def test_a_second_judge_joins_the_first_or_replaces_it_aloud(bench, judged, command):
    wise = bench.seat("wise", by_comparing)
    bench.seat("kind", lambda prompt: "VERDICT: yes")
    run = judged("--judge", "wise")
    jury = command("rescore", run.folder, "--judge", "wise", "--judge", "kind")
    assert (jury.scores["llm_judge,none"], len(wise.asked)) == (0.875, 4)
    alone = command("rescore", run.folder, "--judge", "kind")
    assert alone.scores["llm_judge,none"] == 1
    assert "The saved verdicts of wise are left out" in alone.err
    command("rescore", run.folder, "--judge", "wise", "--fresh")
    assert len(wise.asked) == 8


def test_verdicts_of_a_metric_that_is_gone_are_left_out_aloud(bench, judged, command, tmp_path):
    bench.seat("wise", by_comparing)
    run = judged("--judge", "wise", metric_list=[{"metric": "grade", "rubric": "correctness"}])
    write_task(tmp_path)
    again = command("rescore", run.folder)
    assert "toy no longer has grade" in again.err
    assert not again.results.keys() & {"judges", "judging"}


def test_verdicts_outlive_a_failure_to_save(bench, judged, command, monkeypatch):
    judge, run = bench.seat("wise", by_comparing), judged()
    with monkeypatch.context() as patch:
        patch.setattr("lm_eval.results.write.RunFiles.save", lambda *given: pytest.fail("no room"))
        with pytest.raises(pytest.fail.Exception):
            command("rescore", run.folder, "--judge", "wise")
    assert command("rescore", run.folder, "--judge", "wise").status == 0
    assert len(judge.asked) == 4


def test_a_strangers_results_name_no_rubric_file_to_load(bench, judged, command, tmp_path):
    bench.seat("wise", by_comparing)
    (rubric := tmp_path / "mine.yaml").write_text("criteria: Is it right?")
    run = judged("--judge", "wise", "--rubric", rubric)
    shutil.copytree(run.folder, copy := tmp_path / "theirs")
    rescore = ("rescore", copy, "--tasks", tmp_path / "toy.yaml")
    assert "Name it with --rubric" in command(*rescore).err
    assert command(*rescore, "--rubric", rubric).scores == run.scores


def test_a_strangers_results_choose_nothing_to_call(bench, judged, command, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-mine-0123456789")
    bench.seat("wise", by_comparing)
    shutil.copytree(judged("--judge", "wise").folder, copy := tmp_path / "theirs")
    [file] = copy.rglob("results_*.json")
    write_task(tmp_path, [*ROWS[:3], {"q": "q3", "a": "x"}])  # so one verdict is missing
    with serve() as server:
        results, arguments = json.loads(file.read_bytes()), {"base_url": server.url, "model": "m"}
        results["config"] |= {"judge": ["api"], "judge_args": [arguments]}
        results["config"]["toxicity"] = str(tmp_path / "their-model")
        results["judges"][0] |= {"backend": "api", "arguments": arguments}
        file.write_text(json.dumps(results))
        first = command("rescore", copy, "--tasks", tmp_path / "toy.yaml", "--reload_data")
        second = command("rescore", first.folder)  # by now, it is a run of our own
    assert server.calls == []
    for run in (first, second):
        assert (run.status, run.scores["unscored"]) == (3, 1)
        assert "toxicity" not in run.results["config"]


@pytest.mark.parametrize("name", ["x", "..", "x/toy.YAML", "gsm8k,x", "*"])
def test_a_strangers_results_name_no_task_file_to_load(
    judged, command, tmp_path, monkeypatch, name
):
    shutil.copytree(judged().folder, copy := tmp_path / "theirs")
    (folder := tmp_path / "here" / "x").mkdir(parents=True)
    shutil.copy(write_task(folder), folder / "toy.YAML")
    monkeypatch.chdir(folder.parent)
    [file] = copy.rglob("results_*.json")
    file.write_text(json.dumps({"results": {name: {}}}))
    refused = command("rescore", copy)
    assert (refused.status, "Say which task it is" in refused.err) == (2, True)
    assert command("rescore", copy, "--tasks", "x/toy.yaml").status == 0


def test_text_in_a_strangers_metadata_never_reaches_a_task(judged, command, tmp_path):
    given = {"tokenizer": "their/model", "files": ["theirs"], "sizes": [1, 2], "strict": True}
    run = judged("--metadata", json.dumps(given))
    assert command("rescore", run.folder).results["config"]["metadata"] == given
    shutil.copytree(run.folder, copy := tmp_path / "theirs")
    first = command("rescore", copy, "--tasks", tmp_path / "toy.yaml")
    assert "its metadata tokenizer, files is left out" in first.err
    for again in (first, command("rescore", first.folder)):
        seen = again.results["configs"]["toy"]["metadata"]
        assert seen.keys() & given.keys() == {"sizes", "strict"}


def test_labels_follow_their_rubric_and_no_other(bench, judged, command):
    bench.seat("wise", lambda prompt: "VERDICT: yes")
    rows = [{**row, "mine": "yes", "response": "x"} for row in ROWS]
    run = judged("--judge", "wise", "--judge_labels", "mine", rows=rows, model="logged")
    assert "agrees with 100% of 4 labels" in command("rescore", run.folder).err
    other = command("rescore", run.folder, "--judge", "wise", "--rubric", "safety")
    assert "labels" not in other.results["judging"]["toy"]["llm_judge"]


def test_a_judge_is_added_to_a_run_on_the_users_file(bench, command, tmp_path):
    bench.seat("wise", by_comparing)
    (table := tmp_path / "quiz.csv").write_text("question,answer\nq0,a0\nq3,a3\n")
    run = command("run", "-M", "pupil", "--data", table)
    table.unlink()
    later = command("rescore", run.folder, "--judge", "wise")
    assert (later.status, later.scores["llm_judge,none"]) == (0, 0.5)
    assert later.results["configs"] == run.results["configs"]


def test_labels_may_be_added_to_the_file_after_the_run(bench, command, tmp_path):
    judge = bench.seat("wise", by_comparing)
    (table := tmp_path / "quiz.csv").write_text("question,answer\nq0,a0\nq3,a3\n")
    run = command("run", "-M", "pupil", "--data", table, "--judge", "wise")
    table.write_text("question,answer,label\nq0,a0,yes\nq3,a3,no\n")
    later = command("rescore", run.folder, "--reload_data", "--judge_labels", "label")
    assert "agrees with 100% of 2 labels, Cohen's kappa 1.00" in later.err
    assert len(judge.asked) == 2


def test_options_beyond_accuracy_are_laid_over_the_saved_ones(bench, judged, command):
    run = judged("--holistic", "efficiency", "--perturb", "case", rows=[{"q": "Who", "a": "a"}])
    config = command("rescore", run.folder, "--holistic", "calibration").results["config"]
    assert (config["holistic"], config["perturb"]) == (["calibration"], ["case"])


def test_each_trial_is_judged_and_kept(bench, judged, command):
    bench.seat("wise", by_comparing)
    shots = {"train": [{"q": f"t{i}", "a": "b"} for i in range(9)], "training_split": "train"}
    prompts = []

    def right_at_first(prompt):
        prompts.append(prompt)
        return "a" + prompt[-1] if len(prompts) % 2 else "x"  # trials take turns

    bench.seat("tiring", right_at_first)
    run = judged("--judge", "wise", "--trials", "2", "-f", "3", model="tiring", **shots)
    assert run.results["trials"]["toy"]["llm_judge,none"]["values"] == [1, 0]
    assert run.scores["llm_judge,none"] == 0.5
    assert command("rescore", run.folder).scores == run.scores


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [('"judge": "wise"', '"judge": []'), ('"prompt": "You', '"prompt": 1, "": "')],
)
def test_damaged_verdicts_are_named(bench, judged, command, sound, damaged):
    bench.seat("wise", by_comparing)
    run = judged("--judge", "wise")
    [samples] = run.folder.rglob("samples_*")
    samples.write_text(samples.read_text().replace(sound, damaged))
    outcome = command("rescore", run.folder)
    assert (outcome.status, f"{samples.name}:1: not a line of samples" in outcome.err) == (2, True)


def test_documents_are_judged_alike_in_windows_of_one(bench, judged, command, monkeypatch):
    bench.seat("wise", by_comparing)
    bench.seat("kind", lambda prompt: "Hm." if "q0" in prompt else "VERDICT: yes")
    whole = judged("--judge", "wise", "kind")
    monkeypatch.setattr("lm_eval.task.sample.MEMORY_BYTES", 1)
    for run in (judged("--judge", "wise", "kind"), command("rescore", whole.folder)):
        assert (run.scores, run.samples) == (whole.scores, whole.samples)
        assert all(run.results[key] == whole.results[key] for key in ("judges", "judging"))


@pytest.mark.parametrize(("changed", "in_windows"), [(3, False), (0, True), (3, True)])
def test_saved_verdicts_never_mix_with_another_models(
    judged, command, tmp_path, monkeypatch, changed, in_windows
):
    with serve(lambda call: Say("VERDICT: yes", model="old")) as server:
        judge = ("--judge", "api", "--judge_args", f"base_url={server.url},model=m")
        run = judged(*judge)
        write_task(tmp_path, [{**r, "a": "x"} if i == changed else r for i, r in enumerate(ROWS)])
        server.respond = lambda call: Say("VERDICT: no", model="new")
        if in_windows:
            monkeypatch.setattr("lm_eval.task.sample.MEMORY_BYTES", 1)
        again = command("rescore", run.folder, "--reload_data", *judge)
    if changed and in_windows:  # the first documents are written with their saved verdicts
        assert (again.status, "Add --fresh" in again.err) == (2, True)
    else:
        assert (again.status, again.scores["llm_judge,none"]) == (0, 0)
