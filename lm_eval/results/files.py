"""Writes a run's files where upstream does. The results file comes last, and marks them whole."""

import re
import tempfile
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.files import remove_abandoned_partials, write_atomically
from lm_eval.core.home import home
from lm_eval.results.encoding import to_bytes, to_json
from lm_eval.results.provenance import sanitise
from lm_eval.results.samples import TaskHash, as_stored, samples_of
from lm_eval.results.summary import Results

_MAX_FOLDER_NAME = 60  # characters, each of up to four bytes


def check_output_path(output_path: Path | None) -> None:
    """Find out before the run that its results could not be written."""
    folder = _base_folder(output_path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        remedy = "Choose another --output_path." if output_path else "Set LM_EVAL_HOME."
        raise UsageError(f"Can't write to {folder}: {error.strerror}. {remedy}") from error


def save_results(results: Results, output_path: Path | None) -> Path:
    stamp = datetime.now().isoformat(timespec="microseconds").replace(":", "-")
    folder, stem = _base_folder(output_path), "results"
    if output_path and output_path.suffix == ".json":
        stem = output_path.stem
    else:
        folder /= folder_name(str(results.summary["model_name"]))
    remove_abandoned_partials(folder)
    path, written, hashes = folder / f"{stem}_{stamp}.json", list[Path](), {}
    try:
        for scores in results.tasks:
            name, digest = scores.plan.task.name, TaskHash()
            written.append(folder / samples_file_name(name, stamp))
            with write_atomically(written[-1]) as file:
                for sample in digest.watch(samples_of(scores)):
                    file.write(to_bytes(to_json(as_stored(sample)) + "\n"))
            hashes[name] = str(digest)
        with write_atomically(path) as file:
            file.write(to_bytes(to_json({**results.summary, "task_hashes": hashes}, indent=True)))
    except OSError as error:
        raise EvalError(f"Can't write the results to {folder}: {error.strerror}.") from error
    finally:
        for samples in () if path.exists() else written:
            samples.unlink(missing_ok=True)
    return path


def samples_file_name(task: str, stamp: str) -> str:
    # Escaped, not replaced, so that two tasks never share a file.
    name = re.sub(r"[/\\%\x00]", lambda character: quote(character[0], safe=""), task)
    return f"samples_{name}_{stamp}.jsonl"


def _base_folder(output_path: Path | None) -> Path:
    if output_path is None:
        return home() / "runs"
    path = output_path.expanduser()
    return path.parent if path.suffix == ".json" else path


def folder_name(model_name: str) -> str:
    name = sanitise(model_name)
    if len(name.encode()) > 4 * _MAX_FOLDER_NAME:
        return name[-_MAX_FOLDER_NAME:]
    return name if name.strip(".") else "model"
