"""Whole runs that stop early. Every task has its easy documents first."""

import csv
import json
import re

import pytest
import yaml

from lm_eval.core.backend import Backend
from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.core.records import Reply
from lm_eval.evaluator import simple_evaluate
from lm_eval.models import MODELS
from lm_eval.task import sample as sample_store
from lm_eval.uploads.trackers import _cells
from tests.episodes.shop import calls, in_steps, shop_task
from tests.models.remote.server import Say, serve
from tests.support import Scripted, ask, notices, read_results, read_samples, run_cli, write_task

SIZE = 1000
KEY = "exact_match,none"


def rows(size=SIZE):
    return [{"q": f"q{i} of {size}", "a": "yes"} for i in range(size)]


def knows(share):
    def answer(request):
        number, size = map(int, re.findall(r"q(\d+) of (\d+)", str(request.prompt))[-1])
        return "yes" if number < share * size else "no"

    return answer


class Knowing(Backend):
    """Wrong replies come back last. The class keeps what happened to all its instances."""

    events: list = []  # noqa: RUF012
    dies_after = None

    def __init__(self, share, **ignored):
        self.share, self.is_loaded = share, False

    def identity(self):
        return {"share": self.share}

    def stream(self, requests):
        if not self.is_loaded:
            self.is_loaded = True
            self.events.append(("load", self.share))
        for request in sorted(requests, key=knows(self.share), reverse=True):
            if len(asked()) == self.dies_after:
                raise KeyboardInterrupt
            self.events.append(("ask", request.id.doc_id))
            yield request, Reply(knows(self.share)(request))

    def close(self):
        if self.is_loaded:
            self.is_loaded = False
            self.events.append(("free", self.share))


def asked():
    return [doc_id for event, doc_id in Knowing.events if event == "ask"]


@pytest.fixture
def task(tmp_path):
    return write_task(tmp_path, rows())


@pytest.fixture
def run(task, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(MODELS._registered, "knowing", Knowing)
    monkeypatch.setattr(Knowing, "events", [])

    def run(share, *flags, name="new"):
        Knowing.events.clear()
        model = "--model", "knowing", "--model_args", f"share={share}"
        where = "--name", name, "--output_path", tmp_path / name
        return run_cli(capsys, "run", *model, "--tasks", task, *where, *flags)

    return run


def test_a_margin_gives_a_marked_estimate_from_one_load(run, tmp_path):
    outcome = run(0.6, "--margin", 0.08)
    results = read_results(tmp_path / "new")
    row, found = results["results"]["toy"], results["estimates"]["toy"][KEY]
    assert outcome.status == 0
    assert row[KEY] - 0.08 <= found["low"] <= 0.6 <= found["high"] <= row[KEY] + 0.08
    assert (found["documents"], found["of"]) == (len(asked()), SIZE)
    assert len(asked()) < 400
    assert row[KEY] == pytest.approx(sum(i < 600 for i in asked()) / len(asked()))
    assert (row["estimated"], row["exact_match_stderr,none"]) == (True, "N/A")
    assert "toy (estimate)" in outcome.out
    assert f"{found['low']:.4f} to {found['high']:.4f}|{len(asked())} of 1,000" in outcome.out
    assert "stopped_early" in outcome.notices
    assert [event for event, _ in Knowing.events if event != "ask"] == ["load", "free"]


def test_the_order_of_replies_changes_nothing_and_the_seed_does(run, task, tmp_path):
    run(0.6, "--margin", 0.08)
    in_order, reseeded = (ask(task, knows(0.6), margin=0.08, random_seed=s)[0] for s in (0, 1))
    assert read_results(tmp_path / "new")["estimates"] == in_order["estimates"]
    assert reseeded["estimates"] != in_order["estimates"]


def test_an_api_whose_wrong_replies_are_slower_gives_the_same_estimate(task):
    def respond(call):
        is_right = int(re.findall(r"q(\d+) of", str(call.body))[0]) < 600
        return Say("yes") if is_right else Say("no", delay=0.02)

    with serve(respond) as server:
        arguments = {"base_url": server.url, "model": "served-model", "num_concurrent": 32}
        results = simple_evaluate("local-completions", arguments, task, margin=0.12)
    assert results["estimates"] == ask(task, knows(0.6), margin=0.12)[0]["estimates"]
    sent = _cells(results, (int, float))
    assert sent["toy/exact_match_estimate_low"] < 0.6 < sent["toy/exact_match_estimate_high"]


def test_episodes_stop_early_and_pair_with_a_baseline(tmp_path, capsys):
    customers = [{"q": f"Customer {n}", "pears": 3 - n % 2} for n in range(90)]
    listed = [{"metric": "reward", "higher_is_better": True}]
    task = shop_task(tmp_path, customers, metric_list=listed)
    common = "run", "--tasks", task, "--reference_solution"
    assert run_cli(capsys, *common, "--name", "old").status == 0
    buys_three = in_steps(calls(("buy", {"count": 3})), "Done.")
    results, _ = ask(task, buys_three, baseline="old", tolerance=0.1)
    found = results["estimates"]["toy"]["reward,none"]
    assert found["low"] <= 0.5 <= found["high"]
    assert (found["documents"], results["stopping"]["gate"]["verdict"]) == (64, "failed")
    shop_task(tmp_path, customers, metric_list=listed, doc_to_text="Serve {{q}}")
    with pytest.raises(UsageError, match="another prompt"):
        ask(task, buys_three, baseline="old", tolerance=0.1)


def test_prompts_are_those_of_a_full_run_even_from_disk(tmp_path, monkeypatch):
    task = write_task(tmp_path, rows(400), train=rows(9), training_split="train", num_fewshot=2)
    full = {r.id.doc_id: r.prompt for r in ask(task, knows(0.6))[1].asked}
    monkeypatch.setattr(sample_store, "MEMORY_BYTES", 50_000)
    monkeypatch.setattr(sample_store, "_CHUNK_BYTES", 20_000)
    part = [(r.id.doc_id, r.prompt) for r in ask(task, knows(0.6), margin=0.15)[1].asked]
    assert 0 < len(set(part)) == len(part) < 200
    assert set(part) <= full.items()


def test_a_tighter_margin_asks_only_for_further_documents(run, tmp_path):
    run(0.6, "--margin", 0.12, "--use_cache", tmp_path / "cache")
    first = asked()
    run(0.6, "--margin", 0.06, "--use_cache", tmp_path / "cache")
    assert sorted(first + asked()) == sorted(s["doc_id"] for s in read_samples(tmp_path / "new"))


def test_an_interrupted_run_resumes_to_the_same_estimate(run, tmp_path, monkeypatch):
    run(0.6, "--margin", 0.08, name="whole")
    needed = len(asked())
    monkeypatch.setattr(Knowing, "dies_after", 100)
    assert run(0.6, "--margin", 0.08).status == 130
    monkeypatch.setattr(Knowing, "dies_after", None)
    run(0.6, "--margin", 0.08)
    assert len(asked()) == needed - 100
    assert (
        read_results(tmp_path / "new")["estimates"] == read_results(tmp_path / "whole")["estimates"]
    )


@pytest.mark.parametrize(("by_size", "full"), [(True, 1100 / 1500), (False, 0.5)])
def test_a_group_is_stratified_and_estimated_with_its_own_weights(tmp_path, by_size, full):
    members = [{"include": write_task(tmp_path, rows(n), f"t{n}")} for n in (1100, 400)]
    aggregate = [{"metric": "exact_match", "weight_by_size": by_size}]
    group = {"group": "both", "task": members, "aggregate_metric_list": aggregate}
    results, _ = ask([group], lambda r: "yes" if "of 1100" in r.prompt else "no", margin=0.05)
    found = results["estimates"]["both"][KEY]
    assert results["groups"]["both"][KEY] == pytest.approx(full)
    assert full - 0.05 <= found["low"] < full < found["high"] <= full + 0.05
    large, small = (looks[-1] for looks in results["stopping"]["looks"].values())
    assert large / (large + small) == pytest.approx(full, abs=0.12)
    assert len(results["estimates"]) == 3


def test_documents_that_fail_when_they_are_hard_do_not_bias_the_interval(task):
    def answer(request):
        return Reply(error="timed out") if request.id.doc_id >= 900 else knows(0.5)(request)

    with pytest.raises(IncompleteRunError) as raised:
        ask(task, answer, margin=0.1)
    found = raised.value.results["estimates"]["toy"][KEY]
    assert found["low"] <= 0.5 < 0.6 <= found["high"]


def test_a_batch_with_no_score_ends_the_run(task):
    with pytest.raises(IncompleteRunError) as raised:
        ask(task, lambda request: Reply(error="down"), margin=0.1)
    assert len(raised.value.results["failures"]) == 64


def test_perplexity_is_run_in_full_alone_and_left_out_beside_accuracy(tmp_path, caplog):
    alone = write_task(tmp_path, rows(200), "alone", output_type="loglikelihood_rolling")
    beside = write_task(tmp_path, rows(200), "beside", output_type="loglikelihood")
    results, _ = ask([alone, beside], margin=0.2)
    assert results["n-samples"]["alone"]["effective"] == 200
    assert {name: list(found) for name, found in results["estimates"].items()} == {
        "beside": ["acc,none"]
    }
    assert "perplexity,none" not in results["results"]["beside"]
    assert {"metric_needs_all_documents", "scores_not_estimated"} <= {*notices(caplog)}


@pytest.mark.parametrize(
    ("metric", "bounds", "stops"),
    [("stars", None, False), ("stars", {"stars": (1, 5)}, True), ("star_acc", None, False)],
)
def test_a_metric_of_ones_own_stops_only_within_known_bounds(tmp_path, metric, bounds, stops):
    code = f"def score(doc, results):\n    return {{'{metric}': 5 if results[0] == 'yes' else 1}}\n"
    (tmp_path / "own.py").write_text(code)
    listed = [{"metric": metric, "aggregation": "mean", "higher_is_better": True}]
    extra = "process_results: !function own.score\n"
    task = write_task(tmp_path, rows(400), metric_list=listed, extra=extra)
    results, model = ask(task, knows(0.5), margin=0.5, bounds=bounds)
    assert ("estimates" in results) == (len(model.asked) < 400) == stops
    assert results["results"]["toy"][f"{metric},none"] == pytest.approx(3, abs=0.5 * stops)


@pytest.mark.parametrize(("stop_on", "stops"), [(None, False), ("exact_match", True)])
def test_no_other_score_stands_in_for_a_main_metric_that_has_no_bounds(tmp_path, stop_on, stops):
    code = "def score(doc, results):\n    return {'exact_match': 1, 'stars': 5}\n"
    (tmp_path / "own.py").write_text(code)
    stars = {"metric": "stars", "aggregation": "mean", "higher_is_better": True}
    keys = {"metric_list": [{"metric": "exact_match"}, stars], "main_metric": "stars"}
    task = write_task(tmp_path, rows(400), **keys, extra="process_results: !function own.score\n")
    _, model = ask(task, knows(1), margin=0.3, stop_on=stop_on)
    assert (len(model.asked) < 400) == stops


def test_repeats_and_trials_are_estimated_by_document(tmp_path):
    task = write_task(tmp_path, rows(300), train=rows(9), training_split="train", num_fewshot=1)
    results, model = ask(
        task,
        knows(0.6),
        margin=0.15,
        repeats=2,
        trials=2,
        gen_kwargs="do_sample=true,temperature=1",
    )
    found = results["estimates"]["toy"]
    assert {KEY, "exact_match_mean,none", "exact_match_pass@2,none"} <= found.keys()
    assert len(model.asked) == 4 * found[KEY]["documents"] < 4 * 300


def test_a_judged_score_decides_when_to_stop(run, tmp_path, monkeypatch, capsys):
    class Judge(Scripted):
        def __init__(self, **ignored):
            super().__init__(lambda request: "VERDICT: 4")

    monkeypatch.setitem(MODELS._registered, "judge", Judge)
    (tmp_path / "stars.yaml").write_text("criteria: How good is it?\nscale: 1-5\n")
    outcome = run(0.6, "--margin", 0.3, "--judge", "judge", "--rubric", tmp_path / "stars.yaml")
    found = read_results(tmp_path / "new")["estimates"]["toy"]["llm_judge,none"]
    assert outcome.status == 0
    assert 3.7 <= found["low"] < 4 < found["high"] <= 4.3
    assert found["documents"] < 300
    assert run_cli(capsys, "rescore", "new", "--output_path", tmp_path / "again").status == 0
    assert read_results(tmp_path / "again")["estimates"]["toy"]["llm_judge,none"] == found


@pytest.mark.parametrize(
    ("share", "status", "most"), [(0.45, 4, 330), (0.6, 0, 330), (0.579, 4, SIZE)]
)
def test_a_run_ends_with_its_gates_status(run, share, status, most):
    run(0.6, name="old")
    outcome = run(share, "--baseline", "old", "--tolerance", 0.02)
    assert outcome.status == status
    assert len(asked()) <= most
    assert ("failed" if status else "passed") in outcome.out


def test_a_baseline_narrows_a_margin_and_gates_in_python(run, task):
    run(0.6, name="old")
    alone, paired = (ask(task, knows(0.58), margin=0.04, baseline=b) for b in (None, "old"))
    assert len(paired[1].asked) < 0.7 * len(alone[1].asked)
    assert paired[0]["results"]["toy"][KEY] == pytest.approx(0.58, abs=0.02)
    gated, _ = ask(task, knows(0.3), baseline="old", tolerance="5%")
    assert gated["stopping"]["gate"]["verdict"] == "failed"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (["--limit", 50], [], "other documents of toy: 50, where this run has 100"),
        ([], ["--system_instruction", "Be brief."], "another prompt for document 0"),
        (["--margin", 0.3], [], "stopped early"),
        ([], ["--tolerance", 2], "allows any fall"),
        ([], ["--tolerance", "other=0.1"], "no score 'other'"),
        ([], ["--stop_on", "exact"], "Did you mean 'exact_match'"),
        ([], ["--stop_on", "exact_matches"], "Did you mean 'exact_match'"),
        ([], ["--margin", 2], "One percentage point is 0.01"),
        ([], ["--holistic"], "fixed size"),
    ],
)
def test_an_unsound_gate_is_refused_before_the_model_is_asked(run, old, new, cause):
    run(0.6, "--limit", 100, *old, name="old")
    outcome = run(0.6, "--limit", 100, "--baseline", "old", "--tolerance", 0.02, *new)
    assert (outcome.status, Knowing.events) == (2, [])
    assert cause in outcome.err


def test_rescoring_keeps_the_estimate(run, tmp_path, capsys):
    run(0.6, "--margin", 0.08)
    assert run_cli(capsys, "rescore", "new", "--output_path", tmp_path / "again").status == 0
    before, after = (read_results(tmp_path / name) for name in ("new", "again"))
    assert (after["results"], after["estimates"]) == (before["results"], before["estimates"])


def test_compare_and_report_use_the_estimates_own_interval(run, tmp_path, capsys):
    run(0.6, name="old")
    run(0.4, "--margin", 0.08)
    found = read_results(tmp_path / "new")["estimates"]["toy"][KEY]
    file = tmp_path / "gaps.json"
    gate = "--baseline", "old", "--tolerance"
    outcome = run_cli(capsys, "compare", "new", *gate, 0.02, "--output", file, "--details")
    [gap] = json.loads(file.read_text())["comparisons"]
    assert outcome.status == 4
    assert (gap["low"], gap["high"]) == pytest.approx((found["low"] - 0.6, found["high"] - 0.6))
    assert (gap["p_value"], gap["stderr"], gap["better"]) == (None, None, "old")
    assert "run_is_estimate" in outcome.notices
    assert run_cli(capsys, "compare", "new", *gate, 0.4).status == 0
    for name in ("report.html", "report.md"):
        assert run_cli(capsys, "report", "old", "new", "--output", tmp_path / name).status == 0
        assert f"{found['documents']} of 1,000" in (tmp_path / name).read_text()


def test_the_list_of_runs_and_the_table_of_steps_mark_an_estimate(run, tmp_path, capsys):
    run(0.6, "--limit", 200, "--step", 1, name="old")
    assert "estimates_of_a_part" in run(0.4, "--limit", 200, "--step", 2, "--margin", 0.2).notices
    found = read_results(tmp_path / "new")["estimates"]["toy"][KEY]
    listed = run_cli(capsys, "ls", "runs").out
    assert re.findall(r"\|(complete|estimate)\|", listed) == ["complete", "estimate"]
    run_cli(capsys, "report", "old", "new", "--output", tmp_path / "steps.csv")
    steps = csv.DictReader((tmp_path / "steps.csv").read_text("utf-8-sig").splitlines())
    assert [row["toy/exact_match/estimate_low"] for row in steps] == ["", str(found["low"])]


def test_a_budget_that_runs_out_leaves_an_incomplete_estimate_that_covers(task):
    def respond(call):
        return Say("yes" if int(re.findall(r"q(\d+) of", str(call.body))[0]) < 600 else "no")

    with serve(respond) as server, pytest.raises(IncompleteRunError) as raised:
        arguments = {"base_url": server.url, "model": "served-model", "num_concurrent": 8}
        arguments |= {"price_in": 0, "price_out": 1000}
        options = {"margin": 0.03, "budget_usd": 0.1, "gen_kwargs": {"max_gen_toks": 5}}
        simple_evaluate("local-completions", arguments, task, **options)
    found = raised.value.results["estimates"]["toy"][KEY]
    assert 0 < found["documents"] <= 100
    assert found["low"] < 0.6 < found["high"]
    assert len(raised.value.results["failures"]) < 300


def test_an_estimate_is_not_compared_with_a_score_on_other_documents(run, capsys):
    run(0.6, "--limit", 100, name="old")
    run(0.6, "--margin", 0.2)
    outcome = run_cli(capsys, "compare", "new", "--baseline", "old", "--tolerance", 0.9)
    assert outcome.status == 5
    assert "pair_estimates_apart" in outcome.notices


def test_a_run_that_stops_early_leaves_an_interrupted_full_runs_replies(run, monkeypatch):
    monkeypatch.setattr(Knowing, "dies_after", 90)
    run(0.6, "--limit", 100)
    assert run(0.6, "--limit", 100, "--margin", 0.3).status == 0
    run(0.6, "--limit", 100)
    assert len(asked()) == 10


def write_list(folder, task, shares, **options):
    models = [{"name": f"m{s}", "model": "knowing", "model_args": {"share": s}} for s in shares]
    path = folder / "list.yaml"
    path.write_text(yaml.safe_dump({"tasks": task, "models": models, **options}))
    return path


@pytest.mark.usefixtures("run")
def test_a_race_drops_the_worse_models_with_one_in_memory_at_a_time(task, tmp_path, capsys):
    config = write_list(tmp_path, task, [0.3, 0.5, 0.7, 0.69], output_path=str(tmp_path / "out"))
    outcome = run_cli(capsys, "run", "--config", config, "--race")
    assert outcome.status == 0
    assert "m0.7 won the race, with 0.7000" in outcome.err
    for name in ("m0.3", "m0.5"):
        results = read_results(tmp_path / "out" / name)
        assert results["estimates"]["toy"][KEY]["documents"] == 192
        assert results["stopping"]["dropped_for"] in ("m0.7", "m0.69")
    assert "estimates" not in read_results(tmp_path / "out" / "m0.7")
    assert len(asked()) <= 2 * 192 + 2 * SIZE
    assert [event for event, _ in Knowing.events if event != "ask"] == ["load", "free"] * 6
    assert "Choose m0.7" in run_cli(capsys, "compare", tmp_path / "out").out


def test_a_list_of_models_ends_with_its_worst_gate(run, task, tmp_path, capsys):
    run(0.6, name="old")
    config = write_list(tmp_path, task, [0.3, 0.7], baseline="old", tolerance=0.02)
    outcome = run_cli(capsys, "run", "--config", config)
    assert outcome.status == 4
    assert "Unfinished" not in outcome.err


def test_a_race_needs_a_list_and_a_bounded_mean(run, tmp_path, capsys):
    assert "lists `models`" in run(0.6, "--race").err
    text = write_task(tmp_path, rows(9), "text", output_type="loglikelihood_rolling")
    outcome = run_cli(capsys, "run", "--config", write_list(tmp_path, text, [0.3, 0.7], race=True))
    assert (outcome.status, asked()) == (2, [])
    assert "word_perplexity of text" in outcome.err


@pytest.mark.parametrize(
    "options",
    [
        {"margin": 0},
        {"tolerance": 0.1},
        {"baseline": "old"},
        {"margin": 1, "bounds": {"x": "5..1"}},
    ],
)
def test_options_that_make_no_rule_are_refused(task, options):
    with pytest.raises(UsageError):
        ask(task, **options)


def test_full_runs_keep_their_own_tests_beside_an_estimate(run, tmp_path, capsys):
    run(0.6, "--limit", 200, name="one")
    run(0.199, "--limit", 200, name="other")
    run(0.05, "--limit", 200, "--margin", 0.2)
    run(0.198, "--limit", 200, name="third")
    file = tmp_path / "found.json"
    outcome = run_cli(capsys, "compare", "one", "other", "third", "new", "--output", file)
    found = json.loads(file.read_text())
    assert found["selection"]["tied"] == ["other", "third"]
    assert all(
        s["mean_score"]["low"] < s["mean_score"]["high"] for s in found["ranking"]["standings"]
    )
    assert outcome.out.startswith("Choose one")
    assert "would hold in full runs" in run_cli(capsys, "compare", "one", "new").out


def test_stopping_early_does_not_help_to_reach_a_score(run, capsys):
    run(0.7, "--limit", 300, "--shuffle", name="full")
    run(0.7, "--limit", 300, "--shuffle", "--margin", 0.03)
    outcomes = (run_cli(capsys, "compare", name, "--min_score", 0.1) for name in ("full", "new"))
    full, early = (float(re.search(r"\((0\.\d+) to", outcome.out)[1]) for outcome in outcomes)
    assert full - 0.06 < early < full


OWN = """
def score(doc, results):
    return {"exact_match": results[0] == "yes"}

def summarise(rows):
    return {"grade": 0.123, "win_rate": 0.5}
"""
GRADED = """
metric_list:
  - metric: grade
    rubric: {criteria: "Is it right?", summarise: !function own.summarise}
"""


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(
    ("main", "extra", "flags"),
    [
        ("win_rate", GRADED, []),
        ("win_rate", GRADED + "process_results: !function own.score\n", ["--stop_on", "win_rate"]),
        ("grade", GRADED, []),
        ("f1", "process_results: !function own.score\n", []),
    ],
)
def test_a_race_refuses_a_main_metric_that_no_document_has(
    tmp_path, capsys, monkeypatch, main, extra, flags
):
    class Judge(Scripted):
        def __init__(self, **ignored):
            super().__init__(lambda request: "VERDICT: yes")

    monkeypatch.setitem(MODELS._registered, "judge", Judge)
    (tmp_path / "own.py").write_text(OWN)
    listed = [
        {"metric": name, "aggregation": "mean", "higher_is_better": True}
        for name in ("exact_match", "f1")
    ]
    keys = {} if "metric_list" in extra else {"metric_list": listed}
    task = write_task(tmp_path, rows(100), "own", main_metric=main, extra=extra, **keys)
    judge = {} if keys else {"judge": "judge"}
    config = write_list(tmp_path, task, [0.3, 0.7], race=True, **judge)
    outcome = run_cli(capsys, "run", "--config", config, *flags)
    assert (outcome.status, "race_won" in outcome.notices) == (2, False)
    assert main in outcome.err.splitlines()[-1]
