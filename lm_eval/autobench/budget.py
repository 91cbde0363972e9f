"""What a search has spent, over all its attempts, and whether it may spend more."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from lm_eval.autobench.notebook import Notebook
from lm_eval.config.autobench import Budget
from lm_eval.core.format import count, dollars


class Spending(NamedTuple):
    calls: int = 0
    usd: float = 0.0

    def plus(self, other: "Spending") -> "Spending":
        return Spending(self.calls + other.calls, self.usd + other.usd)

    def times(self, factor: float) -> "Spending":
        return Spending(round(self.calls * factor), self.usd * factor)

    def __str__(self) -> str:
        return count(self.calls, "call") + (f" and {dollars(self.usd)}" if self.usd else "")


class OutOfBudgetError(Exception):
    """The next step could cost more than is left."""


class Ledger:
    """A call is written down at its highest price before it is made, so a kill can't hide it."""

    def __init__(self, budget: Budget, notebook: Notebook) -> None:
        self._budget, self._notebook = budget, notebook

    @property
    def spent(self) -> Spending:
        return Spending(*self._notebook.get("spent", ()))

    def allows(self, more: Spending) -> bool:
        total, limit = self.spent.plus(more), self._budget
        return (limit.calls is None or total.calls <= limit.calls) and (
            limit.usd is None or total.usd <= limit.usd
        )

    def reserve(self, highest_prices: Sequence[float]) -> Spending:
        """Sets aside as many of these calls, from the first, as the budget is sure to cover."""
        starts = (Spending(*pair) for pair in enumerate(accumulate(highest_prices), 1))
        covered = next((start for start in reversed(list(starts)) if self.allows(start)), None)
        if covered is None:
            raise OutOfBudgetError
        self._notebook.put("spent", self.spent.plus(covered))
        return covered

    def settle(self, reserved: Spending, actual: Spending) -> None:
        calls, usd = self.spent.plus(actual).plus(reserved.times(-1))
        self._notebook.put("spent", Spending(calls, max(round(usd, 12), 0.0)))
