"""From replies to finished scores: the part that a run and a rescoring share."""

from collections.abc import Sequence

from lm_eval.config.run import RunConfig
from lm_eval.holistic.extension import with_measures
from lm_eval.holistic.trials import over_trials
from lm_eval.judging.panel import JudgePanel
from lm_eval.scoring.sandbox import unconfined_allowed
from lm_eval.task.plan import TaskPlan
from lm_eval.task.scores import Replies, TaskScores, score_task


def assess(
    plans: Sequence[TaskPlan], replies: Replies, jury: JudgePanel, run: RunConfig
) -> list[TaskScores]:
    with unconfined_allowed(run.no_sandbox):
        tasks = [
            score_task(
                plan, replies, bootstrap_iters=run.bootstrap_iters, predict_only=run.predict_only
            )
            for plan in plans
        ]
        if run.predict_only:
            return with_measures(tasks, run)
        return [over_trials(scores, run) for scores in with_measures(jury.judge(tasks), run)]
