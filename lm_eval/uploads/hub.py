"""Pushes a run's files to data sets on the Hugging Face Hub, laid out as upstream does."""

import logging
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import ConfigDict

from lm_eval.config import Section, parse_settings
from lm_eval.config.loader import Settings
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.files import write_atomically
from lm_eval.core.notices import notify
from lm_eval.core.secrets import register_secret
from lm_eval.results.read import stream_samples
from lm_eval.results.summary import model_name
from lm_eval.results.write import (
    as_stored,
    check_output_path,
    folder_name,
    samples_file_name,
    sanitise,
    to_bytes,
    to_json,
)
from lm_eval.uploads.outgoing import Outgoing, try_upload

log = logging.getLogger(__name__)

_STAMP = r"(?P<stamp>\d{4}-\d\d-\d\dT[\d.-]+)"
_SAMPLES = re.compile(rf"(?P<model>.+)/samples_(?P<task>[^/]+)_{_STAMP}\.jsonl")
_RESULTS = re.compile(rf"(?P<model>.+)/[^/]+_{_STAMP}\.json")
_NEW_CARD = """\
---
pretty_name: Evaluation runs
---
# Evaluation runs

Written by `lm-eval`. Each model has a config for its scores, `MODEL__results`, and one for the
samples of each task, `MODEL__TASK`. Each run is a split, named by its time; `latest` is the newest.

```python
from datasets import get_dataset_config_names, load_dataset

name = get_dataset_config_names("{repo}")[0]
rows = load_dataset("{repo}", name, split="latest")
```
"""


class HubOptions(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    hub_results_org: str | None = None
    hub_repo_name: str | None = None  # stands for both of the next two
    details_repo_name: str | None = None
    results_repo_name: str | None = None
    push_results_to_hub: bool = False
    push_samples_to_hub: bool = False
    public_repo: bool = False
    token: str | None = None
    leaderboard_url: str | None = None
    point_of_contact: str | None = None
    gated: bool = False

    @property
    def pushes(self) -> bool:
        return self.push_results_to_hub or self.push_samples_to_hub


class Hub:
    """The repositories that runs are pushed to. The constructor only checks the options."""

    def __init__(self, options: HubOptions) -> None:
        from huggingface_hub import HfApi, get_token
        from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

        self.options = options
        if not (token := options.token or get_token()):
            raise UsageError("Pushing to the Hub needs a token: set HF_TOKEN, or `hf auth login`.")
        register_secret(token)
        self.api = HfApi(endpoint=os.environ.get("HF_ENDPOINT"), token=token)
        self._prepared: set[str] = set()
        for name in (self._name(), self._name(options.results_repo_name)):
            try:
                validate_repo_id(f"{options.hub_results_org or 'owner'}/{name}")
            except ValueError as error:
                raise UsageError(f"Not a name for a repository on the Hub: {error}") from error

    @cached_property
    def _owner(self) -> str:
        return self.options.hub_results_org or str(self.api.whoami()["name"])

    @property
    def details_repo(self) -> str:
        return f"{self._owner}/{self._name()}"

    @property
    def results_repo(self) -> str:
        return f"{self._owner}/{self._name(self.options.results_repo_name)}"

    def _name(self, own: str | None = None) -> str:
        options = self.options
        name = options.hub_repo_name or own or options.details_repo_name or "lm-eval-results"
        return name if options.public_repo else f"{name}-private"

    def push_results(self, outgoing: Outgoing, results_file: Path) -> None:
        model = _model_of(outgoing)
        # A checkpoint's path may be absolute or climb, which a path in a repository may not.
        parts = [folder_name(part) for part in model.split("/") if part.strip(".")]
        path = "/".join([*parts, results_file.name])
        self._commit(self.results_repo, {path: _results(outgoing)}, f"Add results of {model}")

    def push_samples(
        self, outgoing: Outgoing, results_file: Path, samples: Mapping[str, Path]
    ) -> None:
        """Push samples with their results beside them, so that a download is a whole run."""
        model = _model_of(outgoing)
        files: dict[str, bytes | Path] = {results_file.name: _results(outgoing)}
        with tempfile.TemporaryDirectory() as scratch:
            for task, path in samples.items():
                files[path.name] = copy = Path(scratch, path.name)
                _write_lines(copy, outgoing.samples(task, stream_samples(path)))
            placed = {f"{folder_name(model)}/{name}": file for name, file in files.items()}
            self._commit(self.details_repo, placed, f"Add samples of {model}")

    def update_card(self) -> None:
        """List every run in the card. The owner's own text and configs stay."""
        from huggingface_hub import DatasetCard

        repo = self.details_repo if self.options.push_samples_to_hub else self.results_repo
        files = self.api.list_repo_files(repo, repo_type="dataset")
        card = DatasetCard(_NEW_CARD.format(repo=repo))
        if "README.md" in files:
            with tempfile.TemporaryDirectory() as scratch:
                download = partial(self.api.hf_hub_download, repo_type="dataset", cache_dir=scratch)
                card = DatasetCard.load(download(repo, "README.md"))
        configs = {config["config_name"]: config for config in card.data.get("configs") or ()}
        card.data["configs"] = list((configs | _card_configs(files)).values())
        for name in ("leaderboard_url", "point_of_contact"):
            if link := getattr(self.options, name):
                card.data[name] = link
        self._commit(repo, {"README.md": to_bytes(str(card))}, "List the runs", quiet=True)

    def _commit(
        self, repo: str, files: Mapping[str, bytes | Path], message: str, *, quiet: bool = False
    ) -> None:
        from huggingface_hub import CommitOperationAdd

        self._prepare(repo)
        operations = [CommitOperationAdd(path, content) for path, content in files.items()]
        self.api.create_commit(repo, operations, commit_message=message, repo_type="dataset")
        if not quiet:
            log.info("Pushed to %s/datasets/%s", self.api.endpoint, repo)

    def _prepare(self, repo: str) -> None:
        """Create the repository, and settle who can read it before anything is in it."""
        if repo in self._prepared:
            return
        private = not self.options.public_repo
        self.api.create_repo(repo, repo_type="dataset", private=private, exist_ok=True)
        if private and not self.api.dataset_info(repo).private:
            raise EvalError(f"{repo} exists and is public. Make it private, or name another.")
        if self.options.gated and self.options.push_samples_to_hub and repo == self.details_repo:
            self.api.update_repo_settings(repo, gated="auto", repo_type="dataset")
        self._prepared.add(repo)


class EvaluationTracker:
    """Upstream's class that saves what `simple_evaluate` returned, and pushes it.

    A file that can't be saved raises an error. A push that fails is logged, and its file stays.
    """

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
            notify("tracker_without_output_path")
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
            try_upload("the Hub", partial(self._hub.push_results, *self._saved), path)

    def _names(self, results: Mapping[str, Any]) -> dict[str, Any]:
        general = self.general_config_tracker
        # One tracker may serve several models in turn, so its last model's name doesn't stick.
        if general.model_name in (None, self._last_name):
            general.model_name = self._last_name = str(results.get("model_name") or "model")
            general.model_source = results.get("model_source")
        names = ("model_source", "model_name", "model_name_sanitized")
        return {name: getattr(general, name) for name in names}

    def save_results_samples(self, task_name: str, samples: Iterable[dict[str, Any]]) -> None:
        if not self.output_path:
            return
        if not self._saved:
            raise UsageError("Call save_results_aggregated first: it names the run's files.")
        results_file = self._saved[1]
        path = results_file.with_name(samples_file_name(task_name, self.date_id))
        _write_lines(path, map(as_stored, samples))
        if self._hub and self.push_samples_to_hub:
            push = partial(self._hub.push_samples, *self._saved, {task_name: path})
            try_upload("the Hub", push, results_file)

    def recreate_metadata_card(self) -> None:
        if self._hub and self._saved:
            try_upload("the Hub", self._hub.update_card, self._saved[1])


class GeneralConfigTracker:
    """Upstream's record of the model's name, which takes precedence over that in the results."""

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
        self.model_name = model_name("", {k: str(v) for k, v in given.items()}) or None


def _model_of(outgoing: Outgoing) -> str:
    return " ".join(str(outgoing.summary.get("model_name") or "model").split())


def _results(outgoing: Outgoing) -> bytes:
    return to_bytes(to_json(outgoing.summary, indent=True))


def _write_lines(path: Path, lines: Iterable[Any]) -> None:
    with write_atomically(path) as file:
        file.writelines(to_bytes(to_json(line) + "\n") for line in lines)


def _card_configs(files: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return the configs by which `load_dataset` and the Hub's viewer find each run."""
    runs: dict[str, dict[str, str]] = defaultdict(dict)
    for path in sorted(files):
        if match := _SAMPLES.fullmatch(path) or _RESULTS.fullmatch(path):
            task = re.sub(r"\W", "_", unquote(match.groupdict().get("task", "results")))
            runs[f"{match['model'].replace('/', '__')}__{task}"][match["stamp"]] = path
    return {
        name: {"config_name": name, "data_files": _splits(paths)} for name, paths in runs.items()
    }


def _splits(paths: Mapping[str, str]) -> list[dict[str, Any]]:
    named = {stamp.replace("-", "_"): paths[stamp] for stamp in sorted(paths)}
    named["latest"] = paths[max(paths)]
    return [{"split": split, "path": [path]} for split, path in named.items()]
