"""Everything that a run will ask, worked out and checked before any model loads."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from lm_eval.config.functions import describe
from lm_eval.config.loader import ConfigError, Problem, Source
from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core import return_freed_memory
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import some_of
from lm_eval.core.notices import Notice
from lm_eval.core.records import Doc, Prompt, Request, RequestId, drawn_seed, request_seed
from lm_eval.data.downloads import use_mirrored_nltk_data
from lm_eval.data.loading import DataLoader
from lm_eval.data.questions import with_data_record
from lm_eval.data.splits import iter_rows
from lm_eval.task.documents import Documents, load_splits
from lm_eval.task.prompts import PromptStyle, Question
from lm_eval.task.reader import BAD_TARGET, KNOWN_BAD_TARGET, AnswerKey
from lm_eval.task.sample import Queries, Sample, Samples, SampleStore, Variant
from lm_eval.task.scoring import NEEDS_TARGET, SCORING_KEYS
from lm_eval.task.selection import Selection, TaskSpec, chosen_ids
from lm_eval.task.settings import check_confinement, effective_config
from lm_eval.task.task import Task, build_task


@dataclass(frozen=True, slots=True)
class TaskPlan:
    task: Task
    samples: Samples
    available: int  # the documents of a full score
    overruled: Sequence[Notice] = ()  # about options that don't apply to this task
    # For each variant whose prompts are not built as its original's are, the task that built them.
    variant_tasks: Mapping[Variant, Task] = field(default_factory=dict)
    # That of its prompts, which a variant must keep. A chat may be the model's wish and no option.
    style: PromptStyle | None = None

    def with_samples(self, samples: Iterable[Sample]) -> "TaskPlan":
        return replace(self, samples=self.samples.replaced_by(samples))


def plan_tasks(selection: Selection, run: RunConfig) -> list[TaskPlan]:
    """Raises one error with the problems of all tasks, so that they can be fixed in one go."""
    if not selection.tasks:
        raise UsageError("Name at least one task with --tasks; `lm-eval ls tasks` lists them.")
    for name in (run.samples or {}).keys() - selection.tasks.keys():
        hint = did_you_mean(name, selection.tasks)
        raise UsageError(f"--samples names {name!r}, which is not a task of this run.{hint}")
    use_mirrored_nltk_data()
    loader, store = DataLoader(), SampleStore()
    plans, unready, problems = [], [], list[Problem]()
    for spec in selection.tasks.values():
        try:
            plans.append(plan_task(spec, run, loader, store))
        except UsageError as error:
            problems += _problems_of(error)
            unready.append(spec.name)
    if problems and plans:
        way_on = "Name the other tasks to run them alone."
        problems.append(Problem(f"Nothing was run, because of {some_of(unready)}. {way_on}"))
    if problems:
        raise ConfigError(problems)
    for plan in () if run.predict_only or run.dry_run else plans:
        _refuse_without_targets(plan)
    return plans


def plan_task(
    spec: TaskSpec, run: RunConfig, loader: DataLoader, store: SampleStore | None = None
) -> TaskPlan:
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
        task = load_task(config, source, run, loader)
        samples = Samples(_build_samples(task, chosen_ids(task, spec, run), run), store)
    except UsageError as error:
        problems += _problems_of(error)
    if problems:
        raise ConfigError(problems)
    return TaskPlan(task, samples, len(task.eligible_ids), overruled, style=task.prompt_style(run))


def load_task(config: TaskConfig, source: Source, run: RunConfig, loader: DataLoader) -> Task:
    if run.seed.python is not None:
        random.seed(run.seed.python)
    splits = load_splits(config, source, loader)
    return_freed_memory()
    config = with_data_record(config, splits, run)
    return build_task(config, source, Documents(config, source, splits, run.seed.python), run)


def check_scoring(config: TaskConfig, run: RunConfig) -> None:
    check_confinement(config, run)
    if config.preflight:
        config.preflight()


def _problems_of(error: UsageError) -> Sequence[Problem]:
    return error.problems if isinstance(error, ConfigError) else [Problem(str(error))]


def _build_samples(task: Task, doc_ids: Sequence[int], run: RunConfig) -> Iterator[Sample]:
    build, style = SampleBuilder(task, run), task.prompt_style(run)
    # A correction touches the documents whose prompts would differ without it.
    switched = {
        correction: other.prompt_builder(style)
        for correction, (other, keys) in task.switched.items()
        if keys - SCORING_KEYS
    }
    for doc_id, doc in zip(doc_ids, iter_rows(task.documents, doc_ids), strict=True):
        sample = build(doc_id, doc)
        for correction, build_other in switched.items():
            own = [(repeats[0].prompt, repeats[0].continuation) for repeats in sample.requests]
            if own != [(query.prompt, query.continuation) for query in build_other(doc).queries]:
                sample.caveats += (correction,)
        yield sample


class SampleBuilder:
    """One pass over a task's documents. Call it for each in order, since shots depend on that."""

    def __init__(self, task: Task, run: RunConfig, style: PromptStyle | None = None) -> None:
        self._task, self._seed = task, run.seed.torch
        self._build = task.prompt_builder(style or task.prompt_style(run))
        self._is_first = True

    def __call__(self, doc_id: int, doc: Doc, original: Doc | None = None) -> Sample:
        """A copy of a document gets the shots of its `original`."""
        try:
            question = self._build(doc, original)
        except ConfigError as error:
            # What fails on the first document is usually the task file's fault, unless an image is.
            if self._is_first and error.problems[0].key != "doc_to_image":
                raise
            placed = (p._replace(cause=f"{p.cause} (document {doc_id})") for p in error.problems)
            raise ConfigError(placed) from error
        self._is_first = False
        task, key, caveats = self._task, question.key, tuple(question.caveats)
        if BAD_TARGET in caveats and doc_id in task.config.known_bad_targets:
            caveats = tuple(KNOWN_BAD_TARGET if each == BAD_TARGET else each for each in caveats)
        requests = tuple(self._requests(doc_id, doc, question))
        return Sample(doc_id, doc, key, requests, caveats, missing_target(task, doc_id, doc, key))

    def _requests(self, doc_id: int, doc: Doc, question: Question) -> Iterator[tuple[Request, ...]]:
        name, repeats = self._task.name, self._task.config.repeats
        request = partial(Request, doc=doc, images=question.images)
        for position, query in enumerate(question.queries):
            if query.generation is None:
                yield (request(RequestId(name, doc_id, position), *query),)
                continue
            if (seed := self._seed) is None:  # a greedy task leaves the caller's generator alone
                seed = drawn_seed() if query.generation.may_sample else 0
            ids = (RequestId(name, doc_id, position, draw) for draw in range(repeats))
            yield tuple(request(each, *query, request_seed(seed, each)) for each in ids)


def missing_target(task: Task, doc_id: int, doc: Doc, key: AnswerKey) -> str | None:
    """Why a document has nothing to score a reply against. It is then unscored, not wrong."""
    reason = task.scorer.missing_target(doc, key)
    # A benchmark's known flaws count as it counts them.
    if reason and doc_id not in task.config.known_bad_targets and set(task.metrics) != {"bypass"}:
        return reason
    return None


def _refuse_without_targets(plan: TaskPlan) -> None:
    samples = plan.samples
    if samples.missing_targets == len(samples) and plan.task.config.corrections.on(NEEDS_TARGET):
        raise UsageError(
            f"No document of {plan.task.name} can be scored: {samples.first.missing_target}. "
            "Check its doc_to_target, or add --predict_only for the replies alone."
        )


def with_prompts(queries: Queries, change: Callable[[Prompt], Prompt]) -> Queries:
    prompts = {prompt: change(prompt) for prompt in {repeats[0].prompt for repeats in queries}}
    return with_requests(queries, lambda request: replace(request, prompt=prompts[request.prompt]))


def with_requests(queries: Queries, change: Callable[[Request], Request]) -> Queries:
    return tuple(tuple(map(change, repeats)) for repeats in queries)
