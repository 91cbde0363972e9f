"""Work saved, faults survived, and the decoder's scheduling, on a tiny llama."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from lm_eval.inference import attention, scheduler
from lm_eval.inference.architectures import find_support
from lm_eval.inference.jobs import (
    NOT_A_NUMBER,
    OUT_OF_MEMORY,
    Decoding,
    GenerationJob,
    ScoringJob,
    count_distinct,
    pack,
)
from lm_eval.inference.sampling import sample, uniform
from tests.inference import tiny
from tests.inference.test_families import generate_and_compare, score_and_compare


@pytest.fixture
def model():
    return tiny.build_model("llama")


def before_each_call(module, action):
    """A wrapped `forward` would send the model down the plain path, and this does not."""
    action.positionwise = True
    module.register_forward_pre_hook(action)


def limit_memory(model, positions):
    """Fail in the second layer, so that the first has already written to the cache."""

    def check(layer, inputs):
        if inputs[0].shape[:2].numel() > positions:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    before_each_call(model.model.layers[1], check)


def poison(model, token):
    with torch.no_grad():
        model.model.embed_tokens.weight[token] = math.nan


def sampled(engine, jobs):
    jobs = [replace(job, generated=[], finish_reason=None) for job in jobs]
    list(engine.generate(jobs))
    return [job.generated for job in jobs]


@settings(max_examples=20)
@given(
    st.lists(st.lists(st.integers(3, 5), min_size=2, max_size=22), min_size=1, max_size=8),
    st.integers(1, 20),
    st.sampled_from(["mistral/window", "qwen3_5_text"]),
)
def test_tree_equals_plain_for_any_branching_and_chunking(sequences, chunk, family):
    model = tiny.build_model(family, **{"sliding_window": 5} if "window" in family else {})
    jobs = [ScoringJob.causal(s[: len(s) // 2], s[len(s) // 2 :]) for s in sequences]
    engine = tiny.build_engine(model, chunk=chunk)
    assert set(score_and_compare(model, engine, jobs).values()) == {"tree"}
    prefixes = {tuple(s[:n]) for s in sequences for n in range(1, len(s))}
    assert engine.runner.positions == len(prefixes) == count_distinct(j.packed for j in jobs)


def test_a_long_prompt_is_computed_once_and_logits_only_where_scored():
    engine = tiny.build_engine(tiny.build_model("llama", max_position_embeddings=2048), chunk=512)
    prompt = [3 + i * i % 60 for i in range(1000)]
    list(engine.score([ScoringJob.causal(prompt, [choice] * 10) for choice in range(4, 8)]))
    assert engine.runner.positions == 1000 + 4 * 9
    assert engine.runner.logit_rows <= 1 + 4 * 9 + 1  # and one for the chunk with none scored


def test_scores_arrive_before_the_tree_is_finished(model):
    engine, jobs = tiny.build_engine(model, chunk=16), tiny.scoring_jobs(0)
    next(engine.score(jobs))
    assert engine.runner.positions < count_distinct(job.packed for job in jobs) / 2


@pytest.mark.parametrize(("reason", "path"), [(None, "tree"), ("asked for", "plain")])
def test_scoring_goes_on_in_smaller_pieces_after_running_out_of_memory(model, reason, path):
    limit_memory(model, 45)
    engine = tiny.build_engine(model, chunk=200, rows=16, plain_because=reason)
    assert set(score_and_compare(model, engine, tiny.scoring_jobs(1)).values()) == {path}


def test_a_request_too_big_by_itself_fails_alone(model):
    limit_memory(model, 10)
    small, big = ScoringJob.causal([3, 4], [5]), ScoringJob.causal([3] * 20, [5])
    results = tiny.build_engine(model, plain_because="asked for").score([small, big])
    assert {job: score.error for job, score, _ in results} == {small: None, big: OUT_OF_MEMORY}


def test_decoding_goes_on_after_running_out_of_memory(model):
    limit_memory(model, 30)
    engine = tiny.build_engine(model, chunk=128, sequences=8)
    paths = generate_and_compare(model, engine, tiny.generation_jobs(2, count=12))
    assert set(paths.values()) == {"decoder"}


def test_one_requests_nan_spoils_no_other(model):
    poison(model, 60)
    long_and_healthy = ScoringJob.causal(range(3, 30), [5])
    sick, healthy = ScoringJob.causal([3, 60], [5]), ScoringJob.causal([3, 61], [5])
    results = tiny.build_engine(model).score([long_and_healthy, sick, healthy])
    assert [job for job, score, _ in results if math.isnan(score.logprob)] == [sick]

    jobs = [GenerationJob(p, 2, Decoding()) for p in (list(range(3, 30)), [3, 60], [3, 61])]
    list(tiny.build_engine(model).generate(jobs))
    assert [job.error for job in jobs] == [None, NOT_A_NUMBER, None]
    assert jobs[2].generated == tiny.reference_tokens(model, jobs[2])


def test_the_probe_turns_a_wrong_fast_path_off(model, monkeypatch):
    attend = attention._attend_block
    monkeypatch.setattr(attention, "_attend_block", lambda *args: attend(*args) * 0.5)
    engine, jobs = tiny.build_engine(model), tiny.scoring_jobs(0, count=6)
    assert set(score_and_compare(model, engine, jobs).values()) == {"plain"}
    assert "probe" in next(engine.score(jobs))[2].reason


@pytest.mark.parametrize(
    ("family", "setting", "value"),
    [
        ("llama", "is_causal", False),
        ("llama", "alibi", True),
        ("llama", "_attn_implementation", "flash_attention_2"),
        ("gemma3_text", "use_bidirectional_attention", True),
    ],
)
def test_unverified_kinds_of_attention_are_refused(family, setting, value):
    model = tiny.build_model(family)
    assert find_support(model).method == "tree"
    setattr(model.config, setting, value)
    assert find_support(model).method is None


def test_a_model_with_hooks_or_code_of_its_own_is_refused(model):
    class Custom(transformers.LlamaForCausalLM):
        pass

    assert find_support(Custom(model.config)).method is None
    model.model.layers[0].register_forward_hook(lambda *args: None)
    assert find_support(model).method is None


def test_a_model_that_once_gave_its_hidden_states_keeps_the_fast_path(model):
    model(torch.tensor([[3, 4]]), output_hidden_states=True)
    assert model.model.layers[0]._forward_hooks
    paths = score_and_compare(model, tiny.build_engine(model), tiny.scoring_jobs(0, count=6))
    assert set(paths.values()) == {"tree"}


@pytest.mark.parametrize("reason", [None, "asked for"])
def test_cudnn_attention_is_off_in_every_pass_and_on_again_afterwards(model, reason):
    seen = set()
    enabled = torch.backends.cuda.cudnn_sdp_enabled
    before_each_call(model.model, lambda module, inputs: seen.add(enabled()))
    engine = tiny.build_engine(model, plain_because=reason)
    list(engine.score(tiny.scoring_jobs(0, count=3)))
    list(engine.generate(tiny.generation_jobs(0, count=3)))
    assert seen == {False} and enabled()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options", "path"),
    [
        ("LoraConfig", {"init_lora_weights": False}, "tree"),
        ("LoraConfig", {"init_lora_weights": False, "use_dora": True}, "tree"),
        ("IA3Config", {"init_ia3_weights": False}, "tree"),
        ("LoraConfig", {"init_lora_weights": False, "alora_invocation_tokens": [63]}, "plain"),
        ("PromptTuningConfig", {"num_virtual_tokens": 3}, "plain"),
    ],
)
def test_only_positionwise_adapters_take_the_tree(model, kind, options, path):
    peft = pytest.importorskip("peft")
    adapted = peft.get_peft_model(model, getattr(peft, kind)(task_type="CAUSAL_LM", **options))
    adapted.eval()
    paths = score_and_compare(adapted, tiny.build_engine(adapted), tiny.scoring_jobs(0, count=8))
    assert set(paths.values()) == {path}


@pytest.mark.slow
def test_a_multimodal_wrapper_keeps_its_text_models_window():
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config=tiny.BASE | tiny.FAMILIES["gemma3_text"] | {"initializer_range": 0.2},
        vision_config=vision | {"num_hidden_layers": 1, "image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
        initializer_range=0.2,
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    engine = tiny.build_engine(model, owned=True)
    assert set(score_and_compare(model, engine, tiny.scoring_jobs(0)).values()) == {"tree"}


def test_the_decoder_computes_a_shared_prefix_once_and_pads_nothing(model):
    jobs = tiny.generation_jobs(3, count=12, stem=40)
    jobs = list({tuple(job.prompt): job for job in jobs}.values())
    engine = tiny.build_engine(model, sequences=64)
    generate_and_compare(model, engine, jobs)
    needed = count_distinct(pack(job.prompt) for job in jobs)
    needed += sum(len(job.generated) - 1 for job in jobs)
    assert needed <= engine.runner.positions <= needed * 1.02


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("family", ["llama", "lfm2", "qwen3_5_text"])
def test_sequences_that_outgrow_the_pool_wait_and_then_go_on(family, reference, monkeypatch):
    monkeypatch.setattr(scheduler, "_HEADROOM", 0)
    model, stem = tiny.build_model(family), [7, 8, 9] * 6
    jobs = [GenerationJob(stem + [3 + i // 2] * (2 + i), 36, Decoding()) for i in range(5)]
    engine = tiny.build_engine(model, sequences=5, cache_tokens=150, reference=reference)
    assert set(generate_and_compare(model, engine, jobs).values()) == {"decoder"}
    once = count_distinct(job.tokens()[:-1].tobytes() for job in jobs)
    assert engine.runner.positions > once  # some were recomputed


def test_a_sequence_that_outgrows_the_pool_alone_gets_a_larger_one(model):
    engine = tiny.build_engine(model, cache_tokens=16, reference=True)
    paths = generate_and_compare(model, engine, [GenerationJob([3, 4], 100, Decoding())])
    assert set(paths.values()) == {"decoder"}


def test_a_repetition_penalty_stays_on_the_decoder_and_equals_generates(model):
    jobs = tiny.generation_jobs(4, decoding=Decoding(repetition_penalty=1.8))
    assert {route.path for _, route in tiny.build_engine(model).generate(jobs)} == {"decoder"}
    penalised = [tiny.reference_tokens(model, job, repetition_penalty=1.8) for job in jobs]
    assert [job.generated for job in jobs] == penalised
    assert penalised != [tiny.reference_tokens(model, job) for job in jobs]


def test_a_repetition_penalty_does_not_read_the_prompt_again_at_each_step(model, monkeypatch):
    reads, tokens = [], GenerationJob.tokens
    monkeypatch.setattr(GenerationJob, "tokens", lambda job: reads.append(job) or tokens(job))
    job = GenerationJob([3, 4], 30, Decoding(repetition_penalty=1.8))
    list(tiny.build_engine(model).generate([job]))
    assert len([read for read in reads if read is job]) <= 4
    assert job.generated == tiny.reference_tokens(model, job, repetition_penalty=1.8)


def test_beams_go_to_generate(model):
    jobs = tiny.generation_jobs(5, count=3, decoding=Decoding(other={"num_beams": 3}))
    jobs = [replace(job, budget=6) for job in jobs]
    routes = {route for _, route in tiny.build_engine(model).generate(jobs)}
    assert routes == {("generate", "the decoder doesn't implement num_beams")}
    expected = [tiny.reference_tokens(model, job, num_beams=3) for job in jobs]
    assert [job.generated for job in jobs] == expected


@pytest.mark.parametrize("other", [{}, {"typical_p": 0.9}])
def test_a_sample_depends_on_its_seed_and_not_on_neighbours_or_path(model, other):
    decoding = Decoding(temperature=1.2, top_k=30, top_p=0.95, other=other)
    jobs = [GenerationJob([3, 4] * (1 + i // 2), 8, decoding, seed=i) for i in range(4)]
    state = torch.get_rng_state()
    together = sampled(tiny.build_engine(model), jobs)
    assert together[0] != together[1]
    assert together[1:2] == sampled(tiny.build_engine(model), jobs[1:2])
    assert together == sampled(tiny.build_engine(model, plain_because="asked for"), jobs)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("decoding", "expected"),
    [
        (Decoding(temperature=1), [0.1, 0.5, 0.15, 0.25]),
        (Decoding(temperature=0.5), [0.029, 0.725, 0.065, 0.181]),
        (Decoding(temperature=1, top_k=2), [0, 0.667, 0, 0.333]),
        (Decoding(temperature=1, top_p=0.8), [0, 0.556, 0.167, 0.278]),
        (Decoding(temperature=1, min_p=0.4), [0, 0.667, 0, 0.333]),
    ],
)
def test_draws_follow_the_filtered_distribution(decoding, expected):
    draws = np.concatenate([uniform(range(-50, 50), step) for step in range(40)])
    logits = torch.tensor([0.1, 0.5, 0.15, 0.25]).log().expand(len(draws), -1)
    counts = Counter(sample(logits, decoding, draws).tolist())
    assert [counts[token] / len(draws) for token in range(4)] == pytest.approx(expected, abs=0.02)
    assert set(counts) == {token for token in range(4) if expected[token]}
