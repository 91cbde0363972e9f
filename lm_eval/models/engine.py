"""What `vllm` and `sglang` share: all of the backend but its running engine."""

import json
import weakref
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, cast

from pydantic import BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt

from lm_eval.core import REPLIES_VERSION
from lm_eval.core.backend import Capabilities
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import EvalError, UsageError, flags, require
from lm_eval.core.records import DEFAULT_MAX_TOKENS, Generation, Reply, Request
from lm_eval.core.secrets import without_secrets
from lm_eval.inference.jobs import Score, ScoringJob, pack
from lm_eval.models.checkpoint_folder import files_fingerprint
from lm_eval.models.generation import GenerationRules
from lm_eval.models.loading import TokenOptions, refuse_uncalled_hooks
from lm_eval.models.serving import Completion, EngineCall, EngineUsage, Refusal, ServingEngine
from lm_eval.models.token_backend import FULL_WINDOW, RoutedReply, ScoringWindow, TokenBackend
from lm_eval.models.tokenization import FittedPrompt, fit_prompt

ADAPTER_CONFIG = "adapter_config.json"
_UNCALLED_HOOKS = (
    *("_encode_pair", "_loglikelihood_tokens", "_model_generate", "_parse_logprobs"),
    *("modify_gen_kwargs", "tok_encode"),
)
_INSTEAD_OF_HOOKS = "Override loglikelihood, loglikelihood_rolling or generate_until instead."
# These change only the pace, or show in the prompt.
_PACE_OPTIONS = {
    *("batch_size", "chat_template_args", "enable_thinking", "max_batch_size", "tool_format"),
}
# Options, to the attributes by which a caller may change them on a built object.
_ATTRIBUTES = {
    **{name: name for name in ("add_bos_token", "max_gen_toks", "think_end_token")},
    "prefix_token_id": "custom_prefix_token_id",
}
# The journal adds the corrections that are on. These keys stay so that 0.5.0's replies match.
_SWITCHES = ("exact_boundary", "strict_reasoning")
# Special tokens stay in the text, as in upstream, so that stops and `think_end_token` can be some.
_DECODING = {"skip_special_tokens": False, "spaces_between_special_tokens": False}
Location = Annotated[str, BeforeValidator(str), Field(min_length=1)]


class EngineOptions(TokenOptions):
    """Other arguments are kept in `others`, for the engine."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    pretrained: Location
    revision: str | None = None
    tokenizer_mode: str = "auto"
    lora_local_path: Location | None = None
    device: str | None = None
    max_model_len: Annotated[int, Field(gt=2)] | None = None
    max_gen_toks: PositiveInt | Literal["auto"] = DEFAULT_MAX_TOKENS
    truncation_side: Literal["left", "middle", "right"] = "left"
    seed: NonNegativeInt = 1234


class Dialect(NamedTuple):
    """How one engine names and limits its generation parameters."""

    budget_name: str
    seed_name: str
    most_stops: int | None  # the rest are applied on our side alone
    stops_in_reasoning: bool  # whether upstream's backend lets a stop end the reasoning


class EngineBackend(TokenBackend):
    """The engine starts with the first request, and runs until `close` or this object's end."""

    capabilities = Capabilities(is_engine=True)
    package: ClassVar[str]  # and the name of its extra
    oldest_version: ClassVar[str]
    options_class: ClassVar[type[EngineOptions]]
    pace_arguments: ClassVar[frozenset[str]]  # the engine's, that leave its replies as they are

    # `_read_checkpoint` sets these, with `tokenizer` and `max_length`.
    _longest_prompt: int
    _dialect: Dialect
    _dtype: str
    _tokenizer_source: tuple[str, str | None]  # name and revision

    def __init_subclass__(cls) -> None:
        refuse_uncalled_hooks(cls, _UNCALLED_HOOKS, _INSTEAD_OF_HOOKS)

    def __init__(self, pretrained: Any = None, **arguments: Any) -> None:
        # Again, since one may have been patched in.
        refuse_uncalled_hooks(type(self), _UNCALLED_HOOKS, _INSTEAD_OF_HOOKS)
        self.corrections = Corrections.take_from(arguments)
        given = {k: v for k, v in {"pretrained": pretrained, **arguments}.items() if v is not None}
        other_names = [k for k, v in self.options_class.aliases.items() if v == "pretrained"]
        if not any(map(given.get, ["pretrained", *other_names])):
            raise UsageError(
                f"Name the model: {flags().model_args} pretrained=<hub name or folder>."
            )
        self._options = options = self.options_class.read(given)
        super().__init__(options)
        self._usage: EngineUsage = defaultdict(int, model_seconds=0)
        self._engine: ServingEngine | None = None
        self._before_import()
        self._version = str(require(self.package, extra=self.package).__version__)
        if self._is_older_than(self.oldest_version):
            raise UsageError(
                f"This backend needs {self.package} {self.oldest_version} or later, and "
                f"{self._version} is installed. Upgrade it."
            )
        self._read_checkpoint()
        if isinstance(end := self.think_end_token, int) and end >= len(self.tokenizer):
            raise UsageError(f"think_end_token={end} is not one of the tokenizer's ids.")

    @abstractmethod
    def _before_import(self) -> None:
        """Check the options and set the environment, before the engine's package is imported."""

    @abstractmethod
    def _read_checkpoint(self) -> None:
        """Read the config and the tokenizer as the engine would, without the weights."""

    @abstractmethod
    def _start_engine(self) -> "ServingEngine": ...

    @abstractmethod
    def _check_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Raise any error if the engine would refuse these sampling parameters."""

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        try:
            yield from super().stream(requests)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Shut the engine down and free its devices. A later request starts it again."""
        if self._engine is not None:
            self._engine = None
            self._shut_down()

    def identity(self) -> Mapping[str, Any] | None:
        options, (tokenizer, revision) = self._options, self._tokenizer_source
        files = [
            self._weight_files,
            files_fingerprint(tokenizer, "tokenizer_config.json", revision),
        ]
        if options.lora_local_path:
            files.append(files_fingerprint(options.lora_local_path, ADAPTER_CONFIG))
        if None in files:
            return None
        deciding = {name: value for name, value in options if name not in self.pace_arguments}
        for name, attribute in _ATTRIBUTES.items():
            if getattr(self, attribute) != deciding[name]:
                deciding[f"{name} as set later"] = getattr(self, attribute)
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
        return cast(dict[str, Any], json.loads(json.dumps(described, default=repr, sort_keys=True)))

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        rules = self._generation_rules()
        return {
            "until": rules.stops(generation),
            "max_gen_toks": rules.budget(generation) or "auto",
            "do_sample": generation.do_sample,
            **self._sampling_settings(generation),
        }

    def get_model_info(self) -> Mapping[str, Any]:
        return {
            "model_dtype": self._dtype,
            "model_revision": self._options.revision or "main",
            "model_sha": (self._weight_files or {}).get("commit", ""),
            **self._tool_info(),
        }

    def get_execution_info(self) -> Mapping[str, Any]:
        return {"engine": self.package, "engine_version": self._version, **self._usage}

    @cached_property
    def max_gen_toks(self) -> int | Literal["auto"]:  # type: ignore[override]
        """Not set by the constructor, since a subclass may make it a read-only property."""
        return self._options.max_gen_toks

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

    def _running_engine(self) -> "ServingEngine":
        if self._engine is None:
            with explained(f"start {self.package}", EvalError):
                self._engine = self._start_engine()
            self._shut_down = weakref.finalize(self, self._engine.close)
        return self._engine

    @cached_property
    def _weight_files(self) -> dict[str, Any] | None:
        return files_fingerprint(self._options.pretrained, "config.json", self._options.revision)

    # Scoring, by `hf`'s rules in a narrower window.

    def _scoring_window(self) -> ScoringWindow:
        return ScoringWindow(self._longest_prompt - 1)  # an engine is fed the last token too

    def _answer_scoring(self, requests: Sequence[Request]) -> Iterator[RoutedReply]:
        """Upstream gives an empty continuation probability 1."""
        empty = [] if self.corrections.on("no_empty_choice") else [*filter(_is_empty, requests)]
        for request in empty:
            yield request, Reply((0.0, True), tokens_in=0, tokens_out=0), None
        yield from super()._answer_scoring([r for r in requests if not (empty and _is_empty(r))])

    def _caveats_for(self, request: Request) -> tuple[str, ...]:
        return ("no_empty_choice",) if _is_empty(request) else ()

    def _run_scoring(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score, None]]:
        by_tokens: defaultdict[tuple[bytes, bytes], list[ScoringJob]] = defaultdict(list)
        for job in jobs:
            by_tokens[job.packed, pack(job.targets)].append(job)
        equal = list(by_tokens.values())  # each is sent once
        for index, score in self._running_engine().score([group[0] for group in equal]):
            yield from ((job, score, None) for job in equal[index])

    # Generation.

    def _generation_rules(self) -> GenerationRules:
        stops_in_reasoning = self._dialect.stops_in_reasoning
        return replace(super()._generation_rules(), stops_in_reasoning=stops_in_reasoning)

    def _check_generation(self, generation: Generation) -> None:
        extra = generation.extra
        if "stop" in extra:
            raise UsageError("Give stop strings as `until`, not as `stop`.")
        if extra.get("n") not in (None, 1):
            raise UsageError("For several replies to a prompt, use the task's `repeats`, not `n`.")
        if extra.get("num_beams") not in (None, 1):
            raise UsageError(
                f"This backend has no beam search. Drop num_beams, or use {flags().model} hf."
            )
        if not isinstance(seed := self._chosen_seed(generation), int):
            raise UsageError(f"seed must be a whole number, not {seed!r}.")
        rules = self._generation_rules()
        budget, stops = rules.budget(generation) or self.max_length - 1, rules.stops(generation)
        with explained(f"use these generation settings with {self.package}"):
            self._check_parameters(self._parameters(generation, budget, stops, seed=0))

    def _answer_generation(self, requests: Sequence[Request]) -> Iterator[RoutedReply]:
        """An engine applies stops to reasoning too, so a reply that it cut there is asked again."""
        rules = self._generation_rules()
        prompts = self._fit_prompts(requests, rules)
        full = {r: None for r in requests if r.keeps_prompt and prompts[r].truncated}
        yield from ((request, FULL_WINDOW, None) for request in full)
        requests = [request for request in requests if request not in full]
        stopping = {r for r in requests if not rules.withholds_stops(cast(str, r.prompt))}
        while requests:
            calls, again = [], []
            for request in requests:
                generation = cast(Generation, request.generation)
                sent = generation if request in stopping else replace(generation, stops=())
                calls.append(self._engine_call(request, prompts[request], rules.stops(sent)))
            for index, result in self._running_engine().generate(calls):
                request = requests[index]
                if isinstance(result, Refusal):
                    yield request, Reply(error=result.reason), None
                elif request in stopping and _stopped_too_soon(request, result, rules):
                    again.append(request)
                else:
                    yield request, _reply(request, result, rules, prompts[request].truncated), None
            requests, stopping = again, set()

    def _fit_prompts(
        self, requests: Sequence[Request], rules: GenerationRules
    ) -> dict[Request, FittedPrompt]:
        encoded = self._text_encoder().encode_prompts([cast(str, r.prompt) for r in requests])
        limits = self.max_length, self._longest_prompt, self._options.truncation_side
        return {
            r: fit_prompt(
                tokens,
                rules.budget(cast(Generation, r.generation)),
                *limits,
                shrink_budget=r.keeps_prompt,
            )
            for r, tokens in zip(requests, encoded, strict=True)
        }

    def _engine_call(self, request: Request, prompt: FittedPrompt, stops: list[str]) -> EngineCall:
        generation = cast(Generation, request.generation)
        parameters = self._parameters(generation, prompt.budget, stops, request.seed)
        conversation = repr(request.id._replace(position=0)) if request.keeps_prompt else None
        return EngineCall(pack(prompt.tokens), parameters, conversation=conversation)

    def _parameters(
        self, generation: Generation, budget: int, stops: list[str], seed: int
    ) -> dict[str, Any]:
        parameters, dialect = self._sampling_settings(generation), self._dialect
        parameters |= {"stop": stops[: dialect.most_stops], dialect.budget_name: budget}
        if generation.do_sample:
            # One fixed seed would make every repeat the same draw.
            parameters[dialect.seed_name] = (seed + self._chosen_seed(generation)) % 2**31
        return parameters

    def _sampling_settings(self, generation: Generation) -> dict[str, Any]:
        """The engine's sampling parameters, but for stops, budget and seed."""
        ours = ("num_beams", "seed", self._dialect.seed_name)
        extra = {k: v for k, v in generation.extra.items() if k not in ours and v is not None}
        temperature = 1.0 if generation.temperature is None else generation.temperature
        return {**_DECODING, "temperature": temperature, **extra}

    def _chosen_seed(self, generation: Generation) -> Any:
        given = (generation.extra.get(name) for name in ("seed", self._dialect.seed_name))
        return next((seed for seed in given if seed is not None), self._options.seed)


@contextmanager
def explained(action: str, kind: type[EvalError] = UsageError) -> Iterator[None]:
    """Engines validate with errors of every class, assertions included."""
    try:
        yield
    except EvalError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        advice = f" Pass {flags().trust_remote_code}." if "trust_remote_code" in cause else ""
        raise kind(f"Can't {action}: {cause}{advice}") from error


def _stopped_too_soon(request: Request, result: Completion, rules: GenerationRules) -> bool:
    prompt = cast(str, request.prompt)
    return result.by_stop_string and rules.answer_so_far(result.text, prompt) is None


def _reply(request: Request, result: Completion, rules: GenerationRules, truncated: bool) -> Reply:
    stops = rules.stops(cast(Generation, request.generation))
    reply = rules.reply(result.text, cast(str, request.prompt), stops, result.finish_reason)
    return replace(
        reply, truncated=truncated, tokens_in=result.tokens_in, tokens_out=result.tokens_out
    )


def _is_empty(request: Request) -> bool:
    """White space at the context's end would count as a continuation."""
    is_blank = request.kind == "loglikelihood" and not request.continuation
    return is_blank and not str(request.prompt)[-1:].isspace()
