"""The files of `compare --output` (JSON, CSV, Markdown and JUnit XML), and the CSV of steps."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any
from xml.etree import ElementTree

from lm_eval.analysis.analyse import Analysis
from lm_eval.analysis.comparison import Comparison, Scope, key_label
from lm_eval.analysis.gate import Gate
from lm_eval.core.errors import UsageError
from lm_eval.core.format import printable, some_of
from lm_eval.core.notices import Notice, notify
from lm_eval.report.decision import reasons
from lm_eval.report.text import findings, sentences
from lm_eval.results.read import SavedRun
from lm_eval.results.table import Table, as_csv, as_markdown, markdown_text
from lm_eval.results.write import to_json

FORMAT_VERSION = 1


def _json(analysis: Analysis, gate: Gate | None) -> str:
    advice = analysis.sample_size
    content = {
        "format_version": FORMAT_VERSION,
        "runs": [
            {"label": r.label, "model": r.model, "results": str(r.path)} for r in analysis.runs
        ],
        "comparisons": list(map(_record, analysis.comparisons)),
        "settings": analysis.settings,
        "prompts": analysis.prompts,
        "ranking": analysis.ranking,
        "cheaper_ranking": advice and {**_plain(advice), "sentence": advice.notice},
        "selection": {**_plain(analysis.selection), "reasons": reasons(analysis)},
        "trend": analysis.trend,
        "gate": gate,
        "warnings": analysis.warnings,
    }
    return to_json(_plain(content), indent=True) + "\n"


def _record(comparison: Comparison) -> dict[str, Any]:
    return {**_plain(comparison), "better": comparison.better, "sentence": comparison.sentence}


def _plain(value: Any) -> Any:
    if isinstance(value, Notice):
        return f"{value}."
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _csv(analysis: Analysis, gate: Gate | None) -> str:
    header = [*(field.name for field in fields(Comparison)), "better", "sentence"]
    return _as_csv(header, (_record(comparison).values() for comparison in analysis.comparisons))


def _as_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return as_csv(Table(header, [["" if v is None else str(v) for v in row] for row in rows]))


def _markdown(analysis: Analysis, gate: Gate | None) -> str:
    warnings = "".join(f"- {markdown_text(warning)}\n" for warning in sentences(analysis.warnings))
    blocks = ["# Comparison\n", *(["## Warnings\n", warnings] if warnings else [])]
    for title, table, lines in findings(analysis, gate):
        blocks += [f"## {markdown_text(title)}\n"] if title else []
        blocks += [as_markdown(table)] if table else []
        blocks += [f"{markdown_text(line)}\n" for line in lines]
    return "\n".join(blocks)


def _junit(analysis: Analysis, gate: Gate | None) -> str:
    """An inconclusive check is an error, since a CI server would show a skipped one as passed."""
    assert gate is not None
    tags, tally = {"failed": "failure", "inconclusive": "error"}, Counter[str]()
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="lm-eval compare")
    for check in gate.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=check.run, name=check.subject)
        tally[tag := tags.get(check.verdict, "system-out")] += 1
        said = {"message": check.reason} if check.verdict in tags else {}
        ElementTree.SubElement(case, tag, said).text = check.reason
    totals = {"tests": len(gate.checks), "failures": tally["failure"], "errors": tally["error"]}
    suite.attrib |= {name: str(number) for name, number in totals.items()}
    ElementTree.SubElement(suite, "system-err").text = "\n".join(sentences(analysis.warnings))
    ElementTree.indent(root)
    # XML has no way to write control characters, or these two.
    text = printable(ElementTree.tostring(root, "unicode"))
    text = text.replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def steps_csv(runs: Sequence[SavedRun], scope: Scope) -> str:
    """A row for each run, with its scores as it reported them."""
    if all(run.step is None for run in runs):
        raise UsageError(
            "The CSV gives scores by training step, and no run has a step. Use `checkpoints` or "
            "--step, or `lm-eval compare --output FILE.csv` for the gaps between runs."
        )
    runs = sorted(runs, key=lambda run: (run.step is not None, run.step or 0))
    columns: dict[str, Sequence[object]] = {
        "step": [run.summary.get("step") for run in runs],
        "run": [run.label for run in runs],
    }
    for name in scope.names:
        for key in scope.keys_of_any(runs, name):
            found, label = [run.scores(name).get(key) for run in runs], key_label(*key)
            columns[f"{name}/{label}"] = [score and score.value for score in found]
            columns[f"{name}/{label}/stderr"] = [score and score.stderr for score in found]
            estimates = [run.estimates(name).get(",".join(key)) for run in runs]
            if any(estimates):
                columns[f"{name}/{label}/estimate_low"] = [e and e["low"] for e in estimates]
                columns[f"{name}/{label}/estimate_high"] = [e and e["high"] for e in estimates]
        sizes = (sum(map(run.evaluated, run.leaves(name))) for run in runs)
        columns[f"{name}/documents"] = [size or None for size in sizes]
    hashes = [run.summary.get("task_hashes", {}) for run in runs]
    if unlike := [name for name in scope.names if len({h[name] for h in hashes if name in h}) > 1]:
        notify("steps_differ", tasks=some_of(unlike))
    return _as_csv(list(columns), zip(*columns.values(), strict=True))


FORMATS: Mapping[str, Callable[[Analysis, Gate | None], str]] = {
    ".json": _json,
    ".csv": _csv,
    ".md": _markdown,
    ".xml": _junit,
}
