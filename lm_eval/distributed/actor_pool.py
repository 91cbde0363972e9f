"""`--workers`: chunks go to Ray actors as they come free, and again if an actor is lost."""

import itertools
import logging
import os
import pickle
import secrets
import site
import sys
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from logging.handlers import BufferingHandler
from math import ceil, floor, inf, prod
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Condition, Lock
from typing import Any, NamedTuple, cast
from unittest.mock import patch

import ray
from ray.exceptions import RayError, RayTaskError

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, Backend, capabilities_of
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.format import count
from lm_eval.core.notices import Notice, notice, notify
from lm_eval.core.records import Chat, Prompt, Reply, Request, Tool
from lm_eval.core.secrets import without_secrets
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
from lm_eval.task.index import import_plugins

log = logging.getLogger(__name__)

_ATTEMPTS = 3
_GIVEN_UP = Reply(error=f"{_ATTEMPTS} workers died while this request was among theirs")
_ENGINE_BATCH = 256
_POLL_SECONDS = 0.5
_SECONDS_TO_WARN = 60
_SECONDS_TO_CLOSE = 30
# Workers' output would land among the tables. Their warnings come with their replies instead.
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
# vLLM's and SGLang's. An engine takes the product of those given.
_GPU_FACTORS = ("tensor_parallel_size", "pipeline_parallel_size", "tp_size", "pp_size", "dp_size")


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
                        yield from self._answer(worker, chunk, queue)
            except _WorkerLost as loss:
                self._affinity.forget(slot)
                if not queue.is_over:
                    self._count_loss(loss)

    def _answer(self, worker: "_Worker", chunk: Chunk, queue: "ChunkQueue") -> Iterator[Answered]:
        unanswered, reports = dict.fromkeys(chunk), self._pool.answer(worker, chunk)
        try:
            for request, reply in self._read(worker.number, chunk, reports):
                unanswered.pop(request, None)
                self._affinity.note(request, worker.slot)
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


@dataclass(slots=True)
class _Worker:
    slot: int
    number: int  # never used again, so that no two workers share a seed or a count of their work
    actor: Any
    placing: Any  # the call that returns once the cluster has room for it
    building: Any  # the call that builds its model, until that has returned
    identity: Mapping[str, Any] | None = None


class _ActorPool:
    """The driver's side of the actors. Each slot keeps its worker until that is lost or closed."""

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

    def ready_worker(self, slot: int, give_up: Callable[[], bool]) -> _Worker | None:
        """Wait for the slot's worker. If the wait is given up, it goes on starting for later."""
        with self._lock:
            if give_up():
                return None
            if slot not in self._workers:
                number, actor = next(self._numbers), self._actor_class.remote()
                placing = actor.__ray_ready__.remote()
                building = actor.call.remote("build", self._spec, number)
                self._workers[slot] = _Worker(slot, number, actor, placing, building)
            worker = self._workers[slot]
        if (building := worker.building) is not None:
            placed = _wait(worker.placing, give_up, _SECONDS_TO_WARN)
            if not placed and not give_up():
                self._show_once(notice("worker_waiting_for_room"))
            if not _wait(building, give_up):
                return None
            worker.identity, worker.building = self._receive(worker, building), None
        return worker

    def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Call one of the backend's methods in the first worker."""
        self.connect()
        worker = cast(_Worker, self.ready_worker(0, give_up=lambda: False))
        return self._receive(worker, worker.actor.call.remote(method, *arguments, **keywords))

    def answer(self, worker: _Worker, chunk: Chunk) -> Iterator[ChunkReport]:
        for reference in worker.actor.answer.remote(for_sending(chunk)):
            yield self._receive(worker, reference)

    def kill_all(self) -> None:
        with self._lock:
            while self._workers:
                ray.kill(self._workers.popitem()[1].actor)

    def close(self) -> None:
        cluster, self._cluster = self._cluster, None
        if cluster is None:
            return
        with cluster:
            if ray.is_initialized():  # at exit it may not be, and a call would start a new cluster
                # An engine has processes of its own, which it ends better than a kill does.
                built = [worker for worker in self._workers.values() if worker.building is None]
                closed = [worker.actor.call.remote("close") for worker in built]
                ray.wait(closed, num_returns=len(closed), timeout=_SECONDS_TO_CLOSE)
                self.kill_all()
        self._workers.clear()

    def _receive(self, worker: _Worker, reference: Any) -> Any:
        try:
            value, notices = ray.get(reference)
        except RayTaskError as error:  # outside the model's code, so it would happen again
            raise EvalError(f"A worker failed: {error}") from error
        except RayError as error:
            with self._lock:
                if self._workers.get(worker.slot) is worker:
                    ray.kill(self._workers.pop(worker.slot).actor)
            log.debug("Worker %d: %s", worker.number, error)
            raise _WorkerLost(f"A worker was lost ({type(error).__name__}).") from error
        for each in notices:
            self._show_once(each)
        if isinstance(value, SerializedError):
            raise value.as_error()
        return value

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


class _WorkerProxy(Backend):
    """Asks a worker, since to construct an upstream-style model here would load its weights."""

    def __init__(self, pool: _ActorPool, run: RunConfig) -> None:
        self._pool, self.corrections = pool, run.model_corrections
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

    def would_correct(self, request: Request, reply: Reply) -> bool:
        """The adapter corrects only text."""
        if not isinstance(reply.value, str):
            return False
        return bool(self._pool.call("would_correct", *for_sending([request]), reply))

    def is_reusable(self, request: Request, reply: Reply) -> bool:
        return GenerationRules(self.corrections).is_reusable(request, reply)

    def get_model_info(self) -> Mapping[str, Any]:
        return self._info

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._template

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        return cast(Prompt, self._pool.call("render_chat", chat, template=template, now=now))

    def render_with_tools(
        self, chat: Chat, tools: Sequence[Tool], *, template: str | None, now: datetime
    ) -> Prompt:
        given = {"template": template, "now": now}
        return cast(Prompt, self._pool.call("render_with_tools", chat, tools, **given))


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


# Starting or joining a cluster, and sharing it among the workers.


class Resources(NamedTuple):
    cpus: float
    gpus: float


@contextmanager
def open_cluster(address: str | None) -> Iterator[bool]:
    """Yield whether we started the cluster. A caller's own connection is used, and left open."""
    if ray.is_initialized():
        yield False
        return
    with ExitStack() as stack:
        if address:
            stack.callback(ray.shutdown)
            _connect(address)
        else:
            home = stack.enter_context(TemporaryDirectory(prefix="lm_eval_ray_"))
            stack.callback(ray.shutdown)
            _start(Path(home))
        yield not address


@contextmanager
def kept_private(home: Path) -> Iterator[None]:
    """Ray's processes that start in here listen on loopback alone, and call nobody."""
    # With reporting off, Ray still asks the clouds' metadata addresses which of them it is on,
    # unless it finds this file in the home folder.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        **_access_token(),
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # `pip install --user` is found through HOME
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # some releases report that reporting is off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, whatever its name says
    }
    # This process read that last variable when it imported Ray.
    no_cluster = patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    with patch.dict(os.environ, settings), no_cluster:
        yield


def worker_resources(run: RunConfig, workers: int, is_engine: bool, is_ours: bool) -> Resources:
    """What each worker gets. `is_ours` says that we started the cluster."""
    arguments = run.model_args
    on_cpu = arguments.get("device", run.device) == "cpu"
    spreads = is_ours or arguments.get("parallelize") or arguments.get("device_map")
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return share_of(
        [Resources(node.get("CPU", 0), node.get("GPU", 0)) for node in alive],
        workers,
        gpus=0 if on_cpu else gpus_named(arguments) or (1 if is_engine else None),
        most_gpus=None if spreads else 1,  # others may have a use for the rest
    )


def gpus_named(arguments: Mapping[str, Any]) -> int | None:
    """The GPUs of one copy, if the model's arguments say."""
    factors = [arguments[name] for name in _GPU_FACTORS if isinstance(arguments.get(name), int)]
    return prod(factors) if factors else None


def share_of(
    nodes: Sequence[Resources], workers: int, *, gpus: int | None, most_gpus: int | None
) -> Resources:
    """The largest equal share that fits. `gpus` is what a copy must have, if that is known."""
    with_gpus = [node for node in nodes if node.gpus]
    if gpus == 0 or not with_gpus:
        return Resources(_largest_share([node.cpus for node in nodes], workers), 0)
    each = gpus or min(
        _largest_share([node.gpus for node in with_gpus], workers), most_gpus or float("inf")
    )
    room = [floor(node.gpus / each) for node in with_gpus]
    if sum(room) < workers:
        sizes = " + ".join(f"{node.gpus:g}" for node in with_gpus)
        raise UsageError(
            f"There is no room for {count(workers, 'worker')} with {count(int(each), 'GPU')} each: "
            f"a worker can't span machines, and those of the cluster have {sizes} GPUs."
        )
    # Cores go with GPUs, so that no GPU is stranded on a node whose cores are all taken.
    cpus = min(node.cpus / fits for node, fits in zip(with_gpus, room, strict=True) if fits)
    return Resources(floor(cpus) or _fraction(ceil(1 / cpus) if cpus else None), each)


def _largest_share(sizes: Sequence[float], workers: int) -> float:
    """Whole units while there are enough; otherwise several workers share one."""
    for share in range(floor(max(sizes, default=0)), 0, -1):
        if sum(size // share for size in sizes) >= workers:
            return share
    units = sum(map(floor, sizes))
    return _fraction(ceil(workers / units) if units else None)


def _fraction(sharers: int | None) -> float:
    """Rounded down, since Ray counts in ten-thousandths."""
    return 1000 // sharers / 1000 if sharers else 0


@cache
def _access_token() -> dict[str, str]:
    """Ray would look in the home folder, and a process keeps its first token for all clusters."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    if (saved := Path.home() / ".ray" / "auth_token").is_file():
        return {"RAY_AUTH_TOKEN_PATH": str(saved)}
    return {"RAY_AUTH_TOKEN": secrets.token_hex()}


def _start(home: Path) -> None:
    try:
        with kept_private(home):
            ray.init("local", include_dashboard=False, **_QUIET)
    except Exception as error:
        raise EvalError(f"Ray didn't start: {error}") from error


def _connect(address: str) -> None:
    if "://" in address or address == "local":
        raise UsageError(
            "--ray_address is `auto` or the head's HOST:PORT, given on one of the cluster's "
            "machines. From elsewhere, use `ray job submit`."
        )
    try:
        ray.init(address, **_QUIET)
    except Exception as error:
        raise UsageError(f"Can't join the Ray cluster at {address}: {error}") from error
