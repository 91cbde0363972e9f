"""The worked examples of a task's prompts."""

from collections.abc import Callable
from functools import cache, cached_property
from itertools import chain, islice
from random import Random

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.records import Doc
from lm_eval.data.splits import take_rows
from lm_eval.prompts.assembly import Exchange
from lm_eval.prompts.fewshot import ShotSampler, balanced_draw, too_few_shots
from lm_eval.task.documents import Documents

OWN_SHOT = "exclude_own_shot"
FEW_SHOTS = "there are fewer shots than were asked for, so the prompt has them all"


class Shots:
    """One pass over a task's documents. Each row of the pool is read and rendered at most once."""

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
        self._size, self._first_n = len(pool), config.fewshot_config.sampler == "first_n"
        self._listed = config.fewshot_config.samples is not None
        self._replaces_own = config.corrections.on(OWN_SHOT)
        self._row_at = cache(lambda position: take_rows(pool, [position])[0])
        self._exchange_at = cache(lambda position: render(self._row_at(position)))
        self._sampler = ShotSampler(
            len(pool),
            self._row_at,
            first_n=self._first_n,
            exclude_own=documents.excludes_own_shot,
            seed=seed,
        )

    def draw(self, doc: Doc) -> tuple[list[Exchange], list[str]]:
        """The next document's shots, and any caveat about them."""
        if not self._count:
            return [], []
        with self._source.blame("num_fewshot"):
            positions = self._sampler.draw(self._count, doc)
            others = [position for position in positions if self._row_at(position) != doc]
            shown = self._filled(others, positions, doc) if self._replaces_own else positions
        caveats = [OWN_SHOT] * (others != positions) + [FEW_SHOTS] * (len(shown) < self._count)
        return list(map(self._exchange_at, shown)), caveats

    def _filled(self, kept: list[int], drawn: list[int], doc: Doc) -> list[int]:
        """Spares don't come from the sampler, so that other documents keep their shots."""
        if kept == drawn:
            return kept
        start = 0 if self._first_n else Random(str(drawn)).randrange(self._size)
        spares = (i for i in chain(range(start, self._size), range(start)) if i not in drawn)
        usable = chain(kept, (i for i in spares if self._row_at(i) != doc))
        # A task's own list of shots seldom has a spare, and most documents are not on it.
        if len(filled := list(islice(usable, self._count))) < self._count and not self._listed:
            raise too_few_shots(self._count, len(filled))
        return filled


class SharedShots:
    """HELM's shots: in each trial, one set for all documents."""

    def __init__(
        self, config: TaskConfig, documents: Documents, label: Callable[[Doc], str]
    ) -> None:
        self._count, self._documents, self._label = config.num_fewshot or 0, documents, label
        self._first_n = config.fewshot_config.sampler == "first_n"
        self._drawn = cache(self._draw)

    def rows(self, doc: Doc, trial: int) -> list[Doc]:
        drawn = self._drawn(trial) if self._count else []
        return [row for row in drawn if row != doc][: self._count]

    def _draw(self, trial: int) -> list[Doc]:
        # One spare stands in for a document that is among the shots itself.
        pool, wanted = self._documents.shot_pool, self._count + 1
        if self._first_n:
            return take_rows(pool, range(min(wanted, len(pool))))
        return take_rows(pool, balanced_draw(self._labels, wanted, trial))

    @cached_property
    def _labels(self) -> list[str]:
        pool = self._documents.shot_pool
        return list(map(self._label, take_rows(pool, range(len(pool)))))


class TrialShots:
    """One pass over a task's documents, with the shots that they share."""

    def __init__(
        self, shared: Callable[[Doc], list[Doc]], count: int, render: Callable[[Doc], Exchange]
    ) -> None:
        self._shared, self._count, self._render = shared, count, render
        self._rendered: dict[int, Exchange] = {}

    def draw(self, doc: Doc) -> tuple[list[Exchange], list[str]]:
        rows = self._shared(doc)
        for row in rows:
            if id(row) not in self._rendered:
                self._rendered[id(row)] = self._render(row)
        caveats = [FEW_SHOTS] if len(rows) < self._count else []
        return [self._rendered[id(row)] for row in rows], caveats
