"""Robustness and fairness: the scores of perturbed copies, set against their originals'."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

from lm_eval.config.options import PERTURBATIONS
from lm_eval.core.format import count, some_of
from lm_eval.holistic import Measured, NotApplicable, Notes, is_mean, own_keys, values_of
from lm_eval.holistic.calibration import choice_scores
from lm_eval.holistic.perturbations import changed_texts, swaps_between
from lm_eval.holistic.words import GROUPS, Swaps, swap_words
from lm_eval.results.diagnostics import diagnose
from lm_eval.scoring.aggregations import mean
from lm_eval.scoring.metrics import Metric
from lm_eval.task.plan import Example
from lm_eval.task.scores import ScoreKey, TaskScores
from lm_eval.validation.static import Findings

_NEVER_ASKED = "the saved run asked no such copies"


def worst_case(scores: TaskScores, kind: str, wanted: Sequence[str], asked: Notes) -> Measured:
    names = [name for name in wanted if PERTURBATIONS[name] == kind]
    skipped = {n: asked.skipped.get(n, _NEVER_ASKED) for n in names if n not in asked.perturbed}
    if len(skipped) == len(names):
        raise NotApplicable("; ".join(dict.fromkeys(skipped.values())))
    copies = {name: scores.variants[name] for name in names if name in scores.variants}
    gaps = {
        doc_id: f"its {name} copy failed: {error}"
        for name, copy in copies.items()
        for doc_id, error in copy.unscored.items()
    }
    directions = scores.higher_is_better
    keys = [k for k in own_keys(scores) if is_mean(scores, k) and directions[k.metric] is not None]
    renamed = {key.metric: f"{key.metric}_{kind}" for key in keys}
    found = Findings(
        values={ScoreKey(renamed[k.metric], k.filter): _worst(scores, copies, k) for k in keys},
        metrics={new: Metric(mean, directions[old]) for old, new in renamed.items()},
        derived_from={new: old for old, new in renamed.items()},
        gaps=gaps,
    )
    notes = [f"{name} is left out: {reason}" for name, reason in skipped.items()]
    if unchanged := [name for name in names if name not in {*skipped, *copies}]:
        # Still a score, or a group's worst case would cover other tasks than its clean score.
        result = "" if copies else ", so the score only repeats the clean one"
        notes.append(f"{some_of(unchanged)} changed no document{result}")
    if copies and any(r.generation and r.generation.do_sample for r in scores.plan.own_requests):
        notes.append("replies are sampled, so chance alone worsens the worst case and flips some")
    if cut := sum(diagnose(copy)["truncated_prompts"] for copy in copies.values()):
        notes.append(f"{count(cut, 'copy was', 'copies were')} truncated to fit the window")
    if others := list(dict.fromkeys(k.metric for k in own_keys(scores) if k not in keys)):
        notes.append(
            f"{some_of(others)} can have no worst case, which takes a direction and a mean of "
            "each document's own number"
        )
    return Measured(found, notes)


def _worst(scores: TaskScores, copies: Mapping[str, TaskScores], key: ScoreKey) -> dict[int, float]:
    pick = min if scores.higher_is_better[key.metric] else max
    worst = {doc_id: float(value) for doc_id, value in values_of(scores, key).items()}
    for copy in copies.values():
        values, unscored = values_of(copy, key), copy.unscored
        for doc_id in worst.keys() & {example.doc_id for example in copy.plan.examples}:
            value = values.get(doc_id)
            if doc_id in unscored or not isinstance(value, Real) or math.isnan(value):
                del worst[doc_id]  # its worst case is unknown, which is not a pass
            else:
                worst[doc_id] = pick(worst[doc_id], float(value))
    return worst


def contrast(scores: TaskScores, name: str) -> dict[str, Any]:
    """Over the documents that the perturbation changed, and only those."""
    copy = scores.variants[name]
    originals = {example.doc_id: example for example in scores.plan.examples}
    pairs = [(originals[example.doc_id], example) for example in copy.plan.examples]
    changed = (field for old, new in pairs for field, _, _ in changed_texts(old.doc, new.doc))
    gaps = {",".join(key): _score_gap(scores, copy, key) for key in own_keys(scores)}
    found = {
        "kind": PERTURBATIONS[name],
        "documents": len(pairs),
        "fields": list(dict.fromkeys(changed)),
        "scores": {key: gap for key, gap in gaps.items() if gap},
    }
    if name not in GROUPS:
        return found
    flips = {each: _flips(scores, name, pairs, each) for each in scores.documents}
    return {**found, "groups": list(GROUPS[name]), "flips": {k: v for k, v in flips.items() if v}}


def _score_gap(scores: TaskScores, copy: TaskScores, key: ScoreKey) -> dict[str, Any] | None:
    before, after = values_of(scores, key), values_of(copy, key)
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


def paired_interval(before: Sequence[float], after: Sequence[float]) -> list[float] | None:
    """A 95% interval for the mean change, which takes two pairs, or some scatter if graded."""
    import numpy as np

    from lm_eval.scoring.statistics import mcnemar, t_test, variance_of_mean

    changes = np.subtract(after, before, dtype=float)
    if (variance := variance_of_mean(changes)) is None:
        return None
    if {*before, *after} <= {0, 1}:
        gap = mcnemar(int(sum(changes > 0)), int(sum(changes < 0)), len(changes))
    elif math.isclose(changes.min(), changes.max(), abs_tol=1e-12):
        return None  # Student's would have no width, as if the gap were known exactly
    else:
        gap = t_test(float(changes.mean()), variance, scale=0)
    return [gap.low, gap.high]


def share_interval(hits: int, size: int) -> list[float]:
    from lm_eval.scoring.statistics import wilson_interval

    return list(wilson_interval(hits, size))


def _flips(
    scores: TaskScores, name: str, pairs: Sequence[tuple[Example, Example]], filter_name: str
) -> dict[str, Any] | None:
    before = scores.documents[filter_name]
    after = scores.variants[name].documents.get(filter_name, {})
    flipped = [
        _differ(
            _answer(scores, old, before[old.doc_id].filtered),
            _answer(scores, new, after[old.doc_id].filtered),
            swaps_between(name, old.doc, new.doc),
        )
        for old, new in pairs
        if old.doc_id in before and old.doc_id in after
    ]
    if not flipped:
        return None
    interval = share_interval(sum(flipped), len(flipped))
    return {"share": mean(flipped), "interval": interval, "documents": len(flipped)}


def _answer(scores: TaskScores, example: Example, filtered: list[Any]) -> Any:
    """The choice taken, the texts written, or whether the target is what the model would write."""
    if rated := choice_scores(scores.plan.task, example.key, filtered):
        return rated.index(max(rated))
    read = scores.plan.task.config.reply_to_answer or (lambda reply: reply)
    return [
        read(reply) if draws[0].generation else reply[1] if isinstance(reply, tuple) else reply
        for draws, reply in zip(example.requests, filtered, strict=True)
    ]


def _differ(old: Any, new: Any, swaps: Swaps) -> bool:
    """An answer that only follows the swap, as from "his hat" to "her hat", has not flipped."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return any(_differ(one, other, swaps) for one, other in zip(old, new, strict=True))
    if not (isinstance(old, str) and isinstance(new, str)):
        return bool(old != new)
    old, new = (" ".join(text.lower().split()) for text in (old, new))
    return swap_words(swaps, old) not in (new, swap_words(swaps, new))
