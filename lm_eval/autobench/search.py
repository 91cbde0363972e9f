"""The search: rounds of proposals, then fresh questions on the best topics.

It keeps no checkpoint. A resumed search starts again from the top, and takes the same steps for
nothing, because every reply, page and program's output is saved.
"""

import logging
import math
from dataclasses import dataclass, field

from lm_eval.autobench.budget import OutOfBudgetError, Spending
from lm_eval.autobench.cast import Cast
from lm_eval.autobench.earlier import Earlier
from lm_eval.autobench.notebook import Notebook
from lm_eval.autobench.records import Question, Topic
from lm_eval.autobench.scores import Examiner, ScoredTopic, Scores
from lm_eval.autobench.sources.base import Source
from lm_eval.autobench.sources.programs import Programs
from lm_eval.autobench.topics import Refusal, TopicFinder
from lm_eval.autobench.writing import QUESTIONS_PER_CALL, QuestionWriter
from lm_eval.config.autobench import SearchConfig
from lm_eval.core.format import count

log = logging.getLogger(__name__)

_MARGIN = 1.2  # on an estimate of what is still to pay


@dataclass
class Benchmark:
    questions: list[Question]
    scores: Scores | None
    by_topic: dict[Topic, Scores | None]


@dataclass
class Outcome:
    rounds: int = 0
    ranked: list[ScoredTopic] = field(default_factory=list)  # best first
    benchmark: Benchmark | None = None
    ended_early: str | None = None  # why, if it did
    out_of_budget: bool = False


class Search:
    def __init__(
        self, config: SearchConfig, cast: Cast, source: Source, earlier: Earlier, notebook: Notebook
    ) -> None:
        self.config, self.cast, self.earlier, self._notebook = config, cast, earlier, notebook
        programs = source if isinstance(source, Programs) else None
        self.finder = TopicFinder(config, cast.writer, source)
        self.writer = QuestionWriter(config.domain, cast, programs)
        self.examiner = Examiner(cast, earlier.scores, config.weights)
        self.outcome = Outcome()
        self._questions_ordered = 0

    def run(self) -> None:
        outcome = self.outcome
        try:
            self._explore()
            if outcome.ranked:
                outcome.benchmark = self._enlarge(outcome.ranked[: self.config.final_topics])
        except OutOfBudgetError:
            outcome.out_of_budget = True

    def _explore(self) -> None:
        config, outcome = self.config, self.outcome
        for number in range(1, config.rounds + 1):
            if not self._may_begin(number):
                outcome.ended_early = "to leave enough of the budget for the final questions"
                return
            topics = self.finder.propose(number, outcome.ranked)
            if not topics:
                outcome.ended_early = "because the writer proposed no new topic that could be used"
                return
            log.info(
                "Round %d of %d: %s", number, config.rounds, "; ".join(str(t.name) for t in topics)
            )
            self._try(topics)
            outcome.rounds = number
            if outcome.ranked:
                best = outcome.ranked[0]
                log.info("Best so far: %s, at %.2f.", best.topic.name, best.scores.merit.objective)

    def _may_begin(self, number: int) -> bool:
        """A round that an earlier attempt began is always taken, so that the steps repeat."""
        if number > max(self._notebook.get("rounds_begun", 0), 1):
            config = self.config
            ahead = config.topics_per_round * config.questions_per_topic
            ahead += config.final_topics * config.final_questions_per_topic
            estimate = self.cast.stage.worth.times(_MARGIN * ahead / self._questions_ordered)
            if self.outcome.ranked and not self.cast.stage.ledger.allows(estimate):
                return False
            self._notebook.put("rounds_begun", number)
        return True

    def _try(self, topics: list[Topic]) -> None:
        wanted, ranked = self.config.questions_per_topic, self.outcome.ranked
        # Few questions give extreme scores by chance, and would win.
        least = max(2, math.ceil(wanted / 2))
        self._questions_ordered += wanted * len(topics)
        written = self.writer.write(topics, wanted)
        self.examiner.examine([q for some in written.values() if len(some) >= least for q in some])
        for topic, questions in written.items():
            scores = self.examiner.scores(questions)
            if scores and scores.questions >= least:
                ranked.append(ScoredTopic(topic, scores))
                continue
            reason = f"only {count(len(questions), 'question')} passed the checks"
            if len(questions) >= least:
                reason = f"only {count(scores.questions if scores else 0, 'question')} got marks"
            self.finder.refusals.append(Refusal(topic.name, topic.round, reason))
        ranked.sort(key=lambda scored: -round(scored.scores.merit.objective, 9))

    def _enlarge(self, best: list[ScoredTopic]) -> Benchmark | None:
        log.info("Writing fresh questions on the best %s.", count(len(best), "topic"))
        topics = [scored.topic for scored in best]
        written = self.writer.write(topics, self.config.final_questions_per_topic)
        questions = [question for some in written.values() for question in some]
        self.examiner.examine(questions)
        by_topic = {topic: self.examiner.scores(some) for topic, some in written.items()}
        return (
            Benchmark(questions, self.examiner.scores(questions), by_topic) if questions else None
        )


def usual_calls(config: SearchConfig) -> Spending:
    """If no question is dropped, and the judge is needed only for the panel's answers."""
    questions = config.rounds * config.topics_per_round * config.questions_per_topic
    questions += config.final_topics * config.final_questions_per_topic
    each = 1 / QUESTIONS_PER_CALL + 1 + 2 * bool(config.languages) + 2 * len(config.panel)
    return Spending(config.rounds + math.ceil(questions * each))
