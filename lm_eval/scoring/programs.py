"""Scores model-written programs by running them with their tests."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.scoring.draws import pass_at_k
from lm_eval.scoring.sandbox import Ending, Limits, run_python

# Below these, right programs fail too.
_LEAST = {"code_cpu_seconds": 0.1, "code_memory_mb": 64}


def preflight(*, metadata: Mapping[str, Any]) -> None:
    _read_limits(metadata)


def run_tests(programs: Sequence[str], tests: str, metadata: Mapping[str, Any]) -> list[Ending]:
    """How each program ends when `tests` follow it. Draws often repeat, and are then run once."""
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
    return {"caveat": "a program failed by reaching its limit on time, memory or output"}


def as_draws(filtered: str | Sequence[str]) -> Sequence[str]:
    """A filter hands over one reply or all of a document's draws."""
    return [filtered] if isinstance(filtered, str) else filtered


def _read_limits(metadata: Mapping[str, Any]) -> Limits:
    given = {name: metadata[name] for name in _LEAST if name in metadata}
    for name, value in given.items():
        if type(value) not in (int, float) or not _LEAST[name] <= value <= 1_000_000:
            raise UsageError(
                f"{name} must be a number from {_LEAST[name]} to 1000000, not {value!r}."
            )
    return Limits(**{name.removeprefix("code_"): value for name, value in given.items()})
