"""Metrics: their names, their per-document values, and a task's `metric_list` made ready to use."""

import inspect
import math
import os
import re
import string
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, TypeVar

from lm_eval.answers import Case, Grader
from lm_eval.answers.checks import (
    CALL_MATCH,
    GRADERS,
    OwnCheck,
    build_grader,
    check_arguments,
    takes_a_reply,
)
from lm_eval.answers.text_metrics import without_punctuation
from lm_eval.config.functions import FunctionRef, function_name, load_function
from lm_eval.config.loader import Source
from lm_eval.config.task import MetricConfig, OutputType, TaskConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.imports import Registry
from lm_eval.core.notices import Notice
from lm_eval.core.records import Doc
from lm_eval.scoring.aggregations import AGGREGATIONS, Aggregation, mean
from lm_eval.scoring.filters import compile_pattern

# Takes a reference and a reply. If it returns a mapping, each key is a metric.
Comparison = Callable[[Any, Any], Any]

_NO_DIGITS = str.maketrans("", "", string.digits)
# Upstream's mark, in (gold, prediction) pairs, for a target that names no choice.
_NO_CHOICE = -100
T = TypeVar("T")

_MAX_WORKERS = 32
_job: Callable[[int], Any]


@dataclass(frozen=True, slots=True)
class Metric:
    aggregation: Aggregation = mean
    higher_is_better: bool | None = None
    # Where generated text is scored by the `metric_list`, a metric has one of these.
    compare: Comparison | None = None
    grader: Grader | None = None
    may_add_scores: bool = False  # whose names only a run shows, as a user's function may


@dataclass(frozen=True, slots=True)
class KnownMetric:
    """The defaults of a metric's name, which a task's entry may override."""

    aggregation: str = "mean"
    higher_is_better: bool | None = True
    function: Callable[..., Any] | None = None  # for generation; other types compute by name


def build_metrics(config: TaskConfig, source: Source) -> dict[str, Metric]:
    metrics, file = {}, source.file_of("metric_list")
    folder = file.parent if file else Path()
    for i, entry in enumerate(metric_entries(config)):
        with source.blame(("metric_list", i)):
            if metric := build_metric(entry, config, folder):
                metrics[metric_name(entry)] = metric
    if not metrics:
        raise source.error("metric_list", f"none of these applies to {config.output_type} tasks.")
    return metrics


def build_metric(
    entry: MetricConfig, config: TaskConfig, folder: Path | None = None
) -> Metric | None:
    """None for a metric that this kind of task can't compute, which upstream skips too."""
    name = metric_name(entry)
    known, compare, grader, may_add_scores = known_metric(name), None, None, entry.is_judged
    if name == CALL_MATCH and not config.has_episodes:
        raise UsageError("call_match scores calls, so the task needs doc_to_tools.")
    if config.process_results is None and not entry.is_judged:
        if config.output_type == "generate_until":
            if grader := _grader(entry, config, folder or Path()):
                known = KnownMetric()  # the user's function may share a name such as f1
                may_add_scores = isinstance(grader, OwnCheck)
            elif function := _generation_function(entry, known):
                compare = _as_comparison(function, entry.model_extra or {})
                may_add_scores = function not in (exact_match, keep_pair)
        computed = _COMPUTED_BY_NAME.get(config.output_type, ())
        if not (compare or grader or name in computed):
            if known is None and isinstance(entry.metric, str) and not entry.hf_evaluate:
                raise UsageError(f"unknown metric {name!r}.{did_you_mean(name, computed)}")
            data = {"output_type": config.output_type, "metric": name}
            Notice("metric_not_applicable", data, [config.task]).show()
            return None
        if name == "likelihood" and not callable(entry.aggregation):
            raise UsageError(
                "likelihood gives (gold, log-probabilities); aggregate it with a !function."
            )
    defaults = known or KnownMetric(higher_is_better=entry.is_judged or None)
    aggregation = entry.aggregation or defaults.aggregation
    return Metric(
        AGGREGATIONS.get(aggregation) if isinstance(aggregation, str) else aggregation,
        defaults.higher_is_better if entry.higher_is_better is None else entry.higher_is_better,
        compare,
        grader,
        may_add_scores,
    )


def _grader(entry: MetricConfig, config: TaskConfig, folder: Path) -> Grader | None:
    """None for a metric in upstream's style."""
    named, arguments = entry.metric, entry.model_extra or {}
    if isinstance(named, str) and not entry.names_a_function:
        is_ours = named in GRADERS and METRICS.get(named) is _GRADED[named]
        return build_grader(named, arguments, folder) if is_ours and not entry.hf_evaluate else None
    if isinstance(named, FunctionRef):  # not imported, where a file is only being checked
        return None
    function = load_function(named, folder) if isinstance(named, str) else named
    is_own = isinstance(named, str) or takes_a_reply(function)
    own = OwnCheck(function, arguments) if is_own else None
    if config.needs_no_target and (own is None or "reference" in own.parameters):
        raise UsageError(f"{metric_name(entry)} compares with a reference, and there is none.")
    return own


def known_metric(name: str) -> KnownMetric | None:
    if name not in METRICS:
        return None
    entry = METRICS.get(name)
    return entry if isinstance(entry, KnownMetric) else KnownMetric(function=entry)


def metric_entries(config: TaskConfig) -> list[MetricConfig]:
    only_offers_tools = config.has_episodes and not config.has_many_steps
    defaults = [CALL_MATCH] if only_offers_tools else _DEFAULT_METRICS[config.output_type]
    return config.metric_list or [MetricConfig(metric=name) for name in defaults]


def metric_name(entry: MetricConfig) -> str:
    if not isinstance(entry.metric, str):
        return function_name(entry.metric)
    return entry.metric.rpartition(":")[2] if entry.names_a_function else entry.metric


def _generation_function(
    entry: MetricConfig, known: KnownMetric | None
) -> Callable[..., Any] | None:
    if not isinstance(entry.metric, str):
        return entry.metric
    # The library's exact_match is the same as ours, which needs no download.
    if known and (not entry.hf_evaluate or entry.metric == "exact_match"):
        # A task's own aggregation can make a score of pairs, whatever the metric is called.
        return known.function or (keep_pair if callable(entry.aggregation) else None)
    import evaluate

    try:
        compute: Callable[..., Any] = evaluate.load(entry.metric).compute
    except Exception as error:
        raise UsageError(
            f"{entry.metric!r} is not one of our metrics, and the evaluate library can't load it "
            f"({type(error).__name__}).{did_you_mean(entry.metric, METRICS.names())}"
        ) from error
    return compute


def exact_match(
    predictions: Sequence[Any],
    references: Sequence[Any],
    regexes_to_ignore: Sequence[str] | None = None,
    ignore_case: bool = False,
    ignore_punctuation: bool = False,
    ignore_numbers: bool = False,
    strip: bool = False,
) -> dict[str, float]:
    """The share of predictions that equal their reference. Spaces count, unless `strip`."""

    def simplify(value: Any) -> str:
        text = str(value).strip() if strip else str(value)
        for pattern in regexes_to_ignore or ():
            text = re.sub(pattern, "", text)
        text = text.lower() if ignore_case else text
        text = without_punctuation(text) if ignore_punctuation else text
        return text.translate(_NO_DIGITS) if ignore_numbers else text

    # A pipeline that doesn't end in take_first leaves a list of replies, and each one counts.
    matches = [
        simplify(reply) == simplify(reference)
        for prediction, reference in zip(predictions, references, strict=True)
        for reply in (prediction if isinstance(prediction, list) else [prediction])
    ]
    return {"exact_match": sum(matches) / len(matches)}


def keep_pair(items: Any) -> Any:
    """For corpus metrics such as BLEU, which do all their work in the aggregation."""
    return items


def _mean_grade(
    name: str, references: Sequence[Any], predictions: Sequence[Any], **arguments: Any
) -> float:
    """A grader in upstream's style, for `get_metric`."""
    grader = build_grader(name, arguments)
    grades: list[Any] = [grader.score(Case(*p)) for p in zip(predictions, references, strict=True)]
    return mean(grades)


def _as_comparison(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Comparison:
    """Metric functions take `references=` and `predictions=`, or else one pair."""
    signature = inspect.signature(function)
    if not _accepts(signature, references=(), predictions=()) and _accepts(signature, ()):
        return lambda reference, reply: function([reference, reply])
    check_arguments(function, arguments)
    for pattern in arguments.get("regexes_to_ignore") or ():
        compile_pattern(pattern)
    return lambda reference, reply: function(
        references=[reference], predictions=[reply], **arguments
    )


def _accepts(signature: inspect.Signature, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


class ScoredChoices(NamedTuple):
    choices: Sequence[str]
    golds: Sequence[int]  # any of these is right
    logprobs: Sequence[float]
    greedy: Sequence[bool]
    unconditional: Sequence[float]  # each choice after an empty context, if that was asked
    doc: Doc | None = None  # seeds the pick among tied choices; without it, the first wins

    @property
    def gold(self) -> int:
        return self.golds[0] if self.golds else _NO_CHOICE

    def is_right(self, scores: Sequence[float]) -> float:
        """Tied choices share the credit. A copy of a right choice is right."""
        first = scores.index(max(scores))
        is_alone = scores.count(scores[first]) == self.choices.count(self.choices[first]) == 1
        if is_alone or self.doc is None:
            return float(first in self.golds)
        best = {self.choices[i] for i in _tied(scores)}
        return len(best & {self.choices[gold] for gold in self.golds}) / len(best)

    @property
    def prediction(self) -> int:
        """For a metric that needs one choice. A tie is drawn by the texts, not by their order."""
        best = _tied(self.logprobs)
        if self.doc is None or len(best) == 1:
            return best[0]
        seed = [value for value in self.doc.values() if isinstance(value, str | int)]
        return max(best, key=lambda i: Random(ascii([seed, self.choices[i]])).random())

    def per_unit(self, length: Callable[[str], int]) -> list[float]:
        pairs = zip(self.logprobs, map(length, self.choices), strict=True)
        return [logprob / units if units else -math.inf for logprob, units in pairs]


def _tied(scores: Sequence[float]) -> list[int]:
    best = max(scores)
    return [i for i, score in enumerate(scores) if score is best or score == best]


def _count_bytes(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass"))


def _softmax(logprobs: Sequence[float]) -> list[float]:
    weights = [math.exp(logprob - max(logprobs)) for logprob in logprobs]
    return [weight / sum(weights) for weight in weights]


def _mutual_information(s: ScoredChoices) -> list[float]:
    return [given - alone for given, alone in zip(s.logprobs, s.unconditional, strict=True)]


CHOICE_METRICS: Mapping[str, Callable[[ScoredChoices], Any]] = {
    "acc": lambda s: s.is_right(s.logprobs),
    "acc_norm": lambda s: s.is_right(s.per_unit(len)),
    "acc_bytes": lambda s: s.is_right(s.per_unit(_count_bytes)),
    "acc_mutual_info": lambda s: s.is_right(_mutual_information(s)),
    "exact_match": lambda s: int(any(s.greedy[gold] for gold in s.golds)),
    "f1": lambda s: (s.gold, s.prediction),
    "mcc": lambda s: (s.gold, s.prediction),
    "brier_score": lambda s: (s.gold, _softmax(s.logprobs)),
    "likelihood": lambda s: (s.gold, s.logprobs),
}

# Each takes a continuation's log-probability and whether it is the greedy one.
CONTINUATION_METRICS: Mapping[str, Callable[[float, bool], Any]] = {
    "perplexity": lambda logprob, greedy: logprob,
    "acc": lambda logprob, greedy: int(greedy),
}

# Each takes a whole text's log-probability and the text.
ROLLING_METRICS: Mapping[str, Callable[[float, str], Any]] = {
    "word_perplexity": lambda logprob, text: (logprob, len(re.split(r"\s+", text))),
    "byte_perplexity": lambda logprob, text: (logprob, _count_bytes(text)),
    "bits_per_byte": lambda logprob, text: (logprob, _count_bytes(text)),
}

_COMPUTED_BY_NAME: Mapping[OutputType, Collection[str]] = {
    "multiple_choice": CHOICE_METRICS,
    "loglikelihood": CONTINUATION_METRICS,
    "loglikelihood_rolling": ROLLING_METRICS,
}
_DEFAULT_METRICS: Mapping[OutputType, Collection[str]] = {
    **_COMPUTED_BY_NAME,
    "multiple_choice": ("acc", "acc_norm"),
    "generate_until": ("exact_match",),
}


_GRADED = {name: KnownMetric(function=partial(_mean_grade, name)) for name in GRADERS}
# A plugin's entry point may be a bare function.
METRICS: Registry[KnownMetric | Callable[..., Any]] = Registry(
    "metric",
    {
        **dict.fromkeys(("acc", "acc_bytes", "acc_mutual_info", "acc_norm"), KnownMetric()),
        "likelihood": KnownMetric(),
        "brier_score": KnownMetric("brier_score", False),
        "perplexity": KnownMetric("perplexity", False),
        "word_perplexity": KnownMetric("weighted_perplexity", False),
        "byte_perplexity": KnownMetric("weighted_perplexity", False),
        "bits_per_byte": KnownMetric("bits_per_byte", False),
        "exact_match": KnownMetric("mean", True, exact_match),
        CALL_MATCH: _GRADED[CALL_MATCH],
        "f1": KnownMetric("f1", True, keep_pair),
        "mcc": KnownMetric("matthews_corrcoef", True, keep_pair),
        "bleu": KnownMetric("bleu", True, keep_pair),
        "chrf": KnownMetric("chrf", True, keep_pair),
        "chrf++": KnownMetric("chrf++", True, keep_pair),
        "ter": KnownMetric("ter", False, keep_pair),
        "bypass": KnownMetric("bypass", True, lambda items: None),
    },
    # Upstream leaves names such as rougeL free for users' metrics.
    defaults=_GRADED,
)


def map_in_processes(job: Callable[[int], T], count: int) -> list[T]:
    """`job(0)` to `job(count - 1)`, spread over the cores, for slow scorers.

    Forked processes, because scorers are closures over task files and some need a main thread
    for their time limits. Forking is safe only on Linux, so elsewhere this runs in turn.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    workers = min(cores, _MAX_WORKERS, count // 2)
    if workers < 2:
        return [job(i) for i in range(count)]
    first = job(0)  # here, so that each worker inherits what it imports and builds
    pool = ProcessPoolExecutor(workers, get_context("fork"), _set_job, (job,))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
            return [first, *pool.map(_run_job, range(1, count))]
    finally:
        pool.shutdown(cancel_futures=True)


def _set_job(job: Callable[[int], Any]) -> None:
    global _job
    _job = job


def _run_job(index: int) -> Any:
    return _job(index)
