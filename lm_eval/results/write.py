"""Writes a run's files where upstream does and in its form, whatever values they hold."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

import numpy as np

from lm_eval.config.functions import function_source
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.files import ScratchFile, home, remove_abandoned_partials, write_atomically
from lm_eval.core.records import (
    Generation,
    Prompt,
    Reply,
    Request,
    bytes_of,
    is_pillow_image,
    reply_to_json,
)
from lm_eval.core.secrets import without_secrets
from lm_eval.results.schema import SAMPLES_VERSION, Results, SampleRecord
from lm_eval.task.reader import data_uri_bytes
from lm_eval.task.sample import DocScore, Sample
from lm_eval.task.scores import touching_corrections
from lm_eval.task.task import Task

_MAX_FOLDER_NAME = 60  # characters, each of up to four bytes
_LINES_AT_ONCE = 500
_UNSCORED = DocScore([], {})


class Output:
    """Where a run's samples go as they finish, and then its results. This one keeps nothing."""

    def add(self, task: Task, samples: Sequence[Sample]) -> None:
        """A task's samples come in order, perhaps in several calls."""

    def save(self, results: Results) -> None:
        """It may add to them."""


class ReturnedSamples(Output):
    """Puts the samples into the results, as `simple_evaluate` returns them."""

    def __init__(self) -> None:
        self._lines: dict[str, dict[str, list[dict[str, Any]]]] = {}  # by task and filter

    def add(self, task: Task, samples: Sequence[Sample]) -> None:
        for pipeline in task.pipelines:
            lines = self._lines.setdefault(task.name, {}).setdefault(pipeline.name, [])
            lines += (_line(task, sample, pipeline.name) for sample in samples)

    def save(self, results: Results) -> None:
        samples = {
            task: [line for lines in by_filter.values() for line in lines]
            for task, by_filter in self._lines.items()
        }
        results["task_hashes"] = {task: _task_hash([_hashes(samples[task])]) for task in samples}
        results["samples"] = samples


class RunFiles(Output):
    """A samples file for each task. The results file comes last, and marks them as whole.

    Until then the lines are in a file with no name, so a killed run leaves nothing behind.
    """

    path: Path  # of the results file, once it is saved

    def __init__(self, output_path: Path | None, name: str | None, step: float | None) -> None:
        """Finds out before the run that its results could not be written."""
        self._output_path, self._name, self._step = output_path, name, step
        self._scratch = check_output_path(output_path)
        # By task and filter: where each batch's lines are, and their hashes.
        self._spans: dict[str, dict[str, list[tuple[tuple[int, int], tuple[int, int]]]]] = {}

    def add(self, task: Task, samples: Sequence[Sample]) -> None:
        for pipeline in task.pipelines:
            spans = self._spans.setdefault(task.name, {}).setdefault(pipeline.name, [])
            for start in range(0, len(samples), _LINES_AT_ONCE):
                batch = samples[start : start + _LINES_AT_ONCE]
                lines = [_line(task, sample, pipeline.name) for sample in batch]
                text = "".join(to_json(as_stored(line)) + "\n" for line in lines)
                append = self._scratch.append
                spans.append((append(to_bytes(text)), append(_hashes(lines))))

    def save(self, results: Results) -> None:
        stamp = datetime.now().isoformat(timespec="microseconds").replace(":", "-")
        folder, stem = _base_folder(self._output_path), "results"
        if self._output_path and self._output_path.suffix == ".json":
            stem = self._output_path.stem
        else:
            folder /= folder_name(str(results["model_name"]))
        remove_abandoned_partials(folder)
        path, written, hashes = folder / f"{stem}_{stamp}.json", list[Path](), {}
        step = {} if self._step is None else {"step": self._step}
        try:
            for task, by_filter in self._spans.items():
                spans = [span for own in by_filter.values() for span in own]
                written.append(folder / samples_file_name(task, stamp))
                with write_atomically(written[-1]) as file:
                    file.writelines(self._scratch.read(lines) for lines, _ in spans)
                hashes[task] = _task_hash(self._scratch.read(span) for _, span in spans)
            stored = {**results, "run_name": self._name, **step, "task_hashes": hashes}
            with write_atomically(path) as file:
                file.write(to_bytes(to_json(stored, indent=True)))
        except OSError as error:
            raise EvalError(f"Can't write the results to {folder}: {error.strerror}.") from error
        finally:
            for samples in () if path.exists() else written:
                samples.unlink(missing_ok=True)
        self.path = path.resolve()


def check_output_path(output_path: Path | None) -> ScratchFile:
    """Shows that the folder can be written to, by opening a file in it."""
    folder = _base_folder(output_path)
    remedy = "Choose another --output_path" if output_path else "Set LM_EVAL_HOME"
    scratch = ScratchFile(folder, remedy)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch.open()
    except OSError as error:
        raise UsageError(f"Can't write to {folder}: {error.strerror}. {remedy}.") from error
    return scratch


def samples_file_name(task: str, stamp: str) -> str:
    # Escaped, not replaced, so that two tasks never share a file.
    name = re.sub(r"[/\\%\x00]", lambda character: quote(character[0], safe=""), task)
    return f"samples_{name}_{stamp}.jsonl"


def folder_name(model_name: str) -> str:
    name = sanitise(model_name)
    if len(name.encode()) > 4 * _MAX_FOLDER_NAME:
        return name[-_MAX_FOLDER_NAME:]
    return name if name.strip(".") else "model"


def sanitise(model_name: str) -> str:
    return re.sub(r"[\"<>:/|\\?*\[\]]+", "__", model_name)


def as_stored(line: dict[str, Any]) -> SampleRecord:
    """In a file, upstream names the arguments and makes text of every reply."""
    return cast(SampleRecord, {**_in_upstreams_form(line), "format_version": SAMPLES_VERSION})


def to_json(value: Any, *, indent: bool = False) -> str:
    return _indented(value, "\n") if indent else _LINE.encode(value)


def to_bytes(json_text: str) -> bytes:
    """Half a surrogate pair has no UTF-8 form, so it is written as its JSON escape."""
    return json_text.encode("utf-8", "backslashreplace")


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def with_images_hashed(value: Any) -> Any:
    """Each image, in whatever form a document holds it, becomes the SHA-256 of its file."""
    if isinstance(value, dict):
        return {key: with_images_hashed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(with_images_hashed, value))
    if is_pillow_image(value):
        value = bytes_of(value)
    elif isinstance(value, str) and value.startswith("data:") and ";base64," in value[:80]:
        with suppress(UsageError):
            value = data_uri_bytes(value)
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes | bytearray) else value


def _base_folder(output_path: Path | None) -> Path:
    if output_path is None:
        return home() / "runs"
    path = output_path.expanduser()
    return path.parent if path.suffix == ".json" else path


def _in_upstreams_form(line: dict[str, Any]) -> dict[str, Any]:
    arguments = {
        f"gen_args_{i}": dict(zip(("arg_0", "arg_1", "arg_2"), request))  # noqa: B905 (slower)
        for i, request in enumerate(line["arguments"])
    }
    variants = {name: _in_upstreams_form(one) for name, one in line.get("variants", {}).items()}
    return {
        **line,
        **({"variants": variants} if variants else {}),
        "target": str(line["target"]),
        "arguments": arguments,
        "resps": _as_text(line["resps"]),
        "filtered_resps": _as_text(line["filtered_resps"]),
    }


def _as_text(values: Iterable[Any]) -> list[Any]:
    return [_as_text(each) if isinstance(each, (list, tuple)) else str(each) for each in values]


def _line(task: Task, sample: Sample, filter_name: str) -> dict[str, Any]:
    """One document under one filter."""
    line = _line_of_part(task, sample, filter_name)
    if (sample.caveats or sample.variants) and (touching := touching_corrections(sample)):
        line["corrections"] = touching
    return line


def _line_of_part(task: Task, sample: Sample, filter_name: str) -> dict[str, Any]:
    score = sample.scores.get(filter_name, _UNSCORED)
    values = score.values | score.added if score.shown is None else score.shown
    arguments = [_arguments(repeats[0]) for repeats in sample.requests]
    replies = [[sample.replies[request] for request in repeats] for repeats in sample.requests]
    doc = with_images_hashed(sample.doc) if task.config.doc_to_image else sample.doc
    resps = [[reply.value for reply in repeats] for repeats in replies]
    line = {
        "doc_id": sample.doc_id,
        "doc": doc,
        "target": sample.key.target,
        "arguments": arguments,
        "resps": resps,
        "filtered_resps": score.filtered,
        "filter": filter_name,
        "metrics": list(values),
        "doc_hash": sha256(to_json(doc, indent=True)),
        "prompt_hash": sha256(arguments[0][0]),
        "target_hash": sha256(str(sample.key.target)),
        "replies": None,
        **values,
    }
    # Last, since a metric that is named like these must not cost us the saved replies.
    line["resps"], line["replies"] = resps, [list(map(_details, repeats)) for repeats in replies]
    if sample.unscored:
        line["error"] = sample.unscored
    if score.error_type:
        line["error_type"] = score.error_type
    line |= sample.records
    if sample.variants:
        line["variants"] = {
            variant.name: _line_of_part(task, own, filter_name)
            for variant, own in sample.variants.items()
        }
    return line


def _arguments(request: Request) -> tuple[Any, ...]:
    prompt = prompt_text(request.prompt)
    if request.kind == "loglikelihood_rolling":
        return (prompt,)
    second = _recorded(request.generation) if request.generation else request.continuation
    if request.images:
        return prompt, second, {"visual": [image.digest for image in request.images]}
    if request.continuation_tokens:
        return prompt, second, {"tokens": request.continuation_tokens}
    return prompt, second


@lru_cache(maxsize=16)
def _recorded(generation: Generation) -> Any:
    return without_secrets(generation.written)


def prompt_text(prompt: Prompt) -> str:
    return prompt if isinstance(prompt, str) else to_json([turn.as_dict() for turn in prompt])


def _details(reply: Reply) -> dict[str, Any]:
    details = reply_to_json(reply)
    details.pop("value", None)
    return details


def _hashes(lines: Iterable[dict[str, Any]]) -> bytes:
    return "".join(s["doc_hash"] + s["prompt_hash"] + s["target_hash"] for s in lines).encode()


def _task_hash(parts: Iterable[bytes]) -> str:
    """Upstream's fingerprint of a task's documents, prompts and targets."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def _as_plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if is_pillow_image(value):
        return with_images_hashed(value)
    return function_source(value) if callable(value) else str(value)


_LINE = json.JSONEncoder(ensure_ascii=False, default=_as_plain, check_circular=False)
_INDENTED = json.JSONEncoder(ensure_ascii=False, default=_as_plain, indent=2)


def _indented(value: Any, margin: str) -> str:
    """The text of `indent=2`, which Python's own encoder is several times as slow to write."""
    kind, inner = type(value), margin + "  "
    if kind is str:
        return _LINE.encode(value)
    if kind is int:
        return str(value)
    if kind is list and value:
        return f"[{inner}{f',{inner}'.join([_indented(item, inner) for item in value])}{margin}]"
    if kind is dict and set(map(type, value)) == {str}:
        items = [f"{_LINE.encode(key)}: {_indented(item, inner)}" for key, item in value.items()]
        return f"{{{inner}{f',{inner}'.join(items)}{margin}}}"
    return _INDENTED.encode(value).replace("\n", margin)
