"""The base class of API backends. A provider adds `payload` and `read`."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar

from lm_eval.core.backend import Capabilities, Channel, ConcurrentBackend, PendingWork, Wake
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.format import some_of
from lm_eval.core.notices import notify
from lm_eval.core.records import (
    Chat,
    Generation,
    Prompt,
    Reply,
    Request,
    Timing,
)
from lm_eval.core.secrets import without_secrets
from lm_eval.models.generation import GenerationRules, continued_text, unopened_end
from lm_eval.models.images import ImageRules
from lm_eval.models.loading import refuse_uncalled_hooks
from lm_eval.models.remote import (
    GenerationQuery,
    HttpCall,
    Json,
    PartialChoice,
    PartialResponse,
    PreparedRequest,
    check_image_markers,
    messages_with_images,
)
from lm_eval.models.remote.batch import PRICE_SHARE, BatchRun
from lm_eval.models.remote.batch_apis import BatchApi
from lm_eval.models.remote.client import ApiClient, ServerState
from lm_eval.models.remote.dispatch import Dispatcher, Job
from lm_eval.models.remote.endpoint import ApiOptions, Endpoint, is_snapshot
from lm_eval.models.remote.failures import (
    OPEN_TURN,
    CallFailure,
    FailureKind,
    without,
)
from lm_eval.models.remote.history import chat_to_send, names_to_send
from lm_eval.models.remote.replies import (
    WHOLE_ANSWER,
    after_reasoning,
    blank_replies,
    combined,
    drop_repeat,
    has_reasoned,
    is_suspect_score,
    is_suspect_text,
    may_be_broken_off,
    open_turn,
    with_answer,
    with_calls,
)
from lm_eval.models.remote.settings import (
    check_settings,
    seed_of,
    settings_in_effect,
    temperature_of,
)
from lm_eval.models.remote.steps import StepSender, refuse_if_cut
from lm_eval.models.remote.tokens import ContextWindow, load_window
from lm_eval.models.remote.transport import finish_reason

_STOP_FIELDS = {"stop", "stop_sequences"}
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


class RemoteBackend(ConcurrentBackend):
    """A model that takes messages and returns text."""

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
        self.options = ApiOptions.read({"model": model, **arguments})
        url = self.options.base_url or self.default_url
        if url is None:
            raise UsageError("Give the server's address: base_url=http://localhost:8000/v1 , say.")
        if self.default_url and not self.options.model:
            raise UsageError("Name the model: --model_args model=NAME.")
        if self.options.batch_api and not self.batches:
            raise UsageError(
                "batch_api is for openai-chat-completions, openai-responses and anthropic-chat."
            )
        self.model = self.options.model
        self.endpoint = Endpoint(self.options, url, self.path, self.key_variable_for(url))
        self._state = ServerState()
        self._dispatcher: Dispatcher | None = None
        self._has_warned_of_sampling = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_dispatcher": None}  # a copy opens its own connection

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

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        if requests:
            jobs = self._checked_jobs(requests)
            yield from self._open_dispatcher().stream(jobs)

    def stream_resumably(
        self, requests: Sequence[Request], pending: PendingWork
    ) -> Iterator[tuple[Request, Reply]]:
        if not (self.options.batch_api and self.batches):
            return self.stream(requests)
        jobs, dispatcher = self._checked_jobs(requests), self._open_dispatcher()
        fetch = dispatcher.client.transport.fetch
        api = self.batches(self.endpoint.url, self.path or "", lambda *c: dispatcher.run(fetch(*c)))
        run = BatchRun(api, self.endpoint, self.options, self._state, self.cost, pending)
        return run.stream(jobs)

    @property
    def is_concurrent(self) -> bool:
        return super().is_concurrent and not self.options.batch_api

    @property
    def price_share(self) -> float:
        return PRICE_SHARE if self.options.batch_api else 1.0

    def connect(self, wake: Wake) -> Channel[Request]:
        self.check_credentials()
        return self._open_dispatcher().connect(self._checked_jobs, wake)

    def close(self) -> None:
        if self._dispatcher:
            self._dispatcher.close()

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
        if self._rules.would_correct(request, reply):
            return True
        if request.generation is None:
            return is_suspect_score(reply)
        if may_be_broken_off(reply, self.endpoint.url):
            return True
        fields = {*request.generation.extra, *self.options.extra_body}
        budget = self._budget(request.generation)
        return is_suspect_text(request, reply, fields, budget, self.corrections)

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
        return self.endpoint.cost(tokens_in, tokens_out, cached, written)

    def keeps_budget(self) -> bool:
        return True

    def get_execution_info(self) -> Mapping[str, Any]:
        return {
            "concurrency": self._state.peak_concurrency,
            "concurrency_limit": self.options.num_concurrent,
            "retries": self._state.retries,
            "rate_limited": self._state.rate_limited,
            "fields_left_out": sorted(self._state.left_out),
        }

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

    def _warn_of_own_sampling(self, requests: Sequence[Request]) -> None:
        if self.can_be_greedy() or "temperature" in self.options.extra_body:
            return
        if any(request.generation for request in requests) and not self._has_warned_of_sampling:
            self._has_warned_of_sampling = True
            notify("api_model_samples_its_own_way", model=self.model)

    def _open_dispatcher(self) -> Dispatcher:
        headers = self.endpoint.headers(self.headers())
        if not (self._dispatcher and self._dispatcher.is_open):
            self._dispatcher = Dispatcher(
                ApiClient(self.endpoint, self.options, self._state, self.cost)
            )
        self._dispatcher.client.transport.headers = headers
        return self._dispatcher

    def _checked_jobs(self, requests: Sequence[Request]) -> list[Job]:
        self.check_credentials()
        self.check_requests(requests)
        self._warn_of_own_sampling(requests)
        return self._jobs(requests)

    def _jobs(self, requests: Sequence[Request]) -> list[Job]:
        return [Job(self._generate, [(request, self._prepare(request))]) for request in requests]

    def _prepare(self, request: Request) -> PreparedRequest:
        generation = request.generation
        assert generation is not None
        seed, budget = seed_of(request, generation, self.options.seed), self._budget(generation)
        shown = request.images, continued_text(request.prompt), request.doc
        item = PreparedRequest(request.prompt, generation, budget, seed, False, *shown)
        return item._replace(tools=request.tools, keeps_prompt=request.keeps_prompt)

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

    def _own_budget(self, item: PreparedRequest) -> int | None:
        """None if the window shrank it, since a larger one would then be of no use."""
        is_shrunk = item.keeps_prompt and item.max_tokens != self._budget(item.generation)
        return None if is_shrunk else item.max_tokens

    def _end_of_text(self) -> str | None:
        return self.options.eos_string

    def _server_stops(self, batch: Sequence[PreparedRequest]) -> list[str]:
        """A server applies stops to reasoning and to calls too, so it gets none with those."""
        rules = self._rules
        if batch[0].tools and self.capabilities.chat_only:
            return []
        if self._state.reasons or any(rules.withholds_stops(item.continues) for item in batch):
            return []
        # A stop must not end the reply while it repeats the open turn.
        prefix = open_turn(batch[0].prompt) if self.corrections.on("continue_prefix") else ""
        return [s for s in rules.stops(batch[0].generation) if s not in prefix][: self.max_stops]

    async def _generate(self, batch: Sequence[PreparedRequest], client: ApiClient) -> list[Reply]:
        item = batch[0]
        if len(batch) > 1 or not (item.keeps_prompt or item.tools):
            return await self._send(batch, client)

        async def send(each: PreparedRequest) -> Reply:
            return (await self._send([each], client))[0]

        sender = StepSender(send, client)
        reply = await sender.reply(item)
        may_lose_tools = self.options.base_url and not self.options.batch_api
        if item.tools and self.capabilities.chat_only and may_lose_tools:
            await sender.check_tools(item, reply)
        return [reply]

    async def _send(self, batch: Sequence[PreparedRequest], client: ApiClient) -> list[Reply]:
        stops = self._server_stops(batch)
        try:
            response, timing = await client.post(self._call(batch, stops))
            replies = self._replies(batch, response, timing)
            if response.fingerprint == "fp_ollama":  # Ollama takes no batches
                await refuse_if_cut(batch[0], replies[0], client, self._call)
            choices = [response.choices[place] for place in range(len(batch))]
            # A batch job may be that of an earlier run, which sent stops where this one wouldn't.
            had_stops = stops or (self.options.batch_api and self.max_stops != 0)
            if had_stops and any(map(self._may_have_stopped_too_soon, batch, choices)):
                again = self._replies(batch, *await client.post(self._call(batch, [])))
                return list(map(combined, replies, again))
        except CallFailure as failure:
            if failure.kind not in (FailureKind.BLOCKED, FailureKind.CUT_OFF) or len(batch) > 1:
                raise
            if failure.kind is FailureKind.BLOCKED:
                return [Reply("", finish_reason="blocked", truncated=batch[0].truncated)]
            spent = Reply("", None, True, "length", batch[0].truncated)
            return [after_reasoning(spent, self._own_budget(batch[0]), self.corrections)]
        return replies

    def _may_have_stopped_too_soon(self, item: PreparedRequest, choice: PartialChoice) -> bool:
        """A stop that hits the reasoning, or the line break after it, leaves no answer."""
        if finish_reason(choice) not in ("stop", None) or _STOP_FIELDS & self._state.left_out:
            return False
        is_blank = self.capabilities.chat_only and not choice.text.strip()
        return is_blank or self._rules.answer_so_far(choice.text, item.continues) is None

    def _call(self, batch: Sequence[PreparedRequest], stops: list[str]) -> HttpCall:
        prompt, generation, budget, seed, _, images, *_ = batch[0]
        temperature = temperature_of(generation) if self.can_be_greedy() else None
        left_out = {"seed"} if self.can_be_greedy() else {"seed", "temperature"}
        extra = without(dict(generation.extra), left_out)
        prompts, names = [item.prompt for item in batch], names_to_send(batch[0].tools)
        is_step = batch[0].keeps_prompt or bool(names)
        if isinstance(prompt, tuple) and (
            is_step or any(t.calls or t.role == "tool" for t in prompt)
        ):
            prompt = chat_to_send(prompt, names)
            prompts = [prompt]
        chat = messages_with_images(prompt, images, self._images) if images else None
        tools = [{**tool, "name": names[tool["name"]]} for tool in batch[0].tools]
        query = GenerationQuery(
            prompts, budget, stops, temperature, seed, extra, chat, tools, batch[0].keeps_prompt
        )
        tokens = budget * len(batch) if budget else None
        body = self._body(self._payload_for(query, generation))
        if tools and self.capabilities.chat_only and not body.get("tools"):
            raise UsageError(f"{type(self).__name__}.payload must send `query.tools` as `tools`.")
        in_images = sum(map(self.most_image_tokens, images))
        return HttpCall(
            self.generation_url(), body, self.read, len(batch), tokens, is_step, in_images
        )

    def _payload_for(self, query: GenerationQuery, generation: Generation) -> Json:
        return self.payload(query)

    def _replies(
        self, batch: Sequence[PreparedRequest], response: PartialResponse, timing: Timing
    ) -> list[Reply]:
        reasoned = has_reasoned(response)
        self._state.reasons |= reasoned
        rules = self._rules
        blanks = blank_replies(response, timing, [len(item.prompt) for item in batch])
        replies = []
        for place, item in enumerate(batch):
            choice = response.choices[place]
            blank = replace(blanks[place], truncated=item.truncated or choice.truncated)
            continues, caveats = self._join_open_turn(item, choice, OPEN_TURN in response.left_out)
            stops, given = rules.stops(item.generation), (item.prompt, item.doc)
            reply = with_answer(blank, choice, reasoned, continues, stops, rules, given)
            reply = with_calls(reply, choice, item)
            if reply.reasoning is not None and self.corrections.on("strict_reasoning"):
                self._state.reasons = True
                # A stray end in mid-line says nothing about the server's template.
                if (end := unopened_end(choice.text)) and f"\n{end}\n" in choice.text:
                    self._state.think_end = end
            if reasoned:
                reply = after_reasoning(reply, self._own_budget(item), self.corrections)
            caveats += item.caveats + self._images.caveats(item.images)
            replies.append(replace(reply, caveats=reply.caveats + caveats))
        return replies

    def _join_open_turn(
        self, item: PreparedRequest, choice: PartialChoice, is_left_out: bool
    ) -> tuple[str, tuple[str, ...]]:
        """Return the text that the reply continues, and the reply's caveats."""
        if not (prefix := open_turn(item.prompt)):
            return item.continues, ()
        repeats = self.corrections.on("continue_prefix") and drop_repeat(choice, prefix)
        if is_left_out and not repeats:
            return "", ("continue_prefix", WHOLE_ANSWER)
        return prefix, ("continue_prefix",)

    def _body(self, payload: Json) -> Json:
        fields = {**payload, **self.options.extra_body}
        return {name: value for name, value in fields.items() if value is not None}


def _saved_name(provider: type) -> str:
    module, name = provider.__module__, provider.__qualname__
    if module.startswith("lm_eval.models.") and name in _RELEASED_MODULES:
        module = f"lm_eval.models.{_RELEASED_MODULES[name]}"
    return f"{module}.{name}"


def _task_names(requests: Sequence[Request], kind: str) -> str:
    tasks = (request.id.task or "(unnamed)" for request in requests if request.kind == kind)
    return some_of(list(dict.fromkeys(tasks)))
