"""The `megatron_lm` backend: a Megatron-LM checkpoint as it is. See docs/scaling.md."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from lm_eval.core.backend import Backend, Capabilities
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.files import file_stamp
from lm_eval.core.records import Generation, Reply, Request
from lm_eval.inference.jobs import GenerationJob, Route, Score
from lm_eval.inference.memory import release_memory
from lm_eval.models.engines.files import fingerprint
from lm_eval.models.generation import GenerationRules
from lm_eval.models.hf.generation import JobBuilder, Plan, answer_generation
from lm_eval.models.hf.scoring import ScoringRules, answer_scoring
from lm_eval.models.hf.settings import SETTING_NAMES, check_settings, resolve_settings
from lm_eval.models.hf.stops import StopRule
from lm_eval.models.megatron.options import read_options
from lm_eval.models.megatron.replicas import Replicas
from lm_eval.models.megatron.session import Session
from lm_eval.models.template import TokenRequest
from lm_eval.models.tokenization import TokenPair, check_budget, split_pairs

_PLAIN = Route("plain")


class MegatronLMEval(Backend):
    """Under `torchrun`, every rank must be given the same requests, and yields every reply."""

    corrections = Corrections()
    capabilities = Capabilities(ranks_in_step=True)

    def __init__(self, **arguments: Any) -> None:
        self.corrections = Corrections.take_from(arguments)
        self._options = read_options(arguments)
        self._iteration = self._options.find_iteration()
        self._flags = self._options.flags(self._iteration)
        self._session = Session(self._flags)
        self.tokenizer = self._session.tokenizer
        self.eot_token_id: int = self.tokenizer.eod
        self.max_length: int = self._session.args.seq_length
        self._bos = [t for t in self.tokenizer.tokenize("")[:1] if t != self.eot_token_id]
        self._rules = GenerationRules(self.corrections, self._options.max_gen_toks)

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        scored = [request for request in requests if not request.generation]
        generated = [request for request in requests if request.generation]
        for request, reply, _ in answer_scoring(scored, self._scoring, self._score):
            yield request, reply
        for request, reply, _ in answer_generation(generated, self._generation, self._generate):
            yield request, reply

    def check_requests(self, requests: Sequence[Request]) -> None:
        for generation in {request.generation for request in requests if request.generation}:
            check_budget(self._plan(generation).budget, self.max_length)

    def identity(self) -> Mapping[str, Any] | None:
        args = self._session.args
        names = filter(None, (args.tokenizer_model, args.vocab_file, args.merge_file))
        tokenizer = [fingerprint(name, "tokenizer_config.json") for name in names]
        if None in tokenizer:
            return None
        files = [path for path in sorted(self._iteration.rglob("*")) if path.is_file()]
        return {
            "class": type(self).__qualname__,
            "flags": self._flags,
            "files": [[str(path), *file_stamp(path)] for path in files],
            "tokenizer": tokenizer,
            "max_gen_toks": self._options.max_gen_toks,
        }

    def would_correct(self, request: Request, reply: Reply) -> bool:
        scored_bos = request.kind == "loglikelihood" and not request.prompt and self._bos
        if scored_bos and self.corrections.on("one_bos"):
            return True
        return self._rules.would_correct(request, reply)

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        plan = self._plan(generation)
        budget = {"max_gen_toks": plan.budget or "auto"}
        return {**super().effective_generation(generation), **plan.settings.values, **budget}

    def count_tokens(self, requests: Sequence[Request]) -> list[int]:
        texts = [cast(str, request.prompt) + request.continuation for request in requests]
        return [len(tokens) for tokens in self._encode(texts)]

    def get_model_info(self) -> Mapping[str, Any]:
        dtype = str(self._session.args.params_dtype)
        return {"model_dtype": dtype, "model_revision": self._iteration.name}

    def get_tokenizer_info(self) -> Mapping[str, Any]:
        return {"eot_token_id": self.eot_token_id, "max_length": self.max_length}

    def close(self) -> None:
        if vars(self).pop("_replicas", None):
            release_memory()

    @cached_property
    def _replicas(self) -> Replicas:
        return Replicas(
            self._session.load_model(),
            count=self._session.args.data_parallel_size,
            rows=self._options.rows_per_replica,
            vocabulary=self.tokenizer.vocab_size,
        )

    @cached_property
    def _scoring(self) -> ScoringRules:
        # As in upstream, the last token counts towards the window, though it is never fed.
        window = self.max_length - 1
        return ScoringRules(self._encode, self._split, self.eot_token_id, window, causal=True)

    @cached_property
    def _generation(self) -> JobBuilder:
        def encode(texts: Sequence[str]) -> list[list[int]]:
            return [tokens or [self.eot_token_id] for tokens in self._encode(texts)]

        return JobBuilder(encode, self._plan, self.max_length, causal=True)

    def _score(self, requests: Sequence[TokenRequest]) -> Iterator[tuple[int, Score, Route]]:
        indices = {job: i for i, job in enumerate(self._scoring.jobs(requests))}
        return ((indices[job], score, _PLAIN) for job, score in self._replicas.score(list(indices)))

    def _generate(self, jobs: Sequence[GenerationJob]) -> Iterator[tuple[GenerationJob, Route]]:
        return ((job, _PLAIN) for job in self._replicas.generate(jobs))

    def _encode(self, texts: Sequence[str], special: bool | None = None) -> list[list[int]]:
        """Megatron's tokenizers have no switch for BOS, so it is cut off afterwards."""
        opening = len(self.tokenizer.tokenize("")[:1]) if special is False else 0
        return [self.tokenizer.tokenize(text)[opening:] for text in texts]

    def _split(self, pairs: Sequence[tuple[str, str]]) -> list[TokenPair]:
        exact = self.corrections.on("exact_boundary")
        split = split_pairs(pairs, self._encode, self.eot_token_id, exact_boundary=exact)
        return [
            self._after_bos(pair) if tail and not head and self._bos else pair
            for (head, tail), pair in zip(pairs, split, strict=True)
        ]

    def _after_bos(self, pair: TokenPair) -> TokenPair:
        """With no context, upstream scores the BOS as well."""
        if self.corrections.on("one_bos"):
            return TokenPair(pair.context + self._bos, pair.continuation, ("one_bos",))
        return TokenPair(pair.context, self._bos + pair.continuation, ("one_bos",))

    def _decode(self, tokens: list[int], skip_special_tokens: bool) -> str:
        return str(self.tokenizer.detokenize([t for t in tokens if t != self.eot_token_id]))

    def _plan(self, generation: Generation) -> Plan:
        _refuse_settings(generation.extra.keys() - SETTING_NAMES)
        check_settings(generation)
        extra = {"top_k": 0, "eos_token_id": self.eot_token_id, **generation.extra}
        settings = resolve_settings(replace(generation, extra=extra), None, self.corrections)
        _refuse_settings(set(settings.decoding.other))
        stop_rule = StopRule(self._decode, self._rules, self._rules.stops(generation))
        return Plan(self._rules.budget(generation), settings, stop_rule)


def _refuse_settings(names: set[str]) -> None:
    if names:
        raise UsageError(
            f"megatron_lm has no generation setting {min(names)!r}. It takes temperature, top_k, "
            "top_p, min_p and repetition_penalty."
        )
