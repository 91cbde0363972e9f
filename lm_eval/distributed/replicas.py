"""What Ray's workers and a launcher's ranks share: dividing requests, and gathering replies.

A replica is one copy of the model. The driver sends it a chunk of requests at a time, and it sends
reports back.
"""

import json
import sys
import time
import traceback
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, groupby, islice, zip_longest
from math import ceil
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple, TypeVar

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.records import Reply, Request, RequestId, RequestKind, bytes_of, is_pillow_image
from lm_eval.core.secrets import redact
from lm_eval.models.adapter import DelegatingBackend

T = TypeVar("T")
Chunk = Sequence[Request]
Answered = tuple[Request, Reply]

BATCH = 64  # the requests that keep a replica busy; a chunk ends with its batch running empty
# Slowest first, so that the run ends on chunks that are quick.
_KINDS: tuple[RequestKind, ...] = ("generate_until", "loglikelihood_rolling", "loglikelihood")
_LARGEST_CHUNK = 2048
_MOST_OF_A_FAIR_SHARE = 1.125  # to move an episode costs once, and an uneven load at every step
# Likelihoods come by the thousand, so they share a message.
_REPORT_INTERVAL_SECONDS = 0.1


class ChunkReport(NamedTuple):
    replies: list[tuple[int, Reply]]  # by position in the chunk
    # These come with a chunk's last report, and with no other.
    execution_info: Mapping[str, Any] | None = None
    model_info: Mapping[str, Any] | None = None

    @property
    def is_last(self) -> bool:
        return self.execution_info is not None


class Affinity:
    """Sends an episode's steps to the replica that has its earlier turns in its cache."""

    def __init__(self) -> None:
        self._replicas: dict[RequestId, int] = {}

    def note(self, request: Request, replica: int) -> None:
        if request.keeps_prompt:
            self._replicas[request.id._replace(position=0)] = replica

    def divide(
        self, requests: Sequence[Request], workers: int, batch: int
    ) -> tuple[dict[int, Chunk], list[Chunk]]:
        """A chunk for each replica that has episodes, and the chunks that any may take."""
        own, shared = dict[int, list[Request]](), []
        most = ceil(len(requests) / workers * _MOST_OF_A_FAIR_SHARE)
        for request in requests:
            is_later_step = request.keeps_prompt and request.id.position
            replica = self._replicas.get(request.id._replace(position=0)) if is_later_step else None
            if replica is None or len(own.get(replica, ())) >= most:
                shared.append(request)
            else:
                own.setdefault(replica, []).append(request)
        return dict(own), cut_into_chunks(shared, workers, batch)

    def forget(self, replica: int | None = None) -> None:
        """Free the episodes of a replica that has lost its cache, or with None those of all."""
        for episode, own in list(self._replicas.items()):
            if replica in (None, own):
                self._replicas.pop(episode, None)  # each replica has a thread


class ReplicatedBackend(DelegatingBackend):
    """Replies come from the replicas, and all that needs no weights from the `inner` backend.

    That includes the identity, so a run resumes on any number of workers.
    """

    def __init__(self, inner: Backend, workers: int) -> None:
        super().__init__(inner)
        self._workers = workers
        self._last_reports: dict[int, ChunkReport] = {}
        self._affinity = Affinity()

    def get_model_info(self) -> Mapping[str, Any]:
        """A replica that has loaded the weights knows best."""
        report = next(iter(self._last_reports.values()), None)
        return (report and report.model_info) or self._inner.get_model_info()

    def get_execution_info(self) -> Mapping[str, Any]:
        each = [dict(report.execution_info or {}) for report in self._last_reports.values()]
        return {**combine(each), "workers": self._workers, "replicas": each}

    def _read(
        self, replica: int, chunk: Chunk, reports: Iterable[ChunkReport]
    ) -> Iterator[Answered]:
        for report in reports:
            if report.is_last:
                self._last_reports[replica] = report._replace(replies=[])
            for position, reply in report.replies:
                yield chunk[position], reply


class SerializedError(NamedTuple):
    """An exception as text, since the process that gets it may lack its class."""

    message: str
    is_usage: bool

    @classmethod
    def of(cls, error: BaseException, place: str) -> "SerializedError":
        if isinstance(error, EvalError):
            return cls(redact(str(error)), isinstance(error, UsageError))
        trace = "".join(traceback.format_exception(error)).rstrip()
        return cls(redact(f"Unexpected failure in {place}.\n{trace}"), is_usage=False)

    def as_error(self) -> EvalError:
        return (UsageError if self.is_usage else EvalError)(self.message)


def answer_chunk(backend: Backend, chunk: Chunk) -> Iterator[ChunkReport]:
    """In a replica, answer a chunk and yield the reports to send back."""
    positions = {request: position for position, request in enumerate(chunk)}
    held: list[tuple[int, Reply]] = []
    sent_at = time.monotonic()
    try:
        for request, reply in backend.stream(chunk):
            held.append((positions[request], reply))
            if request.generation or time.monotonic() - sent_at > _REPORT_INTERVAL_SECONDS:
                yield ChunkReport(held)
                held, sent_at = [], time.monotonic()
    except Exception:
        yield ChunkReport(held)
        raise
    yield ChunkReport(held, backend.get_execution_info(), backend.get_model_info())


def cut_into_chunks(requests: Sequence[Request], workers: int, batch: int) -> list[Chunk]:
    """Large chunks first, then smaller ones, so that workers of any speed finish together.

    A chunk fills a worker's `batch`, unless that would leave another worker with nothing.
    """
    chunks: list[Chunk] = []
    for of_kind in _by_kind(requests):
        ordered = sorted(of_kind, key=_prompt_text)
        texts = list(map(_prompt_text, ordered))
        smallest = min(batch, ceil(len(texts) / workers))
        start = 0
        while start < len(texts):
            share = min((len(texts) - start) // (2 * workers), _LARGEST_CHUNK)
            end = _end_of_chunk(texts, start, max(share, smallest))
            chunks.append(ordered[start:end])
            start = end
    return chunks


def equal_shards(requests: Sequence[Request], count: int) -> list[Chunk]:
    """As many of each kind in every shard, for models whose ranks wait for one another.

    Short shards are padded, so a request may be in several places.
    """
    padded: list[list[Request]] = [[] for _ in range(count)]
    for of_kind in _by_kind(requests):
        shares: list[list[Request]] = [[] for _ in range(count)]
        for _, of_document in groupby(of_kind, key=lambda r: (r.id.task, r.id.doc_id)):
            min(shares, key=len).extend(of_document)
        longest = max(map(len, shares))
        for shard, share in zip(padded, shares, strict=True):
            shard += islice(cycle(share or of_kind), longest)
    return list(padded)


def merge(
    remote: Sequence[Iterable[T]], local: Iterable[T], stop: Callable[[], None]
) -> Iterator[T]:
    """Read several blocking iterators as one. Each of `remote` gets a thread.

    `stop` must make those end. `local` stays on this thread, where a model finds its device, its
    autocast and Ctrl-C.
    """
    arrived: SimpleQueue[tuple[T] | BaseException | None] = SimpleQueue()  # None: one has ended
    running = len(remote)

    def pump(source: Iterable[T]) -> None:
        try:
            for item in source:
                arrived.put((item,))
            arrived.put(None)
        except BaseException as error:
            arrived.put(error)

    def drain(*, wait: bool) -> Iterator[T]:
        nonlocal running
        while running and (wait or not arrived.empty()):
            event = arrived.get()
            if isinstance(event, BaseException):
                raise event
            running -= event is None
            yield from event or ()

    threads = [Thread(target=pump, args=(source,), daemon=True) for source in remote]
    for thread in threads:
        thread.start()
    try:
        for item in local:
            yield item
            yield from drain(wait=False)
        yield from drain(wait=True)
    except (Exception, KeyboardInterrupt):
        # What has arrived is paid for, and belongs in the journal.
        events = [arrived.get() for _ in range(arrived.qsize())]
        yield from (event[0] for event in events if isinstance(event, tuple))
        raise
    finally:
        stop()
        for thread in threads:
            thread.join()


def for_sending(requests: Sequence[Request]) -> Sequence[Request]:
    """Pickling decodes a picture, to a hundred times its size, so a document's go as bytes."""
    if "PIL.Image" not in sys.modules:
        return requests
    docs = {id(request.doc): request.doc for request in requests}
    encoded = {key: _with_image_bytes(doc) for key, doc in docs.items()}
    return [replace(request, doc=encoded[id(request.doc)]) for request in requests]


def on_gpu(run: RunConfig, number: int) -> RunConfig:
    """Replace any GPU that the run names with the replica's own."""

    def moved(device: Any) -> Any:
        return f"cuda:{number}" if str(device).startswith("cuda") else device

    arguments = {k: moved(v) if k == "device" else v for k, v in run.model_args.items()}
    return run.model_copy(update={"device": moved(run.device), "model_args": arguments})


def check_same_model(ours: Mapping[str, Any] | None, theirs: Mapping[str, Any] | None) -> None:
    """Compare identities, since one name can mean other weights on another machine.

    The device is left out, because the driver needs no GPU of its own.
    """
    first, second = (json.loads(json.dumps(each or {}, default=str)) for each in (ours, theirs))
    keys = (first.keys() | second.keys()) - {"device"}
    if differing := sorted(key for key in keys if first.get(key) != second.get(key)):
        raise UsageError(
            f"The workers don't all see the same model; they differ in {', '.join(differing)}. "
            "Give every machine the same packages, and name a revision on the hub or a folder "
            "that they share."
        )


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


def _by_kind(requests: Sequence[Request]) -> Iterator[list[Request]]:
    return filter(None, ([r for r in requests if r.kind == kind] for kind in _KINDS))


def _prompt_text(request: Request) -> str:
    prompt = request.prompt
    return prompt if isinstance(prompt, str) else "\n".join(turn.content for turn in prompt)


def _end_of_chunk(texts: Sequence[str], start: int, size: int) -> int:
    """Go up to a quarter beyond `size`, to cut where neighbours have the least in common."""
    last = start + size - 1
    beyond = last + 1 + size // 4
    if beyond >= len(texts):
        return len(texts)
    if texts[last] == texts[beyond]:
        # One prompt's choices or draws. Some tasks have one prompt for all, which must be cut.
        end = bisect_right(texts, texts[last], beyond)
        return end if end - start < 2 * size else last + 1
    # In sorted texts, no two neighbours share less than the two ends do.
    pairs = zip_longest(texts[last], texts[beyond])
    width = next(width for width, (ours, theirs) in enumerate(pairs, 1) if ours != theirs)
    return bisect_right(texts, texts[last][:width], last, beyond, key=lambda text: text[:width])


def _with_image_bytes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_image_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_image_bytes, value))
    return bytes_of(value) if is_pillow_image(value) else value
