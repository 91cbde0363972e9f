"""TextSynth's API, which scores continuations itself."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from urllib.parse import quote, urlsplit

from lm_eval.core.backend import Capabilities
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Chat, Prompt, Reply, Request
from lm_eval.models.remote import GenerationQuery, HttpCall, Json, PartialResponse
from lm_eval.models.remote.backend import RemoteBackend
from lm_eval.models.remote.client import ApiClient
from lm_eval.models.remote.dispatch import Job
from lm_eval.models.remote.replies import blank_replies
from lm_eval.models.remote.tokens import EMPTY_CONTINUATION, checked_logprob


class TextSynthLM(RemoteBackend):
    default_url = "https://api.textsynth.com/v1/engines"
    path = "/engines"
    key_variable = "TEXTSYNTH_API_SECRET_KEY"
    max_stops = 5
    capabilities = Capabilities(is_api=True)
    needs_budget = True

    def generation_url(self) -> str:
        return self._url("completions")

    def payload(self, query: GenerationQuery) -> Json:
        sampling = {"temperature": query.temperature, "seed": query.seed}
        return {
            "prompt": query.prompts[0],
            "max_tokens": query.max_tokens,
            "stop": query.stops or None,
            **query.extra,
            **({"top_k": 1} if query.temperature == 0 else sampling),
        }

    def read(self, event: Json, response: PartialResponse) -> None:
        choice = response.choices[0]
        if "logprob" in event:
            choice.logprobs = (checked_logprob(event["logprob"]), bool(event["is_greedy"]))
        else:
            choice.text += event["text"]
            choice.finish = event.get("finish_reason")
        choice.truncated = bool(event.get("truncated_prompt"))
        response.tokens_in = event.get("input_tokens")
        response.tokens_out = event.get("output_tokens")

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        raise UsageError("Drop --apply_chat_template: the textsynth backend takes plain text.")

    def _check_scoring(self, tasks: str) -> None:
        pass

    def _jobs(self, requests: Sequence[Request]) -> list[Job]:
        scoring = [Job(self._score, [(r, r)]) for r in requests if r.kind == "loglikelihood"]
        return scoring + super()._jobs([r for r in requests if r.kind == "generate_until"])

    async def _score(self, batch: Sequence[Request], client: ApiClient) -> list[Reply]:
        (request,) = batch
        if not request.continuation:
            if self.corrections.on("no_empty_choice"):
                return [Reply(error=EMPTY_CONTINUATION)]
            return [Reply((0.0, True), caveats=("no_empty_choice",))]
        body = {"context": request.prompt, "continuation": request.continuation}
        call = HttpCall(self._url("logprob"), body, self.read, self.cost, tokens=1)
        response, timing = await client.post(call)
        (blank,), choice = blank_replies(response, timing, [1]), response.choices[0]
        if choice.logprobs is None:
            return [replace(blank, error="The reply holds no log-probability.")]
        return [replace(blank, value=choice.logprobs, truncated=choice.truncated)]

    def _url(self, action: str) -> str:
        parts = urlsplit(self.endpoint.url)
        return parts._replace(path=f"{parts.path}/{quote(self.model or '')}/{action}").geturl()
