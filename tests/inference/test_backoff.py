import pytest
import torch

from lm_eval.inference.cpu_kernels import NativeAttention
from lm_eval.inference.jobs import Decoding, GenerationJob, ScoringJob
from lm_eval.inference.memory import run_with_backoff
from tests.inference import tiny
from tests.inference.test_families import generate_and_compare, score_and_compare

LIMITS = tiny.build_limits(chunk=512)
JOBS = [ScoringJob.causal([3] * (1 + i), [4]) for i in range(500)]


@pytest.mark.parametrize("generating", [False, True])
def test_a_request_too_long_for_the_cache_leaves_the_fast_path_alone(monkeypatch, generating):
    allocate = NativeAttention.allocate

    def limited(kernel, layer, pages, like):
        if pages > 56:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return allocate(kernel, layer, pages, like)

    monkeypatch.setattr(NativeAttention, "allocate", limited)
    model = tiny.build_model("llama", max_position_embeddings=1024)
    engine = tiny.build_engine(model, chunk=128)
    passes, call = [], engine.runner.forward
    engine.runner.forward = lambda *args, **kwargs: passes.append(1) or call(*args, **kwargs)
    prompts, greedy = [[3] * 900, *([5, 6, 7 + i] for i in range(6))], Decoding()
    if generating:
        paths = generate_and_compare(model, engine, [GenerationJob(p, 2, greedy) for p in prompts])
    else:
        paths = score_and_compare(model, engine, [ScoringJob.causal(p, [4]) for p in prompts])
    assert [job.length >= 900 for job in paths if paths[job] in ("plain", "generate")] == [True]
    assert len(passes) < 30


def attempts(fails):
    """The limits that each job finished under, and how many starts that took."""
    starts = []

    def run(jobs, limits):
        starts.append(limits)
        for job in reversed(jobs):
            if fails(job, limits):
                raise MemoryError
            yield job, limits

    return dict(run_with_backoff(JOBS, LIMITS, run)), len(starts)


def test_limits_shrink_for_a_hard_job_and_grow_back():
    used, _ = attempts(lambda job, limits: job is JOBS[-1] and limits.chunk > 128)
    assert len(used) == len(JOBS)
    assert (used[JOBS[-1]].chunk, used[JOBS[0]]) == (128, LIMITS)


def test_the_others_get_the_whole_space_once_a_hopeless_job_is_left_out():
    used, _ = attempts(lambda job, limits: job is JOBS[-1])
    assert used == dict.fromkeys(JOBS[:-1], LIMITS)


def test_lasting_shortage_costs_few_new_starts():
    used, starts = attempts(lambda job, limits: limits.chunk > 256)
    assert len(used) == len(JOBS) and starts <= 10
    used, starts = attempts(lambda job, limits: True)
    assert not used and starts <= 50
