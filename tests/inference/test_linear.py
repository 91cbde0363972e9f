import pytest
import torch

from lm_eval.inference import cpu_kernels
from lm_eval.inference import cpu_linear as linear
from lm_eval.inference.attention import replaced
from lm_eval.inference.cpu_linear import buffer_logits
from lm_eval.inference.jobs import ScoringJob
from tests.inference import tiny
from tests.inference.test_families import families, generate_and_compare, score_and_compare

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


KERNELS = [linear.NativeLinear, pytest.param(linear.PackedLinear, marks=needs_onednn)]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", families(tiny.TREE))
def test_packed_weights_give_the_same_results(name, kernel, monkeypatch):
    monkeypatch.setattr(linear, "fastest_kernel", lambda dtype: kernel)
    reference, model = (tiny.build_model(name) for _ in range(2))
    engine = tiny.build_engine(model, owned=True)
    paths = score_and_compare(reference, engine, tiny.scoring_jobs(0, count=6))
    paths |= generate_and_compare(reference, engine, tiny.generation_jobs(0, count=2))
    assert set(paths.values()) == {"tree", "decoder"}
    assert engine.describe()["matmul_kernel"] == kernel.name


@pytest.mark.parametrize("name", families(sorted(cpu_kernels.FUSED_FAMILIES)))
def test_fused_steps_give_the_same_results(name, monkeypatch):
    """The heads are wide enough to be rotated by whole vectors."""
    sizes = {"head_dim": 32, "num_attention_heads": 2, "hidden_size": 64}
    reference, model = (tiny.build_model(name, **sizes) for _ in range(2))
    fits, fitted = cpu_kernels._fits, []
    monkeypatch.setattr(cpu_kernels, "_fits", lambda *x: fitted.append(fits(*x)) or fitted[-1])
    engine = tiny.build_engine(model, owned=True)
    paths = score_and_compare(reference, engine, tiny.scoring_jobs(0, count=6, longest=20))
    assert set(paths.values()) == {"tree"}
    assert sum(fitted) > len(fitted) * 0.7


@pytest.mark.parametrize("kernel", KERNELS)
def test_packing_keeps_one_copy_of_the_weights_and_can_be_undone(kernel):
    model, tokens = tiny.build_model("llama", tie_word_embeddings=True), torch.arange(64)[None]
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    logits = model(tokens).logits
    linear.install(model, kernel, torch.float32)
    matrices = [weight for weight in model.parameters() if weight.dim() == 2]
    assert len(matrices) == (kernel is linear.PackedLinear)  # the tied one, which it can't pack
    with torch.no_grad():
        torch.testing.assert_close(model(tokens).logits, logits)
    linear.uninstall(model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.lm_head.weight is model.model.embed_tokens.weight


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(1, 1), (1700, 130)])
def test_the_native_product_is_the_exact_one_rounded_for_any_number_of_rows(shape, dtype):
    torch.manual_seed(0)
    layer = torch.nn.Linear(*shape, dtype=dtype).requires_grad_(False)
    weight, bias, kernel = layer.weight.double(), layer.bias.double(), linear.NativeLinear(layer)
    for rows in (*range(21), 97, 300):
        inputs = torch.randn(shape[0], rows).to(dtype).T
        torch.testing.assert_close(kernel(inputs), (inputs.double() @ weight.T + bias).to(dtype))


@pytest.mark.parametrize("kernel", [None, *KERNELS])
@pytest.mark.parametrize("bias", [False, True])
def test_the_output_layer_gives_the_same_logits_in_one_buffer_and_is_put_back(bias, kernel):
    layer = torch.nn.Linear(8, 2560, bias=bias).requires_grad_(False)
    layer = kernel(layer) if kernel is linear.NativeLinear else layer
    replacements, places = buffer_logits(layer, kernel), []
    for rows in (1, 5, 3):
        inputs = torch.randn(1, rows, 8)
        with replaced(replacements):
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


@pytest.mark.parametrize("kernel", [linear.NativeLinear, linear.WidenedLinear])
def test_half_precision_multiplied_in_float32_stays_near_float32(kernel, monkeypatch):
    monkeypatch.setattr(linear, "fastest_kernel", lambda dtype: kernel)
    engine = tiny.build_engine(tiny.build_model("llama").bfloat16(), owned=True)
    exact = tiny.build_model("llama").bfloat16().float()
    for job, score, route in engine.score(tiny.scoring_jobs(0)):
        assert route.path == "tree"
        assert score.logprob == pytest.approx(tiny.reference_score(exact, job)[0], rel=0.03)


@needs_onednn
@pytest.mark.parametrize(
    ("native", "onednn", "chosen"),
    [(2, 0.5, linear.PackedLinear), (2, 0.95, None), (0.55, 0.5, linear.NativeLinear)],
)
def test_the_fastest_kernel_is_chosen_unless_it_is_close(monkeypatch, native, onednn, chosen):
    seconds = {linear.NativeLinear: native, linear.PackedLinear: onednn}
    monkeypatch.setattr(linear, "_seconds", lambda layer, inputs: seconds.get(type(layer), 1.0))
    assert linear.fastest_kernel(torch.float32) is chosen


@pytest.mark.parametrize("width", [3, 64, 5003, 49152])
def test_the_fused_softmax_is_pytorchs_with_ties_bans_and_nan(width):
    torch.manual_seed(0)
    logits = torch.randn(6, width) * 8
    logits[1, [1, -1]] = 99  # the first of equal maxima is the greedy one
    logits[2, :-1], logits[3, 0], logits[4] = -torch.inf, torch.nan, 0
    rows, targets = torch.cartesian_prod(torch.arange(6), torch.arange(width)).T
    logprobs, greedy = cpu_kernels.score_targets(logits, rows, targets).view(2, 6, width)
    torch.testing.assert_close(
        logprobs, logits.log_softmax(-1), rtol=1e-6, atol=2e-6, equal_nan=True
    )
    for row in (0, 1, 2, 4, 5):
        assert greedy[row].nonzero().flatten().tolist() == [logits[row].argmax()]


def test_the_last_layer_projects_only_the_rows_whose_logits_are_wanted():
    model, rows = tiny.build_model("llama"), []
    engine = tiny.build_engine(model, owned=True)
    list(engine.score([ScoringJob.causal([1, 2], [3])]))
    attention = model.model.layers[-1].self_attn
    for layer in (attention.q_proj, attention.k_proj, attention.o_proj):
        layer.register_forward_hook(lambda layer, inputs, output: rows.append(inputs[0].shape[1]))
    list(engine.score([ScoringJob.causal([1, 2, 3, 4, 5], [6, 7])]))
    assert rows == [2, 6, 2]
