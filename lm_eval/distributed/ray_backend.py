"""`--workers`: chunks go to Ray actors as they come free, and again if an actor is lost."""

import itertools
import logging
import os
import pickle
import sys
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from logging.handlers import BufferingHandler
from math import inf
from pathlib import Path
from threading import Condition, Lock
from typing import Any, NamedTuple, cast

import ray
from ray.exceptions import RayError, RayTaskError

from lm_eval.config.functions import import_plugins
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, Backend, capabilities_of
from lm_eval.core.errors import EvalError
from lm_eval.core.notices import Notice, notice, notify
from lm_eval.core.records import Reply, Request
from lm_eval.core.secrets import without_secrets
from lm_eval.distributed.ray_cluster import open_cluster, worker_resources
from lm_eval.distributed.replicas import (
    BATCH,
    Answered,
    Chunk,
    ChunkReport,
    ReplicatedBackend,
    SerializedError,
    answer_chunk,
    check_same_model,
    for_sending,
    merge,
    on_gpu,
)
from lm_eval.models.generation import GenerationRules
from lm_eval.models.loading import create_backend, seed_libraries

log = logging.getLogger(__name__)

_ATTEMPTS = 3
_GIVEN_UP = Reply(error=f"{_ATTEMPTS} workers died while this request was among theirs")
_ENGINE_BATCH = 256
_POLL_SECONDS = 0.5
_SECONDS_TO_WARN = 60
_SECONDS_TO_CLOSE = 30


class RayBackend(ReplicatedBackend):
    """Ray starts with the first request, or at once for a model that loads as it is built."""

    def __init__(self, model_class: type[LM], run: RunConfig, workers: int) -> None:
        self._pool = _ActorPool(model_class, run, workers)
        weakref.finalize(self, self._pool.close)
        self._batch = _ENGINE_BATCH if capabilities_of(model_class).is_engine else BATCH
        self._losses = self._losses_since_a_reply = 0
        if issubclass(model_class, Backend):
            super().__init__(create_backend(model_class, on_gpu(run, 0)), workers)
        else:
            super().__init__(_WorkerProxy(self._pool, run), workers)

    def stream(self, requests: Sequence[Request]) -> Iterator[Answered]:
        self._pool.connect()
        identity = self._identity
        own, shared = self._affinity.divide(requests, self._workers, self._batch)
        queue = ChunkQueue(shared, own)

        def stop() -> None:
            if not queue.is_over:
                queue.cancel()
                self._affinity.forget()
                self._pool.kill_all()

        return merge([self._work(slot, queue, identity) for slot in range(self._workers)], (), stop)

    def get_execution_info(self) -> Mapping[str, Any]:
        return {**super().get_execution_info(), "workers_lost": self._losses}

    def close(self) -> None:
        self._affinity.forget()
        self._pool.close()

    @cached_property
    def _identity(self) -> Mapping[str, Any] | None:
        return self.identity()

    def _work(
        self, slot: int, queue: "ChunkQueue", identity: Mapping[str, Any] | None
    ) -> Iterator[Answered]:
        """Keep one slot's worker busy until the end, and replace it when it is lost."""
        while not queue.is_over:
            try:
                if worker := self._pool.ready_worker(slot, give_up=lambda: queue.is_over):
                    check_same_model(identity, worker.identity)
                    while chunk := queue.take(slot):
                        yield from self._answer(slot, worker, chunk, queue)
            except _WorkerLost as loss:
                self._affinity.forget(slot)
                if not queue.is_over:
                    self._count_loss(loss)

    def _answer(
        self, slot: int, worker: "_Worker", chunk: Chunk, queue: "ChunkQueue"
    ) -> Iterator[Answered]:
        unanswered = dict.fromkeys(chunk)
        try:
            for request, reply in self._read(worker.number, chunk, worker.answer(chunk)):
                unanswered.pop(request, None)
                self._affinity.note(request, slot)
                self._losses_since_a_reply = 0
                yield request, reply
        except _WorkerLost:
            yield from ((request, _GIVEN_UP) for request in queue.finish(list(unanswered)))
            raise
        queue.finish()

    def _count_loss(self, loss: EvalError) -> None:
        self._losses += 1
        self._losses_since_a_reply += 1
        if self._losses_since_a_reply > _ATTEMPTS * self._workers:
            raise EvalError(
                f"{loss} That makes {self._losses_since_a_reply} with no reply in between. If "
                "memory ran out, use fewer --workers or a smaller --batch_size. Their output is "
                "in Ray's logs, by default under /tmp/ray/session_latest/logs."
            )
        notify("worker_lost", loss=str(loss))


class ChunkQueue:
    """The chunks still to answer. A worker's thread that takes one must call `finish`."""

    def __init__(self, chunks: Iterable[Chunk], own: Mapping[int, Chunk] | None = None) -> None:
        """`own` has, by slot, a chunk that no other is to take."""
        self._waiting, self._own = deque(chunks), dict(own or {})
        self._taken = 0
        self._losses: Counter[Request] = Counter()
        self._cancelled = False
        self._changed = Condition()

    @property
    def is_over(self) -> bool:
        with self._changed:
            return self._cancelled or not (self._waiting or self._own or self._taken)

    def take(self, slot: int = 0) -> Chunk | None:
        """Waits while others are at work, since their chunks may come back."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or slot in self._own or self.is_over)
            if self.is_over:
                return None
            self._taken += 1
            return self._own.pop(slot, None) or self._waiting.popleft()

    def finish(self, lost: Chunk = ()) -> Chunk:
        """End a chunk, of which `lost` went down with its worker. Returns what is given up."""
        with self._changed:
            self._losses.update(lost)
            again = [request for request in lost if self._losses[request] < _ATTEMPTS]
            # In halves, so that a request that kills its worker takes fewer others with it.
            half = len(again) // 2
            self._waiting.extendleft(filter(None, (again[half:], again[:half])))
            self._taken -= 1
            self._changed.notify_all()
            return [request for request in lost if self._losses[request] >= _ATTEMPTS]

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()


class _WorkerLost(EvalError):
    pass


class _WorkerProxy(Backend):
    """Asks a worker, since to construct an upstream-style model here would load its weights."""

    def __init__(self, pool: "_ActorPool", run: RunConfig) -> None:
        self.corrections = run.model_corrections
        for name in ("render_chat", "render_with_tools", "would_correct"):
            setattr(self, name, partial(pool.call, name))
        # These are wanted after the workers have gone.
        self._identity: Mapping[str, Any] | None = pool.call("identity")
        self._info: Mapping[str, Any] = pool.call("get_model_info")
        self._template: str | None = None
        with suppress(EvalError):  # a model that has none may raise, in a run that needs none
            self._template = pool.call("chat_template", run.apply_chat_template or True)

    def stream(self, requests: Sequence[Request]) -> Iterator[Answered]:
        raise NotImplementedError("Replies come from the workers.")

    def identity(self) -> Mapping[str, Any] | None:
        return self._identity

    def is_reusable(self, request: Request, reply: Reply) -> bool:
        return GenerationRules(self.corrections).is_reusable(request, reply)

    def get_model_info(self) -> Mapping[str, Any]:
        return self._info

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._template


class _ActorPool:
    """The cluster and its workers. Each slot keeps its worker until that is lost or closed."""

    def __init__(self, model_class: type[LM], run: RunConfig, size: int) -> None:
        self._model_class, self._run, self._size = model_class, run, size
        self._cluster: ExitStack | None = None
        self._workers: dict[int, _Worker] = {}
        self._numbers = itertools.count()
        self._shown: set[str] = set()
        self._lock = Lock()

    def connect(self) -> None:
        if self._cluster:
            return
        with ExitStack() as stack:
            is_ours = stack.enter_context(open_cluster(self._run.ray_address))
            is_engine = capabilities_of(self._model_class).is_engine
            cpus, gpus = worker_resources(self._run, self._size, is_engine, is_ours)
            self._actor_class = ray.remote(num_cpus=cpus, num_gpus=gpus)(_ModelActor)
            self._spec = _ActorSpec(
                self._run.model_copy(update={"tasks": [], "metadata": {}}),
                ray.cloudpickle.dumps(self._model_class),
                str(Path.cwd()),
                list(sys.path),
                str(Path.home()) if is_ours else None,
            )
            self._cluster = stack.pop_all()
        log.info("Workers: %d, each with CPUs: %g, GPUs: %g.", self._size, cpus, gpus)

    def ready_worker(self, slot: int, give_up: Callable[[], bool]) -> "_Worker | None":
        """Wait for the slot's worker. If the wait is given up, it goes on starting for later."""
        with self._lock:
            if give_up():
                return None
            worker = self._workers.get(slot)
            if worker is None or worker.is_dead:
                actor, number = self._actor_class.remote(), next(self._numbers)
                worker = self._workers[slot] = _Worker(actor, self._spec, number, self._shown)
        return worker if worker.wait_until_built(give_up) else None

    def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Call one of the backend's methods in the first worker."""
        self.connect()
        worker = cast(_Worker, self.ready_worker(0, give_up=lambda: False))
        return worker.receive(worker.actor.call.remote(method, *arguments, **keywords))

    def kill_all(self) -> None:
        with self._lock:
            for worker in self._workers.values():
                worker.kill()

    def close(self) -> None:
        cluster, self._cluster = self._cluster, None
        if cluster is None:
            return
        with cluster:
            if ray.is_initialized():  # at exit it may not be, and a call would start a new cluster
                # An engine has processes of its own, which it ends better than a kill does.
                live = [w for w in self._workers.values() if w.is_built and not w.is_dead]
                closed = [worker.actor.call.remote("close") for worker in live]
                ray.wait(closed, num_returns=len(closed), timeout=_SECONDS_TO_CLOSE)
                self.kill_all()
        self._workers.clear()


class _Worker:
    """The driver's side of one actor. `shown` has the warnings that any worker has given."""

    def __init__(self, actor: Any, spec: "_ActorSpec", number: int, shown: set[str]) -> None:
        self.actor = actor
        self.number = number  # never used again, so no two share a seed or a count of their work
        self.identity: Mapping[str, Any] | None = None
        self.is_built = self.is_dead = False
        self._shown = shown
        self._placing = actor.__ray_ready__.remote()  # returns once the cluster has room for it
        self._building = actor.call.remote("build", spec, number)

    def wait_until_built(self, give_up: Callable[[], bool]) -> bool:
        if not self.is_built:
            if not _wait(self._placing, give_up, _SECONDS_TO_WARN) and not give_up():
                self._show_once(notice("worker_waiting_for_room"))
            if _wait(self._building, give_up):
                self.identity, self.is_built = self.receive(self._building), True
        return self.is_built

    def answer(self, chunk: Chunk) -> Iterator[ChunkReport]:
        return map(self.receive, self.actor.answer.remote(for_sending(chunk)))

    def receive(self, reference: Any) -> Any:
        try:
            value, notices = ray.get(reference)
        except RayTaskError as error:  # outside the model's code, so it would happen again
            raise EvalError(f"A worker failed: {error}") from error
        except RayError as error:
            self.kill()
            log.debug("Worker %d: %s", self.number, error)
            raise _WorkerLost(f"A worker was lost ({type(error).__name__}).") from error
        for each in notices:
            self._show_once(each)
        if isinstance(value, SerializedError):
            raise value.as_error()
        return value

    def kill(self) -> None:
        if not self.is_dead:
            self.is_dead = True
            ray.kill(self.actor)

    def _show_once(self, warning: Notice) -> None:
        if str(warning) not in self._shown:
            self._shown.add(str(warning))
            warning.show()


def _wait(reference: Any, give_up: Callable[[], bool], seconds: float = inf) -> bool:
    deadline = time.monotonic() + seconds
    while not ray.wait([reference], timeout=_POLL_SECONDS)[0]:
        if give_up() or time.monotonic() > deadline:
            return False
    return True


class _ActorSpec(NamedTuple):
    run: RunConfig
    model_class: bytes  # pickled, since it may be read only after the plugins are imported
    folder: str
    module_folders: list[str]
    home: str | None  # the user's, where Ray was started with another


class _ModelActor:
    """Runs in a worker. Each result, or error, goes back with the warnings since the last one."""

    def __init__(self) -> None:
        self._warnings = BufferingHandler(capacity=1000)
        self._warnings.setLevel(logging.WARNING)
        logging.getLogger("lm_eval").addHandler(self._warnings)

    def call(self, method: str, *arguments: Any, **keywords: Any) -> tuple[Any, list[Notice]]:
        """Call `build`, or after it one of the backend's methods."""
        try:
            owner = self if method == "build" else self._backend
            return self._with_warnings(getattr(owner, method)(*arguments, **keywords))
        except Exception as error:
            return self._with_warnings(SerializedError.of(error, "a worker"))

    def answer(self, chunk: Chunk) -> Iterator[tuple[Any, list[Notice]]]:
        try:
            for report in answer_chunk(self._backend, chunk):
                yield self._with_warnings(report)
        except Exception as error:
            yield self._with_warnings(SerializedError.of(error, "a worker"))

    def build(self, spec: _ActorSpec, number: int) -> Mapping[str, Any] | None:
        """Build the backend, and give its identity."""
        if spec.home:
            os.environ["HOME"] = spec.home
        with suppress(OSError):  # another machine may lack it, and then needs no relative path
            os.chdir(spec.folder)
        sys.path += [folder for folder in spec.module_folders if folder not in sys.path]
        without_secrets(spec.run.model_args)  # registers them
        import_plugins(spec.run.plugins)
        model_class = pickle.loads(spec.model_class)
        seed_libraries(spec.run.seed)
        # Ray shows an actor only its own GPUs.
        self._backend = create_backend(model_class, on_gpu(spec.run, 0))
        seed_libraries(spec.run.seed, offset=number)
        return self._backend.identity()

    def _with_warnings(self, value: Any) -> tuple[Any, list[Notice]]:
        notices = [
            getattr(record, "notice", None) or Notice(record.getMessage().removesuffix("."))
            for record in self._warnings.buffer
        ]
        self._warnings.flush()
        return value, notices
