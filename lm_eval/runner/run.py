"""The run: task files, requests, replies, scores, results."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from datetime import datetime
from functools import partial

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, Backend, capabilities_of, refuse_unseen_images
from lm_eval.core.corrections import corrections_of
from lm_eval.core.records import Chat, Prompt, Request
from lm_eval.distributed import check_model, open_backend
from lm_eval.distributed.ranks import Ranks
from lm_eval.holistic.extension import collect_measured, preview_confidence, with_measures
from lm_eval.holistic.harms import check_scorer
from lm_eval.holistic.perturbations import add_copies
from lm_eval.holistic.trials import over_trials, with_trials
from lm_eval.judging.panel import JudgePanel, open_panel, preview_judging
from lm_eval.models import MODELS
from lm_eval.results.provenance import provenance_of
from lm_eval.results.summary import Results, summarise
from lm_eval.results.usage import usage_of_run
from lm_eval.runner.preflight import TaskPreview, brief, preview
from lm_eval.runner.resume import open_run_journal
from lm_eval.sandbox import unconfined_allowed
from lm_eval.task.groups import warn_of_missing_metrics
from lm_eval.task.plan import TaskPlan, plan_tasks, refuse_without_targets, render_chats
from lm_eval.task.scores import Replies, TaskScores, score_task
from lm_eval.task.selection import Selection
from lm_eval.task.truncation import fit_prompts


def run_evaluation(
    selection: Selection,
    run: RunConfig,
    *,
    model: LM | None = None,
    ranks: Ranks | None = None,
    save: Callable[[Results], None] | None = None,
) -> Results:
    """`model` replaces `run.model`. The replies stay in the journal until `save` has returned."""
    started = time.time()
    check_model(run, model)
    given, run = run, with_chats(run, model)
    plans = _plan(selection, run, model)
    with ExitStack() as stack:
        jury = stack.enter_context(open_panel(plans, run))
        backend = open_backend(run, model, ranks)
        # Nothing tells us whether a caller's object still holds the weights that it held last time.
        identity = backend.identity() if model is None or run.use_cache else None
        attempt = stack.enter_context(open_run_journal(identity, selection, given))
        plans, requests = _finish_prompts(plans, backend, run, given, attempt.started)
        jury.try_out()
        # A caller's own model stays as it is, ready for their next run.
        with closing(backend) if model is None else nullcontext():
            plans, collected = collect_measured(plans, requests, backend, attempt, run)
        scores = assess(plans, collected.replies, jury, run)
        chat = any(plan.task.prompt_style(run).chat for plan in plans)
        provenance = provenance_of(run, backend, uses_chat=chat, started=started)
        usage = usage_of_run(plans, collected, backend)
        results = summarise(scores, selection, {**provenance, "usage": usage, **jury.summary()})
        if save:
            save(results)
        attempt.finished = jury.finished = results.complete
    return results


def preview_evaluation(
    selection: Selection, run: RunConfig, ranks: Ranks | None = None
) -> list[TaskPreview]:
    check_model(run, None)
    given, run = run, with_chats(run, None)
    plans = _plan(selection, run, None)
    backend = open_backend(run, None, ranks)
    plans, _ = _finish_prompts(plans, backend, run, given, datetime.now())
    asked = [preview(plan, backend) for plan in plans]
    return [*asked, *preview_confidence(plans, backend, run), *preview_judging(plans, run)]


def _plan(selection: Selection, run: RunConfig, model: LM | None) -> list[TaskPlan]:
    """Tasks come before the backend, since a plugin's constructor may load its weights."""
    check_scorer(run)
    plans = add_copies([with_trials(plan, run) for plan in plan_tasks(selection, run)], run)
    if not (run.predict_only or run.dry_run):
        refuse_without_targets(plans)
    warn_of_missing_metrics(selection, {plan.task.name: plan.task for plan in plans})
    asked = (request for plan in plans for request in plan.requests)
    refuse_unseen_images(MODELS.get(run.model) if model is None else model, asked)
    return plans


def _finish_prompts(
    plans: Sequence[TaskPlan], backend: Backend, run: RunConfig, given: RunConfig, now: datetime
) -> tuple[list[TaskPlan], list[Request]]:
    template = run.apply_chat_template if isinstance(run.apply_chat_template, str) else None
    render = partial(backend.render_chat, template=template, now=now)
    rendered = [render_chats(fit_prompts(plan, backend, render), render) for plan in plans]
    if run.apply_chat_template and not given.apply_chat_template:
        rendered = list(map(as_implied_chats, rendered))
    requests = [request for plan in rendered for request in plan.requests]
    backend.check_requests(requests)
    brief(rendered, backend, run)
    return rendered, requests


_ROW = "chat_prompts"


def with_chats(run: RunConfig, model: LM | None) -> RunConfig:
    model_class = MODELS.get(run.model) if model is None else type(model)
    only_chats = capabilities_of(model_class).chat_only
    if run.apply_chat_template or not only_chats:
        return run
    is_on = (corrections_of(model) or run.model_corrections).on(_ROW)
    return run.model_copy(update={"apply_chat_template": True}) if is_on else run


def as_implied_chats(plan: TaskPlan) -> TaskPlan:
    """Notes the documents whose messages are not those of the plain prompt."""
    config = plan.task.config
    if config.requires_chat:
        return plan
    plan = render_chats(plan, _text_if_one_turn)
    has_instruction = config.adaptation and config.adaptation.chat_instruction
    changed = {
        r.id.doc_id for r in plan.requests if has_instruction or not isinstance(r.prompt, str)
    }
    return replace(plan, caveats={**plan.caveats, _ROW: sorted(changed)}) if changed else plan


def _text_if_one_turn(chat: Chat) -> Prompt:
    """Text is sent as one user turn, so such a request stays the one that a journal knows."""
    return chat[0].content if len(chat) == 1 else chat


def assess(
    plans: Sequence[TaskPlan], replies: Replies, jury: JudgePanel, run: RunConfig
) -> list[TaskScores]:
    with unconfined_allowed(run.no_sandbox):
        tasks = [
            score_task(
                plan, replies, bootstrap_iters=run.bootstrap_iters, predict_only=run.predict_only
            )
            for plan in plans
        ]
        if run.predict_only:
            return with_measures(tasks, run)
        return [over_trials(scores, run) for scores in with_measures(jury.judge(tasks), run)]
