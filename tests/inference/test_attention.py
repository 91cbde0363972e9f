"""The reference against attention written out, and the CPU's kernel against the reference."""

import math

import numpy as np
import pytest
import torch

from lm_eval.inference import cpu_kernels
from lm_eval.inference.attention import Attention, Layer, Planner, Style
from lm_eval.inference.cpu_kernels import NativeAttention
from lm_eval.inference.jobs import Decoding, GenerationJob
from lm_eval.inference.scheduler import Scheduler
from lm_eval.inference.tuning import check_kernel
from tests.inference import tiny

CPU = torch.device("cpu")
LAYERS = {
    "grouped": Layer(6, 2, 64, 64, Style(0.125)),
    "ungrouped": Layer(2, 2, 80, 80, Style(0.1)),
    "one key head": Layer(71, 1, 8, 8, Style(0.3)),
    "unequal widths": Layer(2, 2, 24, 6, Style(0.2)),
    "window and cap": Layer(4, 2, 16, 16, Style(0.25, 33, 1.5)),
    "window and sinks": Layer(4, 1, 16, 16, Style(0.25, 5, None, torch.tensor([-9, 0, 2, 30.0]))),
}


def written_out(query, keys, values, style):
    """The last position's attention over a whole sequence, in float64."""
    group = len(query) // keys.shape[1]
    keys, values = (x[-(style.window or 0) :].repeat_interleave(group, 1) for x in (keys, values))
    scores = torch.einsum("hw,khw->hk", query.double(), keys.double()) * style.scale
    if style.softcap:
        scores = style.softcap * torch.tanh(scores / style.softcap)
    total = scores.exp().sum(1, keepdim=True)
    total += 0 if style.sinks is None else style.sinks.double().exp()[:, None]
    return torch.einsum("hk,khw->hw", scores.exp() / total, values.double()).float()


def assert_attends_rightly(attention, layer, device=CPU, longest=300, count=12):
    """A position's states depend on its tokens so far, and unwritten slots hold NaN."""
    prompts = tiny.branching_sequences(0, count, longest)
    jobs = [GenerationJob(prompt, 1 + i % 4, Decoding()) for i, prompt in enumerate(prompts)]
    scheduler = Scheduler(jobs, pages=1000, max_seqs=9)
    sequences = [job.prompt + [3] * job.budget for job in scheduler.jobs]
    shapes = (layer.heads, layer.key_width), layer[1:3], (layer.key_heads, layer.value_width)
    generator = torch.Generator().manual_seed(0)
    tables = [torch.randn(997, *shape, generator=generator) for shape in shapes]
    codes = [np.cumsum(np.square(tokens)) % 997 for tokens in sequences]
    pool = attention.allocate(layer, scheduler.table.size, torch.empty(0, device=device))
    for states in pool:
        states.fill_(math.nan)
    planner = Planner(attention.blocks(device), {layer.style.window})
    style = layer.style
    on_device = style if style.sinks is None else style._replace(sinks=style.sinks.to(device))
    while step := scheduler.next_step(150):
        rows, decoding = step.batch.rows(), len(step.batch.seq_ids)
        arrays = planner.arrays(scheduler.table, rows, decoding)
        plan = planner.plan(
            {k: torch.from_numpy(v).to(device) for k, v in arrays.items()}, decoding
        )
        paths = [codes[r][: p + 1] for r, p in zip(rows.ranks, rows.positions, strict=True)]
        states = [table[[path[-1] for path in paths]].to(device) for table in tables]
        expected = [written_out(tables[0][p[-1]], tables[1][p], tables[2][p], style) for p in paths]
        output = attention.attend(*states, pool, plan, on_device).cpu()
        torch.testing.assert_close(output, torch.stack(expected), atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_the_reference_is_each_sequences_own_attention(layer):
    assert_attends_rightly(Attention(), layer)


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_the_native_kernel_is_each_sequences_own_attention(layer):
    assert_attends_rightly(NativeAttention([layer], torch.float32), layer)


@pytest.mark.parametrize(
    ("dtype", "instructions"),
    [
        (torch.bfloat16, None),
        (torch.float16, None),
        pytest.param(torch.float32, "AVX2", marks=pytest.mark.slow),
        pytest.param(torch.float32, "DEFAULT", marks=pytest.mark.slow),
    ],
)
def test_the_native_kernel_in_each_precision_and_vector_width(dtype, instructions, monkeypatch):
    if instructions == "AVX2" and "AVX" not in torch.backends.cpu.get_cpu_capability():
        pytest.skip("this processor has no AVX2")
    if instructions:
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    layers = list(LAYERS.values())
    assert check_kernel(NativeAttention(layers, dtype), layers, CPU, dtype) is None


def test_without_a_compiler_the_reference_runs_and_the_reason_is_recorded(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(cpu_kernels, "_load", cpu_kernels._load.__wrapped__)
    engine = tiny.build_engine(tiny.build_model("llama"))
    assert {route.path for *_, route in engine.score(tiny.scoring_jobs(0, count=4))} == {"tree"}
    assert engine.describe()["attention_kernel"] == "reference"
    assert "no-such-compiler" in engine.describe()["left_out"]["the attention kernel"]
