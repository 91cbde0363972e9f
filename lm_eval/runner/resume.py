"""Opens a run's journal, and decides which of its replies may be used again."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.corrections import Corrections, corrections_of
from lm_eval.core.errors import EvalError, OutOfBudgetError, flags
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import notify
from lm_eval.core.records import Prompt, Reply, Request, Tool
from lm_eval.core.secrets import without_secrets
from lm_eval.models.remote.endpoint import ClientOptions
from lm_eval.results.summary import model_name
from lm_eval.runner.claims import Claim, claim, delete, journal_folder, journals, new_path
from lm_eval.runner.journal import Command, Journal, Saved, fingerprint
from lm_eval.runner.same_model import (
    MOST_ASKED_AGAIN,
    ModelChangedError,
    ModelWatch,
    SameModel,
    UnknownModelError,
    compare_model,
    says_little,
)
from lm_eval.task.selection import Selection

log = logging.getLogger(__name__)

# With the model and the tasks, these make "the same command". Pace and output may differ.
_COMMAND_OPTIONS = {
    *("limit", "samples", "num_fewshot", "apply_chat_template", "fewshot_as_multiturn"),
    *("system_instruction", "choices_as_letters", "gen_kwargs", "repeats", "seed"),
    *("trials", "data", "holdout", "use_holdout", "shuffle"),
}
# A model's arguments that set its pace, price and key, and none of its replies.
_PACE_ARGUMENTS = {*ClientOptions.model_fields, "api_key", "api_key_env", "batch_size"}

_Origin = tuple[int | None, str | None]  # the attempt that saved a reply, and the served name


@dataclass
class RunJournal:
    """The journal of one attempt at a command. Unless it is `finished`, the next one resumes it."""

    file: Journal | None
    started: datetime
    run: RunConfig
    began_empty: bool = True
    finished: bool = False
    watch: ModelWatch = field(default_factory=ModelWatch)
    has_announced: bool = False  # that it is being resumed
    # For each earlier model: whether it is still served, the evidence, and a file for it if not.
    _checks: dict[_Origin, tuple[SameModel, str, Path]] = field(default_factory=dict)
    # For each that passed on slight evidence: the steps of its episodes that were met since.
    _later_steps: dict[_Origin, dict[Request, Reply]] = field(default_factory=dict)

    @property
    def is_resumed(self) -> bool:
        return not (self.began_empty or self.run.fresh)

    def render(self, backend: Backend, prompt: Prompt, tools: Sequence[Tool] = ()) -> Prompt:
        """A chat as the model takes it. Its template shows the date on which the run began."""
        if isinstance(prompt, str):
            return prompt
        chosen = self.run.apply_chat_template
        template = chosen if isinstance(chosen, str) else None
        if tools:
            return backend.render_with_tools(prompt, tools, template=template, now=self.started)
        return backend.render_chat(prompt, template=template, now=self.started)

    def reusable(self, backend: Backend, requests: Sequence[Request]) -> dict[Request, Reply]:
        """The saved replies, but for those of a server's earlier model, or of other corrections."""
        if not self.file:
            return {}
        saved = self.file.recall(requests)
        if self.run.fresh:
            return {r: row.reply for r, row in saved.items() if row.attempt == self.file.attempt}
        if stale := _outdated(backend, saved):
            number = count(len(stale), "saved reply", "saved replies")
            notify("replies_outdated", replies=number)
        for request in stale:
            del saved[request]
        replies = {request: row.reply for request, row in saved.items()}
        # A local model's identity covers its weights.
        names_a_model = any(reply.served_model for reply in replies.values())
        if self.run.allow_mixed_models or not (capabilities_of(backend).is_api or names_a_model):
            return replies
        by_origin = defaultdict[_Origin, dict[Request, Reply]](dict)
        # A block that came as an error names no model.
        names = {attempt: name for r, attempt, _ in saved.values() if (name := r.served_model)}
        for request, (reply, attempt, _) in saved.items():
            if attempt != self.file.attempt:
                by_origin[attempt, reply.served_model or names.get(attempt)][request] = reply
        for origin, earlier in by_origin.items():
            is_episodes = all(request.keeps_prompt for request in earlier)
            if is_new := origin not in self._checks:
                found = self._compare(backend, earlier, len(requests) - len(saved))
                self._checks[origin] = *found, new_path("replaced", ".sqlite")
            sameness, evidence, path = self._checks[origin]
            if sameness is SameModel.SAME:
                if is_new and is_episodes and says_little(earlier.values()):
                    self._later_steps[origin] = {}
                elif origin in self._later_steps:
                    self._check_later_steps(backend, origin, earlier)
                if origin not in self._later_steps:
                    self.file.adopt(earlier)
            elif sameness is SameModel.OTHER:
                self.file.move(list(earlier), path)
                number = count(len(earlier), "saved reply", "saved replies")
                if is_new or not is_episodes:
                    notify("model_replaced", replies=number, evidence=evidence, path=path)
                for request in earlier:
                    del replies[request]
            elif not self.run.resume:
                raise UnknownModelError.of(len(earlier), evidence)
        return replies

    def _check_later_steps(
        self, backend: Backend, origin: _Origin, met: Mapping[Request, Reply]
    ) -> None:
        """An episode's saved steps are found one at a time, and models often begin alike."""
        steps = self._later_steps[origin]
        steps.update((request, reply) for request, reply in met.items() if request.id.position)
        if len(steps) < MOST_ASKED_AGAIN:
            return
        del self._later_steps[origin]
        if backend.is_pinned():
            return
        sameness, evidence = compare_model(backend, steps)
        if sameness is SameModel.OTHER and not self.run.resume:
            raise ModelChangedError(
                "The server no longer has the model that gave the saved steps of these episodes: "
                f"{evidence}. Add {flags().fresh} to start over."
            )

    def _compare(
        self, backend: Backend, earlier: Mapping[Request, Reply], missing: int
    ) -> tuple[SameModel, str]:
        log.info("Asking a few saved requests again, to check that the model is the same.")
        try:
            return compare_model(backend, earlier)
        except EvalError as error:
            if missing or isinstance(error, OutOfBudgetError):
                raise
            # The run needs no server, so it can do without one that is gone.
            sameness = SameModel.SAME if backend.is_pinned() else SameModel.UNKNOWN
            return sameness, f"it can't be asked ({str(error).rstrip('.')})"


def open_run_journal(
    identity: Mapping[str, Any] | None, selection: Selection, run: RunConfig
) -> AbstractContextManager[RunJournal]:
    label = f"{model_name(run.model, run.model_args)} on {some_of(list(selection.tasks))}"
    return open_journal(identity, job_of(selection, run), run, label=label)


def job_key(identity: Mapping[str, Any] | None, selection: Selection, run: RunConfig) -> list[Any]:
    """Equal for all attempts at one command, even if its model has only a name."""
    return [identity or model_name(run.model, run.model_args), job_of(selection, run)]


def source_key(identity: Mapping[str, Any] | None, selection: Selection, run: RunConfig) -> Any:
    """Like `job_key`, but it tells apart two models that have one name and no identity."""
    deciding = {k: value for k, value in run.model_args.items() if k not in _PACE_ARGUMENTS}
    return [identity or [run.model, without_secrets(deciding)], job_of(selection, run)]


def job_of(selection: Selection, run: RunConfig) -> list[Any]:
    tasks = {name: spec.options.model_dump() for name, spec in selection.tasks.items()}
    # A run that stops early must not finish, and so delete, an interrupted full run's journal.
    part = ["stops early"] if run.stops_early else []
    return [tasks, {name: getattr(run, name) for name in _COMMAND_OPTIONS}, *part]


@contextmanager
def open_journal(
    identity: Mapping[str, Any] | None,
    job: Sequence[Any],
    run: RunConfig,
    whose: str = "",
    label: str = "",
    former_job: Sequence[Any] | None = None,
) -> Iterator[RunJournal]:
    """`job` tells one command from another. `whose` names a model other than the candidate.

    An unfinished journal of `former_job` is still this command's.
    """
    if identity is None:
        if run.use_cache and run.use_cache.parent.parent != journal_folder():  # not a list's own
            notify("cache_overruled", model=whose or "this model")
        yield RunJournal(None, datetime.now(), run)
        return
    digest, former = (fingerprint([identity, *each])[:24] for each in (job, former_job or job))
    command = Command(former if journals(former) else digest, ascii(label or whose)[1:-1])
    with _claim_file(command, run) as claimed:
        path, is_private = claimed.path, not run.use_cache
        # A list of models claims a folder, and gives each model a cache in it.
        is_claimed = is_private or path.parent.parent == journal_folder()
        journal = Journal(
            path, identity, command, run, is_claimed=is_claimed, is_private=is_private
        )
        attempt = RunJournal(journal, journal.started, run, began_empty=not journal.has_replies)
        can_resume = True
        with closing(journal):
            try:
                yield attempt
            except (UnknownModelError, ModelChangedError):
                can_resume = False
                raise
            finally:
                is_kept = not attempt.finished and journal.has_replies
                claimed.is_newest_attempt = attempt.finished or journal.has_started_over
                if attempt.finished:
                    journal.finish()
                if is_kept and can_resume:
                    again = "The same command without --fresh" if run.fresh else "The same command"
                    replies = f"replies of {whose}" if whose else "replies"
                    notify("replies_saved", replies=replies, command=again)
                if is_private and not is_kept:
                    journal.close()
                    delete(path)


def _claim_file(command: Command, run: RunConfig) -> AbstractContextManager[Claim]:
    if not run.use_cache:
        return claim(command.digest, ".sqlite", fresh=run.fresh)
    path: Path = run.use_cache.expanduser()
    return nullcontext(Claim(path / "replies.sqlite" if path.is_dir() else path))


def corrections_off(backend: Backend) -> list[str]:
    own = corrections_of(backend) or Corrections()
    return [name for name in Corrections().names("model") if not own.on(name)]


def _outdated(backend: Backend, saved: Mapping[Request, Saved]) -> list[Request]:
    """Corrections are no part of a key, so the replies that they leave alone serve every run."""
    off = frozenset(corrections_off(backend))

    def is_outdated(request: Request, row: Saved) -> bool:
        if not backend.is_reusable(request, row.reply):
            return True
        if row.off is not None and not (row.off ^ off).isdisjoint(row.reply.caveats):
            return True
        has_more_on = row.off is None or not row.off <= off
        return has_more_on and backend.would_correct(request, row.reply)

    return [request for request, row in saved.items() if is_outdated(request, row)]
