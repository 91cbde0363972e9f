"""Which corrections a run had on, and the documents that each one touched."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from lm_eval.core.corrections import CORRECTIONS, MATCH_UPSTREAM, Corrections
from lm_eval.core.format import count
from lm_eval.results.diagnostics import caveats_by_document
from lm_eval.task.scores import TaskScores


def touched_documents(scores: TaskScores) -> dict[int, list[str]]:
    """For each document, the rows that make a difference to it, or to a variant of it."""
    found = {doc_id: set(caveats) for doc_id, caveats in caveats_by_document(scores).items()}
    for variant in scores.variants.values():
        for doc_id, names in touched_documents(variant).items():
            found.setdefault(doc_id, set()).update(names)
    rows = {doc_id: sorted(caveats & CORRECTIONS.keys()) for doc_id, caveats in found.items()}
    return {doc_id: names for doc_id, names in rows.items() if names}


def count_touched(scores: TaskScores, on_in_run: Collection[str]) -> dict[str, dict[str, int]]:
    """A task's own keys may override the run, but not in how the model behaves."""
    counts = Counter(name for names in touched_documents(scores).values() for name in names)
    own = scores.plan.task.config.corrections
    counted: dict[str, dict[str, int]] = {"corrected": {}, "uncorrected": {}}
    for name, number in sorted(counts.items()):
        is_on = name in on_in_run if CORRECTIONS[name].scope == "model" else own.on(name)
        counted["corrected" if is_on else "uncorrected"][name] = number
    return counted


def corrections_on(summary: Mapping[str, Any]) -> list[str]:
    """Of a saved run. Upstream's have none on, and those of 0.5.0 the ones that they asked for."""
    if isinstance(recorded := summary.get("corrections"), list):
        return list(map(str, recorded))
    config = summary.get("config")
    given = (config.get(key) for key in ("model_args", "metadata") if isinstance(config, dict))
    pairs = (pair for settings in given if isinstance(settings, dict) for pair in settings.items())
    switches = {name: value for name, value in pairs if isinstance(value, bool)}
    return Corrections.read({**switches, MATCH_UPSTREAM: True}).names()


def in_words(on: Collection[str]) -> str:
    off = [name for name in CORRECTIONS if name not in on]
    if not on or not off:
        return "all" if on else "none"
    return f"all but {', '.join(off)}" if len(off) < len(on) else f"only {', '.join(on)}"


def corrected_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    if touched := _listed(summary, "corrected"):
        yield f"Upstream's defects corrected: {touched}. --match_upstream turns that off"


def uncorrected_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    if touched := _listed(summary, "uncorrected"):
        yield f"Upstream's defects kept, as their corrections were off: {touched}"


def _listed(summary: Mapping[str, Any], key: str) -> str:
    totals = Counter[str]()
    for diagnostics in summary["diagnostics"].values():
        totals.update(diagnostics.get(key, {}))
    return ", ".join(f"{name} ({count(n, 'document')})" for name, n in totals.most_common())
