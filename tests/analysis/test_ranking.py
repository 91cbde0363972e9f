import csv

import numpy as np
import pytest
from pytest import approx

from lm_eval.analysis.ranking import mean_win_rates
from tests.analysis.saved import right


def standings(outcome):
    return {s["label"]: s for s in outcome.found["ranking"]["standings"]}


def test_mean_win_rates_with_ties_gaps_and_a_column_where_lower_is_better(save, compare):
    rows = {
        "a": (0.8, 0.5, 0.1),
        "b": (0.8, 0.7, 0.3),
        "c": (0.6, None, 0.2),
        "d": (0.4, 0.6, None),
    }
    columns = (("x", "acc"), ("y", "acc"), ("z", "loss"))
    runs = [
        save(name, {t: {m: [v, v]} for (t, m), v in zip(columns, row, strict=True) if v})
        for name, row in rows.items()
    ]
    outcome = compare(*runs)
    rates = {label: s["mean_win_rate"] for label, s in standings(outcome).items()}
    assert rates == approx({"a": 0.611111, "b": 0.611111, "c": 0.416667, "d": 0.25}, abs=1e-6)
    assert "The mean score leaves out y, z" in outcome.err


@pytest.mark.mirror
@pytest.mark.parametrize(
    ("name", "delimiter", "models", "within", "first"),
    [("helm_lite_240829.csv", ",", 72, 0.005, 0.9625), ("accuracy.tsv", "\t", 67, 0.019, 0.9429)],
)
def test_helms_published_win_rates(shared, name, delimiter, models, within, first):
    [path] = (shared / "hub/_url/raw.githubusercontent.com").glob(f"*/benchbench/**/{name}")
    _, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines(), delimiter=delimiter)
    table = np.array([[np.nan if c in ("-", "") else float(c) for c in row[1:]] for row in rows])
    rates = mean_win_rates(table[:, 1:])
    print(name, "largest error", np.nanmax(np.abs(rates - table[:, 0])))
    assert len(rates) == models
    assert rates[0] == approx(first, abs=1e-4)
    assert rates == approx(table[:, 0], abs=within, nan_ok=True)


def test_rank_intervals_part_only_clear_gaps(save, compare):
    runs = [save(name, {"t": right(n)}) for name, n in (("c", 20), ("b", 78), ("a", 80))]
    found = standings(compare(*runs))
    ranks = {label: tuple(s["rank_by_score"].values()) for label, s in found.items()}
    assert list(ranks.items()) == [("a", (1, 1, 2)), ("b", (2, 1, 2)), ("c", (3, 3, 3))]


def test_the_lowest_loss_is_first(save, compare):
    runs = [save(name, {"t": {"loss": [n, n + 1] * 10}}) for name, n in (("a", 3), ("b", 2))]
    outcome = compare(*runs)
    assert list(standings(outcome)) == ["b", "a"]
    assert outcome.found["selection"]["choice"] == "b"


@pytest.mark.parametrize(
    ("other", "warning"),
    [({"loss": [0.1, 0.3]}, "mixed_directions"), ({"chrf": [30, 50]}, "mixed_scales")],
)
def test_unlike_metrics_are_ranked_by_win_rate(save, compare, other, warning):
    outcome = compare(*(save(name, {"x": right(50), "y": other}) for name in "ab"))
    assert outcome.found["ranking"]["by"] == "mean_win_rate"
    assert warning in outcome.notices
    assert standings(outcome)["a"]["mean_score"] is None


def test_a_group_is_one_column(save, compare):
    tasks, groups = dict.fromkeys("xyz", right(50)), {"g": (["x", "y"], True)}
    outcome = compare(*(save(name, tasks, groups=groups) for name in "ab"))
    assert [column["name"] for column in outcome.found["ranking"]["columns"]] == ["g", "z"]


def test_a_leader_that_depends_on_a_third_model_is_pointed_out(save, compare):
    rows = {"a": (9, 9, 9, 1, 1), "b": (8, 8, 8, 9, 9), "c": (1, 1, 1, 5, 5)}
    runs = [save(n, {f"t{i}": right(k, 10) for i, k in enumerate(r)}) for n, r in rows.items()]
    assert "Without c, a would lead by mean win rate, and not b." in compare(*runs).err


def test_a_task_that_not_all_runs_share_documents_of_is_pointed_out(save, compare):
    runs = [save(name, {"t": right(50)}) for name in "ab"]
    outcome = compare(*runs, save("c", {"t": right(90)}, ids=range(100, 200)))
    assert "The ranking leaves out t" in outcome.err
    assert outcome.found["selection"]["choice"] is None


def spread(share, size=600):
    return (np.random.default_rng(round(share * 100)).random(size) < share).astype(int).tolist()


def test_wide_gaps_need_fewer_documents_than_narrow_ones(save, compare):
    weak = save("weak", {"t": spread(0.3)})
    wide, narrow = (
        compare(weak, save(f"m{p}", {"t": spread(p)}), "--details") for p in (0.8, 0.45)
    )
    # A gap of 0.5 is 1.645 standard errors on about 4 documents, and one of 0.15 on about 55.
    assert wide.found["cheaper_ranking"]["limit"] in (10, 20)
    assert narrow.found["cheaper_ranking"]["limit"] in (50, 100)
    assert "--limit" in wide.out


def test_no_limit_is_suggested_whose_first_documents_mislead(save, compare):
    a, b = save("a", {"t": [0] * 60 + [1] * 540}), save("b", {"t": right(60, 600)})
    assert compare(a, b).found["cheaper_ranking"]["limit"] == 200


def test_no_limit_is_suggested_without_a_clear_gap(save, compare):
    outcome = compare(save("a", {"t": right(51)}), save("b", {"t": right(50)}))
    assert outcome.found["cheaper_ranking"] is None


def test_a_suite_is_ranked_by_its_own_columns_and_rule(save, compare):
    suites = {"suite": {"ranked_by": "mean_win_rate", "columns": {"x": "f1,none", "y": "acc,none"}}}
    extra = {"suites": suites, "group_subtasks": {"suite": ["x", "y"]}}
    a = save("a", {"x": {"acc": right(90), "f1": right(10)}, "y": right(40)}, extra=extra)
    b = save("b", {"x": {"acc": right(10), "f1": right(20)}, "y": right(50)}, extra=extra)
    outcome = compare(a, b)
    assert outcome.found["ranking"]["by"] == "mean_win_rate"
    assert {k: s["mean_win_rate"] for k, s in standings(outcome).items()} == {"b": 1, "a": 0}


@pytest.mark.parametrize("tie", [{"acc": [1, 0, 1, 0, 1]}, {"stars": [3, 4, 5, 2]}])
def test_four_answers_never_make_a_significant_lead(save, compare, tie):
    runs = [save(name, {"x": [value] * 4, "y": tie}) for name, value in (("a", 0), ("b", 1))]
    assert compare(*runs).found["selection"]["tied"] == ["a"]
