"""What Ray's workers and a launcher's ranks share: dividing requests, and gathering replies."""

import json
import sys
import time
import traceback
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import cycle, groupby, islice, zip_longest
from math import ceil
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple, TypeVar

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.corrections import corrections_of
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.images import bytes_of, is_pillow_image
from lm_eval.core.records import Chat, EncodedImage, Generation, Prompt, Reply, Request, RequestKind
from lm_eval.core.secrets import redact

Chunk = Sequence[Request]

# Slowest first, so that the run ends on chunks that are quick.
_KINDS: tuple[RequestKind, ...] = ("generate_until", "loglikelihood_rolling", "loglikelihood")
_LARGEST_CHUNK = 2048


def cut_into_chunks(requests: Sequence[Request], workers: int, batch: int) -> list[Chunk]:
    """Large chunks first, then smaller ones, so that workers of any speed finish together.

    A chunk fills a worker's `batch`, unless that would leave another worker with nothing.
    """
    chunks: list[Chunk] = []
    for of_kind in _by_kind(requests):
        ordered = sorted(of_kind, key=_text)
        texts = list(map(_text, ordered))
        smallest = min(batch, ceil(len(texts) / workers))
        start = 0
        while start < len(texts):
            share = min((len(texts) - start) // (2 * workers), _LARGEST_CHUNK)
            end = _end_of_chunk(texts, start, max(share, smallest))
            chunks.append(ordered[start:end])
            start = end
    return chunks


def equal_shards(requests: Sequence[Request], shards: int) -> list[Chunk]:
    """As many of each kind in every shard, for models whose ranks wait for one another.

    Short shards are padded, so a request may be in several places.
    """
    dealt: list[list[Request]] = [[] for _ in range(shards)]
    for of_kind in _by_kind(requests):
        shares: list[list[Request]] = [[] for _ in range(shards)]
        for _, of_document in groupby(of_kind, key=lambda r: (r.id.task, r.id.doc_id)):
            min(shares, key=len).extend(of_document)
        longest = max(map(len, shares))
        for shard, share in zip(dealt, shares, strict=True):
            shard += islice(cycle(share or of_kind), longest)
    return list(dealt)


def _by_kind(requests: Sequence[Request]) -> Iterator[list[Request]]:
    return filter(None, ([r for r in requests if r.kind == kind] for kind in _KINDS))


def _text(request: Request) -> str:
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


def for_sending(requests: Sequence[Request]) -> Sequence[Request]:
    """Pickling decodes a picture, to a hundred times its size, so a document's go as bytes."""
    if "PIL.Image" not in sys.modules:
        return requests
    docs = {id(request.doc): request.doc for request in requests}
    encoded = {key: _encoded(doc) for key, doc in docs.items()}
    return [replace(request, doc=encoded[id(request.doc)]) for request in requests]


def _encoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_encoded, value))
    return bytes_of(value) if is_pillow_image(value) else value


# Likelihoods come by the thousand, so they share a message.
_REPORT_INTERVAL_SECONDS = 0.1


class Status(NamedTuple):
    execution: Mapping[str, Any]
    model_info: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Report:
    replies: list[tuple[int, Reply]]  # by position in the chunk
    status: Status | None = None  # comes with a chunk's last report, and with no other


@dataclass(frozen=True, slots=True)
class RemoteError:
    """An exception as text, since its class may not survive the trip."""

    message: str
    is_usage: bool

    @classmethod
    def of(cls, error: BaseException, place: str) -> "RemoteError":
        if isinstance(error, EvalError):
            return cls(redact(str(error)), isinstance(error, UsageError))
        trace = "".join(traceback.format_exception(error)).rstrip()
        return cls(redact(f"Unexpected failure in {place}.\n{trace}"), is_usage=False)

    def as_error(self) -> EvalError:
        return (UsageError if self.is_usage else EvalError)(self.message)


def answer_chunk(backend: Backend, chunk: Chunk) -> Iterator[Report]:
    positions = {request: position for position, request in enumerate(chunk)}
    held: list[tuple[int, Reply]] = []
    sent_at = time.monotonic()
    try:
        for request, reply in backend.stream(chunk):
            held.append((positions[request], reply))
            if request.generation or time.monotonic() - sent_at > _REPORT_INTERVAL_SECONDS:
                yield Report(held)
                held, sent_at = [], time.monotonic()
    except Exception:
        yield Report(held)
        raise
    yield Report(held, Status(backend.get_execution_info(), backend.get_model_info()))


def on_gpu(run: RunConfig, number: int) -> RunConfig:
    """A command that names a GPU means each copy's own."""

    def moved(device: Any) -> Any:
        return f"cuda:{number}" if str(device).startswith("cuda") else device

    arguments = {k: moved(v) if k == "device" else v for k, v in run.model_args.items()}
    return run.model_copy(update={"device": moved(run.device), "model_args": arguments})


def check_same_model(ours: Mapping[str, Any] | None, theirs: Mapping[str, Any] | None) -> None:
    """One name can mean other weights on another machine. The driver needs no GPU of its own."""
    first, second = (json.loads(json.dumps(each or {}, default=str)) for each in (ours, theirs))
    keys = (first.keys() | second.keys()) - {"device"}
    if differing := sorted(key for key in keys if first.get(key) != second.get(key)):
        raise UsageError(
            f"The workers don't all see the same model; they differ in {', '.join(differing)}. "
            "Give every machine the same packages, and name a revision on the hub or a folder "
            "that they share."
        )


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
        self, replica: Hashable, chunk: Chunk, reports: Iterable[Report]
    ) -> Iterator[Answered]:
        for report in reports:
            if report.status:
                self._statuses[replica] = report.status
            for position, reply in report.replies:
                yield chunk[position], reply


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


T = TypeVar("T")


def merge(
    remote: Sequence[Iterable[T]], local: Iterable[T], stop: Callable[[], None]
) -> Iterator[T]:
    """Each of `remote` gets a thread, and `stop` must make them end.

    `local` stays on this thread, where a model finds its device, its autocast and Ctrl-C.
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
