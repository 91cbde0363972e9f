"""The hooks by which an optional feature, such as judging, takes part in a run."""

from collections.abc import Collection, Sequence

from lm_eval.core.backend import Backend
from lm_eval.results.read import SavedRun
from lm_eval.results.schema import Results
from lm_eval.runner.loop import JournalledModel, Steps
from lm_eval.runner.preflight import TaskPreview
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample
from lm_eval.task.scores import TaskScores


class Extension:
    """One serves one run. Its hooks come in this order, and each does nothing by default.

    A run's extensions are called first to last up to scoring, and last to first after it.
    """

    options: Collection[str] = ()  # those of its options that the results record, if they are set

    def plan(self, plans: list[TaskPlan]) -> list[TaskPlan]:
        """Add variants, and raise `UsageError` for what is sure to fail. No model exists yet."""
        return plans

    def restore(self, plans: list[TaskPlan], saved: SavedRun) -> list[TaskPlan]:
        """In place of `plan`, in rescoring. The samples have their variants and their replies."""
        return plans

    def preview(self, plans: Sequence[TaskPlan], candidate: Backend | None) -> list[TaskPreview]:
        """What it would add to the bill. A dry run ends here. Rescoring has no candidate."""
        return []

    def start(self, plans: Sequence[TaskPlan], candidate: Backend) -> Backend:
        """The last checks before the candidate is asked. It gives the backend to ask."""
        return candidate

    def before_asking(self, plan: TaskPlan, sample: Sample) -> None:
        """See a sample whose requests are about to go to the candidate."""

    def before_scoring(
        self, plan: TaskPlan, sample: Sample, candidate: JournalledModel
    ) -> Steps[None]:
        """Ask the candidate more about a sample that has its replies. Rescoring skips this."""
        yield from ()

    def after_scoring(self, plan: TaskPlan, sample: Sample) -> Steps[None]:
        """Add to a scored sample and its variants, which are then saved and let go of."""
        yield from ()

    def finish(self, scores: TaskScores) -> None:
        """Add to a task's scores, from what they have kept of its samples."""

    def summary(self, results: Results) -> Results:
        """Additions to the top level of the results."""
        return {}

    def close(self, *, is_saved: bool) -> None:
        """Always called. Until complete results are saved, paid replies must stay journalled."""
