"""What several sampled replies to one question say together: mean, pass@k and majority vote."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from lm_eval.scoring.aggregations import majority_repeat, mean, pass_at_k, reported_ks
from lm_eval.scoring.filters import MajorityVoteFilter, Pipeline, TakeFirstFilter, TakeKFilter
from lm_eval.task.task import Task


class Draw(NamedTuple):
    reply: Any  # filtered
    values: Mapping[str, Any]
    unextracted: bool


class Derived(NamedTuple):
    value: float
    metric: str  # the one that it summarises


def scores_each_draw(task: Task) -> bool:
    """Without filters of its own, a task would leave all draws but the first unused."""
    config = task.config
    generates = config.generation_kwargs is not None and config.output_type != "loglikelihood"
    return generates and bool(config.draws or (config.repeats > 1 and not config.filter_list))


def takes_single_draws(pipeline: Pipeline) -> bool:
    """False for one that is itself about several draws, as in self-consistency."""
    return not any(isinstance(step, TakeKFilter | MajorityVoteFilter) for step in pipeline.steps)


def can_vote(task: Task, pipeline: Pipeline) -> bool:
    """Whole replies hardly ever agree, so a vote on them would only pick the first."""
    if task.config.reply_to_answer or not task.config.process_results:
        return True
    return not all(isinstance(step, TakeFirstFilter) for step in pipeline.steps)


def over_draws(task: Task, pipeline: Pipeline, draws: Sequence[Draw]) -> dict[str, Derived]:
    """One value a question, so that errors are computed over questions."""
    winner = _winner(task, draws) if len(draws) > 1 and can_vote(task, pipeline) else None
    derived = {}
    for name in draws[0].values:
        metric, values = task.metric(name), [draw.values.get(name) for draw in draws]
        numbers = [float(value) for value in values if isinstance(value, Real)]
        if metric.aggregation is not mean or len(numbers) < len(draws):
            continue
        found = {name if task.config.draws == "mean" else f"{name}_mean": mean(numbers)}
        if winner is not None:
            found[f"{name}_majority"] = numbers[winner]
        if set(numbers) <= {0, 1} and metric.higher_is_better is not False:
            for k in reported_ks(len(draws)):
                found[f"{name}_pass@{k}"] = pass_at_k(len(draws), numbers.count(1), k)
        derived.update({key: Derived(value, name) for key, value in found.items()})
    return derived


def _winner(task: Task, draws: Sequence[Draw]) -> int | None:
    if isinstance(draws[0].reply, list):  # programs for pass@k, say: no answer to count
        return None
    read = task.config.reply_to_answer
    answers = [read(draw.reply) if read else draw.reply for draw in draws]
    voters = [i for i, draw in enumerate(draws) if not draw.unextracted and answers[i] is not None]
    return majority_repeat(answers, voters)
