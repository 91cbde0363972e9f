"""A line for each document and filter, in upstream's form, and the way back to replies."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.files import home, remove_abandoned_partials, write_atomically
from lm_eval.core.records import (
    Doc,
    Generation,
    Prompt,
    Reply,
    Request,
    RequestId,
    RequestKind,
    reply_from_json,
    reply_to_json,
)
from lm_eval.core.secrets import without_secrets
from lm_eval.results.corrections import touched_documents
from lm_eval.results.encoding import sha256, to_bytes, to_json, with_images_hashed
from lm_eval.results.provenance import sanitise
from lm_eval.task.plan import Example
from lm_eval.task.scores import DocScore, TaskScores

FORMAT_VERSION = 1
Sample = dict[str, Any]
_UNSCORED = DocScore([], {})


@dataclass(frozen=True, slots=True)
class Results:
    summary: Mapping[str, Any]  # the results file, but for what is known only on saving
    tasks: Sequence[TaskScores]

    @property
    def complete(self) -> bool:
        return bool(self.summary["complete"])

    def with_samples(self) -> dict[str, Any]:
        hashes = {scores.plan.task.name: TaskHash() for scores in self.tasks}
        samples = {
            name: list(hashes[name].watch(samples_of(scores)))
            for name, scores in zip(hashes, self.tasks, strict=True)
        }
        task_hashes = {name: str(digest) for name, digest in hashes.items()}
        return {**self.summary, "task_hashes": task_hashes, "samples": samples}


def samples_of(scores: TaskScores) -> Iterator[Sample]:
    """As `simple_evaluate` returns them: by filter, then by document."""
    touched = {"corrections": touched_documents(scores)}
    for pipeline in scores.plan.task.pipelines:
        for sample in _samples_under(pipeline.name, scores):
            yield sample | _of_document(sample["doc_id"], touched)


def _samples_under(filter_name: str, scores: TaskScores) -> Iterator[Sample]:
    variants = {
        name: {sample["doc_id"]: sample for sample in _samples_under(filter_name, variant)}
        for name, variant in scores.variants.items()
    }
    by_id, unscored = scores.documents.get(filter_name, {}), scores.unscored
    for example in scores.plan.examples:
        doc_id = example.doc_id
        sample = _sample(example, filter_name, by_id.get(doc_id, _UNSCORED), scores)
        if doc_id in unscored:
            sample["error"] = unscored[doc_id]
        sample |= _of_document(doc_id, scores.records)
        if own_variants := _of_document(doc_id, variants):
            sample["variants"] = own_variants
        yield sample


def _of_document(doc_id: int, named: Mapping[str, Mapping[int, Any]]) -> dict[str, Any]:
    return {name: by_id[doc_id] for name, by_id in named.items() if doc_id in by_id}


def _sample(example: Example, filter_name: str, score: DocScore, scores: TaskScores) -> Sample:
    arguments = [_arguments(draws[0]) for draws in example.requests]
    replies = [[scores.replies[request] for request in draws] for draws in example.requests]
    has_images = scores.plan.task.config.doc_to_image
    doc = with_images_hashed(example.doc) if has_images else example.doc
    sample = {
        "doc_id": example.doc_id,
        "doc": doc,
        "target": example.key.target,
        "arguments": arguments,
        "resps": [[reply.value for reply in draws] for draws in replies],
        "filtered_resps": score.filtered,
        "filter": filter_name,
        "metrics": list(score.values),
        "doc_hash": sha256(to_json(doc, indent=True)),
        "prompt_hash": sha256(arguments[0][0]),
        "target_hash": sha256(str(example.key.target)),
        "replies": [[_details(reply) for reply in draws] for draws in replies],
    }
    # A metric that is named like one of these must not cost us the saved replies.
    return {**sample, **score.values, "resps": sample["resps"], "replies": sample["replies"]}


def _arguments(request: Request) -> tuple[Any, ...]:
    prompt = _prompt_text(request.prompt)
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


def _prompt_text(prompt: Prompt) -> str:
    return prompt if isinstance(prompt, str) else to_json([turn._asdict() for turn in prompt])


def _details(reply: Reply) -> dict[str, Any]:
    details = reply_to_json(reply)
    details.pop("value", None)
    return details


class TaskHash:
    """Upstream's fingerprint of a task's documents, prompts and targets."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()

    def watch(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        for sample in samples:
            hashes = sample["doc_hash"] + sample["prompt_hash"] + sample["target_hash"]
            self._digest.update(hashes.encode())
            yield sample

    def __str__(self) -> str:
        return self._digest.hexdigest()


def as_stored(sample: Sample) -> Sample:
    return {**_in_upstreams_form(sample), "format_version": FORMAT_VERSION}


def _in_upstreams_form(sample: Sample) -> Sample:
    """In a file, upstream names the arguments and makes text of every reply."""
    arguments = {
        f"gen_args_{i}": {f"arg_{j}": argument for j, argument in enumerate(request)}
        for i, request in enumerate(sample["arguments"])
    }
    variants = {name: _in_upstreams_form(one) for name, one in sample.get("variants", {}).items()}
    return {
        **sample,
        **({"variants": variants} if variants else {}),
        "target": str(sample["target"]),
        "arguments": arguments,
        "resps": _as_text(sample["resps"]),
        "filtered_resps": _as_text(sample["filtered_resps"]),
    }


def parse_sample(line: bytes) -> Sample:
    """A line with no version is upstream's, or the first release's."""
    sample: Sample = json.loads(line)
    if sample.get("format_version", 0) > FORMAT_VERSION:
        raise ValueError("a later release wrote it; upgrade to read it")
    return sample


def _as_text(value: Any) -> Any:
    return list(map(_as_text, value)) if isinstance(value, (list, tuple)) else str(value)


class SavedDocument(NamedTuple):
    doc_id: int
    doc: Doc
    replies: list[dict[Request, Reply]]  # for each query, its draws
    variants: Mapping[str, "SavedDocument"]
    verdicts: Any
    corrections: frozenset[str]  # the rows that touched it


def read_samples(path: Path, task: str) -> list[SavedDocument]:
    """Each document once, from our samples file or upstream's."""
    documents: dict[int, SavedDocument] = {}
    # As bytes, so that only a newline ends a line, and never U+2028.
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip() and (sample := parse_sample(line))["doc_id"] not in documents:
                    documents[sample["doc_id"]] = _saved_document(sample, task)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise UsageError(f"{path}:{number}: not a line of samples ({error!r}).") from error
    if not documents:
        raise UsageError(f"{path} holds no samples.")
    return [documents[doc_id] for doc_id in sorted(documents)]


def _saved_document(sample: Sample, task: str) -> SavedDocument:
    doc_id, doc, replies = int(sample["doc_id"]), dict(sample["doc"]), []
    for i, (arguments, values) in enumerate(
        zip(sample["arguments"].values(), sample["resps"], strict=True)
    ):
        first = _saved_request(RequestId(task, doc_id, i), arguments, doc)
        details = sample["replies"][i] if "replies" in sample else [{}] * len(values)
        replies.append(
            {
                replace(first, id=first.id._replace(draw=draw)): _saved_reply(first.kind, *saved)
                for draw, saved in enumerate(zip(values, details, strict=True))
            }
        )
    variants = {name: _saved_document(v, task) for name, v in sample.get("variants", {}).items()}
    touched = frozenset(sample.get("corrections", ()))
    return SavedDocument(doc_id, doc, replies, variants, sample.get("verdicts"), touched)


def _saved_request(request_id: RequestId, arguments: Mapping[str, Any], doc: Doc) -> Request:
    prompt, second = arguments["arg_0"], arguments.get("arg_1")
    if isinstance(prompt, list):  # how upstream writes a chat for an API
        [prompt] = prompt
    if isinstance(second, dict):
        generation = Generation.from_kwargs(second)
        return Request(request_id, "generate_until", prompt, generation=generation, doc=doc)
    if second is None:
        return Request(request_id, "loglikelihood_rolling", prompt, doc=doc)
    tokens = (arguments.get("arg_2") or {}).get("tokens")
    counted = None if tokens is None else int(tokens)
    return Request(
        request_id, "loglikelihood", prompt, second, doc=doc, continuation_tokens=counted
    )


def _saved_reply(kind: RequestKind, value: Any, details: Mapping[str, Any]) -> Reply:
    if details.get("error"):
        return reply_from_json(details)
    if kind == "loglikelihood":
        value = (float(value[0]), str(value[1]) == "True")
    elif kind == "loglikelihood_rolling":
        value = float(value)
    return reply_from_json({**details, "value": value})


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
