"""Models written for upstream, which take and return lists, and the backends that run them."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from datetime import datetime
from inspect import isfunction, signature
from itertools import product
from typing import Any, cast, get_args

from lm_eval.core.backend import LM, Backend, Instance
from lm_eval.core.corrections import Corrections, corrections_of
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.records import (
    DEFAULT_MAX_TOKENS,
    Chat,
    Prompt,
    Reply,
    Request,
    RequestKind,
    Tool,
    open_image,
)
from lm_eval.models.generation import GenerationRules, continued_text
from lm_eval.models.tokenization import TokenRequest, select_chat_template, split_pairs

_KINDS: tuple[RequestKind, ...] = get_args(RequestKind)
# A model that can be resumed answers this many at a time, so that a crash loses no more.
_RESUMABLE_BATCH = 512
_END_OF_TEXT = "<|endoftext|>"  # in place of no stops, as models count on having one
_STOPPED_TOO_SOON = Reply(error="a stop ended the reasoning")
ALL_CUT = "reply_all_cut"

Answers = Iterator[tuple[Request, Reply]]


def as_backend(model: LM, corrections: Corrections | None = None) -> Backend:
    """`corrections` are for a model that has none of its own."""
    if not isinstance(model, LM):
        raise UsageError(f"A model is a backend's name or an LM, not {type(model).__name__}.")
    if not isinstance(model, Backend):
        return ListModel(model, corrections or Corrections())
    is_stock = all(
        getattr(getattr(model, kind), "__func__", None) is getattr(Backend, kind) for kind in _KINDS
    )
    return model if is_stock else OverriddenBackend(model)


class TemplateLM(LM):
    """Upstream's base for a model that supplies tokens and their scores."""

    tokenizer: Any = None
    backend = "causal"
    # A run's adapter sets these, since a plugin's constructor knows nothing of corrections.
    _exact_boundary = True
    _merged_pairs: set[tuple[str, str]] | None = None

    @property
    @abstractmethod
    def eot_token_id(self) -> int:
        """The token that ends a text."""

    @property
    def prefix_token_id(self) -> int:
        """The token that stands in for an empty context."""
        return self.eot_token_id

    @abstractmethod
    def tok_encode(self, string: str, add_special_tokens: bool | None = None) -> list[int]:
        """The text's tokens. None leaves special tokens to the model's own rule."""

    @abstractmethod
    def _loglikelihood_tokens(
        self, requests: list[TokenRequest], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        """For each request: the continuation's log-probability, and whether it is greedy."""

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        tokenised: list[TokenRequest] = []
        for request in requests:
            context, continuation = request.args[:2]
            tokenised.append(((context, continuation), *self._encode_pair(context, continuation)))
        return self._loglikelihood_tokens(tokenised, disable_tqdm=disable_tqdm)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        if self.tokenizer is None:
            return ""
        return select_chat_template(self.tokenizer, chat_template) if chat_template else None

    def _encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
        (pair,) = split_pairs(
            [(context, continuation)],
            self._encode_each,
            self.prefix_token_id,
            causal=self.backend == "causal",
            exact_boundary=self._exact_boundary,
        )
        if pair.caveats and self._merged_pairs is not None:
            self._merged_pairs.add((context, continuation))
        return pair.context, pair.continuation

    def _encode_each(
        self, texts: Sequence[str], add_special_tokens: bool | None
    ) -> list[list[int]]:
        # Overrides in the wild may take the text alone, so pass no more than is needed.
        if add_special_tokens is None:
            return [self.tok_encode(text) for text in texts]
        return [self.tok_encode(text, add_special_tokens=add_special_tokens) for text in texts]


class DelegatingBackend(Backend):
    """Leaves to `inner` each of `Backend`'s methods that its own class doesn't define.

    Replies are the exception: they always come through this object's `stream`.
    """

    def __init__(self, inner: Backend, but: Collection[str] = ()) -> None:
        self._inner, self.corrections = inner, corrections_of(inner)
        methods = {name for name, value in vars(Backend).items() if isfunction(value)}
        for name in {*methods, "chat_template"} - {*_KINDS, "stream_resumably", *but}:
            if name[0] != "_" and getattr(type(self), name) is getattr(Backend, name):
                setattr(self, name, getattr(inner, name))


class ListModel(Backend):
    """Turns the three list methods of an upstream-style model into a stream."""

    asks_again = True  # False in a rank, which must make no call that the others don't

    def __init__(self, model: LM, corrections: Corrections | None) -> None:
        self._model, self.corrections = model, corrections
        self._rules = GenerationRules(corrections or Corrections())
        self._merged_pairs: set[tuple[str, str]] = set()
        if isinstance(model, TemplateLM):
            model._exact_boundary = self._rules.corrections.on("exact_boundary")
            model._merged_pairs = self._merged_pairs

    def identity(self) -> Mapping[str, Any] | None:
        declared = self._call_if_defined("identity")
        return {"class": type(self._model).__qualname__, "declared": declared} if declared else None

    def would_correct(self, request: Request, reply: Reply) -> bool:
        if isinstance(self._model, TemplateLM) and request.kind == "loglikelihood":
            pair = cast(str, request.prompt), request.continuation
            self._model._encode_pair(*pair)
            return self._model._exact_boundary and pair in self._merged_pairs
        return self._rules.would_correct(request, reply)

    def is_reusable(self, request: Request, reply: Reply) -> bool:
        return self._rules.is_reusable(request, reply)

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        render = self._model.apply_chat_template
        if len(signature(render).parameters) != 1:
            return render(chat_history, add_generation_prompt=add_generation_prompt)
        if not add_generation_prompt:  # upstream's guide shows the method without it
            raise UsageError(
                "The task opens the answer, so the model's apply_chat_template must take "
                "add_generation_prompt."
            )
        return render(chat_history)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._model.chat_template(chat_template)

    def get_model_info(self) -> Mapping[str, Any]:
        return self._call_if_defined("get_model_info") or {}

    def stream(self, requests: Sequence[Request]) -> Answers:
        return ask_past_stops(self._ask, requests) if self.asks_again else self._ask(requests)

    def _ask(self, requests: Sequence[Request]) -> Answers:
        batch_size = _RESUMABLE_BATCH if self.identity() else max(len(requests), 1)
        # Models look at a list's first request to see whether all have images.
        for kind, visual in product(_KINDS, (False, True)):
            of_kind = [r for r in requests if r.kind == kind and bool(r.images) == visual]
            for start in range(0, len(of_kind), batch_size):
                for request, value in self._call(kind, of_kind[start : start + batch_size]):
                    yield request, self._reply(request, value)

    def _reply(self, request: Request, value: Any) -> Reply:
        if self._stopped_too_soon(request, value):
            return _STOPPED_TOO_SOON
        reply = _as_reply(self._rules, request, value)
        if self._rules.lacks_room(request, reply):
            # Its window is unknown, so a larger budget might cut its prompt.
            return self._rules.without_room(reply)
        is_merged = (request.prompt, request.continuation) in self._merged_pairs
        return replace(reply, caveats=("exact_boundary",)) if is_merged else reply

    def _withholds_stops(self, request: Request) -> bool:
        return self._rules.withholds_stops(continued_text(request.prompt))

    def _stopped_too_soon(self, request: Request, text: Any) -> bool:
        """Whether the model applied a stop to its reasoning. It doesn't say why it stopped."""
        generation = request.generation
        if not (generation and generation.stops and isinstance(text, str)):
            return False
        # A second draw for a reply that spent its budget would be a second chance.
        has_budget_left = len(text) < (generation.max_tokens or DEFAULT_MAX_TOKENS)
        was_sent_none = generation.written.get("until") == [_END_OF_TEXT]
        if was_sent_none or self._withholds_stops(request) or not has_budget_left:
            return False
        return self._rules.answer_so_far(text, continued_text(request.prompt)) is None

    def _call(self, kind: RequestKind, requests: list[Request]) -> Iterator[tuple[Request, Any]]:
        instances = list(map(as_instance, requests))
        for request, instance in zip(requests, instances, strict=True):
            if request.generation and request.generation.stops and self._withholds_stops(request):
                instance.args[1]["until"] = [_END_OF_TEXT]
        try:
            values = list(getattr(self._model, kind)(instances))
        except NotImplementedError as error:
            raise UsageError(
                f"{requests[0].id.task} needs {kind}, which {type(self._model).__name__} does not "
                f"implement. {error}"
            ) from error
        if len(values) != len(requests):
            raise EvalError(
                f"{type(self._model).__name__}.{kind} gave {len(values)} results "
                f"for {len(requests)} requests."
            )
        return zip(requests, values, strict=True)

    def _call_if_defined(self, name: str) -> Any:
        method = getattr(self._model, name, None)
        return method() if callable(method) else None


class OverriddenBackend(ListModel, DelegatingBackend):
    """A user's subclass of a backend, whose own list methods give the replies."""

    def __init__(self, model: Backend) -> None:
        # The backend's checks and prices say nothing of what the overrides accept or send.
        unknown = ("check_credentials", "check_requests", "cost", "count_tokens")
        DelegatingBackend.__init__(self, model, but=unknown)
        ListModel.__init__(self, model, corrections_of(model))

    def render_with_tools(
        self, chat: Chat, tools: Sequence[Tool], *, template: str | None, now: datetime
    ) -> Prompt:
        raise UsageError(
            f"{type(self._model).__name__} overrides a method that takes a list of requests, and "
            "those have no place for tool calls. Override stream instead."
        )

    def identity(self) -> None:
        """The backend's identity says nothing of what the overrides do."""


def ask_past_stops(
    ask: Callable[[Sequence[Request]], Answers], requests: Sequence[Request]
) -> Answers:
    """Ask a `ListModel` again where a stop ended its reasoning. We then apply the stops."""
    again = {}
    for request, reply in ask(requests):
        if reply == _STOPPED_TOO_SOON and (own := request.generation):
            unstopped = replace(own, written={**own.written, "until": [_END_OF_TEXT]})
            again[replace(request, generation=unstopped)] = request
        else:
            yield request, reply
    for sent, reply in ask(list(again)) if again else ():
        yield again[sent], reply


def as_instance(request: Request) -> Instance:
    arguments: tuple[Any, ...] = (request.prompt,)
    if request.generation:
        # A copy, because models pop keys from it.
        arguments += (deepcopy(dict(request.generation.written)),)
    elif request.kind == "loglikelihood":
        arguments += (request.continuation,)
    if request.images:
        arguments += ({"visual": [open_image(image.data) for image in request.images]},)
    metadata = (request.id.task, request.id.doc_id, 1)
    instance = Instance(request.kind, request.doc or {}, arguments, request.id.position, metadata)
    instance.has_tasks_budget = bool(request.generation and request.generation.has_tasks_budget)
    return instance


def _as_reply(rules: GenerationRules, request: Request, value: Any) -> Reply:
    try:
        if request.generation and isinstance(value, str):
            reply = rules.reply(
                value, continued_text(request.prompt), request.generation.stops, None
            )
            is_all_cut = value.strip() and reply.reasoning is None and not str(reply.value).strip()
            return replace(reply, caveats=(ALL_CUT,)) if is_all_cut else reply
        if request.kind == "loglikelihood":
            logprob, is_greedy = value
            return Reply((float(logprob), bool(is_greedy)))
        if request.kind == "loglikelihood_rolling":
            # Upstream's guides show it as the first of a tuple.
            return Reply(float(value[0] if isinstance(value, tuple) and value else value))
    except (TypeError, ValueError):
        pass
    return Reply(error=f"{request.kind} returned {value!r:.80}")
