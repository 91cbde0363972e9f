"""The calls of OpenAI's and Anthropic's batch APIs."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from lm_eval.models.remote import Json
from lm_eval.models.remote.transport import form_with_file

# Takes a method, an address and a body. None means that there is no such thing.
Fetch = Callable[[str, str, Any], bytes | None]

KEPT_SECONDS = 29 * 86400  # Anthropic keeps results so long, and OpenAI is asked to
_CLOCK_ERROR_SECONDS = 3600
_ANTHROPIC_STATUSES = {"rate_limit_error": 429, "overloaded_error": 529, "api_error": 500}
_ANTHROPIC_STATUSES |= {"timeout_error": 504, "authentication_error": 401, "not_found_error": 404}


class NotFoundError(Exception):
    pass


@dataclass
class BatchJob:
    """What the journal holds of a job, from before the provider hears of it."""

    tag: str  # ours. It begins each of the job's custom ids
    # By name: its place, the fields left out of it, and what a budget still holds back for it.
    calls: dict[str, tuple[int, list[str], float]]
    sent_at: float
    id: str | None = None  # the provider's, once it is known
    files: list[str] = field(default_factory=list)  # to be deleted

    @property
    def ceiling(self) -> float:
        return sum(most for _, _, most in self.calls.values())

    def custom_id(self, place: int) -> str:
        return f"{self.tag}-{place}"


class Outcome(NamedTuple):
    status: int  # as HTTP would give it
    body: Any


@dataclass(slots=True)
class JobResults:
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by custom id
    is_cancelled: bool = False
    refusal: str | None = None  # why the job was never run


class BatchApi(ABC):
    most_requests: ClassVar[int]
    most_bytes: ClassVar[int]

    def __init__(self, url: str, path: str, fetch: Fetch) -> None:
        """`url` is that of single requests, and `path` is its end, such as `/messages`."""
        self._url, self._path, self._fetch = urlsplit(url), path, fetch

    @abstractmethod
    def line(self, custom_id: str, body: Json) -> Json: ...

    @abstractmethod
    def create(self, job: BatchJob, lines: Sequence[bytes]) -> str:
        """Return the provider's id."""

    @abstractmethod
    def candidates(self, job: BatchJob) -> list[str]:
        """The ids that a job may have been given, if its creation was never confirmed."""

    @abstractmethod
    def results(self, job: BatchJob, job_id: str) -> JobResults | None:
        """A job's results, or None while it runs. Raise `NotFoundError` for an unknown job."""

    @abstractmethod
    def delete(self, job: BatchJob) -> None:
        """Remove its prompts and replies from the provider."""

    def _call(self, method: str, *parts: str, body: Any = None, **query: Any) -> bytes | None:
        """Call our own address, and never one that a reply names, since the key goes with it."""
        root = self._url.path.rstrip("/").removesuffix(self._path)
        path = "/".join([root, *(quote(part, safe="") for part in parts)])
        queries = "&".join(filter(None, [self._url.query, urlencode(query)]))
        return self._fetch(method, self._url._replace(path=path, query=queries).geturl(), body)

    def _get(self, *parts: str, **query: Any) -> bytes:
        if (data := self._call("GET", *parts, **query)) is None:
            raise NotFoundError("/".join(parts))
        return data

    def _post(self, *parts: str, body: Any) -> str:
        return str(json.loads(self._call("POST", *parts, body=body) or b"")["id"])

    def _lines(self, *parts: str) -> list[Json]:
        return [json.loads(line) for line in self._get(*parts).split(b"\n") if line.strip()]

    def _listed_since(self, job: BatchJob, *parts: str, cursor: str) -> Iterator[Json]:
        """Both providers list the newest first."""
        query: Json = {"limit": 100}
        while True:
            page = json.loads(self._get(*parts, **query))
            for entry in page["data"]:
                if _seconds(entry["created_at"]) < job.sent_at - _CLOCK_ERROR_SECONDS:
                    return
                yield entry
            if not (page.get("has_more") and page["data"]):
                return
            query[cursor] = page["data"][-1]["id"]


class OpenAIBatches(BatchApi):
    most_requests, most_bytes = 50_000, 200 * 10**6

    def line(self, custom_id: str, body: Json) -> Json:
        return {"custom_id": custom_id, "method": "POST", "url": f"/v1{self._path}", "body": body}

    def create(self, job: BatchJob, lines: Sequence[bytes]) -> str:
        # So that the files go even if no run ever collects them.
        expiry = {"anchor": "created_at", "seconds": KEPT_SECONDS}
        form = {"purpose": "batch"} | {f"expires_after[{k}]": str(v) for k, v in expiry.items()}
        upload = form_with_file(form, f"{job.tag}.jsonl", b"\n".join([*lines, b""]))
        job.files = [self._post("files", body=upload)]
        body = {
            "input_file_id": job.files[0],
            "endpoint": f"/v1{self._path}",
            "completion_window": "24h",
            "metadata": {"lm_eval": job.tag},
            "output_expires_after": expiry,
        }
        return self._post("batches", body=json.dumps(body).encode())

    def candidates(self, job: BatchJob) -> list[str]:
        listed = self._listed_since(job, "batches", cursor="after")
        return [e["id"] for e in listed if (e.get("metadata") or {}).get("lm_eval") == job.tag]

    def results(self, job: BatchJob, job_id: str) -> JobResults | None:
        batch = json.loads(self._get("batches", job_id))
        if batch["status"] not in ("completed", "failed", "expired", "cancelled"):
            return None
        outputs = [batch[name] for name in ("output_file_id", "error_file_id") if batch.get(name)]
        job.id, job.files = job_id, [batch["input_file_id"], *outputs]
        results = JobResults(is_cancelled=batch["status"] == "cancelled")
        for line in (line for file in outputs for line in self._lines("files", file, "content")):
            if response := line.get("response"):
                outcome = Outcome(response["status_code"], response["body"])
                results.outcomes[line["custom_id"]] = outcome
        if batch["status"] == "failed" and not results.outcomes:
            errors = (batch.get("errors") or {}).get("data") or [{}]
            results.refusal = f"{errors[0].get('message')} ({errors[0].get('code')})"
        return results

    def delete(self, job: BatchJob) -> None:
        if not (job.id or job.files):  # a run may have been killed just after the upload
            listed = self._listed_since(job, "files", cursor="after")
            job.files = [file["id"] for file in listed if file["filename"] == f"{job.tag}.jsonl"]
        for file in job.files:
            self._call("DELETE", "files", file)


class AnthropicBatches(BatchApi):
    most_requests, most_bytes = 100_000, 256 * 10**6

    def line(self, custom_id: str, body: Json) -> Json:
        return {"custom_id": custom_id, "params": body}

    def create(self, job: BatchJob, lines: Sequence[bytes]) -> str:
        return self._post("messages", "batches", body=b'{"requests":[%b]}' % b",".join(lines))

    def candidates(self, job: BatchJob) -> list[str]:
        """A job has no label here, so only the ids in its results will show whose it is."""
        listed = self._listed_since(job, "messages", "batches", cursor="after_id")
        return [e["id"] for e in listed if sum(e["request_counts"].values()) == len(job.calls)]

    def results(self, job: BatchJob, job_id: str) -> JobResults | None:
        if json.loads(self._get("messages", "batches", job_id))["processing_status"] != "ended":
            return None
        lines, results = self._lines("messages", "batches", job_id, "results"), JobResults()
        if not any(line["custom_id"].startswith(job.tag) for line in lines):
            raise NotFoundError(job_id)
        job.id = job_id
        for line in lines:
            result = line["result"]
            results.is_cancelled |= result["type"] == "canceled"
            if result["type"] == "succeeded":
                results.outcomes[line["custom_id"]] = Outcome(200, result["message"])
            elif result["type"] == "errored":
                status = _ANTHROPIC_STATUSES.get(result["error"]["error"]["type"], 400)
                results.outcomes[line["custom_id"]] = Outcome(status, result["error"])
        return results

    def delete(self, job: BatchJob) -> None:
        if job.id:
            self._call("DELETE", "messages", "batches", job.id)


def _seconds(time: str | float) -> float:
    if isinstance(time, str):  # before Python 3.11, neither `Z` nor any fraction can be read
        return datetime.fromisoformat(f"{time[:19]}+00:00").timestamp()
    return time
