"""The models of a search in their roles, the budget, and the state that lets a search resume."""

import json
import logging
import sqlite3
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from lm_eval.autobench import RoleSettings, SearchBudget, SearchConfig
from lm_eval.config.loader import Source
from lm_eval.config.run import RunConfig, key_in
from lm_eval.core.errors import OUT_OF_BUDGET, EvalError, Flags, OutOfBudgetError, UsageError
from lm_eval.core.format import count, dollars
from lm_eval.core.notices import notify
from lm_eval.core.records import (
    Message,
    Reply,
    billed_tokens,
    prompt_key,
    reply_from_json,
    reply_to_json,
)
from lm_eval.cost import PricedClient
from lm_eval.models.budget import Budget
from lm_eval.runner.client import ATTEMPTS, Attempt, ParsedRequest
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.loop import Responder
from lm_eval.runner.same_model import rival_name

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1
STATE_FOLDER = ".search"
# Calls are reserved this many at a time, which is the most that a kill can count twice.
_BATCH = 100
_TOLERATED_FAILURES = 0.2
_ATTEMPTS_AT_FAILURES = 3


class SearchState:
    """What a resumed search needs to take the same steps: JSON values, on disk once `put` returns.

    Replies are kept here, and the `journal` only covers the batch in flight. A journal drops failed
    requests, and its keys hold the date that a chat template shows, so a replay would diverge.
    """

    def __init__(self, db: sqlite3.Connection, journal: Path) -> None:
        self._db, self.journal = db, journal
        db.execute("CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, value TEXT NOT NULL)")

    def get(self, key: object, default: Any = None) -> Any:
        query = "SELECT value FROM notes WHERE key = ?"
        row = self._db.execute(query, (fingerprint(key),)).fetchone()
        return json.loads(row[0]) if row else default

    def put(self, key: object, value: object) -> None:
        with self._db:
            row = fingerprint(key), json.dumps(value)
            self._db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", row)

    def remember(self, key: object, compute: Callable[[], object]) -> Any:
        """The value as it was first computed, read back from JSON."""
        if self.get(key) is None:
            self.put(key, [compute()])
        return self.get(key)[0]


def check_output_folder(folder: Path) -> None:
    is_ours = (folder / STATE_FOLDER).is_dir()
    if folder.exists() and not is_ours and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} holds other files. Name a new folder with --output_path.")


@contextmanager
def open_state(folder: Path) -> Iterator[SearchState]:
    """The folder's state, locked, since two searches would each spend the whole budget."""
    check_output_folder(folder)
    path = folder / STATE_FOLDER
    lock = FileLock(path / "lock")
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout as error:
        raise UsageError(f"Another search is running in {folder}.") from error
    except OSError as error:
        raise UsageError(f"Can't write in {folder}: {error.strerror}.") from error
    try:
        with closing(sqlite3.connect(path / "notebook.sqlite", check_same_thread=False)) as db:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            state = SearchState(db, path / "replies.sqlite")
            if state.remember("format_version", lambda: _FORMAT_VERSION) > _FORMAT_VERSION:
                raise UsageError(f"{folder} was written by a later release. Upgrade to resume it.")
            yield state
    except sqlite3.Error as error:
        raise EvalError(f"Can't keep the search's state in {path}: {error}.") from error
    finally:
        lock.release()


class SearchCost(NamedTuple):
    calls: int = 0
    usd: float = 0.0

    def plus(self, other: "SearchCost") -> "SearchCost":
        return SearchCost(self.calls + other.calls, self.usd + other.usd)

    def times(self, factor: float) -> "SearchCost":
        return SearchCost(round(self.calls * factor), self.usd * factor)

    def __str__(self) -> str:
        return count(self.calls, "call") + (f" and {dollars(self.usd)}" if self.usd else "")


class Allowance:
    """The search's two limits. A call counts before it is made, so that a kill can't hide it."""

    def __init__(self, limits: SearchBudget, state: SearchState) -> None:
        self._limits, self._state = limits, state
        self.spent = SearchCost(*state.get("spent", ()))
        self.budget = None if limits.usd is None else Budget(limits.usd, self.spent.usd, self._keep)

    def allows(self, more: SearchCost) -> bool:
        total, limit = self.spent.plus(more), self._limits
        return (limit.calls is None or total.calls <= limit.calls) and (
            limit.usd is None or total.usd <= limit.usd
        )

    def calls_left(self, wanted: int) -> int:
        limit = self._limits.calls
        return wanted if limit is None else max(min(wanted, limit - self.spent.calls), 0)

    def add(self, calls: int, usd: float = 0.0) -> None:
        """Count calls, and their dollars unless `budget` counts those."""
        self.spent = self.spent.plus(SearchCost(calls, 0.0 if self.budget else usd))
        self._state.put("spent", self.spent)

    def _keep(self, usd: float) -> None:
        self.spent = self.spent._replace(usd=usd)
        self._state.put("spent", self.spent)


class ModelPool(ExitStack):
    """The models in their roles, and what they share. Making it checks them, and loads none."""

    def __init__(
        self, config: SearchConfig, source: Source, state: SearchState, options: RunConfig
    ) -> None:
        super().__init__()
        self.config, self.state, self.allowance = config, state, Allowance(config.budget, state)
        given = options.model_dump(include={"resume", "allow_mixed_models"})
        self.run = RunConfig.model_validate({"seed": config.seed, **given})
        self.cost_so_far = SearchCost()  # of the steps so far, whichever attempt paid for them
        self._clients: dict[str, PricedClient] = {}  # a model in several roles has one
        self._loaded: PricedClient | None = None

        def model(role: RoleSettings, *key: str | int) -> RoleModel:
            with source.blame(key):
                client = self._client_for(role)
            part = "panel model" if key[0] == "panel" else str(key[0])
            return RoleModel(part, role, client, self)

        self.writer = self.translator = model(config.writer, "writer")
        if config.translator:
            self.translator = model(config.translator, "translator")
        self.judge = model(config.judge, "judge")
        self.panel = [model(member, "panel", i) for i, member in enumerate(config.panel)]
        if budget := self.allowance.budget:
            self.enter_context(budget.applied())

    def make_room_for(self, client: PricedClient) -> None:
        if not self.config.keep_loaded and client.holds_weights:
            if self._loaded and self._loaded is not client:
                self._loaded.release()
            self._loaded = client

    def _client_for(self, role: RoleSettings) -> PricedClient:
        arguments = {k: v for k, v in role.model_args.items() if k != "max_gen_toks"}
        if role.api_key_env:
            arguments["api_key"] = key_in(role.api_key_env)
        if (name := fingerprint([role.model, arguments])) in self._clients:
            return self._clients[name]
        opened = partial(_SearchClient, role.model, arguments, job="autobench")
        client = opened(run=self.run.model_copy(update={"use_cache": self.state.journal}))
        if client.identity() is None:
            notify("search_model_without_identity", model=role.label)
            client = opened(run=self.run)
        self._clients[name] = self.enter_context(client)
        client.finished = True  # the journal is the folder's, and stays
        client.check([ParsedRequest((Message("user", "?"),), max_tokens=1)])
        if self.config.budget.usd is not None:
            client.check_price()
        return client


class _SearchClient(PricedClient):
    flags = Flags(fresh="a new --output_path")


class RoleModel(Responder):
    """A model in one role. Every call is checked against the budget, and saved."""

    def __init__(
        self, part: str, role: RoleSettings, client: PricedClient, pool: ModelPool
    ) -> None:
        self._name, self.label = f"the {part} {role.label}", role.label
        self.client, self._pool = client, pool
        self._max_tokens = role.model_args.get("max_gen_toks")
        # Nothing says that a model without an identity is still the one that answered last time.
        self._identity = fingerprint(client.identity() or uuid.uuid4())
        self._served_names: set[str | None] = set()
        self._seen_keys: set[str] = set()
        self._unchecked: list[tuple[Attempt, Reply]] = []  # saved greedy replies
        self.answered = self.unfinished = 0  # the second counts replies that were empty or cut off

    def __str__(self) -> str:
        return self._name

    def generate(
        self,
        prompts: Sequence[str],
        max_tokens: int,
        *,
        temperature: float = 0.0,
        stops: tuple[str, ...] = (),
        batch: int = 0,
    ) -> list[Reply]:
        """A reply to each prompt. When sampling, equal prompts and batches each get their own."""
        chats = [(Message("user", prompt),) for prompt in prompts]
        draws = [
            batch * 10**6 + chats[:i].count(c) if temperature else 0 for i, c in enumerate(chats)
        ]
        pairs = zip(chats, draws, strict=True)
        return self.respond([Attempt(c, max_tokens, temperature, stops, draw) for c, draw in pairs])

    def respond(self, attempts: Sequence[Attempt]) -> list[Reply]:
        """Get a reply for each. A few failures are kept as they are, and many stop the search."""
        state = self._pool.state
        sized = [a._replace(max_tokens=self._max_tokens or a.max_tokens) for a in attempts]
        keys = [self._key(attempt) for attempt in sized]
        # The draws are spaced out, since the seeds and journal keys of saved searches depend on it.
        distinct = {
            key: a._replace(draw=a.draw * ATTEMPTS) for key, a in zip(keys, sized, strict=True)
        }
        pending = [key for key in distinct if state.get(key) is None]
        for key in sorted(distinct.keys() - pending - self._seen_keys):
            self._check_name(reply := reply_from_json(state.get(key)[0]))
            if reply.error is None and not distinct[key].temperature:
                self._unchecked.append((distinct[key], reply))
        self._seen_keys.update(distinct)
        if pending:
            self._check_replies()
            self._ask({key: distinct[key] for key in pending}, len(distinct))
        saved = {key: state.get(key) for key in distinct}
        cost = SearchCost(len(saved), sum(price for _, price in saved.values()))
        self._pool.cost_so_far = self._pool.cost_so_far.plus(cost)
        replies = [reply_from_json(saved[key][0]) for key in keys]
        answered = [reply for reply in replies if reply.error is None]
        self.answered += len(answered)
        self.unfinished += sum(
            reply.finish_reason == "length" or not text_of(reply).strip() for reply in answered
        )
        return replies

    def _ask(self, attempts: Mapping[str, Attempt], total: int) -> None:
        """Save a reply and its price under each key. `total` includes those saved already."""
        log.info("Asking %s: %s.", self, count(len(attempts), "request"))
        state, pending = self._pool.state, list(attempts)
        failures: dict[str, Reply] = {}
        while pending:
            replies = self._pay_for([attempts[key] for key in pending[:_BATCH]])
            for key, (reply, price) in zip(pending, replies, strict=False):
                if reply.error is None:
                    self._check_name(reply)
                    state.put(key, [reply_to_json(reply), price])
                else:
                    failures[key] = reply
            if not replies or any(reply.error == OUT_OF_BUDGET for reply, _ in replies):
                raise OutOfBudgetError
            del pending[: len(replies)]
            if len(failures) > _TOLERATED_FAILURES * total:
                self._stop_or_give_up(failures, total)
        for key, reply in failures.items():
            state.put(key, [reply_to_json(reply), 0.0])

    def _key(self, attempt: Attempt) -> str:
        chat, max_tokens, temperature, stops, draw = attempt
        sampling = [temperature, self._pool.config.seed] if temperature else None
        return fingerprint([self._identity, [prompt_key(chat), max_tokens, stops, draw, sampling]])

    def _check_name(self, reply: Reply) -> None:
        rival = rival_name(reply.served_model, self._served_names)
        if rival and not self._pool.run.allow_mixed_models:
            raise UsageError(
                f"The search began with {rival!r} as {self}, but the server now answers as "
                f"{reply.served_model!r}. Bring that model back, or name a new --output_path."
            )
        self._served_names.add(reply.served_model)

    def _check_replies(self) -> None:
        earlier, self._unchecked = self._unchecked, []
        if earlier and not self.client.is_same_model(earlier):
            raise UsageError(
                f"The search began with another model as {self}. Bring that model back, or name "
                "a new --output_path."
            )

    def _stop_or_give_up(self, failures: Mapping[str, Reply], asked: int) -> None:
        """Stop the search, unless these requests have failed so often that they never will pass."""
        key = ["failures", *failures]
        times = self._pool.state.get(key, 0) + 1
        self._pool.state.put(key, times)
        if times < _ATTEMPTS_AT_FAILURES:
            raise EvalError(
                f"{len(failures):,} of {asked:,} requests to {self} failed: "
                f"{next(iter(failures.values())).error}\nThe same command resumes the search. "
                f"Requests that fail in {_ATTEMPTS_AT_FAILURES} attempts are given up."
            )

    def _pay_for(self, attempts: Sequence[Attempt]) -> list[tuple[Reply, float]]:
        """Send as many, from the first, as calls are left. Each reply comes with its price."""
        client, allowance = self.client, self._pool.allowance
        if not (calls := allowance.calls_left(len(attempts))):
            return []
        allowance.add(calls)
        self._pool.make_room_for(client)
        try:
            replies = client.respond(attempts[:calls])
        except UsageError:  # such as a wrong key, which is not billed
            allowance.add(-calls)
            raise
        prices = [_price(reply, client) for reply in replies]
        allowance.add(-sum(reply.error == OUT_OF_BUDGET for reply in replies), sum(prices))
        return list(zip(replies, prices, strict=True))


def text_of(reply: Reply) -> str:
    """A reply's text, or nothing if it failed, its prompt was cut or it was still thinking."""
    is_void = reply.failure or reply.truncated or reply.reasoning_unfinished
    return "" if is_void else str(reply.value or "")


def _price(reply: Reply, client: PricedClient) -> float:
    if reply.error or reply.cost_usd is not None:
        return reply.cost_usd or 0.0
    return client.cost([billed_tokens(reply)]) or 0.0
