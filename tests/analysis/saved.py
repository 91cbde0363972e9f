"""Saved runs with chosen per-document values, written without running anything."""

import json
from hashlib import sha256
from statistics import fmean, stdev

import numpy as np

from tests.support import run_cli

STAMP = "2026-01-01T00-00-00.000000"
LOWER_IS_BETTER = ("error_rate", "loss")


def pattern(*counts):
    """Two runs' values, from how many documents both, only a, only b and neither got right."""
    kinds = ((1, 1), (1, 0), (0, 1), (0, 0))
    pairs = [kind for kind, n in zip(kinds, counts, strict=True) for _ in range(n)]
    return [a for a, _ in pairs], [b for _, b in pairs]


def right(number, size=100):
    return [1] * number + [0] * (size - number)


def save(root, name, tasks, *, groups=None, samples=True, extra=None, stamp=STAMP, **documents):
    """`tasks` maps a name to its values of `acc`, or to several metrics'. None is unscored.

    `groups` maps a name to its tasks and whether they weigh by size. `documents` are `_sample`'s.
    """
    folder = root / name
    folder.mkdir(parents=True, exist_ok=True)
    summary = {"model_name": name, "results": {}, "higher_is_better": {}, "usage": {"tasks": {}}}
    cost = documents.pop("cost", None)
    for task, metrics in tasks.items():
        metrics = metrics if isinstance(metrics, dict) else {"acc": metrics}
        rows = [dict(zip(metrics, v, strict=True)) for v in zip(*metrics.values(), strict=True)]
        row = summary["results"][task] = _row(rows)
        summary["higher_is_better"][task] = {
            metric: None if metric == "length" else metric not in LOWER_IS_BETTER
            for metric in metrics
        }
        summary["usage"]["tasks"][task] = {
            "requests": len(rows),
            "failed_requests": row.get("unscored", 0),
            "cost_usd": cost and cost * row["sample_len"],
        }
        lines = (_sample(name, task, i, values, **documents) for i, values in enumerate(rows))
        if samples:
            text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
            (folder / f"samples_{task}_{stamp}.jsonl").write_text(text, encoding="utf-8")
    for group, (members, by_size) in (groups or {}).items():
        parts = [summary["results"][member] for member in members]
        weights = [part["sample_len"] if by_size else 1 for part in parts]
        summary["results"][group] = {
            "acc,none": np.average([p["acc,none"] for p in parts], weights=weights)
        }
        summary["higher_is_better"][group] = {"acc": True}
        summary.setdefault("group_subtasks", {})[group] = members
    (folder / f"results_{stamp}.json").write_text(json.dumps(summary | (extra or {})))
    return folder


def _row(rows):
    scored = [row for row in rows if None not in row.values()]
    cells = {"sample_len": len(scored)}
    for metric in rows[0] if scored else ():
        values = [row[metric] for row in scored]
        cells[f"{metric},none"] = fmean(values)
        if len(values) > 1:
            cells[f"{metric}_stderr,none"] = stdev(values) / len(values) ** 0.5
    return cells | ({"unscored": len(rows) - len(scored)} if len(scored) < len(rows) else {})


def _sample(
    name,
    task,
    i,
    values,
    ids=None,
    columns=None,
    prompt="Q: {}",
    seconds=None,
    tokens=None,
    empty=(),
):
    number, failed = ids[i] if ids else i, None in values.values()
    doc = {"q": f"{task} {number}\u2028", **{k: of(number) for k, of in (columns or {}).items()}}
    reply = {"error": "timed out"} if failed else {"tokens_in": tokens[i] if tokens else 10}
    if seconds and not failed:
        reply["timing"] = {"latency": 0.001, "with_retries": seconds[i]}
    return {
        "doc_id": i,
        "doc": doc,
        "doc_hash": sha256(repr(doc).encode()).hexdigest(),
        "target": "yes",
        "arguments": {"gen_args_0": {"arg_0": prompt.format(doc["q"]), "arg_1": {}}},
        "resps": [["" if i in empty else f"{name} {number}"]],
        "filter": "none",
        "metrics": [] if failed else list(values),
        "replies": [[reply]],
        **({"error": "timed out"} if failed else values),
    }


def compare(capsys, folder, *arguments):
    """The command's outcome, with its JSON as `found`."""
    path = folder / "found.json"
    path.unlink(missing_ok=True)
    outcome = run_cli(capsys, "compare", *arguments, "--output", path)
    outcome.found = json.loads(path.read_bytes()) if path.exists() else None
    outcome.said = " ".join(outcome.out.split())  # wherever its lines were wrapped
    return outcome
