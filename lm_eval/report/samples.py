"""The documents of the sample browser: as many as keep the page small enough to send."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, zip_longest
from typing import Any

from lm_eval.analysis.documents import Document
from lm_eval.analysis.runs import Run, align
from lm_eval.core.format import count, some_of
from lm_eval.report.answers import LONGEST_TEXT, answer_of, shortened
from lm_eval.report.charts import Model
from lm_eval.report.units import has_wider_scale
from lm_eval.task.scores import ScoreKey

# With the rest of the page, this still goes through most mail servers.
MOST_BYTES = 15_000_000


@dataclass(frozen=True, slots=True)
class Samples:
    data: Mapping[str, Any]  # as samples.js reads it
    notes: Sequence[str]  # what is left out


@dataclass(frozen=True, slots=True)
class Row:
    task: str
    documents: Sequence[Document | None]  # one for each run
    states: Sequence[str | None]
    disagree: bool

    @property
    def kind(self) -> tuple[str, bool, bool, bool]:
        is_wrong = "wrong" in self.states or "partial" in self.states
        return self.task, "unscored" in self.states, self.disagree, is_wrong


class _Texts:
    """Each distinct text is stored once."""

    def __init__(self) -> None:
        self.indices: dict[str, int] = {}
        self.size = 0

    def add(self, text: str | None) -> int | None:
        if text is not None and text not in self.indices:
            self.indices[text] = len(self.indices)
            self.size += len(json.dumps(text)) + 5 * text.count("<")
        return None if text is None else self.indices[text]


def collect_samples(
    runs: Mapping[Model, Run], keys: Mapping[str, ScoreKey | None], *, no_text: bool
) -> Samples:
    """`keys` has the metric that decides right and wrong in each task."""
    in_order, numbers = list(runs.values()), {task: i for i, task in enumerate(keys)}
    withheld = withheld_tasks(in_order, keys)
    rows = [row for task, key in keys.items() for row in rows_of(in_order, task, key)]
    texts, size, kept = _Texts(), 0, {}
    for i in _in_turn(rows):
        if size + texts.size > MOST_BYTES:
            break
        row = rows[i]
        with_text = not no_text and row.task not in withheld
        kept[i] = {"task": numbers[row.task], **_entry(row, keys[row.task], texts, with_text)}
        size += len(json.dumps(kept[i], separators=(",", ":")))
    data = {
        "models": list(map(asdict, runs)),
        "tasks": [{"name": task, "metric": key and key.metric} for task, key in keys.items()],
        "documents": [kept[i] for i in sorted(kept)],
        "texts": list(texts.indices),
    }
    notes = [
        *_text_notes(texts, withheld, no_text),
        *_other_answers(in_order, list(keys)),
        *_missing_files(runs, list(keys)),
    ]
    if len(kept) < len(rows):
        notes.insert(0, _size_note(rows, [rows[i] for i in kept]))
    return Samples(data, notes)


def rows_of(runs: Sequence[Run], task: str, key: ScoreKey | None) -> Iterator[Row]:
    aligned = align(runs, task)
    values = [[_number(document, key) for document in row] for row in aligned]
    directions = {run.higher_is_better(task, key.metric) for run in runs if key} - {None}
    # Only a score from 0 to 1, with a direction, has a right and a wrong end.
    is_share = all(0 <= value <= 1 for row in values for value in row if value is not None)
    is_share &= not any(has_wider_scale(run, task, key.metric) for run in runs if key)
    best = float(directions == {True}) if is_share and len(directions) == 1 else None
    for documents, scores in zip(aligned, values, strict=True):
        states = [_state(d, key, s, best) for d, s in zip(documents, scores, strict=True)]
        disagree = best is not None and len(set(scores) - {None}) > 1
        yield Row(task, documents, states, disagree)


def _number(document: Document | None, key: ScoreKey | None) -> float | None:
    value = document.values.get(key) if document and key else None
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _state(
    document: Document | None, key: ScoreKey | None, score: float | None, best: float | None
) -> str | None:
    if document is None:
        return None
    if key not in document.values:
        # Without an error, the metric is of the whole task, or is not one of this run's.
        return "unscored" if document.error else "unmarked"
    if score is None or best is None:
        return "scored"
    return {best: "right", 1 - best: "wrong"}.get(score, "partial")


def _in_turn(rows: Sequence[Row]) -> Iterator[int]:
    """One of each task and outcome in turn, so that a rare kind is the last to be cut."""
    kinds: dict[object, list[int]] = {}
    for i, row in enumerate(rows):
        kinds.setdefault(row.kind, []).append(i)
    return (i for i in chain.from_iterable(zip_longest(*kinds.values())) if i is not None)


def _entry(row: Row, key: ScoreKey | None, texts: _Texts, with_text: bool) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    answers: list[dict[str, Any] | None] = []
    for document, state in zip(row.documents, row.states, strict=True):
        if document is None:
            answers.append(None)
            continue
        score = _number(document, key)
        own: dict[str, Any] = {"state": state}
        if score is not None and state not in ("right", "wrong"):
            own["score"] = f"{score:.4g}"
        shared.setdefault("id", document.doc_id)
        if with_text:
            answer = answer_of(document, key)
            shared.setdefault("question", texts.add(answer.question))
            shared.setdefault("reference", texts.add(answer.reference))
            own |= {name: texts.add(text) for name, text in answer.passages._asdict().items()}
            own["facts"] = texts.add(answer.facts or None)
            # An error can quote the question or the reply, so it is text too.
            own["error"] = texts.add(document.error and shortened(document.error))
            if answer.options:
                own["options"] = list(map(texts.add, answer.options))
                own["logprobs"] = list(answer.options.values())
        answers.append({name: value for name, value in own.items() if value is not None})
    return {**shared, **({"disagree": True} if row.disagree else {}), "answers": answers}


def _size_note(rows: Sequence[Row], kept: Sequence[Row]) -> str:
    whole, part = (Counter(r.kind[1:] for r in some) for some in (rows, kept))
    shares = ", ".join(
        f"{sum(n for kind, n in part.items() if kind[i]):,} of {total:,} {what}"
        for i, what in enumerate(("unscored", "where models disagree", "with a wrong answer"))
        if (total := sum(n for kind, n in whole.items() if kind[i]))
    )
    return (
        f"To keep this page small, the samples leave out {len(rows) - len(kept):,} of "
        f"{count(len(rows), 'document')}{f' (kept: {shares})' if shares else ''}. They are taken "
        "evenly from each task and outcome, so their counts are not scores. The scores leave "
        "out none for this reason."
    )


def withheld_tasks(runs: Collection[Run], tasks: Iterable[str]) -> list[str]:
    return [task for task in tasks if any(run.withholds_text(task) for run in runs)]


def withheld_notes(withheld: Sequence[str], no_text: bool) -> Iterator[str]:
    if no_text:
        yield "Queries, references, replies and verdicts are left out (--no_text)."
    elif withheld:
        yield f"The text of {some_of(withheld)} may not be republished, so it is left out."


def _text_notes(texts: _Texts, withheld: Sequence[str], no_text: bool) -> Iterator[str]:
    yield from withheld_notes(withheld, no_text)
    if cut := sum(len(text) > LONGEST_TEXT for text in texts.indices):
        yield f"{count(cut, 'text')} of over {LONGEST_TEXT:,} characters lost the middle."


def _other_answers(runs: Sequence[Run], tasks: Sequence[str]) -> Iterator[str]:
    samples = [d.sample() for run in runs for task in tasks for d in run.documents(task)[:1]]
    if any(len(draws) > 1 for sample in samples for draws in sample["resps"]):
        yield "Where a document has several draws, the first is shown."
    if any(run.section("holistic") or run.section("trials") for run in runs):
        yield "Perturbed copies and further trials are not shown."
    if any(run.lookup("configs", task, "doc_to_image") for run in runs for task in tasks):
        yield "Images are not shown."


def _missing_files(runs: Mapping[Model, Run], tasks: Sequence[str]) -> Iterator[str]:
    for model, run in runs.items():
        if missing := [task for task in tasks if task in run.tasks and task not in run.samples]:
            yield f"{model.name} kept no samples of {some_of(missing)}."
