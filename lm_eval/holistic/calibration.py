"""How well a model's confidence predicts being right, as HELM defines it.

The statistics are those of Kumar et al. (2019). A choice's confidence is its share of the
likelihood. A generated reply's is its probability, which takes a second round of requests.
A task with no right answers can ask for the entropy of its replies instead.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from lm_eval.config.functions import describe
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count
from lm_eval.core.notices import notice
from lm_eval.core.records import Reply, Request
from lm_eval.core.secrets import redact
from lm_eval.cost import Size, TaskPreview, priced, sizes_of
from lm_eval.cost.estimate import likely_answer
from lm_eval.holistic import (
    Measured,
    NotApplicable,
    TaskState,
    add_gap,
    gaps_of,
    is_mean,
    own_keys,
    task_wide_scores,
    trials_of,
    unfiltered,
)
from lm_eval.runner.loop import Ask, JournalledModel, Responder, Steps
from lm_eval.scoring.aggregations import Array, Estimate, Resampled, SampleScorer, estimate
from lm_eval.scoring.metrics import ScoredChoices
from lm_eval.task.plan import TaskPlan
from lm_eval.task.reader import AnswerKey
from lm_eval.task.repeats import reads_single_repeats
from lm_eval.task.sample import Sample
from lm_eval.task.scores import ScoreKey, TaskScores
from lm_eval.task.task import Task

log = logging.getLogger(__name__)

_SMALLEST_PROBABILITY = 1e-12
_FOLLOWS_REASONING = "the replies follow reasoning, so have no probability alone"

_Statistic = Callable[[Array, Array], float]
_MOST_RESAMPLES = 200
# The accuracies that say whether the likeliest choice is right, each by its own likelihood.
_CHOICE_ACCURACIES = ("acc", "em", "acc_norm", "acc_bytes", "acc_mutual_info")
_EXACT_MATCHES = ("exact_match", "em")
_ENTROPY = "monte_carlo_entropy"
_FEW_DOCUMENTS = 100
_NEARLY_IMPOSSIBLE = 0.001


class ReplyProbabilities(Responder):
    """Asks the candidate how likely its own replies are. No failure here ends the run."""

    def __init__(self, candidate: JournalledModel, states: Mapping[str, TaskState]) -> None:
        self._candidate, self._states = candidate, states
        self._skipped: set[str] = set()  # tasks

    def add_to(self, state: TaskState, sample: Sample) -> Steps[None]:
        """Sets the `logprob` of the replies that are rated, in each trial."""
        trials = trials_of(sample) if state.writes_one_reply else []
        rated = [(t, r, t.replies[r]) for t in trials for r in _rated(state.task, t)]
        if any(reply.reasoning for _, _, reply in rated):
            self._skip(state.task.name, _FOLLOWS_REASONING)
        wanted = [
            (trial, request, _likelihood_requests(request, str(reply.value)))
            for trial, request, reply in rated
            if _is_written(reply)
        ]
        # Even with no requests: a document that went ahead could have the candidate unloaded.
        answers = iter((yield Ask(self, [r for _, _, requests in wanted for r in requests])))
        for trial, request, requests in wanted:
            values = [answer.value for answer in islice(answers, len(requests))]
            logprobs = [float(value[0]) for value in values if isinstance(value, tuple)]
            if len(logprobs) == len(values):
                logprob = min(logprobs[0] - sum(logprobs[1:]), 0.0)
                trial.replies[request] = replace(trial.replies[request], logprob=logprob)
                state.has_probabilities = True

    def respond(self, requests: Sequence[Request]) -> list[Reply]:
        """A reply for each request. One that is not asked gets a reply with no value."""
        tasks = dict.fromkeys(request.id.task for request in requests)
        for task in tasks.keys() - self._skipped:
            if not _can_score(self._candidate.backend, [r for r in requests if r.id.task == task]):
                self._skip(task, "the model gives no log-probabilities")
        asked = [request for request in requests if request.id.task not in self._skipped]
        replies = dict(zip(asked, self._ask(asked) if asked else (), strict=True))
        for request, reply in reversed(replies.items()):
            if reply.error:
                reason = f"the model gave no log-probabilities: {reply.error:.300}"
                self._states[request.id.task].record.skipped["calibration"] = reason
        return [replies.get(request) or Reply() for request in requests]

    def _ask(self, requests: Sequence[Request]) -> list[Reply]:
        log.info("Calibration: asking how likely the replies are.")
        try:
            return self._candidate.respond(requests)
        except Exception as error:  # the run's own replies are in hand, and must not be lost
            return [Reply(error=redact(describe(error)))] * len(requests)

    def _skip(self, task: str, reason: str) -> None:
        self._skipped.add(task)
        self._states[task].record.skipped["calibration"] = reason


def preview_calibration(plan: TaskPlan, backend: Backend, run: RunConfig) -> TaskPreview | None:
    """What calibration would add to a task that generates: each prompt, with its longest reply."""
    if not _can_score(backend, _likelihood_requests(plan.samples.first.requests[0][0], " A")):
        return None
    sizes, is_counted, reply = list[Size](), True, likely_answer(plan, run)
    trials = (trial for sample in plan.samples for trial in trials_of(sample))
    for request in (request for trial in trials for request in _rated(plan.task, trial)):
        [own], is_exact = sizes_of([request], backend, reply)
        is_counted &= is_exact
        most, likely = own.most_in + (own.most_out or 0), own.likely_in + own.likely_out
        size = Size(most, own.most_out and 1, likely, 1)
        sizes += [size] * len(_likelihood_requests(request, ""))
    return priced(f"{plan.task.name} (calibration)", plan.task.name, sizes, backend)._replace(
        tokens_are_counted=is_counted,
        first_prompt="Each prompt again, for the likelihood of its reply.",
    )


def keep_confidence(state: TaskState, sample: Sample) -> None:
    """Keeps the confidence of a generated reply, or that of a choice under each filter."""
    task = state.task
    if state.writes_one_reply:
        replies = [] if sample.failure else [sample.replies[r] for r in _rated(task, sample)]
        if not (written := list(filter(_is_written, replies))):
            return
        logprobs = [reply.logprob for reply in written if isinstance(reply.logprob, float)]
        if len(logprobs) == len(written):
            sample.kept["confidence"] = math.exp(min(logprobs[0], 0))
            if _wants_entropy(task):
                sample.kept[_ENTROPY] = -fmean(logprobs)
        elif state.record.skipped.get("calibration") != _FOLLOWS_REASONING:
            reason = "the request for its reply's probability failed"
            add_gap(sample, "calibration", reason, is_shown=state.has_probabilities)
    elif task.config.output_type == "multiple_choice" and _choice_accuracy(task):
        for name, score in sample.scores.items():
            if rated := choice_scores(task, sample.key, score.filtered):
                best = max(rated)
                total = sum(1 if each == best else math.exp(each - best) for each in rated)
                sample.kept[f"confidence,{name}"] = 1 / total


def measure_calibration(state: TaskState, scores: TaskScores, bootstrap_iters: int) -> Measured:
    generates = state.writes_one_reply
    if not generates and state.task.config.output_type != "multiple_choice":
        raise NotApplicable("the probability of the model's own answer is not known")
    if generates and _wants_entropy(state.task):
        if not (entropies := scores.kept[_ENTROPY]):
            reason = state.record.skipped.get("calibration", "no reply has a probability")
            raise NotApplicable(reason)
        values = {unfiltered(_ENTROPY, state.task): entropies}
        return Measured(task_wide_scores({_ENTROPY: None}, values=values))
    keys = _correctness_keys(scores, generates)
    scored = scores.values(keys[0])
    if generates:
        confidences = _reply_confidences(state, scores, scored)
    else:
        confidences = _choice_confidences(scores, keys[0])
    statistics = {"selective_acc": selective_accuracy, "coverage_acc_area": coverage_accuracy_area}
    # With every confidence near 0, ece would only repeat the accuracy.
    if has_ece := median(confidences.values()) >= _NEARLY_IMPOSSIBLE:
        statistics = {"ece": calibration_error, **statistics}
    estimates, pairs = {}, {}
    for key in keys:
        correct = scores.values(key)
        pairs[key] = [(c, float(correct[i])) for i, c in confidences.items() if i in correct]
        for name, statistic in statistics.items() if pairs[key] else ():
            found = _estimate(statistic, pairs[key], bootstrap_iters)
            estimates[ScoreKey(name, key.filter)] = found
    notes = []
    if empty := len(scored.keys() - confidences.keys() - gaps_of(scores, "calibration").keys()):
        replies = count(empty, "empty reply is", "empty replies are")
        notes.append(notice("empty_replies_left_out", replies=replies))
    if generates and keys[0].metric not in _EXACT_MATCHES:
        notes.append(notice("right_by_other_metric", metric=keys[0].metric))
    if not has_ece:
        notes.append(notice("too_improbable_for_ece"))
    elif len(confidences) < _FEW_DOCUMENTS:
        notes.append(notice("few_documents_for_ece", few=_FEW_DOCUMENTS))
    extra = task_wide_scores({name: name != "ece" for name in statistics}, estimates=estimates)
    return Measured(extra, notes, {"calibration": _details(keys[0], pairs[keys[0]])})


def choice_scores(task: Task, key: AnswerKey, responses: list[Any]) -> list[float] | None:
    """The choices' scores as the task's accuracy ranks them, if each has a likelihood."""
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


class Bin(NamedTuple):
    confidence: float
    accuracy: float
    size: int


def equal_mass_bins(confidence: Array, correct: Array, count: int = 10) -> list[Bin]:
    """Bins of equal size. Equal confidences stay together, so there may be fewer than `count`."""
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


def platt_scaled(confidence: Array, correct: Array) -> Array | None:
    """The confidences after a logistic fit on their logits. None if all are right, or all wrong."""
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


def _accuracy_by_coverage(confidence: Array, correct: Array) -> Array:
    """The accuracy of the k most confident, for each k. Ties share their mean, in any order."""
    _, ranks, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    in_order = np.repeat(np.bincount(ranks, weights=correct) / sizes, sizes)
    accuracies: Array = np.cumsum(in_order) / np.arange(1, len(confidence) + 1)
    return accuracies


def _wants_entropy(task: Task) -> bool:
    return (task.config.metadata or {}).get("entropy") is True


def _rated(task: Task, sample: Sample) -> Sequence[Request]:
    """The requests whose replies are rated: every repeat for entropy, and else the first."""
    return sample.requests[0][: None if _wants_entropy(task) else 1]


def _is_written(reply: Reply) -> bool:
    return isinstance(reply.value, str) and bool(reply.value.strip())


def _likelihood_requests(request: Request, text: str) -> list[Request]:
    """The request for the text's likelihood, and any for a likelihood to divide it by."""
    scoring = replace(request, kind="loglikelihood", continuation=text, generation=None, seed=0)
    prompt = request.prompt
    if not (isinstance(prompt, str) and prompt.endswith("\n") and prompt.strip()):
        return [scoring]
    # Backends score a prompt's last whitespace with the continuation, but the model never chose it.
    head = prompt.rstrip()
    return [scoring, replace(scoring, prompt=head, continuation=prompt[len(head) :])]


def _can_score(backend: Backend, requests: Sequence[Request]) -> bool:
    try:
        backend.check_requests(requests)
    except UsageError:
        return False
    return True


def _choice_accuracy(task: Task) -> str | None:
    return next((name for name in _CHOICE_ACCURACIES if name in task.metrics), None)


def _correctness_keys(scores: TaskScores, generates: bool) -> list[ScoreKey]:
    """One metric that is 0 or 1, under each filter that reads a single reply."""
    task = scores.plan.task
    filters = {pipeline.name for pipeline in task.pipelines if reads_single_repeats(pipeline)}
    keys = [
        key
        for key in own_keys(scores)
        if key.filter in filters and scores.higher_is_better[key.metric] and is_mean(scores, key)
    ]
    if generates:
        keys = [key for key in keys if set(scores.values(key).values()) <= {0, 1}]
        names = [key.metric for key in keys]
        metric = next((name for name in (*_EXACT_MATCHES, *names) if name in names), None)
    else:
        metric = _choice_accuracy(task)
    if chosen := [key for key in keys if key.metric == metric]:
        return chosen
    raise NotApplicable("no metric says whether a single answer is right or wrong")


def _reply_confidences(
    state: TaskState, scores: TaskScores, scored: Mapping[int, Any]
) -> dict[int, float]:
    confidences = {i: value for i, value in scores.kept["confidence"].items() if i in scored}
    # In a long run, the first reasoning may come after other replies got their probabilities.
    if (reason := state.record.skipped.get("calibration")) == _FOLLOWS_REASONING:
        raise NotApplicable(reason)
    if not confidences and scored.keys().isdisjoint(gaps_of(scores, "calibration")):
        raise NotApplicable("every reply is empty")
    if not confidences:
        raise NotApplicable(reason or "the saved run has no probabilities of its replies")
    return confidences


def _choice_confidences(scores: TaskScores, key: ScoreKey) -> dict[int, float]:
    correct, kept = scores.values(key), scores.kept[f"confidence,{key.filter}"]
    # A scorer of the task's own may give, say, the probability of all true choices.
    is_graded = scores.plan.task.config.process_results and not set(correct.values()) <= {0, 1}
    if is_graded or not correct.keys() <= kept.keys():
        raise NotApplicable("no metric says whether the likeliest choice is right or wrong")
    return {doc_id: kept[doc_id] for doc_id in correct}


def _estimate(statistic: _Statistic, pairs: list[tuple[float, float]], iters: int) -> Estimate:
    def prepare(values: Sequence[tuple[float, float]]) -> SampleScorer:
        confidence, correct = np.array(values).T
        return lambda samples: np.array([statistic(confidence[s], correct[s]) for s in samples])

    return estimate("", Resampled("calibration", prepare), pairs, min(iters, _MOST_RESAMPLES))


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
