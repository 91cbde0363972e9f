"""A stand-in for the parts of SGLang 1.0 that the backend uses.

As in the real one, a prefix is cached only once its request has run, and only on its replica; the
cache is read no further than `logprob_start_len`; and a loaded adapter applies only when asked for.
"""

import asyncio
import dataclasses
import itertools

import torch
import transformers

from tests.models.engines.stand_in import Log, PrefixCache, install_modules, load_model


@dataclasses.dataclass
class ServerArgs:
    model_path: str
    tokenizer_path: str | None = None
    tokenizer_mode: str = "auto"
    revision: str | None = None
    trust_remote_code: bool = False
    dtype: str = "auto"
    device: str | None = None
    context_length: int | None = None
    chunked_prefill_size: int | None = None
    mem_fraction_static: float | None = None
    max_running_requests: int | None = None
    tp_size: int = 1
    dp_size: int = 1
    enable_lora: bool | None = None
    lora_paths: dict | None = None


@dataclasses.dataclass
class SamplingParams:
    max_new_tokens: int = 128
    stop: list = ()
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = -1
    n: int = 1
    sampling_seed: int | None = None
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True

    def verify(self, vocab_size):
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be in (0, 1], got {self.top_p}.")
        if len(self.stop) > 32:
            raise ValueError("at most 32 stop strings are allowed")


class ModelConfig:
    def __init__(self, model_path, **options):
        config = transformers.AutoConfig.from_pretrained(model_path)
        self.context_len, self.vocab_size = config.max_position_embeddings, config.vocab_size
        self.dtype = torch.float32


class Engine:
    def __init__(self, log, custom_sigquit_handler, **arguments):
        log.on_crash = custom_sigquit_handler
        log.starts.append(arguments)
        self._log, self._arguments = log, ServerArgs(**arguments)
        self._window = ModelConfig(self._arguments.model_path).context_len
        self._cache = PrefixCache(1)
        self._next_replica = itertools.cycle(range(self._arguments.dp_size))
        self._busy = asyncio.Lock()

    async def async_generate(self, *, input_ids, sampling_params, lora_path=None, **fields):
        self._log.calls.append((input_ids, sampling_params | fields))
        params = SamplingParams(**sampling_params)
        self._check(input_ids, params)
        adapter = lora_path and self._arguments.lora_paths[lora_path]
        replica = fields.pop("routed_dp_rank", next(self._next_replica))
        assert replica in range(self._arguments.dp_size)
        most = fields.get("logprob_start_len", len(input_ids) - 1)
        cached = self._cache.hit((replica, adapter), input_ids, most)
        async with self._busy:
            await asyncio.sleep(0.002)  # those sent together arrive before this one is cached
            self._cache.add((replica, adapter), input_ids)
            model = load_model(self._arguments.model_path, adapter)
            output = generate(model, input_ids, params, **fields)
        output["meta_info"]["cached_tokens"] = cached
        self._log.computed += len(input_ids) - cached
        self._log.finished += 1
        return output

    def shutdown(self):
        self._log.shutdowns += 1

    def _check(self, tokens, params):
        params.verify(None)
        if not 0 < len(tokens) <= self._window - 6:
            raise ValueError(f"The input ({len(tokens)} tokens) is empty or too long.")
        if len(tokens) + params.max_new_tokens > self._window:
            raise ValueError("Requested token count exceeds the model's maximum context length.")
        if self._log.refuses and self._log.refuses(tokens):
            raise ValueError("Token id is out of vocabulary")


def generate(model, tokens, params, return_logprob=False, logprob_start_len=-1, top_logprobs_num=0):
    settings = params.stop, params.temperature, params.sampling_seed, params.skip_special_tokens
    written = model.write(tokens, params.max_new_tokens, *settings)
    finish = {"type": "stop", "matched": written.stopped_by}
    if written.stopped_by is None:
        finish = {"type": "length", "length": len(written.tokens)}
    meta = {"finish_reason": finish, "prompt_tokens": len(tokens)}
    meta["completion_tokens"] = len(written.tokens)
    if return_logprob:
        rows = model.logprobs(tokens)[logprob_start_len:-1]
        first, *scored = tokens[logprob_start_len:]
        values = [(float(row[t]), t, None) for row, t in zip(rows, scored, strict=True)]
        meta["input_token_logprobs"] = [(None, first, None), *values]
        best = [[(float(row.max()), int(row.argmax()), None)][:top_logprobs_num] for row in rows]
        meta["input_top_logprobs"] = [None, *best]
    return {"text": written.text, "output_ids": written.tokens, "meta_info": meta}


def _get_tokenizer(name, *, tokenizer_mode, tokenizer_revision, trust_remote_code):
    return transformers.AutoTokenizer.from_pretrained(name, revision=tokenizer_revision)


def install(monkeypatch, version="1.0.1"):
    log = Log()
    install_modules(
        monkeypatch,
        {
            "sglang": {"__version__": version, "Engine": lambda **given: Engine(log, **given)},
            "sglang.srt.configs.model_config": {"ModelConfig": ModelConfig},
            "sglang.srt.hf_transformers": {"get_tokenizer": _get_tokenizer},
            "sglang.srt.sampling.sampling_params": {"SamplingParams": SamplingParams},
            "sglang.srt.server_args": {"ServerArgs": ServerArgs, "RENAMED_KWARGS": {}},
        },
    )
    return log
