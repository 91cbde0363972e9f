"""What the `vllm` and `sglang` backends have in common. See docs/scaling.md."""

import json
import weakref
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from importlib.metadata import version
from typing import Any, ClassVar, cast

from lm_eval.core.backend import Backend, Capabilities
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import EvalError, UsageError, require
from lm_eval.core.format import some_of
from lm_eval.core.records import Chat, Generation, Prompt, Reply, Request
from lm_eval.core.secrets import without_secrets
from lm_eval.core.version import REPLIES_VERSION
from lm_eval.models.engines.engine import Engine, Usage
from lm_eval.models.engines.files import ADAPTER_CONFIG, fingerprint
from lm_eval.models.engines.generation import CallBuilder, Dialect
from lm_eval.models.engines.options import Options
from lm_eval.models.generation import GenerationRules
from lm_eval.models.tokenization import (
    ChatRenderer,
    Encoder,
    select_chat_template,
    special_token_info,
)

_UPSTREAM_HOOKS = (
    *("_encode_pair", "_loglikelihood_tokens", "_model_generate", "_parse_logprobs"),
    *("modify_gen_kwargs", "tok_encode"),
)
_PACE_OPTIONS = {"batch_size", "chat_template_args", "enable_thinking", "max_batch_size"}
# The journal adds the corrections that are on. These keys keep 0.5.0's replies within its reach.
_SWITCHES = ("exact_boundary", "strict_reasoning")


@contextmanager
def explained(action: str, kind: type[EvalError] = UsageError) -> Iterator[None]:
    """Engines validate with errors of every class, assertions included."""
    try:
        yield
    except EvalError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        advice = " Pass --trust_remote_code." if "trust_remote_code" in cause else ""
        raise kind(f"Can't {action}: {cause}{advice}") from error


def _refuse_hooks(cls: type) -> None:
    if hook := next((name for name in _UPSTREAM_HOOKS if hasattr(cls, name)), None):
        raise UsageError(
            f"{cls.__name__}.{hook} would never be called. Override loglikelihood, "
            "loglikelihood_rolling or generate_until instead."
        )


class EngineBackend(Backend):
    """The engine starts with the first request, and runs until `close` or this object's end."""

    capabilities = Capabilities(is_engine=True)
    package: ClassVar[str]  # and the name of its extra
    oldest_version: ClassVar[str]
    pace_arguments: ClassVar[frozenset[str]]  # the engine's, that leave its replies as they are

    # A subclass's constructor sets these, from files other than the weights.
    corrections = Corrections()
    tokenizer: Any
    max_length: int
    _longest_prompt: int
    _dialect: Dialect
    _dtype: str
    _tokenizer_source: tuple[str, str | None]  # name and revision

    def __init_subclass__(cls) -> None:
        _refuse_hooks(cls)

    def __init__(self, options: Options) -> None:
        _refuse_hooks(type(self))  # one may have been patched in since
        self._options = options
        self._version = str(require(self.package, extra=self.package).__version__)
        self._usage: Usage = defaultdict(int, model_seconds=0)
        self._engine: Engine | None = None
        if self._is_older_than(self.oldest_version):
            raise UsageError(
                f"This backend needs {self.package} {self.oldest_version} or later, and "
                f"{self._version} is installed. Upgrade it."
            )

    @abstractmethod
    def _start_engine(self) -> Engine: ...

    @abstractmethod
    def _check_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Raise any error if the engine would refuse these sampling parameters."""

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        # This imports PyTorch, whose absence must not hide that the engine is missing.
        from lm_eval.models.engines.scoring import score_requests

        try:
            if scored := [request for request in requests if request.kind != "generate_until"]:
                yield from score_requests(
                    scored,
                    self._running_engine,
                    self._encoder,
                    longest=self._longest_prompt,
                    corrections=self.corrections,
                )
            if generated := [request for request in requests if request.kind == "generate_until"]:
                yield from self._calls.answer(generated, self._running_engine)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Shut the engine down and free its devices. A later request starts it again."""
        if self._engine is not None:
            self._engine = None
            self._shut_down()

    def check_requests(self, requests: Sequence[Request]) -> None:
        scored = sorted({r.id.task for r in requests if r.kind == "loglikelihood"})
        if scored and self._options.enable_thinking:
            raise UsageError(
                "With enable_thinking=True the model must reason before it answers, so the "
                f"log-likelihoods of bare choices mean nothing ({some_of(scored)}). "
                "Use generative tasks, or enable_thinking=False."
            )
        for generation in {request.generation for request in requests if request.generation}:
            self._calls.check(generation)
            budget = self._calls.rules.budget(generation) or self.max_length - 1
            with explained(f"use these generation settings with {self.package}"):
                self._check_parameters(self._calls.parameters(generation, budget, seed=0))

    def identity(self) -> Mapping[str, Any] | None:
        options, (tokenizer, revision) = self._options, self._tokenizer_source
        files = [self._weight_files, fingerprint(tokenizer, "tokenizer_config.json", revision)]
        if options.lora_local_path:
            files.append(fingerprint(options.lora_local_path, ADAPTER_CONFIG))
        if None in files:
            return None
        deciding = {name: value for name, value in options if name not in self.pace_arguments}
        deciding |= {name: self.corrections.asked_for(name) for name in _SWITCHES}
        described = {
            "class": type(self).__qualname__,
            "engine": [self.package, self._version],
            "versions": {"lm_eval": REPLIES_VERSION, "transformers": version("transformers")},
            "files": files,
            "dtype": self._dtype,
            "max_length": self.max_length,
            "options": without_secrets({k: deciding[k] for k in deciding.keys() - _PACE_OPTIONS}),
        }
        as_json: dict[str, Any] = json.loads(json.dumps(described, default=repr, sort_keys=True))
        return as_json

    def would_correct(self, request: Request, reply: Reply) -> bool:
        return self._calls.rules.would_correct(request, reply)

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        return self._calls.described(generation)

    def count_tokens(self, requests: Sequence[Request]) -> list[int] | None:
        texts = [cast(str, request.prompt) + request.continuation for request in requests]
        return [len(tokens) for tokens in self._encoder.encode_many(texts)]

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        if type(self).apply_chat_template is not EngineBackend.apply_chat_template:
            return super().render_chat(chat, template=template, now=now)
        return self._chat.render_chat(chat, template, now)

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        return self._chat.render(chat_history, add_generation_prompt)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        name = chat_template if isinstance(chat_template, str) else None
        return select_chat_template(self._chat_tokenizer, name) if chat_template else None

    def get_model_info(self) -> Mapping[str, Any]:
        return {
            "model_dtype": self._dtype,
            "model_revision": self._options.revision or "main",
            "model_sha": (self._weight_files or {}).get("commit", ""),
        }

    def get_tokenizer_info(self) -> Mapping[str, Any]:
        limits = {"eot_token_id": self.eot_token_id, "max_length": self.max_length}
        return {**special_token_info(self.tokenizer), **limits}

    def get_execution_info(self) -> Mapping[str, Any]:
        return {"engine": self.package, "engine_version": self._version, **self._usage}

    @property
    def eot_token_id(self) -> int | None:
        return cast(int | None, self.tokenizer.eos_token_id)

    @property
    def tokenizer_name(self) -> str:
        return self._tokenizer_source[0].replace("/", "__")

    def _is_older_than(self, version: str) -> bool:
        """A release candidate may lack what its release has, so it counts as older."""
        from packaging.version import InvalidVersion, Version  # it comes with either engine

        try:
            return Version(self._version) < Version(version)
        except InvalidVersion:  # built from source: usable, with nothing newer assumed
            return version != self.oldest_version

    def _running_engine(self) -> Engine:
        if self._engine is None:
            with explained(f"start {self.package}", EvalError):
                self._engine = self._start_engine()
            self._shut_down = weakref.finalize(self, self._engine.close)
        return self._engine

    @cached_property
    def _weight_files(self) -> dict[str, Any] | None:
        return fingerprint(self._options.pretrained, "config.json", self._options.revision)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self._options.add_bos_token, self._options.prefix_token_id)

    @cached_property
    def _chat_tokenizer(self) -> Any:
        """The tokenizer, holding the chat template that the engine would choose."""
        return self.tokenizer

    @cached_property
    def _chat(self) -> ChatRenderer:
        return ChatRenderer(
            self._chat_tokenizer, self._options.template_arguments, self.corrections
        )

    @cached_property
    def _calls(self) -> CallBuilder:
        think_end = self._options.think_end_token
        if isinstance(think_end, int):
            if think_end >= len(self.tokenizer):
                raise UsageError(f"think_end_token={think_end} is not one of the tokenizer's ids.")
            think_end = str(self.tokenizer.decode([think_end], skip_special_tokens=False))
        rules = GenerationRules(
            self.corrections,
            self._options.max_gen_toks,
            self.tokenizer.eos_token,
            think_end,
            str(getattr(self.tokenizer, "chat_template", "")),
            stops_in_reasoning=self._dialect.stops_in_reasoning,
        )
        return CallBuilder(
            rules,
            self._options,
            self._dialect,
            self._encoder,
            self.max_length,
            self._longest_prompt,
        )
