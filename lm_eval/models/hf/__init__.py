"""The parts of the `hf` backend. Importing this imports PyTorch and transformers, quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast
from unittest.mock import patch

from lm_eval.core.errors import require
from lm_eval.core.imports import deferred


@contextmanager
def collector_paused() -> Iterator[None]:
    """Importing PyTorch and transformers makes a million lasting objects, and next to no garbage.

    Left on, the garbage collector scans them again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves them to the oldest generation, without the two scans on the way there.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def _list_models_once() -> None:
    """transformers reads all its models' files on import, and again for `transformers.models`.

    It keeps the first listing, but then asks for the same folder by another name.
    """
    listing = require("transformers.utils.import_utils", extra="hf")
    folder = Path(cast(str, listing.__file__)).parent.parent / "models"
    same = {str(folder / "__init__.py"): folder}
    if read := getattr(listing, "create_import_structure_from_path", None):  # it is not public
        with patch.object(listing, read.__name__, lambda at, *more: read(same.get(at, at), *more)):
            require("transformers.models", extra="hf")


with collector_paused():
    require("torch", extra="hf")
    _list_models_once()
    with deferred("scipy.optimize", "linear_sum_assignment"):  # for training object detectors
        require("transformers.loss.loss_utils", extra="hf")
    require("transformers.modeling_utils", extra="hf")
    with deferred("sklearn.metrics", "roc_curve"):  # for assisted decoding, in some releases
        require("transformers.generation.candidate_generator", extra="hf")
