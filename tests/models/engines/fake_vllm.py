"""A stand-in for the parts of vLLM that the backend uses, with the differences between versions.

| From | Change |
|---|---|
| 0.32 | `prompt_logprob_start` exists, but is refused with `prompt_logprobs` |
| 0.33 | It is accepted. A cache hit beyond it gives garbage for the cached positions, as before |
| 0.34 | Cache hits are capped there |
| 0.35 | At most four stop strings |
"""

import dataclasses
from types import SimpleNamespace

import torch
import transformers
from packaging.version import Version

from tests.models.engines.stand_in import Log, PrefixCache, install_modules, load_model

BLOCK = 16
FINAL_ONLY = 2
_DEFAULTS = {
    "n": 1,
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "seed": None,
    "stop": (),
    "max_tokens": 16,
    "detokenize": True,
    "output_kind": 0,
    "prompt_logprobs": None,
    "skip_special_tokens": True,
    "spaces_between_special_tokens": True,
    "skip_reading_prefix_cache": None,
    "logprob_token_ids": None,
    "prompt_logprob_start": None,
}


class VLLMValidationError(Exception):
    pass


@dataclasses.dataclass
class EngineArgs:
    model: str
    tokenizer: str | None = None
    tokenizer_mode: str = "auto"
    tokenizer_revision: str | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    dtype: str = "auto"
    seed: int = 0
    max_model_len: int | None = None
    max_num_seqs: int | None = None
    tensor_parallel_size: int = 1
    gpu_memory_utilization: float = 0.9
    enable_prefix_caching: bool = True
    enable_lora: bool = False
    max_lora_rank: int = 16
    logprobs_mode: str = "raw_logprobs"
    speculative_config: dict | None = None

    def create_model_config(self):
        longest = transformers.AutoConfig.from_pretrained(self.model).max_position_embeddings
        if (self.max_model_len or 0) > longest:
            raise ValueError(f"max_model_len is greater than the derived one ({longest}).")
        return SimpleNamespace(
            tokenizer=self.tokenizer or self.model,
            tokenizer_revision=self.tokenizer_revision or self.revision,
            max_model_len=self.max_model_len or longest,
            dtype=torch.float32,
            is_hybrid=False,
            is_attention_free=False,
        )


def sampling_params(version, given):
    if unknown := given.keys() - _DEFAULTS.keys():
        raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}")
    params = SimpleNamespace(**_DEFAULTS | given)
    problems = {
        "max_tokens must be at least 1": params.max_tokens < 1,
        "top_p must be in (0, 1]": not 0 < params.top_p <= 1,
        "stop cannot contain an empty string": "" in params.stop,
        "Too many stop strings": version >= Version("0.35") and len(params.stop) > 4,
        "too many logprob_token_ids": len(params.logprob_token_ids or ()) > 128,
        "prompt_logprob_start requires prompt_logprob_token_ids": version < Version("0.33")
        and params.prompt_logprob_start is not None,
    }
    if problem := next((problem for problem, applies in problems.items() if applies), None):
        raise VLLMValidationError(problem)
    if params.skip_reading_prefix_cache is None:
        params.skip_reading_prefix_cache = params.prompt_logprobs is not None
    return params


class LLMEngine:
    """Each step finishes one request, the newest, so that results come out of order."""

    def __init__(self, arguments, version, log):
        self._arguments, self._version, self._log = arguments, version, log
        self._cache, self._queue = PrefixCache(BLOCK), []
        self.engine_core = SimpleNamespace(shutdown=self._shut_down)
        self.vllm_config = SimpleNamespace(
            model_config=arguments.create_model_config(),
            speculative_config=arguments.speculative_config,
            cache_config=SimpleNamespace(
                block_size=BLOCK, enable_prefix_caching=arguments.enable_prefix_caching
            ),
        )

    def add_request(self, request_id, prompt, params, lora_request=None):
        assert isinstance(request_id, str) and prompt["type"] == "token"
        assert params.output_kind == FINAL_ONLY
        assert self._arguments.enable_lora or not lora_request
        tokens = prompt["prompt_token_ids"]
        self._log.calls.append((tokens, vars(params)))
        if not 0 < len(tokens) < self.vllm_config.model_config.max_model_len:
            raise VLLMValidationError("The prompt is empty, or leaves no room for a token.")
        if 0 < (params.prompt_logprob_start or 0) >= len(tokens) - 1:
            raise VLLMValidationError("prompt_logprob_start must be less than prompt_len - 1")
        if self._log.refuses and self._log.refuses(tokens):
            raise VLLMValidationError("Token id is out of vocabulary")
        self._queue.append((request_id, tokens, params, lora_request and lora_request.lora_path))

    def step(self):
        assert self._queue, "the real engine would wait for ever"
        request_id, tokens, params, adapter = self._queue.pop()
        model, cached = (
            load_model(self._arguments.model, adapter),
            self._hit(tokens, params, adapter),
        )
        self._cache.add(adapter, tokens)
        self._log.computed += len(tokens) - cached
        self._log.finished += 1
        output = SimpleNamespace(request_id=request_id, finished=True, num_cached_tokens=cached)
        output.outputs = [self._complete(model, tokens, params)]
        output.prompt_token_ids, output.prompt_logprobs = tokens, None
        if params.prompt_logprobs is not None:
            rows, start = model.logprobs(tokens), params.prompt_logprob_start or 0
            output.prompt_logprobs = [None] * (start + 1) + [
                _garbage(tokens[i + 1]) if i < cached else _entry(rows[i], [tokens[i + 1]])
                for i in range(start, len(tokens) - 1)
            ]
        return [output]

    def _hit(self, tokens, params, adapter):
        if params.skip_reading_prefix_cache or not self._arguments.enable_prefix_caching:
            return 0
        is_capped = self._version >= Version("0.34") and params.prompt_logprobs is not None
        most = (params.prompt_logprob_start or 0) if is_capped else len(tokens) - 1
        return self._cache.hit(adapter, tokens, most)

    def _complete(self, model, tokens, params):
        room = self.vllm_config.model_config.max_model_len - len(tokens)
        settings = params.stop, params.temperature, params.seed, params.skip_special_tokens
        written = model.write(tokens, min(params.max_tokens, room), *settings)
        wanted = params.logprob_token_ids
        return SimpleNamespace(
            text=written.text if params.detokenize else "",
            token_ids=written.tokens,
            finish_reason="length" if written.stopped_by is None else "stop",
            stop_reason=written.stopped_by if isinstance(written.stopped_by, str) else None,
            logprobs=wanted and [_entry(model.logprobs(tokens)[-1], wanted)],
        )

    def _shut_down(self):
        self._log.shutdowns += 1


def _entry(row, wanted):
    tokens = enumerate([*wanted, int(row.argmax())], 1)
    return {token: SimpleNamespace(logprob=float(row[token]), rank=rank) for rank, token in tokens}


def _garbage(token):
    return {token: SimpleNamespace(logprob=0.0, rank=0)}


def _get_tokenizer(name, *, tokenizer_mode, **options):
    return transformers.AutoTokenizer.from_pretrained(name, **options)


def _resolve_chat_template(tokenizer, chat_template, tools, *, model_config):
    return chat_template or tokenizer.chat_template


def _lora_request(lora_name, lora_int_id, lora_path):
    assert lora_int_id > 0
    return SimpleNamespace(lora_path=lora_path)


def install(monkeypatch, version="0.35.0", behaves_as=None):
    log, real = Log(), Version(behaves_as or version)

    def start(model, **arguments):
        log.starts.append({"model": model, **arguments})
        return SimpleNamespace(llm_engine=LLMEngine(EngineArgs(model, **arguments), real, log))

    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "1")
    install_modules(
        monkeypatch,
        {
            "vllm": {
                "__version__": version,
                "LLM": start,
                "EngineArgs": EngineArgs,
                "SamplingParams": lambda **given: sampling_params(real, given),
            },
            "vllm.envs": {"VLLM_MAX_STOP_STRINGS": 4},
            "vllm.exceptions": {"VLLMValidationError": VLLMValidationError},
            "vllm.lora.request": {"LoRARequest": _lora_request},
            "vllm.renderers.hf": {"resolve_chat_template": _resolve_chat_template},
            "vllm.sampling_params": {"RequestOutputKind": SimpleNamespace(FINAL_ONLY=FINAL_ONLY)},
            "vllm.tokenizers": {"get_tokenizer": _get_tokenizer},
        },
    )
    return log
