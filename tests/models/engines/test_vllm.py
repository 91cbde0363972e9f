"""What is particular to vLLM, against its stand-in."""

import shutil
from datetime import datetime

import pytest

from lm_eval.core.corrections import TouchedChat
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.records import Message
from lm_eval.models.vllm_causallms import VLLM
from tests.models.engines import fake_vllm
from tests.models.hf_support import LETTERS, ask, build_tokenizer, generating, logprobs, scoring

CONTEXT = "abcdefgh" * 50
SHORT = [scoring(CONTEXT, choice) for choice in ("ij", "kl", "imn")]
LONG = [scoring(CONTEXT, letter * 30) for letter in "ijk"]
SINGLE = [scoring(CONTEXT, letter) for letter in "ijk"]


@pytest.fixture
def name():
    return "vllm"


@pytest.mark.parametrize(
    ("version", "requests", "contexts"),
    [
        ("0.32.0", SINGLE, 1),
        ("0.32.0", SHORT, 1),
        ("0.33.0", LONG, 3),
        ("0.34.0rc1", LONG, 3),
        ("0.34.0", LONG, 1),
        ("0.35.0+cu130", SHORT, 1),
    ],
)
def test_a_context_is_shared_as_far_as_the_version_allows(
    checkpoint, monkeypatch, version, requests, contexts
):
    log = fake_vllm.install(monkeypatch, version)
    scores = logprobs(VLLM(checkpoint), *requests)
    assert log.computed // len(CONTEXT) == contexts
    assert scores == pytest.approx(logprobs(VLLM(checkpoint, fast=False), *requests), abs=1e-4)


def test_a_build_of_unknown_version_is_taken_for_the_oldest(checkpoint, monkeypatch):
    log = fake_vllm.install(monkeypatch, "dev", behaves_as="0.32")
    assert all(score < 0 for score in logprobs(VLLM(checkpoint), *LONG))
    assert log.computed == 3 * (len(CONTEXT) + 30)


def test_garbage_from_the_cache_is_never_scored_whatever_the_version_claims(
    checkpoint, monkeypatch
):
    fake_vllm.install(monkeypatch, "0.35.0", behaves_as="0.33")
    with pytest.raises(EvalError, match="can't be trusted"):
        ask(VLLM(checkpoint), scoring(CONTEXT, "i" * 30), scoring(CONTEXT, "i" * 29 + "j"))


@pytest.mark.parametrize(
    "arguments", [{"enable_prefix_caching": False}, {"speculative_config": {"method": "ngram"}}]
)
def test_choices_go_whole_where_token_by_token_would_not_work(checkpoint, monkeypatch, arguments):
    log = fake_vllm.install(monkeypatch, "0.32.0")
    ask(VLLM(checkpoint, **arguments), *SHORT)
    assert [call["prompt_logprobs"] for _, call in log.calls] == [1, 1, 1]


def test_many_single_token_choices_take_one_call(build, log):
    scores = logprobs(build(), *(scoring("x", letter) for letter in LETTERS))
    assert (len(set(scores)), len(log.calls)) == (len(LETTERS), 1)


def test_upstreams_arguments_reach_the_engine_by_its_names(build, log, checkpoint):
    given = {"tensor_parallel_size": 2, "gpu_memory_utilization": 0.8, "max_lora_rank": 32}
    dropped = {"swap_space": 4, "device": "cuda:0", "batch_size": "auto", "data_parallel_size": 1}
    ask(build(max_length=64, max_batch_size=8, **given, **dropped), generating("a"))
    defaults = {"seed": 1234, "tokenizer_mode": "auto", "trust_remote_code": False}
    renamed = {"model": checkpoint, "max_model_len": 64, "max_num_seqs": 8}
    assert log.starts == [given | defaults | renamed]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data_parallel_size": 2}, "data_parallel_size above 1"),
        ({"max_length": 64, "max_model_len": 64}, "give only one"),
        ({"max_model_len": 9999}, "greater than the derived"),
    ],
)
def test_what_cannot_run_is_refused_at_once(build, arguments, message):
    with pytest.raises(UsageError, match=message):
        build(**arguments)


def test_logits_are_not_taken_for_log_probabilities(build):
    lm = build(logprobs_mode="raw_logits")
    lm.check_requests([generating("a")])
    with pytest.raises(UsageError, match="logprobs_mode"):
        lm.check_requests(SINGLE)


@pytest.mark.parametrize(
    ("config", "message"),
    [('{"target_modules": ["q_proj", "lm_head"]}', "Merge the adapter"), ("{", "Can't read")],
)
def test_an_adapter_that_cannot_be_scored_is_refused(build, tmp_path, config, message):
    (tmp_path / "adapter_config.json").write_text(config)
    with pytest.raises(UsageError, match=message):
        build(lora_local_path=tmp_path).check_requests(SINGLE)


@pytest.mark.parametrize(
    ("given", "text", "touched"),
    [
        ({}, "own", True),
        ({"match_upstream": True}, "None", True),
        ({"enable_thinking": False}, "False", False),
        ({"chat_template_args": {"enable_thinking": True}}, "True", False),
    ],
)
def test_the_templates_own_default_for_thinking_applies(
    build, checkpoint, tmp_path, given, text, touched
):
    folder = shutil.copytree(checkpoint, tmp_path / "thinking")
    build_tokenizer(chat_template="{{ enable_thinking | default('own') }}").save_pretrained(folder)
    lm, chat = build(pretrained=folder, **given), (Message("user", "a"),)
    rendered = lm.render_chat(chat, template=None, now=datetime(2026, 1, 1))
    assert (rendered, isinstance(rendered, TouchedChat)) == (text, touched)


def test_template_arguments_may_be_set_on_the_object(build, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "effort")
    build_tokenizer(chat_template="{{ effort }}").save_pretrained(folder)
    lm = build(pretrained=folder)
    lm.chat_template_args = {"effort": "low"}
    assert lm.apply_chat_template([{"role": "user", "content": "a"}]) == "low"


def test_an_engine_that_dies_ends_the_run_with_one_message(build, log, monkeypatch):
    def die(self):
        raise RuntimeError("EngineCore encountered an issue.")

    monkeypatch.setattr(fake_vllm.LLMEngine, "step", die)
    with pytest.raises(EvalError, match="vLLM failed: EngineCore"):
        ask(build(), generating("a"))
    assert log.shutdowns == 1
