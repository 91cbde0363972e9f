"""OpenAI's chat and completions formats, which most servers speak."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, reduce
from typing import Any, ClassVar

from lm_eval.core.backend import Capabilities
from lm_eval.core.errors import UsageError, flags
from lm_eval.core.records import Chat, EncodedImage, Prompt, Reply, Request, Timing, Tool, ToolCall
from lm_eval.models.remote import (
    GenerationQuery,
    Json,
    PartialChoice,
    PartialResponse,
    PartialToolCall,
    PreparedRequest,
    are_counts,
)
from lm_eval.models.remote.batch_apis import BatchApi, OpenAIBatches
from lm_eval.models.remote.client import ApiClient
from lm_eval.models.remote.dispatch import Job
from lm_eval.models.remote.failures import CallFailure
from lm_eval.models.remote.hooks import HookedBackend, echo_payload
from lm_eval.models.remote.queries import (
    CONTINUE_FIELDS,
    ends_in_open_turn,
    hand_back,
    keep_reasoning,
)
from lm_eval.models.remote.replies import blank_replies, combined
from lm_eval.models.remote.tokens import (
    EMPTY_CONTINUATION,
    ContextWindow,
    continuation_score,
    load_window,
)
from lm_eval.models.tokenization import TokenPair, select_chat_template, special_token_info

_REASONING_MODEL = re.compile(r"(ft:)?(o\d|gpt-([5-9]|[12]\d))")
# gpt-4o-mini bills an image as very many tokens: a base, and up to eight tiles.
_MINI_IMAGE_TOKENS = 2833 + 8 * 5667


class LocalChatCompletion(HookedBackend):
    """Any server of OpenAI's chat format."""

    path = "/chat/completions"
    key_variable = "OPENAI_API_KEY"
    max_stops = 4
    MULTIMODAL = True

    def most_image_tokens(self, image: EncodedImage) -> int:
        is_mini = "4o-mini" in (self.model or "")
        return _MINI_IMAGE_TOKENS if is_mini else super().most_image_tokens(image)

    def render_with_tools(
        self, chat: Chat, tools: Sequence[Tool], *, template: str | None, now: datetime
    ) -> Prompt:
        return chat

    def payload(self, query: GenerationQuery) -> Json:
        turns = query.messages
        for turn, sent in zip(query.chat, turns, strict=True):
            hand_back(turn, sent)
            if turn.calls and not turn.content.strip():
                sent["content"] = None
        chat = {"model": self.model, "messages": turns}
        continues = ends_in_open_turn(chat) and self.corrections.on("continue_prefix")
        return {
            **chat,
            **(CONTINUE_FIELDS if continues else {}),
            "max_tokens": query.max_tokens,
            "tools": [{"type": "function", "function": tool} for tool in query.tools] or None,
            **_generation_fields(query, self.options.stream),
        }

    def read(self, event: Json, response: PartialResponse) -> None:
        read_usage(event, response)
        for part in event.get("choices") or ():
            message = part.get("delta") or part.get("message") or {}
            if "text" in part and not message:
                raise ValueError("this is a completions endpoint, not a chat one")
            if not message and not part.get("finish_reason"):
                continue
            choice = response.choices[part.get("index") or 0]
            content = message.get("content") or ""
            choice.text += _text(content)
            choice.reasoning += (
                message.get("reasoning") or message.get("reasoning_content") or _thinking(content)
            )
            _read_tool_calls(message, choice)
            keep_reasoning(message, choice)
            if message.get("refusal") or choice.finish == "refusal":
                choice.finish = "refusal"
            else:
                choice.finish = part.get("finish_reason") or choice.finish


class OpenAIChatCompletion(LocalChatCompletion):
    default_url = "https://api.openai.com/v1/chat/completions"
    batches: ClassVar[type[BatchApi] | None] = OpenAIBatches

    def can_be_greedy(self) -> bool:
        return not _REASONING_MODEL.match(self.model or "")

    def payload(self, query: GenerationQuery) -> Json:
        body = super().payload(query)
        body["max_completion_tokens"] = body.pop("max_tokens")
        # The reasoning models refuse stops as well as a temperature.
        return body if self.can_be_greedy() else body | {"stop": None}


class LocalCompletionsAPI(HookedBackend):
    """Any server of OpenAI's completions format. It takes text or tokens, and scores by echo."""

    path: ClassVar[str | None] = "/completions"
    key_variable: ClassVar[str | None] = "OPENAI_API_KEY"
    capabilities = Capabilities(is_api=True)
    max_stops: ClassVar[int | None] = 4  # OpenAI's limit, and vLLM's

    @cached_property
    def window(self) -> ContextWindow | None:
        """None without a tokenizer: prompts then go out whole, as text."""
        return load_window(self.options, self.corrections, guess=self.default_url is None)

    def payload(self, query: GenerationQuery) -> Json:
        return {
            "model": self.model,
            "prompt": _prompt_field(query.prompts),
            "max_tokens": query.max_tokens,
            **special_tokens_field(query),
            **_generation_fields(query, self.options.stream),
        }

    def read(self, event: Json, response: PartialResponse) -> None:
        read_usage(event, response)
        for place, part in enumerate(event.get("choices") or ()):
            if "message" in part or "delta" in part:
                raise ValueError("this is a chat endpoint, not a completions one")
            if "text" not in part and not (part.get("finish_reason") or part.get("logprobs")):
                continue
            choice = response.choices[part.get("index", place)]
            choice.text += part.get("text") or ""
            choice.finish = part.get("finish_reason") or choice.finish
            choice.logprobs = part.get("logprobs")

    def identity(self) -> Mapping[str, Any]:
        return {**super().identity(), "tokens": self.window and self.window.identity()}

    def would_correct(self, request: Request, reply: Reply) -> bool:
        if self.window and not self.window.is_limited:
            whole = self.window.rolling(request) if request.kind == "loglikelihood_rolling" else []
            if reply.truncated or any(pair.caveats for pair in whole):
                return True
        return super().would_correct(request, reply)

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        if self._overridden(["apply_chat_template"]):
            return super().render_chat(chat, template=template, now=now)
        if any(any(turn[2:]) or turn.role == "tool" for turn in chat):
            return self.render_with_tools(chat, (), template=template, now=now)
        return self._window_for("--apply_chat_template").chat.render_chat(chat, template, now)

    def render_with_tools(
        self, chat: Chat, tools: Sequence[Tool], *, template: str | None, now: datetime
    ) -> Prompt:
        return self._window_for("tools").tools.render(chat, tools, template, now)

    def get_model_info(self) -> Mapping[str, Any]:
        return self.window.tools.info if self.window else {}

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        renderer = self._window_for("--apply_chat_template").chat
        return renderer.render(chat_history, add_generation_prompt)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        if not chat_template or not self.window:
            return None
        return select_chat_template(self.window.tokenizer, chat_template)

    def count_tokens(self, requests: Sequence[Request]) -> list[int] | None:
        return self.window.count(requests, self._budget) if self.window else None

    def get_tokenizer_info(self) -> Mapping[str, Any]:
        if not self.window:
            return {}
        tokenizer = self.window.tokenizer
        size = self.window.size if self.window.is_limited else None
        limits = {"eot_token_id": tokenizer.eos_token_id, "max_length": size}
        return {**special_token_info(tokenizer), **limits}

    def _window_for(self, purpose: str) -> ContextWindow:
        if self.window is None:
            raise UsageError(
                f"A tokenizer is needed for {purpose}. Add tokenizer=NAME (a Hugging Face "
                f"repository or a folder) to {flags().model_args}, without tokenizer_backend=none."
            )
        return self.window

    def _check_scoring(self, tasks: str) -> None:
        self._window_for(f"the log-likelihoods of {tasks}")

    def _check_perplexity(self, tasks: str) -> None:
        self._check_scoring(tasks)

    def _check_budget(self, budget: int | None) -> None:
        if budget is None:
            # Left out, the budget would be this API's default of 16 tokens.
            self._window_for("max_gen_toks=auto")
        if self.window:
            self.window.check_budget(budget)

    def _jobs(self, requests: Sequence[Request]) -> list[Job]:
        generating = [request for request in requests if request.kind == "generate_until"]
        groups: defaultdict[Hashable, list[tuple[Request, PreparedRequest]]] = defaultdict(list)
        for request, item in zip(generating, self._prepare_all(generating), strict=True):
            # A batch shares its settings, and so sampled requests, each with its seed, go alone.
            step = request if item.is_step else None
            groups[item.generation, item.max_tokens, item.seed, step].append((request, item))
        jobs = [
            j for group in groups.values() for j in self._in_batches(Job(self._generate, group))
        ]
        if self.window:
            scoring = [request for request in requests if request.kind == "loglikelihood"]
            pairs = list(zip(scoring, self.window.pairs(scoring), strict=True))
            jobs += self._in_batches(Job(self._score_choices, pairs))
            texts = [request for request in requests if request.kind == "loglikelihood_rolling"]
            jobs += [Job(self._score_text, [(r, self.window.rolling(r))]) for r in texts]
        return jobs

    async def _generate(self, batch: Sequence[PreparedRequest], client: ApiClient) -> list[Reply]:
        first = batch[0]
        if first.request.keeps_prompt and first.truncated:
            return [Reply("", finish_reason="window")]
        replies = await super()._generate(batch, client)
        return [self.window.tools.read(r, first.tools) for r in replies] if self.window else replies

    def _prepare_all(self, requests: Sequence[Request]) -> list[PreparedRequest]:
        items = [self._prepare(request) for request in requests]
        if not self.window:
            return items
        fitted = self.window.prompts(requests, self._budget)
        if not self.options.tokenized_requests:
            return [
                item._replace(max_tokens=fit.budget)
                for item, fit in zip(items, fitted, strict=True)
            ]
        # A prompt that was cut needed more than the window that it fills.
        return [
            item._replace(
                prompt=ids,
                max_tokens=budget,
                truncated=cut,
                caveats=self.window.caveats(len(ids) + budget + cut),
            )
            for item, (ids, budget, cut) in zip(items, fitted, strict=True)
        ]

    def _in_batches(self, job: Job) -> list[Job]:
        size = self.options.batch_size
        return [Job(job.send, job.batch[i : i + size]) for i in range(0, len(job.batch), size)]

    async def _score_choices(
        self, batch: Sequence[TokenPair | None], client: ApiClient
    ) -> list[Reply]:
        pairs = [pair for pair in batch if pair]
        if len(pairs) < len(batch):
            raise CallFailure("The continuation alone fills max_length; raise that.")
        empty = [not pair.continuation for pair in pairs]
        if any(empty) and self.corrections.on("no_empty_choice"):
            raise CallFailure(EMPTY_CONTINUATION)
        replies = zip(await self._score(pairs, client), empty, strict=True)
        return [replace(r, caveats=("no_empty_choice",)) if blank else r for r, blank in replies]

    async def _score(self, pairs: Sequence[TokenPair], client: ApiClient) -> list[Reply]:
        ids = [pair.context + pair.continuation for pair in pairs]
        as_ids = self.options.tokenized_requests
        tokenizer = self._window_for("scoring").tokenizer
        prompts = ids if as_ids else tokenizer.batch_decode(ids)
        payload = echo_payload(self.model, _prompt_field(prompts))
        response, timing = await client.post(self._scoring_call(pairs, prompts, payload))
        replies = blank_replies(response, timing, list(map(len, ids)))
        for i, pair in enumerate(pairs):
            score = response.choices[i].logprobs
            if not isinstance(score, tuple):  # as `parse_logprobs` leaves it
                score = continuation_score(score, pair, as_ids, tokenizer.bos_token)
            replies[i] = replace(
                replies[i], value=score, truncated=pair.truncated, caveats=pair.caveats
            )
        return replies

    async def _score_text(self, batch: Sequence[list[TokenPair]], client: ApiClient) -> list[Reply]:
        (windows,), size = batch, self.options.batch_size
        replies: list[Reply] = []
        for start in range(0, len(windows), size):
            first, *others = await self._score(windows[start : start + size], client)
            replies += [first, *(replace(reply, timing=None) for reply in others)]
        total = sum((reply.value[0] for reply in replies if isinstance(reply.value, tuple)), 0.0)
        timing = Timing.total([reply.timing for reply in replies if reply.timing])
        return [replace(reduce(combined, replies, Reply()), value=total, timing=timing)]


class OpenAICompletionsAPI(LocalCompletionsAPI):
    default_url = "https://api.openai.com/v1/completions"


def special_tokens_field(query: GenerationQuery) -> Json:
    """Some models mark their calls with special tokens, which a server would leave out."""
    return {"skip_special_tokens": False} if query.tools else {}


def _prompt_field(prompts: Sequence[Any]) -> Any:
    """Send a single text as a string, which more servers accept than a list."""
    return prompts[0] if len(prompts) == 1 and isinstance(prompts[0], str) else list(prompts)


def _generation_fields(query: GenerationQuery, stream: bool) -> Json:
    """Return the fields that chat and completions share."""
    return {
        "temperature": query.temperature,
        "stop": query.stops or None,
        "seed": query.seed,
        **({"stream": True, "stream_options": {"include_usage": True}} if stream else {}),
        **query.extra,
    }


def read_usage(event: Json, response: PartialResponse) -> None:
    response.model = event.get("model") or response.model
    response.fingerprint = event.get("system_fingerprint") or response.fingerprint
    if not (usage := event.get("usage")):
        return
    details = usage.get("completion_tokens_details") or {}
    reasoning = details.get("reasoning_tokens") or usage.get("reasoning_tokens") or 0
    prompt, written, total = (usage.get(f"{n}_tokens") for n in ("prompt", "completion", "total"))
    if not are_counts(prompt, written, total, reasoning):
        response.tokens_in = response.tokens_out = None
        return
    response.tokens_in = response.tokens_in if prompt is None else prompt
    of_prompt = usage.get("prompt_tokens_details") or {}
    # DeepSeek and Moonshot have names of their own, and gateways differ on what was written.
    read = (
        of_prompt.get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")
        or usage.get("cached_tokens")
    )
    kept = of_prompt.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    if are_counts(read, kept):
        response.tokens_cached = read or response.tokens_cached
        response.tokens_cache_written = kept or response.tokens_cache_written
    # Services count reasoning within the completion, beside it, or, as Gemini, in the total alone.
    rest = total - response.tokens_in if total and response.tokens_in else None
    response.reasoned |= reasoning > 0 or (rest or 0) > (written or 0)
    if written is not None or rest is not None:
        written = written or 0
        response.tokens_out = max(
            written + reasoning if reasoning > written else written, rest or 0
        )


def _read_tool_calls(message: Json, choice: PartialChoice) -> None:
    older_form = [{"function": message["function_call"]}] if message.get("function_call") else []
    for place, piece in enumerate(message.get("tool_calls") or older_form):
        index, call_id = piece.get("index", place), piece.get("id") or None
        # Gemini gives every call of a stream one index, and tells them apart by id.
        begun = [c for c in choice.tool_calls if c.index == index and call_id in (None, c.id)]
        tool = piece.get("function") or piece.get("custom") or {}
        # With no id, or one for all, a name and arguments after whole ones begin the next call.
        is_next = begun and tool.get("name") and tool.get("arguments") and _is_whole(begun[-1])
        if is_next or not begun:
            begun = [PartialToolCall(index, call_id)]
            choice.tool_calls += begun
        call = begun[-1]
        if extra := piece.get("extra_content"):
            number = next(i for i, each in enumerate(choice.tool_calls) if each is call)
            choice.reasoning_state.setdefault("calls", {})[str(number)] = extra
        arguments = tool.get("arguments") or tool.get("input") or ""
        call.name = tool.get("name") or call.name
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)


def _is_whole(call: PartialToolCall) -> bool:
    return bool(call.arguments) and ToolCall(None, call.name, call.arguments).parsed is not None


def _text(content: Any) -> str:
    """Content is text, or a list of typed parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def _thinking(content: Any) -> str:
    if isinstance(content, str):
        return ""
    return "".join(_text(part["thinking"]) for part in content if part["type"] == "thinking")
