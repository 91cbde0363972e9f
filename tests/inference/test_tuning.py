"""A speed-up that disagrees or raises is left out and recorded, and the results stay right."""

import copy

import pytest
import torch

from lm_eval.inference import model_runner, tuning
from lm_eval.inference.architectures import modelling_code
from lm_eval.inference.cpu_kernels import NativeAttention
from lm_eval.inference.jobs import Decoding, GenerationJob
from tests.inference import tiny
from tests.inference.test_families import generate_and_compare, score_and_compare


def run_both(model, engine):
    paths = score_and_compare(model, engine, tiny.scoring_jobs(0, count=8))
    paths |= generate_and_compare(model, engine, tiny.generation_jobs(0, stem=12))
    assert set(paths.values()) == {"tree", "decoder"}
    return engine.describe()


def fail(*arguments, **named):
    raise RuntimeError("no kernel image\nand a long trace")


@pytest.fixture
def traced(monkeypatch):
    """The compiler's front end alone, which is quick. The list gets each graph that it made."""
    made, compile_ = [], torch.compile
    torch.compiler.reset()

    def backend(graph, inputs):
        made.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda f, **named: compile_(f, backend=backend, **named))
    return made


@pytest.mark.parametrize(
    ("family", "mistake"),
    [
        ("mistral/window", {"window": 10**6}),
        ("gemma2", {"softcap": None}),
        ("gpt_oss", {"sinks": None}),
    ],
)
def test_a_kernel_that_forgets_part_of_a_style_is_left_out(family, mistake, monkeypatch):
    attend = NativeAttention.attend

    def careless(kernel, query, key, value, pool, plan, style):
        plan.by_window[None] = plan.sections(style.window)
        return attend(kernel, query, key, value, pool, plan, style._replace(**mistake))

    monkeypatch.setattr(NativeAttention, "attend", careless)
    model = tiny.build_model(family, attn_implementation="eager")
    record = run_both(model, tiny.build_engine(model))
    assert record["attention_kernel"] == "reference"
    assert list(record["left_out"]) == [tuning.KERNEL]


def test_a_kernel_that_is_slightly_off_is_left_out(monkeypatch):
    attend = NativeAttention.attend
    monkeypatch.setattr(NativeAttention, "attend", lambda *arguments: attend(*arguments) * 1.001)
    model = tiny.build_model("llama")
    assert "0.10%" in run_both(model, tiny.build_engine(model))["left_out"][tuning.KERNEL]


@pytest.mark.parametrize("capture", [fail, lambda self, call, size: lambda: None])
def test_a_graph_that_raises_or_replays_nothing_is_left_out(capture, monkeypatch):
    monkeypatch.setattr(model_runner.StepGraphs, "_capture", capture)
    model = tiny.build_model("llama")
    record = run_both(model, tiny.build_engine(model, reference=True))
    assert list(record["left_out"]) == [tuning.GRAPHS]


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_a_graph_that_fails_at_a_new_size_costs_no_reply(family, monkeypatch):
    run = model_runner.StepGraphs.run

    def failing(self, size, *arguments):
        logits = run(self, size, *arguments)
        return fail() if size == 16 else logits

    monkeypatch.setattr(model_runner.StepGraphs, "run", failing)
    model = tiny.build_model(family)
    engine = tiny.build_engine(model, reference=True, sequences=12, chunk=500)
    jobs = [GenerationJob([3 + i], 4, Decoding()) for i in range(12)]
    assert set(generate_and_compare(model, engine, jobs).values()) == {"decoder"}
    assert engine.describe()["left_out"] == {tuning.GRAPHS: "RuntimeError: no kernel image"}


def test_compiled_layers_that_are_wrong_are_left_out(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda f, **_: lambda *a, **k: f(*a, **k) + 0.01)
    model = tiny.build_model("llama")
    record = run_both(model, tiny.build_engine(model, compile_layers=True))
    assert not record["compiled_layers"] and list(record["left_out"]) == [tuning.COMPILED]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3_text", "gpt_neox"])
def test_a_few_compilations_serve_all_layers_and_sizes(family, traced):
    types = ["sliding_attention", "full_attention"] * 3
    model = tiny.build_model(
        family, num_hidden_layers=6, **{"layer_types": types} if "gemma" in family else {}
    )
    record = run_both(model, tiny.build_engine(model, compile_layers=True, owned=True))
    assert record["compiled_layers"] and not record["left_out"]
    assert len(traced) <= (4 if "gemma" in family else 2)


@pytest.mark.slow
def test_really_compiled_layers_give_the_same_results(monkeypatch):
    # Finding and compiling a CPU's vector instructions would take most of the time.
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)
    model = tiny.build_model("llama")
    record = run_both(model, tiny.build_engine(model, compile_layers=True))
    assert record["compiled_layers"] and not record["left_out"]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_a_lent_model_is_left_as_it_was(family, traced):
    model = tiny.build_model(family)

    def snapshot():
        modules = {
            name: {k: id(v) for k, v in vars(m).items()} for name, m in model.named_modules()
        }
        code = {k: id(v) for k, v in vars(modelling_code(model)).items() if callable(v)}
        return modules, code, model.config.to_dict(), model.config._attn_implementation

    before, weights = snapshot(), copy.deepcopy(model.state_dict())
    engine = tiny.build_engine(model, reference=True, compile_layers=True)
    list(engine.score(tiny.scoring_jobs(0, count=4)))
    replies = engine.generate(tiny.generation_jobs(0))
    next(replies)  # in mid-run too
    assert snapshot() == before
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_only_a_long_run_repays_compiling():
    model = tiny.build_model("llama")
    model.config.hidden_size, model.config.num_hidden_layers = 4096, 32
    assert not tuning.repays_compiling(model, positions=1_400_000, steps=1000)
    assert tuning.repays_compiling(model, positions=5_000_000, steps=0)
    assert tuning.repays_compiling(model, positions=100_000, steps=16_000)


@pytest.mark.parametrize(("precision", "allowed"), [("highest", 1e-4), ("high", 0.02)])
def test_the_checks_allow_for_tf32_where_the_caller_turned_it_on(precision, allowed):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        assert model_runner.layer_tolerance(torch.device("cuda"), torch.float32).error == allowed
        assert model_runner.layer_tolerance(torch.device("cpu"), torch.float32).error == 1e-4
    finally:
        torch.set_float32_matmul_precision(before)
