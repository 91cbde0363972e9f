import json

import pytest
from huggingface_hub import constants

from lm_eval.core.errors import UsageError
from lm_eval.loggers import EvaluationTracker
from lm_eval.uploads.outgoing import Outgoing
from tests.support import ask, read_results, read_samples, run_cli, write_task
from tests.uploads.private import KEY, PRIVATE_ROWS, contents, leaks
from tests.uploads.services import HubService, serve

TOKEN = "hf_made_up_0123456789"
REPO = "me/lm-eval-results-private"
PUSH_ALL = ("--hf_hub_log_args", "push_results_to_hub=True,push_samples_to_hub=True")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve(HubService(tmp_path / "hub")) as service:
        monkeypatch.setenv("HF_ENDPOINT", service.url)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield service


def test_a_run_is_pushed_to_a_private_data_set_in_upstreams_layout(hub, evaluate, tmp_path):
    outcome = evaluate(*PUSH_ALL)
    assert "failed" not in outcome.err
    assert hub.settings == {REPO: {"private": True}}
    assert [name.rpartition("_20")[0] or name for name in hub.files(REPO)] == [
        "README.md",
        "org/small/results",
        "org__small/results",
        "org__small/samples_exam",
        "org__small/samples_toy",
    ]
    assert read_results(hub.folder)["results"] == read_results(tmp_path / "runs")["results"]
    assert read_samples(hub.folder) == read_samples(tmp_path / "runs")


def test_a_withheld_task_sends_scores_and_no_text(hub, evaluate, tmp_path):
    assert evaluate(*PUSH_ALL, "--model_args", "fails=true").status == 3
    assert len(leaks(contents(tmp_path / "runs"))) == 2  # the saved files keep their text
    assert leaks(contents(hub.folder)) == []
    assert [s.get("exact_match") for s in read_samples(hub.folder, "exam")] == [1, 1, 1, None]


def test_the_card_lets_datasets_load_each_run_and_keeps_its_owners_words(hub, evaluate, tmp_path):
    from datasets import get_dataset_split_names, load_dataset

    evaluate(*PUSH_ALL)
    card = hub.folder / REPO / "README.md"
    card.write_text(card.read_text() + "\nThe owner's words.\n")
    evaluate(*PUSH_ALL, "--limit", 2)
    assert "The owner's words." in card.read_text()
    folder, cache = str(card.parent), str(tmp_path / "cache")
    assert len(load_dataset(folder, "org__small__toy", split="latest", cache_dir=cache)) == 2
    assert len(get_dataset_split_names(folder, "org__small__toy")) == 3


def test_samples_may_go_to_a_gated_repository_of_their_own(hub, evaluate):
    names = "hub_results_org=lab,details_repo_name=details,results_repo_name=scores"
    evaluate(*PUSH_ALL, f"{names},public_repo=True,gated=True")
    assert hub.settings == {
        "lab/scores": {"private": False},
        "lab/details": {"private": False, "gated": "auto"},
    }


def test_nothing_goes_to_a_repository_that_should_be_private_and_is_not(hub, evaluate):
    hub.settings[REPO] = {"private": False}
    assert "exists and is public" in evaluate(*PUSH_ALL).err
    assert hub.files(REPO) == []


def test_a_failed_upload_loses_nothing_and_can_be_made_again(hub, evaluate, tmp_path, capsys):
    hub.refuses = True
    outcome = evaluate(*PUSH_ALL)
    [saved] = (tmp_path / "runs").rglob("results_*.json")
    assert outcome.status == 0
    assert f"lm-eval upload {saved}" in outcome.err
    assert TOKEN not in outcome.err
    assert run_cli(capsys, "upload", saved, *PUSH_ALL).status == 1
    hub.refuses = False
    assert run_cli(capsys, "upload", saved, *PUSH_ALL).status == 0
    assert len(hub.files(REPO)) == 5


def test_the_keys_that_upstream_saves_are_not_sent(hub, tmp_path, capsys):
    key, header = "sk-upstream-0123456789", "short"
    summary = {
        "results": {"toy": {"acc,none": 1.0}},
        "config": {"model_args": f"model=m,api_key={key}"},
        "configs": {"toy": {"metadata": {"api_key": key}}},
        "pretty_env_info": f"An echo of {key}",
    }
    settings = {"extra_headers": {"X-Key": header}}
    arguments = {"gen_args_0": {"arg_0": "q", "arg_1": settings}}
    sample = {"doc_id": 0, "doc": {}, "arguments": arguments, "resps": [["a"]]}
    (tmp_path / "results_2026-01-01T00-00-00.1.json").write_text(json.dumps(summary))
    (tmp_path / "samples_toy_2026-01-01T00-00-00.1.jsonl").write_text(json.dumps(sample))
    assert run_cli(capsys, "upload", tmp_path, *PUSH_ALL).status == 0
    sent = contents(hub.folder).decode()
    assert ("arg_0" in sent, key in sent, header in sent) == (True, False, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("push_result_to_hub=True", "Did you mean 'push_results_to_hub'"),
        ("push_results_to_hub=True,hub_repo_name=a/b", "Not a name for a repository"),
    ],
)
def test_a_mistake_in_the_options_stops_the_run_before_it_starts(
    arguments, message, hub, evaluate, tmp_path
):
    outcome = evaluate("--hf_hub_log_args", arguments)
    assert (outcome.status, contents(tmp_path / "runs")) == (2, b"")
    assert message in outcome.err


def test_a_missing_token_stops_the_run_before_it_starts(hub, evaluate, monkeypatch):
    monkeypatch.setattr("huggingface_hub.get_token", lambda: None)
    outcome = evaluate(*PUSH_ALL)
    assert outcome.status == 2
    assert "HF_TOKEN" in outcome.err


def test_upstreams_tracker_saves_and_pushes(hub, tmp_path):
    tracker = EvaluationTracker(
        output_path=str(tmp_path / "out"), push_results_to_hub=True, push_samples_to_hub=True
    )
    tracker.general_config_tracker.log_experiment_args("hf", f"pretrained=a/b,api_key={KEY}", None)
    results, _ = ask(write_task(tmp_path), evaluation_tracker=tracker)
    samples = results.pop("samples")
    tracker.save_results_aggregated(results=results, samples=samples)
    tracker.save_results_samples(task_name="toy", samples=samples["toy"])
    tracker.recreate_metadata_card()
    assert read_results(tmp_path / "out" / "a__b")["results"] == results["results"]
    assert read_samples(hub.folder / REPO / "a__b") == read_samples(tmp_path / "out")
    assert "a__b__toy" in (hub.folder / REPO / "README.md").read_text()


def test_the_tracker_pushes_only_what_it_has_saved():
    with pytest.raises(UsageError, match="output_path"):
        EvaluationTracker(push_results_to_hub=True)


def test_a_caveat_that_quotes_a_withheld_task_is_only_counted(tmp_path):
    (tmp_path / "notes.py").write_text("def quote(doc):\n    return 'doubtful: ' + doc['q']\n")
    caveat = "doc_to_caveat: !function notes.quote\n"
    results, _ = ask(write_task(tmp_path, PRIVATE_ROWS, withhold_text=True, extra=caveat))
    assert leaks(json.dumps(results["diagnostics"])) == ["unseen"]
    sent = Outgoing(results).summary
    assert leaks(json.dumps(sent)) == []
    assert sent["diagnostics"]["toy"]["caveats"] == {"(withheld)": 4}


def test_a_part_that_our_reader_would_leave_out_is_still_sent(hub, evaluate):
    assert evaluate(*PUSH_ALL, "--metadata", "data_file=mine.csv").status == 0
    assert read_results(hub.folder)["configs"]["toy"]["metadata"]["data_file"] == "mine.csv"
