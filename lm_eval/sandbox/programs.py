"""Scores model-written programs by running them with their tests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import fmean
from typing import Any
from unittest.mock import patch

from lm_eval.core.errors import UsageError
from lm_eval.sandbox import Ending, ProgramLimits, run_python
from lm_eval.scoring.aggregations import pass_at_k

# Below these, right programs fail too.
_LEAST = {"code_cpu_seconds": 0.1, "code_memory_mb": 64}
CODE_EVAL_NAMES = ("code_eval", "evaluate-metric/code_eval")


def preflight(*, metadata: Mapping[str, Any]) -> None:
    _read_limits(metadata)


def run_tests(programs: Sequence[str], tests: str, metadata: Mapping[str, Any]) -> list[Ending]:
    """How each program ends when `tests` follow it. Equal programs are run once."""
    limits = _read_limits(metadata)
    # As in the benchmarks' own scorers, a block under `if __name__ == "__main__"` is not run.
    endings = {
        program: run_python(f"{program}\n{tests}", limits, module_name="builtins").ending
        for program in dict.fromkeys(programs)
    }
    return [endings[program] for program in programs]


def pass_at(k: int, endings: Sequence[Ending]) -> float:
    return pass_at_k(len(endings), endings.count(Ending.COMPLETED), k)


def limit_caveat(endings: Iterable[Ending]) -> dict[str, str]:
    """For `process_results`: a failure that other limits might have spared."""
    limited = {Ending.OUT_OF_TIME, Ending.OUT_OF_MEMORY, Ending.TOO_MUCH_OUTPUT}
    if limited.isdisjoint(endings):
        return {}
    return {"caveat": "program_limit_reached"}


def as_repeats(filtered: str | Sequence[str]) -> Sequence[str]:
    """A filter hands over one reply or all of a document's repeats."""
    return [filtered] if isinstance(filtered, str) else filtered


class CodeEval:
    """The `evaluate` library's `code_eval` metric, with its programs run in our sandbox."""

    def compute(
        self,
        *,
        predictions: Sequence[Sequence[str]],
        references: Sequence[str],
        k: Sequence[int] = (1, 10, 100),
        num_workers: int = 4,
        timeout: float = 3.0,
    ) -> tuple[dict[str, float], dict[int, list[tuple[int, dict[str, Any]]]]]:
        """pass@k for each k that every problem has the repeats for, and each program's outcome."""
        if any(isinstance(repeats, str) for repeats in predictions):
            raise TypeError("code_eval takes a list of programs for each problem, not one text.")
        problems = [
            [f"{program}\n{tests}" for program in repeats]
            for repeats, tests in zip(predictions, references, strict=True)
        ]

        def run(source: str) -> Ending:
            return run_python(source, ProgramLimits(timeout), module_name="builtins").ending

        distinct = list({source for sources in problems for source in sources})
        with ThreadPoolExecutor(num_workers) as threads:
            ending_of = dict(zip(distinct, threads.map(run, distinct), strict=True))
        endings = [[ending_of[source] for source in sources] for sources in problems]
        sizes = [size for size in k if size <= min(map(len, endings))]
        scores = {f"pass@{size}": fmean(pass_at(size, each) for each in endings) for size in sizes}
        return scores, {
            problem: [(i, _outcome(problem, i, ending)) for i, ending in enumerate(each)]
            for problem, each in enumerate(endings)
        }


@contextmanager
def sandboxed_code_eval() -> Iterator[None]:
    """Within this block, `evaluate.load` gives `CodeEval` in place of the library's metric."""
    import evaluate

    load = evaluate.load

    def load_ours(path: str, *args: Any, **options: Any) -> Any:
        return CodeEval() if path in CODE_EVAL_NAMES else load(path, *args, **options)

    with patch.object(evaluate, "load", load_ours):
        yield


def _read_limits(metadata: Mapping[str, Any]) -> ProgramLimits:
    given = {name: metadata[name] for name in _LEAST if name in metadata}
    for name, value in given.items():
        if type(value) not in (int, float) or not _LEAST[name] <= value <= 1_000_000:
            raise UsageError(
                f"{name} must be a number from {_LEAST[name]} to 1000000, not {value!r}."
            )
    return ProgramLimits(**{name.removeprefix("code_"): value for name, value in given.items()})


def _outcome(problem: int, repeat: int, ending: Ending) -> dict[str, Any]:
    words = {Ending.COMPLETED: "passed", Ending.OUT_OF_TIME: "timed out"}
    result = words.get(ending, f"failed: {ending.value}")
    passed = ending is Ending.COMPLETED
    return {"task_id": problem, "completion_id": repeat, "passed": passed, "result": result}
