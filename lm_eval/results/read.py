"""Reads saved runs."""

import json
import logging
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lm_eval.config.loader import FunctionRef
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.files import home, write_atomically

log = logging.getLogger(__name__)

_STAMP = r"\d{4}-\d\d-\d\dT[\d.-]+"
_RESULTS_FILE = re.compile(rf".+_({_STAMP})\.json")
_SAMPLES_FILE = re.compile(rf"samples_(.+)_({_STAMP})\.jsonl")


@dataclass(frozen=True)
class RunRecord:
    name: str
    date: float
    model: str
    complete: bool
    results_file: str
    # Where its task files were. A results file may be anyone's, so this is never read from one.
    tasks: list[Any]
    include_path: list[str]


@dataclass(frozen=True, slots=True)
class SavedRun:
    summary: Mapping[str, Any]  # empty for a samples file that has lost its results
    samples: Mapping[str, Path]  # by task
    path: Path
    record: RunRecord | None


def remember_run(record: RunRecord) -> None:
    try:
        with write_atomically(home() / "run-index" / f"{uuid.uuid4().hex}.json") as file:
            file.write(json.dumps(vars(record), default=_write_function).encode())
    except OSError as error:
        log.warning("The results are saved, but `ls runs` won't list them: %s", error)


def discard_run(saved: SavedRun) -> None:
    """The results file goes first, since it marks the others as whole."""
    for file in (saved.path, *saved.samples.values()):
        file.unlink(missing_ok=True)


def _write_function(value: Any) -> Any:
    if not isinstance(value, FunctionRef):
        return str(value)
    return {"!function": value.name, "folder": str(value.folder), "arguments": value.arguments}


def _read_function(stored: dict[str, Any]) -> Any:
    if "!function" not in stored:
        return stored
    return FunctionRef(stored["!function"], Path(stored["folder"]), stored["arguments"])


def known_runs() -> list[RunRecord]:
    """Oldest first. A run whose files were deleted or moved is left out."""
    records = []
    for path in (home() / "run-index").glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            records.append(RunRecord(**json.loads(path.read_bytes(), object_hook=_read_function)))
    return sorted((r for r in records if Path(r.results_file).exists()), key=lambda r: r.date)


def find_run(run: str) -> SavedRun:
    """RUN is a run's name, a results or samples file, or a folder above one."""
    records = known_runs()
    files, which = _files_of(run, records)
    return _open(_newest(files, which), records)


def find_runs(run: str) -> list[SavedRun]:
    """As `find_run`, but a folder gives the newest run of each model, by step and then by age."""
    records = known_runs()
    files, which = _files_of(run, records)
    if len(files) == 1 or any(record.name == run for record in records):
        return [_open(_newest(files, which), records)]
    by_model: dict[tuple[float, str, str, Path], list[Path]] = {}
    for file in sorted(files, key=_stamp):
        # One model saved to two folders is two candidates, such as two precisions of it.
        by_model.setdefault((*_model_of(_read(file)), file.parent), []).append(file)
    return [
        _open(_newest(by_model[model], f"of {model[1]} {which}"), records)
        for model in sorted(by_model, key=lambda model: model[0])
    ]


def _model_of(summary: Mapping[str, Any]) -> tuple[float, str, str]:
    step, name, config = (summary.get(key) for key in ("step", "run_name", "config"))
    revision = config.get("model_revision") if isinstance(config, dict) and not name else None
    return (
        step if isinstance(step, int | float) else -1,
        str(name or summary.get("model_name")),
        str(revision or "main"),
    )


def _files_of(run: str, records: list[RunRecord]) -> tuple[list[Path], str]:
    """The files that RUN may mean, and the words for where they were found."""
    path = Path(run).expanduser()
    if named := [Path(record.results_file) for record in records if record.name == run]:
        return named, f"named {run!r}"
    if path.is_dir():
        found = [file for file in path.rglob("*.json") if _RESULTS_FILE.fullmatch(file.name)]
        if not found:
            raise UsageError(f"There is no results file under {path}.")
        return found, f"under {path}"
    if not path.is_file():
        hint = did_you_mean(run, (r.name for r in records)) or " `lm-eval ls runs` lists them."
        raise UsageError(f"{run!r} is neither a run's name nor a file or folder.{hint}")
    return [path], ""


def _open(path: Path, records: list[RunRecord]) -> SavedRun:
    path = path.resolve()
    record = next((r for r in records if r.results_file == str(path)), None)
    if samples := _SAMPLES_FILE.fullmatch(path.name):
        results = next(path.parent.glob(f"*_{samples[2]}.json"), None)
        return SavedRun(_read(results) if results else {}, {unquote(samples[1]): path}, path, None)
    return SavedRun(_read(path), _samples_beside(path), path, record)


def _newest(files: list[Path], which: str) -> Path:
    newest = max(files, key=_stamp)
    if len(files) > 1:
        log.info("Using the newest of %d runs %s: %s", len(files), which, newest)
    return newest


def _stamp(results_file: Path) -> str:
    match = _RESULTS_FILE.fullmatch(results_file.name)
    return match[1] if match else ""


def _read(path: Path) -> dict[str, Any]:
    from lm_eval.results.summary import FORMAT_VERSION

    try:
        summary = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} is not a results file: {error}") from error
    if not isinstance(summary, dict) or not isinstance(summary.get("results"), dict):
        raise UsageError(f"{path} is not a results file: it has no `results`.")
    if summary.get("format_version", 0) not in range(FORMAT_VERSION + 1):
        raise UsageError(f"{path} was written by a later release. Upgrade to read it.")
    return summary


def _samples_beside(results_file: Path) -> dict[str, Path]:
    matches = {file: _SAMPLES_FILE.fullmatch(file.name) for file in results_file.parent.iterdir()}
    stamp = _stamp(results_file)
    return {unquote(m[1]): file for file, m in sorted(matches.items()) if m and m[2] == stamp}
