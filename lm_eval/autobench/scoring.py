"""How good a set of questions is: the panel's accuracies on it, and the objective they give."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from lm_eval.analysis import load_runs
from lm_eval.autobench import ObjectiveWeights, PanelMember, SearchConfig
from lm_eval.autobench.models import ModelPool, RoleModel
from lm_eval.autobench.questions import QuizQuestion
from lm_eval.config.loader import Source
from lm_eval.config.rubric import read_rubric
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import count, some_of
from lm_eval.judging import JudgeInput
from lm_eval.judging.rubrics import Rubric
from lm_eval.runner.loop import run_documents
from lm_eval.task.scores import ScoreKey

# The search and the task file share these, so that a run repeats the search's final scores.
PANEL_TEMPLATE = (
    "Answer the question. Give only the final answer.\n\nQuestion: {{question}}\nAnswer:"
)
PANEL_MAX_TOKENS, PANEL_STOPS = 256, ("\nQuestion:",)
# One row for each model, and one column for each existing benchmark.
EarlierScores = Sequence[Sequence[float]]
# A fit's rounding errors must not order models that tie.
_DIGITS = 10
# Novelty needs this many more models than benchmarks, or a linear fit reproduces any accuracies.
_SPARE_MODELS = 2

Answer = tuple[QuizQuestion, str]  # with a model's reply to it


class Objective(NamedTuple):
    """The three terms, and their weighted sum."""

    difficulty: float
    separability: float
    novelty: float | None
    objective: float


class PanelScores(NamedTuple):
    questions: int
    accuracies: tuple[float, ...]  # in the panel's order
    stderrs: tuple[float | None, ...]
    terms: Objective


class PanelScorer:
    """Asks the panel, closed-book, and keeps each model's grade on each question."""

    def __init__(self, models: ModelPool, earlier: EarlierScores | None) -> None:
        self._models, self._earlier = models, earlier
        self._grades: dict[QuizQuestion, list[float]] = {}
        self.asked = self.unscored = 0

    def ask_panel(self, questions: Sequence[QuizQuestion]) -> None:
        """Grade the panel. A question that lacks one grade counts for no model."""
        asked, panel = [_panel_prompt(question) for question in questions], self._models.panel
        answers: list[Answer] = []
        for model in panel:
            replies = model.generate(asked, PANEL_MAX_TOKENS, stops=PANEL_STOPS)
            pairs = zip(questions, replies, strict=True)
            answers += [(q, str(reply.value or "")) for q, reply in pairs if not reply.failure]
        grades, rows = grade(self._models.judge, answers), {q: list[float]() for q in questions}
        for answer in filter(grades.__contains__, answers):
            rows[answer[0]].append(grades[answer])
        self._grades |= {question: row for question, row in rows.items() if len(row) == len(panel)}
        self.asked += len(questions)
        self.unscored = self.asked - len(self._grades)

    def scores(self, questions: Sequence[QuizQuestion]) -> PanelScores | None:
        rows = [self._grades[question] for question in questions if question in self._grades]
        if not rows:
            return None
        by_model = list(zip(*rows, strict=True))
        accuracies = tuple(map(fmean, by_model))
        errors = tuple(stdev(m) / len(m) ** 0.5 if len(m) > 1 else None for m in by_model)
        terms = objective_of(accuracies, self._earlier, self._models.config.weights)
        return PanelScores(len(rows), accuracies, errors, terms)


def grade(judge: RoleModel, answers: Sequence[Answer]) -> dict[Answer, float]:
    """1 or 0, as `llm_judge` gives in a run, for each answer that gets a readable verdict."""
    rubric = Rubric(read_rubric("correctness", Path()))
    verdicts = {(question, text): rubric.fixed_verdict(text) for question, text in answers}
    requests = {
        (question, text): rubric.request(JudgeInput(_panel_prompt(question), question.answer), text)
        for (question, text), verdict in verdicts.items()
        if verdict is None
    }
    results = run_documents(request.ask(judge) for request in requests.values())
    verdicts |= {answer: result.value for answer, result in zip(requests, results, strict=True)}
    return {answer: verdict.score for answer, verdict in verdicts.items() if verdict}


def _panel_prompt(question: QuizQuestion) -> str:
    return PANEL_TEMPLATE.replace("{{question}}", question.text)


def objective_of(
    accuracies: Sequence[float], earlier: EarlierScores | None, weights: ObjectiveWeights
) -> Objective:
    """The objective and its terms. Novelty that is left out or undefined adds nothing."""
    values = np.array(accuracies, dtype=float)
    difficulty = 1 - float(values.max())
    separability = float(np.abs(values - values.mean()).mean())
    new = novelty(accuracies, earlier) if earlier else None
    total = (
        weights.novelty * (new or 0.0)
        + weights.difficulty * difficulty
        + weights.separability * separability
    )
    return Objective(difficulty, separability, new, total)


def novelty(accuracies: Sequence[float], earlier: EarlierScores) -> float | None:
    """One minus the rank correlation between the accuracies and their best linear prediction."""
    from scipy.stats import rankdata

    actual = np.round(accuracies, _DIGITS)
    if len(actual) < len(earlier[0]) + _SPARE_MODELS or np.ptp(actual) == 0:
        return None
    features = np.column_stack([earlier, np.ones(len(actual))])
    predicted = np.round(features @ np.linalg.lstsq(features, accuracies, rcond=None)[0], _DIGITS)
    if np.ptp(predicted) == 0:
        return 1.0  # the existing benchmarks predict nothing
    return max(0.0, 1 - float(np.corrcoef(rankdata(actual), rankdata(predicted))[0, 1]))


class EarlierResults(NamedTuple):
    """The panel's scores on existing benchmarks, which novelty is measured against."""

    benchmarks: Sequence[str] = ()  # as TASK:METRIC,FILTER
    scores: EarlierScores | None = None
    left_out: str | None = None  # why there are no scores


def read_earlier(config: SearchConfig, source: Source) -> EarlierResults:
    if not config.novel_against and not any(member.results for member in config.panel):
        return EarlierResults(left_out="no panel model names its earlier `results`")
    tables = []
    for position, member in enumerate(config.panel):
        with source.blame(("panel", position, "results")):
            tables.append(_scores_of(member, source.path.parent if source.path else Path()))
    with source.blame("novel_against"):
        names = config.novel_against or _shared_benchmarks(tables)
        columns = list(dict.fromkeys(_column(name, tables, config.panel) for name in names))
    if len(config.panel) < (needed := len(columns) + _SPARE_MODELS):
        return EarlierResults(
            left_out=f"against {count(len(columns), 'benchmark')} it needs {needed} panel models, "
            f"and there are {len(config.panel)}. Add models, or list fewer in `novel_against`"
        )
    return EarlierResults(
        [f"{task}:{key.metric},{key.filter}" for task, key in columns],
        [[table.scores[task][key] for task, key in columns] for table in tables],
    )


class _ModelScores(NamedTuple):
    scores: dict[str, dict[ScoreKey, float]]
    covered: set[str]  # the members of groups that have a score of their own


def _scores_of(member: PanelMember, folder: Path) -> _ModelScores:
    if not member.results:
        raise UsageError(f"novelty needs every panel model's results, and {member.label} has none.")
    runs = load_runs([str(folder / r) if (folder / r).exists() else r for r in member.results])
    if len(models := sorted({run.model for run in runs})) > 1:
        raise UsageError(f"these are runs of {some_of(models)}. Name only {member.label}'s.")
    table = _ModelScores({}, set())
    for run in runs:
        for name in run.summary["results"]:
            if not run.unscored(name) and (scores := run.scores(name)):
                table.scores[name] = {key: float(score.value) for key, score in scores.items()}
                table.covered.update(run.groups.get(name, ()))
                table.covered.update(leaf for leaf in run.leaves(name) if leaf != name)
    return table


def _shared_benchmarks(tables: Sequence[_ModelScores]) -> list[str]:
    shared = [
        name
        for name in tables[0].scores
        if name not in tables[0].covered and all(name in table.scores for table in tables)
    ]
    if not shared:
        raise UsageError("the panel's earlier results have no completed task in common.")
    return shared


def _column(
    name: str, tables: Sequence[_ModelScores], panel: Sequence[PanelMember]
) -> tuple[str, ScoreKey]:
    task, _, metric = (name, "", "") if name in tables[0].scores else name.partition(":")
    for table, member in zip(tables, panel, strict=True):
        if task not in table.scores:
            hint = did_you_mean(task, table.scores)
            raise UsageError(f"{member.label}'s results have no complete score on {task!r}.{hint}")
    shared = [key for key in tables[0].scores[task] if all(key in t.scores[task] for t in tables)]
    for key in shared:
        if metric in ("", key.metric, f"{key.metric},{key.filter}"):
            return task, key
    known = some_of([f"{key.metric},{key.filter}" for key in shared]) or "none"
    raise UsageError(f"no metric fits {name!r}. Those that the whole panel has: {known}.")
