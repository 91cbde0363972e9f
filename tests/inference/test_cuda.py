"""The fast paths on a GPU. The models are built here, so nothing is downloaded."""

import pytest
import torch

from lm_eval.inference.engine import Engine
from lm_eval.inference.jobs import Decoding, GenerationJob
from lm_eval.inference.memory import choose_limits
from lm_eval.inference.model_runner import ModelRunner
from lm_eval.inference.tuning import Choices
from tests.inference import tiny
from tests.inference.test_attention import LAYERS, assert_attends_rightly
from tests.inference.test_families import generate_and_compare, score_and_compare

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
SIZES = {"weight_bytes": 0, "hidden_size": 4096, "vocabulary": 150_000, "batch": 64, "window": 128}


def engine_for(model, **choices):
    limits = choose_limits(model.device, **SIZES)
    return Engine(ModelRunner(model, model.device), limits, owned=True, choices=Choices(**choices))


def test_chunks_and_cache_follow_the_free_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 0)

    def limits(gib):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (gib * 2**30, 80 * 2**30))
        return choose_limits(torch.device("cuda"), **SIZES)

    assert (limits(2).chunk, limits(60).chunk) == (512, 8192)
    assert limits(2).cache_bytes + limits(2).logit_rows * 150_000 * 4 < 2 * 2**30
    assert (limits(60).sequences, limits(60).passes_ahead) == (1024, 1)


@needs_gpu
@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_the_kernel_is_each_sequences_own_attention(layer):
    from lm_eval.inference.cuda_kernels import Chip, TritonAttention

    device = torch.device("cuda")
    assert_attends_rightly(TritonAttention([layer], Chip.of(device)), layer, device)


@needs_gpu
@pytest.mark.parametrize(
    "name", ["llama", "gpt2", "gemma2", "gpt_oss", "deepseek_v3", "qwen3_5_text"]
)
def test_float32_equals_the_plain_path(name):
    model = tiny.build_model(name).cuda()
    engine = engine_for(model)
    paths = score_and_compare(model, engine, tiny.scoring_jobs(0))
    paths |= generate_and_compare(model, engine, tiny.generation_jobs(0, stem=12))
    assert set(paths.values()) == {"tree", "decoder"}
    assert engine.describe()["attention_kernel"] == "triton"
    # A mixture of experts may read its routing back, and then can't be captured.
    assert engine.describe()["cuda_graphs"] or name in ("gpt_oss", "deepseek_v3")


@needs_gpu
def test_compiled_layers_inside_graphs_equal_the_plain_path():
    model = tiny.build_model("llama").cuda()
    engine = engine_for(model, compile_layers=True)
    score_and_compare(model, engine, tiny.scoring_jobs(0))
    generate_and_compare(model, engine, tiny.generation_jobs(0, count=40, stem=12))
    assert engine.describe()["compiled_layers"] and not engine.describe()["left_out"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_bfloat16_is_no_further_from_float32_than_the_plain_path(device):
    exact = tiny.build_model("llama").to(device, torch.bfloat16).float()
    model, jobs = tiny.build_model("llama").to(device, torch.bfloat16), tiny.scoring_jobs(0, 200)
    truth = {job: tiny.reference_score(exact, job)[0] for job in jobs}

    def error(reason):
        engine = tiny.build_engine(model, chunk=512, plain_because=reason)
        engine.runner.softmax_dtype = torch.float32
        return sum(abs(score.logprob - truth[job]) for job, score, _ in engine.score(jobs))

    assert error(None) < 1.15 * error("asked for")  # both are sums of random roundings


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_attention_stays_near_float32(device, dtype):
    exact = tiny.build_model("llama").to(device, dtype).float()
    engine = tiny.build_engine(tiny.build_model("llama").to(device, dtype))
    for job, score, route in engine.score(tiny.scoring_jobs(0)):
        assert route.path == "tree"
        assert score.logprob == pytest.approx(tiny.reference_score(exact, job)[0], rel=0.03)
    for job, route in engine.generate(tiny.generation_jobs(0, stem=12)):
        assert route.path == "decoder"
        tokens = torch.tensor([job.prompt + job.generated[:-1]], device=device)
        logits = exact(tokens).logits[0, len(job.prompt) - 1 :].detach()
        chosen = logits[range(len(job.generated)), job.generated]
        assert (logits.amax(-1) - chosen).max() < 0.15  # rounding may swap near-ties


@needs_gpu
def test_the_host_never_waits_for_the_devices_whole_queue():
    """It waits only for the event of the pass before, which this mode doesn't count."""
    engine = engine_for(tiny.build_model("llama").cuda())
    sampled = Decoding(temperature=0.8, top_k=20, top_p=0.9, min_p=0.01, repetition_penalty=1.2)
    jobs = [GenerationJob([3 + i, 4], 40, sampled, seed=i) for i in range(20)]
    replies = engine.generate([*jobs, GenerationJob([3], 5, sampled)])
    next(replies)  # the checks and the capture, which do wait, are over
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(replies)) == len(jobs)
        assert len(list(engine.score(tiny.scoring_jobs(1, count=300)))) == 300
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not engine.describe()["left_out"]
