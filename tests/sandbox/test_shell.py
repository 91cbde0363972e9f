import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from lm_eval.core.errors import UsageError
from lm_eval.core.files import home
from lm_eval.sandbox.shell import Sandbox, SandboxError, SandboxSpec, check_engine
from tests.sandbox.engines import CLIENT, ENGINES, IMAGE, needs_containers


@pytest.fixture(params=ENGINES)
def new(request):
    engine = request.param
    image = None if engine == "bubblewrap" else IMAGE
    with ExitStack() as stack:
        yield lambda **keys: stack.enter_context(Sandbox(SandboxSpec(image, **keys), engine))


def out(sandbox, command):
    return sandbox.run(command, seconds=60).output


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(word):
    def command_of(process):
        try:
            return process.read_bytes()
        except OSError:
            return b""

    wanted = f"sleep\0{word}\0".encode()
    return wanted in map(command_of, Path("/proc").glob("[0-9]*/cmdline"))


def test_files_last_but_the_shell_is_new(new):
    sandbox = new()

    assert sandbox.run("echo a > f; cd /; X=1; echo b >&2; exit 125", seconds=60)[:3] == (
        "b\n",
        125,
        False,
    )
    assert out(sandbox, "pwd; echo [$X]; cat f; cat") == "/work\n[]\na\n"
    assert out(sandbox, "rm -r /work") == ""
    assert out(sandbox, "echo still").endswith("still\n")


def test_it_has_none_of_the_users_files_variables_or_network(new, tmp_path, monkeypatch):
    (tmp_path / "private").write_text("a diary")
    monkeypatch.setenv("MY_TOKEN", "a diary")
    monkeypatch.setenv("https_proxy", "a diary")
    sandbox = new()

    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert sandbox.run(connect, seconds=60).status == 1
        if sandbox.engine == "bubblewrap":
            assert new(network=True).run(connect, seconds=60).status == 0
    assert "a diary" not in out(sandbox, f"cat {tmp_path}/private /proc/*/environ; env")
    assert sandbox.run(f"ls {__file__}", seconds=60).status != 0


def test_a_command_of_any_length_may_print_anything(new):
    sandbox = new()

    assert out(sandbox, f"wc -c <<'END'\n{'é' * 500_000}\nEND").strip() == "1000001"
    assert out(sandbox, r"printf 'a\377\0b\303'") == "a\ufffd\0b\ufffd"
    assert sandbox.run("yes é | head -n 500000", seconds=60, output_chars=4).output == (
        "é\n\n[999996 characters left out]\né\n"
    )


def test_a_command_out_of_time_is_ended_and_a_server_lives_on(new):
    sandbox = new()
    out(sandbox, "(until [ -e go ]; do echo log; sleep 0.05; done; echo log; echo alive > f) &")

    result = sandbox.run("echo begun; sleep 7101 & sleep 7101", seconds=1)

    assert (result.output, result.timed_out) == ("begun\n", True)
    until(lambda: not is_running(7101))
    assert out(sandbox, "touch go; until [ -s f ]; do sleep 0.05; done; cat f") == "alive\n"


def test_a_command_that_kills_everything_ends_only_itself(new):
    sandbox = new()

    assert sandbox.run("echo a > f; kill -INT 1; kill -9 1 -1 $$", seconds=60).status == 137
    assert out(sandbox, "cat f") == "a\n"


def test_memory_processes_and_disk_are_limited(new):
    sandbox = new(memory_mb=64, processes=32, disk_mb=2)

    assert "No space" in (full := out(sandbox, "head -c 3000000 /dev/zero > f")) or "size" in full
    assert sandbox.run("perl -e '$x = 1 x shift; sleep 30' 200000000", seconds=60).status == 137
    many = sandbox.run("for i in {1..200}; do sleep 7102 & done; sleep 1; echo all", seconds=3)
    assert "all\n" not in many.output
    assert sandbox.run("rm f; echo fine", seconds=60) == ("fine\n", 0, False, None)


def test_links_and_pipes_that_were_left_never_reach_the_host(new, tmp_path):
    (host := tmp_path / "host").mkdir()
    (host / "f").write_text("mine")
    (given := tmp_path / "given").mkdir()
    (given / "f").write_text("given")
    (given / "link").symlink_to(host / "f")
    sandbox = new(files={"/work/given": given}, mounts={"/mounted": host})
    out(sandbox, f"ln -s {host}/f file; ln -s {host} folder; mkfifo pipe; echo x > /mounted/f")

    for path in ("file", "folder/f", "pipe", "given/link", "/dev/zero"):
        with pytest.raises(FileNotFoundError):
            sandbox.read(path)
    with pytest.raises(SandboxError):
        sandbox.copy_in(given, "folder")
    for path in ("file", "pipe", "given/f", "new/it's"):
        sandbox.write(path, b"\0\xff" * 100_000)
        assert sandbox.read(path) == b"\0\xff" * 100_000
    sandbox.close()
    assert ((host / "f").read_text(), (given / "f").read_text()) == ("mine", "given")


def test_a_copy_has_the_files_but_no_process_and_a_fresh_one_has_neither(new):
    sandbox = new(setup="echo 1 > kept; touch removed")
    out(sandbox, "rm removed; echo 2 >> kept; echo 3 > /tmp/x; chmod 0 /tmp/x; sleep 7103 &")

    with sandbox.copy() as copy, sandbox.fresh() as fresh:
        assert (
            out(copy, "ls; cat kept /tmp/x; grep -l '710[3]' /proc/*/cmdline 2>&-")
            == "kept\n1\n2\n3\n"
        )
        assert out(fresh, "ls; cat kept") == "kept\nremoved\n1\n"


def test_closing_from_another_thread_ends_a_command_with_an_error(new):
    sandbox = new()
    threading.Thread(target=lambda: (until(lambda: is_running(7104)), sandbox.close())).start()

    with pytest.raises(SandboxError, match="closed"):
        out(sandbox, "sleep 7104")
    until(lambda: not is_running(7104))


def test_a_sandbox_that_dies_is_a_fault_and_not_a_status(new):
    sandbox = new()
    out(sandbox, "true")
    threading.Thread(
        target=lambda: (until(lambda: is_running(7105)), sandbox._running.stop())
    ).start()

    with pytest.raises(SandboxError, match="failed"):
        out(sandbox, "sleep 7105")


def test_a_killed_run_leaves_no_process(new):
    sandbox = new()
    program = (
        "from lm_eval.sandbox.shell import *; "
        f"Sandbox({sandbox.spec!r}, {sandbox.engine!r}).run('sleep 7106', seconds=600)"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as run:
        until(lambda: is_running(7106))
        run.kill()

    until(lambda: not is_running(7106))


@needs_containers
def test_the_next_run_removes_a_killed_runs_containers_and_no_live_ones():
    with Sandbox(SandboxSpec(IMAGE), CLIENT) as live:
        out(live, "echo a > f")
        label = f"lm_eval.run={CLIENT}-killed"
        subprocess.run([CLIENT, "create", "--label", label, IMAGE, "true"], check=True)
        (home() / "locks" / f"{CLIENT}-killed.lock").touch()

        check_engine(CLIENT)

        assert subprocess.check_output([CLIENT, "ps", "-aq", "--filter", f"label={label}"]) == b""
        assert out(live, "cat f") == "a\n"


def stand_in_docker(tmp_path, monkeypatch, script):
    (tmp_path / "docker").write_text(
        f'#!/bin/sh\nprintf "%s\\n" "$*" >> {tmp_path}/asked\n{script}'
    )
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


def test_an_engine_that_does_not_answer_is_a_usage_error(tmp_path, monkeypatch):
    stand_in_docker(tmp_path, monkeypatch, "echo no daemon >&2; exit 1")

    with pytest.raises(UsageError, match="no daemon"):
        check_engine("docker")


def test_a_failed_pull_is_a_fault_every_time(tmp_path, monkeypatch):
    stand_in_docker(tmp_path, monkeypatch, "echo too many requests >&2; exit 1")
    sandbox = Sandbox(SandboxSpec("made-up"), "docker")

    for _ in range(2):
        with pytest.raises(SandboxError, match="pull failed: too many requests"):
            out(sandbox, "true")


def test_a_container_is_asked_for_with_every_limit(tmp_path, monkeypatch):
    stand_in_docker(tmp_path, monkeypatch, '[ "$1" != run ] || { echo refused >&2; exit 125; }')

    with pytest.raises(SandboxError, match="did not start: refused"):
        out(Sandbox(SandboxSpec("made-up", memory_mb=64, processes=20), "docker"), "true")

    asked = set((tmp_path / "asked").read_text().split())
    assert {"--network=none", "--memory=64m", "--pids-limit=20", "--rm"} <= asked


def test_a_containers_copy_starts_from_a_commit_that_is_then_removed(tmp_path, monkeypatch):
    run = "run) echo lm_eval ready; cat >/dev/null;;"
    stand_in_docker(tmp_path, monkeypatch, f'case $1 in {run} exec) shift 3; exec "$@";; esac')

    spec = SandboxSpec("made-up", workdir=None)
    with Sandbox(spec, "docker") as sandbox, sandbox.copy(with_servers=True) as copy:
        assert out(copy, "echo a") == "a\n"

    asked = [line.split() for line in (tmp_path / "asked").read_text().splitlines()]
    assert [words[0] for words in asked] == ["image", "run", "commit", "run", "exec", "rmi"]
    original, snapshot = asked[2][-2:]
    assert f"--name={original}" in asked[1] and snapshot == asked[5][-1]
    assert {f"--network=container:{original}", f"--volumes-from={original}", snapshot} <= {
        *asked[3]
    }
