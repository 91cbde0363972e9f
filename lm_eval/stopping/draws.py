"""The documents that a run has drawn so far, and the scores that can be estimated from them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real

import numpy as np

from lm_eval.analysis.comparison import is_named, main_key
from lm_eval.answers.checks import GRADERS
from lm_eval.judging.rubrics import JudgedMetric
from lm_eval.scoring.aggregations import Array, mean
from lm_eval.stats import Bounds
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample
from lm_eval.task.scores import ScoreKey, covers
from lm_eval.task.selection import Selection

Parts = Mapping[tuple[str, ScoreKey], float]  # a score, as the weights of tasks' scores

# By convention these are shares. A value outside 0 to 1 shows that one is not.
_SHARE = re.compile(
    r"(^|_)(acc|accuracy|match|em|f1)(_|$)|^pass(@|_at_)|^(resolved|reward|math_verify)$"
)


class TaskDraws:
    """One task's values, by each document's place in the order of drawing."""

    def __init__(
        self,
        plan: TaskPlan,
        size: int,
        doc_ids: Sequence[int],
        judged: Sequence[JudgedMetric],
        bounds: Mapping[str, Bounds],
    ) -> None:
        """`doc_ids` are in that order, and may be only the first of the `size` documents."""
        self.task, self.size = plan.task, size
        self.places = {doc_id: place for place, doc_id in enumerate(doc_ids)}
        self.judged = [metric.name for metric in judged]
        self.looks = [0]  # how many documents had been drawn at each
        self.values: dict[ScoreKey, Array] = {}  # NaN for a document that has no number
        self.scored = 0
        self.derived_from: dict[str, str] = {}
        self._numbers = Counter[ScoreKey]()
        self._bounds = {metric.name: _scale_of(metric, plan) for metric in judged} | dict(bounds)

    @property
    def left(self) -> int:
        return self.size - self.looks[-1]

    def add(self, sample: Sample) -> None:
        if sample.unscored or "error" in sample.records:  # the second, in a further trial
            return
        self.scored += 1
        for filter_name, score in sample.scores.items():
            self.derived_from.update(score.derived_from)
            values = score.values | score.added if score.shown is None else score.shown
            for name, value in values.items():
                if (key := ScoreKey(name, filter_name)) not in self.values:
                    self.values[key] = np.full(self.size, np.nan)
                if isinstance(value, Real | np.bool_) and np.isfinite(number := float(value)):
                    self.values[key][self.places[sample.doc_id]] = number
                    self._numbers[key] += 1

    def column(self, key: ScoreKey) -> Array:
        return self.values[key] if key in self.values else np.full(self.size, np.nan)

    def may_have(self, key: ScoreKey) -> bool:
        return key in self.values or not self.scored

    def higher_is_better(self, metric: str) -> bool | None:
        base = self.derived_from.get(metric, metric)
        is_added = base in self.judged and base not in self.task.metrics
        return is_added or self.task.metric(base).higher_is_better

    def declared_bounds(self, metric: str) -> Bounds | None:
        """None unless the score is a mean of values whose range is known."""
        base = self.derived_from.get(metric, metric)
        if self.task.metric(base).aggregation is not mean:
            return None
        if "_pass" in metric.removeprefix(base):
            return 0, 1
        is_share = base in GRADERS or _SHARE.search(base)
        return self._bounds.get(base, (0, 1) if is_share else None)

    def bounds(self, key: ScoreKey) -> Bounds | None:
        """Also None if a scored document has shown that the declaration is wrong."""
        if not (bounds := self.declared_bounds(key.metric)) or self._numbers[key] < self.scored:
            return None
        values = self.column(key)
        return None if ((values < bounds[0] - 1e-9) | (values > bounds[1] + 1e-9)).any() else bounds


def _scale_of(metric: JudgedMetric, plan: TaskPlan) -> Bounds | None:
    rubrics = filter(None, (metric.rubric_for(sample.doc) for sample in plan.samples))
    scores = {score for rubric in rubrics for score in rubric.scale.scores}
    if metric.times:  # a share multiplies the verdict, or stands in for it
        scores = scores | {0, 1} if _SHARE.search(metric.times) else set()
    return (min(scores), max(scores)) if len(scores) > 1 else None


class Draws:
    """The scores of a run's tasks and groups, each as a weighted mean of its tasks' scores."""

    def __init__(self, selection: Selection, tasks: Mapping[str, TaskDraws]) -> None:
        self.selection, self.tasks = selection, tasks
        nested = {child for group in selection.groups.values() for child in group.children}
        self.roots = [name for name in (*selection.groups, *tasks) if name not in nested]

    def parts(self, name: str, key: ScoreKey) -> Parts:
        """Empty if it has no such score. A group's weights are those of the full run."""
        if name in self.tasks:
            return {(name, key): 1.0} if self.tasks[name].may_have(key) else {}
        leaves = {t: self.tasks[t] for t in self.selection.leaves(name)}
        for wanted in self.selection.groups[name].config.aggregate_metric_list:
            having = {t: own for t, own in leaves.items() if own.may_have(key)}
            if any(covers(wanted, key, own.derived_from) for own in having.values()):
                sizes = {t: own.size if wanted.weight_by_size else 1 for t, own in having.items()}
                return {(t, key): size / sum(sizes.values()) for t, size in sizes.items()}
        return {}

    def is_covered(self, parts: Parts) -> bool:
        return bool(parts) and all(self.tasks[task].bounds(key) for task, key in parts)

    def is_whole(self, name: str) -> bool:
        return not any(self.tasks[task].left for task in self.selection.leaves(name))

    def main_scores(self, named: Sequence[str]) -> dict[str, list[ScoreKey]]:
        """As `compare` picks them, or those `named`. None is known until a document is scored."""
        return dict(found for root in self.roots for found in self._main_scores(root, named))

    def _main_scores(self, name: str, named: Sequence[str]) -> Iterator[tuple[str, list[ScoreKey]]]:
        leaves = [self.tasks[task] for task in self.selection.leaves(name)]
        first = next((leaf for leaf in leaves if leaf.scored), leaves[0])
        group = self.selection.groups.get(name)
        keys = [key for key in first.values if len(self.parts(name, key)) == len(leaves)]
        if group and first.scored and (group.config.ranked_by or not keys):
            for child in group.children:
                yield from self._main_scores(child, named)
            return
        if chosen := [key for metric in named for key in keys if is_named(key, metric)]:
            yield name, chosen
            return
        order = [wanted.metric for wanted in group.config.aggregate_metric_list] if group else []
        order += first.task.metrics
        keys.sort(key=lambda key: order.index(key.metric) if key.metric in order else len(order))
        declared = None if group else first.task.config.main_metric
        if declared and first.scored and not any(key.metric == declared for key in keys):
            yield (
                name,
                [ScoreKey(declared, "none")],
            )  # it can't be estimated, and no other stands in
        elif best := main_key(keys, first.higher_is_better, [declared], first.judged):
            yield name, [best]
        else:
            yield name, []


def mean_of(scores: Sequence[Parts]) -> Parts:
    total: dict[tuple[str, ScoreKey], float] = {}
    for part, weight in (item for parts in scores for item in parts.items()):
        total[part] = total.get(part, 0) + weight / len(scores)
    return total
