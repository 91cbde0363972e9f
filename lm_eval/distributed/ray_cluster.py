"""Starts or joins a Ray cluster, and shares its processors out among the workers."""

import logging
import os
import secrets
import site
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from math import ceil, floor, inf, prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import ray

from lm_eval.config.run import RunConfig
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.format import count

# Workers' output would land among the tables. Their warnings come with their replies instead.
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
# vLLM's and SGLang's. An engine takes the product of those given.
_GPU_FACTORS = ("tensor_parallel_size", "pipeline_parallel_size", "tp_size", "pp_size", "dp_size")


class Resources(NamedTuple):
    cpus: float
    gpus: float


@contextmanager
def open_cluster(address: str | None) -> Iterator[bool]:
    """Yield whether we started the cluster. A caller's own connection is used, and left open."""
    if ray.is_initialized():
        yield False
        return
    with ExitStack() as stack:
        if address:
            stack.callback(ray.shutdown)
            _connect(address)
        else:
            home = stack.enter_context(TemporaryDirectory(prefix="lm_eval_ray_"))
            stack.callback(ray.shutdown)
            _start(Path(home))
        yield not address


@contextmanager
def kept_private(home: Path) -> Iterator[None]:
    """Ray's processes that start in here listen on loopback alone, and call nobody."""
    # With reporting off, Ray still asks the clouds' metadata addresses which of them it is on,
    # unless it finds this file in the home folder.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        **_access_token(),
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # `pip install --user` is found through HOME
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # some releases report that reporting is off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, whatever its name says
    }
    # This process read that last variable when it imported Ray.
    no_cluster = patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    with patch.dict(os.environ, settings), no_cluster:
        yield


def worker_resources(run: RunConfig, workers: int, is_engine: bool, is_ours: bool) -> Resources:
    """What each worker gets. `is_ours` says that we started the cluster."""
    arguments = run.model_args
    on_cpu = arguments.get("device", run.device) == "cpu"
    spreads = is_ours or arguments.get("parallelize") or arguments.get("device_map")
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return share_of(
        [Resources(node.get("CPU", 0), node.get("GPU", 0)) for node in alive],
        workers,
        gpus=0 if on_cpu else gpus_named(arguments) or (1 if is_engine else None),
        most_gpus=None if spreads else 1,  # others may have a use for the rest
    )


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
    each = gpus or min(_largest_share([node.gpus for node in with_gpus], workers), most_gpus or inf)
    room = [floor(node.gpus / each) for node in with_gpus]
    if sum(room) < workers:
        sizes = " + ".join(f"{node.gpus:g}" for node in with_gpus)
        raise UsageError(
            f"There is no room for {count(workers, 'worker')} with {count(int(each), 'GPU')} each: "
            f"a worker can't span machines, and those of the cluster have {sizes} GPUs."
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


@cache
def _access_token() -> dict[str, str]:
    """Ray would look in the home folder, and a process keeps its first token for all clusters."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    if (saved := Path.home() / ".ray" / "auth_token").is_file():
        return {"RAY_AUTH_TOKEN_PATH": str(saved)}
    return {"RAY_AUTH_TOKEN": secrets.token_hex()}


def _start(home: Path) -> None:
    try:
        with kept_private(home):
            ray.init("local", include_dashboard=False, **_QUIET)
    except Exception as error:
        raise EvalError(f"Ray didn't start: {error}") from error


def _connect(address: str) -> None:
    if "://" in address or address == "local":
        raise UsageError(
            "--ray_address is `auto` or the head's HOST:PORT, given on one of the cluster's "
            "machines. From elsewhere, use `ray job submit`."
        )
    try:
        ray.init(address, **_QUIET)
    except Exception as error:
        raise UsageError(f"Can't join the Ray cluster at {address}: {error}") from error
