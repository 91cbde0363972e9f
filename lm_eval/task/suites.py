"""Suites: groups whose members are scenarios, each with a headline metric of its own."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from lm_eval.scoring.aggregations import Estimate, combine
from lm_eval.task.groups import headline_metric, score_group, suite_columns
from lm_eval.task.scores import ScoreKey, TaskScores
from lm_eval.task.selection import Group, Selection

MEAN_SCORE = ScoreKey("mean_score", "none")


class Suites(NamedTuple):
    selection: Selection
    scores: Mapping[str, TaskScores]

    def estimates(self, name: str) -> Mapping[ScoreKey, Estimate]:
        """A task's or group's scores. A suite has no mean unless every column has a score."""
        if (group := self.selection.groups.get(name)) is None:
            return self.scores[name].estimates
        own = score_group(group, [self.scores[leaf] for leaf in self.selection.leaves(name)])
        if group.config.ranked_by != "mean_score":
            return own
        headlines = [self._headline(column) for column in suite_columns(group, self.selection)]
        parts = [found[1] for found in headlines if found]
        if len(parts) < len(headlines):
            return own
        return {MEAN_SCORE: combine(parts, by_size=False), **own}

    def directions(self, group: Group) -> dict[str, bool | None]:
        if group.config.ranked_by != "mean_score":
            return {}
        tasks = {name: scores.plan.task for name, scores in self.scores.items()}
        return {MEAN_SCORE.metric: headline_metric(group.name, self.selection, tasks)[1]}

    def described(self) -> dict[str, Any]:
        """Each suite's columns, with the key of each one's score in the results."""
        return {
            name: {"ranked_by": group.config.ranked_by, "columns": self._keys(group)}
            for name, group in self.selection.groups.items()
            if group.config.ranked_by
        }

    def _keys(self, group: Group) -> dict[str, str | None]:
        found = {name: self._headline(name) for name in suite_columns(group, self.selection)}
        return {name: headline and ",".join(headline[0]) for name, headline in found.items()}

    def _headline(self, name: str) -> tuple[ScoreKey, Estimate] | None:
        tasks = {task: scores.plan.task for task, scores in self.scores.items()}
        metric = headline_metric(name, self.selection, tasks)[0]
        scored = (item for item in self.estimates(name).items() if isinstance(item[1].value, Real))
        return next((item for item in scored if item[0].metric == metric), None)
