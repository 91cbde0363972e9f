"""Memory: how much to do at once, what to do when it runs out, and copies to and from a device."""

import gc
import heapq
import math
import mmap
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from lm_eval.inference.jobs import GenerationJob, ScoringJob

T = TypeVar("T")
R = TypeVar("R")

_MIB = 2**20
# A small `batch_size` is usually a habit from a slower harness, and this much is seldom a burden.
_CACHE_TOKENS_FLOOR = 16384
Job = TypeVar("Job", ScoringJob, GenerationJob)

_MOST_HALVINGS = 4
_FIRST_PATIENCE = 32  # results, before twice the space is tried again
_ASYNCHRONOUS = "cuda"


@dataclass(frozen=True, slots=True)
class BatchLimits:
    """For a padded batch."""

    rows: int
    tokens: int  # rows times width
    logit_rows: int


class Limits(NamedTuple):
    chunk: int  # positions in one forward pass
    logit_rows: int  # positions whose logits exist at once
    sequences: int  # decoded together
    cache_bytes: int  # for their keys and values
    cache_tokens: int  # the user's bound on the same
    padded: BatchLimits
    passes_ahead: int = 0  # started before the results of a pass are read


def choose_limits(
    device: torch.device,
    *,
    weight_bytes: int,
    hidden_size: int,
    vocabulary: int,
    batch: int,
    window: int | None,
) -> Limits:
    """`batch` bounds a padded batch's rows, and the pool to as many `window`s, if one is given."""
    if device.type == "cuda":
        free = _free_cuda_bytes(device)
        # A position's activations are about 32 hidden vectors at their widest, in the MLP.
        chunk = min(max(free // 8 // (32 * 4 * hidden_size), 256), 8192)
        logit_rows = min(max(free // 8 // (4 * vocabulary), 64), 4096)
        sequences, cache_bytes = min(logit_rows, 1024), free * 7 // 10
    else:
        # Matrix products are at full speed by 512, but a narrow model's calls still cost time.
        chunk = 1024 if hidden_size <= 1024 else 512
        logit_rows = max(64 * _MIB // (4 * vocabulary), 128)
        # A step costs little more for 16 sequences than for one, so it pays to fit that many.
        sequences, cache_bytes = 64, max(2048 * _MIB, weight_bytes // 4)
    ahead = int(device.type == "cuda")
    cache_tokens = max(batch * window, _CACHE_TOKENS_FLOOR) if window else sys.maxsize
    padded = BatchLimits(batch, 8 * chunk if ahead else 4096, 2 * logit_rows)
    return Limits(chunk, logit_rows, sequences, cache_bytes, cache_tokens, padded, ahead)


def _free_cuda_bytes(device: torch.device) -> int:
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA has an exception class for it.
    phrases = ("out of memory", "can't allocate memory", "not enough memory", "alloc_failed")
    return isinstance(error, MemoryError) or any(p in str(error).lower() for p in phrases)


def release_memory() -> None:
    """Call after the `except` block, whose traceback holds the failed pass's tensors."""
    gc.collect(1)  # the young objects only: a full scan takes as long as a pass
    torch.cuda.empty_cache()


def run_in_batches(
    items: Sequence[T],
    count_fitting: Callable[[Sequence[T]], int],
    run: Callable[[Sequence[T]], list[R]],
    largest: int,
) -> Iterator[tuple[T, R | None]]:
    """Run the leading items that fit, again and again. None marks an item too big by itself.

    Items come largest first. After running out of memory, batches are halved, and grow back by
    one with each success.
    """
    done, size = 0, largest
    while done < len(items):
        candidates = items[done : done + size]
        batch = candidates[: max(count_fitting(candidates), 1)]
        results: Sequence[R | None] | None = None
        try:
            results = run(batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if results is None:
            release_memory()
            size = max(len(batch) // 2, 1)
            if len(batch) > 1:
                continue
        else:
            size = min(size + 1, largest)
        yield from zip(batch, results or [None], strict=True)
        done += len(batch)


def run_with_backoff(
    jobs: Sequence[Job],
    limits: Limits,
    run: Callable[[list[Job], Limits], Iterator[tuple[Job, R]]],
    recover: Callable[[Exception], bool] = lambda error: False,
) -> Iterator[tuple[Job, R]]:
    """Start `run` afresh on what is left, in half the space, each time that memory runs out.

    When that stops helping, the longest jobs are left out and the rest get the whole space back.
    Every new start repeats some work, so both kinds of retry become rarer as they recur.
    Any other error is raised, unless `recover` has changed something that may have caused it.
    """
    pending = dict.fromkeys(jobs)
    halvings, patience, to_leave_out = 0, _FIRST_PATIENCE, 1
    while pending:
        finished = 0
        try:
            for job, result in run(list(pending), _halved(limits, halvings)):
                del pending[job]
                yield job, result
                finished, to_leave_out = finished + 1, 1
                if halvings and finished == patience:
                    break
            else:
                return
            halvings, patience = halvings - 1, patience * 2
            continue
        except Exception as error:
            if not is_out_of_memory(error):
                if recover(error):
                    continue
                raise
        release_memory()
        if halvings < _MOST_HALVINGS:
            halvings += 1
        elif not finished:
            for job in heapq.nlargest(to_leave_out, pending, key=lambda job: job.length):
                del pending[job]
            halvings, to_leave_out = 0, to_leave_out * 2


def _halved(limits: Limits, times: int) -> Limits:
    names = ("chunk", "logit_rows", "sequences", "cache_bytes", "cache_tokens")
    halved: dict[str, Any] = {name: getattr(limits, name) >> times or 1 for name in names}
    return limits._replace(**halved)


def untouched(shape: tuple[int, ...], like: torch.Tensor, *, huge: bool = False) -> torch.Tensor:
    """On a CPU, memory straight from the system: free until written, and returned when freed.

    `huge` pages are faster to read, but are filled whole, so a small tensor never gets them.
    """
    if like.device.type != "cpu":
        return like.new_empty(shape)
    try:
        memory = mmap.mmap(-1, math.prod(shape) * like.itemsize, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(str(error)) from error
    if huge and len(memory) >= 8 * _MIB:
        with suppress(AttributeError, OSError):  # not every system has them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=like.dtype).view(shape)


def keep_freed_memory() -> None:
    """Stop glibc from handing each layer's temporaries back, only to fault them in again.

    It keeps up to twice the largest block yet freed, counting blocks under 32 MiB.
    """
    torch.empty(31 * _MIB, dtype=torch.uint8)


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """Like the other copies here, it doesn't make the host wait for the device's queue."""
    tensor = torch.from_numpy(array)
    if device.type != _ASYNCHRONOUS:
        return tensor.to(device)
    # PyTorch reuses the pinned copy's memory only once the transfer is over.
    return tensor.pin_memory().to(device, non_blocking=True)


def upload_into(buffer: Tensor, array: NDArray[Any]) -> None:
    tensor, queued = torch.from_numpy(array), buffer.device.type == _ASYNCHRONOUS
    buffer.copy_(tensor.pin_memory() if queued else tensor, non_blocking=queued)


class Downloads(Generic[T]):
    """Results on their way to the host, each with a label, in the order of their passes."""

    def __init__(self) -> None:
        self._queue: deque[tuple[T, Tensor, Any]] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    def start(self, label: T, tensor: Tensor) -> None:
        queued = tensor.device.type == _ASYNCHRONOUS
        copy = tensor.to("cpu", non_blocking=queued)
        done = torch.cuda.current_stream(tensor.device).record_event() if queued else None
        self._queue.append((label, copy, done))

    def collect(self, *, leave: int) -> Iterator[tuple[T, NDArray[Any]]]:
        """Wait for all but the newest `leave`, whose passes keep the device busy meanwhile.

        Taking whatever happens to be ready would let timing decide which sequences share a pass.
        """
        while len(self._queue) > leave:
            label, copy, done = self._queue.popleft()
            if done:
                done.synchronize()
            yield label, copy.numpy()
