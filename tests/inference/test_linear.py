import pytest
import torch

from lm_eval.inference.cpu import linear
from lm_eval.inference.cpu.output_layer import OutputLayer
from tests.inference import tiny
from tests.inference.test_families import families, generate_and_compare, score_and_compare

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


@needs_onednn
@pytest.mark.parametrize("name", families(tiny.TREE))
def test_packed_weights_give_the_same_results(name, monkeypatch):
    monkeypatch.setattr(linear, "fastest_kernel", lambda dtype: linear.PackedLinear)
    reference, engine = (
        tiny.build_model(name),
        tiny.build_engine(tiny.build_model(name), owned=True),
    )
    paths = score_and_compare(reference, engine, tiny.scoring_jobs(0, count=6))
    paths |= generate_and_compare(reference, engine, tiny.generation_jobs(0, count=2))
    assert set(paths.values()) == {"tree", "decoder"}
    assert engine.tuner.linear is linear.PackedLinear


@needs_onednn
def test_packing_keeps_one_copy_of_the_weights_and_can_be_undone():
    model = tiny.build_model("llama", tie_word_embeddings=True)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    linear.install(model, linear.PackedLinear, torch.float32)
    matrices = [weight for weight in model.parameters() if weight.dim() == 2]
    assert len(matrices) == 1 and matrices[0] is model.lm_head.weight
    linear.uninstall(model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("by_onednn", [False, pytest.param(True, marks=needs_onednn)])
@pytest.mark.parametrize("bias", [False, True])
def test_the_output_layer_gives_the_same_logits_in_one_buffer_and_is_put_back(bias, by_onednn):
    layer = torch.nn.Linear(8, 2500, bias=bias).requires_grad_(False)
    head, places = OutputLayer(layer, by_onednn=by_onednn), []
    for rows in (1, 5, 3):
        inputs = torch.randn(1, rows, 8)
        with head.standing_in():
            logits = layer(inputs)
        torch.testing.assert_close(logits, layer(inputs))
        places.append(logits.data_ptr())
    assert places[1] == places[2] and "forward" not in vars(layer)


def test_the_widened_product_is_the_exact_one_rounded():
    torch.manual_seed(0)
    layer = torch.nn.Linear(4096, 600, dtype=torch.bfloat16).requires_grad_(False)
    inputs = torch.randn(1, 5, 4096).bfloat16()
    exact = inputs.double() @ layer.weight.double().T + layer.bias.double()
    torch.testing.assert_close(linear.WidenedLinear(layer)(inputs), exact.bfloat16())


def test_half_precision_through_the_widened_product_stays_near_float32(monkeypatch):
    monkeypatch.setattr(linear, "fastest_kernel", lambda dtype: linear.WidenedLinear)
    engine = tiny.build_engine(tiny.build_model("llama").bfloat16(), owned=True)
    exact = tiny.build_model("llama").bfloat16().float()
    for job, score, route in engine.score(tiny.scoring_jobs(0)):
        assert route.path == "tree"
        assert score.logprob == pytest.approx(tiny.reference_score(exact, job)[0], rel=0.03)


@needs_onednn
@pytest.mark.parametrize(("seconds", "chosen"), [(0.5, linear.PackedLinear), (0.95, None)])
def test_a_kernel_is_chosen_only_if_clearly_faster(monkeypatch, seconds, chosen):
    def clock(layer, inputs):
        return seconds if isinstance(layer, linear.Kernel) else 1.0

    monkeypatch.setattr(linear, "_seconds", clock)
    assert linear.fastest_kernel(torch.float32) is chosen
