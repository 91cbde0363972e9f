"""The `hf` backend: models that transformers can load, run on this machine. See docs/models.md."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, cast

import lm_eval.models.hf  # noqa: F401 (it imports the libraries below, more quickly)

# isort: split
import torch

from lm_eval.core.backend import Backend
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.records import DEFAULT_MAX_TOKENS, Chat, Generation, Prompt, Reply, Request
from lm_eval.inference.architectures import find_patch, find_patched_library
from lm_eval.models.hf import defaults, info, rules
from lm_eval.models.hf.checkpoint import Checkpoint
from lm_eval.models.hf.execution import Execution
from lm_eval.models.hf.generation import JobBuilder
from lm_eval.models.hf.hooks import overridden, refuse_uncalled_overrides
from lm_eval.models.hf.options import Options, choose_device, read_options
from lm_eval.models.hf.settings import check_settings
from lm_eval.models.hf.setup import (
    auto_class,
    find_backend,
    open_tokenizer,
    refuse_unknown_arguments,
)
from lm_eval.models.hf.tally import Tally
from lm_eval.models.hf.weights import Weights
from lm_eval.models.loading import launched
from lm_eval.models.template import TemplateLM, TokenRequest
from lm_eval.models.tokenization import ChatRenderer, check_budget

if TYPE_CHECKING:
    from torch import Tensor, dtype


class _NoModelError(UsageError, TypeError):
    """Upstream's `pretrained` is required, and wrappers catch the TypeError of leaving it out."""


class HFLM(Backend, TemplateLM):
    """`pretrained` is a name on the hub, a folder or a loaded model, which is left as it is.

    A subclass that overrides a list method, or one of the hooks at the end of this class, is run
    on the plain path and through its overrides. So is a patch of this class.
    """

    # On the class, because subclasses in the wild skip `__init__`.
    AUTO_MODEL_CLASS: Any = None
    add_bos_token: bool | None = None
    corrections = Corrections()
    custom_prefix_token_id: int | None = None
    max_batch_size = 64
    revision = "main"
    softmax_dtype: "dtype | None" = None
    think_end_token: str | int | None = None
    truncation: bool | None = False
    _batch_size: int | str = "auto"
    _checkpoint: Checkpoint | None = None
    _config: Any = None
    _max_length: int | None = None
    _options = Options(softmax_dtype=torch.float32)
    _patch_at_load: str | None = None

    def __init__(self, pretrained: Any = None, backend: str = "default", **arguments: Any) -> None:
        refuse_uncalled_overrides(self)
        self.corrections = Corrections.take_from(arguments)
        self._exact_boundary = self.corrections.on("exact_boundary")
        self._options = options = read_options({"backend": backend, **arguments})
        if options.softmax_dtype is None and self.corrections.on("float32_scores"):
            self._options = options.model_copy(update={"softmax_dtype": torch.float32})
        self.pretrained = pretrained
        if pretrained is None or pretrained == "":
            raise _NoModelError("Name the model: --model_args pretrained=<hub name or folder>.")
        if isinstance(pretrained, str | PathLike):
            if place := launched():
                self._rank, self._world_size = place.rank, place.size
            self._device = choose_device(options.device, place.local_rank if place else None)
            self._checkpoint = Checkpoint(str(pretrained), options)
            self._config = self._checkpoint.config
        else:
            refuse_unknown_arguments(options)
            self._model = pretrained
            self._device = getattr(pretrained, "device", None) or choose_device(options.device)
            self._config = getattr(pretrained, "config", None)
        self.backend = find_backend(self._config, options)
        self.tokenizer = open_tokenizer(self._checkpoint or pretrained, options)
        self.add_bos_token = options.add_bos_token
        self.custom_prefix_token_id = options.prefix_token_id
        self.max_batch_size = options.max_batch_size or self.max_batch_size
        self.revision = options.revision
        self.softmax_dtype = options.softmax_dtype
        self.think_end_token = options.think_end_token
        self.truncation = options.truncation
        self._batch_size = options.batch_size or "auto"
        self._max_length = options.max_length

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        weights = self._weights
        is_ours = weights.module is not None and not weights.shared
        if is_ours and find_patch(weights.module) != self._patch_at_load:
            weights.hand_out()  # its path was chosen before the patch
        for request, reply in Execution(self, overridden(self)).stream(requests):
            rows = self._touched_by(request)
            yield request, replace(reply, caveats=reply.caveats + rows) if rows else reply

    def check_requests(self, requests: Sequence[Request]) -> None:
        scored = {request.id.task for request in requests if request.kind == "loglikelihood"}
        if scored and self._options.enable_thinking:
            raise UsageError(
                "With enable_thinking=True the model must reason before it answers, so the "
                f"log-likelihoods of bare choices mean nothing ({', '.join(sorted(scored))}). "
                "Use generative tasks, or enable_thinking=False."
            )
        for generation in {request.generation for request in requests if request.generation}:
            if "_model_generate" not in overridden(self):
                check_settings(generation)
            if self.backend == "causal":
                check_budget(rules.generation_rules(self).budget(generation), self.max_length)

    def identity(self) -> Mapping[str, Any] | None:
        unknown = self._weights.shared or self._options.allow_missing_weights
        if self._checkpoint is None or unknown or overridden(self):
            return None
        if find_patched_library(self._config):
            return None
        return info.identity(self, self._checkpoint)

    def would_correct(self, request: Request, reply: Reply) -> bool:
        if rules.generation_rules(self).would_correct(request, reply):
            return True
        if request.generation:
            return rules.would_generate_otherwise(self, request.generation, reply)
        is_widened = self._options.softmax_dtype != self.softmax_dtype
        dtype = self._options.mixed_precision_dtype or info.dtype_of(self)
        return is_widened and not str(dtype).endswith("float32")

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        plan = self._job_builder().plan(generation)
        values = dict(plan.settings.values)
        return {
            "until": list(generation.stops),
            "max_gen_toks": values.pop("max_new_tokens", plan.budget or "auto"),
            "do_sample": generation.do_sample,
            "temperature": 0.0,
            **values,
        }

    def count_tokens(self, requests: Sequence[Request]) -> list[int] | None:
        texts = [cast(str, request.prompt) + request.continuation for request in requests]
        encode = rules.scoring_rules(self, self._options, overridden(self)).encode
        return [len(tokens) for tokens in encode(texts, None)]

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        if overridden(self, ["apply_chat_template"]):
            return super().render_chat(chat, template=template, now=now)
        return self._chat.render_chat(chat, template, now)

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        return self._chat.render(chat_history, add_generation_prompt)

    def get_model_info(self) -> Mapping[str, Any]:
        return info.model_info(self)

    def get_tokenizer_info(self) -> Mapping[str, Any]:
        return info.tokenizer_info(self)

    def get_execution_info(self) -> Mapping[str, Any]:
        return {"device": str(self.device), **self._tally.summary()}

    def close(self) -> None:
        self._weights.release()

    @property
    def model(self) -> Any:
        """Loads the weights. Whoever has them can change them, so no reply is reused after this."""
        return self._model

    @property
    def config(self) -> Any:
        return getattr(self._weights.module, "config", self._config)

    @property
    def eot_token_id(self) -> int:
        return cast(int, self.tokenizer.eos_token_id)

    @property
    def prefix_token_id(self) -> int:
        candidates = (self.custom_prefix_token_id, getattr(self.tokenizer, "bos_token_id", None))
        return next((token for token in candidates if token is not None), self.eot_token_id)

    @property
    def max_length(self) -> int:
        return self._max_length or rules.find_window(self.config, self.tokenizer)

    @property
    def max_gen_toks(self) -> int:
        return DEFAULT_MAX_TOKENS

    @property
    def batch_size(self) -> int | str:
        return self._batch_size

    @property
    def tokenizer_name(self) -> str:
        return str(getattr(self.tokenizer, "name_or_path", "")).replace("/", "__")

    @property
    def _model(self) -> Any:
        return self._weights.hand_out()

    @_model.setter
    def _model(self, model: Any) -> None:
        self._weights = Weights.lent(model)

    @cached_property
    def _weights(self) -> Weights:
        def load() -> Any:
            if self._checkpoint is None:
                return None
            keep = self.corrections.on("keep_output_head")
            model = self._checkpoint.load(
                self._auto_class(), self._device, len(self.tokenizer), keep_output_head=keep
            )
            self._patch_at_load = find_patch(model)
            return model

        return Weights(load)

    @cached_property
    def _tally(self) -> Tally:
        return Tally()

    @cached_property
    def _chat(self) -> ChatRenderer:
        return ChatRenderer(self.tokenizer, self._options.template_arguments, self.corrections)

    def _auto_class(self) -> Any:
        return self.AUTO_MODEL_CLASS or auto_class(self.backend)

    def _job_builder(self) -> JobBuilder:
        owner = self._checkpoint if self._weights.module is None else self._weights.module
        return rules.job_builder(self, getattr(owner, "generation_config", None))

    def _touched_by(self, request: Request) -> tuple[str, ...]:
        """The corrections that the loaded weights call for."""
        head = ("keep_output_head",) if self._checkpoint and self._checkpoint.has_own_head else ()
        dtype = self._options.mixed_precision_dtype or self._weights.dtype
        is_rounded = dtype != torch.float32 and not (request.generation or self.softmax_dtype)
        return (*head, "float32_scores") if is_rounded else head

    # Upstream's hooks.

    def tok_encode(
        self,
        string: str,
        add_special_tokens: bool | None = None,
        left_truncate_len: int | None = None,
        **ignored: Any,
    ) -> list[int]:
        (tokens,) = rules.encoder(self).encode_many([string], add_special_tokens)
        return tokens[-left_truncate_len:] if left_truncate_len else tokens

    def tok_batch_encode(
        self,
        strings: list[str],
        padding_side: str = "left",
        left_truncate_len: int | None = None,
        truncation: bool | None = False,
    ) -> tuple["Tensor", "Tensor"]:
        """Padded tokens, and their attention mask."""
        return defaults.batch_encode(self, strings, padding_side, left_truncate_len, truncation)

    def tok_decode(self, tokens: Any, skip_special_tokens: bool = True) -> str:
        return cast(str, self.tokenizer.decode(tokens, skip_special_tokens=skip_special_tokens))

    def _model_call(
        self, inps: "Tensor", attn_mask: "Tensor | None" = None, labels: "Tensor | None" = None
    ) -> "Tensor":
        """Logits for a right-padded batch. Only a seq2seq model gets the mask and labels."""
        return defaults.model_call(self, inps, attn_mask, labels)

    def _model_generate(
        self, context: "Tensor", max_length: int, stop: list[str], **generation_kwargs: Any
    ) -> "Tensor":
        """The prompts, followed by the new tokens."""
        return defaults.model_generate(self, context, max_length, stop, generation_kwargs)

    def _loglikelihood_tokens(
        self, requests: list[TokenRequest], disable_tqdm: bool = False, **ignored: Any
    ) -> list[tuple[float, bool]]:
        scored = Execution(self, overridden(self)).score_tokens(requests)
        scores = [score for _, score, _ in sorted(scored, key=lambda result: result[0])]
        if error := next((score.error for score in scores if score.error), None):
            raise EvalError(error)
        return [(score.logprob, score.is_greedy) for score in scores]
