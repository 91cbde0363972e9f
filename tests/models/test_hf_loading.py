"""What loading a checkpoint does besides reading its weights."""

import json
import threading
import time

import pytest
import transformers

from lm_eval.models import huggingface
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


def test_requests_that_are_tokenised_in_parts_score_the_same(tmp_path, monkeypatch):
    whole = logprobs(HFLM(save_checkpoint(tmp_path)), *SCORED[:2])
    monkeypatch.setattr(huggingface, "_TOKENISED_AT_ONCE", 1)
    assert logprobs(HFLM(tmp_path), *SCORED[:2]) == pytest.approx(whole)


def test_ctrl_c_while_the_weights_load_ends_the_tokenising(tmp_path, monkeypatch):
    parts = []

    class Interrupted(HFLM):
        def _model_from_checkpoint(self):
            raise KeyboardInterrupt

        def _split_pairs(self, pairs):
            parts.append(time.sleep(0.05))
            return super()._split_pairs(pairs)

    monkeypatch.setattr(huggingface, "_TOKENISED_AT_ONCE", 1)
    with pytest.raises(KeyboardInterrupt):
        ask(Interrupted(save_checkpoint(tmp_path)), *(scoring("a", " b") for _ in range(100)))
    assert len(parts) < 100


def test_a_subclass_that_reads_its_tokens_from_the_model_loads_it_once(tmp_path):
    loads = []

    class Reading(HFLM):
        prefix_token_id = property(lambda self: self.model.config.eos_token_id)

        def _model_from_checkpoint(self):
            loads.append(threading.current_thread())
            return super()._model_from_checkpoint()

    ask(Reading(save_checkpoint(tmp_path)), scoring("a", " b"))
    assert loads == [threading.current_thread()]
