"""Chooses the speed-ups for a device and model. One that fails its check is left out."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from lm_eval.inference.architectures import is_wrapped
from lm_eval.inference.attention.reference import Attention
from lm_eval.inference.checks import check_kernel, check_passes
from lm_eval.inference.compiled import compile_layers, repays_compiling
from lm_eval.inference.cpu import fused, linear
from lm_eval.inference.cpu.attention import NativeAttention
from lm_eval.inference.cpu.output_layer import buffer_logits
from lm_eval.inference.jobs import GenerationJob, ScoringJob, Tokens, count_distinct
from lm_eval.inference.last_layer import find_last_feed_forward
from lm_eval.inference.memory import keep_freed_memory
from lm_eval.inference.network import Network
from lm_eval.inference.runner import Setup

logger = logging.getLogger(__name__)

KERNEL, COMPILED, GRAPHS = "the attention kernel", "compiled layers", "CUDA graphs"
_TYPICAL_REPLY = 1024  # tokens, for a budget above that


class Choices(NamedTuple):
    reference: bool = False  # run as on CUDA, with the reference in the kernel's place
    compile_layers: bool | None = None  # None: on CUDA, if the run is long enough


class Tuner:
    """Changes `setup` in place."""

    def __init__(self, network: Network, setup: Setup, choices: Choices) -> None:
        self.linear: type[linear.Kernel] | None = None
        self.left_out: dict[str, str] = {}  # speed-ups, each with the reason
        self._network, self._setup, self._choices = network, setup, choices
        self._on_cuda = network.device.type == "cuda"

    def describe(self) -> dict[str, Any]:
        return {
            "matmul_kernel": self.linear.name if self.linear else "default",
            "attention_kernel": self._setup.attention.name,
            "compiled_layers": bool(self._setup.compiled),
            "cuda_graphs": self._setup.graphs and self._on_cuda,
            "left_out": dict(self.left_out),
        }

    def replace_layers(self) -> None:
        """Speed-ups that reach into the model, so never for one that is someone else's."""
        network, setup, model = self._network, self._setup, self._network.model
        setup.last_feed_forward = find_last_feed_forward(model, network.config.num_hidden_layers)
        if network.device.type != "cpu":
            return
        # Adapters and quantisers read the weights of the layers that they wrap.
        if is_wrapped(model) or network.mixed_precision or self._choices.compile_layers:
            return
        self.linear = linear.fastest_kernel(network.dtype)
        if self.linear:
            linear.install(model, self.linear, network.dtype)
        keep_freed_memory()
        if network.dtype == torch.float32:
            setup.fused = buffer_logits(model.get_output_embeddings(), self.linear)
            with suppress(OSError):  # no compiler, which the attention kernel reports
                setup.fused = [*setup.fused, *fused.find_replacements(model)]

    def restore_layers(self) -> None:
        if self.linear:
            linear.uninstall(self._network.model)
        self.linear = self._setup.last_feed_forward = None
        self._setup.fused = ()

    def choose_kernel(self, sample: Tokens) -> None:
        if self._network.device.type in ("cpu", "cuda") and not self._choices.reference:
            self._try(KERNEL, sample, lambda: {"attention": self._kernel()})

    def prepare_scoring(self, jobs: Sequence[ScoringJob], sample: Tokens) -> None:
        self._compile(sample, lambda: count_distinct(job.packed for job in jobs), steps=0)

    def prepare_decoding(self, jobs: Sequence[GenerationJob], sample: Tokens, seats: int) -> None:
        replies = [min(job.budget, _TYPICAL_REPLY) for job in jobs]
        steps = max(sum(replies) // seats, max(job.budget for job in jobs) // 2)

        def count() -> int:
            return count_distinct(job.tokens().tobytes() for job in jobs) + sum(replies)

        self._compile(sample, count, steps)
        # The reference reads its lists back, which a graph can't. Off CUDA a replay is a call.
        has_kernel = type(self._setup.attention) is not Attention
        if (has_kernel if self._on_cuda else self._choices.reference) and not self._setup.graphs:
            self._try(GRAPHS, sample, lambda: {"graphs": True})

    def recover(self, error: Exception) -> bool:
        """Leave out what may have raised in mid-run, at a new size. False if nothing is left."""
        if self._setup.compiled:
            self._setup.compiled = ()
            self._leave_out(COMPILED, _describe(error))
        elif self._setup.graphs:
            self._setup.graphs = False
            self._leave_out(GRAPHS, _describe(error))
        elif self._setup.attention.name == "triton":
            self._setup.attention = Attention()
            self._leave_out(KERNEL, _describe(error))
        else:
            return False
        return True

    def _kernel(self) -> Attention:
        if not self._on_cuda:
            return NativeAttention(self._setup.layers, self._network.dtype)
        from lm_eval.inference.attention.cuda import Chip, TritonAttention

        return TritonAttention(self._setup.layers, Chip.of(self._network.device))

    def _compile(self, sample: Tokens, count_positions: Callable[[], int], steps: int) -> None:
        model, wanted = self._network.model, self._choices.compile_layers
        if self._setup.compiled or wanted is False:
            return
        if wanted or (self._on_cuda and repays_compiling(model, count_positions(), steps)):
            self._try(COMPILED, sample, lambda: {"compiled": compile_layers(model)})

    def _try(self, name: str, sample: Tokens, make: Callable[[], dict[str, Any]]) -> None:
        """Compare the setup with and without these changes, and keep them if nothing differs."""
        if name in self.left_out:
            return
        network, setup = self._network, self._setup
        try:
            with network.uncounted(), network.on_device():
                changes = make()
                fault = None
                if name == KERNEL:
                    fault = check_kernel(
                        changes["attention"], setup.layers, network.device, network.dtype
                    )
                # A pass costs a CPU too much to be spent on a kernel that was just checked.
                if not fault and (name != KERNEL or self._on_cuda):
                    fault = check_passes(replace(setup, **changes), setup, network, sample)
        except Exception as error:  # whatever it is, the reference doesn't share it
            fault = _describe(error)
        if fault:
            self._leave_out(name, fault)
            return
        for field, value in changes.items():
            setattr(setup, field, value)

    def _leave_out(self, name: str, reason: str) -> None:
        logger.warning("The run goes on more slowly, without %s: %s", name, reason)
        self.left_out[name] = reason


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
