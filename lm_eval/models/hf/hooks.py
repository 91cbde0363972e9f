"""The plain path through a subclass's overrides, called the way that upstream calls them."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Reply, Request
from lm_eval.inference.architectures import generates_in_batches, packages_of
from lm_eval.inference.fallback import CausalScorer, Seq2SeqScorer, replay, seeded
from lm_eval.inference.jobs import OUT_OF_MEMORY, Route, Score, ScoringJob
from lm_eval.inference.memory import BatchLimits, run_in_batches
from lm_eval.models.hf.generation import JobBuilder, Plan, generation_job
from lm_eval.models.hf.scoring import Answered
from lm_eval.models.hf.tally import Tally

if TYPE_CHECKING:
    from lm_eval.models.huggingface import HFLM

_HOOKS = (
    *("loglikelihood", "loglikelihood_rolling", "generate_until", "_loglikelihood_tokens"),
    *("model", "_model_call", "_model_generate"),
    *("_encode_pair", "tok_batch_encode", "tok_decode", "tok_encode"),
)
# Upstream calls these and we don't, so an override would be ignored without a word.
_NEVER_CALLED = (
    *("_create_model", "_create_tokenizer", "_get_backend", "_get_config", "_select_cont_toks"),
)
_UNSIZED_BATCH_TOKENS = 2048  # hooks return logits for every position, so stay small


def overridden(lm: object, names: Sequence[str] = _HOOKS) -> list[str]:
    """The hooks that a subclass replaces, or that were patched onto this object or its class."""
    return [
        name
        for name in names
        if name in vars(lm) or {*packages_of(getattr(type(lm), name, None))} - {"lm_eval"}
    ]


def refuse_uncalled_overrides(lm: object) -> None:
    if names := overridden(lm, _NEVER_CALLED):
        raise UsageError(
            f"{type(lm).__name__} overrides {names[0]}, which this HFLM never calls. Build the "
            "model and the tokenizer first, and pass them as `pretrained` and `tokenizer`."
        )


class HookRunner:
    def __init__(self, lm: "HFLM", reason: str, tally: Tally) -> None:
        self._lm = lm
        self.model = lm.model
        self._reason = reason
        self._tally = tally
        if str(lm.batch_size).isdecimal():
            self._limits = BatchLimits(int(lm.batch_size), 2**62, 2**62)
        else:
            self._limits = BatchLimits(lm.max_batch_size, *[_UNSIZED_BATCH_TOKENS] * 2)

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score, Route]]:
        dtype = self._lm.softmax_dtype or self._lm._options.softmax_dtype
        scorer = (
            CausalScorer(self.model, lambda inputs, keep: self._call(inputs), self._limits, dtype)
            if self._lm.backend == "causal"
            else Seq2SeqScorer(self._call_seq2seq, self._limits, dtype)
        )
        for job, score in scorer.score(jobs):
            yield job, score, Route("plain", self._reason)

    def generate(self, requests: Sequence[Request], builder: JobBuilder) -> Iterator[Answered]:
        for plan, group in builder.group(requests):
            for request, reply in self._generate_group(group, plan, builder):
                yield request, reply or Reply(error=OUT_OF_MEMORY), Route("generate", self._reason)

    def _call(self, inputs: Tensor, **arguments: Tensor) -> Tensor:
        self._tally.positions += inputs.numel()
        device = self._lm.device
        arguments = {name: tensor.to(device) for name, tensor in arguments.items()}
        with torch.no_grad():
            return self._lm._model_call(inputs.to(device), **arguments)

    def _call_seq2seq(self, inputs: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        return self._call(inputs, attn_mask=mask, labels=labels)

    def _generate_group(
        self, requests: list[Request], plan: Plan, builder: JobBuilder
    ) -> Iterator[tuple[Request, Reply | None]]:
        decoding = plan.settings.decoding
        # A hook draws from the global generator, so a seed can serve only one request at a time.
        alone = decoding.temperature or decoding.other or not generates_in_batches(self.model)
        # Where a budget depends on its prompt, the longest of each may not fit in one window.
        uneven = plan.budget is None or plan.settings.values.keys() & {
            "max_length",
            "max_new_tokens",
        }
        return run_in_batches(
            sorted(requests, key=lambda request: -len(request.prompt)),
            lambda batch: 1 if alone or uneven else len(batch),
            lambda batch: self._generate_batch(batch, plan, builder),
            self._limits.rows if str(self._lm.batch_size).isdecimal() else 8,
        )

    def _generate_batch(
        self, requests: Sequence[Request], plan: Plan, builder: JobBuilder
    ) -> list[Reply]:
        lm, decoding = self._lm, plan.settings.decoding
        texts = [cast(str, request.prompt) for request in requests]
        inputs, mask = lm.tok_batch_encode(texts, truncation=lm.truncation)
        prompts = [row[seen.bool()].tolist() for row, seen in zip(inputs, mask, strict=True)]
        fitted = [builder.fit(prompt, plan) for prompt in prompts]
        width = max(len(prompt.tokens) for prompt in fitted)
        start = width if builder.causal else 1
        generation = requests[0].generation
        arguments = {**plan.settings.overruling, **generation.extra} if generation else {}
        arguments |= {"do_sample": bool(decoding.temperature), "temperature": decoding.temperature}
        arguments["max_length"] = start + max(prompt.budget for prompt in fitted)
        device = torch.device(lm.device or "cpu")
        randomness = seeded(requests[0].seed, device) if decoding.temperature else nullcontext()
        with torch.no_grad(), randomness:
            output = lm._model_generate(
                context=inputs[:, -width:].to(device),
                attention_mask=mask[:, -width:].to(device),
                stop=plan.stop_rule.stops,
                **arguments,
            )
        self._tally.positions += output.numel()
        replies = []
        rows = output[:, start:].tolist()
        for request, prompt, tokens in zip(requests, fitted, rows, strict=True):
            job = generation_job(request, prompt, plan)
            replay(job, tokens)
            replies.append(builder.reply(request, job, plan, prompt.truncated))
        return replies
