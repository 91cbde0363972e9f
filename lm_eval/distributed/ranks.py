"""Under `torchrun` or `accelerate launch`: rank 0 runs the evaluation, and the others serve it.

They talk over plain sockets, found through the launcher's store. A process group of ours would
become the default one of any model that makes its own, and its collectives can't wait out a slow
rank.
"""

import hashlib
import inspect
import json
import os
import secrets
import socket
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from itertools import count
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from threading import Event
from typing import Any, NamedTuple, cast

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, Backend, capabilities_of
from lm_eval.core.errors import EvalError, UsageError, require
from lm_eval.core.notices import notify
from lm_eval.core.records import Request
from lm_eval.distributed.replicas import (
    BATCH,
    Answered,
    Chunk,
    ChunkReport,
    ReplicatedBackend,
    SerializedError,
    answer_chunk,
    check_same_model,
    equal_shards,
    for_sending,
    merge,
    on_gpu,
)
from lm_eval.models import MODELS
from lm_eval.models.adapter import ListModel, ask_past_stops
from lm_eval.models.loading import Place, backend_of, create_model, seed_libraries

CONNECT_SECONDS = 600.0
_SECONDS_TO_WARN = 30.0
# How long a rank that has failed waits for rank 0, which may be stuck in a collective with it.
_GRACE_SECONDS = 15
_POLL_SECONDS = 0.2
_LOOPBACK = "127.0.0.1"
# Rank 0 sends these orders, a chunk to answer, or the error that ended the run.
_BUILD, _CLOSE, _FINISH = "build", "close", "finish"

_runs = count()


class RankZeroFailed(EvalError):
    """Raised in the other ranks. Rank 0 has the error itself."""


@dataclass(frozen=True, slots=True)
class Ranks:
    """This process's place, and its links by the rank at the other end."""

    place: Place
    links: Mapping[int, Connection]

    @property
    def leads(self) -> bool:
        return self.place.rank == 0

    def serve(self, run: RunConfig, model: LM | None) -> None:
        """In a rank above 0, answer requests until rank 0 has finished."""
        link = self.links[0]
        # Tasks can take long to load, and a model's constructor may wait for its other ranks.
        if _receive(link, 0) != _BUILD:
            return
        backend, info = _build(self.place, run, model)
        try:
            _send(link, info)
            while (order := _receive(link, 0)) != _FINISH:
                if order == _CLOSE:
                    backend.close()
                    continue
                for report in answer_chunk(backend, order):
                    if link.poll():  # in mid-chunk, that can only be the end of the run
                        _receive(link, 0)
                    _send(link, report)
        finally:
            if model is None:
                backend.close()


@contextmanager
def join_ranks(place: Place | None, run: RunConfig, model: LM | None) -> Iterator[Ranks | None]:
    """Connect the ranks, if there are several, and pass an error in any on to the others."""
    if place is None or place.size == 1:
        yield None
        return
    digest = _digest(run, model)
    with _open_links(place) as links:
        ranks = Ranks(place, links)
        with _following(ranks, digest) if place.rank else _leading(ranks, digest):
            yield ranks


class RankBackend(ReplicatedBackend):
    """Rank 0's backend: its own copy of the model, and those of the other ranks."""

    def __init__(self, ranks: Ranks, run: RunConfig, model: LM | None) -> None:
        self._links = ranks.links
        self._busy: set[int] = set()  # the ranks whose last report is still to be read
        for link in self._links.values():
            _send(link, _BUILD)
        backend, own = _build(ranks.place, run, model)
        super().__init__(backend, own.replicas)
        self._ranks = {0: own} | {rank: _receive(link, rank) for rank, link in self._links.items()}
        for info in self._ranks.values():
            check_same_model(own.identity, info.identity)
        claimed = sorted({(info.replica, info.replicas) for info in self._ranks.values()})
        if claimed != [(replica, own.replicas) for replica in range(own.replicas)]:
            raise UsageError(
                f"The model's (rank, world_size) are {claimed} in the {ranks.place.size} "
                "processes. Every rank below world_size must be there, and no other."
            )

    def stream(self, requests: Sequence[Request]) -> Iterator[Answered]:
        return ask_past_stops(self._ask_all, requests)

    def _ask_all(self, requests: Sequence[Request]) -> Iterator[Answered]:
        stopped = Event()
        divide = self._in_shards if self._ranks[0].in_step else self._in_chunks
        own, *others = divide(requests, stopped)
        return merge(others, own, stopped.set)

    def close(self) -> None:
        """All ranks close, since those of one model must load it again together."""
        for rank in self._links.keys() - self._busy:
            _send(self._links[rank], _CLOSE)
        self._inner.close()

    def _in_chunks(self, requests: Sequence[Request], stopped: Event) -> list[Iterator[Answered]]:
        """Each rank takes its own episodes' steps, and then the next chunk as it comes free."""
        own, shared = self._affinity.divide(requests, self._workers, BATCH)
        chunks = deque(shared)

        def work(rank: int) -> Iterator[Answered]:
            while not stopped.is_set():
                try:
                    chunk = own.pop(rank, None) or chunks.popleft()
                except IndexError:
                    return
                for request in chunk:
                    self._affinity.note(request, rank)
                yield from self._read(rank, chunk, self._ask(rank, chunk, stopped))

        return [work(rank) for rank in sorted(self._ranks)]

    def _in_shards(self, requests: Sequence[Request], stopped: Event) -> list[Iterator[Answered]]:
        """All ranks of one replica get the same shard, and the lowest rank's replies are used."""
        if 0 in self._busy:
            raise EvalError("The ranks are out of step, since the last requests were interrupted.")
        shards = equal_shards(requests, self._workers)
        # Each request counts in one place alone. Elsewhere it is padding.
        owners: dict[Request, tuple[int, int]] = {}
        for rank, info in sorted(self._ranks.items()):
            for position, request in enumerate(shards[info.replica]):
                owners.setdefault(request, (rank, position))

        def work(rank: int) -> Iterator[Answered]:
            shard = shards[self._ranks[rank].replica]
            sent = [r if owners[r] == (rank, i) else replace(r) for i, r in enumerate(shard)]
            answered = self._read(rank, sent, self._ask(rank, sent, stopped))
            return (pair for pair in answered if pair[0] in owners)

        return [work(rank) for rank in sorted(self._ranks)]

    def _ask(self, rank: int, chunk: Chunk, stopped: Event) -> Iterator[ChunkReport]:
        if rank == 0:
            self._busy.add(0)
            yield from answer_chunk(self._inner, chunk)
            self._busy.remove(0)
            return
        for _ in self._reports_of(rank, stopped):
            pass  # left from a stream that was closed early
        if not stopped.is_set():
            _send(self._links[rank], for_sending(chunk))
            self._busy.add(rank)
            yield from self._reports_of(rank, stopped)

    def _reports_of(self, rank: int, stopped: Event) -> Iterator[ChunkReport]:
        while rank in self._busy and not stopped.is_set():
            if self._links[rank].poll(_POLL_SECONDS):
                report: ChunkReport = _receive(self._links[rank], rank)
                if report.is_last:
                    self._busy.remove(rank)
                yield report


class _RankInfo(NamedTuple):
    """How a rank's model takes part in the run."""

    in_step: bool  # its ranks wait for one another, so their calls must match
    replica: int
    replicas: int
    identity: Mapping[str, Any] | None


def _build(place: Place, run: RunConfig, model: LM | None) -> tuple[Backend, _RankInfo]:
    """Build this rank's copy of the model."""
    model_class = MODELS.get(run.model) if model is None else type(model)
    seed_libraries(run.seed)
    if model is None:
        model = create_model(model_class, _on_own_gpu(run, model_class, place))
    backend = backend_of(model, run)
    if isinstance(backend, ListModel):
        backend.asks_again = False  # rank 0 shares the second round out, as it does the first
    in_step = capabilities_of(model).ranks_in_step
    if in_step is None:
        # Under upstream, such code sees equal calls on every rank, and may count on it.
        is_overridden = backend is not model and model.world_size > 1
        in_step = is_overridden or not isinstance(model, Backend)
    if in_step:
        replicas = int(model.world_size)
        info = _RankInfo(True, int(model.rank) if replicas > 1 else 0, replicas, None)
    else:
        info = _RankInfo(False, place.rank, place.size, backend.identity())
    if info.replica:
        seed_libraries(run.seed, offset=info.replica)
    return backend, info


def _on_own_gpu(run: RunConfig, model_class: type[LM], place: Place) -> RunConfig:
    cuda = cast(Any, sys.modules["torch"]).cuda
    device = run.model_args.get("device", run.device)
    if not cuda.is_available() or not str(device or "cuda").startswith("cuda"):
        return run
    number = place.local_rank % cuda.device_count()
    cuda.set_device(number)
    with suppress(TypeError):  # the constructor takes no device
        inspect.signature(model_class).bind_partial(device=None)
        run = run.model_copy(update={"device": "cuda"})
    return on_gpu(run, number)


def _digest(run: RunConfig, model: LM | None) -> str:
    """Hash the tasks and the model, for ranks to compare. Objects differ, so are left out."""
    tasks = sorted(task for task in run.tasks if isinstance(task, str))
    arguments = {
        key: value
        for key, value in run.model_args.items()
        if key != "device" and isinstance(value, str | int | float)
    }
    asked = [tasks, run.model, arguments] if model is None else tasks
    return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


@contextmanager
def _leading(ranks: Ranks, digest: str) -> Iterator[None]:
    last_order: str | SerializedError = _FINISH
    try:
        for rank, link in ranks.links.items():
            if _receive(link, rank) != digest:
                raise UsageError(
                    f"Ranks 0 and {rank} were given different models or tasks. To let each "
                    "rank run an evaluation of its own, pass workers=1 (--workers 1)."
                )
        yield
    except BaseException as error:
        last_order = SerializedError.of(error, "rank 0")
        raise
    finally:
        for link in ranks.links.values():
            _send(link, last_order)


@contextmanager
def _following(ranks: Ranks, digest: str) -> Iterator[None]:
    link = ranks.links[0]
    try:
        _send(link, digest)
        yield
    except RankZeroFailed:
        raise
    except Exception as error:
        _send(link, SerializedError.of(error, f"rank {ranks.place.rank}"))
        while link.poll(_GRACE_SECONDS):
            _receive(link, 0)  # raises once rank 0 has taken the error over
        raise


def _send(link: Connection, message: object) -> None:
    with suppress(OSError):  # the next `_receive` says what became of the other end
        link.send(message)


def _receive(link: Connection, rank: int) -> Any:
    """Return the next message from `rank`, or raise the error that ended it."""
    try:
        message = link.recv()
    except (EOFError, OSError) as error:
        gone = f"Rank {rank} is gone. The same command resumes the run."
        raise (EvalError if rank else RankZeroFailed)(gone) from error
    if isinstance(message, SerializedError):
        raise message.as_error() if rank else RankZeroFailed(message.message)
    return message


@contextmanager
def _open_links(place: Place) -> Iterator[dict[int, Connection]]:
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    key = f"lm_eval/{attempt}/{next(_runs)}"
    with ExitStack() as stack:
        links = {}
        try:
            for rank, link in _connect(place, key) if place.rank else _accept(place, key):
                links[rank] = stack.enter_context(closing(link))
        except (OSError, EOFError, RuntimeError, AuthenticationError) as error:
            raise EvalError(
                f"The {place.size} ranks didn't all meet ({error}). Every rank must start the same "
                "evaluation. To evaluate in one rank alone, pass workers=1 (--workers 1)."
            ) from error
        yield links


def _accept(place: Place, key: str) -> Iterator[tuple[int, Connection]]:
    host, password = _host_of_rank_zero(place), secrets.token_hex()
    family = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][0]
    with socket.create_server((host if host == _LOOPBACK else "", 0), family=family) as server:
        _store().set(key, json.dumps([host, server.getsockname()[1], password]))
        server.settimeout(min(_SECONDS_TO_WARN, CONNECT_SECONDS))
        deadline, missing = time.monotonic() + CONNECT_SECONDS, set(range(1, place.size))
        while missing:
            try:
                link = _as_link(server.accept()[0])
            except TimeoutError:
                if time.monotonic() >= deadline:
                    raise
                notify("waiting_for_rank", rank=min(missing))
                continue
            deliver_challenge(link, password.encode())
            answer_challenge(link, password.encode())
            rank = link.recv()
            missing.remove(rank)
            yield rank, link


def _connect(place: Place, key: str) -> Iterator[tuple[int, Connection]]:
    _store().wait([key], timedelta(seconds=CONNECT_SECONDS))
    host, port, password = json.loads(_store().get(key))
    link = _as_link(socket.create_connection((host, port), timeout=CONNECT_SECONDS))
    answer_challenge(link, password.encode())
    deliver_challenge(link, password.encode())
    link.send(place.rank)
    yield 0, link


def _as_link(connected: socket.socket) -> Connection:
    connected.setblocking(True)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)  # a machine may vanish
    return Connection(connected.detach())


def _host_of_rank_zero(place: Place) -> str:
    host = os.environ.get("MASTER_ADDR") or socket.gethostname()
    is_one_machine = os.environ.get("LOCAL_WORLD_SIZE") == str(place.size) or host == "localhost"
    return _LOOPBACK if is_one_machine else host


def _store() -> Any:
    distributed = require("torch.distributed", extra="hf")
    if distributed.is_initialized():
        return distributed.distributed_c10d._get_default_store()
    return _launchers_store(distributed)


@cache
def _launchers_store(distributed: Any) -> Any:
    """The store is never closed, since this process may be its server."""
    return next(distributed.rendezvous("env://", timeout=timedelta(seconds=CONNECT_SECONDS)))[0]
