"""The hf backend as its users see it, on a tiny checkpoint."""

import math
import os
import shutil
import sys
from dataclasses import replace
from datetime import datetime

import pytest
import safetensors.torch
import torch
import transformers

from lm_eval.core.backend import Instance
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Generation, Message, Reply
from lm_eval.evaluator import evaluate
from lm_eval.inference import cpu_linear as linear
from lm_eval.models.adapter import TemplateLM
from lm_eval.models.hf.checkpoint import Checkpoint
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import get_task_dict
from tests.inference import tiny
from tests.models.hf_support import (
    ask,
    build_tokenizer,
    generating,
    logprobs,
    rolling,
    save_checkpoint,
    scoring,
    values,
)
from tests.support import write_task

TEXT = "the quick brown fox jumps over the lazy dog"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture
def weightless(folder, tmp_path):
    """Anything that loads this one's weights fails."""
    ignore = shutil.ignore_patterns("*.safetensors")
    return str(shutil.copytree(folder, tmp_path / "weightless", ignore=ignore))


@pytest.mark.parametrize(
    ("size", "tokens"),
    [({}, sys.maxsize), ({"batch_size": 8}, 2**15), ({"max_batch_size": 64}, 2**18)],
)
def test_only_a_size_that_the_user_gave_bounds_the_pool(folder, size, tokens):
    lm = HFLM(folder, max_length=4096, **size)
    assert lm._inference_engine().limits.cache_tokens == tokens


def test_everything_but_answering_works_without_weights(weightless):
    lm = HFLM(weightless, batch_size="auto:4")
    assert isinstance(lm, TemplateLM)
    assert lm.identity()["max_length"] == lm.get_tokenizer_info()["max_length"] == 128
    assert lm.get_tokenizer_info()["tokenizer_bos_token"] == ["<s>", "1"]
    assert lm.get_model_info() == {
        "model_num_parameters": tiny.build_model("llama").num_parameters(),
        "model_dtype": "torch.float32",
        "model_revision": "main",
        "model_sha": "",
    }
    assert lm.count_tokens([scoring("ab", "d")]) == [3]
    assert lm.effective_generation(Generation.from_kwargs({}))["max_gen_toks"] == 256
    assert lm.get_execution_info()["paths"] == {}
    assert ask(lm) == []
    with pytest.raises(UsageError, match="Can't load the weights"):
        ask(lm, scoring("a", "b"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dtpye": "float32"}, "Did you mean 'dtype'"),
        ({"attn_implementaton": "eager"}, "Did you mean 'attn_implementation'"),
        ({"dtype": "float33"}, "bfloat16"),
        ({"batch_size": "many"}, "whole number or auto"),
        ({"max_length": 0}, "max_length=0"),
        ({"device": "cuda:99"}, "can't be used"),
        ({"tp_plan": "auto"}, "doesn't support tp_plan"),
        ({"exact_boundry": True}, "Did you mean 'exact_boundary'"),
        ({"pretrained": "/no/such/folder"}, "neither a folder nor"),
        ({"pretrained": None}, "pretrained="),
        ({"subfolder": "missing"}, "has no config.json"),
    ],
)
def test_a_bad_argument_is_explained_before_any_weights_load(weightless, arguments, message):
    with pytest.raises(UsageError, match=message):
        HFLM(**{"pretrained": weightless, **arguments})


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (scoring("a", "b"), "enable_thinking=True"),
        (generating("a", max_gen_toks=128), "no room for a prompt"),
        (generating("a", top_kk=3), "Did you mean 'top_k'"),
        (generating("a", top_p=7), "from 0 to 1"),
    ],
)
def test_an_impossible_request_is_refused_before_any_weights_load(weightless, request_, message):
    lm = HFLM(weightless, enable_thinking=True, think_end_token="</think>", parallelize=False)
    with pytest.raises(UsageError, match=message):
        lm.check_requests([request_])


def test_a_folder_without_a_tokenizer_says_so(tmp_path):
    tiny.build_model("gpt2").save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="tokenizer="):
        HFLM(tmp_path)


def test_other_arguments_reach_the_config_and_the_loader(folder):
    lm = HFLM(folder, max_position_embeddings=99, attn_implementation="eager")
    assert lm.max_length == lm.model.config.max_position_embeddings == 99
    assert lm.model.config._attn_implementation == "eager"


def test_missing_parameters_stop_the_run_unless_allowed(tmp_path):
    path = save_checkpoint(tmp_path) + "/model.safetensors"
    weights = safetensors.torch.load_file(path)
    del weights["lm_head.weight"]
    safetensors.torch.save_file(weights, path, {"format": "pt"})
    with pytest.raises(UsageError, match=r"lm_head\.weight.*allow_missing_weights"):
        ask(HFLM(tmp_path), scoring("a", "b"))
    assert logprobs(HFLM(tmp_path, allow_missing_weights=True), scoring("a", "b"))[0] < 0


def test_identity_follows_what_changes_replies_and_not_the_pace(tmp_path):
    folder = save_checkpoint(tmp_path)
    lm = HFLM(folder)
    original = lm.identity()
    ask(lm, scoring("a", "b"), generating("a"))
    assert lm.identity() == HFLM(folder, batch_size=3).identity() == original
    for change in (
        {"dtype": "bfloat16"},
        {"max_length": 50},
        {"exact_boundary": True},
        {"rms_norm_eps": 0.5},
        {"tokenizer": build_tokenizer(adds_bos=True)},
    ):
        assert HFLM(folder, **change).identity() != original
    os.utime(tmp_path / "model.safetensors", ns=(1, 1))  # as if overwritten at the same size
    assert HFLM(folder).identity() != original


@pytest.mark.parametrize(
    "version", ["REPLIES_VERSION", "transformers.__version__", "torch.__version__"]
)
def test_identity_changes_with_each_librarys_version(folder, monkeypatch, version):
    lm = HFLM(folder)
    before = lm.identity()
    monkeypatch.setattr(f"lm_eval.models.huggingface.{version}", "99.0")
    assert lm.identity() != before


def test_a_model_that_was_handed_out_is_whole_and_has_no_identity(folder, monkeypatch):
    monkeypatch.setattr(linear, "fastest_kernel", lambda dtype: linear.WidenedLinear)
    lm = HFLM(folder, device="cpu")
    before = logprobs(lm, scoring(TEXT, " a"))
    torch.testing.assert_close(lm.model.state_dict(), tiny.build_model("llama").state_dict())
    assert lm.identity() is None
    lm.model.lm_head.weight.data.zero_()
    assert logprobs(lm, scoring(TEXT, " a")) == pytest.approx([2 * math.log(1 / 64)]) != before


def test_a_lent_model_is_called_and_left_as_it_was():
    model = tiny.build_model("gpt2").train()
    seen, forward = set(), model.forward
    model.forward = lambda ids, **kw: seen.update(ids.flatten().tolist()) or forward(ids, **kw)
    modules = list(model.modules())
    lm = HFLM(model, tokenizer=build_tokenizer())
    assert logprobs(lm, scoring("ab", "de")) == logprobs(lm, scoring("ab", "de"))  # no dropout
    assert seen <= set(lm.tok_encode("abde")) and seen
    assert list(model.modules()) == modules and all(module.training for module in modules)
    assert model.config._attn_implementation == "sdpa"
    assert lm.identity() is None
    assert lm.get_execution_info()["why_not_fast"] == {"GPT2LMHeadModel.forward is patched": 2}


def test_the_plain_path_can_be_asked_for_and_agrees(folder):
    requests = [scoring(TEXT, " yes"), scoring(TEXT, " no"), scoring("", "a"), rolling(TEXT)]
    prompts = [generating(TEXT), generating("a", until=["e"])]
    fast, plain = (HFLM(folder, max_length=32, batch_size=1, fast=on) for on in (True, False))
    assert logprobs(fast, *requests) == pytest.approx(logprobs(plain, *requests), abs=1e-4)
    assert ask(fast, *prompts) == ask(plain, *prompts)
    info = fast.get_execution_info()
    assert info["paths"] == {"tree": 4, "decoder": 2}
    assert info["positions_computed"] == info["distinct_positions"]
    assert plain.get_execution_info()["why_not_fast"] == {"fast=False": 6}


def test_long_prompts_lose_their_start_and_say_so(folder):
    lm = HFLM(folder, max_length=16)
    long, kept = ask(lm, scoring(TEXT, " a"), scoring(TEXT[-15:], " a"))
    assert (long.value, long.tokens_in) == (kept.value, 17)
    assert (long.truncated, kept.truncated) == (True, False)
    long, kept = ask(lm, generating(TEXT), generating(TEXT[-4:]))
    assert (long.value, long.truncated, kept.truncated) == (kept.value, True, False)


def test_an_automatic_budget_is_what_the_prompt_leaves(folder):
    (reply,) = ask(HFLM(folder, max_length=9), generating("abd", max_gen_toks="auto"))
    assert (reply.tokens_in, reply.tokens_out, reply.finish_reason) == (3, 6, "length")


def test_what_cannot_be_scored_is_an_error_for_that_request_alone(folder):
    lm = HFLM(folder, max_length=16)
    empty, too_long, fine = ask(lm, scoring("a", ""), scoring("a", TEXT), rolling(""))
    assert "empty" in empty.error and "max_length" in too_long.error
    assert fine.value == 0


def test_a_nan_score_is_an_error(folder):
    lm = HFLM(folder)
    lm.model.model.norm.weight.data[0] = math.nan
    for reply in ask(lm, scoring("a", "b"), rolling("ab"), generating("a")):
        assert reply.value is None and "NaN" in reply.error


@pytest.mark.parametrize("add_bos_token", [None, True])
def test_a_chat_gets_exactly_one_bos(folder, add_bos_token):
    lm = HFLM(folder, tokenizer=build_tokenizer(adds_bos=True), add_bos_token=add_bos_token)
    chat = lm.render_chat((Message("user", "hi"),), template=None, now=datetime(2025, 1, 1))
    assert chat == "<s>user: hi\nassistant:"
    bare = chat.removeprefix("<s>")
    assert lm.tok_encode(chat) == lm.tok_encode(bare) and lm.tok_encode(chat).count(1) == 1
    assert ask(lm, scoring(chat, " a"), generating(chat)) == ask(
        lm, scoring(bare, " a"), generating(bare)
    )


def test_a_greedy_task_ignores_the_checkpoints_generation_config_unless_asked(folder, tmp_path):
    own = {"repetition_penalty": 5.0, "max_new_tokens": 20, "do_sample": True, "top_p": 0.5}
    penalised = save_checkpoint(tmp_path, generation=own | {"eos_token_id": [2, 3]})
    request = generating(TEXT)
    assert HFLM(penalised, match_upstream=True).effective_generation(request.generation) == {
        "until": [],
        "max_gen_toks": 20,
        "do_sample": False,
        "temperature": 0,
        "repetition_penalty": 5.0,
        "eos_token_id": [2, 3],
    }
    (original,) = ask(HFLM(folder), request)
    for fast in (True, False):
        lm = HFLM(penalised, fast=fast, use_generation_config=True)
        (reply,) = ask(lm, request)
        assert not reply.value.startswith(original.value)
        assert lm.get_execution_info()["paths"] == {"decoder" if fast else "generate": 1}
        (corrected,) = ask(HFLM(penalised, fast=fast), request)
        assert corrected == replace(original, caveats=("task_generation_settings",))
        assert reply.caveats == corrected.caveats

    class Direct(HFLM):
        def _model_generate(self, context, stop, **settings):
            return self.model.generate(context, **settings)

    assert values(Direct(penalised), request) == [original.value]


@pytest.mark.parametrize(
    ("written", "arguments", "expected"),
    [
        ({"temperature": 0.7}, {}, (0.7, 0, None)),
        ({"temperature": 0.7, "top_k": 5}, {}, (0.7, 5, None)),
        ({"do_sample": True}, {}, (0.6, 0, 0.5)),
        ({"do_sample": True}, {"use_generation_config": False}, (1, 0, None)),
        ({"temperature": 0.7}, {"match_upstream": True}, (0.7, 50, 0.5)),
    ],
)
def test_the_checkpoint_says_how_to_sample_only_if_the_task_does_not(
    tmp_path, written, arguments, expected
):
    own = {"do_sample": True, "temperature": 0.6, "top_p": 0.5}
    lm = HFLM(save_checkpoint(tmp_path, generation=own), **arguments)
    used = lm.effective_generation(Generation.from_kwargs(written))
    assert (used["temperature"], used["top_k"], used.get("top_p")) == expected


@pytest.mark.parametrize("fast", [True, False])
def test_half_precision_scores_are_summed_in_float32(folder, fast):
    def is_rounded(**arguments):
        (reply,) = ask(HFLM(folder, dtype="bfloat16", fast=fast, **arguments), rolling(TEXT))
        assert ("float32_scores" in reply.caveats) != ("softmax_dtype" in arguments)
        return torch.tensor(reply.value).bfloat16().item() == reply.value

    assert not is_rounded()
    assert is_rounded(match_upstream=True) and is_rounded(softmax_dtype="bfloat16")


def test_all_of_a_continuation_is_scored_where_a_token_spans_the_join(folder):
    request, apart = scoring("a te", "acher"), build_tokenizer().encode("a te")
    tokens = torch.tensor([apart + build_tokenizer().encode("acher")])
    rows = tiny.build_model("llama")(tokens).logits[0, :-1].log_softmax(-1)
    expected = rows.gather(1, tokens[0, 1:, None])[len(apart) - 1 :].sum().item()
    ours, upstream = (ask(HFLM(folder, match_upstream=on), request)[0] for on in (False, True))
    assert ours.value[0] == pytest.approx(expected, abs=1e-4) != upstream.value[0]
    assert ours.caveats == upstream.caveats == ("exact_boundary",)


@pytest.mark.parametrize(
    ("request_", "saved", "arguments", "stale"),
    [
        (scoring("a", "b"), Reply((-1.0, False)), {}, False),
        (scoring("a", "b"), Reply((-1.0, False)), {"dtype": "bfloat16"}, True),
        (scoring("a", "b"), Reply((-1.0, False), caveats=("exact_boundary",)), {}, True),
        (generating("a"), Reply("6"), {}, False),
        (generating("a"), Reply("<think>5"), {}, True),
        (generating("a<think>"), Reply("5"), {}, True),
        (generating("a", temperature=1), Reply("6"), {}, True),
        (generating("a", temperature=1, top_k=9), Reply("6"), {}, False),
        (generating("a"), Reply("6", "5"), {"think_end_token": "</think>"}, False),
        (generating("a"), Reply("5", "5", True), {"think_end_token": "</think>"}, True),
    ],
)
def test_a_reply_saved_without_corrections_is_stale_only_if_one_would_change_it(
    weightless, request_, saved, arguments, stale
):
    assert HFLM(weightless, **arguments).would_correct(request_, saved) == stale
    assert not HFLM(weightless, match_upstream=True, **arguments).would_correct(request_, saved)


def test_sampling_follows_the_requests_seed(folder):
    requests = [generating("a", seed, temperature=1.0) for seed in (1, 1, 2)]
    first, again, other = values(HFLM(folder), *requests)
    assert first == again != other


def test_a_direct_call_draws_from_the_callers_generator(folder):
    lm, settings = HFLM(folder), {"temperature": 1.0, "max_gen_toks": 12}

    def draw():
        return lm.generate_until([Instance("generate_until", {}, ("a", settings), 0)])[0]

    def draws(seed):
        torch.manual_seed(seed)
        return [draw(), draw()]

    assert draws(1) == draws(1)
    assert len({*draws(1), *draws(2)}) == 4
    settings["temperature"], state = 0, torch.get_rng_state()
    draw()
    assert torch.equal(state, torch.get_rng_state())


def test_so_does_evaluate(folder, tmp_path):
    def draws(seed, temperature=5.0):
        settings = {"temperature": temperature, "max_gen_toks": 6}
        tasks = get_task_dict([write_task(tmp_path, generation_kwargs=settings)])
        torch.manual_seed(seed)
        return [sample["resps"] for sample in evaluate(HFLM(folder), tasks)["samples"]["toy"]]

    assert draws(1) == draws(1) != draws(2)
    draws(3, temperature=0)
    assert torch.equal(torch.get_rng_state(), torch.manual_seed(3).get_state())


def test_a_seq2seq_model_scores_and_generates_as_one_request_at_a_time_would():
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=64, d_model=16, d_kv=4, d_ff=16, num_layers=1, decoder_start_token_id=0
    )
    config.eos_token_id, config.initializer_factor = 2, 4.0
    model, tokenizer = transformers.T5ForConditionalGeneration(config).eval(), build_tokenizer()
    lm = HFLM(model, tokenizer=tokenizer)
    pairs = [(TEXT, " yes"), ("short", " a longer answer")]
    scores = logprobs(lm, *(scoring(*pair) for pair in pairs))
    texts = values(lm, *(generating(context, max_gen_toks=3) for context, _ in pairs))
    upstream = HFLM(model, tokenizer=tokenizer, match_upstream=True)
    for pair, score, text in zip(pairs, scores, texts, strict=True):
        inputs, labels = (torch.tensor([tokenizer.encode(side)]) for side in pair)
        loss = model(inputs, labels=labels).loss.item()
        assert score == pytest.approx(-loss * labels.numel(), rel=1e-4)
        tokens = model.generate(inputs, max_length=inputs.numel() + 3)[0]
        assert text == tokenizer.decode(tokens[:4], skip_special_tokens=True) != ""
        (longer,) = values(upstream, generating(pair[0], max_gen_toks=3))
        assert longer == tokenizer.decode(tokens, skip_special_tokens=True) != text


def test_the_weights_stay_loaded_between_streams_and_the_counts_outlast_them(folder, monkeypatch):
    loads, load = [], Checkpoint.load
    monkeypatch.setattr(Checkpoint, "load", lambda *a, **k: loads.append(1) or load(*a, **k))
    lm, requests = HFLM(folder), [scoring("a", " cat"), generating("so")]
    first, engine, once = values(lm, *requests), lm._inference_engine(), lm.get_execution_info()
    assert values(lm, *requests) == first
    assert (len(loads), lm._inference_engine()) == (1, engine)
    lm.close()
    assert values(lm, *requests) == first
    assert len(loads) == 2
    thrice = lm.get_execution_info()
    assert thrice["paths"] == {"tree": 3, "decoder": 3}
    for key in ("positions_computed", "distinct_positions", "generated_tokens"):
        assert thrice[key] == 3 * once[key] > 0
