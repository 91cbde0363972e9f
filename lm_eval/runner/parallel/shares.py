"""How much of a Ray cluster each worker gets."""

from collections.abc import Mapping, Sequence
from math import ceil, floor, prod
from typing import Any, NamedTuple

from lm_eval.core.errors import UsageError
from lm_eval.core.format import count

# vLLM's and SGLang's. An engine takes the product of those given.
_GPU_FACTORS = ("tensor_parallel_size", "pipeline_parallel_size", "tp_size", "pp_size", "dp_size")


class Resources(NamedTuple):
    cpus: float
    gpus: float


def gpus_named(arguments: Mapping[str, Any]) -> int | None:
    """The GPUs of one copy, if the model's arguments say."""
    factors = [arguments[name] for name in _GPU_FACTORS if isinstance(arguments.get(name), int)]
    return prod(factors) if factors else None


def share_of(
    nodes: Sequence[Resources], workers: int, *, gpus: int | None, most_gpus: int | None
) -> Resources:
    """The largest equal share that fits. `gpus` is what a copy must have, if that is known."""
    with_gpus = [node for node in nodes if node.gpus]
    if gpus == 0 or not with_gpus:
        return Resources(_largest_share([node.cpus for node in nodes], workers), 0)
    each = gpus or min(
        _largest_share([node.gpus for node in with_gpus], workers), most_gpus or float("inf")
    )
    room = [floor(node.gpus / each) for node in with_gpus]
    if sum(room) < workers:
        sizes = " + ".join(f"{node.gpus:g}" for node in with_gpus)
        raise UsageError(
            f"There is no room for {count(workers, 'worker')} with {count(int(each), 'GPU')} each: "
            f"a worker can't span machines, and those at hand have {sizes} GPUs."
        )
    # Cores go with GPUs, so that no GPU is stranded on a node whose cores are all taken.
    cpus = min(node.cpus / fits for node, fits in zip(with_gpus, room, strict=True) if fits)
    return Resources(floor(cpus) or _fraction(ceil(1 / cpus) if cpus else None), each)


def _largest_share(sizes: Sequence[float], workers: int) -> float:
    """Whole units while there are enough; otherwise several workers share one."""
    for share in range(floor(max(sizes, default=0)), 0, -1):
        if sum(size // share for size in sizes) >= workers:
            return share
    units = sum(map(floor, sizes))
    return _fraction(ceil(workers / units) if units else None)


def _fraction(sharers: int | None) -> float:
    """Rounded down, since Ray counts in ten-thousandths."""
    return 1000 // sharers / 1000 if sharers else 0
