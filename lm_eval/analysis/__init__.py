"""Saved runs as an analysis sees them: labelled, and with their documents paired.

A document's text stays on disk until it is asked for. `analyse` puts the other modules together.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any, cast

from lm_eval.config.options import PERTURBATIONS
from lm_eval.config.rubric import Scale
from lm_eval.core.errors import UsageError
from lm_eval.core.format import printable, some_of
from lm_eval.core.notices import notify
from lm_eval.data.logs import is_about_a_reply
from lm_eval.results.read import SHAPE_ERRORS, SavedRun, find_runs, finite, map_samples, sample_at
from lm_eval.results.schema import ReplyRecord, Results, SampleRecord, Trait, has_trait
from lm_eval.results.write import sha256, to_json
from lm_eval.task.scores import ScoreKey

# Runs on the user's files are paired if they share this much of the smaller one. Logs of different
# traffic share their commonest questions, and those alone would not stand for it.
_SHARED_BY_FILES, _SHARED_BY_LOGS = 0.5, 0.9
_SAMPLES_TASK = "data"  # not a file's name, which would put one week's name on all


@dataclass(frozen=True, eq=False)
class OwnSample(SavedRun):
    """A run, or some of its documents, that is never paired with another."""

    part: Mapping[str, list["Document"]] = field(default_factory=dict)  # by task


def as_own_sample(run: SavedRun) -> OwnSample:
    part = {task: documents_of(run, task) for task in run.tasks}
    return OwnSample(run.summary, run.samples, run.path, run.record, run.label, part)


@dataclass(frozen=True, slots=True)
class Text:
    doc: Mapping[str, Any]
    prompt: str  # of the first request; a chat is the JSON of its turns
    target: str
    reply: str | None  # the first draw's; None if it failed, or the task asks for likelihoods
    reasoning: str | None
    choices: tuple[tuple[str, float], ...]  # each scored continuation, with its log-probability


@dataclass(frozen=True, slots=True)
class Document:
    identity: str  # the same in every run of the same row, wherever the row stands
    doc_id: int
    values: dict[ScoreKey, Any]  # a number, or what a corpus metric keeps of a document
    copies: dict[str, dict[ScoreKey, Any]]  # the same, of each copy that is about another group
    error: str | None  # why some or all of its values are missing
    seconds: tuple[float, ...]  # each timed request's, with retries; infinite if it failed
    costs: tuple[float | None, ...]  # of each answered request, where a log or application says
    tokens_in: int
    tokens_out: int
    queries: int  # requests in one draw, such as its choices
    is_empty: bool  # every reply is blank text, and none of them failed
    # These can be compared only within one process.
    prompt_digest: int
    target_digest: int
    reply_digest: int
    file: Path
    offsets: dict[str, int]  # of its line under each filter

    def sample(self, filter_name: str | None = None) -> SampleRecord:
        """Its line as it is stored, under this filter or else the first."""
        first = next(iter(self.offsets.values()))
        return sample_at(self.file, self.offsets.get(filter_name or "", first))

    def text(self) -> Text:
        return text_of(self.sample())


def load_runs(arguments: Sequence[str], *, join_samples: bool = False) -> list[SavedRun]:
    """A folder gives the newest run of each model in it."""
    return label_runs(
        {argument: find_runs(argument) for argument in arguments}, join_samples=join_samples
    )


def find_baseline(argument: str) -> SavedRun:
    run, *others = found = load_runs([argument])
    if others:
        labels = some_of([each.label for each in found])
        raise UsageError(f"--baseline {argument} holds several runs: {labels}. Name one.")
    return run


def label_runs(
    by_argument: Mapping[str, Sequence[SavedRun]], *, join_samples: bool = False
) -> list[SavedRun]:
    """Each run once, with a label of one line that no other has.

    `join_samples` makes one task even of the user's files that hold different questions.
    """
    found: dict[Path, tuple[str, SavedRun]] = {}
    for argument, runs in by_argument.items():
        for run in runs:
            if not run.summary:
                raise UsageError(
                    f"{run.path} has no results file beside it. `lm-eval rescore` makes one."
                )
            found.setdefault(run.path, (argument, run))
    labelled = zip(_labels(list(found.values())), found.values(), strict=True)
    runs = [replace(run, label=label) for label, (_, run) in labelled]
    return _as_one_table(runs, join_samples) or runs


def _labels(found: Sequence[tuple[str, SavedRun]]) -> list[str]:
    """A run's name or its model's. Runs of one name also get what tells them apart."""
    names = [_one_line(s.summary.get("run_name") or s.summary.get("model_name")) for _, s in found]
    labels = list(names)
    for name in {name for name in names if names.count(name) > 1}:
        places = [i for i, other in enumerate(names) if other == name]
        paths = [found[i][1].path for i in places]
        marks = (
            [_one_line(found[i][1].summary.get("step")) for i in places],
            [_one_line(Path(found[i][0]).name) for i in places if Path(found[i][0]).is_dir()],
            [_one_line(path.parent.name) for path in paths],
            [_one_line(path.parent.parent.name) for path in paths],
            [_one_line(path.stem.rpartition("_")[2][:19]) for path in paths],
        )
        if distinct := next((m for m in marks if len(set(m)) == len(places)), None):
            for i, mark in zip(places, distinct, strict=True):
                labels[i] = f"{name} ({mark})"
    for i, label in enumerate(labels):
        copy = 1
        while labels[i] in labels[:i]:
            copy += 1
            labels[i] = f"{label} ({copy})"
    return labels


def _one_line(name: Any) -> str:
    return printable(" ".join(str(name).split())) if name not in (None, "") else "unnamed"


def _as_one_table(runs: Sequence[SavedRun], join_samples: bool) -> list[SavedRun] | None:
    """A task is named after its file, and each model's logged answers come in a file of its own."""
    names = list(dict.fromkeys(task for run in runs for task in run.tasks))
    if len(names) < 2 or not all(len(run.tasks) == 1 and is_table(run, *run.tasks) for run in runs):
        return None
    renamed = [_with_task_named(run, names[0]) for run in runs]
    name = names[0]
    # Several models on each of several files are a grid of tasks, and no series of samples.
    alike = (pair for pair in combinations(runs, 2) if pair[0].tasks == pair[1].tasks)
    if join_samples and are_different_samples(renamed, name):
        if not all(are_different_samples(pair, *pair[0].tasks) for pair in alike):
            return None
        notify("tables_as_samples", tasks=some_of(names), name=_SAMPLES_TASK)
        return [_with_task_named(run, _SAMPLES_TASK) for run in runs]
    if not shared_documents(renamed, name):
        return None
    notify("tables_joined", tasks=some_of(names), name=name)
    return renamed


def are_different_samples(runs: Sequence[SavedRun], task: str) -> bool:
    """Whether each run is to be scored on its own documents, and compared without pairing."""
    if len(runs) < 2 or not all(task in run.samples for run in runs):
        return False
    if any(run.estimates(task) for run in runs):  # they stand for all the documents
        return False
    if any(isinstance(run, OwnSample) for run in runs):
        return True
    if not all(is_table(run, task) for run in runs):
        return False
    has_log = any(run.summary.get("config", {}).get("model") == "logged" for run in runs)
    smallest = min(len(documents_of(run, task)) for run in runs)
    needed = smallest * (_SHARED_BY_LOGS if has_log else _SHARED_BY_FILES)
    return len(shared_documents(runs, task)) < needed


def has_same_population(runs: Sequence[SavedRun], task: str) -> bool:
    """Whether the runs would have had the same documents if none had stopped early."""
    sizes = {
        r.summary.get("stopping", {}).get("documents", {}).get(task) or r.evaluated(task)
        for r in runs
    }
    rows: dict[int, Document] = {}
    # Where two runs drew the same row, it must be the same question.
    pairs = ((rows.setdefault(d.doc_id, d), d) for run in runs for d in documents_of(run, task))
    return (
        len(sizes) == 1
        and all(
            a.identity == b.identity
            or (a.prompt_digest, a.target_digest) == (b.prompt_digest, b.target_digest)
            for a, b in pairs
        )
        and len(rows) <= max(sizes)
    )


def _with_task_named(run: SavedRun, name: str) -> SavedRun:
    def renamed(section: Any) -> Any:
        if not isinstance(section, Mapping):
            return section
        return {name if key in run.tasks else key: value for key, value in section.items()}

    sections = run.summary.items()
    summary = {k: renamed(v) if has_trait(k, Trait.BY_TASK) else v for k, v in sections}
    if usage := run.summary.get("usage"):
        summary["usage"] = {**usage, "tasks": renamed(usage.get("tasks", {}))}
    return replace(run, summary=cast(Results, summary), samples=renamed(run.samples))


def is_table(run: SavedRun, task: str) -> bool:
    """Whether the task is the user's own file of questions."""
    return bool(run.config(task).get("dataset_path") == "table")


def sandbox_engine(run: SavedRun, task: str) -> str | None:
    options: Mapping[str, Any] = run.summary.get("config", {})
    has_one = run.config(task).get("sandbox") is not None
    return str(options.get("sandbox") or "bubblewrap") if has_one else None


def suite_columns(run: SavedRun, suite: str) -> dict[str, ScoreKey]:
    """The scenarios by which a leaderboard ranks, each with its score."""
    cells = run.summary.get("suites", {}).get(suite, {}).get("columns", {})
    return {name: key_of(cell) for name, cell in cells.items() if cell}


def key_of(cell: str) -> ScoreKey:
    metric, _, filter_name = cell.partition(",")
    return ScoreKey(metric, filter_name)


def is_named_after(metric: str, base: str) -> bool:
    """Whether a metric is `base`, or a figure such as `base_mean` that follows from it."""
    return f"{metric}_".startswith(f"{base}_")


def judge_scale(run: SavedRun, task: str, metric: str) -> tuple[float, float] | None:
    """The lowest and highest score that a judge could have given."""
    for judged, record in run.judging(task).items():
        rubric = record["rubric"]
        if is_named_after(metric, judged) and "scale" in rubric:
            with blame_file(run.path):
                scores = Scale.of(rubric["scale"], rescale=bool(rubric.get("rescale"))).scores
            return min(scores), max(scores)
    return None


def questions_of(run: SavedRun, task: str) -> Collection[str]:
    """Names by which to tell whether tasks ask the same questions."""
    pool = run.question_pool(task)
    return {pool} if pool else {document.identity for document in documents_of(run, task)}


@cache
def documents_of(run: SavedRun, task: str) -> list[Document]:
    """In the order in which they were asked. Empty if the run kept no samples of the task."""
    if task not in run.samples:
        return []
    if isinstance(run, OwnSample):
        return run.part.get(task, [])
    documents: dict[int, Document] = {}
    path, keys, copies = run.samples[task], run.scores(task), Counter[str]()
    may_be_log = is_table(run, task)

    def add(sample: SampleRecord, offset: int) -> None:
        if (doc_id := sample["doc_id"]) not in documents:
            copies[row := _row_hash(sample, may_be_log)] += 1
            identity = row if copies[row] == 1 else f"{row}-{copies[row]}"
            documents[doc_id] = _document(sample, identity, path)
        document = documents[doc_id]
        document.offsets[sample.get("filter", "none")] = offset
        document.values.update(_values_in(sample, keys))
        for name, copy in sample.get("variants", {}).items():
            if PERTURBATIONS.get(name) == "fairness":
                document.copies.setdefault(name, {}).update(_values_in(copy, keys))

    deque(map_samples(path, add), maxlen=0)
    expected = int(finite(run.summary["results"].get(task, {}).get("sample_len")) or 1)
    if len(documents) < expected:
        raise UsageError(
            f"{path} holds {len(documents):,} of the run's {expected:,} documents, so it was cut "
            "short. Copy it again."
        )
    return list(documents.values())


def _values_in(line: Mapping[str, Any], keys: Iterable[ScoreKey]) -> dict[ScoreKey, Any]:
    filter_name, metrics = line.get("filter", "none"), line.get("metrics", line)
    return {k: line[k.metric] for k in keys if k.filter == filter_name and k.metric in metrics}


def first_reply(sample: SampleRecord) -> ReplyRecord:
    """Empty in upstream's files."""
    return sample["replies"][0][0] if "replies" in sample else {}


def _replies_in(sample: SampleRecord) -> list[ReplyRecord]:
    return [reply for draws in sample.get("replies", ()) for reply in draws]


def _row_hash(sample: SampleRecord, may_be_log: bool) -> str:
    """A logged answer and its figures are the model's, so they are no part of the question."""
    doc = {k: v for k, v in sample["doc"].items() if not (may_be_log and is_about_a_reply(k))}
    if "doc_hash" in sample and len(doc) == len(sample["doc"]):
        return sample["doc_hash"][:20]
    return sha256(to_json(doc, indent=True))[:20]


def _document(sample: SampleRecord, identity: str, path: Path) -> Document:
    text_of(sample)  # so that a broken line is refused now, with its number
    replies = _replies_in(sample)
    with_copies = [
        r for s in (sample, *sample.get("variants", {}).values()) for r in _replies_in(s)
    ]
    said = [_said_in(reply) for reply in replies if reply.keys() & {"episode", "tool_calls"}]
    images = [request.get("arg_2") for request in sample["arguments"].values()]
    return Document(
        identity=identity,
        doc_id=sample["doc_id"],
        values={},
        copies={},
        error=sample["error"] if isinstance(sample.get("error"), str) else None,
        seconds=tuple(
            math.inf if _has_failed(reply) else float(reply["timing"]["with_retries"])
            for reply in with_copies
            if _has_failed(reply) or reply.get("timing")
        ),
        costs=tuple(finite(r.get("cost_usd")) for r in replies if not _has_failed(r)),
        tokens_in=sum(int(reply.get("tokens_in") or 0) for reply in replies),
        tokens_out=sum(int(reply.get("tokens_out") or 0) for reply in replies),
        queries=len(images),
        is_empty=not any(map(_has_failed, replies))
        and not any(said)
        and all(isinstance(r, str) and not r.strip() for draws in sample["resps"] for r in draws),
        prompt_digest=hash((*prompts_of(sample), repr(images))),
        target_digest=hash(str(sample.get("target"))),
        reply_digest=hash(repr((sample["resps"], said))),
        file=path,
        offsets={},
    )


def _has_failed(reply: ReplyRecord) -> bool:
    """An episode that broke off has only part of its time, which must not pass for quick."""
    return bool(reply.get("error")) or (
        "episode" in reply and reply["episode"]["ending"] == "failure"
    )


def _said_in(reply: Mapping[str, Any]) -> list[str]:
    """The model's calls and turns, of which `resps` has only the last text."""
    said = [call["name"] + call["arguments"] for call in reply.get("tool_calls", ())]
    if episode := reply.get("episode"):
        own = episode["messages"][episode["opening"] :]
        said += (with_calls(turn) for turn in own if turn["role"] == "assistant")
    return list(filter(str.strip, said))


def episodes_in(sample: SampleRecord) -> list[ReplyRecord]:
    """The reply that ends each repeat's episode."""
    return [reply for reply in _replies_in(sample) if "episode" in reply]


def as_dialogue(turns: Iterable[Mapping[str, Any]]) -> str:
    return "\n\n".join(f"[{turn['role']}]\n{with_calls(turn)}" for turn in turns)


def with_calls(turn: Mapping[str, Any]) -> str:
    calls = ("{name} {arguments}".format(**call["function"]) for call in turn.get("tool_calls", ()))
    return "\n".join(filter(None, [str(turn["content"]), *calls]))


def text_of(sample: SampleRecord) -> Text:
    asked, firsts = prompts_of(sample), [draws[0] for draws in sample["resps"]]
    scored = [(continuation, r) for (_, continuation), r in zip(asked, firsts, strict=True)]
    details = first_reply(sample)
    generates = isinstance(next(iter(sample["arguments"].values())).get("arg_1"), dict)
    return Text(
        doc=sample["doc"],
        prompt=asked[0][0],
        target=str(sample.get("target", "")),
        reply=str(firsts[0]) if generates and not details.get("error") else None,
        reasoning=details.get("reasoning") or None,
        choices=tuple((c, float(r[0])) for c, r in scored if c and isinstance(r, list)),
    )


def prompts_of(sample: SampleRecord) -> list[tuple[str, str]]:
    """Each request's prompt, and the continuation that it scores, if any."""
    pairs = ((request["arg_0"], request.get("arg_1")) for request in sample["arguments"].values())
    return [
        # Upstream writes a chat for an API as a list of one.
        (str(first[0] if isinstance(first, list) else first), then if isinstance(then, str) else "")
        for first, then in pairs
    ]


def align(runs: Sequence[SavedRun], task: str) -> list[tuple[Document | None, ...]]:
    """A row for each document that any of the runs has, with each run's copy of it or None.

    Documents are the same if their rows are. Where it pairs more of them, as after a column was
    added to the data, they are the same if their prompts and targets are.
    """
    by_row = _align_by(runs, task, lambda document: document.identity)
    if len(by_row) == max(len(documents_of(run, task)) for run in runs):
        return by_row
    by_prompt = _align_by(runs, task, lambda d: (d.prompt_digest, d.target_digest))
    return min(by_row, by_prompt, key=len)


def _align_by(
    runs: Sequence[SavedRun], task: str, key: Callable[[Document], Hashable]
) -> list[tuple[Document | None, ...]]:
    rows: dict[Hashable, list[Document | None]] = {}
    for i, run in enumerate(runs):
        copies = Counter[Hashable]()
        for document in documents_of(run, task):
            name = key(document)
            copies[name] += 1
            rows.setdefault((name, copies[name]), [None] * len(runs))[i] = document
    return list(map(tuple, rows.values()))


def shared_documents(runs: Sequence[SavedRun], task: str) -> list[tuple[Document, ...]]:
    """The rows of `align` that every run has, in the first run's order."""
    first, *others = ([document.identity for document in documents_of(run, task)] for run in runs)
    if all(other == first for other in others):
        return list(zip(*(documents_of(run, task) for run in runs), strict=True))
    rows = (tuple(filter(None, row)) for row in align(runs, task))
    return [row for row in rows if len(row) == len(runs)]


@contextmanager
def blame_file(path: Path) -> Iterator[None]:
    """For the parts of a saved file whose shape the schema leaves open. It may be anyone's."""
    try:
        yield
    except UsageError:
        raise
    except SHAPE_ERRORS as error:
        raise UsageError(f"{path} is not as a run writes it ({error!r}). Copy it again.") from error
