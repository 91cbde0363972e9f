"""Chooses the speed-ups for a device and model, and compares each with its reference at start-up.

A check returns what is wrong, or None, and a speed-up that fails is left out. Checks that run the
model use a real request's tokens, since a model may be recording its inputs to calibrate.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lm_eval.core.notices import notify
from lm_eval.inference import cpu_linear as linear
from lm_eval.inference.architectures import (
    forward_hooks,
    is_foreign,
    is_hybrid,
    is_wrapped,
    text_config,
)
from lm_eval.inference.attention import Attention, Layer, Planner, Replacement
from lm_eval.inference.cpu_kernels import NativeAttention, fused_steps, score_targets
from lm_eval.inference.cpu_linear import buffer_logits
from lm_eval.inference.jobs import Decoding, GenerationJob, ScoringJob, Tokens, count_distinct
from lm_eval.inference.memory import keep_freed_memory, upload
from lm_eval.inference.model_runner import (
    ModelRunner,
    PagedRunner,
    Setup,
    find_last_blocks,
    layer_tolerance,
    model_tolerance,
)
from lm_eval.inference.scheduler import Scheduler, Step

KERNEL, COMPILED, GRAPHS = "the attention kernel", "compiled layers", "CUDA graphs"
_TYPICAL_REPLY = 1024  # tokens, for a budget above that
_WINDOW = 40  # short enough for the check's sequences to pass it
# Estimates, for a device that moves 2.5 TB/s. Fusing saves about 100 bytes for each hidden value
# of a layer, and some 35 launches a layer in each decoding step.
_SECONDS_A_VALUE, _SECONDS_A_LAYER_STEP = 4e-11, 7e-5
_SECONDS_TO_COMPILE = 20


class Choices(NamedTuple):
    reference: bool = False  # run as on CUDA, with the reference in the kernel's place
    compile_layers: bool | None = None  # None: on CUDA, if the run is long enough


class Tuner:
    """Changes `setup` in place."""

    def __init__(self, runner: ModelRunner, setup: Setup, choices: Choices) -> None:
        self.linear: type[linear.Kernel] | None = None
        self.left_out: dict[str, str] = {}  # speed-ups, each with the reason
        self._runner, self._setup, self._choices = runner, setup, choices
        self._on_cuda = runner.device.type == "cuda"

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
        runner = self._runner
        # Adapters and quantisers read the weights of the layers that they wrap.
        is_bare = not (is_wrapped(runner.model) or runner.mixed_precision)
        if runner.device.type == "cpu" and is_bare and not self._choices.compile_layers:
            self._install_cpu_kernels()
        self._setup.last_blocks = find_last_blocks(runner.model)

    def _install_cpu_kernels(self) -> None:
        runner, setup, model = self._runner, self._setup, self._runner.model
        self.linear = linear.fastest_kernel(runner.dtype)
        if self.linear:
            linear.install(model, self.linear, runner.dtype)
        keep_freed_memory()
        if runner.dtype == torch.float32:
            setup.fused = buffer_logits(model.get_output_embeddings(), self.linear)
            with suppress(OSError):  # no compiler, which the attention kernel reports
                setup.fused = [*setup.fused, *fused_steps(model)]
                setup.score_kernel = score_targets

    def restore_layers(self) -> None:
        if self.linear:
            linear.uninstall(self._runner.model)
        self.linear = self._setup.score_kernel = None
        self._setup.fused = self._setup.last_blocks = ()

    def choose_kernel(self, sample: Tokens) -> None:
        if self._runner.device.type in ("cpu", "cuda") and not self._choices.reference:
            self._try(KERNEL, sample, lambda: {"attention": self._kernel()})

    def prepare_scoring(self, jobs: Sequence[ScoringJob], sample: Tokens) -> None:
        self._compile(sample, lambda: count_distinct(job.packed for job in jobs), steps=0)

    def prepare_decoding(
        self, jobs: Sequence[GenerationJob], sample: Tokens, max_seqs: int
    ) -> None:
        replies = [min(job.budget, _TYPICAL_REPLY) for job in jobs]
        steps = max(sum(replies) // max_seqs, max(job.budget for job in jobs) // 2)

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
            return NativeAttention(self._setup.layers, self._runner.dtype)
        from lm_eval.inference.cuda_kernels import Chip, TritonAttention

        return TritonAttention(self._setup.layers, Chip.of(self._runner.device))

    def _compile(self, sample: Tokens, count_positions: Callable[[], int], steps: int) -> None:
        model, wanted = self._runner.model, self._choices.compile_layers
        if self._setup.compiled or wanted is False:
            return
        if wanted or (self._on_cuda and repays_compiling(model, count_positions(), steps)):
            self._try(COMPILED, sample, lambda: {"compiled": _compile_layers(model)})

    def _try(self, name: str, sample: Tokens, make: Callable[[], dict[str, Any]]) -> None:
        """Compare the setup with and without these changes, and keep them if nothing differs."""
        if name in self.left_out:
            return
        runner, setup = self._runner, self._setup
        try:
            with runner.uncounted(), runner.on_device():
                changes = make()
                fault = None
                if name == KERNEL:
                    fault = check_kernel(
                        changes["attention"], setup.layers, runner.device, runner.dtype
                    )
                # A pass costs a CPU too much to be spent on a kernel that was just checked.
                if not fault and (name != KERNEL or self._on_cuda):
                    fault = _check_passes(replace(setup, **changes), setup, runner, sample)
        except Exception as error:  # whatever it is, the reference doesn't share it
            fault = _describe(error)
        if fault:
            self._leave_out(name, fault)
            return
        for field, value in changes.items():
            setattr(setup, field, value)

    def _leave_out(self, name: str, reason: str) -> None:
        notify("speed_up_left_out", name=name, reason=reason.removesuffix("."))
        self.left_out[name] = reason


@torch.no_grad()
def check_kernel(
    kernel: Attention, layers: list[Layer], device: torch.device, dtype: torch.dtype
) -> str | None:
    """Random keys for a tree of prompts and a few decoding steps, in each kind of layer."""
    kinds = {(*layer[:4], *layer.style[1:3], layer.style.sinks is None): layer for layer in layers}
    for layer in kinds.values():
        window = layer.style.window and min(layer.style.window, _WINDOW)
        layer = layer._replace(style=layer.style._replace(window=window))
        ours, reference = [
            _attend_at_random(attention, layer, device, dtype)
            for attention in (kernel, Attention())
        ]
        if fault := layer_tolerance(device, dtype).check(ours, reference):
            return fault
    return None


def _check_passes(
    setup: Setup, reference: Setup, runner: ModelRunner, sample: Tokens
) -> str | None:
    """The model's logits over a prefill and a few decoding steps, for the same tokens."""
    (ours, captured), (theirs, _) = (_run_model(s, runner, sample) for s in (setup, reference))
    if setup.graphs and not reference.graphs and not captured:
        return "the model waits for the device in every step"
    return model_tolerance(runner.device, runner.dtype).check(ours, theirs)


def _schedule(tokens: Tokens, chunk: int) -> tuple[Scheduler, Iterator[Step]]:
    """Five sequences that fork at several depths, and end one after another."""
    prompts = [np.concatenate([tokens[: len(tokens) * i // 5], tokens[: i + 1]]) for i in range(5)]
    jobs = [GenerationJob(prompt.tolist(), 3 + i, Decoding()) for i, prompt in enumerate(prompts)]
    scheduler = Scheduler(jobs, pages=48, max_seqs=len(jobs))
    return scheduler, iter(lambda: scheduler.next_step(chunk), None)


def _attend_at_random(
    attention: Attention, layer: Layer, device: torch.device, dtype: torch.dtype
) -> Tensor:
    generator, outputs = torch.Generator().manual_seed(0), []
    scheduler, steps = _schedule(np.arange(190, dtype=np.int32), chunk=110)
    pool = attention.allocate(
        layer, scheduler.table.size, torch.empty(0, dtype=dtype, device=device)
    )
    planner = Planner(attention.blocks(device), {layer.style.window})
    shapes = (layer.heads, layer.key_width), layer[1:3], (layer.key_heads, layer.value_width)
    for batch, *_ in steps:
        query, key, value = (
            torch.randn(heads, batch.size, width, generator=generator).to(device, dtype)
            for heads, width in shapes
        )
        query *= 2 / (layer.style.scale * layer.key_width**0.5)  # scores that single out some keys
        arrays = planner.arrays(scheduler.table, batch.rows(), len(batch.seq_ids))
        tensors = {name: upload(array, device) for name, array in arrays.items()}
        plan = planner.plan(tensors, len(batch.seq_ids))
        query, key, value = (x.transpose(0, 1) for x in (query, key, value))
        outputs.append(attention.attend(query, key, value, pool, plan, layer.style))
    return torch.cat(outputs)


def _run_model(setup: Setup, runner: ModelRunner, sample: Tokens) -> tuple[Tensor, int]:
    """The logits, and the number of graphs that were captured."""
    tokens = np.resize(sample, 20)
    scheduler, steps = _schedule(tokens, chunk=64)
    paged = PagedRunner(runner, setup, scheduler.table, len(scheduler.jobs))
    logits = []
    for step in steps:
        logits.append(paged.logits(step.batch, step.rows).clone())
        following = tokens[step.steps + step.ranks].astype(np.int64)
        paged.remember(step.seq_ids, upload(following, runner.device))
    return torch.cat(logits), paged.graphs.captured if paged.graphs else 0


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def repays_compiling(model: Any, positions: int, steps: int) -> bool:
    config = text_config(model)
    a_layer = positions * config.hidden_size * _SECONDS_A_VALUE + steps * _SECONDS_A_LAYER_STEP
    return bool(a_layer * config.num_hidden_layers > _SECONDS_TO_COMPILE)


def _compile_layers(model: Any) -> list[Replacement]:
    """Fuses norms, rotary embedding and activations. All layers share one compilation."""
    # Compiled code would run one layer's hooks and wrappers in the others too.
    if is_hybrid(model) or is_wrapped(model) or any(map(is_foreign, forward_hooks(model))):
        raise ValueError("the layers are recurrent, wrapped or hooked")
    count = text_config(model).num_hidden_layers
    lists = (m for m in model.get_decoder().children() if isinstance(m, nn.ModuleList))
    layers = next(layers for layers in lists if len(layers) == count)
    forward = torch.compile(_call, dynamic=True, fullgraph=True)
    return [Replacement(layer, "forward", partial(forward, layer)) for layer in layers]


def _call(layer: nn.Module, *arguments: Any, **named: Any) -> Any:
    return type(layer).forward(layer, *arguments, **named)
