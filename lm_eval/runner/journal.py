"""Replies on disk, saved as they arrive."""

import hashlib
import json
import os
import sqlite3
import threading
import time
import uuid
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from lm_eval.config.run import RunConfig
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.format import count
from lm_eval.core.notices import notify
from lm_eval.core.records import (
    Reply,
    Request,
    prompt_key,
    reply_from_json,
    reply_to_json,
)

FORMAT_VERSION = 2
_COMMIT_INTERVAL_SECONDS = 0.2
_MOST_UNSAVED_SECONDS = 1.0
_FREE_WAIT_SECONDS, _SHARE_OF_WAITING = 3, 0.05
_BUSY_TIMEOUT_SECONDS = 60
_ROWS_PER_STATEMENT = 240  # SQLite before 3.32 takes 999 values
_KEY_BYTES = 20
_NO_LOCKS = "win32-none" if os.name == "nt" else "unix-none"
# Item n leads from version n to the next.
_MIGRATIONS = (
    (
        "CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT NOT NULL)",
        "CREATE TABLE unfinished (command TEXT PRIMARY KEY, started TEXT NOT NULL)",
    ),
    (
        "ALTER TABLE replies ADD COLUMN checksum INTEGER",
        "ALTER TABLE replies ADD COLUMN attempt INTEGER",
        "ALTER TABLE unfinished ADD COLUMN label TEXT",
    ),
)
# Most journals are never read, and an index of random keys makes writing several times as slow.
_UNINDEXED = "CREATE TABLE replies (key BLOB, reply TEXT NOT NULL)"


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def is_sampled(request: Request) -> bool:
    return request.generation is not None and request.generation.may_sample


class Command(NamedTuple):
    digest: str
    label: str  # the names of the model and the tasks, for `ls runs`


class Saved(NamedTuple):
    reply: Reply
    attempt: int | None  # replies that share it are one model's; None in version 1
    off: frozenset[str] | None  # the corrections that were off; None in version 1, which had none


class Journal:
    """Holds replies, hashes and a label. No prompt, argument or address is written in the clear.

    A file that `is_claimed` is locked by the caller, so it needs neither SQLite's locks nor its
    shared memory, which network file systems often lack. If it `is_private`, no other `Journal`
    of this process has it open either.
    """

    def __init__(
        self,
        path: Path,
        identity: Mapping[str, Any],
        command: Command,
        run: RunConfig,
        *,
        is_claimed: bool,
        is_private: bool,
    ) -> None:
        self.path, self.attempt = path, uuid.uuid4().int >> 96
        self._command, self._is_claimed = command, is_claimed
        self._key = _Keys(identity, run.seed.torch)
        self._notes_key = f"notes:{command.digest}".encode()
        self._pending: deque[tuple[Request, Reply, Sequence[str]]] = deque()
        self._start_key, self.has_started_over = f"start:{command.digest}".encode(), False
        self._opened_at = self._committed_at = time.monotonic()
        self._waited = 0.0
        self._lock = threading.Lock()
        with self._explained():
            self._db = _open(path, locks=not is_claimed, is_private=is_private)
            self.started = self._start(run.fresh)
        if run.fresh:
            self.save(None)
            with _starting_over:
                _to_start_over.add(self)

    def recall(self, requests: Iterable[Request]) -> dict[Request, Saved]:
        if not self.has_replies:
            return {}
        with self._explained():
            keys = {request: self._key(request) for request in requests}
            rows = {key: _read(key, *row) for key, *row in self._rows(list(keys.values()))}
        if damaged := sum(saved is None for saved in rows.values()):
            notify("damaged_replies", replies=count(damaged, "damaged reply", "damaged replies"))
        return {request: saved for request, key in keys.items() if (saved := rows.get(key))}

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Meanwhile a thread commits what is recorded, so that the model doesn't wait for it."""
        done, self._committed_at = threading.Event(), time.monotonic()

        def commit_until_done() -> None:
            while not done.wait(_COMMIT_INTERVAL_SECONDS):
                self.commit()

        try:
            with ThreadPoolExecutor(1, "lm_eval-journal") as thread:
                thread.submit(commit_until_done)
                try:
                    yield
                finally:
                    done.set()
        finally:
            self.commit()

    def record(self, request: Request, reply: Reply, off: Sequence[str] = ()) -> None:
        if _to_start_over:
            _start_all_over()
        self._pending.append((request, reply, off))
        now = time.monotonic()
        # A costly reply is saved at once, unless a slow disk would then hold the run up.
        is_costly = reply.timing is not None or request.generation is not None
        may_wait = self._waited < _FREE_WAIT_SECONDS + _SHARE_OF_WAITING * (now - self._opened_at)
        # The thread may be short of the GIL, or have met an error, which this raises in turn.
        if (is_costly and may_wait) or now - self._committed_at > _MOST_UNSAVED_SECONDS:
            self.commit()
            self._waited += time.monotonic() - now

    def commit(self) -> None:
        with self._explained():
            taken_at = time.monotonic()
            rows = [self._row(*answer) for answer in list(self._pending)]
            _insert(self._db, rows)
            for _ in rows:
                self._pending.popleft()
            self._committed_at = taken_at

    def key(self, request: Request) -> str:
        return self._key(request).hex()

    def holds(self, keys: Collection[str]) -> bool:
        with self._explained():
            return len({row[0] for row in self._rows(list(map(bytes.fromhex, keys)))}) == len(keys)

    def load(self) -> Any:
        """A backend's notes of its `PendingWork`. They count as a reply, so the file is kept."""
        with self._explained():
            rows = list(self._rows([self._notes_key]))
        return json.loads(rows[-1][1]) if rows else None

    def save(self, notes: Any) -> None:
        if notes is not None:
            _start_all_over()
        self.commit()
        with self._explained(), self._db:
            self._db.execute("DELETE FROM replies WHERE key = ?", (self._notes_key,))
            if notes is not None:
                row = self._notes_key, json.dumps(notes)
                self._db.execute("INSERT INTO replies (key, reply) VALUES (?, ?)", row)

    @property
    def has_replies(self) -> bool:
        with self._explained():
            return self._db.execute("SELECT 1 FROM replies LIMIT 1").fetchone() is not None

    def forget(self, requests: Iterable[Request]) -> None:
        self._for_each(map(self._key, requests), "DELETE FROM replies WHERE key = ?")

    def adopt(self, requests: Iterable[Request]) -> None:
        """Count their saved replies as this attempt's, so that one check will do for them all."""
        statement = f"UPDATE replies SET attempt = {self.attempt} WHERE key = ?"
        self._for_each(map(self._key, requests), statement)

    def move(self, requests: Sequence[Request], path: Path) -> None:
        """Move their saved replies to another file."""
        with self._explained(), closing(_open(path, locks=False, is_private=False)) as other:
            row = self._command.digest, self.started.isoformat(), self._command.label
            other.execute("INSERT OR IGNORE INTO unfinished VALUES (?, ?, ?)", row)
            _insert(other, list(self._rows([self._key(request) for request in requests])))
        self.forget(requests)

    def finish(self) -> None:
        with self._explained(), self._db:
            self._db.execute("DELETE FROM unfinished WHERE command = ?", (self._command.digest,))

    def start_over(self) -> None:
        """From now on, this command is not given the replies that are saved so far.

        A row marks the place. So it holds for requests that nobody can foresee, such as a judge's.
        """
        if self.has_replies:
            with self._explained():
                _insert(self._db, [(self._start_key, "", None, None)])
        self.has_started_over = True

    def close(self) -> None:
        with _starting_over:
            _to_start_over.discard(self)
        self._db.close()

    def _start(self, fresh: bool) -> datetime:
        """When this command first began, which is the date that its chat template shows."""
        digest, label = self._command
        statement = f"INSERT OR {'REPLACE' if fresh else 'IGNORE'} INTO unfinished VALUES (?, ?, ?)"
        with self._db:
            self._db.execute(statement, (digest, datetime.now().isoformat(), label))
            query = "SELECT started FROM unfinished WHERE command = ?"
            return datetime.fromisoformat(self._db.execute(query, (digest,)).fetchone()[0].decode())

    def _row(
        self, request: Request, reply: Reply, off: Sequence[str]
    ) -> tuple[bytes, str, int, int]:
        stored = reply_to_json(reply)
        if off:
            stored["off"] = off
        key, text = self._key(request), json.dumps(stored)
        return key, text, zlib.crc32(key + text.encode()), self.attempt

    def _rows(self, keys: Sequence[bytes]) -> Iterator[Any]:
        """Where a key has several, the newest comes last."""
        self._index()
        start = "SELECT coalesce(max(rowid), 0) FROM replies WHERE key = ?"
        for part in _parts(keys):
            wanted = f"key IN ({','.join('?' * len(part))}) AND +rowid > ({start})"
            query = f"SELECT * FROM replies WHERE {wanted} ORDER BY rowid"
            yield from self._db.execute(query, [*part, self._start_key])

    def _index(self) -> None:
        if not self._db.execute("PRAGMA index_list(replies)").fetchall():
            self._db.execute("CREATE INDEX by_key ON replies (key)")

    def _for_each(self, keys: Iterable[bytes], statement: str) -> None:
        with self._explained(), self._db:
            self._index()
            self._db.executemany(statement, ((key,) for key in keys))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """One thread at a time, and SQLite's errors as messages."""
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            if type(error) is sqlite3.DatabaseError:
                remedy = "--fresh starts over" if self._is_claimed else "Delete it, or name another"
                raise UsageError(
                    f"{self.path} is damaged, or is not a cache of ours ({error}). {remedy}."
                ) from error
            remedy = (
                "Make room there, or set LM_EVAL_HOME"
                if self._is_claimed
                else "--use_cache needs a file system that has room, and whose locks work"
            )
            raise EvalError(f"Can't keep replies in {self.path}: {error}. {remedy}.") from error


# The journals that were opened with --fresh, of the candidate and of other models. They start over
# together when the first reply arrives. A wrong key then costs no saved reply, and a run that ends
# before it has asked its judge is not resumed with that judge's old ones.
_to_start_over: set[Journal] = set()
_starting_over = threading.Lock()


def _start_all_over() -> None:
    with _starting_over:
        for journal in _to_start_over:
            journal.start_over()
        _to_start_over.clear()


class _Keys:
    """The SHA-256 of a JSON list that describes a request. A change orphans every saved reply."""

    def __init__(self, identity: Mapping[str, Any], seed: int | None) -> None:
        self._model, self._seed = fingerprint(identity), seed
        self._sees_row = bool(identity.get("sees_row"))
        self._settings: dict[object, str] = {None: ""}
        # The last kind and prompt, with their hash. One value, since two threads make keys.
        self._last: tuple[object, Any] = None, None

    def __call__(self, request: Request) -> bytes:
        # A question's choices come together, so their long prompt is encoded and hashed once.
        opening, (last, opening_hash) = (request.kind, request.prompt), self._last
        if opening != last:
            text = json.dumps([self._model, request.kind, prompt_key(request.prompt)])
            opening_hash = hashlib.sha256(text[:-1].encode())
            self._last = opening, opening_hash
        generation = request.generation
        if generation and generation not in self._settings:
            self._settings[generation] = fingerprint(generation.written)
        # What a sample's seed is made from. An unseeded run gets new seeds, and must resume too.
        draw = json.dumps([self._seed, *request.id]) if is_sampled(request) else request.id.draw
        rest = f', {json.dumps(request.continuation)}, "{self._settings[generation]}", {draw}'
        for image in request.images:
            rest += f', "{image.digest}"'
        if request.tools or request.keeps_prompt:
            rest += f", {json.dumps([request.tools, request.keeps_prompt])}"
        if self._sees_row:
            rest += f', "{fingerprint(request.doc)}"'
        digest: hashlib._Hash = opening_hash.copy()
        digest.update(f"{rest}]".encode())
        return digest.digest()[:_KEY_BYTES]


def describe(path: Path) -> tuple[str, int]:
    """The label and the number of replies of a file that the caller has claimed."""
    try:
        with closing(_connect(path, locks=False)) as db:
            query = "SELECT count(DISTINCT key) FROM replies WHERE length(key) = ?"
            [replies] = db.execute(query, (_KEY_BYTES,)).fetchone()
            labels = [row[2] for row in db.execute("SELECT *, NULL FROM unfinished") if row[2]]
    except sqlite3.Error:
        return "damaged", 0
    return b"; ".join(labels).decode(errors="replace") or "not recorded", replies


def _connect(path: Path, *, locks: bool) -> sqlite3.Connection:
    uri = path.resolve().as_uri() + ("" if locks else f"?vfs={_NO_LOCKS}")
    db = sqlite3.connect(uri, _BUSY_TIMEOUT_SECONDS, check_same_thread=False, uri=True)
    db.text_factory = bytes  # a damaged row may not be UTF-8
    if not locks:
        # Only in this mode can a write-ahead log be read without shared memory.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
    return db


def _open(path: Path, *, locks: bool, is_private: bool) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    db = _connect(path, locks=locks)
    try:
        _version(db, path)  # before anything is written to another program's file
        # With a log, a commit survives a kill without waiting for the disk. But sharing one takes
        # shared memory, so two machines would corrupt it.
        db.execute(f"PRAGMA journal_mode = {'WAL' if is_private else 'DELETE'}")
        db.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if is_private else 'NORMAL'}")
        db.execute("PRAGMA synchronous = NORMAL")
        with db:
            db.execute("BEGIN IMMEDIATE")
            if (version := _version(db, path)) == 0 and is_private:
                db.execute(_UNINDEXED)
            for statement in sum(_MIGRATIONS[version:], ()):
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    except BaseException:
        db.close()
        raise
    return db


def _version(db: sqlite3.Connection, path: Path) -> int:
    query = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    [(version, tables)] = db.execute(query).fetchall()
    if version > FORMAT_VERSION:
        raise UsageError(f"{path} was written by a later release. Upgrade to read it.")
    if version == 0 and tables:
        raise UsageError(
            f"{path} is not a cache of ours. Upstream's can't be used, since it doesn't "
            "say which model answered; name another file."
        )
    return int(version)


def _insert(db: sqlite3.Connection, rows: Sequence[Sequence[Any]]) -> None:
    """Many rows to a statement, since each statement gives up the GIL and must win it back."""
    with db:
        for part in _parts(rows):
            marks = ",".join(["(?,?,?,?)"] * len(part))
            values = [value for row in part for value in row]
            db.execute(f"INSERT OR REPLACE INTO replies VALUES {marks}", values)


def _parts(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[i : i + _ROWS_PER_STATEMENT] for i in range(0, len(items), _ROWS_PER_STATEMENT))


def _read(key: bytes, text: bytes, checksum: int | None, attempt: int | None) -> Saved | None:
    """None if the row is damaged. Rows of version 1 have no checksum."""
    try:
        is_whole, stored = checksum in (None, zlib.crc32(key + text)), json.loads(text)
        off = None if checksum is None else frozenset(stored.get("off", ()))
        return Saved(reply_from_json(stored), attempt, off) if is_whole else None
    except (ValueError, TypeError, AttributeError):
        return None
