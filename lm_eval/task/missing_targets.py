"""Documents with nothing to score a reply against. They are unscored, not wrong."""

from collections.abc import Sequence

from lm_eval.core.errors import UsageError
from lm_eval.task.plan import TaskPlan

NEEDS_TARGET = "needs_target"


def missing_targets(plan: TaskPlan) -> dict[int, str]:
    """With the reason. A benchmark's known flaws count as it counts them."""
    task, known = plan.task, set(plan.task.config.known_bad_targets)
    if task.metrics.keys() == {"bypass"}:
        return {}
    reasons = {e.doc_id: task.missing_target(e.doc, e.key) for e in plan.examples}
    return {doc_id: why for doc_id, why in reasons.items() if why and doc_id not in known}


def refuse_without_targets(plans: Sequence[TaskPlan]) -> None:
    for plan in (plan for plan in plans if plan.task.config.corrections.on(NEEDS_TARGET)):
        if (missing := missing_targets(plan)) and len(missing) == len(plan.examples):
            raise UsageError(
                f"No document of {plan.task.name} can be scored: {next(iter(missing.values()))}. "
                "Check its doc_to_target, or add --predict_only for the replies alone."
            )
