"""What loading a checkpoint does besides reading its weights."""

import json

import pytest
import transformers

from lm_eval.models.huggingface import HFLM
from tests.inference import tiny
from tests.models.checkpoint_support import PROMPTS, SCORED, assert_behaves_as
from tests.models.hf_support import ask, logprobs, save_checkpoint, scoring


@pytest.fixture
def wrongly_tied(tmp_path):
    """Its config ties the output layer to the embedding, and its weights differ."""
    save_checkpoint(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    return tmp_path


def caveats_of(lm):
    return {reply.caveats for reply in ask(lm, *SCORED, *PROMPTS)}


@pytest.mark.parametrize("switch", [{"match_upstream": True}, {"keep_output_head": False}])
def test_upstream_overwrites_a_head_that_the_config_ties(wrongly_tied, switch):
    lm, model = HFLM(wrongly_tied, **switch), tiny.build_model("llama")
    model.lm_head.weight = model.model.embed_tokens.weight
    assert_behaves_as(lm, model)
    assert caveats_of(lm) == {("keep_output_head",)}


def test_the_checkpoint_is_scored_as_it_was_saved(wrongly_tied):
    lm = HFLM(wrongly_tied)
    assert_behaves_as(lm, tiny.build_model("llama"))
    assert caveats_of(lm) == {("keep_output_head",)}


def test_a_truly_tied_checkpoint_is_not_flagged(tmp_path):
    assert caveats_of(HFLM(save_checkpoint(tmp_path, tie_word_embeddings=True))) == {()}


def test_a_log_gets_no_progress_bar(tmp_path, capsys):
    lm = HFLM(save_checkpoint(tmp_path))
    capsys.readouterr()
    was_enabled = transformers.utils.logging.is_progress_bar_enabled()
    ask(lm, *SCORED)
    assert "Loading weights" not in capsys.readouterr().err
    assert transformers.utils.logging.is_progress_bar_enabled() == was_enabled


def test_under_a_launcher_only_a_model_that_we_load_is_a_rank(tmp_path, monkeypatch):
    for name, value in {"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    loaded = HFLM(save_checkpoint(tmp_path), device="cpu")
    lent = HFLM(loaded.model)
    assert [(lm.rank, lm.world_size) for lm in (loaded, lent)] == [(3, 4), (0, 1)]


def test_missing_weights_are_drawn_once_though_the_backend_is_closed(tmp_path):
    lm = HFLM(save_checkpoint(tmp_path), num_hidden_layers=3, allow_missing_weights=True)
    first = logprobs(lm, scoring("the quick", " fox"))
    lm.close()
    assert logprobs(lm, scoring("the quick", " fox")) == first
