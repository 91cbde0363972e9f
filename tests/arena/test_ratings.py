import csv
import json
import math
from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit

from lm_eval.arena import Vote
from lm_eval.arena.ratings import MOST_MODELS, Games, fit, rate
from lm_eval.core.errors import UsageError
from tests.support import run_cli

LOGITS_A_POINT = math.log(10) / 400


def record(left, right, wins, losses, ties=0, **facts):
    outcomes = ["left"] * wins + ["right"] * losses + ["tie"] * ties
    return [Vote(left=left, right=right, winner=winner, **facts) for winner in outcomes]


def ratings_of(votes, **options):
    return {row.model: row.rating for row in rate(votes, **options).ratings}


def test_two_models_have_the_check_values():
    expected = {"A": 1073.60, "B": 926.40}
    assert ratings_of(record("A", "B", 6, 2, 2)) == pytest.approx(expected, abs=0.005)


def test_three_models_have_the_check_values_in_any_order_and_on_either_side():
    votes = record("A", "B", 6, 2, 2) + record("B", "C", 5, 3, 2) + record("A", "C", 7, 1, 2)
    mirrored = record("C", "A", 1, 7, 2) + record("C", "B", 3, 5, 2) + record("B", "A", 2, 6, 2)
    expected = {"A": 1128.65, "B": 974.10, "C": 897.25}
    assert ratings_of(votes) == pytest.approx(expected, abs=0.005)
    assert ratings_of(mirrored) == pytest.approx(expected, abs=0.005)


def test_both_bad_is_a_tie():
    both_bad = [Vote(left="A", right="B", winner="both_bad")] * 2
    assert ratings_of(record("A", "B", 6, 2) + both_bad)["A"] == pytest.approx(1073.60, abs=0.005)


def test_an_even_pair_has_the_binomial_interval():
    # The gap's standard error is 2 / sqrt(n) logits, and each model is half the gap from the mean.
    first = rate(record("A", "B", 5000, 5000)).ratings[0]
    assert first.upper - first.rating == pytest.approx(1.96 * 0.01 / LOGITS_A_POINT, rel=0.001)


def test_a_rank_is_shared_until_the_intervals_part():
    votes = record("A", "B", 52, 48) + record("B", "C", 90, 10) + record("A", "C", 90, 10)
    assert [(row.model, row.rank) for row in rate(votes).ratings] == [("A", 1), ("B", 1), ("C", 3)]


def test_more_voters_on_the_same_questions_do_not_narrow_the_interval():
    def margin(voters):
        votes = [
            Vote(left="A", right="B", winner="left" if i % 3 else "right", doc_hash=f"q{i}")
            for i in range(60)
        ]
        first = rate(votes * voters).ratings[0]
        return first.upper - first.rating

    assert margin(voters=9) == pytest.approx(margin(voters=1))


def test_an_unbeaten_model_gets_a_warning_and_a_finite_rating():
    rated = rate(record("A", "B", 40, 0) + record("B", "C", 20, 20))
    a, b, _ = rated.ratings
    assert a.rating - b.rating == pytest.approx(400 * math.log10(40.5 / 0.5), abs=0.01)
    assert math.isfinite(a.upper)
    assert [(w.code, w.data["subject"]) for w in rated.warnings] == [("model_unbeaten", "A is")]


def test_a_winless_model_leaves_the_gaps_between_the_others_alone():
    votes = record("A", "B", 30, 10) + record("A", "C", 20, 0) + record("B", "C", 20, 0)
    ratings = ratings_of(votes)
    assert ratings["A"] - ratings["B"] == pytest.approx(400 * math.log10(3), abs=5)
    assert str(rate(votes).warnings[0]).startswith("C is winless")


def test_unconnected_models_are_rated_apart_with_a_warning():
    rated = rate(record("A", "B", 40, 20) + record("C", "D", 20, 20))
    assert [row.group for row in rated.ratings] == [1, 1, 2, 2]
    assert rated.ratings[2].rating == pytest.approx(1000)
    assert "no vote links (A, B), (C, D)" in str(rated.warnings[0])


@pytest.mark.parametrize("outcome", [(1, 0, 0), (0, 0, 1), (0, 0, 50)])
def test_one_vote_or_only_ties_give_an_interval_with_a_width(outcome):
    first = rate(record("A", "B", *outcome)).ratings[0]
    assert first.lower + 1 < first.rating < first.upper < math.inf


@pytest.mark.parametrize(
    ("votes", "warning"),
    [
        (record("A", "B", 20, 20) + record("A", "A", 1, 0), "1 vote between a model and itself"),
        (record("gpt", "B", 20, 20) + record("GPT", "B", 20, 20), "only in case"),
        (record("A", "B", 20, 20, doc_hash="the same"), "fewer than 30 questions"),
    ],
)
def test_doubtful_votes_get_a_warning(votes, warning):
    [only] = map(str, rate(votes).warnings)
    assert warning in only


def test_too_many_models_are_refused():
    votes = [Vote(left="A", right=str(i), winner="tie") for i in range(MOST_MODELS)]
    with pytest.raises(UsageError, match="2,001 models"):
        rate(votes)


def test_length_control_takes_away_a_lead_that_is_only_length():
    # Voters take the longer reply 3 times in 4, and that is A's 4 times in 5.
    votes = record("A", "B", 300, 100, left_words=200, right_words=100)
    votes += record("A", "B", 25, 75, left_words=100, right_words=200)
    assert ratings_of(votes)["A"] == pytest.approx(1000 + 200 * math.log10(325 / 175), abs=0.01)
    assert ratings_of(votes, length_control=True)["A"] == pytest.approx(1000, abs=1)


def test_length_control_names_no_leader_where_length_and_model_always_go_together():
    votes = record("A", "B", 210, 90, left_words=200, right_words=100)
    assert [row.rank for row in rate(votes).ratings] == [1, 2]
    assert [row.rank for row in rate(votes, length_control=True).ratings] == [1, 1]


def test_length_control_needs_lengths():
    with pytest.raises(UsageError, match="missing from 2 votes"):
        rate(record("A", "B", 1, 1), length_control=True)


def coverage(truth, draw, trials=250):
    """The share of intervals that hold the true rating."""
    truth, rng = np.array(truth, float), np.random.default_rng(0)
    fits = (fit(draw(rng, truth * LOGITS_A_POINT)) for _ in range(trials))
    return np.mean([abs(f.ratings - (1000 + truth - truth.mean())) <= f.margins for f in fits])


def single_votes(rng, strengths, votes=300, length_bias=0.0):
    left = rng.integers(len(strengths), size=votes)
    right = (left + rng.integers(1, len(strengths), size=votes)) % len(strengths)
    gap = 0.15 * (right - left) + rng.normal(0, 0.25, votes)
    chance, luck = expit(strengths[left] - strengths[right] + length_bias * gap), rng.random(votes)
    ties = 0.3 * np.minimum(chance, 1 - chance)
    score = np.select([luck < chance - ties, luck < chance + ties], [1, 0.5], 0)
    return Games(left, right, score, np.arange(votes), gap if length_bias else None)


def every_pair_thrice(rng, strengths, questions=40):
    """All voters see the same replies, and take the better. Gumbel noise gives Bradley-Terry."""
    quality = strengths + rng.gumbel(size=(questions, len(strengths)))
    pairs = list(combinations(range(len(strengths)), 2)) * 3
    question, left, right = np.array([(q, *pair) for q in range(questions) for pair in pairs]).T
    return Games(left, right, 1.0 * (quality[question, left] > quality[question, right]), question)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("truth", "draw"),
    [
        ([150, 50, 0, -200], single_votes),
        ([0, 0], single_votes),  # so equal models are called different about 5% of the time
        ([100, 50, 0, 0, -50, -100], every_pair_thrice),
        ([100, 0, -100], lambda rng, strengths: single_votes(rng, strengths, length_bias=1.5)),
    ],
    ids=["ties", "equal models", "shared questions", "length bias"],
)
def test_intervals_cover_about_95_percent_of_the_time(truth, draw):
    assert 0.925 <= coverage(truth, draw) <= 0.975


@pytest.fixture
def llmfao(shared):
    return next((shared / "hub/_url/raw.githubusercontent.com/dustalov/llmfao").iterdir())


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.mark.mirror
def test_llmfao_gives_the_published_ratings(llmfao, shared, tmp_path, capsys):
    output = tmp_path / "ratings.json"
    outcome = run_cli(capsys, "arena", "rate", llmfao / "crowd-comparisons.csv", "--output", output)
    assert outcome.out.startswith("Ratings from 8,931 votes.")
    ours = {row["model"]: row["rating"] for row in json.loads(output.read_bytes())["ratings"]}
    published = rows_of(shared / "reference/tables/llmfao_published_bradley_terry.csv")
    points = {row["model"]: 400 * math.log10(float(row["score"])) for row in published}
    shift = 1000 - np.mean(list(points.values()))
    assert len(ours) == 59
    assert ours == pytest.approx({model: p + shift for model, p in points.items()}, abs=0.1)


@pytest.mark.mirror
def test_llmfao_with_centred_lengths_gives_fastchats_style_control(llmfao):
    replies = map(json.loads, (llmfao / "results.jsonl").read_bytes().splitlines())
    words = {(r["name"], str(r["prompt"])): len(r["result"].split()) for r in replies}
    rows = rows_of(llmfao / "crowd-comparisons.csv")
    models = sorted({model for model, _ in words})
    sides = [[models.index(row[side]) for row in rows] for side in ("left", "right")]
    a, b = np.array([[words[r[side], r["prompt"]] for r in rows] for side in ("left", "right")])
    score = np.array([{"left": 1, "right": 0, "tie": 0.5}[row["winner"]] for row in rows])
    gap = (a - b) / (a + b + 1)
    fitted = fit(Games(*np.array(sides), score, np.arange(len(rows)), gap - gap.mean()))
    assert fitted.length_effect == pytest.approx(0.0214, abs=0.0001)
    assert fitted.ratings[models.index("GPT 4")] == pytest.approx(1172.2, abs=0.1)
