"""The scores of a document that has several replies: their mean, pass@k and the majority vote."""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple, Protocol

from lm_eval.config.task import TaskConfig
from lm_eval.scoring.aggregations import mean, pass_at_k
from lm_eval.scoring.filters import (
    MajorityVoteFilter,
    Pipeline,
    TakeFirstFilter,
    TakeKFilter,
)
from lm_eval.scoring.metrics import Metric
from lm_eval.task.sample import DocScore

OVER_REPEATS = re.compile(r"_(?:mean|majority|pass[@^]\d+)$")  # what these add to a metric's name


class Scored(Protocol):
    """A task, or its scorer."""

    config: TaskConfig

    def metric(self, name: str) -> Metric: ...


class Derived(NamedTuple):
    value: float
    metric: str  # the one that it summarises


def scores_each_repeat(task: Scored, pipeline: Pipeline | None = None) -> bool:
    """Without filters of its own, a task would leave all repeats but the first unused."""
    if pipeline and not reads_single_repeats(pipeline):
        return False
    config = task.config
    generates = config.generation_kwargs is not None and config.output_type != "loglikelihood"
    return generates and bool(config.draws or (config.repeats > 1 and not config.filter_list))


def reads_single_repeats(pipeline: Pipeline) -> bool:
    """False for one that is itself about several repeats, as in self-consistency."""
    return not any(isinstance(step, TakeKFilter | MajorityVoteFilter) for step in pipeline.steps)


def can_vote(task: Scored, pipeline: Pipeline) -> bool:
    """Whole replies hardly ever agree, so a vote on them would only pick the first."""
    if task.config.has_episodes and not task.config.filter_list:
        return False
    if task.config.reply_to_answer or not task.config.process_results:
        return True
    return not all(isinstance(step, TakeFirstFilter) for step in pipeline.steps)


def over_repeats(
    task: Scored, pipeline: Pipeline, repeats: Sequence[DocScore]
) -> Mapping[str, Derived]:
    """The mean, pass@k and majority vote of one question, so that errors are over questions."""
    winner = _winner(task, repeats) if len(repeats) > 1 and can_vote(task, pipeline) else None
    derived = {}
    for name in repeats[0].values:
        metric, values = task.metric(name), [repeat.values.get(name) for repeat in repeats]
        numbers = [float(value) for value in values if isinstance(value, Real)]
        if metric.aggregation is not mean or len(numbers) < len(repeats):
            continue
        found = {name if task.config.draws == "mean" else f"{name}_mean": mean(numbers)}
        if winner is not None:
            found[f"{name}_majority"] = numbers[winner]
        if set(numbers) <= {0, 1} and metric.higher_is_better is not False:
            chances = _pass_chances(len(repeats), numbers.count(1), task.config.has_episodes)
            found |= {f"{name}_{label}": chance for label, chance in chances.items()}
        derived.update({key: Derived(value, name) for key, value in found.items()})
    return derived


def _pass_chances(repeats: int, right: int, with_all_right: bool) -> dict[str, float]:
    """pass@k, and pass^k: the chance that k of the repeats are all right (Yao et al. 2024)."""
    ks = {repeats, *(2**power for power in range(repeats.bit_length()))} - {1}  # 1 is the mean
    chances = {f"pass@{k}": pass_at_k(repeats, right, k) for k in sorted(ks)}
    for k in sorted({*ks, *range(2, min(repeats, 4) + 1)}) if with_all_right else ():
        chances[f"pass^{k}"] = math.comb(right, k) / math.comb(repeats, k)
    return chances


def _winner(task: Scored, repeats: Sequence[DocScore]) -> int | None:
    """The first repeat to give the commonest answer, among those that gave one."""
    replies = [repeat.filtered[0] for repeat in repeats]
    if isinstance(replies[0], list):  # programs for pass@k, say: no answer to count
        return None
    read = task.config.reply_to_answer
    answers = list(map(read, replies)) if read else replies
    voters = [i for i, one in enumerate(repeats) if not one.unextracted and answers[i] is not None]
    return max(voters, key=lambda i: answers.count(answers[i]), default=0)
