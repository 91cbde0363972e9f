"""Answers that a model's Python computes, in the code sandbox."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from os import cpu_count

from lm_eval.autobench.notebook import Notebook
from lm_eval.autobench.parsing import one_line
from lm_eval.autobench.records import Material
from lm_eval.config.autobench import PythonSettings
from lm_eval.sandbox import Ending, ProgramLimits, run_python

_LIBRARIES = {"sympy": "SymPy", "numpy": "NumPy", "scipy": "SciPy"}
_MOST_AT_ONCE = 4  # each may take 2 GB


class Programs:
    def __init__(self, settings: PythonSettings, notebook: Notebook) -> None:
        self._limits, self._notebook = ProgramLimits(settings.cpu_seconds, output_mb=1), notebook
        self.libraries = ", ".join(name for module, name in _LIBRARIES.items() if find_spec(module))

    def advice(self, round_number: int) -> str:
        return "Each topic must be a kind of problem whose answer a short Python program computes."

    def spare_titles(self, round_number: int) -> list[str]:
        return []

    def find(self, title: str) -> Material:
        return Material(title)

    def outputs(self, programs: Sequence[str]) -> list[str]:
        """The one line that each printed, or nothing."""
        keys = {program: ("output", program, self._limits.cpu_seconds) for program in programs}
        new = [program for program, key in keys.items() if self._notebook.get(key) is None]
        with ThreadPoolExecutor(min(cpu_count() or 1, _MOST_AT_ONCE)) as threads:
            for program, output in zip(new, threads.map(self._run, new), strict=True):
                self._notebook.put(keys[program], output)
        return [self._notebook.get(keys[program]) for program in programs]

    def _run(self, program: str) -> str:
        execution = run_python(program, self._limits)
        lines = execution.stdout.strip().splitlines()
        if execution.ending is not Ending.COMPLETED or len(lines) != 1:
            return ""
        return "" if lines[0] in ("None", "nan", "[]") else one_line(lines[0])
