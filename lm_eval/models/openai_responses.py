"""OpenAI's Responses API, used without any state on the server."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Message, Reply, Request, Timing
from lm_eval.models.openai_completions import OpenAIChatCompletion, read_usage
from lm_eval.models.remote import (
    GenerationQuery,
    Json,
    PartialChoice,
    PartialResponse,
    PartialToolCall,
    PreparedRequest,
)
from lm_eval.models.remote.queries import OPEN_TURN
from lm_eval.models.remote.replies import open_turn

_ENDINGS = ("response.completed", "response.incomplete")


class OpenAIResponses(OpenAIChatCompletion):
    default_url = "https://api.openai.com/v1/responses"
    path = "/responses"
    max_stops = 0

    def __init__(self, model: str | None = None, **arguments: Any) -> None:
        super().__init__(model, **arguments)
        self._state.left_out.add(OPEN_TURN)  # the API has no way to continue a turn

    def check_requests(self, requests: Sequence[Request]) -> None:
        super().check_requests(requests)
        settings = [request.generation.extra for request in requests if request.generation]
        if any("max_output_tokens" in each for each in (self.options.extra_body, *settings)):
            raise UsageError("Give the budget as max_gen_toks, not as max_output_tokens.")

    def payload(self, query: GenerationQuery) -> Json:
        turns = list(zip(query.chat, query.messages, strict=True))
        turns = turns[:-1] if open_turn(query.chat) else turns
        # Unless it is told otherwise, the API makes every parameter of a tool a required one.
        tools = [{"type": "function", "strict": False, **tool} for tool in query.tools]
        return {
            "model": self.model,
            "input": [item for turn, sent in turns for item in _items(turn, sent["content"])],
            "max_output_tokens": _at_least_16(query.max_tokens),
            "tools": tools or None,
            "temperature": query.temperature,
            "store": False,
            "include": None if self.can_be_greedy() else ["reasoning.encrypted_content"],
            "stream": self.options.stream or None,
            **_settings(query.extra),
        }

    def read(self, event: Json, response: PartialResponse) -> None:
        if "choices" in event:
            raise ValueError("this is the chat format, not that of the Responses API")
        kind, choice = event.get("type"), response.choices[0]
        # A stream's pieces only time the first token, since each item comes again when it is done.
        if kind and kind.endswith(".delta"):
            choice.has_begun = True
        elif kind == "response.output_item.done":
            choice.reasoning_state.setdefault("done", []).append(event["item"])
        elif kind in _ENDINGS or (kind is None and "output" in event):
            whole = event.get("response", event)
            done = choice.reasoning_state.pop("done", [])
            _read_items(whole.get("output") or done, response)
            _read_ending(whole, response)
        elif kind is None:
            raise ValueError("it has no output")

    def _replies(
        self, batch: Sequence[PreparedRequest], response: PartialResponse, timing: Timing
    ) -> list[Reply]:
        """llama-server calls a reply completed even if the budget cut it off."""
        choice, budget = response.choices[0], _at_least_16(batch[0].max_tokens)
        if choice.finish == "completed" and budget and response.tokens_out == budget:
            choice.finish = "length"
        return super()._replies(batch, response, timing)


def _at_least_16(budget: int | None) -> int | None:
    """The API refuses less."""
    return budget and max(budget, 16)


def _settings(extra: Mapping[str, Any]) -> Json:
    """Tasks give these in the chat format's words."""
    settings = dict(extra)
    if effort := settings.pop("reasoning_effort", None):
        settings["reasoning"] = {**settings.get("reasoning", {}), "effort": effort}
    if isinstance(form := settings.get("response_format"), Mapping):
        flat = {"type": form.get("type"), **form.get("json_schema", {})}
        settings |= {"response_format": None, "text": {**settings.get("text", {}), "format": flat}}
    choice = settings.get("tool_choice")
    if isinstance(choice, Mapping) and "function" in choice:
        settings["tool_choice"] = {"type": "function", **choice["function"]}
    return settings


def _items(turn: Message, content: str | list[Json]) -> Iterator[Json]:
    if turn.role == "tool":
        yield {"type": "function_call_output", "call_id": turn.call_id, "output": turn.content}
        return
    calls = [
        {"type": "function_call", "call_id": id_, "name": name, "arguments": arguments}
        for id_, name, arguments in turn.calls
    ]
    kept = json.loads(turn.reasoning_state or "{}").get("items", [])
    for item in kept:
        if item["type"] != "function_call":
            yield item
        elif calls:
            yield item | calls.pop(0)
    if not kept and (turn.content.strip() or not calls):
        parts = content if isinstance(content, str) else list(map(_part, content))
        yield {"type": "message", "role": turn.role, "content": parts}
    yield from calls


def _part(part: Json) -> Json:
    if "text" in part:
        return {"type": "input_text", "text": part["text"]}
    return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}


def _read_items(items: Sequence[Json], response: PartialResponse) -> None:
    choice = response.choices[0]
    messages = [item for item in items if item["type"] == "message"]
    # What a model says on its way to the answer is no part of the answer.
    answers = [item for item in messages if item.get("phase") != "commentary"] or messages
    choice.text = "".join(map(_text, answers))
    if any(part["type"] == "refusal" for item in messages for part in item["content"]):
        choice.finish = "refusal"
    for index, item in enumerate(items):
        if item["type"] == "function_call":
            call = PartialToolCall(index, item.get("call_id"), item["name"], item["arguments"])
            choice.tool_calls.append(call)
        elif item["type"] == "reasoning":
            response.reasoned = True
            parts = item.get("content") or item.get("summary") or ()
            choice.reasoning += "\n\n".join(part["text"] for part in parts)
    _keep_items(items, choice)


def _text(message: Json) -> str:
    return "".join(part["text"] for part in message["content"] if part["type"] == "output_text")


def _keep_items(items: Sequence[Json], choice: PartialChoice) -> None:
    """Reasoning goes back in its place, beside the ids of the items that came with it."""
    kept: list[Json] = []
    for item in items:
        fields = ("type", "id", "phase", "encrypted_content")
        own = {name: item[name] for name in fields if item.get(name)}
        if item["type"] == "reasoning":
            if not (item.get("encrypted_content") or item.get("content")):
                return  # its id alone would refer to something that was never stored
            text = {"content": item["content"]} if item.get("content") else {}
            kept.append(own | {"summary": item.get("summary") or [], **text})
        elif item["type"] == "message":
            content = [{"type": "output_text", "text": _text(item), "annotations": []}]
            kept.append(own | {"role": "assistant", "status": "completed", "content": content})
        elif item["type"] == "function_call":
            kept.append(own)
    while kept and kept[-1]["type"] == "reasoning":  # which may not end a turn
        kept.pop()
    if any(item["type"] == "reasoning" or "phase" in item for item in kept):
        choice.reasoning_state["items"] = kept


def _read_ending(whole: Json, response: PartialResponse) -> None:
    choice, usage = response.choices[0], whole.get("usage") or {}
    reason = (whole.get("incomplete_details") or {}).get("reason")
    choice.finish = choice.finish or reason or whole.get("status")
    as_in_chat = {
        name.replace("input", "prompt").replace("output", "completion"): value
        for name, value in usage.items()
    }
    read_usage({"model": whole.get("model"), "usage": as_in_chat}, response)
