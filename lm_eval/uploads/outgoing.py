"""What every upload shares: content without secrets or withheld text, and handling of failures."""

import json
import logging
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lm_eval.core.notices import notify
from lm_eval.core.secrets import redact, redact_known, without_secrets
from lm_eval.results.schema import WITHHELD, map_texts, redacted
from lm_eval.results.write import as_stored, to_json

log = logging.getLogger(__name__)

# A line of a samples file, which has only its scores if the task withholds its text.
SentSample = dict[str, Any]
# Not the target's hash, from which a short answer is easily guessed.
_KEPT_IF_WITHHELD = ("doc_id", "filter", "doc_hash", "prompt_hash")


class Outgoing:
    """A copy of a run's results that may leave this machine, and a filter for its samples."""

    def __init__(self, results: Mapping[str, Any]) -> None:
        without_samples = {key: value for key, value in results.items() if key != "samples"}
        self.summary = redacted(json.loads(to_json(without_samples)))

    def samples(self, task: str, samples: Iterable[Mapping[str, Any]]) -> Iterator[SentSample]:
        """Take samples from a file or from `simple_evaluate`, and yield them in a file's form."""
        if is_withheld := self.summary["configs"].get(task, {}).get("withhold_text"):
            notify("upload_withholds_text", task=task)
        for sample in samples:
            is_stored = isinstance(sample["arguments"], Mapping)
            copy = json.loads(to_json(sample if is_stored else as_stored(dict(sample))))
            yield _scores_only(copy) if is_withheld else _without_secrets(copy)


def try_upload(service: str, send: Callable[[], object], *results_files: Path) -> bool:
    """Return whether it worked. A failure is only logged, since the files are already saved."""
    try:
        send()
    except Exception as error:  # each service's client has errors of its own
        log.error(
            "The upload to %s failed: %s\nNothing is lost. To try again, run "
            "`lm-eval upload %s` with the same upload options.",
            service,
            redact(str(error).strip() or type(error).__name__),
            shlex.join(map(str, results_files)),
            exc_info=log.isEnabledFor(logging.DEBUG),
        )
        return False
    return True


def _without_secrets(sample: SentSample) -> SentSample:
    for request in sample["arguments"].values():
        if isinstance(settings := request.get("arg_1"), dict):
            request["arg_1"] = without_secrets(settings)
    return dict(map_texts(sample, redact_known))


def _scores_only(sample: SentSample) -> SentSample:
    # What a corpus metric such as BLEU or F1 keeps of a document is the reply and the reference.
    metrics = [m for m in sample.get("metrics", ()) if isinstance(sample.get(m), int | float)]
    kept = {key: sample[key] for key in (*_KEPT_IF_WITHHELD, *metrics) if key in sample}
    return {**kept, "metrics": metrics, **({"error": WITHHELD} if "error" in sample else {})}
