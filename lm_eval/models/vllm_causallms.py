"""The `vllm` backend. See docs/scaling.md."""

import dataclasses
import inspect
import logging
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, cast

from pydantic import PositiveInt

from lm_eval.core.backend import Capabilities
from lm_eval.core.corrections import Corrections, TouchedChat
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Chat, Prompt, Request
from lm_eval.models.engines.backend import EngineBackend, explained
from lm_eval.models.engines.engine import Engine
from lm_eval.models.engines.files import adapter_targets
from lm_eval.models.engines.generation import Dialect
from lm_eval.models.engines.options import Location, Options, read_options, refuse_unknown
from lm_eval.models.engines.vllm_engine import Shortcuts, VllmEngine
from lm_eval.models.tokenization import ChatRenderer

logger = logging.getLogger(__name__)

_ALIASES = {"max_length": "max_model_len", "model": "pretrained"}
_PASSED_ON = {
    *("max_model_len", "revision", "seed", "tokenizer", "tokenizer_mode", "tokenizer_revision"),
    "trust_remote_code",
}


class VllmOptions(Options):
    tokenizer: Location | None = None
    tokenizer_revision: str | None = None
    data_parallel_size: PositiveInt = 1
    swap_space: Any = None  # vLLM no longer has it, and old commands still pass it


class VLLM(EngineBackend):
    """Arguments that are not the backend's own go to `vllm.LLM`."""

    capabilities = Capabilities(is_engine=True, workers_argument="data_parallel_size")
    package = "vllm"
    oldest_version = "0.18"
    pace_arguments = frozenset(
        {"data_parallel_size", "device", "disable_log_stats", "distributed_executor_backend"}
        | {"download_dir", "gpu_memory_utilization", "hf_token", "kv_cache_memory_bytes"}
        | {"max_num_batched_tokens", "max_num_seqs", "swap_space"}
    )
    _options: VllmOptions

    def __init__(self, pretrained: Any = None, **arguments: Any) -> None:
        self.corrections = Corrections.take_from(arguments)
        options = read_options(VllmOptions, {"pretrained": pretrained, **arguments}, _ALIASES)
        if options.data_parallel_size > 1:
            raise UsageError(
                "One object is one engine. For data_parallel_size above 1, pass "
                'model="vllm" and model_args to simple_evaluate, which starts the workers.'
            )
        if options.device:
            logger.warning("vLLM ignores `device`. Choose its GPUs with CUDA_VISIBLE_DEVICES.")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        super().__init__(options)
        from vllm import envs

        with explained(f"set vLLM up for {options.pretrained!r}"):
            self._config = self._read_model_config()
            self._tokenizer_source = str(self._config.tokenizer), self._config.tokenizer_revision
            self.tokenizer = self._load_tokenizer()
        self.max_length = int(self._config.max_model_len)
        self._longest_prompt = self.max_length - 1  # even scoring generates one token
        self._dtype = str(self._config.dtype)
        most_stops = getattr(envs, "VLLM_MAX_STOP_STRINGS", None)
        self._dialect = Dialect("max_tokens", "seed", most_stops, stops_in_reasoning=False)

    def check_requests(self, requests: Sequence[Request]) -> None:
        super().check_requests(requests)
        if any(request.kind != "generate_until" for request in requests):
            self._check_scoring()

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        text = super().render_chat(chat, template=template, now=now)
        if "enable_thinking" not in str(self._chat_tokenizer.chat_template):
            return text
        other = self._renderer(as_upstream=self.corrections.on("template_thinking"))
        is_same = other.render_chat(chat, template, now) == text
        return text if is_same else TouchedChat.by("template_thinking", cast(str, text))

    @cached_property
    def _chat(self) -> ChatRenderer:
        return self._renderer(as_upstream=not self.corrections.on("template_thinking"))

    def _renderer(self, *, as_upstream: bool) -> ChatRenderer:
        arguments = {"enable_thinking": None} if as_upstream else {}
        arguments |= self._options.template_arguments
        return ChatRenderer(self._chat_tokenizer, arguments, self.corrections)

    def _check_scoring(self) -> None:
        mode = self._options.for_engine.get("logprobs_mode", "raw_logprobs")
        if mode != "raw_logprobs":
            raise UsageError(f"With logprobs_mode={mode}, vLLM gives no log-likelihoods. Drop it.")
        adapter = self._options.lora_local_path
        with explained(f"read the adapter {adapter!r}"):
            if adapter and "lm_head" in adapter_targets(adapter):
                raise UsageError(
                    "vLLM can't apply an adapter's lm_head to a prompt's log-probabilities, so "
                    "the scores would be wrong. Merge the adapter into the model."
                )

    def _engine_arguments(self) -> dict[str, Any]:
        options = self._options
        return {
            "model": options.pretrained,
            **options.model_dump(include=_PASSED_ON, exclude_none=True),
            **({"max_num_seqs": options.max_batch_size} if options.max_batch_size else {}),
            **options.for_engine,
            **({"enable_lora": True} if options.lora_local_path else {}),
        }

    def _read_model_config(self) -> Any:
        """vLLM's own reading of the checkpoint, which needs no weights."""
        from vllm import LLM, EngineArgs

        fields = {field.name for field in dataclasses.fields(EngineArgs)}
        refuse_unknown(self._options, {*fields, *inspect.signature(LLM).parameters})
        arguments = {k: v for k, v in self._engine_arguments().items() if k in fields}
        return EngineArgs(**arguments).create_model_config()

    def _load_tokenizer(self) -> Any:
        from transformers import PreTrainedTokenizerBase
        from vllm.tokenizers import get_tokenizer

        name, revision = self._tokenizer_source
        given = self._options.model_dump(
            include={"add_bos_token", "trust_remote_code"}, exclude_none=True
        )
        mode = self._options.tokenizer_mode
        tokenizer = get_tokenizer(name, tokenizer_mode=mode, revision=revision, **given)
        if isinstance(tokenizer, PreTrainedTokenizerBase):
            return tokenizer
        # Mistral's own can't read the special tokens in a rendered chat back from text.
        logger.warning("Prompts are encoded by the Hugging Face tokenizer of %s.", name)
        return get_tokenizer(name, tokenizer_mode="hf", revision=revision, **given)

    @cached_property
    def _chat_tokenizer(self) -> Any:
        from vllm.renderers.hf import resolve_chat_template

        # vLLM also looks in a multimodal model's processor, and has templates of its own.
        if not isinstance(self.tokenizer.chat_template, Mapping):
            self.tokenizer.chat_template = resolve_chat_template(
                self.tokenizer, chat_template=None, tools=None, model_config=self._config
            )
        return self.tokenizer

    def _check_parameters(self, parameters: Mapping[str, Any]) -> None:
        from vllm import SamplingParams

        SamplingParams(**parameters)

    def _start_engine(self) -> Engine:
        return self._open(VllmEngine, self._options.batch_size)

    def _open(self, engine: type[VllmEngine], most_running: int | None) -> Engine:
        options = self._options
        shortcuts = Shortcuts(
            candidates=options.fast and not self._is_older_than("0.20"),
            late_start=options.fast and not self._is_older_than("0.34"),
        )
        arguments = self._engine_arguments()
        return engine(self._usage, most_running, arguments, options.lora_local_path, shortcuts)
