"""A document's record in a run, and the store in which such records wait for their turn."""

import pickle
import tempfile
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, NamedTuple

from lm_eval.core.files import ScratchFile
from lm_eval.core.records import (
    Chat,
    Doc,
    EncodedImage,
    Episode,
    Message,
    Reply,
    Request,
    RequestId,
    Timing,
    ToolCall,
)
from lm_eval.task.reader import AnswerKey

# The samples that are in memory at once: those that wait, or those of one window of the loop.
MEMORY_BYTES = 64 * 2**20
_CHUNK_BYTES = 2**20
# With the replies and scores that they will have.
_DOCUMENT_BYTES, _REQUEST_BYTES = 2500, 700

Queries = tuple[tuple[Request, ...], ...]  # for each query, its repeats


class Variant(NamedTuple):
    """Another way of asking a document, such as with other shots or with typos."""

    kind: str
    name: str


@dataclass(slots=True)
class DocScore:
    """One document under one filter."""

    filtered: list[Any]
    values: dict[str, Any]  # by metric
    unextracted: int = 0  # replies in which no answer was found
    caveats: tuple[str, ...] = ()
    derived_from: tuple[tuple[str, str], ...] = ()  # such as ("acc_pass@2", "acc")
    repeats: Sequence[list[Any]] = ()  # each filtered alone, where each is scored
    repeat_values: Sequence[Mapping[str, Any]] = ()  # and the values of each
    added: dict[str, Any] = field(default_factory=dict)  # the values of extensions
    shown: dict[str, Any] | None = None  # for the samples file, in place of both
    error_type: str | None = None  # the scorer's name for what is wrong with an episode


@dataclass(slots=True)
class Sample:
    """A document with its requests. The loop fills in the rest."""

    doc_id: int
    doc: Doc
    key: AnswerKey
    requests: Queries
    caveats: tuple[str, ...] = ()
    missing_target: str | None = None  # why no reply to it can be scored
    variants: dict[Variant, "Sample"] = field(default_factory=dict)
    chat: Chat | None = None  # of a first request that generates, before its template was applied
    size: int = 0  # in bytes, as `Samples` estimated it
    replies: dict[Request, Reply] = field(default_factory=dict)  # to its own requests
    scores: dict[str, DocScore] = field(default_factory=dict)  # by filter
    failure: str | None = None  # why it counts in no score
    gap: str | None = None  # why it is missing from the score of an extension
    records: dict[str, Any] = field(default_factory=dict)  # further keys for the samples file
    kept: dict[str, Any] = field(default_factory=dict)  # small values for `TaskScores.kept`
    saved: Mapping[str, Any] | None = None  # in rescoring, its line of the earlier samples file

    @property
    def own_requests(self) -> list[Request]:
        return [request for repeats in self.requests for request in repeats]

    @property
    def all_requests(self) -> list[Request]:
        """With those of its variants."""
        return [r for part in self.parts() for repeats in part.requests for r in repeats]

    @property
    def unscored(self) -> str | None:
        return self.failure or self.gap

    def parts(self) -> list["Sample"]:
        """Itself, and then its variants at any depth."""
        parts = [self]
        for variant in self.variants.values():
            parts += variant.parts()
        return parts

    def estimate_size(self) -> int:
        """About how many bytes it will take."""
        size, last = _DOCUMENT_BYTES, None
        # One field, such as a program's tests, may take megabytes.
        for value in self.doc.values() if isinstance(self.doc, dict) else ():
            if type(value) is str or type(value) is bytes:
                size += len(value)
        if self.saved:  # its line, and the replies that were read from it
            size += 2 * len(pickle.dumps(self.saved))
        if self.chat:
            size += self.requests[0][0].prompt_length
        for repeats in self.requests:
            request = repeats[0]
            size += len(repeats) * _REQUEST_BYTES + len(request.continuation)
            if request.prompt is not last:  # choices share theirs
                last = request.prompt
                size += request.prompt_length + sum(len(image.data) for image in request.images)
        return size + sum(map(Sample.estimate_size, self.variants.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        """Only samples that wait are pickled, and this is quicker than the default."""
        fields = self.doc_id, self.doc, self.key, self.requests, self.caveats, self.missing_target
        of_rescoring = (
            (None, {"replies": self.replies, "saved": self.saved}) if self.saved else None
        )
        return Sample, (*fields, self.variants, self.chat, self.size), of_rescoring


def by_variant(samples: Iterable[Sample]) -> dict[Variant, list[Sample]]:
    found: dict[Variant, list[Sample]] = {}
    for sample in samples:
        for variant, own in sample.variants.items():
            found.setdefault(variant, []).append(own)
    return found


class SampleStore:
    """Shared by a run's tasks. It keeps `MEMORY_BYTES` in memory, and the rest in a file."""

    def __init__(self) -> None:
        self.room = MEMORY_BYTES
        self._file = ScratchFile(tempfile.gettempdir(), remedy="Make room there, or set TMPDIR")

    def write(self, samples: list[Sample]) -> "_Written":
        pickled = BytesIO()
        pickler = _Pickler(pickled)
        pickler.dump(samples)
        return _Written(self._file, self._file.append(pickled.getvalue()), pickler.foreign)


class Samples:
    """A task's samples before they are asked. Going through them needs little memory.

    A sample that was on disk comes back as a new object each time, so a change to it lasts only
    through `replaced_by`.
    """

    def __init__(self, samples: Iterable[Sample], store: SampleStore | None = None) -> None:
        """Without a store, all stay in memory."""
        self._store, self._chunks = store, deque[list[Sample] | _Written]()
        self._count = self._bytes_in_memory = 0
        self.caveats: dict[str, array[int]] = defaultdict(lambda: array("q"))  # with their doc_ids
        self.missing_targets = 0
        self.has_chats = self.has_images = self.has_variants = False
        chunk, size = list[Sample](), 0
        for sample in samples:
            self._note(sample)
            chunk.append(sample)
            sample.size = sample.estimate_size()
            if (size := size + sample.size) > _CHUNK_BYTES:
                self._keep(chunk, size)
                chunk, size = [], 0
        self._keep(chunk, size)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Sample]:
        for chunk in self._chunks:
            yield from _read(chunk)

    def replaced_by(self, samples: Iterable[Sample]) -> "Samples":
        """`samples` may be made lazily from these, which are not to be used afterwards."""
        if self._store:
            self._store.room += self._bytes_in_memory
        return Samples(samples, self._store)

    def take(self) -> Iterator[Sample]:
        """Go through them for the last time, letting go of each.

        After `reorder`, one call may leave off, and the next goes on from there.
        """
        while self._chunks:
            yield from _read(self._chunks.popleft())

    def reorder(self, positions: Sequence[int]) -> None:
        """Each becomes a chunk of its own, and those that were on disk stay there."""
        store, alone = self._store, list[list[Sample] | _Written]()
        for chunk in self._chunks:
            is_written = isinstance(chunk, _Written)
            alone += (store.write([s]) if store and is_written else [s] for s in _read(chunk))
        self._chunks = deque(alone[position] for position in positions)

    def _note(self, sample: Sample) -> None:
        if not self._count:
            self.first = sample
        self._count += 1
        self.has_variants |= bool(sample.variants)
        self.missing_targets += sample.missing_target is not None
        for caveat in sample.caveats:
            self.caveats[caveat].append(sample.doc_id)
        for part in sample.parts():
            for repeats in part.requests:
                self.has_chats |= not isinstance(repeats[0].prompt, str)
                self.has_images |= bool(repeats[0].images)

    def _keep(self, chunk: list[Sample], size: int) -> None:
        if self._store and chunk and size > self._store.room:
            self._chunks.append(self._store.write(chunk))
            return
        self._chunks.append(chunk)
        self._bytes_in_memory += size
        if self._store:
            self._store.room -= size


@dataclass(frozen=True, slots=True)
class _Written:
    file: ScratchFile
    span: tuple[int, int]
    foreign: list[Any]


def _read(chunk: list[Sample] | _Written) -> list[Sample]:
    if isinstance(chunk, list):
        return chunk
    samples: list[Sample] = _Unpickler(chunk.file.read(chunk.span), chunk.foreign).load()
    return samples


_OURS = {Sample, Variant, AnswerKey, Request, RequestId, Message, ToolCall, EncodedImage}
_OURS |= {Reply, Timing, Episode}


def _foreign(position: int) -> Any:
    """Its name in a pickle marks an object that stayed in memory."""
    raise NotImplementedError


class _Pickler(pickle.Pickler):
    """Writes plain values and our records. A task's own objects may not survive pickling."""

    def __init__(self, file: BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.foreign: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) in _OURS or value is _foreign or (type(value) is type and value in _OURS):
            return NotImplemented
        self.foreign.append(value)
        return _foreign, (len(self.foreign) - 1,)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, foreign: list[Any]) -> None:
        super().__init__(BytesIO(data))
        self._foreign = foreign

    def find_class(self, module: str, name: str) -> Any:
        is_foreign = name == _foreign.__name__
        return self._foreign.__getitem__ if is_foreign else super().find_class(module, name)
