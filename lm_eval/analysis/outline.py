"""What `compare` says, in order, for a terminal or a Markdown file."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lm_eval.analysis import tables
from lm_eval.analysis.comparison import Comparison
from lm_eval.analysis.differences import PromptDifference
from lm_eval.analysis.gate import Gate
from lm_eval.analysis.study import Study
from lm_eval.core.format import count
from lm_eval.results.table import Table

_MOST_SENTENCES = 12
_MOST_PAIRS = 3


class Section(NamedTuple):
    title: str
    table: Table | None
    lines: Sequence[str]


def outline(study: Study, gate: Gate | None) -> Iterator[Section]:
    if study.settings or study.prompts:
        labels = [run.label for run in study.runs]
        table = tables.settings_table(study.settings, labels) if study.settings else None
        lines = [line for prompt in study.prompts[:_MOST_PAIRS] for line in _prompt_lines(prompt)]
        yield Section("What differs", table, lines)
    yield from _pairs(study)
    ranking, selection = study.ranking, study.selection
    cheaper = [study.cheaper.sentence] if study.cheaper else []
    if ranking.by and len(study.runs) > 1 and (not gate or len(study.runs) > 2):
        yield Section(f"Ranking by {selection.score_name}", tables.ranking_table(ranking), cheaper)
    if not gate or any(limit is not None for limit in selection.limits):
        has_figures = any(
            c.latency or c.cost_per_request is not None or c.checks for c in selection.candidates
        )
        table = tables.selection_table(selection) if has_figures else None
        yield Section("Choice", table, selection.reasons)
    if gate:
        verb = "is inconclusive" if gate.verdict == "inconclusive" else gate.verdict
        table = tables.gate_table(gate) if gate.checks else None
        lines = [f"Not checked: {', '.join(gate.left_out)}."] if gate.left_out else []
        yield Section(f"Gate, against {gate.baseline}", table, [*lines, f"The gate {verb}."])


def _prompt_lines(prompt: PromptDifference) -> Iterator[str]:
    yield (
        f"Prompts differ on {prompt.differing:,} of {count(prompt.documents, 'document')}, first "
        f"in document {prompt.doc_id} of {prompt.task}, at character {prompt.position + 1:,}"
        + (":" if prompt.excerpts else ". The task withholds its text.")
    )
    for label, excerpt in zip((prompt.a, prompt.b), prompt.excerpts or (), strict=False):
        yield f"  {label}: {json.dumps(excerpt, ensure_ascii=False)}"


def _pairs(study: Study) -> Iterator[Section]:
    pairs: dict[tuple[str, str], list[Comparison]] = {}
    for comparison in study.comparisons:
        pairs.setdefault((comparison.a, comparison.b), []).append(comparison)
    shown = pairs
    if len(pairs) > max(_MOST_PAIRS, len(study.runs) - 1):
        leader = study.ranking.standings[0].label
        shown = {pair: found for pair, found in pairs.items() if leader in pair} or pairs
    hidden = 0
    for (a, b), found in shown.items():
        rows = [
            c
            for c in found
            if len(shown) == 1 or c.is_significant or c.task not in study.scope.members
        ]
        hidden += len(found) - len(rows)
        worth_words = [c for c in found if c.family == "main" or c.is_significant]
        worth_words.sort(key=lambda c: (c.family != "main", not c.is_significant))
        lines = [comparison.sentence for comparison in worth_words[:_MOST_SENTENCES]]
        yield Section(f"A = {a}, B = {b}", tables.comparison_table(rows) if rows else None, lines)
    if not pairs:
        return
    first = study.comparisons[0]
    base, other = ("A", "B") if first.baseline == first.a else ("B", "A")
    notes = [
        "p is corrected for the number of comparisons. Detects is the smallest gap that this "
        f"many documents would show. Recovered is {other}'s share of {base}'s score."
    ]
    if hidden:
        notes.append("A group's tasks are shown only where they differ; JSON and CSV have all.")
    if len(shown) < len(pairs):
        notes.append(f"Those are the leader's pairs; JSON and CSV have all {len(pairs)}.")
    yield Section("", None, notes)
