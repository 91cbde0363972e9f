"""`--budget_usd`: its record from attempt to attempt, and the order in which it is spent."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.errors import EvalError, OutOfBudgetError, UsageError
from lm_eval.core.files import home
from lm_eval.core.format import dollars
from lm_eval.core.notices import notify
from lm_eval.cost import TaskPreview, previews
from lm_eval.models.budget import Budget, active_budget, within_budget
from lm_eval.runner.extension import Batch, Extension, Job
from lm_eval.runner.journal import fingerprint
from lm_eval.task.plan import TaskPlan
from lm_eval.task.selection import Selection
from lm_eval.task.task import filters_across_documents

# A wave may cost this many times what is expected: before any has been paid for, and after.
_FIRST_MARGIN, _MARGIN = 64, 2
_GROWTH = 8  # a wave is trusted to be like the earlier ones up to this many times their size
_FEWEST_TO_RESUME = 8  # documents, whose saved replies show whether the model is the same


class Spending(Extension):
    """Holds a run to its budget. `others` are the extensions whose requests it also pays for."""

    def __init__(self, run: RunConfig, others: Sequence[Extension]) -> None:
        self._run, self._others, self._stack = run, others, ExitStack()
        self._budget = CommandBudget(math.inf, None)
        self._waves: _Waves | None = None

    def open(self, job: Job) -> None:
        run, candidate = self._run, job.candidate
        self._budget = self._stack.enter_context(open_budget(run, job.key))
        if run.budget_usd is not None:
            rows = previews(job.plans, candidate, run, self._others)
            # If only the extensions are paid, their replies were saved whatever the candidate is.
            resumes = job.is_resumed or not (candidate and candidate.cost(1, 1))
            self._waves = _Waves(job.plans, rows, [run.use_cache and run.name, job.key], resumes)

    def start(self, plans: Sequence[TaskPlan], candidate: Backend) -> Backend:
        return within_budget(candidate)

    def batches(self, selection: Selection, planned: Iterable[Batch]) -> Iterable[Batch]:
        if (waves := self._waves) is None:
            return planned
        return (wave for batch in planned for wave in waves.of(batch))

    def close(self, *, is_saved: bool) -> None:
        self._budget.finished = is_saved
        self._stack.close()


class CommandBudget(Budget):
    """It covers every attempt at a command, until one is `finished`."""

    def __init__(self, limit: float, file: FileIO | None) -> None:
        self._file, self._length, self.finished = file, 0, False
        text = file.readall() if file else b""
        try:
            saved: Any = json.loads(text) if text else {"usd": 0, "waves": {}}
            self.earlier = float(saved["usd"])
            # For each run of the command: its finished documents, and their real and likely cost.
            self.waves: dict[str, list[float]] = dict(saved["waves"])
            super().__init__(limit, self.earlier, self._write)
        except (ValueError, LookupError, TypeError, OverflowError) as error:
            raise UsageError(
                f"The record of what this command has spent is damaged. Delete "
                f"{file and file.name} to start the budget anew."
            ) from error
        self._length = len(text)

    def record(self, job: str, waves: list[float]) -> None:
        with self._lock:
            self.waves[job] = waves
            self._write(self.committed)

    def _write(self, usd: float) -> None:
        """In one write and in place, since it happens twice for each call."""
        text = json.dumps({"usd": usd, "waves": self.waves}).encode().ljust(self._length)
        self._length = len(text)
        if self._file and not self._file.closed:
            self._file.seek(0)
            self._file.write(text)


@contextmanager
def open_budget(run: RunConfig, job: object) -> Iterator[CommandBudget]:
    """Applies `run`'s budget, if it has one. `job` tells the command from others.

    With None for a job, it covers this attempt alone. Within another's, it is a part of that one.
    """
    if active_budget():
        yield CommandBudget(math.inf, None)
        return
    path = None if job is None else home() / "budgets" / f"{fingerprint(job)[:24]}.json"
    with ExitStack() as stack:
        if run.budget_usd is None or run.dry_run:
            budget = CommandBudget(math.inf, None)
        else:
            file = stack.enter_context(_open_record(path, run.fresh)) if path else None
            budget = CommandBudget(run.budget_usd, file)
            stack.enter_context(budget.applied())
            stack.callback(_report, budget)
        yield budget
    if path and budget.finished:
        with suppress(OSError):
            path.unlink()


@contextmanager
def _open_record(path: Path, fresh: bool) -> Iterator[FileIO]:
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=0))
            file = stack.enter_context(FileIO(path, "w+" if fresh or not path.exists() else "r+"))
        except Timeout as error:
            raise UsageError("The same command is running, and is spending this budget.") from error
        except OSError as error:
            raise EvalError(f"Can't keep the budget's record in {path.parent}: {error}.") from error
        yield file


def _report(budget: CommandBudget) -> None:
    earlier = f", {dollars(budget.earlier)} of it by earlier attempts" if budget.earlier else ""
    spent, limit = dollars(budget.spent), dollars(budget.limit)
    notify("budget_spent", spent=spent, limit=limit, earlier=earlier)
    if budget.has_refused and not budget.finished:
        notify("budget_ran_out")


class _Waves:
    """Takes a run's documents a few at a time, so that the money goes to whole documents.

    Otherwise every answer would be paid for before the first verdict. Each wave is expected to
    cost half of what is left, going by the waves before it.
    """

    def __init__(
        self, plans: Sequence[TaskPlan], rows: Sequence[TaskPreview], job: object, resumes: bool
    ) -> None:
        """`resumes` if the replies of earlier attempts were saved."""
        budget = active_budget()
        assert isinstance(budget, CommandBudget)
        self._budget, self._job = budget, fingerprint(job)[:24]
        sizes = {plan.task.name: len(plan.samples) for plan in plans}
        self._undivided = {p.task.name for p in plans if filters_across_documents(p.task)}
        self._tasks = list(sizes)
        self._likely = defaultdict[str, float](float)  # of one document, by task
        for row in rows:
            self._likely[row.part_of] += (row.likely_cost or 0) / sizes[row.part_of]
        ceiling = sum(math.inf if row.max_cost is None else row.max_cost for row in rows)
        if budget.is_closed and ceiling:
            raise OutOfBudgetError("It was not started, since the budget ran out.")
        self._all_fit = ceiling <= budget.left
        done, self._paid, self._expected = budget.waves.get(self._job, (0, 0.0, 0.0))
        self._saved = int(done) if resumes else 0
        self._at_least = max(self._saved, _FEWEST_TO_RESUME) if resumes else 1
        self._position = 0

    def of(self, batch: Batch) -> Iterator[Batch]:
        tasks = [task for task in self._tasks for _ in range(batch.get(task, 0))]  # by document
        budget, start = self._budget, 0
        while start < len(tasks):
            (end, expected), before = self._next_wave(tasks, start), budget.spent
            yield Counter(tasks[start:end])
            self._position += end - start
            budget.is_closed = budget.has_refused
            if not budget.is_closed:
                if budget.spent > before:
                    self._paid += budget.spent - before
                    self._expected += expected
                done = max(self._position, self._saved)
                budget.record(self._job, [done, self._paid, self._expected])
            start = end

    def _next_wave(self, tasks: Sequence[str], start: int) -> tuple[int, float]:
        """Where it ends, and its likely cost."""
        room, expected = self._room(), 0.0
        for position, end in enumerate(range(start, len(tasks)), self._position):
            task = tasks[end]
            cost = self._likely[task] if position >= self._saved else 0
            is_needed = end == start or position < self._at_least
            continues_task = task == tasks[end - 1] and task in self._undivided
            if expected + cost > room and not (is_needed or continues_task):
                return end, expected
            expected += cost
        return len(tasks), expected

    def _room(self) -> float:
        """For the next wave's likely cost."""
        budget = self._budget
        if self._all_fit or budget.is_closed:
            return math.inf
        # The last call needs room for its ceiling.
        left = max(budget.left - budget.largest_ceiling, 0)
        if not (self._paid and self._expected):
            return left / _FIRST_MARGIN
        left *= self._expected / self._paid
        return max(left / _FIRST_MARGIN, min(left / _MARGIN, _GROWTH * self._expected))
