"""A task's evaluated documents and the worked examples that each is shown."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, islice
from random import Random
from typing import Any

from lm_eval.config.loader import ConfigError, Key, Problem, Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import Doc
from lm_eval.data.loading import DataLoader, UnavailableError
from lm_eval.data.splits import RetypedSplits, Split, process_split, take_rows
from lm_eval.task.prompts import Exchange

_LISTED_SHOTS = "listed_shots"
OWN_SHOT = "exclude_own_shot"
FEW_SHOTS = "few_shots"
_SAMPLER = ("fewshot_config", "sampler")
_CACHED_SHOTS = 20_000  # a pool may be as large as the evaluated split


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
        split = self.split(key, config.evaluated_split, config.process_docs)
        if len(split) == 0:
            raise self._source.error(key, f"the split {config.evaluated_split!r} has no rows.")
        return split

    @cached_property
    def shot_pool(self) -> Split:
        pool, chosen = self._whole_pool(), self._config.fewshot_config.fewshot_indices
        is_on = self._config.corrections.on(_LISTED_SHOTS)
        with self._source.blame(("fewshot_config", "fewshot_indices")):
            return take_rows(pool, chosen) if chosen and is_on else pool

    def touching_corrections(self, doc: Doc) -> Iterator[str]:
        """The corrections that change how this document, or any possible shot, is read."""
        splits, config = self._splits, self._config
        if isinstance(splits, RetypedSplits) and (splits.is_retyped(doc) or self._pool_is_retyped):
            yield splits.correction
        if config.num_fewshot and config.fewshot_config.fewshot_indices:
            yield _LISTED_SHOTS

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
            return self.split("fewshot_config" if shots.split else "fewshot_split", named, process)
        if shots.samples is not None:
            with self._source.blame(("fewshot_config", "samples")):
                return list(shots.samples()) if callable(shots.samples) else shots.samples
        key = next(k for k in ("training", "validation", "test") if getattr(config, f"{k}_split"))
        return self.split(f"{key}_split", getattr(config, f"{key}_split"), process)

    def split(self, key: Key, name: str, process: Callable[[Split], Split] | None) -> Split:
        check_split_name(name, self._splits, self._source, key)
        if (name, process) not in self._processed:
            # Some tasks shuffle with the global generator. They get the order of a run alone.
            if self._seed is not None:
                random.seed(self._seed)
            with self._source.blame("process_docs"):
                self._processed[name, process] = process_split(self._splits[name], process)
        return self._processed[name, process]


class SampledShots:
    """Upstream's shots, for one pass. Each draw advances one generator, so the order matters."""

    def __init__(
        self,
        config: TaskConfig,
        source: Source,
        documents: Documents,
        render: Callable[[Doc], Exchange],
        seed: int | None,
    ) -> None:
        self._count, self._source = config.num_fewshot or 0, source
        pool = documents.shot_pool if self._count else []
        self._positions, self._random = range(len(pool)), Random(seed)
        self._first_n = config.fewshot_config.sampler == "first_n"
        self._is_listed = config.fewshot_config.samples is not None
        self._excludes_own = documents.excludes_own_shot
        self._replaces_own = config.corrections.on(OWN_SHOT)
        self._row = lru_cache(_CACHED_SHOTS)(lambda position: take_rows(pool, [position])[0])
        self._example = lru_cache(_CACHED_SHOTS)(lambda position: render(self._row(position)))
        self._render, self._sampler = render, None
        if callable(make := config.fewshot_config.sampler) and self._count:
            with source.blame(_SAMPLER):
                self._sampler = make(take_rows(pool, self._positions), rnd=None)
                if seed is not None:
                    self._sampler.set_rnd(seed)

    def draw(self, doc: Doc) -> tuple[list[Exchange], list[str]]:
        """The next document's shots, and any caveats about them."""
        if not self._count:
            return [], []
        if self._sampler is not None:
            return self._drawn_by(self._sampler, doc)
        with self._source.blame("num_fewshot"):
            drawn = self._sample(doc)
            if len(drawn) < self._count:
                raise self._too_few(len(drawn))
            others = [position for position in drawn if self._row(position) != doc]
            has_own = others != drawn
            shown = self._filled(others, drawn, doc) if has_own and self._replaces_own else drawn
        caveats = [OWN_SHOT] * has_own + [FEW_SHOTS] * (len(shown) < self._count)
        return list(map(self._example, shown)), caveats

    def _drawn_by(self, sampler: Any, doc: Doc) -> tuple[list[Exchange], list[str]]:
        """A task's own sampler is asked once, so the document itself is dropped, not replaced."""
        with self._source.blame(_SAMPLER):
            own = doc if self._excludes_own else None
            drawn = list(sampler.sample(n=self._count, eval_doc=own))
        shown = [row for row in drawn if row != doc or not self._replaces_own]
        caveats = [OWN_SHOT] * (doc in drawn) + [FEW_SHOTS] * (len(shown) < self._count)
        return list(map(self._render, shown)), caveats

    def _sample(self, doc: Doc) -> list[int]:
        def is_allowed(position: int) -> bool:
            return not self._excludes_own or self._row(position) != doc

        if self._first_n:
            return list(islice(filter(is_allowed, self._positions), self._count))
        # One spare stands in for the document itself, should it be drawn.
        wanted = min(self._count + self._excludes_own, len(self._positions))
        drawn = list(filter(is_allowed, self._random.sample(self._positions, wanted)))
        if len(drawn) >= self._count:
            return drawn[: self._count]
        allowed = list(filter(is_allowed, self._positions))
        return self._random.sample(allowed, min(self._count, len(allowed)))

    def _filled(self, kept: list[int], drawn: list[int], doc: Doc) -> list[int]:
        """Adds spare shots without the generator, so that other documents keep their shots."""
        start = 0 if self._first_n else Random(str(drawn)).randrange(len(self._positions))
        order = chain(self._positions[start:], self._positions[:start])
        spares = (i for i in order if i not in drawn and self._row(i) != doc)
        filled = list(islice(chain(kept, spares), self._count))
        # A task's own list of shots seldom has a spare, and most documents are not on it.
        if len(filled) < self._count and not self._is_listed:
            raise self._too_few(len(filled))
        return filled

    def _too_few(self, available: int) -> UsageError:
        return UsageError(
            f"{self._count} shots were asked for, but only {available} are available. "
            "Lower --num_fewshot."
        )
