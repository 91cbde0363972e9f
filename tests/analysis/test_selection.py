import pytest
from pytest import approx

from lm_eval.core.format import dollars
from tests.analysis.saved import right


def candidates(outcome):
    return {c["label"]: c for c in outcome.found["selection"]["candidates"]}


@pytest.fixture
def three(save):
    return [
        save("large", {"t": right(90)}, seconds=[2.0] * 100, cost=0.01),
        save("small", {"t": right(50)}, seconds=[0.2] * 100, cost=0.001),
        save("poor", {"t": right(20)}, seconds=[0.5] * 100, cost=0.002),
    ]


def test_costs_latency_and_the_pareto_front(three, compare):
    found = candidates(compare(*three))
    assert [label for label, c in found.items() if c["on_pareto_front"]] == ["large", "small"]
    small = found["small"]
    assert (small["cost_per_request"], small["cost_per_correct"]) == approx((0.001, 0.002))
    assert small["latency"]["p95_ms"] == approx(200)


@pytest.mark.parametrize(
    ("flags", "choice"),
    [
        ([], "large"),
        (["--max_p95_ms", 1000], "small"),
        (["--max_cost", 0.005], "small"),
        (["--max_cost", 0.01, "--max_p95_ms", 2000], "large"),
        (["--max_p95_ms", 100], None),
        (["--max_p99_ms", 5000], None),  # 100 requests can't show a P99
    ],
)
def test_the_best_model_within_the_limits(three, compare, flags, choice):
    assert compare(*three, *flags).found["selection"]["choice"] == choice


@pytest.mark.parametrize(
    ("fast", "slow", "failed", "state"),
    [
        (59, 0, 0, "met"),
        (58, 0, 0, "unclear"),
        (196, 4, 0, "met"),
        (190, 10, 0, "unclear"),
        (180, 20, 0, "missed"),
        (180, 0, 20, "missed"),
    ],
)
def test_a_latency_limit_counts_retries_and_failures(save, compare, fast, slow, failed, state):
    values = [1] * (fast + slow) + [None] * failed
    run = save("a", {"t": values}, seconds=[0.1] * fast + [3.0] * slow)
    found = candidates(compare(run, "--max_p95_ms", 1000))["a"]
    assert found["checks"][0]["state"] == state
    assert (found["latency"]["p95_ms"] is None) == bool(failed)


@pytest.mark.parametrize("flag", ["--max_p95_ms", "--max_cost"])
def test_a_model_without_the_figure_never_passes(three, save, compare, flag):
    outcome = compare(save("local", {"t": right(100)}), *three, flag, 5000)
    assert candidates(outcome)["local"]["checks"][0]["state"] == "unknown"
    assert outcome.found["selection"]["choice"] == "large"


def test_a_cost_near_its_limit_cannot_be_told(save, compare):
    run = save("a", {"t": right(5, 10)}, cost=0.01, tokens=[10, 1000] * 5)
    states = [candidates(compare(run, "--max_cost", x))["a"]["checks"] for x in (0.001, 0.011, 0.1)]
    assert [checks[0]["state"] for checks in states] == ["missed", "unclear", "met"]


def test_a_tied_runner_up_is_named_with_its_advantage(save, compare):
    outcome = compare(
        save("a", {"t": right(52)}, cost=0.01), save("b", {"t": right(50)}, cost=0.002)
    )
    assert outcome.found["selection"]["tied"] == ["b"]
    assert "b (0.5000) is statistically tied with a, and it costs less" in outcome.out


def test_of_equal_scores_the_cheaper_is_chosen(save, compare):
    runs = [save(name, {"t": right(50)}, cost=cost) for name, cost in (("a", 0.01), ("b", 0.002))]
    assert "Choose b: it shares the best acc on t" in compare(*runs).out


def test_small_prices_keep_three_digits():
    assert list(map(dollars, (6e-6, 1.4321e-5, 0.0025, 3))) == [
        "$0.000006",
        "$0.0000143",
        "$0.0025",
        "$3.00",
    ]
