"""The base class of API backends. A provider adds `payload` and `read`."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar

from lm_eval.core.backend import Capabilities, PendingWork
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError, flags
from lm_eval.core.format import some_of
from lm_eval.core.notices import notify
from lm_eval.core.records import Chat, Generation, Prompt, Reply, Request, Timing
from lm_eval.core.secrets import without_secrets
from lm_eval.models.generation import (
    NO_ROOM_TO_REASON,
    REASONING_BUDGET,
    ROOM_TO_REASON,
    GenerationRules,
    continued_text,
    unopened_end,
)
from lm_eval.models.images import ImageRules
from lm_eval.models.loading import refuse_uncalled_hooks
from lm_eval.models.remote import (
    GenerationQuery,
    HttpCall,
    Json,
    PartialChoice,
    PartialResponse,
    PreparedRequest,
)
from lm_eval.models.remote.batch import PRICE_SHARE, BatchClient, BatchRun
from lm_eval.models.remote.batch_apis import BatchApi
from lm_eval.models.remote.client import ApiClient
from lm_eval.models.remote.dispatch import DispatchedBackend, Dispatcher, Job
from lm_eval.models.remote.endpoint import ApiOptions, Endpoint, is_snapshot, listed_price
from lm_eval.models.remote.failures import CallFailure, FailureKind
from lm_eval.models.remote.queries import (
    LIMIT_FIELDS,
    OPEN_TURN,
    build_query,
    check_image_markers,
    check_settings,
    seed_of,
    settings_in_effect,
    without,
)
from lm_eval.models.remote.replies import (
    add_answer,
    after_reasoning,
    after_room,
    blank_replies,
    combined,
    has_reasoned,
    is_suspect,
    open_turn,
    suits_budget,
)
from lm_eval.models.remote.steps import StepSender, refuse_if_cut
from lm_eval.models.remote.tokens import ContextWindow, load_window
from lm_eval.models.remote.transport import Transport

_IDENTITY_OPTIONS = {"model", "max_gen_toks", "seed", "eos_string", "think_end_token"}
# Where each provider's class was in release 0.5.0, under `lm_eval.models`. Journals, caches and
# saved judges are keyed by these names, so they stay the same when a class moves.
_RELEASED_MODULES = {
    "AnthropicChat": "remote.anthropic",
    "LocalChatCompletion": "remote.openai",
    "LocalCompletionsAPI": "remote.completions",
    "OpenAIChatCompletion": "remote.openai",
    "OpenAICompletionsAPI": "remote.completions",
    "SGLangGenerateAPI": "engines.sglang_server",
    "TextSynthLM": "remote.textsynth",
}


class RemoteBackend(DispatchedBackend[ApiClient]):
    """A model that takes messages and returns text."""

    options: ApiOptions
    corrections = Corrections()
    default_url: ClassVar[str | None] = None  # without one, base_url is required
    path: ClassVar[str | None] = ""  # completes a base_url that ends in `/v1`
    key_variable: ClassVar[str | None] = None
    max_stops: ClassVar[int | None] = None  # the rest are applied on our side alone
    capabilities = Capabilities(is_api=True, chat_only=True)
    needs_budget: ClassVar[bool] = False  # the API has no way to say `max_gen_toks=auto`
    batches: ClassVar[type[BatchApi] | None] = None
    uncalled_hooks: ClassVar[Sequence[str]] = (
        *("_create_payload", "parse_generations", "parse_logprobs", "model_call"),
    )

    def __init_subclass__(cls) -> None:
        advice = "Override `payload` and `read` instead; see docs/api-models.md."
        refuse_uncalled_hooks(cls, cls.uncalled_hooks, advice)

    def __init__(self, model: str | None = None, **arguments: Any) -> None:
        self.corrections = Corrections.take_from(arguments)
        self._images = ImageRules.take_from(arguments)
        super().__init__(ApiOptions.read({"model": model, **arguments}))
        url = self.options.base_url or self.default_url
        if url is None:
            raise UsageError("Give the server's address: base_url=http://localhost:8000/v1 , say.")
        if self.default_url and not self.options.model:
            raise UsageError(f"Name the model: {flags().model_args} model=NAME.")
        if self.options.batch_api and not self.batches:
            raise UsageError(
                "batch_api is for openai-chat-completions, openai-responses and anthropic-chat."
            )
        self.model = self.options.model
        self.endpoint = Endpoint(self.options, url, self.path, self.key_variable_for(url))
        self._has_warned_of_sampling = False

    @cached_property
    def window(self) -> ContextWindow | None:
        """The tokenizer that the user named, if any. A chat API uses it only to count tokens."""
        is_chat = self.capabilities.chat_only
        return load_window(self.options, self.corrections, guess=False) if is_chat else None

    @abstractmethod
    def payload(self, query: GenerationQuery) -> Json:
        """Return the request's body. Fields that are None are left out."""

    @abstractmethod
    def read(self, event: Json, response: PartialResponse, /) -> None:
        """Add a whole JSON body, or one event of a stream, to the response."""

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.endpoint.key}"} if self.endpoint.key else {}

    def key_variable_for(self, url: str) -> str | None:
        return self.key_variable

    def generation_url(self) -> str:
        return self.endpoint.url

    def can_be_greedy(self) -> bool:
        """False for a model that refuses a temperature, and so samples in its own way."""
        return True

    def stream_resumably(
        self, requests: Sequence[Request], pending: PendingWork
    ) -> Iterator[tuple[Request, Reply]]:
        if not (self.options.batch_api and self.batches):
            return self.stream(requests)
        jobs, dispatcher = self._checked_jobs(requests), self._open_dispatcher()
        transport = dispatcher.client.transport
        api = self.batches(
            self.endpoint.url, self.path or "", lambda *call: dispatcher.run(transport.fetch(*call))
        )
        client = BatchClient(self.options, self._state, self.endpoint, transport)
        return BatchRun(api, client, self.cost, pending).stream(jobs)

    @property
    def is_concurrent(self) -> bool:
        return super().is_concurrent and not self.options.batch_api

    @property
    def price_share(self) -> float:
        return PRICE_SHARE if self.options.batch_api else 1.0

    def check_credentials(self) -> None:
        is_hosted = self.options.base_url is None and self.key_variable
        if is_hosted and not self.endpoint.has_credentials:
            raise UsageError(f"No API key. Set the environment variable {self.key_variable}.")

    def get_tokenizer_info(self) -> Mapping[str, Any]:
        return {"max_length": self.options.max_length} if self.options.max_length else {}

    def identity(self) -> Mapping[str, Any]:
        identity = {
            "backend": _saved_name(type(self)),
            "url": self.endpoint.public_url,
            "headers": self.endpoint.routing_digest(),
            "extra_body": without_secrets(self.options.extra_body),
            **self.options.model_dump(include=_IDENTITY_OPTIONS),
            # The journal adds the corrections that are on. This key lets 0.5.0's replies match.
            "strict_reasoning": self.corrections.asked_for("strict_reasoning"),
        }
        return self._images.added_to(identity)

    def is_pinned(self) -> bool:
        return is_snapshot(self.model or "")

    def would_correct(self, request: Request, reply: Reply) -> bool:
        rules, url = self._rules, self.endpoint.url
        is_changed = rules.would_correct(request, reply)
        return is_changed or is_suspect(request, reply, rules, url, self.options.extra_body)

    def is_reusable(self, request: Request, reply: Reply) -> bool:
        if not (request.generation and self.corrections.on(ROOM_TO_REASON)):
            return True
        has_room = self.room_to_reason(request.generation)
        return suits_budget(reply, self._budget(request.generation) if has_room else None)

    def room_to_reason(self, generation: Generation) -> int:
        is_ours = self.options.extra_body.keys().isdisjoint(LIMIT_FIELDS)
        may_grow = is_ours and self.corrections.on(ROOM_TO_REASON)
        return REASONING_BUDGET if may_grow and self._rules.answer_budget(generation) else 0

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        return chat

    def check_requests(self, requests: Sequence[Request]) -> None:
        if tasks := _task_names(requests, "loglikelihood_rolling"):
            self._check_perplexity(tasks)
        if tasks := _task_names(requests, "loglikelihood"):
            self._check_scoring(tasks)
        for request in (request for request in requests if request.images):
            check_image_markers(request)
        check_settings(requests, self.options.extra_body)
        for generation in {request.generation for request in requests if request.generation}:
            self._check_budget(self._budget(generation))

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        settings = dict(super().effective_generation(generation))
        settings["until"] = self._rules.stops(generation)
        settings["max_gen_toks"] = self._budget(generation) or "auto"
        given = self.options.extra_body, self.can_be_greedy(), self._state.left_out
        return settings_in_effect(settings, generation, *given)

    def count_tokens(self, requests: Sequence[Request]) -> list[int] | None:
        if not self.window:
            return None
        return self.window.count_chats([request.prompt for request in requests])

    def cost(
        self, tokens_in: int, tokens_out: int, cached: int = 0, written: int = 0
    ) -> float | None:
        counts = tokens_in, tokens_out, cached, written
        if (own := self.options.own_cost(*counts, self.model)) is not None:
            return own
        return listed_price(self.endpoint.public_url, self.model or "", *counts)

    def keeps_budget(self) -> bool:
        return True

    def get_execution_info(self) -> Mapping[str, Any]:
        return {**super().get_execution_info(), "fields_left_out": sorted(self._state.left_out)}

    def _check_scoring(self, tasks: str) -> None:
        raise UsageError(
            f"A chat API gives no log-probabilities, which these tasks need: {tasks}. Add "
            "--choices_as_letters for multiple choice, or use --model local-completions."
        )

    def _check_perplexity(self, tasks: str) -> None:
        raise UsageError(
            f"This API can't score whole texts, which these tasks need: {tasks}. "
            "Use --model local-completions."
        )

    def _check_budget(self, budget: int | None) -> None:
        if budget is None and self.needs_budget:
            raise UsageError("This API needs a number for max_gen_toks, not auto.")

    def _new_client(self) -> ApiClient:
        transport = Transport(self.endpoint, self.options.timeout)
        return ApiClient(self.options, self._state, self.endpoint, transport)

    def _open_dispatcher(self) -> Dispatcher[ApiClient]:
        headers = self.endpoint.headers(self.headers())  # anew, since a token may have been renewed
        dispatcher = super()._open_dispatcher()
        dispatcher.client.transport.headers = headers
        return dispatcher

    def _jobs(self, requests: Sequence[Request]) -> list[Job]:
        return [Job(self._generate, [(request, self._prepare(request))]) for request in requests]

    def _prepare(self, request: Request) -> PreparedRequest:
        generation = request.generation
        assert generation is not None
        takes_temperature = self.can_be_greedy() or "temperature" in self.options.extra_body
        if not (takes_temperature or self._has_warned_of_sampling):
            self._has_warned_of_sampling = True
            notify("api_model_samples_its_own_way", model=self.model, flag=flags().model_args)
        seed, budget = seed_of(request, generation, self.options.seed), self._budget(generation)
        return PreparedRequest(request, request.prompt, generation, budget, seed, request.tools)

    @property
    def _rules(self) -> GenerationRules:
        return GenerationRules(
            self.corrections,
            self.options.max_gen_toks,
            self._end_of_text(),
            self.options.think_end_token,
            hides_prompt=self.capabilities.chat_only,
            seen_end=self._state.think_end,
            stops_in_reasoning=self.capabilities.chat_only,
        )

    def _budget(self, generation: Generation) -> int | None:
        return self._rules.budget(generation)

    def _with_room(self, item: PreparedRequest) -> PreparedRequest:
        """The prompt must stay as it was, so the budget never exceeds what that leaves."""
        most = (item.max_tokens or 0) + REASONING_BUDGET
        if self.window and isinstance(item.prompt, list):
            most = min(most, self.window.size - len(item.prompt))
        return item._replace(max_tokens=most, has_room=True)

    def _after_reasoning(self, item: PreparedRequest, reply: Reply) -> Reply:
        if item.has_room:
            return after_room(reply, item, self._rules)
        # A larger budget is of no use if the window shrank this one.
        is_shrunk = item.request.keeps_prompt and item.max_tokens != self._budget(item.generation)
        return reply if is_shrunk else after_reasoning(reply, item.max_tokens, self._rules)

    def _end_of_text(self) -> str | None:
        return self.options.eos_string

    def _server_stops(self, batch: Sequence[PreparedRequest]) -> list[str]:
        """A server applies stops to reasoning and to calls too, so it gets none with those."""
        if batch[0].tools and self.capabilities.chat_only:
            return []
        rules = self._rules
        if any(rules.withholds_stops(continued_text(item.request.prompt)) for item in batch):
            return []
        # A stop must not end the reply while it repeats the open turn.
        prefix = open_turn(batch[0].prompt) if self.corrections.on("continue_prefix") else ""
        return [s for s in rules.stops(batch[0].generation) if s not in prefix][: self.max_stops]

    async def _generate(self, batch: Sequence[PreparedRequest], client: ApiClient) -> list[Reply]:
        """Only a reply shows whether a model reasons, so one that lacked room is asked again."""
        if not self.room_to_reason(batch[0].generation):
            return await self._ask(batch, client)
        # Asking twice costs more, and favours short samples. But a batch job may be that of an
        # earlier run, so what its calls were must not depend on what this one has learnt.
        if self._state.needs_room and len(batch) == 1 and not self.options.batch_api:
            return await self._ask([self._with_room(batch[0])], client)
        replies = await self._ask(batch, client)
        for place, (item, reply) in enumerate(zip(batch, replies, strict=True)):
            if reply.unscored == NO_ROOM_TO_REASON:
                self._state.needs_room = True
                [later] = await self._ask([self._with_room(item)], client)
                replies[place] = combined(reply, later)
        return replies

    async def _ask(self, batch: Sequence[PreparedRequest], client: ApiClient) -> list[Reply]:
        item = batch[0]
        if not (item.is_step or item.has_room):
            return await self._send(batch, client)
        sender = StepSender(self._send, client)
        reply = await sender.reply(item)
        may_lose_tools = self.options.base_url and not self.options.batch_api
        if item.tools and self.capabilities.chat_only and may_lose_tools:
            await sender.check_tools(item, reply)
        return [reply]

    async def _send(self, batch: Sequence[PreparedRequest], client: ApiClient) -> list[Reply]:
        stops = self._server_stops(batch)
        call = self._call(batch, [] if self._state.reasons else stops)
        try:
            response, timing = await client.post(call)
            replies = self._replies(batch, response, timing)
            if response.fingerprint == "fp_ollama":  # Ollama takes no batches
                await refuse_if_cut(batch[0], replies[0], client, self._call)
            choices = [response.choices[place] for place in range(len(batch))]
            if stops and any(map(self._may_have_stopped_too_soon, batch, choices)):
                # A batch job may be that of an earlier run, which had seen no reasoning yet.
                sent = self._call(batch, stops) if self.options.batch_api else call
                again, refused = self._call(batch, []), response.left_out
                if without(again.body, refused) != without(sent.body, refused):
                    later = self._replies(batch, *await client.post(again))
                    return list(map(combined, replies, later))
        except CallFailure as failure:
            if failure.kind not in (FailureKind.BLOCKED, FailureKind.CUT_OFF) or len(batch) > 1:
                raise
            if failure.kind is FailureKind.BLOCKED:
                return [Reply("", finish_reason="blocked", truncated=batch[0].truncated)]
            spent = Reply("", None, True, "length", batch[0].truncated)
            return [self._after_reasoning(batch[0], spent)]
        return replies

    def _may_have_stopped_too_soon(self, item: PreparedRequest, choice: PartialChoice) -> bool:
        """A stop that hits the reasoning, or the line break after it, leaves no answer."""
        if choice.finish_reason not in ("stop", None):
            return False
        is_blank = self.capabilities.chat_only and not choice.text.strip()
        continues = continued_text(item.request.prompt)
        return is_blank or self._rules.answer_so_far(choice.text, continues) is None

    def _call(self, batch: Sequence[PreparedRequest], stops: list[str]) -> HttpCall:
        item, query = batch[0], build_query(batch, stops, self.can_be_greedy(), self._images)
        tokens = item.max_tokens and item.max_tokens * len(batch)
        call = self._http_call(self._payload_for(query, item.generation), len(batch), tokens)
        if item.tools and self.capabilities.chat_only and not call.body.get("tools"):
            raise UsageError(f"{type(self).__name__}.payload must send `query.tools` as `tools`.")
        in_images = sum(map(self.most_image_tokens, item.request.images))
        is_step = item.is_step or item.has_room
        return call._replace(url=self.generation_url(), is_step=is_step, image_tokens=in_images)

    def _payload_for(self, query: GenerationQuery, generation: Generation) -> Json:
        return self.payload(query)

    def _http_call(self, payload: Json, prompts: int, tokens: int | None) -> HttpCall:
        """`extra_body` is added here. If it has a limit of its own, `tokens` no longer holds."""
        extra = self.options.extra_body
        body = {name: value for name, value in (payload | extra).items() if value is not None}
        tokens = tokens if extra.keys().isdisjoint(LIMIT_FIELDS) else None
        return HttpCall(self.endpoint.url, body, self.read, self.cost, prompts, tokens)

    def _replies(
        self, batch: Sequence[PreparedRequest], response: PartialResponse, timing: Timing
    ) -> list[Reply]:
        reasoned, left_out = has_reasoned(response), OPEN_TURN in response.left_out
        self._state.reasons |= reasoned
        replies = blank_replies(response, timing, [len(item.prompt) for item in batch])
        rules = self._rules
        for place, (item, reply) in enumerate(zip(batch, replies, strict=True)):
            choice = response.choices[place]
            add_answer(reply, choice, item, rules, reasoned=reasoned, prefix_left_out=left_out)
            reply.caveats += item.caveats + self._images.caveats(item.request.images)
            if reply.reasoning is not None and self.corrections.on("strict_reasoning"):
                self._state.reasons = True
                # A stray end in mid-line says nothing about the server's template.
                if (end := unopened_end(choice.text)) and f"\n{end}\n" in choice.text:
                    self._state.think_end = end
            # A budget that the user gave covers reasoning that the text itself shows.
            is_shown = reply.reasoning is not None and rules.answer_budget(item.generation)
            if reasoned or is_shown or item.has_room:
                replies[place] = self._after_reasoning(item, reply)
        return replies


def _saved_name(provider: type) -> str:
    module, name = provider.__module__, provider.__qualname__
    if module.startswith("lm_eval.models.") and name in _RELEASED_MODULES:
        module = f"lm_eval.models.{_RELEASED_MODULES[name]}"
    return f"{module}.{name}"


def _task_names(requests: Sequence[Request], kind: str) -> str:
    tasks = (request.id.task or "(unnamed)" for request in requests if request.kind == kind)
    return some_of(list(dict.fromkeys(tasks)))
