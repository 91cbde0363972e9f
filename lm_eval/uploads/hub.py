"""Pushes a run's files to data sets on the Hugging Face Hub, laid out as upstream does."""

import logging
import os
import tempfile
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from lm_eval.config.schema import Section
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.secrets import register_secret
from lm_eval.results.encoding import to_bytes, to_json
from lm_eval.results.write import folder_name
from lm_eval.uploads.outgoing import Outgoing, read_lines

log = logging.getLogger(__name__)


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
    """Making one checks the options, and sends nothing."""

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
        """With their results beside them, so that a download is a run that we can read."""
        model = _model_of(outgoing)
        files: dict[str, bytes | Path] = {results_file.name: _results(outgoing)}
        with tempfile.TemporaryDirectory() as scratch:
            for task, path in samples.items():
                files[path.name] = copy = Path(scratch, path.name)
                _write_lines(copy, outgoing.samples(task, read_lines(path)))
            placed = {f"{folder_name(model)}/{name}": file for name, file in files.items()}
            self._commit(self.details_repo, placed, f"Add samples of {model}")

    def update_card(self) -> None:
        from huggingface_hub import DatasetCard

        from lm_eval.uploads.hub_card import updated_card

        repo = self.details_repo if self.options.push_samples_to_hub else self.results_repo
        files, card = self.api.list_repo_files(repo, repo_type="dataset"), None
        if "README.md" in files:
            with tempfile.TemporaryDirectory() as scratch:
                path = self.api.hf_hub_download(
                    repo, "README.md", repo_type="dataset", cache_dir=scratch
                )
                card = DatasetCard.load(path)
        links = self.options.model_dump(include={"leaderboard_url", "point_of_contact"})
        text = updated_card(card, repo, files, links)
        self._commit(repo, {"README.md": to_bytes(text)}, "List the runs", quiet=True)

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
        """Who can read the repository is settled before anything is in it."""
        if repo in self._prepared:
            return
        private = not self.options.public_repo
        self.api.create_repo(repo, repo_type="dataset", private=private, exist_ok=True)
        if private and not self.api.dataset_info(repo).private:
            raise EvalError(f"{repo} exists and is public. Make it private, or name another.")
        if self.options.gated and self.options.push_samples_to_hub and repo == self.details_repo:
            self.api.update_repo_settings(repo, gated="auto", repo_type="dataset")
        self._prepared.add(repo)


def _model_of(outgoing: Outgoing) -> str:
    return " ".join(str(outgoing.summary.get("model_name") or "model").split())


def _results(outgoing: Outgoing) -> bytes:
    return to_bytes(to_json(outgoing.summary, indent=True))


def _write_lines(path: Path, lines: Iterable[Any]) -> None:
    with path.open("wb") as file:
        file.writelines(to_bytes(to_json(line) + "\n") for line in lines)
