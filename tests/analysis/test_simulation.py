"""On made-up models whose true gap is known, do the intervals and tests keep their promises?"""

import numpy as np
import pytest
from scipy import special

from lm_eval.analysis.comparison import Column
from lm_eval.analysis.measure import Measure, Stratum
from lm_eval.analysis.ranking import BoardColumn, Scoreboard, rank_board
from lm_eval.scoring.aggregations import AGGREGATIONS
from lm_eval.stats import holm
from lm_eval.task.scores import ScoreKey


def answers(rng, size, skills, shared=0.0):
    """Right or wrong, on questions that are as hard for one model as for another."""
    noise = rng.normal(size=size) + rng.normal(size=(len(skills), size)) + shared
    return (noise < np.array(skills)[:, None]).astype(float)


def accuracy_gap(skill, variance=2):
    return special.ndtr(skill / np.sqrt(variance)) - 0.5


def right_or_wrong(rng, skill):
    return Measure([Stratum.of_means("t", answers(rng, 500, [skill, 0]))]), accuracy_gap(skill)


def graded(rng, skill):
    values = rng.exponential(size=60) + rng.normal(size=(2, 60)) + [[skill], [0]]
    return Measure([Stratum.of_means("t", values)]), skill


def clustered(rng, skill, labelled=True):
    passages = np.arange(300) // 10
    values = answers(rng, 300, [skill, 0], rng.normal(size=(2, 30))[:, passages])
    labels = passages.astype(str).tolist() if labelled else None
    return Measure([Stratum.of_means("t", values, labels)]), accuracy_gap(skill, 3)


def unweighted_group(rng, skill):
    strata = [Stratum.of_means(f"t{n}", answers(rng, n, [skill, 0])) for n in (30, 80, 200)]
    return Measure(strata, [1 / 3] * 3), accuracy_gap(skill)


def perplexity(rng, skill):
    logprobs = -3 + 0.5 * (rng.normal(size=100) + rng.normal(size=(2, 100)) - [[skill], [0]])
    scorers = [AGGREGATIONS.get("perplexity").prepare(row) for row in logprobs]

    def rescore(positions):
        return np.stack([score(positions) for score in scorers], axis=1)

    stratum = Stratum("t", rescore(np.arange(100)[None])[0], 100, rescore)
    return Measure([stratum]), np.exp(3 + skill / 2) - np.exp(3)


def rates(case, skill, trials, **options):
    """How often the interval covers the true gap, and how often the models are called different."""
    rng, covered, called = np.random.default_rng(0), 0, 0
    for _ in range(trials):
        measure, truth = case(rng, skill, **options)
        gap = measure.gap(0, 1)
        covered += gap.low <= truth <= gap.high
        called += gap.p_value < 0.05
    return covered / trials, called / trials


@pytest.mark.parametrize(
    "case",
    [
        right_or_wrong,
        graded,
        pytest.param(clustered, marks=pytest.mark.slow),
        pytest.param(unweighted_group, marks=pytest.mark.slow),
        pytest.param(perplexity, marks=pytest.mark.slow),
    ],
)
def test_intervals_cover_95_percent_and_equal_models_differ_5_percent(case):
    (covered, _), (_, called) = rates(case, 0.3, 1500), rates(case, 0, 1500)
    print(f"{case.__name__}: coverage {covered:.1%}, false positives {called:.1%}")
    # Three standard errors of the simulation. An exact test also stays a little under 5%.
    assert covered == pytest.approx(0.95, abs=0.017)
    assert called == pytest.approx(0.05, abs=0.02)


def test_ignoring_clusters_calls_equal_models_different_far_too_often():
    assert rates(clustered, 0, 300, labelled=False)[1] > 0.2


def test_the_detectable_gap_is_found_four_times_in_five():
    rng = np.random.default_rng(0)
    detectable = np.mean([graded(rng, 0)[0].gap(0, 1).detectable for _ in range(100)])
    assert rates(graded, detectable, 1000)[1] == pytest.approx(0.8, abs=0.04)


@pytest.mark.slow
def test_ten_tasks_together_give_a_false_finding_5_percent_of_the_time():
    rng = np.random.default_rng(0)
    studies = ([graded(rng, 0)[0].gap(0, 1).p_value for _ in range(10)] for _ in range(400))
    assert np.mean([min(holm(p)) < 0.05 for p in studies]) == pytest.approx(0.05, abs=0.03)


@pytest.mark.slow
def test_rank_intervals_hold_every_true_rank_at_once():
    rng, skills, held = np.random.default_rng(0), [0.03, 0.02, 0.01, 0], []
    for _ in range(200):
        entries = [
            BoardColumn(
                Column(name, ScoreKey("acc", "none"), True),
                (0, 1, 2, 3),
                Measure([Stratum.of_means(name, answers(rng, 60, skills))]),
            )
            for name in "xyz"
        ]
        standings = rank_board(list("1234"), Scoreboard(4, entries), "mean_score")
        ranks = [(s.rank_by_score, s.rank_by_win_rate, int(s.label)) for s in standings]
        held.append([all(r[i].best <= r[2] <= r[i].worst for r in ranks) for i in (0, 1)])
    print("rank intervals, by score and by win rate:", np.mean(held, axis=0))
    assert (np.mean(held, axis=0) >= 0.93).all()
