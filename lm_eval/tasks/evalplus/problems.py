"""EvalPlus's problems, the program in a reply, and its score."""

import ast
import gzip
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lm_eval.answers.extraction import program_in
from lm_eval.sandbox import ProgramRun, read_limits, run_python
from lm_eval.task_helpers import UNEXTRACTED_KEY, Doc, download, limit_caveat, mirrored, pass_at

_FILES = {
    "humaneval": (
        "github.com/evalplus/humanevalplus_release/releases/download/v0.1.10/HumanEvalPlus.jsonl.gz",
        "272720b90ac375502c8ed23cd791c2a93dfb22a911641a494da74a426c09f101",
    ),
    "mbpp": (
        "github.com/evalplus/mbppplus_release/releases/download/v0.2.0/MbppPlus.jsonl.gz",
        "af43697e8791c4c149bdfd6b489d8b5412507551ac20e28a439f650b8225db63",
    ),
}
_LIMITS = {"code_cpu_seconds": 4, "code_memory_mb": 4096}


def by_id(problems: str) -> dict[str, Doc]:
    file, sha256 = _FILES[problems]
    return _read(mirrored(f"_url/{file}") or download(f"https://{file}", sha256))


@cache
def _read(path: Path) -> dict[str, Doc]:
    with gzip.open(path) as file:
        return {row["task_id"]: row for row in map(json.loads, file)}


def load(evalplus_problems: str, **unused: Any) -> dict[str, list[Doc]]:
    """The inputs stay out of the documents, and so out of the samples file."""
    columns = ("task_id", "prompt", "entry_point", "canonical_solution")
    rows = by_id(evalplus_problems).values()
    return {"test": [{name: row[name] for name in columns} for row in rows]}


def score(doc: Doc, results: Sequence[str], *, metadata: Mapping[str, Any]) -> dict[str, Any]:
    if not (program := definitions(results[0], doc["entry_point"])):
        return {"pass@1": 0.0, "base_pass@1": 0.0, UNEXTRACTED_KEY: True}
    problem = by_id(doc["task_id"].partition("/")[0].lower())[doc["task_id"]]
    run = run_program(problem, program, metadata)
    passed = {"pass@1": pass_at(1, [run.ending]), "base_pass@1": float("base_input" in run.stdout)}
    return {**passed, **limit_caveat([run.ending])}


def run_program(problem: Doc, program: str, metadata: Mapping[str, Any]) -> ProgramRun:
    each = read_limits({**_LIMITS, **metadata})
    runner = Path(__file__).with_name("runner.py").read_text(encoding="utf-8")
    job = {**problem, "program": program, "seconds": each.cpu_seconds}
    # The runner keeps the time. This only ends a program that turns its clock off.
    run = run_python(runner, replace(each, cpu_seconds=60 * each.cpu_seconds), lines=[job])
    if "reference failed" in run.stdout:
        raise RuntimeError("the reference solution failed, perhaps for lack of code_memory_mb")
    return run


def definitions(reply: str, entry_point: str) -> str:
    """The imports and what the function needs, without the reply's own examples and tests."""
    statements = _statements(program_in(reply, [entry_point]))
    needed, size = {entry_point}, 0
    kept: list[ast.stmt] = []
    while size < len(needed):
        size = len(needed)
        kept = [node for node in statements if _defined_by(node) & needed]
        needed |= {
            each.id for node in kept for each in ast.walk(node) if isinstance(each, ast.Name)
        }
    wanted = (n for n in statements if n in kept or isinstance(n, ast.Import | ast.ImportFrom))
    return "\n".join(map(ast.unparse, wanted)) if kept else ""


def _statements(code: str) -> list[ast.stmt]:
    """Those before the first syntax error, since a reply may be cut off among its examples."""
    lines = code.split("\n")
    while True:
        try:
            return ast.parse("\n".join(lines)).body
        except SyntaxError as error:
            del lines[min(error.lineno or 1, len(lines)) - 1 :]
        except (ValueError, RecursionError, MemoryError):
            return []


def _defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    targets = getattr(node, "targets", [node.target] if isinstance(node, ast.AnnAssign) else [])
    names = (each for target in targets for each in ast.walk(target))
    assigned = {each.id for each in names if isinstance(each, ast.Name)}
    return assigned if isinstance(node, ast.Assign | ast.AnnAssign) else set()
