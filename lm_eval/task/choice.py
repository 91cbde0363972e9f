"""Which of a task's documents a run evaluates."""

import math
import random
from collections.abc import Sequence

from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.format import some_of
from lm_eval.data.splits import on_chosen_side
from lm_eval.task.base import Task
from lm_eval.task.downsampling import eligible_ids
from lm_eval.task.selection import TaskSpec


def chosen_ids(task: Task, spec: TaskSpec, run: RunConfig) -> Sequence[int]:
    if (listed := (run.samples or {}).get(spec.name)) is not None:
        return _listed_ids(task, sorted(set(listed)), run)
    eligible = on_chosen_side(task.config, task.documents, eligible_ids(task), run)
    if not eligible:
        side, fix = ("none", "larger") if run.use_holdout else ("all", "smaller")
        raise UsageError(
            f"--holdout {run.holdout} sets aside {side} of the documents of {spec.name}. "
            f"Add rows, or give a {fix} share."
        )
    limit = spec.options.limit or run.limit or len(eligible)
    size = math.ceil(limit * len(eligible)) if limit < 1 else int(limit)
    if not run.shuffle:
        return sorted(eligible[:size])
    # The start of one whole shuffle, so that a larger limit keeps a smaller one's documents.
    positions = random.Random(run.seed.python).sample(range(len(eligible)), len(eligible))
    return sorted(eligible[position] for position in positions[:size])


def _listed_ids(task: Task, listed: list[int], run: RunConfig) -> list[int]:
    last = len(task.documents) - 1
    if not listed:
        raise UsageError(f"--samples lists no document of {task.name}; leave the task out.")
    if listed[-1] > last:
        raise UsageError(f"--samples asks for {listed[-1]}; {task.name} ends at {last}.")
    if across := sorted({*listed} - {*on_chosen_side(task.config, task.documents, listed, run)}):
        raise UsageError(
            f"--samples asks for {some_of(across)} of {task.name}, which "
            f"{'are not held out' if run.use_holdout else '--holdout sets aside'}."
        )
    return listed
