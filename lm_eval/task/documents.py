"""A task's evaluated documents and its pool of worked examples."""

import random
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from lm_eval.config.loader import ConfigError, Key, Problem, Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import did_you_mean
from lm_eval.core.records import Doc
from lm_eval.data.loading import DataLoader, UnavailableError
from lm_eval.data.splits import RetypedSplits, Split, process_split, take_rows


def load_splits(config: TaskConfig, source: Source, loader: DataLoader) -> Mapping[str, Split]:
    options = config.dataset_kwargs or {}
    if config.custom_dataset:
        with source.blame("custom_dataset"):
            splits: Mapping[str, Split] = config.custom_dataset(**{**config.metadata, **options})
        return splits
    if not config.dataset_path:
        raise source.error("dataset_path", "this key is required.")
    file = source.file_of("dataset_kwargs")
    with source.blame("dataset_kwargs" if "data_files" in options else "dataset_path"):
        try:
            return loader.splits_of(config, file and file.parent)
        except UnavailableError as error:
            # With no file named, the tasks that share a data set give one message.
            raise ConfigError([Problem(str(error))]) from error


def check_split_name(name: str, splits: Mapping[str, Split], source: Source, key: Key) -> None:
    if name not in (known := list(map(str, splits))):
        hint = did_you_mean(name, known)
        raise source.error(key, f"there is no split {name!r}, only {', '.join(known)}.{hint}")


class Documents:
    """A task's splits. Each is processed when it is first wanted."""

    def __init__(
        self, config: TaskConfig, source: Source, splits: Mapping[str, Split], seed: int | None
    ) -> None:
        self._config, self._source, self._splits, self._seed = config, source, splits, seed
        self._processed: dict[tuple[str, Any], Split] = {}

    @classmethod
    def given(cls, config: TaskConfig, source: Source, docs: Sequence[Doc]) -> "Documents":
        """Documents that were processed already, such as those of a saved run."""
        documents = cls(config, source, {}, None)
        documents.evaluated = docs
        return documents

    @cached_property
    def evaluated(self) -> Split:
        config = self._config
        if not config.evaluated_split:
            cause = f"name the split to evaluate; the data has {', '.join(self._splits)}."
            raise self._source.error("test_split", cause)
        key = "test_split" if config.test_split else "validation_split"
        split = self._split(key, config.evaluated_split, config.process_docs)
        if len(split) == 0:
            raise self._source.error(key, f"the split {config.evaluated_split!r} has no rows.")
        return split

    @cached_property
    def shot_pool(self) -> Split:
        pool, chosen = self._whole_pool(), self._config.fewshot_config.fewshot_indices
        with self._source.blame(("fewshot_config", "fewshot_indices")):
            return take_rows(pool, chosen) if chosen else pool

    def place_among(self, pooled: Sequence[str]) -> tuple[int, int]:
        """Where the evaluated split starts once these splits are joined, and their whole size."""
        key, own = ("adaptation", "pooled_splits"), self._config.evaluated_split
        if not pooled:
            return 0, len(self.evaluated)
        if own not in pooled:
            raise self._source.error(key, f"list the evaluated split, {own!r}, too.")
        sizes = [len(self._split(key, name, self._config.process_docs)) for name in pooled]
        return sum(sizes[: pooled.index(own)]), sum(sizes)

    def retyping_corrections(self, doc: Doc) -> list[str]:
        """The correction of the file's reader, if it touches this document or any possible shot."""
        splits = self._splits
        if isinstance(splits, RetypedSplits) and (splits.is_retyped(doc) or self._pool_is_retyped):
            return [splits.correction]
        return []

    @cached_property
    def _pool_is_retyped(self) -> bool:
        splits, pool = self._splits, self.shot_pool if self._config.num_fewshot else []
        return isinstance(splits, RetypedSplits) and any(map(splits.is_retyped, pool))

    @property
    def excludes_own_shot(self) -> bool:
        """Upstream compares the names as written, so two unset names count as the same."""
        config = self._config
        named = config.fewshot_config.split or config.fewshot_split
        return config.exclude_own_shot or named == config.test_split

    def _whole_pool(self) -> Split:
        config, shots = self._config, self._config.fewshot_config
        process = shots.process_docs or config.process_docs
        if named := shots.split or config.fewshot_split:
            return self._split("fewshot_config" if shots.split else "fewshot_split", named, process)
        if shots.samples is not None:
            with self._source.blame(("fewshot_config", "samples")):
                return list(shots.samples()) if callable(shots.samples) else shots.samples
        key = next(k for k in ("training", "validation", "test") if getattr(config, f"{k}_split"))
        return self._split(f"{key}_split", getattr(config, f"{key}_split"), process)

    def _split(self, key: Key, name: str, process: Callable[[Split], Split] | None) -> Split:
        check_split_name(name, self._splits, self._source, key)
        if (name, process) not in self._processed:
            # Some tasks shuffle with the global generator. They get the order of a run alone.
            if self._seed is not None:
                random.seed(self._seed)
            with self._source.blame("process_docs"):
                self._processed[name, process] = process_split(self._splits[name], process)
        return self._processed[name, process]
