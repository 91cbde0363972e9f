"""Carries out an episode's calls, on a thread of its own, so that a slow tool holds up no other."""

import asyncio
import inspect
import json
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import nullcontext, suppress
from dataclasses import asdict, fields, is_dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_jsonable_python

from lm_eval.config.functions import describe
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Reply, Request, RequestId, Tool, ToolCall
from lm_eval.core.secrets import redact_known
from lm_eval.data.conversations import read_tools
from lm_eval.episodes.environment import SHELL_OUTPUT_CHARS, Environment, SolutionStep, ToolError
from lm_eval.episodes.setup import Setup
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.loop import Steps, result_of
from lm_eval.runner.resume import RunJournal
from lm_eval.sandbox.containers import content_hash
from lm_eval.sandbox.engine import SandboxError, shortened
from lm_eval.sandbox.shell import MissingFile

T = TypeVar("T")
Job = Callable[[Environment], T]


class EpisodeFailure(Exception):
    """Something other than the model went wrong, so the episode says nothing of the model."""


class ToolResult(NamedTuple):
    text: str
    is_error: bool = False


class Replay:
    """Saves what a shell's environment answers, since the same command may print something else.

    A resumed run gets the saved answers, so its prompts are the same, and the model's replies are
    in the journal too. No sandbox starts until something new is asked. The key of each answer
    holds all that was asked and answered before it.
    """

    def __init__(self, journal: RunJournal, setup: Setup, episode: object) -> None:
        """`episode` is any JSON that tells it from the run's other episodes."""
        assert journal.file is not None
        self.was_rebuilt = False
        self._journal, self._setup, self._episode = journal.file, setup, episode
        self._model_args = journal.run.model_args.keys() - journal.run.metadata.keys()
        self._key = ""
        self._skipped: list[tuple[list[Any], Job[Any]]] = []

    def answer(
        self, asked: list[Any], job: Job[Any], environment: Callable[[], Environment]
    ) -> Any:
        """What `job` gives, which is JSON. `asked` is its name, and then its arguments."""
        self._key = fingerprint([self._key or self._first_key(), asked])
        request = Request(RequestId("", 0), "generate_until", self._key)
        if saved := self._journal.recall([request]).get(request):
            text = str(saved.reply.value)
            self._skipped.append((asked, job))
        else:
            for earlier, again in self._skipped:
                again(environment())
                self.was_rebuilt |= earlier[0] == "call"
            self._skipped.clear()
            text = json.dumps([job(environment()), self.was_rebuilt])
            self._journal.record(request, Reply(text))
            self._journal.commit()
        self._key = fingerprint([self._key, text])
        value, self.was_rebuilt = json.loads(text)
        return value

    def _first_key(self) -> str:
        """With the run's start, so that neither --use_cache nor --fresh gets another run's."""
        setup, spec = self._setup, self._setup.sandbox
        assert spec is not None
        copied = [content_hash(Path(path)) for path in spec.files.values()]
        code = [content_hash(file) for file in _source_files(setup.config.environment)]
        episode = [self._journal.started, self._episode, setup.doc, setup.tools]
        # A task's metadata holds the model's arguments too, and their pace may change on resuming.
        metadata = {k: v for k, v in setup.config.metadata.items() if k not in self._model_args}
        settings = [asdict(spec), setup.engine, setup.config.limits, metadata]
        return fingerprint([episode, settings, copied, code])


class ToolRunner:
    """Every use of one episode's environment goes through this."""

    def __init__(self, setup: Setup, replay: Replay | None = None) -> None:
        self.is_done = self._hangs = False
        self._setup, self._replay, self._sandbox = setup, replay, setup.new_sandbox()
        self._made: Environment | None = None
        self._tools: tuple[Tool, ...] = ()
        self._asked, self._abandoned = (Future[Any](), time.monotonic()), threading.Event()
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        # Not an executor's thread, since Python would wait at exit for a tool that hangs.
        self._thread = threading.Thread(target=self._work, name="lm_eval-tools", daemon=True)

    @property
    def caveats(self) -> tuple[str, ...]:
        return ("sandbox_rebuilt",) if self._replay and self._replay.was_rebuilt else ()

    def open(self) -> Steps[None]:
        self._thread.start()
        if not self._sandbox:  # there each command has a limit, and grading may take hours
            threading.Thread(target=self._watch, name="lm_eval-watch", daemon=True).start()
        yield from self._use("open", lambda own: None)

    def tools(self) -> Steps[tuple[Tool, ...]]:
        def read(own: Environment) -> tuple[Tool, ...]:
            return read_tools([*self._setup.tools, *own.tools()])

        # Marked methods never change, and a turn on the thread is much of what a step costs.
        are_fixed = getattr(type(self._made), "tools", None) is Environment.tools
        if self._replay or not (self._tools and are_fixed):
            self._tools = tuple((yield from self._use("tools", read)))
        return self._tools

    def call(self, calls: Sequence[ToolCall], tools: Sequence[Tool]) -> Steps[list[ToolResult]]:
        """In order, since one call may depend on what another did."""
        by_name = {tool["name"]: tool for tool in tools}

        def result(call: ToolCall) -> ToolResult:
            job = partial(self._result, call=call, tools=by_name)
            return ToolResult(*self._answer(["call", call.name, call.arguments], job))

        return self._run(lambda: list(map(result, calls)))

    def retries_malformed_calls(self) -> Steps[bool]:
        return self._use("retries", lambda own: own.retries_malformed_calls)

    def end_turn(self) -> Steps[None]:
        yield from self._use("end_turn", lambda own: _called(own.end_turn))

    def finish(self) -> Steps[Any]:
        def finish(own: Environment) -> Any:
            try:
                outcome = _called(own.finish)
            except MissingFile as error:
                if error.original is not self._sandbox:
                    raise
                return None  # the model did not write it, which must count against the model
            # Through JSON now, so that a run and its rescoring see the same outcome. A NaN,
            # which the model may have put there, becomes null.
            return json.loads(self._masked(_as_json(outcome)), parse_constant=lambda _: None)

        return self._use("finish", finish)

    def solution(self) -> Steps[list[SolutionStep]]:
        def solve(environment: Environment) -> list[SolutionStep]:
            if (steps := environment.solve()) is None:
                raise UsageError(f"The environment of {self._setup.config.task} has no solve().")
            return list(steps)

        return self._use("solve", solve)

    def close(self) -> Steps[None]:
        yield from () if self._hangs else self._run(self._close)

    def abandon(self) -> None:
        """End the thread, without waiting for a tool. It closes an environment that is open."""
        self._jobs.put((Future(), self._close))
        self._jobs.put(None)
        self._abandoned.set()
        if self._sandbox:
            self._sandbox.close()

    def wait(self, until: float) -> None:
        """For an abandoned one to close its environment. `until` is by `time.monotonic`."""
        if self._thread.is_alive():
            self._thread.join(max(until - time.monotonic(), 0))

    def close_under_its_tool(self) -> None:
        """For a tool that hangs, on another thread, which `wait` then waits for."""
        if self._made is not None:
            self._thread = threading.Thread(target=self._close, name="lm_eval-tools", daemon=True)
            self._thread.start()

    def _environment(self) -> Environment:
        if self._made is None:
            self._made = self._setup.new_environment(self._sandbox)
        return self._made

    def _close(self) -> None:
        made, self._made = self._made, None
        with self._sandbox or nullcontext():
            if made is not None:
                _called(made.close)

    def _result(self, own: Environment, call: ToolCall, tools: dict[str, Tool]) -> ToolResult:
        try:
            result = _carry_out(own, call, tools)
        except ToolError as error:
            return ToolResult(self._shortened(self._masked(f"Error: {error}")), is_error=True)
        text = self._masked(result if isinstance(result, str) else _as_json(result))
        # A command's output is cut as it arrives.
        return ToolResult(text if self._sandbox and call.name == "bash" else self._shortened(text))

    def _masked(self, text: str) -> str:
        """A tool can read the run's keys. What the task itself supplies is left as it is."""
        return redact_known(text, self._setup.doc, self._setup.sandbox)

    def _shortened(self, text: str) -> str:
        most = self._setup.config.limits.output_chars or (self._sandbox and SHELL_OUTPUT_CHARS)
        return shortened(text, most) if most else text

    def _use(self, name: str, job: Job[T]) -> Steps[T]:
        return self._run(lambda: self._answer([name], job))

    def _answer(self, asked: list[Any], job: Job[T]) -> T:
        def with_state(own: Environment) -> tuple[T, bool]:
            return job(own), bool(own.is_done)

        value: T
        if self._replay:
            value, self.is_done = self._replay.answer(asked, with_state, self._environment)
        else:
            value, self.is_done = with_state(self._environment())
        return value

    def _run(self, job: Callable[[], T]) -> Steps[T]:
        self._jobs.put((future := Future[T](), job))
        self._asked = future, time.monotonic()
        try:
            return (yield from result_of(future))
        except (UsageError, EpisodeFailure):  # every episode would meet the former
            raise
        except (Exception, SystemExit) as error:
            raise EpisodeFailure(f"the environment failed with {_with_place(error)}") from error

    def _work(self) -> None:
        for future, job in iter(self._jobs.get, None):
            with suppress(InvalidStateError):  # it came too late
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)

    def _watch(self) -> None:
        """No thread can be ended, so the episode is given up, and the run goes on without it."""
        seconds = self._setup.config.limits.tool_seconds
        cause = f"the environment did not answer in {seconds:g} seconds (tool_seconds in limits)"
        while not self._abandoned.wait(seconds / 10):
            future, began = self._asked
            if time.monotonic() - began > seconds and not future.done():
                self._hangs = True
                with suppress(InvalidStateError):
                    future.set_exception(EpisodeFailure(cause))


def _source_files(make: Any) -> list[Path]:
    """Those of a class and its bases, or of a function, and the Python beside the task's own."""
    while isinstance(make, partial):
        make = make.func
    members = [make, *(m for base in getattr(make, "__mro__", ()) for m in vars(base).values())]
    functions = [inspect.unwrap(member) for member in members if inspect.isfunction(member)]
    files = {Path(function.__code__.co_filename) for function in functions}
    return sorted({each for file in files if file.is_file() for each in file.parent.glob("*.py")})


def _carry_out(environment: Environment, call: ToolCall, tools: dict[str, Tool]) -> Any:
    if environment.is_done:
        raise ToolError("the episode has ended.")
    if (arguments := call.parsed) is None:
        raise ToolError("the call could not be read. Its arguments must be one JSON object.")
    if call.name not in tools and not environment.takes_unlisted_calls:
        raise ToolError(f"there is no tool {call.name!r}. The tools are {', '.join(tools)}.")
    try:
        return _called(environment.call, call.name, arguments)
    except (ToolError, UsageError, SandboxError):
        raise
    except Exception as error:
        # To leave such an episode unscored would drop a model's own failures from its score.
        if call.name in tools and (mistake := _misfit(call.parsed, tools[call.name]["parameters"])):
            raise ToolError(mistake) from error
        raise EpisodeFailure(
            f"the tool {call.name} failed with {_with_place(error)}. If that was the model's "
            "mistake, the tool should raise ToolError, so that the document is scored"
        ) from error


def _called(method: Callable[..., Any], *arguments: Any) -> Any:
    """An `async def` has done nothing until it is awaited."""
    result = method(*arguments)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def _with_place(error: BaseException) -> str:
    """With the last line of the task's own code, if any of it was running."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = str(Path(__file__).parents[1]), str(Path(json.__file__).parents[1]), "<"
    own = [f for f in frames if not (f.filename.startswith(ours) or "site-packages" in f.filename)]
    return describe(error) + (f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else "")


def _misfit(arguments: Any, schema: dict[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    validator = Draft202012Validator({"additionalProperties": False, **schema})
    error = best_match(validator.iter_errors(arguments))
    return error.message if error else None


def _as_json(result: Any) -> str:
    return json.dumps(result, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    """The same in every run, or a resumed one would not find its later steps."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if hasattr(value, "tolist"):
        return value.tolist()
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return to_jsonable_python(value, fallback=_as_text)


def _as_text(value: Any) -> str:
    if " at 0x" in (text := str(value)):
        raise TypeError(f"a {type(value).__name__} was returned, which is neither text nor JSON")
    return text
