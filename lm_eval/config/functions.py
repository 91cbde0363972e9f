"""Imports the Python that a user names: a `!function` tag, `file.py:name` or a plugin.

A `!function` is only named while its file is read, and is imported when its task runs.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from lm_eval.core.errors import EvalError, UsageError, did_you_mean
from lm_eval.core.notices import notify

Steps = tuple[str | int, ...]

TASKS_PACKAGE = "lm_eval.tasks"
_HELPERS_PREFIX = "lm_eval_helpers_"
# By name, then by the folder of the helper that registered it.
_filter_claims: dict[str, dict[Path, Callable[..., Any]]] = {}


def describe(error: BaseException) -> str:
    """Return an error's message, after its type if it came from a user's code."""
    return str(error) if isinstance(error, EvalError) else f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class FunctionRef:
    """A `!function` that has not been imported yet."""

    name: str  # module.attribute
    folder: Path  # of the file that holds the tag
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def tag(self) -> str:
        return f"!function {self.name}"

    @property
    def module(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def attribute(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def file(self) -> Path | None:
        """The module's file, if it lies beside the YAML. Otherwise it is an ordinary import."""
        path = self.folder / f"{self.module.replace('.', '/')}.py"
        return path if path.is_file() else None

    def resolve(self) -> Any:
        if not self.module:
            raise UsageError(self.explain_missing_module())
        try:
            module = import_file(self.file) if self.file else import_module(self.module)
        except EvalError:
            raise
        except (Exception, SystemExit) as error:  # some helpers exit if they lack a program
            raise UsageError(self._explain(error)) from error
        if not hasattr(module, self.attribute):
            raise UsageError(self.explain_missing_name(vars(module)))
        return _bind(getattr(module, self.attribute), self.arguments)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.resolve()(*args, **kwargs)

    def explain_missing_module(self) -> str:
        if not self.module:
            return f"{self.tag} must have the form module.function."
        hint = did_you_mean(self.module, (path.stem for path in self.folder.glob("*.py")))
        return (
            f"{self.tag}: there is no {self.module}.py in {self.folder}, and no such package.{hint}"
        )

    def explain_missing_name(self, known: Iterable[str]) -> str:
        hint = did_you_mean(self.attribute, known)
        return f"{self.tag}: {self.file or self.module} has no {self.attribute!r}.{hint}"

    def _explain(self, error: BaseException) -> str:
        if not isinstance(error, ModuleNotFoundError) or error.name is None:
            return f"{self.tag}: importing it failed with {describe(error)}"
        if error.name.startswith(f"{TASKS_PACKAGE}."):
            fix = "add the tasks folder that holds it to --include_path"
            return f"{self.tag}: it imports {error.name}; {fix}."
        if not self.file and f"{self.module}.".startswith(f"{error.name}."):
            return self.explain_missing_module()
        package, _, submodule = error.name.partition(".")
        if submodule and hasattr(sys.modules.get(package), "__version__"):
            return f"{self.tag}: {explain_lack(error.name)}"
        return f"{self.tag}: it needs the package {error.name!r}, which is not installed."


def explain_lack(name: str) -> str:
    """Explain that an imported library doesn't have this dotted name."""
    package = name.partition(".")[0]
    installed = f"{package} {getattr(sys.modules.get(package), '__version__', '')}".strip()
    return (
        f"it imports {name}, which {installed} does not have. "
        f"Change that import, or install a version of {package} that has it."
    )


def resolve_functions(value: Any, metadata: Mapping[str, Any]) -> Any:
    """Import each `!function` in a value, and give `metadata` to those that ask for it."""
    if isinstance(value, dict):
        return {key: resolve_functions(item, metadata) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve_functions(item, metadata) for item in value]
    if isinstance(value, FunctionRef):
        value = value.resolve()
    return _bind(value, {"metadata": metadata}) if _asks_for_metadata(value) else value


def functions_in(value: Any, key: Steps = ()) -> Iterator[tuple[Steps, FunctionRef]]:
    """Yield each `!function` in a value, with the keys that lead to it."""
    if isinstance(value, FunctionRef):
        yield key, value
    elif isinstance(value, Mapping | list):
        for step, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from functions_in(item, (*key, step))


def function_name(function: Callable[..., Any]) -> str:
    if isinstance(function, FunctionRef):
        return function.attribute
    return str(getattr(function, "__name__", type(function).__name__))


def function_source(function: Callable[..., Any]) -> str:
    """Return a function as results files record it."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return function_name(function)


def import_file(path: Path) -> ModuleType:
    """Import a file once, in a package made for its folder, so that relative imports work."""
    path = path.resolve()
    invalidate_caches()
    if name := _name_in_include_path(path):
        return import_module(name)
    package = f"{_HELPERS_PREFIX}{hashlib.sha256(bytes(path.parent)).hexdigest()[:12]}"
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(path.parent)]
    return import_module(f"{package}.{path.stem}")


def load_function(named: str, folder: Path = Path()) -> Callable[..., Any]:
    """Import `file.py:name` or `package.module:name`. The name may be `object.method`."""
    where, _, name = named.rpartition(":")
    if not (where and name):
        raise UsageError(f"Name a function as in app.py:answer, not as {named!r}.")
    file = (folder / Path(where).expanduser()).resolve() if where.endswith(".py") else None
    if file and not file.is_file():
        raise UsageError(f"There is no file {file}.")
    _search_last(file.parent if file else folder.resolve())  # for the modules beside it
    try:
        found: Any = import_file(file) if file else import_module(where)
    except (Exception, SystemExit) as error:
        raise UsageError(f"Importing {where} failed with {describe(error)}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            raise UsageError(f"{where} has no {name!r}.{did_you_mean(part, dir(found), most=1)}")
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"{named} is a {type(found).__name__}, and not a function.")
    function: Callable[..., Any] = found
    return function


def find_module(name: str, folders: Sequence[str] | None = None) -> ModuleSpec | None:
    """`find_spec` imports a dotted name's parents; this does not. `folders` replace `sys.path`."""
    first, _, rest = name.partition(".")
    try:
        spec = find_spec(first) if folders is None else PathFinder.find_spec(first, folders)
    except ValueError:  # an empty name, or a module that was made by hand
        return None
    if spec is None or not rest:
        return spec
    return find_module(rest, list(spec.submodule_search_locations or ()))


def import_plugins(names: Iterable[str]) -> None:
    """Imports each module or file of `--plugins`. A broken one is named and skipped."""
    for name in map(str, names):
        try:
            _import_plugin(name)
        except (Exception, SystemExit) as error:
            notify("plugin_skipped", name=name, error=describe(error))


def claim_filter(name: str, filter_class: Callable[..., Any]) -> bool:
    """Record a filter that a task's helper registers, since two folders may use the same name.

    Returns False if a helper has claimed the name before, so that the registry keeps the first.
    """
    module = filter_class.__module__
    if not module.startswith((f"{TASKS_PACKAGE}.", _HELPERS_PREFIX)):
        return True
    is_first = name not in _filter_claims
    folder = Path(sys.modules[module].__file__ or "").resolve().parent
    _filter_claims.setdefault(name, {})[folder] = filter_class
    return is_first


def with_own_filters(filter_list: Any, values: Mapping[str, Any]) -> Any:
    """Where a name has several claims, put in the class that this task's own helper registered."""
    if isinstance(filter_list, list):
        return [with_own_filters(item, values) for item in filter_list]
    if not isinstance(filter_list, dict):
        return filter_list
    if "filter" in filter_list:
        return {**filter_list, "filter": with_own_filters(filter_list["filter"], values)}
    name = filter_list.get("function")
    if not isinstance(name, str) or len(claims := _filter_claims.get(name, {})) < 2:
        return filter_list
    own = claims.keys() & {f.file.resolve().parent for _, f in functions_in(values) if f.file}
    if len(own) != 1:
        folders = " and ".join(map(str, claims))
        raise UsageError(
            f"{folders} each register a filter {name!r}. Name the class with !function."
        )
    return {**filter_list, "function": claims[own.pop()]}


def _name_in_include_path(path: Path) -> str | None:
    """Return the name by which other helpers import this file, so that all share one module."""
    for root in map(Path, import_module(TASKS_PACKAGE).__path__[:-1]):  # the last is our own
        # A real package has a name of its own, and its `__init__` must not run under a second.
        folders = takewhile(root.__ne__, path.parents)
        if path.is_relative_to(root) and not any((f / "__init__.py").exists() for f in folders):
            name = ".".join([TASKS_PACKAGE, *path.relative_to(root).with_suffix("").parts])
            with suppress(ImportError, AttributeError):  # a parent's name leads elsewhere
                if (spec := find_spec(name)) and spec.origin == str(path):
                    return name
    return None


def _bind(function: Any, arguments: Mapping[str, Any]) -> Any:
    return update_wrapper(partial(function, **arguments), function) if arguments else function


def _asks_for_metadata(value: Any) -> bool:
    function = value.func if isinstance(value, partial) else value
    return (
        inspect.isfunction(function) and "metadata" in inspect.getfullargspec(function).kwonlyargs
    )


def _import_plugin(name: str) -> None:
    path = Path(name).expanduser().resolve()
    if not name.endswith(".py") and Path(name).name == name:
        # `python -m` would look in the working folder, but a console script does not.
        if find_module(name) is None:
            _search_last(Path.cwd())
        import_module(name)
        return
    file = path / "__init__.py" if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"there is no file {file}.")
    path = file.parent if file.name == "__init__.py" else file
    _search_last(path.parent)  # for the modules beside it
    # Under its own name where that is free, so that importing it again registers nothing twice.
    found = find_module(path.stem)
    if found and found.origin == str(file):
        import_module(path.stem)
    else:
        import_file(path)


def _search_last(folder: Path) -> None:
    """Appends to `sys.path`, so that no file of the user's replaces an installed module."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    invalidate_caches()
