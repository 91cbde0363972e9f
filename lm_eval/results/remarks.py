"""What is said under the table: how the run went, and what to make of its scores."""

from collections.abc import Iterator, Mapping
from typing import Any

from lm_eval.core.format import count, some_of
from lm_eval.data.questions import DATA_FILE, HOLDOUT
from lm_eval.results.corrections import uncorrected_lines
from lm_eval.results.diagnostics import diagnostic_lines

_REASONS_SHOWN = 5


def execution_lines(execution: Mapping[str, Any]) -> Iterator[str]:
    if paths := execution.get("paths"):
        yield "Requests by path: " + ", ".join(f"{path} {n:,}" for path, n in paths.items())
    for reason, number in execution.get("why_not_fast", {}).items():
        yield f"{count(number, 'request')} off the fast path: {reason}"
    if concurrency := execution.get("concurrency"):
        yield f"Concurrency: up to {concurrency}"


def caution_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    yield from diagnostic_lines(summary["diagnostics"])
    yield from uncorrected_lines(summary)
    sizes = summary["n-samples"].values()
    evaluated, available = (sum(size[key] for size in sizes) for key in ("effective", "original"))
    if evaluated < available:
        yield f"Not full scores: {evaluated:,} of {available:,} documents were evaluated"
    yield from data_lines(summary)


def explain_failures(summary: Mapping[str, Any]) -> str:
    by_reason: dict[tuple[str, str], list[int]] = {}
    for failure in summary["failures"]:
        by_reason.setdefault((failure["task"], failure["error"]), []).append(failure["doc_id"])
    lines = [
        f"  {task}, {'document' if len(ids) == 1 else 'documents'} {some_of(ids)}: {error:.300}"
        for (task, error), ids in by_reason.items()
    ]
    if len(lines) > _REASONS_SHOWN:
        lines[_REASONS_SHOWN:] = ["  and more, listed under `failures` in the results"]
    unscored = count(len(summary["failures"]), "document")
    return "\n".join([f"Incomplete: {unscored} could not be scored in full.", *lines])


def data_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    holdout = None
    for config in summary.get("configs", {}).values():
        holdout = holdout or _record(config, HOLDOUT)
        if excluded := (file := _record(config, DATA_FILE)).get("excluded"):
            rows = some_of([each["row"] for each in excluded])
            yield f"The scores leave out {count(len(excluded), 'row')} of {file['name']} ({rows})"
    if holdout and holdout.get("used"):
        yield "These are the held-out documents alone. Tuning on this score would spoil them"
    elif holdout:
        yield f"--holdout {holdout.get('share')} set documents aside; --use_holdout scores those"


def _record(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    record = config.get("metadata", {}).get(key)
    return record if isinstance(record, Mapping) else {}
