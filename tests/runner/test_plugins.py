import os
import subprocess
import sys
from pathlib import Path

import pytest

from lm_eval.config.functions import import_plugins
from lm_eval.core.errors import UsageError
from lm_eval.core.imports import Registry
from lm_eval.task.index import TaskIndex
from tests.support import read_results, run_cli, write_task

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
BROKEN = ["raise RuntimeError('no')", "import sys; sys.exit(0)", "def broken(:"]


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """A folder on `sys.path`. Modules imported from the test's folder are forgotten after it."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(tmp_path)
    yield folder
    for name in ("mine", "beside"):
        sys.modules.pop(name, None)


def install(site, entry_points, name="mine"):
    info = site / f"{name}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(entry_points)


def test_the_example_installs_with_pip_and_runs(site, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--disable-pip-version-check", "--target", site, EXAMPLE], check=True)
    run = [sys.executable, "-m", "lm_eval", "--model", "echo", "--tasks", "spelling", "-o", "out"]
    subprocess.run(run, env={**os.environ, "PYTHONPATH": str(site)}, check=True)
    scores = read_results(tmp_path / "out")["results"]["spelling"]
    assert scores["exact_match,last-word"] == 1 / 4
    assert scores["similarity,last-word"] == pytest.approx(2 * 3 / 9)  # fone, phone


@pytest.mark.parametrize("source", BROKEN)
def test_a_broken_entry_point_fails_only_when_it_is_named(site, source):
    (site / "mine.py").write_text(source)
    install(site, "[lm_eval.filters]\nbad = mine:f\nown = mine:f\ngood = math:sqrt\n")
    filters = Registry("filter", {"own": len})
    assert filters.names() == ["bad", "good", "own"]
    assert (filters.get("own"), filters.get("good")(4)) == (len, 2)
    with pytest.raises(UsageError, match=r"plugin 'bad' \(mine:f\) failed to load"):
        filters.get("bad")


def test_two_plugins_with_one_name_are_refused(site):
    install(site, "[lm_eval.metrics]\nm = math:sqrt\n")
    install(site, "[lm_eval.metrics]\nm = math:floor\n", "other")
    with pytest.raises(UsageError, match="Two plugins offer the metric 'm'"):
        Registry("metric", {}).get("m")


def test_plugin_tasks_beat_bundled_ones_and_yield_to_include_path(site, tmp_path, caplog):
    (site / "mine" / "tasks").mkdir(parents=True)
    (site / "mine" / "__init__.py").write_text("raise SystemExit")
    install(site, "[lm_eval.tasks]\nmine = mine.tasks\ngone = not_installed_here\n")
    in_plugin = write_task(site / "mine" / "tasks", name="demo")
    assert TaskIndex().find("demo").path == in_plugin
    assert "Skipped the task plugin gone" in caplog.text
    (tmp_path / "own").mkdir()
    included = write_task(tmp_path / "own", name="demo")
    assert TaskIndex([tmp_path / "own"]).find("demo").path == included


@pytest.mark.parametrize("name", ["mine", "mine.py", "./mine.py"])
def test_a_plugin_in_the_working_folder_is_imported_once(tmp_path, name):
    (tmp_path / "beside.py").write_text("imports = []")
    (tmp_path / "mine.py").write_text("import beside; beside.imports.append(1)")
    import_plugins([name, str(tmp_path / "mine.py")])
    assert sys.modules["beside"].imports == [1]


@pytest.mark.parametrize("source", BROKEN)
def test_a_broken_plugin_is_named_and_the_next_one_loads(tmp_path, caplog, source):
    (tmp_path / "mine.py").write_text(source)
    (tmp_path / "beside.py").write_text("")
    import_plugins(["mine.py", "gone.py", "beside.py"])
    assert "Skipped the plugin mine.py" in caplog.text
    assert "Skipped the plugin gone.py: there is no file" in caplog.text
    assert "beside" in sys.modules


def test_a_config_file_names_plugins(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "from lm_eval.api.registry import register_aggregation\n"
        "register_aggregation('count_of_documents')(len)\n"
    )
    metrics = [{"metric": "exact_match", "aggregation": "count_of_documents"}]
    write_task(tmp_path, metric_list=metrics)
    (tmp_path / "run.cfg").write_text("model: dummy\ntasks: toy.yaml\nplugins: [mine.py]\n")
    assert run_cli(capsys, "run", "--config", "run.cfg", "-o", "out").status == 0
    assert read_results(tmp_path / "out")["results"]["toy"]["exact_match,none"] == 4
