"""The hooks by which an optional feature takes part in a run."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from lm_eval.core.backend import Backend
from lm_eval.core.records import Message, Prompt, Request, request_seed
from lm_eval.results.read import SavedRun
from lm_eval.results.schema import Results
from lm_eval.runner.loop import JournalledModel, Steps
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample
from lm_eval.task.scores import TaskScores
from lm_eval.task.selection import Selection

Batch = Mapping[str, int]  # how many more documents of each task to score


class Job(NamedTuple):
    """A run or a rescoring whose prompts are final."""

    plans: Sequence[TaskPlan]
    candidate: Backend | None  # None in rescoring
    key: object  # JSON that is equal for all attempts at one command; None if none can follow
    source: object  # JSON for where the replies come from, which names other models' journals
    is_resumed: bool


class Extension:
    """An instance serves one run. The hooks come in this order, and do nothing by default.

    A run's extensions are called first to last up to scoring, and last to first after it.
    """

    options: Collection[str] = ()  # those of its options that the results record, if they are set

    def plan(self, plans: list[TaskPlan]) -> list[TaskPlan]:
        """Add variants, and raise `UsageError` for what is sure to fail. No model exists yet."""
        return plans

    def restore(self, plans: list[TaskPlan], saved: SavedRun) -> list[TaskPlan]:
        """In place of `plan`, in rescoring. The samples have their variants and their replies.

        Here too, a change to a sample lasts only through `with_samples`.
        """
        return plans

    def open(self, job: Job) -> None:
        """Take up what it needs until `close`. No model has been asked yet."""

    def start(self, plans: Sequence[TaskPlan], candidate: Backend) -> Backend:
        """The last checks before the candidate is asked. It gives the backend to ask."""
        return candidate

    def batches(self, selection: Selection, planned: Iterable[Batch]) -> Iterable[Batch]:
        """Divide or replace the planned batches. At first there is one, with every document.

        Each batch is scored whole before the next is asked for, and the run ends with the last.
        """
        return planned

    def extra_bytes(self, plan: TaskPlan) -> int:
        """About how much memory it will add to each reply of a task, if that is a lot."""
        return 0

    def before_asking(self, plan: TaskPlan, sample: Sample) -> None:
        """See a sample whose requests are about to go to the candidate."""

    def ask(self, plan: TaskPlan, sample: Sample, candidate: JournalledModel) -> Steps[None] | None:
        """Steps that get the replies of a sample and its variants, in place of the one round."""
        return None

    def before_scoring(
        self, plan: TaskPlan, sample: Sample, candidate: JournalledModel
    ) -> Steps[None] | None:
        """Ask the candidate more about a sample that has its replies. Rescoring skips this."""
        return None

    def after_scoring(self, plan: TaskPlan, sample: Sample) -> Steps[None] | None:
        """Add to a scored sample and its variants, which are then saved and dropped from memory."""
        return None

    def finish(self, scores: TaskScores) -> None:
        """Add to a task's scores, from what they have kept of its samples."""

    def summary(self, results: Results) -> Results:
        """Additions to the top level of the results."""
        return {}

    def close(self, *, is_saved: bool) -> None:
        """Always called. Until complete results are saved, paid replies must stay journalled."""


def closing_all(extensions: Sequence[Extension], *, is_saved: bool = False) -> ExitStack:
    """A context that closes each of them, last to first, even if one fails."""
    stack = ExitStack()
    for extension in extensions:
        stack.callback(extension.close, is_saved=is_saved)
    return stack


def follow_up(candidate: JournalledModel, sample: Sample, *exchanges: tuple[str, str]) -> Request:
    """The sample's first request, carried on. Each exchange is an answer and the next message."""
    first = sample.requests[0][0]
    prompt: Prompt = sample.chat or first.prompt
    for answer, message in exchanges:
        if isinstance(prompt, str):
            prompt = f"{prompt}{answer}\n\n{message}"
            continue
        if prompt[-1].role == "assistant":  # the answer continued this turn
            prompt, answer = prompt[:-1], prompt[-1].content + answer
        prompt = (*prompt, Message("assistant", answer), Message("user", message))
    # With the first request's seed, a sampled answer would tend to repeat the first.
    own_id = first.id._replace(position=len(sample.requests) + len(exchanges) - 1)
    prompt = candidate.journal.render(candidate.backend, prompt)
    return replace(first, id=own_id, prompt=prompt, seed=request_seed(first.seed, own_id))
