"""The `hf` backend: models that transformers can load, run on this machine. See docs/models.md."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from os import PathLike
from typing import Any, cast

import lm_eval.models.hf  # noqa: F401 (it imports the libraries below, more quickly)

# isort: split
import torch
import transformers
from torch import Tensor
from transformers.models.auto.modeling_auto import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES

from lm_eval.core import REPLIES_VERSION
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import EvalError, UsageError, flags
from lm_eval.core.records import Generation, Reply, Request
from lm_eval.inference.architectures import find_patch, find_patched_library
from lm_eval.inference.engine import Engine
from lm_eval.inference.fallback import StopWhen, generate_arguments
from lm_eval.inference.jobs import GenerationJob, Route, Score, ScoringJob, count_distinct, pack
from lm_eval.inference.model_runner import arithmetic
from lm_eval.models.adapter import TemplateLM
from lm_eval.models.hf.checkpoint import Checkpoint, open_tokenizer
from lm_eval.models.hf.execution import (
    ExecutionStats,
    HookRunner,
    Weights,
    overridden,
    why_overridden,
)
from lm_eval.models.hf.generation import SETTING_NAMES, JobBuilder, check_settings, kept_markers
from lm_eval.models.hf.options import HfOptions, choose_device
from lm_eval.models.loading import launched, refuse_uncalled_hooks
from lm_eval.models.token_backend import RoutedReply, ScoringWindow, TokenBackend
from lm_eval.models.tokenization import TokenPair, TokenRequest, padding_token_id, split_pairs

_DEFAULT_WINDOW = 2048
_NO_LIMIT = 10**20  # a tokenizer without a limit reports 1e30
_TOKENISED_AT_ONCE = 8192  # requests, which Ctrl-C or a failed load must wait for
_UNCALLED_HOOKS = ("_create_tokenizer", "_get_config", "_select_cont_toks")
_LOADING_ARGUMENTS = {
    *("revision", "dtype", "trust_remote_code", "subfolder", "peft", "delta", "gguf_file"),
    *("gptqmodel", "autogptq", "quantization_config", "parallelize", "device_map"),
    *("max_memory_per_gpu", "max_cpu_memory", "offload_folder"),
}
# These change replies, so they are in the identity. The rest change speed, or are in the prompt.
_ATTRIBUTES = (
    *("add_bos_token", "backend", "max_gen_toks", "max_length", "prefix_token_id"),
    *("softmax_dtype", "think_end_token", "truncation"),
)
_OPTIONS = ("fast", "mixed_precision_dtype")
# The journal knows which corrections were on. These keys stay so that 0.5.0's replies match.
_SWITCHES = ("exact_boundary", "keep_output_head", "strict_reasoning")


class _NoModelError(UsageError, TypeError):
    """Upstream's `pretrained` is required, and wrappers catch the TypeError of leaving it out."""


class HFLM(TokenBackend, TemplateLM):
    """`pretrained` is a name on the hub, a folder or a loaded model, which is left as it is.

    A subclass that overrides a list method, or one of the hooks at the end of this class, is run
    on the plain path and through its overrides. So is a patch of this class.
    """

    # On the class, because subclasses in the wild skip `__init__`.
    AUTO_MODEL_CLASS: Any = None
    max_batch_size = 64
    revision = "main"
    softmax_dtype: torch.dtype | None = None
    truncation: bool | None = False
    _batch_size: int | str = "auto"
    _checkpoint: Checkpoint | None = None
    _config: Any = None
    _max_length: int | None = None
    _options = HfOptions(softmax_dtype=torch.float32)
    _patch_at_load: str | None = None

    def __init__(self, pretrained: Any = None, backend: str = "default", **arguments: Any) -> None:
        advice = "Build the model and the tokenizer, and pass them as `pretrained` and `tokenizer`."
        refuse_uncalled_hooks(type(self), _UNCALLED_HOOKS, advice)
        self.corrections = Corrections.take_from(arguments)
        self._exact_boundary = self.corrections.on("exact_boundary")
        self._options = options = HfOptions.read({"backend": backend, **arguments})
        super().__init__(options)
        if options.softmax_dtype is None and self.corrections.on("float32_scores"):
            self._options = options.model_copy(update={"softmax_dtype": torch.float32})
        self.pretrained = pretrained
        if pretrained is None or pretrained == "":
            raise _NoModelError(
                f"Name the model: {flags().model_args} pretrained=<hub name or folder>."
            )
        if isinstance(pretrained, str | PathLike):
            if place := launched():
                self._rank, self._world_size = place.rank, place.size
            self._device = choose_device(options.device, place.local_rank if place else None)
            self._checkpoint = Checkpoint(str(pretrained), options)
            self._config = self._checkpoint.config
        else:
            options.check_for_loaded_model()
            self._model = pretrained
            self._device = getattr(pretrained, "device", None) or choose_device(options.device)
            self._config = getattr(pretrained, "config", None)
        trust = {"trust_remote_code": options.trust_remote_code}
        self._get_backend(config=self._config, backend=options.backend, **trust)
        self.tokenizer = open_tokenizer(self._checkpoint or pretrained, options)
        self.max_batch_size = options.max_batch_size or self.max_batch_size
        self.revision = options.revision
        self.softmax_dtype = options.softmax_dtype
        self.truncation = options.truncation
        self._batch_size = options.batch_size or "auto"
        self._max_length = options.max_length
        if self._checkpoint and overridden(self, ["_create_model"]):
            loading = {"revision": options.revision, "dtype": "auto", **trust, **arguments}
            names = loading.keys() - (HfOptions.model_fields.keys() - _LOADING_ARGUMENTS)
            self._create_model(pretrained=str(pretrained), **{n: loading[n] for n in names})
            if not self._weights.shared:
                raise UsageError(f"{type(self).__name__}._create_model must set self._model.")

    def identity(self) -> Mapping[str, Any] | None:
        unknown = self._weights.shared or self._options.allow_missing_weights
        if not self._checkpoint or unknown or overridden(self):
            return None
        if find_patched_library(self._config):
            return None
        described = {
            "class": type(self).__qualname__,
            # A release of any of these may fix a fault, or change the arithmetic.
            "versions": {
                "lm_eval": REPLIES_VERSION,
                "torch": torch.__version__,
                "transformers": transformers.__version__,
            },
            "checkpoint": self._checkpoint.fingerprint(),
            "arguments": self._checkpoint.arguments,
            "tokenizer": _tokenizer_digest(self.tokenizer),
            "dtype": self._configured_dtype(),
            "device": torch.device(self.device).type,
            **{name: getattr(self, name) for name in _ATTRIBUTES},
            **{name: getattr(self._options, name) for name in _OPTIONS},
            **{name: self.corrections.asked_for(name) for name in _SWITCHES},
            "use_generation_config": not self.corrections.asked_for("task_generation_settings"),
        }
        return cast(dict[str, Any], json.loads(json.dumps(described, default=str)))

    def would_correct(self, request: Request, reply: Reply) -> bool:
        if super().would_correct(request, reply):
            return True
        if request.generation:
            builder = self._job_builder()
            # Markers that are special tokens left no trace in the saved text.
            shown = [marker for marker in builder.markers if marker in builder.rules.chat_template]
            is_lost = any(self.tok_decode(self.tok_encode(text, False)) != text for text in shown)
            return is_lost or builder.would_correct(request.generation, reply)
        is_widened = self._options.softmax_dtype != self.softmax_dtype
        dtype = self._options.mixed_precision_dtype or self._configured_dtype()
        return is_widened and not str(dtype).endswith("float32")

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        plan = self._job_builder().plan(generation)
        values = dict(plan.settings)
        return {
            "until": list(generation.stops),
            "max_gen_toks": values.pop("max_new_tokens", plan.budget or "auto"),
            "do_sample": generation.do_sample,
            "temperature": 0.0,
            **values,
        }

    def get_model_info(self) -> Mapping[str, Any]:
        weights, checkpoint = self._weights, self._checkpoint
        if weights.dtype is None and checkpoint:
            count = int(checkpoint.build_empty(self._auto_class()).num_parameters())
            dtype = self._configured_dtype()
        else:
            count = weights.parameter_count or -1
            dtype = str(getattr(weights.module, "dtype", weights.dtype or ""))
        added = {"peft": checkpoint.adapter, "delta": checkpoint.delta} if checkpoint else {}
        return {
            "model_num_parameters": count,
            "model_dtype": dtype,
            "model_revision": self.revision,
            "model_sha": (checkpoint and checkpoint.commit) or "",
            **{f"{kind}_sha": files.commit or "" for kind, files in added.items() if files},
            **self._tool_info(),
        }

    def get_execution_info(self) -> Mapping[str, Any]:
        return {"device": str(self.device), **self._stats.summary()}

    def close(self) -> None:
        if not self._options.allow_missing_weights:  # a reload would draw other random weights
            self._weights.release()

    @property
    def model(self) -> Any:
        """Loads the weights. Whoever has them can change them, so no reply is reused after this."""
        return self._model

    @property
    def config(self) -> Any:
        return getattr(self._weights.module, "config", self._config)

    @property
    def max_length(self) -> int:  # type: ignore[override]
        return self._max_length or _find_window(self.config, self.tokenizer)

    @property
    def batch_size(self) -> int | str:
        return self._batch_size

    @property
    def tokenizer_name(self) -> str:
        return str(getattr(self.tokenizer, "name_or_path", "")).replace("/", "__")

    # The weights.

    @property
    def _model(self) -> Any:
        return self._weights.hand_out()

    @_model.setter
    def _model(self, model: Any) -> None:
        self._weights = Weights.lent(model)

    @cached_property
    def _weights(self) -> Weights:
        return Weights(self._model_from_checkpoint)

    def _model_from_checkpoint(self) -> Any:
        if self._checkpoint is None:
            return None
        keep = self.corrections.on("keep_output_head")
        model = self._checkpoint.load(
            self._auto_class(), self._device, len(self.tokenizer), keep_output_head=keep
        )
        self._patch_at_load = find_patch(model)
        return model

    def _auto_class(self) -> Any:
        causal, seq2seq = transformers.AutoModelForCausalLM, transformers.AutoModelForSeq2SeqLM
        return self.AUTO_MODEL_CLASS or (causal if self.backend == "causal" else seq2seq)

    def _configured_dtype(self) -> str:
        return str(self._options.dtype or getattr(self._config, "dtype", None) or "auto")

    def _drop_stale_engine(self) -> None:
        """Drop the engine if a caller may have changed the model since the engine was built."""
        weights = self._weights
        if weights.module is None:
            return
        if weights.shared or find_patch(weights.module) != self._patch_at_load:
            weights.hand_out()

    def _inference_engine(self) -> Engine:
        is_fixed = str(self.batch_size).isdecimal()
        return self._weights.engine(
            self._options,
            self.device,
            batch=int(self.batch_size) if is_fixed else self.max_batch_size,
            # Unless the user sets a size, only memory bounds the pool.
            window=self.max_length if is_fixed or self._options.max_batch_size else None,
            seq2seq=self.backend == "seq2seq",
        )

    # Requests go to the engine, or through a subclass's overrides.

    @cached_property
    def _stats(self) -> ExecutionStats:
        return ExecutionStats()

    def _answer_requests(self, requests: Sequence[Request]) -> Iterator[RoutedReply]:
        self._drop_stale_engine()
        for request, reply, route in super()._answer_requests(requests):
            if route:
                self._stats.routes[route] += 1
            if request.generation:
                self._stats.generated_tokens += reply.tokens_out or 0
            yield request, reply, route

    def _tokenise_requests(self, requests: Sequence[Request]) -> dict[Request, list[TokenPair]]:
        """The weights load meanwhile, since both spend most of their time outside Python."""
        tokenise = super()._tokenise_requests
        _ = self.prefix_token_id  # a subclass may load the model for it, so not on the other thread
        if self._weights.module is not None or overridden(self):
            return tokenise(requests)
        starts, pool = range(0, len(requests), _TOKENISED_AT_ONCE), ThreadPoolExecutor(1)
        try:
            parts = pool.map(tokenise, [requests[i : i + _TOKENISED_AT_ONCE] for i in starts])
            self._weights.load()
            return {request: pairs for part in parts for request, pairs in part.items()}
        finally:
            pool.shutdown(cancel_futures=True)

    def _score_pairs(
        self, requests: Sequence[TokenRequest]
    ) -> Iterator[tuple[int, Score, Route | None]]:
        if not overridden(self, ["_loglikelihood_tokens"]):
            yield from super()._score_pairs(requests)
            return
        # Requests share their lists, and an override may change them.
        own = [(texts, list(context), list(tail)) for texts, context, tail in requests]
        results = self._loglikelihood_tokens(own, disable_tqdm=True)
        route = Route("plain", why_overridden(self))
        for index, (logprob, is_greedy) in zip(range(len(requests)), results, strict=True):
            yield index, Score(float(logprob), bool(is_greedy)), route

    def _run_scoring(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score, Route]]:
        self._stats.distinct_positions += count_distinct(job.packed for job in jobs)
        if self.backend != "causal":
            self._stats.distinct_positions += sum(len(job.targets) for job in jobs)
        if overridden(self):
            return HookRunner(self).score(jobs)
        engine = self._inference_engine()
        return self._stats.run(engine.score(jobs), engine.runner.model, engine)

    def _answer_generation(self, requests: Sequence[Request]) -> Iterator[RoutedReply]:
        builder = self._job_builder()
        if overridden(self):
            return HookRunner(self).generate(requests, builder)
        return builder.answer(requests, self._run_generation)

    def _run_generation(
        self, jobs: Sequence[GenerationJob]
    ) -> Iterator[tuple[GenerationJob, Route]]:
        stats, single = self._stats, [job for job in jobs if not job.continues_later]
        stats.distinct_positions += count_distinct(pack(job.prompt) for job in single)
        engine = self._inference_engine()
        for job, route in stats.run(engine.generate(jobs), engine.runner.model, engine):
            if job.continues_later:
                stats.distinct_positions += stats.conversations.add(job.tokens()[:-1])
            else:
                stats.distinct_positions += len(job.generated[:-1])
            yield job, route

    def _caveats_for(self, request: Request) -> tuple[str, ...]:
        """The corrections that the loaded weights call for."""
        head = ("keep_output_head",) if self._checkpoint and self._checkpoint.has_own_head else ()
        dtype = self._options.mixed_precision_dtype or self._weights.dtype
        is_rounded = dtype != torch.float32 and not (request.generation or self.softmax_dtype)
        return (*head, "float32_scores") if is_rounded else head

    # The rules of tokenising and generating, which overrides can change too.

    def _scoring_window(self) -> ScoringWindow:
        return ScoringWindow(self.max_length, self.backend == "causal")

    def _encode_texts(self, texts: Sequence[str], special: bool | None = None) -> list[list[int]]:
        encode = self._encode_each if overridden(self, ["tok_encode"]) else super()._encode_texts
        return encode(texts, special)

    def _encode_prompts(self, texts: Sequence[str]) -> list[list[int]]:
        encoder, causal = self._text_encoder(), self.backend == "causal"
        return encoder.encode_prompts(texts) if causal else encoder.encode_many(texts, True)

    def _decode_tokens(self, tokens: list[int], skip_special: bool = False) -> str:
        return self.tok_decode(tokens, skip_special_tokens=skip_special)

    def _split_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[TokenPair]:
        split: Callable[..., list[TokenPair]]
        if overridden(self, ["tok_encode"]):
            prefix = self.prefix_token_id
            split = partial(split_pairs, encode=self._encode_each, prefix_token_id=prefix)
        else:
            split = self._text_encoder().split_pairs
        causal, exact = self.backend == "causal", self.corrections.on("exact_boundary")
        split = partial(split, decode=self.tok_decode, causal=causal, exact_boundary=exact)
        if not overridden(self, ["_encode_pair"]):
            return split(pairs)
        # Upstream never shows this hook an empty context.
        return [TokenPair(*self._encode_pair(*p)) if p[0] else split([p])[0] for p in pairs]

    def _check_generation(self, generation: Generation) -> None:
        if not overridden(self, ["_model_generate"]):
            check_settings(generation)

    def _job_builder(self) -> JobBuilder:
        rules = self._generation_rules()
        owner = self._checkpoint if self._weights.module is None else self._weights.module
        return JobBuilder(
            rules,
            self._encode_prompts,
            self._decode_tokens,
            self.max_length,
            causal=self.backend == "causal",
            keep_first=min(self.tokenizer.model_max_length, 2**62) if self.truncation else None,
            generation_config=getattr(owner, "generation_config", None),
            markers=kept_markers(rules, end_is_token_id=isinstance(self.think_end_token, int)),
            count_tokens=lambda text: len(self._text_encoder().encode_many([text], False)[0]),
        )

    # Upstream's hooks, for a subclass that leaves them alone or calls `super()`.

    @cached_property
    def vocab_size(self) -> int:
        return int(self.tokenizer.vocab_size)

    @property
    def batch_size_per_gpu(self) -> int | str:
        return self.batch_size

    @batch_size_per_gpu.setter
    def batch_size_per_gpu(self, size: int | str) -> None:
        self._batch_size = size

    def _get_backend(self, config: Any, backend: str = "default", **ignored: Any) -> None:
        self.backend = _backend_for(config) if backend == "default" else backend

    def _create_model(self, pretrained: str, **arguments: Any) -> None:
        self._checkpoint = Checkpoint(pretrained, HfOptions.read(arguments))
        self._model = self._model_from_checkpoint()

    def tok_encode(
        self,
        string: str,
        add_special_tokens: bool | None = None,
        left_truncate_len: int | None = None,
        **ignored: Any,
    ) -> list[int]:
        (tokens,) = self._text_encoder().encode_many([string], add_special_tokens)
        return tokens[-left_truncate_len:] if left_truncate_len else tokens

    def tok_batch_encode(
        self,
        strings: list[str],
        padding_side: str = "left",
        left_truncate_len: int | None = None,
        truncation: bool | None = False,
    ) -> tuple[Tensor, Tensor]:
        """Padded tokens, and their attention mask."""
        end = min(self.tokenizer.model_max_length, 2**62) if truncation else None
        start = -(left_truncate_len or 0)
        encoded = [tokens[:end][start:] for tokens in self._encode_prompts(strings)]
        shape = len(encoded), max(map(len, encoded))
        inputs = torch.full(shape, padding_token_id(self.tokenizer) or 0)
        mask = torch.zeros_like(inputs)
        for row, tokens in enumerate(encoded):
            columns = slice(-len(tokens), None) if padding_side == "left" else slice(len(tokens))
            inputs[row, columns], mask[row, columns] = torch.tensor(tokens), 1
        return inputs, mask

    def tok_decode(self, tokens: Any, skip_special_tokens: bool = True) -> str:
        return cast(str, self.tokenizer.decode(tokens, skip_special_tokens=skip_special_tokens))

    def _model_call(
        self, inps: Tensor, attn_mask: Tensor | None = None, labels: Tensor | None = None
    ) -> Tensor:
        """Logits for a right-padded batch. Only a seq2seq model gets the mask and labels."""
        arguments = {} if labels is None else {"attention_mask": attn_mask, "labels": labels}
        with torch.no_grad(), arithmetic(inps.device, self._options.mixed_precision_dtype):
            return cast(Tensor, self.model(inps, **arguments).logits)

    def _model_generate(
        self, context: Tensor, max_length: int, stop: list[str], **generation_kwargs: Any
    ) -> Tensor:
        """The prompts, followed by the new tokens."""
        settings = {k: v for k, v in generation_kwargs.items() if k in SETTING_NAMES}
        others = {k: v for k, v in generation_kwargs.items() if k not in SETTING_NAMES}
        plan = self._job_builder().plan(Generation.from_kwargs({**settings, "until": stop}))
        start = context.shape[1] if self.backend == "causal" else 1
        prompts = map(self._decode_tokens, context.tolist())
        tests = [partial(plan.stop_rule.is_hit, prompt) for prompt in prompts]
        sampling = bool(plan.decoding.temperature)
        arguments = generate_arguments(self.model, plan.decoding, sampling=sampling) | {
            "max_length": None,
            "max_new_tokens": generation_kwargs.get("max_new_tokens") or max_length - start,
            "stopping_criteria": [StopWhen(start, tests)],
        }
        with arithmetic(context.device, self._options.mixed_precision_dtype):
            return cast(Tensor, self.model.generate(input_ids=context, **(arguments | others)))

    def _loglikelihood_tokens(
        self, requests: list[TokenRequest], disable_tqdm: bool = False, **ignored: Any
    ) -> list[tuple[float, bool]]:
        self._drop_stale_engine()
        scored = super()._score_pairs(requests)
        scores = [score for _, score, _ in sorted(scored, key=lambda result: result[0])]
        if error := next((score.error for score in scores if score.error), None):
            raise EvalError(error)
        return [(score.logprob, score.is_greedy) for score in scores]


def _backend_for(config: Any) -> str:
    family = getattr(config, "model_type", None)
    return "seq2seq" if family in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES else "causal"


def _find_window(config: Any, tokenizer: Any) -> int:
    config = getattr(config, "text_config", None) or config
    names = ("n_positions", "max_position_embeddings", "n_ctx")
    limits = [getattr(config, name, None) for name in names]
    limits.append(getattr(tokenizer, "model_max_length", None))
    return next((int(n) for n in limits if n and n < _NO_LIMIT), _DEFAULT_WINDOW)


def _tokenizer_digest(tokenizer: Any) -> str:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = backend.to_str() if backend else sorted(tokenizer.get_vocab().items())
    described = (type(tokenizer).__name__, tokenizer.special_tokens_map, rules)
    return hashlib.sha256(repr(described).encode()).hexdigest()
