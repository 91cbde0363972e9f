"""Lets the methods of upstream's API guide decide what is sent, and how a reply is read."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime
from functools import partial
from hashlib import sha256
from inspect import getsource
from typing import Any, NamedTuple, cast

from lm_eval.core.backend import Instance
from lm_eval.core.errors import UsageError
from lm_eval.core.records import (
    BUDGET_KEYS,
    DEFAULT_MAX_TOKENS,
    Chat,
    Generation,
    Message,
    Prompt,
    Request,
    RequestKind,
)
from lm_eval.core.secrets import is_credential, register_secret, without_secrets
from lm_eval.models.generation import continued_text
from lm_eval.models.remote import GenerationQuery, HttpCall, Json, PartialResponse, PreparedRequest
from lm_eval.models.remote.backend import RemoteBackend
from lm_eval.models.remote.endpoint import Endpoint
from lm_eval.models.remote.queries import DEFAULT_SEED
from lm_eval.models.remote.tokens import checked_logprob, continuation_score
from lm_eval.models.tokenization import TokenPair

WIRE_HOOKS = ("_create_payload", "create_message", "parse_generations", "parse_logprobs")
_HOOKS = (*WIRE_HOOKS, "api_key", "header", "eos_string")
_SENDING = ("model_call", "amodel_call", "get_batched_requests")
_TOKENISING = (
    *("tok_encode", "decode_batch", "eot_token_id", "prefix_token_id", "_encode_pair"),
    *("_loglikelihood_tokens", "batch_loglikelihood_requests"),
)
# Our other providers send and read in ways that these hooks would reach only in part.
_CLOSED = {f"lm_eval.models.{m}" for m in ("openai_responses", "providers", "sglang_generate_API")}
# Named one by one, since upstream's guide has users put their own module in this package.
_STOCK = {__name__, "lm_eval.models.api_models", "lm_eval.models.openai_completions"}
_UNEXPECTED = (LookupError, TypeError, AttributeError, ValueError)
_STREAM_FIELDS = ("stream", "stream_options")


class JsonChatStr(NamedTuple):
    """Upstream's form of a prompt for a chat API: its messages, as JSON."""

    prompt: str


class _Default:
    """A property that gives way to an attribute, which a subclass may set at any time."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self.fget = read

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self.fget(instance)


class HookedBackend(RemoteBackend):
    """The base of the OpenAI formats. It adds nothing to a call unless a hook is overridden."""

    uncalled_hooks = ()

    def __init__(self, model: str | None = None, **arguments: Any) -> None:
        theirs = set(vars(self))
        super().__init__(model, **arguments)
        self._stock_attributes = {*vars(self).keys() - theirs, "_stock_attributes", "window"}

    def _overridden(self, names: Iterable[str] = WIRE_HOOKS) -> list[str]:
        """The hooks that a subclass overrides, or a patch of this object or of its class."""
        own, kind = vars(self), type(self)
        return [name for name in names if _is_foreign(own.get(name, getattr(kind, name, None)))]

    def check_requests(self, requests: Sequence[Request]) -> None:
        uncalled = [*_SENDING, *(() if self.capabilities.chat_only else _TOKENISING)]
        uncalled += _HOOKS if any(c.__module__ in _CLOSED for c in type(self).__mro__) else ()
        if names := self._overridden(uncalled):
            raise UsageError(
                f"{type(self).__name__}.{names[0]} would never be called. docs/python-api.md "
                "lists what an API's subclass may override. For the rest, subclass LM."
            )
        super().check_requests(requests)
        has_tools = any(request.tools for request in requests)
        if has_tools and (names := self._overridden((*WIRE_HOOKS, "apply_chat_template"))):
            raise UsageError(f"{type(self).__name__} has its own {names[0]}, which takes no tools.")
        if any(r.kind != "generate_until" and not isinstance(r.prompt, str) for r in requests):
            RemoteBackend._check_scoring(self, "those whose prompts are sent as messages")

    def identity(self) -> Mapping[str, Any]:
        if not (names := self._overridden((*_HOOKS, "apply_chat_template"))):
            return super().identity()
        # A subclass's attributes may decide what its hooks send.
        own = sorted(vars(self).keys() - self._stock_attributes - {*_HOOKS})
        attributes = without_secrets({name: vars(self)[name] for name in own})
        described = [attributes, *map(self._source_of, names)]
        if "header" in names:
            described.append({k: v for k, v in self.header.items() if not is_credential(k)})
        return {**super().identity(), "hooks": sha256(ascii(described).encode()).hexdigest()[:16]}

    def _source_of(self, name: str) -> str:
        with suppress(OSError, TypeError):
            return name if name in ("api_key", "header") else getsource(getattr(self, name))
        return str(self.eos_string) if name == "eos_string" else name

    def check_credentials(self) -> None:
        if self._overridden(["api_key"]):
            self.endpoint.key = str(self.api_key or "").strip()
            register_secret(self.endpoint.key)
        if not self._overridden(["api_key", "header"]):
            super().check_credentials()

    def headers(self) -> dict[str, str]:
        if not self._overridden(["header"]):
            return super().headers()
        given = {name: str(value) for name, value in self.header.items()}
        for name in filter(is_credential, given):
            register_secret(given[name].removeprefix("Bearer "))
        return given

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        if not self._overridden(["apply_chat_template"]):
            return chat
        turns = [message.as_dict() for message in chat]
        is_closed = chat[-1].role != "assistant"
        return as_prompt(self.apply_chat_template(turns, add_generation_prompt=is_closed))

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> Any:
        return JsonChatStr(json.dumps(chat_history, ensure_ascii=False))

    def _answer_in_order(self, kind: RequestKind, instances: list[Instance]) -> list[Any]:
        read = list(map(copy, instances))
        for instance in read:
            instance.arguments = (as_prompt(instance.args[0]), *instance.args[1:])
        return super()._answer_in_order(kind, read)

    def _end_of_text(self) -> str | None:
        return cast(str | None, self.eos_string)

    def _payload_for(self, query: GenerationQuery, generation: Generation) -> Json:
        if not self._overridden():
            return self.payload(query)
        settings = {"until": [*query.stops], "max_gen_toks": query.max_tokens, **query.extra}
        settings["temperature"] = query.temperature
        settings["do_sample"] = generation.do_sample if "do_sample" in generation.written else None
        is_chat = self.capabilities.chat_only or isinstance(query.prompts[0], tuple)
        prompts = [JsonChatStr(json.dumps(query.messages))] if is_chat else query.prompts
        given = {name: value for name, value in settings.items() if value is not None}
        return self._hooked_payload(prompts, given, query.seed)

    def _hooked_payload(self, prompts: Sequence[Any], settings: Json | None, seed: int) -> Json:
        body = self._create_payload(
            self.create_message(list(prompts)),
            generate=settings is not None,
            gen_kwargs=settings,
            seed=seed,
            eos=self.eos_string,
        )
        if (body | self.options.extra_body).get("stream") and self._overridden(WIRE_HOOKS[2:]):
            raise UsageError("parse_generations and parse_logprobs can't read a streamed reply.")
        return body

    def _call(self, batch: Sequence[PreparedRequest], stops: list[str]) -> HttpCall:
        call = super()._call(batch, stops)
        if not self._overridden(["parse_generations"]):
            return call
        contexts = [continued_text(item.request.prompt) for item in batch]
        parse = partial(self.parse_generations, contexts=contexts)
        return call._replace(read=partial(self._read_by_hook, parse, len(batch), _keep_text))

    def _scoring_call(self, pairs: Sequence[TokenPair], prompts: Any, payload: Json) -> HttpCall:
        """A call for scores. A user's `parse_logprobs` leaves the score itself in `logprobs`."""
        tokens = [pair.context + pair.continuation for pair in pairs]
        if self._overridden():
            payload = self._hooked_payload(prompts, None, self._seed)
        call = self._http_call(payload, len(pairs), sum(map(len, tokens)))
        if not self._overridden(["parse_logprobs"]):
            return call
        cuts = [len(pair.context) for pair in pairs]
        parse = partial(self.parse_logprobs, tokens=tokens, ctxlens=cuts)
        return call._replace(read=partial(self._read_by_hook, parse, len(pairs), _keep_score))

    def _read_by_hook(
        self,
        parse: Callable[..., Iterable[Any]],
        count: int,
        keep: Callable[[Any, Any], None],
        event: Json,
        response: PartialResponse,
    ) -> None:
        with suppress(*_UNEXPECTED):  # for the usage and finish reasons, if they are OpenAI's
            self.read(event, response)
        for place, value in zip(range(count), parse(outputs=event), strict=True):
            keep(response.choices[place], value)

    # The hooks, for a subclass that leaves some alone or calls `super()`.

    def create_message(self, messages: Sequence[Any], generate: bool = False) -> Any:
        """A chat's turns, lists of tokens, or texts. At a batch size of 1, a text is in no list."""
        if isinstance(messages[0], JsonChatStr):
            return json.loads(messages[0].prompt)
        is_one = isinstance(messages[0], str) and len(messages) == self._batch_size == 1
        return messages[0] if is_one else messages

    def _create_payload(
        self,
        messages: Any,
        generate: bool = False,
        gen_kwargs: Mapping[str, Any] | None = None,
        seed: int = DEFAULT_SEED,
        eos: str | None = None,
        **ignored: Any,
    ) -> Json:
        is_chat = isinstance(messages[0] if messages else None, dict)
        if not (generate or self.capabilities.chat_only):
            return echo_payload(self.model, messages)
        wanted = Generation.from_kwargs(gen_kwargs or {})
        prompts = [messages] if isinstance(messages, str) else messages
        turns = [dict(turn) for turn in messages] if is_chat else None
        if turns:  # a turn's content may be a list of parts, which only `turns` keeps
            prompts = [tuple(Message(turn["role"], str(turn["content"])) for turn in turns)]
        temperature = wanted.written.get("temperature", None if wanted.do_sample else 0.0)
        temperature = temperature if self.can_be_greedy() else None
        # A run always gives a budget, unless it leaves that to the server.
        budget = None if wanted.written.keys().isdisjoint(BUDGET_KEYS) else wanted.max_tokens
        budget = budget or (None if self.capabilities.chat_only else DEFAULT_MAX_TOKENS)
        stops = [*wanted.stops][: self.max_stops]
        query = GenerationQuery(prompts, budget, stops, temperature, seed, wanted.extra, turns)
        fields = self.payload(query).items()
        return {
            name: value
            for name, value in fields
            if value is not None and name not in _STREAM_FIELDS
        }

    @staticmethod
    def parse_generations(outputs: Any, **ignored: Any) -> list[str]:
        return [
            (c["message"]["content"] if "message" in c else c["text"]) for c in _choices(outputs)
        ]

    @staticmethod
    def parse_logprobs(
        outputs: Any, tokens: Any = None, ctxlens: Any = None, **ignored: Any
    ) -> list[tuple[float, bool]]:
        return [
            continuation_score(choice["logprobs"], TokenPair(ids[:cut], ids[cut:]), True, None)
            for choice, ids, cut in zip(_choices(outputs), tokens, ctxlens, strict=True)
        ]

    def model_call(
        self, messages: Sequence[Any], *, generate: bool = True, gen_kwargs: Json | None = None
    ) -> Json:
        """Send one call, with retries, and return the reply's JSON. A run doesn't go through it."""
        self.check_credentials()
        settings = dict(gen_kwargs or {}) if generate else None
        call = self._http_call(self._hooked_payload(messages, settings, self._seed), 1, None)
        whole = {}

        def read(event: Json, response: PartialResponse) -> None:
            whole.update(event)
            response.choices[0].finish = "stop"

        dispatcher = self._open_dispatcher()
        dispatcher.run(dispatcher.client.post(call._replace(read=read)))
        return whole

    @_Default
    def api_key(self) -> str:
        return self.endpoint.key

    @_Default
    def header(self) -> Mapping[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    @_Default
    def eos_string(self) -> str | None:
        has_end = self.window and not self.capabilities.chat_only
        return self.options.eos_string or (self.tokenizer.eos_token if has_end else None)

    # What hooks commonly read. Most can't be set, since a run would not follow.

    @property
    def base_url(self) -> str:
        return self.endpoint.url

    @base_url.setter
    def base_url(self, url: str) -> None:
        self.endpoint = Endpoint(self.options, url, self.path, self.key_variable_for(url))

    @property
    def tokenizer(self) -> Any:
        return self.window and self.window.tokenizer

    @property
    def max_length(self) -> int:
        return (self.options.max_length or 2048) - 1

    @property
    def _batch_size(self) -> int:
        return self.options.batch_size

    @property
    def _max_gen_toks(self) -> int | str:
        return self.options.max_gen_toks or DEFAULT_MAX_TOKENS

    @property
    def _seed(self) -> int:
        return DEFAULT_SEED if self.options.seed is None else self.options.seed


def _is_foreign(member: Any) -> bool:
    member = getattr(member, "fget", None) or getattr(member, "__func__", member)
    # By its globals, since `functools.wraps` gives a patch the module of what it wraps.
    module = getattr(member, "__globals__", {}).get("__name__", "")
    return member is not None and module not in _STOCK


def echo_payload(model: str | None, prompt: Any) -> Json:
    """Asks a completions server for the log-probabilities of the prompt's own tokens."""
    body = {"model": model, "prompt": prompt, "seed": DEFAULT_SEED}
    return body | {"max_tokens": 1, "temperature": 0, "logprobs": 1, "echo": True}


def as_prompt(given: Any) -> Prompt:
    """Upstream's forms of a chat become ours."""
    turns = json.loads(given.prompt) if isinstance(given, JsonChatStr) else given
    if not isinstance(turns, list):
        return cast(Prompt, given)
    if any(t.keys() != {"role", "content"} or not isinstance(t["content"], str) for t in turns):
        raise UsageError("Each turn of a chat must be a role and its text, and nothing else.")
    return tuple(Message(turn["role"], turn["content"]) for turn in turns)


def _keep_text(choice: Any, text: Any) -> None:
    if not (isinstance(text, str) or (text is None and choice.finish)):
        raise TypeError(f"parse_generations gave {text!r:.40}, which is no text")
    choice.text = text or ""


def _keep_score(choice: Any, score: Any) -> None:
    logprob, is_greedy = score
    choice.logprobs = checked_logprob(float(logprob)), bool(is_greedy)


def _choices(outputs: Any) -> list[Json]:
    replies = outputs if isinstance(outputs, list) else [outputs]
    return [c for r in replies for c in sorted(r["choices"], key=lambda c: c.get("index", 0))]
