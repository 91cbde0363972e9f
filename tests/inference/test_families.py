"""Every family that the fast paths accept, against one plain pass for each request."""

import pytest

from lm_eval.inference import architectures
from lm_eval.inference.jobs import ScoringJob, count_distinct
from tests.inference import tiny

QUICK = {"llama", "gemma2", "phi3/longrope", "lfm2", "qwen3_5_text", "bloom"}


def families(names):
    return [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in names]


def score_and_compare(model, engine, jobs):
    """Returns each job's path."""
    results = list(engine.score(jobs))
    assert sorted(id(job) for job, _, _ in results) == sorted(map(id, jobs))
    for job, score, _ in results:
        logprob, is_greedy = tiny.reference_score(model, job)
        assert score.logprob == pytest.approx(logprob, abs=1e-4, rel=2e-6)
        assert score.is_greedy == is_greedy
    return {job: route.path for job, _, route in results}


def generate_and_compare(model, engine, jobs):
    paths = {job: route.path for job, route in engine.generate(jobs)}
    assert [job.generated for job in jobs] == [tiny.reference_tokens(model, job) for job in jobs]
    return paths


def test_every_listed_family_has_a_tiny_model():
    tested = {name.partition("/")[0] for name in tiny.FAMILIES}
    assert tested >= architectures.TREE_FAMILIES | architectures.WINDOWED_FAMILIES
    assert tested >= architectures.HYBRID_FAMILIES
    assert tested >= architectures.COPY_FAMILIES | architectures.STEPWISE_FAMILIES


@pytest.mark.parametrize("name", families(tiny.TREE))
def test_tree_equals_plain_and_computes_each_position_once(name):
    model = tiny.build_model(name)
    for seed, (chunk, reference) in enumerate([(7, False), (32, True), (1000, False)]):
        jobs = tiny.scoring_jobs(seed, count=16)
        engine = tiny.build_engine(model, chunk=chunk, reference=reference, owned=seed > 0)
        assert set(score_and_compare(model, engine, jobs).values()) == {"tree"}
        assert engine.runner.positions == count_distinct(job.packed for job in jobs)
        assert not engine.describe()["left_out"]
        engine.disown()


@pytest.mark.parametrize("name", families(tiny.TREE))
def test_decoder_equals_generate(name):
    model = tiny.build_model(name)
    for seed, (chunk, stem) in enumerate([(7, 0), (32, 12)]):
        jobs = tiny.generation_jobs(seed, count=6, stem=stem)
        engine = tiny.build_engine(
            model, chunk=chunk, sequences=3, owned=seed > 0, reference=not seed
        )
        assert set(generate_and_compare(model, engine, jobs).values()) == {"decoder"}
        assert not engine.describe()["left_out"]


@pytest.mark.parametrize("name", families(tiny.LIMITED))
def test_requests_past_a_length_limit_leave_the_fast_path(name):
    model = tiny.build_model(name)
    limit = tiny.LIMIT - 1 if name == "llama/dynamic" else tiny.LIMIT
    at_the_edge = [ScoringJob.causal(range(3, 3 + n), [7]) for n in range(limit - 1, limit + 3)]
    paths = score_and_compare(model, tiny.build_engine(model), tiny.scoring_jobs(0) + at_the_edge)
    assert paths == {job: "tree" if job.length <= limit else "plain" for job in paths}

    paths = generate_and_compare(model, tiny.build_engine(model), tiny.generation_jobs(0))
    fits = {job: len(job.prompt) + job.budget <= limit for job in paths}
    assert paths == {job: "decoder" if fits[job] else "generate" for job in paths}
    assert set(fits.values()) == {True, False}


@pytest.mark.parametrize("name", families(tiny.COPIED))
def test_recurrent_and_slot_counting_models_copy_their_state(name):
    model = tiny.build_model(name)
    stem = [3 + i * 7 % 50 for i in range(104)]
    # Two levels of sharing, equal inputs, and then requests that share too little.
    jobs = [ScoringJob.causal(stem[:40] + [9] * 36, tail) for tail in ([4, 5], [6, 7], [6, 8])]
    jobs += [ScoringJob.causal(stem, tail) for tail in ([4, 5, 6], [7, 8], [9])]
    engine = tiny.build_engine(model)
    paths = score_and_compare(model, engine, jobs + tiny.scoring_jobs(0, count=6, longest=20))
    assert {paths[job] for job in jobs} == {"cache_copy"}
    assert set(paths.values()) == {"cache_copy", "plain"}
    assert engine.runner.positions < sum(job.length for job in paths) * 0.6


@pytest.mark.parametrize("name", families(tiny.UNSUPPORTED))
def test_unlisted_models_take_the_plain_path(name):
    model = tiny.build_model(name)
    paths = score_and_compare(model, tiny.build_engine(model), tiny.scoring_jobs(0, count=10))
    assert set(paths.values()) == {"plain"}


@pytest.mark.parametrize("name", families(tiny.HYBRID | tiny.COPIED | tiny.UNSUPPORTED))
def test_batched_generate_equals_one_at_a_time(name):
    model = tiny.build_model(name)
    engine = tiny.build_engine(model, plain_because="asked for")
    paths = generate_and_compare(model, engine, tiny.generation_jobs(1, count=6))
    assert set(paths.values()) == {"generate"}
