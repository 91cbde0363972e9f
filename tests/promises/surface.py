"""The public surface as text: for each thing, the words that a later release must keep.

Run this module to add what is new to `surface.txt`. It never takes a word away.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

from pydantic import BaseModel

from lm_eval.cli import COMMANDS, Parser, load_command
from lm_eval.core.corrections import MODEL_SWITCHES
from lm_eval.core.errors import ExitStatus

PINNED = Path(__file__).with_name("surface.txt")
API_PAGE = (Path(__file__).parents[2] / "docs" / "python-api.md").read_text(encoding="utf-8")
SUBCOMMANDS = {"arena": ("serve", "judge", "rate")}
REGISTRIES = {
    "backends": "lm_eval.models:MODELS",
    "filters": "lm_eval.scoring.filters:FILTERS",
    "metrics": "lm_eval.scoring.metrics:METRICS",
    "aggregations": "lm_eval.scoring.aggregations:AGGREGATIONS",
}
SETTINGS = {
    "task": "lm_eval.config.task:TaskConfig",
    "group": "lm_eval.config.task:GroupConfig",
    "rubric": "lm_eval.config.rubric:RubricConfig",
    "run": "lm_eval.config.run:RunConfig",
    "models entry": "lm_eval.config.run:ModelEntry",
    "search": "lm_eval.autobench:SearchConfig",
    "hf": "lm_eval.models.hf.options:HfOptions",
    "API": "lm_eval.models.remote.endpoint:ApiOptions",
    "vllm": "lm_eval.models.vllm_causallms:VllmOptions",
    "sglang": "lm_eval.models.sglang_causallms:SglangOptions",
    "megatron_lm": "lm_eval.models.megatron_lm:MegatronOptions",
}


def pinned():
    lines = PINNED.read_text(encoding="utf-8").splitlines()
    return {thing: words.split() for thing, _, words in (line.partition(" |") for line in lines)}


def current():
    surface = dict(python_names())
    for command in commands():
        surface[f"lm-eval {command}"] = list(flags_of(command))
    for kind, registry in REGISTRIES.items():
        surface[kind] = list(resolve_name(registry)._built_in)
    for kind, model in SETTINGS.items():
        switches = sorted(MODEL_SWITCHES) if model.startswith("lm_eval.models.") else []
        surface[f"{kind} keys"] = [*keys_of(resolve_name(model)), *switches]
    surface["exit statuses"] = [f"{status.name}={status.value}" for status in ExitStatus]
    return surface


def python_names():
    """Those in the page's table of modules, and the methods of theirs that the page names."""
    named = set(re.findall(r"(?:`|\.|def )([a-z]\w+)", API_PAGE))
    for row in re.findall(r"^\| (`lm_eval.*) \| (.*) \|$", API_PAGE, re.MULTILINE):
        modules, names = (re.findall(r"`(\w[\w.]*)`", re.sub(r"\(.*?\)", "", c)) for c in row)
        for module in modules:
            for name in names:
                value = getattr(import_module(module), name)
                yield f"{module}.{name}", parameters_of(value)
                for member in sorted(named & set(dir(value))) if inspect.isclass(value) else ():
                    if not issubclass(value, BaseException):
                        yield f"{module}.{name}.{member}", parameters_of(getattr(value, member))


def parameters_of(value):
    """`0:a` is required and first, `1:b=2` has a default, and `c=3` goes only by its name."""
    function = value.__init__ if inspect.isclass(value) else value
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return []
    words = []
    for place, parameter in enumerate(inspect.signature(value).parameters.values()):
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind)
        by_place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}:"
        words.append(stars or f"{by_place}{parameter.name}{_default(parameter)}")
    return words


def _default(parameter):
    if parameter.default is parameter.empty:
        return ""
    is_plain = isinstance(parameter.default, str | int | float | tuple | None)
    return "=" + (repr(parameter.default).replace(" ", r"\x20") if is_plain else "…")


def commands():
    for command in COMMANDS:
        yield from (f"{command} {inner}".strip() for inner in SUBCOMMANDS.get(command, [""]))


class _Parsing(Exception):
    pass


def parser_of(command):
    def stop(parser, arguments):
        raise _Parsing(parser)

    name, *inner = command.split()
    with patch.object(Parser, "parse", stop):
        try:
            load_command(name)(inner)
        except _Parsing as parsing:
            return parsing.args[0]


def flags_of(command):
    """`--a=` takes a value, `--b=?` may, and `--c=+` takes several."""
    for action in parser_of(command)._actions:
        shape = {0: "", None: "="}.get(action.nargs, f"={action.nargs}")
        yield from (flag + shape for flag in action.option_strings)
        if not action.option_strings:
            yield from action.choices or ()


def keys_of(model):
    for name, field in model.model_fields.items():
        yield (key := field.alias or name)
        for inner in dict.fromkeys(_models_in(field.annotation)):
            if inner is not model:
                yield from (f"{key}.{below}" for below in keys_of(inner))


def _models_in(annotation):
    if arguments := getattr(annotation, "__args__", ()):
        for argument in arguments:
            yield from _models_in(argument)
    elif inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation


if __name__ == "__main__":
    merged = pinned()
    for thing, words in current().items():
        merged[thing] = list(dict.fromkeys([*merged.get(thing, []), *words]))
    lines = (" ".join([thing, "|", *words]) + "\n" for thing, words in sorted(merged.items()))
    PINNED.write_text("".join(lines), encoding="utf-8")
