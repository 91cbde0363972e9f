"""The `sglang-generate` backend: a running SGLang server's own `/generate` endpoint."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lm_eval.core.records import Reply
from lm_eval.models.openai_completions import LocalCompletionsAPI, special_tokens_field
from lm_eval.models.remote import GenerationQuery, Json, PartialResponse
from lm_eval.models.remote.client import ApiClient
from lm_eval.models.remote.failures import CallFailure
from lm_eval.models.remote.replies import blank_replies
from lm_eval.models.sglang_causallms import MOST_STOPS, read_score, scoring_fields
from lm_eval.models.tokenization import TokenPair


class SGLangGenerateAPI(LocalCompletionsAPI):
    path = ""
    key_variable = None
    max_stops = MOST_STOPS

    def __init__(self, model: str | None = None, **arguments: Any) -> None:
        # The server batches concurrent requests itself, and its stream has a format of its own.
        super().__init__(model, **{**arguments, "batch_size": 1, "stream": False})

    def payload(self, query: GenerationQuery) -> Json:
        (prompt,) = query.prompts
        parameters = {
            "max_new_tokens": query.max_tokens,
            "temperature": query.temperature,
            "stop": query.stops,
            **({} if query.temperature == 0 else {"sampling_seed": query.seed}),
            **special_tokens_field(query),
            **query.extra,
        }
        field = "text" if isinstance(prompt, str) else "input_ids"
        return {field: prompt, "sampling_params": parameters}

    def read(self, event: Json, response: PartialResponse) -> None:
        meta, choice = event["meta_info"], response.choices[0]
        if meta["finish_reason"]["type"] == "abort":
            raise CallFailure("The server aborted the request.")
        choice.text, choice.finish = event["text"], meta["finish_reason"]["type"]
        choice.logprobs = meta
        response.tokens_in, response.tokens_out = meta["prompt_tokens"], meta["completion_tokens"]

    async def _score(self, pairs: Sequence[TokenPair], client: ApiClient) -> list[Reply]:
        (pair,) = pairs
        ids = pair.context + pair.continuation
        payload = {"input_ids": ids, **scoring_fields(len(pair.context) - 1)}
        response, timing = await client.post(self._http_call(payload, 1, len(ids)))
        logprob, is_greedy, error = read_score(response.choices[0].logprobs, pair.continuation)
        if error:
            raise CallFailure(error)
        (blank,) = blank_replies(response, timing, [len(ids)])
        value = logprob, is_greedy
        return [replace(blank, value=value, truncated=pair.truncated, caveats=pair.caveats)]
