"""Loads a task's data set, from the mirror where it has a copy."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial, wraps
from glob import escape, glob
from pathlib import Path
from typing import Any

from lm_eval.config.functions import FunctionRef
from lm_eval.config.loader import Settings
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.imports import hidden
from lm_eval.core.records import Doc
from lm_eval.data.arrow_cache import CachedDataset, cache_of_folder
from lm_eval.data.downloads import mirror_path, mirrored, use_mirrored_nltk_data
from lm_eval.data.questions import TABLE, load_tables
from lm_eval.data.splits import JsonRows, Split, with_csv_as_written, with_json_as_written
from lm_eval.data.table_files import json_values

_PACKAGE = Path(__file__).resolve().parents[1]


class UnavailableError(UsageError):
    """The whole data set is out of reach, whichever of its parts is asked for."""


class DataLoader:
    """One run's data. Many tasks share a data set, which is loaded, or fails, only once."""

    def __init__(self, *, needs_datasets: bool = False) -> None:
        """With `needs_datasets`, `splits_of` gives a `Dataset` even where the task needs none."""
        self._needs_datasets = needs_datasets
        self._loaded: dict[str, Mapping[str, Split]] = {}
        self._unavailable: dict[str, UnavailableError] = {}
        self._cached = cache(CachedDataset)
        self._cards = _CardCache()

    def splits_of(self, config: TaskConfig, folder: Path | None) -> Mapping[str, Split]:
        """Load the data that a task's `dataset_path` names."""
        path, name = str(config.dataset_path), config.dataset_name
        options = config.dataset_kwargs or {}
        if path == "csv":
            return with_csv_as_written(config, partial(self.load, path, name, folder=folder))
        if path == "json" and options.keys() == {"data_files"}:
            return self._json_splits(config, options, folder)
        is_processed = config.process_docs or config.fewshot_config.process_docs
        is_plain = options.keys() <= {"revision", "trust_remote_code"}
        if is_plain and not (is_processed or self._needs_datasets):
            cached = self._cached(str(_copy_of(path) or path), options.get("revision"))
            if splits := cached.splits(name):
                return splits
        return self.load(path, name, options, folder)

    def load(
        self, path: str, name: str | None, options: Mapping[str, Any], folder: Path | None
    ) -> Mapping[str, Split]:
        """`folder` is where relative files lie, if the working folder lacks them."""
        if path in self._unavailable:
            raise self._unavailable[path]
        options = {key: value for key, value in options.items() if key != "trust_remote_code"}
        if "data_files" in options:
            options["data_files"] = _locate(options["data_files"], folder, patterns=path != TABLE)
        key = repr((path, name, options))
        if key not in self._loaded:
            is_configuration = name and options.keys() <= {"revision"}
            try:
                with self._cards.reused() if is_configuration else nullcontext():
                    self._loaded[key] = _load(path, name, options)
            except UnavailableError as error:
                self._unavailable[path] = error
                raise
        return self._loaded[key]

    def _json_splits(
        self, config: TaskConfig, options: Mapping[str, Any], folder: Path | None
    ) -> Mapping[str, Split]:
        def as_written() -> dict[str, JsonRows]:
            texts = self.load("text", None, {**options, "sample_by": "document"}, folder)
            return {name: _json_rows(files) for name, files in texts.items()}

        # Arrow makes dates of text, and merges the rows' objects, which spoils tools and calls.
        if config.has_episodes and not config.process_docs:
            return as_written()
        typed = self.load("json", config.dataset_name, options, folder)
        if not config.has_episodes:
            return with_json_as_written(config, typed, as_written)
        # `process_docs` takes a `Dataset`, and only that loader makes one of mixed types.
        has_dates = any("timestamp[" in str(split.features) for split in typed.values())
        return as_written() if has_dates else typed


def serve_helpers_from_mirror(settings: Settings | None = None) -> None:
    """Give the mirror to the helpers, of any task or of this one, that fetch data on their own.

    Call this before a helper is imported, since it may keep `load_dataset` by name.
    """
    if os.environ.get("LM_EVAL_DATA_DIR"):
        use_mirrored_nltk_data()
        if settings is None or _has_others_code(settings.values):
            _redirect_load_dataset()


def _has_others_code(value: Any) -> bool:
    """Our own helpers use `DataLoader`, so their tasks need not wait for `datasets` to import."""
    if isinstance(value, Mapping | list):
        return any(map(_has_others_code, value.values() if isinstance(value, Mapping) else value))
    file = value.file if isinstance(value, FunctionRef) else None
    return callable(value) and not (file and file.is_relative_to(_PACKAGE))


@cache
def _redirect_load_dataset() -> None:
    import datasets

    load_dataset = datasets.load_dataset

    @wraps(load_dataset)
    def load(path: str, *args: Any, **options: Any) -> Any:
        if copy := _copy_of(path):
            options.pop("revision", None)
            options = dict(_with_own_cache(str(copy), options))
        if "data_files" in options:
            options["data_files"] = _locate(options["data_files"], None)
        return load_dataset(str(copy or path), *args, **options)

    datasets.load_dataset = load


def _load(path: str, name: str | None, options: dict[str, Any]) -> Mapping[str, Split]:
    if path == TABLE and "data_files" in options:
        return load_tables(options)
    import datasets
    import pyarrow

    # Otherwise even a local file is reported to a download counter.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    if copy := _copy_of(path):
        options = {key: value for key, value in options.items() if key != "revision"}
    try:
        with hidden("scipy.io"):  # slow to import, and wanted only by loading scripts
            splits = _load_dataset(str(copy or path), name, options)
    except datasets.exceptions.DatasetGenerationError as error:
        files = options.get("data_files", path)
        raise UsageError(f"Can't read {files}: {error.__cause__ or error}") from error
    except Exception as error:
        is_remote = not (copy or "data_files" in options or Path(path).exists())
        is_bad_option = isinstance(error, ValueError | TypeError) and not isinstance(error, OSError)
        if is_remote and not is_bad_option:
            raise UnavailableError(_explain_unavailable(path, error)) from error
        raise UsageError(f"Can't load {path}: {error}") from error
    # Converting a file for the first time leaves several times its size in Arrow's pool.
    pyarrow.default_memory_pool().release_unused()
    return splits


def _load_dataset(path: str, name: str | None, options: Mapping[str, Any]) -> Mapping[str, Split]:
    import datasets

    options = _with_own_cache(path, options)
    try:
        splits: Mapping[str, Split] = datasets.load_dataset(path, name, **options)
    except (datasets.exceptions.DatasetGenerationError, ValueError) as error:
        if "CAPACITY" not in str(error.__cause__ or error):
            raise
        splits = _load_long_rows(path, name, options)
    return splits


def _load_long_rows(path: str, name: str | None, options: Mapping[str, Any]) -> Any:
    """Read JSON whose rows are too long for Arrow's parser, which stops at about 1 MB.

    `datasets` still finds, fetches and unpacks the files, as text.
    """
    import datasets

    config = datasets.load_dataset_builder(path, name, **options).config
    texts = datasets.load_dataset(
        "text", data_files=config.data_files, sample_by="document", encoding=config.encoding
    )
    splits = {}
    for split, files in texts.items():
        rows = _json_rows(files)
        columns = {key: [row.get(key) for row in rows] for key in config.features or rows[0]}
        splits[split] = datasets.Dataset.from_dict(columns, config.features)
    return datasets.DatasetDict(splits)


def _json_rows(files: Iterable[Doc]) -> JsonRows:
    """Parse whole files, and give every row the keys of all."""
    values = (value for file in files for _, value in json_values(file["text"].lstrip("\ufeff")))
    rows = [row for value in values for row in (value if isinstance(value, list) else [value])]
    columns = dict.fromkeys(key for row in rows for key in row)
    return JsonRows(columns | row for row in rows)


def _explain_unavailable(path: str, error: Exception) -> str:
    if "gated" in str(error).lower():
        return (
            f"The data set {path} is gated. Accept its terms at "
            f"https://huggingface.co/datasets/{path}, then run `hf auth login` or set HF_TOKEN."
        )
    cause = str(error).strip().partition("\n")[0]
    return (
        f"The data set {path} can't be reached ({cause}). Check its name and your connection, "
        f"log in if it is private or gated, or put a copy at {path} in the folder that "
        "LM_EVAL_DATA_DIR names."
    )


def _locate(files: Any, folder: Path | None, *, patterns: bool = True) -> Any:
    """Point `data_files` at the mirror's copies, and at files beside the task file.

    `datasets` takes each name for a pattern, so the brackets in a folder's name are escaped.
    """
    if isinstance(files, Mapping):
        return {split: _locate(item, folder, patterns=patterns) for split, item in files.items()}
    if isinstance(files, list):
        return [_locate(item, folder, patterns=patterns) for item in files]
    if not isinstance(files, str):
        return files
    literally = escape if patterns else str
    if "://" in files:
        copy = mirrored(mirror_path(files))
        return literally(str(copy)) if copy else files
    pattern = files if patterns else escape(files)
    if folder and not _matches(pattern, Path()) and _matches(pattern, folder):
        return str(Path(literally(str(folder))) / files)
    return files


def _matches(pattern: str, folder: Path) -> bool:
    return bool(glob(pattern, root_dir=folder))  # noqa: PTH207 (Path.glob refuses absolute ones)


def _copy_of(path: str) -> Path | None:
    return None if Path(path).exists() else mirrored(path)


def _with_own_cache(path: str, options: Mapping[str, Any]) -> Mapping[str, Any]:
    own = None if options.get("data_files") else cache_of_folder(path, options.get("cache_dir"))
    return {**options, "cache_dir": str(own)} if own else options


class _CardCache:
    """Reads a data set's card once. `datasets` would for each configuration, and MMLU has 57."""

    def __init__(self) -> None:
        self._read: dict[str, Any] = {}

    @contextmanager
    def reused(self) -> Iterator[None]:
        """Use it only for plain loads, since loading a configuration changes its entry."""
        from unittest.mock import patch

        from datasets import load

        read = load.dataset_module_factory

        def read_once(path: str, **options: Any) -> Any:
            if options.get("data_files"):
                return read(path, **options)
            if (key := repr((path, options))) not in self._read:
                self._read[key] = read(path, **options)
            card = self._read[key]
            return replace(card, builder_kwargs=dict(card.builder_kwargs))  # which it empties

        with patch.object(load, "dataset_module_factory", read_once):
            yield
