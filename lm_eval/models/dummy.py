"""The backends that run no model: `dummy` makes its replies up, and `logged` reads them."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from lm_eval.core.backend import Backend, Capabilities
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.records import (
    CALLED_A_TOOL,
    Chat,
    Doc,
    Generation,
    Prompt,
    Reply,
    Request,
    Timing,
    Tool,
)
from lm_eval.data.conversations import CALL_KEYS, read_calling_reply, read_calls, read_objects
from lm_eval.data.logs import LOGGED_KEY
from lm_eval.models.generation import GenerationRules, cut_at_stops

LOGGED = "logged"  # the name of this backend for `--model`
_CALL_COLUMNS = ("logged_calls", *CALL_KEYS)


class DummyLM(Backend):
    """Says `lol`, and gives arbitrary log-probabilities that depend on the request alone."""

    def __init__(self, **ignored: Any) -> None:
        pass

    def identity(self) -> Mapping[str, Any]:
        return {"backend": "dummy"}

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        turns = [f"<{turn['role']}>{turn['content']}" for turn in chat_history]
        return "\n".join([*turns, "<assistant>"] if add_generation_prompt else turns)

    def render_with_tools(
        self, chat: Chat, tools: Sequence[Tool], *, template: str | None, now: datetime
    ) -> Prompt:
        return self.render_chat(chat, template=template, now=now)

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        for request in requests:
            if request.generation:
                yield request, Reply(cut_at_stops("lol", request.generation.stops))
            else:
                logprob = (
                    -zlib.crc32(ascii((request.continuation, request.prompt)).encode()) / 2**32
                )
                is_rolling = request.kind == "loglikelihood_rolling"
                yield request, Reply(logprob if is_rolling else (logprob, False))


class AnswerSource(Backend):
    """The base of logs and applications, which take chats as they are and give only text."""

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        return chat

    def render_with_tools(
        self, chat: Chat, tools: Sequence[Tool], *, template: str | None, now: datetime
    ) -> Prompt:
        return chat

    def check_requests(self, requests: Sequence[Request]) -> None:
        if scored := next((request for request in requests if not request.generation), None):
            raise UsageError(
                f"{scored.id.task} is scored by likelihood, which a log or an application doesn't "
                "give. For multiple choice, add --choices_as_letters."
            )


class LoggedAnswers(AnswerSource):
    """Replies with a column of the document, cut at no stop. It is never cached."""

    capabilities = Capabilities(is_log=True)
    MULTIMODAL = True
    corrections = Corrections()

    def __init__(
        self,
        column: str = "response",
        batch_size: Any = None,
        device: Any = None,
        *,
        match_upstream: bool = False,
        find_reasoning: bool | None = None,
    ) -> None:
        self._column = str(column)
        switches = {"match_upstream": match_upstream, "find_reasoning": find_reasoning}
        self.corrections = Corrections.read(switches)

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        return {"until": [], "max_gen_toks": "as logged", "do_sample": False}

    def check_requests(self, requests: Sequence[Request]) -> None:
        super().check_requests(requests)
        asked = set()
        for request in requests:
            task, doc = request.id.task, request.doc or {}
            if self._column not in doc and _CALL_COLUMNS[0] not in doc:
                raise UsageError(
                    f"{task} has no column {self._column!r} of logged answers, only "
                    f"{', '.join(map(repr, doc))}. Name it with --model_args column=NAME."
                )
            if (task, request.id.doc_id) in asked:
                raise UsageError(
                    f"A log holds one answer to each question, but {task} asks for several. "
                    "Repeats, trials and perturbations need a model."
                )
            asked.add((task, request.id.doc_id))

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        rules = GenerationRules(self.corrections)
        for request in requests:
            doc = request.doc or {}
            answer = doc.get(self._column)
            calling = read_calling_reply(answer)
            text = calling.content if calling else "" if answer is None else str(answer)
            beside = [doc[key] for key in _CALL_COLUMNS if read_objects(doc.get(key))]
            calls = calling.calls if calling else read_calls(beside and beside[0])
            # Beside an answer, a column of calls tells only how the answer was found.
            unscored = CALLED_A_TOOL if calling or (calls and not text) else None
            reply = rules.reply(text, "", (), None)
            yield request, replace(reply, tool_calls=calls, unscored=unscored, **_figures(doc))


def _figures(doc: Doc) -> dict[str, Any]:
    logged = doc.get(LOGGED_KEY) or {}
    seconds, has_tokens = logged.get("latency"), {"tokens_in", "tokens_out"} <= logged.keys()
    return {
        "timing": None if seconds is None else Timing(seconds, seconds),
        "cost_usd": logged.get("cost_usd"),
        "context": tuple(logged.get("context", ())),
        **{key: logged[key] for key in ("tokens_in", "tokens_out") if has_tokens},
    }
