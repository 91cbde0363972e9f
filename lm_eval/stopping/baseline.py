"""The saved run that `run --baseline` pairs with, and the gate that `--tolerance` sets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lm_eval.analysis import documents_of, episodes_in, find_baseline, prompts_of
from lm_eval.analysis.cautions import mostly_empty
from lm_eval.analysis.comparison import choose_scope, key_label
from lm_eval.analysis.differences import holistic_kind, unlike_scoring
from lm_eval.analysis.gate import WORST_FIRST, Tolerance, Verdict, check_change, tolerance_for
from lm_eval.config.task import USER_OPENS
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, some_of
from lm_eval.results.read import SavedRun, finite
from lm_eval.results.schema import GateCheckRecord, GateRecord, SampleRecord
from lm_eval.results.write import prompt_text, to_json, with_images_hashed
from lm_eval.scoring.aggregations import Array
from lm_eval.stopping.draws import Draws, TaskDraws
from lm_eval.stopping.sequence import Interval
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample
from lm_eval.task.scores import ScoreKey


class Check(NamedTuple):
    """A score that may be worse than the baseline's by `allowed`."""

    name: str
    key: ScoreKey
    baseline: float
    allowed: float
    higher_is_better: bool

    def outcome(self, score: Interval) -> tuple[Verdict, str]:
        change, low, high = (each - self.baseline for each in score)
        return check_change(change, low, high, self.allowed, self.higher_is_better)


class Baseline:
    def __init__(self, name: str, tasks: Mapping[str, TaskDraws]) -> None:
        self.run, self._tasks = find_baseline(name), tasks
        for task, draws in tasks.items():
            self._check_documents(task, draws)

    def values(self, task: str, key: ScoreKey) -> Array | None:
        """In the order of drawing. None unless every document has a number."""
        by_id = {d.doc_id: finite(d.values.get(key)) for d in documents_of(self.run, task)}
        values = [by_id[doc_id] for doc_id in self._tasks[task].places]
        return None if None in values else np.array(values)

    def check_prompts(self, plan: TaskPlan, system_instruction: str | None) -> None:
        name, config = plan.task.name, plan.task.config
        saved = {document.doc_id: document for document in documents_of(self.run, name)}
        was_told_alike = self.run.summary.get("system_instruction") == system_instruction
        for sample in plan.samples:
            line = saved[sample.doc_id].sample()
            if line.get("target") != str(sample.key.target):
                raise self._refusal(f"has another reference for document {sample.doc_id} of {name}")
            if config.has_episodes:
                is_same = was_told_alike and _opens_alike(line, sample)
            else:
                images = [(r.get("arg_2") or {}).get("visual") for r in line["arguments"].values()]
                is_same = (prompts_of(line), [each or [] for each in images]) == _asked(sample)
            if not is_same:
                raise self._refusal(
                    f"has another prompt for document {sample.doc_id} of {name}",
                    "Give the same shots, seed and chat template, or run in full and use `compare`",
                )

    def checks(self, draws: Draws, given: Sequence[str], metrics: Sequence[str]) -> list[Check]:
        """Every score with a direction. A group's tasks count only if a tolerance names them."""
        run, tolerances = self.run, list(map(Tolerance.parse, given))
        for root in draws.roots:
            if set(run.leaves(root)) != set(draws.selection.leaves(root)):
                raise self._refusal(f"has no group {root} of the same tasks")
        scope, checks, used = choose_scope([run], draws.roots, metrics), [], set()
        for name in scope.names:
            for key in scope.keys([run], name):
                direction = run.higher_is_better(name, key.metric)
                fitting = [each for each in tolerances if each.fit(name, key)]
                used.update(fitting)
                if name in scope.members:
                    fitting = [each for each in fitting if each.names_tasks]
                if direction is None or holistic_kind(run, name, key):
                    continue
                if tolerance := tolerance_for(fitting, name, key):
                    checks.append(self._check(name, key, tolerance, direction))
                elif name not in scope.members:
                    raise UsageError(
                        f"No --tolerance covers {name} ({key_label(*key)}). Add one with no "
                        "task's name, or narrow the gate with --stop_on."
                    )
        for tolerance in set(tolerances) - used:
            raise UsageError(f"--tolerance: the gate has no score {tolerance.task!r}.")
        if not checks:
            raise self._refusal("has no score of which higher or lower is better")
        return checks

    def gate(self, run: SavedRun, scores: Mapping[Check, Interval | None]) -> GateRecord:
        """`run` holds the new results. A score is None if the run ended with no estimate of it."""
        found = [
            GateCheckRecord(task=c.name, metric=key_label(*c.key), verdict=verdict, reason=reason)
            for c, score in scores.items()
            for verdict, reason in self._outcomes(run, c, score)
        ]
        found.sort(key=lambda check: WORST_FIRST.index(check["verdict"]))
        return GateRecord(baseline=self.run.label, verdict=found[0]["verdict"], checks=found)

    def _outcomes(
        self, run: SavedRun, check: Check, score: Interval | None
    ) -> Iterator[tuple[Verdict, str]]:
        tasks = [self._tasks[task] for task in run.leaves(check.name)]
        if unlike := unlike_scoring(run, self.run, check.name, check.key):
            yield "inconclusive", f"the runs had different {unlike}"
        elif score:
            yield check.outcome(score)
        elif any(task.scored < task.size for task in tasks):
            yield "inconclusive", "it needs every document's score"
        else:
            yield "failed", "the run lacks this metric, or its score is not a number"

    def _check(self, name: str, key: ScoreKey, tolerance: Tolerance, higher: bool) -> Check:
        score = self.run.scores(name)[key].value
        if higher and tolerance.allows_any_fall(score):
            raise UsageError(
                f"--tolerance {tolerance.amount:g} allows any fall in {name} ({key_label(*key)}). "
                "One percentage point is 0.01."
            )
        if higher and not any(each.value for each in self.run.scores(name).values()):
            raise self._refusal(f"scores 0 on {name}, so no run could be worse", "Choose another")
        return Check(name, key, score, tolerance.allowed(score), higher)

    def _check_documents(self, task: str, draws: TaskDraws) -> None:
        run = self.run
        if task not in run.samples:
            raise self._refusal(f"has no samples of {task}")
        if run.estimates(task):
            raise self._refusal(f"stopped early on {task}", "A baseline must be a full run")
        if unscored := run.unscored(task):
            raise self._refusal(
                f"left {count(unscored, 'document')} of {task} unscored", "Resume it"
            )
        if emptiness := mostly_empty(run, task):
            raise self._refusal(f"gave {emptiness} of {task}", "Choose another")
        if (own := {d.doc_id for d in documents_of(run, task)}) != draws.places.keys():
            raise self._refusal(
                f"has other documents of {task}: {len(own):,}, where this run has {draws.size:,}",
                "Give the same data, --limit and --holdout",
            )
        if lacking := sorted(run.judging(task).keys() - {*draws.judged}):
            raise self._refusal(f"was judged for {some_of(lacking)}", "Give the same --judge")

    def _refusal(self, cause: str, fix: str = "Run it again with these tasks") -> UsageError:
        return UsageError(f"The baseline, {self.run.label}, {cause}. {fix}.")


def _opens_alike(line: SampleRecord, sample: Sample) -> bool:
    """An episode's prompt gains its tools later, so its document and its turns are compared."""
    episodes = [reply["episode"] for reply in episodes_in(line)[:1]]
    opening = [turn for each in episodes for turn in each["messages"][: each["opening"]]]
    said = "\n".join(str(turn["content"]) for turn in opening)
    is_same_row = to_json(line["doc"]) == to_json(with_images_hashed(sample.doc))
    own = (turn.content for turn in sample.chat or () if turn.content != USER_OPENS)
    return is_same_row and all(text in said for text in own)


def _asked(sample: Sample) -> tuple[list[tuple[str, str]], list[list[str]]]:
    requests = [repeats[0] for repeats in sample.requests]
    prompts = [(prompt_text(request.prompt), request.continuation) for request in requests]
    return prompts, [[image.digest for image in request.images] for request in requests]
