"""Upstream's `EvaluationTracker`: saves what `simple_evaluate` returned, and pushes it."""

import logging
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from lm_eval.config.loader import Settings
from lm_eval.config.schema import parse_settings
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.errors import UsageError
from lm_eval.core.files import write_atomically
from lm_eval.results.encoding import to_bytes, to_json
from lm_eval.results.provenance import sanitise
from lm_eval.results.write import (
    Sample,
    as_stored,
    check_output_path,
    folder_name,
    samples_file_name,
)
from lm_eval.uploads.failures import survive
from lm_eval.uploads.hub import Hub, HubOptions
from lm_eval.uploads.outgoing import Outgoing

log = logging.getLogger(__name__)

_NAMING_ARGUMENTS = ("peft", "delta", "pretrained", "model", "path", "engine")


class GeneralConfigTracker:
    """Results carry all this themselves. What a caller says here takes precedence."""

    def __init__(self) -> None:
        self.model_source: str | None = None
        self.model_name: str | None = None

    @property
    def model_name_sanitized(self) -> str | None:
        return self.model_name and sanitise(self.model_name)

    def log_experiment_args(
        self, model_source: str, model_args: str | Mapping[str, Any] | None, *_: Any, **__: Any
    ) -> None:
        given = parse_pairs(model_args) if isinstance(model_args, str) else model_args or {}
        self.model_source = model_source
        self.model_name = next((str(given[k]) for k in _NAMING_ARGUMENTS if k in given), None)


class EvaluationTracker:
    """A file that can't be saved raises. A push that fails is logged, and its file stays."""

    def __init__(self, output_path: str | Path | None = None, **hub_options: Any) -> None:
        options = parse_settings(HubOptions, Settings(hub_options))
        self.output_path, self.general_config_tracker = output_path, GeneralConfigTracker()
        self.push_results_to_hub = options.push_results_to_hub
        self.push_samples_to_hub = options.push_samples_to_hub
        if options.pushes and not output_path:
            raise UsageError("Files are saved before they are pushed, so give an output_path.")
        if output_path:
            check_output_path(Path(output_path))
        self._hub = Hub(options) if options.pushes else None
        self._saved: tuple[Outgoing, Path] | None = None
        self._last_name: str | None = None

    def save_results_aggregated(self, results: Mapping[str, Any], samples: Any = None) -> None:
        """`samples` is accepted and not needed: the results hold their hashes already."""
        if not self.output_path:
            log.info("The tracker has no output_path, so nothing is saved.")
            return
        named = {**results, **self._names(results)}
        self.date_id = datetime.now().isoformat(timespec="microseconds").replace(":", "-")
        given = Path(self.output_path).expanduser()
        if given.suffix == ".json":
            path = given.with_name(f"{given.stem}_{self.date_id}.json")
        else:
            path = given / folder_name(named["model_name"]) / f"results_{self.date_id}.json"
        with write_atomically(path) as file:
            file.write(to_bytes(to_json(named, indent=True)))
        self._saved = Outgoing(named), path
        if self._hub and self.push_results_to_hub:
            with survive("the Hub", path):
                self._hub.push_results(*self._saved)

    def _names(self, results: Mapping[str, Any]) -> dict[str, Any]:
        general = self.general_config_tracker
        # One tracker may serve several models in turn, so its last model's name doesn't stick.
        if general.model_name in (None, self._last_name):
            general.model_name = self._last_name = str(results.get("model_name") or "model")
            general.model_source = results.get("model_source")
        names = ("model_source", "model_name", "model_name_sanitized")
        return {name: getattr(general, name) for name in names}

    def save_results_samples(self, task_name: str, samples: Iterable[Sample]) -> None:
        if not self.output_path:
            return
        if not self._saved:
            raise UsageError("Call save_results_aggregated first: it names the run's files.")
        results_file = self._saved[1]
        path = results_file.with_name(samples_file_name(task_name, self.date_id))
        with write_atomically(path) as file:
            file.writelines(to_bytes(to_json(as_stored(sample)) + "\n") for sample in samples)
        if self._hub and self.push_samples_to_hub:
            with survive("the Hub", results_file):
                self._hub.push_samples(*self._saved, {task_name: path})

    def recreate_metadata_card(self) -> None:
        if self._hub and self._saved:
            with survive("the Hub", self._saved[1]):
                self._hub.update_card()
