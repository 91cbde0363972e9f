"""A samples file as a list of documents. Their text stays on disk until it is asked for."""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.results.encoding import sha256, to_json
from lm_eval.results.read import _parse_sample as parse_sample
from lm_eval.task.scores import ScoreKey

Sample = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Text:
    doc: Mapping[str, Any]
    prompt: str  # of the first request; a chat is the JSON of its turns
    target: str
    reply: str | None  # the first draw's; None if it failed, or the task asks for likelihoods
    reasoning: str | None
    choices: tuple[tuple[str, float], ...]  # each scored continuation, with its log-probability


@dataclass(frozen=True, slots=True)
class Document:
    identity: str  # the same in every run of the same row, wherever the row stands
    doc_id: int
    values: dict[ScoreKey, Any]  # a number, or what a corpus metric keeps of a document
    error: str | None  # why some or all of its values are missing
    seconds: tuple[float, ...]  # each timed request's, with retries; infinite if it failed
    tokens_in: int
    tokens_out: int
    queries: int  # requests in one draw, such as its choices
    is_empty: bool  # every reply is blank text, and none of them failed
    # These can be compared only within one process.
    prompt_digest: int
    target_digest: int
    reply_digest: int
    file: Path
    offsets: dict[str, int]  # of its line under each filter

    def sample(self, filter_name: str | None = None) -> Sample:
        """Its line as it is stored, under this filter or else the first."""
        first = next(iter(self.offsets.values()))
        with self.file.open("rb") as lines:
            lines.seek(self.offsets.get(filter_name or "", first))
            sample: Sample = json.loads(lines.readline())
        return sample

    def text(self) -> Text:
        return text_of(self.sample())


def text_of(sample: Sample) -> Text:
    asked, firsts = prompts_of(sample), [draws[0] for draws in sample["resps"]]
    scored = [(continuation, r) for (_, continuation), r in zip(asked, firsts, strict=True)]
    details = sample["replies"][0][0] if "replies" in sample else {}
    generates = isinstance(_requests(sample)[0].get("arg_1"), dict)
    return Text(
        doc=dict(sample["doc"]),
        prompt=asked[0][0],
        target=str(sample.get("target", "")),
        reply=str(firsts[0]) if generates and not details.get("error") else None,
        reasoning=str(details["reasoning"]) if details.get("reasoning") else None,
        choices=tuple((c, float(r[0])) for c, r in scored if c and isinstance(r, list)),
    )


def prompts_of(sample: Sample) -> list[tuple[str, str]]:
    """Each request's prompt, and the continuation that it scores, if any."""
    pairs = ((request["arg_0"], request.get("arg_1")) for request in _requests(sample))
    return [
        # Upstream writes a chat for an API as a list of one.
        (str(first[0] if isinstance(first, list) else first), then if isinstance(then, str) else "")
        for first, then in pairs
    ]


def _requests(sample: Sample) -> list[Mapping[str, Any]]:
    return list(sample["arguments"].values())


def read_documents(
    path: Path, keys: Collection[ScoreKey], ignored_column: str | None = None
) -> list[Document]:
    """In the order in which they were asked, each with its values for `keys`."""
    documents: dict[int, Document] = {}
    copies, offset, number = Counter[str](), 0, 0
    try:
        # As bytes, so that only a newline ends a line, and never U+2028.
        with path.open("rb") as lines:
            for line in lines:
                number += 1
                if line.strip():
                    sample = parse_sample(line)
                    if (doc_id := int(sample["doc_id"])) not in documents:
                        documents[doc_id] = _document(
                            sample, _row_hash(sample, ignored_column), path, copies
                        )
                    _add_line(documents[doc_id], sample, offset, keys)
                offset += len(line)
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise UsageError(f"{path}:{number}: not a line of samples ({error!r}).") from error
    return list(documents.values())


def _row_hash(sample: Sample, ignored_column: str | None) -> str:
    if "doc_hash" in sample and ignored_column not in sample["doc"]:
        return str(sample["doc_hash"])[:20]
    doc = {key: value for key, value in sample["doc"].items() if key != ignored_column}
    return sha256(to_json(doc, indent=True))[:20]


def _document(sample: Sample, row: str, path: Path, copies: Counter[str]) -> Document:
    text_of(sample)  # so that a broken line is refused now, with its number
    copies[row] += 1
    replies = [reply for draws in sample.get("replies", ()) for reply in draws]
    images = [request.get("arg_2") for request in _requests(sample)]
    return Document(
        identity=row if copies[row] == 1 else f"{row}-{copies[row]}",
        doc_id=int(sample["doc_id"]),
        values={},
        # Upstream has no such key, so there it would be a metric's name.
        error=str(sample["error"]) if isinstance(sample.get("error"), str) else None,
        seconds=tuple(
            math.inf if reply.get("error") else float(reply["timing"]["with_retries"])
            for reply in replies
            if reply.get("error") or reply.get("timing")
        ),
        tokens_in=sum(int(reply.get("tokens_in") or 0) for reply in replies),
        tokens_out=sum(int(reply.get("tokens_out") or 0) for reply in replies),
        queries=len(images),
        is_empty=not any(reply.get("error") for reply in replies)
        and all(isinstance(r, str) and not r.strip() for draws in sample["resps"] for r in draws),
        prompt_digest=hash((*prompts_of(sample), repr(images))),
        target_digest=hash(str(sample.get("target"))),
        reply_digest=hash(repr(sample["resps"])),
        file=path,
        offsets={},
    )


def _add_line(document: Document, sample: Sample, offset: int, keys: Collection[ScoreKey]) -> None:
    filter_name, metrics = str(sample.get("filter", "none")), sample.get("metrics", sample)
    document.offsets[filter_name] = offset
    for key in keys:
        if key.filter == filter_name and key.metric in metrics:
            document.values[key] = sample[key.metric]
