"""The documents that are shown: in the page's browser, the record's examples and `lm-eval show`."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain, islice, zip_longest
from textwrap import indent
from typing import Any, NamedTuple

from lm_eval.analysis import Document, align, documents_of, episodes_in, judge_scale
from lm_eval.analysis.comparison import choose_scope, key_label, main_keys
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import Notice, notice
from lm_eval.report.answers import LONGEST_TEXT, Transcript, read_answer, shortened, start_of
from lm_eval.report.charts import ModelBadge
from lm_eval.results.read import SavedRun, finite
from lm_eval.results.table import Table
from lm_eval.task.scores import ScoreKey

# With the rest of the page, this still goes through most mail servers.
MOST_BYTES = 15_000_000
MOST_EXAMPLES = 10
_LONGEST_CELL = 200
_MISSES: Mapping[str | None, str] = {
    "wrong": "wrong",
    "partial": "partly right",
    "unscored": "unscored",
}
_LONGEST_PRINTED = 600
_MARGIN = 12
_TEMPLATE = 30  # characters that a prompt may add to its question without saying more


class SampleFilter(NamedTuple):
    tasks: Sequence[str]  # empty is all
    metric: str | None
    only_wrong: bool
    doc_ids: Collection[int]


class SampleRow(NamedTuple):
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
    runs: Mapping[ModelBadge, SavedRun], keys: Mapping[str, ScoreKey | None], *, no_text: bool
) -> tuple[dict[str, Any], list[Notice]]:
    """The data that samples.js reads, and what it leaves out. `keys` decide right and wrong."""
    in_order, numbers = list(runs.values()), {task: i for i, task in enumerate(keys)}
    withheld = withheld_tasks(in_order, keys)
    rows = [row for task, key in keys.items() for row in _sample_rows(in_order, task, key)]
    texts, size, kept = _Texts(), 0, {}
    for i in _in_turn(rows):
        row, known = rows[i], len(texts.indices)
        with_text = not no_text and row.task not in withheld
        kept[i] = {"task": numbers[row.task], **_entry(row, keys[row.task], texts, with_text)}
        size += len(json.dumps(kept[i], separators=(",", ":")))
        # Checked afterwards, since one document's episodes can take megabytes.
        if size + texts.size > MOST_BYTES and len(kept) > 1:
            del kept[i]
            texts.indices = dict(islice(texts.indices.items(), known))
            break
    data = {
        "models": list(map(asdict, runs)),
        "tasks": [{"name": task, "metric": key and key.metric} for task, key in keys.items()],
        "documents": [kept[i] for i in sorted(kept)],
        "texts": list(texts.indices),
    }
    notes = [*withheld_notes(withheld, no_text), *_not_shown(in_order, list(keys), texts)]
    if len(kept) < len(rows):
        notes.insert(0, _size_note(rows, [rows[i] for i in kept]))
    return data, notes


def examples_of(
    runs: Sequence[SavedRun], keys: Mapping[str, ScoreKey | None], label: str, *, no_text: bool
) -> Table:
    """The first documents that one run got wrong or left unscored."""
    place, withheld = [run.label for run in runs].index(label), withheld_tasks(runs, keys)
    misses = (
        (row.task, document, state)
        for task, key in keys.items()
        for row in _sample_rows(runs, task, key)
        if (document := row.documents[place]) and (state := row.states[place]) in _MISSES
    )
    rows = []
    for task, document, state in islice(misses, MOST_EXAMPLES):
        rows.append([task, str(document.doc_id), _MISSES[state]])
        if not no_text:
            rows[-1] += ["withheld"] * 3 if task in withheld else _quoted(document, keys[task])
    quotes = [] if no_text else ["Query", "Reference", "Reply"]
    return Table(["Task", "Document", "Outcome", *quotes], rows, ["Document"])


def withheld_tasks(runs: Collection[SavedRun], tasks: Iterable[str]) -> list[str]:
    return [task for task in tasks if any(run.withholds_text(task) for run in runs)]


def withheld_notes(withheld: Sequence[str], no_text: bool) -> Iterator[Notice]:
    if no_text:
        yield notice("report_has_no_text")
    elif withheld:
        yield notice("report_withholds_text", tasks=some_of(withheld))


def _sample_rows(runs: Sequence[SavedRun], task: str, key: ScoreKey | None) -> Iterator[SampleRow]:
    aligned = align(runs, task)
    values = [[_score_of(document, key) for document in row] for row in aligned]
    directions = {run.higher_is_better(task, key.metric) for run in runs if key} - {None}
    # Only a score from 0 to 1, with a direction, has a right and a wrong end.
    scales = [judge_scale(run, task, key.metric) or () for run in runs if key]
    is_share = all(0 <= value <= 1 for value in chain(*values, *scales) if value is not None)
    best = float(directions == {True}) if is_share and len(directions) == 1 else None
    for documents, scores in zip(aligned, values, strict=True):
        states = [_state(d, key, s, best) for d, s in zip(documents, scores, strict=True)]
        disagree = best is not None and len(set(scores) - {None}) > 1
        yield SampleRow(task, documents, states, disagree)


def _score_of(document: Document | None, key: ScoreKey | None) -> float | None:
    return finite(document.values.get(key)) if document and key else None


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


def _in_turn(rows: Sequence[SampleRow]) -> Iterator[int]:
    """One of each task and outcome in turn, so that a rare kind is the last to be cut."""
    kinds: dict[object, list[int]] = {}
    for i, row in enumerate(rows):
        kinds.setdefault(row.kind, []).append(i)
    return (i for i in chain.from_iterable(zip_longest(*kinds.values())) if i is not None)


def _entry(row: SampleRow, key: ScoreKey | None, texts: _Texts, with_text: bool) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    answers: list[dict[str, Any] | None] = []
    for document, state in zip(row.documents, row.states, strict=True):
        if document is None:
            answers.append(None)
            continue
        score = _score_of(document, key)
        own: dict[str, Any] = {"state": state}
        if score is not None and state not in ("right", "wrong"):
            own["score"] = f"{score:.4g}"
        shared.setdefault("id", document.doc_id)
        if with_text:
            answer = read_answer(document, key)
            shared.setdefault("question", texts.add(answer.question))
            shared.setdefault("reference", texts.add(answer.reference))
            if answer.transcripts:
                own["episodes"] = [_episode_entry(each, texts) for each in answer.transcripts]
                own["extracted"] = texts.add(answer.passages.extracted)
            else:
                own |= {name: texts.add(text) for name, text in answer.passages._asdict().items()}
                own["facts"] = texts.add(answer.facts or None)
            # An error can quote the question or the reply, so it is text too.
            own["error"] = texts.add(document.error and shortened(document.error))
            if answer.options:
                own["options"] = list(map(texts.add, answer.options))
                own["logprobs"] = list(answer.options.values())
        answers.append({name: value for name, value in own.items() if value is not None})
    return {**shared, **({"disagree": True} if row.disagree else {}), "answers": answers}


def _episode_entry(transcript: Transcript, texts: _Texts) -> dict[str, Any]:
    return {
        "summary": texts.add(transcript.summary),
        "turns": [
            [kind, texts.add(shortened(text)), texts.add(tool and start_of(tool, _LONGEST_CELL))]
            for kind, text, tool in transcript.turns
        ],
    }


def _size_note(rows: Sequence[SampleRow], kept: Sequence[SampleRow]) -> Notice:
    whole, part = (Counter(r.kind[1:] for r in some) for some in (rows, kept))
    shares = ", ".join(
        f"{sum(n for kind, n in part.items() if kind[i]):,} of {total:,} {what}"
        for i, what in enumerate(("unscored", "where models disagree", "with a wrong answer"))
        if (total := sum(n for kind, n in whole.items() if kind[i]))
    )
    left_out = f"{len(rows) - len(kept):,} of {count(len(rows), 'document')}"
    return notice(
        "report_leaves_out_documents", left_out=left_out, kept=shares and f" (kept: {shares})"
    )


def _not_shown(runs: Sequence[SavedRun], tasks: Sequence[str], texts: _Texts) -> Iterator[Notice]:
    if cut := sum(len(text) > LONGEST_TEXT for text in texts.indices):
        yield notice("report_shortens_texts", texts=count(cut, "text"), longest=LONGEST_TEXT)
    firsts = [d.sample() for run in runs for task in tasks for d in documents_of(run, task)[:1]]
    plain = (sample for sample in firsts if not episodes_in(sample))
    if any(len(repeats) > 1 for sample in plain for repeats in sample["resps"]):
        yield notice("report_shows_first_reply")
    if any(run.summary.get("holistic") or run.summary.get("trials") for run in runs):
        yield notice("report_hides_variants")
    if any(run.config(task).get("doc_to_image") for run in runs for task in tasks):
        yield notice("report_hides_images")
    for run in runs:
        if missing := [task for task in tasks if task in run.tasks and task not in run.samples]:
            yield notice("report_lacks_samples", run=run.label, tasks=some_of(missing))


def _quoted(document: Document, key: ScoreKey | None) -> list[str]:
    answer = read_answer(document, key)
    reply = answer.passages.reply
    if answer.transcripts and reply is not None:  # its last reply says little of an episode
        summary, turns = answer.transcripts[0]
        own = [turn for turn in turns if turn.kind in ("assistant", "call")]
        reply = " ".join([f"{summary}.", *(f"{t.tool or ''} {t.text}".strip() for t in own[-1:])])
    texts = (answer.question, answer.reference, document.error if reply is None else reply)
    return [start_of(text or "", _LONGEST_CELL) for text in texts]


def samples_as_text(
    runs: Sequence[SavedRun], wanted: SampleFilter, limit: int | None, *, full: bool
) -> Iterator[str]:
    """The first run's samples. With a second run, only those that it scored otherwise."""
    scope = choose_scope(runs, wanted.tasks, [wanted.metric] if wanted.metric else [])
    keys = {t: key for t, key in main_keys(runs, scope).items() if key or not wanted.metric}
    keys = {task: key for task, key in keys.items() if all(task in run.samples for run in runs)}
    rows = [row for task, key in keys.items() for row in _sample_rows(runs, task, key)]
    if not (rows := [row for row in rows if all(row.documents)]):
        raise UsageError(
            "The runs have no sample in common."
            if len(runs) > 1
            else "The run has no samples of these tasks. Upstream needs --log_samples."
        )
    if absent := set(wanted.doc_ids) - {d.doc_id for row in rows for d in row.documents if d}:
        raise UsageError(f"--doc: there is no sample of document {some_of(sorted(absent))}.")
    unmarked = [row.task for row in rows if row.states[0] in ("scored", "unmarked")]
    if wanted.only_wrong and unmarked:
        raise UsageError(
            f"No sample of {some_of(list(dict.fromkeys(unmarked)))} is right or wrong by its "
            "metric, which would need values from 0 to 1 and higher_is_better. Choose another "
            "with --metric, or other tasks with --tasks."
        )
    chosen = [row for row in rows if _is_chosen(row, keys[row.task], wanted)]
    for row in chosen[:limit]:
        yield (
            "\n".join(_lines(runs, row, keys[row.task], None if full else _LONGEST_PRINTED)) + "\n"
        )
    yield _summary(runs, chosen, len(rows), limit)


def _is_chosen(row: SampleRow, key: ScoreKey | None, wanted: SampleFilter) -> bool:
    first, *others = row.documents
    if first is None or (wanted.doc_ids and first.doc_id not in wanted.doc_ids):
        return False
    has_flipped = all(_score_of(other, key) != _score_of(first, key) for other in others)
    return has_flipped and not (wanted.only_wrong and row.states[0] == "right")


def _lines(
    runs: Sequence[SavedRun], row: SampleRow, key: ScoreKey | None, longest: int | None
) -> Iterator[str]:
    documents = [document for document in row.documents if document]
    answers = [read_answer(document, key, longest=None) for document in documents]

    def field(label: str, text: str | None) -> Iterator[str]:
        if text is not None:
            # Indented, so that nothing that a model wrote can pass for one of our lines.
            lines = indent(shortened(text.strip(), longest) or "(empty)", " " * _MARGIN)
            yield f"  {label}".ljust(_MARGIN) + lines.lstrip()

    yield f"{row.task}, document {documents[0].doc_id}"
    question, reference, passages = answers[0][:3]
    is_whole_text = passages.reply is None and passages.prompt.strip() == reference  # perplexity
    yield from field("Question", None if is_whole_text else question)
    yield from field("Text" if is_whole_text else "Reference", reference)
    for run, document, state, answer in zip(runs, documents, row.states, answers, strict=True):
        passages = answer.passages
        yield f"  {run.label}: {_outcome(document, state, key, answer.facts)}"
        for summary, turns in answer.transcripts:
            yield from field("Episode", summary)
            for kind, text, tool in turns:
                if longest is None or kind not in ("system", "reasoning"):
                    yield from field(kind.capitalize(), f"{tool} {text}" if tool else text)
        if not answer.transcripts:
            # With no reply, only the prompt has the passage, or says what the letters stand for.
            is_needed = answer.options and len(passages.prompt) > len(question) + _TEMPLATE
            yield from field("Prompt", passages.prompt if is_needed or not longest else None)
            yield from field("Context", passages.context)
            yield from field("Reasoning", None if longest else passages.reasoning)
            yield from field("Reply", passages.reply)
            yield from field("Verdict", passages.verdict)
        yield from field("Extracted", passages.extracted)
        rated = (f"{logprob}  {option}" for option, logprob in answer.options.items())
        yield from field("Choices", "\n".join(rated) or None)
        yield from field("Error", document.error)


def _outcome(document: Document, state: str | None, key: ScoreKey | None, facts: str) -> str:
    score = _score_of(document, key)
    value = f"{key_label(*key)} {score:.4g}" if key and score is not None else None
    mark = None if state in ("scored", "unmarked") else state
    return " · ".join(filter(None, [mark, value, facts])) or "no score of its own"


def _summary(
    runs: Sequence[SavedRun], chosen: Sequence[SampleRow], total: int, limit: int | None
) -> str:
    text = f"{len(chosen):,} of {count(total, 'document')}"
    if len(runs) > 1:
        flips = Counter(tuple(row.states) for row in chosen)
        right = flips["right", "wrong"], flips["wrong", "right"]
        only = (f"{n:,} right only in {run.label}" for n, run in zip(right, runs, strict=True))
        text += f": {' and '.join(only)}" if any(right) else ""
    is_cut = limit is not None and len(chosen) > limit
    return f"{text}." + (f" These are the first {limit}; --limit 0 prints all." if is_cut else "")
