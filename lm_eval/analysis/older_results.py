"""Fills in what upstream's older results files lack. Before 0.4 a score had no filter's name."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lm_eval.core.arguments import parse_pairs
from lm_eval.results.provenance import model_name

_RENAMED = {"ppl": "perplexity"}
_RIGHT_OR_WRONG = ("acc", "acc_norm", "em", "exact_match")
_DIRECTIONS = {
    **dict.fromkeys((*_RIGHT_OR_WRONG, "f1", "mcc", "mc1", "mc2", "bleu", "chrf"), True),
    **dict.fromkeys(("perplexity", "word_perplexity", "byte_perplexity", "bits_per_byte"), False),
    "ter": False,
}


def brought_up_to_date(summary: Mapping[str, Any]) -> Mapping[str, Any]:
    if "format_version" in summary:
        return summary
    config = _section(summary.get("config")) or _section(summary.get("config_general"))
    rows = {name: _with_filters(_section(row)) for name, row in summary["results"].items()}
    configs = _section(summary.get("configs"))
    missing = {
        "model_name": _model_of(config),
        "n-shot": dict.fromkeys(rows, config.get("num_fewshot")),
        "higher_is_better": {name: _directions(_section(configs.get(name))) for name in rows},
    }
    return {**missing, **summary, "results": rows}


def _section(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _with_filters(row: Mapping[str, Any]) -> Mapping[str, Any]:
    if any("," in cell for cell in row) or row.keys() & {"alias", "sample_len"}:
        return row
    cells = {cell.partition("_stderr"): value for cell, value in row.items()}
    scores = {f"{_RENAMED.get(m, m)}{a}{b},none": value for (m, a, b), value in cells.items()}
    return {**scores, "sample_len": _size_of(row)}


def _model_of(config: Mapping[str, Any]) -> Any:
    arguments = config.get("model_args")
    with suppress(ValueError):
        arguments = parse_pairs(arguments) if isinstance(arguments, str) else arguments
    return config.get("model_name") or model_name(config.get("model") or "", _section(arguments))


def _size_of(row: Mapping[str, Any]) -> int | None:
    """A share and its standard error give away the number of documents."""
    for metric in _RIGHT_OR_WRONG:
        with suppress(KeyError, TypeError, ValueError, ArithmeticError):
            size = float(row[metric] * (1 - row[metric]) / row[f"{metric}_stderr"] ** 2 + 1)
            if math.isclose(size, round(size), abs_tol=1e-3):
                return round(size)
    return None


def _directions(task: Mapping[str, Any]) -> dict[str, Any]:
    listed = task.get("metric_list")
    entries = list(map(_section, listed)) if isinstance(listed, list) else []
    own = {str(e.get("metric")): e["higher_is_better"] for e in entries if "higher_is_better" in e}
    return _DIRECTIONS | own
