"""The `sglang` backend. See docs/scaling.md."""

import inspect
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import PositiveInt

from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Reply, Request
from lm_eval.models.engines.backend import EngineBackend, explained
from lm_eval.models.engines.engine import Engine
from lm_eval.models.engines.generation import Dialect
from lm_eval.models.engines.options import Location, Options, read_options, refuse_unknown
from lm_eval.models.engines.sglang_engine import ADAPTER, MOST_STOPS, SglangEngine

logger = logging.getLogger(__name__)

_ALIASES = {"context_length": "max_model_len", "model_path": "pretrained"}
_PASSED_ON = {"dp_size", "revision", "tokenizer_mode", "tokenizer_path", "trust_remote_code"}
_REFUSED = {
    "allow_auto_truncate": "Prompts are cut to max_model_len here, where the cuts are counted.",
    "lora_paths": "Name the adapter with lora_local_path, which also applies it.",
}
_PROMPT_MARGIN = 6  # SGLang refuses a prompt that comes closer than this to the model's window


class SglangOptions(Options):
    tokenizer_path: Location | None = None
    dp_size: PositiveInt = 1


class SGLangLM(EngineBackend):
    """Arguments that are not the backend's own go to `sglang.Engine`."""

    package = "sglang"
    oldest_version = "1.0"
    pace_arguments = frozenset(
        {"base_gpu_id", "chunked_prefill_size", "download_dir", "dp_size", "log_level"}
        | {"max_running_requests", "mem_fraction_static"}
    )
    _dialect = Dialect("max_new_tokens", "sampling_seed", MOST_STOPS, stops_in_reasoning=True)
    _options: SglangOptions

    def __init__(self, pretrained: Any = None, **arguments: Any) -> None:
        for name, advice in _REFUSED.items():
            if arguments.get(name):
                raise UsageError(f"The sglang backend doesn't take {name}. {advice}")
        self.corrections = Corrections.take_from(arguments)
        options = read_options(SglangOptions, {"pretrained": pretrained, **arguments}, _ALIASES)
        if (options.device or "").partition(":")[2] not in ("", "0"):
            logger.warning("SGLang ignores a device's number. Choose GPUs with base_gpu_id.")
        super().__init__(options)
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
            self._options = options.model_copy(update={"add_bos_token": adds})

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        rows = ("one_bos",) if self._upstream_omits_bos else ()
        for request, reply in super().stream(requests):
            yield request, replace(reply, caveats=reply.caveats + rows)

    def _engine_arguments(self) -> dict[str, Any]:
        options = self._options
        # A shorter window is applied on our side alone, so that prompts can fill it.
        is_stretched = self.max_length > self._config.context_len
        optional = {
            "context_length": self.max_length if is_stretched else None,
            "device": options.device and options.device.partition(":")[0],
            "enable_lora": bool(options.lora_local_path),
            "lora_paths": options.lora_local_path and {ADAPTER: options.lora_local_path},
            "max_running_requests": options.max_batch_size,
        }
        return {
            "model_path": options.pretrained,
            "chunked_prefill_size": -1,
            **options.model_dump(include=_PASSED_ON, exclude_none=True),
            **{name: value for name, value in optional.items() if value},
            **options.for_engine,
        }

    def _read_model_config(self) -> Any:
        """SGLang's own reading of the checkpoint, which needs no weights."""
        from sglang.srt import server_args
        from sglang.srt.configs.model_config import ModelConfig

        options, given = self._options, self._options.for_engine
        taken = inspect.signature(server_args.ServerArgs).parameters
        refuse_unknown(options, {*taken, *getattr(server_args, "RENAMED_KWARGS", ())})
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

    def _check_parameters(self, parameters: Mapping[str, Any]) -> None:
        from sglang.srt.sampling.sampling_params import SamplingParams

        SamplingParams(**parameters).verify(self._config.vocab_size)

    def _start_engine(self) -> Engine:
        options = self._options
        return SglangEngine(
            self._usage, options.batch_size, self._engine_arguments(), share_prefixes=options.fast
        )
