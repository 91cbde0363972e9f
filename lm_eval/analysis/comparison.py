"""The gap between two runs on each task: its size, its interval, and whether to believe it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from lm_eval.analysis.measure import Measure
from lm_eval.analysis.pairing import NO_VALUE, ColumnReader, Pairing, Row
from lm_eval.analysis.scope import Scope, direction, key_label
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, figure, p_text, signed
from lm_eval.scoring.statistics import ALPHA, Method, holm
from lm_eval.task.scores import ScoreKey

_MOST_SLICES = 100
_LONGEST_LABEL = 60  # beyond this, it is a document's text and not a category

# Each is corrected apart, so that looking closer never weakens the main finding.
Family = Literal["main", "detail", "slice"]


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
    def is_significant(self) -> bool:
        return self.p_adjusted is not None and self.p_adjusted < ALPHA

    @property
    def better(self) -> str | None:
        """The label of the run that is shown to be better, if one is."""
        if not self.is_significant or self.higher_is_better is None:
            return None
        return self.a if (self.difference > 0) == self.higher_is_better else self.b

    @property
    def subject(self) -> str:
        where = "" if self.slice is None else f" [{self.slice}]"
        return f"{self.task}{where} ({key_label(self.metric, self.filter)})"

    @property
    def sentence(self) -> str:
        a, b = f"{self.a} ({figure(self.score_a)})", f"{self.b} ({figure(self.score_b)})"
        if self.low is None or self.high is None or self.p_adjusted is None:
            return f"On {self.subject}, the gap between {a} and {b} has no known error to test it."
        documents = count(self.documents, "document")
        if not self.is_significant:
            apart = f"On {self.subject}, {a} and {b} can't be told apart"
            if self.p_value is not None and self.p_value < ALPHA:
                return (
                    f"{apart} among this many comparisons ({p_text(self.p_adjusted)}), though "
                    f"alone they would be ({p_text(self.p_value)})."
                )
            return (
                f"{apart} ({p_text(self.p_adjusted)}): "
                f"the gap is between {signed(self.low)} and {signed(self.high)}, and it takes "
                f"about {figure(self.detectable_gap)} to show on {documents}."
            )
        is_a = self.better == self.a if self.better else self.difference > 0
        ahead, behind = (a, b) if is_a else (b, a)
        least, most = (self.low, self.high) if self.difference > 0 else (-self.high, -self.low)
        return (
            f"On {self.subject}, {ahead} {'is better' if self.better else 'scores higher'} than "
            f"{behind}, by {figure(least)} to {figure(most)} "
            f"({p_text(self.p_adjusted)}, {documents})."
        )


def compare_pair(
    pair: Pairing, scope: Scope, *, baseline: int, by: ColumnReader | None = None
) -> list[Comparison]:
    """`baseline` is the side, 0 or 1, whose score the other is to recover."""
    return [found for name in scope.names for found in _compare(pair, name, scope, baseline, by)]


def corrected(comparisons: Sequence[Comparison], scope: Scope) -> list[Comparison]:
    """In the order of the tasks, each with its `p_adjusted`."""
    places = {name: place for place, name in enumerate(scope.names)}
    found = sorted(comparisons, key=lambda comparison: places[comparison.task])
    for family in {comparison.family for comparison in found}:
        tested = {
            i: c.p_value
            for i, c in enumerate(found)
            if c.family == family and c.p_value is not None
        }
        for i, p_value in zip(tested, holm(list(tested.values())) if tested else (), strict=True):
            found[i] = replace(found[i], p_adjusted=p_value)
    return found


def _compare(
    pair: Pairing, name: str, scope: Scope, baseline: int, by: ColumnReader | None
) -> Iterator[Comparison]:
    for key in scope.keys(pair.runs, name):
        is_main = any((name, key) == (column.name, column.key) for column in scope.columns)
        if measure := pair.measure(name, key):
            yield _comparison(pair, name, key, measure, baseline, "main" if is_main else "detail")
        if by and measure and (is_main or (scope.metrics and name not in scope.members)):
            for label, rows in _slices(pair, name, by).items():
                if part := pair.measure(name, key, rows):
                    yield replace(
                        _comparison(pair, name, key, part, baseline, "slice"), slice=label
                    )


def _slices(pair: Pairing, name: str, by: ColumnReader) -> Mapping[str, Mapping[str, list[Row]]]:
    slices: dict[str, dict[str, list[Row]]] = {}
    tasks = pair.runs[0].leaves(name)
    for task in tasks:
        for row in pair.rows(task):
            slices.setdefault(by(row) or NO_VALUE, {}).setdefault(task, []).append(row)
    if slices.keys() <= {NO_VALUE}:
        return {}
    size = sum(len(pair.rows(task)) for task in tasks)
    if len(slices) > _MOST_SLICES or len(slices) == size:
        raise UsageError(
            f"--by {by.name} cuts the {count(size, 'document')} of {name} into {len(slices):,} "
            f"slices. Choose a column whose values repeat, with at most {_MOST_SLICES} of them."
        )
    withholds = any(run.withholds_text(task) for run in pair.runs for task in tasks)
    if withholds and all(_is_quoted(label, rows) for label, rows in slices.items()):
        raise UsageError(f"--by {by.name} would show text that {name} withholds.")
    return dict(sorted(slices.items(), key=lambda item: _in_order(item[0])))


def _is_quoted(label: str, rows: Mapping[str, list[Row]]) -> bool:
    text = next(iter(rows.values()))[0][0].text()
    return label in (NO_VALUE, text.target) or label in text.prompt or len(label) > _LONGEST_LABEL


def _in_order(label: str) -> tuple[int, str]:
    """Level 2 comes before level 10."""
    return len(label) if label.isdecimal() else 1000, label


def _comparison(
    pair: Pairing, name: str, key: ScoreKey, measure: Measure, baseline: int, family: Family
) -> Comparison:
    scores, gap, right = measure.scores.tolist(), measure.gap(0, 1), measure.right_or_wrong
    higher_is_better = direction(pair.runs, name, key.metric)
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
        stderr=gap.stderr if gap else None,
        p_value=gap.p_value if gap else None,
        p_adjusted=None,
        method=measure.method,
        documents=measure.size,
        detectable_gap=gap.detectable if gap else None,
        flipped=None if right is None else float((right[0] != right[1]).mean()),
        baseline=pair.runs[baseline].label,
        recovered=top / bottom if top >= 0 and bottom > 0 else None,
        higher_is_better=higher_is_better,
        family=family,
    )
