"""The checks of a task that load no data and import none of its code."""

import ast
import inspect
import re
import symtable
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.util import decode_source
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from lm_eval.config import Model, parse_settings
from lm_eval.config.functions import (
    TASKS_PACKAGE,
    FunctionRef,
    describe,
    explain_lack,
    find_module,
    functions_in,
)
from lm_eval.config.loader import ConfigError, Key, Problem, Settings, Source
from lm_eval.config.task import FilterStep, MetricConfig, TaskConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import Generation
from lm_eval.episodes.setup import templates_of
from lm_eval.scoring.aggregations import AGGREGATIONS
from lm_eval.scoring.filters import FILTERS
from lm_eval.scoring.metrics import METRICS, build_metric, metric_name
from lm_eval.task.reader import DocField, DocReader
from lm_eval.task.release import provide_module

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


@dataclass(slots=True)
class Findings:
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    @contextmanager
    def collect(self, source: Source | None = None, key: Key = ()) -> Iterator[None]:
        """Records the block's `UsageError`, and goes on. With a key, any error is blamed on it."""
        try:
            with source.blame(key) if source else nullcontext():
                yield
        except UsageError as error:
            self.errors += (
                error.problems if isinstance(error, ConfigError) else [Problem(str(error))]
            )


class WrittenTask:
    """A task's keys. Each check builds one part of it, with the code that a run uses."""

    def __init__(self, name: str, settings: Settings, findings: Findings) -> None:
        self._findings, self.settings = findings, settings
        self.broken: set[str] = set()  # the keys that `config` lacks, as their values don't fit
        with findings.collect():
            self.config = parse_settings(TaskConfig, settings)
            return
        self.settings, usable = _respelt(settings), {}
        for key, value in self.settings.only(TaskConfig.model_fields).values.items():
            self.broken.add(key)
            with findings.collect():
                parse_settings(TaskConfig, Settings({"task": name, key: value}, self.source))
                self.broken.remove(key)
                usable[key] = value
        self.config = TaskConfig.model_validate({**usable, "task": name})

    @property
    def source(self) -> Source:
        return self.settings.source

    def check(self, registered: set[str]) -> None:
        """`registered` names what the task's modules would register if they were imported."""
        config, source, findings = self.config, self.source, self._findings
        for key, cause in config.missing_keys.items():
            if key not in self.broken:
                findings.errors.append(source.problem(key, cause))
        for key in TEMPLATE_KEYS:
            with findings.collect():
                DocField(getattr(config, key), (), source, key)
            of_shots = getattr(config.fewshot_config, key, None)
            with findings.collect():
                DocField(of_shots, (), source, ("fewshot_config", key))
        for place, spec in templates_of(config).items():
            with findings.collect():
                DocField(spec, (), source, place)
        if config.output_type == "generate_until" and "output_type" not in self.broken:
            with findings.collect(source, "generation_kwargs"):
                Generation.from_kwargs(config.generation_kwargs or {})
        if isinstance(config.doc_to_choice, list | dict):
            fixed = {"doc_to_text": "", "doc_to_target": 0, "doc_to_choice": config.doc_to_choice}
            with findings.collect():
                DocReader(TaskConfig(task=config.task, **fixed), source, {}).answer_key({})
        self._check_line_breaks()
        self._check_metrics(registered)
        for i, pipeline in enumerate(_listed(self.settings.values.get("filter_list"))):
            written = pipeline.get("filter") if isinstance(pipeline, dict) else None
            for j, step in _well_formed(FilterStep, written):
                if isinstance(step.function, str) and step.function not in registered:
                    with findings.collect(source, ("filter_list", i, "filter", j)):
                        _check_filter(step.function, step.model_extra or {})

    def _check_line_breaks(self) -> None:
        stops = (self.config.generation_kwargs or {}).get("until")
        texts: dict[Key, list[Any]] = {
            "target_delimiter": [self.config.target_delimiter],
            "fewshot_delimiter": [self.config.fewshot_delimiter],
            ("generation_kwargs", "until"): _listed(stops) or [stops],
        }
        for key, values in texts.items():
            if any(re.fullmatch(r"(\\n)+", str(value)) for value in values):
                cause = r"\n is a backslash and an n here. For a line break, use double quotes."
                self._findings.warnings.append(self.source.problem(key, cause))

    def _check_metrics(self, registered: set[str]) -> None:
        entries = dict(_well_formed(MetricConfig, self.settings.values.get("metric_list")))
        source, findings, kind, unused = self.source, self._findings, self.config.output_type, []
        for i, entry in entries.items():
            with findings.collect(source, ("metric_list", i)):
                if metric_name(entry) not in registered and not self._applies(entry):
                    cause = f"a {kind} task has no {metric_name(entry)}, so it is left out."
                    unused.append(source.problem(("metric_list", i), cause))
            if isinstance(entry.aggregation, str) and entry.aggregation not in registered:
                with findings.collect(source, ("metric_list", i, "aggregation")):
                    AGGREGATIONS.get(entry.aggregation)
        if unused and len(unused) == len(entries) and "metric_list" not in self.broken:
            cause = f"none of these applies to {kind} tasks."
            findings.errors.append(source.problem("metric_list", cause))
        else:
            findings.warnings += unused

    def _applies(self, entry: MetricConfig) -> bool:
        name, config = metric_name(entry), self.config
        if entry.is_judged or self.broken & {"output_type", "process_results"}:
            return True
        if config.output_type == "generate_until" and not config.process_results:
            is_loaded = entry.hf_evaluate and name != "exact_match"
            if isinstance(entry.metric, FunctionRef) or is_loaded or entry.names_a_function:
                return True
            if isinstance(entry.metric, str) and name not in METRICS:
                if name in _EVALUATE_METRICS or "/" in name:
                    return True
                hint = did_you_mean(name, [*METRICS.names(), *_EVALUATE_METRICS])
                raise UsageError(f"unknown metric {name!r}.{hint}")
        # The aggregation is checked apart, so that it is not hidden by a bad name.
        if isinstance(entry.aggregation, str):
            entry = entry.model_copy(update={"aggregation": "mean"})
        file = self.source.file_of("metric_list")
        return build_metric(entry, config, file and file.parent) is not None


class _Module(NamedTuple):
    names: frozenset[str] | None = None  # None if they can't be told without running it
    registered: frozenset[str] = frozenset()  # by its `register_*` decorators, and its imports'
    failure: str | None = None  # why importing it would fail
    is_folder: bool = False  # with no `__init__.py`
    folders: Sequence[str] = ()  # of a package


class FunctionChecker:
    """Checks each `!function` by reading the source of its module."""

    def __init__(self) -> None:
        self._modules: dict[Path, _Module] = {}

    def check(self, settings: Settings, findings: Findings) -> set[str]:
        """Returns the names that importing the functions would register."""
        registered: set[str] = set()
        for key, function in functions_in(settings.values):
            module = self._read(function.file) if function.file else self._find(function.module)
            registered |= module.registered if module else set()
            if cause := _why_not_importable(function, module):
                findings.errors.append(settings.source.problem(key, cause))
        return registered

    def _find(self, name: str, folders: Sequence[str] | None = None) -> _Module | None:
        package = name.partition(".")[0]
        if folders is None and name.startswith(f"{TASKS_PACKAGE}."):
            tasks = import_module(TASKS_PACKAGE)
            try:
                provide_module(name)
            except UsageError as error:
                return _Module(failure=f"it imports {name}. {error}")
            folders = tasks.__path__
            name = name.removeprefix(f"{TASKS_PACKAGE}.")
        elif folders is None and package != "lm_eval":
            is_installed = package in sys.modules or find_module(package)
            return _Module(failure=_lack_in_library(name)) if is_installed else None
        if (spec := find_module(name, folders)) is None:
            return None
        inside = list(spec.submodule_search_locations or ())
        if spec.origin and not inside:
            return self._read(Path(spec.origin))
        return _Module(is_folder=not spec.origin, folders=inside)

    def _read(self, path: Path) -> _Module:
        if path not in self._modules:
            self._modules[path] = _Module()  # what an import cycle sees
            self._modules[path] = self._parse(path)
        return self._modules[path]

    def _parse(self, path: Path) -> _Module:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of unknown escapes in its strings
                text = decode_source(path.read_bytes())
                tree, table = ast.parse(text), symtable.symtable(text, path.name, "exec")
        except (SyntaxError, ValueError, OSError) as error:
            return _Module(failure=f"{path} is not valid Python: {error}.")
        # Only the imports that must succeed. One in a function may be optional.
        imported = [module for statement in tree.body for module in self._imports(statement, path)]
        names = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
        is_dynamic = "__getattr__" in names or any(map(_makes_names, ast.walk(tree)))
        return _Module(
            None if is_dynamic else frozenset(names),
            frozenset(_registered_names(tree)).union(*(each.registered for each in imported)),
            next((each.failure for each in imported if each.failure), None),
        )

    def _imports(self, statement: ast.stmt, path: Path) -> Iterator[_Module]:
        match statement:
            case ast.Try(body=body, handlers=handlers) if all(map(_gives_up, handlers)):
                yield from (module for inner in body for module in self._imports(inner, path))
            case ast.Import(names=aliases):
                yield from (self._import(alias.name, 0, path) for alias in aliases)
            case ast.ImportFrom(module=None, names=aliases, level=level):
                beside = [str(path.parents[level - 1])]
                yield from (self._find(alias.name, beside) or _Module() for alias in aliases)
            case ast.ImportFrom(module=str(name), names=aliases, level=level):
                yield (module := self._import(name, level, path))
                for wanted in (alias.name for alias in aliases if alias.name != "*"):
                    if module.names is not None and wanted not in module.names:
                        cause = f"{path} imports {wanted!r}, which {name} does not have."
                        yield _Module(failure=cause)
                    elif module.is_folder and not level:  # all that it has is modules
                        yield self._import(f"{name}.{wanted}", 0, path)
                    elif module.folders and name.startswith(f"{TASKS_PACKAGE}."):
                        yield self._find(wanted, module.folders) or _Module()
                    elif not level:
                        yield _Module(failure=_lack_in_library(name, wanted))

    def _import(self, name: str, level: int, path: Path) -> _Module:
        # Even an absolute import may be of a neighbour: helpers put their folder on `sys.path`.
        beside = [str(path.parents[max(level - 1, 0)])]
        if module := (None if level else self._find(name)) or self._find(name, beside):
            return module
        if level or name.startswith("lm_eval."):
            return _Module(failure=f"{path} imports {name}, which does not exist.")
        package = name.partition(".")[0]
        return _Module(failure=f"it needs the package {package!r}, which is not installed.")


def _why_not_importable(function: FunctionRef, module: _Module | None) -> str | None:
    if not function.module or module is None:
        return function.explain_missing_module()
    if module.names is not None and function.attribute not in module.names:
        return function.explain_missing_name(module.names)
    return module.failure and f"{function.tag}: {module.failure}"


@cache
def _lack_in_library(module: str, wanted: str | None = None) -> str | None:
    """Why an installed library can't give this module, or this name of it.

    Libraries make some of these in ways that only running them shows. So a library is imported,
    but only if its files don't have what is wanted.
    """
    package, whole = module.partition(".")[0], ".".join(filter(None, (module, wanted)))
    top, spec = find_module(package), find_module(module)
    if not (top and "site-packages" in Path(top.origin or "").parts) or find_module(whole):
        return None
    source = Path(spec.origin).read_bytes() if spec and spec.origin and spec.has_location else b""
    if wanted and re.search(rf"\b{wanted}\b".encode(), source):
        return None
    try:
        imported = import_module(module)
        if wanted and not hasattr(imported, wanted):
            import_module(whole)
    except Exception as error:
        is_missing = isinstance(error, ImportError) and f"{whole}.".startswith(f"{error.name}.")
        return explain_lack(whole) if is_missing else f"importing {whole} gives {describe(error)}"
    return None


def _gives_up(handler: ast.ExceptHandler) -> bool:
    match handler.body[-1]:
        case ast.Raise() | ast.Expr(ast.Call(ast.Name("exit") | ast.Attribute(attr="exit"))):
            return True
    return False


def _makes_names(node: ast.AST) -> bool:
    match node:
        case ast.Global() | ast.alias(name="*") | ast.Attribute(attr="modules"):
            return True
    return isinstance(node, ast.Name) and node.id in ("globals", "locals", "exec")


def _registered_names(tree: ast.Module) -> Iterator[str]:
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if getattr(call.func, "id", getattr(call.func, "attr", "")).startswith("register_"):
            named = [word.value for word in call.keywords if word.arg in ("name", "metric")]
            yield from (str(v.value) for v in (*call.args, *named) if isinstance(v, ast.Constant))


def _respelt(settings: Settings) -> Settings:
    """Reads `doc_to_txt` as `doc_to_text`, so that its value is checked too."""
    values, written = dict(settings.values), {}
    for key in (key for key in settings.values if key not in TaskConfig.model_fields):
        for meant in get_close_matches(key.lower(), TaskConfig.model_fields, n=1, cutoff=0.75):
            if meant not in values:
                values[meant], written[meant] = values.pop(key), key
    return Settings(values, replace(settings.source, spellings=written))


def _check_filter(name: str, arguments: Mapping[str, Any]) -> None:
    build = FILTERS.get(name)
    try:
        build(**arguments)
    except TypeError as error:
        known = inspect.signature(build).parameters
        for key in (key for key in arguments if key not in known and repr(key) in str(error)):
            cause = f"the filter {name} takes no argument {key!r}."
            raise UsageError(cause + did_you_mean(key, known)) from error
        raise


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _well_formed(model: type[Model], items: Any) -> Iterator[tuple[int, Model]]:
    """The schema has reported the other items."""
    for i, item in enumerate(_listed(items)):
        with suppress(ValidationError):
            yield i, model.model_validate(item)
