"""What a reader must know before trusting a comparison: what was left out, and what looks wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lm_eval.analysis.comparison import Comparison
from lm_eval.analysis.differences import differing_corrections, unlike_scoring
from lm_eval.analysis.pairing import Pairing
from lm_eval.analysis.runs import Run
from lm_eval.analysis.scope import Scope, key_label
from lm_eval.core.format import count, some_of


def about_runs(runs: Sequence[Run], tasks: Sequence[str]) -> Iterator[str]:
    for run in runs:
        if missing := [task for task in tasks if not run.scores(task)]:
            yield f"{run.label} has no scores for {some_of(missing)}."
        if unscored := {task: n for task in tasks if (n := run.unscored(task))}:
            yield (
                f"{run.label} left {count(sum(unscored.values()), 'document')} of "
                f"{some_of(list(unscored))} unscored. The other runs' answers to them don't count."
            )
        if empty := [f"{text} of {t}" for t in tasks if (text := mostly_empty(run, t))]:
            yield f"{run.label} gave {some_of(empty)}. Check its server, stops and token budget."
        bare = [task for task in tasks if task in run.tasks and task not in run.samples]
        if bare and len(runs) > 1:
            yield (
                f"{run.label} kept no samples of {some_of(bare)}, so its tests are unpaired and "
                "weaker, and its documents may not be the same. Upstream needs --log_samples."
            )


def mostly_empty(run: Run, task: str) -> str | None:
    """That is seldom the model's doing, and a score that rests on it is no standard."""
    empty, size = run.empty_replies(task)
    if not empty or 2 * empty < size:
        return None
    return f"empty replies to {empty:,} of the {count(size, 'document')}"


def about_overlap(run: Run, tasks: Sequence[str]) -> Iterator[str]:
    held = {task: run.questions(task) for task in tasks if task in run.tasks}
    uses = Counter(question for questions in held.values() for question in questions)
    if shared := [task for task in held if any(uses[question] > 1 for question in held[task])]:
        yield f"{some_of(shared)} share questions, so intervals over them together are wider."


def about_pair(pair: Pairing, scope: Scope, comparisons: Sequence[Comparison]) -> Iterator[str]:
    a, b = pair.runs
    both, names = (
        f"{a.label} and {b.label}",
        [n for n in scope.names if a.scores(n) and b.scores(n)],
    )
    tasks = [name for name in names if name in a.tasks and pair.has_samples(name)]
    sizes = {t: max(len(a.documents(t)), len(b.documents(t))) for t in tasks}
    if apart := [task for task in tasks if not pair.rows(task)]:
        yield f"{both} share no documents of {some_of(apart)}, so they are not compared there."
    if partly := [
        f"{len(pair.rows(t)):,} of {sizes[t]:,} in {t}"
        for t in tasks
        if 0 < len(pair.rows(t)) < sizes[t]
    ]:
        yield f"{both} have different documents, and only the shared ones count: {some_of(partly)}."
    if unlike := [name for name in names if set(a.leaves(name)) != set(b.leaves(name))]:
        yield f"{both} have different tasks in {some_of(unlike)}, which is not compared as a whole."
    if keyless := [name for name in names if name in a.tasks and not scope.keys(pair.runs, name)]:
        which = "none of the chosen metrics" if scope.metrics else "no metric"
        yield f"{both} share {which} on {some_of(keyless)}."
    for one, other in ((a, b), (b, a)):
        if lacking := [
            f"{key_label(*key)} on {name}"
            for name in names
            for key in scope.keys([other], name)
            if key not in one.scores(name) and name not in keyless
        ]:
            yield f"{one.label} has no finite score for {some_of(lacking)}, so that is left out."
    unfair: dict[str | None, list[str]] = {}
    leaves = [name for name in names if name in a.tasks]
    for task in leaves:
        for what in dict.fromkeys(unlike_scoring(a, b, task, k) for k in scope.keys((a, b), task)):
            unfair.setdefault(what, []).append(task)
    for what in filter(None, unfair):
        yield f"{both} had different {what} on {some_of(unfair[what])}, which may be the gap."
    if rows := [row.name for row in differing_corrections(pair.runs, leaves)]:
        yield f"{both} had different corrections ({some_of(rows)}), which may be the gap."
    own = [c for c in comparisons if c.task in tasks]
    if opaque := [key_label(c.metric, c.filter) for c in own if c.method == "unpaired"]:
        yield (
            f"For {some_of(list(dict.fromkeys(opaque)))}, the score can't be computed again from "
            "the samples, so the reported scores are compared, unpaired."
        )


def about_twins(alike: Sequence[tuple[Sequence[Run], int]]) -> Iterator[str]:
    """A warning for each set of runs, since thirty checkpoints make 435 pairs."""
    sets: list[tuple[list[str], int]] = []
    for runs, same in alike:
        if same:
            labels = [run.label for run in runs]
            known = (twins for twins, size in sets if size == same and set(twins) & {*labels})
            if twins := next(known, None):
                twins += [label for label in labels if label not in twins]
            else:
                sets.append((labels, same))
    for (*others, last), size in sets:
        yield (
            f"{', '.join(others)} and {last} gave identical replies to all "
            f"{count(size, 'document')}. If they should differ, check that each loaded its own "
            "weights or adapter, and that no cache answered."
        )


def identical_replies(pair: Pairing, tasks: Sequence[str]) -> int:
    """How many documents got the same reply from both runs, or 0 if any did not."""
    same = 0
    for one, other in (row for task in tasks for row in pair.rows(task)):
        if not (one.error or other.error):
            if one.reply_digest != other.reply_digest:
                return 0
            same += 1
    return same
