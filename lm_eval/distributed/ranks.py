"""Under `torchrun` or `accelerate launch`: rank 0 runs the evaluation, and the others serve it."""

import inspect
import json
import logging
import os
import secrets
import socket
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from lm_eval.core.records import Request
from lm_eval.distributed.replicas import (
    Answered,
    Chunk,
    RemoteError,
    Replicated,
    Report,
    answer_chunk,
    check_same_model,
    cut_into_chunks,
    equal_shards,
    for_sending,
    merge,
    on_gpu,
)
from lm_eval.models import MODELS
from lm_eval.models.loading import Place, backend_of, create_model, seed_libraries

BUILD = "build"
_FINISHED = "finished"
# How long a rank that has failed waits for rank 0, which may be stuck in a collective with it.
_GRACE_SECONDS = 15


class RankZeroFailed(EvalError):
    """Raised in the other ranks. Rank 0 has the error itself."""


class Role(NamedTuple):
    """What a rank's model says of itself."""

    in_step: bool  # its ranks wait for one another, so their calls must match
    replica: int
    replicas: int
    identity: Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class Ranks:
    place: Place
    links: Mapping[int, Connection]

    def build(self, run: RunConfig, model: LM | None) -> tuple[Backend, Role]:
        """This rank's copy of the model."""
        model_class = MODELS.get(run.model) if model is None else type(model)
        seed_libraries(run.seed)
        if model is None:
            model = create_model(model_class, _on_own_gpu(run, model_class, self.place))
        backend = backend_of(model, run)
        in_step = capabilities_of(model).ranks_in_step
        if in_step is None:
            # Under upstream, such code sees equal calls on every rank, and may count on it.
            is_overridden = backend is not model and model.world_size > 1
            in_step = is_overridden or not isinstance(model, Backend)
        if in_step:
            replicas = int(model.world_size)
            role = Role(True, int(model.rank) if replicas > 1 else 0, replicas, None)
        else:
            role = Role(False, self.place.rank, self.place.size, backend.identity())
        if role.replica:
            seed_libraries(run.seed, offset=role.replica)
        return backend, role


@contextmanager
def lead(place: Place, evaluation: str) -> Iterator[Ranks]:
    """The other ranks serve until this ends, and then learn how it did."""
    with open_links(place) as links:
        verdict: str | RemoteError = _FINISHED
        try:
            for rank, link in links.items():
                if receive(link, rank) != evaluation:
                    raise UsageError(
                        f"Ranks 0 and {rank} were given different models or tasks. To let each "
                        "rank run an evaluation of its own, pass workers=1 (--workers 1)."
                    )
            yield Ranks(place, links)
        except BaseException as error:
            verdict = RemoteError.of(error, "rank 0")
            raise
        finally:
            for link in links.values():
                with suppress(OSError):
                    link.send(verdict)


def follow(place: Place, evaluation: str, run: RunConfig, model: LM | None) -> None:
    with open_links(place) as links:
        link = links[0]
        try:
            _send_to_rank_zero(link, evaluation)
            _serve(Ranks(place, links), run, model)
        except RankZeroFailed:
            raise
        except Exception as error:
            _send_to_rank_zero(link, RemoteError.of(error, f"rank {place.rank}"))
            while link.poll(_GRACE_SECONDS):
                _next_order(link)  # raises once rank 0 has taken the error over
            raise


def receive(link: Connection, rank: int) -> Any:
    """What another rank sent to rank 0."""
    try:
        message = link.recv()
    except (EOFError, OSError) as error:
        raise EvalError(f"Rank {rank} is gone. The same command resumes the run.") from error
    if isinstance(message, RemoteError):
        raise message.as_error()
    return message


def _serve(ranks: Ranks, run: RunConfig, model: LM | None) -> None:
    link = ranks.links[0]
    # Tasks can take long to load, and a model's constructor may wait for its other ranks.
    if _next_order(link) != BUILD:
        return
    backend, role = ranks.build(run, model)
    try:
        _send_to_rank_zero(link, role)
        while (chunk := _next_order(link)) != _FINISHED:
            for report in answer_chunk(backend, chunk):
                if link.poll():  # in mid-chunk, that can only be bad news
                    _next_order(link)
                _send_to_rank_zero(link, report)
    finally:
        if model is None:
            backend.close()


def _next_order(link: Connection) -> Any:
    try:
        order = link.recv()
    except (EOFError, OSError) as error:
        raise RankZeroFailed("Rank 0 has ended the run.") from error
    if isinstance(order, RemoteError):
        raise RankZeroFailed(order.message)
    return order


def _send_to_rank_zero(link: Connection, message: object) -> None:
    try:
        link.send(message)
    except OSError as error:
        raise RankZeroFailed("Rank 0 has ended the run.") from error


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


_POLL_SECONDS = 0.2


class RankBackend(Replicated):
    def __init__(self, ranks: Ranks, run: RunConfig, model: LM | None, *, batch: int) -> None:
        self._links, self._batch = ranks.links, batch
        for rank in self._links:
            self._send(rank, BUILD)
        backend, own = ranks.build(run, model)
        super().__init__(backend, own.replicas)
        self._roles = {0: own} | {rank: receive(link, rank) for rank, link in self._links.items()}
        for role in self._roles.values():
            check_same_model(own.identity, role.identity)
        claimed = sorted({(role.replica, role.replicas) for role in self._roles.values()})
        if claimed != [(replica, own.replicas) for replica in range(own.replicas)]:
            raise UsageError(
                f"The model's (rank, world_size) are {claimed} in the {ranks.place.size} "
                "processes. Every rank below world_size must be there, and no other."
            )

    def stream(self, requests: Sequence[Request]) -> Iterator[Answered]:
        stopped = Event()
        plan = self._in_step if self._roles[0].in_step else self._as_they_come
        own, *others = plan(requests, stopped)
        return merge(others, own, stopped.set)

    def _as_they_come(
        self, requests: Sequence[Request], stopped: Event
    ) -> list[Iterator[Answered]]:
        chunks = deque(cut_into_chunks(requests, self._workers, self._batch))

        def work(rank: int) -> Iterator[Answered]:
            while not stopped.is_set():
                try:
                    chunk = chunks.popleft()
                except IndexError:
                    return
                yield from self._read(rank, chunk, self._ask(rank, chunk, stopped))

        return [work(rank) for rank in sorted(self._roles)]

    def _in_step(self, requests: Sequence[Request], stopped: Event) -> list[Iterator[Answered]]:
        """The ranks of one replica get the same shard, and the lowest of them is believed."""
        shards = equal_shards(requests, self._workers)
        # Each request counts in one place alone. Elsewhere it is padding.
        owners: dict[Request, tuple[int, int]] = {}
        for rank, role in sorted(self._roles.items()):
            for position, request in enumerate(shards[role.replica]):
                owners.setdefault(request, (rank, position))

        def work(rank: int) -> Iterator[Answered]:
            shard = shards[self._roles[rank].replica]
            sent = [r if owners[r] == (rank, i) else replace(r) for i, r in enumerate(shard)]
            answered = self._read(rank, sent, self._ask(rank, sent, stopped))
            return (pair for pair in answered if pair[0] in owners)

        return [work(rank) for rank in sorted(self._roles)]

    def _ask(self, rank: int, chunk: Chunk, stopped: Event) -> Iterable[Report]:
        if rank == 0:
            yield from answer_chunk(self._half, chunk)
            return
        self._send(rank, for_sending(chunk))
        while not stopped.is_set():
            if self._links[rank].poll(_POLL_SECONDS):
                report: Report = receive(self._links[rank], rank)
                yield report
                if report.status:
                    return

    def _send(self, rank: int, order: object) -> None:
        with suppress(OSError):  # the next `receive` says what became of that rank
            self._links[rank].send(order)


log = logging.getLogger(__name__)

MEETING_SECONDS = 600.0
_SECONDS_TO_WARN = 30.0
_LOOPBACK = "127.0.0.1"
_MEETING_ADVICE = (
    "Every rank must start the same evaluation. To evaluate in one rank alone, pass workers=1 "
    "(--workers 1)."
)

_meetings = count()


@contextmanager
def open_links(place: Place) -> Iterator[dict[int, Connection]]:
    """By the rank at the other end."""
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    key = f"lm_eval/{attempt}/{next(_meetings)}"
    with ExitStack() as stack:
        links = {}
        try:
            for rank, link in _call(place, key) if place.rank else _receive_calls(place, key):
                links[rank] = stack.enter_context(closing(link))
        except (OSError, EOFError, RuntimeError, AuthenticationError) as error:
            raise EvalError(
                f"The {place.size} ranks didn't all meet ({error}). {_MEETING_ADVICE}"
            ) from error
        yield links


def _receive_calls(place: Place, key: str) -> Iterator[tuple[int, Connection]]:
    host, password = _host_of_rank_zero(place), secrets.token_hex()
    family = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][0]
    with socket.create_server((host if host == _LOOPBACK else "", 0), family=family) as server:
        _store().set(key, json.dumps([host, server.getsockname()[1], password]))
        server.settimeout(min(_SECONDS_TO_WARN, MEETING_SECONDS))
        deadline, missing = time.monotonic() + MEETING_SECONDS, set(range(1, place.size))
        while missing:
            try:
                link = _as_link(server.accept()[0])
            except TimeoutError:
                if time.monotonic() >= deadline:
                    raise
                log.warning("Waiting for rank %d. %s", min(missing), _MEETING_ADVICE)
                continue
            deliver_challenge(link, password.encode())
            answer_challenge(link, password.encode())
            rank = link.recv()
            missing.remove(rank)
            yield rank, link


def _call(place: Place, key: str) -> Iterator[tuple[int, Connection]]:
    _store().wait([key], timedelta(seconds=MEETING_SECONDS))
    host, port, password = json.loads(_store().get(key))
    link = _as_link(socket.create_connection((host, port), timeout=MEETING_SECONDS))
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
    """Kept for good, since this process may be its server."""
    return next(distributed.rendezvous("env://", timeout=timedelta(seconds=MEETING_SECONDS)))[0]
