"""Anthropic's Messages API."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby

from lm_eval.core.records import Chat, Message, Prompt, Reply, Request, Tool
from lm_eval.models.remote import (
    GenerationQuery,
    Json,
    PartialChoice,
    PartialResponse,
    PartialToolCall,
    are_counts,
)
from lm_eval.models.remote.backend import RemoteBackend
from lm_eval.models.remote.batch_apis import AnthropicBatches
from lm_eval.models.remote.endpoint import claude_version
from lm_eval.models.remote.queries import NO_REPLY

# The later version, 2026-10-21, refuses a temperature even for the models that take one.
_API_VERSION = "2023-06-01"
_FIRST_WITHOUT_TEMPERATURE = (4, 7)
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_THINKING = ("thinking", "redacted_thinking")


class AnthropicChat(RemoteBackend):
    default_url = "https://api.anthropic.com/v1/messages"
    path = "/messages"
    key_variable = "ANTHROPIC_API_KEY"
    needs_budget = True
    batches = AnthropicBatches
    MULTIMODAL = True

    def headers(self) -> dict[str, str]:
        key = {"x-api-key": self.endpoint.key} if self.endpoint.key else {}
        return {"anthropic-version": _API_VERSION, **key}

    def can_be_greedy(self) -> bool:
        version = claude_version(self.model or "")
        return version is not None and version < _FIRST_WITHOUT_TEMPERATURE

    def would_correct(self, request: Request, reply: Reply) -> bool:
        """0.5.0 let every model sample on a greedy task."""
        was_sampled = self.can_be_greedy() and "temperature" not in self.options.extra_body
        is_greedy = request.generation is not None and not request.generation.do_sample
        return (was_sampled and is_greedy) or super().would_correct(request, reply)

    def render_with_tools(
        self, chat: Chat, tools: Sequence[Tool], *, template: str | None, now: datetime
    ) -> Prompt:
        return chat

    def payload(self, query: GenerationQuery) -> Json:
        system = [turn.content for turn in query.chat if turn.role == "system"]
        turns = _turns(query)
        # The API refuses white space at the end of an open turn, and as a whole stop.
        if turns and turns[-1]["role"] == "assistant" and isinstance(turns[-1]["content"], str):
            turns[-1]["content"] = turns[-1]["content"].rstrip()
        # To write costs extra, so only once an episode has shown that it goes on.
        if query.is_step and any(turn["role"] == "assistant" for turn in turns[:-1]):
            _mark_for_caching(turns)
        return {
            "model": self.model,
            "system": "\n\n".join(system) or None,
            "messages": turns,
            "max_tokens": query.max_tokens,
            "tools": list(map(_tool, query.tools)) or None,
            "temperature": query.temperature,
            "stop_sequences": [stop for stop in query.stops if stop.strip()] or None,
            "stream": self.options.stream or None,
            **query.extra,
        }

    def read(self, event: Json, response: PartialResponse) -> None:
        # A whole reply has the form of the message that opens a stream.
        message = event.get("message") or event
        if "choices" in message:
            raise ValueError("this is OpenAI's format")
        response.model = message.get("model") or response.model
        _read_usage(message.get("usage") or {}, response)
        parts = [message, event.get("content_block"), event.get("delta")]
        for part in filter(None, [*(message.get("content") or ()), *parts]):
            if part.keys() & {"text", "thinking", "stop_reason", "content"}:
                choice = response.choices[0]
                choice.text += part.get("text") or ""
                choice.reasoning += part.get("thinking") or ""
                choice.finish = part.get("stop_reason") or choice.finish
            response.reasoned |= part.get("type") in _THINKING
            _read_tool_use(part, event.get("index", 0), response)
            _keep_block(part, response)
        if "stop_reason" in (event.get("delta") or event):
            _end_blocks(response.choices[0])


def _read_tool_use(part: Json, index: int, response: PartialResponse) -> None:
    """Tools that the server runs itself come in blocks of other types, and are no tool call."""
    if part.get("type") == "tool_use":
        arguments = json.dumps(part["input"], ensure_ascii=False) if part.get("input") else ""
        call = PartialToolCall(index, part.get("id"), part["name"], arguments)
        response.choices[0].tool_calls.append(call)
    elif "partial_json" in part:
        for call in response.choices[0].tool_calls:
            call.arguments += part["partial_json"] if call.index == index else ""


def _keep_block(part: Json, response: PartialResponse) -> None:
    """Thinking must be handed back unchanged, and in its place among the text and the calls."""
    kind = part.get("type")
    if kind in (*_THINKING, "text", "tool_use"):
        fields = ("type", "text", "thinking", "signature", "data")
        block = {name: part[name] for name in fields if name in part}
        response.choices[0].reasoning_state.setdefault("blocks", []).append(block)
    elif kind in ("text_delta", "thinking_delta", "signature_delta"):
        name = kind.removesuffix("_delta")
        for block in response.choices[0].reasoning_state.get("blocks", [])[-1:]:
            block[name] = (block.get(name) or "") + part[name]


def _end_blocks(choice: PartialChoice) -> None:
    blocks = choice.reasoning_state.get("blocks", [])
    if blocks and blocks[-1]["type"] == "thinking" and not blocks[-1].get("signature"):
        blocks.pop()  # it was cut off
    if not any(block["type"] in _THINKING for block in blocks):
        choice.reasoning_state.clear()


def _mark_for_caching(turns: list[Json]) -> None:
    """The last turn's mark writes the prefix. The one before finds what the last step wrote."""
    for turn in [turn for turn in turns if turn["role"] == "user"][-2:]:
        if content := turn["content"]:
            *others, last = (
                [{"type": "text", "text": content}] if isinstance(content, str) else content
            )
            turn["content"] = [*others, {**last, "cache_control": {"type": "ephemeral"}}]


def _tool(tool: Tool) -> Json:
    named = {key: value for key, value in tool.items() if value and key != "parameters"}
    return {**named, "input_schema": tool["parameters"]}


def _turns(query: GenerationQuery) -> list[Json]:
    """The results of a turn's calls make up one turn of the user's."""
    turns: list[Json] = []
    pairs = zip(query.chat, query.messages, strict=True)
    for role, group in groupby(pairs, key=lambda pair: pair[0].role):
        if role == "tool":
            turns.append({"role": "user", "content": [_result(turn) for turn, _ in group]})
        elif role != "system":
            turns += [
                _with_calls(turn) if turn.calls or turn.reasoning_state else _with_blocks(sent)
                for turn, sent in group
            ]
    return turns


def _with_calls(turn: Message) -> Json:
    calls = [
        {"type": "tool_use", "id": _id(call.id), "name": call.name, "input": call.parsed}
        for call in turn.calls
    ]
    kept = json.loads(turn.reasoning_state or "{}").get("blocks")
    blocks: list[Json] = []
    for block in kept or [{"type": "text", "text": turn.content}]:
        if block["type"] == "tool_use":
            blocks, calls = blocks + calls[:1], calls[1:]
        elif block["type"] != "text" or block.get("text", "").strip():
            blocks.append(block)
    blocks += calls
    if blocks[-1]["type"] in _THINKING:  # which may not end a turn
        blocks.append({"type": "text", "text": NO_REPLY})
    return {"role": "assistant", "content": blocks}


def _result(turn: Message) -> Json:
    content = {"content": turn.content} if turn.content.strip() else {}
    return {"type": "tool_result", "tool_use_id": _id(turn.call_id), **content}


def _id(call_id: str | None) -> str:
    """A log from another provider may have ids such as `functions.search:0`."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda sign: f"_{ord(sign[0]):x}", call_id or "")


def _with_blocks(turn: Json) -> Json:
    if isinstance(turn["content"], str):
        return turn
    # The API refuses a block of white space, such as the gap between two images.
    parts = [part for part in turn["content"] if not part.get("text", "").isspace()]
    return {**turn, "content": [part if "text" in part else _image_block(part) for part in parts]}


def _image_block(part: Json) -> Json:
    media_type, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _read_usage(usage: Json, response: PartialResponse) -> None:
    if not are_counts(*map(usage.get, (*_INPUT_COUNTS, "output_tokens"))):
        response.tokens_in = response.tokens_out = None
        return
    if usage.get("input_tokens") is not None:
        counted = sum((usage.get(name) or 0) for name in _INPUT_COUNTS)
        response.tokens_in = max(counted, response.tokens_in or 0)
    response.tokens_cached = usage.get("cache_read_input_tokens") or response.tokens_cached
    response.tokens_cache_written = (
        usage.get("cache_creation_input_tokens") or response.tokens_cache_written
    )
    if usage.get("output_tokens") is not None:
        response.tokens_out = usage["output_tokens"]
