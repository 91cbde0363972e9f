"""Everything that a run will ask, worked out and checked before any model loads."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from lm_eval.config.loader import ConfigError, Problem, describe
from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import some_of
from lm_eval.core.records import Chat, Doc, Prompt, Request, RequestId, drawn_seed, request_seed
from lm_eval.data.downloads import use_mirrored_nltk_data
from lm_eval.data.questions import with_data_record
from lm_eval.data.splits import DataLoader, take_rows
from lm_eval.task.documents import Documents, load_splits
from lm_eval.task.prompts import Query, Question
from lm_eval.task.reader import BAD_TARGET, KNOWN_BAD_TARGET, AnswerKey
from lm_eval.task.selection import Selection, TaskSpec, chosen_ids, eligible_ids
from lm_eval.task.settings import SCORING_KEYS, check_confinement, effective_config
from lm_eval.task.task import Task, build_task


class Example(NamedTuple):
    doc_id: int
    doc: Doc
    key: AnswerKey
    requests: tuple[tuple[Request, ...], ...]  # for each query, its draws


@dataclass(frozen=True, slots=True)
class TaskPlan:
    task: Task
    examples: Sequence[Example]
    available: int  # the documents of a full score
    caveats: Mapping[str, Sequence[int]]  # each with the documents that it concerns
    overruled: Sequence[str] = ()
    # The same documents, or some of them, asked another way: a further trial, a perturbed copy.
    variants: Mapping[str, "TaskPlan"] = field(default_factory=dict)
    # What asking left for scoring to tell, such as why a variant is missing. Kept for `rescore`.
    notes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def own_requests(self) -> Iterator[Request]:
        return (r for example in self.examples for draws in example.requests for r in draws)

    @property
    def requests(self) -> Iterator[Request]:
        yield from self.own_requests
        for variant in self.variants.values():
            yield from variant.requests


def plan_tasks(selection: Selection, run: RunConfig) -> list[TaskPlan]:
    """Raises one error with the problems of all tasks, so that they can be fixed in one go."""
    if not selection.tasks:
        raise UsageError("Name at least one task with --tasks; `lm-eval ls tasks` lists them.")
    for name in (run.samples or {}).keys() - selection.tasks.keys():
        hint = did_you_mean(name, selection.tasks)
        raise UsageError(f"--samples names {name!r}, which is not a task of this run.{hint}")
    use_mirrored_nltk_data()
    loader, plans, unready, problems = DataLoader(), [], [], list[Problem]()
    for spec in selection.tasks.values():
        try:
            plans.append(plan_task(spec, run, loader))
        except UsageError as error:
            problems += _problems_of(error)
            unready.append(spec.name)
    if problems and plans:
        way_on = "Name the other tasks to run them alone."
        problems.append(Problem(f"Nothing was run, because of {some_of(unready)}. {way_on}"))
    if problems:
        raise ConfigError(problems)
    return plans


def check_scoring(config: TaskConfig, run: RunConfig) -> None:
    check_confinement(config, run)
    if config.preflight:
        config.preflight()


def _problems_of(error: UsageError) -> Sequence[Problem]:
    return error.problems if isinstance(error, ConfigError) else [Problem(str(error))]


def plan_task(spec: TaskSpec, run: RunConfig, loader: DataLoader) -> TaskPlan:
    config, overruled = effective_config(spec, run)
    source, problems = spec.settings.source, list[Problem]()
    try:
        if not (run.predict_only or run.dry_run):
            check_scoring(config, run)
    except UsageError as error:  # with no file named, tasks that share a scorer give one message
        problems += _problems_of(error)
    except Exception as error:
        problems.append(source.problem("preflight", describe(error)))
    try:
        if run.seed.python is not None:
            random.seed(run.seed.python)
        splits = load_splits(config, source, loader)
        config = with_data_record(config, splits, run)
        documents = Documents(config, source, splits, run.seed.python)
        plan = pose_questions(build_task(config, source, documents, run), spec, run)
    except UsageError as error:
        problems += _problems_of(error)
    if problems:
        raise ConfigError(problems)
    return replace(plan, overruled=list(map(str, overruled)))


def pose_questions(task: Task, spec: TaskSpec, run: RunConfig) -> TaskPlan:
    doc_ids = chosen_ids(task, spec, run)
    docs = take_rows(task.documents, doc_ids)
    style = task.prompt_style(run)
    questions = task.build_prompts(docs, style)
    for name, (other, keys) in task.switched.items():
        if keys - SCORING_KEYS:
            questions = map(
                partial(_noting_change, name), questions, other.build_prompts(docs, style)
            )
    return plan_questions(task, doc_ids, docs, questions, run)


def _noting_change(correction: str, question: Question, other: Question) -> Question:
    ours, others = ([(q.prompt, q.continuation) for q in x.queries] for x in (question, other))
    return (
        question if ours == others else question._replace(caveats=[*question.caveats, correction])
    )


def plan_questions(
    task: Task,
    doc_ids: Sequence[int],
    docs: Sequence[Doc],
    questions: Iterable[Question],
    run: RunConfig,
) -> TaskPlan:
    examples, caveats = list[Example](), dict[str, list[int]]()
    repeats = task.config.repeats
    try:
        for doc_id, doc, question in zip(doc_ids, docs, questions, strict=True):
            requests = tuple(
                _draws(
                    query, RequestId(task.name, doc_id, i), doc, question, repeats, run.seed.torch
                )
                for i, query in enumerate(question.queries)
            )
            examples.append(Example(doc_id, doc, question.key, requests))
            for caveat in question.caveats:
                if caveat == BAD_TARGET and doc_id in task.config.known_bad_targets:
                    caveat = KNOWN_BAD_TARGET
                caveats.setdefault(caveat, []).append(doc_id)
    except ConfigError as error:
        # What fails on the first document is usually the task file's fault, but not a bad image.
        is_of_data = examples or error.problems[0].key == "doc_to_image"
        where = f" (document {doc_ids[len(examples)]})" if is_of_data else ""
        raise ConfigError(p._replace(cause=p.cause + where) for p in error.problems) from error
    return TaskPlan(task, examples, len(eligible_ids(task)), caveats)


def _draws(
    query: Query,
    first: RequestId,
    doc: Doc,
    question: Question,
    repeats: int,
    seed: int | None,
) -> tuple[Request, ...]:
    request = partial(Request, doc=doc, images=question.images, unanswerable=question.unanswerable)
    if query.generation is None:
        return (request(first, *query),)
    if seed is None:  # a greedy task leaves the caller's generator as it was
        seed = drawn_seed() if query.generation.may_sample else 0
    ids = [first, *(first._replace(draw=draw) for draw in range(1, repeats))]
    return tuple(request(each, *query, request_seed(seed, each)) for each in ids)


def render_chats(plan: TaskPlan, render: Callable[[Chat], Prompt]) -> TaskPlan:
    """Put each chat in the form that the model takes."""
    if all(isinstance(request.prompt, str) for request in plan.requests):
        return plan

    def render_example(example: Example) -> Example:
        prompts = {draws[0].prompt for draws in example.requests}
        rendered = {p: p if isinstance(p, str) else render(p) for p in prompts}
        requests = tuple(
            tuple(replace(request, prompt=rendered[request.prompt]) for request in draws)
            for draws in example.requests
        )
        return example._replace(requests=requests)

    variants = {name: render_chats(variant, render) for name, variant in plan.variants.items()}
    return replace(plan, examples=list(map(render_example, plan.examples)), variants=variants)


NEEDS_TARGET = "needs_target"


def missing_targets(plan: TaskPlan) -> dict[int, str]:
    """With the reason. A benchmark's known flaws count as it counts them."""
    task, known = plan.task, set(plan.task.config.known_bad_targets)
    if task.metrics.keys() == {"bypass"}:
        return {}
    reasons = {e.doc_id: task.missing_target(e.doc, e.key) for e in plan.examples}
    return {doc_id: why for doc_id, why in reasons.items() if why and doc_id not in known}


def refuse_without_targets(plans: Sequence[TaskPlan]) -> None:
    for plan in (plan for plan in plans if plan.task.config.corrections.on(NEEDS_TARGET)):
        if (missing := missing_targets(plan)) and len(missing) == len(plan.examples):
            raise UsageError(
                f"No document of {plan.task.name} can be scored: {next(iter(missing.values()))}. "
                "Check its doc_to_target, or add --predict_only for the replies alone."
            )
