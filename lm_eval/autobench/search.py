"""The search: rounds of proposed topics, then fresh questions on the best of them.

It keeps no checkpoint. A resumed search starts again from the top, and repeats its steps at no
cost, because every reply, page and program's output is saved.
"""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice, starmap
from pathlib import Path
from typing import NamedTuple

from lm_eval.autobench import SearchConfig
from lm_eval.autobench.models import ModelPool, SearchCost, SearchState, open_state, text_of
from lm_eval.autobench.questions import Proposal, QuizQuestion, Topic, one_line, read_proposals
from lm_eval.autobench.scoring import EarlierResults, PanelScorer, PanelScores, read_earlier
from lm_eval.autobench.sources import (
    AnswerSource,
    FolderSource,
    NoMaterialError,
    ProgramSource,
    WikipediaSource,
)
from lm_eval.autobench.writing import QUESTIONS_PER_CALL, QuestionWriter
from lm_eval.config.loader import Source
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import OutOfBudgetError
from lm_eval.core.format import count
from lm_eval.core.notices import notify
from lm_eval.sandbox import check_sandbox, unconfined_allowed

log = logging.getLogger(__name__)

_MARGIN = 1.2  # on an estimate of what is still to pay
_ATTEMPTS = 3
# More are asked for than are needed, since some will be refused.
_PROPOSALS_PER_TOPIC = 2
_TOKENS_PER_PROPOSAL = 50
_REFUSALS_SHOWN = 30
# It shows the writer the format. A weak writer gives it back.
_EXAMPLE_TOPIC = Proposal("Chess openings", "who invented them")


class Search:
    def __init__(self, models: ModelPool, source: AnswerSource, earlier: EarlierResults) -> None:
        self.config, self.models, self.earlier = models.config, models, earlier
        self.finder = TopicFinder(models, source)
        self.writer = QuestionWriter(models, source if isinstance(source, ProgramSource) else None)
        self.scorer = PanelScorer(models, earlier.scores)
        self.rounds = self._questions_requested = 0
        self.ranked: dict[Topic, PanelScores] = {}  # best first
        self.benchmark: dict[Topic, list[QuizQuestion]] = {}
        self.ended_early: str | None = None  # why, if it did
        self.is_out_of_budget = False

    @property
    def questions(self) -> list[QuizQuestion]:
        return [question for some in self.benchmark.values() for question in some]

    def run(self) -> None:
        try:
            self._explore()
            if best := list(self.ranked)[: self.config.final_topics]:
                log.info("Writing fresh questions on the best %s.", count(len(best), "topic"))
                written = self.writer.write(best, self.config.final_questions_per_topic)
                self.scorer.ask_panel([question for some in written.values() for question in some])
                self.benchmark = written
        except OutOfBudgetError:
            self.is_out_of_budget = True

    def _explore(self) -> None:
        for number in range(1, self.config.rounds + 1):
            if not self._may_begin(number):
                self.ended_early = "to leave enough of the budget for the final questions"
                return
            if not (topics := self.finder.propose(number, self.ranked)):
                self.ended_early = "because the writer proposed no new topic that could be used"
                return
            names = "; ".join(str(topic.name) for topic in topics)
            log.info("Round %d of %d: %s", number, self.config.rounds, names)
            self._score_topics(topics)
            self.rounds = number
            for best, scores in islice(self.ranked.items(), 1):
                log.info("Best so far: %s, at %.2f.", best.name, scores.terms.objective)

    def _may_begin(self, number: int) -> bool:
        """Whether the budget allows a round. One that was begun before is always taken again."""
        config, models = self.config, self.models
        if number > max(models.state.get("rounds_begun", 0), 1):
            ahead = config.topics_per_round * config.questions_per_topic
            ahead += config.final_topics * config.final_questions_per_topic
            estimate = models.cost_so_far.times(_MARGIN * ahead / self._questions_requested)
            if self.ranked and not models.allowance.allows(estimate):
                return False
            models.state.put("rounds_begun", number)
        return True

    def _score_topics(self, topics: list[Topic]) -> None:
        wanted = self.config.questions_per_topic
        # Few questions give extreme scores by chance, and would win.
        least = max(2, math.ceil(wanted / 2))
        self._questions_requested += wanted * len(topics)
        written = self.writer.write(topics, wanted)
        self.scorer.ask_panel([q for some in written.values() if len(some) >= least for q in some])
        for topic, questions in written.items():
            scores = self.scorer.scores(questions)
            if scores and scores.questions >= least:
                self.ranked[topic] = scores
                continue
            reason = f"only {count(len(questions), 'question')} passed the checks"
            if len(questions) >= least:
                reason = f"only {count(scores.questions if scores else 0, 'question')} got marks"
            self.finder.refusals.append(RefusedTopic(topic.name, topic.round, reason))
        in_order = sorted(self.ranked.items(), key=lambda item: -round(item[1].terms.objective, 9))
        self.ranked = dict(in_order)


def usual_calls(config: SearchConfig) -> SearchCost:
    """The calls of a search that drops no question, and needs the judge only for the panel."""
    questions = config.rounds * config.topics_per_round * config.questions_per_topic
    questions += config.final_topics * config.final_questions_per_topic
    each = 1 / QUESTIONS_PER_CALL + 1 + 2 * bool(config.languages) + 2 * len(config.panel)
    return SearchCost(config.rounds + math.ceil(questions * each))


@contextmanager
def open_search(
    config: SearchConfig, written: Source, folder: Path, run: RunConfig
) -> Iterator[Search]:
    """Check all that can be checked. Nothing is loaded, fetched or spent until `Search.run`."""
    earlier = read_earlier(config, written)
    with unconfined_allowed(run.no_sandbox), open_state(folder) as state:
        source = _open_source(config, written, state)
        with ModelPool(config, written, state, run) as models:
            if earlier.left_out and config.weights.novelty:
                notify("novelty_will_be_left_out", reason=earlier.left_out)
            yield Search(models, source, earlier)


def _open_source(config: SearchConfig, written: Source, state: SearchState) -> AnswerSource:
    settings = config.source
    if settings.wikipedia:
        return WikipediaSource(settings.wikipedia, state)
    if settings.python:
        check_sandbox()
        return ProgramSource(settings.python, state)
    file = written.file_of("source")
    path = (file.parent if file else Path()) / (settings.folder or Path()).expanduser()
    with written.blame(("source", "folder")):
        return FolderSource(path, config.seed)


class RefusedTopic(NamedTuple):
    name: Proposal
    round: int
    reason: str


class TopicFinder:
    """Gets a round's topics from the writer, and keeps those that the source covers."""

    def __init__(self, models: ModelPool, source: AnswerSource) -> None:
        self._config, self._writer, self._source = models.config, models.writer, source
        self._tried: set[object] = set()
        self._batches = 0
        self.refusals: list[RefusedTopic] = []
        self.spares_used = 0

    def propose(self, round_number: int, ranked: Mapping[Topic, PanelScores]) -> list[Topic]:
        config, topics = self._config, list[Topic]()
        wanted = config.topics_per_round * _PROPOSALS_PER_TOPIC
        for _ in range(_ATTEMPTS):
            prompt = self._prompt(round_number, wanted, ranked)
            self._batches += 1
            most = (wanted + 2) * _TOKENS_PER_PROPOSAL
            [reply] = self._writer.generate([prompt], most, temperature=0.8, batch=self._batches)
            cut_off = reply.finish_reason == "length"
            proposals = read_proposals(text_of(reply), config.languages, cut_off=cut_off)
            for proposal in list(dict.fromkeys(proposals))[:wanted]:
                try:
                    topics.append(self._as_topic(proposal, round_number))
                except NoMaterialError as error:
                    self.refusals.append(RefusedTopic(proposal, round_number, str(error)))
                if len(topics) == config.topics_per_round:
                    return topics
        for title in self._source.spare_titles(round_number):
            with suppress(NoMaterialError):
                topics.append(self._as_topic(Proposal(title), round_number))
                self.spares_used += 1
            if len(topics) == config.topics_per_round:
                break
        return topics

    def _prompt(self, round_number: int, wanted: int, ranked: Mapping[Topic, PanelScores]) -> str:
        domain, languages = self._config.domain, self._config.languages
        advice = self._source.advice(round_number)
        parts = [
            f"We are building a benchmark for language models. Its domain: {domain}",
            "A good topic matters in this domain, is hard for even the best model, separates "
            "strong models from weak ones, and ranks them otherwise than existing benchmarks do.",
        ]
        if ranked:
            parts.append(
                "Topics tried so far, best first. Work out what the best have in common, and look "
                "for more like them. Spend a few proposals on untried parts of the domain.\n"
                + "\n".join(starmap(_history_line, ranked.items()))
            )
        if refused := [f"- {r.name}: {r.reason}" for r in self.refusals[-_REFUSALS_SHOWN:]]:
            parts.append("Topics that could not be used:\n" + "\n".join(refused))
        layout, example = "its name, then what to ask about", _EXAMPLE_TOPIC
        if languages:
            layout += f", then the language to ask in, one of {', '.join(languages)}"
            example = example._replace(language=languages[0])
        parts += [
            advice,  # near the end, or a small writer loses sight of it
            f"List {wanted} new topics, the most promising first. Give no reasons. Write one a "
            f"line: {layout}. In another domain, a line would be:\n{example}",
        ]
        return "\n\n".join(parts)

    def _as_topic(self, proposal: Proposal, round_number: int) -> Topic:
        if proposal._replace(language="") == _EXAMPLE_TOPIC:
            raise NoMaterialError("it only repeats the format")
        material = self._source.find(proposal.title)
        language, languages = proposal.language, self._config.languages
        if languages and not language:
            language = languages[len(self._tried) % len(languages)]
        # Two names for the same passages are one topic.
        subject = frozenset(material.passages) or material.title.casefold()
        if (identity := (subject, proposal.focus.casefold(), language)) in self._tried:
            raise NoMaterialError("tried already")
        self._tried.add(identity)
        name = Proposal(one_line(material.title), proposal.focus, language)
        return Topic(name, material, round_number)


def _history_line(topic: Topic, scores: PanelScores) -> str:
    terms, accuracies = scores.terms, scores.accuracies
    novelty = "" if terms.novelty is None else f", novelty {terms.novelty:.2f}"
    return (
        f"- {topic.name}: score {terms.objective:.2f} (accuracy {min(accuracies):.2f} to "
        f"{max(accuracies):.2f}, separability {terms.separability:.2f}{novelty})"
    )
