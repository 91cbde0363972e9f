"""Upstream's `TemplateAPI`: a subclass gives the format, and our client sends the calls."""

from abc import abstractmethod
from datetime import datetime
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Chat, Prompt
from lm_eval.models.openai_completions import LocalCompletionsAPI
from lm_eval.models.remote import Json
from lm_eval.models.remote.hooks import HookedBackend, JsonChatStr

__all__ = ["JsonChatStr", "TemplateAPI"]


class TemplateAPI(LocalCompletionsAPI):
    """An API in a subclass's format. A chat goes as messages, unless token ids are sent."""

    path = None  # the address is used as it is given
    key_variable = None  # OpenAI's key is not for another provider
    max_stops = None

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        # In upstream, the classes of OpenAI's formats derive from this one.
        return (cls is TemplateAPI and HookedBackend in other.__mro__) or NotImplemented

    @abstractmethod
    def _create_payload(self, messages: Any, *arguments: Any, **keywords: Any) -> Json: ...

    @staticmethod
    @abstractmethod
    def parse_generations(outputs: Any, **keywords: Any) -> list[str]: ...

    @staticmethod
    @abstractmethod
    def parse_logprobs(outputs: Any, *_: Any, **keywords: Any) -> list[tuple[float, bool]]: ...

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        if self._renders_chats:
            return super().render_chat(chat, template=template, now=now)
        prompt = HookedBackend.render_chat(self, chat, template=template, now=now)
        if self.options.batch_size > 1 and not isinstance(prompt, str):
            raise UsageError("A call holds one chat, so set batch_size=1.")
        return prompt

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> Any:
        owner = LocalCompletionsAPI if self._renders_chats else HookedBackend
        return owner.apply_chat_template(self, chat_history, add_generation_prompt)

    @property
    def _renders_chats(self) -> bool:
        return bool(self.window and self.options.tokenized_requests)
