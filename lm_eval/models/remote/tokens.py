"""Tokenizes for a completions server: fits prompts to its window, and reads echoed scores."""

import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any

from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import EvalError, UsageError, flags
from lm_eval.core.notices import notify
from lm_eval.core.records import Generation, Prompt, Request
from lm_eval.models.remote import as_chat
from lm_eval.models.remote.endpoint import ApiOptions
from lm_eval.models.remote.failures import CallFailure
from lm_eval.models.tokenization import (
    ChatRenderer,
    Encoder,
    FittedPrompt,
    TokenPair,
    fit_pair,
    fit_prompt,
    load_tokenizer,
    rolling_windows,
)
from lm_eval.models.tool_calling import ToolRenderer

_Budget = Callable[[Generation], int | None]
_ROUNDING = 1e-3  # by which a log-probability may exceed 0
LOGPROB_FLOOR = -9999.0  # what vLLM and OpenAI write for minus infinity
EMPTY_CONTINUATION = "The continuation is empty, so it has no score."
_ASSUMED_SIZE = 2048 - 1  # upstream's assumption


def load_window(
    options: ApiOptions, corrections: Corrections, *, guess: bool
) -> "ContextWindow | None":
    """Return None without a tokenizer. With `guess`, the model's name is tried as its name."""
    backend = options.tokenizer_backend
    insists = options.tokenizer is not None or backend == "huggingface"
    name = options.tokenizer or options.model
    if backend == "none" or name is None or not (insists or (guess and backend != "tiktoken")):
        return None
    try:
        tokenizer = load_tokenizer(
            name,
            revision=options.revision,
            trust_remote_code=options.trust_remote_code,
            use_fast=options.use_fast_tokenizer,
        )
    except UsageError as error:
        if insists:
            raise
        notify("api_tokenizer_not_found", error=str(error).removesuffix("."))
        return None
    return ContextWindow(tokenizer, options, corrections)


class ContextWindow:
    """The served model's tokenizer, and the number of tokens that the server takes."""

    def __init__(self, tokenizer: Any, options: ApiOptions, corrections: Corrections) -> None:
        self.tokenizer = tokenizer
        self.chat = ChatRenderer(tokenizer, corrections=corrections)
        self.tools = ToolRenderer(self.chat, options.tool_format)
        # Scoring by echo generates one token, which needs a place too.
        self._named_size = options.max_length - 1 if options.max_length else _ASSUMED_SIZE
        # With no window given, a server refuses what it can't hold.
        self.is_limited = bool(options.max_length) or not corrections.on("served_window")
        self.size = self._named_size if self.is_limited else sys.maxsize
        self._options = options
        self._corrections = corrections
        self._encoder = Encoder(tokenizer, options.add_bos_token, options.custom_prefix_token_id)
        self._warned: set[str] = set()

    def identity(self) -> dict[str, Any]:
        vocabulary = ascii(sorted(self.tokenizer.get_vocab().items()))
        settings = {"tokenized_requests", "add_bos_token", "custom_prefix_token_id"}
        return {
            "vocabulary": sha256(vocabulary.encode()).hexdigest()[:16],
            "eos": self.tokenizer.eos_token,
            "size": self._named_size,
            **self._options.model_dump(include=settings),
        }

    def check_budget(self, budget: int | None) -> None:
        if budget is None and self._options.max_length is None:
            raise UsageError(f"max_gen_toks=auto needs to know the window. {_remedy()}")
        if budget is not None and budget >= self.size and self._options.tokenized_requests:
            raise UsageError(
                f"max_gen_toks={budget} leaves no room for a prompt within {self._limit()}. "
                f"{_remedy()} Or lower max_gen_toks with {flags().gen_kwargs}."
            )

    def prompts(self, requests: Sequence[Request], budget_of: _Budget) -> list[FittedPrompt]:
        encoded = self._encoder.encode_prompts([str(request.prompt) for request in requests])
        fitted = []
        for request, tokens in zip(requests, encoded, strict=True):
            budget = budget_of(request.generation) if request.generation else None
            if self._options.tokenized_requests:
                fitted.append(
                    fit_prompt(tokens, budget, self.size, shrink_budget=request.keeps_prompt)
                )
            else:
                budget = budget or max(1, self.size - len(tokens))
                fitted.append(FittedPrompt(tokens, budget, False))
        pairs = zip(requests, fitted, strict=True)
        self._warn_of_cuts("prompts", [fit.truncated and not r.keeps_prompt for r, fit in pairs])
        return fitted

    def pairs(self, requests: Sequence[Request]) -> list[TokenPair | None]:
        """Encode scoring requests, with None for a continuation that fills the window."""
        if not requests:
            return []
        texts = [(str(request.prompt), request.continuation) for request in requests]
        whole = self._encoder.split_pairs(
            texts,
            decode=self.tokenizer.decode,
            exact_boundary=self._corrections.on("exact_boundary"),
        )
        fitted = [fit_pair(self._marked(pair, _length(pair)), self.size) for pair in whole]
        self._warn_of_cuts("contexts", [pair is not None and pair.truncated for pair in fitted])
        return fitted

    def rolling(self, request: Request) -> list[TokenPair]:
        (tokens,) = self._encoder.encode_many([str(request.prompt)])
        windows = rolling_windows(tokens, self._encoder.prefix_token_id, self.size - 1)
        return [self._marked(window, 1 + len(tokens)) for window in windows]

    def caveats(self, length: int) -> tuple[str, ...]:
        """Return the caveats of a request that needs a window of this many tokens."""
        return ("served_window",) if length > _ASSUMED_SIZE and not self._options.max_length else ()

    def _marked(self, pair: TokenPair, length: int) -> TokenPair:
        return pair._replace(caveats=pair.caveats + self.caveats(length))

    def count(self, requests: Sequence[Request], budget_of: _Budget) -> list[int]:
        """Count the tokens that each request would send."""
        generating = [request for request in requests if request.kind == "generate_until"]
        scoring = [request for request in requests if request.kind == "loglikelihood"]
        prompts = zip(generating, self.prompts(generating, budget_of), strict=True)
        pairs = zip(scoring, self.pairs(scoring), strict=True)
        counts = {request: len(prompt.tokens) for request, prompt in prompts}
        counts |= {request: _length(pair) if pair else 0 for request, pair in pairs}
        return [counts[r] if r in counts else sum(map(_length, self.rolling(r))) for r in requests]

    def count_chats(self, prompts: Sequence[Prompt]) -> list[int]:
        """Count the tokens that a chat server with this tokenizer's template would make of each."""
        now = datetime.now()
        texts = [self.tools.render(as_chat(prompt), (), None, now) for prompt in prompts]
        return list(map(len, self._encoder.encode_many(texts, False)))

    def _limit(self) -> str:
        source = "" if self._options.max_length else ", which upstream assumes"
        return f"max_length={self.size + 1}{source}"

    def _warn_of_cuts(self, things: str, cut: Sequence[bool]) -> None:
        if any(cut) and things not in self._warned:
            self._warned.add(things)
            counts = {"cut": sum(cut), "total": len(cut)}
            notify(
                "api_prompts_truncated",
                things=things,
                limit=self._limit(),
                flag=flags().model_args,
                **counts,
            )


def _length(pair: TokenPair) -> int:
    return len(pair.context) + len(pair.continuation)


def checked_logprob(value: Any) -> float:
    """Accept minus infinity, which is a probability of 0, but not NaN or anything above 0."""
    if type(value) not in (int, float) or not value <= _ROUNDING:
        raise CallFailure(f"The server gave {value!r:.40} as a log-probability.")
    return float(value)


def continuation_score(
    logprobs: Any, pair: TokenPair, sent_ids: bool, bos: str | None
) -> tuple[float, bool]:
    """Return the log-probability of the continuation, and whether it is the greedy one."""
    values = logprobs.get("token_logprobs") if isinstance(logprobs, dict) else None
    if not isinstance(values, list) or len(values) < 2:
        raise EvalError(
            "The server ignores `echo`: it returns no log-probabilities for the prompt, so nothing "
            "can be scored. Use a server that does, such as vLLM or SGLang, or add "
            "--choices_as_letters."
        )
    sent = len(pair.context) + len(pair.continuation)
    # One more is the generated token, and two a BOS that the server put first as well.
    surplus = len(values) - sent
    # Nothing precedes the first token, so a server that gives it a value has left one out.
    is_exact = surplus == 0 and sent_ids and values[0] is None
    if not (is_exact or surplus in (1, 2)):
        raise CallFailure(
            f"The server echoed {len(values)} tokens for a prompt of {sent}. "
            "Is `tokenizer` the served model's?"
        )
    end = len(values) - min(surplus, 1)
    span = slice(end - len(pair.continuation), end)
    if surplus == 2 and not sent_ids and logprobs.get("tokens", [None])[0] not in (bos, "", None):
        raise CallFailure(
            "The server splits the prompt into other tokens. Is `tokenizer` the served model's?"
        )
    scored = [checked_logprob(value) for value in values[span]]
    # No model is certain of, or rules out, every token of a prompt.
    known = [value for value in values[1:end] if isinstance(value, int | float)]
    if known and (min(known) >= 0 or max(known) <= LOGPROB_FLOOR):
        raise CallFailure(f"The server gave every token a log-probability of {known[0]}.")
    try:
        best = [max(top.values()) for top in logprobs["top_logprobs"][span]]
        return sum(scored), all(mine >= top for mine, top in zip(scored, best, strict=True))
    except (LookupError, TypeError, AttributeError, ValueError):
        raise CallFailure("The server gave no top_logprobs for the prompt.") from None


def _remedy() -> str:
    return f"Give the server's real window as max_length=N in {flags().model_args}."
