import csv
import json
import sys

import pytest
from markdown_it import MarkdownIt

from tests.analysis.saved import right
from tests.support import run_cli

HOSTILE = "=1+1 | <b>x</b> [a](http://a.invalid) **b** `c` [/red]\x1b[2J\n# d"


@pytest.fixture
def two(save):
    return save("a", {"t": right(70)}), save("b", {"t": right(50)})


@pytest.fixture
def hostile(save):
    columns = {"topic": lambda i: HOSTILE if i % 2 else "@SUM(1)"}
    extra = {"model_name": HOSTILE, "system_instruction": HOSTILE}
    a = save("a", {"t": right(30)}, columns=columns, extra=extra, prompt=HOSTILE + "{}")
    return a, save("b", {"t": right(70)}, columns=columns), "--by", "topic"


def test_markdown_holds_no_markup_from_the_runs(hostile, compare, tmp_path):
    compare(*hostile, "-o", tmp_path / "out.md")
    page = MarkdownIt().enable("table").render((tmp_path / "out.md").read_text(encoding="utf-8"))
    assert "=1+1 | &lt;b&gt;x&lt;/b&gt; [a](http://a.invalid) **b** `c`" in page
    assert not any(mark in page for mark in ("<b>", "<a ", "<strong>", "<code>", "\x1b"))
    assert page.count("<h1>") == 1


def test_csv_holds_no_formula_and_keeps_negative_numbers(hostile, compare, tmp_path):
    compare(*hostile, "-o", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert float(rows[0]["difference"]) == -0.4
    assert [row["slice"][:3] for row in rows] == ["", "'=1", "'@S"]
    assert rows[0]["a"].startswith("'=1+1")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_terminal_obeys_nothing_in_a_name(hostile, compare, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    outcome = compare(*hostile)
    assert outcome.status == 0
    assert "\\x1b[2J" in outcome.out
    assert "\x1b[2J" not in outcome.out + outcome.err


def test_a_folder_gives_the_newest_run_of_each_model(two, save, compare):
    save("a", {"t": right(90)}, stamp="2026-02-01T00-00-00.000000")
    [found] = compare(two[0].parent).found["comparisons"]
    assert {found["a"]: found["score_a"], found["b"]: found["score_b"]} == {"a": 0.9, "b": 0.5}


def test_one_model_in_two_folders_is_two_runs(save, compare):
    for name in ("full", "int8"):
        folder = save(name, {"t": right(50)}, extra={"model_name": "m"})
    labels = {run["label"] for run in compare(folder.parent).found["runs"]}
    assert labels == {"m (full)", "m (int8)"}


def test_files_may_be_named(two, compare):
    outcome = compare(next(two[0].glob("results_*")), next(two[1].glob("samples_*")))
    assert outcome.found["comparisons"][0]["difference"] == 0.2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tasks", "tt"], "No run has the task 'tt'"),
        (["--metric", "ac"], "no metric 'ac'"),
        (["--by", "topic"], "no document has a value in the column 'topic'"),
        (["--by", "q"], "into 100 slices"),
        (["--tolerance", "0.1"], "needs --baseline"),
        (["--max_cost", "$1"], "expected a plain number"),
        (["-o", "out.xlsx"], "must end in .json, .csv, .md"),
        (["nowhere"], "neither a run's name nor a file"),
    ],
)
def test_mistakes(two, compare, flags, message):
    outcome = compare(*two, *flags)
    assert outcome.status == 2
    assert message in outcome.err


def test_one_run_is_not_enough(two, compare):
    assert "There is only one run" in compare(two[0]).err


def test_a_run_is_never_overwritten(two, compare):
    assert "is one of the runs" in compare(*two, "-o", next(two[0].glob("results_*"))).err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-20], ".jsonl:100: not a line of samples"),
        (lambda data: data[: data.index(b"\n") + 1], "holds 1 of the run's 100 documents"),
        (lambda data: b"[]\n" + data, ".jsonl:1: not a line of samples"),
    ],
)
def test_damaged_samples_are_refused(two, compare, damage, message):
    [path] = two[0].glob("samples_*")
    path.write_bytes(damage(path.read_bytes()))
    outcome = compare(*two)
    assert outcome.status == 2
    assert message in outcome.err


def test_samples_saved_by_windows_are_read(two, compare):
    [path] = two[0].glob("samples_*")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert compare(*two).found["comparisons"][0]["difference"] == 0.2


def test_results_from_before_filters_had_names_are_compared(tmp_path, compare, capsys):
    def old(name, acc):
        scores = {"acc": acc, "acc_stderr": (acc * (1 - acc) / 999) ** 0.5, "ppl": 4.0}
        config = {"model": "hf-causal", "model_args": f"pretrained={name}", "num_fewshot": 0}
        (tmp_path / f"{name}.json").write_text(
            json.dumps({"results": {"t": scores}, "config": config})
        )
        return tmp_path / f"{name}.json"

    acc, perplexity = compare(old("big", 0.61), old("small", 0.5)).found["comparisons"]
    assert (acc["better"], acc["documents"], acc["method"]) == ("big", 1000, "unpaired")
    assert acc["difference"] == pytest.approx(0.11)
    assert (perplexity["metric"], perplexity["higher_is_better"]) == ("perplexity", False)
    assert run_cli(capsys, "report", tmp_path / "big.json", "-o", tmp_path / "r.md").status == 0
    assert "61.0%" in (tmp_path / "r.md").read_text()


@pytest.mark.parametrize(("other", "differing"), [("keep", []), ("drop", ["filter_list"])])
def test_a_functions_address_is_no_setting(save, compare, other, differing):
    functions = {"a": "<function keep at 0x7f01>", "b": f"<function {other} at 0x7fe2>"}
    runs = (
        save(name, {"t": right(50)}, extra={"configs": {"t": {"filter_list": [{"function": f}]}}})
        for name, f in functions.items()
    )
    assert [setting["name"] for setting in compare(*runs).found["settings"]] == differing


def test_too_many_runs_are_refused_before_their_samples_are_read(save, compare):
    for number in range(201):
        folder = save(f"run{number}", {"t": [1]})
    next(folder.glob("samples*")).write_text("damaged")
    outcome = compare(folder.parent)
    assert (outcome.status, "201 runs, and the limit is 200" in outcome.err) == (2, True)
