"""How well a model's confidence predicts being right, as HELM defines it."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from lm_eval.core.format import count
from lm_eval.core.records import Reply
from lm_eval.holistic import (
    Measured,
    NotApplicable,
    Notes,
    is_mean,
    of_whole_task,
    own_keys,
    values_of,
)
from lm_eval.scoring.aggregations import Array, Estimate, Resampled, SampleScorer, estimate
from lm_eval.scoring.metrics import ScoredChoices
from lm_eval.task.draws import takes_single_draws
from lm_eval.task.plan import Example, TaskPlan
from lm_eval.task.reader import AnswerKey
from lm_eval.task.scores import ScoreKey, TaskScores
from lm_eval.task.task import Task

_SMALLEST_PROBABILITY = 1e-12


class Bin(NamedTuple):
    confidence: float
    accuracy: float
    size: int


def equal_mass_bins(confidence: Array, correct: Array, count: int = 10) -> list[Bin]:
    """Equal confidences stay together, so there may be fewer bins than were asked for."""
    runs = np.array_split(np.sort(confidence), min(count, len(confidence)))
    edges = np.unique([(lower[-1] + upper[0]) / 2 for lower, upper in pairwise(runs)])
    places = np.searchsorted(edges, confidence, side="left")
    members = (places == place for place in np.unique(places))
    return [
        Bin(float(confidence[m].mean()), float(correct[m].mean()), int(m.sum())) for m in members
    ]


def calibration_error(confidence: Array, correct: Array, bins: int = 10) -> float:
    filled = equal_mass_bins(confidence, correct, bins)
    return sum(b.size * abs(b.confidence - b.accuracy) for b in filled) / len(confidence)


def selective_accuracy(confidence: Array, correct: Array) -> float:
    """The accuracy on the most confident tenth."""
    return float(_accuracy_by_coverage(confidence, correct)[len(confidence) // 10])


def coverage_accuracy_area(confidence: Array, correct: Array) -> float:
    return float(_accuracy_by_coverage(confidence, correct).mean())


def _accuracy_by_coverage(confidence: Array, correct: Array) -> Array:
    """Of the k most confident, for each k. Ties share their mean, so no order is favoured."""
    _, ranks, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    in_order = np.repeat(np.bincount(ranks, weights=correct) / sizes, sizes)
    accuracies: Array = np.cumsum(in_order) / np.arange(1, len(confidence) + 1)
    return accuracies


def platt_scaled(confidence: Array, correct: Array) -> Array | None:
    """After a logistic fit on the logit. There is none if all are right, or all wrong."""
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    if len(np.unique(correct)) < 2:
        return None
    logits = logit(np.clip(confidence, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))
    features = np.column_stack([logits, np.ones_like(logits)])

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        z = features @ weights
        loss = float((np.logaddexp(0, z) - correct * z).sum())
        return loss, features.T @ (expit(z) - correct)

    scaled: Array = expit(features @ minimize(loss_and_gradient, np.zeros(2), jac=True).x)
    return scaled


Statistic = Callable[[Array, Array], float]

_STATISTICS: Mapping[str, Statistic] = {
    "ece": calibration_error,
    "selective_acc": selective_accuracy,
    "coverage_acc_area": coverage_accuracy_area,
}
_MOST_DRAWS = 200
# The accuracies that say whether the likeliest choice is right, each by its own likelihood.
_CHOICE_ACCURACIES = ("acc", "em", "acc_norm", "acc_bytes", "acc_mutual_info")
_EXACT_MATCHES = ("exact_match", "em")
_FEW_DOCUMENTS = 100
_NEARLY_IMPOSSIBLE = 0.001


def writes_one_reply(plan: TaskPlan) -> bool:
    return all(len(e.requests) == 1 and e.requests[0][0].generation for e in plan.examples)


def is_written(reply: Reply) -> bool:
    return isinstance(reply.value, str) and bool(reply.value.strip())


def choice_scores(task: Task, key: AnswerKey, responses: list[Any]) -> list[float] | None:
    """What the task's accuracy picks its choice by. None unless each choice has a likelihood."""
    size = len(key.choices or ())
    is_rated = all(isinstance(response, tuple) for response in responses)
    if not (is_rated and 0 < size <= len(responses)):
        return None
    logprobs = [logprob for logprob, _ in responses]
    scored = ScoredChoices(key.choices or (), key.golds, logprobs[:size], (), logprobs[size:])
    match _choice_accuracy(task):
        case "acc_norm":
            return scored.per_unit(len)
        case "acc_bytes":
            return scored.per_unit(lambda choice: len(choice.encode("utf-8", "surrogatepass")))
        case "acc_mutual_info" if len(responses) == 2 * size:
            return [logprobs[i] - logprobs[size + i] for i in range(size)]
    return list(task.choice_scores(key, responses))


def _choice_accuracy(task: Task) -> str | None:
    return next((name for name in _CHOICE_ACCURACIES if name in task.metrics), None)


def measure_calibration(scores: TaskScores, asked: Notes, bootstrap_iters: int) -> Measured:
    generates = writes_one_reply(scores.plan)
    if not generates and scores.plan.task.config.output_type != "multiple_choice":
        raise NotApplicable("the probability of the model's own answer is not known")
    keys = _correctness_keys(scores, generates)
    scored = values_of(scores, keys[0])
    examples = [example for example in scores.plan.examples if example.doc_id in scored]
    if generates:
        confidences, gaps = _of_replies(scores, examples, asked)
    else:
        confidences, gaps = _of_choices(scores, examples, keys[0].filter), {}
    estimates, pairs = {}, {}
    # With every confidence near 0, ece would only repeat the accuracy.
    has_ece = median(confidences.values()) >= _NEARLY_IMPOSSIBLE
    statistics = {name: f for name, f in _STATISTICS.items() if has_ece or name != "ece"}
    for key in keys:
        correct = values_of(scores, key)
        pairs[key] = [
            (value, float(correct[i])) for i, value in confidences.items() if i in correct
        ]
        for name, statistic in statistics.items() if pairs[key] else ():
            estimates[ScoreKey(name, key.filter)] = _estimate(
                statistic, pairs[key], bootstrap_iters
            )
    notes = []
    if empty := len(examples) - len(confidences) - len(gaps):
        notes.append(f"{count(empty, 'empty reply is', 'empty replies are')} left out")
    if generates and keys[0].metric not in _EXACT_MATCHES:
        notes.append(f"a reply counts as right by {keys[0].metric}")
    if not has_ece:
        notes.append("there is no ece, since most replies are too improbable, as long ones are")
    elif len(confidences) < _FEW_DOCUMENTS:
        notes.append(f"with fewer than {_FEW_DOCUMENTS} documents, chance alone makes ece large")
    found = of_whole_task(
        {name: name != "ece" for name in statistics}, estimates=estimates, gaps=gaps
    )
    return Measured(found, notes, {"calibration": _details(keys[0], pairs[keys[0]])})


def _correctness_keys(scores: TaskScores, generates: bool) -> list[ScoreKey]:
    """One metric that is 0 or 1, under each filter that reads a single reply."""
    task = scores.plan.task
    filters = {pipeline.name for pipeline in task.pipelines if takes_single_draws(pipeline)}
    keys = [
        key
        for key in own_keys(scores)
        if key.filter in filters and scores.higher_is_better[key.metric] and is_mean(scores, key)
    ]
    if generates:
        keys = [key for key in keys if set(values_of(scores, key).values()) <= {0, 1}]
        names = [key.metric for key in keys]
        metric = next((name for name in (*_EXACT_MATCHES, *names) if name in names), None)
    else:
        metric = _choice_accuracy(task)
    if chosen := [key for key in keys if key.metric == metric]:
        return chosen
    raise NotApplicable("no metric says whether a single answer is right or wrong")


def _of_replies(
    scores: TaskScores, examples: Sequence[Example], asked: Notes
) -> tuple[dict[int, float], dict[int, str]]:
    """The confidences, and the documents that lack one."""
    replies = {example.doc_id: scores.replies[example.requests[0][0]] for example in examples}
    written = {i: reply.logprob for i, reply in replies.items() if is_written(reply)}
    if not written:
        raise NotApplicable("every reply is empty")
    confidences = {i: math.exp(min(lp, 0)) for i, lp in written.items() if isinstance(lp, float)}
    if not confidences:
        never_asked = "the saved run has no probabilities of its replies"
        raise NotApplicable(asked.skipped.get("calibration", never_asked))
    lacking = written.keys() - confidences.keys()
    return confidences, dict.fromkeys(lacking, "the request for its reply's probability failed")


def _of_choices(scores: TaskScores, examples: Sequence[Example], name: str) -> dict[int, float]:
    task, confidences = scores.plan.task, {}
    correct = values_of(scores, ScoreKey(_choice_accuracy(task) or "", name))
    for doc_id, _, key, _ in examples:
        rated = choice_scores(task, key, scores.documents[name][doc_id].filtered)
        # A scorer of the task's own may give, say, the probability of all true choices.
        if not rated or (task.config.process_results and correct[doc_id] not in (0, 1)):
            raise NotApplicable("no metric says whether the likeliest choice is right or wrong")
        best = max(rated)
        confidences[doc_id] = 1 / sum(1 if s == best else math.exp(s - best) for s in rated)
    return confidences


def _estimate(statistic: Statistic, pairs: list[tuple[float, float]], draws: int) -> Estimate:
    def prepare(values: Sequence[tuple[float, float]]) -> SampleScorer:
        confidence, correct = np.array(values).T
        return lambda samples: np.array([statistic(confidence[s], correct[s]) for s in samples])

    return estimate("", Resampled("calibration", prepare), pairs, min(draws, _MOST_DRAWS))


def _details(key: ScoreKey, pairs: Sequence[tuple[float, float]]) -> dict[str, Any]:
    confidence, correct = np.array(pairs).T
    scaled, error = platt_scaled(confidence, correct), calibration_error
    return {
        "metric": ",".join(key),
        "documents": len(pairs),
        "bins": [
            {"confidence": each.confidence, "accuracy": each.accuracy, "count": each.size}
            for each in equal_mass_bins(confidence, correct)
        ],
        "ece_1_bin": error(confidence, correct, 1),
        "platt_ece": None if scaled is None else error(scaled, correct),
        "platt_ece_1_bin": None if scaled is None else error(scaled, correct, 1),
    }
