"""The benchmark scripts' arithmetic and parts. No time is asserted."""

import math
import sys
from importlib import import_module
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[1] / "scripts"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return import_module


def test_the_least_time_is_that_of_products_or_of_reading_whichever_is_longer(script):
    limits = script("benchmark_limits").Limits(
        100, 10, body=40, head=10, weight_bytes=100, cache_bytes=1
    )
    scoring = {"distinct_positions": 10, "logit_rows": 5, "generated_tokens": 0}
    assert limits.run(scoring, [0] * 5) == 2 * (400 + 50) / 100
    assert limits.decoding(steps=1, tokens=2, positions_read=20) == 12
    assert limits.decoding(steps=1, tokens=50, positions_read=20) == 50
    # Prompts of ten positions in all, and then two steps that read 12 positions on average.
    generating = {"distinct_positions": 14, "generated_tokens": 6}
    assert limits.run(generating, [3, 3]) == pytest.approx(8.4 + (200 + 24) / 10)


def test_the_large_shape_has_the_parameters_of_llama_8b(script):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(**script("benchmark_models").SHAPES["llama-8b"])
    with torch.device("meta"):
        assert AutoModelForCausalLM.from_config(config).num_parameters() == 8_030_261_248


def test_a_random_checkpoint_decodes_with_no_download(script, tmp_path, monkeypatch):
    models, limits = script("benchmark_models"), script("benchmark_limits")
    monkeypatch.setitem(models.SHAPES, "padded", models.SHAPES["narrow"] | {"vocab_size": 400})
    models.write_checkpoint(tmp_path / "model", "padded", ["a b c d e f g h"] * 2, "cpu", "float32")
    device = limits.Limits(1, math.inf, body=1, head=1, weight_bytes=0, cache_bytes=0)
    step, least = limits.time_decode_step(f"pretrained={tmp_path}/model", "cpu", device, 3, (2, 4))
    assert (math.isfinite(step), least) == (True, 12)


def test_upstream_never_sees_our_checkout(script, monkeypatch):
    runs = script("benchmark_runs")
    monkeypatch.setenv("PYTHONPATH", f"{SCRIPTS.parent}:/libraries")
    assert runs.Program(Path("python")).environment()["PYTHONPATH"] == "/libraries"


def test_a_process_is_ended_when_the_time_is_up(script, tmp_path):
    runs = script("benchmark_runs")
    with pytest.raises(runs.RunFailedError, match="no time"):
        runs.time_process(
            [sys.executable, "-c", "import signal; signal.pause()"], {}, tmp_path, 0.01
        )


def test_the_fastest_batch_size_that_ran_is_shown_and_our_arguments_stay_ours(
    script, tmp_path, monkeypatch, capsys
):
    benchmark, runs = script("benchmark"), script("benchmark_runs")
    work = {
        "distinct_positions": 2,
        "positions_computed": 2,
        "logit_rows": 0,
        "generated_tokens": 0,
    }
    work |= {"model_seconds": 5, "paths": {"tree": 1}}

    def measure(program, arguments, timeout):
        ours = program == runs.OURS
        assert ("--match_upstream" in arguments, "engine=reference" in arguments[3]) == (ours, ours)
        if arguments[-1] == "64":
            raise runs.RunFailedError("it failed")
        seconds = 10 if ours else {"1": 80, "8": 40}[arguments[-1]]
        return runs.Measurement(seconds, 0, 1, {}, work, {"request": -1.0}, [0])

    monkeypatch.setattr(benchmark, "measure", measure)
    monkeypatch.setattr(benchmark, "find_upstream", lambda options: None)
    monkeypatch.setattr(sys, "argv", ["", "--batch_sizes=1,8,64", "--our_args=engine=reference"])
    timing = benchmark.Benchmark(benchmark.parse_options(), tmp_path)
    timing.limits = benchmark.Limits(1, 1, body=1, head=1, weight_bytes=0, cache_bytes=0)
    timing.run("bbh")
    assert capsys.readouterr().out.splitlines() == [
        "| bbh | ours | 10.0 |  | 1 | 40.0% | 80% in the model; 2 positions; path tree |",
        "| bbh | upstream, hf, batch 64 |  |  |  |  | not timed: it failed |",
        "| bbh | upstream, hf, batch 8 | 40.0 | 4.0 | 1 | 10.0% | scores agree; within 0e+00 |",
    ]
