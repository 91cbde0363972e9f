import pytest

from tests.analysis.saved import pattern, right


@pytest.fixture
def gate(save, compare):
    def check(new, old, *tolerances, flags=(), groups=None, **options):
        runs = save("new", new, groups=groups, **options), save("old", old, groups=groups)
        given = (f"--tolerance={tolerance}" for tolerance in tolerances)
        return compare(runs[0], "--baseline", runs[1], *given, *flags)

    return check


@pytest.mark.parametrize(
    ("counts", "tolerance", "status"),
    [
        ((150, 3, 3, 144), "0.05", 0),
        ((150, 60, 0, 90), "0", 0),
        ((90, 0, 60, 150), "0.05", 4),
        ((90, 0, 60, 150), "0.3", 0),
        ((90, 0, 60, 150), "20%", 4),
        ((90, 0, 60, 150), "60%", 0),
        ((90, 0, 60, 150), "0.2", 5),
        ((3, 0, 1, 2), "0.05", 5),
        ((3, 0, 0, 2), "0.05", 5),
    ],
)
def test_the_whole_interval_decides(gate, counts, tolerance, status):
    new, old = pattern(*counts)
    assert gate({"t": new}, {"t": old}, tolerance).status == status


@pytest.mark.parametrize(("errors", "status"), [(10, 0), (70, 4)])
def test_a_rise_fails_where_lower_is_better(gate, errors, status):
    new, old = ({"t": {"error_rate": right(n)}} for n in (errors, 40))
    assert gate(new, old, "0.05").status == status


def test_a_metric_with_no_direction_cannot_pass(gate):
    assert gate(*[{"t": {"length": right(50)}}] * 2, "0.5").status == 5


def test_the_most_specific_tolerance_applies(gate):
    new, old = ({"x": right(50), "y": {"acc": right(50), "f1": right(n)}} for n in (10, 50))
    assert gate(new, old, "0.05").status == 4
    assert gate(new, old, "y=0.6", "0.05").status == 0
    assert gate(new, old, "y:f1=0.6", "y=0.05", "x*=0.05").status == 0
    assert gate(new, old, "y:f1=0.05", "0.6").status == 4
    assert gate(new, old, "0.05", flags=["--metric", "acc"]).status == 0


@pytest.mark.parametrize(
    ("tolerances", "message"),
    [
        (["x=0.1"], "No --tolerance covers y (acc)"),
        (["0.1", "z=0.1"], "the baseline has no 'z'"),
        (["-1"], "expected a number from 0 up"),
        (["nan"], "expected a number from 0 up"),
        (["0,05"], "expected a number from 0 up"),
    ],
)
def test_a_mistaken_tolerance_is_refused(gate, tolerances, message):
    outcome = gate(*[{"x": right(50), "y": right(50)}] * 2, *tolerances)
    assert outcome.status == 2
    assert message in outcome.err


@pytest.mark.parametrize("values", [right(9, 10), [0.9, 0.8] * 5])
def test_a_tolerance_in_points_never_passes(gate, values):
    outcome = gate({"t": right(0, 10)}, {"t": values}, "2")
    assert outcome.status == 5
    assert "one percentage point is 0.01" in outcome.said


def test_a_score_of_another_scale_is_told_how_to_get_its_own_tolerance(gate):
    new, old = ({"t": {"loss": [5 + rise + i / 100 for i in range(20)]}} for rise in (0.05, 0))
    new["t"]["loss"][0] += 0.001
    assert "t:loss=2%" in gate(new, old, "0.01").out
    assert gate(new, old, "0.01", "*:loss=2%").status == 0


def test_one_small_move_among_few_documents_is_too_little_to_pass(gate):
    old = [0.2, 0.3] * 5
    outcome = gate({"t": [0.21, *old[1:]]}, {"t": old}, "0.02")
    assert outcome.status == 5
    # Ten documents can miss what 31% of all would do.
    assert outcome.found["comparisons"][0]["low"] == pytest.approx(0.001 - 1.001 * 0.3085, abs=1e-4)


def test_more_documents_than_a_task_has_are_not_asked_for_blindly(gate):
    extra = {"n-samples": {"t": {"original": 30}}}
    outcome = gate(*[{"t": right(9, 20)}] * 2, "0.01", extra=extra)
    assert "documents are needed to tell, and only 30 exist" in outcome.said


@pytest.mark.parametrize("flags", [("--tasks", "x,y"), ("--metric", "acc", "--metric", "f1")])
def test_what_is_asked_for_must_be_in_the_baseline(gate, flags):
    new = {"x": {"acc": right(9, 20), "f1": right(9, 20)}, "y": right(9, 20)}
    outcome = gate(new, {"x": right(9, 20)}, "0.5", flags=flags)
    assert outcome.status == 2
    assert "lacks something that the gate must check" in outcome.err


def test_a_shorter_run_without_samples_never_passes(gate):
    outcome = gate({"t": right(19, 20)}, {"t": right(20, 40)}, "0.1", samples=False)
    assert outcome.status == 5
    assert "lacks 20 of the baseline's 40 documents" in outcome.said


def test_a_scenario_that_cannot_be_compared_never_passes(save, compare):
    tasks = {name: right(9, 20) for name in ("x", "y", "other")}
    extra = {"suites": {"s": {"columns": {"g": "acc,none"}}}}

    def suite(name, *members):
        groups = {"g": (members, True), "s": (["other"], True)}
        return save(name, tasks, groups=groups, extra=extra)

    outcome = compare(suite("new", "x", "y"), "--baseline", suite("old", "x"), "--tolerance=0.5")
    assert outcome.status == 5
    assert outcome.found["gate"]["checks"][0]["task"] == "g"


def judged(judge="j", rubric="r"):
    return {"judges": [{"name": judge}], "judging": {"t": {"extra": {"rubric": {"name": rubric}}}}}


def holistic(kind, *perturbed, scorer=None):
    kinds, asking = {kind: {"metrics": ["extra,none"]}}, {"perturbed": perturbed}
    return {"holistic": {"t": {"kinds": kinds, "asking": asking, "toxicity": {"scorer": scorer}}}}


@pytest.mark.parametrize(
    ("new", "old", "unlike"),
    [
        (judged(), judged(), None),
        (judged(judge="kind"), judged(), "judges or rubrics"),
        (judged(rubric="lax"), judged(), "judges or rubrics"),
        (holistic("robustness", "case", "gender"), holistic("robustness", "case"), None),
        (holistic("robustness", "case"), holistic("robustness", "typos"), "perturbations"),
        (holistic("toxicity", scorer="a"), holistic("toxicity", scorer="b"), "toxicity scorers"),
    ],
)
def test_a_score_that_was_measured_in_another_way_never_passes(save, compare, new, old, unlike):
    tasks = {"t": {"acc": right(9, 20), "extra": right(9, 20)}}
    runs = save("new", tasks, extra=new), "--baseline", save("old", tasks, extra=old)
    outcome = compare(*runs, "--tolerance=0.5")
    verdicts = {check["metric"]: check["verdict"] for check in outcome.found["gate"]["checks"]}
    assert verdicts == {"acc": "passed", "extra": "inconclusive" if unlike else "passed"}
    assert (f"had different {unlike} on t" in outcome.err) == bool(unlike)


def test_efficiency_is_checked_only_if_it_is_named(save, compare):
    def run(name, n):
        metrics = {"acc": right(9, 20), "extra": right(n, 20), "length": right(n, 20)}
        return save(name, {"t": metrics}, extra=holistic("efficiency"))

    command = run("new", 0), "--baseline", run("old", 20), "--tolerance=0.3"
    outcome = compare(*command)
    assert outcome.status == 0
    assert "Not checked: extra, length." in outcome.out
    assert compare(*command, "--tolerance=*:extra=0.3").status == 4
    assert compare(*command, "--metric=extra").status == 4
    assert compare(*command, "--metric=acc", "--metric=length").status == 5


@pytest.mark.parametrize(
    ("new", "status", "reason"),
    [
        ({"x": right(90)}, 4, "the run lacks this task"),
        ({"z": right(90)}, 4, "the run lacks this task"),
        ({"x": right(90), "y": {"f1": right(90)}}, 4, "the run lacks this metric"),
        ({"x": right(90), "y": [*right(90, 99), None]}, 5, "new left 1 document unscored"),
        ({"x": right(90), "y": [None] * 100}, 5, "new left 100 documents unscored"),
        ({"x": right(0), "y": [None] * 100}, 4, "is worse than"),
    ],
)
def test_what_is_missing_never_passes(gate, new, status, reason):
    outcome = gate(new, {"x": right(50), "y": right(50)}, "0.1")
    assert outcome.status == status
    assert reason in outcome.found["gate"]["checks"][0]["reason"]


def test_other_documents_never_pass(gate):
    assert gate({"t": right(90)}, {"t": right(50)}, "0.1", ids=range(100, 200)).status == 5


def test_a_run_that_skipped_some_of_the_baselines_documents_never_passes(gate):
    outcome = gate({"t": right(50, 60)}, {"t": right(50)}, "0.2")
    assert outcome.status == 5
    assert "lacks 40 of the baseline's 100 documents" in outcome.said
    assert gate({"t": right(50)}, {"t": right(50, 60)}, "0.2").status == 0


def test_a_group_passes_as_a_whole_but_a_clear_fall_in_one_task_fails(gate):
    old = {"small": right(20, 20), "large": right(200, 400)}
    groups = {"g": (list(old), True)}
    assert gate(old, old, "0.05", groups=groups).status == 0
    assert gate(old, old, "*:acc=0.05", groups=groups).status == 0
    assert gate(old, old, "0.05", "s*:acc=0.05", groups=groups).status == 5
    outcome = gate({"small": right(0, 20), "large": right(260, 400)}, old, "0.05", groups=groups)
    assert outcome.status == 4
    assert [c["task"] for c in outcome.found["gate"]["checks"]] == ["small", "g"]


@pytest.mark.parametrize("counts", [(10, 0, 0, 10), (20, 5, 5, 20)])
def test_the_documents_that_it_asks_for_would_tell(gate, counts):
    def check(times):
        new, old = pattern(*(n * times for n in counts))
        return gate({"t": new}, {"t": old}, "0.05")

    asked = int(check(1).said.split("; about ")[1].split()[0].replace(",", ""))
    assert check(asked // sum(counts)).status == 0
    assert check(max(1, asked // sum(counts) // 4)).status == 5


def test_a_gate_with_no_new_run_is_refused(save, compare):
    old = save("old", {"t": right(50)})
    outcome = compare(old.parent, "--baseline", old, "--tolerance", "0.1")
    assert outcome.status == 2
    assert "The baseline is the only run" in outcome.err


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize(("empty", "status"), [(100, 5), (50, 5), (10, 0)])
def test_a_run_of_mostly_empty_replies_is_no_standard(save, compare, side, empty, status):
    old, new = (
        save(name, {"t": right(n)}, empty=range(empty * (name == side)))
        for name, n in (("old", 40), ("new", 90))
    )
    outcome = compare(new, "--baseline", old, "--tolerance", "0.02")
    assert outcome.status == status
    reasons = [check["reason"] for check in outcome.found["gate"]["checks"]]
    assert (f"{side} gave empty replies to {empty} of the 100 documents" in reasons) == bool(status)


def test_empty_replies_are_known_without_samples(save, compare):
    counts = {"diagnostics": {"t": {"empty_replies": 90}}, "n-samples": {"t": {"effective": 100}}}
    old = save("old", {"t": right(5)}, samples=False, extra=counts)
    new = save("new", {"t": right(90)})
    assert compare(new, "--baseline", old, "--tolerance", "0.02").status == 5


@pytest.mark.parametrize("old", [right(0), [None] * 100])
def test_nothing_passes_against_a_baseline_that_got_nothing_right(gate, old):
    assert gate({"t": right(50)}, {"t": old}, "0.02").status == 5
