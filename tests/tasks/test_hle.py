import random
import shutil
from types import SimpleNamespace

import pytest

from lm_eval.config.functions import import_file
from lm_eval.judging.figures import Judged
from lm_eval.task.index import BUNDLED
from tests.judging.bench import Bench, block, text_of
from tests.support import read_results, read_samples, run_cli

figures, exam = (import_file(BUNDLED / "hle" / f"{name}.py") for name in ("figures", "exam"))
DOC = {"category": "Math", "data_revision": "abc"}


def test_the_interval_of_88_right_in_350():
    found = figures.summarise([Judged(DOC, float(i < 88), {}) for i in range(350)])
    assert round(100 * found["acc_official"], 2) == 25.14
    assert round(100 * found["acc_official_ci95"].value, 2) == 4.54


def test_calibration_error_the_official_way_and_over_all_bins():
    answers = [(i + 0.5) / 350 for i in range(350)], [i % 4 == 0 for i in range(350)]
    assert round(figures.calibration_error(*answers, official=True), 6) == 0.111313
    assert round(figures.calibration_error(*answers, official=False), 6) == 0.365869


def test_the_official_figure_misses_the_most_confident_bin():
    assert figures.calibration_error([1] * 150, [0] * 150, official=True) == 0
    assert figures.calibration_error([1] * 150, [0] * 150, official=False) == 1
    assert figures.calibration_error([1] * 99, [0] * 99, official=True) is None


def test_row_order_does_not_move_the_figure_over_all_bins():
    scores = [0] * 150 + [1] * 150
    for _ in range(2):
        assert figures.calibration_error([0.9] * 300, scores, official=False) == pytest.approx(0.4)
        random.Random(0).shuffle(scores)


def test_only_the_official_accuracy_counts_an_unscored_question_as_wrong():
    found = figures.summarise([Judged(DOC, 1.0, {"confidence": 75}), Judged(DOC, None, {})])
    assert (found["acc_official"], found["acc_category_math"]) == (0.5, [1])
    assert found["calibration_error"].value == 0.25


def test_a_moving_revision_is_resolved_then_loaded_and_recorded(monkeypatch):
    from datasets import Dataset

    loaded = []

    def load(self, path, name, options, folder):
        loaded.append(options)
        return {"test": Dataset.from_list([{"image": "", "rationale": "why"}])}

    commit = "c" * 40
    monkeypatch.setattr("huggingface_hub.dataset_info", lambda *a, **k: SimpleNamespace(sha=commit))
    monkeypatch.setattr(exam.DataLoader, "load", load)
    docs = exam.load("cais/hle-rolling", "main", False, revision="the model's")["test"]
    assert (loaded, docs) == ([{"revision": commit}], [{"image": "", "data_revision": commit}])


@pytest.mark.mirror
@pytest.mark.parametrize(
    ("task", "documents", "images"),
    [("hle", 12, 3), ("hle_text", 9, 0), ("hle_rolling", 12, 3), ("hle_diamond", 12, 3)],
)
def test_the_exam_on_stand_in_rows(task, documents, images, shared, tmp_path, capsys, monkeypatch):
    for name in ("hle", "hle-rolling", "hle-diamond"):
        shutil.copytree(shared / "hub/cais/hle", tmp_path / "cais" / name)
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))
    bench = Bench(monkeypatch)

    def sit(question, request):
        return f"Answer: {'?' if request.images else request.doc['answer']}\nConfidence: 75%"

    def grade(prompt):
        is_right = f"Answer: {block('reference', prompt)}\n" in block("response", prompt)
        return f"CONFIDENCE: 75\nVERDICT: {'yes' if is_right else 'no'}"

    pupil, judge = bench.seat("pupil", sit), bench.seat("wise", grade)
    pupil.MULTIMODAL = True
    command = ("-M", "pupil", "-t", task, "-o", tmp_path / "out")
    assert f"{task} needs a judge" in run_cli(capsys, *command).err
    assert pupil.asked == []
    assert run_cli(capsys, *command, "--judge", "wise").status == 0

    assert [text_of(r).endswith("<image>") for r in pupil.asked if r.images] == [True] * images
    assert {(r.prompt[0].role, r.generation.max_tokens) for r in pupil.asked} == {("system", None)}
    assert not any(r.images or "<image>" in text_of(r) for r in judge.asked)
    results = read_results(tmp_path / "out")
    scores = results["results"][task]
    assert scores["acc,none"] == scores["acc_official,none"] == 9 / documents
    assert scores["calibration_error,none"] == pytest.approx(9 / documents - 0.75)
    assert results["configs"][task]["withhold_text"]
    assert results["judging"][task]["acc"]["notes"]["data_revision"] == exam.LOCAL_COPY
    questions = [line["doc"]["question"] for line in read_samples(tmp_path / "out", task)]
    assert not any(question in str(results) for question in questions)
    assert run_cli(capsys, "rescore", tmp_path / "out", "-o", tmp_path / "new").status == 0
    assert read_results(tmp_path / "new")["results"][task] == scores
