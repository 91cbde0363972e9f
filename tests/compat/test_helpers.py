"""The Python modules beside task files that were written for upstream."""

import pytest

from lm_eval import simple_evaluate
from lm_eval.config.functions import FunctionRef
from lm_eval.core.errors import UsageError
from lm_eval.tasks import TaskManager
from tests.compat.support import Recorder, data_keys, write, write_rows

TASK = "task: t\ndoc_to_text: !function utils.text\ndoc_to_target: answer\n"
REGISTERS = """
    from lm_eval.api.registry import register_filter
    from lm_eval.filters.extraction import RegexFilter

    @register_filter("contested")
    class Own(RegexFilter):
        def apply(self, resps, docs):
            return [REPLY + self.fallback for _ in resps]

    def text(doc):
        return doc["q"]
"""


def first_prompt(manager):
    lm = Recorder()
    simple_evaluate(lm, tasks="t", task_manager=manager, limit=1)
    return lm.asked[0][0]


def importing_folder(root, rows_file, word):
    """`ifeval` is also the name of a bundled folder."""
    files = {
        "ifeval/t.yaml": data_keys(rows_file) + TASK,
        "ifeval/utils.py": "from lm_eval.tasks.ifeval import words\ntext = lambda doc: words.WORD",
        "ifeval/words.py": f"WORD = {word!r}",
    }
    return TaskManager(include_path=write(root, files))


def test_each_include_path_gets_its_own_modules(tmp_path, rows_file):
    one, two = (importing_folder(tmp_path / word, rows_file, word) for word in ("one", "two"))
    assert [first_prompt(manager) for manager in (one, two, one)] == ["one", "two", "one"]


def test_a_file_is_one_module_by_tag_and_by_import(tmp_path, rows_file):
    files = {
        "c/t.yaml": data_keys(rows_file) + TASK + "description: !function other.text",
        "c/utils.py": "seen = []\ntext = lambda doc: ' '.join(seen)",
        "c/other.py": """
            from lm_eval.tasks.c.utils import seen
            seen.append("shared")
            text = lambda doc: ""
        """,
    }
    assert first_prompt(TaskManager(include_path=write(tmp_path, files))) == "shared"


def test_a_package_around_a_helper_is_not_run(tmp_path, rows_file):
    files = {"p/t.yaml": data_keys(rows_file) + TASK, "p/utils.py": "text = lambda doc: 'x'"}
    write(tmp_path, {**files, "p/__init__.py": "raise RuntimeError"})
    assert first_prompt(TaskManager(include_path=tmp_path)) == "x"


def test_a_missing_task_folder_says_how_to_add_it(tmp_path, rows_file):
    files = {"t.yaml": data_keys(rows_file) + TASK, "utils.py": "import lm_eval.tasks.gone.words"}
    with pytest.raises(UsageError, match=r"imports lm_eval\.tasks\.gone; add .* --include_path"):
        first_prompt(TaskManager(include_path=write(tmp_path, files)))


def test_two_folders_may_register_one_filter_name(tmp_path, rows_file, lm):
    filters = "filter_list: [{name: own, filter: [{function: contested, fallback: '!'}]}]"
    for name in ("x", "y"):
        task = data_keys(rows_file) + TASK.replace("task: t", f"task: {name}") + filters
        helper = REGISTERS.replace("REPLY", repr(name))
        write(tmp_path / name, {"t.yaml": task, "utils.py": helper})
    manager = TaskManager(include_path=tmp_path)
    for order in (["x", "y"], ["y", "x"]):
        samples = simple_evaluate(lm, tasks=order, task_manager=manager)["samples"]
        assert [samples[name][0]["filtered_resps"] for name in "xy"] == [["x!"], ["y!"]]


def test_a_helper_that_loads_data_itself_gets_the_mirror(tmp_path, monkeypatch):
    write_rows(tmp_path / "mirror/owner/set/test.jsonl")
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path / "mirror"))
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    files = {
        "t.yaml": TASK + "test_split: test\ncustom_dataset: !function utils.load",
        "utils.py": """
            from datasets import load_dataset
            load = lambda **_: load_dataset("owner/set", revision="abc")
            text = lambda doc: doc["q"]
        """,
    }
    assert first_prompt(TaskManager(include_path=write(tmp_path / "tasks", files))) == "q0"


def test_a_metric_that_we_lack_comes_from_the_evaluate_library(manager, tmp_path, lm, monkeypatch):
    script = """
        import datasets
        import evaluate

        class Size(evaluate.Metric):
            def _info(self):
                text = datasets.Value("string")
                features = datasets.Features({"predictions": text, "references": text})
                return evaluate.MetricInfo(description="", citation="", features=features)

            def _compute(self, predictions, references, scale=1):
                return {"size": scale * len(predictions[0])}
    """
    monkeypatch.chdir(write(tmp_path, {"size/size.py": script}))
    task = {"task": "echo", "metric_list": [{"metric": "size", "aggregation": "mean", "scale": 3}]}
    found = simple_evaluate(lm, tasks=[task], task_manager=manager, limit=2)
    assert found["results"]["echo"]["size,none"] == 6


def test_a_module_that_a_library_has_dropped_is_not_called_a_missing_package(tmp_path):
    write(tmp_path, {"utils.py": "import yaml.dropped.metrics"})
    with pytest.raises(UsageError, match=r"imports yaml\.dropped, which yaml \d\S* does not have"):
        FunctionRef("utils.text", tmp_path).resolve()
