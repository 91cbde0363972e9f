"""Journal files: damaged, abandoned, shared and written by another thread."""

import hashlib
import json
import os
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from lm_eval.config.run import RunConfig
from lm_eval.core.errors import EvalError
from lm_eval.core.files import home
from lm_eval.core.records import Message, Reply, Request, RequestId
from lm_eval.models.dummy import DummyLM
from lm_eval.runner import journal
from lm_eval.runner.claims import abandoned_journals, journal_folder
from lm_eval.runner.resume import open_run_journal
from lm_eval.task.selection import Selection
from tests.support import read_results, run_cli, write_task

ROWS = [{"q": f"q{i}", "a": "lol"} for i in range(200)]
REQUEST, REPLY = Request(RequestId("t", 0), "loglikelihood", "q"), Reply((-1.0, False))


@pytest.fixture
def run(tmp_path, capsys):
    return lambda *options: run_cli(
        capsys, "-M", "dummy", "-t", write_task(tmp_path, ROWS), "-o", tmp_path, *options
    )


@pytest.fixture
def abandon(run, monkeypatch):
    """Leaves a journal in which all but one reply is `text`."""

    def abandon(*options, text="lol"):
        def stream(self, requests):
            return ((r, Reply(text) if r.id.doc_id else Reply(error="no")) for r in requests)

        with monkeypatch.context() as patched:
            patched.setattr(DummyLM, "stream", stream)
            assert run(*options).status == 3
        return [*abandoned_journals()][-1].path

    return abandon


def score_and_reuse(folder):
    results = read_results(folder)
    return results["results"]["toy"]["exact_match,none"], results["usage"]["reused_requests"]


def attempt(**options):
    return open_run_journal({"model": "m"}, Selection(), RunConfig(**options))


@pytest.mark.parametrize("damage", [b'"lox"', b"\0\0\0\0\0", b'"\xff\xff\xff"'])
def test_a_damaged_reply_is_asked_for_again(run, abandon, tmp_path, damage):
    path = abandon()
    with closing(sqlite3.connect(path)) as db, db:
        text = b'{"value": %s}' % damage
        db.execute("UPDATE replies SET reply = CAST(? AS TEXT) WHERE rowid <= 40", [text])
    assert "40 damaged replies" in run().err
    assert score_and_reuse(tmp_path) == (1, 199 - 40)


def test_a_truncated_journal_names_fresh_which_starts_over(run, abandon):
    path = abandon()
    os.truncate(path, path.stat().st_size // 2)
    refused = run()
    assert (refused.status, "--fresh starts over" in refused.err) == (2, True)
    assert [found.label for found in abandoned_journals()] == ["damaged"]
    assert (run("--fresh").status, list(journal_folder().iterdir())) == (0, [])


@pytest.mark.parametrize("options", [(), ("--fresh",)])
def test_a_finished_run_leaves_no_journal_of_its_command(run, abandon, tmp_path, options):
    path = abandon(text="stale")
    path.with_stem(f"{path.stem}0").write_bytes(path.read_bytes())  # as two killed runs leave
    assert run(*options).status == 0
    assert (run().status, score_and_reuse(tmp_path)) == (0, (1, 0))


def test_an_unfinished_fresh_run_is_the_one_that_resumes(run, abandon, tmp_path):
    abandon(text="stale")
    abandon("--fresh")
    assert (run().status, score_and_reuse(tmp_path)) == (0, (1, 199))


def test_abandoned_journals_are_listed_and_cleared_but_live_ones_are_not(abandon, capsys):
    first, second = abandon(), abandon("--limit", 5)
    with attempt() as live:
        listing = run_cli(capsys, "ls", "runs").out
        assert [path.stem in listing for path in (first, live.file.path)] == [True, False]
        assert "dummy on toy" in listing and "199" in listing
        assert run_cli(capsys, "clean", live.file.path.stem).status == 2
        assert "Deleted 1 journal" in run_cli(capsys, "clean", second.stem).out
        assert [path.exists() for path in (first, second)] == [True, False]
        run_cli(capsys, "clean")
        assert {path.stem for path in journal_folder().iterdir()} == {live.file.path.stem}


def test_a_key_is_not_changed_by_one_that_another_thread_makes_meanwhile():
    keys, other = journal._Keys({}, 0), replace(REQUEST, prompt="another")

    class Interrupting(tuple):
        def __iter__(self):
            keys(other)
            return super().__iter__()

    assert keys(replace(REQUEST, images=Interrupting())) == journal._Keys({}, 0)(REQUEST)


def test_no_journal_uses_shared_memory(tmp_path):
    for options in ({}, {"use_cache": tmp_path / "cache"}):
        with attempt(**options) as open_one:
            open_one.file.record(REQUEST, REPLY)
            open_one.file.commit()
            assert not list(open_one.file.path.parent.glob("*-shm"))


def test_two_runs_share_a_cache_while_both_have_it_open(tmp_path):
    with attempt(use_cache=tmp_path / "c") as one, attempt(use_cache=tmp_path / "c") as other:
        assert other.file.recall([REQUEST]) == {}
        with one.file.recording():
            one.file.record(REQUEST, REPLY)
        assert other.file.recall([REQUEST])[REQUEST].reply == REPLY


def test_a_reply_is_saved_while_the_model_works_on_the_next(monkeypatch):
    saved, insert = threading.Event(), journal._insert

    def watched(db, rows):
        insert(db, rows)
        if rows:
            saved.set()

    monkeypatch.setattr(journal, "_insert", watched)
    with attempt() as open_one, open_one.file.recording():
        open_one.file.record(REQUEST, REPLY)
        assert saved.wait(60)
        assert open_one.file.has_replies


def test_a_write_that_fails_on_the_thread_ends_the_run(monkeypatch):
    failed = threading.Event()

    def full(db, rows):
        failed.set()
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(journal, "_insert", full)
    with attempt() as one, pytest.raises(EvalError, match="disk is full"), one.file.recording():
        one.file.record(REQUEST, REPLY)
        failed.wait(60)


def test_a_key_is_the_hash_of_its_whole_request_whatever_came_before():
    keys = journal._Keys({}, 0)
    for prompt in ("é\n", "é\n", (Message("user", "é\n"),), "\ud83d"):
        for choice in (" A", ' "B"'):
            shown = prompt if isinstance(prompt, str) else [["user", "é\n"]]
            whole = json.dumps([journal.fingerprint({}), "loglikelihood", shown, choice, "", 0])
            request = Request(RequestId("t", 0), "loglikelihood", prompt, choice)
            assert keys(request) == hashlib.sha256(whole.encode()).digest()[:20]


@pytest.mark.parametrize("exists", [False, True])
def test_the_home_folder_is_private(tmp_path, monkeypatch, exists):
    if exists:
        (tmp_path / "home" / "runs").mkdir(parents=True)
        (tmp_path / "home").chmod(0o755)
    monkeypatch.setenv("LM_EVAL_HOME", str(tmp_path / "home"))
    assert home().stat().st_mode & 0o777 == 0o700


def test_in_a_home_that_holds_other_things_only_our_folders_are_closed(tmp_path, monkeypatch):
    (tmp_path / "notes").touch()
    tmp_path.chmod(0o755)
    monkeypatch.setenv("LM_EVAL_HOME", str(tmp_path))
    modes = [path.stat().st_mode & 0o777 for path in (home(), home() / "journal", home() / "runs")]
    assert modes == [0o755, 0o700, 0o700]


def test_the_next_run_removes_what_a_kill_left_half_saved(run, tmp_path):
    (tmp_path / "dummy").mkdir()
    old, live = (tmp_path / "dummy" / f".{digit * 32}.partial" for digit in "01")
    old.touch(), live.touch(), os.utime(old, (0, 0))
    run()
    assert (old.exists(), live.exists()) == (False, True)


def test_the_audit_record_says_how_many_replies_were_reused(run, abandon, tmp_path, capsys):
    abandon()
    run("--name", "resumed")
    run_cli(capsys, "report", "resumed", "--output", tmp_path / "record.md")
    assert "199 replies from an earlier attempt" in (tmp_path / "record.md").read_text()
