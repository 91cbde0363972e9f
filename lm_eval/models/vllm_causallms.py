"""The `vllm` backend, which drives vLLM step by step. See docs/scaling.md."""

import dataclasses
import inspect
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

from pydantic import PositiveInt

from lm_eval.core.backend import Capabilities
from lm_eval.core.corrections import TouchedChat
from lm_eval.core.errors import EvalError, UsageError, flags
from lm_eval.core.notices import notify
from lm_eval.core.records import Chat, FinishReason, Prompt, Request
from lm_eval.inference.jobs import TOKEN_BYTES, Score, ScoringJob, unpack
from lm_eval.models.checkpoint_folder import hub_file
from lm_eval.models.engine import (
    ADAPTER_CONFIG,
    Dialect,
    EngineBackend,
    EngineOptions,
    Location,
    explained,
)
from lm_eval.models.serving import (
    Completion,
    EngineCall,
    EngineUsage,
    Refusal,
    ServingEngine,
    failed,
    whole_sequence,
)
from lm_eval.models.tokenization import ChatRenderer

_PASSED_ON = {
    *("max_model_len", "revision", "seed", "tokenizer", "tokenizer_mode", "tokenizer_revision"),
    "trust_remote_code",
}
_SCORING = {"temperature": 0.0, "max_tokens": 1, "detokenize": False}
_MOST_CANDIDATES = 128  # of `logprob_token_ids`


class VllmOptions(EngineOptions):
    aliases: ClassVar[Mapping[str, str]] = {"max_length": "max_model_len", "model": "pretrained"}

    tokenizer: Location | None = None
    tokenizer_revision: str | None = None
    data_parallel_size: PositiveInt = 1
    swap_space: Any = None  # vLLM no longer has it, and old commands still pass it


class VLLM(EngineBackend):
    """Arguments that are not the backend's own go to `vllm.LLM`."""

    capabilities = Capabilities(is_engine=True, workers_argument="data_parallel_size")
    package = "vllm"
    # Earlier releases may return uninitialised memory as the scores of cached positions.
    oldest_version = "0.34"
    options_class = VllmOptions
    pace_arguments = frozenset(
        {"data_parallel_size", "device", "disable_log_stats", "distributed_executor_backend"}
        | {"download_dir", "gpu_memory_utilization", "hf_token", "kv_cache_memory_bytes"}
        | {"max_num_batched_tokens", "max_num_seqs", "swap_space"}
    )
    _options: VllmOptions
    _most_running: ClassVar[int | None] = None  # where `batch_size` doesn't say

    def check_requests(self, requests: Sequence[Request]) -> None:
        super().check_requests(requests)
        if any(request.kind != "generate_until" for request in requests):
            self._check_scoring()

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        text = super().render_chat(chat, template=template, now=now)
        is_plain = not any(any(message[2:]) for message in chat)  # upstream has no other kind
        if not is_plain or "enable_thinking" not in str(self._chat_tokenizer.chat_template):
            return text
        other = self._renderer(as_upstream=self.corrections.on("template_thinking"))
        is_same = other.render_chat(chat, template, now) == text
        return text if is_same else TouchedChat.by("template_thinking", cast(str, text))

    def _before_import(self) -> None:
        if self._options.data_parallel_size > 1:
            raise UsageError(
                "One object is one engine. For data_parallel_size above 1, pass "
                'model="vllm" and model_args to simple_evaluate, which starts the workers.'
            )
        if self._options.device:
            notify("vllm_ignores_device")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")

    def _read_checkpoint(self) -> None:
        from vllm import LLM, EngineArgs, envs

        with explained(f"set vLLM up for {self._options.pretrained!r}"):
            fields = {field.name for field in dataclasses.fields(EngineArgs)}
            taken = {*fields, *inspect.signature(LLM).parameters}
            self._options.refuse_unknown(self._options.others, taken)
            arguments = {k: v for k, v in self._engine_arguments().items() if k in fields}
            self._config = EngineArgs(**arguments).create_model_config()
            self._tokenizer_source = str(self._config.tokenizer), self._config.tokenizer_revision
            self.tokenizer = self._load_tokenizer()
        self.max_length = int(self._config.max_model_len)
        self._longest_prompt = self.max_length - 1  # even scoring generates one token
        self._dtype = str(self._config.dtype)
        most_stops = envs.VLLM_MAX_STOP_STRINGS
        self._dialect = Dialect("max_tokens", "seed", most_stops, stops_in_reasoning=False)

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
        notify("vllm_tokenizer_replaced", name=name)
        return get_tokenizer(name, tokenizer_mode="hf", revision=revision, **given)

    def _engine_arguments(self) -> dict[str, Any]:
        options = self._options
        return {
            "model": options.pretrained,
            **options.model_dump(include=_PASSED_ON, exclude_none=True),
            **({"max_num_seqs": options.max_batch_size} if options.max_batch_size else {}),
            **options.others,
            **({"enable_lora": True} if options.lora_local_path else {}),
        }

    def _start_engine(self) -> ServingEngine:
        most_running = self._options.batch_size or self._most_running
        return _VllmEngine(self._usage, most_running, self._engine_arguments(), self._options)

    def _check_parameters(self, parameters: Mapping[str, Any]) -> None:
        from vllm import SamplingParams

        SamplingParams(**parameters)

    def _check_scoring(self) -> None:
        mode = self._options.others.get("logprobs_mode", "raw_logprobs")
        if mode != "raw_logprobs":
            raise UsageError(f"With logprobs_mode={mode}, vLLM gives no log-likelihoods. Drop it.")
        adapter = self._options.lora_local_path
        with explained(f"read the adapter {adapter!r}"):
            if adapter and "lm_head" in _adapter_targets(adapter):
                raise UsageError(
                    "vLLM can't apply an adapter's lm_head to a prompt's log-probabilities, so "
                    "the scores would be wrong. Merge the adapter into the model."
                )

    @cached_property
    def _chat_tokenizer(self) -> Any:
        from vllm.renderers.hf import resolve_chat_template

        # vLLM also looks in a multimodal model's processor, and has templates of its own.
        if not isinstance(self.tokenizer.chat_template, Mapping):
            self.tokenizer.chat_template = resolve_chat_template(
                self.tokenizer, chat_template=None, tools=None, model_config=self._config
            )
        return self.tokenizer

    def _chat_renderer(self) -> ChatRenderer:
        return self._renderer(as_upstream=not self.corrections.on("template_thinking"))

    def _renderer(self, *, as_upstream: bool) -> ChatRenderer:
        arguments = {"enable_thinking": None} if as_upstream else {}
        arguments |= self._options.template_arguments | getattr(self, "chat_template_args", {})
        return ChatRenderer(self._chat_tokenizer, arguments, self.corrections)


class _VllmEngine(ServingEngine):
    def __init__(
        self,
        usage: EngineUsage,
        most_running: int | None,
        arguments: Mapping[str, Any],
        options: VllmOptions,
    ) -> None:
        from vllm import LLM
        from vllm.lora.request import LoRARequest

        super().__init__(usage, most_running)
        adapter = options.lora_local_path
        self._lora = LoRARequest("adapter", 1, adapter) if adapter else None
        self._share_prefixes = options.fast
        self._refused: list[tuple[int, Any]] = []
        self._llm = LLM(**arguments)

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[int, Score]]:
        planned = list(self._scoring_calls(jobs))
        for index, output in self._run([call for call, _ in planned], wait_for_prefixes=True):
            call, numbers = planned[index]
            for number in numbers:
                yield number, _read_score(output, call, jobs[number].targets)

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()
        del self._llm

    def _scoring_calls(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[EngineCall, list[int]]]:
        """Yield each call with the indices of its jobs. A context's one-token choices share one."""
        # Not every speculative sampler reports `logprob_token_ids`.
        is_speculative = self._llm.llm_engine.vllm_config.speculative_config
        by_context: defaultdict[bytes, list[int]] = defaultdict(list)
        for number, job in enumerate(jobs):
            if len(job.targets) == 1 and self._share_prefixes and not is_speculative:
                by_context[job.packed].append(number)
                continue
            parameters = {**_SCORING, "prompt_logprobs": 1}
            if self._share_prefixes:  # the cache is then read up to the first scored position
                parameters["prompt_logprob_start"] = job.first_scored
                parameters["skip_reading_prefix_cache"] = False
            yield EngineCall(whole_sequence(job), parameters), [number]
        for context, numbers in by_context.items():
            for start in range(0, len(numbers), _MOST_CANDIDATES):
                some = numbers[start : start + _MOST_CANDIDATES]
                candidates = sorted({jobs[number].targets[0] for number in some})
                yield EngineCall(context, {**_SCORING, "logprob_token_ids": candidates}), some

    def _submit(self, index: int, call: EngineCall) -> None:
        from vllm import SamplingParams
        from vllm.exceptions import VLLMValidationError
        from vllm.sampling_params import RequestOutputKind

        engine = self._llm.llm_engine
        refusals: tuple[type[Exception], ...] = (ValueError, VLLMValidationError)
        try:
            prompt = {"type": "token", "prompt_token_ids": unpack(call.packed).tolist()}
            if call.build_prompt:
                # These two are how it says that the prompt has no place for an image.
                refusals += (AssertionError, RuntimeError)
                (prompt,) = engine.renderer.render_cmpl([call.build_prompt()])
            parameters = SamplingParams(**call.parameters, output_kind=RequestOutputKind.FINAL_ONLY)
            engine.add_request(str(index), prompt, parameters, lora_request=self._lora)
        except refusals as error:
            self._refused.append((index, Refusal(f"vLLM refused the request: {error}")))

    def _collect(self) -> list[tuple[int, Any]]:
        if self._refused:  # a step would wait for ever if nothing else is running
            refused, self._refused = self._refused, []
            return refused
        try:
            outputs = self._llm.llm_engine.step()
        except Exception as error:
            raise EvalError(
                f"vLLM failed: {error} If its log above says that memory ran out, lower "
                "gpu_memory_utilization or max_num_batched_tokens."
            ) from error
        return [(int(out.request_id), _unless_aborted(out)) for out in outputs if out.finished]

    def _completion(self, output: Any) -> Completion:
        (choice,) = output.outputs
        reason: FinishReason = "stop" if choice.finish_reason == "stop" else "length"
        by_string = isinstance(choice.stop_reason, str) and choice.finish_reason == "stop"
        tokens_in = len(output.prompt_token_ids)
        return Completion(choice.text, tokens_in, len(choice.token_ids), reason, by_string)

    def _prompt_counts(self, output: Any) -> tuple[int, int]:
        return len(output.prompt_token_ids), int(output.num_cached_tokens or 0)


def _adapter_targets(name: str) -> str:
    """The text of a LoRA adapter's `target_modules`. Empty where its config can't be had."""
    path = Path(name, ADAPTER_CONFIG) if Path(name).exists() else hub_file(name, ADAPTER_CONFIG)
    return str(json.loads(path.read_bytes()).get("target_modules")) if path else ""


def _unless_aborted(output: Any) -> Any:
    reason = output.outputs[0].finish_reason
    return Refusal(f"vLLM ended the request: {reason}") if reason in ("abort", "error") else output


def _read_score(output: Any, call: EngineCall, tokens: Sequence[int]) -> Score:
    if isinstance(output, Refusal):
        return failed(output.reason)
    if "logprob_token_ids" in call.parameters:
        rows = output.outputs[0].logprobs or []
    else:
        rows = (output.prompt_logprobs or [])[-len(tokens) :]
        if (output.num_cached_tokens or 0) >= len(call.packed) // TOKEN_BYTES - len(tokens):
            raise EvalError(
                "vLLM read scored positions from its prefix cache, so their scores can't be "
                f"trusted. Add fast=False,enable_prefix_caching=False to {flags().model_args}."
            )
    pairs = list(zip(rows, tokens, strict=False))
    if len(rows) != len(tokens) or any(token not in (row or ()) for row, token in pairs):
        return failed("vLLM gave no log-probability for a token; try fast=False")
    # Each row holds the likeliest token too. Its `rank` is wrong for a candidate, and for a tie.
    is_greedy = all(row[t].logprob >= max(v.logprob for v in row.values()) for row, t in pairs)
    return Score(sum(sorted(row[token].logprob for row, token in pairs)), is_greedy)
