"""Providers that serve OpenAI's chat format: where each is, and which key it takes."""

import os
import re
from typing import Any, ClassVar

from lm_eval.core.errors import UsageError
from lm_eval.models.openai_completions import LocalChatCompletion, OpenAIChatCompletion


class _Provider(LocalChatCompletion):
    domains: ClassVar[tuple[str, ...]]  # the key in the environment goes to these alone

    def key_variable_for(self, url: str) -> str | None:
        # An address that isn't one is refused later, with a better message.
        host = re.match(r"https://([\w.-]+)(:\d+)?(/|$)", url.strip().lower())
        is_own = host and any(f".{host[1]}".endswith(f".{each}") for each in self.domains)
        return self.key_variable if is_own else None

    def check_credentials(self) -> None:
        if self.key_variable_for(self.endpoint.url) and not self.endpoint.has_credentials:
            raise UsageError(f"No API key. Set the environment variable {self.key_variable}.")


class Gemini(_Provider):
    default_url = "https://generativelanguage.googleapis.com/v1beta/openai"
    key_variable, domains = "GEMINI_API_KEY", ("googleapis.com",)


class OpenRouter(_Provider):
    default_url = "https://openrouter.ai/api/v1"
    key_variable, domains = "OPENROUTER_API_KEY", ("openrouter.ai",)


class Ollama(_Provider):
    default_url = "http://localhost:11434/v1"
    key_variable, domains = "OLLAMA_API_KEY", ("ollama.com",)


class Bedrock(_Provider):
    default_url = "https://bedrock-runtime.{region}.amazonaws.com/openai/v1"
    key_variable, domains = "AWS_BEARER_TOKEN_BEDROCK", ("amazonaws.com", "api.aws")

    def __init__(self, model: str | None = None, **arguments: Any) -> None:
        if not arguments.get("base_url"):
            region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or ""
            if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region):
                raise UsageError("Set AWS_REGION to a region such as us-east-1, or give base_url.")
            arguments["base_url"] = self.default_url.format(region=region)
        super().__init__(model, **arguments)


class Azure(_Provider, OpenAIChatCompletion):
    """Azure OpenAI, where `model` is the name of a deployment."""

    key_variable, domains = "AZURE_OPENAI_API_KEY", ("azure.com", "azure.us", "azure.cn")
    batches = None

    def __init__(self, model: str | None = None, **arguments: Any) -> None:
        url = str(arguments.get("base_url") or os.environ.get("AZURE_OPENAI_ENDPOINT") or "")
        if not url:
            raise UsageError(
                "Set AZURE_OPENAI_ENDPOINT to https://RESOURCE.openai.azure.com , or give base_url."
            )
        if re.fullmatch(r"\w+://[^/]+/?", url := url.strip()):
            url = f"{url.rstrip('/')}/openai/v1"
        super().__init__(model, **arguments | {"base_url": url})

    def headers(self) -> dict[str, str]:
        return {"api-key": self.endpoint.key} if self.endpoint.key else {}
