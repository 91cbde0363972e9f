"""Before the first request: what a run will ask, and the most that it could cost."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.corrections import CORRECTIONS
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, some_of
from lm_eval.core.records import BUDGET_KEYS, Generation, Prompt, Request
from lm_eval.core.secrets import without_secrets
from lm_eval.models.logged import LoggedAnswers
from lm_eval.task.draws import can_vote, scores_each_draw
from lm_eval.task.plan import TaskPlan

log = logging.getLogger(__name__)


def brief(plans: Sequence[TaskPlan], backend: Backend, run: RunConfig) -> None:
    """Say what will really be asked. Tasks that have the same thing to say share a line."""
    facts, warnings = defaultdict(list), defaultdict(list)
    for plan in plans:
        generation = generation_of(plan)
        used = backend.effective_generation(generation) if generation else None
        if used and run.repeats and run.repeats > 1 and not used["do_sample"]:
            raise UsageError(
                f"--repeats needs sampling, but {plan.task.name} decodes greedily, so every reply "
                "would be the same. Add --gen_kwargs do_sample=true,temperature=0.7."
            )
        facts[_describe(plan, used)].append(plan.task.name)
        for warning in _warnings(plan, used, run):
            warnings[warning].append(plan.task.name)
    documents = sum(len(plan.examples) for plan in plans)
    log.info("%s, %s.", count(len(plans), "task"), count(documents, "document"))
    for fact, names in facts.items():
        log.info("%s: %s.", ", ".join(names) if "stops" in fact else some_of(names), fact)
    for warning, names in warnings.items():
        log.warning("%s: %s.", some_of(names), warning)
    for plan in plans if run.write_out else ():
        log.info("The first prompt of %s:\n%s", plan.task.name, first_prompt(plan))
    if run.gen_kwargs and not any(map(generation_of, plans)):
        log.warning("--gen_kwargs is overruled: no task of this run generates text.")
    if run.fewshot_as_multiturn and not run.apply_chat_template:
        log.warning("--fewshot_as_multiturn is overruled: it needs --apply_chat_template.")


def generation_of(plan: TaskPlan) -> Generation | None:
    first = plan.examples[0].requests
    return next((draws[0].generation for draws in first if draws[0].generation), None)


def _describe(plan: TaskPlan, used: Mapping[str, Any] | None) -> str:
    config = plan.task.config
    shots = f"{config.num_fewshot or 0}-shot"
    if used is None:
        return f"{shots}, scored by likelihood"
    others = {k: v for k, v in used.items() if k not in ("until", "max_gen_toks", "do_sample")}
    if not used["do_sample"]:
        others.pop("temperature", None)
    others = without_secrets(others)
    settings = "".join(f", {key}={value}" for key, value in others.items() if value is not None)
    stops = json.dumps(used["until"], ensure_ascii=False)
    draws = f"{config.repeats} replies each, " if config.repeats > 1 else ""
    return (
        f"{shots}, {draws}{'sampled' if used['do_sample'] else 'greedy'}{settings}, "
        f"max_gen_toks={used['max_gen_toks']}, stops {stops}"
    )


def _warnings(plan: TaskPlan, used: Mapping[str, Any] | None, run: RunConfig) -> Iterator[str]:
    config = plan.task.config
    yield from plan.overruled
    if used and not used["do_sample"]:
        if run.gen_kwargs.get("temperature"):
            yield "your temperature is overruled by do_sample=false; add do_sample=true to sample"
        elif run.gen_kwargs.get("do_sample"):
            yield "your do_sample is overruled by temperature=0; set a temperature to sample"
        if config.repeats > 1:
            yield f"decoding is greedy, so its {config.repeats} repeats will all be the same"
    if config.repeats > 1 and scores_each_draw(plan.task) and not config.draws:
        yield (
            f"its own metrics use the first reply and leave {config.repeats - 1} unused; "
            "those ending in _mean, _pass@k and _majority use all"
        )
    votes = any(can_vote(plan.task, pipeline) for pipeline in plan.task.pipelines)
    if config.repeats > 1 and scores_each_draw(plan.task) and not votes:
        yield "it extracts no answer to vote on, so there is no majority vote"
    budget = run.model_args.get("max_gen_toks")
    if used and budget and budget != used["max_gen_toks"]:
        yield f"the model's max_gen_toks={budget} gives way to the task's; use --gen_kwargs"
    for caveat, doc_ids in plan.caveats.items():
        if caveat not in CORRECTIONS:
            noun = "document" if len(doc_ids) == 1 else "documents"
            yield f"{caveat} ({noun} {some_of(doc_ids)})"


# Generous room for what a server's chat template adds, its own system prompt included.
_TOKENS_PER_MESSAGE = 8
_TOKENS_PER_REQUEST = 64


@dataclass(frozen=True, slots=True)
class TaskPreview:
    task: str
    documents: int
    requests: int
    tokens_in: int
    tokens_are_counted: bool  # otherwise a bound: a token is never shorter than a byte
    max_tokens_out: int | None  # None if a request has no limit that we know
    max_cost: float | None
    first_prompt: str


def preview(plan: TaskPlan, backend: Backend) -> TaskPreview:
    if isinstance(backend, LoggedAnswers):  # nothing is asked, so nothing is paid
        return TaskPreview(plan.task.name, len(plan.examples), 0, 0, True, 0, 0, first_prompt(plan))
    requests = list(plan.requests)
    counted = backend.count_tokens(requests)
    tokens_in = counted or list(map(most_tokens, requests))
    if has_images := any(request.images for request in requests):
        tokens_in = [
            tokens + sum(map(backend.most_image_tokens, request.images))
            for tokens, request in zip(tokens_in, requests, strict=True)
        ]
    most_out = cache(partial(_most_tokens_out, backend))
    budgets = [most_out(request.generation) for request in requests]
    tokens_out = [budget for budget in budgets if budget is not None]
    is_bounded = len(tokens_out) == len(requests)
    return TaskPreview(
        plan.task.name,
        len(plan.examples),
        len(requests),
        sum(tokens_in),
        counted is not None and not has_images,
        sum(tokens_out) if is_bounded else None,
        total_cost(backend, list(zip(tokens_in, tokens_out, strict=True))) if is_bounded else None,
        first_prompt(plan),
    )


def _most_tokens_out(backend: Backend, generation: Generation | None) -> int | None:
    if generation is None:
        return 1  # scoring by echo makes a server generate one token
    used = backend.effective_generation(generation)
    budgets = [used[key] for key in BUDGET_KEYS if used.get(key) is not None]
    return None if "auto" in budgets else int(used.get("best_of") or 1) * max(map(int, budgets))


def total_cost(backend: Backend, tokens: Sequence[tuple[int, int]]) -> float | None:
    """Priced request by request, since some prices rise with a prompt's length."""
    prices = {pair: backend.cost(*pair) for pair in set(tokens)}
    if not prices or None in prices.values():
        return None
    return sum(prices[pair] or 0.0 for pair in tokens)


def first_prompt(plan: TaskPlan) -> str:
    example = plan.examples[0]
    requests = [draws[0] for draws in example.requests]
    lines = [_as_text(requests[0].prompt)]
    lines += [f"[image] {i.media_type}, {i.width} x {i.height}" for i in requests[0].images]
    if continuations := [r.continuation for r in requests if r.kind == "loglikelihood"]:
        lines.append(f"[continuations] {continuations!r}")
    if requests[0].kind != "loglikelihood_rolling":
        lines.append(f"[target] {example.key.target!r}")
    return "\n".join(lines)


def _as_text(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n".join(f"[{message.role}] {message.content}" for message in prompt)


def most_tokens(request: Request) -> int:
    prompt = request.prompt
    texts = [prompt] if isinstance(prompt, str) else [message.content for message in prompt]
    size = len("".join([*texts, request.continuation]).encode("utf-8", "surrogatepass"))
    return size + _TOKENS_PER_MESSAGE * len(texts) + _TOKENS_PER_REQUEST
