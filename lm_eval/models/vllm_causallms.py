"""The `vllm` backend, which drives vLLM step by step. See docs/scaling.md."""

import dataclasses
import inspect
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

from pydantic import PositiveInt

from lm_eval.core.backend import Capabilities
from lm_eval.core.corrections import TouchedChat
from lm_eval.core.errors import EvalError, UsageError, flags
from lm_eval.core.notices import notify
from lm_eval.core.records import Chat, FinishReason, Prompt, Request
from lm_eval.inference.jobs import TOKEN_BYTES, Score, ScoringJob, pack, unpack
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
_CALL_OVERHEAD = 32  # what one more call costs, in tokens computed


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
    oldest_version = "0.32"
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
        options = self._options
        most_running, arguments = options.batch_size or self._most_running, self._engine_arguments()
        # Earlier releases accept a cache hit beyond `prompt_logprob_start`, and return
        # uninitialised memory as those positions' scores.
        late_start = options.fast and not self._is_older_than("0.34")
        return _VllmEngine(self._usage, most_running, arguments, options, late_start=late_start)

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


class _ScoredTokens(NamedTuple):
    """The tokens of one job that one call scores."""

    job: int
    tokens: Sequence[int]


class _VllmEngine(ServingEngine):
    """Plain `prompt_logprobs` skips the prefix cache. Two other ways of scoring read it.

    `logprob_token_ids` scores chosen tokens at the position after the prompt. With `late_start`,
    `prompt_logprob_start` scores the end of a prompt.
    """

    def __init__(
        self,
        usage: EngineUsage,
        most_running: int | None,
        arguments: Mapping[str, Any],
        options: VllmOptions,
        *,
        late_start: bool,
    ) -> None:
        from vllm import LLM
        from vllm.lora.request import LoRARequest

        super().__init__(usage, most_running)
        adapter = options.lora_local_path
        self._lora = LoRARequest("adapter", 1, adapter) if adapter else None
        self._fast, self._late_start = options.fast, late_start
        self._refused: list[tuple[int, Any]] = []
        self._llm = LLM(**arguments)
        self._config = self._llm.llm_engine.vllm_config

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[int, Score]]:
        calls, uses = self._plan(jobs)
        expected = Counter(use.job for of_call in uses for use in of_call)
        parts: defaultdict[int, list[Score]] = defaultdict(list)
        for index, output in self._run(calls, wait_for_prefixes=True):
            for job, tokens in uses[index]:
                parts[job].append(_read_score(output, calls[index], tokens))
                if len(parts[job]) == expected[job]:
                    yield job, _total(parts.pop(job))

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()
        del self._llm

    def _plan(
        self, jobs: Sequence[ScoringJob]
    ) -> tuple[list[EngineCall], list[list[_ScoredTokens]]]:
        calls, uses = [], []
        sharing = Counter(map(_context, jobs))
        following: defaultdict[bytes, list[_ScoredTokens]] = defaultdict(list)
        for number, job in enumerate(jobs):
            if self._goes_token_by_token(job, sharing[_context(job)] > 1):
                for done, token in enumerate(job.targets):
                    following[_context(job) + pack(job.targets[:done])].append(
                        _ScoredTokens(number, [token])
                    )
            else:
                calls.append(EngineCall(whole_sequence(job), self._prompt_scoring(job)))
                uses.append([_ScoredTokens(number, job.targets)])
        for prefix, wanted in following.items():
            for start in range(0, len(wanted), _MOST_CANDIDATES):
                uses.append(wanted[start : start + _MOST_CANDIDATES])
                candidates = sorted({use.tokens[0] for use in uses[-1]})
                calls.append(EngineCall(prefix, {**_SCORING, "logprob_token_ids": candidates}))
        return calls, uses

    def _goes_token_by_token(self, job: ScoringJob, shares_context: bool) -> bool:
        # Not every version's speculative sampler reports candidates.
        if not self._fast or self._config.speculative_config:
            return False
        if len(job.targets) == 1:
            return True
        cache = self._config.cache_config
        # A model with recurrent layers is cached in far coarser steps than its block size says.
        model = self._config.model_config
        hits = cache.enable_prefix_caching and not (model.is_hybrid or model.is_attention_free)
        if self._late_start or not (hits and shares_context):
            return False
        # Each call computes its last, partial block again.
        return bool(len(job.targets) * (cache.block_size + _CALL_OVERHEAD) < job.first_scored)

    def _prompt_scoring(self, job: ScoringJob) -> dict[str, Any]:
        parameters = {**_SCORING, "prompt_logprobs": 1}
        if self._late_start:
            parameters["prompt_logprob_start"] = job.first_scored
            parameters["skip_reading_prefix_cache"] = False
        return parameters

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


def _context(job: ScoringJob) -> bytes:
    return job.packed[: TOKEN_BYTES * (job.first_scored + 1)]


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
    return _total(
        [
            Score(row[token].logprob, row[token].logprob >= max(v.logprob for v in row.values()))
            for row, token in pairs
        ]
    )


def _total(parts: Sequence[Score]) -> Score:
    # Sorted, so that the sum doesn't depend on the order in which calls finished.
    return Score(
        sum(sorted(part.logprob for part in parts)),
        all(part.is_greedy for part in parts),
        next((part.error for part in parts if part.error), None),
    )
