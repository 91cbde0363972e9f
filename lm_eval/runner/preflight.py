"""Before the first request: checks the tasks, finishes their prompts, and says what is asked."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, Backend, Capabilities, capabilities_of, refuse_unseen_images
from lm_eval.core.corrections import CORRECTIONS, corrections_of
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import Notice, notice, notify
from lm_eval.core.records import Generation, Prompt, Request
from lm_eval.core.secrets import without_secrets
from lm_eval.distributed import check_model
from lm_eval.models import MODELS
from lm_eval.runner.extension import Extension
from lm_eval.runner.progress import Progress
from lm_eval.runner.resume import RunJournal
from lm_eval.task import sample as sample_store
from lm_eval.task.plan import TaskPlan, plan_tasks, with_prompts, with_requests
from lm_eval.task.repeats import can_vote, scores_each_repeat
from lm_eval.task.sample import Sample
from lm_eval.task.scores import warn_of_missing_metrics
from lm_eval.task.selection import Selection
from lm_eval.task.task import filters_across_documents, row_reader
from lm_eval.task.truncation import fit_prompts

log = logging.getLogger(__name__)

_CHAT_PROMPTS = "chat_prompts"

Window = list[tuple[TaskPlan, Sample]]


def with_implied_chats(run: RunConfig, model: LM | None) -> RunConfig:
    """A model that takes only chats gets them without `--apply_chat_template`."""
    check_model(run, model)
    model_class = MODELS.get(run.model) if model is None else type(model)
    if run.apply_chat_template or not capabilities_of(model_class).chat_only:
        return run
    is_on = (corrections_of(model) or run.model_corrections).on(_CHAT_PROMPTS)
    return run.model_copy(update={"apply_chat_template": True}) if is_on else run


def plan_run(
    selection: Selection,
    run: RunConfig,
    extensions: Sequence[Extension],
    model: LM | None = None,
    plans: list[TaskPlan] | None = None,
) -> list[TaskPlan]:
    """Tasks come before the backend, since a plugin's constructor may load its weights."""
    plans = plans or plan_tasks(selection, run)
    warn_of_missing_metrics(selection, {plan.task.name: plan.task for plan in plans})
    with_images = [plan.task.name for plan in plans if plan.samples.has_images]
    refuse_unseen_images(MODELS.get(run.model) if model is None else model, with_images)
    for extension in extensions:
        plans = extension.plan(plans)
    return plans


def finish_prompts(
    plans: Sequence[TaskPlan], backend: Backend, run: RunConfig, journal: RunJournal
) -> tuple[list[TaskPlan], Progress]:
    """Put every prompt in the form that the model takes, and have the backend check it."""
    finished = [_in_models_form(plan, backend, journal) for plan in plans]
    progress = Progress()
    for window in windows((plan, plan.samples) for plan in finished):
        _check_requests(window, backend, progress)
    _announce(finished, backend, run)
    return finished, progress


def windows(
    waiting: Iterable[tuple[TaskPlan, Iterable[Sample]]], extensions: Sequence[Extension] = ()
) -> Iterator[Window]:
    """As many documents at a time as fit in memory, of any tasks. Most runs have one window."""
    window, size = Window(), 0
    for plan, samples in waiting:
        stays_whole = filters_across_documents(plan.task)
        extra = sum(extension.extra_bytes(plan) for extension in extensions)
        for position, sample in enumerate(samples):
            if size > sample_store.MEMORY_BYTES and not (stays_whole and position):
                yield window
                window.clear()  # the caller still has a name for it
                size = 0
            window.append((plan, sample))
            size += sample.size + (extra and extra * len(sample.all_requests))
    yield window


def _in_models_form(plan: TaskPlan, backend: Backend, journal: RunJournal) -> TaskPlan:
    render = partial(journal.render, backend)
    if capabilities_of(backend).is_application:
        plan = _without_references(plan)
    plan = fit_prompts(plan, backend, render)
    if not plan.samples.has_chats:
        return plan
    samples = (_rendered(sample, render) for sample in plan.samples.take())
    if not (journal.run.apply_chat_template or plan.task.config.requires_chat):
        samples = (_as_implied_chat(plan, sample) for sample in samples)
    return plan.with_samples(samples)


def _check_requests(window: Window, backend: Backend, progress: Progress) -> None:
    single, first_steps = list[Request](), list[Request]()
    for plan, pairs in groupby(window, itemgetter(0)):
        requests = (request for _, sample in pairs for request in sample.all_requests)
        if plan.task.config.has_episodes:
            first_steps += (replace(request, keeps_prompt=True) for request in requests)
        else:
            single += requests
    backend.check_requests(single + first_steps)
    progress.expect(single)
    progress.episodes += len(first_steps)


def _without_references(plan: TaskPlan) -> TaskPlan:
    row_of = row_reader(plan.task)

    def hidden(sample: Sample) -> Sample:
        for part in sample.parts():
            part.requests = with_requests(part.requests, partial(replace, doc=row_of(part.doc)))
        return sample

    return plan.with_samples(map(hidden, plan.samples.take()))


def _rendered(sample: Sample, render: Callable[[Prompt], Prompt]) -> Sample:
    for part in sample.parts():
        first = part.requests[0][0]
        if first.generation and not isinstance(first.prompt, str):
            part.chat = first.prompt
    return _with_all_prompts(sample, render)


def _with_all_prompts(sample: Sample, change: Callable[[Prompt], Prompt]) -> Sample:
    for part in sample.parts():
        part.requests = with_prompts(part.requests, change)
    return sample


def _as_implied_chat(plan: TaskPlan, sample: Sample) -> Sample:
    """Marks a document whose messages are not those of its plain prompt."""
    # Text is sent as one user turn, so such a request stays the one that a journal knows.
    _with_all_prompts(sample, lambda p: p if isinstance(p, str) or len(p) > 1 else p[0].content)
    adaptation = plan.task.config.adaptation
    has_turns = not all(isinstance(request.prompt, str) for request in sample.all_requests)
    if has_turns or (adaptation and adaptation.chat_instruction):
        sample.caveats += (_CHAT_PROMPTS,)
    return sample


def _announce(plans: Sequence[TaskPlan], backend: Backend, run: RunConfig) -> None:
    """Say what will really be asked. Tasks that have the same thing to say share a line."""
    facts, warnings = defaultdict(list), dict[str, Notice]()
    for plan in plans:
        generation = generation_of(plan)
        used = backend.effective_generation(generation) if generation else None
        is_greedy = used and not (used["do_sample"] or plan.task.config.simulates_user)
        if is_greedy and run.repeats and run.repeats > 1:
            raise UsageError(
                f"--repeats needs sampling, but {plan.task.name} decodes greedily, so every reply "
                "would be the same. Add --gen_kwargs do_sample=true,temperature=0.7."
            )
        facts[_describe(plan, used, capabilities_of(backend))].append(plan.task.name)
        for warning in _warnings(plan, used, run):
            others = warnings.get(str(warning), warning).tasks
            warnings[str(warning)] = replace(warning, tasks=[*others, plan.task.name])
    documents = sum(len(plan.samples) for plan in plans)
    log.info("%s, %s.", count(len(plans), "task"), count(documents, "document"))
    for fact, names in facts.items():
        log.info("%s: %s.", ", ".join(names) if "stops" in fact else some_of(names), fact)
    for warning in warnings.values():
        warning.show()
    for plan in plans if run.write_out else ():
        log.info("The first prompt of %s:\n%s", plan.task.name, first_prompt(plan))
    if run.gen_kwargs and not any(map(generation_of, plans)):
        notify("gen_kwargs_overruled")
    elif run.gen_kwargs and capabilities_of(backend).is_application:
        notify("application_decodes_itself")
    if run.fewshot_as_multiturn and not run.apply_chat_template:
        notify("multiturn_overruled")


def generation_of(plan: TaskPlan) -> Generation | None:
    return next((r.generation for r in plan.samples.first.own_requests if r.generation), None)


def _describe(plan: TaskPlan, used: Mapping[str, Any] | None, kind: Capabilities) -> str:
    if kind.is_log:
        return "the logged replies, as they are"
    config = plan.task.config
    shots = f"{config.num_fewshot or 0}-shot"
    if used is None:
        return f"{shots}, scored by likelihood"
    if kind.is_application:
        return f"{shots}, with the application's own settings"
    others = {k: v for k, v in used.items() if k not in ("until", "max_gen_toks", "do_sample")}
    if not used["do_sample"]:
        others.pop("temperature", None)
    others = without_secrets(others)
    settings = "".join(f", {key}={value}" for key, value in others.items() if value is not None)
    stops = json.dumps(used["until"], ensure_ascii=False)
    repeats = f"{config.repeats} replies each, " if config.repeats > 1 else ""
    return (
        f"{shots}, {repeats}{'sampled' if used['do_sample'] else 'greedy'}{settings}, "
        f"max_gen_toks={used['max_gen_toks']}, stops {stops}"
    )


def _warnings(plan: TaskPlan, used: Mapping[str, Any] | None, run: RunConfig) -> Iterator[Notice]:
    task, repeats = plan.task, plan.task.config.repeats
    yield from plan.overruled
    if used and not used["do_sample"]:
        if run.gen_kwargs.get("temperature"):
            yield notice("temperature_overruled")
        elif run.gen_kwargs.get("do_sample"):
            yield notice("sampling_overruled")
        if repeats > 1 and not task.config.simulates_user:
            yield notice("greedy_repeats", repeats=repeats)
    if repeats > 1 and scores_each_repeat(task):
        if not task.config.draws:
            yield notice("unused_repeats", unused=repeats - 1)
        if not (task.config.has_episodes or any(can_vote(task, each) for each in task.pipelines)):
            yield notice("no_majority_vote")
    budget = run.model_args.get("max_gen_toks")
    if used and budget and budget != used["max_gen_toks"]:
        yield notice("model_budget_overruled", budget=budget)
    for caveat, doc_ids in plan.samples.caveats.items():
        if caveat not in CORRECTIONS:
            yield Notice(caveat, doc_ids=doc_ids)


def first_prompt(plan: TaskPlan) -> str:
    sample = plan.samples.first
    requests = [repeats[0] for repeats in sample.requests]
    lines = [_as_text(requests[0].prompt)]
    lines += [f"[image] {i.media_type}, {i.width} x {i.height}" for i in requests[0].images]
    if continuations := [r.continuation for r in requests if r.kind == "loglikelihood"]:
        lines.append(f"[continuations] {continuations!r}")
    if requests[0].kind != "loglikelihood_rolling":
        lines.append(f"[target] {sample.key.target!r}")
    return "\n".join(lines)


def _as_text(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n".join(f"[{message.role}] {message.content}" for message in prompt)
