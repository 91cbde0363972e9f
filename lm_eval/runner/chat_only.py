"""A model that takes only chats gets them without `--apply_chat_template`."""

from dataclasses import replace

from lm_eval.config.run import RunConfig
from lm_eval.core.corrections import corrections_of
from lm_eval.core.lm import LM
from lm_eval.core.records import Chat, Prompt
from lm_eval.models import MODELS
from lm_eval.runner.parallel.layout import is_api
from lm_eval.task.plan import TaskPlan, render_chats

_ROW = "chat_prompts"


def with_chats(run: RunConfig, model: LM | None) -> RunConfig:
    model_class = MODELS.get(run.model) if model is None else type(model)
    only_chats = is_api(model_class) and getattr(model_class, "is_chat", False)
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
