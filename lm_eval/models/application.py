"""What `function` and `http` share: what an application is given, and what it may return."""

import asyncio
import hashlib
import json
import math
import secrets
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from lm_eval.core.backend import Capabilities
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.records import CALLED_A_TOOL, Generation, Reply, Request
from lm_eval.core.secrets import redact_known
from lm_eval.data.conversations import as_json, read_calls
from lm_eval.data.logs import read_passages
from lm_eval.models.dummy import AnswerSource
from lm_eval.models.generation import GenerationRules
from lm_eval.models.remote import Json, as_chat, as_messages
from lm_eval.models.remote.client import Client, ServerState
from lm_eval.models.remote.dispatch import DispatchedBackend, Job
from lm_eval.models.remote.endpoint import ClientOptions, scrubbed
from lm_eval.models.remote.failures import CallFailure, FailureKind
from lm_eval.models.remote.queries import well_formed

INPUTS = ("question", "messages", "system", "row", "tools", "session")
OUTPUTS = ("text", "context", "calls", "usage")
_USAGE_KEYS = {
    "tokens_in": ("tokens_in", "prompt_tokens", "input_tokens"),
    "tokens_out": ("tokens_out", "completion_tokens", "output_tokens"),
    "tokens_cached": ("tokens_cached", "cached_tokens", "cache_read_input_tokens"),
    "tokens_cache_written": ("tokens_cache_written", "cache_creation_input_tokens"),
    "cost_usd": ("cost_usd", "cost"),
}


class ApplicationOptions(ClientOptions):
    version: str | None = None
    num_concurrent: PositiveInt = 8
    max_retries: NonNegativeInt = 3
    timeout: PositiveFloat = 300

    @field_validator("version", mode="before")
    @classmethod
    def _as_written(cls, value: Any) -> str:
        if isinstance(value, float):
            raise ValueError("1.10 and 1.1 are the same number, so write it as in v1.10")
        return str(value)


class ApplicationClient(Client):
    def __init__(
        self,
        options: ApplicationOptions,
        state: ServerState,
        name: str,
        scrub: Callable[[str], str] = scrubbed,
    ) -> None:
        super().__init__(options, state, name, scrub)
        self._timeout, self._can_resume = options.timeout, bool(options.version)

    @abstractmethod
    async def ask(self, given: Json) -> Mapping[str, Any]:
        """One attempt, from `INPUTS` to `OUTPUTS`. Raise `CallFailure` if there is no answer."""

    async def reply(self, given: Json) -> Reply:
        reply, timing = await self.retry(lambda _: self._attempt(given))
        return replace(reply, timing=timing)

    async def _attempt(self, given: Json) -> Reply:
        try:
            returned = await asyncio.wait_for(self.ask(given), self._timeout)
        except asyncio.TimeoutError:
            # Not tried again, since the first attempt may still be running.
            message = f"There was no answer in {self._timeout:g} s. If need be, raise timeout."
            raise CallFailure(message) from None
        try:
            return _as_reply(returned, given)
        except (TypeError, ValueError, RecursionError, UsageError) as error:
            raise CallFailure(f"The answer can't be read: {error}.") from None

    def _give_up(self, kind: FailureKind, message: str, attempts: int) -> Exception:
        """Fail only the call if the run can't be resumed, since to stop would lose its answers."""
        if self.state.answered and not self._can_resume:
            return CallFailure(f"{message} (attempts: {attempts})", kind)
        error = super()._give_up(kind, message, attempts)
        if isinstance(error, CallFailure) or self.state.answered:
            return error
        return self.fatal(f"Every call has failed. {message}")


class ApplicationBackend(AnswerSource, DispatchedBackend[ApplicationClient]):
    """An application chooses its own decoding, so a task's stops and budget don't apply."""

    options: ApplicationOptions
    capabilities = Capabilities(
        is_api=True, chat_only=True, gives_context=True, is_application=True
    )
    how_to_take: str  # tells the user how to ask for the input `{name}`

    def __init__(self, options: ApplicationOptions, inputs: Set[str], columns: Set[str]) -> None:
        """The application takes these of `INPUTS`, and these columns of the row by name."""
        if options.version and "session" in inputs:
            raise UsageError(
                "An application that takes a session remembers its turns, and saved replies would "
                "skip some. Leave out version, or take messages instead."
            )
        super().__init__(options)
        self._inputs, self._columns, self._nonce = inputs, columns, secrets.token_hex(8)

    @staticmethod
    def own_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments, without the flags and switches that any backend may be passed."""
        Corrections.take_from(arguments)
        flags = ("device", "batch_size", "max_batch_size", "trust_remote_code")
        return {name: value for name, value in arguments.items() if name not in flags}

    @abstractmethod
    def described(self) -> Json:
        """What tells it from another application of the same version."""

    def identity(self) -> Mapping[str, Any] | None:
        """An identity only with a version, since we can't see a change to the application."""
        if not self.options.version:
            return None
        sees_row = "row" in self._inputs or bool(self._columns)
        return {**self.described(), "version": self.options.version, "sees_row": sees_row}

    def is_pinned(self) -> bool:
        return True

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        return {"until": [], "max_gen_toks": "auto", "do_sample": True}

    def check_requests(self, requests: Sequence[Request]) -> None:
        super().check_requests(requests)
        for request in requests:
            task, row = request.id.task, request.doc or {}
            if missing := self._columns - row.keys():
                raise UsageError(
                    f"The application asks for {min(missing)!r}. It can be given "
                    f"{', '.join(INPUTS)}, or one of these columns of {task}: "
                    f"{', '.join(map(repr, row))}. References are never among them."
                )
            self._refuse_lost_turns(request)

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

    def _jobs(self, requests: Sequence[Request]) -> list[Job]:
        return [Job(self._ask, [(request, request)]) for request in requests]

    async def _ask(self, batch: Sequence[Request], client: ApplicationClient) -> list[Reply]:
        return [await client.reply(self._given(batch[0]))]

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
    """The JSON of an object from a provider's or a retriever's library."""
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
