"""Reads what a task's keys say of one document's episodes, and checks it before a run."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from lm_eval.config.loader import Key
from lm_eval.config.task import USER_OPENS, SandboxConfig, TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Doc, Tool
from lm_eval.data.conversations import read_list, read_objects, read_tools
from lm_eval.episodes.environment import Environment, ShellEnvironment
from lm_eval.sandbox.engine import EngineName, SandboxSpec
from lm_eval.sandbox.shell import Sandbox
from lm_eval.task.plan import TaskPlan
from lm_eval.task.reader import DocField

_TOOLS, _TURNS, _PROMPT = "doc_to_tools", ("user", "turns"), ("user", "prompt")
_SANDBOX, _TEXTS, _PATHS = "sandbox", ("image", "setup", "workdir"), ("files", "mounts")


class Setup(NamedTuple):
    """What a document's episodes start from."""

    config: TaskConfig
    doc: Doc
    tools: tuple[Tool, ...]  # besides the environment's
    turns: tuple[str, ...]  # of a scripted user
    user_prompt: str | None  # of a simulated one
    sandbox: SandboxSpec | None
    engine: EngineName

    def new_sandbox(self) -> Sandbox | None:
        return Sandbox(self.sandbox, self.engine) if self.sandbox else None

    def new_environment(self, sandbox: Sandbox | None) -> Environment:
        # A document's episodes must not see what another of them did to its lists.
        doc, kind = deepcopy(self.doc), ShellEnvironment if sandbox else Environment
        make: Callable[..., object] = self.config.environment or kind
        made = make(doc, sandbox) if sandbox else make(doc)
        if not isinstance(made, kind):
            raise UsageError(f"expected a lm_eval.task_helpers.{kind.__name__}, not {made!r:.60}.")
        vars(made).setdefault("doc", doc)  # its __init__ may not have called ours
        if isinstance(made, ShellEnvironment):
            vars(made).setdefault("sandbox", sandbox)
            made.limits = self.config.limits
        return made


def templates_of(config: TaskConfig) -> dict[Key, Any]:
    """The keys that may hold a column, a template or a function."""
    user, sandbox = config.user, config.sandbox
    found: dict[Key, Any] = {
        _TOOLS: config.doc_to_tools,
        _TURNS: user and user.turns,
        _PROMPT: user and user.prompt,
    }
    if isinstance(sandbox, SandboxConfig):
        found |= {(_SANDBOX, key): getattr(sandbox, key) for key in _TEXTS}
        for key in (*_PATHS, "env"):
            found |= {(_SANDBOX, key, name): text for name, text in getattr(sandbox, key).items()}
    return found


class SetupReader:
    """Making one reads every document's setup and tries the first environment, as a check."""

    def __init__(self, plan: TaskPlan, engine: EngineName) -> None:
        task = plan.task
        self.config, self._source, self._engine = task.config, task.source, engine
        _check_shots(plan)
        self._fields = {
            key: DocField(spec, task.reader.first, task.source, key)
            for key, spec in templates_of(task.config).items()
        }
        for field in self._fields.values():
            if hint := field.misspelling:
                raise field.error(f"there is no column {field.spec!r}. {hint}")
        for sample in plan.samples:
            self(sample.doc)
        self.first_tools = self._all_tools(self(plan.samples.first.doc))

    def __call__(self, doc: Doc) -> Setup:
        said = self._tools(doc), self._turns(doc), self._prompt(doc)
        return Setup(self.config, doc, *said, self._sandbox(doc), self._engine)

    def _all_tools(self, setup: Setup) -> tuple[Tool, ...]:
        if not self.config.has_environment:
            return setup.tools
        with (
            self._source.blame("environment"),
            setup.new_sandbox() or nullcontext() as sandbox,
            closing(setup.new_environment(sandbox)) as environment,
        ):
            if not (tools := read_tools([*setup.tools, *environment.tools()])):
                raise UsageError("it has no tools. Mark its methods with @tool.")
        return tools

    def _tools(self, doc: Doc) -> tuple[Tool, ...]:
        field = self._fields[_TOOLS]
        value = field(doc)
        try:
            return () if value is None else read_tools(value)
        except UsageError as error:
            raise field.error(f"{error}.") from error

    def _turns(self, doc: Doc) -> tuple[str, ...]:
        field = self._fields[_TURNS]
        turns = [] if (value := field(doc)) is None else read_list(value)
        if turns is None or not all(isinstance(turn, str) for turn in turns):
            raise field.error(f"expected a list of texts, not {value!r:.80}.")
        return tuple(turns)

    def _prompt(self, doc: Doc) -> str | None:
        field = self._fields[_PROMPT]
        prompt: str | None = field(doc)
        if field.spec is not None and not (isinstance(prompt, str) and prompt.strip()):
            raise field.error(f"expected text, not {prompt!r:.80}.")
        return prompt

    def _sandbox(self, doc: Doc) -> SandboxSpec | None:
        if (own := self.config.sandbox) is None:
            return None
        with self._source.blame(_SANDBOX):
            spec = (
                self._render(own, doc) if isinstance(own, SandboxConfig) else own(doc, self._engine)
            )
            if not isinstance(spec, SandboxSpec):
                raise UsageError(f"expected a lm_eval.task_helpers.SandboxSpec, not {spec!r:.60}.")
            spec.check(self._engine)
        return spec

    def _render(self, own: SandboxConfig, doc: Doc) -> SandboxSpec:
        values = dict(own)
        for key in _TEXTS:
            values[key] = values[key] and self._text(doc, key)
        for key in _PATHS:
            values[key] = {inside: self._path(doc, key, inside) for inside in values[key]}
        values["env"] = {name: self._text(doc, "env", name) for name in own.env}
        return SandboxSpec(**values)

    def _text(self, doc: Doc, *key: str) -> str:
        field = self._fields[(_SANDBOX, *key)]
        if not isinstance(text := field(doc), str):
            raise field.error(f"expected text, not {text!r:.80}.")
        return text

    def _path(self, doc: Doc, *key: str) -> Path:
        field, file = self._fields[(_SANDBOX, *key)], self._source.file_of(_SANDBOX)
        folder = file.parent if file else Path()
        if not (text := self._text(doc, *key)):
            raise field.error("expected a path, not empty text.")
        path = (folder / Path(text).expanduser()).resolve()
        if text != field.spec:  # a data set may not choose among all of the user's files
            fixed = field.spec.partition("{")[0]
            within = (folder / Path(fixed[: fixed.rfind("/") + 1]).expanduser()).resolve()
            if within not in path.parents:
                raise field.error(f"a document's path must be inside {within}, unlike {text!r}.")
        return path


def check_episodes(plan: TaskPlan) -> None:
    """Raise `UsageError` unless the task's episodes, if it has any, suit some sandbox engine."""
    if not plan.task.config.has_episodes:
        return
    try:
        SetupReader(plan, "bubblewrap")
    except UsageError as error:
        if "--sandbox docker" not in str(error):
            raise
        SetupReader(plan, "docker")


def _check_shots(plan: TaskPlan) -> None:
    """A shot that answers with nothing, or with a call as text, teaches the model not to call."""
    config, target = plan.task.config, plan.samples.first.key.target
    if not config.num_fewshot or config.fewshot_config.doc_to_target is not None:
        return
    has_calls = config.doc_to_tools is not None and read_objects(target) is not None
    if target is None or has_calls or config.doc_to_text == USER_OPENS:
        raise UsageError(
            f"{config.task} has no questions with written answers to show as shots. Leave out "
            "--num_fewshot, or put num_fewshot: 0 in its file."
        )
