"""Which scores an analysis covers, and the gap between two runs on each of them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal, NamedTuple

from lm_eval.analysis import suite_columns
from lm_eval.analysis.measure import Measure
from lm_eval.analysis.pairing import ColumnReader, Pairing, Row, Slice
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import count, figure, p_text, signed, some_of
from lm_eval.results.read import SavedRun
from lm_eval.stats import ALPHA, Bounds, Method, holm
from lm_eval.task.scores import ScoreKey

_NO_VALUE = "(none)"
_MOST_SLICES = 100
_LONGEST_LABEL = 60  # beyond this, it is a document's text and not a category
# Each is corrected apart, so that looking closer never weakens the main finding.
Family = Literal["main", "detail", "slice"]


class Column(NamedTuple):
    """A task's or group's main score. Rankings are made of these."""

    name: str
    key: ScoreKey
    higher_is_better: bool | None


@dataclass(frozen=True, slots=True)
class Scope:
    """The tasks and metrics that an analysis is about, and the columns that divide their rows."""

    names: Sequence[str]  # the chosen tasks and groups, each group before its members
    columns: Sequence[Column]
    members: frozenset[str]  # those that a group's column stands for
    metrics: Sequence[str]
    tasks: Sequence[str]  # the names that are no groups
    by: ColumnReader | None = None
    cluster: ColumnReader | None = None

    def keys(self, runs: Sequence[SavedRun], name: str) -> list[ScoreKey]:
        """The chosen scores that all of these runs have."""
        return _keys(runs, name, self.metrics)

    def keys_of_any(self, runs: Sequence[SavedRun], name: str) -> list[ScoreKey]:
        return list(dict.fromkeys(key for run in runs for key in self.keys([run], name)))


@dataclass(frozen=True, slots=True)
class Comparison:
    """Its fields are those of `compare --output`. What can't be known is None."""

    task: str
    metric: str
    filter: str
    slice: str | None  # the value of --by's column
    a: str
    b: str
    score_a: float  # on the documents that both runs scored
    score_b: float
    difference: float  # a minus b
    low: float | None
    high: float | None
    stderr: float | None
    p_value: float | None
    p_adjusted: float | None
    method: Method
    documents: int
    detectable_gap: float | None
    flipped: float | None  # a share, for right-or-wrong metrics
    baseline: str  # a or b
    recovered: float | None  # the other run's share of the baseline's score
    higher_is_better: bool | None
    family: Family

    @property
    def key(self) -> ScoreKey:
        return ScoreKey(self.metric, self.filter)

    @property
    def interval(self) -> Bounds | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    @property
    def excludes_zero(self) -> bool:
        return bool(self.interval and (self.interval[0] > 1e-12 or self.interval[1] < -1e-12))

    @property
    def is_significant(self) -> bool:
        if self.method == "sequential":
            return self.excludes_zero
        return self.p_adjusted is not None and self.p_adjusted < ALPHA

    @property
    def better(self) -> str | None:
        """The label of the run that is shown to be better, if one is."""
        if not self.is_significant or self.higher_is_better is None:
            return None
        return self.a if (self.difference > 0) == self.higher_is_better else self.b

    @property
    def verdict(self) -> str:
        """The words between the names of a and b."""
        if self.better:
            return f"is {'better' if self.better == self.a else 'worse'} than"
        return "differs from" if self.is_significant else "can't be told from"

    def turned(self) -> "Comparison":
        return replace(
            self,
            a=self.b,
            b=self.a,
            score_a=self.score_b,
            score_b=self.score_a,
            difference=-self.difference,
            low=None if self.high is None else -self.high,
            high=None if self.low is None else -self.low,
        )

    @property
    def subject(self) -> str:
        where = "" if self.slice is None else f" [{self.slice}]"
        return f"{self.task}{where} ({key_label(*self.key)})"

    @property
    def sentence(self) -> str:
        a, b = f"{self.a} ({figure(self.score_a)})", f"{self.b} ({figure(self.score_b)})"
        if self.method == "sequential":
            return (
                f"On {self.subject}, {a} {self.verdict} {b}: the gap between full runs is "
                f"estimated at {signed(self.low)} to {signed(self.high)}."
            )
        if self.low is None or self.high is None or self.p_adjusted is None:
            return f"On {self.subject}, {a} and {b} can't be tested: no standard error is known."
        documents = count(self.documents, "document")
        if not self.is_significant:
            apart = f"On {self.subject}, {a} and {b} can't be told apart"
            if self.p_value is not None and self.p_value < ALPHA:
                return (
                    f"{apart} once the test allows for the number of comparisons "
                    f"({p_text(self.p_adjusted)}; without that correction, {p_text(self.p_value)})."
                )
            return (
                f"{apart} ({p_text(self.p_adjusted)}): "
                f"the gap is between {signed(self.low)} and {signed(self.high)}. With {documents}, "
                f"a gap must be about {figure(self.detectable_gap)} to be detected."
            )
        is_a = self.better == self.a if self.better else self.difference > 0
        ahead, behind = (a, b) if is_a else (b, a)
        least, most = (self.low, self.high) if self.difference > 0 else (-self.high, -self.low)
        return (
            f"On {self.subject}, {ahead} {'is better' if self.better else 'scores higher'} than "
            f"{behind}, by {figure(least)} to {figure(most)} "
            f"({p_text(self.p_adjusted)}, {documents})."
        )


def choose_scope(runs: Sequence[SavedRun], tasks: Sequence[str], metrics: Sequence[str]) -> Scope:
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
    check_metrics(metrics, [key for run in runs for name in names for key in run.scores(name)])
    members = frozenset(name for name in names if names[name])
    leaves = [name for name in names if any(name in run.tasks for run in runs)]
    return Scope(list(names), columns, members, metrics, leaves)


def main_keys(runs: Sequence[SavedRun], scope: Scope) -> dict[str, ScoreKey | None]:
    """A task in a group goes by the group's metric."""
    keys: dict[str, ScoreKey | None] = {}
    ranked = {task: c.key for c in scope.columns for run in runs for task in run.leaves(c.name)}
    for task in scope.tasks:
        own = [key for run in runs for key in run.scores(task)]
        keys[task] = ranked[task] if ranked.get(task) in own else next(iter(own), None)
    return keys


def main_key(
    keys: Sequence[ScoreKey],
    direction: Callable[[str], bool | None],
    declared: Collection[str | None],
    judged: Collection[str],
) -> ScoreKey | None:
    """The score by which a task is ranked, if the user names none. `declared` is `main_metric`."""

    def preference(key: ScoreKey) -> tuple[bool, ...]:
        # Whoever pays for a judge trusts it most, and an accuracy averages with other tasks'.
        by_kind = key.metric not in declared, key.metric not in judged, key.metric == "perplexity"
        return direction(key.metric) is None, *by_kind

    best = min(keys, key=preference, default=None)
    if best and best._replace(metric=f"{best.metric}_pass^2") in keys:
        # An episode varies so much that the first of several would waste what the rest cost.
        mean = best._replace(metric=f"{best.metric}_mean")
        return mean if mean in keys else best
    return best


def tasks_of(run: SavedRun, columns: Sequence[Column]) -> list[str]:
    return list(dict.fromkeys(task for column in columns for task in run.leaves(column.name)))


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def is_named(key: ScoreKey, metric: str) -> bool:
    return metric in (key.metric, ",".join(key))


def key_label(metric: str, filter_name: str) -> str:
    """As --metric takes it."""
    return metric if filter_name == "none" else f"{metric},{filter_name}"


def direction_of(runs: Sequence[SavedRun], name: str, metric: str) -> bool | None:
    """None unless the runs that give one agree."""
    given = {run.higher_is_better(name, metric) for run in runs} - {None}
    return given.pop() if len(given) == 1 else None


def _keys(runs: Sequence[SavedRun], name: str, metrics: Sequence[str]) -> list[ScoreKey]:
    scores = [run.scores(name) for run in runs]
    shared = [key for key in scores[0] if all(key in other for other in scores)] if runs else []
    named = (key for metric in metrics for key in shared if is_named(key, metric))
    return list(dict.fromkeys(named)) if metrics else shared


def _column(
    runs: Sequence[SavedRun], name: str, metrics: Sequence[str], of_suite: ScoreKey | None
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
    direction = partial(direction_of, having, name)
    if metrics:
        best = min(keys, key=lambda key: direction(key.metric) is None, default=None)
    else:
        declared = [run.config(name).get("main_metric") for run in having]
        best = main_key(keys, direction, declared, [m for r in having for m in r.judging(name)])
    return Column(name, best, direction(best.metric)) if best else None


def _covering(runs: Sequence[SavedRun], group: str, keys: Sequence[ScoreKey]) -> Iterator[ScoreKey]:
    """A group's score stands for its tasks only if it leaves none of them out."""
    for key in keys if len({frozenset(run.leaves(group)) for run in runs}) == 1 else ():
        if all(key in run.scores(task) for run in runs for task in run.leaves(group)):
            yield key


def check_metrics(metrics: Sequence[str], keys: Sequence[ScoreKey]) -> None:
    for metric in metrics:
        if not any(is_named(key, metric) for key in keys):
            known = list(dict.fromkeys(key_label(*key) for key in keys))
            hint = did_you_mean(metric, known) or f" They have {some_of(known)}."
            raise UsageError(f"The chosen tasks have no metric {metric!r}.{hint}")


def compare_pair(pair: Pairing, scope: Scope, *, baseline: int) -> list[Comparison]:
    """`baseline` is the side, 0 or 1, whose score the other is to recover."""
    found = []
    for name in scope.names:
        for key in scope.keys(pair.runs, name):
            if not (measure := pair.measure(name, key)):
                continue
            is_main = any((name, key) == (column.name, column.key) for column in scope.columns)
            family: Family = "main" if is_main else "detail"
            found.append(_comparison(pair, name, key, measure, baseline, family))
            if scope.by and (is_main or (scope.metrics and name not in scope.members)):
                for label, rows in _slices(pair, name, scope.by).items():
                    if part := pair.measure(name, key, rows):
                        sliced = _comparison(pair, name, key, part, baseline, "slice")
                        found.append(replace(sliced, slice=label))
    return found


def with_adjusted_p(comparisons: Sequence[Comparison], scope: Scope) -> list[Comparison]:
    """In the order of the tasks, each with its `p_adjusted`."""
    places = {name: place for place, name in enumerate(scope.names)}
    found = sorted(comparisons, key=lambda comparison: places[comparison.task])
    for family in {comparison.family for comparison in found}:
        tested = {
            i: c.p_value
            for i, c in enumerate(found)
            if c.family == family and c.p_value is not None
        }
        for i, p_value in zip(tested, holm(list(tested.values())), strict=True):
            found[i] = replace(found[i], p_adjusted=p_value)
    return found


def _slices(pair: Pairing, name: str, by: ColumnReader) -> dict[str, Slice]:
    slices: dict[str, dict[str, list[Row]]] = {}
    tasks = pair.runs[0].leaves(name)
    for task in tasks:
        for row in pair.counted(task):
            slices.setdefault(by(row) or _NO_VALUE, {}).setdefault(task, []).append(row)
    if slices.keys() <= {_NO_VALUE}:
        return {}
    size = sum(len(pair.counted(task)) for task in tasks)
    if len(slices) > _MOST_SLICES or len(slices) == size:
        raise UsageError(
            f"--by {by.name} cuts the {count(size, 'document')} of {name} into {len(slices):,} "
            f"slices. Choose a column whose values repeat, with at most {_MOST_SLICES} of them."
        )
    withholds = any(run.withholds_text(task) for run in pair.runs for task in tasks)
    if withholds and all(_is_quoted(label, rows) for label, rows in slices.items()):
        raise UsageError(f"--by {by.name} would show text that {name} withholds.")
    return dict(sorted(slices.items(), key=lambda item: _in_order(item[0])))


def _is_quoted(label: str, rows: Slice) -> bool:
    text = next(iter(rows.values()))[0][0].text()
    return label in (_NO_VALUE, text.target) or label in text.prompt or len(label) > _LONGEST_LABEL


def _in_order(label: str) -> tuple[int, str]:
    """Level 2 comes before level 10."""
    return len(label) if label.isdecimal() else 1000, label


def _comparison(
    pair: Pairing, name: str, key: ScoreKey, measure: Measure, baseline: int, family: Family
) -> Comparison:
    scores, gap, right = measure.scores.tolist(), measure.gap(0, 1), measure.right_or_wrong
    test = None if measure.is_estimate else gap
    higher_is_better = direction_of(pair.runs, name, key.metric)
    top, bottom = scores[1 - baseline], scores[baseline]
    if higher_is_better is False:
        top, bottom = bottom, top
    return Comparison(
        task=name,
        metric=key.metric,
        filter=key.filter,
        slice=None,
        a=pair.runs[0].label,
        b=pair.runs[1].label,
        score_a=scores[0],
        score_b=scores[1],
        difference=gap.difference if gap else scores[0] - scores[1],
        low=gap.low if gap else None,
        high=gap.high if gap else None,
        stderr=test.stderr if test else None,
        p_value=test.p_value if test else None,
        p_adjusted=None,
        method=measure.method,
        documents=measure.size,
        detectable_gap=test.detectable if test else None,
        flipped=None if right is None else float((right[0] != right[1]).mean()),
        baseline=pair.runs[baseline].label,
        recovered=top / bottom if top >= 0 and bottom > 0 else None,
        higher_is_better=higher_is_better,
        family=family,
    )
