"""What `function` and `http` share: what an application is given, and what it may return."""

import asyncio
import hashlib
import json
import math
import secrets
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from pydantic import (
    ConfigDict,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from lm_eval.core.backend import Capabilities, Channel, ConcurrentBackend, Wake
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.records import CALLED_A_TOOL, Chat, Generation, Prompt, Reply, Request, Tool
from lm_eval.core.secrets import redact_known
from lm_eval.data.conversations import as_json, read_calls
from lm_eval.data.logs import read_passages
from lm_eval.models.generation import GenerationRules
from lm_eval.models.loading import ModelOptions
from lm_eval.models.remote import HttpCall, Json, PartialResponse, as_chat, as_messages
from lm_eval.models.remote.client import ApiClient, ServerState
from lm_eval.models.remote.dispatch import Dispatcher, Job
from lm_eval.models.remote.endpoint import ApiOptions, Endpoint
from lm_eval.models.remote.failures import CallFailure, FailureKind
from lm_eval.models.remote.history import well_formed
from lm_eval.models.remote.transport import Transport

INPUTS = ("question", "messages", "system", "row", "tools", "session")
OUTPUTS = ("text", "context", "calls", "usage")
_USAGE_KEYS = {
    "tokens_in": ("tokens_in", "prompt_tokens", "input_tokens"),
    "tokens_out": ("tokens_out", "completion_tokens", "output_tokens"),
    "tokens_cached": ("tokens_cached", "cached_tokens", "cache_read_input_tokens"),
    "tokens_cache_written": ("tokens_cache_written", "cache_creation_input_tokens"),
    "cost_usd": ("cost_usd", "cost"),
}


class ApplicationOptions(ModelOptions):
    model_config = ConfigDict(allow_inf_nan=False)

    version: str | None = None
    num_concurrent: PositiveInt | None = None
    requests_per_minute: PositiveFloat | None = None
    max_retries: NonNegativeInt = 3  # attempts, the first included, as for an API
    timeout: PositiveFloat = 300
    price_in: NonNegativeFloat | None = None
    price_out: NonNegativeFloat | None = None
    price_cached: NonNegativeFloat | None = None
    price_cache_write: NonNegativeFloat | None = None

    @field_validator("version", mode="before")
    @classmethod
    def _as_written(cls, value: Any) -> str:
        if isinstance(value, float):
            raise ValueError("1.10 and 1.1 are the same number, so write it as in v1.10")
        return str(value)


@dataclass(slots=True)
class Returned(PartialResponse):
    reply: Reply | None = None


class ApplicationBackend(ConcurrentBackend):
    """It chooses its own decoding, so a task's stops and budget don't apply to it."""

    capabilities = Capabilities(
        is_api=True, chat_only=True, gives_context=True, is_application=True
    )
    how_to_take: str  # tells the user how to ask for the input `{name}`

    def __init__(
        self,
        options: ApplicationOptions,
        inputs: Set[str],
        columns: Set[str],
        endpoint: Endpoint,
        concurrency: int,
    ) -> None:
        """It takes these of `INPUTS`, and these columns of the row by name."""
        if options.version and "session" in inputs:
            raise UsageError(
                "An application that takes a session remembers its turns, and saved replies would "
                "skip some. Leave out version, or take messages instead."
            )
        prices = {name: value for name, value in options if name.startswith("price_")}
        if None in (options.price_in, options.price_out) and set(prices.values()) != {None}:
            raise UsageError("Give both price_in and price_out, in US dollars per million tokens.")
        self._options, self._inputs, self._columns = options, inputs, columns
        self._endpoint = endpoint
        self._api = ApiOptions(
            **prices,
            num_concurrent=options.num_concurrent or concurrency,
            **options.model_dump(include={"requests_per_minute", "max_retries", "timeout"}),
        )
        self._state, self._nonce = ServerState(), secrets.token_hex(8)
        self._dispatcher: Dispatcher | None = None

    @staticmethod
    def own_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
        """Without the flags and switches that any backend may be passed."""
        Corrections.take_from(arguments)
        flags = ("device", "batch_size", "max_batch_size", "trust_remote_code")
        return {name: value for name, value in arguments.items() if name not in flags}

    @abstractmethod
    def described(self) -> Json:
        """What tells it from another application of the same version."""

    @abstractmethod
    def transport(self) -> "ApplicationTransport": ...

    def identity(self) -> Mapping[str, Any] | None:
        """Nothing shows us that an application's code, prompts or index have changed."""
        if not self._options.version:
            return None
        sees_row = "row" in self._inputs or bool(self._columns)
        return {**self.described(), "version": self._options.version, "sees_row": sees_row}

    def is_pinned(self) -> bool:
        return True

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        return chat

    def render_with_tools(
        self, chat: Chat, tools: Sequence[Tool], *, template: str | None, now: datetime
    ) -> Prompt:
        return chat

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        return {"until": [], "max_gen_toks": "auto", "do_sample": True}

    def cost(
        self, tokens_in: int, tokens_out: int, cached: int = 0, written: int = 0
    ) -> float | None:
        return self._api.own_cost(tokens_in, tokens_out, cached, written)

    def get_execution_info(self) -> Mapping[str, Any]:
        return {
            "concurrency": self._state.peak_concurrency,
            "concurrency_limit": self._api.num_concurrent,
            "retries": self._state.retries,
            "rate_limited": self._state.rate_limited,
        }

    def check_requests(self, requests: Sequence[Request]) -> None:
        for request in requests:
            task, row = request.id.task, request.doc or {}
            if request.generation is None:
                raise UsageError(
                    f"{task} is scored by likelihood, which an application doesn't give. For "
                    "multiple choice, add --choices_as_letters."
                )
            if missing := self._columns - row.keys():
                raise UsageError(
                    f"The application asks for {min(missing)!r}. It can be given "
                    f"{', '.join(INPUTS)}, or one of these columns of {task}: "
                    f"{', '.join(map(repr, row))}. References are never among them."
                )
            self._refuse_lost_turns(request)

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        if requests:
            jobs = self._checked_jobs(requests)
            yield from self._open_dispatcher().stream(jobs)

    def connect(self, wake: Wake) -> Channel[Request]:
        self.check_credentials()
        return self._open_dispatcher().connect(self._checked_jobs, wake)

    def close(self) -> None:
        if self._dispatcher:
            self._dispatcher.close()

    def _refuse_lost_turns(self, request: Request) -> None:
        """An application that never saw a part of its prompt would be blamed for ignoring it."""
        if "messages" in self._inputs:
            return
        roles = [turn.role for turn in as_chat(request.prompt)]
        is_remembered = "session" in self._inputs and request.keeps_prompt and request.id.position
        if "system" in roles and "system" not in self._inputs:
            lost, name = "a system prompt", "system"
        elif len(roles) - roles.count("system") > 1 and not (is_remembered and roles[-1] == "user"):
            lost, name = "earlier turns or worked examples", "messages"
        else:
            return
        raise UsageError(
            f"{request.id.task} has {lost}, which the application would not get. "
            + self.how_to_take.format(name=name)
        )

    def _open_dispatcher(self) -> Dispatcher:
        if not (self._dispatcher and self._dispatcher.is_open):
            client = _Client(self._endpoint, self._api, self._state)
            client.transport, client.can_resume = self.transport(), bool(self._options.version)
            self._dispatcher = Dispatcher(client)
        return self._dispatcher

    def _checked_jobs(self, requests: Sequence[Request]) -> list[Job]:
        self.check_requests(requests)
        return [Job(self._ask, [(request, request)]) for request in requests]

    async def _ask(self, batch: Sequence[Request], client: ApiClient) -> list[Reply]:
        call = HttpCall(self._endpoint.url, self._given(batch[0]), lambda *_: None, 1, None)
        response, timing = await client.post(call)
        assert isinstance(response, Returned) and response.reply
        return [replace(response.reply, timing=timing)]

    def _given(self, request: Request) -> Json:
        chat = as_chat(request.prompt)
        asked = [turn.content for turn in chat if turn.role == "user"]
        answered = {turn.call_id for turn in chat if turn.role == "tool"}
        # Calls that have no result are those that the application carried out itself.
        turns = tuple(t for t in chat if t.content or not t.calls or t.calls[0].id in answered)
        # The trials and perturbed copies of a document share its id.
        opening = chat[: next(i for i, turn in enumerate(chat) if turn.role == "user") + 1]
        conversation = self._nonce, request.id._replace(position=0), opening
        return {
            "question": asked[-1],
            "messages": as_messages(turns),
            "system": "\n\n".join(turn.content for turn in chat if turn.role == "system"),
            "row": request.doc or {},
            "tools": [{"type": "function", "function": tool} for tool in request.tools],
            "session": hashlib.sha256(ascii(conversation).encode()).hexdigest()[:32],
        }


class ApplicationTransport(Transport):
    """Makes one attempt. The client around it limits the rate, retries and keeps the time."""

    @abstractmethod
    async def ask(self, given: Json) -> Mapping[str, Any]:
        """From `INPUTS` to `OUTPUTS`. Raise `CallFailure` if there is no answer."""

    async def send(self, call: HttpCall, body: Json) -> tuple[PartialResponse, float | None]:
        try:
            returned = await asyncio.wait_for(self.ask(body), self._silence)
        except asyncio.TimeoutError:
            # Not tried again, since the first attempt may still be running.
            message = f"There was no answer in {self._silence:g} s. If need be, raise timeout."
            raise CallFailure(FailureKind.REJECTED, message) from None
        try:
            return Returned(reply=_as_reply(returned, body)), None
        except (TypeError, ValueError, RecursionError, UsageError) as error:
            raise CallFailure(FailureKind.REJECTED, f"The answer can't be read: {error}.") from None


class _Client(ApiClient):
    can_resume = False

    def _give_up(self, kind: FailureKind, message: str, attempts: Any) -> Exception:
        """To stop a run that can't be resumed would lose the answers that it has."""
        if self.state.answered and not self.can_resume:
            return CallFailure(kind, f"{message} (attempts: {attempts.count})")
        error = super()._give_up(kind, message, attempts)
        if isinstance(error, CallFailure) or self.state.answered:
            return error
        return self._fatal(f"Every call has failed. {message}")


def _as_reply(returned: Mapping[str, Any], given: Json) -> Reply:
    text, context, calls, usage = json.loads(
        json.dumps(list(map(returned.get, OUTPUTS)), default=_as_plain)
    )
    made = read_calls(calls)
    if text is None and not made:
        raise ValueError("it has no text")
    safe = partial(_safe_text, given)
    text = "" if text is None else safe(text)
    return replace(
        GenerationRules().reply(text, "", (), "stop" if text or not made else "tool_calls"),
        tool_calls=tuple(call._replace(arguments=safe(call.arguments)) for call in made),
        unscored=CALLED_A_TOOL if made and not text else None,
        context=tuple(map(safe, read_passages(context))),
        **_figures(usage or {}),
    )


def _as_plain(value: Any) -> Any:
    """For the objects of providers' and retrievers' libraries."""
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"it holds a {type(value).__name__}, which is neither text nor JSON")


def _safe_text(given: Json, value: Any) -> str:
    return redact_known(well_formed(value if isinstance(value, str) else as_json(value)), given)


def _figures(usage: Any) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    given = usage if isinstance(usage, dict) else {}
    details = given.get("prompt_tokens_details") or given.get("input_tokens_details")
    given = {**details, **given} if isinstance(details, dict) else given
    for name, keys in _USAGE_KEYS.items():
        value = next((given[key] for key in keys if given.get(key) is not None), None)
        if value is not None:
            if type(value) not in (int, float) or not 0 <= value < math.inf:
                raise ValueError(f"{name} is {value!r:.40}, and not a number")
            figures[name] = float(value) if name == "cost_usd" else int(value)
    if usage and not figures:
        raise ValueError(f"usage has none of {', '.join(_USAGE_KEYS)}: {usage!r:.80}")
    # Half a count would make a total too low.
    is_whole = "tokens_in" in figures and "tokens_out" in figures
    in_cache = figures.get("tokens_cached", 0) + figures.get("tokens_cache_written", 0)
    is_anthropics = given.keys() & {"cache_read_input_tokens", "cache_creation_input_tokens"}
    if is_whole and is_anthropics and not given.keys() & {"tokens_in", "prompt_tokens"}:
        figures["tokens_in"] += in_cache  # its input_tokens leaves them out
    if is_whole and in_cache > figures["tokens_in"]:
        raise ValueError("usage has more cached tokens than tokens in")
    return {name: value for name, value in figures.items() if is_whole or name == "cost_usd"}
