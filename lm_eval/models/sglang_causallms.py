"""The `sglang` backend, which drives SGLang's asynchronous interface. See docs/scaling.md."""

import asyncio
import inspect
import signal
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, ClassVar, NoReturn

from pydantic import PositiveInt

from lm_eval.core.errors import EvalError
from lm_eval.core.notices import notify
from lm_eval.core.records import FinishReason, Request
from lm_eval.inference.jobs import Score, ScoringJob, unpack
from lm_eval.models.engine import Dialect, EngineBackend, EngineOptions, Location, explained
from lm_eval.models.serving import (
    Completion,
    EngineCall,
    EngineUsage,
    Refusal,
    ServingEngine,
    failed,
    whole_sequence,
)

MOST_STOPS = 32
_ADAPTER = "adapter"
_SECONDS_TO_CANCEL = 5
_PASSED_ON = {"dp_size", "revision", "tokenizer_mode", "tokenizer_path", "trust_remote_code"}
_PROMPT_MARGIN = 6  # SGLang refuses a prompt that comes closer than this to the model's window


class SglangOptions(EngineOptions):
    aliases: ClassVar[Mapping[str, str]] = {
        "context_length": "max_model_len",
        "model_path": "pretrained",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "allow_auto_truncate": "Prompts are cut to max_model_len here, where the cuts are counted.",
        "lora_paths": "Name the adapter with lora_local_path, which also applies it.",
    }

    tokenizer_path: Location | None = None
    dp_size: PositiveInt = 1


class SGLangLM(EngineBackend):
    """Arguments that are not the backend's own go to `sglang.Engine`."""

    package = "sglang"
    oldest_version = "1.0"
    options_class = SglangOptions
    pace_arguments = frozenset(
        {"base_gpu_id", "chunked_prefill_size", "download_dir", "dp_size", "log_level"}
        | {"max_running_requests", "mem_fraction_static"}
    )
    _dialect = Dialect("max_new_tokens", "sampling_seed", MOST_STOPS, stops_in_reasoning=True)
    _options: SglangOptions

    def _before_import(self) -> None:
        if (self._options.device or "").partition(":")[2] not in ("", "0"):
            notify("sglang_ignores_device_number")

    def _read_checkpoint(self) -> None:
        options = self._options
        self._tokenizer_source = options.tokenizer_path or options.pretrained, options.revision
        with explained(f"set SGLang up for {options.pretrained!r}"):
            self._config = self._read_model_config()
            self.tokenizer = self._load_tokenizer()
        window = int(self._config.context_len)
        self.max_length = options.max_model_len or window
        self._longest_prompt = min(self.max_length, max(self.max_length, window) - _PROMPT_MARGIN)
        self._dtype = str(self._config.dtype)
        # Upstream adds special tokens only to the prompts of a model with this in its name.
        is_gemma, is_unset = "gemma" in options.pretrained.lower(), options.add_bos_token is None
        self._upstream_omits_bos = is_unset and not is_gemma and self.tokenizer("")["input_ids"]
        if is_unset:
            adds = is_gemma or bool(self._upstream_omits_bos and self.corrections.on("one_bos"))
            self.add_bos_token = adds
            self._options = options.model_copy(update={"add_bos_token": adds})  # for the identity

    def _caveats_for(self, request: Request) -> tuple[str, ...]:
        return super()._caveats_for(request) + (("one_bos",) if self._upstream_omits_bos else ())

    def _read_model_config(self) -> Any:
        """SGLang's own reading of the checkpoint, which needs no weights."""
        from sglang.srt import server_args
        from sglang.srt.configs.model_config import ModelConfig

        options, given = self._options, self._options.others
        taken = inspect.signature(server_args.ServerArgs).parameters
        options.refuse_unknown(given, {*taken, *server_args.RENAMED_KWARGS})
        return ModelConfig(
            options.pretrained,
            trust_remote_code=options.trust_remote_code,
            revision=options.revision,
            model_override_args=given.get("json_model_override_args", "{}"),
            dtype=given.get("dtype", "auto"),
            quantization=given.get("quantization"),
        )

    def _load_tokenizer(self) -> Any:
        from sglang.srt.hf_transformers import get_tokenizer

        name, revision = self._tokenizer_source
        given = self._options.model_dump(include={"tokenizer_mode", "trust_remote_code"})
        return get_tokenizer(name, tokenizer_revision=revision, **given)

    def _engine_arguments(self) -> dict[str, Any]:
        options = self._options
        # A shorter window is applied on our side alone, so that prompts can fill it.
        is_stretched = self.max_length > self._config.context_len
        optional = {
            "context_length": self.max_length if is_stretched else None,
            "device": options.device and options.device.partition(":")[0],
            "enable_lora": bool(options.lora_local_path),
            "lora_paths": options.lora_local_path and {_ADAPTER: options.lora_local_path},
            "max_running_requests": options.max_batch_size,
        }
        return {
            "model_path": options.pretrained,
            "chunked_prefill_size": -1,
            **options.model_dump(include=_PASSED_ON, exclude_none=True),
            **{name: value for name, value in optional.items() if value},
            **options.others,
        }

    def _start_engine(self) -> ServingEngine:
        options = self._options
        return _SglangEngine(
            self._usage, options.batch_size, self._engine_arguments(), share_prefixes=options.fast
        )

    def _check_parameters(self, parameters: Mapping[str, Any]) -> None:
        from sglang.srt.sampling.sampling_params import SamplingParams

        SamplingParams(**parameters).verify(self._config.vocab_size)


def scoring_fields(first_scored: int) -> dict[str, Any]:
    """The cache is read up to `logprob_start_len`, and scores begin with the token after it."""
    return {
        "sampling_params": {"temperature": 0.0, "max_new_tokens": 0},
        "return_logprob": True,
        "logprob_start_len": first_scored,
        "top_logprobs_num": 1,
    }


def read_score(meta: Mapping[str, Any], targets: Sequence[int]) -> Score:
    scored, tops = (
        rows[len(rows) - len(targets) :]
        for rows in (meta.get("input_token_logprobs") or [], meta.get("input_top_logprobs") or [])
    )
    known = [token for value, token, *_ in scored if value is not None]
    if known != list(targets) or len(tops) != len(targets) or not all(tops):
        return failed("SGLang's log-probabilities are not those of the tokens that it was sent")
    is_greedy = all(top[0][1] == token for top, token in zip(tops, targets, strict=True))
    return Score(sum(value for value, *_ in scored), is_greedy)


class _SglangEngine(ServingEngine):
    def __init__(
        self,
        usage: EngineUsage,
        most_running: int | None,
        arguments: Mapping[str, Any],
        *,
        share_prefixes: bool,
    ) -> None:
        import sglang

        super().__init__(usage, most_running)
        self.replicas = arguments["dp_size"]
        self._share_prefixes = share_prefixes
        self._adapter = {"lora_path": _ADAPTER} if "lora_paths" in arguments else {}
        self._finished: SimpleQueue[tuple[int, Future[Any]]] = SimpleQueue()
        self._engine = sglang.Engine(**{"custom_sigquit_handler": _report_crash, **arguments})
        # A loop of our own, since the caller's thread may be running one, as in a notebook.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[int, Score]]:
        calls = [EngineCall(whole_sequence(job), self._scoring(job)) for job in jobs]
        for index, output in self._run(calls, wait_for_prefixes=self._share_prefixes):
            if isinstance(output, Refusal):
                yield index, failed(output.reason)
            else:
                yield index, read_score(output["meta_info"], jobs[index].targets)

    def generate(self, calls: Sequence[EngineCall]) -> Iterator[tuple[int, Completion | Refusal]]:
        return super().generate([EngineCall(call.packed, self._generating(call)) for call in calls])

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(_cancel_other_tasks(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._engine.shutdown()

    def _scoring(self, job: ScoringJob) -> dict[str, Any]:
        fields = scoring_fields(job.first_scored if self._share_prefixes else 0)
        return fields | self._routing(job.inputs[: job.first_scored + 1].tobytes())

    def _generating(self, call: EngineCall) -> dict[str, Any]:
        routing = self._routing(call.conversation.encode()) if call.conversation else {}
        return {"sampling_params": call.parameters, **routing}

    def _routing(self, key: bytes) -> dict[str, Any]:
        """Each replica has a cache of its own, so calls that share a context all go to one."""
        return {"routed_dp_rank": zlib.crc32(key) % self.replicas} if self.replicas > 1 else {}

    def _submit(self, index: int, call: EngineCall) -> None:
        tokens = unpack(call.packed).tolist()
        asking = self._engine.async_generate(input_ids=tokens, **call.parameters, **self._adapter)
        future = asyncio.run_coroutine_threadsafe(asking, self._loop)
        future.add_done_callback(lambda done: self._finished.put((index, done)))

    def _collect(self) -> list[tuple[int, Any]]:
        index, future = self._finished.get()
        if error := future.exception():
            return [(index, Refusal(f"SGLang refused the request: {error}"))]
        finish = future.result()["meta_info"]["finish_reason"]
        if finish["type"] == "abort":
            return [(index, Refusal(f"SGLang ended the request: {finish.get('message')}"))]
        return [(index, future.result())]

    def _completion(self, output: Any) -> Completion:
        meta = output["meta_info"]
        finish = meta["finish_reason"]
        reason: FinishReason = "stop" if finish["type"] == "stop" else "length"
        by_string = isinstance(finish.get("matched"), str)
        tokens_in, tokens_out = meta["prompt_tokens"], meta["completion_tokens"]
        return Completion(output["text"], tokens_in, tokens_out, reason, by_string)

    def _prompt_counts(self, output: Any) -> tuple[int, int]:
        meta = output["meta_info"]
        return meta["prompt_tokens"], int(meta.get("cached_tokens") or 0)


def _report_crash(number: int, frame: object) -> NoReturn:
    """SGLang's processes signal when they fail, and its own handler would kill ours too."""
    signal.signal(number, signal.SIG_IGN)  # one failure may bring several signals
    raise EvalError("One of SGLang's processes failed. Its log above says why.")


async def _cancel_other_tasks() -> None:
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=_SECONDS_TO_CANCEL)
