"""What runs an `HFLM`'s model: its weights and engine, or a subclass's overrides."""

import gc
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast
from weakref import WeakSet

import torch
from torch import Tensor

from lm_eval.core.records import Reply, Request
from lm_eval.inference.architectures import generates_in_batches, packages_of
from lm_eval.inference.engine import Engine
from lm_eval.inference.fallback import CausalScorer, Seq2SeqScorer, replay, seeded
from lm_eval.inference.jobs import OUT_OF_MEMORY, DistinctCounter, Route, Score, ScoringJob
from lm_eval.inference.memory import BatchLimits, choose_limits, run_in_batches
from lm_eval.inference.model_runner import ModelRunner, evaluation_mode
from lm_eval.inference.tuning import Choices
from lm_eval.models.hf.generation import GenerationPlan, JobBuilder
from lm_eval.models.hf.options import HfOptions
from lm_eval.models.token_backend import RoutedReply

T = TypeVar("T")

_HOOKS = (
    *("loglikelihood", "loglikelihood_rolling", "generate_until", "_loglikelihood_tokens"),
    *("model", "_model_call", "_model_generate"),
    *("_encode_pair", "tok_batch_encode", "tok_decode", "tok_encode"),
)
_UNSIZED_BATCH_TOKENS = 2048  # hooks return logits for every position, so stay small


class Weights:
    """The model object: loaded when first needed, and ours to tune while no one else has it."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load
        self._engine: Engine | None = None
        self.module: Any = None
        self.shared = False  # someone else can change it, so it has no identity
        self.parameter_count: int | None = None
        self.dtype: torch.dtype | None = None  # as loaded; known after a release too

    @classmethod
    def lent(cls, module: Any) -> "Weights":
        weights = cls(lambda: module)
        weights.hand_out()
        return weights

    def untuned(self) -> Any:
        """Return the model with its original layers, for our own use."""
        if self._engine:
            self._engine.disown()
        return self.load()

    def hand_out(self) -> Any:
        """Return the untuned model to a caller, who may change it, and drop the engine."""
        self.shared = True
        model, self._engine = self.untuned(), None
        return model

    def engine(
        self,
        options: HfOptions,
        device: torch.device,
        *,
        batch: int,
        window: int | None,
        seq2seq: bool,
    ) -> Engine:
        if self._engine:
            return self._engine
        model = self.load()
        own = torch.device(getattr(model, "device", device))
        device = torch.device(device or "cpu") if own.type == "meta" else own  # it is offloaded
        runner = ModelRunner(model, device, options.mixed_precision_dtype, options.softmax_dtype)
        limits = choose_limits(
            device,
            weight_bytes=(self.parameter_count or 0) * runner.dtype.itemsize,
            hidden_size=getattr(runner.config, "hidden_size", None) or 4096,
            vocabulary=getattr(runner.config, "vocab_size", None) or 2**17,
            batch=batch,
            window=window,
        )
        self._engine = Engine(
            runner,
            limits,
            seq2seq=seq2seq,
            plain_because=None if options.fast else "fast=False",
            owned=not self.shared,
            choices=Choices(options.engine == "reference", options.compile_layers),
        )
        return self._engine

    def release(self) -> None:
        """Free a model that is ours alone. It is loaded again when next needed."""
        if self.module is not None and not self.shared:
            layers = WeakSet(self.module.modules())
            self.module = self._engine = None
            if layers:  # a cycle holds them; otherwise this would scan all of PyTorch for nothing
                gc.collect()
            torch.cuda.empty_cache()

    def load(self) -> Any:
        if self.module is None:
            self.module = self._load()
            self.dtype = getattr(self.module, "dtype", None)
            if hasattr(self.module, "num_parameters"):
                self.parameter_count = self.module.num_parameters()
            elif isinstance(self.module, torch.nn.Module):
                self.parameter_count = sum(p.numel() for p in self.module.parameters())
        return self.module


@dataclass(slots=True)
class ExecutionStats:
    """How all the requests so far were run. It outlasts the weights."""

    routes: Counter[Route] = field(default_factory=Counter)
    positions: int = 0
    distinct_positions: int = 0
    conversations: DistinctCounter = field(default_factory=DistinctCounter)  # span many calls
    logit_rows: int = 0
    generated_tokens: int = 0
    seconds: float = 0.0
    speed_ups: dict[str, Any] = field(default_factory=dict)

    def run(self, results: Iterator[T], model: Any, engine: Engine | None = None) -> Iterator[T]:
        """Yield the results with dropout off, timing the model and not the consumer."""
        with evaluation_mode(model):
            start = time.perf_counter()
            for result in results:
                self.seconds += time.perf_counter() - start
                # One pass gives hundreds of results.
                if engine and (engine.runner.positions or engine.runner.logit_rows):
                    self.take_counts(engine.runner)
                    self.speed_ups = engine.describe()
                yield result
                start = time.perf_counter()

    def take_counts(self, runner: ModelRunner) -> None:
        self.positions += runner.positions
        self.logit_rows += runner.logit_rows
        runner.positions = runner.logit_rows = 0

    def summary(self) -> dict[str, Any]:
        paths: Counter[str] = Counter()
        reasons: Counter[str] = Counter()
        for route, count in self.routes.items():
            paths[route.path] += count
            if route.reason:
                reasons[route.reason] += count
        return {
            "paths": dict(paths),
            "why_not_fast": dict(reasons),
            "positions_computed": self.positions,
            "distinct_positions": self.distinct_positions,
            "logit_rows": self.logit_rows,
            "generated_tokens": self.generated_tokens,
            "model_seconds": round(self.seconds, 3),
            "positions_per_second": round(self.positions / self.seconds, 1) if self.seconds else 0,
            "matmul_kernel": "default",
            **self.speed_ups,
        }


def overridden(lm: object, names: Sequence[str] = _HOOKS) -> list[str]:
    """The hooks that a subclass replaces, or that were patched onto this object or its class."""
    return [
        name
        for name in names
        if name in vars(lm) or {*packages_of(getattr(type(lm), name, None))} - {"lm_eval"}
    ]


def why_overridden(lm: object) -> str:
    return f"{type(lm).__name__} overrides {', '.join(overridden(lm))}"


class HookRunner:
    """Answers requests by calling an `HFLM` subclass's overrides, as upstream would."""

    def __init__(self, lm: Any) -> None:
        self._lm, self._model, self._stats = lm, lm.model, cast(ExecutionStats, lm._stats)
        self._reason = why_overridden(lm)
        if str(lm.batch_size).isdecimal():
            self._limits = BatchLimits(int(lm.batch_size), 2**62, 2**62)
        else:
            self._limits = BatchLimits(lm.max_batch_size, *[_UNSIZED_BATCH_TOKENS] * 2)

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score, Route]]:
        dtype = self._lm.softmax_dtype or self._lm._options.softmax_dtype
        scorer = (
            CausalScorer(self._model, lambda inputs, keep: self._call(inputs), self._limits, dtype)
            if self._lm.backend == "causal"
            else Seq2SeqScorer(self._call_seq2seq, self._limits, dtype)
        )
        for job, score in self._stats.run(scorer.score(jobs), self._model):
            yield job, score, Route("plain", self._reason)

    def generate(self, requests: Sequence[Request], builder: JobBuilder) -> Iterator[RoutedReply]:
        for plan, group in builder.group(requests):
            replies = self._generate_group(group, plan, builder)
            for request, reply in self._stats.run(replies, self._model):
                yield request, reply or Reply(error=OUT_OF_MEMORY), Route("generate", self._reason)

    def _call(self, inputs: Tensor, **arguments: Tensor) -> Tensor:
        self._stats.positions += inputs.numel()
        device = self._lm.device
        arguments = {name: tensor.to(device) for name, tensor in arguments.items()}
        with torch.no_grad():
            return cast(Tensor, self._lm._model_call(inputs.to(device), **arguments))

    def _call_seq2seq(self, inputs: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        return self._call(inputs, attn_mask=mask, labels=labels)

    def _generate_group(
        self, requests: list[Request], plan: GenerationPlan, builder: JobBuilder
    ) -> Iterator[tuple[Request, Reply | None]]:
        decoding = plan.decoding
        # A hook draws from the global generator, so a seed can serve only one request at a time.
        alone = decoding.temperature or decoding.other or not generates_in_batches(self._model)
        # Where a budget depends on its prompt, the longest of each may not fit in one window.
        uneven = plan.budget is None or plan.settings.keys() & {"max_length", "max_new_tokens"}
        shrinks = any(request.keeps_prompt for request in requests)
        return run_in_batches(
            sorted(requests, key=lambda request: -len(request.prompt)),
            lambda batch: 1 if alone or uneven or shrinks else len(batch),
            lambda batch: self._generate_batch(batch, plan, builder),
            self._limits.rows if str(self._lm.batch_size).isdecimal() else 8,
        )

    def _generate_batch(
        self, requests: Sequence[Request], plan: GenerationPlan, builder: JobBuilder
    ) -> list[Reply]:
        lm, decoding = self._lm, plan.decoding
        texts = [cast(str, request.prompt) for request in requests]
        inputs, mask = lm.tok_batch_encode(texts, truncation=lm.truncation)
        prompts = [row[seen.bool()].tolist() for row, seen in zip(inputs, mask, strict=True)]
        fitted = [
            builder.fit(p, plan, r.keeps_prompt) for p, r in zip(prompts, requests, strict=True)
        ]
        width = max(len(prompt.tokens) for prompt in fitted)
        start = width if builder.causal else 1
        generation = requests[0].generation
        arguments = {**plan.overruling, **generation.extra} if generation else {}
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
        self._stats.positions += output.numel()
        replies = []
        rows = output[:, start:].tolist()
        for request, prompt, tokens in zip(requests, fitted, rows, strict=True):
            job = plan.job(request, prompt)
            replay(job, tokens)
            replies.append(builder.reply(request, job, plan, prompt.truncated))
        return replies
