"""`megatron_lm` on a stand-in for Megatron, against `hf` with the same weights."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from lm_eval.core.errors import UsageError
from lm_eval.models import MODELS
from lm_eval.models.huggingface import HFLM
from lm_eval.models.megatron_lm import Replicas
from tests.inference import tiny
from tests.models import fake_megatron
from tests.models.hf_support import (
    ask,
    build_tokenizer,
    generating,
    logprobs,
    rolling,
    scoring,
    values,
)

LONG = "the quick brown fox jumps over the lazy dog"
EOS = 2


@pytest.fixture(autouse=True)
def megatron(monkeypatch):
    return fake_megatron.install(monkeypatch)


@pytest.fixture(scope="module")
def model():
    return tiny.build_model("llama", rms_norm_eps=0.1)


@pytest.fixture
def build(tmp_path, model):
    fake_megatron.save_checkpoint(tmp_path, model, step=7)
    build_tokenizer().save_pretrained(tmp_path / "tokenizer")
    given = {"load": str(tmp_path), "tokenizer_model": str(tmp_path / "tokenizer")}
    return lambda **arguments: MODELS.get("megatron_lm")(**given | arguments)


def reference(model, window):
    return HFLM(model, tokenizer=build_tokenizer(), max_length=window, prefix_token_id=EOS)


@pytest.mark.parametrize("rows", [1, 3])
def test_scores_are_those_of_a_window_one_token_shorter(build, model, rows):
    pairs = [("the sky is", " blue"), ("", "a cat"), (LONG, " too"), ("A:", "B"), ("A:", "C")]
    requests = [*(scoring(*pair) for pair in pairs), rolling("a cat"), rolling(LONG)]
    lm = build(seq_length=24, micro_batch_size=rows)
    expected = logprobs(reference(model, 23), *requests)
    assert logprobs(lm, *requests) == pytest.approx(expected, abs=1e-4)


def test_generation_has_the_same_text_stops_and_draws(build, model):
    whole = values(reference(model, 24), generating("so"))[0]
    requests = [generating("so"), generating(LONG), generating("so", until=[whole[4:6]])]
    requests.append(generating("a", seed=3, temperature=1.0, top_k=0, top_p=0.9))
    lm = build(seq_length=24, batch_size=3)
    assert values(lm, *requests) == values(reference(model, 24), *requests)
    assert ask(build(max_gen_toks=2), generating("so", max_gen_toks=None))[0].tokens_out == 2


def test_a_release_that_has_no_run_config_is_refused(build, monkeypatch):
    monkeypatch.delattr(fake_megatron.Megatron, "set_run_config")
    with pytest.raises(UsageError, match="or later"):
        build()


def test_with_no_context_a_tokenizers_own_bos_is_scored_only_to_match_upstream(
    build, model, tmp_path
):
    build_tokenizer(adds_bos=True).save_pretrained(tmp_path / "tokenizer")
    expected = logprobs(reference(model, 99), scoring("", "<s>a cat"), scoring("<s>a te", "ac"))
    requests = scoring("", "a cat"), scoring("a te", "ac")
    assert logprobs(build(match_upstream=True), *requests) == pytest.approx(expected)
    expected[:1] = logprobs(reference(model, 99), scoring("</s><s>", "a cat"))
    assert logprobs(build(), *requests) == pytest.approx(expected)


def test_the_budget_may_be_set_later_or_be_a_property(build, monkeypatch):
    lm = build()
    lm.max_gen_toks = 2
    assert lm.identity() == build(max_gen_toks=2).identity()
    monkeypatch.setattr(type(lm), "max_gen_toks", property(lambda self: 3), raising=False)
    assert ask(build(), generating("so", max_gen_toks=None))[0].tokens_out == 3


def test_a_setting_that_megatron_forgets_is_restored_unless_given(build, megatron):
    assert build().max_length == 128
    assert megatron.args.layernorm_epsilon == 0.1
    build(extra_args="--norm-epsilon 0.5")
    assert megatron.args.layernorm_epsilon == 0.5


def test_parameters_that_the_checkpoint_lacks_stop_the_run(build):
    with pytest.raises(UsageError, match=r"no usable value for 9 parameters.*layers\.2"):
        ask(build(num_layers=3), scoring("a", "b"))


def test_the_identity_follows_the_step_and_its_files(build, megatron, tmp_path, capsys):
    first = build().identity()
    fake_megatron.save_checkpoint(tmp_path, tiny.build_model("llama"), step=8)
    assert build(ckpt_step=7, micro_batch_size=4).identity() == first != build().identity()
    fake_megatron.save_checkpoint(tmp_path, tiny.build_model("llama"), step=7)
    assert build().identity() != first
    assert (megatron.loads, capsys.readouterr().out) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"load": "."}, "has no latest_checkpointed_iteration.txt"),
        ({"ckpt_step": 3}, "no checkpoint at .*iter_0000003"),
        ({"ckpt_step": 0}, "for the latest"),
        ({"seq_lenght": 8}, "Did you mean 'seq_length'"),
        ({"seq_length": 4096}, "max_position_embeddings must be"),
        ({"extra_args": "--no-such-flag"}, "Megatron gave up"),
        ({"devices": 2}, "torchrun"),
        ({"pipeline_model_parallel_size": 2}, "no pipeline parallelism"),
        ({"devices": 4, "tensor_model_parallel_size": 2}, "equal to devices"),
    ],
)
def test_bad_arguments_are_refused_at_once(build, arguments, message):
    with pytest.raises(UsageError, match=message):
        build(**arguments)


@pytest.mark.parametrize("setting", ["num_beams", "top_kk"])
def test_an_unknown_generation_setting_is_refused_beforehand(build, setting):
    with pytest.raises(UsageError, match=f"no generation setting '{setting}'"):
        build().check_requests([generating("a", **{setting: 2})])


def test_a_missing_megatron_is_named(build, monkeypatch):
    monkeypatch.setitem(sys.modules, "megatron.training", None)
    with pytest.raises(UsageError, match="Install the 'megatron' extra"):
        build()


def test_replicas_share_the_rows_keep_in_step_and_all_learn_the_results(model, monkeypatch):
    place, barrier, offered = threading.local(), threading.Barrier(2, timeout=20), [None, None]

    def all_gather_object(gathered, own):
        offered[place.rank] = own
        barrier.wait()
        gathered[:] = offered
        barrier.wait()

    def run(rank, count=2):
        place.rank, network = rank, fake_megatron.GPTModel(model)
        replicas = Replicas(network, count=count, rows=2, vocabulary=tiny.VOCABULARY)
        scores = [score.logprob for _, score in replicas.score(tiny.scoring_jobs(0, count=9))]
        jobs = tiny.generation_jobs(0, count=5)
        assert len(list(replicas.generate(jobs))) == len(jobs)
        return scores, [job.generated for job in jobs], network.shapes

    monkeypatch.setattr(torch.distributed, "get_rank", lambda: place.rank)
    monkeypatch.setattr(torch.distributed, "all_gather_object", all_gather_object)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run, range(2))
    scores, texts, shapes = run(0, count=1)
    assert first == second
    assert (first[0], first[1]) == (pytest.approx(scores, abs=1e-4), texts)
    assert len(first[2]) < len(shapes)


def test_the_model_stays_loaded_between_streams_and_loads_again_after_a_close(build, megatron):
    lm, request = build(), scoring("a", "b")
    assert logprobs(lm, request) == logprobs(lm, request)
    assert megatron.loads == 1
    lm.close()
    assert logprobs(lm, request)[0] < 0
    assert megatron.loads == 2
