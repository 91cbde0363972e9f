"""Makes a backend of any model written for upstream: lists in, lists out."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from datetime import datetime
from itertools import product
from typing import Any, get_args

from lm_eval.core.backend import Backend
from lm_eval.core.corrections import Corrections, corrections_of
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.generation import Generation, cut_at_stops
from lm_eval.core.images import open_image
from lm_eval.core.lm import LM, Instance
from lm_eval.core.records import Chat, Prompt, Reply, Request, RequestKind

_KINDS: tuple[RequestKind, ...] = get_args(RequestKind)
# A model that can be resumed answers this many at a time, so that a crash loses no more.
_RESUMABLE_BATCH = 512
ALL_CUT = "the model's reply opens with a stop string, so nothing of it is scored"


def as_backend(model: LM, corrections: Corrections | None = None) -> Backend:
    """`corrections` are for a model that has none of its own."""
    if not isinstance(model, LM):
        raise UsageError(f"A model is a backend's name or an LM, not {type(model).__name__}.")
    if not isinstance(model, Backend):
        return ListModel(model, corrections or Corrections())
    is_stock = all(
        getattr(getattr(model, kind), "__func__", None) is getattr(Backend, kind) for kind in _KINDS
    )
    return model if is_stock else OverriddenBackend(model, corrections_of(model))


class ListModel(Backend):
    def __init__(self, model: LM, corrections: Corrections | None) -> None:
        self._model, self.corrections = model, corrections

    def identity(self) -> Mapping[str, Any] | None:
        declared = self._ask("identity")
        return {"class": type(self._model).__qualname__, "declared": declared} if declared else None

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        return self._model.apply_chat_template(
            chat_history, add_generation_prompt=add_generation_prompt
        )

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._model.chat_template(chat_template)

    def get_model_info(self) -> Mapping[str, Any]:
        return self._ask("get_model_info") or {}

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        batch_size = _RESUMABLE_BATCH if self.identity() else max(len(requests), 1)
        # Models look at a list's first request to see whether all have images.
        for kind, visual in product(_KINDS, (False, True)):
            of_kind = [r for r in requests if r.kind == kind and bool(r.images) == visual]
            for start in range(0, len(of_kind), batch_size):
                yield from self._answer(kind, of_kind[start : start + batch_size])

    def _answer(
        self, kind: RequestKind, requests: list[Request]
    ) -> Iterator[tuple[Request, Reply]]:
        try:
            values = list(getattr(self._model, kind)(list(map(as_instance, requests))))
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
        return zip(requests, map(_as_reply, requests, values), strict=True)

    def _ask(self, optional_method: str) -> Any:
        method = getattr(self._model, optional_method, None)
        return method() if callable(method) else None


class OverriddenBackend(ListModel):
    """A user's subclass of a backend: its own list methods, and the backend's weightless half."""

    _model: Backend

    def identity(self) -> None:
        """The backend's identity says nothing of what the overrides do."""

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        return self._model.render_chat(chat, template=template, now=now)

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        return self._model.effective_generation(generation)

    def get_tokenizer_info(self) -> Mapping[str, Any]:
        return self._model.get_tokenizer_info()

    def get_execution_info(self) -> Mapping[str, Any]:
        return self._model.get_execution_info()

    def close(self) -> None:
        self._model.close()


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
    return Instance(request.kind, request.doc or {}, arguments, request.id.position, metadata)


def _as_reply(request: Request, value: Any) -> Reply:
    try:
        if request.generation and isinstance(value, str):
            text = cut_at_stops(value, request.generation.stops)
            return Reply(text, caveats=(ALL_CUT,) if value.strip() and not text.strip() else ())
        if request.kind == "loglikelihood":
            logprob, is_greedy = value
            return Reply((float(logprob), bool(is_greedy)))
        if request.kind == "loglikelihood_rolling":
            return Reply(float(value))
    except (TypeError, ValueError):
        pass
    return Reply(error=f"{request.kind} returned {value!r:.80}")
