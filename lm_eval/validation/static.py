"""The checks of a task that load no data and import none of its code."""

import ast
import inspect
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from lm_eval.config.loader import ConfigError, FunctionRef, Key, Problem, Settings, Source
from lm_eval.config.schema import parse_settings
from lm_eval.config.task import FilterStep, MetricConfig, TaskConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import Generation
from lm_eval.scoring.aggregations import AGGREGATIONS
from lm_eval.scoring.filters import FILTERS
from lm_eval.scoring.metrics import METRICS, build_metric, metric_name
from lm_eval.task.index import find_module
from lm_eval.task.plan import TaskPlan
from lm_eval.task.reader import DocField, DocReader


@dataclass(slots=True)
class Findings:
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Note what the engine refuses inside, and carry on after the block."""
        try:
            yield
        except ConfigError as error:
            self.errors += error.problems
        except UsageError as error:
            self.errors.append(Problem(str(error)))


@dataclass(slots=True)
class Report:
    """Many tasks may include one mistake. Each problem appears once, with the names it affects."""

    errors: dict[Problem, list[str]] = field(default_factory=dict)
    warnings: dict[Problem, list[str]] = field(default_factory=dict)
    tasks: dict[str, bool] = field(default_factory=dict)  # whether each has no error
    groups: dict[str, bool] = field(default_factory=dict)
    example: TaskPlan | None = None  # of the first task that could be planned

    def add(self, findings: Findings, name: str | None = None) -> None:
        _file_under(self.errors, findings.errors, name)
        _file_under(self.warnings, findings.warnings, name)


def _file_under(
    found: dict[Problem, list[str]], problems: Iterable[Problem], name: str | None
) -> None:
    for problem in problems:
        names = found.setdefault(problem, [])
        if name and name not in names:
            names.append(name)


class Salvaged(NamedTuple):
    config: TaskConfig
    settings: Settings  # with misspelt keys put right, and nothing left out
    broken: frozenset[str]  # the keys that `config` lacks because their values don't fit


@dataclass(frozen=True, slots=True)
class _RespeltSource(Source):
    """Reports a corrected key under the spelling that its file has."""

    written: Mapping[str, str] = field(default_factory=dict)

    def file_of(self, key: str) -> Path | None:
        return Source.file_of(self, self.written.get(key, key))

    def problem(self, key: Key, cause: str) -> Problem:
        steps: list[str | int] = [key] if isinstance(key, str) else list(key)
        steps[:1] = [self.written.get(str(step), str(step)) for step in steps[:1]]
        return Source.problem(self, steps, cause)


def salvage(name: str, settings: Settings, findings: Findings) -> Salvaged:
    try:
        return Salvaged(parse_settings(TaskConfig, settings), settings, frozenset())
    except ConfigError as error:
        findings.errors += error.problems
    settings = _respell(settings)
    values, broken = {"task": name}, set()
    for key, value in settings.values.items():
        if key not in TaskConfig.model_fields:
            continue
        try:
            parse_settings(TaskConfig, Settings({"task": name, key: value}, settings.source))
        except ConfigError as error:
            findings.errors += error.problems
            broken.add(key)
        else:
            values[key] = name if key == "task" else value
    return Salvaged(TaskConfig.model_validate(values), settings, frozenset(broken))


def _respell(settings: Settings) -> Settings:
    """Read `doc_to_txt` as `doc_to_text`, so that its value is checked too."""
    values, written = dict(settings.values), {}
    for key in settings.values:
        if key not in TaskConfig.model_fields:
            for meant in get_close_matches(key.lower(), TaskConfig.model_fields, n=1, cutoff=0.75):
                if meant not in values:
                    values[meant], written[meant] = values.pop(key), key
    return Settings(values, _RespeltSource(settings.source.path, settings.source.origins, written))


_TASKS_PACKAGE = "lm_eval.tasks."
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Module(NamedTuple):
    names: frozenset[str] | None  # None if they can't be told without running it
    registered: frozenset[str] = frozenset()  # by its `register_*` decorators, and its imports'
    failure: str | None = None  # why importing it would fail


_OPAQUE = Module(None)


class SourceReader:
    def __init__(self, task_folders: Sequence[Path]) -> None:
        """`task_folders` are where modules named `lm_eval.tasks.*` are sought."""
        self._task_folders = list(map(str, task_folders))
        self._modules: dict[Path, Module] = {}

    def registered_by(self, function: FunctionRef) -> frozenset[str]:
        """The names that importing this function would register."""
        return (self._module_of(function) or _OPAQUE).registered

    def check(self, function: FunctionRef) -> None:
        """Raises if the function could not be imported."""
        label = f"!function {function.name}"
        if not function.module:
            raise UsageError(f"{label} must have the form module.function.")
        module = self._module_of(function)
        if module is None:
            hint = did_you_mean(function.module, (p.stem for p in function.folder.glob("*.py")))
            raise UsageError(
                f"{label}: there is no {function.module}.py in {function.folder}, "
                f"and no such package.{hint}"
            )
        if module.names is not None and function.attribute not in module.names:
            raise UsageError(
                f"{label}: {function.file or function.module} has no {function.attribute!r}."
                + did_you_mean(function.attribute, module.names)
            )
        if module.failure:
            raise UsageError(f"{label}: {module.failure}")

    def _module_of(self, function: FunctionRef) -> Module | None:
        file = function.file
        return self._read(file) if file else self._find(function.module)

    def _find(self, name: str) -> Module | None:
        if name.startswith(_TASKS_PACKAGE):
            return self._find_in(name.removeprefix(_TASKS_PACKAGE), self._task_folders)
        package = name.partition(".")[0]
        if package == "lm_eval":
            return self._find_in(name, None)
        # Libraries make their names and submodules in ways that only running them shows.
        return _OPAQUE if package in sys.modules or find_module(package) else None

    def _find_in(self, name: str, folders: Sequence[str] | None) -> Module | None:
        spec = find_module(name, folders)
        if spec is None:
            return None
        is_plain = spec.origin and not spec.submodule_search_locations
        return self._read(Path(str(spec.origin))) if is_plain else _OPAQUE

    def _read(self, path: Path) -> Module:
        if path not in self._modules:
            self._modules[path] = _OPAQUE  # what an import cycle sees
            self._modules[path] = self._parse(path)
        return self._modules[path]

    def _parse(self, path: Path) -> Module:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of unknown escapes in its strings
                tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError, OSError) as error:
            return Module(None, failure=f"{path} is not valid Python: {error}.")
        registered, failure = set(_registered_names(tree)), None
        # Only the imports that always run. One in a `try` or a function may be optional.
        for statement in tree.body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                for imported in self._imports(statement, path):
                    registered |= imported.registered
                    failure = failure or imported.failure
        return Module(_defined_names(tree), frozenset(registered), failure)

    def _imports(self, statement: ast.Import | ast.ImportFrom, path: Path) -> Iterator[Module]:
        aliases = [alias.name for alias in statement.names]
        if isinstance(statement, ast.Import):
            yield from (self._import(name, 0, path) for name in aliases)
        elif statement.module is None:
            beside = [str(path.parents[statement.level - 1])]
            yield from (self._find_in(name, beside) or _OPAQUE for name in aliases)
        else:
            yield (module := self._import(statement.module, statement.level, path))
            for name in aliases if module.names is not None else ():
                if name != "*" and name not in (module.names or ()):
                    cause = f"{path} imports {name!r}, which {statement.module} does not have."
                    yield Module(None, failure=cause)

    def _import(self, name: str, level: int, path: Path) -> Module:
        beside = [str(path.parents[max(level - 1, 0)])]
        module = self._find_in(name, beside) if level else self._find(name)
        # A helper may put its own folder on `sys.path`.
        if module := module or self._find_in(name, beside):
            return module
        if level or name.startswith("lm_eval."):
            return Module(None, failure=f"{path} imports {name}, which does not exist.")
        package = name.partition(".")[0]
        return Module(None, failure=f"it needs the package {package!r}, which is not installed.")


def _defined_names(tree: ast.Module) -> frozenset[str] | None:
    names, pending = set(), list[ast.AST](tree.body)
    while pending:
        node = pending.pop()
        if isinstance(node, _SCOPES):
            names.add(node.name)
            continue
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        pending += ast.iter_child_nodes(node)
    makes_names = names & {"*", "__getattr__"} or any(map(_reaches_globals, ast.walk(tree)))
    return None if makes_names else frozenset(names)


def _reaches_globals(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr == "modules"
    return isinstance(node, ast.Global) or (
        isinstance(node, ast.Name) and node.id in ("globals", "locals", "exec")
    )


def _registered_names(tree: ast.Module) -> Iterator[str]:
    for call in ast.walk(tree):
        if not isinstance(call, ast.Call):
            continue
        if getattr(call.func, "id", getattr(call.func, "attr", "")).startswith("register_"):
            named = [word.value for word in call.keywords if word.arg in ("name", "metric")]
            for value in (*call.args, *named):
                if isinstance(value, ast.Constant) and isinstance(value.value, str):
                    yield value.value


Model = TypeVar("Model", bound=BaseModel)

TEMPLATE_KEYS = ("doc_to_text", "doc_to_target", "doc_to_choice", "gen_prefix", "description")
# The metrics that the evaluate library fetches by a bare name. Asking it would need the network.
_EVALUATE_METRICS = (
    *("accuracy", "bertscore", "bleurt", "cer", "character", "charcut_mt", "code_eval", "comet"),
    *("competition_math", "confusion_matrix", "coval", "cuad", "frugalscore", "glue"),
    *("google_bleu", "indic_glue", "mae", "mahalanobis", "mape", "mase", "matthews_correlation"),
    *("mauve", "mean_iou", "meteor", "mse", "nist_mt", "pearsonr", "poseval", "precision"),
    *("r_squared", "recall", "rl_reliability", "roc_auc", "rouge", "sacrebleu", "sari", "seqeval"),
    *("smape", "spearmanr", "squad", "squad_v2", "super_glue", "trec_eval", "wer", "wiki_split"),
    *("xnli", "xtreme_s"),
)


class WrittenChecks:
    def __init__(self, task: Salvaged, findings: Findings, registered: frozenset[str]) -> None:
        """`registered` names what the task's modules would register if they were imported."""
        self._config, self._values, self._broken = task.config, task.settings.values, task.broken
        self._source, self._findings, self._registered = task.settings.source, findings, registered

    def check(self) -> None:
        self._check_required_keys()
        for key, spec in templates_of(self._config):
            with self._findings.collect():
                DocField(spec, (), self._source, key)
        if self._config.output_type == "generate_until" and "output_type" not in self._broken:
            with self._findings.collect(), self._source.blame("generation_kwargs"):
                Generation.from_kwargs(self._config.generation_kwargs or {})
        self._check_fixed_choices()
        self._check_line_breaks()
        self._check_metrics()
        for i, pipeline in enumerate(_listed(self._values.get("filter_list"))):
            steps = pipeline.get("filter") if isinstance(pipeline, dict) else None
            for j, step in _well_formed(FilterStep, steps):
                with self._findings.collect(), self._source.blame(("filter_list", i, "filter", j)):
                    self._check_filter(step)

    def _check_required_keys(self) -> None:
        for key, cause in self._config.missing_keys.items():
            if key not in self._broken:
                self._findings.errors.append(self._source.problem(key, cause))

    def _check_fixed_choices(self) -> None:
        if isinstance(self._config.doc_to_choice, list | dict):
            fixed = {"doc_to_text": "", "doc_to_target": 0, "gen_prefix": None}
            config = self._config.model_copy(update=fixed)
            with self._findings.collect():
                DocReader(config, self._source, {}, shots=False).answer_key({})

    def _check_line_breaks(self) -> None:
        config = self._config
        stops = (config.generation_kwargs or {}).get("until")
        texts: dict[Key, list[Any]] = {
            "target_delimiter": [config.target_delimiter],
            "fewshot_delimiter": [config.fewshot_delimiter],
            ("generation_kwargs", "until"): _listed(stops) or [stops],
        }
        for key, values in texts.items():
            if any(re.fullmatch(r"(\\n)+", str(value)) for value in values):
                cause = r"\n is a backslash and an n here. For a line break, use double quotes."
                self._findings.warnings.append(self._source.problem(key, cause))

    def _check_metrics(self) -> None:
        entries = dict(_well_formed(MetricConfig, self._values.get("metric_list")))
        unused = {}
        for i, entry in entries.items():
            key = ("metric_list", i)
            with self._findings.collect(), self._source.blame(key):
                if not self._applies(entry):
                    cause = f"a {self._config.output_type} task has no {metric_name(entry)}"
                    unused[i] = self._source.problem(key, f"{cause}, so it is left out.")
            if isinstance(name := entry.aggregation, str) and name not in self._registered:
                with self._findings.collect(), self._source.blame((*key, "aggregation")):
                    AGGREGATIONS.get(name)
        if unused and unused.keys() == entries.keys() and "metric_list" not in self._broken:
            cause = f"none of these applies to {self._config.output_type} tasks."
            self._findings.errors.append(self._source.problem("metric_list", cause))
        else:
            self._findings.warnings += unused.values()

    def _applies(self, entry: MetricConfig) -> bool:
        name, config = metric_name(entry), self._config
        is_unknowable = self._broken & {"output_type", "process_results"}
        if entry.is_judged or name in self._registered or is_unknowable:
            return True
        if config.output_type == "generate_until" and not config.process_results:
            if isinstance(entry.metric, FunctionRef) or (
                entry.hf_evaluate and name != "exact_match"
            ):
                return True
            if isinstance(entry.metric, str) and name not in METRICS:
                if name in _EVALUATE_METRICS or "/" in name:
                    return True
                hint = did_you_mean(name, [*METRICS.names(), *_EVALUATE_METRICS])
                raise UsageError(f"unknown metric {name!r}.{hint}")
        # The aggregation is checked apart, so that it is not hidden by a bad name.
        if isinstance(entry.aggregation, str):
            entry = entry.model_copy(update={"aggregation": "mean"})
        return build_metric(entry, config) is not None

    def _check_filter(self, step: FilterStep) -> None:
        if not isinstance(step.function, str) or step.function in self._registered:
            return
        build, arguments = FILTERS.get(step.function), step.model_extra or {}
        try:
            build(**arguments)
        except TypeError as error:
            known = inspect.signature(build).parameters
            for name in arguments:
                if name not in known and repr(name) in str(error):
                    cause = f"the filter {step.function} takes no argument {name!r}."
                    raise UsageError(cause + did_you_mean(name, known)) from error
            raise


def templates_of(config: TaskConfig) -> Iterator[tuple[Key, str]]:
    """Each value that is a column's name or a template, with its key."""
    for key in TEMPLATE_KEYS:
        if isinstance(spec := getattr(config, key), str):
            yield key, spec
        if isinstance(spec := getattr(config.fewshot_config, key, None), str):
            yield ("fewshot_config", key), spec


def functions_in(value: Any, key: tuple[str | int, ...] = ()) -> Iterator[tuple[Key, FunctionRef]]:
    if isinstance(value, FunctionRef):
        yield key, value
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from functions_in(item, (*key, step))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _well_formed(model: type[Model], items: Any) -> Iterator[tuple[int, Model]]:
    """The schema has reported the other items."""
    for i, item in enumerate(_listed(items)):
        with suppress(ValidationError):
            yield i, model.model_validate(item)
