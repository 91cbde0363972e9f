"""The `metric_list` of `--data`: the defaults that suit its references, and `--metrics`."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

from lm_eval.answers.checks import CHECKS, json_reference, takes_a_reply
from lm_eval.answers.stated import ANSWER_MATCH
from lm_eval.config.functions import function_name, load_function
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import Doc
from lm_eval.scoring.metrics import METRICS, known_metric

Entry = dict[str, Any]

_PROSE_WORDS = 6
_OTHER_NAMES = {
    "rouge": ("rouge1", "rouge2", "rougeL"),
    "f1": ("token_f1",),  # upstream's f1 is for two classes
    "numeric": ("numeric_match",),
}
# What follows the = of `--metrics NAME=VALUE`.
_ARGUMENTS = {
    "contains": "text",
    "regex_match": "pattern",
    "json_schema": "schema",
    "json_match": "fields",
    "json_fields": "fields",
}


def metric_list(docs: Sequence[Doc], asked: Sequence[Any]) -> list[Entry]:
    """List the metrics, first the one that best says if a reply is right, which `compare` uses."""
    own = [entry for item in asked for entry in _entries(item)]
    graded = [entry for entry in own if _needs_references(entry)]
    if "answer" not in docs[0]:
        if graded:
            raise UsageError(
                f"--metrics needs references for {_name(graded[0])}. Name them with --columns "
                "answer=HEADER."
            )
        return _distinct(own) or [{"metric": "llm_judge"}]
    names = ["exact_match", "normalized_match", "token_f1"]
    if {"metric": "regex_match"} in own:  # the references are patterns
        names = []
    elif are_json(docs):
        names = ["json_match", "json_fields", *names]
    elif not are_prose(docs):
        names = [ANSWER_MATCH, *names]
    first = [e for e in graded if e["metric"] in CHECKS or not _is_known(e["metric"])]
    replaced = {_name(entry) for entry in own if len(entry) > 1}
    defaults = [{"metric": name} for name in names if name not in replaced]
    entries = _distinct([*first, *defaults, *own])
    return [e | {"strip": True} if e == {"metric": "exact_match"} else e for e in entries]


def are_json(docs: Sequence[Doc]) -> bool:
    """Whether all references are objects, or lists of them."""
    with suppress(ValueError):
        return all(_is_object(json_reference(_reference(doc))) for doc in docs)
    return False


def are_prose(docs: Sequence[Doc]) -> bool:
    """Whether a right reply may share few words with its reference."""

    def words(text: str) -> float:
        """Chinese and Japanese put no spaces between words."""
        return len(text.split()) + len(re.findall("[\u3040-\u9fff]", text)) / 2

    return median(words(_reference(doc)) for doc in docs) >= _PROSE_WORDS and not are_json(docs)


def _reference(doc: Doc) -> str:
    return str(doc["answer"] if isinstance(doc["answer"], str) else doc["answer"][0])


def _is_object(value: Any) -> bool:
    return all(isinstance(each, dict) for each in (value if isinstance(value, list) else [value]))


def _entries(item: Any) -> Iterator[Entry]:
    if isinstance(item, Mapping) and "metric" in item:
        for entry in _entries(item["metric"]):
            yield _with_whole_paths({**item, **entry})
        return
    if callable(item):
        yield {"metric": item}
        return
    name, has_value, value = str(item).partition("=")
    if ".py:" in name and not has_value:
        file, _, function = name.rpartition(":")
        yield {"metric": f"{Path(file).expanduser().absolute()}:{function}"}
        return
    for known in _known_as(name.strip().lower()):
        if has_value and known not in _ARGUMENTS:
            raise UsageError(f"--metrics takes a value for {', '.join(_ARGUMENTS)}, not {known}.")
        yield _with_whole_paths(
            {"metric": known, **({_ARGUMENTS[known]: value} if has_value else {})}
        )


def _with_whole_paths(entry: Entry) -> Entry:
    """Make a schema's path absolute, so that `rescore` finds it from another folder."""
    if isinstance(file := entry.get("schema"), str):
        return {**entry, "schema": str(Path(file).expanduser().absolute())}
    return entry


def _known_as(name: str) -> Sequence[str]:
    usable = {n.lower(): n for n in METRICS.names() if n in CHECKS or _is_known(n)}
    if name in _OTHER_NAMES:
        return _OTHER_NAMES[name]
    if name in usable and name not in ("mcc", "bypass"):
        return [usable[name]]
    raise UsageError(
        "--metrics takes contains, json_match, rouge or another metric of generated text, or a "
        f"function as in checks.py:name, not {name!r}."
        + did_you_mean(name, [*usable.values(), *_OTHER_NAMES], most=1)
    )


def _is_known(metric: Any) -> bool:
    return isinstance(metric, str) and bool((known := known_metric(metric)) and known.function)


def _needs_references(entry: Entry) -> bool:
    metric = entry["metric"]
    if metric in CHECKS:
        return metric != "json_schema" and not entry.keys() & {"text", "pattern"}
    if _is_known(metric):
        return True
    function = load_function(metric) if isinstance(metric, str) else metric
    is_upstreams = not (isinstance(metric, str) or takes_a_reply(function))
    return is_upstreams or "reference" in inspect.signature(function).parameters


def _name(entry: Entry) -> str:
    metric = entry["metric"]
    return metric.rpartition(":")[2] if isinstance(metric, str) else function_name(metric)


def _distinct(entries: Sequence[Entry]) -> list[Entry]:
    by_name: dict[str, Entry] = {}
    for entry in entries:
        if by_name.setdefault(_name(entry), entry) != entry:
            raise UsageError(
                f"--metrics has {_name(entry)} twice, and a score has one name. Write a function "
                "for the second."
            )
    return list(by_name.values())
