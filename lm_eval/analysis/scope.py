"""Which tasks and metrics an analysis is about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from lm_eval.analysis.runs import Run
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import some_of
from lm_eval.task.scores import ScoreKey


class Column(NamedTuple):
    """A task's or group's main score. Rankings are made of these."""

    name: str
    key: ScoreKey
    higher_is_better: bool | None


@dataclass(frozen=True, slots=True)
class Scope:
    names: Sequence[str]  # the chosen tasks and groups, each group before its members
    columns: Sequence[Column]
    members: frozenset[str]  # those that a group's column stands for
    metrics: Sequence[str]

    def keys(self, runs: Sequence[Run], name: str) -> list[ScoreKey]:
        """The chosen scores that all of these runs have."""
        return _keys(runs, name, self.metrics)


def choose_scope(runs: Sequence[Run], tasks: Sequence[str], metrics: Sequence[str]) -> Scope:
    """`tasks` are names or patterns, and `metrics` are METRIC or METRIC,FILTER. Empty is all."""
    groups = {name: members for run in runs[::-1] for name, members in run.groups.items()}
    known = list(dict.fromkeys(name for run in runs for name in (*run.groups, *run.tasks)))
    for pattern in tasks:
        if not any(matches(name, pattern) for name in known):
            which = "No run has the" if len(runs) > 1 else "The run has no"
            raise UsageError(f"{which} task {pattern!r}.{did_you_mean(pattern, known)}")
    chosen = [name for name in known if not tasks or any(matches(name, p) for p in tasks)]
    nested = {member for name in chosen for member in groups.get(name, ())}
    suites = {n: k for run in runs for s in run.groups for n, k in suite_columns(run, s).items()}
    names: dict[str, bool] = {}  # whether a column above stands for it
    columns = []
    pending = [(name, False) for name in reversed(chosen) if name not in nested]
    while pending:
        name, is_member = pending.pop()
        if name in names:
            continue
        column = None if is_member else _column(runs, name, metrics, suites.get(name))
        names[name] = is_member
        columns += [column] if column else []
        pending += [(member, is_member or bool(column)) for member in groups.get(name, [])[::-1]]
    _check_metrics(runs, list(names), metrics)
    return Scope(list(names), columns, frozenset(name for name in names if names[name]), metrics)


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def is_named(key: ScoreKey, metric: str) -> bool:
    return metric in (key.metric, ",".join(key))


def key_label(metric: str, filter_name: str) -> str:
    """As --metric takes it."""
    return metric if filter_name == "none" else f"{metric},{filter_name}"


def direction(runs: Sequence[Run], name: str, metric: str) -> bool | None:
    """None unless the runs that give one agree."""
    given = {run.higher_is_better(name, metric) for run in runs} - {None}
    return given.pop() if len(given) == 1 else None


def suite_columns(run: Run, suite: str) -> dict[str, ScoreKey]:
    """The scenarios by which a leaderboard ranks, each with its score."""
    cells = run.section("suites", suite, "columns").items()
    return {name: ScoreKey(*str(cell).partition(",")[::2]) for name, cell in cells if cell}


def _keys(runs: Sequence[Run], name: str, metrics: Sequence[str]) -> list[ScoreKey]:
    scores = [run.scores(name) for run in runs]
    shared = [key for key in scores[0] if all(key in other for other in scores)] if runs else []
    named = (key for metric in metrics for key in shared if is_named(key, metric))
    return list(dict.fromkeys(named)) if metrics else shared


def _column(
    runs: Sequence[Run], name: str, metrics: Sequence[str], of_suite: ScoreKey | None
) -> Column | None:
    if any(suite_columns(run, name) for run in runs):
        return None
    is_group = any(name in run.groups for run in runs)
    having = runs if is_group and not of_suite else [run for run in runs if run.scores(name)]
    keys = _keys(having, name, metrics)
    if of_suite in keys and not metrics:
        keys = [of_suite]
    elif is_group:
        keys = list(_covering(having, name, keys))
    columns = [Column(name, key, direction(having, name, key.metric)) for key in keys]
    judged = [metric for run in having for metric in run.section("judging", name)]

    def preference(column: Column) -> tuple[bool, ...]:
        # Whoever pays for a judge trusts it most, and an accuracy averages with other tasks'.
        metric = column.key.metric
        by_kind = () if metrics else (metric not in judged, metric == "perplexity")
        return column.higher_is_better is None, *by_kind

    return min(columns, key=preference, default=None)


def _covering(runs: Sequence[Run], group: str, keys: Sequence[ScoreKey]) -> Iterator[ScoreKey]:
    """A group's score stands for its tasks only if it leaves none of them out."""
    for key in keys if len({frozenset(run.leaves(group)) for run in runs}) == 1 else ():
        if all(key in run.scores(task) for run in runs for task in run.leaves(group)):
            yield key


def _check_metrics(runs: Sequence[Run], names: Sequence[str], metrics: Sequence[str]) -> None:
    keys = dict.fromkeys(key for run in runs for name in names for key in run.scores(name))
    for metric in metrics:
        if not any(is_named(key, metric) for key in keys):
            known = [key_label(*key) for key in keys]
            hint = did_you_mean(metric, known) or f" They have {some_of(known)}."
            raise UsageError(f"The chosen tasks have no metric {metric!r}.{hint}")
