import json
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest

from lm_eval.arena.voting import VotingServer, token_for
from tests.arena.contest import lines_of, serving
from tests.support import run_cli

TOKEN = "a-token-of-the-team"


def post(server, path, body, **headers):
    with closing(HTTPConnection(*server.server_address)) as connection:
        sent = {"Content-Type": "application/json"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        connection.request("POST", path, json.dumps(body), sent)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def a_vote(server):
    return {"ballot": server.box.next()["ballot"]["id"], "winner": "left"}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},  # another port of this machine
        {"Content_Type": "text/plain"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ],
)
def test_another_site_can_neither_vote_nor_read(headers, runs, votes):
    with serving(runs, votes) as server:
        assert post(server, "/vote", a_vote(server), **headers)[0] == 403
        assert post(server, "/next", {}, **headers)[0] == 403
    assert lines_of(votes) == []


def test_with_a_token_nothing_is_shown_or_taken_without_it(runs, votes):
    with serving(runs, votes, TOKEN) as server:
        assert post(server, "/next", {})[0] == 401
        assert post(server, "/vote", a_vote(server), Authorization="Bearer wrong")[0] == 401
        assert post(server, "/vote", a_vote(server), Authorization=f"Bearer {TOKEN}")[0] == 200
    assert [line["by"] for line in lines_of(votes)] == ["person"]


@pytest.mark.parametrize(
    ("host", "is_open"),
    [("127.0.0.1", True), ("localhost", True), ("::1", True), ("0.0.0.0", False), ("", False)],
)
def test_any_address_but_loopback_gets_a_token(host, is_open):
    assert (token_for(host, None) is None) == is_open


@pytest.mark.parametrize(
    ("change", "status"),
    [({"winner": "me"}, 400), ({"winner": []}, 400), ({"ballot": "made up"}, 409)],
)
def test_a_malformed_vote_is_refused(change, status, runs, votes):
    with serving(runs, votes) as server:
        assert post(server, "/vote", a_vote(server) | change)[0] == status
    assert lines_of(votes) == []


def test_a_vote_that_cannot_be_saved_is_not_counted(runs, votes):
    with serving(runs, votes) as server:
        votes.unlink()
        votes.mkdir()
        assert post(server, "/vote", a_vote(server))[0] == 500
        assert server.box.votes == 0


def test_the_command_prints_a_loopback_link_and_ends_on_ctrl_c(runs, votes, capsys, monkeypatch):
    def interrupt(server):
        raise KeyboardInterrupt

    monkeypatch.setattr(VotingServer, "service_actions", interrupt)
    outcome = run_cli(capsys, "arena", "serve", *runs, "--port", 0, "--output", votes)
    assert outcome.status == 0
    assert re.match(r"Vote at http://127\.0\.0\.1:\d+/ ", outcome.out)
    assert "4 pairs of replies; 0 votes so far" in outcome.err


def test_a_port_in_use_is_a_usage_error(runs, votes, capsys):
    with serving(runs, votes) as server:
        port = server.server_address[1]
        outcome = run_cli(capsys, "arena", "serve", *runs, "--port", port, "--output", votes)
    assert outcome.status == 2
    assert "Choose another --host or --port" in outcome.err
