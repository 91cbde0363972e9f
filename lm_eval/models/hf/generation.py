"""Generation requests to jobs, and finished jobs to replies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

from lm_eval.core.records import Generation, Reply, Request
from lm_eval.inference.jobs import GenerationJob, Route
from lm_eval.models.hf.scoring import Answered
from lm_eval.models.hf.settings import Settings
from lm_eval.models.hf.stops import StopRule
from lm_eval.models.tokenization import FittedPrompt, fit_prompt

RunJobs = Callable[[Sequence[GenerationJob]], Iterator[tuple[GenerationJob, Route]]]


class Plan(NamedTuple):
    """All that requests with the same generation settings have in common."""

    budget: int | None
    settings: Settings
    stop_rule: StopRule


@dataclass(frozen=True, slots=True)
class JobBuilder:
    """How one model turns a generation request into a job."""

    encode: Callable[[Sequence[str]], list[list[int]]]
    plan: Callable[[Generation], Plan]
    window: int
    causal: bool
    keep_first: int | None = None  # the tokenizer's own limit, under `truncation=True`
    exact_seq2seq_budget: bool = True

    def group(self, requests: Sequence[Request]) -> Iterator[tuple[Plan, list[Request]]]:
        groups: dict[str, list[Request]] = {}
        for request in requests:
            written = cast(Generation, request.generation).written
            groups.setdefault(repr(written), []).append(request)
        for group in groups.values():
            yield self.plan(cast(Generation, group[0].generation)), group

    def fit(self, tokens: list[int], plan: Plan) -> FittedPrompt:
        """The prompt that fits the window, and its budget."""
        kept = tokens[: self.keep_first]
        if self.causal:
            kept, budget, _ = fit_prompt(kept, plan.budget, self.window)
            before_reply = len(kept)
        else:
            kept, before_reply = kept[-self.window :], 1  # the decoder's start token
            extra = 0 if self.exact_seq2seq_budget else len(kept) - 1
            budget = plan.budget + extra if plan.budget else self.window
        values = plan.settings.values
        if "max_new_tokens" in values:
            budget = min(values["max_new_tokens"], self.window - before_reply)
        elif "max_length" in values:
            budget = min(values["max_length"], self.window) - before_reply
        return FittedPrompt(kept, max(budget, 1), len(kept) < len(tokens))

    def reply(self, request: Request, job: GenerationJob, plan: Plan, truncated: bool) -> Reply:
        if job.error:
            return Reply(error=job.error)
        reply = plan.stop_rule.reply(cast(str, request.prompt), job.generated, job.finish_reason)
        caveats = reply.caveats + plan.settings.touched_by
        if not self.causal and plan.budget and len(job.generated) >= plan.budget:
            caveats += ("seq2seq_budget",)
        tokens_in, tokens_out = len(job.prompt), len(job.generated)
        return replace(
            reply, truncated=truncated, tokens_in=tokens_in, tokens_out=tokens_out, caveats=caveats
        )


def generation_job(request: Request, prompt: FittedPrompt, plan: Plan) -> GenerationJob:
    is_hit = partial(plan.stop_rule.is_hit, cast(str, request.prompt))
    return GenerationJob(prompt.tokens, prompt.budget, plan.settings.decoding, request.seed, is_hit)


def answer_generation(
    requests: Sequence[Request], builder: JobBuilder, run: RunJobs
) -> Iterator[Answered]:
    encoded = builder.encode([cast(str, request.prompt) for request in requests])
    prompts = dict(zip(requests, encoded, strict=True))
    origins: dict[GenerationJob, tuple[Request, Plan, bool]] = {}
    for plan, group in builder.group(requests):
        for request in group:
            prompt = builder.fit(prompts[request], plan)
            origins[generation_job(request, prompt, plan)] = request, plan, prompt.truncated
    for job, route in run(list(origins)) if origins else ():
        request, plan, truncated = origins[job]
        yield request, builder.reply(request, job, plan, truncated), route
