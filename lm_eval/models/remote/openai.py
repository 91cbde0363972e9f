"""OpenAI's chat format, which most servers speak."""

import re
from typing import Any

from lm_eval.core.records import EncodedImage
from lm_eval.models.remote.backend import RemoteBackend
from lm_eval.models.remote.calls import Draft, Json, Query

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
    reasoning = int(details.get("reasoning_tokens") or usage.get("reasoning_tokens") or 0)
    draft.reasoned |= reasoning > 0
    if usage.get("prompt_tokens") is not None:
        draft.tokens_in = int(usage["prompt_tokens"])
    if usage.get("completion_tokens") is not None:
        written = int(usage["completion_tokens"])
        # Some services count reasoning within the completion, and some beside it.
        total = (draft.tokens_in or 0) + written + reasoning
        is_beside = usage.get("total_tokens") == total or reasoning > written
        draft.tokens_out = written + reasoning if is_beside else written


class LocalChatCompletion(RemoteBackend):
    path = "/chat/completions"
    key_variable = "OPENAI_API_KEY"
    max_stops = 4
    MULTIMODAL = True

    def most_image_tokens(self, image: EncodedImage) -> int:
        is_mini = "4o-mini" in (self.model or "")
        return _MINI_IMAGE_TOKENS if is_mini else super().most_image_tokens(image)

    def payload(self, query: Query) -> Json:
        return {
            "model": self.model,
            "messages": query.messages,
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


def _text(content: Any) -> str:
    """Content is text, or a list of typed parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def _thinking(content: Any) -> str:
    if isinstance(content, str):
        return ""
    return "".join(_text(part["thinking"]) for part in content if part["type"] == "thinking")
