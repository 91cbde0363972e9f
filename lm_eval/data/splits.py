"""Loads a task's data set through `datasets`, from the mirror where it has a copy."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from glob import escape, glob
from pathlib import Path
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.core.imports import hidden
from lm_eval.core.records import Doc
from lm_eval.data.cards import Cards
from lm_eval.data.downloads import mirror_path, mirrored
from lm_eval.data.image_columns import keep_images_encoded
from lm_eval.data.long_rows import is_too_long, load_long_rows
from lm_eval.data.tables.splits import TABLE, TableSplit, load_tables

# A `datasets.Dataset`, or a list of documents.
Split = Any
_ROWS_AT_ONCE = 2000


class UnavailableError(UsageError):
    """The whole data set is out of reach, whichever of its parts is asked for."""


class DataLoader:
    """One run's data. Many tasks share a data set, which is loaded, or fails, only once."""

    def __init__(self) -> None:
        self._loaded: dict[str, Mapping[str, Split]] = {}
        self._unavailable: dict[str, UnavailableError] = {}
        self._cards = Cards()

    def load(
        self, path: str, name: str | None, options: Mapping[str, Any], folder: Path | None
    ) -> Mapping[str, Split]:
        """`folder` is where relative files lie, if the working folder lacks them."""
        if path in self._unavailable:
            raise self._unavailable[path]
        options = {key: value for key, value in options.items() if key != "trust_remote_code"}
        if "data_files" in options:
            options["data_files"] = locate(options["data_files"], folder, patterns=path != TABLE)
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


def _load(path: str, name: str | None, options: dict[str, Any]) -> Mapping[str, Split]:
    if path == TABLE and "data_files" in options:
        return load_tables(options)
    import datasets
    import pyarrow

    # Otherwise even a local file is reported to a download counter.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    copy = None if Path(path).exists() else mirrored(path)
    if copy:
        options = {key: value for key, value in options.items() if key != "revision"}
    try:
        with hidden("scipy.io"):  # slow to import, and wanted only by loading scripts
            splits = _load_dataset(str(copy or path), name, options)
    except datasets.exceptions.DatasetGenerationError as error:
        files = options.get("data_files", path)
        raise UsageError(f"Can't read {files}: {error.__cause__ or error}") from error
    except Exception as error:
        is_remote = not (copy or "data_files" in options or Path(path).exists())
        if is_remote and not _is_bad_option(error):
            raise UnavailableError(_explain_unavailable(path, error)) from error
        raise UsageError(f"Can't load {path}: {error}") from error
    # Converting a file for the first time leaves several times its size in Arrow's pool.
    pyarrow.default_memory_pool().release_unused()
    return splits


def _load_dataset(path: str, name: str | None, options: Mapping[str, Any]) -> Mapping[str, Split]:
    import datasets

    options = with_own_cache(path, options)
    try:
        splits: Mapping[str, Split] = datasets.load_dataset(path, name, **options)
    except (datasets.exceptions.DatasetGenerationError, ValueError) as error:
        if not is_too_long(error):
            raise
        splits = load_long_rows(path, name, options)
    return splits


def with_own_cache(path: str, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """`datasets` knows a folder by its last name and its card, and would serve another's rows."""
    import datasets

    folder = Path(path).resolve()
    if options.get("data_files") or not (folder / "README.md").is_file():
        return options
    root = (
        Path(options.get("cache_dir") or datasets.config.HF_DATASETS_CACHE).expanduser().resolve()
    )
    # Unlike rglob, this follows links and leaves out hidden folders, as `datasets` does.
    states = sorted(
        (str(file), (state := file.stat()).st_size, state.st_mtime_ns)
        for file in map(Path, glob(f"{escape(str(folder))}/**", recursive=True))  # noqa: PTH207
        if file.is_file() and root not in file.parents
    )
    digest = hashlib.sha256(ascii(states).encode()).hexdigest()[:16]
    return {**options, "cache_dir": str(root / "folders" / digest)}


def _is_bad_option(error: Exception) -> bool:
    return isinstance(error, ValueError | TypeError) and not isinstance(error, OSError)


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


def locate(files: Any, folder: Path | None, *, patterns: bool = True) -> Any:
    """`datasets` takes each name for a pattern, in which a folder's brackets would be a class."""
    if isinstance(files, Mapping):
        return {split: locate(item, folder, patterns=patterns) for split, item in files.items()}
    if isinstance(files, list):
        return [locate(item, folder, patterns=patterns) for item in files]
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


def use_mirrored_nltk_data() -> None:
    """Let any scorer's NLTK find the mirror's data, whenever it is imported."""
    folder = mirrored("_nltk")
    paths = list(filter(None, os.environ.get("NLTK_DATA", "").split(os.pathsep)))
    if folder and str(folder) not in paths:
        os.environ["NLTK_DATA"] = os.pathsep.join([str(folder), *paths])
        if nltk := sys.modules.get("nltk"):
            nltk.data.path.insert(0, str(folder))


def process_split(split: Split, process: Callable[[Split], Split] | None) -> Split:
    if process is not None:
        with _without_map_cache():
            split = process(_as_dataset(split) if isinstance(split, TableSplit) else split)
    # A streamed split has no length.
    return keep_images_encoded(split if hasattr(split, "__len__") else list(split))


def _as_dataset(docs: list[Doc]) -> Split:
    """Users' functions call `map` and `filter`."""
    import datasets

    return datasets.Dataset.from_list(docs)


@contextmanager
def _without_map_cache() -> Iterator[None]:
    """A cached `map` would replay the shuffle of whichever run came first."""
    import datasets

    was_enabled = datasets.is_caching_enabled()
    datasets.disable_caching()
    try:
        yield
    finally:
        if was_enabled:
            datasets.enable_caching()


def take_rows(split: Split, positions: Sequence[int]) -> list[Doc]:
    if isinstance(split, list | tuple):
        return [split[position] for position in positions]
    # A Dataset is slow to index one row at a time, and copies all that it is asked for at once.
    rows: list[Doc] = []
    for start in range(0, len(positions), _ROWS_AT_ONCE):
        columns = split[positions[start : start + _ROWS_AT_ONCE]]
        rows += [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
    return rows
