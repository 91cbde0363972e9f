"""Draws worked examples: as upstream does in one process, or as HELM does."""

import random
from collections.abc import Callable, Sequence
from itertools import cycle, groupby, islice

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Doc


class ShotSampler:
    """Picks positions in a pool. Each draw advances one generator, so order matters."""

    def __init__(
        self,
        pool_size: int,
        row_at: Callable[[int], Doc],
        *,
        first_n: bool,
        exclude_own: bool,
        seed: int | None,
    ) -> None:
        self._positions, self._row_at = range(pool_size), row_at
        self._first_n, self._exclude_own = first_n, exclude_own
        self._random = random.Random(seed)

    def draw(self, count: int, doc: Doc) -> list[int]:
        if self._first_n:
            drawn = list(islice((i for i in self._positions if self._allows(i, doc)), count))
        else:
            drawn = self._draw_at_random(count, doc)
        if len(drawn) < count:
            raise too_few_shots(count, len(drawn))
        return drawn

    def _draw_at_random(self, count: int, doc: Doc) -> list[int]:
        # One spare stands in for the document itself, should it be drawn.
        wanted = min(count + self._exclude_own, len(self._positions))
        drawn = [i for i in self._random.sample(self._positions, wanted) if self._allows(i, doc)]
        if len(drawn) >= count:
            return drawn[:count]
        others = [i for i in self._positions if self._allows(i, doc)]
        return self._random.sample(others, min(count, len(others)))

    def _allows(self, position: int, doc: Doc) -> bool:
        return not self._exclude_own or self._row_at(position) != doc


def too_few_shots(count: int, available: int) -> UsageError:
    return UsageError(
        f"{count} shots were asked for, but only {available} are available. Lower --num_fewshot."
    )


def balanced_draw(labels: Sequence[str], count: int, seed: int) -> list[int]:
    """HELM's shots: a position of each label in turn, the commonest label first.

    A shorter draw is a prefix of a longer one. The generator is used in HELM's order.
    """
    generator = random.Random(seed)
    by_label: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        by_label.setdefault(label, []).append(position)
    ranked = sorted(by_label.items(), key=lambda item: (-len(item[1]), item[0]))
    groups = []
    for _, equals in groupby((group for _, group in ranked), len):
        tied = list(equals)
        generator.shuffle(tied)
        groups += tied
    turns = islice(filter(None, cycle(groups)), min(count, len(labels)))
    return [group.pop(generator.randrange(len(group))) for group in turns]
