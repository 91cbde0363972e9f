"""The record of how requests were run."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lm_eval.inference.engine import Engine
from lm_eval.inference.jobs import Route

T = TypeVar("T")


@dataclass(slots=True)
class Tally:
    routes: Counter[Route] = field(default_factory=Counter)
    positions: int = 0
    distinct_positions: int = 0
    logit_rows: int = 0
    generated_tokens: int = 0
    seconds: float = 0.0
    speed_ups: dict[str, Any] = field(default_factory=dict)

    def timed(self, results: Iterator[T]) -> Iterator[T]:
        """Count the time spent making each result, and not the time that its reader takes."""
        start = time.perf_counter()
        for result in results:
            self.seconds += time.perf_counter() - start
            yield result
            start = time.perf_counter()

    def collect(self, engine: Engine) -> None:
        """Take over what the engine has counted since last time."""
        runner = engine.runner
        self.positions += runner.positions
        self.logit_rows += runner.logit_rows
        runner.positions = runner.logit_rows = 0
        self.speed_ups = engine.describe()

    def summary(self) -> dict[str, Any]:
        paths: Counter[str] = Counter()
        reasons: Counter[str] = Counter()
        for route, count in self.routes.items():
            paths[route.path] += count
            if route.reason:
                reasons[route.reason] += count
        return {
            "paths": dict(paths),
            "why_not_fast": dict(reasons),
            "positions_computed": self.positions,
            "distinct_positions": self.distinct_positions,
            "logit_rows": self.logit_rows,
            "generated_tokens": self.generated_tokens,
            "model_seconds": round(self.seconds, 3),
            "positions_per_second": round(self.positions / self.seconds, 1) if self.seconds else 0,
            "matmul_kernel": "default",
            **self.speed_ups,
        }
