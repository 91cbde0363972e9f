import math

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
