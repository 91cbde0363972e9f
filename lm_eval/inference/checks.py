"""Start-up checks: each speed-up is compared with its reference, on this device and model.

A check returns what is wrong, or None. Those that run the model use a real request's tokens, since
a model may be recording its inputs to calibrate.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lm_eval.inference import tolerance
from lm_eval.inference.attention.plan import Planner
from lm_eval.inference.attention.reference import Attention, Layer
from lm_eval.inference.jobs import Decoding, GenerationJob, Tokens
from lm_eval.inference.network import Network
from lm_eval.inference.runner import ModelRunner, Setup
from lm_eval.inference.scheduler import Scheduler, Step
from lm_eval.inference.transfer import upload

_WINDOW = 40  # short enough for the check's sequences to pass it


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
        if fault := tolerance.for_a_layer(device, dtype).check(ours, reference):
            return fault
    return None


def check_passes(setup: Setup, reference: Setup, network: Network, sample: Tokens) -> str | None:
    """The model's logits over a prefill and a few decoding steps, for the same tokens."""
    (ours, captured), (theirs, _) = (_run_model(s, network, sample) for s in (setup, reference))
    if setup.graphs and not reference.graphs and not captured:
        return "the model waits for the device in every step"
    return tolerance.for_a_model(network.device, network.dtype).check(ours, theirs)


def _schedule(tokens: Tokens, chunk: int) -> tuple[Scheduler, Iterator[Step]]:
    """Five sequences that fork at several depths, and end one after another."""
    prompts = [np.concatenate([tokens[: len(tokens) * i // 5], tokens[: i + 1]]) for i in range(5)]
    jobs = [GenerationJob(prompt.tolist(), 3 + i, Decoding()) for i, prompt in enumerate(prompts)]
    scheduler = Scheduler(jobs, pages=48, seats=len(jobs))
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
        arrays = planner.arrays(scheduler.table, batch.rows(), len(batch.seats))
        tensors = {name: upload(array, device) for name, array in arrays.items()}
        plan = planner.plan(tensors, len(batch.seats))
        query, key, value = (x.transpose(0, 1) for x in (query, key, value))
        outputs.append(attention.attend(query, key, value, pool, plan, layer.style))
    return torch.cat(outputs)


def _run_model(setup: Setup, network: Network, sample: Tokens) -> tuple[Tensor, int]:
    """The logits, and the number of graphs that were captured."""
    tokens = np.resize(sample, 20)
    scheduler, steps = _schedule(tokens, chunk=64)
    runner = ModelRunner(network, setup, scheduler.table, len(scheduler.jobs))
    logits = []
    for step in steps:
        logits.append(runner.logits(step.batch, step.rows).clone())
        following = tokens[step.steps + step.ranks].astype(np.int64)
        runner.remember(step.seats, upload(following, network.device))
    return torch.cat(logits), runner.graphs.captured if runner.graphs else 0
