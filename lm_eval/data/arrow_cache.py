"""Reads a data set straight from the Arrow files that `datasets` has cached.

That library takes about a second to import, and then lists a data set's files again for each of
its configurations. MMLU has 57. Whatever isn't found here is left to it.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from glob import escape, glob
from pathlib import Path
from typing import Any

from lm_eval.core.records import Doc

_COMMIT = re.compile(r"[0-9a-f]{40}")
_FEATURE_TYPE = re.compile(r'"_type": "(\w+)"')
# `datasets` decodes the others, such as images, as it reads them.
_PLAIN_FEATURES = {"Value", "ClassLabel", "List", "LargeList", "Sequence"}
_HUB_SECONDS = 10


class ArrowSplit:
    """A split in memory-mapped files. It is indexed as a `Dataset` is, by a list of positions."""

    def __init__(self, files: Sequence[Path]) -> None:
        import pyarrow

        streams = (pyarrow.ipc.open_stream(pyarrow.memory_map(str(file))) for file in files)
        self._table = pyarrow.concat_tables(stream.read_all() for stream in streams)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, positions: Sequence[int]) -> dict[str, list[Any]]:
        import pyarrow

        # `Table.take` would import pandas.
        rows = (self._table.slice(start, length) for start, length in self._runs(positions))
        columns: dict[str, list[Any]] = pyarrow.concat_tables(rows).to_pydict()
        return columns

    def __iter__(self) -> Iterator[Doc]:
        return (row for batch in self._table.to_batches() for row in batch.to_pylist())

    def _runs(self, positions: Sequence[int]) -> list[list[int]]:
        """The start and length of each run of consecutive positions."""
        runs: list[list[int]] = []
        for row in map(range(len(self)).__getitem__, positions):  # which checks the bounds
            if runs and sum(runs[-1]) == row:
                runs[-1][1] += 1
            else:
                runs.append([row, 1])
        return runs


class CachedDataset:
    """What the cache holds of a local folder, or of one revision of a data set on the Hub."""

    def __init__(self, path: str, revision: str | None) -> None:
        self._path, self._revision = path, str(revision or "main")

    def splits(self, name: str | None) -> Mapping[str, ArrowSplit] | None:
        """Return a configuration's splits, if the cache has them as they are today."""
        # Its layout is DATA_SET/CONFIGURATION/VERSION/HASH, and on the Hub the hash is the commit.
        inside = f"{escape(name or 'default')}/*/*/dataset_info.json"
        if Path(self._path).exists():
            found = list(self._own_cache.glob(f"*/{inside}")) if self._own_cache else []
        else:
            owners = _cache_root().glob(f"{escape(self._path.partition('/')[0])}___*")
            own = (folder for folder in owners if _spelling(folder.name) == _spelling(self._path))
            cached = (file for folder in own for file in folder.glob(inside))
            found = [file for file in cached if file.parent.name == self._commit]
        complete = (file for file in found if file.parent.suffix != ".incomplete")
        return next(map(_open_splits, complete), None)

    @cached_property
    def _own_cache(self) -> Path | None:
        return cache_of_folder(self._path)

    @cached_property
    def _commit(self) -> str | None:
        if _COMMIT.fullmatch(self._revision):
            return self._revision
        from huggingface_hub import constants, dataset_info

        # Only `datasets` reads this variable.
        if os.environ.get("HF_DATASETS_OFFLINE", "").upper() in constants.ENV_VARS_TRUE_VALUES:
            return None
        with suppress(Exception):  # `datasets` then says what is wrong, or works offline
            return dataset_info(
                self._path, revision=self._revision, expand=["sha"], timeout=_HUB_SECONDS
            ).sha
        return None


def cache_of_folder(path: str, root: str | None = None) -> Path | None:
    """Return a cache that is keyed by the files of a local data set, if it has a card.

    `datasets` knows such a folder by its last name and its card, and would serve another's rows.
    """
    folder, cache = Path(path).resolve(), Path(root or _cache_root()).expanduser().resolve()
    if not (folder / "README.md").is_file():
        return None
    # Unlike rglob, this follows links and leaves out hidden folders, as `datasets` does.
    states = sorted(
        (str(file), (state := file.stat()).st_size, state.st_mtime_ns)
        for file in map(Path, glob(f"{escape(str(folder))}/**", recursive=True))  # noqa: PTH207
        if file.is_file() and not file.is_relative_to(cache)
    )
    return cache / "folders" / hashlib.sha256(ascii(states).encode()).hexdigest()[:16]


def _spelling(name: str) -> str:
    """The cache has `org___my_set` for `org/MySet`."""
    return re.sub("[/_]", "", name).lower()


def _cache_root() -> Path:
    from huggingface_hub.constants import HF_HOME

    return Path(os.environ.get("HF_DATASETS_CACHE") or Path(HF_HOME, "datasets")).expanduser()


def _open_splits(info_file: Path) -> dict[str, ArrowSplit] | None:
    with suppress(OSError, ValueError, KeyError):  # a damaged cache
        info, splits = json.loads(info_file.read_bytes()), {}
        if not _PLAIN_FEATURES.issuperset(_FEATURE_TYPE.findall(json.dumps(info["features"]))):
            return None
        for name, about in info["splits"].items():
            stem = escape(f"{info['dataset_name']}-{name}")
            shards = sorted(info_file.parent.glob(f"{stem}-*-of-*.arrow"))
            splits[name] = ArrowSplit(shards or list(info_file.parent.glob(f"{stem}.arrow")))
            if len(splits[name]) != about["num_examples"]:
                return None
        return splits
    return None
