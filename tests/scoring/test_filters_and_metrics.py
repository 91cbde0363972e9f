import os

import pytest

from lm_eval.core.errors import UsageError
from lm_eval.scoring.filters import FILTERS
from lm_eval.scoring.metrics import exact_match, map_in_processes
from tests.support import ask, write_task

LETTER = {"regex_pattern": r"(\([A-Z]\))", "ignore_case": True, "ignore_punctuation": True}


@pytest.mark.parametrize(
    ("name", "options", "replies", "expected"),
    [
        ("regex", {}, ["#### -1,200.5 x", "none"], ["-1,200.5", "[invalid]"]),
        ("regex", {"regex_pattern": r"(a\d)|( b\d)", "group_select": -1}, ["a1 b2"], ["b2"]),
        ("regex", {"regex_pattern": "a", "group_select": 1, "fallback": "?"}, ["a"], ["?"]),
        (
            "multi_choice_regex",
            LETTER,
            ["so (B)", "Dark, RED!", "it: A", "eh"],
            ["(B)", "(B)", "(A)", "[invalid]"],
        ),
        ("majority_vote", {}, ["x", "y", "y", "x"], ["x"]),
        ("take_first_k", {"k": 2}, ["x", "y", "z"], ["x", "y"]),
        ("take_first", {}, ["x", "y"], "x"),
        ("remove_whitespace", {}, [" x\n"], ["x"]),
        ("map", {"mapping_dict": {"x": 1}, "default_value": 0}, ["x", "y"], [1, 0]),
        ("lowercase", {}, ["X"], ["x"]),
        ("uppercase", {}, ["x"], ["X"]),
    ],
)
def test_filters(name, options, replies, expected):
    docs = [{"choices": ["red", "dark red"]}]
    assert list(FILTERS.get(name)(**options).apply([replies], docs)) == [expected]


@pytest.mark.parametrize(
    ("reply", "options", "expected"),
    [
        (" cat", {}, 0),
        ("CAT!1", {"ignore_case": True, "ignore_punctuation": True, "ignore_numbers": True}, 1),
        ("The cat", {"regexes_to_ignore": ["the "], "ignore_case": True}, 0),
        ("the cat", {"regexes_to_ignore": ["the "]}, 1),
    ],
)
def test_exact_match_deletes_patterns_first_and_strips_nothing(reply, options, expected):
    assert exact_match([reply], ["cat"], **options) == {"exact_match": expected}


def test_metric_functions_of_both_styles_are_called_as_they_expect(tmp_path):
    (tmp_path / "utils.py").write_text(
        "def sizes(references, predictions, scale):\n"
        "    return {'gold': len(references[0]) * scale, 'reply': len(predictions[0])}\n"
        "def joined(pair): return len(pair[0] + pair[1])\n"
        "def total(values): return sum(values)\n"
    )
    extra = """
metric_list:
  - {metric: !function utils.sizes, aggregation: !function utils.total, scale: 10}
  - {metric: !function utils.joined}
"""
    scores = ask(write_task(tmp_path, extra=extra), lambda request: "xyz")[0]["results"]["toy"]
    assert (scores["gold,none"], scores["reply,none"], scores["joined,none"]) == (80, 12, 5)
    assert scores["gold_stderr,none"] == "N/A"


def test_a_misspelt_metric_argument_is_refused(tmp_path):
    task = write_task(tmp_path, metric_list=[{"metric": "exact_match", "ignorecase": True}])
    with pytest.raises(UsageError, match=r"no argument 'ignorecase'\. Did you mean 'ignore_case'"):
        ask(task)


def test_work_in_processes_comes_back_in_order(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    assert map_in_processes(lambda i: i * i, 6) == [0, 1, 4, 9, 16, 25]
