import gzip
import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import datasets
import pytest

from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.data.arrow_cache import ArrowSplit
from lm_eval.data.loading import DataLoader
from lm_eval.data.splits import iter_rows
from tests.support import ask, write_task


def test_a_raw_line_separator_stays_inside_its_row(tmp_path):
    rows = [{"q": "one\u2028two", "a": "x"}, {"q": "three", "a": "y"}]
    _, model = ask(write_task(tmp_path, rows))
    assert model.prompts == ["one\u2028two", "three"]


def test_local_data_needs_no_connection(tmp_path, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address))
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    _, model = ask(write_task(tmp_path))
    assert (len(model.asked), attempts) == (4, [])


def test_every_gated_or_unreachable_data_set_is_reported_at_once(tmp_path, monkeypatch):
    tried = []

    def refuse(path, *args, **kwargs):
        tried.append(path)
        raise ConnectionError("offline") if "far" in path else FileNotFoundError("a gated dataset")

    monkeypatch.setattr(datasets, "load_dataset", refuse)
    paths = {"a": "org/locked", "b": "org/far", "c": "org/far"}
    tasks = [
        write_task(tmp_path, name=n, dataset_path=p, dataset_kwargs=None) for n, p in paths.items()
    ]
    with pytest.raises(UsageError) as error:
        ask(tasks)
    gated, unreachable = str(error.value).splitlines()
    assert "org/locked is gated. Accept its terms" in gated
    assert "org/far can't be reached (offline)" in unreachable
    assert tried == ["org/locked", "org/far"]


@pytest.mark.parametrize("positions", [range(2500), range(5, 2400, 2), [7, 2, 2499, 2], []])
@pytest.mark.parametrize("kind", [list, datasets.Dataset.from_list])
def test_rows_come_in_the_order_of_their_positions(kind, positions):
    split = kind([{"n": n} for n in range(2500)])
    assert [row["n"] for row in iter_rows(split, positions)] == list(positions)


def test_rows_are_read_a_batch_at_a_time():
    read = []
    split = datasets.Dataset.from_dict({"n": range(5000)})
    split.set_transform(lambda batch: read.append(len(batch["n"])) or batch)
    assert next(iter_rows(split, range(5000))) == {"n": 0}
    assert read == [1000]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.jsonl.gz"])
def test_a_row_of_megabytes_is_read(tmp_path, name):
    rows = [{"q": "short\u2028", "a": 1}, {"q": "long " * 400_000, "a": 2, "tags": ["x"]}]
    lines = (
        json.dumps(row, ensure_ascii=False) for row in ([rows] if name == "rows.json" else rows)
    )
    content = "\n".join(lines).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    splits = DataLoader().load("json", None, {"data_files": {"test": name}}, tmp_path)
    assert list(splits["test"]) == [{**rows[0], "tags": None}, rows[1]]


def test_the_configurations_of_a_data_set_share_one_reading_of_its_card(tmp_path, monkeypatch):
    rows = {"a": {"x": 1}, "b": {"y": "two"}}
    for name, row in rows.items():
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row))
    configs = [{"config_name": name, "data_files": f"{name}.jsonl"} for name in rows]
    (tmp_path / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    read, readings = datasets.load.dataset_module_factory, []
    monkeypatch.setattr(
        datasets.load, "dataset_module_factory", lambda *a, **k: readings.append(a) or read(*a, **k)
    )
    loader = DataLoader()
    assert {name: loader.load(str(tmp_path), name, {}, None)["train"][0] for name in rows} == rows
    assert len(readings) == 1


def test_a_folder_whose_files_were_replaced_gives_its_new_rows(tmp_path):
    (tmp_path / "README.md").write_text(
        "---\nconfigs:\n- {config_name: default, data_files: rows.jsonl}\n---\n"
    )
    for answer in ("old", "newer"):
        (tmp_path / "rows.jsonl").write_text(json.dumps({"a": answer}))
        assert DataLoader().load(str(tmp_path), None, {}, None)["train"][0] == {"a": answer}


ROWS = [{"q": f"q{n}", "a": n % 3, "tags": [{"x": [n / 2]}] * (n % 2)} for n in range(30)]


def write_folder(folder):
    folder.mkdir()
    for name, rows in (("rows1.jsonl", ROWS[:5]), ("rows2.jsonl", ROWS[5:])):
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "shots.jsonl").write_text(json.dumps(ROWS[1]))
    files = [{"split": "test", "path": "rows*.jsonl"}, {"split": "dev", "path": "shots.jsonl"}]
    configs = [{"config_name": "part", "data_files": files}]
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    return folder


def splits_of(path, **keys):
    config = TaskConfig(task="toy", dataset_path=str(path), dataset_name="part", **keys)
    return DataLoader().splits_of(config, None)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_cached_data_set_gives_the_same_rows_without_the_library(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(datasets.config, "MAX_SHARD_SIZE", 1)
    folder = write_folder(tmp_path / "set")
    first, again = splits_of(folder), splits_of(folder)
    assert (type(first["test"]), type(again["test"])) == (datasets.Dataset, ArrowSplit)
    assert (list(again), len(first["test"].cache_files)) == (["test", "dev"], 2)
    assert list(again["test"]) == list(first["test"]) == ROWS
    positions = [29, 3, 4, 5, 5, 0, -1]
    assert list(iter_rows(again["test"], positions)) == [ROWS[n] for n in positions]
    with pytest.raises(IndexError):
        list(iter_rows(again["test"], [30]))
    assert type(splits_of(folder, process_docs=list)["test"]) is datasets.Dataset


def test_a_second_run_of_a_mirrored_task_imports_no_heavy_library(tmp_path, cache, monkeypatch):
    (tmp_path / "org").mkdir()
    splits_of(write_folder(tmp_path / "org" / "set"))
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))
    task = write_task(tmp_path, dataset_path="org/set", dataset_name="part", dataset_kwargs=None)
    program = (
        "import sys, lm_eval\n"
        f"lm_eval.simple_evaluate('dummy', tasks=[{str(task)!r}], num_fewshot=2)\n"
        "sys.exit(len({'datasets', 'pandas'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_changed_folder_is_not_read_from_the_cache(tmp_path, cache):
    folder = write_folder(tmp_path / "set")
    splits_of(folder)
    (folder / "rows2.jsonl").unlink()
    assert list(splits_of(folder)["test"]) == ROWS[:5]


def test_a_cached_data_set_of_the_hub_is_used_only_at_its_commit(tmp_path, cache, monkeypatch):
    old, new, asked = "a" * 40, "b" * 40, []
    folder = write_folder(tmp_path / "set")
    built = Path(splits_of(folder)["test"].cache_files[0]["filename"]).parent
    shutil.copytree(built, cache / "org___set" / "part" / "0.0.0" / old)
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: {"test": "downloaded"})

    def load(head, **keys):
        def info(path, **_):
            asked.append(path)
            return SimpleNamespace(sha=head or 1 / 0)

        monkeypatch.setattr("huggingface_hub.dataset_info", info)
        return splits_of("org/set", **keys)["test"]

    assert list(load(new, dataset_kwargs={"revision": old})) == ROWS
    assert asked == []
    assert list(load(old)) == ROWS
    assert load(new) == load(None) == "downloaded"
    assert splits_of("org/other", dataset_kwargs={"revision": old})["test"] == "downloaded"
    assert list(splits_of("org/Set", dataset_kwargs={"revision": old})["test"]) == ROWS
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    asked.clear()
    assert (load(old), asked) == ("downloaded", [])
