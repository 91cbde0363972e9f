"""A sweep: one run for each of a config file's `models`, and for each of their checkpoints."""

import gc
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from lm_eval.config.loader import ConfigError, Settings, Source
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.errors import EvalError, ExitStatus, UsageError
from lm_eval.core.notices import notify
from lm_eval.cost import TaskPreview, preview_evaluation
from lm_eval.cost.spending import open_budget
from lm_eval.distributed import check_model
from lm_eval.extensions import extensions_for
from lm_eval.models import MODELS
from lm_eval.models.loading import create_backend, launched
from lm_eval.own_data import with_data_task
from lm_eval.results.read import discard_run, find_run
from lm_eval.results.write import Output
from lm_eval.runner.claims import claim, delete
from lm_eval.runner.extension import Extension
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.run import run_evaluation
from lm_eval.stopping import Stopping
from lm_eval.stopping.race import Race
from lm_eval.sweep.checkpoints import Checkpoints, entry_folder
from lm_eval.task.index import TaskIndex
from lm_eval.task.selection import Selection, select

log = logging.getLogger(__name__)

# Makes one run, saves its results and shows them.
Evaluate = Callable[[Selection, RunConfig, list[Extension]], ExitStatus]
UNFINISHED = (ExitStatus.BAD_USAGE, ExitStatus.FAILED, ExitStatus.INCOMPLETE)  # the worst first
_FINDINGS = ("results", "task_hashes", "configs", "judging", "step", "stopping", "sweep")


class Sweep:
    """Every candidate's replies are kept until the last one's results are complete."""

    def __init__(self, file: Settings, shared: RunConfig, listed_in: Source) -> None:
        """Checks every entry, so that a mistake in the last doesn't wait for the others' hours."""
        if launched():
            raise UsageError("Run a list of models without the launcher, and with --workers.")
        self._file, self._shared, self._listed_in = file.source.path, shared, listed_in
        self.checkpoints = Checkpoints(file.only(["models"]), shared, self._select)
        self._first = self.checkpoints.due()
        for run in self._first:
            self.checkpoints.unless_changed(_check_model, run)
        if not (self._first or self.checkpoints.saved):
            self._select(shared)  # a misspelt task shouldn't wait for the first checkpoint

    def preview(self) -> dict[str, list[TaskPreview]]:
        return {str(run.name): self._preview(run) for run in self._first}

    def run(self, evaluate: Evaluate) -> dict[str, ExitStatus]:
        """The status of each candidate, apart from those in `checkpoints.saved`."""
        shared, checkpoints = self._shared, self.checkpoints
        if shared.budget_usd is not None:
            self._check_prices()
        # Finishing the hold-out must not delete the replies of candidates that are unfinished.
        job = [self._file, *(run.name for run in self._first)] if shared.use_holdout else self._file
        with (
            claim(f"list-{fingerprint(job)[:24]}", "", fresh=shared.fresh) as claimed,
            open_budget(shared, job) as budget,
        ):
            statuses = self._run_each(self._first, claimed.path, evaluate)
            while shared.watch and (runs := checkpoints.wait()):
                statuses |= self._run_each(runs, claimed.path, evaluate)
            statuses = {name: s for name, s in statuses.items() if name not in checkpoints.saved}
            if not shared.watch:
                statuses |= dict.fromkeys(checkpoints.unfinished, ExitStatus.INCOMPLETE)
            is_finished = not any(status in UNFINISHED for status in statuses.values())
            claimed.is_newest_attempt = budget.finished = is_finished
            if is_finished:
                delete(claimed.path)
        return statuses

    def _run_each(
        self, runs: Sequence[RunConfig], folder: Path, evaluate: Evaluate
    ) -> dict[str, ExitStatus]:
        # A journal each, so that two entries for one model are two measurements.
        journals = {run.name: folder / f"{fingerprint(run.name)[:24]}.sqlite" for run in runs}
        statuses, race = {}, None
        if runs and self._shared.race:
            race = Race(runs)
            for run in runs:
                log.info("Screening %s.", run.name)
                self._attempt(run, journals[run.name], partial(self._screen, race))
            runs = race.order()
        for number, run in enumerate(runs, 1):
            log.info("Model %d of %d: %s", number, len(runs), run.name)
            name, journal = str(run.name), journals[run.name]
            work = partial(self._evaluate, evaluate, race.turn(run) if race else None)
            if (status := self._attempt(run, journal, work)) is None:
                continue
            statuses[name] = status
            if status == ExitStatus.INCOMPLETE:  # its newest results are now these
                journal.with_suffix(".saved").unlink(missing_ok=True)
            elif status not in UNFINISHED:
                _discard_if_repeated(name, journal.with_suffix(".saved"))
                if run.watch and run.step is not None:  # they would pile up for the whole training
                    delete(journal)
        for each in race.notices() if race else ():
            each.show()
        return statuses

    def _attempt(
        self, run: RunConfig, journal: Path, work: Callable[[RunConfig], ExitStatus]
    ) -> ExitStatus | None:
        """One candidate's failure spares the others. None if its checkpoint has changed."""
        gc.collect()  # this model needs the last one's memory
        own = {"output_path": entry_folder(run), "use_cache": run.use_cache or journal}
        try:
            return self.checkpoints.unless_changed(work, with_data_task(run.model_copy(update=own)))
        except (ConfigError, BrokenPipeError):  # every candidate would meet these
            raise
        except EvalError as error:
            log.error("%s: %s", run.name, error)
            return error.exit_status
        except Exception:  # such as a checkpoint that its library can't read
            log.exception("%s: unexpected failure.", run.name)
            return ExitStatus.FAILED

    def _evaluate(self, evaluate: Evaluate, turn: Stopping | None, run: RunConfig) -> ExitStatus:
        selection = self._select(run)
        first = self.checkpoints.extensions(run, selection)
        return evaluate(selection, run, first + extensions_for(run, turn))

    def _screen(self, race: Race, run: RunConfig) -> ExitStatus:
        """Only its replies are saved, for its turn in the race."""
        run_evaluation(self._select(run), run, extensions_for(run, race.screening(run)), Output())
        return ExitStatus.COMPLETE

    def _select(self, run: RunConfig) -> Selection:
        return select(run.tasks, TaskIndex(run.include_path), self._listed_in)

    def _preview(self, run: RunConfig) -> list[TaskPreview]:
        log.info("Pricing %s.", run.name)
        try:
            run = with_data_task(run.model_copy(update={"dry_run": True}))
            return preview_evaluation(self._select(run), run, extensions_for(run))
        except ConfigError:
            raise
        except UsageError as error:
            raise UsageError(f"{run.name}: {error}") from error

    def _check_prices(self) -> None:
        """What a budget refuses in the last entry is found before the first is paid for."""
        package = logging.getLogger("lm_eval")
        with ExitStack() as stack:
            stack.callback(package.setLevel, package.level)
            package.setLevel(logging.ERROR)  # each run says the same again
            for run in self._first:
                if capabilities_of(MODELS.get(run.model)).is_api:
                    self._preview(run)


def _check_model(run: RunConfig) -> None:
    try:
        check_model(run, None)
        model_class = MODELS.get(run.model)
        if issubclass(model_class, Backend):  # another class may load its weights when it is made
            with closing(create_backend(model_class, run)) as backend:
                if not run.dry_run:
                    backend.check_credentials()
    except UsageError as error:
        raise UsageError(f"{run.name}: {error}") from error


def _discard_if_repeated(name: str, note: Path) -> None:
    """A finished model is scored again, as its tasks may have changed. Mostly nothing has.

    `note` is a file that holds the path of its earlier results.
    """
    with suppress(OSError, UsageError):  # at worst, the run stays saved twice
        new = find_run(name)
        earlier = Path(os.fsdecode(note.read_bytes())) if note.exists() else new.path
        is_other = earlier != new.path and earlier.parent == new.path.parent and earlier.exists()
        if is_other and _repeats(new.summary, find_run(str(earlier)).summary):
            discard_run(new)
            notify("unchanged_run", name=name, path=earlier)
        else:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_bytes(os.fsencode(new.path))


def _repeats(new: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
    def findings(summary: Mapping[str, Any]) -> str:
        judges = [judge["id"] for judge in summary.get("judges", ())]
        return fingerprint([judges, summary["usage"]["tasks"], *map(summary.get, _FINDINGS)])

    usage = new["usage"]
    return usage["reused_requests"] == usage["requests"] and findings(new) == findings(earlier)
