"""Which of a trainer's checkpoints are new and whole, and waiting for more.

A checkpoint's results hold digests of its files, the options and the tasks. It is evaluated again
unless its newest results are complete, and all three digests still match.
"""

import hashlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lm_eval.config.functions import functions_in
from lm_eval.config.loader import Settings
from lm_eval.config.options import UploadOptions
from lm_eval.config.run import Candidate, RunConfig, candidates_of
from lm_eval.core import REPLIES_VERSION, __version__
from lm_eval.core.backend import Backend
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.format import count
from lm_eval.core.notices import notify
from lm_eval.core.secrets import without_secrets
from lm_eval.models import MODELS
from lm_eval.models.checkpoint_folder import (
    Signature,
    file_stamp,
    is_old,
    loading_arguments,
    model_files,
    reads_transformers,
    signature,
    tokenizer_files,
    why_unfinished,
)
from lm_eval.own_data import with_data_task
from lm_eval.results.read import find_run, known_runs, read_results
from lm_eval.results.schema import Results
from lm_eval.results.summary import recorded_config
from lm_eval.results.write import folder_name, to_bytes, to_json, with_images_hashed
from lm_eval.runner.extension import Extension
from lm_eval.runner.journal import fingerprint
from lm_eval.task.plan import TaskPlan, plan_tasks
from lm_eval.task.selection import Selection

T = TypeVar("T")

QUIET_SECONDS = 5.0  # for which a checkpoint must be seen not to change
_CHANGING = "its files are still changing"
_SMALL_BYTES = 2**24
# Any other option may change a score, and so will one that is added later.
_NO_BEARING = {
    *("tasks", "include_path"),  # the tasks have a digest of their own
    *("device", "batch_size", "max_batch_size", "workers", "ray_address", "sandboxes"),
    *("output_path", "write_out", "show_config", "verbosity", "log_samples"),
    *("dry_run", "budget_usd", "fresh", "resume", "use_cache", "watch"),
    *("cache_requests", "check_integrity", "confirm_run_unsafe_code", "no_sandbox"),
    *UploadOptions.model_fields,
}
_NAMING_FILES = (
    *("model_args", "judge_args", "user_args", "metadata", "plugins"),
    *("rubric", "judge_labels", "perturb_pairs", "perturb_names", "toxicity"),
)
_OF_A_CHECKPOINT = {
    "pretrained",
    "peft",
    "lora_local_path",
    "revision",
    "tokenizer",
    "tokenizer_path",
}


@dataclass(slots=True)
class _Checkpoint:
    """One state of a candidate's files. A candidate that is not a folder has none."""

    folder: Path | None
    files: Signature
    since: float  # by `time.monotonic`
    weights: str | None = None  # a digest of the files, or a commit on the hub
    is_taken: bool = False  # it was given out as due, or has saved results

    def files_now(self) -> Signature:
        return signature(self.folder) if self.folder else {}

    def has_changed(self) -> bool:
        return self.files_now() != self.files

    def was_written_to(self) -> bool:
        """A trainer that is only deleting it writes nothing."""
        return not self.files_now().items() <= self.files.items()


class Checkpoints:
    """What one command has seen of its candidates."""

    def __init__(
        self, listed: Settings, shared: RunConfig, select: Callable[[RunConfig], Selection]
    ) -> None:
        self.saved: dict[str, Results] = {}  # by name, of those that need no evaluation
        self.unfinished: dict[str, str] = {}  # why each can't be read yet
        self._listed, self._shared, self._select = listed, shared, select
        self._seen: dict[str, _Checkpoint] = {}
        self._tasks: dict[str, str] = {}  # each entry's digest

    def due(self) -> list[RunConfig]:
        """The runs to make now. None is given again unless its checkpoint changes."""
        candidates = {str(c.run.name): c for c in candidates_of(self._listed, self._shared)}
        earlier, self.unfinished = self.unfinished, {}
        now, saved, runs = time.monotonic(), len(self.saved), list[RunConfig]()
        for name, each in candidates.items():  # all at once, so that they share one quiet time
            folder = each.folder and each.folder / each.run.model_args.get("subfolder", "")
            files = signature(folder) if folder else {}
            if name not in self._seen or self._seen[name].files != files:
                self._seen[name] = _Checkpoint(folder, files, now)
        for name, each in candidates.items():
            try:
                if not self._seen[name].is_taken and (run := self._take(name, each)):
                    runs.append(run)
            except OSError as error:
                if each.folder and each.folder.exists():  # or else the trainer has deleted it
                    self.unfinished[name] = f"{error.filename}: {error.strerror}"
        if passed := len(self.saved) - saved:
            notify("checkpoints_saved", checkpoints=count(passed, "checkpoint"))
        for name, reason in self.unfinished.items():
            if earlier.get(name) != reason:
                notify("checkpoint_unfinished", name=name, reason=reason)
        return runs

    def wait(self) -> list[RunConfig]:
        """As `due`, once there are any. After Ctrl-C there are none."""
        notify("watching")
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(QUIET_SECONDS)
                if runs := self.due():
                    return runs
        return []

    def unless_changed(self, work: Callable[[RunConfig], T], run: RunConfig) -> T | None:
        """None if the trainer deletes or changes the checkpoint before `work` is done with it."""
        if not (checkpoint := self._seen[name := str(run.name)]).is_taken:
            return None
        try:
            if not checkpoint.has_changed():
                return work(run)
        except Exception:
            if not checkpoint.has_changed():
                raise
        checkpoint.is_taken = False
        if checkpoint.was_written_to():
            self.unfinished[name] = _CHANGING
            notify("checkpoint_unfinished", name=name, reason=_CHANGING)
        else:
            notify("checkpoint_deleted", name=name)
        return None

    def extensions(self, run: RunConfig, selection: Selection) -> list[Extension]:
        checkpoint = self._seen[str(run.name)]
        return [_RecordDigests(checkpoint, run, selection)] if checkpoint.weights else []

    def _take(self, name: str, candidate: Candidate) -> RunConfig | None:
        """Its run, unless it has saved results or is unfinished."""
        run, checkpoint = candidate.run, self._seen[name]
        if candidate.folder and checkpoint.folder:
            arguments = loading_arguments(candidate.folder, run.model, run.model_args)
            run = run.model_copy(update={"model_args": arguments})
            checkpoint.weights = fingerprint(_stamps(model_files(checkpoint.folder, nested=True)))
        elif candidate.is_revision:
            checkpoint.weights = _commit(run)
        if checkpoint.weights and (found := self._saved_results(run, checkpoint, candidate.entry)):
            self.saved[name], checkpoint.is_taken = found, True
            return None
        if checkpoint.folder:
            reason = why_unfinished(checkpoint.folder, run.model, run.model_args)
            if not (reason or is_old(checkpoint.files)):
                time.sleep(max(0, checkpoint.since + QUIET_SECONDS - time.monotonic()))
            if reason or checkpoint.has_changed():
                self.unfinished[name] = reason or _CHANGING
                return None
        self.saved.pop(name, None)
        checkpoint.is_taken = True
        return run

    def _saved_results(self, run: RunConfig, checkpoint: _Checkpoint, entry: str) -> Results | None:
        # In a race, a score depends on the other candidates.
        if run.fresh or run.race or not (results := _newest_results(run)):
            return None
        saved, run = results.get("sweep", {}), with_data_task(run)
        if not (results.get("complete") and _digests(run, checkpoint).items() <= saved.items()):
            return None
        if entry not in self._tasks:
            selection = self._select(run)
            self._tasks[entry] = _tasks_digest(selection, plan_tasks(selection, run))
        return results if saved.get("tasks") == self._tasks[entry] else None


class _RecordDigests(Extension):
    """Records what was evaluated. It comes first, so that it sees the tasks as they are planned."""

    def __init__(self, checkpoint: _Checkpoint, run: RunConfig, selection: Selection) -> None:
        self._checkpoint, self._selection = checkpoint, selection
        self._digests = _digests(run, checkpoint)

    def plan(self, plans: list[TaskPlan]) -> list[TaskPlan]:
        self._digests["tasks"] = _tasks_digest(self._selection, plans)
        return plans

    def start(self, plans: Sequence[TaskPlan], candidate: Backend) -> Backend:
        # A tokenizer would load from what is left of its files, and be another.
        if self._checkpoint.has_changed():
            raise EvalError(f"{self._checkpoint.folder} changed as it was being read.")
        return candidate

    def summary(self, results: Results) -> Results:
        # Weights that were loaded before their files were deleted are still the right ones.
        if self._checkpoint.was_written_to():
            raise EvalError(f"{self._checkpoint.folder} changed as it was being evaluated.")
        return {"sweep": self._digests}


def entry_folder(run: RunConfig) -> Path | None:
    """Where the results of one entry of `models` go."""
    return run.output_path and base_folder(run.output_path) / folder_name(str(run.name))


def base_folder(output_path: Path) -> Path:
    return output_path.with_suffix("") if output_path.suffix == ".json" else output_path


def _newest_results(run: RunConfig) -> Results | None:
    """Those that `report` would show."""
    if folder := entry_folder(run):
        files = list(folder.expanduser().glob("*/results_*.json"))
    else:
        files = [Path(record.results_file) for record in known_runs() if record.name == run.name]
    with suppress(UsageError):  # a damaged file
        if files and "rescored" not in (found := read_results(max(files, key=lambda f: f.name))):
            return found
    return None


def _commit(run: RunConfig) -> str | None:
    """What a revision on the hub stands for today. The backend explains one that isn't there."""
    given = run.model_args
    if not (reads_transformers(run.model) and "pretrained" in given):
        return None
    with suppress(UsageError):
        MODELS.get(run.model)  # it says what to install
        from lm_eval.models.hf.checkpoint import ModelFiles
        from lm_eval.models.hf.options import ACCESS_ARGUMENTS

        return ModelFiles(
            "pretrained",
            str(given["pretrained"]),
            given.get("gguf_file") or "config.json",
            revision=given["revision"],
            subfolder=given.get("subfolder", ""),
            access={key: given[key] for key in given.keys() & ACCESS_ARGUMENTS},
        ).commit
    return None


def _digests(run: RunConfig, checkpoint: _Checkpoint) -> dict[str, str]:
    options = without_secrets(run.model_dump(exclude=_NO_BEARING, exclude_defaults=True))
    named = [_stamps_in({key: options.get(key)}) for key in _NAMING_FILES]
    modules = [getattr(sys.modules.get(name), "__file__", None) for name in run.plugins]
    baseline = run.baseline and find_run(run.baseline).path
    return {
        "weights": str(checkpoint.weights),
        "options": fingerprint(
            [__version__, REPLIES_VERSION, options, named, _stamps_in(modules), baseline]
        ),
    }


def _stamps_in(value: Any, key: str = "") -> list[Any]:
    """Of each file or folder that an option names, such as an adapter's base model."""
    if isinstance(value, Mapping):
        return [_stamps_in(value[name], name) for name in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return [_stamps_in(item) for item in value]
    with suppress(OSError, ValueError, RuntimeError):  # text that can't be a path
        if value and isinstance(value, str | Path) and key != "subfolder":
            if (path := Path(value).expanduser()).is_file():
                return _stamps([path])
            return _stamps(tokenizer_files(path) if key == "tokenizer" else model_files(path))
    return []


def _stamps(files: Iterable[Path]) -> list[Any]:
    """A small file goes by its content, so that a fresh checkout of it is no change."""
    return [
        [file.name, hashlib.sha256(file.read_bytes()).hexdigest()]
        if file.suffix in (".py", ".yaml", ".yml", ".txt") and file.stat().st_size < _SMALL_BYTES
        else [file.name, *file_stamp(file)]
        for file in files
    ]


def _tasks_digest(selection: Selection, plans: Sequence[TaskPlan]) -> str:
    digest = hashlib.sha256()
    for part in _parts_of_tasks(selection, plans):
        digest.update(to_bytes(to_json(part)))
    return digest.hexdigest()


def _parts_of_tasks(selection: Selection, plans: Sequence[TaskPlan]) -> Iterator[Any]:
    for group in selection.groups.values():
        yield group.name, group.children, group.config.model_dump(exclude={"task"})
    # A task's function may call any other in its folder.
    files = (
        f.file for spec in selection.tasks.values() for _, f in functions_in(spec.settings.values)
    )
    for folder in sorted({file.parent for file in files if file}):
        yield _stamps(sorted(folder.glob("*.py")))
    for plan in plans:
        config = recorded_config(plan.task)
        metadata = {
            k: v for k, v in (config["metadata"] or {}).items() if k not in _OF_A_CHECKPOINT
        }
        yield {**config, "metadata": metadata}
        for sample in plan.samples:
            yield sample.doc_id, with_images_hashed(sample.doc), sample.key.target
            for first, *_ in sample.requests:
                yield first.prompt, first.continuation, [image.digest for image in first.images]
