import math
from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from lm_eval import stats as statistics
from lm_eval.analysis.measure import Measure, Stratum

A = np.array([1, 1, 1, 0, 0, 1, 1, 1, 0, 0, 0, 1], dtype=float)
B = np.array([1, 0, 1, 0, 0, 0, 1, 1, 0, 0, 1, 0], dtype=float)


def measure(*runs, clusters=None):
    return Measure([Stratum.of_means("task", np.array(runs, dtype=float), clusters)])


def test_the_error_of_a_mean_with_and_without_clusters():
    assert math.sqrt(statistics.variance_of_mean(A).value) == approx(0.148647, abs=1e-6)
    clustered = statistics.variance_of_mean(A, np.arange(12) // 3)
    assert math.sqrt(clustered.value) == approx(0.159571, abs=1e-6)
    assert clustered.freedom == 3


def test_the_paired_and_the_unpaired_error():
    paired = measure(A, B).gap(0, 1)
    assert (paired.difference, paired.stderr) == approx((0.166667, 0.166667), abs=1e-6)
    reported = Stratum("task", np.array([A.mean(), B.mean()]), 12, stderrs=stats.sem([A, B], 1))
    assert Measure([reported]).gap(0, 1).stderr == approx(0.210219, abs=1e-6)


def test_power():
    detectable = statistics.detectable_gap(math.sqrt(1 / 9 / 200))
    assert detectable == approx(0.0660, abs=5e-5)
    assert statistics.documents_needed(0.03, detectable, 200) == 969


@pytest.mark.parametrize(("only_a", "only_b"), [(3, 1), (0, 6), (40, 22), (7, 7)])
def test_mcnemar_is_the_exact_binomial_test(only_a, only_b):
    expected = stats.binomtest(only_a, only_a + only_b).pvalue
    assert statistics.mcnemar(only_a, only_b, 100).p_value == approx(expected)


def test_graded_scores_get_the_paired_t_test():
    a, b = np.random.default_rng(0).random((2, 30))
    found, expected = measure(a, b), stats.ttest_rel(a, b)
    gap = found.gap(0, 1)
    assert found.method == "paired t"
    assert (gap.p_value, gap.low, gap.high) == approx(
        (expected.pvalue, *expected.confidence_interval())
    )


def test_an_accuracy_gets_wilsons_interval():
    expected = stats.binomtest(7, 12).proportion_ci(method="wilson")
    assert measure(A, B).interval(0) == approx(tuple(expected))


@pytest.mark.parametrize("values", [A, A / 2 + 0.1])
def test_agreement_on_a_few_documents_is_not_certainty(values):
    gap = measure(values, values).gap(0, 1)
    assert (gap.difference, gap.p_value) == (0, 1)
    assert gap.low < -0.1 < 0.1 < gap.high < gap.detectable


def test_a_constant_gap_on_two_documents_is_not_significant():
    assert measure([0.5, 0.7], [0.4, 0.6]).gap(0, 1).p_value == 0.5


def test_one_graded_document_has_no_test():
    assert measure([0.5], [0.2]).gap(0, 1) is None


def test_holm():
    assert statistics.holm([0.04, 0.01, 0.03, 0.6]) == approx([0.09, 0.04, 0.09, 0.6])


def test_a_small_task_that_flips_whole_leaves_its_group_uncertain():
    flipped = Stratum.of_means("small", np.array([[1.0] * 4, [0.0] * 4]))
    steady = Stratum.of_means("large", np.tile(A, (2, 50)))
    gap = Measure([flipped, steady], [0.5, 0.5]).gap(0, 1)
    assert (gap.difference, gap.p_value) == (0.5, 0.125)
    assert gap.low < 0


def assert_agrees(gap, span=1):
    assert (gap.p_value < 0.05) == (gap.low > 0 or gap.high < 0), gap
    assert -span <= gap.low <= gap.difference <= gap.high <= span, gap


@pytest.mark.parametrize("size", [1, 2, 5, 10, 30, 1000])
def test_counts_get_an_interval_that_excludes_zero_exactly_if_p_is_small(size):
    for one, other in product(range(min(size, 30) + 1), repeat=2):
        if one + other <= size:
            assert_agrees(statistics.mcnemar(one, other, size))
        if one <= 8:
            assert_agrees(statistics.two_shares(one, max(one, size % 9), other, size))


@pytest.mark.parametrize("steps", [2, 4, 1000])
def test_so_do_a_few_graded_scores_and_they_stay_in_their_range(steps):
    rng = np.random.default_rng(steps)
    for size in rng.integers(2, 14, 150):
        values = rng.beta([[4], [1]], [[1], [rng.uniform(0.2, 4)]], (2, size))
        a, b = np.round(values * steps) / steps
        clusters = [str(i // 2) for i in range(size)] if size % 3 == 0 else None
        paired = measure(a, b, clusters=clusters)
        samples = [Stratum.of_means("task", row[None]) for row in (a, b)]
        unpaired = Measure([Stratum("task", paired.scores, size, samples=samples, bounds=(0, 1))])
        for found in (paired, unpaired, Measure.mean_of([paired, measure([1, 0.5], [0, 0.5])])):
            assert_agrees(found.gap(0, 1))
            assert 0 <= found.interval(0)[0] <= found.scores[0] <= found.interval(0)[1] <= 1


def test_a_few_differences_must_also_pass_the_exact_test():
    a, b = np.array([0.9, 0.8, 0.9, 0.7, 0.8, 0.4]), np.full(6, 0.5)
    exact = stats.permutation_test([a - b], np.mean, permutation_type="samples").pvalue
    assert stats.ttest_rel(a, b).pvalue < 0.05 < exact == measure(a, b).gap(0, 1).p_value


def test_three_clusters_are_three_pieces_of_evidence():
    a = np.repeat([0.8, 0.81, 0.82], 20)
    gap = measure(a, a / 2, clusters=[str(i // 20) for i in range(60)]).gap(0, 1)
    assert (gap.p_value, gap.low < 0) == (0.25, True)


def test_a_small_gap_on_every_one_of_many_documents_is_significant_by_its_interval_too():
    gap = measure([0.51] * 20, [0.5] * 20).gap(0, 1)
    assert gap.p_value < 0.001 < gap.low


def test_three_close_scores_show_no_more_than_three_equal_ones():
    close, equal = (measure(values).interval(0) for values in ([0.89, 0.9, 0.91], [0.9] * 3))
    assert [*close, *equal] == approx([0.9 - statistics.unseen_share(3), 1] * 2)


@pytest.mark.parametrize(("size", "right"), [(1, 180), (2, 140), (3, 115)])
def test_a_few_wrong_answers_are_no_fall_from_a_large_sample(size, right):
    assert statistics.two_shares(0, size, right, 200).p_value > 0.1
