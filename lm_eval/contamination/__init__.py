"""Marks the documents that a training corpus holds, and scores a saved run without them."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lm_eval.analysis import documents_of
from lm_eval.analysis.comparison import choose_scope, key_label
from lm_eval.analysis.measure import Measure
from lm_eval.analysis.pairing import Pairing, Row
from lm_eval.config.run import RunConfig
from lm_eval.contamination.corpus import read_pieces, texts_in
from lm_eval.contamination.ngrams import SHORTEST, NgramIndex, normalised
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count
from lm_eval.core.notices import notify
from lm_eval.core.records import Doc
from lm_eval.data.loading import DataLoader
from lm_eval.data.questions import with_saved_record
from lm_eval.data.splits import iter_rows
from lm_eval.results.read import SavedRun
from lm_eval.scoring.metrics import map_in_processes
from lm_eval.task.documents import Documents
from lm_eval.task.plan import load_task
from lm_eval.task.reader import DocField
from lm_eval.task.selection import Selection, TaskSpec, chosen_ids
from lm_eval.task.settings import effective_config
from lm_eval.task.task import Task, build_task

log = logging.getLogger(__name__)

# By doc_id, the forms in which a corpus may hold it. The first decides whether it is too short.
Queries = Mapping[int, Sequence[str]]


@dataclass(slots=True)
class Marks:
    """The ids of one task's documents, by whether the corpus holds them."""

    overlapping: dict[int, str] = field(default_factory=dict)  # with the first file that has it
    clean: list[int] = field(default_factory=list)
    too_short: list[int] = field(default_factory=list)  # to look for; these are among the clean


class CleanScore(NamedTuple):
    task: str
    metric: str
    whole: float
    clean: Measure | None
    overlapping: Measure | None


def queries_of_tasks(selection: Selection, run: RunConfig) -> dict[str, Queries]:
    def loaded(spec: TaskSpec) -> tuple[Task, dict[int, Doc]]:
        task = load_task(effective_config(spec, run)[0], spec.settings.source, run, loader)
        doc_ids = chosen_ids(task, spec, run)
        return task, dict(zip(doc_ids, iter_rows(task.documents, doc_ids), strict=True))

    run, loader = _without_scoring(run), DataLoader()
    return _queries(map(loaded, selection.tasks.values()))


def queries_of_run(saved: SavedRun, selection: Selection, run: RunConfig) -> dict[str, Queries]:
    """Read a run's documents from its samples, so that they are those that it was scored on."""

    def restored(name: str) -> tuple[Task, dict[int, Doc]]:
        if name not in saved.samples:
            raise UsageError(f"The run has no samples of {name}, only {', '.join(saved.samples)}.")
        if saved.estimates(name):
            raise UsageError(
                f"The run stopped early on {name}, so it has no score on all clean documents. Give "
                "a full run, or only --tasks."
            )
        spec, docs = selection.tasks[name], documents_of(saved, name)
        by_id = {document.doc_id: document.sample()["doc"] for document in docs}
        config = with_saved_record(effective_config(spec, run)[0], saved.summary, name)
        documents = Documents.given(config, spec.settings.source, list(by_id.values()))
        return build_task(config, spec.settings.source, documents, run), by_id

    run = _without_scoring(run)
    return _queries(map(restored, selection.tasks))


def mark(tasks: Mapping[str, Queries], files: Sequence[Path], words: int) -> dict[str, Marks]:
    index = NgramIndex([list(queries.values()) for queries in tasks.values()], words)
    documents = [(task, doc_id) for task, queries in tasks.items() for doc_id in queries]
    log.info("Looking for %s in %s.", count(len(documents), "document"), count(len(files), "file"))

    def search(position: int) -> set[int]:
        found = index.search(read_pieces(files[position]))
        log.info("%s: %s.", files[position], count(len(found), "document"))
        return found

    sources: dict[int, str] = {}
    for file, found in zip(files, map_in_processes(search, len(files)), strict=True):
        sources = dict.fromkeys(found, str(file)) | sources
    marks = {task: Marks() for task in tasks}
    for number, (task, doc_id) in enumerate(documents):
        if number in sources:
            marks[task].overlapping[doc_id] = sources[number]
            continue
        marks[task].clean.append(doc_id)
        if number in index.unsearchable:
            marks[task].too_short.append(doc_id)
    return marks


def clean_scores(
    saved: SavedRun, marks: Mapping[str, Marks], metrics: Sequence[str]
) -> Iterator[CleanScore]:
    """Yield the main score of each task that was checked, and of each group of such tasks."""
    pairing, clean, overlapping = Pairing([saved]), dict[str, list[Row]](), dict[str, list[Row]]()
    for task, own in marks.items():
        clean[task] = [row for row in pairing.rows(task) if row[0].doc_id not in own.overlapping]
        overlapping[task] = [row for row in pairing.rows(task) if row[0].doc_id in own.overlapping]
    checked = [n for n in (*saved.groups, *saved.tasks) if marks.keys() >= set(saved.leaves(n))]
    for column in choose_scope([saved], checked, metrics).columns:
        parts = (pairing.measure(column.name, column.key, only) for only in (clean, overlapping))
        whole = saved.scores(column.name)[column.key].value
        yield CleanScore(column.name, key_label(*column.key), whole, *parts)


def _without_scoring(run: RunConfig) -> RunConfig:
    return run.model_copy(update={"confirm_run_unsafe_code": True, "predict_only": True})


def _queries(tasks: Iterable[tuple[Task, Mapping[int, Doc]]]) -> dict[str, Queries]:
    found: dict[str, Queries] = {}
    for task, docs in tasks:
        config, key = task.config, "doc_to_decontamination_query"
        if "should_decontaminate" in config.model_fields_set and not config.should_decontaminate:
            notify("not_decontaminated", task=task.name)
            continue
        own = DocField(config.doc_to_decontamination_query, task.reader.first, task.source, key)
        if hint := own.misspelling:
            raise own.error(f"there is no column {own.spec!r}. {hint}")
        found[task.name] = {
            doc_id: _content(task, doc) if own.spec is None else [" ".join(texts_in(own(doc)))]
            for doc_id, doc in docs.items()
        }
    if not found:
        raise UsageError("Every task has should_decontaminate: false, so none can be checked.")
    return found


def _content(task: Task, doc: Doc) -> list[str]:
    """Return the data that the question shows, since a corpus seldom has our template."""
    key = task.answer_key(doc)
    shown = task.question_text(doc) or str(key.target)
    question = normalised(shown)
    with_choices = question + normalised(" ".join(texts_in(key.choices)))
    fields = [value for value in doc.values() if isinstance(value, str)]
    texts = list(texts_in(doc))
    letters = {text: normalised(text) for text in texts}

    def is_in(text: str, whole: bytes) -> bool:  # a single letter is a label, and is in any prompt
        return (len(letters[text]) > 1 or letters[text].isdigit()) and letters[text] in whole

    def is_filled_in(text: str) -> bool:  # as WinoGrande's blank is
        own, whole, half = letters[text], with_choices + normalised(str(key.target)), SHORTEST // 2
        return own not in whole and (own[:half] in whole or own[-half:] in whole)

    # Lists come second, since a question may be shorter than one of its choices.
    asked = [t for t in fields if is_in(t, question)] or [t for t in texts if is_in(t, question)]
    for found in (asked, filter(is_filled_in, fields)):
        if long := [text for text in found if len(letters[text]) >= SHORTEST]:
            return [max(long, key=len)]
    # A short question goes with its choices: as the row has them, bare, and as they are asked.
    places = [place for place, text in enumerate(texts) if is_in(text, with_choices)]
    if not places:
        return [shown]
    row = texts[places[0] : places[-1] + 1]
    return [" ".join(texts[place] for place in places), " ".join(row), shown]
