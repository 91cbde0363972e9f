"""A race over a list of models, which take turns so that each is loaded at most twice.

Every model is first screened on a few documents. Then they run from the most promising down. The
first is scored in full, and each other one until it is shown to be worse than the best so far.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lm_eval.analysis.comparison import key_label
from lm_eval.config.loader import ConfigError, Problem
from lm_eval.config.run import RunConfig
from lm_eval.core.format import figure, some_of
from lm_eval.core.notices import Notice, notice
from lm_eval.results.read import SavedRun
from lm_eval.results.schema import Results
from lm_eval.scoring.aggregations import Array
from lm_eval.stats import ALPHA
from lm_eval.stopping import Batch, Stopping
from lm_eval.stopping.draws import Parts, TaskDraws, mean_of
from lm_eval.stopping.sequence import Interval
from lm_eval.task.scores import ScoreKey

_SCREENING_LOOKS = 3


class _Leader(NamedTuple):
    name: str
    score: float
    merit: float  # of which higher is better
    tasks: dict[str, TaskDraws]


class Race:
    """Give each run its `screening`, and then, in `order`, each its `turn`."""

    def __init__(self, runs: Sequence[RunConfig]) -> None:
        self.runs = runs
        self.screened: dict[str | None, float] = {}  # each one's merit
        self.leader: _Leader | None = None
        self.dropped: dict[str, int] = {}  # with the documents that each took

    def screening(self, run: RunConfig) -> Stopping:
        return _RacingRun(run, self, is_screening=True)

    def order(self) -> list[RunConfig]:
        runs = sorted(self.runs, key=lambda run: -self.screened.get(run.name, -np.inf))
        # The screening's replies are new already, but the user's cache may hold older ones.
        return [r.model_copy(update={"fresh": r.fresh and bool(r.use_cache)}) for r in runs]

    def turn(self, run: RunConfig) -> Stopping:
        return _RacingRun(run, self, is_screening=False)

    def notices(self) -> Iterator[Notice]:
        if leader := self.leader:
            dropped = [f"{name} after {n:,} documents" for name, n in self.dropped.items()]
            found = {"name": leader.name, "score": figure(leader.score)}
            yield notice("race_won", **found, dropped=some_of(dropped) or "none")


class _RacingRun(Stopping):
    def __init__(self, run: RunConfig, race: Race, *, is_screening: bool) -> None:
        super().__init__(run)
        self._race, self._is_screening = race, is_screening
        # The screening chose the leader, so the interval must hold against any of the rivals.
        self._alpha = ALPHA / max(1, len(race.runs) - 1)
        self._leader = race.leader

    def summary(self, results: Results) -> Results:
        found = self._score()
        if found and not self._are_means(SavedRun(results, {}, Path()), found[0]):
            self._not_covered([f"{key_label(*key)} of {task}" for task, key in found[0]])
        added, race, name = super().summary(results), self._race, str(self._run.name)
        if not found:
            return added
        _, score, sign = found
        if self._is_screening:
            race.screened[name] = sign * score.value
        elif self._leader and "estimates" in added and self._is_beaten(score, sign):
            added["stopping"]["dropped_for"] = self._leader.name
            race.dropped[name] = sum(own.looks[-1] for own in self._tasks.values())
        elif results["complete"] and not (
            self._leader and sign * score.value <= self._leader.merit
        ):
            race.leader = _Leader(name, score.value, sign * score.value, self._tasks)
        return added

    def _can_be_drawn(self, own: TaskDraws) -> bool:
        return super()._can_be_drawn(own) and (self._is_screening or bool(self._leader))

    def _not_covered(self, scores: Sequence[str]) -> None:
        cause = f"--race needs a mean of values with known bounds, and {some_of(scores)} is none."
        raise ConfigError([Problem(f"{cause} Choose with --stop_on, or state --bounds.")])

    def _paired(self, own: TaskDraws, key: ScoreKey) -> Array | None:
        values = self._leader.tasks[own.task.name].column(key) if self._leader else None
        return None if values is None or np.isnan(values).any() else values

    def _next_batch(self) -> Batch:
        if not (found := self._score()):
            return {t: n for r in self._draws.roots for t, n in self._first_batch(r).items() if n}
        parts, score, sign = found
        is_screened = len(next(iter(self._tasks.values())).looks) > _SCREENING_LOOKS
        if is_screened and (self._is_screening or self._is_beaten(score, sign)):
            return {}
        return {task: n for task, n in self._batch_for(parts, None).items() if n}

    def _is_beaten(self, score: Interval, sign: int) -> bool:
        best = max(sign * score.low, sign * score.high)
        return bool(self._leader and best < self._leader.merit - 1e-9)

    def _score(self) -> tuple[Parts, Interval, int] | None:
        """The mean of the main scores, by which `compare` ranks too, and its direction."""
        draws, main = self._draws, self._draws.main_scores(self._run.stop_on)
        if not all(main.values()):
            return None
        each = {
            f"{key_label(*k[0])} of {name}": draws.parts(name, k[0]) for name, k in main.items()
        }
        if uncovered := [label for label, parts in each.items() if not draws.is_covered(parts)]:
            self._not_covered(uncovered)
        parts = mean_of(list(each.values()))
        tasks = [(self._tasks[task], key) for task, key in parts if self._tasks[task].scored]
        kinds = {(own.higher_is_better(key.metric), own.bounds(key)) for own, key in tasks}
        if len(kinds) > 1 or (direction := kinds.pop()[0]) is None:
            cause = f"--race needs scores of one scale and direction, unlike {some_of(list(each))}."
            raise ConfigError([Problem(cause)])
        return parts, self._sequence(parts, None).interval(), 1 if direction else -1
