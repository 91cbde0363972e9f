"""`--workers`: chunks go to Ray actors as they come free, and again if an actor is lost."""

import logging
import os
import pickle
import sys
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from logging.handlers import BufferingHandler
from math import inf
from pathlib import Path
from threading import Condition, Lock
from typing import Any, NamedTuple, cast

import ray
from ray.exceptions import RayError, RayTaskError

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, Backend
from lm_eval.core.errors import EvalError
from lm_eval.core.records import Chat, Prompt, Reply, Request
from lm_eval.core.secrets import without_secrets
from lm_eval.distributed.ray_cluster import gpus_named, node_resources, open_cluster, share_of
from lm_eval.distributed.replicas import (
    Answered,
    Chunk,
    RemoteError,
    Replicated,
    Report,
    answer_chunk,
    check_same_model,
    cut_into_chunks,
    for_sending,
    merge,
    on_gpu,
)
from lm_eval.models.loading import create_backend, seed_libraries
from lm_eval.task.plugins import import_plugins

ATTEMPTS = 3


class ChunkQueue:
    """Shared by the workers' threads. Whoever takes a chunk must settle it."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._waiting = deque(chunks)
        self._taken = 0
        self._losses: Counter[Request] = Counter()
        self._cancelled = False
        self._changed = Condition()

    @property
    def is_over(self) -> bool:
        with self._changed:
            return self._cancelled or not (self._waiting or self._taken)

    def take(self) -> Chunk | None:
        """Waits while others are at work, since their chunks may come back."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self.is_over)
            if self.is_over:
                return None
            self._taken += 1
            return self._waiting.popleft()

    def settle(self, lost: Chunk = ()) -> Chunk:
        """End a chunk, of which `lost` went down with its worker. Returns what is given up."""
        with self._changed:
            self._losses.update(lost)
            again = [request for request in lost if self._losses[request] < ATTEMPTS]
            # In halves, so that a request that kills its worker takes fewer others with it.
            half = len(again) // 2
            self._waiting.extendleft(filter(None, (again[half:], again[:half])))
            self._taken -= 1
            self._changed.notify_all()
            return [request for request in lost if self._losses[request] >= ATTEMPTS]

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()


@dataclass(frozen=True, slots=True)
class ActorSpec:
    run: RunConfig
    model_class: bytes  # pickled, since it may be read only after the plugins are imported
    folder: str
    module_folders: list[str]
    home: str | None  # the user's, where Ray was started with another


class ActorReply(NamedTuple):
    value: Any  # a RemoteError, or what was asked for
    warnings: list[str]


class Actor:
    def __init__(self) -> None:
        self._warnings = BufferingHandler(capacity=1000)
        self._warnings.setLevel(logging.WARNING)
        logging.getLogger("lm_eval").addHandler(self._warnings)

    def call(self, method: str, *arguments: Any, **keywords: Any) -> ActorReply:
        """Call `build`, or after it one of the backend's methods."""
        try:
            owner = self if method == "build" else self._backend
            return self._message(getattr(owner, method)(*arguments, **keywords))
        except Exception as error:
            return self._message(RemoteError.of(error, "a worker"))

    def answer(self, chunk: Chunk) -> Iterator[ActorReply]:
        try:
            for report in answer_chunk(self._backend, chunk):
                yield self._message(report)
        except Exception as error:
            yield self._message(RemoteError.of(error, "a worker"))

    def build(self, recipe: ActorSpec, number: int) -> None:
        if recipe.home:
            os.environ["HOME"] = recipe.home
        with suppress(OSError):  # another machine may lack it, and then needs no relative path
            os.chdir(recipe.folder)
        sys.path += [folder for folder in recipe.module_folders if folder not in sys.path]
        without_secrets(recipe.run.model_args)  # registers them
        import_plugins(recipe.run.plugins)
        model_class = pickle.loads(recipe.model_class)
        seed_libraries(recipe.run.seed)
        # Ray shows an actor only its own GPUs.
        self._backend = create_backend(model_class, on_gpu(recipe.run, 0))
        seed_libraries(recipe.run.seed, offset=number)

    def _message(self, value: Any) -> ActorReply:
        warnings = [record.getMessage() for record in self._warnings.buffer]
        self._warnings.flush()
        return ActorReply(value, warnings)


log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 60
_CLOSING_SECONDS = 30


class WorkerLost(EvalError):
    pass


class ActorPool:
    """Connected to a cluster from its construction until `close`."""

    def __init__(
        self, model_class: type[LM], run: RunConfig, workers: int, gpus: int | None
    ) -> None:
        self._actors: dict[int, Any] = {}
        self._numbers = count()
        self._warned: set[str] = set()
        self._lock = Lock()
        with ExitStack() as stack:
            is_ours = stack.enter_context(open_cluster(run.ray_address))
            arguments = run.model_args
            spreads = is_ours or arguments.get("parallelize") or arguments.get("device_map")
            on_cpu = arguments.get("device", run.device) == "cpu"
            self._share = share_of(
                node_resources(),
                workers,
                gpus=0 if on_cpu else gpus_named(arguments) or gpus,
                most_gpus=None if spreads else 1,  # others may have a use for the rest
            )
            self._recipe = ActorSpec(
                run.model_copy(update={"tasks": [], "metadata": {}}),
                ray.cloudpickle.dumps(model_class),
                str(Path.cwd()),
                list(sys.path),
                str(Path.home()) if is_ours else None,
            )
            self._cluster = stack.pop_all()
        cpus, gpus_each = self._share
        log.info("Workers: %d, each with CPUs: %g, GPUs: %g.", workers, cpus, gpus_each)

    def hire(self, is_needless: Callable[[], bool]) -> int | None:
        """Start a worker and give its number, unless the need ends before it is ready."""
        with self._lock:
            if is_needless():
                return None
            number = next(self._numbers)
            sized = ray.remote(num_cpus=self._share.cpus, num_gpus=self._share.gpus)(Actor)
            actor = self._actors[number] = sized.remote()
        placed = self._wait(actor.__ray_ready__.remote(), is_needless, _PATIENCE_SECONDS)
        if not placed and not is_needless():
            self._warn("A worker is waiting for room in the cluster; `ray status` shows why.")
        built = actor.call.remote("build", self._recipe, number)
        if not self._wait(built, is_needless):
            self.dismiss(number)
            return None
        self._receive(number, built)
        return number

    def call(self, number: int, method: str, *arguments: Any, **keywords: Any) -> Any:
        return self._receive(
            number, self._actor(number).call.remote(method, *arguments, **keywords)
        )

    def answer(self, number: int, chunk: Chunk) -> Iterator[Report]:
        for reference in self._actor(number).answer.remote(for_sending(chunk)):
            yield self._receive(number, reference)

    def dismiss(self, *numbers: int) -> None:
        """Kill these workers, or all of them."""
        with self._lock:
            for number in numbers or list(self._actors):
                if actor := self._actors.pop(number, None):
                    ray.kill(actor)

    def close(self) -> None:
        with self._cluster:
            if not ray.is_initialized():  # at exit; a call to Ray now would start a new cluster
                return
            # An engine has processes of its own, which it ends better than a kill does.
            closed = [actor.call.remote("close") for actor in self._actors.values()]
            ray.wait(closed, num_returns=len(closed), timeout=_CLOSING_SECONDS)
            self.dismiss()

    def _actor(self, number: int) -> Any:
        if actor := self._actors.get(number):
            return actor
        raise WorkerLost("A worker was stopped.")

    def _wait(self, reference: Any, give_up: Callable[[], bool], seconds: float = inf) -> bool:
        deadline = time.monotonic() + seconds
        while not ray.wait([reference], timeout=_POLL_SECONDS)[0]:
            if give_up() or time.monotonic() > deadline:
                return False
        return True

    def _receive(self, number: int, reference: Any) -> Any:
        try:
            message: ActorReply = ray.get(reference)
        except RayTaskError as error:  # outside the model's code, so it would happen again
            raise EvalError(f"A worker failed: {error}") from error
        except RayError as error:
            self.dismiss(number)
            log.debug("Worker %d: %s", number, error)
            raise WorkerLost(f"A worker was lost ({type(error).__name__}).") from error
        for warning in message.warnings:
            self._warn(warning)
        if isinstance(message.value, RemoteError):
            raise message.value.as_error()
        return message.value

    def _warn(self, warning: str) -> None:
        """Once, however many workers have it to say."""
        if warning not in self._warned:
            self._warned.add(warning)
            log.warning("%s", warning)


_GIVEN_UP = Reply(error=f"{ATTEMPTS} workers died while this request was among theirs")


class RayBackend(Replicated):
    """Ray starts with the first request, or at once for a model that has no weightless half."""

    def __init__(
        self, model_class: type[LM], run: RunConfig, workers: int, *, batch: int, gpus: int | None
    ) -> None:
        self._order = model_class, run, workers, gpus
        self._batch = batch
        self._pool: ActorPool | None = None
        self._idle: list[int] = []
        self._losses = self._losses_since_a_reply = 0
        half: Backend
        if issubclass(model_class, Backend):
            half = create_backend(model_class, on_gpu(run, 0))
        else:
            pool = self._connected()
            self._idle.append(cast(int, pool.hire(lambda: False)))
            half = _WorkersHalf(pool, self._idle[0], run)
        super().__init__(half, workers)

    def stream(self, requests: Sequence[Request]) -> Iterator[Answered]:
        pool, identity = self._connected(), self.identity()
        schedule = ChunkQueue(cut_into_chunks(requests, self._workers, self._batch))

        def stop() -> None:
            if not schedule.is_over:
                schedule.cancel()
                pool.dismiss()

        numbers = [self._idle.pop() if self._idle else None for _ in range(self._workers)]
        return merge([self._staff(pool, schedule, identity, n) for n in numbers], (), stop)

    def get_execution_info(self) -> Mapping[str, Any]:
        return {**super().get_execution_info(), "workers_lost": self._losses}

    def close(self) -> None:
        if self._pool:
            self._pool, self._idle = None, []
            self._disconnect()

    def _connected(self) -> ActorPool:
        if self._pool is None:
            self._pool = ActorPool(*self._order)
            self._disconnect = weakref.finalize(self, self._pool.close)
        return self._pool

    def _staff(
        self,
        pool: ActorPool,
        schedule: ChunkQueue,
        identity: Mapping[str, Any] | None,
        number: int | None,
    ) -> Iterator[Answered]:
        """Keep one worker busy until the end, and replace it when it is lost."""
        while not schedule.is_over:
            try:
                if number is None:
                    if (number := pool.hire(lambda: schedule.is_over)) is None:
                        return
                    check_same_model(identity, pool.call(number, "identity"))
                while chunk := schedule.take():
                    yield from self._answer(pool, schedule, number, chunk)
            except WorkerLost as loss:
                number = None
                if not schedule.is_over:
                    self._count(loss)
        if number is not None:
            self._idle.append(number)

    def _answer(
        self, pool: ActorPool, schedule: ChunkQueue, number: int, chunk: Chunk
    ) -> Iterator[Answered]:
        unanswered = dict.fromkeys(chunk)
        try:
            for request, reply in self._read(number, chunk, pool.answer(number, chunk)):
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

    def __init__(self, pool: ActorPool, number: int, run: RunConfig) -> None:
        self._pool, self._number, self.corrections = pool, number, run.model_corrections
        # These are wanted after the workers have gone.
        self._identity: Mapping[str, Any] | None = pool.call(number, "identity")
        self._info: Mapping[str, Any] = pool.call(number, "get_model_info")
        self._template: str | None = None
        with suppress(EvalError):  # a model that has none may raise, in a run that needs none
            self._template = pool.call(number, "chat_template", run.apply_chat_template or True)

    def stream(self, requests: Sequence[Request]) -> Iterator[Answered]:
        raise NotImplementedError("Replies come from the workers.")

    def identity(self) -> Mapping[str, Any] | None:
        return self._identity

    def would_correct(self, request: Request, reply: Reply) -> bool:
        """The adapter corrects only text."""
        if not isinstance(reply.value, str):
            return False
        return bool(self._pool.call(self._number, "would_correct", *for_sending([request]), reply))

    def get_model_info(self) -> Mapping[str, Any]:
        return self._info

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._template

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        rendered = self._pool.call(self._number, "render_chat", chat, template=template, now=now)
        return cast(Prompt, rendered)
