"""The base of the backends that tokenise prompts themselves: hf, vLLM, SGLang and Megatron."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, cast

from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError, flags
from lm_eval.core.format import some_of
from lm_eval.core.records import DEFAULT_MAX_TOKENS, Chat, Generation, Prompt, Reply, Request, Tool
from lm_eval.inference.jobs import NOT_A_NUMBER, TOKEN_BYTES, Route, Score, ScoringJob, pack
from lm_eval.models.generation import REASONING_BUDGET, ROOM_TO_REASON, GenerationRules
from lm_eval.models.loading import ModelOptions, TokenOptions
from lm_eval.models.tokenization import (
    ChatRenderer,
    Encoder,
    TokenPair,
    TokenRequest,
    check_budget,
    rolling_windows,
    select_chat_template,
    special_token_info,
)
from lm_eval.models.tool_calling import ToolRenderer

RoutedReply = tuple[Request, Reply, Route | None]  # only `hf` has a choice of routes
FULL_WINDOW = Reply("", finish_reason="window")


class TokenBackend(Backend):
    """Turns requests into tokens, and scores into replies. A subclass runs the tokens.

    Attributes are read at each use, since callers replace `tokenizer` or `max_length` on a built
    object. Their defaults are on the class, since subclasses in the wild skip `__init__`.
    """

    tokenizer: Any
    max_length: int
    add_bos_token: bool | None = None
    corrections = Corrections()
    custom_prefix_token_id: int | None = None
    max_gen_toks: int | Literal["auto"] = DEFAULT_MAX_TOKENS  # for a task that gives no budget
    think_end_token: str | int | None = None
    _token_options = TokenOptions()

    def __init__(self, options: TokenOptions) -> None:
        self._token_options = options
        self.add_bos_token = options.add_bos_token
        self.custom_prefix_token_id = options.prefix_token_id
        self.think_end_token = options.think_end_token

    @abstractmethod
    def _run_scoring(
        self, jobs: Sequence[ScoringJob]
    ) -> Iterator[tuple[ScoringJob, Score, Route | None]]:
        """Yield each job with its score, in any order."""

    @abstractmethod
    def _answer_generation(self, requests: Sequence[Request]) -> Iterator[RoutedReply]:
        """Yield each `generate_until` request with its reply, in any order."""

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        for request, reply, _ in self._answer_requests(requests):
            if request.tools:
                reply = self._tool_renderer.read(reply, request.tools)
            caveats = self._caveats_for(request)
            yield request, replace(reply, caveats=reply.caveats + caveats) if caveats else reply

    def check_requests(self, requests: Sequence[Request]) -> None:
        scored = sorted({r.id.task for r in requests if r.kind == "loglikelihood"})
        if scored and self._token_options.enable_thinking:
            raise UsageError(
                "With enable_thinking=True the model must reason before it answers, so the "
                f"log-likelihoods of bare choices mean nothing ({some_of(scored)}). "
                "Use generative tasks, or enable_thinking=False."
            )
        for generation in {request.generation for request in requests if request.generation}:
            self._check_generation(generation)
        for generation in {r.generation for r in requests if r.generation and not r.keeps_prompt}:
            if self._scoring_window().causal:
                check_budget(self._generation_rules().budget(generation), self.max_length)

    def would_correct(self, request: Request, reply: Reply) -> bool:
        return self._generation_rules().would_correct(request, reply)

    def is_reusable(self, request: Request, reply: Reply) -> bool:
        return not request.generation or self._generation_rules().is_reusable(request, reply)

    def count_tokens(self, requests: Sequence[Request]) -> list[int]:
        texts = [cast(str, request.prompt) + request.continuation for request in requests]
        return [len(tokens) for tokens in self._encode_texts(texts)]

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        if self._overrides_template and not any(message.calls for message in chat):
            return super().render_chat(chat, template=template, now=now)
        if any(any(message[2:]) for message in chat):  # it has calls, results or reasoning
            return self.render_with_tools(chat, (), template=template, now=now)
        return self._chat_renderer().render_chat(chat, template, now)

    def render_with_tools(
        self, chat: Chat, tools: Sequence[Tool], *, template: str | None, now: datetime
    ) -> Prompt:
        if self._overrides_template:
            raise UsageError(
                f"{type(self).__name__} overrides apply_chat_template, which is given no tools. "
                "Set the tokenizer's chat_template instead, or override render_with_tools too."
            )
        return self._tool_renderer.render(chat, tools, template, now)

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        return self._chat_renderer().render(chat_history, add_generation_prompt)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return select_chat_template(self._chat_tokenizer, chat_template) if chat_template else None

    def get_tokenizer_info(self) -> Mapping[str, Any]:
        # A subclass may bring a tokenizer that is not one of transformers'.
        has_special_tokens = hasattr(self.tokenizer, "special_tokens_map")
        special = special_token_info(self.tokenizer) if has_special_tokens else {}
        return {**special, "eot_token_id": self.eot_token_id, "max_length": self.max_length}

    @property
    def eot_token_id(self) -> int:
        return cast(int, self.tokenizer.eos_token_id)

    @property
    def prefix_token_id(self) -> int:
        candidates = (self.custom_prefix_token_id, getattr(self.tokenizer, "bos_token_id", None))
        return next((token for token in candidates if token is not None), self.eot_token_id)

    def _answer_requests(self, requests: Sequence[Request]) -> Iterator[RoutedReply]:
        if scored := [request for request in requests if request.kind != "generate_until"]:
            yield from self._answer_scoring(scored)
        if generated := [request for request in requests if request.kind == "generate_until"]:
            yield from self._answer_with_room(generated)

    def _answer_with_room(self, requests: Sequence[Request]) -> Iterator[RoutedReply]:
        """Only a reply shows whether a model reasons, so one that lacked room is asked again."""
        rules, widen, again = self._generation_rules(), cache(_with_budget), {}
        # Such copies have other requests, and one that asked again would wait for the rest forever.
        must_keep_step = capabilities_of(self).ranks_in_step and self.world_size > 1
        for request, reply, route in self._answer_generation(requests):
            if not rules.lacks_room(request, reply):
                yield request, reply, route
                continue
            budget, room = reply.tokens_out or 0, self.max_length - (reply.tokens_in or 0)
            if must_keep_step:
                yield request, rules.without_room(reply), route
            elif room > budget and self.corrections.on(ROOM_TO_REASON):
                # The prompt must stay as it was, so the budget never exceeds what that leaves.
                most = budget + REASONING_BUDGET
                generation = widen(request.generation, most if most < room else None)
                again[replace(request, generation=generation)] = request
            else:
                yield request, self._after_reasoning(request, reply, rules), route
        for widened, reply, route in self._answer_generation(list(again)) if again else ():
            yield again[widened], self._after_reasoning(again[widened], reply, rules), route

    def _after_reasoning(self, request: Request, reply: Reply, rules: GenerationRules) -> Reply:
        """Hold the answer to the task's budget, once its reasoning has had its room."""
        if reply.error or not self.corrections.on(ROOM_TO_REASON):
            return replace(reply, caveats=(*reply.caveats, ROOM_TO_REASON))
        budget = cast(int, rules.answer_budget(request.generation))
        (answer,) = self._encode_texts([str(reply.value)], False)
        is_short = reply.reasoning_unfinished or (reply.reasoning and len(answer) < budget)
        is_cut = reply.finish_reason == "length" and is_short
        # A full window is one of an episode's endings.
        if is_cut and (reply.tokens_out or 0) < REASONING_BUDGET and not request.keeps_prompt:
            reason = (
                "the model's window left its reasoning no room; raise max_length, or give a "
                f"budget that covers reasoning with {flags().gen_kwargs} max_gen_toks=..."
            )
            return rules.without_room(reply, reason)
        if len(answer) > budget:
            text = self._decode_tokens(answer[:budget])
            reply = replace(reply, value=text, finish_reason="length")
        return replace(reply, caveats=(*reply.caveats, ROOM_TO_REASON))

    def _answer_scoring(self, requests: Sequence[Request]) -> Iterator[RoutedReply]:
        window, pairs = self._scoring_window(), self._tokenise_requests(requests)
        owners: list[Request] = []
        token_requests: list[TokenRequest] = []
        for request, own in pairs.items():
            if not own:  # an empty text has probability 1
                yield request, Reply(0.0, tokens_in=0, tokens_out=0), None
            elif problem := window.problem(own[0].continuation):
                yield request, Reply(error=problem), None
            else:
                texts = _texts(request) if request.kind == "loglikelihood" else None
                token_requests += [(texts, pair.context, pair.continuation) for pair in own]
                owners += [request] * len(own)
        arrived: dict[Request, list[Score]] = defaultdict(list)
        for index, score, route in self._score_pairs(token_requests) if token_requests else ():
            request = owners[index]
            arrived[request].append(score)
            if len(arrived[request]) == len(pairs[request]):
                yield request, _reply(request, window, pairs[request], arrived.pop(request)), route

    def _tokenise_requests(self, requests: Sequence[Request]) -> dict[Request, list[TokenPair]]:
        """Return one pair for a plain request, and one for each window of a rolling one."""
        plain = [request for request in requests if request.kind == "loglikelihood"]
        rolling = [request for request in requests if request.kind == "loglikelihood_rolling"]
        split = self._split_pairs([_texts(request) for request in plain])
        pairs = {request: [pair] for request, pair in zip(plain, split, strict=True)}
        encoded = self._encode_texts([cast(str, request.prompt) for request in rolling])
        prefix, size = self.prefix_token_id, self._scoring_window().size
        for request, tokens in zip(rolling, encoded, strict=True):
            pairs[request] = list(rolling_windows(tokens, prefix, size))
        return pairs

    def _score_pairs(
        self, requests: Sequence[TokenRequest]
    ) -> Iterator[tuple[int, Score, Route | None]]:
        """Yield each request's index with its score, in any order."""
        indices = {job: i for i, job in enumerate(self._scoring_window().jobs(requests))}
        for job, score, route in self._run_scoring(list(indices)):
            yield indices[job], score, route

    # A subclass overrides these where its model differs.

    def _scoring_window(self) -> "ScoringWindow":
        return ScoringWindow(self.max_length)

    def _text_encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.add_bos_token, self.prefix_token_id)

    def _encode_texts(self, texts: Sequence[str], special: bool | None = None) -> list[list[int]]:
        return self._text_encoder().encode_many(texts, special)

    def _decode_tokens(self, tokens: list[int], skip_special: bool = False) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=skip_special))

    def _split_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[TokenPair]:
        exact = self.corrections.on("exact_boundary")
        decode = self.tokenizer.decode
        return self._text_encoder().split_pairs(pairs, decode=decode, exact_boundary=exact)

    def _generation_rules(self) -> GenerationRules:
        eos, think_end = (
            token if isinstance(token, str | None) else self._decode_tokens([token])
            for token in (self.eot_token_id, self.think_end_token)
        )
        template = str(getattr(self.tokenizer, "chat_template", ""))
        budget = self._users_budget(self._token_options)
        return GenerationRules(self.corrections, budget, eos, think_end, template)

    def _users_budget(self, options: ModelOptions) -> int | Literal["auto"] | None:
        is_given = "max_gen_toks" in options.model_fields_set
        return self.max_gen_toks if is_given or self.max_gen_toks != DEFAULT_MAX_TOKENS else None

    def _check_generation(self, generation: Generation) -> None:
        """Raise `UsageError` for settings that this backend can't follow."""

    def _caveats_for(self, request: Request) -> tuple[str, ...]:
        """Return the caveats that follow from the model and the request, whatever the reply."""
        return ()

    @property
    def _chat_tokenizer(self) -> Any:
        """The tokenizer, or a stand-in, that holds the chat template."""
        return self.tokenizer

    def _chat_renderer(self) -> ChatRenderer:
        own = getattr(self, "chat_template_args", None)  # upstream's attribute, which wrappers set
        arguments = {**self._token_options.template_arguments, **(own or {})}
        return ChatRenderer(self._chat_tokenizer, arguments, self.corrections)

    @property
    def _overrides_template(self) -> bool:
        return getattr(self.apply_chat_template, "__func__", None) is not _OWN_APPLY_CHAT_TEMPLATE

    @cached_property
    def _tool_renderer(self) -> ToolRenderer:
        return ToolRenderer(self._chat_renderer(), self._token_options.tool_format)

    def _tool_info(self) -> Mapping[str, str]:
        return self._tool_renderer.info if "_tool_renderer" in vars(self) else {}


_OWN_APPLY_CHAT_TEMPLATE = TokenBackend.apply_chat_template  # to tell an override or a patch


class ScoringWindow(NamedTuple):
    """How many tokens a model is fed at once. The start of a longer context is dropped."""

    size: int
    causal: bool = True

    def problem(self, continuation: Sequence[int]) -> str | None:
        if not continuation:
            return "the continuation is empty, so there is nothing to score"
        if len(continuation) > self.size:
            return (
                f"the continuation has {len(continuation)} tokens, and the model's window "
                f"only {self.size}; raise max_length"
            )
        return None

    def room(self, continuation: Sequence[int]) -> int:
        """Return how many tokens of context fit beside a continuation that has no `problem`."""
        # A causal model is never fed the last token, and an encoder has a window to itself.
        return self.size + 1 - len(continuation) if self.causal else self.size

    def jobs(self, requests: Sequence[TokenRequest]) -> Iterator[ScoringJob]:
        previous, packed = None, b""
        for _, context, continuation in requests:
            if problem := self.problem(continuation):
                raise ValueError(problem)
            if context is not previous:  # a document's choices share one list
                previous, packed = context, pack(context)
            kept = packed[-self.room(continuation) * TOKEN_BYTES :]
            yield ScoringJob(kept + pack(continuation[:-1]) if self.causal else kept, continuation)


def _with_budget(generation: Generation, budget: int | None) -> Generation:
    written = {**generation.written, "max_gen_toks": budget or "auto"}
    return replace(generation, max_tokens=budget, written=written)


def _texts(request: Request) -> tuple[str, str]:
    return cast(str, request.prompt), request.continuation


def _reply(
    request: Request, window: ScoringWindow, pairs: list[TokenPair], scores: list[Score]
) -> Reply:
    for score in scores:
        if score.error:
            return Reply(error=score.error)
    # Sorted, so that the sum doesn't depend on the order in which windows finished.
    total = sum(sorted([score.logprob for score in scores]))
    if math.isnan(total):
        return Reply(error=NOT_A_NUMBER)
    tokens, truncated = 0, False
    for context, continuation, *_ in pairs:
        room = window.room(continuation)
        tokens += min(len(context), room) + len(continuation)
        truncated |= len(context) > room
    return Reply(
        (total, scores[0].is_greedy) if request.kind == "loglikelihood" else total,
        truncated=truncated,
        tokens_in=tokens,
        tokens_out=0,
        caveats=pairs[0].caveats,
    )
