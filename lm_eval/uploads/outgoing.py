"""What may leave this machine: no secrets, and no text of a task that withholds it."""

import json
import logging
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval.core.arguments import parse_pairs
from lm_eval.core.errors import UsageError
from lm_eval.core.secrets import MASK, redact, redact_known, without_secrets
from lm_eval.results.encoding import to_bytes, to_json
from lm_eval.results.write import as_stored

log = logging.getLogger(__name__)

WITHHELD = "(withheld)"
_NEVER_HOLD_TEXT = {
    *("results", "groups", "group_subtasks", "configs", "versions", "task_hashes", "config")
}
# Not the target's hash, from which a short answer is easily guessed.
_KEPT_OF_A_SAMPLE = ("doc_id", "filter", "doc_hash", "prompt_hash")
_TASK_ARGUMENTS = {"metadata", "dataset_kwargs", "generation_kwargs", "metric_list", "filter_list"}


class Outgoing:
    """Every upload takes its content from here. The caller's own results are never changed."""

    def __init__(self, results: Mapping[str, Any]) -> None:
        summary = json.loads(to_json({k: v for k, v in results.items() if k != "samples"}))
        configs = summary.setdefault("configs", {})
        self.withheld = {task for task, config in configs.items() if config.get("withhold_text")}
        _mask_arguments(summary)
        for task in self.withheld:
            _withhold(summary, task)
        self.summary: dict[str, Any] = _each_text(summary, redact)

    @property
    def step(self) -> int | None:
        """The checkpoint's, if it is a whole number, since trackers take no other."""
        step = self.summary.get("step")
        return int(step) if isinstance(step, int | float) and step >= 0 and step % 1 == 0 else None

    def samples(self, task: str, samples: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """In the form of a samples file, whichever form they came in."""
        if task in self.withheld:
            log.info("%s withholds its text, so only its scores are sent.", task)
        for sample in samples:
            is_stored = isinstance(sample["arguments"], Mapping)
            copy = json.loads(to_json(sample if is_stored else as_stored(sample)))
            yield _scores_only(copy) if task in self.withheld else _without_keys(copy)


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as lines:
        yield from (json.loads(line) for line in lines if line.strip())


@contextmanager
def command_line_hidden() -> Iterator[None]:
    """W&B and Trackio record it as a run starts, with any key that was given in it."""
    before = sys.argv, sys.orig_argv
    sys.argv, sys.orig_argv = sys.argv[:1], sys.orig_argv[:1]
    try:
        yield
    finally:
        sys.argv, sys.orig_argv = before


def _mask_arguments(summary: dict[str, Any]) -> None:
    """Our own results hold no secret, but upstream's repeat the arguments as they were given."""
    config = summary.setdefault("config", {})
    for name in ("model_args", "gen_kwargs"):
        if isinstance(written := config.get(name), str):
            config[name] = MASK
            with suppress(UsageError):
                config[name] = parse_pairs(written)
    summary["config"] = without_secrets(config)
    for task in summary["configs"].values():
        for key in task.keys() & _TASK_ARGUMENTS:
            task[key] = without_secrets(task[key])


def _without_keys(sample: dict[str, Any]) -> dict[str, Any]:
    for request in sample["arguments"].values():
        if isinstance(settings := request.get("arg_1"), dict):
            request["arg_1"] = without_secrets(settings)
    return dict(_each_text(sample, redact_known))


def _withhold(summary: dict[str, Any], task: str) -> None:
    (summary["configs"][task].get("fewshot_config") or {}).pop("samples", None)
    # A service's error may quote the prompt.
    for failure in summary.get("failures", ()):
        if failure["task"] == task:
            failure["error"] = WITHHELD
    # These are keys, and a task's own code writes some of them from a document or a reply.
    if caveats := (diagnostics := summary.get("diagnostics", {}).get(task, {})).get("caveats"):
        diagnostics["caveats"] = {WITHHELD: sum(caveats.values())}
    for name, section in summary.items():
        if name not in _NEVER_HOLD_TEXT and isinstance(section, dict) and task in section:
            section[task] = _each_text(section[task], lambda text: WITHHELD)


def _scores_only(sample: dict[str, Any]) -> dict[str, Any]:
    # What a corpus metric such as BLEU or F1 keeps of a document is the reply and the reference.
    metrics = [m for m in sample.get("metrics", ()) if isinstance(sample.get(m), int | float)]
    kept = {key: sample[key] for key in (*_KEPT_OF_A_SAMPLE, *metrics) if key in sample}
    return {**kept, "metrics": metrics, **({"error": WITHHELD} if "error" in sample else {})}


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    # No service's client can encode half a surrogate pair.
    return to_bytes(change(value)).decode() if isinstance(value, str) else value


@dataclass
class Attempt:
    failed: bool = False


@contextmanager
def survive(service: str, *results_files: Path) -> Iterator[Attempt]:
    attempt = Attempt()
    try:
        yield attempt
    except Exception as error:  # each service's client has errors of its own
        attempt.failed = True
        log.error(
            "The upload to %s failed: %s\nNothing is lost. To try again, run "
            "`lm-eval upload %s` with the same upload options.",
            service,
            redact(str(error).strip() or type(error).__name__),
            shlex.join(map(str, results_files)),
            exc_info=log.isEnabledFor(logging.DEBUG),
        )
