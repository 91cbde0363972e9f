"""Two real ranks on the CPU, inside a network namespace."""

import json
import re

import pytest

from tests.distributed.support import (
    DOCUMENTS,
    assert_episodes_kept_their_replicas,
    assert_same_run,
    isolated,
    write_episodes,
    write_tasks,
)
from tests.support import read_results, run_cli

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def ranks(folder):
    write_episodes(folder)
    launcher = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    script = ["-m", "tests.distributed.on_ranks", write_tasks(folder)]
    done = isolated(*launcher, "--master_port=29500", *script, home=folder)
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]


def test_accelerate_launch_scores_as_one_process_does(tmp_path, capsys):
    from tests.models.hf_support import save_checkpoint

    model = f"pretrained={save_checkpoint(tmp_path / 'tiny')}"
    arguments = ["-M", "hf", "-a", model, "--tasks", write_tasks(tmp_path), "-o"]
    assert run_cli(capsys, *arguments, tmp_path / "alone").status == 0
    launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    command = ["--main_process_ip=127.0.0.1", "-m", "lm_eval", *arguments, "two"]
    done = isolated(*launcher, *command, home=tmp_path, ACCELERATE_USE_CPU="1")
    assert done.returncode == 0, done.stderr
    assert_same_run(tmp_path / "two", tmp_path / "alone")
    assert len(list((tmp_path / "two").rglob("results_*.json"))) == 1
    assert done.stdout.count("|choose") == done.stderr.count("3 tasks") == 1
    execution = read_results(tmp_path / "two")["execution"]
    assert [replica["positions_computed"] > 0 for replica in execution["replicas"]] == [True] * 2
    assert sum(execution["paths"].values()) == 5 * DOCUMENTS


def test_an_episode_stays_with_one_rank(ranks, folder):
    assert ranks[0]["episodes"]["status"] == 0, ranks[0]["episodes"]["err"]
    assert_episodes_kept_their_replicas(folder / "episodes")


def test_a_named_model_gives_results_in_rank_zero_and_none_above(ranks):
    assert ranks[0]["by_name"]["replies"] == ranks[1]["by_name_alone"]["replies"] is not None
    assert ranks[1]["by_name"]["replies"] is None


def test_ranks_stay_loaded_between_streams_and_all_load_again_after_a_close(ranks):
    first, later, after_close = ranks[0]["many_streams"]
    assert [info["loads"] for info in (first, later, after_close)] == [2, 2, 4]
    assert [info["requests"] - first["requests"] for info in (later, after_close)] == [40, 60]


def test_a_stream_that_is_closed_early_leaves_no_replies_for_the_next(ranks):
    assert len(ranks[0]["stopped_early"]) == 3  # `stream_often` checks each reply


def test_ranks_that_name_different_models_are_refused(ranks):
    assert ranks[0]["different_models"]["error"] == "UsageError"
    assert all("different models" in rank["different_models"]["message"] for rank in ranks)


@pytest.mark.parametrize(
    ("scenario", "status", "words"),
    [
        ("usage_error", 2, "Error: The model refuses this."),
        ("unknown_task", 2, "no_such_task"),
        ("crash", 1, "Error: Unexpected failure in rank 1."),
    ],
)
def test_a_failure_anywhere_ends_all_ranks_and_is_told_once(ranks, scenario, status, words):
    assert ranks[0][scenario]["status"] == status
    assert words in ranks[0][scenario]["err"]
    assert ranks[0][scenario]["err"].count("Error: ") == 1 + (scenario == "crash")  # its traceback
    assert ranks[1][scenario] == {"status": 0, "out": "", "err": ""}


def test_a_failed_run_resumes_from_rank_zeros_journal(ranks, folder):
    assert ranks[0]["resumed"]["status"] == 0
    assert 0 < read_results(folder / "resumed")["usage"]["reused_requests"] < 5 * DOCUMENTS


def test_a_plugin_makes_its_own_process_group_and_the_command_destroys_it(ranks):
    assert ranks[0]["own_group"]["status"] == 0, ranks[0]["own_group"]["err"]
    assert [rank["group_is_left"] for rank in ranks] == [False, False]


def test_an_object_that_claims_no_ranks_is_evaluated_whole_wherever_it_is_called(ranks):
    expected = ranks[0]["rank_zero_only"]["replies"]
    assert len(expected["choose"]) == 7
    assert [rank["undeclared"] for rank in ranks] == [{"replies": expected, "answered": 35}] * 2


def test_ranks_in_step_all_get_every_request(ranks):
    assert ranks[0]["declared"] == ranks[0]["undeclared"]
    assert ranks[1]["declared"] == {"replies": None, "answered": 35}


def test_an_upstream_style_data_parallel_model_gets_equal_shares(ranks):
    expected = ranks[0]["rank_zero_only"]["replies"]
    assert ranks[0]["data_parallel"] == {"replies": expected, "answered": 20}
    assert ranks[1]["data_parallel"] == {"replies": None, "answered": 20}


def test_all_ranks_of_such_a_model_ask_again_if_one_must(ranks):
    expected = ranks[0]["rank_zero_only"]["replies"]
    assert ranks[0]["one_reasons"] == {"replies": expected, "answered": 21}
    assert ranks[1]["one_reasons"] == {"replies": None, "answered": 21}


def test_a_world_with_a_missing_rank_is_refused(ranks):
    assert all("world_size" in rank["wrong_ranks"]["message"] for rank in ranks)


def test_a_rank_that_nobody_joins_gives_up_and_says_what_to_do(ranks):
    assert re.search("didn't all meet.*workers=1", ranks[0]["stood_up"]["message"])
