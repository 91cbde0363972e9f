"""`steered`, against hooks and weights that each test writes out by itself."""

import sys
from fractions import Fraction
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch

from lm_eval.core.errors import UsageError
from lm_eval.inference import cpu_linear as linear
from lm_eval.models import MODELS
from lm_eval.models.huggingface import HFLM
from tests.inference import tiny
from tests.models.checkpoint_support import PLAIN, assert_behaves_as, assert_differ, scores_of
from tests.models.hf_support import build_tokenizer, save_checkpoint

SteeredModel = MODELS.get("steered")
DECODER = torch.randn(5, 32, generator=torch.Generator().manual_seed(0))
VECTOR, BIAS = DECODER[3], DECODER[4]
HEADER = "loader,action,sparse_model,hookpoint,feature_index,steering_coefficient,head_index,sae_id"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("base"), "qwen3")


@pytest.fixture
def saved(tmp_path):
    def save(hookpoint="layers.0", **entry):
        entry = {"action": "add", "steering_vector": VECTOR, **entry}
        torch.save({hookpoint: entry}, tmp_path / "steer.pt")
        return tmp_path / "steer.pt"

    return save


@pytest.fixture
def table(tmp_path):
    """Writes rows, and an autoencoder in sparsify's layout for which `SAE` stands."""

    def write(*rows):
        for hookpoint, width in (("layers.0", 32), ("layers.0.self_attn.q_norm", 8)):
            (tmp_path / hookpoint).mkdir(exist_ok=True)
            tensors = {"W_dec": DECODER[:, :width].clone(), "b_dec": BIAS[:width].clone()}
            safetensors.torch.save_file(tensors, tmp_path / hookpoint / "sae.safetensors")
        path = tmp_path / "steer.csv"
        path.write_text("\n".join([HEADER, *rows]).replace("SAE", str(tmp_path)))
        return path

    return write


def changed(hookpoint, change):
    model = tiny.build_model("qwen3")
    module = model.model.get_submodule(hookpoint)
    module.register_forward_hook(lambda module, inputs, output: change(output))
    return model


def clamped(activations, vector, value, bias):
    unit = vector / vector.norm()
    return activations + (value - (activations - bias) @ unit)[..., None] * unit


@pytest.mark.parametrize("hookpoint", ["layers.0", "layers.1.mlp", "layers.0.mlp.down_proj"])
def test_adding_applies_on_the_fast_path(base, saved, monkeypatch, hookpoint):
    monkeypatch.setattr(linear, "fastest_kernel", lambda dtype: linear.WidenedLinear)
    lm = SteeredModel(base, saved(hookpoint, steering_coefficient=2))
    assert_behaves_as(lm, changed(hookpoint, lambda output: output + 2 * VECTOR))
    assert_differ(lm, HFLM(base))


def test_clamping_sets_the_component_measured_from_the_bias(base, saved):
    lm = SteeredModel(base, saved(action="clamp", steering_coefficient=3, bias=BIAS))
    assert_behaves_as(lm, changed("layers.0", lambda output: clamped(output, VECTOR, 3, BIAS)))


def test_of_a_tuple_the_first_output_is_steered(base, saved):
    expected = changed("layers.0.self_attn.o_proj", lambda output: output + VECTOR)
    assert_behaves_as(SteeredModel(base, saved("layers.0.self_attn")), expected)


def test_every_part_of_the_steering_is_in_the_identity(base, saved):
    variants = [{}, {"steering_coefficient": 2}, {"steering_vector": BIAS}, {"action": "clamp"}]
    variants += [{"hookpoint": "layers.1"}, {"action": "clamp", "bias": BIAS}, {}]
    identities = [repr(SteeredModel(base, saved(**variant)).identity()) for variant in variants]
    assert len(set(identities)) == len(variants) - 1
    assert identities[0] == identities[-1]


def test_a_callers_model_is_steered_only_inside_the_backend(base, saved):
    model = tiny.build_model("qwen3")
    lm = SteeredModel(model, saved(), tokenizer=build_tokenizer())
    assert_behaves_as(lm, changed("layers.0", lambda output: output + VECTOR))
    assert_behaves_as(HFLM(base), model)
    assert lm.identity() is None


def test_rows_of_a_table_all_apply_in_order(base, table):
    lm = SteeredModel(base, table("sparsify,add,SAE,layers.0,1,2.0,,", ",clamp,SAE,layers.0,3,5,,"))
    expected = changed("layers.0", lambda output: clamped(output + 2 * DECODER[1], VECTOR, 5, BIAS))
    assert_behaves_as(lm, expected)


def test_a_table_clamps_one_head_alone_on_the_plain_path(base, table):
    def change(output):
        heads = list(output.unbind(2))
        heads[1] = clamped(heads[1], VECTOR[:8], 4, BIAS[:8])
        return torch.stack(heads, 2)

    lm = SteeredModel(base, table("sparsify,clamp,SAE,layers.0.self_attn.q_norm,3,4,1,"))
    assert_behaves_as(lm, changed("layers.0.self_attn.q_norm", change), PLAIN)


def test_sae_lens_supplies_the_vector_and_a_missing_hook_point(base, table, monkeypatch):
    config = SimpleNamespace(metadata=SimpleNamespace(hook_name="layers.1"))
    known = {("release", "id"): SimpleNamespace(W_dec=DECODER, b_dec=BIAS, cfg=config)}
    library = SimpleNamespace(SAE=SimpleNamespace(from_pretrained=lambda *key: known[key]))
    path = table("sae_lens,add,release,,3,1,,id")
    monkeypatch.setitem(sys.modules, "sae_lens", library)
    assert_behaves_as(SteeredModel(base, path), changed("layers.1", lambda output: output + VECTOR))
    monkeypatch.setitem(sys.modules, "sae_lens", None)
    with pytest.raises(UsageError, match="Install the 'sae-lens' extra"):
        SteeredModel(base, path)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"hookpoint": "layer.0"}, "Did you mean 'layers.0'"),
        ({"hookpoint": "layers"}, "no hook point 'layers'"),
        ({"action": "scale"}, "'add' or 'clamp'"),
        ({"bias": BIAS}, "only with action=clamp"),
        ({"action": "clamp", "steering_vector": torch.zeros(32)}, "no direction"),
        ({"steering_coefficient": Fraction(1, 2)}, "as plain data"),
    ],
)
def test_a_bad_tensor_file_is_refused_at_once(base, saved, entry, message):
    with pytest.raises(UsageError, match=message):
        SteeredModel(base, saved(**entry))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("", "steers nothing"),
        ("other,add,SAE,layers.0,1,1,,", "row 2: loader must be"),
        ("sparsify,add,SAE,layers.0,,1,,", "row 2: it has no feature_index"),
        ("sparsify,add,SAE,layers.0,5,1,,", "row 2: "),
        ("sparsify,add,SAE,layers.1,1,1,,", r"has no layers\.1/sae\.safetensors"),
    ],
)
def test_a_bad_table_is_refused_at_once(base, table, row, message):
    with pytest.raises(UsageError, match=message):
        SteeredModel(base, table(row))


@pytest.mark.parametrize(
    ("entry", "message"),
    [({"steering_vector": VECTOR[:1]}, "doesn't fit"), ({"head_index": 0}, "head_index=0 needs")],
)
def test_steering_that_does_not_fit_the_output_stops_the_run(base, saved, entry, message):
    with pytest.raises(UsageError, match=message):
        scores_of(SteeredModel(base, saved(**entry)))


def test_a_table_is_read_as_a_spreadsheet_saves_it(base, table):
    path = table("sparsify,add,SAE,layers.0,1,2.5,,")
    clean = SteeredModel(base, path).identity()
    path.write_text(f"{path.read_text()}\n,,,,,,,\n".replace(",", ";"), encoding="utf-16")
    assert SteeredModel(base, path).identity() == clean


def test_a_model_that_is_loaded_again_after_a_close_is_steered_once(base, saved):
    lm = SteeredModel(base, saved())
    before = scores_of(lm)
    lm.close()
    assert scores_of(lm) == pytest.approx(before, abs=1e-4)
