"""What `run` and `rescore` do once their flags are read, and what they print."""

import gc
import logging
import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from lm_eval.cli import GATE_STATUS, print_table, print_text
from lm_eval.cli.bill import print_bill
from lm_eval.cli.sweep import Sweep, base_folder, entry_folder
from lm_eval.config.loader import ConfigError, Settings, Source
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.errors import EvalError, ExitStatus, UsageError
from lm_eval.core.notices import Notice, notify
from lm_eval.core.secrets import without_secrets
from lm_eval.cost import TaskPreview, preview_evaluation, preview_rescoring
from lm_eval.cost.spending import open_budget
from lm_eval.distributed import check_model, ranks_of_command
from lm_eval.distributed.ranks import Ranks
from lm_eval.episodes.extension import episode_notices
from lm_eval.extensions import extensions_for
from lm_eval.holistic.extension import holistic_notices
from lm_eval.holistic.trials import trial_notices
from lm_eval.judging.figures import judging_notices
from lm_eval.models import MODELS
from lm_eval.models.loading import create_backend, launched
from lm_eval.own_data import with_data_task
from lm_eval.results.read import RunRecord, SavedRun, discard_run, find_run, remember_run
from lm_eval.results.remarks import (
    correction_notices,
    execution_notices,
    explain_failures,
    score_warnings,
    usage_notices,
)
from lm_eval.results.schema import Results
from lm_eval.results.table import leaderboard_table, score_table
from lm_eval.results.write import Output, RunFiles, to_json
from lm_eval.runner.claims import claim, delete
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.rescore import rescore
from lm_eval.runner.run import run_evaluation
from lm_eval.stopping.extension import Stopping, stopping_notices
from lm_eval.stopping.race import Race
from lm_eval.task.index import TaskIndex, import_plugins
from lm_eval.task.selection import Selection, select
from lm_eval.uploads import check_uploads, upload

log = logging.getLogger(__name__)

_WORST_FIRST = (ExitStatus.BAD_USAGE, ExitStatus.FAILED, ExitStatus.INCOMPLETE)
_OF_A_GATE = (ExitStatus.GATE_FAILED, ExitStatus.GATE_INCONCLUSIVE)
_FINDINGS = ("results", "task_hashes", "configs", "judging", "step", "stopping", "sweep")


def evaluate(run: RunConfig, from_file: Settings, listed_in: Source) -> ExitStatus:
    """Run one model, or each of the config file's `models` in turn."""
    import_plugins(run.plugins)
    if (config_file := from_file.source.path) and "models" in from_file.values:
        listed = Settings({"models": from_file.values["models"]}, from_file.source)
        return _run_candidates(Sweep(listed, run, listed_in), run, config_file, listed_in)
    if run.watch:
        raise UsageError("--watch needs a --config file whose `models` have `checkpoints`.")
    run = with_data_task(run)
    with ranks_of_command(run) as ranks:
        if ranks is None or ranks.leads:
            return _run_one(run, listed_in, ranks)
        ranks.serve(run, None)
    return ExitStatus.COMPLETE


def select_saved(run: RunConfig, *, names_are_trusted: bool) -> Selection:
    """The tasks of a saved run, whose results file may be anyone's."""
    import_plugins(run.plugins)
    index = TaskIndex(run.include_path)
    # Selection would also take a name for a file, a folder or a pattern.
    for name in () if names_are_trusted else run.tasks:
        path = Path(name)
        is_folder = path.expanduser().is_dir() and not index.knows(name)
        if is_folder or path.suffix.lower() in (".yaml", ".yml") or not index.holder(name):
            raise UsageError(
                f"{index.explain_unknown(name)} Say which task it is, with --tasks or "
                "--include_path."
            )
    return select(run.tasks, index)


def rescore_run(
    saved: SavedRun, run: RunConfig, *, reload_data: bool, names_are_trusted: bool
) -> ExitStatus:
    job = saved, select_saved(run, names_are_trusted=names_are_trusted), run, extensions_for(run)
    if run.dry_run:
        print_bill({"": preview_rescoring(*job, reload_data=reload_data)}, run.budget_usd)
        return ExitStatus.COMPLETE
    files = RunFiles(run.output_path, run.name, run.step)
    return _report_run(rescore(*job, files, reload_data=reload_data), run, files.path)


def _run_one(
    run: RunConfig,
    listed_in: Source,
    ranks: Ranks | None = None,
    stopping: Stopping | None = None,
    sweep: Sweep | None = None,
) -> ExitStatus:
    selection = select(run.tasks, TaskIndex(run.include_path), listed_in)
    if run.dry_run:
        print_bill(
            {"": preview_evaluation(selection, run, extensions_for(run), ranks)}, run.budget_usd
        )
        return ExitStatus.COMPLETE
    files = RunFiles(run.output_path, run.name, run.step)
    check_uploads(run)
    first = sweep.extensions(run, selection) if sweep else []
    results = run_evaluation(
        selection, run, first + extensions_for(run, stopping), files, ranks=ranks
    )
    status = _report_run(results, run, files.path)
    upload(files.path, run)
    return status


# A list of models


def _run_candidates(
    sweep: Sweep, shared: RunConfig, config_file: Path, listed_in: Source
) -> ExitStatus:
    """Every candidate's replies are kept until the last one's results are complete."""
    if launched():
        raise UsageError("Run a list of models without the launcher, and with --workers.")
    runs = sweep.due()
    for run in runs:
        sweep.unless_changed(_check, run)
    if not (runs or sweep.saved):  # a task's name shouldn't wait for the first checkpoint
        select(shared.tasks, TaskIndex(shared.include_path), listed_in)
    if shared.dry_run:
        if runs:
            bills = {str(run.name): _preview_entry(run, listed_in) for run in runs}
            print_bill(bills, shared.budget_usd)
        return ExitStatus.COMPLETE
    if shared.budget_usd is not None:
        _check_prices(runs, listed_in)
    # Finishing the hold-out must not delete the replies of candidates that are unfinished.
    work = [config_file, *sweep.names] if shared.use_holdout else config_file
    with (
        claim(f"list-{fingerprint(work)[:24]}", "", fresh=shared.fresh) as claimed,
        open_budget(shared, work) as budget,
    ):
        statuses = _run_each(runs, sweep, claimed.path, listed_in)
        while shared.watch and (runs := sweep.wait()):
            statuses |= _run_each(runs, sweep, claimed.path, listed_in)
        statuses |= {name: _gate_status(results) for name, results in sweep.saved.items()}
        if not shared.watch:
            statuses |= dict.fromkeys(sweep.unfinished, ExitStatus.INCOMPLETE)
        unfinished = [name for name, status in statuses.items() if status in _WORST_FIRST]
        claimed.is_newest_attempt = budget.finished = not unfinished
        if claimed.is_newest_attempt:
            delete(claimed.path)
    if unfinished:
        log.error("Unfinished: %s. The same command resumes them.", ", ".join(unfinished))
        return min((statuses[name] for name in unfinished), key=_WORST_FIRST.index)
    if statuses:
        named = [str(base_folder(path))] if (path := shared.output_path) else list(statuses)
        log.info("Next: lm-eval compare %s", shlex.join(named))
    return next((each for each in _OF_A_GATE if each in statuses.values()), ExitStatus.COMPLETE)


def _run_each(
    runs: Sequence[RunConfig], sweep: Sweep, journals: Path, listed_in: Source
) -> dict[str, ExitStatus]:
    statuses, race = {}, Race(runs) if runs and runs[0].race else None
    stems = {run.name: journals / fingerprint(run.name)[:24] for run in runs}
    if race:
        for run in runs:
            log.info("Screening %s.", run.name)
            placed = _placed(run, stems[run.name].with_suffix(".sqlite"))
            _attempt(placed, sweep, partial(_screen, listed_in=listed_in, race=race))
    for number, run in enumerate(race.order() if race else runs, 1):
        log.info("Model %d of %d: %s", number, len(runs), run.name)
        name, stem = str(run.name), stems[run.name]
        turn = race.turn(run) if race else None
        work = partial(_run_one, listed_in=listed_in, stopping=turn, sweep=sweep)
        if (status := _attempt(_placed(run, stem.with_suffix(".sqlite")), sweep, work)) is None:
            continue
        statuses[name] = status
        if status == ExitStatus.INCOMPLETE:  # its newest results are now these
            stem.with_suffix(".saved").unlink(missing_ok=True)
        elif status not in _WORST_FIRST:
            _keep_once(name, stem.with_suffix(".saved"))
            if run.watch and run.step is not None:  # they would pile up for the whole training
                delete(stem.with_suffix(".sqlite"))
    for each in race.notices() if race else ():
        each.show()
    return statuses


def _screen(run: RunConfig, listed_in: Source, race: Race) -> ExitStatus:
    """Only its replies are saved, for its turn in the race."""
    selection = select(run.tasks, TaskIndex(run.include_path), listed_in)
    run_evaluation(selection, run, extensions_for(run, race.screening(run)), Output())
    return ExitStatus.COMPLETE


def _check(run: RunConfig) -> None:
    """A mistake in the last entry shouldn't wait for the hours that the others take."""
    try:
        check_model(run, None)
        model_class = MODELS.get(run.model)
        if issubclass(model_class, Backend):  # another class may load its weights when it is made
            with closing(create_backend(model_class, run)) as backend:
                if not run.dry_run:
                    backend.check_credentials()
    except UsageError as error:
        raise UsageError(f"{run.name}: {error}") from error


def _check_prices(runs: Sequence[RunConfig], listed_in: Source) -> None:
    """What a budget refuses in the last entry is found before the first is paid for."""
    package = logging.getLogger("lm_eval")
    with ExitStack() as stack:
        stack.callback(package.setLevel, package.level)
        package.setLevel(logging.ERROR)  # each run says the same again
        for run in runs:
            if capabilities_of(MODELS.get(run.model)).is_api:
                _preview_entry(run.model_copy(update={"dry_run": True}), listed_in)


def _preview_entry(run: RunConfig, listed_in: Source) -> list[TaskPreview]:
    log.info("Pricing %s.", run.name)
    try:
        run = with_data_task(run)
        selection = select(run.tasks, TaskIndex(run.include_path), listed_in)
        return preview_evaluation(selection, run, extensions_for(run))
    except ConfigError:
        raise
    except UsageError as error:
        raise UsageError(f"{run.name}: {error}") from error


def _placed(run: RunConfig, journal: Path) -> RunConfig:
    """A journal each, so that two entries for one model are two measurements."""
    own = {"output_path": entry_folder(run), "use_cache": run.use_cache or journal}
    return run.model_copy(update=own)


def _keep_once(name: str, note: Path) -> None:
    """A finished model is scored again, as its tasks may have changed. Mostly nothing has."""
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


def _attempt(
    run: RunConfig, sweep: Sweep, work: Callable[[RunConfig], ExitStatus]
) -> ExitStatus | None:
    gc.collect()  # this model needs the last one's memory
    try:
        return sweep.unless_changed(work, with_data_task(run))
    except ConfigError:  # a task's problem, which every candidate would meet
        raise
    except EvalError as error:
        log.error("%s: %s", run.name, error)
        return error.exit_status
    except BrokenPipeError:
        raise
    except Exception:  # such as a checkpoint that its library can't read
        log.exception("%s: unexpected failure.", run.name)
        return ExitStatus.FAILED


# What is printed


def _report_run(results: Results, run: RunConfig, path: Path) -> ExitStatus:
    """List a saved run for `ls runs`, and print its tables and notices."""
    list_run(results, run, path)
    if run.show_config:
        print_text(to_json(results, indent=True))
    print_text(_headline(results))
    print_table(score_table(results))
    if "groups" in results:
        print_table(score_table(results, "groups"))
    if "leaderboard_scores" in results:
        incomplete = "" if results["complete"] else " (incomplete)"
        print_text(f"Normalised leaderboard scores{incomplete}:\n")
        print_table(leaderboard_table(results["leaderboard_scores"]))
    if gate := results.get("stopping", {}).get("gate"):
        verdict = "is inconclusive" if gate["verdict"] == "inconclusive" else gate["verdict"]
        print_text(f"The gate against {gate['baseline']} {verdict}.")
        for check in gate["checks"]:
            print_text("  {task} ({metric}): {reason}.".format(**check))
    for each in _notices(results):
        each.show()
    log.info("Saved %s", path)
    if results["complete"]:
        return _gate_status(results)
    log.error("%s", explain_failures(results))
    return ExitStatus.INCOMPLETE


def _gate_status(results: Results) -> ExitStatus:
    gate = results.get("stopping", {}).get("gate")
    return GATE_STATUS[gate["verdict"]] if gate else ExitStatus.COMPLETE


def _notices(results: Results) -> Iterator[Notice]:
    if "rescored" not in results:
        yield from usage_notices(results["usage"])
        yield from execution_notices(results["execution"])
    yield from correction_notices(results)
    yield from episode_notices(results)
    yield from trial_notices(results)
    yield from judging_notices(results)
    yield from holistic_notices(results)
    yield from stopping_notices(results)
    yield from score_warnings(results)


def list_run(results: Results, run: RunConfig, path: Path) -> None:
    remember_run(
        RunRecord(
            name=run.name or time.strftime("%Y%m%d-%H%M%S"),
            date=time.time(),
            model=str(results["model_name"]),
            complete=results["complete"],
            results_file=str(path),
            tasks=[_findable(task, run) for task in run.tasks],
            include_path=[str(Path(folder).expanduser().resolve()) for folder in run.include_path],
            estimated="estimates" in results,
        )
    )


def _findable(task: Any, run: RunConfig) -> Any:
    """A task as it was given, in a form that means the same in another working folder."""
    if isinstance(task, Mapping):
        return without_secrets(task)
    path = Path(task).expanduser()
    # A known name beats a folder of that name.
    is_folder = path.is_dir() and not TaskIndex(run.include_path).knows(task)
    is_path = is_folder or path.suffix.lower() in (".yaml", ".yml")
    return str(path.resolve()) if is_path else task


def _headline(summary: Mapping[str, Any]) -> str:
    config = summary.get("config", {})
    settings = "".join(
        f", {key}: {config[key]}" for key in ("gen_kwargs", "limit") if config.get(key)
    )
    return f"{config.get('model', 'unknown model')} ({config.get('model_args', {})}){settings}"
