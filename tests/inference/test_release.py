"""Closing a backend frees its weights at once, with no scan of all that Python holds."""

import gc
from weakref import WeakSet

import pytest

from lm_eval.models.huggingface import HFLM
from tests.models.hf_support import ask, generating, save_checkpoint, scoring


@pytest.mark.parametrize("fast", [True, False])
def test_no_cycle_holds_the_layers(tmp_path, monkeypatch, fast):
    lm = HFLM(save_checkpoint(tmp_path), device="cpu", fast=fast)
    ask(lm, scoring("the quick", " brown fox"), generating("the lazy", max_gen_toks=2))
    layers = WeakSet(lm._weights.module.modules())
    gc.collect()
    monkeypatch.setattr(gc, "collect", lambda: pytest.fail("a collection was needed"))
    lm.close()
    assert not layers
