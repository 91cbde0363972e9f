"""A backend whose replies come from several copies of a model."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from lm_eval.core.backend import Backend
from lm_eval.core.corrections import corrections_of
from lm_eval.core.generation import Generation
from lm_eval.core.records import Chat, EncodedImage, Prompt, Reply, Request
from lm_eval.runner.parallel.pieces import Piece
from lm_eval.runner.parallel.replica import Report, Status

Answered = tuple[Request, Reply]


class Replicated(Backend):
    """All but `stream` is one copy's, the identity too: a run resumes on any number of them."""

    def __init__(self, half: Backend, workers: int) -> None:
        self._half, self.corrections = half, corrections_of(half)
        self._workers = workers
        self._statuses: dict[Hashable, Status] = {}

    def identity(self) -> Mapping[str, Any] | None:
        return self._half.identity()

    def would_correct(self, request: Request, reply: Reply) -> bool:
        return self._half.would_correct(request, reply)

    def is_pinned(self) -> bool:
        return self._half.is_pinned()

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        return self._half.render_chat(chat, template=template, now=now)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._half.chat_template(chat_template)

    def check_credentials(self) -> None:
        self._half.check_credentials()

    def check_requests(self, requests: Sequence[Request]) -> None:
        self._half.check_requests(requests)

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        return self._half.effective_generation(generation)

    def count_tokens(self, requests: Sequence[Request]) -> list[int] | None:
        return self._half.count_tokens(requests)

    def most_image_tokens(self, image: EncodedImage) -> int:
        return self._half.most_image_tokens(image)

    def cost(self, tokens_in: int, tokens_out: int) -> float | None:
        return self._half.cost(tokens_in, tokens_out)

    def get_tokenizer_info(self) -> Mapping[str, Any]:
        return self._half.get_tokenizer_info()

    def get_model_info(self) -> Mapping[str, Any]:
        """A copy that has loaded the weights knows best."""
        status = next(iter(self._statuses.values()), None)
        return status.model_info if status else self._half.get_model_info()

    def get_execution_info(self) -> Mapping[str, Any]:
        each = [dict(status.execution) for status in self._statuses.values()]
        return {**combine(each), "workers": self._workers, "replicas": each}

    def close(self) -> None:
        self._half.close()

    def _read(
        self, replica: Hashable, piece: Piece, reports: Iterable[Report]
    ) -> Iterator[Answered]:
        for report in reports:
            if report.status:
                self._statuses[replica] = report.status
            for position, reply in report.replies:
                yield piece[position], reply


def combine(infos: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Numbers add up. Of other values, each distinct one is given."""
    keys = dict.fromkeys(key for info in infos for key in info)
    return {key: _combine_values([info[key] for info in infos if key in info]) for key in keys}


def _combine_values(values: list[Any]) -> Any:
    if all(isinstance(value, Mapping) for value in values):
        return combine(values)
    if all(type(value) in (int, float) for value in values):
        return round(sum(values), 6)
    distinct = list({repr(value): value for value in values}.values())
    return distinct[0] if len(distinct) == 1 else ", ".join(map(str, distinct))
