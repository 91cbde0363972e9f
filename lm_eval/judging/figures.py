"""From the judges' verdicts to a document's values, a task's scores, and the notices on them.

`Judged` and `Figure` are what a rubric's `summarise` function takes and gives.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple

from lm_eval.core.format import count, decimal, some_of
from lm_eval.core.notices import Notice, notice
from lm_eval.core.records import Doc, reply_to_json
from lm_eval.judging import to_grade
from lm_eval.judging.labels import Labelled, against_labels, label_notices, labelled
from lm_eval.judging.rubrics import JudgedMetric
from lm_eval.judging.verdicts import Verdict
from lm_eval.results.remarks import spending_in_words
from lm_eval.runner.client import ParsedRequest, ParseResult
from lm_eval.scoring.aggregations import Estimate, estimate, mean
from lm_eval.scoring.filters import Pipeline
from lm_eval.scoring.metrics import Metric
from lm_eval.task.repeats import over_repeats, scores_each_repeat
from lm_eval.task.sample import DocScore, Sample
from lm_eval.task.scores import ExtraScores, ScoreKey, TaskScores

_NOT_ONE_TEXT = "its filter leaves several replies; end the filter with take_first"
_GRADES, _DOCS = "judged_grades", "judged_docs"  # keys of `Sample.kept`
_METRICS_SHOWN = 8


class Judged(NamedTuple):
    doc: Doc
    score: float | None  # None if it is unscored
    extras: Mapping[str, float]


class Figure(NamedTuple):
    """A score whose direction is not its metric's."""

    value: float | Sequence[float]  # documents' values give their mean, with its error
    higher_is_better: bool | None


@dataclass(frozen=True, slots=True)
class JudgedReply:
    """One filtered reply or turn under one metric, and what each judge made of it."""

    key: ScoreKey
    draw: int
    text: Any
    request: ParsedRequest | None  # None where no judge is needed, or none could help
    results: dict[str | None, ParseResult] = field(default_factory=dict)  # by judge
    turn: int | None = None
    factor: float = 1.0  # the value of the metric's `times`
    is_needed: bool = True  # False where that value is the whole score

    @property
    def verdicts(self) -> list[Verdict]:
        return [result.value for result in self.results.values() if result.error is None]

    @property
    def by_judge(self) -> dict[str, float]:
        """The score of each judge whose verdict could be read."""
        return {name: r.value.score for name, r in self.results.items() if name and not r.error}

    @property
    def score(self) -> float | None:
        """The mean over the judges whose verdict could be read."""
        # Otherwise an outage would shrink a panel, and the run would pass for complete.
        has_failed = any(reply.error for r in self.results.values() for reply in r.replies)
        return None if has_failed or not self.verdicts else fmean(v.score for v in self.verdicts)

    def recorded(self) -> Iterator[dict[str, Any]]:
        *system, prompt = [turn.content for turn in self.request.chat] if self.request else [None]
        for judge, (verdict, error, replies) in self.results.items():
            yield {
                **self.key._asdict(),
                "draw": self.draw,
                **({"turn": self.turn} if self.turn else {}),
                "judge": judge,
                "score": verdict and verdict.score,
                "verdict": verdict and verdict.label,
                "parts": dict(verdict.parts) if verdict else {},
                "extras": dict(verdict.extras) if verdict else {},
                "error": error,
                **({"system": system[0]} if system else {}),
                "prompt": prompt,
                "replies": list(map(reply_to_json, replies)),
            }


class _ReplyScores(NamedTuple):
    """What the task's figures need of a `JudgedReply`, without its texts."""

    scores: dict[str | None, float | None]  # by judge; under None, the rubric's own fixed score
    cut_off: tuple[str | None, ...]  # the judges that ran out of tokens


class _Grade(NamedTuple):
    """All that stays in memory of one document, under one metric and one filter."""

    values: dict[str, float]  # the metric's and those derived from it; none if it is unscored
    extras: Mapping[str, float]
    replies: list[_ReplyScores]  # for each repeat and turn
    labelled: Labelled | None  # under the metric and filter that --judge_labels is about


def replies_to_judge(metrics: Sequence[JudgedMetric], sample: Sample) -> Iterator[JudgedReply]:
    """Each filtered reply under each metric. A sample whose request failed has none."""
    for filter_name, score in sample.scores.items():
        for draw, (found, *_) in enumerate(score.repeats or [score.filtered]):
            text = found[0] if isinstance(found, list) and len(found) == 1 else found
            own = score.repeat_values[draw] if score.repeats else score.values
            for metric in metrics:
                blank = JudgedReply(ScoreKey(metric.name, filter_name), draw, text, None)
                yield from _for_metric(metric, sample, blank, own)


def _for_metric(
    metric: JudgedMetric, sample: Sample, blank: JudgedReply, own: Mapping[str, Any]
) -> Iterator[JudgedReply]:
    """`blank` with a request or a fixed result. `own` has the task's values for this repeat."""
    rubric, factor = metric.rubric_for(sample.doc), own.get(metric.times) if metric.times else 1
    if not isinstance(factor, Real):
        cause = f"the task gave it no number for {metric.times}"
        yield replace(blank, results={None: ParseResult(None, cause)})
    elif rubric is None or factor == 0:
        alone = ParseResult(Verdict(float(factor), f"the value of {metric.times}"), None)
        yield replace(blank, results={None: alone}, is_needed=False)
    elif isinstance(blank.text, list):
        yield replace(blank, results={None: ParseResult(None, _NOT_ONE_TEXT)})
    else:
        reply = sample.replies[sample.requests[0][blank.draw]]
        parts = to_grade(metric.task, sample, reply, str(blank.text), metric.per_turn)
        for given, response, turn in parts:
            judged = replace(blank, results={}, turn=turn, factor=float(factor))
            if lacking := rubric.lacks(given):
                judged.results[None] = ParseResult(None, f"it has no {lacking}")
            elif verdict := rubric.fixed_verdict(response):
                judged.results[None] = ParseResult(verdict, None)
            else:
                with metric.blamed():
                    judged = replace(judged, request=rubric.request(given, response))
            yield judged


def add_verdicts(
    sample: Sample,
    metrics: Sequence[JudgedMetric],
    judged: Sequence[JudgedReply],
    labels: str | None,
) -> None:
    """Give a sample its values and its record. Its variants must have theirs already."""
    for variant, own in sample.variants.items():
        if own.gap:  # a figure that takes in the variants would leave this document out
            sample.gap = f"{own.gap} (in {variant.name})"
    if any(metric.summarise for metric in metrics):
        sample.kept[_DOCS] = sample.doc
    if not judged:
        return
    sample.records["verdicts"] = [record for reply in judged for record in reply.recorded()]
    grades = sample.kept[_GRADES] = {}
    for metric in metrics:
        for pipeline in metric.task.pipelines:
            key, score = ScoreKey(metric.name, pipeline.name), sample.scores[pipeline.name]
            repeats = [reply for reply in judged if reply.key == key]
            if failed := next((reply for reply in repeats if reply.score is None), None):
                causes = dict.fromkeys(r.error for r in failed.results.values() if r.error)
                sample.gap = f"no verdict for {metric.name}: {'; '.join(causes)}"
            values = {} if failed else _values(metric, pipeline, sample.doc, repeats)
            for name in (metric.name, *values):
                score.values.pop(name, None)  # they replace the task's own of the same name
            score.added |= values
            score.derived_from += tuple((n, metric.name) for n in values if n != metric.name)
            first, row = repeats[0], None
            if labels and values and not grades:  # only the first metric and filter are labelled
                row = labelled(sample, metric, labels, first.score or 0.0, first.by_judge)
            extras = _means([verdict.extras for verdict in first.verdicts])
            replies = [_without_texts(reply) for reply in repeats if reply.is_needed]
            grades[key] = _Grade(values, extras, replies, row)


def aggregate(
    scores: TaskScores,
    metrics: Sequence[JudgedMetric],
    judges: Sequence[str],
    labels: str | None,
    bootstrap_iters: int,
) -> None:
    """Add the judged scores to a task and its variants, with their details under `judging`."""
    for variant in scores.variants.values():
        aggregate(variant, metrics, judges, None, bootstrap_iters)
    for metric in metrics:
        grades = _add_scores(scores, metric, bootstrap_iters)
        scored = len(scores.values(ScoreKey(metric.name, metric.task.pipelines[0].name)))
        replies = [reply for grade in grades for reply in grade.replies]
        column = labels if metric is metrics[0] else None
        rows = [grade.labelled for grade in grades if grade.labelled]
        scores.details.setdefault("judging", {})[metric.name] = {
            "rubric": metric.recorded(),
            "scored": scored,
            "unscored": len(scores.doc_ids) - scored,
            "judges": {judge: _of_judge(judge, replies) for judge in judges},
            **({"disagreement": _disagreement(replies)} if len(judges) > 1 else {}),
            **({"labels": against_labels(metric, rows, column, judges)} if column else {}),
            "notes": {},
        }
    for metric in metrics:
        _add_figures(scores, metric, bootstrap_iters)


def judging_notices(summary: Mapping[str, Any]) -> Iterator[Notice]:
    """What is said of the judges under the table of scores."""
    judged = [
        (f"{task}, {metric}", details)
        for task, by_metric in summary.get("judging", {}).items()
        for metric, details in by_metric.items()
    ]
    for judge in summary.get("judges", ()):
        yield from _judge_notices(
            judge, [details["judges"][judge["name"]] for _, details in judged]
        )
    by_rubric: dict[str, list[str]] = {}
    for place, details in judged:
        if title := _title(details["rubric"]):
            by_rubric.setdefault(title, []).append(f"({place})")
    for title, places in by_rubric.items():
        yield notice("rubric_used", title=title, places=some_of(places))
    for place, details in judged[:_METRICS_SHOWN]:
        yield from _metric_notices(place, details)
    if len(judged) > _METRICS_SHOWN:
        yield notice("more_judged_metrics")


def _values(
    metric: JudgedMetric, pipeline: Pipeline, doc: Doc, repeats: Sequence[JudgedReply]
) -> dict[str, float]:
    task, name = metric.task, metric.name
    draws = [list(turns) for _, turns in groupby(repeats, lambda reply: reply.draw)]
    scores = [fmean(r.factor * (r.score or 0.0) for r in turns) for turns in draws]
    parts = _means([_means([verdict.parts for verdict in r.verdicts]) for r in draws[0]])
    # With `times`, a criterion's mean would be over only the documents that were judged.
    values = {name: scores[0]} | {f"{name}_{k}": v for k, v in parts.items() if not metric.times}
    if metric.per_turn and not (task.config.simulates_user or metric.times):
        averaged = repeats if task.config.draws == "mean" else draws[0]
        values |= _means([{f"{name}_turn_{r.turn}": r.score or 0.0} for r in averaged])
    if not scores_each_repeat(task, pipeline):
        return values
    each = [
        DocScore([turns[0].text], {name: score}, pipeline.found_nothing(turns[0].text))
        for turns, score in zip(draws, scores, strict=True)
    ]
    rubric = metric.rubric_for(doc)
    is_binary = rubric is None or rubric.scale.steps == (0, 1)
    # Free text is never twice the same, so a vote on it would only pick the first.
    can_vote = task.config.reply_to_answer or task.config.filter_list
    return values | {
        key: derived.value
        for key, derived in over_repeats(task, pipeline, each).items()
        if (is_binary or "_pass" not in key.removeprefix(name))
        and (can_vote or key != f"{name}_majority")
    }


def _means(found: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for values in found for name in values)
    return {name: fmean(values[name] for values in found if name in values) for name in names}


def _without_texts(reply: JudgedReply) -> _ReplyScores:
    results = reply.results.items()
    scores = {judge: None if result.error else result.value.score for judge, result in results}
    cut_off = (j for j, r in results if any(each.finish_reason == "length" for each in r.replies))
    return _ReplyScores(scores, tuple(cut_off))


def _add_scores(scores: TaskScores, metric: JudgedMetric, bootstrap_iters: int) -> list[_Grade]:
    """Estimate the metric and those derived from it. Gives its grades under every filter."""
    task, name = metric.task, metric.name
    own = task.metrics.get(name, Metric(mean, True))
    values: dict[ScoreKey, dict[int, float]] = {}
    grades: list[_Grade] = []
    for pipeline in task.pipelines:
        key = ScoreKey(name, pipeline.name)
        values[key] = {}
        for doc_id, by_key in scores.kept[_GRADES].items():
            grades.append(by_key[key])
            for other, value in by_key[key].values.items():
                values.setdefault(ScoreKey(other, key.filter), {})[doc_id] = value
    # pass@k of scores that are 0 or 1 on only some documents would cover only those.
    values = {
        key: column
        for key, column in values.items()
        if "_pass" not in key.metric.removeprefix(name)
        or len(column) == len(values[ScoreKey(name, key.filter)])
    }
    derived_from = {key.metric: name for key in values if key.metric != name}
    scores.extend(ExtraScores(values, {}, {name: own}, derived_from), bootstrap_iters)
    return grades


def _add_figures(scores: TaskScores, metric: JudgedMetric, bootstrap_iters: int) -> None:
    """Add what a rubric's `summarise` gives. Any text is a note rather than a score."""
    own = metric.task.metrics.get(metric.name, Metric(mean, True))
    estimates, metrics = {}, {}
    for pipeline in metric.task.pipelines:
        key = ScoreKey(metric.name, pipeline.name)
        if not (metric.summarise and (values := scores.values(key))):
            continue
        extras = {doc_id: _extras(scores.kept[_GRADES][doc_id], key) for doc_id in values}
        docs = scores.kept[_DOCS].items()
        rows = [Judged(doc, values.get(doc_id), extras.get(doc_id, {})) for doc_id, doc in docs]
        with metric.blamed():
            for name, found in metric.summarise(rows).items():
                if isinstance(found, str):
                    scores.details["judging"][metric.name]["notes"][name] = found
                    continue
                figure = found if isinstance(found, Figure) else Figure(found, own.higher_is_better)
                value, direction = figure
                metrics[name] = replace(own, aggregation=mean, higher_is_better=direction)
                estimates[ScoreKey(name, key.filter)] = (
                    Estimate(float(value), None, len(values))
                    if isinstance(value, Real)
                    else estimate(name, mean, list(value), bootstrap_iters)  # type: ignore[arg-type]
                )
    scores.extend(ExtraScores(estimates=estimates, metrics=metrics), bootstrap_iters)


def _extras(grades: Mapping[ScoreKey, _Grade], key: ScoreKey) -> dict[str, float]:
    """A verdict's extras, with what the document's other judged metrics found."""
    found: dict[str, float] = {}
    for other, grade in grades.items():
        if other != key and other.filter == key.filter and grade.values:
            found |= grade.values | {f"{other.metric}_{k}": v for k, v in grade.extras.items()}
    return {**found, **grades[key].extras}


def _of_judge(judge: str, replies: Sequence[_ReplyScores]) -> dict[str, Any]:
    """One judge's record. Its mean takes in blank replies' fixed scores, as the task's does."""
    asked = [each.scores[judge] for each in replies if judge in each.scores]
    scores = [score for score in asked if score is not None]
    fixed = [score for each in replies if (score := each.scores.get(None)) is not None]
    return {
        "mean": fmean(scores + fixed) if scores else None,
        "verdicts": len(scores),
        "unreadable": len(asked) - len(scores),
        "cut_off": sum(judge in each.cut_off for each in replies),
    }


def _disagreement(replies: Sequence[_ReplyScores]) -> dict[str, Any]:
    scores = ([score for score in each.scores.values() if score is not None] for each in replies)
    ranges = [max(found) - min(found) for found in scores if len(found) > 1]
    return {
        "share": fmean(gap > 0 for gap in ranges) if ranges else None,
        "mean_range": fmean(ranges) if ranges else None,
        "documents": len(ranges),
    }


def _title(rubric: Mapping[str, Any]) -> str | None:
    """A rubric's name for the reader, or None for one that is part of its task."""
    if rubric["name"] == "sentence":
        return f"{rubric.get('criteria')!r:.200}"
    return None if rubric["name"] in ("own", "by document") else str(rubric["name"])


def _judge_notices(judge: Mapping[str, Any], counts: list[Mapping[str, Any]]) -> Iterator[Notice]:
    name, usage = judge["name"], judge["usage"]
    read, unread, cut_off = (
        sum(t[k] for t in counts) for k in ("verdicts", "unreadable", "cut_off")
    )
    parts = [count(read, "verdict"), *([f"{unread:,} missing or unreadable"] if unread else [])]
    parts += [count(usage["requests"], "request"), *spending_in_words(usage)]
    yield notice("judge_usage", judge=name, usage=", ".join(parts))
    if cut_off:
        yield notice("judge_ran_out_of_tokens", replies=count(cut_off, "reply", "replies"))
    if judge["is_candidate"]:
        yield notice("judge_is_candidate")


def _metric_notices(place: str, details: Mapping[str, Any]) -> Iterator[Notice]:
    if (split := details.get("disagreement")) is not None:
        judges = details["judges"].items()
        line = ", ".join(f"{name} {decimal(own['mean']) or 'undefined'}" for name, own in judges)
        if split["documents"]:
            replies = count(split["documents"], "reply", "replies")
            line += f"; they disagree on {split['share']:.0%} of {replies}"
        if any(own["unreadable"] for own in details["judges"].values()):
            line += "; where one gave no verdict, the others decide"
        yield notice("mean_of_judges", place=place, means=line)
    yield from label_notices(place, details.get("labels", {}))
    for key, note in details["notes"].items():
        yield notice("rubric_note", place=place, name=key.replace("_", " "), note=note)
