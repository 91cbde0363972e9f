import os

import pytest

from lm_eval.models.checkpoint_folder import file_stamps


def test_a_log_beside_the_weights_does_not_make_another_model(tmp_path):
    (tmp_path / "model.safetensors").write_text("weights")
    before = file_stamps(tmp_path)
    for name in ("eval.log", "slurm-1.out", "cache.sqlite-wal", "results_2026.json"):
        (tmp_path / name).write_text("noise")
    assert file_stamps(tmp_path) == before
    (tmp_path / "model.safetensors").write_text("other weights")
    assert file_stamps(tmp_path) != before


@pytest.mark.parametrize("size", [8, 2**23])
def test_other_weights_of_the_same_size_and_time_make_another_model(tmp_path, size):
    def stamps_after_copying(content):
        (tmp_path / "model.safetensors").write_bytes(content)
        os.utime(tmp_path / "model.safetensors", (10**9, 10**9))
        return file_stamps(tmp_path)

    one_layer_changed = bytes(size // 2) + b"x" * (size // 8) + bytes(size * 3 // 8)
    assert stamps_after_copying(bytes(size)) == stamps_after_copying(bytes(size))
    assert stamps_after_copying(bytes(size)) != stamps_after_copying(one_layer_changed)
