"""The rule itself, simulated on arrays. `test_runs.py` shows that a run follows it."""

import numpy as np
import pytest

from lm_eval.stopping.baseline import Check
from lm_eval.stopping.sequence import ConfidenceSequence, Population


def easy_first(size, accuracy):
    return (np.arange(size) < size * accuracy).astype(float)


def looks(seed, tasks, weights=None, baselines=None, **rule):
    """The interval and the number of documents at each look of one study."""
    generator, total = np.random.default_rng(seed), sum(map(len, tasks))
    orders = [generator.permutation(len(task)) for task in tasks]
    strata = [
        Population(
            len(task),
            weights[i] if weights else len(task) / total,
            baseline=baselines[i][orders[i]] if baselines else None,
        )
        for i, task in enumerate(tasks)
    ]
    sequence = ConfidenceSequence(strata, **rule)
    while sequence.drawn.sum() < total:
        steps = zip(tasks, orders, sequence.drawn, sequence.next_batch(), strict=True)
        sequence.add([task[order[done : done + n]] for task, order, done, n in steps])
        yield sequence.interval(), sequence.drawn.sum()


def until_margin(seed, tasks, margin, **given):
    found = looks(seed, tasks, margin=margin, **given)
    return next(look for look in found if look[0].margin <= margin)


def gate(seed, run, baseline, tolerance):
    check = Check("", None, baseline.mean(), tolerance, higher_is_better=True)
    found = ((check.outcome(i)[0], n) for i, n in looks(seed, [run], baselines=[baseline]))
    return next(look for look in found if look[0] != "inconclusive")


def changed(baseline, lost, gained):
    run = baseline.copy()
    run[:lost], run[len(run) - gained :] = 0, 1
    return run


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, [1 / 3] * 3], ids=["by size", "unweighted"])
def test_intervals_cover_a_groups_full_score(weights):
    tasks = [easy_first(1500, 0.9), easy_first(400, 0.5), easy_first(60, 0.1)]
    truth = np.average([t.mean() for t in tasks], weights=weights or list(map(len, tasks)))
    found = [until_margin(seed, tasks, 0.06, weights=weights)[0] for seed in range(1000)]
    assert np.mean([i.low <= truth <= i.high for i in found]) >= 0.94
    assert np.mean([i.value for i in found]) == pytest.approx(truth, abs=0.003)


@pytest.mark.slow
@pytest.mark.parametrize(("lost", "right"), [(70, "passed"), (71, "failed")])
def test_the_gate_seldom_errs_at_the_edge_of_its_tolerance(lost, right):
    baseline = easy_first(1000, 0.6)
    verdicts = [gate(seed, changed(baseline, lost, 50), baseline, 0.02)[0] for seed in range(1000)]
    assert np.mean([verdict != right for verdict in verdicts]) <= 0.05


@pytest.mark.parametrize("accuracy", [0.5, 0.99])
def test_intervals_hold_at_every_look_at_once(accuracy):
    task = easy_first(1000, accuracy)
    covered = [
        all(i.low - 1e-9 <= accuracy <= i.high + 1e-9 for i, _ in looks(seed, [task]))
        for seed in range(150)
    ]
    assert np.mean(covered) >= 0.94


def test_a_fall_of_15_points_is_found_within_330_of_10000_documents():
    baseline = easy_first(10_000, 0.65)
    found = [gate(seed, changed(baseline, 2000, 500), baseline, 0.02) for seed in range(200)]
    assert np.mean([verdict == "failed" and n <= 330 for verdict, n in found]) >= 0.95


@pytest.mark.parametrize("accuracy", [0.5, 0.8])
def test_a_margin_of_3_points_is_reached_within_2000_of_10000_documents(accuracy):
    task = easy_first(10_000, accuracy)
    assert max(until_margin(seed, [task], 0.03)[1] for seed in range(60)) <= 2000


def test_a_similar_baseline_halves_the_documents_and_a_useless_one_costs_little():
    run = easy_first(10_000, 0.6)
    similar, useless = changed(run, 250, 250), np.random.default_rng(99).permutation(run)
    alone, narrowed, unhelped = (
        np.mean([until_margin(seed, [run], 0.03, baselines=given)[1] for seed in range(20)])
        for given in (None, [similar], [useless])
    )
    assert narrowed < alone / 2
    assert unhelped < alone * 1.05


def test_unscored_documents_count_against_both_ends():
    # Only wrong answers fail, so those that are scored are far too good.
    task = easy_first(5000, 0.5)
    task[-1000:] = np.nan
    for seed in range(10):
        assert all(i.low <= 0.5 and i.high >= 0.7 - 1e-9 for i, _ in looks(seed, [task]))


def test_the_last_look_is_exact_on_any_scale():
    sequence = ConfidenceSequence([Population(3, 0.5, (1, 5)), Population(2, 0.5, (0, 10))])
    sequence.add([np.array([1, 2, 3]), np.array([10, 6])])
    assert sequence.interval() == pytest.approx((5, 5, 5))


def test_a_batch_that_skips_an_unfinished_task_proves_nothing_about_it():
    sequence = ConfidenceSequence([Population(1000, 0.5), Population(1000, 0.5)])
    sequence.add([np.ones(900), np.array([])])
    assert sequence.interval()[1:] == pytest.approx((0.45, 1))
