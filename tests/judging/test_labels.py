"""A judge against people's labels. The rows and labels here are made by a program."""

import csv

import numpy as np
import pytest

from lm_eval.judging.labels import cohens_kappa
from lm_eval.stats import corrected_mean
from tests.judging.bench import block
from tests.support import run_cli

STUDIES = 1500


@pytest.fixture
def checked(tmp_path, command, bench):
    """Takes the judge's verdict and the user's label for each reply."""
    bench.seat("echo", lambda prompt: f"VERDICT: {block('response', prompt)}")

    def run(pairs, rubric="Is it right?"):
        with (log := tmp_path / "log.csv").open("w", newline="") as file:
            rows = [(f"q{i}", *pair) for i, pair in enumerate(pairs)]
            csv.writer(file).writerows([("question", "response", "human"), *rows])
        options = "--judge", "echo", "--rubric", rubric, "--judge_labels", "human"
        outcome = command("--data", log, *options)
        outcome.labels = outcome.results["judging"]["log"]["llm_judge"]["labels"]
        return outcome

    return run


def test_a_lenient_judge_is_shown_up_under_the_table_and_in_the_record(checked, tmp_path, capsys):
    labelled = [("yes", "yes")] * 40 + [("yes", "no")] * 5 + [("no", "no")] * 5
    outcome = checked(labelled + [("yes", "")] * 90 + [("no", "")] * 10)

    assert outcome.scores["llm_judge,none"] == 0.9
    assert outcome.labels["judges"]["echo"]["false_passes"] == pytest.approx(
        {"count": 5, "of": 10, "rate": 0.5, "low": 0.2366, "high": 0.7634}, abs=1e-4
    )
    assert outcome.labels["judges"]["echo"]["false_fails"]["count"] == 0
    corrected = outcome.labels["corrected"]
    assert corrected["low"] < corrected["value"] == pytest.approx(0.8)
    assert 0.8 < corrected["high"] < 0.9
    assert "passes 5 of the 10 that you failed (50%; 95% interval 24% to 76%)" in outcome.err
    assert {"corrected_score", "labels_taken_as_random"} <= set(outcome.notices)

    run_cli(capsys, "report", outcome.folder, "-o", tmp_path / "record.md")
    decision = (tmp_path / "record.md").read_text().split("## Decision")[1].split("##")[0]
    assert "0.8000" in decision
    assert "5 of the 10 that you failed" in (tmp_path / "record.md").read_text()


def test_labels_chosen_by_the_verdict_are_noticed_and_still_correct_the_score(checked):
    failed = [("no", "no")] * 15 + [("no", "yes")] * 5
    outcome = checked(failed + [("yes", "yes")] * 18 + [("yes", "no")] * 2 + [("yes", "")] * 160)

    assert outcome.labels["corrected"]["value"] == pytest.approx(0.1 * 5 / 20 + 0.9 * 18 / 20)
    assert "labels_not_random" in outcome.notices


def test_a_near_miss_on_a_scale_counts_for_something(checked):
    outcome = checked([(2, 1), (2, 2), (4, 3), (4, 4), (5, 5), (5, 4)], "helpfulness")

    found = outcome.labels["judges"]["echo"]
    assert (found["agreement"], found["within_one_step"]) == (0.5, 1)
    assert found["mean_difference"] == pytest.approx(0.125)
    assert found["weighted_kappa"] == pytest.approx(56 / 65)
    assert outcome.labels["corrected"]["value"] == pytest.approx(13 / 24)  # the labels' own mean
    assert "agreement_on_a_scale" in outcome.notices


def test_a_blank_reply_counts_in_the_corrected_score_but_not_against_the_judge(checked):
    outcome = checked([("yes", "yes"), ("no", "no"), ("", "no")], "format")

    assert outcome.labels["judges"]["echo"]["documents"] == 2
    assert outcome.labels["corrected"]["value"] == pytest.approx(1 / 3)


def test_weighted_kappa_is_undefined_if_nothing_varies():
    assert cohens_kappa([(1, 1), (1, 1)], weighted=True) is None
    assert cohens_kappa([(0, 1), (1, 0)], weighted=True) == -1


@pytest.mark.parametrize(
    ("documents", "labels", "truth", "false_passes"),
    [
        (1000, 200, 0.8, 0.475),
        (200, 200, 0.8, 0.475),
        (1000, 10, 0.8, 0.475),
        (1000, 30, 0.95, 0.2),  # most studies see no error at all
        (2000, 100, 0.7, 0.03),
        (500, 40, 0.5, 1),
    ],
)
def test_the_corrected_interval_covers_the_truth(documents, labels, truth, false_passes):
    rng = np.random.default_rng(0)
    right = 1.0 * (rng.random((STUDIES, documents)) < truth)
    passed = 1.0 * (rng.random(right.shape) < np.where(right, 0.99, false_passes))

    studies = zip(right[:, :labels], passed[:, :labels], passed, strict=True)
    values, lows, highs = np.transpose([corrected_mean(*study, (0, 1)) for study in studies])

    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.93
    assert values.mean() == pytest.approx(truth, abs=0.015)


def test_on_a_scale_it_covers_the_truth_and_beats_the_labels_alone():
    rng = np.random.default_rng(0)
    labels = rng.integers(1, 6, (STUDIES, 1000)).astype(float)
    scores = np.minimum(5, labels + (rng.random(labels.shape) < 0.5))

    studies = zip(labels[:, :100], scores[:, :100], scores, strict=True)
    _, lows, highs = np.transpose([corrected_mean(*study, (1, 5)) for study in studies])

    assert np.mean((lows <= 3) & (highs >= 3)) >= 0.93
    assert np.mean(highs - lows) < 0.75 * (2 * 1.96 * labels.std() / 10)
