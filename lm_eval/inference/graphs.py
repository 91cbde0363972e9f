"""Decoding steps replayed from CUDA graphs, one for each of a few batch sizes."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from lm_eval.inference import tolerance
from lm_eval.inference.attention.plan import Arrays, Tensors
from lm_eval.inference.transfer import upload, upload_into

Replay = Callable[[], object]

_CAPTURING = "cuda"
_TRIES = 2  # for each size, since the first step may wait only because it compiles
_COMPARED_LOGITS = 1024  # of each row


def bucket(rows: int) -> int:
    """Past 32, at most a fifth of the rows are padding."""
    power = max(1 << (rows - 1).bit_length(), 2)
    step = max(power // 8, min(power, 8))
    return -(-rows // step) * step


class _Graph(NamedTuple):
    inputs: Tensors
    replay: Replay


class StepGraphs:
    """On another device a replay is a plain call, through the same buffers and padding."""

    def __init__(self, device: torch.device, most_rows: int, *, repeatable: bool) -> None:
        """A `repeatable` step has the same effect when it is run twice."""
        self._device, self._most_rows, self._repeatable = device, bucket(most_rows), repeatable
        self._graphs: dict[int, _Graph] = {}
        self._waited: Counter[int] = Counter()
        self._logits: Tensor | None = None
        # No graph's temporaries outlive its replay, so all can share one memory pool.
        # They share it only if they are captured on one stream.
        if device.type == _CAPTURING:
            self._memory, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    @property
    def captured(self) -> int:
        return len(self._graphs)

    def takes(self, size: int) -> bool:
        """Not a size whose steps wait for the device, as a mixture of experts may with many rows.

        Its capture would fail, or transformers would avoid the wait with a copy of an expert's
        weights for every token.
        """
        return self._waited[size] < _TRIES

    def run(
        self, size: int, arrays: Arrays, growing: set[Hashable], step: Callable[[Tensors], Tensor]
    ) -> Tensor:
        """The logits of `step`, until the next run. Only the `growing` arrays vary in length."""
        graph = self._graphs.get(size)
        if graph and all(len(arrays[name]) <= len(graph.inputs[name]) for name in growing):
            for name, array in arrays.items():
                upload_into(graph.inputs[name][: len(array)], array)
            graph.replay()
            return self._output(size)
        inputs = {name: upload(array, self._device) for name, array in arrays.items()}
        for name, tensor in inputs.items():
            inputs[name] = torch.cat([tensor] * (4 if name in growing else 1))

        def call() -> None:
            logits = step(inputs)
            if self._logits is None:
                self._logits = logits.new_empty(self._most_rows, logits.shape[1])
            self._output(size).copy_(logits)

        # This is the step itself, and the warm-up: a capture runs nothing.
        if _waits(call, self._device):
            self._waited[size] += 1
        else:
            self._graphs[size] = _Graph(inputs, self._capture(call, size))
        return self._output(size)

    def _output(self, size: int) -> Tensor:
        assert self._logits is not None
        return self._logits[:size]

    def _capture(self, call: Replay, size: int) -> Replay:
        if self._device.type != _CAPTURING:
            return call
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as a trainer's data loader, may go on using the device.
        capture = torch.cuda.graph(graph, self._memory, self._stream, "thread_local")
        # If a capture fails, PyTorch leaves its stream the current one.
        with torch.cuda.stream(torch.cuda.current_stream()), capture:
            call()
        if self._repeatable:
            self._verify(graph.replay, self._output(size)[:, :_COMPARED_LOGITS])
        return graph.replay

    def _verify(self, replay: Replay, logits: Tensor) -> None:
        """A larger size may use other kernels, and a capture misses those on another stream."""
        expected = logits.nan_to_num(1, 1, -1)
        logits.zero_()
        replay()
        allowed = tolerance.for_a_model(self._device, logits.dtype)
        if fault := allowed.check(logits.nan_to_num(1, 1, -1), expected):
            raise RuntimeError(f"with {len(logits)} rows, {fault}")


def _waits(call: Replay, device: torch.device) -> bool:
    """Make the call, and tell whether it made the host wait for the device."""
    if device.type != _CAPTURING:
        call()
        return False
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # Not "error", which would break off a step that has changed half of its state.
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return any("synchronizing CUDA operation" in str(each.message) for each in caught)
