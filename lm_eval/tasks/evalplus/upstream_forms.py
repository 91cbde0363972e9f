"""Upstream's three tasks, which keep its prompts and are scored as the authors score."""

from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval import sandbox
from lm_eval.config.functions import import_file
from lm_eval.task.index import BUNDLED
from lm_eval.task_helpers import (
    DataLoader,
    Doc,
    as_repeats,
    limit_caveat,
    pass_at,
    run_tests,
)

from .problems import by_id, run_program

_mbpp = import_file(BUNDLED / "mbpp" / "utils.py")
extract_programs, extract_as_upstream = _mbpp.extract_programs, _mbpp.extract_as_upstream


def preflight(*, problems: str, metadata: Mapping[str, Any]) -> None:
    sandbox.preflight(metadata=metadata)
    by_id(
        problems
    )  # also with the correction off, since a run counts the documents that it touches


def mbpp_examples() -> list[Doc]:
    splits = DataLoader().load("google-research-datasets/mbpp", "full", {}, None)
    return list(_mbpp.authors_examples(splits["prompt"]))


def humaneval(doc: Doc, results: Sequence[Any], *, metadata: Mapping[str, Any]) -> dict[str, Any]:
    return _score("pass@1", by_id("humaneval")[doc["task_id"]], results, metadata)


def mbpp(doc: Doc, results: Sequence[Any], *, metadata: Mapping[str, Any]) -> dict[str, Any]:
    return _score("pass_at_1", by_id("mbpp")[f"Mbpp/{doc['task_id']}"], results, metadata)


def _score(
    metric: str, problem: Doc, results: Sequence[Any], metadata: Mapping[str, Any]
) -> dict[str, Any]:
    endings = [run_program(problem, code, metadata).ending for code in as_repeats(results[0])]
    return {metric: pass_at(1, endings), **limit_caveat(endings)}


def humaneval_script(
    doc: Doc, results: Sequence[Any], *, metadata: Mapping[str, Any]
) -> dict[str, Any]:
    tests = f"{doc['test']}\ncheck({doc['entry_point']})"
    endings = run_tests(as_repeats(results[0]), tests, metadata)
    return {"pass@1": pass_at(1, endings), **limit_caveat(endings)}


def mbpp_asserts(
    doc: Doc, results: Sequence[Any], *, count: int, metadata: Mapping[str, Any]
) -> dict[str, Any]:
    endings = run_tests(as_repeats(results[0]), "\n".join(doc["test_list"][:count]), metadata)
    return {"pass_at_1": pass_at(1, endings), **limit_caveat(endings)}
