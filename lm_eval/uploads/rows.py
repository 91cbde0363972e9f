"""Results and samples as the flat values that trackers take, under upstream's names."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from lm_eval.analysis.documents import text_of
from lm_eval.results.write import Sample

_UNITS = {"word_perplexity": "words", "byte_perplexity": "bytes", "bits_per_byte": "bytes"}


def cells(summary: Mapping[str, Any], kind: type | tuple[type, ...]) -> dict[str, Any]:
    """The table's values of one kind, as `task/metric` or `task/metric,filter`."""
    return {
        f"{task}/{name.removesuffix(',none')}": value
        for task, row in summary["results"].items()
        for name, value in row.items()
        if isinstance(value, kind)
    }


def run_config(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {"task_configs": summary["configs"], "cli_configs": summary["config"]}


def score_rows(summary: Mapping[str, Any], section: str) -> Iterator[list[Any]]:
    for name, row in summary[section].items():
        if section == "results" and name in summary.get("groups", ()):
            continue
        version, shots = (summary.get(key, {}).get(name) for key in ("versions", "n-shot"))
        for cell, value in row.items():
            metric, comma, filter_name = cell.partition(",")
            if comma and not metric.endswith("_stderr"):
                stderr = row.get(f"{metric}_stderr,{filter_name}", "")
                stderr = f"{stderr:.4f}" if isinstance(stderr, Real) else str(stderr)
                yield [name, version, filter_name, shots, metric, str(value), stderr]


def sample_text(sample: Sample) -> dict[str, Any]:
    """Nothing, for a sample whose text was withheld."""
    if "arguments" not in sample:
        return {}
    text = text_of(sample)
    row = {"data": text.prompt, "input_len": len(text.prompt), "labels": text.target}
    filtered = next(iter(sample["filtered_resps"]), "")
    if len(text.choices) > 1:
        choices, logprobs = zip(*_offered(text.choices), strict=True)
        row["choices"] = "\n".join(f"{i}. {choice}" for i, choice in enumerate(choices))
        # With a request missing there is no telling which choice was likeliest.
        raw = filtered = "" if "error" in sample else int(np.argmax(logprobs))
    elif text.choices:
        raw = filtered = f"log-probability {text.choices[0][1]}"
    else:
        raw = "" if text.reply is None and "error" in sample else sample["resps"][0][0]
    return {**row, "raw_predictions": str(raw), "filtered_predictions": str(filtered)}


def _offered(scored: Sequence[tuple[str, float]]) -> Sequence[tuple[str, float]]:
    """Some metrics have every choice scored a second time, without the question."""
    texts, half = [text for text, _ in scored], len(scored) // 2
    return scored[:half] if texts[:half] == texts[half:] and len(set(texts)) > 1 else scored


def sample_scores(sample: Sample) -> dict[str, float]:
    scores = {}
    for metric in sample.get("metrics", ()):
        value = sample.get(metric)
        if isinstance(value, Real):
            scores[metric] = float(value)
        elif metric in _UNITS and value:
            scores[f"{metric}_loglikelihood"], scores[f"{metric}_{_UNITS[metric]}"] = value
    return scores
