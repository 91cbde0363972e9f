"""`peft`, `delta`, and models that are spread over memory and disk."""

import peft
import pytest
import torch

from lm_eval.core.errors import UsageError
from lm_eval.inference.architectures import find_support
from lm_eval.models.hf.options import HfOptions, placement_arguments
from lm_eval.models.huggingface import HFLM
from tests.inference import tiny
from tests.models.checkpoint_support import PLAIN, assert_behaves_as, assert_differ, scores_of
from tests.models.hf_support import build_tokenizer, save_checkpoint


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("base"))


def save_lora(folder, model=None, seed=0, **options):
    model = model or tiny.build_model("llama")
    torch.manual_seed(seed)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", r=2, target_modules="all-linear", init_lora_weights=False, **options
    )
    adapted = peft.get_peft_model(model, config)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.merge_and_unload()


def test_a_lora_adapter_scores_as_the_merged_model_does(base, tmp_path):
    merged = save_lora(tmp_path)
    lm = HFLM(base, peft=tmp_path)
    assert_behaves_as(lm, merged)
    assert_differ(lm, HFLM(base))
    assert lm.get_model_info()["peft_sha"] == ""


def test_an_adapter_overwritten_in_its_folder_is_another_model(base, tmp_path):
    save_lora(tmp_path)
    before = HFLM(base, peft=tmp_path).identity()
    assert HFLM(base, peft=tmp_path).identity() == before
    save_lora(tmp_path, seed=1)
    assert HFLM(base, peft=tmp_path).identity() != before


def test_embeddings_grow_to_fit_tokens_that_the_adapter_added(tmp_path):
    small = save_checkpoint(tmp_path / "base", vocab_size=60)
    grown = HFLM(small).model
    grown.resize_token_embeddings(tiny.VOCABULARY)
    merged = save_lora(tmp_path / "lora", grown, modules_to_save=["embed_tokens", "lm_head"])
    assert_behaves_as(HFLM(small, peft=tmp_path / "lora"), merged)


def test_padded_embeddings_stay_if_the_adapter_was_trained_with_them(tmp_path):
    padded = save_checkpoint(tmp_path / "base", vocab_size=72)
    merged = save_lora(tmp_path / "lora", HFLM(padded).model, modules_to_save=["lm_head"])
    assert_behaves_as(HFLM(padded, peft=tmp_path / "lora"), merged)


def test_an_adapter_for_a_deeper_model_is_not_applied_in_part(base, tmp_path):
    save_lora(tmp_path, tiny.build_model("llama", num_hidden_layers=3))
    with pytest.raises(UsageError, match=r"unexpected adapter keys.*trained with"):
        scores_of(HFLM(base, peft=tmp_path))


def test_prompt_tuning_takes_the_plain_path(base, tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    tuned = peft.get_peft_model(tiny.build_model("llama"), config)
    tuned.save_pretrained(tmp_path)
    assert_behaves_as(HFLM(base, peft=tmp_path), tuned, PLAIN)


@pytest.mark.parametrize("tied", [False, True])
def test_a_delta_is_added_to_each_weight_once(tmp_path, tied):
    base = save_checkpoint(tmp_path / "base", tie_word_embeddings=tied)
    total, delta = (tiny.build_model("llama", tie_word_embeddings=tied) for _ in range(2))
    for weight, difference in zip(total.parameters(), delta.parameters(), strict=True):
        difference.data.normal_(std=0.1)
        weight.data += difference.data
    delta.save_pretrained(tmp_path / "delta")
    lm = HFLM(base, delta=tmp_path / "delta")
    assert_behaves_as(lm, total)
    assert_differ(lm, HFLM(base))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"num_hidden_layers": 1}, r"has no model\.layers\.1"),
        ({"num_hidden_layers": 3}, r"lacks, such as model\.layers\.2"),
        ({"intermediate_size": 8}, r"of shape \[48, 32\]"),
    ],
)
def test_a_delta_of_another_shape_is_refused(base, tmp_path, config, message):
    with pytest.raises(UsageError, match=message):
        scores_of(HFLM(base, delta=save_checkpoint(tmp_path, **config)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"peft": "/no/such"}, "peft='/no/such' is neither a folder"),
        ({"peft": "."}, "not a PEFT adapter"),
        ({"delta": "/no/such"}, "delta='/no/such' is neither a folder"),
        ({"peft": "a", "delta": "b"}, "not both"),
        ({"max_cpu_memory": "plenty"}, "such as 20GiB"),
    ],
)
def test_bad_arguments_are_refused_at_once(base, arguments, message):
    with pytest.raises(UsageError, match=message):
        HFLM(base, **arguments)


def test_a_loaded_model_refuses_an_adapter_rather_than_ignore_it():
    with pytest.raises(UsageError, match="loaded already"):
        HFLM(tiny.build_model("llama"), tokenizer=build_tokenizer(), peft="adapter")


ON_DISK = {"model.embed_tokens": "disk", "model.layers.1": "disk", "lm_head": "disk"}
IN_MEMORY = {"model.layers.0": "cpu", "model.norm": "cpu", "model.rotary_emb": "cpu"}


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    "spread", [{"parallelize": True, "max_cpu_memory": "70KB"}, {"device_map": ON_DISK | IN_MEMORY}]
)
def test_a_model_spread_over_memory_and_disk_scores_the_same(base, tmp_path, spread, fast):
    lm = HFLM(base, offload_folder=tmp_path, fast=fast, **spread)
    assert_behaves_as(lm, tiny.build_model("llama"), *([] if fast else [PLAIN]))
    assert set(lm.model.hf_device_map.values()) == {"cpu", "disk"}


def test_an_adapter_goes_on_an_offloaded_model(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # PEFT writes a copy of the offloaded weights there
    merged = save_lora(tmp_path / "lora")
    spread = {"parallelize": True, "max_cpu_memory": "70KB", "offload_folder": tmp_path / "disk"}
    lm = HFLM(base, peft=tmp_path / "lora", **spread)
    assert_behaves_as(lm, merged)
    assert any(weight.is_meta for weight in lm.model.parameters())


@pytest.mark.parametrize("places", [(0, 1), (0, "cpu")])
def test_a_model_on_several_devices_declines_the_fast_path(places):
    model = tiny.build_model("llama")
    model.hf_device_map = dict(zip(("model", "lm_head"), places, strict=True))
    assert find_support(model).method is None


def test_data_parallel_processes_divide_a_machines_gpus(monkeypatch):
    monkeypatch.setattr(
        "lm_eval.models.hf.options.get_max_memory", lambda: {0: 9, 1: 9, 2: 9, 3: 9, "cpu": 50}
    )
    for name, value in {"RANK": 1, "WORLD_SIZE": 2, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))
    options = HfOptions.read({"parallelize": True, "max_memory_per_gpu": "2KB"})
    arguments = placement_arguments(options, torch.device("cpu"))
    assert arguments["max_memory"] == {1: 2000, 3: 2000, "cpu": 50}
