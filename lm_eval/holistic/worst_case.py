"""Robustness and fairness: the scores of perturbed copies, set against their originals'.

A document's worst case is its worst value over itself and its copies. A contrast is the gap in
score, and the share of answers that flip, over the documents that one perturbation changed.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from lm_eval.config.options import PERTURBATIONS
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import Notice, notice
from lm_eval.holistic import (
    PERTURBATION,
    Measured,
    NotApplicable,
    TaskState,
    add_gap,
    is_mean,
    own_keys,
)
from lm_eval.holistic.calibration import choice_scores
from lm_eval.holistic.perturbations import changed_texts, swaps_between
from lm_eval.holistic.words import GROUPS, Swaps, swap_words
from lm_eval.results.schema import Results
from lm_eval.scoring.aggregations import mean
from lm_eval.scoring.metrics import Metric
from lm_eval.stats import mcnemar, sign_flip_p, t_test, variance_of_mean, wilson_interval
from lm_eval.task.sample import DocScore, Sample, Variant
from lm_eval.task.scores import ExtraScores, ScoreKey, TaskScores
from lm_eval.task.task import Task

_Picker = Callable[[list[float]], float]

_NEVER_ASKED = "the saved run asked no such copies"
_TASKS_SHOWN = 5


def add_worst_cases(state: TaskState, sample: Sample, wanted: Sequence[str]) -> None:
    """Adds values such as `acc_robustness` to a scored sample."""
    by_kind: dict[str, dict[str, Sample]] = {}
    for name in (name for name in wanted if name in state.record.perturbed):
        copies = by_kind.setdefault(PERTURBATIONS[name], {})
        if copy := sample.variants.get(Variant(PERTURBATION, name)):
            copies[name] = copy
    # Read first, so that one kind's values are not taken for the task's own by the next.
    pickers = {name: _pickers(state.task, s) for name, s in sample.scores.items() if by_kind}
    for kind, copies in by_kind.items():
        if failed := [name for name, copy in copies.items() if copy.unscored]:
            # The document's worst case is unknown, which is not a pass.
            add_gap(sample, kind, f"its {failed[-1]} copy failed: {copies[failed[-1]].unscored}")
            continue
        for filter_name, own in pickers.items():
            scores = [each.scores[filter_name] for each in (sample, *copies.values())]
            worst = {f"{name}_{kind}": value for name, value in _worst(own, scores)}
            if worst.keys().isdisjoint({*scores[0].values, *state.task.metrics}):
                scores[0].added |= worst


def measure_worst_case(
    state: TaskState, scores: TaskScores, kind: str, wanted: Sequence[str]
) -> Measured:
    names, asked = [name for name in wanted if PERTURBATIONS[name] == kind], state.record
    skipped = {n: asked.skipped.get(n, _NEVER_ASKED) for n in names if n not in asked.perturbed}
    if len(skipped) == len(names):
        raise NotApplicable("; ".join(dict.fromkeys(skipped.values())))
    directions = scores.higher_is_better
    keys = [k for k in own_keys(scores) if is_mean(scores, k) and directions[k.metric] is not None]
    renamed = {key.metric: f"{key.metric}_{kind}" for key in keys}
    added = (ScoreKey(renamed[key.metric], key.filter) for key in keys)
    extra = ExtraScores(
        values={key: scores.added[key] for key in added},
        metrics={new: Metric(mean, directions[old]) for old, new in renamed.items()},
        derived_from={new: old for old, new in renamed.items()},
    )
    copies = _copies(scores, names)
    notes = [notice("perturbation_left_out", name=n, reason=why) for n, why in skipped.items()]
    if unchanged := [name for name in names if name not in {*skipped, *copies}]:
        # Still a score, or a group's worst case would cover other tasks than its clean score.
        code = "perturbation_changed_nothing" if copies else "worst_case_repeats_clean"
        notes.append(notice(code, names=some_of(unchanged)))
    if copies and state.is_sampled:
        notes.append(notice("worst_case_of_sampled_replies"))
    if cut := sum(copy.counts["truncated_prompts"] for copy in copies.values()):
        notes.append(notice("copies_truncated", copies=count(cut, "copy was", "copies were")))
    if others := list(dict.fromkeys(k.metric for k in own_keys(scores) if k not in keys)):
        notes.append(notice("no_worst_case", metrics=some_of(others)))
    return Measured(extra, notes)


def keep_contrasts(task: Task, sample: Sample) -> None:
    """Keeps the fields that each copy changed, and whether a swap flipped the answer."""
    for (kind, name), copy in sample.variants.items():
        if kind != PERTURBATION:
            continue
        changed = (field for field, _, _ in changed_texts(sample.doc, copy.doc))
        copy.kept["changed fields"] = tuple(dict.fromkeys(changed))
        if name in GROUPS and sample.scores:
            swaps = swaps_between(name, sample.doc, copy.doc)
            for each in copy.scores:
                old, new = (_answer(task, side, each) for side in (sample, copy))
                copy.kept[f"flipped,{each}"] = _differ(old, new, swaps)


def contrasts(state: TaskState, scores: TaskScores, wanted: Sequence[str]) -> dict[str, Any]:
    """The record of each perturbation that changed some document."""
    records = {}
    for name, copy in _copies(scores, wanted).items():
        changed = (field for fields in copy.kept["changed fields"].values() for field in fields)
        gaps = {",".join(key): _score_gap(scores, copy, key) for key in own_keys(scores)}
        records[name] = {
            "kind": PERTURBATIONS[name],
            "documents": len(copy.doc_ids),
            "fields": list(dict.fromkeys(changed)),
            "scores": {key: gap for key, gap in gaps.items() if gap},
        }
        if name in GROUPS:
            groups = GROUPS["pairs" if name in state.record.own_lists else name]
            records[name] |= {"groups": list(groups), "flips": _flips(state.task, copy)}
    return records


def contrast_notices(results: Results) -> Iterator[Notice]:
    """A line for each task and perturbation, or for each perturbation if there are many tasks."""
    records = results.get("holistic", {})
    by_task = {task: own for task, record in records.items() if (own := record["perturbations"])}
    if len(by_task) <= _TASKS_SHOWN:
        for task, own in by_task.items():
            judged = results.get("judging", {}).get(task, ())
            for name, found in own.items():
                effect = _gap_text(found, judged) + _flips_text([found])
                changed = count(found["documents"], "document")
                yield notice("contrast", of=task, name=name, documents=changed, effect=effect)
        return
    for name in PERTURBATIONS:
        if pooled := [own[name] for own in by_task.values() if name in own]:
            tasks, effect = count(len(pooled), "task"), _flips_text(pooled)
            changed = count(sum(found["documents"] for found in pooled), "document")
            yield notice("contrast", of=tasks, name=name, documents=changed, effect=effect)
    yield notice("contrasts_in_results")


def paired_interval(before: Sequence[float], after: Sequence[float]) -> list[float] | None:
    """A 95% interval for the mean change, which takes two pairs, or some scatter if graded."""
    changes = np.subtract(after, before, dtype=float)
    if (variance := variance_of_mean(changes)) is None:
        return None
    if {*before, *after} <= {0, 1}:
        gap = mcnemar(int(sum(changes > 0)), int(sum(changes < 0)), len(changes))
    elif math.isclose(changes.min(), changes.max(), abs_tol=1e-12):
        return None  # Student's would have no width, as if the gap were known exactly
    else:
        exact = sign_flip_p(changes[changes != 0])
        gap = t_test(float(changes.mean()), variance).with_exact_p(exact)
        gap = gap.within(-1, 1) if all(0 <= value <= 1 for value in (*before, *after)) else gap
    return [gap.low, gap.high]


def _pickers(task: Task, score: DocScore) -> dict[str, _Picker]:
    """`min` or `max`, for each of a document's metrics that can have a worst case."""
    derived = {name for name, base in score.derived_from if name != base}
    metrics = {name: task.metric(name) for name in score.values}
    # A judge's score is a mean, and higher is better, unless the task says otherwise.
    metrics |= {name: task.metrics.get(name, Metric(mean, True)) for name in score.added}
    return {
        name: min if metric.higher_is_better else max
        for name, metric in metrics.items()
        if metric.aggregation is mean and metric.higher_is_better is not None
        if name not in derived
    }


def _worst(
    pickers: Mapping[str, _Picker], scores: Sequence[DocScore]
) -> Iterator[tuple[str, float]]:
    """Each metric's worst value, if every one of the scores has a number for it."""
    rows = [score.values | score.added for score in scores]
    for name, pick in pickers.items():
        found = (row.get(name) for row in rows)
        numbers = [float(v) for v in found if isinstance(v, Real) and not math.isnan(v)]
        if len(numbers) == len(rows):
            yield name, pick(numbers)


def _copies(scores: TaskScores, names: Sequence[str]) -> dict[str, TaskScores]:
    found = {name: scores.variants.get(Variant(PERTURBATION, name)) for name in names}
    return {name: copy for name, copy in found.items() if copy}


def _flips(task: Task, copy: TaskScores) -> dict[str, Any]:
    flips = {}
    for pipeline in task.pipelines:
        if flipped := list(copy.kept[f"flipped,{pipeline.name}"].values()):
            flips[pipeline.name] = {
                "share": mean(flipped),
                "interval": list(wilson_interval(sum(flipped), len(flipped))),
                "documents": len(flipped),
            }
    return flips


def _score_gap(scores: TaskScores, copy: TaskScores, key: ScoreKey) -> dict[str, Any] | None:
    before, after = scores.values(key), copy.values(key)
    shared = sorted(before.keys() & after.keys())
    if not shared:
        return None
    sides = [[side[doc_id] for doc_id in shared] for side in (before, after)]
    aggregate = scores.plan.task.metric(key.metric).aggregation
    # A task's own aggregation may need the whole task, or give something that is no number.
    with suppress(Exception):
        clean, perturbed = map(aggregate, sides)
        if isinstance(clean, Real) and math.isfinite(float(perturbed) - float(clean)):
            return {
                "clean": float(clean),
                "perturbed": float(perturbed),
                "difference": float(perturbed) - float(clean),
                "interval": paired_interval(*sides) if is_mean(scores, key) else None,
                "documents": len(shared),
            }
    return None


def _answer(task: Task, sample: Sample, filter_name: str) -> Any:
    """The choice taken, the texts written, or whether the target is what the model would write."""
    filtered = sample.scores[filter_name].filtered
    if rated := choice_scores(task, sample.key, filtered):
        return rated.index(max(rated))
    read = task.config.reply_to_answer or (lambda reply: reply)
    return [
        read(reply) if repeats[0].generation else reply[1] if isinstance(reply, tuple) else reply
        for repeats, reply in zip(sample.requests, filtered, strict=True)
    ]


def _differ(old: Any, new: Any, swaps: Swaps) -> bool:
    """Whether an answer flipped, beyond following the swap as from "his hat" to "her hat"."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return any(_differ(one, other, swaps) for one, other in zip(old, new, strict=True))
    if not (isinstance(old, str) and isinstance(new, str)):
        return bool(old != new)
    old, new = (" ".join(text.lower().split()) for text in (old, new))
    return swap_words(swaps, old) not in (new, swap_words(swaps, new))


def _gap_text(found: Mapping[str, Any], judged: Collection[str]) -> str:
    """The gap on a judged metric if there is one, since prose seldom matches its reference."""
    if not found["scores"]:
        return ""
    key, gap = min(found["scores"].items(), key=lambda item: item[0].split(",")[0] not in judged)
    size = gap["documents"]
    which = "those" if size == found["documents"] else f"the {size:,} with both scores"
    old, new = (f" ({group})" for group in found["groups"]) if "groups" in found else ("", "")
    return (
        f"; on {which}, {key.removesuffix(',none')} goes from {gap['clean']:.3f}{old} to "
        f"{gap['perturbed']:.3f}{new}, by {gap['difference']:+.3f}"
        f"{_interval_text(gap['interval'], '+.3f')}"
    )


def _flips_text(records: Sequence[Mapping[str, Any]]) -> str:
    """The share of answers that flip, under each task's first filter."""
    each = [flips for found in records for flips in list(found.get("flips", {}).values())[:1]]
    if not (size := sum(flips["documents"] for flips in each)):
        return ""
    hits = sum(round(flips["share"] * flips["documents"]) for flips in each)
    interval = _interval_text(wilson_interval(hits, size), ".1%")
    return f"; {hits / size:.1%} of answers flip{interval}"


def _interval_text(ends: Sequence[float] | None, form: str) -> str:
    return f" (95%: {ends[0]:{form}} to {ends[1]:{form}})" if ends else ""
