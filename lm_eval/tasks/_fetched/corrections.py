"""The bundled benchmarks' corrections, for the tasks of upstream's release that share a defect.

A rule takes any value in a task's settings, and gives its correction or None. The task gets the
`corrected` key that a bundled file would have, so the usual switches undo each change.
"""

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any

from lm_eval.config.functions import FunctionRef
from lm_eval.config.loader import Settings, read_yaml

Rule = Callable[[Any], Any]
_HERE = Path(__file__).parent
_LAST_NUMBER = "(-?[$0-9.,]{2,})|(-?[0-9]+)"
# As in MMLU-ProX's patterns, in every language.
_LETTER = r"\(?([ABCDEFGHIJ])\)?"


def apply(settings: Settings) -> Settings:
    values, corrected = dict(settings.values), list[dict[str, Any]]()
    name = values.get("task")
    if name in (
        "ifeval_ca",
        "ifeval_es",
    ):  # two corrections in one scorer, which reads their switches
        values["process_results"] = FunctionRef("iberian_ifeval.score", _HERE)
        values["doc_to_caveat"] = FunctionRef("iberian_ifeval.touching_correction", _HERE)
        return Settings(values, settings.source)
    for correction, patterns, key, rule in _RULES:
        if isinstance(name, str) and any(fnmatchcase(name, p) for p in patterns.split()):
            values[key] = _changed(values[key], rule, correction, corrected)
    return Settings({**values, "corrected": corrected}, settings.source) if corrected else settings


def _changed(value: Any, rule: Rule, correction: str, corrected: list[dict[str, Any]]) -> Any:
    if (right := rule(value)) is not None:
        if (entry := {"by": correction, "value": right, "upstream": value}) not in corrected:
            corrected.append(entry)
        return right
    change = partial(_changed, rule=rule, correction=correction, corrected=corrected)
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    return list(map(change, value)) if isinstance(value, list) else value


def _own(name: str, **arguments: Any) -> FunctionRef:
    return FunctionRef(f"scorers.{name}", _HERE, arguments)


def _pattern_of(step: Any) -> str:
    is_regex = isinstance(step, dict) and step.get("function") == "regex"
    return step["regex_pattern"] if is_regex else ""


def _last_number(function: Any = "last_number", **arguments: Any) -> Rule:
    right = {"function": function, **arguments}
    return lambda step: right if _pattern_of(step) == _LAST_NUMBER else None


def _function(name: str, right: FunctionRef) -> Rule:
    return lambda value: right if isinstance(value, FunctionRef) and value.name == name else None


def _keep_last_character(step: Any) -> Any:
    pattern = _pattern_of(step)
    if pattern.endswith(r"\,]+)."):
        return {**step, "regex_pattern": "The answer is (-?[0-9.,]*[0-9])"}
    if "(.*)(?=.)" in pattern:
        whole = pattern.replace("(.*)(?=.)", r"(.*?)(?=\.?[^\S\n]*$)")
        return {**step, "regex_pattern": f"(?m){whole}"}
    return None


def _points_and_signs(entry: Any) -> Any:
    if not (isinstance(entry, dict) and entry.get("ignore_punctuation")):
        return None
    ignored = [*entry.get("regexes_to_ignore", ()), *_ignored_in_mgsm()]
    return {**entry, "ignore_punctuation": False, "regexes_to_ignore": ignored}


@cache
def _ignored_in_mgsm() -> Any:
    [metric] = read_yaml(_HERE.parent / "mgsm" / "_common.yaml").values["metric_list"]
    return metric["regexes_to_ignore"]


def _stated_letter(step: Any) -> Any:
    pattern = _pattern_of(step)
    if pattern.startswith("answer is "):
        return {"function": _own("StatedLetter")}
    if _LETTER in pattern:  # we read statements only in English
        whole = pattern.replace(_LETTER, r"\(?([A-J])(?![A-Za-zÀ-ɏḀ-ỿ])\)?")
        return {**step, "regex_pattern": whole, "group_select": -1}
    return None


_AS_WRITTEN = _own("NumberAsInReference")
_AIME = FunctionRef("exam.score", _HERE.parent / "aime")
_GSM8K = "gsm8k_* metabench_gsm8k* tinyGSM8k"
_MGSM = "afrimgsm_* mgsm_*"

# A correction, the tasks and the key in which to look, and the rule.
_RULES: list[tuple[str, str, str, Rule]] = [
    ("gsm8k_numbers", _GSM8K, "filter_list", _last_number()),
    ("gsm8k_numbers", "gsm_plus*", "filter_list", _last_number(_AS_WRITTEN, column="solution")),
    ("gsm8k_numbers", "asdiv_cot_*", "filter_list", _last_number(_AS_WRITTEN, column="answer")),
    # MGSM's answers are whole numbers, so a point before three digits groups thousands.
    ("gsm8k_numbers", "afrimgsm_*fra_*", "filter_list", _last_number(thousands=". ")),
    ("gsm8k_numbers", "afrimgsm_*", "filter_list", _last_number(thousands=".")),
    ("mgsm_answers", _MGSM, "metric_list", _points_and_signs),
    ("last_character", "gsm8k_* mmlu_flan_cot_* acp_*_bool", "filter_list", _keep_last_character),
    ("mmlu_pro_letters", "mmlu_pro_plus_* mmlu_prox_*", "filter_list", _stated_letter),
    ("math_last_answer", "aime", "process_results", lambda _: _AIME),
    (
        "bbq_lowest_bias",
        "bbq_generate*",
        "metric_list",
        _function("utils.agg_amb_bias_scores", _own("ambiguous_bias")),
    ),
    (
        "bbq_lowest_bias",
        "bbq_generate*",
        "metric_list",
        _function("utils.agg_disamb_bias_scores", _own("disambiguated_bias")),
    ),
]
