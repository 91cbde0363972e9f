"""Which command a judge's or a simulated user's saved replies belong to."""

import json

import pytest

from lm_eval.core.errors import IncompleteRunError
from lm_eval.evaluator import simple_evaluate
from lm_eval.runner.claims import abandoned_journals
from tests.episodes.shop import shop_task
from tests.models.remote.server import Say, error, serve
from tests.support import run_cli

ROWS = 30
CHECKS = 8 + 1  # saved requests that are asked again, and the trial request
PACE = {"num_concurrent": 3, "timeout": 50, "price_in": 1, "price_out": 2, "api_key": "k-123456"}


class Service:
    """While it `is_failing`, only the candidate has an answer for the last row."""

    def __init__(self):
        self.is_failing = True

    def __call__(self, call):
        name = call.body["model"]
        if self.is_failing and name != "m" and f"ticket {ROWS - 1}?" in json.dumps(call.body):
            return error(422, "Not today.")
        return Say({"m": "a", "user": "###STOP###"}.get(name, "VERDICT: yes"))


@pytest.fixture
def server():
    with serve(service := Service()) as running:
        running.service = service
        yield running


def arguments(server, name, **more):
    return json.dumps({"model": name, "base_url": server.url, **more})


def asked(server, name):
    return sum(call.body["model"] == name for call in server.calls)


@pytest.fixture
def run(tmp_path, capsys, server):
    """Gives the exit status, and how many requests the judge `j` got."""
    rows = [{"question": f"ticket {n}?", "answer": "a"} for n in range(ROWS)]
    (tmp_path / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "app.py").write_text("def answer(question, word='a'):\n    return word\n")

    def run(*options, model="api", judges=("j",), **more):
        app = json.dumps({"function": f"{tmp_path / 'app.py'}:answer", **more})
        given = arguments(server, "m", **more) if model == "api" else app
        for judge in judges:
            options += "--judge", "api", "--judge_args", arguments(server, judge)
        before, data = asked(server, "j"), tmp_path / "cases.jsonl"
        outcome = run_cli(capsys, "run", "--data", data, "-M", model, "-a", given, *options)
        return outcome.status, asked(server, "j") - before

    return run


def only_the_last_is_asked(run, server, *options, **more):
    server.service.is_failing = False
    status, requests = run(*options, **more)
    assert (status, list(abandoned_journals())) == (0, [])
    assert requests <= 1 + CHECKS


@pytest.mark.parametrize("model", ["api", "function"])
def test_verdicts_outlast_a_change_of_the_candidates_pace(run, server, model):
    assert run(model=model)[0] == 3
    only_the_last_is_asked(run, server, model=model, **(PACE if model == "api" else {"timeout": 9}))


def test_verdicts_outlast_a_finished_run_of_fewer_documents(run, server):
    assert (run()[0], run("--limit", 2)[0]) == (3, 0)
    only_the_last_is_asked(run, server)


def test_verdicts_outlast_a_finished_run_of_another_application_of_that_name(run, server):
    assert run(model="function")[0] == 3
    server.service.is_failing = False
    assert run(model="function", arguments={"word": "b"})[0] == 0
    only_the_last_is_asked(run, server, model="function")


def test_verdicts_outlast_the_judge_before_them(run, server):
    assert run(judges=("first", "j"))[0] == 3
    server.service.is_failing = False
    status, requests = run()
    assert status == 0
    assert requests <= 1 + CHECKS


def test_a_fresh_run_of_fewer_documents_leaves_the_other_cached_verdicts(run, server, tmp_path):
    cache = "--use_cache", tmp_path / "cache"
    assert (run(*cache)[0], run(*cache, "--fresh", "--limit", 2)[0]) == (3, 0)
    server.service.is_failing = False
    status, requests = run(*cache)
    assert status == 0
    assert requests <= 1 + CHECKS + 2  # the two new verdicts have a check of their own


def test_a_simulated_users_turns_outlast_a_change_of_the_candidates_pace(server, tmp_path):
    rows = [{"q": f"ticket {n}?", "pears": 0} for n in range(ROWS)]
    task = shop_task(tmp_path, rows, user={"prompt": "You have {{q}}", "stop": "###STOP###"})
    given = {"tasks": [str(task)], "user": "api", "user_args": arguments(server, "user")}
    with pytest.raises(IncompleteRunError):
        simple_evaluate("api", arguments(server, "m"), **given)
    before, server.service.is_failing = asked(server, "user"), False
    simple_evaluate("api", arguments(server, "m", **PACE), **given)
    assert before >= ROWS
    assert asked(server, "user") - before <= 2 + CHECKS
