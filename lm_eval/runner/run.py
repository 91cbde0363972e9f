"""A run: plan every task, send the documents through the loop, and save the results."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM
from lm_eval.distributed import open_backend
from lm_eval.distributed.ranks import Ranks
from lm_eval.results.schema import Results
from lm_eval.results.summary import Usage, provenance_of, summarise
from lm_eval.results.write import Output
from lm_eval.runner.extension import Batch, Extension, Job, closing_all
from lm_eval.runner.loop import Ask, JournalledModel, Responder, Steps, run_documents
from lm_eval.runner.preflight import Window, finish_prompts, plan_run, windows, with_implied_chats
from lm_eval.runner.resume import job_key, open_run_journal, source_key
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample
from lm_eval.task.scores import TaskScores
from lm_eval.task.selection import Selection


def run_evaluation(
    selection: Selection,
    given: RunConfig,
    extensions: Sequence[Extension],
    output: Output,
    *,
    model: LM | None = None,
    ranks: Ranks | None = None,
    plans: list[TaskPlan] | None = None,
) -> Results:
    """`model` replaces the one that is named. Replies stay in the journal until all is saved.

    `plans` are those of `plan_tasks`, if the caller has them already. They are used up.
    """
    started, run = time.time(), with_implied_chats(given, model)
    with Evaluation(selection, run, extensions, output) as evaluation:
        plans = plan_run(selection, run, extensions, model, plans)
        backend = asked = open_backend(run, model, ranks)
        # Nothing tells us whether a caller's object still holds the weights that it held last time.
        identity = backend.identity() if model is None or run.use_cache else None
        with open_run_journal(identity, selection, given) as journal:
            plans, progress = finish_prompts(plans, backend, run, journal)

            key = job_key(identity, selection, given) if identity or model is None else None
            source = source_key(identity, selection, given)
            evaluation.open(Job(plans, backend, key, source, journal.is_resumed))
            for extension in extensions:
                asked = extension.start(plans, asked)

            candidate = JournalledModel(
                asked, journal, progress=progress, is_lent=model is not None
            )
            try:
                scores = evaluation.score(plans, candidate)
            finally:
                candidate.release()

            provenance = provenance_of(run, plans, backend, evaluation.options, started)
            results = evaluation.save(scores, {**provenance, "usage": evaluation.usage(candidate)})
            journal.finished = results["complete"]
    return results


def preview_plans(
    selection: Selection, given: RunConfig, extensions: Sequence[Extension]
) -> list[TaskPlan]:
    """The tasks as `run_evaluation` would run them. No model is opened."""
    with closing_all(extensions):
        return plan_run(selection, with_implied_chats(given, None), extensions)


class Evaluation:
    """What a run and a rescoring share. Use it in a `with`, which closes the extensions."""

    def __init__(
        self, selection: Selection, run: RunConfig, extensions: Sequence[Extension], output: Output
    ) -> None:
        self._selection, self._run = selection, run
        self._extensions, self._output = extensions, output
        self._before_asking, self._ask = self._hooks("before_asking"), self._hooks("ask")
        self._before_scoring = self._hooks("before_scoring")
        self._after_scoring = self._hooks("after_scoring")[::-1]
        self._is_saved = False
        self._usage: dict[str, Usage] = {}  # the candidate's, by task

    def __enter__(self) -> "Evaluation":
        return self

    def __exit__(self, *exception: object) -> None:
        closing_all(self._extensions, is_saved=self._is_saved).close()

    @property
    def options(self) -> set[str]:
        """The extensions' options that the results record."""
        return {option for extension in self._extensions for option in extension.options}

    def open(self, job: Job) -> None:
        for extension in self._extensions:
            extension.open(job)

    def score(
        self, plans: Sequence[TaskPlan], candidate: JournalledModel | None = None
    ) -> list[TaskScores]:
        """Without a candidate, the samples must have their replies."""
        run, loaded = self._run, list[Responder]()
        scorers = {plan.task.name: _Scorer(plan, run.predict_only) for plan in plans}
        scores = {plan.task.name: TaskScores(plan) for plan in plans}
        remaining = sum(len(plan.samples) for plan in plans)
        for window in self._windows(plans):
            remaining -= len(window)
            for scorer in scorers.values():
                scorer.holds_weights = not remaining  # it may load a model; the candidate is done
            documents = (
                self._document(plan, sample, candidate, scorers[plan.task.name])
                for plan, sample in window
            )
            run_documents(documents, loaded)
            for plan, pairs in groupby(window, itemgetter(0)):
                self._keep(scores[plan.task.name], [sample for _, sample in pairs], candidate)
        for task_scores in scores.values():
            task_scores.finish(run.bootstrap_iters, predict_only=run.predict_only)
            for extension in reversed(self._extensions):
                extension.finish(task_scores)
            task_scores.warn_of_missing_main_metric()
        return list(scores.values())

    def usage(self, candidate: JournalledModel) -> dict[str, Any]:
        by_task = {name: usage.summary() for name, usage in self._usage.items()}
        reused = candidate.usage.reused
        return {**candidate.usage.summary(), "reused_requests": reused, "tasks": by_task}

    def save(self, scores: Sequence[TaskScores], provenance: Mapping[str, Any]) -> Results:
        results = summarise(scores, self._selection, provenance)
        for extension in self._extensions:
            results |= extension.summary(results)
        self._output.save(results)
        self._is_saved = results["complete"]
        return results

    def _hooks(self, name: str) -> list[Callable[..., Any]]:
        """Without those that do nothing, which would still cost each document a call."""
        hooks = (getattr(extension, name) for extension in self._extensions)
        return [hook for hook in hooks if hook.__func__ is not getattr(Extension, name)]

    def _windows(self, plans: Sequence[TaskPlan]) -> Iterator[Window]:
        batches: Iterable[Batch] = [{plan.task.name: len(plan.samples) for plan in plans}]
        for extension in self._extensions:
            batches = extension.batches(self._selection, batches)
        waiting = [(plan, _Waiting(plan)) for plan in plans]
        for batch in batches:
            due = ((plan, rest.take(batch.get(plan.task.name, 0))) for plan, rest in waiting)
            yield from windows(due, self._extensions)

    def _document(
        self, plan: TaskPlan, sample: Sample, candidate: JournalledModel | None, scorer: Responder
    ) -> Steps[Sample]:
        """All that happens to one document, from its requests to its finished sample."""
        if candidate:
            for hook in self._before_asking:
                hook(plan, sample)
            ways = (hook(plan, sample, candidate) for hook in self._ask)
            yield from next(filter(None, ways), None) or _in_one_round(sample, candidate)
            for hook in self._before_scoring:
                yield from hook(plan, sample, candidate) or ()
        yield Ask(scorer, [sample])
        for hook in self._after_scoring:
            yield from hook(plan, sample) or ()
        return sample

    def _keep(
        self, scores: TaskScores, samples: Sequence[Sample], candidate: JournalledModel | None
    ) -> None:
        scores.add(samples)
        self._output.add(scores.plan.task, samples)
        if candidate:
            usage = self._usage.setdefault(scores.plan.task.name, Usage(candidate.backend))
            usage.add([r for s in samples for part in s.parts() for r in part.replies.values()])


class _Waiting:
    """The samples of a task that no batch has taken yet."""

    def __init__(self, plan: TaskPlan) -> None:
        self._samples, self._left = plan.samples.take(), len(plan.samples)

    def take(self, number: int) -> Iterator[Sample]:
        self._left -= number
        # An iterator that is not run to its end would keep its last samples in memory.
        return islice(self._samples, number) if self._left > 0 else self._samples


def _in_one_round(sample: Sample, candidate: Responder) -> Steps[None]:
    replies = iter((yield Ask(candidate, sample.all_requests)))
    for part in sample.parts():
        part.replies = dict(zip(part.own_requests, replies, strict=False))


class _Scorer(Responder):
    """Scores in batches, since filters take lists and slow scorers are spread over processes."""

    def __init__(self, plan: TaskPlan, predict_only: bool) -> None:
        self._task, self._predict_only = plan.task, predict_only

    def respond(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        self._task.scorer.score_samples(samples, predict_only=self._predict_only)
        return samples
