"""The judges of a run."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.secrets import without_secrets
from lm_eval.judging.assignments import DEFAULT_METRIC, Assignment, assign, needs_a_judge
from lm_eval.judging.cases import cases_of
from lm_eval.judging.jurors import Juror, judge_id
from lm_eval.judging.labels import label_of
from lm_eval.judging.preview import preview_judging as preview_judging
from lm_eval.judging.rubrics import Rubric
from lm_eval.judging.saved import SavedVerdicts
from lm_eval.judging.tally import Tally
from lm_eval.runner.consultant import Consultant
from lm_eval.runner.enquiry import Enquiry
from lm_eval.runner.resume import model_name
from lm_eval.task.findings import extended, map_parts, parts_of
from lm_eval.task.plan import TaskPlan
from lm_eval.task.scores import TaskScores

log = logging.getLogger(__name__)

Assignments = Mapping[str, Sequence[Assignment]]  # by task


class Jury:
    finished = False  # set once complete results are saved; until then, verdicts stay journalled

    def __init__(
        self, assignments: Assignments, jurors: Sequence[Juror], run: RunConfig, candidate: str
    ) -> None:
        self._assignments, self._jurors, self._run = assignments, jurors, run
        self._candidate_names = {candidate}

    def try_out(self) -> None:
        """Before the candidate is paid for, unless its answers are logged."""
        rubrics = (a.rubric for of_task in self._assignments.values() for a in of_task)
        budgets = [rubric.config.max_gen_toks for rubric in rubrics if isinstance(rubric, Rubric)]
        for juror in self._jurors if self._run.model != "logged" else ():
            if isinstance(juror.model, Consultant):
                juror.model.try_out(max(budgets, default=Enquiry(()).max_tokens))

    def judge(self, tasks: Sequence[TaskScores]) -> list[TaskScores]:
        """Every task and variant goes to a judge in one batch, so that its model loads once."""
        if not self._assignments:
            return list(tasks)
        served = (reply.served_model for reply in tasks[0].replies.values())
        self._candidate_names.update(filter(None, served))
        cases = {
            id(part.plan): list(cases_of(part, self._assignments.get(scores.plan.task.name, ())))
            for scores in tasks
            for part in parts_of(scores)
        }
        asked = [(case, case.enquiry) for found in cases.values() for case in found if case.enquiry]
        for juror in self._jurors:
            outcomes = juror.decide([enquiry for _, enquiry in asked])
            for (case, _), outcome in zip(asked, outcomes, strict=True):
                case.outcomes[juror.name] = outcome

        def with_verdicts(part: TaskScores) -> TaskScores:
            if not (assignments := self._assignments.get(part.plan.task.name)):
                return part
            tally = Tally(part, cases[id(part.plan)], self._run.bootstrap_iters)
            labels = _labels_column(part.plan, self._run)
            for assignment in assignments:
                own_labels = labels if assignment is assignments[0] else None
                tally.add(assignment, [juror.name for juror in self._jurors], own_labels)
            return extended(part, tally.findings(), self._run.bootstrap_iters)

        return [map_parts(with_verdicts, scores) for scores in tasks]

    def summary(self) -> Mapping[str, Any]:
        """Additions to the top level of the results."""
        judges = [juror.recorded(self._candidate_names) for juror in self._jurors]
        return {"judges": judges} if self._assignments else {}


@contextmanager
def open_jury(
    plans: Sequence[TaskPlan], run: RunConfig, saved: SavedVerdicts | None = None
) -> Iterator[Jury]:
    """Raises `UsageError`, before any request, if a task needs a judge that the run lacks."""
    candidate = saved.candidate if saved else model_name(run.model, run.model_args)
    if run.predict_only:
        yield Jury({}, [], run, candidate)
        return
    was_judged = any(metric == DEFAULT_METRIC for _, metric in saved.metrics) if saved else False
    assignments = assign(plans, run.rubric, by_default=bool(run.judge) or was_judged)
    if assignments and not (run.judge or (saved and saved.metrics)):
        raise UsageError(needs_a_judge(assignments))
    _check_labels(plans, assignments, run)
    if run.judge_labels and not saved and run.model != "logged":
        raise UsageError(
            "--judge_labels would be about other replies than those that this run will get. Use "
            "it with logged answers, or label this run's replies and `rescore --reload_data`."
        )
    with ExitStack() as stack:
        job = [
            [*assignments],
            saved.path if saved else [run.model, without_secrets(run.model_args)],
        ]
        models = [
            stack.enter_context(Consultant(*judge, job=[job, position], run=run))
            for position, judge in enumerate(run.judges)
        ]
        _rehearse(plans, assignments, models)
        jury = Jury(assignments, _seat(models, assignments, run, saved), run, candidate)
        yield jury
        for model in models:
            model.finished = jury.finished


def _rehearse(
    plans: Sequence[TaskPlan], assignments: Assignments, models: Sequence[Consultant]
) -> None:
    for plan in plans:
        for assignment in assignments.get(plan.task.name, ()):
            by_budget = {enquiry.max_tokens: enquiry for enquiry in assignment.rehearse(plan)}
            for model in models:
                model.check(list(by_budget.values()))


def _seat(
    models: Sequence[Consultant],
    assignments: Assignments,
    run: RunConfig,
    saved: SavedVerdicts | None,
) -> list[Juror]:
    """The judges that are named, or else those of the saved run."""
    earlier, replies = (list(saved.judges), saved.replies) if saved else ([], {})
    wanted = {(task, a.metric) for task, of_task in assignments.items() for a in of_task}
    for task, metric in sorted(saved.metrics - wanted) if saved else ():
        log.warning("%s no longer has %s, so its saved verdicts are left out.", task, metric)
    if not models:
        return [Juror(judge.name, judge, replies.get(judge.name, {})) for judge in earlier]
    jurors = []
    for position, model in enumerate(models, 1):
        is_shared = sum(other.name == model.name for other in models) > 1
        own_id = judge_id(model)
        same = next((judge for judge in earlier if own_id and judge.id == own_id), None)
        earlier = [judge for judge in earlier if judge is not same]
        kept = replies.get(same.name, {}) if same and not run.fresh else {}
        jurors.append(Juror(f"{model.name} #{position}" if is_shared else model.name, model, kept))
    for judge in earlier:
        log.warning(
            "The saved verdicts of %s are left out, since no --judge is that very model. Name it "
            "too for a jury, which costs nothing more.",
            judge.name,
        )
    return jurors


def _labels_column(plan: TaskPlan, run: RunConfig) -> str | None:
    """The column as this task spells it."""
    if run.judge_labels is None:
        return None
    columns = {str(column) for example in plan.examples for column in example.doc}
    by_folded = {column.strip().casefold(): column for column in sorted(columns)}
    wanted = run.judge_labels
    return wanted if wanted in columns else by_folded.get(wanted.strip().casefold())


def _check_labels(plans: Sequence[TaskPlan], assignments: Assignments, run: RunConfig) -> None:
    if (column := run.judge_labels) is None:
        return
    judged = [plan for plan in plans if plan.task.name in assignments]
    if not judged:
        raise UsageError("--judge_labels checks a judge against your labels, so it needs --judge.")
    labelled = [(plan, own) for plan in judged if (own := _labels_column(plan, run))]
    if not labelled:
        columns = list(judged[0].examples[0].doc)
        hint = did_you_mean(column, columns) or f" There are {', '.join(map(repr, columns))}."
        raise UsageError(f"--judge_labels: there is no column {column!r}.{hint}")
    for plan, own in labelled:
        for example in plan.examples:
            label_of(example, assignments[plan.task.name][0], own)
