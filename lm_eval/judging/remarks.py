"""What is said of the judges under the table."""

from collections.abc import Iterator, Mapping
from typing import Any

from lm_eval.core.format import count, dollars, some_of

_METRICS_SHOWN = 8


def remarks(summary: Mapping[str, Any]) -> Iterator[str]:
    judged = [
        (f"{task}, {metric}", details)
        for task, by_metric in summary.get("judging", {}).items()
        for metric, details in by_metric.items()
    ]
    for judge in summary.get("judges", ()):
        yield from _of_judge(judge, [details["judges"][judge["name"]] for _, details in judged])
    by_rubric: dict[str, list[str]] = {}
    for place, details in judged:
        if title := _title(details["rubric"]):
            by_rubric.setdefault(title, []).append(f"({place})")
    yield from (f"Rubric: {title} {some_of(places)}" for title, places in by_rubric.items())
    for place, details in judged[:_METRICS_SHOWN]:
        yield from (f"{place}: {line}" for line in _of_metric(details))
    if len(judged) > _METRICS_SHOWN:
        yield "The figures of the other judged metrics are under `judging` in the results"


def _title(rubric: Mapping[str, Any]) -> str | None:
    """None for one that is part of its task."""
    if rubric["name"] == "sentence":
        return f"{rubric.get('criteria')!r:.200}"
    return None if rubric["name"] in ("own", "by document") else str(rubric["name"])


def _of_judge(judge: Mapping[str, Any], tallies: list[Mapping[str, Any]]) -> Iterator[str]:
    name, usage = judge["name"], judge["usage"]
    read, unread, cut_off = (
        sum(t[k] for t in tallies) for k in ("verdicts", "unreadable", "cut_off")
    )
    parts = [count(read, "verdict"), *([f"{unread:,} missing or unreadable"] if unread else [])]
    parts.append(count(usage["requests"], "request"))
    if usage["tokens_in"] and usage["tokens_out"] is not None:
        parts.append(f"{usage['tokens_in']:,} tokens in and {usage['tokens_out']:,} out")
    if usage["cost_usd"] is not None:
        parts.append(dollars(usage["cost_usd"]))
    if usage["served_models"]:
        parts.append(f"served by {' and '.join(usage['served_models'])}")
    yield f"Judge {name}: {', '.join(parts)}"
    if cut_off:
        yield (
            f"It ran out of tokens on {count(cut_off, 'reply', 'replies')}; max_gen_toks in "
            "--judge_args gives it more"
        )
    if judge["is_candidate"]:
        yield "It is also the candidate, and models tend to favour their own answers"


def _of_metric(details: Mapping[str, Any]) -> Iterator[str]:
    if (split := details.get("disagreement")) is not None:
        means = (f"{name} {_number(own['mean'])}" for name, own in details["judges"].items())
        line = f"the mean of {', '.join(means)}"
        if split["documents"]:
            replies = count(split["documents"], "reply", "replies")
            line += f"; they disagree on {split['share']:.0%} of {replies}"
        if any(own["unreadable"] for own in details["judges"].values()):
            line += "; where one gave no verdict, the others decide"
        yield line
    for name, found in details.get("labels", {}).get("judges", {}).items():
        who = "the jury" if name == "jury" else name
        if not found["documents"]:
            yield f"{who} gave no verdict on any labelled document"
            continue
        yield (
            f"{who} agrees with {found['agreement']:.0%} of {count(found['documents'], 'label')}, "
            f"Cohen's kappa {_number(found['kappa'], 2)}"
        )
    for key, note in details["notes"].items():
        yield f"{key.replace('_', ' ')} {note}"


def _number(value: float | None, digits: int = 4) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"
