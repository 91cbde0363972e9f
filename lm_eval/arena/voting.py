"""The page on which people vote: its ballots and its server."""

import hmac
import ipaddress
import json
import logging
import random
import re
import secrets
import shlex
import socket
import threading
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from itertools import islice
from socketserver import ThreadingTCPServer
from typing import Any, get_args

from lm_eval.arena import VotesFile, Winner
from lm_eval.arena.pairs import Matchup, Pair, PairedQuestion
from lm_eval.core.errors import EvalError, UsageError

_GOAL = 500  # between two even models, this tells a win rate to about 4 points
_REMEMBERED_BALLOTS = 10_000

log = logging.getLogger(__name__)

_LONGEST_BODY = 1024
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class BallotBox:
    """Hands out ballots and saves their votes. Nothing that it returns says whose a reply is."""

    def __init__(
        self, matchups: Mapping[Matchup, Sequence[PairedQuestion]], file: VotesFile
    ) -> None:
        self._file, self._lock, self._random = file, threading.Lock(), random.Random()
        labels = {run.label for matchup in matchups for run in matchup}
        earlier = [v for v in file.earlier if v.by == "person" and {v.left, v.right} <= labels]
        self._voted = {vote.pair for vote in earlier}
        self._cast = {vote.id for vote in earlier}
        self._shown = Counter(frozenset((vote.left, vote.right)) for vote in earlier)
        self._ballots: dict[str, Pair] = {}
        self._waiting = {
            matchup: deque(self._random.sample(questions, len(questions)))
            for matchup, questions in matchups.items()
        }
        pairs = (Pair(q, *matchup) for matchup, questions in matchups.items() for q in questions)
        unvoted = (pair for pair in pairs if pair.key not in self._voted)
        self._goal = min(_GOAL, self.votes + len(list(islice(unvoted, _GOAL))))

    @property
    def votes(self) -> int:
        return len(self._cast)

    def next(self) -> dict[str, Any]:
        with self._lock:
            pair = self._next_pair()
            return {
                "votes": self.votes,
                "goal": self._goal,
                "command": f"lm-eval arena rate {shlex.quote(str(self._file.path))}",
                "ballot": self._ballot(pair) if pair else None,
            }

    def vote(self, ballot: str, winner: Winner) -> bool:
        """Save a vote, unless its ballot is not from here. A second one replaces the first."""
        with self._lock:
            if not (pair := self._ballots.get(ballot)):
                return False
            self._file.add(pair.vote(winner, id=ballot, by="person"))
            self._voted.add(pair.key)
            self._cast.add(ballot)
            return True

    def _next_pair(self) -> Pair | None:
        """A pair of the least shown matchup. It stays in the queue until it has a vote."""
        while self._waiting:
            shuffled = self._random.sample(list(self._waiting), len(self._waiting))
            matchup = min(shuffled, key=lambda matchup: self._shown[_labels(matchup)])
            waiting = self._waiting[matchup]
            pair = Pair(waiting[0], *self._random.sample(matchup, 2))
            if pair.key not in self._voted:
                waiting.rotate(-1)
                self._shown[_labels(matchup)] += 1
                return pair
            waiting.popleft()
            if not waiting:
                del self._waiting[matchup]
        return None

    def _ballot(self, pair: Pair) -> dict[str, Any]:
        ballot, question = secrets.token_hex(8), pair.question
        self._ballots[ballot] = pair
        if len(self._ballots) > _REMEMBERED_BALLOTS:
            del self._ballots[next(iter(self._ballots))]
        return {
            "id": ballot,
            "task": question.task,
            "doc_id": question.doc_id,
            "earlier": question.turns[:-1],
            "question": question.turns[-1].content,
            "reference": question.reference,
            **dict(zip(("left", "right"), pair.replies, strict=True)),
        }


class VotingServer(ThreadingTCPServer):
    """Serves the voting page, and takes votes from it and from nowhere else."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, box: BallotBox, host: str, port: int, token: str | None) -> None:
        self.box, self.token, self._host = box, token, host.strip("[]")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((self._host, port), _VotingHandler)
        except (OSError, OverflowError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            raise UsageError(
                f"Can't listen on {host}, port {port}: {cause}. Choose another --host or --port."
            ) from error

    @property
    def url(self) -> str:
        host = socket.gethostname() if self._host in ("", "0.0.0.0", "::") else self._host
        address = f"{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
        return f"http://{address}/" + (f"#{self.token}" if self.token else "")

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("A request failed.", exc_info=True)  # a tab that was closed, say


def token_for(host: str, given: str | None) -> str | None:
    """The secret that voters need, or None if only this machine's own pages are served."""
    if given is None:
        return None if _is_loopback(host) else secrets.token_urlsafe(16)
    if not re.fullmatch(r"[\w.~-]{12,}", given, re.ASCII):
        raise UsageError("--token is 12 or more letters, digits, dots, dashes or underscores.")
    return given


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class _VotingHandler(BaseHTTPRequestHandler):
    server: VotingServer
    timeout = 30

    def do_GET(self) -> None:
        """The page itself holds no data, so it is served to anyone."""
        if page := _PAGE.get(self.path.partition("?")[0]):
            content = files("lm_eval.arena").joinpath("page").joinpath(page[0]).read_bytes()
            self._send(HTTPStatus.OK, content, page[1])
        else:
            self._send(HTTPStatus.NOT_FOUND, b"Not found.", "text/plain")

    def do_POST(self) -> None:
        try:
            body = self._body()
            self._check_sender()
            if self.path == "/vote":
                self._vote(body)
            elif self.path != "/next":
                raise _Refusal(HTTPStatus.NOT_FOUND, "Not found.")
            status, answer = HTTPStatus.OK, self.server.box.next()
        except _Refusal as refusal:
            status, answer = refusal.status, {"error": str(refusal)}
        self._send(status, json.dumps(answer).replace("<", "\\u003c").encode(), "application/json")

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "0")
        if not re.fullmatch("[0-9]{1,9}", length) or int(length) > _LONGEST_BODY:
            raise _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "The request is too long.")
        return self.rfile.read(int(length))

    def _check_sender(self) -> None:
        host, origin = self.headers.get("Host", ""), self.headers.get("Origin")
        # The browser's own word comes first, since a proxy may have rewritten the host.
        if site := self.headers.get("Sec-Fetch-Site"):
            is_our_page = site == "same-origin"
        else:
            is_our_page = origin is None or origin.partition("://")[2] == host
        # No other site can send this type without asking first, and we never say yes.
        if not is_our_page or self.headers.get_content_type() != "application/json":
            raise _Refusal(HTTPStatus.FORBIDDEN, "Only the voting page may send this.")
        if token := self.server.token:
            shown = self.headers.get("Authorization", "")
            if not hmac.compare_digest(shown.encode(), f"Bearer {token}".encode()):
                message = "Open the whole link that `lm-eval arena serve` printed, with its #token."
                raise _Refusal(HTTPStatus.UNAUTHORIZED, message)
        # Any site can point a name of its own at this machine, and is then its own origin.
        elif not _is_loopback(re.sub(r":\d+$", "", host)):
            message = "Open this page as localhost, or start the server with --token."
            raise _Refusal(HTTPStatus.FORBIDDEN, message)

    def _vote(self, body: bytes) -> None:
        try:
            vote = json.loads(body)
            ballot, winner = str(vote["ballot"]), vote["winner"]
        except (ValueError, LookupError, TypeError, RecursionError):
            winner = None
        if winner not in get_args(Winner):
            raise _Refusal(HTTPStatus.BAD_REQUEST, "A vote has a ballot and a winner.")
        try:
            if not self.server.box.vote(ballot, winner):
                message = "The server has restarted since it sent this pair. Skip to the next."
                raise _Refusal(HTTPStatus.CONFLICT, message)
        except EvalError as error:
            log.error("%s", error)
            message = "The server can't write to its votes file."
            raise _Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, message) from error

    def _send(self, status: HTTPStatus, content: bytes, kind: str) -> None:
        self.send_response(status)
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)


def _labels(matchup: Matchup) -> frozenset[str]:
    return frozenset(run.label for run in matchup)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"
