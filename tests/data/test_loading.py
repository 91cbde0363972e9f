import gzip
import hashlib
import json
import socket
import threading

import datasets
import pytest

from lm_eval.core.errors import UsageError
from lm_eval.data.downloads import download
from lm_eval.data.splits import DataLoader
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


def test_a_download_comes_from_the_mirror_and_is_checked(tmp_path, monkeypatch):
    copy = tmp_path / "_url" / "127.0.0.1:9" / "a b.txt"
    copy.parent.mkdir(parents=True)
    copy.write_bytes(b"text")
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))
    url = "https://127.0.0.1:9/a%20b.txt"
    assert download(url, hashlib.sha256(b"text").hexdigest()) == copy
    with pytest.raises(UsageError, match="the task expects 00"):
        download(url, "00")


def test_a_download_is_fetched_once(tmp_path):
    source = tmp_path / "primer.txt"
    source.write_text("first")
    download(source.as_uri())
    source.unlink()
    assert download(source.as_uri()).read_text() == "first"


def test_a_download_that_ends_early_is_not_kept():
    def answer(listener):
        for body in (b"hal", b"halves"):
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\n" + body)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, args=[listener], daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/rows.txt"
        with pytest.raises(UsageError, match="3 more expected"):
            download(url)
        assert download(url).read_bytes() == b"halves"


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
