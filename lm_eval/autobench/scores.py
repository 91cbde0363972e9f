"""Puts questions to the panel, closed-book, and sums up how it did."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from lm_eval.autobench import prompts
from lm_eval.autobench.cast import Cast
from lm_eval.autobench.grading import Attempt, grade
from lm_eval.autobench.objective import EarlierScores, Merit, merit
from lm_eval.autobench.records import Question, Topic
from lm_eval.config.autobench import Weights


class Scores(NamedTuple):
    questions: int
    accuracies: tuple[float, ...]  # in the panel's order
    stderrs: tuple[float | None, ...]
    merit: Merit


class ScoredTopic(NamedTuple):
    topic: Topic
    scores: Scores


class Examiner:
    def __init__(self, cast: Cast, earlier: EarlierScores | None, weights: Weights) -> None:
        self._cast, self._earlier, self._weights = cast, earlier, weights
        self._marks: dict[Question, list[float]] = {}
        self.asked = self.unscored = 0

    def examine(self, questions: Sequence[Question]) -> None:
        """A question that lacks any model's mark counts for none, so that all take the same."""
        asked = [prompts.for_panel(question) for question in questions]
        attempts: dict[tuple[Question, int], Attempt] = {}
        for seat, model in enumerate(self._cast.panel):
            replies = model.say(asked, prompts.PANEL_MAX_TOKENS, stops=prompts.PANEL_STOPS)
            for question, reply in zip(questions, replies, strict=True):
                if reply.failure is None:
                    attempts[question, seat] = question, str(reply.value or "")
        marks = dict(zip(attempts, grade(self._cast.judge, list(attempts.values())), strict=True))
        seats = range(len(self._cast.panel))
        self.asked += len(questions)
        for question in questions:
            row = [mark for seat in seats if (mark := marks.get((question, seat))) is not None]
            if len(row) == len(seats):
                self._marks[question] = row
            else:
                self.unscored += 1

    def scores(self, questions: Sequence[Question]) -> Scores | None:
        rows = [self._marks[question] for question in questions if question in self._marks]
        if not rows:
            return None
        by_model = list(zip(*rows, strict=True))
        accuracies = tuple(map(fmean, by_model))
        errors = tuple(stdev(m) / len(m) ** 0.5 if len(m) > 1 else None for m in by_model)
        return Scores(
            len(rows), accuracies, errors, merit(accuracies, self._earlier, self._weights)
        )
