"""The notices about the judges that follow the table of scores."""

from collections.abc import Iterator, Mapping
from typing import Any

from lm_eval.core.format import count, dollars, some_of
from lm_eval.core.notices import Notice, notice

_METRICS_SHOWN = 8


def remarks(summary: Mapping[str, Any]) -> Iterator[Notice]:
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
    for title, places in by_rubric.items():
        yield notice("rubric_used", title=title, places=some_of(places))
    for place, details in judged[:_METRICS_SHOWN]:
        yield from _of_metric(place, details)
    if len(judged) > _METRICS_SHOWN:
        yield notice("more_judged_metrics")


def _title(rubric: Mapping[str, Any]) -> str | None:
    """None for one that is part of its task."""
    if rubric["name"] == "sentence":
        return f"{rubric.get('criteria')!r:.200}"
    return None if rubric["name"] in ("own", "by document") else str(rubric["name"])


def _of_judge(judge: Mapping[str, Any], counts: list[Mapping[str, Any]]) -> Iterator[Notice]:
    name, usage = judge["name"], judge["usage"]
    read, unread, cut_off = (
        sum(t[k] for t in counts) for k in ("verdicts", "unreadable", "cut_off")
    )
    parts = [count(read, "verdict"), *([f"{unread:,} missing or unreadable"] if unread else [])]
    parts.append(count(usage["requests"], "request"))
    if usage["tokens_in"] and usage["tokens_out"] is not None:
        parts.append(f"{usage['tokens_in']:,} tokens in and {usage['tokens_out']:,} out")
    if usage["cost_usd"] is not None:
        parts.append(dollars(usage["cost_usd"]))
    if usage["served_models"]:
        parts.append(f"served by {' and '.join(usage['served_models'])}")
    yield notice("judge_usage", judge=name, usage=", ".join(parts))
    if cut_off:
        yield notice("judge_ran_out_of_tokens", replies=count(cut_off, "reply", "replies"))
    if judge["is_candidate"]:
        yield notice("judge_is_candidate")


def _of_metric(place: str, details: Mapping[str, Any]) -> Iterator[Notice]:
    if (split := details.get("disagreement")) is not None:
        means = (f"{name} {_number(own['mean'])}" for name, own in details["judges"].items())
        line = ", ".join(means)
        if split["documents"]:
            replies = count(split["documents"], "reply", "replies")
            line += f"; they disagree on {split['share']:.0%} of {replies}"
        if any(own["unreadable"] for own in details["judges"].values()):
            line += "; where one gave no verdict, the others decide"
        yield notice("mean_of_judges", place=place, means=line)
    for name, found in details.get("labels", {}).get("judges", {}).items():
        who = "the jury" if name == "jury" else name
        if not found["documents"]:
            yield notice("no_verdict_on_labels", place=place, judge=who)
            continue
        figures = {"share": found["agreement"], "kappa": _number(found["kappa"], 2)}
        labels = count(found["documents"], "label")
        yield notice("agreement_with_labels", place=place, judge=who, labels=labels, **figures)
    for key, note in details["notes"].items():
        yield notice("rubric_note", place=place, name=key.replace("_", " "), note=note)


def _number(value: float | None, digits: int = 4) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"
