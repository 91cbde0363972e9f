"""The `evaluate` library's `code_eval` metric, with its programs run in our sandbox."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import fmean
from typing import Any
from unittest.mock import patch

from lm_eval.scoring.programs import pass_at
from lm_eval.scoring.sandbox import Ending, Limits, run_python

NAMES = ("code_eval", "evaluate-metric/code_eval")


class CodeEval:
    def compute(
        self,
        *,
        predictions: Sequence[Sequence[str]],
        references: Sequence[str],
        k: Sequence[int] = (1, 10, 100),
        num_workers: int = 4,
        timeout: float = 3.0,
    ) -> tuple[dict[str, float], dict[int, list[tuple[int, dict[str, Any]]]]]:
        """pass@k for each k that every problem has the draws for, and each program's outcome."""
        if any(isinstance(draws, str) for draws in predictions):
            raise TypeError("code_eval takes a list of programs for each problem, not one text.")
        problems = [
            [f"{program}\n{tests}" for program in draws]
            for draws, tests in zip(predictions, references, strict=True)
        ]

        def run(source: str) -> Ending:
            return run_python(source, Limits(timeout), module_name="builtins").ending

        distinct = list({source for sources in problems for source in sources})
        with ThreadPoolExecutor(num_workers) as threads:
            ending_of = dict(zip(distinct, threads.map(run, distinct), strict=True))
        endings = [[ending_of[source] for source in sources] for sources in problems]
        sizes = [size for size in k if size <= min(map(len, endings))]
        scores = {f"pass@{size}": fmean(pass_at(size, each) for each in endings) for size in sizes}
        return scores, {
            problem: [(draw, _outcome(problem, draw, ending)) for draw, ending in enumerate(each)]
            for problem, each in enumerate(endings)
        }


def _outcome(problem: int, draw: int, ending: Ending) -> dict[str, Any]:
    words = {Ending.COMPLETED: "passed", Ending.OUT_OF_TIME: "timed out"}
    result = words.get(ending, f"failed: {ending.value}")
    passed = ending is Ending.COMPLETED
    return {"task_id": problem, "completion_id": draw, "passed": passed, "result": result}


@contextmanager
def in_place_of_the_librarys() -> Iterator[None]:
    """Meanwhile, `evaluate.load` gives ours."""
    import evaluate

    load = evaluate.load

    def load_ours(path: str, *args: Any, **options: Any) -> Any:
        return CodeEval() if path in NAMES else load(path, *args, **options)

    with patch.object(evaluate, "load", load_ours):
        yield
