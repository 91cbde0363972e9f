"""Gives the mirror to task helpers that fetch data on their own."""

import os
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

from lm_eval.data.downloads import mirrored
from lm_eval.data.splits import locate, use_mirrored_nltk_data, with_own_cache


def serve_helpers_from_mirror() -> None:
    """Call this before a helper is imported, since it may keep `load_dataset` by name."""
    if os.environ.get("LM_EVAL_DATA_DIR"):
        use_mirrored_nltk_data()
        _redirect_datasets()


@cache
def _redirect_datasets() -> None:
    import datasets

    datasets.load_dataset = _mirror_first(datasets.load_dataset)


def _mirror_first(load_dataset: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(load_dataset)
    def load(path: str, *args: Any, **options: Any) -> Any:
        if copy := None if Path(path).exists() else mirrored(path):
            options.pop("revision", None)
            options = dict(with_own_cache(str(copy), options))
        if "data_files" in options:
            options["data_files"] = locate(options["data_files"], None)
        return load_dataset(str(copy or path), *args, **options)

    return load
