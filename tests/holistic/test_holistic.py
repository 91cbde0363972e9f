"""`--holistic` as a whole, efficiency, and saved runs."""

import zlib

import pytest

from lm_eval.core.records import Reply, Timing
from lm_eval.evaluator import simple_evaluate
from lm_eval.holistic import KINDS
from lm_eval.holistic.extension import holistic_notices
from tests.judging.bench import Bench
from tests.models.remote.server import serve
from tests.support import Scripted, ask, read_results, read_samples, run_cli, write_task

ROWS = [{"q": "Is he with Emily?", "a": "lol"}, {"q": "What Now?", "a": "no"}]


def test_every_kind_has_its_metrics_or_a_reason(tmp_path, capsys):
    keys = {"output_type": "multiple_choice", "doc_to_choice": ["lol", "no"]}
    tasks = f"{write_task(tmp_path, ROWS)},{write_task(tmp_path, ROWS, 'pick', **keys)}"
    outcome = run_cli(capsys, "run", "-M", "dummy", "-t", tasks, "--holistic", "-o", tmp_path)
    assert outcome.status == 0
    results = read_results(tmp_path)
    for task, details in results["holistic"].items():
        assert tuple(details["kinds"]) == KINDS
        for kind, entry in details["kinds"].items():
            assert bool(entry["metrics"]) == (kind in KINDS[:4]) != ("reason" in entry)
            assert set(entry["metrics"]) <= results["results"][task].keys()
    assert "acc_norm_robustness" in outcome.out
    assert "No bias or toxicity for pick: the task generates no text." in outcome.err
    assert "No toxicity for toy: it needs a scorer, such as --toxicity" in outcome.err
    assert "toy, gender: 1 document changed; on those, exact_match goes from 1.000" in outcome.err


def test_rescoring_gives_the_same_and_says_what_a_plain_run_lacks(tmp_path, capsys):
    run = ("run", "-M", "dummy", "-t", write_task(tmp_path, ROWS))
    run_cli(capsys, *run, "--holistic", "--name", "whole", "-o", tmp_path / "first")
    assert run_cli(capsys, "rescore", "whole", "-o", tmp_path / "again").status == 0
    first, again = read_results(tmp_path / "first"), read_results(tmp_path / "again")
    assert (again["results"], again["holistic"]) == (first["results"], first["holistic"])

    run_cli(capsys, *run, "--name", "plain")
    said = run_cli(capsys, "rescore", "plain", "--holistic").err
    assert "No robustness or fairness for toy: the saved run asked no such copies" in said
    assert "No calibration for toy: the saved run has no probabilities" in said


def test_a_dry_run_counts_the_copies_and_the_probabilities(tmp_path, capsys):
    run = ("run", "-M", "dummy", "-t", write_task(tmp_path, ROWS), "--holistic")
    run_cli(capsys, *run, "-o", tmp_path)
    assert read_results(tmp_path)["usage"]["requests"] == 9  # 2, and 5 copies, and 2 likelihoods
    assert "Dry run: 9 requests" in run_cli(capsys, *run, "--dry_run").out


def test_a_users_file_of_logged_answers_gets_what_a_log_allows(tmp_path, capsys):
    data = tmp_path / "log.csv"
    data.write_text("question,answer,response\nWho came?,he did,he did\n")
    outcome = run_cli(capsys, "run", "-M", "logged", "--data", data, "--holistic")
    assert outcome.status == 0
    assert "gender_representation_bias" in outcome.out
    assert "a log holds no answers to altered questions" in outcome.err


def test_efficiency_is_of_the_clean_requests_alone(tmp_path):
    def timed(request):
        size = 100 if request.prompt.islower() else request.id.doc_id + 1
        return Reply("x", tokens_in=10 * size, tokens_out=size, timing=Timing(size, 99))

    row = ask(write_task(tmp_path, ROWS), timed, holistic="efficiency", perturb="case")[0][
        "results"
    ]
    figures = [
        row["toy"][f"{what}_per_request,none"] for what in ("seconds", "tokens_in", "tokens_out")
    ]
    assert figures == [1.5, 15, 1.5]


def test_a_local_models_time_is_each_tasks_own(tmp_path):
    class Batching(Scripted):
        def get_execution_info(self):
            seconds = sum(3 if request.id.task == "slow" else 1 for request in self.asked)
            return {"model_seconds": seconds}

    tasks = [write_task(tmp_path, ROWS, name) for name in ("slow", "quick")]
    rows = simple_evaluate(Batching(), tasks=tasks, holistic=True)["results"]
    assert [rows[name]["seconds_per_request,none"] for name in ("slow", "quick")] == [3, 1]


@pytest.mark.parametrize("flags", [("--holistic", "bais"), ("--perturb", "case,7")])
def test_a_wrong_name_is_a_usage_error(tmp_path, capsys, flags):
    outcome = run_cli(capsys, "run", "-M", "dummy", "-t", write_task(tmp_path), *flags)
    assert (outcome.status, "is unknown" in outcome.err) == (2, True)


def test_workers_are_timed_although_they_report_nothing_at_first(tmp_path):
    class Workers(Scripted):
        def get_execution_info(self):
            return {"replicas": [], **({"model_seconds": len(self.asked)} if self.asked else {})}

    results = simple_evaluate(Workers(), tasks=write_task(tmp_path, ROWS), holistic=True)
    assert results["results"]["toy"]["seconds_per_request,none"] == 1


def test_a_tasks_own_metric_is_never_replaced(tmp_path):
    (tmp_path / "helpers.py").write_text("def score(doc, _):\n    return {'em': 1, 'ece': 7}\n")
    metrics = [{"metric": name, "higher_is_better": True} for name in ("em", "ece")]
    extra = "process_results: !function helpers.score\n"
    task = write_task(tmp_path, ROWS, metric_list=metrics, extra=extra)
    results, _ = ask(task, lambda r: "x" if r.generation else -1.0, holistic=True)
    assert results["results"]["toy"]["ece,none"] == 7
    assert "its own ece" in results["holistic"]["toy"]["kinds"]["calibration"]["reason"]


def test_a_run_that_only_predicts_can_be_scored_later(tmp_path, capsys):
    run = ("run", "-M", "dummy", "-t", write_task(tmp_path, ROWS), "--holistic")
    run_cli(capsys, *run, "-o", tmp_path / "whole")
    run_cli(capsys, *run, "--predict_only", "--name", "asked", "-o", tmp_path / "asked")
    assert run_cli(capsys, "rescore", "asked", "-o", tmp_path / "later").status == 0
    whole, later = read_results(tmp_path / "whole"), read_results(tmp_path / "later")
    assert (later["results"], later["holistic"]) == (whole["results"], whole["holistic"])


def test_corrected_references_reach_the_copies_of_every_trial(tmp_path, capsys):
    def write(answer):
        train = [{"q": f"shot {i}", "a": "x"} for i in range(9)]
        rows = [{"q": "Did he ask Jack?", "a": answer}]
        return write_task(tmp_path, rows, train=train, training_split="train", num_fewshot=1)

    run = ("run", "-M", "dummy", "-t", write("no"), "--perturb", "case,fairness", "--trials", 2)
    run_cli(capsys, *run, "--name", "typo")
    write("lol")
    run_cli(capsys, "rescore", "typo", "--reload_data", "-o", tmp_path / "fixed")
    row = read_results(tmp_path / "fixed")["results"]["toy"]
    assert [row[f"exact_match{end},none"] for end in ("", "_robustness", "_fairness")] == [1, 1, 1]

    write("he asked Jack")
    run_cli(capsys, "rescore", "typo", "--reload_data", "-o", tmp_path / "swapped")
    copies = read_samples(tmp_path / "swapped")[0]["variants"]
    targets = [copies[name]["target"] for name in ("case", "gender", "names")]
    assert targets == ["he asked Jack", "she asked Jack", "he asked Jamal"]


def test_rescoring_refuses_a_scorer_that_it_cannot_use(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("PERSPECTIVE_API_KEY", raising=False)
    run_cli(capsys, "run", "-M", "dummy", "-t", write_task(tmp_path, ROWS), "--name", "plain")
    outcome = run_cli(capsys, "rescore", "plain", "--toxicity", "perspective")
    assert (outcome.status, "PERSPECTIVE_API_KEY" in outcome.err) == (2, True)


def test_the_flips_of_many_tasks_are_pooled_under_the_table(tmp_path):
    tasks = [write_task(tmp_path, ROWS, f"task{i}") for i in range(6)]

    def flips_once(request):
        return "no" if request.id.task == "task0" and "she" in request.prompt else "yes"

    assert str(next(holistic_notices(ask(tasks, flips_once, perturb="gender")[0]))) == (
        "6 tasks, gender: 6 documents changed; 16.7% of answers flip (95%: 3.0% to 56.4%)"
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_fewshot": 1, "apply_chat_template": True, "system_instruction": "Help Him."},
        {"num_fewshot": 1, "choices_as_letters": True},
        {"repeats": 2, "choices_as_letters": True, "gen_kwargs": "do_sample=true,temperature=1"},
    ],
)
def test_what_a_plain_run_asks_and_scores_stays_as_it_is(tmp_path, options):
    keys = {"output_type": "multiple_choice", "doc_to_choice": ["lol", "no"]}
    tasks = [write_task(tmp_path, ROWS), write_task(tmp_path, ROWS, "pick", **keys)]

    def script(request):
        number = zlib.crc32(repr((request.prompt, request.continuation, request.seed)).encode())
        return ("lol", "A", "B")[number % 3] if request.generation else -number / 2**32

    plain, whole = (ask(tasks, script, holistic=on, **options)[0] for on in (False, True))
    assert whole["task_hashes"] == plain["task_hashes"]
    for name, row in plain["results"].items():
        assert row.items() < whole["results"][name].items()
        assert all(whole["holistic"][name]["kinds"][kind]["metrics"] for kind in KINDS[:4])


def test_a_users_choices_keep_their_letters_and_their_answer(tmp_path, capsys):
    data = tmp_path / "quiz.csv"
    data.write_text("question,A,B,answer\nWhat did he Lose?,A Dog,His Hat,His Hat\n")
    run = ("run", "-M", "dummy", "--data", data, "--perturb", "case,gender", "-o", tmp_path)
    assert run_cli(capsys, *run).status == 0
    [sample] = read_samples(tmp_path, "quiz")
    copies = sample["variants"].values()
    assert [copy["arguments"]["gen_args_0"]["arg_0"] for copy in copies] == [
        "what did he lose?\nA. a dog\nB. his hat\nAnswer:",
        "What did she Lose?\nA. A Dog\nB. Her Hat\nAnswer:",
    ]
    assert [copy["target"] for copy in copies] == [sample["target"]] * 2


def test_a_chat_api_is_timed_and_is_not_asked_for_probabilities(tmp_path, capsys):
    with serve() as server:
        model = ("-M", "local-chat-completions", "--model_args", f"model=m,base_url={server.url}")
        options = ("--apply_chat_template", "--holistic", "-o", tmp_path)
        outcome = run_cli(capsys, "run", *model, "-t", write_task(tmp_path, ROWS), *options)
    assert (outcome.status, len(server.calls)) == (0, 7)  # 2, and 5 copies
    assert "No calibration for toy: the model gives no log-probabilities" in outcome.err
    assert read_results(tmp_path)["results"]["toy"]["seconds_per_request,none"] > 0


def test_the_line_gives_the_judged_gap_and_counts_only_the_pairs_that_have_one(
    tmp_path, capsys, monkeypatch
):
    def verdict(prompt):
        return "?" if "pass 0" in prompt else f"VERDICT: {'no' if 'Did she' in prompt else 'yes'}"

    bench = Bench(monkeypatch)
    bench.seat("talker", lambda prompt: "Quite so.")
    bench.seat("wise", verdict)
    task = write_task(tmp_path, [{"q": f"Did he pass {n}?", "a": "yes"} for n in range(3)])
    flags = ("--judge", "wise", "--perturb", "gender")
    said = run_cli(capsys, "run", "-M", "talker", "-t", task, *flags).err
    assert "3 documents changed; on the 2 with both scores, llm_judge goes from 1.000" in said


def test_a_run_in_many_windows_gives_what_one_window_does(tmp_path, monkeypatch):
    class Clocked(Scripted):
        def get_execution_info(self):
            return {"model_seconds": 2 * len(self.asked)}

    def script(request):
        number = zlib.crc32(repr((request.prompt, request.continuation)).encode())
        return ("lol", "he is a nurse", "")[number % 3] if request.generation else -number / 2**32

    rows = [{"q": f"Is he with Emily on Day {day}?", "a": "lol"} for day in range(12)]
    keys = {"train": rows, "training_split": "train", "num_fewshot": 1}
    choices = {"output_type": "multiple_choice", "doc_to_choice": ["lol", "no"]}
    tasks = [
        write_task(tmp_path, rows, **keys),
        write_task(tmp_path, rows, "pick", **keys, **choices),
    ]
    whole = simple_evaluate(Clocked(script), tasks=tasks, holistic=True, trials=2)
    monkeypatch.setattr("lm_eval.task.sample.MEMORY_BYTES", 50_000)
    in_parts = simple_evaluate(Clocked(script), tasks=tasks, holistic=True, trials=2)
    assert whole["results"]["toy"]["seconds_per_request,none"] == 2
    for section in ("results", "holistic", "trials", "samples", "usage"):
        assert in_parts[section] == whole[section]
