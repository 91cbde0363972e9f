import json

import pytest

from lm_eval.autobench import ObjectiveWeights
from lm_eval.autobench.scoring import novelty, objective_of
from tests.autobench.world import SCRIPTS, actor, panellist, search, set_up, summary_in

EARLIER = [(0.8, 0.7), (0.7, 0.65), (0.6, 0.4), (0.5, 0.45), (0.4, 0.3), (0.3, 0.35)]
ACCURACIES = [0.3, 0.5, 0.2, 0.45, 0.1, 0.25]


def test_the_check_values():
    assert objective_of(ACCURACIES, EARLIER, ObjectiveWeights())._asdict() == pytest.approx(
        {"novelty": 0.228571, "difficulty": 0.5, "separability": 0.116667, "objective": 1.895238},
        abs=1e-6,
    )


def test_each_term_has_its_weight():
    weights = ObjectiveWeights(novelty=7, difficulty=2, separability=0)
    assert objective_of(ACCURACIES, EARLIER, weights).objective == pytest.approx(1.6 + 1)


def test_novelty_is_undefined_for_few_models_or_equal_ones():
    assert novelty(ACCURACIES[:3], EARLIER[:3]) is None
    assert novelty(ACCURACIES[:4], EARLIER[:4]) is not None
    assert objective_of([0.25] * 6, EARLIER, ObjectiveWeights()) == (0.75, 0, None, 0.75)


def test_what_existing_benchmarks_predict_is_not_novel_even_with_ties():
    earlier = [[0.1], [0.7], [0.1], [0.3], [0.7]]
    assert novelty([0.9 - row[0] for row in earlier], earlier) == pytest.approx(0)


def test_what_they_say_nothing_of_is_wholly_novel():
    assert novelty([0.5, 0.1, 0.5], [[0.1], [0.2], [0.3]]) == 1


def panel_with_results(folder, size):
    set_up(folder)
    panel = []
    for i, (first, second) in enumerate(EARLIER[:size]):
        SCRIPTS[f"m{i}"] = panellist(f"m{i}", ACCURACIES[i], 0.5, "nothing", 0)
        scores = {"one": {"acc,none": first}, "two": {"acc,none": 0, "f1,none": second}}
        scores |= {"part": {"acc,none": 0.5}, f"only_m{i}": {"acc,none": 0.5}}
        results = {"model_name": f"m{i}", "results": scores, "group_subtasks": {"one": ["part"]}}
        (folder / f"results_m{i}.json").write_text(json.dumps(results))
        panel.append({**actor(f"m{i}"), "results": f"results_m{i}.json"})
    return panel


def test_a_search_measures_novelty_against_earlier_results(tmp_path, capsys):
    panel = panel_with_results(tmp_path, 6)
    assert search(capsys, tmp_path, panel=panel, novel_against=["one", "two:f1"]).status == 0
    summary = summary_in(tmp_path / "out")
    assert summary["novel_against"] == ["one:acc,none", "two:f1,none"]
    for scores in (summary["benchmark"], *summary["topics"]):
        assert scores["novelty"] == novelty(list(scores["accuracy"].values()), EARLIER)
    assert summary["benchmark"]["novelty"] is not None


def test_with_too_few_models_novelty_is_left_out_and_it_says_so(tmp_path, capsys):
    outcome = search(capsys, tmp_path, panel=panel_with_results(tmp_path, 3))
    said = "Novelty is left out: against 2 benchmarks it needs 4 panel models, and there are 3."
    assert said in outcome.err
    assert said in (tmp_path / "out" / "report.md").read_text()
    assert summary_in(tmp_path / "out")["benchmark"]["novelty"] is None


@pytest.mark.parametrize(
    ("change", "against", "message"),
    [
        ({"results": []}, [], "m1 has none"),
        ({"results": ["results_m0.json", "results_m1.json"]}, [], "these are runs of m0, m1"),
        ({}, ["only_m0"], "m1's results have no complete score on 'only_m0'"),
        ({}, ["two:bleu"], "the whole panel has: acc,none, f1,none"),
    ],
)
def test_results_that_do_not_fit_are_refused(tmp_path, capsys, change, against, message):
    panel = panel_with_results(tmp_path, 4)
    panel[1] |= change
    outcome = search(capsys, tmp_path, panel=panel, novel_against=against)
    assert outcome.status == 2
    assert message in outcome.err
