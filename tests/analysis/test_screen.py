"""What `compare` prints without --details."""

import re
import sys

import pytest

from tests.analysis.saved import right
from tests.support import run_cli

NAMES = [f"acme/model-{size}-instruct" for size in ("70b", "32b", "8b", "1b")]


@pytest.fixture
def four(save):
    """The best is slow, and the next two are tied."""
    return [
        save(
            f"run{i}",
            {task: right(n) for task in ("arc_easy", "gsm8k", "hellaswag")},
            seconds=[seconds] * 100,
            cost=seconds / 100,
            extra={"model_name": NAMES[i], "n-shot": {"gsm8k": 5 * bool(i)}},
        )
        for i, (n, seconds) in enumerate([(95, 2.0), (80, 0.8), (79, 0.3), (40, 0.1)])
    ]


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize(("flags", "choice"), [([], 0), (["--max_p95_ms", 1000], 1)])
def test_four_models_fit_a_screen_under_the_decision(
    four, compare, monkeypatch, is_terminal, flags, choice
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    outcome = compare(*four, *flags)
    lines = re.sub(r"\x1b\[\d*m", "", outcome.out).splitlines()
    assert lines[0].startswith(f"Choose {NAMES[choice]}")
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100
    assert "Settings that differ: shots." in lines


def test_details_also_open_with_the_decision_and_say_it_once(four, compare):
    out = compare(*four, "--details").out
    assert out.startswith("Choose ")
    assert out.count("Choose ") == 1
    assert "Ranking by mean score over 3 tasks" in out


def test_the_markdown_file_has_the_details_without_the_flag(four, compare, tmp_path):
    compare(*four, "-o", tmp_path / "out.md")
    assert "Detects" in (tmp_path / "out.md").read_text(encoding="utf-8")


def test_a_task_on_which_the_choice_loses_is_named(save, compare):
    scores = {"a": (90, 40), "b": (30, 70), "c": (20, 20)}
    runs = [save(name, {"x": right(x), "y": right(y)}) for name, (x, y) in scores.items()]
    assert "b is significantly better than a on y." in compare(*runs).out


def test_a_gate_opens_with_its_verdict_and_its_worst_check(save, compare):
    old = save("old", {f"t{i}": right(80) for i in range(10)})
    new = save("new", {f"t{i}": right(20 if i == 9 else 80) for i in range(10)})
    outcome = compare(new, "--baseline", old, "--tolerance", "0.1")
    assert outcome.said.startswith(
        "The gate failed. Checks against old: 1 failed, 9 passed. Failed: new on t9 (acc)"
    )
    assert "… and 4 more checks." in outcome.out


def test_warnings_are_shown_even_if_printing_is_cut_short(save, compare, monkeypatch):
    def closed(text):
        raise KeyboardInterrupt

    monkeypatch.setattr("lm_eval.cli.compare.print_text", closed)
    outcome = compare(save("a", {"t": [1, 0, None]}), save("b", {"t": [1, 0, 1]}))
    assert outcome.notices == ["run_has_unscored"]


def test_runs_of_different_tasks_are_told_which_each_has(save, compare):
    outcome = compare(save("a", {"x": right(5)}), save("b", {"y": right(5)}))
    assert outcome.status == 2
    assert "No two runs share a task: a ran x, b ran y." in outcome.err


def test_files_with_different_questions_are_different_samples(capsys, compare, tmp_path):
    for week in ("week1", "week3"):
        (tmp_path / f"{week}.csv").write_text(f"question,answer,response\n{week}?,yes,yes\n")
        run_cli(capsys, "run", "--data", tmp_path / f"{week}.csv", "--name", week)
    outcome = compare("week1", "week3")
    assert outcome.status == 0
    assert "The runs had different documents, so the tests are unpaired" in outcome.said


def test_of_two_runs_the_task_that_the_choice_loses_is_named_though_the_table_is_cut(save, compare):
    a = save("a", {f"t{i}": right(20 if i == 8 else 90) for i in range(9)})
    b = save("b", {f"t{i}": right(60) for i in range(9)})
    said = compare(a, b).said
    assert re.search(r"… and \d more scores", said)
    assert "b is significantly better than a on t8." in said


def test_another_metric_on_which_the_choice_loses_is_named(save, compare):
    scores = {"a": (90, 30), "b": (50, 80), "c": (20, 20)}
    runs = [save(n, {"t": {"acc": right(x), "f": right(y)}}) for n, (x, y) in scores.items()]
    assert "b is significantly better than a on t (f)." in compare(*runs).said


def test_a_cheaper_tie_is_not_crowded_out_by_runs_that_miss_a_limit(save, compare):
    slow = [save(f"slow{i}", {"t": right(90 + i)}, cost=1.0) for i in range(7)]
    dear, cheap = (
        save("dear", {"t": right(80)}, cost=0.1),
        save("cheap", {"t": right(79)}, cost=0.01),
    )
    said = compare(*slow, dear, cheap, "--max_cost", 0.5).said
    assert "is statistically tied with dear, and it costs less" in said


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        ([], "Choose m29"),
        (["--max_cost", 0.105, "--max_p95_ms", 1000], "Choose m09"),
        (["--min_score", 0.99], "No model meets"),
        (["--baseline", "m00", "--tolerance", 0.01, "--max_cost", 0.105], "The gate failed"),
    ],
)
def test_thirty_models_fit_a_screen(save, compare, monkeypatch, flags, start):
    for i in range(30):
        folder = save(f"m{i:02}", {"t": right(30 + i // 2 + i % 2 * (i > 8), 60)}, **service(i))
    monkeypatch.chdir(folder.parent)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    outcome = compare(".", *flags)
    assert outcome.out.startswith(start)
    assert len(outcome.out.splitlines()) <= 24
    assert re.search(rf"\b{outcome.found['selection']['choice'] or 'm29'} +0\.\d", outcome.out)


def service(i):
    return {"cost": (i + 1) / 100, "seconds": [0.1] * 60}


def test_warnings_of_one_kind_do_not_push_the_decision_away(save, compare):
    runs = [save(f"m{size}", {"t": right(5, size)}) for size in range(10, 18)]
    assert compare(*runs).notices == ["pair_shares_some_documents"] * 2 + ["more_warnings"]
    assert len(compare(*runs, "--details").notices) == 28


def test_a_long_trend_shows_its_latest_periods(save, compare):
    run = save("a", {"t": [1, 0] * 30}, columns={"day": lambda i: 1772409600 + i // 2 * 86400})
    out = compare(run, "--period", "day", "--date", "day").out
    assert len(out.splitlines()) <= 24
    assert "|2026-03-31|" in out


def test_an_interval_that_the_correction_overrules_is_explained(save, compare):
    a, b = (save(name, {"x": right(n), "y": right(50)}) for name, n in (("a", 56), ("b", 50)))
    assert "stricter than the interval" in compare(a, b).said
