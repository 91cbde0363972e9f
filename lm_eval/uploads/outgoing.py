"""What every upload shares: content without secrets or withheld text, and handling of failures."""

import json
import logging
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, cast

from lm_eval.core.messages import INFO, WARNINGS
from lm_eval.core.notices import notify
from lm_eval.core.secrets import MASK, redact, redact_known, without_secrets
from lm_eval.results.schema import Results, TaskRecord, Trait, as_arguments, has_trait
from lm_eval.results.write import as_stored, to_json

log = logging.getLogger(__name__)

WITHHELD = "(withheld)"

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


def redacted(results: Results) -> Results:
    """A copy that may leave this machine: no secrets, and no text of a task that withholds it.

    `results` must hold only JSON's types. The copy has no `samples`.
    """
    copy = deepcopy({key: value for key, value in results.items() if key != "samples"})
    # Our own results hold no secret, but upstream's repeat the arguments as they were given.
    options = cast(dict[str, Any], copy.setdefault("config", {}))
    for key in ("model_args", "gen_kwargs"):
        if isinstance(text := options.get(key), str):
            options[key] = as_arguments(text) or (MASK if text else {})
    copy["config"] = without_secrets(options)
    for task, config in cast(dict[str, Any], copy.setdefault("configs", {})).items():
        for key in config:
            if has_trait(key, Trait.SECRETS, TaskRecord):
                config[key] = without_secrets(config[key])
        if config.get("withhold_text"):
            _withhold(cast(Results, copy), task)
    return cast(Results, map_texts(copy, redact))


def _withhold(results: Results, task: str) -> None:
    (results["configs"][task].get("fewshot_config") or {}).pop("samples", None)
    # A service's error may quote the prompt.
    for failure in results.get("failures", ()):
        if failure["task"] == task:
            failure["error"] = WITHHELD
    # A task's own code may write a caveat from a document or a reply, and it is then a key here.
    diagnostics = results.get("diagnostics", {}).get(task, {})
    if caveats := diagnostics.get("caveats"):
        diagnostics["caveats"] = {WITHHELD: sum(caveats.values())}
    notices = diagnostics.get("notices", {})
    for code in notices.keys() - INFO.keys() - WARNINGS.keys() - {WITHHELD}:
        notices[WITHHELD] = notices.get(WITHHELD, 0) + notices.pop(code)
    for key, section in results.items():
        if has_trait(key, Trait.TEXT) and isinstance(section, dict) and task in section:
            section[task] = map_texts(section[task], lambda text: WITHHELD)


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON data with every text changed, keys aside."""
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    if not isinstance(value, str):
        return value
    # No service's client can encode half a surrogate pair.
    return change(value).encode("utf-8", "backslashreplace").decode()
