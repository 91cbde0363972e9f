"""Checks of an application's reply: a text, a pattern, JSON, calls, or the user's function."""

import ast
import inspect
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn

import regex

from lm_eval.answers import Case, Grader, alternatives, texts_of
from lm_eval.answers.stated import ANSWER_MATCH, AnswerMatch, contains_words
from lm_eval.answers.text_metrics import TEXT_METRICS, essential_words
from lm_eval.config.loader import read_yaml
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.data.conversations import read_expected_calls
from lm_eval.data.paths import dotted, value_at

CALL_MATCH = "call_match"
_FENCED = re.compile(r"^ *```\w*[ \t]*\r?\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_MATCH_SECONDS = 5  # a reply may make a pattern backtrack for ever
_NO_JSON = object()
_OWN_PARAMETERS = ("reply", "reference", "question", "row")


class Contains(Grader):
    def __init__(self, text: Any = None) -> None:
        if text is not None and not str(text).strip():
            raise UsageError("contains needs a text that isn't blank.")
        self._text = text

    def grade(self, reply: str, case: Case) -> float:
        said = essential_words(reply)
        wanted = texts_of(case.reference if self._text is None else self._text)
        return any(contains_words(said, essential_words(each)) for each in wanted)


class RegexMatch(Grader):
    def __init__(self, pattern: Any = None) -> None:
        self._own = None if pattern is None else [_compiled(str(pattern))]

    def check_reference(self, reference: Any) -> None:
        self._patterns(reference)

    def grade(self, reply: str, case: Case) -> float:
        return any(p.search(reply, timeout=_MATCH_SECONDS) for p in self._patterns(case.reference))

    def _patterns(self, reference: Any) -> list[Any]:
        return self._own or list(map(_compiled, texts_of(reference)))


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise UsageError(f"{pattern!r:.80} is not a regular expression: {error}.") from error


class CallMatch(Grader):
    """1 if the model made the expected calls and no others. An argument that is null is absent."""

    def __init__(self, ordered: bool = False, ignore_case: bool = False) -> None:
        self._ordered, self._ignore_case = ordered, ignore_case

    def check_reference(self, reference: Any) -> None:
        read_expected_calls(reference)

    def score(self, case: Case) -> float:
        expected = read_expected_calls(case.reference)
        wanted = [(call.name, _comparable(call.arguments, self._ignore_case)) for call in expected]
        given = [(call.name, _comparable(call.parsed, self._ignore_case)) for call in case.calls]
        if not self._ordered:
            wanted, given = sorted(wanted, key=repr), sorted(given, key=repr)
        return float(wanted == given)


class JsonFields(Grader):
    """The share of fields that agree: the listed ones, or all that either side has."""

    def __init__(self, fields: Any = None, ignore_case: bool = False) -> None:
        listed = fields if isinstance(fields, list) else str(fields or "").split("+")
        self._paths = [dotted(str(path)) for path in listed if path]
        self._ignore_case = ignore_case

    def check_reference(self, reference: Any) -> None:
        for wanted in self._references(reference):
            # Otherwise a misspelt field would be absent from both, and always agree.
            if self._paths and all(_field(wanted, path) is None for path in self._paths):
                raise ValueError(f"the reference has none of the fields {', '.join(self._paths)}")

    def grade(self, reply: str, case: Case) -> float:
        self.check_reference(case.reference)
        if (found := _json_in(reply)) is _NO_JSON:
            return 0
        given = _comparable(found, self._ignore_case)
        return max(self._share(wanted, given) for wanted in self._references(case.reference))

    def _references(self, reference: Any) -> list[Any]:
        return [_comparable(json_reference(r), self._ignore_case) for r in alternatives(reference)]

    def _share(self, wanted: Any, given: Any) -> float:
        if paths := self._paths:
            return sum(_field(wanted, path) == _field(given, path) for path in paths) / len(paths)
        own, theirs = dict(_leaves(wanted)), dict(_leaves(given))
        agreed = sum(path in theirs and own[path] == theirs[path] for path in own)
        return agreed / len(own.keys() | theirs.keys())


class JsonMatch(JsonFields):
    def grade(self, reply: str, case: Case) -> float:
        return super().grade(reply, case) == 1


def _comparable(value: Any, ignore_case: bool) -> Any:
    """As in JSON, 1.0 is 1, and true is not."""
    if isinstance(value, Mapping):
        keys = sorted(key for key in value if value[key] is not None)
        return {key: _comparable(value[key], ignore_case) for key in keys}
    if isinstance(value, list | tuple):
        return [_comparable(item, ignore_case) for item in value]
    if isinstance(value, bool):
        return (value,)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.casefold() if ignore_case and isinstance(value, str) else value


def _field(value: Any, path: str) -> Any:
    with suppress(LookupError):
        return value_at(value, path)


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def json_reference(reference: Any) -> Any:
    """An object, its JSON, or its text as pandas saves it. Raises `ValueError` for other text."""
    if not isinstance(reference, str):
        return reference
    for parse in (_strict_json, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(reference.strip())
    raise ValueError("the reference is not JSON")


def _json_in(reply: str) -> Any:
    """The whole reply, or its only code block."""
    blocks = _FENCED.findall(reply)
    for text in (reply, *(blocks if len(blocks) == 1 else ())):
        with suppress(ValueError, RecursionError):
            return _strict_json(text)
    return _NO_JSON


def _strict_json(text: str | bytes) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"JSON has no {constant}")

    return json.loads(text, parse_constant=refuse)


class JsonSchema(Grader):
    def __init__(self, schema: Any = True) -> None:
        self._validator = _validator(schema)

    def grade(self, reply: str, case: Case) -> float:
        return (given := _json_in(reply)) is not _NO_JSON and self._validator.is_valid(given)


def _validator(schema: Any) -> Any:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    if not isinstance(schema, dict | bool):
        raise UsageError(f"a schema is an object or a file, not {schema!r:.60}.")
    # OpenAI's `response_format` wraps it, and as a schema the wrapper would accept anything.
    for key in ("json_schema", "schema"):
        schema = schema[key] if isinstance(schema, dict) and key in schema else schema
    kind = validator_for(schema, default=Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise UsageError(
            f"the schema is not valid at {error.json_path}: {error.message}"
        ) from error
    if isinstance(schema, dict) and schema and not schema.keys() & kind.VALIDATORS.keys():
        raise UsageError("the schema has no keyword such as `type`, so anything would fit it.")
    _check_references(schema)
    return kind(schema, registry=Registry())  # an empty registry fetches nothing


def _check_references(schema: Any) -> None:
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    def check(resource: Any, resolver: Any) -> None:
        if isinstance(resource.contents, dict) and (address := resource.contents.get("$ref")):
            try:
                resolver.lookup(address)
            except Unresolvable as error:
                raise UsageError(
                    f"the schema refers to {address!r:.80}, which it doesn't hold. Nothing is "
                    "fetched, so put that part under $defs."
                ) from error
        for inner in resource.subresources():
            check(inner, resolver.in_subresource(inner))

    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    check(root, Registry().resolver_with_root(root))


def _read_schema(path: Path) -> Any:
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yaml(path).values
    try:
        return _strict_json(path.read_bytes())
    except OSError as error:
        raise UsageError(f"the schema {path} can't be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the schema {path} is not valid JSON: {error}.") from error


CHECKS: Mapping[str, Callable[..., Grader]] = {
    ANSWER_MATCH: AnswerMatch,
    "contains": Contains,
    "regex_match": RegexMatch,
    "json_match": JsonMatch,
    "json_fields": JsonFields,
    "json_schema": JsonSchema,
}
GRADERS: Mapping[str, Callable[..., Grader]] = {**TEXT_METRICS, **CHECKS, CALL_MATCH: CallMatch}


def build_grader(name: str, arguments: Mapping[str, Any], folder: Path = Path()) -> Grader:
    """`folder` is where a schema's file is looked for."""
    check_arguments(GRADERS[name], arguments)
    if isinstance(file := arguments.get("schema"), str):
        arguments = {**arguments, "schema": _read_schema(folder / Path(file).expanduser())}
    return GRADERS[name](**arguments)


def check_arguments(metric: Callable[..., Any], names: Iterable[str]) -> None:
    signature = inspect.signature(metric)
    for name in names:
        try:
            signature.bind_partial(**{name: None})
        except TypeError:
            hint = did_you_mean(name, signature.parameters)
            raise UsageError(f"the metric takes no argument {name!r}.{hint}") from None


def takes_a_reply(function: Callable[..., Any]) -> bool:
    """Upstream's metrics take `references` and `predictions`, or one pair."""
    return "reply" in inspect.signature(function).parameters


class OwnCheck(Grader):
    """The user's function, which takes the parts of a case that it names."""

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        signature = inspect.signature(function)
        self.parameters = [name for name in _OWN_PARAMETERS if name in signature.parameters]
        try:
            signature.bind(**dict.fromkeys(self.parameters), **arguments)
        except TypeError as error:
            raise UsageError(
                f"a metric's function may take {', '.join(_OWN_PARAMETERS)}: {error}."
            ) from error
        if inspect.iscoroutinefunction(function):
            raise UsageError("a metric's function can't be async.")
        self._function = partial(function, **arguments)

    def score(self, case: Case) -> float | Mapping[str, float]:
        value = self._function(**{name: getattr(case, name) for name in self.parameters})
        if isinstance(value, Mapping):
            return {str(name): _as_score(each) for name, each in value.items()}
        return _as_score(value)


def _as_score(value: Any) -> float:
    value = value.item() if hasattr(value, "item") else value  # NumPy's booleans are not numbers
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise ValueError(f"the metric returned {value!r:.40}, and not a number, True or False")
    return float(value)
