"""OpenAI's chat format, which most servers speak."""

import json
import re
from typing import Any

from lm_eval.core.records import EncodedImage
from lm_eval.models.remote.backend import RemoteBackend
from lm_eval.models.remote.calls import Choice, Draft, Json, PartialToolCall, Query, are_counts
from lm_eval.models.remote.fields import CONTINUE_FIELDS, ends_in_open_turn

_REASONING_MODEL = re.compile(r"(ft:)?(o\d|gpt-([5-9]|[12]\d))")
# gpt-4o-mini bills an image as very many tokens: a base, and up to eight tiles.
_MINI_IMAGE_TOKENS = 2833 + 8 * 5667


def generation_fields(query: Query, stream: bool) -> Json:
    """The fields that chat and completions share."""
    return {
        "temperature": query.temperature,
        "stop": query.stops or None,
        "seed": query.seed,
        **({"stream": True, "stream_options": {"include_usage": True}} if stream else {}),
        **query.extra,
    }


def read_usage(event: Json, draft: Draft) -> None:
    draft.model = event.get("model") or draft.model
    draft.fingerprint = event.get("system_fingerprint") or draft.fingerprint
    if not (usage := event.get("usage")):
        return
    details = usage.get("completion_tokens_details") or {}
    reasoning = details.get("reasoning_tokens") or usage.get("reasoning_tokens") or 0
    prompt, written, total = (usage.get(f"{n}_tokens") for n in ("prompt", "completion", "total"))
    if not are_counts(prompt, written, total, reasoning):
        draft.tokens_in = draft.tokens_out = None
        return
    draft.tokens_in = draft.tokens_in if prompt is None else prompt
    # Services count reasoning within the completion, beside it, or, as Gemini, in the total alone.
    rest = total - draft.tokens_in if total and draft.tokens_in else None
    draft.reasoned |= reasoning > 0 or (rest or 0) > (written or 0)
    if written is not None or rest is not None:
        written = written or 0
        draft.tokens_out = max(written + reasoning if reasoning > written else written, rest or 0)


class LocalChatCompletion(RemoteBackend):
    path = "/chat/completions"
    key_variable = "OPENAI_API_KEY"
    max_stops = 4
    MULTIMODAL = True

    def most_image_tokens(self, image: EncodedImage) -> int:
        is_mini = "4o-mini" in (self.model or "")
        return _MINI_IMAGE_TOKENS if is_mini else super().most_image_tokens(image)

    def payload(self, query: Query) -> Json:
        chat = {"model": self.model, "messages": query.messages}
        continues = ends_in_open_turn(chat) and self.corrections.on("continue_prefix")
        return {
            **chat,
            **(CONTINUE_FIELDS if continues else {}),
            "max_tokens": query.max_tokens,
            **generation_fields(query, self.options.stream),
        }

    def read(self, event: Json, draft: Draft) -> None:
        read_usage(event, draft)
        for part in event.get("choices") or ():
            message = part.get("delta") or part.get("message") or {}
            if "text" in part and not message:
                raise ValueError("this is a completions endpoint, not a chat one")
            if not message and not part.get("finish_reason"):
                continue
            choice = draft.choices[part.get("index") or 0]
            content = message.get("content") or ""
            choice.text += _text(content)
            choice.reasoning += (
                message.get("reasoning") or message.get("reasoning_content") or _thinking(content)
            )
            _read_tool_calls(message, choice)
            if message.get("refusal") or choice.finish == "refusal":
                choice.finish = "refusal"
            else:
                choice.finish = part.get("finish_reason") or choice.finish


class OpenAIChatCompletion(LocalChatCompletion):
    default_url = "https://api.openai.com/v1/chat/completions"

    def can_be_greedy(self) -> bool:
        return not _REASONING_MODEL.match(self.model or "")

    def payload(self, query: Query) -> Json:
        body = super().payload(query)
        body["max_completion_tokens"] = body.pop("max_tokens")
        # The reasoning models refuse stops as well as a temperature.
        return body if self.can_be_greedy() else body | {"stop": None}


def _read_tool_calls(message: Json, choice: Choice) -> None:
    older_form = [{"function": message["function_call"]}] if message.get("function_call") else []
    for place, piece in enumerate(message.get("tool_calls") or older_form):
        index, call_id = piece.get("index", place), piece.get("id") or None
        # Gemini gives every call of a stream one index, and tells them apart by id.
        begun = [c for c in choice.tool_calls if c.index == index and call_id in (None, c.id)]
        if not begun:
            choice.tool_calls.append(PartialToolCall(index, call_id))
        call = (begun or choice.tool_calls)[-1]
        tool = piece.get("function") or piece.get("custom") or {}
        arguments = tool.get("arguments") or tool.get("input") or ""
        call.name = tool.get("name") or call.name
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)


def _text(content: Any) -> str:
    """Content is text, or a list of typed parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def _thinking(content: Any) -> str:
    if isinstance(content, str):
        return ""
    return "".join(_text(part["thinking"]) for part in content if part["type"] == "thinking")
