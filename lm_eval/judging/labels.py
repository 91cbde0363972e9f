"""A judge against the user's own labels: its errors, and the score that is corrected for them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from lm_eval.config.rubric import Scale
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import count
from lm_eval.core.notices import Notice, notice
from lm_eval.judging.rubrics import JudgedMetric
from lm_eval.stats import corrected_mean, looks_random, wilson_interval
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample

# What people write for the two ends of a scale that has nothing between them.
_HIGH = {"yes", "y", "true", "correct", "right", "pass", "good", "ok"}
_LOW = {"no", "n", "false", "incorrect", "wrong", "fail", "bad"}
_JURY = "jury"

Pairs = Sequence[tuple[float, float]]  # the user's label, and the judge's


class Labelled(NamedTuple):
    """One scored document's first reply."""

    score: float
    label: float | None
    by_judge: Mapping[str, float]  # as steps of the scale; none if a rule gave the score


def labelled(
    sample: Sample, metric: JudgedMetric, column: str, score: float, by_judge: Mapping[str, float]
) -> Labelled:
    if (label := label_of(sample, metric, column)) is None:
        return Labelled(score, None, {})
    scores = {**by_judge, _JURY: score} if len(by_judge) > 1 else by_judge
    scale = _scale(metric, sample.doc)
    return Labelled(score, label, {name: scale.nearest(own) for name, own in scores.items()})


def label_of(sample: Sample, metric: JudgedMetric, column: str) -> float | None:
    """The user's verdict as a score, or None for a blank."""
    scale, cell = _scale(metric, sample.doc), sample.doc.get(column)
    text = str(cell).strip().casefold()
    if cell is None or text in ("", "nan"):
        return None
    score = _label_score(text, scale)
    if score is None:
        raise UsageError(
            f"--judge_labels: document {sample.doc_id} of {metric.task.name} has "
            f"{cell!r:.40} under {column!r}. A label is {scale}, or blank."
        )
    return scale.nearest(score)


def label_columns(
    plans: Sequence[TaskPlan], metrics: Mapping[str, Sequence[JudgedMetric]], wanted: str
) -> dict[str, str]:
    """The column of labels, as each task that has one spells it. Every label is checked."""
    judged = [plan for plan in plans if plan.task.name in metrics]
    if not judged:
        raise UsageError("--judge_labels checks a judge against your labels, so it needs --judge.")
    found = {}
    for plan in judged:
        columns = {str(column) for sample in plan.samples for column in sample.doc}
        by_folded = {column.strip().casefold(): column for column in sorted(columns)}
        if own := wanted if wanted in columns else by_folded.get(wanted.strip().casefold()):
            found[plan.task.name] = own
            for sample in plan.samples:
                label_of(sample, metrics[plan.task.name][0], own)
    if not found:
        known = list(judged[0].samples.first.doc)
        hint = did_you_mean(wanted, known) or f" There are {', '.join(map(repr, known))}."
        raise UsageError(f"--judge_labels: there is no column {wanted!r}.{hint}")
    return found


def against_labels(
    metric: JudgedMetric, rows: Sequence[Labelled], column: str, judges: Sequence[str]
) -> dict[str, Any]:
    """The `labels` record. A judge's figures cover the labelled documents that it graded."""
    steps, found = _scale(metric, metric.first_doc).scores, {}
    own = metric.task.metrics.get(metric.name)
    best_last = steps[::-1] if own and own.higher_is_better is False else steps
    for name in dict.fromkeys([*judges, *(name for row in rows for name in row.by_judge)]):
        judged = (row for row in rows if name in row.by_judge)
        pairs = [(row.label, row.by_judge[name]) for row in judged if row.label is not None]
        agreed = fmean(a == b for a, b in pairs) if pairs else None
        found[name] = {"documents": len(pairs), "agreement": agreed, "kappa": cohens_kappa(pairs)}
        if pairs:
            found[name] |= _errors(pairs, *best_last) if len(steps) == 2 else _gaps(pairs, steps)
    return {"column": column, "judges": found, **_corrected(rows, steps)}


def cohens_kappa(pairs: Pairs, *, weighted: bool = False) -> float | None:
    """Cohen's kappa, or None if nothing varies. If `weighted`, a gap counts by its square."""

    def cost(a: float, b: float) -> float:
        return (a - b) ** 2 if weighted else a != b

    first, second = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    by_chance = sum(first[a] * second[b] * cost(a, b) for a in first for b in second)
    return 1 - len(pairs) * sum(cost(*pair) for pair in pairs) / by_chance if by_chance else None


def label_notices(place: str, labels: Mapping[str, Any]) -> Iterator[Notice]:
    for name, found in labels.get("judges", {}).items():
        who = {"place": place, "judge": "the jury" if name == _JURY else name}
        if not found["documents"]:
            yield notice("no_verdict_on_labels", **who)
            continue
        kappa = found.get("weighted_kappa", found["kappa"])
        figures = {"labels": count(found["documents"], "label"), "share": found["agreement"]}
        figures["kappa"] = "undefined" if kappa is None else f"{kappa:.2f}"
        if "weighted_kappa" in found:
            near, gap = found["within_one_step"], found["mean_difference"]
            yield notice("agreement_on_a_scale", **who, **figures, near=near, gap=gap)
        else:
            yield notice("agreement_with_labels", **who, **figures)
        if "false_passes" in found:
            passes = _rate(found["false_passes"], "failed")
            fails = _rate(found["false_fails"], "passed")
            yield notice("judge_errors", **who, passes=passes, fails=fails)
    yield from correction_notices(place, labels)


def correction_notices(place: str, labels: Mapping[str, Any]) -> Iterator[Notice]:
    if found := labels.get("corrected"):
        figures = {key: found[key] for key in ("value", "low", "high", "uncorrected")}
        used = count(found["labels"], "label")
        yield notice("corrected_score", place=place, labels=used, **figures)
        if not found["looks_random"]:
            yield notice("labels_not_random", place=place)
        elif found["labels"] < found["documents"]:
            yield notice("labels_taken_as_random", place=place)


def _scale(metric: JudgedMetric, doc: Mapping[str, Any]) -> Scale:
    rubric = metric.rubric_for(doc)
    if rubric is None or metric.times or metric.per_turn:
        raise UsageError(
            f"--judge_labels: a label is one verdict on one reply, but {metric.name} of "
            f"{metric.task.name} has {'times' if metric.times else 'per_turn'}."
        )
    return rubric.scale


def _label_score(text: str, scale: Scale) -> float | None:
    if (score := scale.score(text)) is not None:
        return score
    if len(scale.steps) == 2 and text in _HIGH | _LOW:
        return scale.score(scale.steps[text in _HIGH])
    try:
        return scale.score(float(text))
    except ValueError:
        return None


def _errors(pairs: Pairs, failed: float, passed: float) -> dict[str, Any]:
    def share(label: float, verdict: float) -> dict[str, Any]:
        wrong, size = pairs.count((label, verdict)), sum(own == label for own, _ in pairs)
        low, high = wilson_interval(wrong, size) if size else (0.0, 1.0)
        rate = wrong / size if size else None
        return {"count": wrong, "of": size, "rate": rate, "low": low, "high": high}

    return {"false_passes": share(failed, passed), "false_fails": share(passed, failed)}


def _gaps(pairs: Pairs, steps: Sequence[float]) -> dict[str, Any]:
    positions = np.interp(pairs, steps, range(len(steps)))
    return {
        "weighted_kappa": cohens_kappa(pairs, weighted=True),
        "within_one_step": fmean(abs(a - b) <= 1 for a, b in positions),
        "mean_difference": fmean(b - a for a, b in pairs),
    }


def _corrected(rows: Sequence[Labelled], steps: Sequence[float]) -> dict[str, Any]:
    pairs = [(row.label, row.score) for row in rows if row.label is not None]
    if not pairs:
        return {}
    labels, paired = np.array(pairs).T
    scores = np.array([row.score for row in rows])
    # A rubric that depends on the document may have several scales.
    seen = np.concatenate([steps, scores, labels])
    value, low, high = corrected_mean(labels, paired, scores, (seen.min(), seen.max()))
    found = {"value": value, "low": low, "high": high, "uncorrected": fmean(scores)}
    counts = {"labels": len(pairs), "documents": len(rows)}
    return {"corrected": {**found, **counts, "looks_random": looks_random(paired, scores)}}


def _rate(found: Mapping[str, Any], verb: str) -> str:
    if not found["of"]:
        return f"unknown, since you {verb} none"
    share = "{rate:.0%}; 95% interval {low:.0%} to {high:.0%}".format(**found)
    return f"{found['count']:,} of the {found['of']:,} that you {verb} ({share})"
