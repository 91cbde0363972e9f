"""Against stand-ins for the clients. test_real_clients.py has the real ones."""

import copy
import io
import sys
from contextlib import contextmanager
from unittest.mock import MagicMock

import pytest

from lm_eval.loggers import WandbLogger
from lm_eval.uploads.trackers import sample_text
from tests.support import ask, read_results, run_cli
from tests.uploads.private import KEY, contents, leaks


class Client:
    """Keeps all that it is given, and the command line, as the real ones do."""

    Table = Trace = dict

    def __init__(self):
        self.run, self.started, self.made, self.files = None, [], MagicMock(), io.BytesIO()
        self.finish, self.command_line = self.made.finish, []

    def init(self, project=None, name=None, id=None):
        self.started.append({"project": project, "name": name})
        self.command_line += [*sys.argv, *sys.orig_argv]
        return self.made

    def Artifact(self, name, type):
        return self

    @contextmanager
    def new_file(self, name, mode):
        yield self.files

    @property
    def logged(self):
        return {k: v for call in self.made.log.call_args_list for k, v in call.args[0].items()}

    @property
    def everything(self):
        return repr([self.made.mock_calls, self.files.getvalue(), self.command_line])


@pytest.fixture
def clients(monkeypatch):
    made = {name: Client() for name in ("wandb", "trackio")}
    for name, client in made.items():
        monkeypatch.setitem(sys.modules, name, client)
    return made


each_tracker = pytest.mark.parametrize("name", ["wandb", "trackio"])


@each_tracker
def test_scores_go_under_upstreams_names_at_the_runs_step(name, clients, evaluate):
    evaluate(f"--{name}_args", "project=2026", "--step", 700)
    client = clients[name]
    assert client.started == [{"project": "2026", "name": "org/small"}]
    assert client.logged["toy/exact_match"] == 0.75
    assert client.logged["toy/exact_match_stderr"] == 0.25
    assert [call.kwargs["step"] for call in client.made.log.call_args_list] == [700]
    assert "q0" not in client.everything  # no samples without --log_samples
    client.finish.assert_called_once()


@each_tracker
def test_samples_are_sent_without_keys_or_withheld_text(name, clients, evaluate):
    options = ("--log_samples", "--model_args", "fails=1", "--wandb_config_args", f"key={KEY}")
    outcome = evaluate(f"--{name}_args", "project=p", *options)
    assert "The upload" not in outcome.err
    assert "q0" in clients[name].everything
    assert leaks(clients[name].everything) == []
    assert clients[name].logged["toy/unscored"] == 1
    assert KEY in sys.argv[-1]


def test_one_service_failing_stops_neither_the_run_nor_the_next(clients, evaluate, tmp_path):
    clients["wandb"].made.log.side_effect = ConnectionError(f"Refused {KEY}")
    outcome = evaluate("--wandb_args", "project=p", "--trackio_args", "project=p")
    assert outcome.status == 0
    assert "The upload to Weights & Biases failed: Refused ***" in outcome.err
    clients["wandb"].finish.assert_called_once_with(exit_code=1)
    assert clients["trackio"].logged["toy/exact_match"] == 0.75
    assert read_results(tmp_path / "runs")["complete"]


def test_each_saved_run_in_a_folder_is_sent_as_a_run(clients, evaluate, tmp_path, capsys):
    evaluate(model="small")
    evaluate(model="large")
    assert run_cli(capsys, "upload", tmp_path / "runs", "--wandb_args", "project=p").status == 0
    assert [run["name"] for run in clients["wandb"].started] == ["small", "large"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("projekt=p", "Did you mean 'project'"), ("step=1.5", "step is a whole number")],
)
def test_a_mistake_stops_the_run_before_it_starts(arguments, message, clients, evaluate, tmp_path):
    outcome = evaluate("--wandb_args", arguments)
    assert (outcome.status, contents(tmp_path / "runs")) == (2, b"")
    assert message in outcome.err


@each_tracker
def test_a_missing_client_is_named_before_the_run(name, evaluate, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    outcome = evaluate(f"--{name}_args", "project=p")
    assert outcome.status == 2
    assert f"pip install '.[{name}]'" in outcome.err


def test_runs_of_two_files_keep_their_own_task_names(clients, tmp_path, capsys):
    for name in ("may", "june"):
        (data := tmp_path / f"{name}.csv").write_text("question,answer,response\nq,a,a\n")
        assert run_cli(capsys, "run", "--data", data, "--name", name).status == 0
    run_cli(capsys, "upload", "may", "june", "--trackio_args", "project=p")
    assert {key.partition("/")[0] for key in clients["trackio"].logged} == {"may", "june"}


def test_zeno_gets_each_run_as_a_system(evaluate, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "zeno_client", library := MagicMock())
    evaluate(model="a/b")
    evaluate(model="a b")
    export = ("upload", tmp_path / "runs", "--zeno_args", "project=p")
    monkeypatch.delenv("ZENO_API_KEY", raising=False)
    assert "set ZENO_API_KEY" in run_cli(capsys, *export).err
    monkeypatch.setenv("ZENO_API_KEY", "zen_made_up_0123456789")
    assert run_cli(capsys, *export).status == 0
    project = library.ZenoClient().create_project()
    systems = project.upload_system.call_args_list
    assert [call.kwargs["name"] for call in systems] == ["1_a_b", "2_a_b"] * 2
    assert list(systems[-1].args[0]["output"]) == ["a0", "a1", "a2", "no"]
    assert leaks("".join(call.args[0].to_csv() for call in project.method_calls)) == []


def test_upload_needs_a_destination(capsys):
    assert "Say where to" in run_cli(capsys, "upload", "my-run").err


def test_upstreams_calls_log_to_the_open_run_and_leave_the_results_alone(clients):
    client = clients["wandb"]
    client.run = client.made
    results, _ = ask("demo", lambda r: -0.1 if r.continuation == " Seoul" else -2.0, limit=1)
    before = copy.deepcopy(results)
    logger = WandbLogger({"step": 3})
    logger.post_init(results)
    logger.log_eval_result()
    logger.log_eval_samples(results["samples"])
    assert (client.started, results) == ([], before)
    scores, samples = (client.logged[k] for k in ("evaluation/eval_results", "demo_eval_results"))
    assert scores["data"][0] == ["demo", 1.0, "none", 0, "acc", "0.0", "N/A"]
    row = dict(zip(samples["columns"], samples["data"][0], strict=True))
    assert (row["labels"], row["filtered_predictions"], row["acc"]) == ("0", "1", 0)


def test_choices_that_were_scored_again_without_the_question_are_not_predictions():
    asked = [("Q", " x", -2), ("Q", " y", -1), ("", " x", -0.1), ("", " y", -3)]
    sample = {
        "doc": {},
        "arguments": {i: {"arg_0": a[0], "arg_1": a[1]} for i, a in enumerate(asked)},
        "resps": [[[str(a[2]), "False"]] for a in asked],
        "filtered_resps": [],
    }
    assert sample_text(sample)["raw_predictions"] == "1"
