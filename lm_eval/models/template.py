"""Upstream's `TemplateLM`: log-likelihoods for a subclass that supplies tokens and their scores."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from lm_eval.core.backend import LM, Instance
from lm_eval.models.tokenization import select_chat_template, split_pairs

# The two texts (None for a rolling window), the context's tokens and the continuation's.
TokenRequest = tuple[tuple[str, str] | None, list[int], list[int]]


class TemplateLM(LM):
    tokenizer: Any = None
    backend = "causal"
    # A run's adapter sets these, since a plugin's constructor knows nothing of corrections.
    _exact_boundary = True
    _merged_pairs: set[tuple[str, str]] | None = None

    @property
    @abstractmethod
    def eot_token_id(self) -> int:
        """The token that ends a text."""

    @property
    def prefix_token_id(self) -> int:
        """The token that stands in for an empty context."""
        return self.eot_token_id

    @abstractmethod
    def tok_encode(self, string: str, add_special_tokens: bool | None = None) -> list[int]:
        """The text's tokens. None leaves special tokens to the model's own rule."""

    @abstractmethod
    def _loglikelihood_tokens(
        self, requests: list[TokenRequest], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        """For each request: the continuation's log-probability, and whether it is greedy."""

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        tokenised: list[TokenRequest] = []
        for request in requests:
            context, continuation = request.args[:2]
            tokenised.append(((context, continuation), *self._encode_pair(context, continuation)))
        return self._loglikelihood_tokens(tokenised, disable_tqdm=disable_tqdm)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        if self.tokenizer is None:
            return ""
        if not chat_template:
            return None
        name = chat_template if isinstance(chat_template, str) else None
        return select_chat_template(self.tokenizer, name)

    def _encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
        (pair,) = split_pairs(
            [(context, continuation)],
            self._encode_each,
            self.prefix_token_id,
            causal=self.backend == "causal",
            exact_boundary=self._exact_boundary,
        )
        if pair.caveats and self._merged_pairs is not None:
            self._merged_pairs.add((context, continuation))
        return pair.context, pair.continuation

    def _encode_each(
        self, texts: Sequence[str], add_special_tokens: bool | None
    ) -> list[list[int]]:
        # Overrides in the wild may take the text alone, so pass no more than is needed.
        if add_special_tokens is None:
            return [self.tok_encode(text) for text in texts]
        return [self.tok_encode(text, add_special_tokens=add_special_tokens) for text in texts]
