"""Capture and replay, on a stand-in for CUDA graphs that repeats operators on the same memory."""

import warnings
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from lm_eval.inference import model_runner, tuning
from lm_eval.inference.cpu_kernels import NativeAttention
from lm_eval.inference.jobs import Decoding, GenerationJob
from tests.inference import tiny
from tests.inference.test_engine import before_each_call
from tests.inference.test_families import families, generate_and_compare


class Graph(TorchDispatchMode):
    """As on a GPU, a capture changes nothing, and no Python of the model runs in a replay."""

    def __init__(self):
        super().__init__()
        self.launches, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "a capture can't read"
        if operator._schema.is_mutable:
            self.overwritten.append((arguments[0], arguments[0].clone()))
        result = operator(*arguments, **named or {})
        self.launches.append((lambda: operator(*arguments, **named or {}), result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for launch, result in self.launches:
            for old, new in zip(tree_leaves(result), tree_leaves(launch()), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def cuda(monkeypatch):
    state, attend = SimpleNamespace(graphs=[], capturing=None, mode=0), NativeAttention.attend

    @contextmanager
    def capture(graph, pool, stream, mode):
        state.graphs.append(graph)
        state.capturing = graph
        with graph:
            yield
        state.capturing = None
        for tensor, values in reversed(graph.overwritten):
            tensor.copy_(values)

    def launch(kernel, query, key, value, *rest):
        """Like Triton's kernel, the CPU's knows its inputs only by address and size."""
        if not state.capturing:
            return attend(kernel, query, key, value, *rest)
        with _disable_current_modes():
            output = value.new_zeros(*query.shape[:2], value.shape[2])
        state.capturing.launches.append((lambda: attend(kernel, query, key, value, *rest), output))
        return output

    def choose_kernel(tuner, sample):
        tuner._setup.attention = NativeAttention(tuner._setup.layers, torch.float32)

    stand_ins = dict.fromkeys(("graph_pool_handle", "current_stream"), lambda: None)
    stand_ins |= {
        "CUDAGraph": Graph,
        "graph": capture,
        "Stream": nullcontext,
        "stream": nullcontext,
    }
    stand_ins["get_sync_debug_mode"] = lambda: state.mode
    stand_ins["set_sync_debug_mode"] = lambda mode: setattr(state, "mode", mode)
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(model_runner, "_CAPTURING", "cpu")
    monkeypatch.setattr(NativeAttention, "attend", launch)
    monkeypatch.setattr(tuning.Tuner, "choose_kernel", choose_kernel)
    return state


def generate(model):
    """Twelve sequences that end one by one, so that each size from 16 down is replayed."""
    engine = tiny.build_engine(model, reference=True, sequences=12, chunk=500)
    jobs = [GenerationJob([7] * 10 + [3 + i], 2 + i, Decoding()) for i in range(12)]
    assert set(generate_and_compare(model, engine, jobs).values()) == {"decoder"}
    return engine.describe()["left_out"]


@pytest.mark.parametrize("name", families(["llama", "gemma2", "gpt_oss", "lfm2", "qwen3_5_text"]))
def test_a_replay_needs_nothing_but_its_buffers(name, cuda):
    assert not generate(tiny.build_model(name))
    assert len(cuda.graphs) == 3 + 4  # the check's sizes, and the run's
    assert all(graph.replays for graph in cuda.graphs)


def test_lists_that_outgrow_their_buffer_get_a_new_graph(cuda):
    model = tiny.build_model("llama")
    engine = tiny.build_engine(model, reference=True)
    generate_and_compare(model, engine, [GenerationJob([3], 70, Decoding())])
    assert len(cuda.graphs) == 3 + 2 and not engine.describe()["left_out"]


@pytest.mark.parametrize(("most_rows", "captured"), [(8, 3 + 3), (0, 0)])
def test_a_size_whose_steps_wait_is_never_captured(most_rows, captured, cuda):
    def wait(module, inputs):
        if inputs[0].shape[1] > most_rows:
            assert not cuda.capturing
            if cuda.mode == "warn":
                warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    model = tiny.build_model("llama")
    before_each_call(model.model.layers[1].mlp, wait)
    everywhere = {tuning.GRAPHS: "the model waits for the device in every step"}
    assert generate(model) == ({} if captured else everywhere)
    assert (len(cuda.graphs), cuda.mode) == (captured, 0)


def test_a_kernel_that_only_a_large_capture_misses_changes_no_reply(cuda):
    def on_another_stream(module, inputs):
        with _disable_current_modes() if inputs[0].shape[1] > 8 else nullcontext():
            return (inputs[0].clone(),)

    model = tiny.build_model("llama")
    before_each_call(model.model.layers[1].mlp, on_another_stream)
    assert "with 16 rows, its result differs" in generate(model)[tuning.GRAPHS]
