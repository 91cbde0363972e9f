"""The CUDA kernel without a GPU: run by Triton's interpreter, and compiled for three chips."""

import json
import os
import subprocess
import sys

import pytest
import torch

from lm_eval.inference.attention import Layer, Style
from lm_eval.inference.tuning import KERNEL, Tuner, check_kernel
from tests.inference import tiny
from tests.inference.test_attention import CPU, LAYERS, assert_attends_rightly
from tests.inference.test_families import families, generate_and_compare, score_and_compare
from tests.inference.test_tuning import fail

pytest.importorskip("triton")
from lm_eval.inference import cuda_kernels as cuda
from lm_eval.inference.cuda_kernels import Chip, TritonAttention

interpreted = pytest.mark.skipif(
    not os.environ.get("TRITON_INTERPRET"), reason="test_cuda.py runs the kernel on the GPU"
)
SMALL_CHIP = Chip(processors=2, shared_memory=101376)


@interpreted
@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_the_kernel_is_each_sequences_own_attention(layer):
    layer = layer._replace(heads=min(layer.heads, 33))  # the interpreter is slow
    assert_attends_rightly(TritonAttention([layer], SMALL_CHIP), layer, longest=140, count=5)


@interpreted
def test_a_long_context_is_split_into_more_parts_than_one_merge_takes(monkeypatch):
    monkeypatch.setattr(cuda, "_PARTS_AT_ONCE", 2)
    layer = Layer(1, 1, 16, 16, Style(0.25, sinks=torch.ones(1)))
    assert_attends_rightly(TritonAttention([layer], SMALL_CHIP), layer, longest=400, count=2)


@interpreted
def test_the_kernel_passes_its_start_up_check_in_half_precision():
    layers = [LAYERS["window and cap"]]
    assert check_kernel(TritonAttention(layers, SMALL_CHIP), layers, CPU, torch.float16) is None


@interpreted
@pytest.mark.parametrize("name", families(tiny.TREE))
def test_each_family_gets_its_scores_and_texts_from_the_kernel(name, monkeypatch):
    def choose_kernel(tuner, sample):
        tuner._setup.attention = TritonAttention(tuner._setup.layers, Chip(1, 101376))
        tuner._setup.graphs = True

    monkeypatch.setattr(Tuner, "choose_kernel", choose_kernel)
    model = tiny.build_model(name)
    engine = tiny.build_engine(model, chunk=64, reference=True)
    paths = score_and_compare(model, engine, tiny.scoring_jobs(0, count=4))
    jobs = tiny.generation_jobs(0, count=3, stem=12)
    for job in jobs:
        job.budget = 3
    assert set((paths | generate_and_compare(model, engine, jobs)).values()) == {"tree", "decoder"}
    assert engine.describe()["attention_kernel"] == "triton"
    assert not engine.describe()["left_out"]


def test_a_kernel_that_raises_in_mid_run_costs_no_score(monkeypatch):
    def choose_kernel(tuner, sample):
        tuner._setup.attention = TritonAttention(tuner._setup.layers, SMALL_CHIP)

    monkeypatch.setattr(Tuner, "choose_kernel", choose_kernel)
    monkeypatch.setattr(TritonAttention, "launches", fail)
    model = tiny.build_model("llama")
    engine = tiny.build_engine(model)
    assert set(score_and_compare(model, engine, tiny.scoring_jobs(0, count=4)).values()) == {"tree"}
    assert engine.describe()["left_out"] == {KERNEL: "RuntimeError: no kernel image"}


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "limit"), [(80, 166912), (89, 101376), (90, 232448)])
def test_the_kernel_compiles_within_each_chips_shared_memory(capability, limit, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.inference.compile_kernel", str(capability), str(limit)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    used = json.loads(done.stdout)
    assert max(used.values()) <= limit, used
    assert min(size for name, size in used.items() if "_attend" in name) > 0
