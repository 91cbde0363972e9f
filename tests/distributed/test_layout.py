"""All that is decided or refused before Ray starts or ranks meet."""

import random
import sys
from threading import Event
from types import SimpleNamespace

import pytest

from lm_eval.config.run import RunConfig, Seeds
from lm_eval.core.backend import Backend
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Reply, Request, RequestId
from lm_eval.distributed import open_backend
from lm_eval.distributed.ranks import _on_own_gpu
from lm_eval.distributed.ray_backend import _WorkerProxy
from lm_eval.distributed.ray_cluster import Resources, gpus_named, share_of
from lm_eval.distributed.replicas import ReplicatedBackend, check_same_model, combine, merge
from lm_eval.models import MODELS
from lm_eval.models.dummy import DummyLM
from lm_eval.models.loading import Place, launched, seed_libraries
from tests.support import ask, run_cli, write_task


@pytest.fixture(autouse=True)
def ray_never_starts(monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started."))


def launch(monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("nodes", "workers", "needs", "share"),
    [
        ([(16, 0)], 3, {}, (5, 0)),
        ([(2, 0)], 5, {}, (0.333, 0)),
        ([(0, 0), (6, 0), (6, 0)], 3, {}, (3, 0)),  # 4 each would not fit
        ([(64, 8)], 4, {}, (16, 2)),
        ([(64, 8)], 4, {"gpus": 0}, (16, 0)),
        ([(64, 8)], 4, {"most_gpus": 1}, (8, 1)),
        ([(8, 1)], 2, {}, (4, 0.5)),
        ([(2, 4)], 4, {}, (0.5, 1)),
        ([(96, 0), (32, 4), (64, 4)], 4, {"gpus": 2}, (16, 2)),
    ],
)
def test_a_worker_gets_the_largest_share_that_fits(nodes, workers, needs, share):
    resources = [Resources(*node) for node in nodes]
    assert share_of(resources, workers, **{"gpus": None, "most_gpus": None, **needs}) == share


def test_engines_that_do_not_fit_are_refused_rather_than_left_waiting():
    gpus = gpus_named({"tensor_parallel_size": 2, "pipeline_parallel_size": 2, "seed": 3})
    with pytest.raises(UsageError, match=r"3 workers with 4 GPUs each.* 6 \+ 6 GPUs"):
        share_of([Resources(8, 6)] * 2, 3, gpus=gpus, most_gpus=None)


@pytest.mark.parametrize(
    ("launcher", "words", "advice"),
    [
        (False, "-M local-completions --workers 2", "num_concurrent"),
        (False, "-M dummy --ray_address auto", "needs --workers"),
        (False, "-M dummy --workers 2 --ray_address ray://127.0.0.1:1", "ray job submit"),
        (False, "-M dummy --workers 0", "--workers"),
        (False, "-M vllm -a data_parallel_size=4 --workers 2", "give only one"),
        (True, "-M local-completions", "num_concurrent"),
        (True, "-M vllm", "--workers 2"),
        (True, "-M dummy --workers 2", "not both"),
    ],
)
def test_a_layout_that_cannot_work_is_refused(
    tmp_path, capsys, monkeypatch, launcher, words, advice
):
    if launcher:
        launch(monkeypatch)
    outcome = run_cli(capsys, "--tasks", write_task(tmp_path), *words.split())
    assert outcome.status == 2
    assert advice in outcome.err


def test_a_missing_ray_names_its_extra_before_any_task_loads(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    task = write_task(tmp_path, test_split="absent")
    outcome = run_cli(capsys, "--tasks", task, "-M", "dummy", "--workers", 2)
    assert outcome.status == 2
    assert "'ray' extra" in outcome.err


def test_a_dry_run_starts_no_workers(tmp_path, capsys):
    words = ["-M", "dummy", "--workers", 2, "--dry_run"]
    assert "Nothing was sent" in run_cli(capsys, "--tasks", write_task(tmp_path), *words).out


def test_a_model_object_cannot_be_copied_to_workers(tmp_path):
    with pytest.raises(UsageError, match="name the backend"):
        ask(write_task(tmp_path), workers=2)


def test_data_parallel_size_becomes_workers_that_each_build_one_engine(monkeypatch):
    built = []
    monkeypatch.setattr(MODELS.get("vllm"), "__init__", lambda _, **given: built.append(given))
    arguments = {"data_parallel_size": 4, "tensor_parallel_size": 2}
    backend = open_backend(RunConfig(model="vllm", model_args=arguments), None, None)
    assert built == [{"tensor_parallel_size": 2}]
    assert backend.get_execution_info()["workers"] == 4


def test_rank_alone_in_the_environment_is_no_launcher(monkeypatch):
    launch(monkeypatch)
    assert launched() == Place(0, 2, 0)
    monkeypatch.delenv("LOCAL_RANK")
    assert launched() is None


@pytest.mark.parametrize(
    ("named", "used"), [(None, "cuda:3"), ("cuda:0", "cuda:3"), ("cpu", "cpu")]
)
def test_a_rank_takes_its_own_gpu(monkeypatch, named, used):
    current = []
    cuda = SimpleNamespace(
        is_available=lambda: True, device_count=lambda: 4, set_device=current.append
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    assert _on_own_gpu(RunConfig(device=named), DummyLM, Place(7, 8, 3)).device == used
    assert current == ([] if named == "cpu" else [3])


def test_copies_with_other_weights_are_refused_but_another_device_is_not():
    check_same_model({"files": [(1, 2)], "device": "cpu"}, {"files": [[1, 2]], "device": "cuda"})
    with pytest.raises(UsageError, match="differ in files"):
        check_same_model({"files": 1, "dtype": "auto"}, {"files": 2, "dtype": "auto"})


def test_copies_do_not_draw_the_same_samples():
    draws = []
    for offset in (0, 1, 0):
        seed_libraries(Seeds(), offset)
        draws.append(random.random())
    assert draws[0] == draws[2] != draws[1]


def test_counts_add_up_across_copies():
    first = {"device": "cuda:0", "kernel": "a", "positions": 3, "paths": {"tree": 1}}
    second = {"device": "cuda:1", "kernel": "a", "positions": 4, "paths": {"tree": 2, "plain": 5}}
    assert combine([first, second]) == {
        "device": "cuda:0, cuda:1",
        "kernel": "a",
        "positions": 7,
        "paths": {"tree": 3, "plain": 5},
    }


def test_every_method_of_a_backend_is_passed_on_to_a_copy():
    through_stream = {"stream", "loglikelihood", "loglikelihood_rolling", "generate_until"}
    through_stream.add("stream_resumably")
    methods = {name for name, value in vars(Backend).items() if callable(value) and name[0] != "_"}
    copy = DummyLM()
    backend = type("Streaming", (ReplicatedBackend,), {"stream": None})(copy, 2)
    passed_on = {name for name in methods if getattr(backend, name) == getattr(copy, name)}
    assert methods - passed_on == {*through_stream, "get_execution_info", "get_model_info"}
    assert backend.chat_template == copy.chat_template


def test_an_interrupt_hands_over_what_has_arrived_and_stops_the_rest():
    sent, stopped = Event(), Event()

    def remote():
        yield from "abc"
        sent.set()
        stopped.wait()

    stream = merge([remote()], (), stopped.set)
    assert next(stream) == "a"
    sent.wait()
    assert [stream.throw(KeyboardInterrupt()), next(stream)] == ["b", "c"]
    with pytest.raises(KeyboardInterrupt):
        next(stream)
    assert stopped.is_set()


def test_a_plugins_worker_says_which_saved_likelihoods_are_outdated():
    pool = SimpleNamespace(call=lambda method, *_: method == "would_correct")
    request = Request(RequestId("toy", 0), "loglikelihood", "te", "acher")
    assert _WorkerProxy(pool, RunConfig()).would_correct(request, Reply((-1.0, False)))
