"""Copies between the host and the device that don't make the host wait for the device's queue."""

from collections import deque
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

T = TypeVar("T")

_ASYNCHRONOUS = "cuda"


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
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
