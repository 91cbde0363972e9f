"""`--workers`: pieces go to Ray actors as they come free, and again if one is lost."""

import logging
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, cast

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.errors import EvalError
from lm_eval.core.lm import LM
from lm_eval.core.records import Chat, Prompt, Reply, Request
from lm_eval.models.loading import create_backend
from lm_eval.runner.parallel.merge import merge
from lm_eval.runner.parallel.pieces import Piece, cut_into_pieces
from lm_eval.runner.parallel.ray_crew import Crew, WorkerLost
from lm_eval.runner.parallel.replica import check_same_model, on_gpu
from lm_eval.runner.parallel.replicated import Answered, Replicated
from lm_eval.runner.parallel.schedule import ATTEMPTS, Schedule
from lm_eval.runner.parallel.sending import for_sending

log = logging.getLogger(__name__)

_GIVEN_UP = Reply(error=f"{ATTEMPTS} workers died while this request was among theirs")


class RayBackend(Replicated):
    """Ray starts with the first request, or at once for a model that has no weightless half."""

    def __init__(
        self, model_class: type[LM], run: RunConfig, workers: int, *, batch: int, gpus: int | None
    ) -> None:
        self._order = model_class, run, workers, gpus
        self._batch = batch
        self._crew: Crew | None = None
        self._idle: list[int] = []
        self._losses = self._losses_since_a_reply = 0
        half: Backend
        if issubclass(model_class, Backend):
            half = create_backend(model_class, on_gpu(run, 0))
        else:
            crew = self._connected()
            self._idle.append(cast(int, crew.hire(lambda: False)))
            half = _WorkersHalf(crew, self._idle[0], run)
        super().__init__(half, workers)

    def stream(self, requests: Sequence[Request]) -> Iterator[Answered]:
        crew, identity = self._connected(), self.identity()
        schedule = Schedule(cut_into_pieces(requests, self._workers, self._batch))

        def stop() -> None:
            if not schedule.is_over:
                schedule.cancel()
                crew.dismiss()

        numbers = [self._idle.pop() if self._idle else None for _ in range(self._workers)]
        return merge([self._staff(crew, schedule, identity, n) for n in numbers], (), stop)

    def get_execution_info(self) -> Mapping[str, Any]:
        return {**super().get_execution_info(), "workers_lost": self._losses}

    def close(self) -> None:
        if self._crew:
            self._crew, self._idle = None, []
            self._disconnect()

    def _connected(self) -> Crew:
        if self._crew is None:
            self._crew = Crew(*self._order)
            self._disconnect = weakref.finalize(self, self._crew.close)
        return self._crew

    def _staff(
        self, crew: Crew, schedule: Schedule, identity: Mapping[str, Any] | None, number: int | None
    ) -> Iterator[Answered]:
        """Keep one worker busy until the end, and replace it when it is lost."""
        while not schedule.is_over:
            try:
                if number is None:
                    if (number := crew.hire(lambda: schedule.is_over)) is None:
                        return
                    check_same_model(identity, crew.call(number, "identity"))
                while piece := schedule.take():
                    yield from self._answer(crew, schedule, number, piece)
            except WorkerLost as loss:
                number = None
                if not schedule.is_over:
                    self._count(loss)
        if number is not None:
            self._idle.append(number)

    def _answer(
        self, crew: Crew, schedule: Schedule, number: int, piece: Piece
    ) -> Iterator[Answered]:
        unanswered = dict.fromkeys(piece)
        try:
            for request, reply in self._read(number, piece, crew.answer(number, piece)):
                unanswered.pop(request, None)
                self._losses_since_a_reply = 0
                yield request, reply
        except WorkerLost:
            yield from ((request, _GIVEN_UP) for request in schedule.settle(list(unanswered)))
            raise
        schedule.settle()

    def _count(self, loss: WorkerLost) -> None:
        self._losses += 1
        self._losses_since_a_reply += 1
        if self._losses_since_a_reply > ATTEMPTS * self._workers:
            raise EvalError(
                f"{loss} That makes {self._losses_since_a_reply} with no reply in between. If "
                "memory ran out, use fewer --workers or a smaller --batch_size. Their output is "
                "in Ray's logs, by default under /tmp/ray/session_latest/logs."
            )
        log.warning("%s What it had not answered is asked again.", loss)


class _WorkersHalf(Backend):
    """Asks a worker, since to construct an upstream-style model here would load its weights."""

    def __init__(self, crew: Crew, number: int, run: RunConfig) -> None:
        self._crew, self._number, self.corrections = crew, number, run.model_corrections
        # These are wanted after the workers have gone.
        self._identity: Mapping[str, Any] | None = crew.call(number, "identity")
        self._info: Mapping[str, Any] = crew.call(number, "get_model_info")
        self._template: str | None = None
        with suppress(EvalError):  # a model that has none may raise, in a run that needs none
            self._template = crew.call(number, "chat_template", run.apply_chat_template or True)

    def stream(self, requests: Sequence[Request]) -> Iterator[Answered]:
        raise NotImplementedError("Replies come from the workers.")

    def identity(self) -> Mapping[str, Any] | None:
        return self._identity

    def would_correct(self, request: Request, reply: Reply) -> bool:
        """The adapter corrects only text."""
        if not isinstance(reply.value, str):
            return False
        return bool(self._crew.call(self._number, "would_correct", *for_sending([request]), reply))

    def get_model_info(self) -> Mapping[str, Any]:
        return self._info

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._template

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        rendered = self._crew.call(self._number, "render_chat", chat, template=template, now=now)
        return cast(Prompt, rendered)
