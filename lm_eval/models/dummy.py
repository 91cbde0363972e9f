"""A model that needs nothing, for trying out tasks."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lm_eval.core.backend import Backend
from lm_eval.core.records import Reply, Request
from lm_eval.models.generation import cut_at_stops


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
