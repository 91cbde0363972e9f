"""What a task's `environment` makes: the tools of one episode, and their state."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from lm_eval.config.task import Limits
from lm_eval.core.records import Doc, Tool
from lm_eval.sandbox.shell import Sandbox

Method = TypeVar("Method", bound=Callable[..., Any])
# One step of a solution: a reply, or calls such as [{"name": "add", "arguments": {"n": 1}}].
SolutionStep = str | Sequence[Mapping[str, Any]]

SHELL_OUTPUT_CHARS = 10_000
_IS_TOOL = "_lm_eval_tool"


class ToolError(Exception):
    """The model's mistake. The model is told, and the episode goes on.

    Any other exception means that the environment is broken, and the document is unscored.
    """


def tool(method: Method) -> Method:
    """Offer a method to the model. Its docstring and its annotations describe it."""
    setattr(method, _IS_TOOL, True)
    return method


class Environment:
    """Each episode has an instance of its own, and a thread on which all of its methods run.

    Mark methods with `@tool`, or override `tools` and `call`. Given the same calls it should
    give the same results, since a resumed run makes them again. It gets its own copy of the
    class's attributes, unless they are annotated with `ClassVar`.
    """

    is_done = False  # a tool may set it, to end the episode
    takes_unlisted_calls = False  # whether `call` also gets names that `tools` did not give
    retries_malformed_calls = True  # if not, a reply that has one counts as text, and ends the turn

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        made, copies = super().__new__(cls), dict[int, Any]()
        for name in _state_of(cls.__mro__):
            with suppress(TypeError):  # a lock or a connection can only be meant for all
                vars(made)[name] = deepcopy(getattr(cls, name), copies)
        return made

    def __init__(self, doc: Doc) -> None:
        self.doc = doc

    def tools(self) -> Sequence[Tool]:
        """Asked before every step, so the tools may change."""
        return [_describe(method)[0] for method in _tools_of(type(self).__mro__).values()]

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """The tool's result, as text or as anything that JSON can hold."""
        _, parameters = _describe(_tools_of(type(self).__mro__)[name])
        try:
            given = parameters.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ToolError("; ".join(problems)) from error
        named = {key.removeprefix("a_"): value for key, value in vars(given).items()}
        return getattr(self, name)(**named, **given.model_extra or {})

    def end_turn(self) -> None:
        """Called each time that the model replies without a call."""

    def finish(self) -> Any:
        """The episode's outcome, as JSON. It is saved, and `process_results` scores it."""
        return None

    def solve(self) -> Iterable[SolutionStep] | None:
        """The steps that --reference_solution takes in the model's place."""
        return None

    def close(self) -> None:
        """Always called. If a run ends while a tool hangs, it is called on another thread."""


class ShellEnvironment(Environment):
    """Gives the model `bash` in a sandbox. A subclass may add tools, `finish` and `solve`."""

    limits = Limits.model_construct()  # the task's, once the instance is made

    def __init__(self, doc: Doc, sandbox: Sandbox) -> None:
        super().__init__(doc)
        self.sandbox = sandbox

    @tool
    def bash(self, command: str) -> str:
        """Run a command in a new bash shell, and get its output. Files and background processes
        last from call to call. The current folder and variables don't."""
        seconds, most = self.limits.command_seconds, self.limits.output_chars or SHELL_OUTPUT_CHARS
        result = self.sandbox.run(command, seconds=seconds, output_chars=most)
        notes = [f"[A process was ended at the limit on {result.limit}.]"] if result.limit else []
        if result.timed_out:
            notes.append(f"[The command was ended after {seconds:g} seconds.]")
        elif result.status or not result.output.strip():  # some APIs refuse an empty result
            notes.append(f"[Exit status {result.status}]")
        if notes and result.output:
            return "\n".join([result.output.removesuffix("\n"), *notes])
        return "\n".join(notes) or result.output


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def _state_of(bases: tuple[type, ...]) -> list[str]:
    """With `cart = []` in the class, every episode would add to one list."""
    members = {name: member for base in bases[::-1] for name, member in vars(base).items()}
    hints = {name: hint for base in bases for name, hint in inspect.get_annotations(base).items()}
    return [
        name
        for name, member in members.items()
        if not (name.startswith("__") or callable(member) or hasattr(type(member), "__get__"))
        and "ClassVar" not in str(hints.get(name))
    ]


@cache
def _tools_of(bases: tuple[type, ...]) -> dict[str, Callable[..., Any]]:
    members = {name: member for base in bases[::-1] for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if hasattr(member, _IS_TOOL)}


@cache
def _describe(method: Callable[..., Any]) -> tuple[Tool, type[BaseModel]]:
    name = method.__name__
    hints, fields = get_type_hints(method, include_extras=True), dict[str, Any]()
    parameters = list(inspect.signature(method).parameters.items())[1:]
    for key, parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        default = ... if parameter.default is parameter.empty else parameter.default
        # Under an alias, since pydantic keeps names such as `schema` and `copy` for itself.
        fields[f"a_{key}"] = hints.get(key, Any), Field(default, alias=key)
    is_open = any(parameter.kind is parameter.VAR_KEYWORD for _, parameter in parameters)
    config = ConfigDict(extra="allow" if is_open else "forbid")
    model = create_model(name, __config__=config, **fields)
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    del schema["title"]
    return {"name": name, "description": inspect.getdoc(method) or "", "parameters": schema}, model
