import math
import random
import statistics
from array import array

import pytest
import sacrebleu

from lm_eval.scoring.aggregations import AGGREGATIONS, Estimate, combine, estimate


def test_the_bootstrap_makes_upstreams_draws():
    score = estimate("perplexity", AGGREGATIONS.get("perplexity"), [-1, -2, -3], 1000)
    assert (score.value, score.stderr) == pytest.approx(
        (math.exp(2), 3.8995878971948685), rel=1e-12
    )


def test_each_thousand_draws_have_a_seed_of_their_own():
    values = [random.Random(i).random() for i in range(301)]
    generators = [random.Random(seed) for seed in range(2)]
    medians = [sorted(g.choices(values, k=301))[150] for g in generators for _ in range(1000)]
    stderr = estimate("m", AGGREGATIONS.get("median"), values, 2500).stderr
    assert stderr == pytest.approx(statistics.stdev(medians), rel=1e-12)


@pytest.mark.parametrize(("values", "resamples"), [([1.0], 1000), ([1.0, 0.0], 0)])
def test_there_is_no_error_for_one_document_or_no_draws(values, resamples):
    assert estimate("acc", AGGREGATIONS.get("mean"), values, resamples).stderr is None


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("median", [1, 2, 3, 4], 3),
        ("nanmean", [1, math.nan, 2], 1.5),
        ("f1", [(1, 1), (1, 0), (0, 1), (0, 0), (1, 1)], 2 / 3),
        ("f1", [(0, 0)], 0),
        ("matthews_corrcoef", [(1, 1), (1, 0), (1, 1), (0, 1)], -1 / 3),
        ("matthews_corrcoef", [(0, 0), (1, 1), (2, 2)], 1),
        ("weighted_perplexity", [(-2.0, 1), (-4.0, 2)], math.exp(2)),
        ("bits_per_byte", [(-2.0, 1), (-4.0, 2)], 2 / math.log(2)),
        ("brier_score", [(0, [0.75, 0.25])], 0.125),
    ],
)
def test_aggregations(name, values, expected):
    assert AGGREGATIONS.get(name)(values) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["bleu", "chrf", "ter"])
def test_corpus_scores_are_sacrebleus(name):
    golds = ["the cat sat on the mat today", "it rains a lot in autumn here"]
    replies = ["the cat sat on the rug today", "it rains a lot here"]
    score = estimate(name, AGGREGATIONS.get(name), list(zip(golds, replies, strict=True)), 100_000)
    assert score.value == pytest.approx(
        getattr(sacrebleu, f"corpus_{name}")(replies, [golds]).score
    )
    assert score.stderr > 0


def test_errors_are_pooled_over_tasks():
    parts = [Estimate(0.5, 0.1, 10), Estimate(0.7, 0.05, 30)]
    assert combine(parts, by_size=True).stderr == pytest.approx(0.044978, abs=1e-6)
    assert combine(parts, by_size=False).stderr == pytest.approx(0.055902, abs=1e-6)
    assert combine([*parts, Estimate(1, None, 1)], by_size=True).stderr is None


@pytest.mark.parametrize(("name", "best"), [("bleu", 100), ("chrf", 100), ("ter", 0)])
def test_every_reference_counts_though_another_document_has_fewer(name, best):
    one, other = "the cat sat on the mat today", "it rains a lot in autumn here"
    assert AGGREGATIONS.get(name)([([one], one), (["no", other], other)]) == pytest.approx(best)


def test_a_packed_column_gives_the_estimate_of_a_list():
    values = [i * i % 7 / 7 for i in range(1000)]
    mean = sum(values) / 1000
    stderr = math.sqrt(sum((value - mean) ** 2 for value in values) / 999) / math.sqrt(1000)
    found = estimate("acc", AGGREGATIONS.get("mean"), array("d", values), 1)
    assert found == Estimate(mean, pytest.approx(stderr, rel=1e-14), 1000)
