"""Decoding steps replayed from CUDA graphs, one for each of a few batch sizes."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from lm_eval.inference.attention.plan import Arrays, Tensors
from lm_eval.inference.transfer import upload

Replay = Callable[[], object]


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

    def __init__(self, device: torch.device, most_rows: int) -> None:
        self._device, self._most_rows = device, bucket(most_rows)
        self._graphs: dict[int, _Graph] = {}
        self._logits: Tensor | None = None
        # No graph's temporaries outlive its replay, so all can share one memory pool.
        # They share it only if they are captured on one stream.
        if device.type == "cuda":
            self._memory, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def run(
        self, size: int, arrays: Arrays, growing: set[Hashable], step: Callable[[Tensors], Tensor]
    ) -> Tensor:
        """The logits of `step`, until the next run. Only the `growing` arrays vary in length."""
        graph = self._graphs.get(size)
        if graph and all(len(arrays[name]) <= len(graph.inputs[name]) for name in growing):
            for name, array in arrays.items():
                graph.inputs[name][: len(array)].copy_(upload(array, self._device))
            graph.replay()
        else:
            inputs = {name: upload(array, self._device) for name, array in arrays.items()}
            for name, tensor in inputs.items():
                inputs[name] = torch.cat([tensor] * (4 if name in growing else 1))

            def call() -> None:
                logits = step(inputs)
                if self._logits is None:
                    self._logits = logits.new_empty(self._most_rows, logits.shape[1])
                self._logits[:size].copy_(logits)

            call()  # the step itself, and the warm-up: a capture runs nothing
            self._graphs[size] = _Graph(inputs, self._capture(call))
        assert self._logits is not None
        return self._logits[:size]

    def _capture(self, call: Replay) -> Replay:
        if self._device.type != "cuda":
            return call
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as a trainer's data loader, may go on using the device.
        with torch.cuda.graph(graph, self._memory, self._stream, capture_error_mode="thread_local"):
            call()
        return graph.replay
