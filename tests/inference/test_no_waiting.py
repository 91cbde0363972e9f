"""The CUDA path on the meta device, whose tensors have no values that could be read back."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lm_eval.inference import memory
from lm_eval.inference.engine import decode, score_tree
from lm_eval.inference.jobs import Decoding, GenerationJob
from lm_eval.inference.model_runner import ModelRunner, Setup, find_last_blocks
from tests.inference import tiny
from tests.inference.test_families import families

pytest.importorskip("triton")
from lm_eval.inference import cuda_kernels as cuda

DEVICE = torch.device("meta")
SAMPLED = Decoding(temperature=0.8, top_k=20, top_p=0.9, min_p=0.01, repetition_penalty=1.2)


class NoWaiting(TorchDispatchMode):
    """Refuses to mix devices, except in a non-blocking copy. A download gives fives."""

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        named = named or {}
        is_copy = operator is torch.ops.aten._to_copy.default
        tensors = [x for x in tree_leaves((arguments, named)) if torch.is_tensor(x)]
        places = {x.device for x in tensors if x.dim() or is_copy}
        places |= {named.get("device") or arguments[0].device} if is_copy else set()
        into_buffer = operator is torch.ops.aten.copy_.default and arguments[2:] == (True,)
        assert len(places) < 2 or named.get("non_blocking") or into_buffer, f"{operator} waits"
        if len(places) == 2 and is_copy and arguments[0].is_meta:
            return torch.full(arguments[0].shape, 5, dtype=arguments[0].dtype)
        return operator(*arguments, **named)


class Launches(list):
    """Stands in for a kernel."""

    def __getitem__(self, grid):
        return lambda *arguments, **_: self.extend(
            x.device for x in arguments if torch.is_tensor(x)
        )


@pytest.fixture
def device(monkeypatch):
    """What needs a driver is stubbed. The log has each download's start, and each wait for one."""
    log, launches = [], Launches()

    def record_event():
        log.append("start")
        return SimpleNamespace(synchronize=lambda: log.append("wait"))

    stream = SimpleNamespace(record_event=record_event)
    monkeypatch.setattr(memory, "_ASYNCHRONOUS", DEVICE.type)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
    monkeypatch.setattr(cuda, "_attend", launches)
    monkeypatch.setattr(cuda, "_merge", launches)
    return SimpleNamespace(log=log, launches=launches)


def on_the_device(name):
    model = tiny.build_model(name)
    if "num_experts_per_tok" in tiny.TREE[name]:
        # Whether the default, a grouped product, reads the routing back depends on the chip.
        model.set_experts_implementation("batched_mm")
    engine = tiny.build_engine(model)
    list(engine.score(tiny.scoring_jobs(0, count=2)))
    layers = engine.setup.layers
    setup = Setup(cuda.TritonAttention(layers, cuda.Chip(132, 232448)), graphs=True, layers=layers)
    setup.last_blocks = find_last_blocks(model)
    return ModelRunner(model.to(DEVICE), DEVICE), setup


@pytest.mark.parametrize("name", families(tiny.TREE))
def test_chunks_and_steps_mix_no_devices_and_read_nothing_back(name, device):
    runner, setup = on_the_device(name)
    limits = tiny.build_limits(chunk=24, sequences=3)._replace(passes_ahead=1)
    scored = tiny.scoring_jobs(0, count=4)
    jobs = [GenerationJob([3, 4, 5 + i], 4, SAMPLED if i % 2 else Decoding()) for i in range(4)]
    for path, work in ((score_tree, scored), (decode, jobs)):
        device.log.clear()
        with NoWaiting():
            assert len(list(path(runner, setup, work, limits))) == len(work)
        # The host waits for a pass only once the next one is in the device's queue.
        passes = device.log.count("start")
        assert passes > 1 and device.log == ["start", *["start", "wait"] * (passes - 1), "wait"]
    assert set(device.launches) == {DEVICE}


def test_each_way_of_waiting_would_be_noticed():
    with NoWaiting():
        tensor = torch.zeros(4, device=DEVICE)
        with pytest.raises(RuntimeError, match="meta"):
            tensor.sum().item()
        for waits in (
            tensor.cpu,
            lambda: torch.ones(2).to(DEVICE),
            lambda: tensor[torch.arange(2)],
            lambda: tensor.copy_(torch.ones(4)),
        ):
            with pytest.raises(AssertionError, match="waits"):
                waits()
