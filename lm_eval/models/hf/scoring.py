"""Log-likelihood requests to token pairs, and their scores to replies."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from lm_eval.core.records import Reply, Request
from lm_eval.inference.jobs import NOT_A_NUMBER, TOKEN_BYTES, Route, Score, ScoringJob, pack
from lm_eval.models.template import TokenRequest
from lm_eval.models.tokenization import EncodeMany, TokenPair, rolling_windows

Answered = tuple[Request, Reply, Route | None]
SplitPairs = Callable[[Sequence[tuple[str, str]]], list[TokenPair]]
# Yields each token request's index with its result, in any order.
ScoreTokens = Callable[[Sequence[TokenRequest]], Iterator[tuple[int, Score, Route]]]


@dataclass(frozen=True, slots=True)
class ScoringRules:
    """How one model turns text into what it scores."""

    encode: EncodeMany
    split: SplitPairs
    prefix_token_id: int
    window: int
    causal: bool

    def tokenise(self, requests: Sequence[Request]) -> dict[Request, list[TokenPair]]:
        """One pair for a plain request, and one for each window of a rolling one."""
        plain = [request for request in requests if request.kind == "loglikelihood"]
        rolling = [request for request in requests if request.kind == "loglikelihood_rolling"]
        split = self.split([_texts(request) for request in plain])
        pairs = {request: [pair] for request, pair in zip(plain, split, strict=True)}
        encoded = self.encode([cast(str, request.prompt) for request in rolling], None)
        for request, tokens in zip(rolling, encoded, strict=True):
            pairs[request] = list(rolling_windows(tokens, self.prefix_token_id, self.window))
        return pairs

    def problem(self, continuation: Sequence[int]) -> str | None:
        if not continuation:
            return "the continuation is empty, so there is nothing to score"
        if len(continuation) > self.window:
            return (
                f"the continuation has {len(continuation)} tokens, and the model's window "
                f"only {self.window}; raise max_length"
            )
        return None

    def room(self, continuation: Sequence[int]) -> int:
        """The most tokens of context that fit, if there is no `problem`."""
        # A causal model is never fed the last token, and an encoder has a window to itself.
        return self.window + 1 - len(continuation) if self.causal else self.window

    def jobs(self, requests: Sequence[TokenRequest]) -> Iterator[ScoringJob]:
        previous, packed = None, b""
        for _, context, continuation in requests:
            if problem := self.problem(continuation):
                raise ValueError(problem)
            if context is not previous:  # a document's choices share one list
                previous, packed = context, pack(context)
            kept = packed[-self.room(continuation) * TOKEN_BYTES :]
            yield ScoringJob(kept + pack(continuation[:-1]) if self.causal else kept, continuation)


def answer_scoring(
    requests: Sequence[Request], rules: ScoringRules, score: ScoreTokens
) -> Iterator[Answered]:
    pairs = rules.tokenise(requests)
    owners: list[Request] = []
    token_requests: list[TokenRequest] = []
    for request, own in pairs.items():
        if not own:  # an empty text has probability 1
            yield request, Reply(0.0, tokens_in=0, tokens_out=0), None
        elif problem := rules.problem(own[0].continuation):
            yield request, Reply(error=problem), None
        else:
            texts = _texts(request) if request.kind == "loglikelihood" else None
            token_requests += [(texts, pair.context, pair.continuation) for pair in own]
            owners += [request] * len(own)
    arrived: dict[Request, list[Score]] = defaultdict(list)
    for index, result, route in score(token_requests) if token_requests else ():
        request = owners[index]
        arrived[request].append(result)
        if len(arrived[request]) == len(pairs[request]):
            yield request, _reply(request, rules, pairs[request], arrived.pop(request)), route


def _texts(request: Request) -> tuple[str, str]:
    return cast(str, request.prompt), request.continuation


def _reply(
    request: Request, rules: ScoringRules, pairs: list[TokenPair], scores: list[Score]
) -> Reply:
    for score in scores:
        if score.error:
            return Reply(error=score.error)
    # Sorted, so that the sum doesn't depend on the order in which windows finished.
    total = sum(sorted([score.logprob for score in scores]))
    if math.isnan(total):
        return Reply(error=NOT_A_NUMBER)
    tokens, truncated = 0, False
    for context, continuation, *_ in pairs:
        room = rules.room(continuation)
        tokens += min(len(context), room) + len(continuation)
        truncated |= len(context) > room
    return Reply(
        (total, scores[0].is_greedy) if request.kind == "loglikelihood" else total,
        truncated=truncated,
        tokens_in=tokens,
        tokens_out=0,
        caveats=pairs[0].caveats,
    )
