"""The models of a search, in their roles. Every call passes the budget, and is saved."""

import logging
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lm_eval.autobench.budget import Ledger, Spending
from lm_eval.autobench.notebook import Notebook
from lm_eval.config.autobench import Role, SearchConfig
from lm_eval.config.loader import Source
from lm_eval.config.run import RunConfig, key_in
from lm_eval.core.backend import capabilities_of
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.format import count
from lm_eval.core.records import Message, Reply, reply_from_json, reply_to_json
from lm_eval.models import MODELS
from lm_eval.runner.client import ModelClient, ParsedRequest
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.same_model import rival_name

log = logging.getLogger(__name__)

# Calls are reserved this many at a time, which is the most that a kill can count twice.
_BATCH = 100
_TOLERATED_FAILURES = 0.2
_ATTEMPTS_AT_FAILURES = 3


class Stage:
    """What the models share: the budget, the saved replies, and memory for weights."""

    def __init__(self, config: SearchConfig, notebook: Notebook, options: RunConfig) -> None:
        self.allows_mixed_models = options.allow_mixed_models
        self.ledger, self.notebook = Ledger(config.budget, notebook), notebook
        self.seed, self._keep_loaded = config.seed, config.keep_loaded
        self._loaded: ModelClient | None = None
        self.worth = Spending()  # of the steps so far, whichever attempt paid for them

    def make_room_for(self, consultant: ModelClient) -> None:
        if not self._keep_loaded and not capabilities_of(MODELS.get(consultant.backend)).is_api:
            if self._loaded and self._loaded is not consultant:
                self._loaded.release()
            self._loaded = consultant


class Model:
    def __init__(self, part: str, role: Role, consultant: ModelClient, stage: Stage) -> None:
        self._name, self.label = f"the {part} {role.label}", role.label
        self.consultant, self._stage = consultant, stage
        self._max_tokens = role.model_args.get("max_gen_toks")
        # Nothing says that a model without an identity is still the one that answered last time.
        self._identity = fingerprint(consultant.identity() or uuid.uuid4())
        self._served_names: set[str | None] = set()
        self._met: set[str] = set()
        self._unchecked: list[
            tuple[ParsedRequest, Reply]
        ] = []  # greedy replies of earlier attempts
        self.answered = self.unfinished = 0  # the second counts replies that were empty or cut off

    def __str__(self) -> str:
        return self._name

    def say(
        self,
        prompts: Sequence[str],
        max_tokens: int,
        *,
        temperature: float = 0.0,
        stops: tuple[str, ...] = (),
        batch: int = 0,
    ) -> list[Reply]:
        """When sampling, equal prompts each get a reply of their own, and so does each `batch`."""
        chats = [(Message("user", prompt),) for prompt in prompts]
        draws = [
            batch * 10**6 + chats[:i].count(c) if temperature else 0 for i, c in enumerate(chats)
        ]
        plain = ParsedRequest((), max_tokens=max_tokens, temperature=temperature, stops=stops)
        return self.ask([replace(plain, chat=c, draw=d) for c, d in zip(chats, draws, strict=True)])

    def ask(self, enquiries: Sequence[ParsedRequest]) -> list[Reply]:
        """One reply for each. A few failures are kept as they are, and many end this attempt."""
        notebook = self._stage.notebook
        sized = [replace(e, max_tokens=self._max_tokens or e.max_tokens) for e in enquiries]
        keys = [self._key(enquiry) for enquiry in sized]
        distinct = dict(zip(keys, sized, strict=True))
        pending = [key for key in distinct if notebook.get(key) is None]
        for key in sorted(distinct.keys() - pending - self._met):
            self._check_name(reply := reply_from_json(notebook.get(key)[0]))
            if reply.error is None and not distinct[key].temperature:
                self._unchecked.append((distinct[key], reply))
        self._met.update(distinct)
        failures: dict[str, Reply] = {}
        if pending:
            self._check_replies()
            log.info("Asking %s: %s.", self, count(len(pending), "request"))
        while pending:
            replies = self._pay_for([distinct[key] for key in pending[:_BATCH]])
            for key, (reply, price) in zip(pending, replies, strict=False):
                if reply.error is None:
                    self._check_name(reply)
                    notebook.put(key, [reply_to_json(reply), price])
                else:
                    failures[key] = reply
            del pending[: len(replies)]
            if len(failures) > _TOLERATED_FAILURES * len(distinct):
                self._stop_unless_hopeless(failures, len(distinct))
        for key, reply in failures.items():
            notebook.put(key, [reply_to_json(reply), 0.0])
        saved = {key: notebook.get(key) for key in distinct}
        worth = Spending(len(saved), sum(price for _, price in saved.values()))
        self._stage.worth = self._stage.worth.plus(worth)
        answers = [reply_from_json(saved[key][0]) for key in keys]
        answered = [reply for reply in answers if reply.error is None]
        self.answered += len(answered)
        self.unfinished += sum(
            reply.finish_reason == "length" or not text_of(reply).strip() for reply in answered
        )
        return answers

    def _key(self, enquiry: ParsedRequest) -> str:
        sampling = [enquiry.temperature, self._stage.seed] if enquiry.temperature else None
        wording = [enquiry.chat, enquiry.max_tokens, enquiry.stops, enquiry.draw, sampling]
        return fingerprint([self._identity, wording])

    def _check_name(self, reply: Reply) -> None:
        rival = rival_name(reply.served_model, self._served_names)
        if rival and not self._stage.allows_mixed_models:
            raise UsageError(
                f"The search began with {rival!r} as {self}, but the server now answers as "
                f"{reply.served_model!r}. Bring that model back, or name a new --output_path."
            )
        self._served_names.add(reply.served_model)

    def _check_replies(self) -> None:
        earlier, self._unchecked = self._unchecked, []
        if earlier and not self.consultant.is_still(earlier):
            raise UsageError(
                f"The search began with another model as {self}. Bring that model back, or name "
                "a new --output_path."
            )

    def _stop_unless_hopeless(self, failures: Mapping[str, Reply], asked: int) -> None:
        """Requests that can never succeed must not hold a search up for good."""
        key = ["failures", *failures]
        times = self._stage.notebook.get(key, 0) + 1
        self._stage.notebook.put(key, times)
        if times < _ATTEMPTS_AT_FAILURES:
            raise EvalError(
                f"{len(failures):,} of {asked:,} requests to {self} failed: "
                f"{next(iter(failures.values())).error}\nThe same command resumes the search. "
                f"Requests that fail in {_ATTEMPTS_AT_FAILURES} attempts are given up."
            )

    def _pay_for(self, enquiries: Sequence[ParsedRequest]) -> list[tuple[Reply, float]]:
        """Asks as many, from the first, as the budget covers. Gives each one's price too."""
        consultant, ledger = self.consultant, self._stage.ledger
        highest = [consultant.bound([enquiry], attempts=1).cost or 0.0 for enquiry in enquiries]
        reserved = ledger.reserve(highest)
        self._stage.make_room_for(consultant)
        try:
            outcomes = consultant.ask(enquiries[: reserved.calls], attempts=1, keep_unreadable=True)
        except UsageError:  # such as a wrong key, which is not billed
            ledger.settle(reserved, Spending())
            raise
        priced = []
        for outcome, bound in zip(outcomes, highest, strict=False):
            [reply] = outcome.replies
            is_counted = reply.tokens_in is not None
            price = consultant.usage_of([reply])["cost_usd"] or 0.0 if is_counted else bound
            priced.append((reply, 0.0 if reply.error else price))
        ledger.settle(reserved, Spending(len(priced), sum(price for _, price in priced)))
        return priced


def text_of(reply: Reply) -> str:
    """Nothing, if the request failed, or the model saw only a part of it or was still thinking."""
    is_void = reply.failure or reply.truncated or reply.reasoning_unfinished
    return "" if is_void else str(reply.value or "")


@dataclass(frozen=True)
class Cast:
    writer: Model
    translator: Model
    judge: Model
    panel: Sequence[Model]
    stage: Stage


@contextmanager
def open_cast(
    config: SearchConfig, source: Source, notebook: Notebook, journal: Path, options: RunConfig
) -> Iterator[Cast]:
    """Checks every model's settings, and loads none. A model in several roles is opened once."""
    stage = Stage(config, notebook, options)
    given = options.model_dump(include={"resume", "allow_mixed_models"})
    run = RunConfig.model_validate({"seed": config.seed, **given})
    consultants: dict[str, ModelClient] = {}
    with ExitStack() as stack:

        def model(role: Role, *key: str | int) -> Model:
            arguments = {k: v for k, v in role.model_args.items() if k != "max_gen_toks"}
            with source.blame(key):
                if role.api_key_env:
                    arguments["api_key"] = key_in(role.api_key_env)
                if (name := fingerprint([role.model, arguments])) not in consultants:
                    consultant = _consultant(role.model, arguments, run, journal)
                    consultants[name] = stack.enter_context(consultant)
                    consultant.finished = True  # the journal is the folder's, and stays
                    _check(consultant, role, config)
            part = "panel model" if key[0] == "panel" else str(key[0])
            return Model(part, role, consultants[name], stage)

        writer = model(config.writer, "writer")
        yield Cast(
            writer,
            model(config.translator, "translator") if config.translator else writer,
            model(config.judge, "judge"),
            [model(member, "panel", seat) for seat, member in enumerate(config.panel)],
            stage,
        )


def _consultant(
    backend: str, arguments: Mapping[str, Any], run: RunConfig, journal: Path
) -> ModelClient:
    opened = partial(ModelClient, backend, arguments, job="autobench", role="model")
    journalled = opened(run=run.model_copy(update={"use_cache": journal}))
    return journalled if journalled.identity() else opened(run=run)


def _check(consultant: ModelClient, role: Role, config: SearchConfig) -> None:
    probe = [ParsedRequest((Message("user", "?"),), max_tokens=1)]
    consultant.check(probe)
    if config.budget.usd is not None and consultant.bound(probe).cost is None:
        if capabilities_of(MODELS.get(role.model)).is_api:
            raise UsageError(
                f"a budget in dollars needs {role.label}'s price. Add price_in and price_out, per "
                "million tokens, to its model_args; 0 for a server of your own."
            )
        log.info("%s has no price, and counts as free.", role.label)
    if consultant.identity() is None:
        log.warning("%s declares no identity, so a resumed search asks it all again.", role.label)
