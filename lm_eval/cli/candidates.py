"""Runs the candidates of a `models:` list in turn."""

import gc
import logging
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from lm_eval.config.loader import ConfigError
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.errors import EvalError, ExitStatus, UsageError
from lm_eval.core.notices import notify
from lm_eval.distributed import check_model
from lm_eval.models import MODELS
from lm_eval.models.loading import create_backend, launched
from lm_eval.results.read import discard_run, find_run
from lm_eval.results.write import folder_name
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.journal_folder import claim, delete

log = logging.getLogger(__name__)

_WORST_FIRST = (ExitStatus.BAD_USAGE, ExitStatus.FAILED, ExitStatus.INCOMPLETE)
_FINDINGS = ("results", "task_hashes", "configs", "judging", "step")


def run_candidates(
    runs: Sequence[RunConfig], config_file: Path, evaluate: Callable[[RunConfig], ExitStatus]
) -> ExitStatus:
    """Every candidate's replies are kept until the last one's results are complete."""
    if launched():
        raise UsageError("Run a list of models without the launcher, and with --workers.")
    for run in runs:
        _check(run)
    with claim(f"list-{fingerprint(config_file)[:24]}", "", fresh=runs[0].fresh) as claimed:
        statuses = _run_each(runs, claimed.path, evaluate)
        unfinished = [name for name, status in statuses.items() if status]
        claimed.is_newest_attempt = not (unfinished or runs[0].dry_run)
        if claimed.is_newest_attempt:
            delete(claimed.path)
    if unfinished:
        log.error("Unfinished: %s. The same command resumes them.", ", ".join(unfinished))
        return min(filter(None, statuses.values()), key=_WORST_FIRST.index)
    if not runs[0].dry_run:
        named = [str(_base_folder(path))] if (path := runs[0].output_path) else list(statuses)
        log.info("Next: lm-eval compare %s", shlex.join(named))
    return ExitStatus.COMPLETE


def _run_each(
    runs: Sequence[RunConfig], journals: Path, evaluate: Callable[[RunConfig], ExitStatus]
) -> dict[str, ExitStatus]:
    statuses = {}
    for number, run in enumerate(runs, 1):
        log.info("Model %d of %d: %s", number, len(runs), run.name)
        name, stem = str(run.name), journals / fingerprint(run.name)[:24]
        statuses[name] = _attempt(_placed(run, stem.with_suffix(".sqlite")), evaluate)
        if statuses[name] == ExitStatus.INCOMPLETE:  # its newest results are now these
            stem.with_suffix(".saved").unlink(missing_ok=True)
        elif statuses[name] == ExitStatus.COMPLETE and not run.dry_run:
            _keep_once(name, stem.with_suffix(".saved"))
        gc.collect()  # the next model needs this one's memory
    return statuses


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


def _placed(run: RunConfig, journal: Path) -> RunConfig:
    """A journal each, so that two entries for one model are two measurements."""
    folder = run.output_path and _base_folder(run.output_path) / folder_name(str(run.name))
    return run.model_copy(update={"output_path": folder, "use_cache": run.use_cache or journal})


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


def _base_folder(output_path: Path) -> Path:
    return output_path.with_suffix("") if output_path.suffix == ".json" else output_path


def _attempt(run: RunConfig, evaluate: Callable[[RunConfig], ExitStatus]) -> ExitStatus:
    try:
        return evaluate(run)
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
