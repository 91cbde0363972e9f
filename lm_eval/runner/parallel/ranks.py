"""Under `torchrun` or `accelerate launch`: rank 0 runs the evaluation, and the others serve it."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, cast

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.lm import LM
from lm_eval.models import MODELS
from lm_eval.models.launcher import Place
from lm_eval.models.loading import backend_of, create_model, seed_libraries
from lm_eval.runner.parallel.links import open_links
from lm_eval.runner.parallel.replica import Failure, answer_piece, on_gpu

BUILD = "build"
_FINISHED = "finished"
# How long a rank that has failed waits for rank 0, which may be stuck in a collective with it.
_GRACE_SECONDS = 15


class RankZeroFailed(EvalError):
    """Raised in the other ranks. Rank 0 has the error itself."""


class Role(NamedTuple):
    """What a rank's model says of itself."""

    in_step: bool  # its ranks wait for one another, so their calls must match
    replica: int
    replicas: int
    identity: Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class Ranks:
    place: Place
    links: Mapping[int, Connection]

    def build(self, run: RunConfig, model: LM | None) -> tuple[Backend, Role]:
        """This rank's copy of the model."""
        model_class = MODELS.get(run.model) if model is None else type(model)
        seed_libraries(run.seed)
        if model is None:
            model = create_model(model_class, _on_own_gpu(run, model_class, self.place))
        backend = backend_of(model, run)
        in_step = capabilities_of(model).ranks_in_step
        if in_step is None:
            # Under upstream, such code sees equal calls on every rank, and may count on it.
            is_overridden = backend is not model and model.world_size > 1
            in_step = is_overridden or not isinstance(model, Backend)
        if in_step:
            replicas = int(model.world_size)
            role = Role(True, int(model.rank) if replicas > 1 else 0, replicas, None)
        else:
            role = Role(False, self.place.rank, self.place.size, backend.identity())
        if role.replica:
            seed_libraries(run.seed, offset=role.replica)
        return backend, role


@contextmanager
def lead(place: Place, evaluation: str) -> Iterator[Ranks]:
    """The other ranks serve until this ends, and then learn how it did."""
    with open_links(place) as links:
        verdict: str | Failure = _FINISHED
        try:
            for rank, link in links.items():
                if receive(link, rank) != evaluation:
                    raise UsageError(
                        f"Ranks 0 and {rank} were given different models or tasks. To let each "
                        "rank run an evaluation of its own, pass workers=1 (--workers 1)."
                    )
            yield Ranks(place, links)
        except BaseException as error:
            verdict = Failure.of(error, "rank 0")
            raise
        finally:
            for link in links.values():
                with suppress(OSError):
                    link.send(verdict)


def follow(place: Place, evaluation: str, run: RunConfig, model: LM | None) -> None:
    with open_links(place) as links:
        link = links[0]
        try:
            _send(link, evaluation)
            _serve(Ranks(place, links), run, model)
        except RankZeroFailed:
            raise
        except Exception as error:
            _send(link, Failure.of(error, f"rank {place.rank}"))
            while link.poll(_GRACE_SECONDS):
                _next_order(link)  # raises once rank 0 has taken the error over
            raise


def receive(link: Connection, rank: int) -> Any:
    """What another rank sent to rank 0."""
    try:
        message = link.recv()
    except (EOFError, OSError) as error:
        raise EvalError(f"Rank {rank} is gone. The same command resumes the run.") from error
    if isinstance(message, Failure):
        raise message.as_error()
    return message


def _serve(ranks: Ranks, run: RunConfig, model: LM | None) -> None:
    link = ranks.links[0]
    # Tasks can take long to load, and a model's constructor may wait for its other ranks.
    if _next_order(link) != BUILD:
        return
    backend, role = ranks.build(run, model)
    try:
        _send(link, role)
        while (piece := _next_order(link)) != _FINISHED:
            for report in answer_piece(backend, piece):
                if link.poll():  # in mid-piece, that can only be bad news
                    _next_order(link)
                _send(link, report)
    finally:
        if model is None:
            backend.close()


def _next_order(link: Connection) -> Any:
    try:
        order = link.recv()
    except (EOFError, OSError) as error:
        raise RankZeroFailed("Rank 0 has ended the run.") from error
    if isinstance(order, Failure):
        raise RankZeroFailed(order.message)
    return order


def _send(link: Connection, message: object) -> None:
    try:
        link.send(message)
    except OSError as error:
        raise RankZeroFailed("Rank 0 has ended the run.") from error


def _on_own_gpu(run: RunConfig, model_class: type[LM], place: Place) -> RunConfig:
    cuda = cast(Any, sys.modules["torch"]).cuda
    device = run.model_args.get("device", run.device)
    if not cuda.is_available() or not str(device or "cuda").startswith("cuda"):
        return run
    number = place.local_rank % cuda.device_count()
    cuda.set_device(number)
    with suppress(TypeError):  # the constructor takes no device
        inspect.signature(model_class).bind_partial(device=None)
        run = run.model_copy(update={"device": "cuda"})
    return on_gpu(run, number)
