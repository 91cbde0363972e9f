"""Upstream's tasks by name, with a small wheel in place of its release."""

import hashlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from zipfile import ZipFile

import pytest

from lm_eval.core.errors import UsageError
from lm_eval.data import downloads
from lm_eval.task import release
from lm_eval.task.index import TaskIndex
from lm_eval.task.selection import select
from lm_eval.tasks import TaskManager
from tests.support import run_cli, write_task

TASK = """\
custom_dataset: !function utils.load
test_split: test
doc_to_text: q
doc_to_target: a
metric_list: [{metric: exact_match}]
"""
FILES = {
    "lm_eval/evaluator.py": "",
    "lm_eval/tasks/manager.py": "",
    "lm_eval/tasks/far/_base": TASK,
    "lm_eval/tasks/far/utils.py": (
        "from lm_eval.tasks.gsm8k import words\n"
        "def load(**_): return {'test': [{'q': words.WORD, 'a': 'a'}]}"
    ),
    "lm_eval/tasks/far/one.yaml": "{include: _base, task: far_one, tag: [far_tag, ai2_arc]}",
    "lm_eval/tasks/far/two.yaml": "{include: _base, task: arc_easy_far}",
    "lm_eval/tasks/far/same.yaml": "{include: _base, task: arc_easy, tag: far_tag}",
    "lm_eval/tasks/far/group.yaml": "{group: far, task: [ai2_arc, {task: sciq, num_fewshot: 2}]}",
    "lm_eval/tasks/gsm8k/words.py": "WORD = 'fetched'",
}


@pytest.fixture(autouse=True)
def wheel(tmp_path, monkeypatch, upstream_tasks_on):
    path = tmp_path / "mirror" / "_wheels" / release.WHEEL
    path.parent.mkdir(parents=True)
    with ZipFile(path, "w") as archive:
        for name, text in FILES.items():
            archive.writestr(name, text)
        archive.writestr("lm_eval-0.4.13.dist-info/METADATA", "Name: lm_eval\nVersion: 0.4.13\n")
        archive.writestr("lm_eval-0.4.13.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setattr(release, "SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path / "mirror"))
    return path


@pytest.fixture
def offline(wheel, monkeypatch):
    wheel.unlink()
    failed = subprocess.CompletedProcess([], 1, "", "ERROR: No matching distribution found")
    monkeypatch.setattr(downloads.subprocess, "run", lambda *_, **__: failed)


def selected(*specs):
    return sorted(select(specs, TaskIndex()).tasks)


def test_a_task_runs_by_name_and_its_results_name_the_release(capsys, tmp_path):
    flags = ["--model", "dummy", "--tasks", "far_one", "-s", "-o", tmp_path / "out"]
    assert run_cli(capsys, "run", *flags).status == 0
    [results] = (tmp_path / "out").rglob("results_*.json")
    [samples] = (tmp_path / "out").rglob("samples_*.jsonl")
    metadata = json.loads(results.read_text())["configs"]["far_one"]["metadata"]
    assert metadata["upstream_release"] == "0.4.13"
    assert json.loads(samples.read_text())["doc"]["q"] == "fetched"
    assert {path.name for path in release.folder().glob("[!.]*")} == {"far", "gsm8k"}
    assert run_cli(capsys, "rescore", results).status == 0


def test_what_ours_satisfy_fetches_nothing_and_means_the_same_after_a_fetch(tmp_path, monkeypatch):
    whole = {"task": "far_one", "dataset_path": "x", "test_split": "t", "doc_to_text": "q"}
    (tmp_path / "far").mkdir()
    (tmp_path / "far" / "t.yaml").write_text("task: mine")
    monkeypatch.chdir(tmp_path)
    specs = ["arc_eas*", "ai2_arc", "far", whole, {"group": "g", "task": [whole]}]
    expected = ["arc_challenge", "arc_easy", "far_one", "g::far_one", "mine"]
    assert selected(*specs) == expected
    assert TaskManager().match_tasks(["arc_eas*"]) == ["arc_easy"]
    assert not release.folder().exists()
    release.fetch()
    assert selected(*specs) == expected


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ("far_o*", ["far_one"]),
        ("all:arc_eas*", ["arc_easy", "arc_easy_far"]),
        ("all:ai2_arc", ["arc_challenge", "arc_easy", "far_one"]),
        ("far_tag", ["arc_easy", "far_one"]),
        ("far", ["arc_challenge", "arc_easy", "far_one", "sciq"]),
        ({"task": "far_one", "num_fewshot": 1}, ["far_one"]),
        (
            {"group": "g", "task": ["far_one", {"task": "arc_easy_far"}]},
            ["arc_easy_far", "far_one"],
        ),
    ],
)
def test_patterns_tags_and_groups_reach_upstreams_tasks(spec, names):
    tasks = select([spec], TaskIndex()).tasks
    assert sorted(tasks) == names
    assert all(release.holds(t.settings.source.path) == ("far" in n) for n, t in tasks.items())


def test_listings_and_suggestions_cover_them(capsys):
    before = run_cli(capsys, "ls", "tasks", "arc_easy")
    assert "arc_easy_far" not in before.out and not release.folder().exists()
    assert "upstream 0.4.13, far" in run_cli(capsys, "ls", "tasks", "far_one").out
    assert "arc_easy_far" in run_cli(capsys, "ls", "tasks", "arc_easy").out
    assert {"far_one", "far", "far_tag", "sciq"} <= set(TaskManager().all_tasks)
    assert TaskManager(include_defaults=False).all_tasks == []
    with pytest.raises(UsageError, match="Did you mean 'far_one'"):
        selected("far_oen")


@pytest.mark.parametrize("flags", [[], ["--no_data"]])
def test_validate_covers_them(capsys, flags):
    outcome = run_cli(capsys, "validate", "--tasks", "far_o*", *flags)
    assert outcome.status == 0 and "Valid: 1 of 1 task" in outcome.out


def test_importing_one_of_upstreams_modules_fetches_it():
    assert import_module("lm_eval.tasks.gsm8k.words").WORD == "fetched"


def test_an_altered_download_is_refused(wheel):
    with ZipFile(wheel, "a") as archive:
        archive.writestr("lm_eval/tasks/far/more.py", "")
    with pytest.raises(UsageError, match="has the SHA-256"):
        selected("far_one")
    assert not release.folder().exists()


@pytest.mark.parametrize("spec", ["far_one", "all:arc*", {"group": "g", "task": [{"task": "far"}]}])
def test_offline_the_message_names_the_remedy(offline, spec):
    with pytest.raises(UsageError, match="run `lm-eval fetch`"):
        selected(spec)


def test_offline_an_import_names_the_remedy_too(offline):
    with pytest.raises(ImportError, match="run `lm-eval fetch`"):
        from lm_eval.tasks.ifeval import instructions_registry  # noqa: F401


def test_what_a_killed_fetch_left_is_not_used_and_two_fetches_do_not_collide():
    left = release.folder().with_name("0.4.13.partial") / "far"
    left.mkdir(parents=True)
    (left / "half.yaml").write_text("task: half")
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: len([*release.fetch().rglob("*.yaml")]), range(4))
    assert list(counts) == [4] * 4


def test_a_home_that_was_fetched_ahead_works_elsewhere(capsys, wheel, tmp_path, monkeypatch):
    outcome = run_cli(capsys, "fetch", "--tasks", "far_one")
    assert outcome.status == 0 and "the data of 1 task" in outcome.out
    wheel.unlink()
    monkeypatch.setenv("LM_EVAL_HOME", str(release.folder().parents[1].rename(tmp_path / "moved")))
    [task] = select(["far_one"], TaskIndex()).tasks.values()
    assert task.settings.source.path.is_relative_to(tmp_path / "moved")


def test_fetch_downloads_a_judges_template(capsys, tmp_path, monkeypatch):
    asked, url = [], "https://example.org/template.txt"
    monkeypatch.setattr("lm_eval.validation.download", lambda *file: asked.append(file))
    rubric = {"template": {"url": url, "sha256": "0" * 64}, "slots": {"X": "{{response}}"}}
    metric = {"metric": "right", "rubric": rubric}
    outcome = run_cli(capsys, "fetch", "--tasks", write_task(tmp_path, metric_list=[metric]))
    assert (outcome.status, asked) == (0, [(url, "0" * 64)])


@pytest.mark.slow
def test_the_wheel_comes_through_pips_settings_and_is_not_kept(wheel, monkeypatch):
    monkeypatch.delenv("LM_EVAL_DATA_DIR")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    assert selected("far_one") == ["far_one"]
    assert list(release.folder().parents[1].rglob("*.whl")) == []


def test_a_helper_that_exits_as_it_is_imported_is_named(capsys, tmp_path):
    (tmp_path / "utils.py").write_text("raise SystemExit(0)")
    task = write_task(tmp_path, extra="process_docs: !function utils.prepare")
    outcome = run_cli(capsys, "run", "--model", "dummy", "--tasks", task)
    assert outcome.status == 2 and "importing it failed with SystemExit" in outcome.err
