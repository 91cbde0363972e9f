"""The judges of a run."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, TypeAdapter

from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import count
from lm_eval.core.notices import notify
from lm_eval.core.records import Reply, reply_from_json
from lm_eval.core.secrets import without_secrets
from lm_eval.judging.figures import Tally, cases_of, label_of
from lm_eval.judging.rubrics import (
    DEFAULT_METRIC,
    JudgedMetric,
    Rubric,
    assign,
    draws_judged,
    needs_a_judge,
)
from lm_eval.models.logged import LOGGED
from lm_eval.results.provenance import model_name
from lm_eval.results.read import SavedRun
from lm_eval.results.write import SavedDocument
from lm_eval.runner.client import ModelClient, ParsedRequest, ParseResult
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.preflight import TaskPreview, generation_of
from lm_eval.task.findings import extended, map_parts, parts_of
from lm_eval.task.plan import TaskPlan
from lm_eval.task.scores import Replies, TaskScores


class _Usage(BaseModel):
    requests: int = 0
    failed_requests: int = 0
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost_usd: float | None = None
    served_models: list[str] = []


class SavedJudge(BaseModel):
    name: str
    backend: str = "unknown"
    arguments: dict[str, Any] = {}
    id: str | None = None
    is_candidate: bool = False
    usage: _Usage = _Usage()


class _Verdict(BaseModel):
    metric: str
    judge: str | None
    prompt: str | None
    replies: list[dict[str, Any]]


class SavedVerdicts:
    def __init__(self, run: SavedRun, documents: Mapping[str, Iterable[SavedDocument]]) -> None:
        """`documents` are by today's name of their task."""
        self.path, self.candidate = run.path, str(run.summary.get("model_name"))
        self.metrics: set[tuple[str, str]] = set()  # each with its task
        self.replies: dict[str, dict[str, tuple[Reply, ...]]] = {}  # by judge, then by prompt
        self._verdicts = TypeAdapter(list[_Verdict])
        try:
            judges = TypeAdapter(list[SavedJudge]).validate_python(run.summary.get("judges", []))
            for task, of_task in documents.items():
                for document in of_task:
                    self._add(task, document)
        except (ValueError, TypeError) as error:
            cause = type(error).__name__
            raise UsageError(
                f"The verdicts saved with {run.path} are damaged ({cause})."
            ) from error
        self.judges = judges if self.metrics else []
        # A samples file may have come without its results.
        for name in sorted(self.replies.keys() - {judge.name for judge in judges}):
            self.judges.append(SavedJudge(name=name))

    def _add(self, task: str, document: SavedDocument) -> None:
        for verdict in self._verdicts.validate_python(document.verdicts or []):
            self.metrics.add((task, verdict.metric))
            if verdict.judge and verdict.prompt and verdict.replies:
                replies = tuple(map(reply_from_json, verdict.replies))
                self.replies.setdefault(verdict.judge, {})[verdict.prompt] = replies
        for variant in document.variants.values():
            self._add(task, variant)


log = logging.getLogger(__name__)

OUTDATED = "no saved verdict is for this rubric, reference and reply; give --judge"


def judge_id(model: ModelClient) -> str | None:
    identity = model.identity()
    return fingerprint(identity)[:16] if identity else None


@dataclass
class Judge:
    name: str
    model: ModelClient | SavedJudge
    earlier: Mapping[str, tuple[Reply, ...]] = field(default_factory=dict)  # by prompt
    _replies: list[Reply] = field(default_factory=list)

    def decide(self, enquiries: Sequence[ParsedRequest]) -> list[ParseResult]:
        outcomes = list(map(self._recall, enquiries))
        missing = [i for i, outcome in enumerate(outcomes) if outcome.error]
        saved = [
            (e.attempt(), o.replies[0])
            for e, o in zip(enquiries, outcomes, strict=True)
            if not o.error
        ]
        if missing and saved and isinstance(self.model, ModelClient):
            missing = missing if self.model.is_same_model(saved) else list(range(len(enquiries)))
        if kept := len(outcomes) - len(missing):
            log.info("Keeping %s of %s.", count(kept, "saved verdict"), self.name)
        if missing and isinstance(self.model, ModelClient):
            log.info("Judging %s with %s.", count(len(missing), "reply", "replies"), self.name)
            asked = self.model.ask([enquiries[i] for i in missing])
            self.model.release()  # the next judge may need its memory
            for i, outcome in zip(missing, asked, strict=True):
                outcomes[i] = outcome
        # Equal prompts share a reply, which was paid for once.
        self._replies += {id(r): r for outcome in outcomes for r in outcome.replies}.values()
        return outcomes

    def recorded(self, candidate_names: Collection[str]) -> dict[str, Any]:
        model = self.model
        if isinstance(model, SavedJudge):
            return model.model_dump()
        usage = model.usage_of(self._replies)
        return {
            "name": self.name,
            "backend": model.backend,
            "arguments": model.arguments,
            "id": judge_id(model),
            "is_candidate": any(
                n in candidate_names for n in (model.name, *usage["served_models"])
            ),
            "usage": usage,
        }

    def _recall(self, enquiry: ParsedRequest) -> ParseResult:
        replies = self.earlier.get(enquiry.chat[0].content)
        return enquiry.result(replies) if replies else ParseResult(None, OUTDATED, ())


Assignments = Mapping[str, Sequence[JudgedMetric]]  # by task


class JudgePanel:
    finished = False  # set once complete results are saved; until then, verdicts stay journalled

    def __init__(
        self, assignments: Assignments, jurors: Sequence[Judge], run: RunConfig, candidate: str
    ) -> None:
        self._assignments, self._jurors, self._run = assignments, jurors, run
        self._candidate_names = {candidate}

    def try_out(self) -> None:
        """Before the candidate is paid for, unless its answers are logged."""
        rubrics = (a.rubric for of_task in self._assignments.values() for a in of_task)
        budgets = [rubric.config.max_gen_toks for rubric in rubrics if isinstance(rubric, Rubric)]
        for juror in self._jurors if self._run.model != "logged" else ():
            if isinstance(juror.model, ModelClient):
                juror.model.try_out(max(budgets, default=ParsedRequest(()).max_tokens))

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
def open_panel(
    plans: Sequence[TaskPlan], run: RunConfig, saved: SavedVerdicts | None = None
) -> Iterator[JudgePanel]:
    """Raises `UsageError`, before any request, if a task needs a judge that the run lacks."""
    candidate = saved.candidate if saved else model_name(run.model, run.model_args)
    if run.predict_only:
        yield JudgePanel({}, [], run, candidate)
        return
    was_judged = any(metric == DEFAULT_METRIC for _, metric in saved.metrics) if saved else False
    assignments = assign(plans, run.rubric, by_default=bool(run.judge) or was_judged)
    if assignments and not (run.judge or (saved and saved.metrics)):
        raise UsageError(f"{needs_a_judge(assignments)}.")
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
            stack.enter_context(ModelClient(*judge, job=[job, position], run=run))
            for position, judge in enumerate(run.judges)
        ]
        _dry_run(plans, assignments, models)
        jury = JudgePanel(
            assignments, _load_judges(models, assignments, run, saved), run, candidate
        )
        yield jury
        for model in models:
            model.finished = jury.finished


def _dry_run(
    plans: Sequence[TaskPlan], assignments: Assignments, models: Sequence[ModelClient]
) -> None:
    for plan in plans:
        for assignment in assignments.get(plan.task.name, ()):
            by_budget = {enquiry.max_tokens: enquiry for enquiry in assignment.dry_run(plan)}
            for model in models:
                model.check(list(by_budget.values()))


def _load_judges(
    models: Sequence[ModelClient],
    assignments: Assignments,
    run: RunConfig,
    saved: SavedVerdicts | None,
) -> list[Judge]:
    """The judges that are named, or else those of the saved run."""
    earlier, replies = (list(saved.judges), saved.replies) if saved else ([], {})
    wanted = {(task, a.metric) for task, of_task in assignments.items() for a in of_task}
    for task, metric in sorted(saved.metrics - wanted) if saved else ():
        notify("judged_metric_gone", task=task, metric=metric)
    if not models:
        return [Judge(judge.name, judge, replies.get(judge.name, {})) for judge in earlier]
    jurors = []
    for position, model in enumerate(models, 1):
        is_shared = sum(other.name == model.name for other in models) > 1
        own_id = judge_id(model)
        same = next((judge for judge in earlier if own_id and judge.id == own_id), None)
        earlier = [judge for judge in earlier if judge is not same]
        kept = replies.get(same.name, {}) if same and not run.fresh else {}
        jurors.append(Judge(f"{model.name} #{position}" if is_shared else model.name, model, kept))
    for judge in earlier:
        notify("saved_judge_not_named", judge=judge.name)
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


# A reply's tokens are the candidate's, and the judge's tokenizer may cut the text finer.
_JUDGE_TOKENS_PER_TOKEN = 2


def preview_judging(
    plans: Sequence[TaskPlan], run: RunConfig, replies: Replies | None = None
) -> list[TaskPreview]:
    """A row for each judged task and judge, with every retry. `replies` are a saved run's."""
    assignments = {} if run.predict_only else assign(plans, run.rubric, by_default=bool(run.judge))
    if assignments and not run.judge:
        needs_a_judge(assignments).show()
    judged = [plan for plan in plans if plan.task.name in assignments]
    asked = [list(_enquiries(plan, assignments[plan.task.name])) for plan in judged]
    rows = []
    for judge in run.judges:
        with ModelClient(*judge, job=None, run=run) as model:
            for plan, enquiries in zip(judged, asked, strict=True):
                rows.append(_row(plan, enquiries, _most_reply_tokens(plan, run, replies), model))
    return rows


def _enquiries(plan: TaskPlan, assignments: Sequence[JudgedMetric]) -> Iterator[ParsedRequest]:
    for assignment in assignments:
        yield from assignment.dry_run(plan) * sum(draws_judged(plan.task).values())
    for variant in plan.variants.values():
        yield from _enquiries(variant, assignments)


def _most_reply_tokens(plan: TaskPlan, run: RunConfig, replies: Replies | None) -> int | None:
    """As the judge counts them. None where nothing limits a reply."""
    if replies:
        texts = [replies[request].value for request in plan.requests]
    elif run.model == LOGGED:  # no budget ever applied to these
        texts = [e.doc.get(str(run.model_args.get("column", "response"))) for e in plan.examples]
    else:
        generation = generation_of(plan)
        budget = generation.max_tokens if generation else None
        return budget and budget * _JUDGE_TOKENS_PER_TOKEN
    return max(len(str(text or "").encode("utf-8", "surrogatepass")) for text in texts)


def _row(
    plan: TaskPlan, enquiries: Sequence[ParsedRequest], reply_tokens: int | None, model: ModelClient
) -> TaskPreview:
    model.check(enquiries[:1])
    bound = model.bound(enquiries, unseen_tokens=reply_tokens or 0)
    is_bounded = reply_tokens is not None
    return TaskPreview(
        f"{plan.task.name}, judged by {model.name} with every retry",
        0,  # they are counted with the task
        bound.requests,
        bound.tokens_in,
        False,
        bound.tokens_out if is_bounded else None,
        bound.cost if is_bounded else None,
        enquiries[0].chat[0].content,
    )
