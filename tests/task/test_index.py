import pytest

from lm_eval.core.errors import UsageError
from lm_eval.models import MODELS
from lm_eval.task import index
from lm_eval.task.index import TaskIndex, scan_folder
from lm_eval.task.selection import select
from tests.support import ask, write_task


def test_a_local_task_never_reads_the_bundled_ones(tmp_path, monkeypatch):
    scanned = []
    monkeypatch.setattr(
        index, "scan_folder", lambda root: scanned.append(root) or scan_folder(root)
    )
    path = write_task(tmp_path)
    assert list(select([path], TaskIndex()).tasks) == ["toy"]
    assert list(select(["toy"], TaskIndex([tmp_path])).tasks) == ["toy"]
    assert scanned == [tmp_path]


def test_a_later_folder_beats_a_bundled_task(tmp_path):
    write_task(tmp_path, name="gsm8k")
    assert TaskIndex([tmp_path]).find("gsm8k").path == str(tmp_path / "gsm8k.yaml")


def test_names_are_remembered_until_a_file_or_its_include_changes(tmp_path, monkeypatch):
    folder = tmp_path / "tasks"
    folder.mkdir()
    (tmp_path / "base").write_text("tag: old")
    write_task(folder, include="../base")
    assert scan_folder(folder).entries["toy"].tags == ["old"]
    with monkeypatch.context() as patched:
        patched.setattr(index, "FileReader", None)
        assert scan_folder(folder).entries["toy"].tags == ["old"]
    (tmp_path / "base").write_text("tag: newer")
    assert scan_folder(folder).entries["toy"].tags == ["newer"]


def test_a_broken_file_is_named_and_hides_no_other(tmp_path, caplog):
    write_task(tmp_path)
    (tmp_path / "broken.yaml").write_text("task: x\n  y: [")
    assert TaskIndex([tmp_path]).knows("toy")
    assert "broken.yaml:2: not valid YAML" in caplog.text


def test_a_pattern_selects_every_match():
    assert list(select(["arc_[ec]*"], TaskIndex()).tasks) == ["arc_challenge", "arc_easy"]


def test_a_known_task_keeps_its_keys_on_other_data(tmp_path):
    (tmp_path / "mine.jsonl").write_text('{"question": "Two and two?", "answer": "#### 4"}\n')
    data = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "mine.jsonl")}},
    }
    results, model = ask([{"task": "gsm8k", "num_fewshot": 0, **data}], lambda request: "#### 4")
    assert model.prompts == ["Question: Two and two?\nAnswer:"]
    assert results["results"]["gsm8k"]["exact_match,strict-match"] == 1

    def keys(**entry):
        return select([entry], TaskIndex([])).tasks[entry["task"]].settings.values

    assert "custom_dataset" not in keys(task="cmmlu_arts", **data)
    assert "filter_list" not in keys(
        task="gsm8k", test_split="test", doc_to_text="question", **data
    )


def test_a_name_in_the_wrong_case_is_suggested():
    with pytest.raises(UsageError, match=r"Did you mean 'api'\?"):
        MODELS.check("API")
