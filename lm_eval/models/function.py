"""`--model function`: a Python function, plain or async, as the model."""

import asyncio
import inspect
import logging
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from copy import deepcopy
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from pydantic import Field

from lm_eval.config.functions import describe, function_name, function_source, load_function
from lm_eval.core.errors import UsageError, flags
from lm_eval.models.application import (
    INPUTS,
    OUTPUTS,
    ApplicationBackend,
    ApplicationClient,
    ApplicationOptions,
)
from lm_eval.models.remote import Json
from lm_eval.models.remote.client import ServerState
from lm_eval.models.remote.failures import CallFailure, FailureKind

log = logging.getLogger(__name__)


class FunctionOptions(ApplicationOptions):
    function: str | Callable[..., Any] | None = None
    arguments: dict[str, Any] = Field(default={}, repr=False)


class FunctionBackend(ApplicationBackend):
    how_to_take = "Give the function a parameter named {name}."

    def __init__(self, **arguments: Any) -> None:
        options = FunctionOptions.read(self.own_arguments(arguments))
        if (named := options.function) is None:
            raise UsageError(f"Name the function: {flags().model_args} function=app.py:answer.")
        self._function = load_function(named) if isinstance(named, str) else named
        self._name = named if isinstance(named, str) else function_name(named)
        self._arguments = options.arguments
        self._parameters = _parameters(self._function, self._name, options.arguments)
        wanted = set(self._parameters.values())
        parts = self._function, self._function.__call__  # type: ignore[operator]
        is_async = any(map(inspect.iscoroutinefunction, parts))
        if not (is_async or "num_concurrent" in options.model_fields_set):
            options = options.model_copy(update={"num_concurrent": 1})  # it may not be thread-safe
        super().__init__(options, wanted & {*INPUTS}, wanted - {*INPUTS})

    def described(self) -> Json:
        source = function_source(self._function)
        return {"function": self._name, "source": source, "arguments": self._arguments}

    def _new_client(self) -> ApplicationClient:
        bind = partial(_bound, self._function, self._parameters, self._arguments)
        return _FunctionClient(self.options, self._state, self._name, bind)


def _bound(
    function: Callable[..., Any], parameters: Mapping[str, str], fixed: Json, given: Json
) -> Callable[[], Any]:
    """The function with copies of its arguments, so that it can't change a document."""
    values, bound = {**given["row"], **given}, inspect.signature(function).bind_partial()
    bound.arguments.update(deepcopy({own: values[name] for own, name in parameters.items()}))
    return partial(function, *bound.args, **bound.kwargs, **fixed)


def _parameters(function: Callable[..., Any], name: str, fixed: Json) -> dict[str, str]:
    """From each parameter that we fill, to the input or the column that it gets."""
    try:
        signature = inspect.signature(function)
        signature.bind_partial(**fixed)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} can't be called with these arguments: {error}.") from error
    free = [
        each
        for each in signature.parameters.values()
        if each.name not in fixed and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if not free:
        raise UsageError(f"{name} needs a parameter: question, messages or row.")
    filled = {p.name: p.name for p in free if p.name in INPUTS or p.default is p.empty}
    if free[0].name not in INPUTS and not filled.keys() & {"question", "messages"}:
        filled[free[0].name] = "question"
    return filled


class _FunctionClient(ApplicationClient):
    """Calls a function on daemon threads. With an executor's, a hung call would prevent an exit."""

    def __init__(
        self, options: ApplicationOptions, state: ServerState, name: str, bind: Callable[..., Any]
    ) -> None:
        super().__init__(options, state, name)
        self._bind = bind
        self._idle: list[SimpleQueue[Any]] = []

    async def ask(self, given: Json) -> Mapping[str, Any]:
        returned = await self._on_a_thread(self._bind(given))
        if inspect.isawaitable(returned):
            returned = await _awaited(returned)
        if not isinstance(returned, Mapping):
            return {"text": returned}
        if returned.keys() - {*OUTPUTS}:
            raise CallFailure(
                f"A returned dict has the keys {', '.join(OUTPUTS)}, not {list(returned)!r:.80}. "
                "To answer with JSON, return it as `text`."
            )
        return returned

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().put(None)

    async def _on_a_thread(self, call: Callable[[], Any]) -> Any:
        if not self._idle:
            self._idle.append(SimpleQueue())
            threading.Thread(target=_work, args=self._idle[-1:], daemon=True).start()
        calls, result = self._idle.pop(), Future[Any]()
        result.set_running_or_notify_cancel()
        calls.put((call, result))
        try:
            return await asyncio.wrap_future(result)
        finally:
            if result.done():
                self._idle.append(calls)
            else:
                calls.put(None)


def _work(calls: SimpleQueue[Any]) -> None:
    for call, result in iter(calls.get, None):
        try:
            result.set_result(call())
        except BaseException as error:  # even sys.exit() costs only its document
            result.set_exception(_failure(error))


async def _awaited(awaitable: Any) -> Any:
    """Await it in a task of its own, so that a cancellation inside is not taken for ours."""

    async def guarded() -> Any:
        try:
            return await awaitable
        except (Exception, SystemExit) as error:
            raise _failure(error) from None

    task = asyncio.create_task(guarded())
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
    if task.cancelled():
        raise CallFailure("The function raised CancelledError.", FailureKind.TRANSIENT)
    return task.result()


def _failure(error: BaseException) -> CallFailure:
    log.debug("The function raised:", exc_info=error)
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
    # Providers' SDKs give their errors this attribute.
    is_throttled = getattr(error, "status_code", None) == 429
    kind = FailureKind.THROTTLED if is_throttled else FailureKind.TRANSIENT
    return CallFailure(f"The function failed{place} with {describe(error)}", kind)
