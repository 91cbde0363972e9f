"""Warnings about runs and pairs of runs: what was left out, and what looks wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from lm_eval.analysis import documents_of, has_same_population, questions_of
from lm_eval.analysis.comparison import Comparison, Scope, key_label
from lm_eval.analysis.differences import differing_corrections, unlike_scoring
from lm_eval.analysis.pairing import ColumnReader, Pairing
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import Notice, notice
from lm_eval.results.read import SavedRun


def check_column(
    flag: str, column: ColumnReader | None, runs: Sequence[SavedRun], tasks: Sequence[str]
) -> Iterator[Notice]:
    if column is None:
        return
    lacking = [
        task
        for task in tasks
        if not any(column((document,)) for run in runs for document in documents_of(run, task))
    ]
    if len(lacking) == len(tasks):
        known = sorted(column.seen_columns)
        listed = f" They have {', '.join(known)}." if known else " The runs kept no samples."
        hint = did_you_mean(column.name, known) or listed
        raise UsageError(f"--{flag}: no document has a value in the column {column.name!r}.{hint}")
    if lacking:
        yield notice("column_missing", flag=flag, tasks=some_of(lacking), column=column.name)


def run_warnings(runs: Sequence[SavedRun], tasks: Sequence[str]) -> Iterator[Notice]:
    for run in runs:
        if missing := [task for task in tasks if not run.scores(task)]:
            yield notice("run_lacks_tasks", run=run.label, tasks=some_of(missing))
        if unscored := [task for task in tasks if run.unscored(task)]:
            total = count(sum(map(run.unscored, unscored)), "document")
            yield notice("run_has_unscored", run=run.label, number=total, tasks=some_of(unscored))
        if empty := [f"{text} of {t}" for t in tasks if (text := mostly_empty(run, t))]:
            yield notice("run_mostly_empty", run=run.label, replies=some_of(empty))
        if estimates := list(_estimates_in_words(run, tasks)):
            yield notice("run_is_estimate", run=run.label, scores=some_of(estimates))
        if leader := run.summary.get("stopping", {}).get("dropped_for"):
            yield notice("run_was_dropped", run=run.label, leader=leader)
        bare = [task for task in tasks if task in run.tasks and task not in run.samples]
        if bare and len(runs) > 1:
            yield notice("run_lacks_samples", run=run.label, tasks=some_of(bare))
    held = {task: questions_of(runs[0], task) for task in tasks if task in runs[0].tasks}
    uses = Counter(question for questions in held.values() for question in questions)
    if shared := [task for task in held if any(uses[question] > 1 for question in held[task])]:
        yield notice("tasks_share_questions", tasks=some_of(shared))


def _estimates_in_words(run: SavedRun, tasks: Sequence[str]) -> Iterator[str]:
    """A group's count stands for those of its tasks."""
    groups = [
        group for group in run.groups if run.estimates(group) and {*run.leaves(group)} <= {*tasks}
    ]
    members = {member for group in groups for member in run.groups[group]}
    for name in (name for name in (*groups, *tasks) if name not in members):
        for found in list(run.estimates(name).values())[:1]:
            yield f"{name} from {found['documents']:,} of {found['of']:,} documents"


def mostly_empty(run: SavedRun, task: str) -> str | None:
    """The words for it, if half of the replies are blank, which is seldom the model's doing."""
    if documents := documents_of(run, task):
        empty, size = sum(document.is_empty for document in documents), len(documents)
    else:
        repeats = run.config(task).get("repeats") or 1
        empty, size = run.diagnostics(task).get("empty_replies", 0) // repeats, run.evaluated(task)
    if not empty or 2 * empty < size:
        return None
    return f"empty replies to {empty:,} of the {count(size, 'document')}"


def pair_warnings(pair: Pairing, scope: Scope, gaps: Sequence[Comparison]) -> Iterator[Notice]:
    a, b = pair.runs

    def warn(code: str, tasks: Sequence[str], **data: Any) -> Notice:
        return notice(code, a=a.label, b=b.label, tasks=some_of(tasks), **data)

    names = [name for name in scope.names if a.scores(name) and b.scores(name)]
    tasks = [name for name in names if name in a.tasks]
    sampled = [task for task in tasks if pair.has_samples(task) and not pair.is_unpaired(task)]
    estimated = [task for task in tasks if a.estimates(task) or b.estimates(task)]
    if apart := [task for task in estimated if not has_same_population(pair.runs, task)]:
        yield warn("pair_estimates_apart", apart)
    sampled = [task for task in sampled if task not in estimated]
    shared = {task: len(pair.rows(task)) for task in sampled}
    sizes = {task: max(len(documents_of(run, task)) for run in pair.runs) for task in sampled}
    if disjoint := [task for task in sampled if not shared[task]]:
        yield warn("pair_shares_no_documents", disjoint)
    if partly := [f"{n:,} of {sizes[t]:,} in {t}" for t, n in shared.items() if 0 < n < sizes[t]]:
        yield warn("pair_shares_some_documents", partly)
    if unlike := [name for name in names if set(a.leaves(name)) != set(b.leaves(name))]:
        yield warn("pair_groups_differ", unlike)
    if keyless := [task for task in tasks if not scope.keys(pair.runs, task)]:
        which = "none of the chosen metrics" if scope.metrics else "no metric"
        yield warn("pair_shares_no_metric", keyless, which=which)
    for one, other in ((a, b), (b, a)):
        if lacking := [
            f"{key_label(*key)} on {name}"
            for name in names
            for key in scope.keys([other], name)
            if key not in one.scores(name) and name not in keyless
        ]:
            yield notice("run_lacks_scores", run=one.label, scores=some_of(lacking))
    unfair: dict[str | None, list[str]] = {}
    for task in tasks:
        for what in dict.fromkeys(unlike_scoring(a, b, task, k) for k in scope.keys((a, b), task)):
            unfair.setdefault(what, []).append(task)
    for what in filter(None, unfair):
        yield warn("pair_scored_differently", unfair[what], what=what)
    if names := [setting.name for setting in differing_corrections(pair.runs, tasks)]:
        yield warn("pair_corrections_differ", (), corrections=some_of(names))
    unpaired = (c for c in gaps if c.task in sampled and c.method == "unpaired")
    if metrics := list(dict.fromkeys(key_label(*c.key) for c in unpaired)):
        yield notice("scores_unpaired", metrics=some_of(metrics))


def identical_replies(pair: Pairing, tasks: Sequence[str]) -> int:
    """How many documents got the same reply from both runs, or 0 if any did not."""
    same = 0
    for one, other in (row for task in tasks for row in pair.rows(task)):
        if not (one.error or other.error):
            if one.reply_digest != other.reply_digest:
                return 0
            same += 1
    return same


def identical_warnings(pairs: Sequence[tuple[Sequence[SavedRun], int]]) -> Iterator[Notice]:
    """A warning for each set of runs with the same replies: thirty checkpoints make 435 pairs."""
    sets: list[tuple[list[str], int]] = []
    for runs, same in pairs:
        if same:
            labels = [run.label for run in runs]
            overlapping = (known for known, size in sets if size == same and set(known) & {*labels})
            if known := next(overlapping, None):
                known += [label for label in labels if label not in known]
            else:
                sets.append((labels, same))
    for (*others, last), size in sets:
        names = f"{', '.join(others)} and {last}"
        yield notice("identical_replies", runs=names, documents=count(size, "document"))
