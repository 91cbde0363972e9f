import pytest
from pytest import approx
from scipy import stats

from tests.analysis.saved import pattern, right

STARS = {"t": {"stars": {"rubric": {"scale": "1-5"}}}}


def by_task(outcome):
    return {c["task"]: c for c in outcome.found["comparisons"]}


def test_a_right_or_wrong_metric(save, compare):
    a, b = pattern(50, 20, 5, 25)
    outcome = compare(save("a", {"t": a}), save("b", {"t": b}), "--details")
    [found] = outcome.found["comparisons"]
    assert outcome.status == 0
    assert {key: found[key] for key in ("task", "metric", "a", "b", "method", "better")} == {
        "task": "t",
        "metric": "acc",
        "a": "a",
        "b": "b",
        "method": "McNemar",
        "better": "a",
    }
    assert found["difference"] == approx(0.15)
    assert found["p_value"] == approx(stats.binomtest(5, 25).pvalue)
    assert (found["flipped"], found["recovered"]) == approx((0.25, 0.55 / 0.7))
    assert "On t (acc), a (0.7000) is better than b (0.5500), by 0.05" in outcome.out


def test_documents_pair_by_their_rows_and_not_their_places(save, compare):
    values = right(30)
    backwards = save("b", {"t": values[::-1]}, ids=range(99, -1, -1))
    found = by_task(compare(save("a", {"t": values}), backwards))["t"]
    assert (found["documents"], found["flipped"]) == (100, 0)


def test_a_new_column_in_the_data_does_not_part_documents(save, compare):
    wider = save("b", {"t": right(30)}, columns={"added": str})
    assert by_task(compare(save("a", {"t": right(30)}), wider))["t"]["documents"] == 100


def test_repeated_rows_each_count(save, compare):
    runs = [save(name, {"t": [1, 0, 1, 1]}, ids=[0, 0, 0, 1]) for name in "ab"]
    assert by_task(compare(*runs))["t"]["documents"] == 4


def test_runs_with_different_documents_are_compared_on_the_shared_ones(save, compare):
    outcome = compare(save("a", {"t": right(50)}), save("b", {"t": right(10, 20)}))
    found = by_task(outcome)["t"]
    assert (found["score_a"], found["score_b"], found["documents"]) == (1, 0.5, 20)
    assert "only the shared ones count: 20 of 100 in t" in outcome.err


@pytest.mark.parametrize("total", [{}, {"acc,none": 0.123, "acc_stderr,none": 0.01}])
def test_runs_with_no_document_in_common_are_refused(save, compare, total):
    def run(name, **options):
        results = {"t": {"acc,none": 0.5}, "g": total}
        extra = {"results": results, "group_subtasks": {"g": ["t"]}}
        return save(name, {"t": right(50)}, extra=extra, **options)

    outcome = compare(run("a"), run("b", ids=range(100, 200)))
    assert outcome.status == 2
    assert "share no documents of t" in outcome.err


def test_an_unscored_document_counts_for_neither_run(save, compare):
    outcome = compare(save("a", {"t": [1, 1, 0, None]}), save("b", {"t": [1, 0, 0, 1]}))
    found = by_task(outcome)["t"]
    assert (found["score_a"], found["score_b"], found["documents"]) == approx((2 / 3, 1 / 3, 3))
    assert "a left 1 document of t unscored" in outcome.err


def test_lower_may_be_better_and_a_metric_may_have_no_direction(save, compare):
    high, low = ([base + i % 7 / 10 for i in range(40)] for base in (2, 1))
    runs = [save(n, {"t": {"loss": v, "length": v}}) for n, v in (("a", high), ("b", low))]
    loss, length = compare(*runs).found["comparisons"]
    assert (loss["better"], length["better"]) == ("b", None)
    assert loss["recovered"] > 1
    assert "scores higher" in length["sentence"]


@pytest.mark.parametrize(("by_size", "gap"), [(True, 20 / 120), (False, 0.5)])
def test_a_group_is_weighted_as_it_was_reported(save, compare, by_size, gap):
    groups = {"g": (["small", "large"], by_size)}
    a = save("a", {"small": right(20, 20), "large": right(50)}, groups=groups)
    b = save("b", {"small": right(0, 20), "large": right(50)}, groups=groups)
    found = by_task(compare(a, b))
    assert (found["g"]["difference"], found["g"]["documents"]) == approx((gap, 120))
    assert [c["family"] for c in found.values()] == ["main", "detail", "detail"]


@pytest.mark.parametrize("config", [{"question_pool": "mine"}, {"dataset_path": "Idavidrein/gpqa"}])
def test_a_question_that_two_tasks_ask_is_no_new_evidence(save, compare, config):
    def mean_score(tasks):
        gpqa = {"configs": dict.fromkeys(tasks, config)}
        runs = (
            save(f"{name}{len(tasks)}", dict.fromkeys(tasks, values), extra=gpqa)
            for name, values in zip("ab", pattern(400, 58, 42, 500), strict=True)
        )
        first, _ = compare(*runs).found["ranking"]["standings"]
        return first["mean_score"]["high"] - first["mean_score"]["low"], first["clearly_ahead_of"]

    for tasks in ("x", "xyz"):
        assert mean_score(tasks) == (pytest.approx(0.0618, abs=2e-4), [])


def test_tasks_that_share_questions_are_pointed_out(save, compare):
    tasks = {"x": right(20), "y": right(30), "z": right(40)}
    gpqa = {"configs": {task: {"dataset_path": "Idavidrein/gpqa"} for task in "xy"}}
    assert "share questions" not in compare(save("a", tasks), save("b", tasks)).err
    assert "x, y share questions" in compare(save("c", tasks, extra=gpqa), save("d", tasks)).err
    same = save("e", tasks)
    [y], [z] = same.glob("samples_y_*"), same.glob("samples_z_*")
    z.write_bytes(y.read_bytes())
    assert "y, z share questions" in compare(same, save("f", tasks)).err


def test_a_small_task_with_nothing_right_still_widens_the_mean(save, compare):
    tasks = {"small": right(0, 7), "large": right(500, 1000)}
    [first, _] = compare(save("a", tasks), save("b", tasks)).found["ranking"]["standings"]
    assert first["mean_score"]["high"] > 0.25 + 1.96 / 8 / 2


def test_groups_of_different_tasks_are_not_compared(save, compare):
    tasks = {"x": right(20), "y": right(90)}
    a = save("a", tasks, groups={"g": (["x", "y"], True)})
    outcome = compare(a, save("b", tasks, groups={"g": (["x"], True)}))
    assert "g" not in by_task(outcome)
    assert "different tasks in g" in outcome.err


def test_many_comparisons_are_corrected_together(save, compare):
    a, b = pattern(40, 6, 0, 54)
    outcome = compare(save("a", {"x": a, "y": b}), save("b", {"x": b, "y": b}))
    found = by_task(outcome)["x"]
    assert (found["p_value"], found["p_adjusted"]) == approx((1 / 32, 1 / 16))
    assert found["better"] is None
    assert "can't be told apart once the test allows for the number" in found["sentence"]


def test_slices(save, compare):
    columns = {"level": lambda i: 10 if i < 20 else 2}
    runs = [save(n, {"t": right(k)}, columns=columns) for n, k in (("a", 20), ("b", 0))]
    found = compare(*runs, "--by", "level").found["comparisons"]
    slices = [(c["slice"], c["difference"], c["documents"]) for c in found]
    assert slices == [(None, 0.2, 100), ("2", 0, 80), ("10", 1, 20)]


def test_clusters_widen_the_interval(save, compare):
    columns = {"passage": lambda i: i // 10}
    runs = [save(n, {"t": right(k)}, columns=columns) for n, k in (("a", 20), ("b", 0))]
    assert by_task(compare(*runs))["t"]["better"] == "a"
    found = by_task(compare(*runs, "--cluster", "passage"))["t"]
    assert found["method"] == "clustered t"
    assert found["stderr"] == approx(stats.sem(right(2, 10)))
    assert found["p_value"] == 0.5  # only two passages differ


def test_runs_without_samples_get_an_unpaired_test(save, compare):
    outcome = compare(save("a", {"t": right(60)}, samples=False), save("b", {"t": right(50)}))
    found = by_task(outcome)["t"]
    assert found["method"] == "unpaired"
    assert found["stderr"] == approx((0.24 / 99 + 0.25 / 99) ** 0.5)
    assert "--log_samples" in outcome.err


def test_a_score_that_is_not_its_documents_mean_is_never_replaced_by_it(save, compare):
    def run(name, score):
        row = {"acc,none": score, "acc_stderr,none": "N/A"}
        return save(name, {"t": right(50)}, extra={"results": {"t": row}})

    outcome = compare(run("a", 0.9), run("b", 0.7))
    found = by_task(outcome)["t"]
    assert (found["difference"], found["p_value"]) == (approx(0.2), None)
    assert "scores_unpaired" in outcome.notices
    assert outcome.found["selection"]["tied"] == ["b"]
    assert "statistically tied" not in outcome.out


def test_the_settings_and_the_first_prompt_that_differ(save, compare):
    def run(name, dtype, shots, key, prompt):
        config = {"model_dtype": dtype, "model_args": {"api_key": key}}
        extra = {"config": config, "n-shot": {"t": shots}, "versions": {"t": shots + 1}}
        return save(name, {"t": right(50)}, extra=extra, prompt=prompt)

    outcome = compare(
        run("a", "torch.float32", 0, "sk-first-secret", "Q: {}"),
        run("b", "bfloat16", 5, "sk-second-secret", "Q:\n{}"),
        "--details",
    )
    assert {s["name"]: list(s["values"].values()) for s in outcome.found["settings"]} == {
        "precision": ["float32", "bfloat16"],
        "shots": ["0", "5"],
        "task version": ["1", "6"],
    }
    assert "first in document 0 of t, at character 3" in outcome.out
    assert 'b: "Q:\\nt 0' in outcome.out


def test_withheld_text_is_not_shown(save, compare):
    extra = {"configs": {"t": {"withhold_text": True}}}
    runs = [save(n, {"t": right(50)}, extra=extra, prompt=f"hidden {n} {{}}") for n in "ab"]
    outcome = compare(*runs, "--details")
    assert "withholds its text" in outcome.out
    assert "hidden" not in outcome.out + str(outcome.found) + compare(*runs).out


def test_several_verdicts_a_document_are_pooled_as_they_were_reported(save, compare):
    def run(name, verdicts, score):
        folder = save(name, {"t": [1, 1]}, extra={"results": {"t": {"acc,none": score}}})
        [path] = folder.glob("samples_*")
        data = path.read_bytes()
        for each in verdicts:
            data = data.replace(b'"acc": 1', b'"acc": ' + each, 1)
        path.write_bytes(data)
        return folder

    a = run("a", [b"[true, true, true]", b"[false]"], 0.75)
    found = by_task(compare(a, run("b", [b"[false, false, false]", b"[true]"], 0.25)))["t"]
    assert (found["difference"], found["method"]) == (0.5, "bootstrap")


def test_a_score_that_is_not_finite_is_left_out_with_a_warning(save, compare):
    tasks = {"t": {"loss": right(50), "acc": right(50)}}
    diverged = {"results": {"t": {"loss,none": float("inf"), "acc,none": 0.5}}}
    a, b = save("a", tasks), save("b", tasks, extra=diverged)
    assert "b has no finite score for loss on t" in compare(a, b).err
    assert compare(b, "--baseline", a, "--tolerance", "0.1").status == 4


def test_truncated_prompts_are_summed_over_the_tasks_where_they_differ(save, compare):
    def run(name, *counts):
        found = {task: {"truncated_prompts": n} for task, n in zip("xyz", counts, strict=True)}
        return save(name, {task: [1, 0] for task in "xyz"}, extra={"diagnostics": found})

    assert compare(run("a", 1, 2, 1), run("b", 0, 1, 1)).found["settings"] == [
        {"name": "truncated prompts", "tasks": ["x", "y"], "values": {"a": "3", "b": "1"}}
    ]


@pytest.mark.parametrize(
    ("metric", "values", "options", "bounds"),
    [
        ("stars", [5, 5, 2], {"extra": {"judging": STARS}}, (1, 5)),
        ("acc", [1, 1, 0], {"samples": False}, (0, 1)),
        ("bleu", [0.9, 0.8, 0.1], {}, (0, 1)),
        ("loss", [0.1, 0.2, 9], {}, (0, float("inf"))),
    ],
)
def test_intervals_stay_in_the_metrics_range(save, compare, metric, values, options, bounds):
    other = [values[2], values[2], values[0]]
    runs = (save(n, {"t": {metric: v}}, **options) for n, v in (("a", values), ("b", other)))
    found, (lowest, highest) = compare(*runs).found, bounds
    [gap], cells = found["comparisons"], [s["mean_score"] for s in found["ranking"]["standings"]]
    assert lowest - highest <= gap["low"] < 0 < gap["high"] <= highest - lowest
    assert all(lowest == cell["low"] and cell["high"] <= highest for cell in cells)
